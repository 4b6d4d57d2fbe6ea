package providertest

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func repeatableCases() []testCase {
	return []testCase{
		{name: "a second Ensure writes nothing", real: true, each: secondEnsureWritesNothing},
		{name: "each NoWait call can come from a new process", each: noWaitFromNewProcesses},
		{name: "Reconcile finishes an accepted goal", real: true, run: reconcileFinishes},
		{name: "a stale version is refused", run: staleVersionIsRefused},
		{name: "a vanished member is replaced", real: true, run: vanishedMemberIsReplaced},
		{name: "a damaged load balancer is repaired", run: damagedBalancerIsRepaired},
		{name: "listeners change in place", real: true, run: listenersChangeInPlace},
		{name: "backends are set, added and removed", real: true, run: backendsChange},
		{name: "user data and an unset zone are not drift", run: unseenAndUnsetAreNotDrift},
		{name: "labels are the whole truth", real: true, run: labelsAreTheWholeTruth},
		{name: "the catalogue has the template", real: true, run: catalogueHasTemplate},
	}
}

func secondEnsureWritesNothing(w *world, s subject) {
	w.readOnly(w.process, "Plan", func() {
		require.Equal(w.t, provider.ActionCreate, must(s.plan(w.process))(w).Action)
	})
	made := must(s.ensure(w.process, provider.InSet("blue")))(w)
	require.Equal(w.t, provider.StateRunning, made.state)
	require.Equal(w.t, provider.Marks{Owner: w.Owner(), Set: "blue"}, made.Marks)
	require.NotEmpty(w.t, made.version)

	for _, p := range []*process{w.process, w.start()} {
		w.readOnly(p, "a call with nothing to change", func() {
			assert.Equal(w.t, made, must(s.ensure(p))(w), "Ensure")
			assert.Equal(w.t, made, must(s.echo(p))(w), "Ensure of the observed spec")
			assert.Equal(w.t, made, must(s.get(p))(w), "Get")
			assert.Equal(w.t, []sighting{made}, must(s.list(p))(w), "List")
			change := must(s.plan(p))(w)
			assert.Equal(w.t, provider.Change{Ref: change.Ref, Action: provider.ActionNone}, change)
		})
	}

	require.NoError(w.t, s.delete(w.process))
	require.ErrorIs(w.t, errorOf(s.get(w.process)), provider.ErrNotFound, "after Delete")
	require.Empty(w.t, must(s.list(w.process))(w), "after Delete")
	require.NoError(w.t, s.delete(w.start()), "a second Delete")
}

func noWaitFromNewProcesses(w *world, s subject) {
	promptly := func(call func(*process) error) func() error {
		return func() error {
			p := w.start()
			start := time.Now()
			err := call(p)
			require.Less(w.t, time.Since(start), 5*time.Second, "a NoWait call slept")
			return err
		}
	}
	require.NoError(w.t, w.requeue(promptly(func(p *process) error { return errorOf(s.ensure(p, provider.NoWait())) })))
	all := must(s.list(w.process))(w)
	require.Len(w.t, all, 1)
	require.Equal(w.t, provider.StateRunning, all[0].state)
	w.readOnly(w.process, "Ensure after NoWait succeeded", func() { must(s.ensure(w.process))(w) })

	require.NoError(w.t, w.requeue(promptly(func(p *process) error { return s.delete(p, provider.NoWait()) })))
	require.ErrorIs(w.t, errorOf(s.get(w.process)), provider.ErrNotFound)
}

func reconcileFinishes(w *world) {
	w.needGroups()
	spec := w.groupSpec(0)
	w.ensureGroup(spec)
	must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 1}, provider.UntilAccepted()))(w)
	p := w.start()
	g := must(p.NodeGroups.Reconcile(w.ctx, spec.Name))(w)
	w.requireSteady(g, 1)
	require.Nil(w.t, g.Spec.Size, "an observed size could undo an autoscaler")

	spec.Size = nil
	w.readOnly(p, "Ensure without a size", func() { w.requireSteady(must(p.NodeGroups.Ensure(w.ctx, spec))(w), 1) })
}

