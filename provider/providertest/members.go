package providertest

import (
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func memberCases() []testCase {
	return []testCase{
		{name: "RemoveMembers removes those named, once", real: true, run: removesThoseNamed},
		{name: "RemoveMembers withdraws a member without a machine", run: withdrawsFailedMember},
		{name: "ReplaceMembers keeps the size", run: replaceKeepsSize},
		{name: "Resize keeps members and bounds", run: resizeKeepsMembers},
		{name: "a shrink takes failed members first", run: shrinkTakesFailedFirst},
		{name: "a shrink takes outdated members first", run: shrinkTakesOutdatedFirst},
		{name: "zones stay even", real: true, run: zonesStayEven},
		{name: "a member is not a lone instance", run: memberIsNotLone},
	}
}

func removesThoseNamed(w *world) {
	w.needGroups()
	spec := w.groupSpec(3)
	if w.caps.NodeGroups.Has(provider.FieldBounds) {
		spec.Bounds = &provider.Bounds{Min: 3, Max: 5}
	}
	g := w.ensureGroup(spec)
	m := g.Status.Members
	left := memberIDs(g)
	w.readOnly(w.process, "a removal that names a stranger", func() {
		err := errorOf(w.NodeGroups.RemoveMembers(w.ctx, spec.Name, []string{m[0].ID, "never-a-member"}))
		require.ErrorIs(w.t, err, provider.ErrInvalid)
	})
	for _, removal := range []struct {
		member provider.Member
		refs   []string
	}{
		{m[1], []string{m[1].ProviderID, m[1].Name}},
		{m[0], []string{m[0].Name}},
		{m[2], []string{m[2].ID}},
	} {
		left = slices.DeleteFunc(left, func(id string) bool { return id == removal.member.ID })
		g := must(w.NodeGroups.RemoveMembers(w.ctx, spec.Name, removal.refs))(w)
		require.Equal(w.t, left, memberIDs(g))
		require.Equal(w.t, len(left), g.Status.TargetSize)
		w.requireGone(removal.member)

		p := w.start()
		w.readOnly(p, "a repeated removal", func() {
			w.requireSteady(must(p.NodeGroups.RemoveMembers(w.ctx, spec.Name, removal.refs))(w), len(left))
		})
	}
}

// starve gives a group of one a second member that cannot get a machine.
func (w *world) starve() (running, starved provider.Member) {
	w.needGroups()
	w.need(w.ExhaustQuota != nil, "Cloud.ExhaustQuota")
	running = w.ensureGroup(w.groupSpec(1)).Status.Members[0]
	w.ExhaustQuota()
	g, err := w.NodeGroups.Resize(w.ctx, w.name("web"), provider.Resize{Size: 2})
	require.ErrorIs(w.t, err, provider.ErrQuotaExceeded)
	require.NotNil(w.t, g, "an error comes with the last observed result")
	require.Equal(w.t, 2, g.Status.TargetSize)
	require.Len(w.t, g.Status.Members, 2)
	starved = g.Status.Members[slices.IndexFunc(g.Status.Members, func(m provider.Member) bool { return m.ID != running.ID })]
	require.NotNil(w.t, starved.Error, "the member's own error")
	require.ErrorIs(w.t, starved.Error, provider.ErrQuotaExceeded)
	return running, starved
}

func withdrawsFailedMember(w *world) {
	running, starved := w.starve()
	for range 2 {
		g := must(w.start().NodeGroups.RemoveMembers(w.ctx, w.name("web"), []string{starved.ID}))(w)
		w.requireSteady(g, 1)
		require.Equal(w.t, []string{running.ID}, memberIDs(g))
	}
}

func shrinkTakesFailedFirst(w *world) {
	running, _ := w.starve()
	w.readOnly(w.process, "a shrink that would take a running member", func() {
		err := errorOf(w.NodeGroups.Resize(w.ctx, w.name("web"), provider.Resize{Size: 0, KeepRunning: true}))
		require.ErrorIs(w.t, err, provider.ErrConflict)
	})
	g := must(w.NodeGroups.Resize(w.ctx, w.name("web"), provider.Resize{Size: 1}))(w)
	w.requireSteady(g, 1)
	require.Equal(w.t, []string{running.ID}, memberIDs(g))
}

func replaceKeepsSize(w *world) {
	w.needGroups()
	spec := w.groupSpec(2)
	m := w.ensureGroup(spec).Status.Members
	g := must(w.NodeGroups.ReplaceMembers(w.ctx, spec.Name, []string{m[0].ID}))(w)
	w.requireSteady(g, 2)
	require.NotContains(w.t, memberIDs(g), m[0].ID)
	require.Contains(w.t, memberIDs(g), m[1].ID)

	p := w.start()
	w.readOnly(p, "a repeated replacement", func() {
		require.Equal(w.t, memberIDs(g), memberIDs(must(p.NodeGroups.ReplaceMembers(w.ctx, spec.Name, []string{m[0].ID}))(w)))
	})
}

func resizeKeepsMembers(w *world) {
	w.needGroups(provider.FieldBounds)
	spec := w.groupSpec(0)
	spec.Size = nil
	spec.Bounds = &provider.Bounds{Min: 1, Max: 3}
	first := must(w.NodeGroups.Ensure(w.ctx, spec))(w)
	w.requireSteady(first, 1)

	grown := must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 3}))(w)
	w.requireSteady(grown, 3)
	require.Subset(w.t, memberIDs(grown), memberIDs(first))
	w.readOnly(w.process, "a resize to the same size, or out of bounds", func() {
		must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 3}))(w)
		for _, size := range []int{-1, 0, 4} {
			assert.ErrorIs(w.t, errorOf(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: size})), provider.ErrInvalid, "size %d", size)
		}
	})
	shrunk := must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 2}))(w)
	w.requireSteady(shrunk, 2)
	require.Subset(w.t, memberIDs(grown), memberIDs(shrunk))
}

