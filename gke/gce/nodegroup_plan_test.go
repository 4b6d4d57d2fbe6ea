package gce_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func TestPlansShowWhatTheyCost(t *testing.T) {
	type spec = provider.NodeGroupSpec
	type changes = provider.MemberChanges
	for name, tt := range map[string]struct {
		edit func(*spec)
		want changes
	}{
		"nothing":  {func(*spec) {}, changes{}},
		"bounds":   {func(s *spec) { s.Bounds = &provider.Bounds{Max: 9} }, changes{}},
		"growth":   {func(s *spec) { s.Size = new(6) }, changes{Of: 4, Creates: 2}},
		"a shrink": {func(s *spec) { s.Size = new(1) }, changes{Of: 4, Deletes: 3}},
		"a roll":   {func(s *spec) { s.Template.MachineType = "e2-medium" }, changes{Of: 4, Replaces: 4, AtOnce: 1}},
		"a wide roll that grows": {func(s *spec) {
			s.Template.MachineType = "e2-medium"
			s.Rollout.MaxSurge = new(2)
			s.Size = new(5)
		}, changes{Of: 4, Creates: 1, Replaces: 4, AtOnce: 2}},
		"a manual roll": {func(s *spec) {
			s.Template.MachineType = "e2-medium"
			s.Rollout.Manual = true
		}, changes{}},
		"another zone":    {func(s *spec) { s.Zones = []string{zoneA, zoneC} }, changes{Of: 4, Replaces: 2, AtOnce: 1}},
		"another network": {func(s *spec) { s.Template.Network = "extra" }, changes{Of: 4, Replaces: 4, AtOnce: 4}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := group(4, zoneA, zoneB)
				assert.Equal(t, changes{Creates: 4}, must(l.NodeGroups.Plan(l.ctx, s))(t).Members)
				before := memberNames(l.group(s))
				tt.edit(&s)
				got := must(l.NodeGroups.Plan(l.ctx, s, provider.AllowReplace()))(t).Members

				after := memberNames(l.group(s, provider.AllowReplace()))
				gone := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
				assert.Len(t, gone, got.Replaces+got.Deletes)
				if tt.want.Deletes > 0 {
					tt.want.Deleted = gone
				}
				assert.Equal(t, tt.want, got)
			})
		})
	}
}

func TestWhatAManagedGroupCannotDoIsRefusedByName(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		for field, set := range map[string]func(*provider.NodeGroupSpec){
			"bootstrap": func(s *provider.NodeGroupSpec) { s.Bootstrap = "kubeadm" },
			"fallback":  func(s *provider.NodeGroupSpec) { s.Fallback = &provider.Fallback{OtherZones: true} },
			"repair":    func(s *provider.NodeGroupSpec) { s.Repair = &provider.Repair{After: 1} },
		} {
			s := group(1)
			set(&s)
			l.refuses(provider.ErrUnsupported, field, func() error { return errorOf(l.NodeGroups.Ensure(l.ctx, s)) })
		}
	})
}
