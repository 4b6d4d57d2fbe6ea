package providertest

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func ownershipCases() []testCase {
	return []testCase{
		{name: "a namesake is left alone", real: true, each: namesakeIsLeftAlone},
		{name: "a name that begins another is apart", each: longerNameIsApart},
		{name: "the members of a neighbour are left alone", run: neighboursMembersAreLeftAlone},
		{name: "an unowned instance is read, labelled and adopted", real: true, run: unownedInstance},
		{name: "the instance of a neighbour can be a backend", run: neighboursInstanceAsBackend},
		{name: "a borrowed address is kept", run: borrowedAddressIsKept},
		{name: "labels cannot touch the marks", run: labelsCannotTouchMarks},
	}
}

func namesakeIsLeftAlone(w *world, s subject) {
	other := w.neighbour()
	theirs := must(s.ensure(other))(w)
	parts := w.parts()

	w.readOnly(w.process, "a call on a neighbour's name", func() {
		assert.Empty(w.t, must(s.list(w.process))(w))
		assert.Contains(w.t, must(s.list(w.process, provider.IncludeUnowned()))(w), theirs)
		assert.Equal(w.t, theirs, must(s.get(w.process, provider.IncludeUnowned()))(w))
		if err := s.delete(w.process); err != nil || s.support.UniqueNames {
			assert.ErrorIs(w.t, err, provider.ErrNotOwned, "Delete")
		}
		if s.support.UniqueNames {
			assert.ErrorIs(w.t, errorOf(s.ensure(w.process)), provider.ErrNotOwned)
			assert.ErrorIs(w.t, errorOf(s.ensure(w.process, provider.Adopt())), provider.ErrNotOwned)
		}
	})
	if !s.support.UniqueNames {
		ours := must(s.ensure(w.process))(w)
		require.Equal(w.t, w.Owner(), ours.Owner)
		require.NotEqual(w.t, theirs.id, ours.id)
		require.NoError(w.t, s.delete(w.process))
	}
	w.readOnly(other, "the neighbour's Ensure", func() { require.Equal(w.t, theirs, must(s.ensure(other))(w)) })
	w.requireParts(parts, "beside the neighbour's")
}

func longerNameIsApart(w *world, s subject) {
	longer := s.kind.subject(w, s.name+"-1")
	kept := must(longer.ensure(w.process))(w)
	parts := w.parts()
	require.ErrorIs(w.t, errorOf(s.get(w.process)), provider.ErrNotFound)
	must(s.ensure(w.process))(w)
	require.NoError(w.t, s.delete(w.process))
	w.readOnly(w.process, "Ensure of the longer name", func() { require.Equal(w.t, kept, must(longer.ensure(w.process))(w)) })
	w.requireParts(parts, "beside the longer name's")
}

func neighboursMembersAreLeftAlone(w *world) {
	w.needGroups()
	other := w.neighbour()
	spec := w.groupSpec(1)
	spec.Name = w.name("theirs")
	theirs := must(other.NodeGroups.Ensure(w.ctx, spec))(w).Status.Members[0]
	ours := w.ensureGroup(w.groupSpec(1))

	w.readOnly(w.process, "a call on a neighbour's member", func() {
		for _, err := range []error{
			errorOf(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 0})),
			errorOf(w.NodeGroups.RemoveMembers(w.ctx, spec.Name, []string{theirs.ID})),
		} {
			assert.True(w.t, isCode(err, provider.ErrNotOwned, provider.ErrNotFound), "got %v", err)
		}
		assert.ErrorIs(w.t, errorOf(w.NodeGroups.RemoveMembers(w.ctx, ours.Spec.Name, []string{theirs.ProviderID})), provider.ErrInvalid)
		assert.Error(w.t, w.Instances.Delete(w.ctx, theirs.ProviderID))
		assert.Equal(w.t, provider.StateRunning, must(w.Instances.Get(w.ctx, theirs.ProviderID))(w).Status.State)
	})
}