func staleVersionIsRefused(w *world) {
	w.needGroups()
	spec := w.groupSpec(1)
	first := must(w.NodeGroups.Ensure(w.ctx, spec, provider.IfVersion("")))(w)
	resized := must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 0}))(w)
	require.Equal(w.t, first.Version, resized.Version, "the size is no part of the version")

	next := w.groupSpec(0)
	next.Template = w.NextTemplate
	second := must(w.NodeGroups.Ensure(w.ctx, next, provider.IfVersion(first.Version)))(w)
	require.NotEqual(w.t, first.Version, second.Version)
	w.readOnly(w.process, "a call with a stale version", func() {
		stale := provider.IfVersion(first.Version)
		assert.NoError(w.t, errorOf(w.NodeGroups.Ensure(w.ctx, next, stale)), "the goal is in place")
		assert.ErrorIs(w.t, errorOf(w.NodeGroups.Ensure(w.ctx, spec, stale)), provider.ErrConflict)
		assert.ErrorIs(w.t, w.NodeGroups.Delete(w.ctx, spec.Name, stale), provider.ErrConflict)
	})
}

func vanishedMemberIsReplaced(w *world) {
	w.needGroups()
	w.need(w.DeleteInstance != nil, "Cloud.DeleteInstance")
	spec := w.groupSpec(2)
	before := w.ensureGroup(spec).Status.Members
	w.vanish(before[0].ProviderID)

	after := w.ensureGroup(spec)
	require.Contains(w.t, memberIDs(after), before[1].ID, "the healthy member")
	for _, m := range after.Status.Members {
		require.Equal(w.t, provider.StateRunning, must(w.Instances.Get(w.ctx, m.ProviderID))(w).Status.State)
	}
}

func damagedBalancerIsRepaired(w *world) {
	w.needGroups()
	w.needBalancers(provider.FieldBackendNodeGroups)
	w.need(w.DamageLoadBalancer != nil, "Cloud.DamageLoadBalancer")
	g := w.ensureGroup(w.groupSpec(1))
	spec := w.frontSpec(80, 443)
	before := must(w.LoadBalancers.Ensure(w.ctx, spec))(w)
	whole := census(w.parts())

	w.DamageLoadBalancer(*before)
	w.pause(time.Minute)
	require.NotEqual(w.t, provider.ActionNone, must(w.LoadBalancers.Plan(w.ctx, spec))(w).Action, "the plan must show the damage")
	after := must(w.LoadBalancers.Ensure(w.ctx, spec))(w)
	require.Equal(w.t, []int{80, 443}, ports(after))
	require.Equal(w.t, before.Status.Address, after.Status.Address)
	require.Equal(w.t, before.Version, after.Version)
	w.requireBackends(after, g.Status.Members...)
	require.Equal(w.t, whole, census(w.parts()))
}

func listenersChangeInPlace(w *world) {
	w.needBalancers()
	rich := w.balancerSpec(80, 443)
	if w.caps.LoadBalancers.Has(provider.FieldSourceRanges) {
		rich.SourceRanges = []string{"192.0.2.0/24"}
	}
	if w.caps.LoadBalancers.Has(provider.FieldHealthCheck) && slices.Contains(w.caps.HealthChecks, provider.HTTP) {
		for i := range rich.Listeners {
			rich.Listeners[i].HealthCheck = &provider.HealthCheck{Port: 8081, Path: "/healthz"}
		}
	}
	if w.caps.PortMapping {
		rich.Listeners[0].BackendPort = 8080
	}
	first := must(w.LoadBalancers.Ensure(w.ctx, rich))(w)
	require.True(w.t, first.Status.Address.IsValid(), "a load balancer has an address")
	require.Equal(w.t, []int{80, 443}, ports(first))
	require.Equal(w.t, rich.SourceRanges, first.Spec.SourceRanges)
	if rich.Listeners[0].HealthCheck != nil {
		require.NotNil(w.t, first.Spec.Listeners[0].HealthCheck)
		require.Equal(w.t, "/healthz", first.Spec.Listeners[0].HealthCheck.Path)
	}
	if w.caps.PortMapping {
		require.Equal(w.t, 8080, first.Spec.Listeners[0].BackendPort)
	}
	w.readOnly(w.process, "Ensure of the observed spec", func() { must(w.LoadBalancers.Ensure(w.ctx, first.Spec))(w) })

	plain := w.balancerSpec(443)
	require.Equal(w.t, provider.ActionUpdate, must(w.LoadBalancers.Plan(w.ctx, plain))(w).Action)
	second := must(w.LoadBalancers.Ensure(w.ctx, plain))(w)
	require.Equal(w.t, []int{443}, ports(second))
	require.Empty(w.t, second.Spec.SourceRanges)
	require.Equal(w.t, first.Status.Address, second.Status.Address)
	require.NotEqual(w.t, first.Version, second.Version)
	w.readOnly(w.process, "a second Ensure", func() { must(w.LoadBalancers.Ensure(w.ctx, plain))(w) })
}

