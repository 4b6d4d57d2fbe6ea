package groups_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func TestAPlanSaysWhichMembersItDisturbs(t *testing.T) {
	for _, tt := range []struct {
		name string
		edit func(*provider.NodeGroupSpec)
		want provider.MemberChanges
	}{
		{"nothing", func(*provider.NodeGroupSpec) {}, provider.MemberChanges{}},
		{"growth", func(s *provider.NodeGroupSpec) { s.Size = new(5) }, provider.MemberChanges{Of: 3, Creates: 2}},
		{"a shrink", func(s *provider.NodeGroupSpec) { s.Size = new(2) }, provider.MemberChanges{Of: 3, Deletes: 1}},
		{"a roll", func(s *provider.NodeGroupSpec) { s.Template.MachineType = "medium" }, provider.MemberChanges{Of: 3, Replaces: 3, AtOnce: 1}},
		{"a manual roll", func(s *provider.NodeGroupSpec) {
			s.Template.MachineType = "medium"
			s.Rollout.Manual = true
		}, provider.MemberChanges{}},
		{"a fallback", func(s *provider.NodeGroupSpec) { s.Fallback = flexible(3).Fallback }, provider.MemberChanges{}},
	} {
		run(t, tt.name, func(t *testing.T, w *world) {
			spec := web(3)
			spec.Template.Spot = true
			before := memberNames(w.ensure(spec))
			tt.edit(&spec)
			plan, err := w.groups.Plan(t.Context(), spec)
			require.NoError(t, err)

			after := memberNames(w.ensure(spec))
			if tt.want.Deletes > 0 {
				tt.want.Deleted = slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
			}
			assert.Equal(t, tt.want, plan.Members)
		})
	}
}