func shrinkTakesOutdatedFirst(w *world) {
	w.needGroups(provider.FieldManualRollout)
	spec := w.groupSpec(1)
	spec.Rollout.Manual = true
	old := w.ensureGroup(spec).Status.Members[0]
	w.pause(time.Minute)
	spec.Size = new(2)
	spec.Template = w.NextTemplate
	require.Equal(w.t, 1, outdated(w.ensureGroup(spec)))

	g := must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 1}))(w)
	w.requireSteady(g, 1)
	require.NotContains(w.t, memberIDs(g), old.ID)
}

func zonesStayEven(w *world) {
	w.needGroups(provider.FieldZones)
	w.need(len(w.Zones) > 1, "two of Cloud.Zones")
	a := w.Zones[0]
	b := w.Zones[1]
	requireSpread := func(g *provider.NodeGroup, inA, inB int) {
		w.t.Helper()
		w.requireSteady(g, inA+inB)
		members := map[string]int{}
		targets := map[string]int{}
		for _, m := range g.Status.Members {
			members[m.Zone]++
		}
		for _, z := range g.Status.Zones {
			targets[z.Name] = z.TargetSize
		}
		require.Equal(w.t, map[string]int{a: inA, b: inB}, members, "members by zone")
		require.Equal(w.t, members, targets, "target sizes by zone")
	}
	spec := w.groupSpec(4)
	spec.Zones = []string{a, b}
	requireSpread(w.ensureGroup(spec), 2, 2)
	requireSpread(must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 2}))(w), 1, 1)
	requireSpread(must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 2, Zone: b}))(w), 1, 2)
	spec.Size = nil
	w.readOnly(w.process, "Ensure without a size", func() { requireSpread(must(w.NodeGroups.Ensure(w.ctx, spec))(w), 1, 2) })
}

func memberIsNotLone(w *world) {
	w.needGroups()
	w.needInstances()
	m := w.ensureGroup(w.groupSpec(1)).Status.Members[0]
	spec := w.instanceSpec()
	spec.Name = m.Name
	w.readOnly(w.process, "a call on a member as an instance", func() {
		assert.ErrorIs(w.t, w.Instances.Delete(w.ctx, m.ProviderID), provider.ErrInUse)
		assert.ErrorIs(w.t, errorOf(w.Instances.Ensure(w.ctx, spec)), provider.ErrConflict)
		assert.Len(w.t, must(w.Instances.List(w.ctx))(w), 1)
	})
}