func unownedInstance(w *world) {
	w.needInstances()
	w.need(w.CreateInstance != nil, "Cloud.CreateInstance")
	spec := w.instanceSpec()
	id := w.CreateInstance(spec.Name)
	// Only once it is adopted does the case's own cleaning reach it.
	defer func() {
		if w.t.Failed() {
			_, _ = w.Instances.Ensure(w.ctx, spec, provider.Adopt())
		}
	}()
	var found *provider.Instance
	require.True(w.t, w.eventually(func() bool {
		found = must(w.Instances.Get(w.ctx, id))(w)
		return found.Status.State == provider.StateRunning
	}), "Cloud.CreateInstance made no running machine")
	require.Empty(w.t, found.Owner)

	w.readOnly(w.process, "a call on an unowned instance", func() {
		assert.Equal(w.t, found.Status.ID, must(w.Instances.GetByName(w.ctx, spec.Name))(w).Status.ID)
		assert.Empty(w.t, must(w.Instances.List(w.ctx))(w))
		assert.ErrorIs(w.t, w.Instances.Delete(w.ctx, id), provider.ErrNotOwned)
		assert.ErrorIs(w.t, errorOf(w.Instances.Stop(w.ctx, id)), provider.ErrNotOwned)
		assert.Empty(w.t, must(w.Sweep(w.ctx, 0))(w))
	})
	labelled := must(w.Instances.Label(w.ctx, id, map[string]string{"cluster": "a"}))(w)
	require.Equal(w.t, "a", labelled.Status.Labels["cluster"])
	require.Empty(w.t, labelled.Owner, "Label must not adopt")

	adopted := must(w.Instances.Ensure(w.ctx, spec, provider.Adopt()))(w)
	require.Equal(w.t, found.Status.ID, adopted.Status.ID)
	require.Equal(w.t, w.Owner(), adopted.Owner)
	w.readOnly(w.process, "Ensure after adoption", func() { must(w.Instances.Ensure(w.ctx, spec))(w) })
}

func neighboursInstanceAsBackend(w *world) {
	w.needInstances()
	w.needBalancers(provider.FieldBackendInstances)
	other := w.neighbour()
	theirs := must(other.Instances.Ensure(w.ctx, w.instanceSpec()))(w)
	spec := w.balancerSpec(80)
	spec.Backends = &provider.Backends{Instances: []string{theirs.Spec.Name}}
	w.requireBackends(must(w.LoadBalancers.Ensure(w.ctx, spec))(w), asMember(theirs))
	require.NoError(w.t, w.LoadBalancers.Delete(w.ctx, spec.Name))
	w.readOnly(other, "the neighbour's Ensure", func() {
		require.Equal(w.t, theirs.Status.ID, must(other.Instances.Ensure(w.ctx, w.instanceSpec()))(w).Status.ID)
	})
}

func borrowedAddressIsKept(w *world) {
	w.needBalancers(provider.FieldAddress)
	w.need(w.ReserveAddress != nil, "Cloud.ReserveAddress")
	spec := w.balancerSpec(80)
	spec.Address = w.ReserveAddress()
	w.baseline = w.parts()
	// The second time shows that the address is still there to borrow.
	for range 2 {
		require.Equal(w.t, spec.Address, must(w.LoadBalancers.Ensure(w.ctx, spec))(w).Status.Address.String())
		require.NoError(w.t, w.LoadBalancers.Delete(w.ctx, spec.Name))
		require.Empty(w.t, must(w.Sweep(w.ctx, 0))(w))
		w.requireParts(w.baseline, "after Delete")
	}
}

func labelsCannotTouchMarks(w *world) {
	w.needInstances(provider.FieldLabels)
	spec := w.instanceSpec()
	made := must(w.Instances.Ensure(w.ctx, spec))(w)
	for key, value := range made.Status.Labels {
		assert.NotEqual(w.t, w.Owner(), value, "the mark %q shows as a label", key)
	}
	spec.Template.Labels = map[string]string{"muster-owner": "another"}
	w.readOnly(w.process, "a reserved label", func() {
		assert.ErrorIs(w.t, errorOf(w.Instances.Ensure(w.ctx, spec)), provider.ErrInvalid)
		assert.ErrorIs(w.t, errorOf(w.Instances.Label(w.ctx, spec.Name, spec.Template.Labels)), provider.ErrInvalid)
	})
	require.Equal(w.t, made.Marks, must(w.Instances.Label(w.ctx, spec.Name, map[string]string{"owner": "another"}))(w).Marks)
}