func backendsChange(w *world) {
	w.needInstances()
	w.needBalancers(provider.FieldBackendInstances)
	specA := w.instanceSpec()
	specB := w.instanceSpec()
	specB.Name += "-b"
	a := asMember(must(w.Instances.Ensure(w.ctx, specA))(w))
	b := asMember(must(w.Instances.Ensure(w.ctx, specB))(w))
	spec := w.balancerSpec(80)
	must(w.LoadBalancers.Ensure(w.ctx, spec))(w)

	for _, step := range []struct {
		call func(context.Context, string, provider.Backends, ...provider.CallOption) (*provider.LoadBalancer, error)
		refs []string
		want []provider.Member
	}{
		{w.LoadBalancers.SetBackends, []string{a.Name}, []provider.Member{a}},
		{w.LoadBalancers.AddBackends, []string{b.ProviderID}, []provider.Member{a, b}},
		{w.LoadBalancers.RemoveBackends, []string{a.Name}, []provider.Member{b}},
	} {
		backends := provider.Backends{Instances: step.refs}
		w.requireBackends(must(step.call(w.ctx, spec.Name, backends))(w), step.want...)
		w.readOnly(w.process, "a repeated change of backends", func() { must(step.call(w.ctx, spec.Name, backends))(w) })
	}

	// Backends left out are managed elsewhere, and a new listener gets them too.
	spec = w.balancerSpec(80, 443)
	w.requireBackends(must(w.LoadBalancers.Ensure(w.ctx, spec))(w), b)
	spec.Backends = &provider.Backends{}
	w.requireBackends(must(w.LoadBalancers.Ensure(w.ctx, spec))(w))
}

func labelsAreTheWholeTruth(w *world) {
	w.needInstances(provider.FieldLabels)
	spec := w.instanceSpec()
	spec.Template.Labels = map[string]string{"tier": "web", "stage": "test"}
	first := must(w.Instances.Ensure(w.ctx, spec))(w)
	require.Equal(w.t, spec.Template.Labels, first.Spec.Template.Labels)
	must(w.Instances.Label(w.ctx, spec.Name, map[string]string{"added": "later"}))(w)

	spec.Template.Labels = map[string]string{"tier": "db"}
	second := must(w.Instances.Ensure(w.ctx, spec))(w)
	require.Equal(w.t, first.Status.ID, second.Status.ID, "labels change in place")
	require.Equal(w.t, spec.Template.Labels, second.Spec.Template.Labels)
	require.Subset(w.t, second.Status.Labels, map[string]string{"tier": "db", "added": "later"})
	require.NotContains(w.t, second.Status.Labels, "stage")
	require.Equal(w.t, w.Owner(), second.Owner)
	w.readOnly(w.process, "repeated labelling", func() {
		must(w.Instances.Ensure(w.ctx, spec))(w)
		must(w.Instances.Label(w.ctx, spec.Name, map[string]string{"added": "later"}))(w)
	})
}

func catalogueHasTemplate(w *world) {
	var names []string
	for _, z := range must(w.Client.Zones(w.ctx))(w) {
		names = append(names, z.Name)
	}
	require.Subset(w.t, names, w.Zones)

	machine := must(w.MachineType(w.ctx, provider.MachineTypeRequest{Name: w.Template.MachineType}))(w)
	assert.Positive(w.t, machine.CPUs)
	assert.Positive(w.t, machine.MemoryMiB)
	assert.ErrorIs(w.t, errorOf(w.MachineType(w.ctx, provider.MachineTypeRequest{Name: "no-such-type"})), provider.ErrNotFound)
}

// An instance is observed with a zone and without user data, whatever its spec has.
func unseenAndUnsetAreNotDrift(w *world) {
	w.needInstances()
	spec := w.instanceSpec()
	if w.caps.Instances.Has(provider.FieldUserData) {
		templateFields()[provider.FieldUserData](&spec.Template)
	}
	made := must(w.Instances.Ensure(w.ctx, spec))(w)
	p := w.start()
	w.readOnly(p, "Ensure with the same user data", func() { must(p.Instances.Ensure(w.ctx, spec))(w) })
	w.readOnly(p, "Ensure of the observed spec", func() { must(p.Instances.Ensure(w.ctx, made.Spec))(w) })
	spec.Zone = ""
	w.readOnly(p, "Ensure with no zone", func() { must(p.Instances.Ensure(w.ctx, spec))(w) })
}
