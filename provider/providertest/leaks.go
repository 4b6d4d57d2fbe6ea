package providertest

import (
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func leakCases() []testCase {
	return []testCase{
		{name: "every reply to a write is lost", real: true, each: everyReplyIsLost},
		{name: "a late write leaves one resource", each: lateWriteLeavesOne},
		{name: "two processes that create at once leave one resource", each: rivalsLeaveOne},
		{name: "Delete removes a half-made resource", each: deleteRemovesHalfMade},
		{name: "Delete removes the parts of a vanished instance", real: true, run: deleteAfterInstanceVanished},
		{name: "Delete removes the parts of a vanished load balancer", run: deleteAfterBalancerVanished},
		{name: "Sweep removes orphans and nothing else", run: sweepRemovesOrphans},
		{name: "Sweep removes the younger twin", run: sweepRemovesTwin},
	}
}

func everyReplyIsLost(w *world, s subject) {
	p := w.start()
	p.link.follow(onWrites(always(replyLost)))
	require.NoError(w.t, w.requeue(func() error { return errorOf(s.ensure(p)) }))
	require.Len(w.t, must(s.list(w.process))(w), 1)
	w.readOnly(w.process, "a later Ensure", func() { must(s.ensure(w.process))(w) })
	require.Empty(w.t, must(w.Orphans(w.ctx))(w))

	require.NoError(w.t, w.requeue(func() error { return s.delete(p) }))
	w.requireParts(w.baseline, "after Delete")
}

// cleanCensus makes and deletes the subject, and returns what the cloud held between.
func (w *world) cleanCensus(s subject) map[string]int {
	must(s.ensure(w.process))(w)
	clean := census(w.parts())
	require.NoError(w.t, s.delete(w.process))
	w.requireParts(w.baseline, "after Delete")
	return clean
}

func rivalsLeaveOne(w *world, s subject) {
	clean := w.cleanCensus(s)
	w.together([]*process{w.start(), w.start()}, func(_ int, p *process) error { return errorOf(s.ensure(p)) })
	kept := must(s.ensure(w.process))(w)
	require.Equal(w.t, []sighting{kept}, must(s.list(w.process))(w))
	w.requireCensus(clean)
}

func lateWriteLeavesOne(w *world, s subject) {
	clean := w.cleanCensus(s)
	first := &point{k: 1}
	w.link.follow(onWrites(first.once(landsAfterCall)))
	kept := must(s.ensure(w.process))(w)
	w.pause(time.Minute)
	w.link.heal()
	w.pause(time.Minute)

	p := w.start()
	require.Equal(w.t, kept, must(s.ensure(p))(w), "the older twin stays")
	require.Equal(w.t, []sighting{kept}, must(s.list(p))(w))
	w.requireCensus(clean)
}

// requireCensus fails unless the cloud comes to hold so many parts of each kind.
func (w *world) requireCensus(want map[string]int) {
	w.t.Helper()
	var got []Part
	if !w.eventually(func() bool { got = w.parts(); return maps.Equal(census(got), want) }) {
		require.Equal(w.t, want, census(got), "parts by kind; beyond the baseline there are %v", without(got, w.baseline))
	}
}

// deleteRemovesHalfMade stops the creation after each write in turn, which
// shows any part that is not marked in the request that creates it.
func deleteRemovesHalfMade(w *world, s subject) {
	for k := 1; ; k++ {
		at := &point{k: k}
		w.crash(w.start(), onWrites, at, func(p *process) error { return errorOf(s.ensure(p)) })
		if s.support == w.caps.Instances {
			// A lone instance has no record, so a new process knows only what reads show.
			w.pause(w.traits().ReadLag)
		}
		require.NoError(w.t, s.delete(w.start()), "stopped at write %d", k)
		if at.hit == nil {
			return
		}
		w.pause(10 * time.Minute)
		w.requireParts(w.baseline, "after a stop at "+at.hit.String()+" and a Delete")
	}
}

// withPublicIP gives a template a part that outlives its machine on some clouds.
func withPublicIP(t provider.Template, s *provider.Support) provider.Template {
	t.PublicIP = s.Has(provider.FieldPublicIP)
	return t
}

func deleteAfterInstanceVanished(w *world) {
	w.needInstances()
	w.need(w.DeleteInstance != nil, "Cloud.DeleteInstance")
	spec := w.instanceSpec()
	spec.Template = withPublicIP(spec.Template, w.caps.Instances)
	made := must(w.Instances.Ensure(w.ctx, spec))(w)
	if spec.Template.PublicIP {
		require.True(w.t, slices.ContainsFunc(made.Status.Addresses, func(a provider.Address) bool {
			return a.Type == provider.AddressExternal
		}), "no external address in %v", made.Status.Addresses)
	}
	w.vanish(made.Status.ProviderID)
	require.NoError(w.t, w.start().Instances.Delete(w.ctx, spec.Name))
	w.requireParts(w.baseline, "after Delete")
}

func deleteAfterBalancerVanished(w *world) {
	w.needBalancers()
	w.need(w.DeleteLoadBalancer != nil, "Cloud.DeleteLoadBalancer")
	spec := w.balancerSpec(80)
	w.DeleteLoadBalancer(*must(w.LoadBalancers.Ensure(w.ctx, spec))(w))
	w.pause(time.Minute)
	require.NoError(w.t, w.start().LoadBalancers.Delete(w.ctx, spec.Name))
	w.requireParts(w.baseline, "after Delete")
}

func sweepRemovesOrphans(w *world) {
	w.need(w.Inventory != nil, "Cloud.Inventory")
	var healthy []subject
	for _, k := range kinds {
		if k.support(w.caps) != nil {
			s := k.subject(w, provider.Name(w.name("kept"), k.name))
			must(s.ensure(w.process))(w)
			healthy = append(healthy, s)
		}
	}
	kept := w.parts()
	w.readOnly(w.process, "a sweep of a healthy cloud", func() {
		require.Empty(w.t, must(w.Orphans(w.ctx))(w))
		require.Empty(w.t, must(w.Sweep(w.ctx, 0))(w))
	})

	if w.caps.Instances != nil && w.DeleteInstance != nil {
		spec := w.instanceSpec()
		spec.Template = withPublicIP(spec.Template, w.caps.Instances)
		w.vanish(must(w.Instances.Ensure(w.ctx, spec))(w).Status.ProviderID)
	}
	if w.caps.LoadBalancers != nil && w.DeleteLoadBalancer != nil {
		spec := w.balancerSpec(80)
		w.DeleteLoadBalancer(*must(w.LoadBalancers.Ensure(w.ctx, spec))(w))
		w.pause(time.Minute)
		if errorOf(w.LoadBalancers.Get(w.ctx, spec.Name)) == nil {
			// To this provider what is left is a damaged load balancer, and no orphan.
			require.NoError(w.t, w.LoadBalancers.Delete(w.ctx, spec.Name))
		}
	}
	w.pause(10 * time.Minute)

	var orphans []provider.Orphan
	w.readOnly(w.process, "Orphans, or a sweep within the grace period", func() {
		orphans = must(w.Orphans(w.ctx))(w)
		require.Empty(w.t, must(w.Sweep(w.ctx, 24*time.Hour))(w))
	})
	left := without(w.parts(), kept)
	require.Equal(w.t, len(left) > 0, len(orphans) > 0, "the cloud has %v left over, and Orphans found %v", left, orphans)
	other := w.neighbour()
	w.readOnly(other, "a neighbour's sweep", func() { require.Empty(w.t, must(other.Sweep(w.ctx, 0))(w)) })

	require.Subset(w.t, orphanIDs(must(w.Sweep(w.ctx, time.Minute))(w)), orphanIDs(orphans))
	require.Empty(w.t, must(w.Orphans(w.ctx))(w))
	w.requireParts(kept, "after Sweep")
	for _, s := range healthy {
		w.readOnly(w.process, "Ensure after Sweep", func() { must(s.ensure(w.process))(w) })
	}
}

func orphanIDs(orphans []provider.Orphan) []string {
	ids := []string{}
	for _, o := range orphans {
		ids = append(ids, o.ID)
	}
	return ids
}

func sweepRemovesTwin(w *world) {
	w.needInstances()
	w.need(!w.caps.Instances.UniqueNames && !w.traits().IdempotentCreates, "a create that can make a twin")
	first := &point{k: 1}
	w.link.follow(onWrites(first.once(landsAfterCall)))
	kept := must(w.Instances.Ensure(w.ctx, w.instanceSpec()))(w)
	parts := w.parts()
	w.pause(time.Minute)
	w.link.heal()
	w.pause(10 * time.Minute)

	orphans := must(w.Orphans(w.ctx))(w)
	require.Len(w.t, orphans, 1)
	require.NotEqual(w.t, kept.Status.ID, orphans[0].ID)
	require.Empty(w.t, must(w.Sweep(w.ctx, time.Hour))(w), "within the grace period")
	require.Equal(w.t, orphanIDs(orphans), orphanIDs(must(w.Sweep(w.ctx, time.Minute))(w)))
	require.Equal(w.t, kept.Status.ID, must(w.Instances.GetByName(w.ctx, kept.Spec.Name))(w).Status.ID)
	w.requireParts(parts, "after Sweep")
}
