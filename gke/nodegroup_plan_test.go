package gke_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func (l *lab) plan(spec provider.NodeGroupSpec) provider.Change {
	l.t.Helper()
	plan, err := l.groups.Plan(l.t.Context(), spec, provider.AllowReplace())
	require.NoError(l.t, err)
	return plan.Change
}

func TestPlansShowWhatTheyCost(t *testing.T) {
	type spec = provider.NodeGroupSpec
	type changes = provider.MemberChanges
	for name, c := range map[string]struct {
		edit func(*spec)
		want changes
	}{
		"nothing":                    {func(*spec) {}, changes{}},
		"taints":                     {func(s *spec) { s.Template.Taints = batchTaint }, changes{}},
		"growth":                     {func(s *spec) { s.Size = new(6) }, changes{Of: 4, Creates: 2}},
		"a shrink, which GKE drains": {func(s *spec) { s.Size = new(2) }, changes{Of: 4, Deletes: 2}},
		"a roll":                     {func(s *spec) { s.Template.MachineType = "e2-medium" }, changes{Of: 4, Replaces: 4, AtOnce: 1}},
		"a wide roll that shrinks": {func(s *spec) {
			s.Template.MachineType = "e2-medium"
			s.Rollout.MaxSurge = new(2)
			s.Size = new(2)
		}, changes{Of: 4, Replaces: 2, Deletes: 2, AtOnce: 2}},
		"another zone": {func(s *spec) { s.Zones = []string{zoneA, zoneC} }, changes{Of: 4, Replaces: 2, AtOnce: 2}},
		"a new pool":   {func(s *spec) { s.Template.Spot = true }, changes{Of: 4, Replaces: 4, AtOnce: 4}},
		"a size that the autoscaler overrides": {func(s *spec) {
			s.Size = new(2)
			s.Extensions = provider.Extend(gke.NodeGroupExtension{Autoscaling: &gke.Autoscaling{Enabled: true, Max: 8}})
		}, changes{}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(4, zoneA, zoneB)
				assert.Equal(t, changes{Creates: 4}, l.plan(s).Members)
				before := names(l.given(s))
				c.edit(&s)
				assert.Equal(t, c.want, l.plan(s).Members)

				after := names(l.ensure(s, provider.AllowReplace()))
				gone := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
				assert.Len(t, gone, c.want.Replaces+c.want.Deletes)
			})
		})
	}
}

func TestAPlanNamesTheNodesThatGoByName(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.given(web(0, zoneA, zoneB))
		before := names(l.resize(provider.Resize{Zone: zoneA, Size: 3}))
		deleted := l.plan(web(2)).Members.Deleted
		require.Len(t, deleted, 1)
		assert.ElementsMatch(t, before, append(names(l.ensure(web(2))), deleted...))
	})
}

func TestPlansWarnOfWhatWillNotHappen(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(1, zoneA)
		s.Template = gpus(1)
		s.Extensions = provider.Extend(gke.NodeGroupExtension{Autoscaling: &gke.Autoscaling{Enabled: true, Max: 8}})
		l.given(s)
		assert.Empty(t, l.plan(s).Warnings)

		s.Template.Accelerators = nil
		s.Size = new(2)
		plan := l.plan(s)
		assert.Equal(t, provider.ActionNone, plan.Action)
		assert.Equal(t, []string{
			"the pool keeps template.accelerators, which the spec leaves out: only a new pool can be without",
			"size has no effect while extensions.gke.autoscaling is enabled",
		}, plan.Warnings)
	})
}

func TestWhatAPoolCannotDoIsRefusedByName(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		for field, set := range map[string]func(*provider.NodeGroupSpec){
			"bootstrap":      func(s *provider.NodeGroupSpec) { s.Bootstrap = "kubeadm" },
			"fallback":       func(s *provider.NodeGroupSpec) { s.Fallback = &provider.Fallback{OtherZones: true} },
			"repair":         func(s *provider.NodeGroupSpec) { s.Repair = &provider.Repair{After: 1} },
			"template.disks": func(s *provider.NodeGroupSpec) { s.Template.Disks = []provider.Disk{{SizeGB: 10}} },
		} {
			s := web(1, zoneA)
			set(&s)
			_, err := l.groups.Ensure(t.Context(), s)
			require.ErrorIs(t, err, provider.ErrUnsupported)
			assert.Equal(t, field, provider.AsError(err).Field)
		}
		assert.Empty(t, l.requests())
	})
}
