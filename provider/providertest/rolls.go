package providertest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func rollCases() []testCase {
	return []testCase{
		{name: "a new template reaches every member", run: newTemplateRolls},
		{name: "a roll keeps to its surge", real: true, run: func(w *world) { rollsWithin(w, 1, 0) }},
		{name: "a roll without surge keeps to maxUnavailable", run: func(w *world) { rollsWithin(w, 0, 1) }},
		{name: "no old member goes before a new one is ready", run: readyGatesRoll},
		{name: "BeforeRemove holds a member", run: beforeRemoveHolds},
		{name: "a failed roll leaves the old members serving", real: true, run: failedRollKeepsOld},
		{name: "a resize in mid-roll is honoured", run: resizeInMidRoll},
		{name: "a manual roll waits for ReplaceMembers", run: manualRoll},
		{name: "load balancers follow a group", real: true, run: balancersFollow},
		{name: "an image name that moves starts no roll", run: movedImageStartsNoRoll},
	}
}

func (w *world) needOwnRolls(fields ...provider.Field) {
	w.t.Helper()
	w.needGroups(fields...)
	w.need(!w.caps.NativeRollouts, "rolls that the client drives")
}

// requireRolled fails unless the group runs the template on size members, none of them an old one.
func (w *world) requireRolled(g *provider.NodeGroup, size int, old []provider.Member) {
	w.t.Helper()
	w.requireSteady(g, size)
	require.Zero(w.t, outdated(g), "outdated members")
	for _, m := range old {
		require.NotContains(w.t, memberIDs(g), m.ID, "an old member")
	}
}

func newTemplateRolls(w *world) {
	w.needGroups()
	spec := w.groupSpec(2)
	old := w.ensureGroup(spec).Status.Members
	spec.Size = nil
	spec.Template = w.NextTemplate
	require.Equal(w.t, provider.ActionUpdate, must(w.NodeGroups.Plan(w.ctx, spec))(w).Action)

	// Every step comes from a new process, so only the cloud knows how far the roll is.
	require.NoError(w.t, w.requeue(func() error { return errorOf(w.start().NodeGroups.Ensure(w.ctx, spec, provider.NoWait())) }))
	w.requireRolled(w.group(), 2, old)
	w.requireGone(old...)
	w.readOnly(w.process, "Ensure after the roll", func() { must(w.NodeGroups.Ensure(w.ctx, spec))(w) })
}

// hookLog is a pair of hooks that say "ask again" once for each member, then yes.
type hookLog struct {
	mu                sync.Mutex
	readied, released map[string]int
}

func newHookLog() *hookLog { return &hookLog{readied: map[string]int{}, released: map[string]int{}} }

func (h *hookLog) install(o *provider.Options) {
	hook := func(asked map[string]int) provider.Hook {
		return func(_ context.Context, _ string, m provider.Member) error {
			h.mu.Lock()
			defer h.mu.Unlock()
			asked[m.ID]++
			if asked[m.ID] == 1 {
				return provider.ErrInProgress
			}
			return nil
		}
	}
	o.Ready = hook(h.readied)
	o.BeforeRemove = hook(h.released)
}

func (h *hookLog) passed(m provider.Member) (ready, released bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.readied[m.ID] > 1, h.released[m.ID] > 1
}

// rollsWithin looks at the cloud before every write of a roll.
func rollsWithin(w *world, surge, unavailable int) {
	w.needOwnRolls(provider.FieldMaxSurge, provider.FieldMaxUnavailable)
	const size = 2
	spec := w.groupSpec(size)
	spec.Rollout = provider.Rollout{MaxSurge: &surge, MaxUnavailable: unavailable}
	first := w.ensureGroup(spec)
	if w.followsGroups() {
		must(w.LoadBalancers.Ensure(w.ctx, w.frontSpec(80)))(w)
	}

	hooks := newHookLog()
	p := w.start(hooks.install)
	p.link.beforeWrites(func() {
		g, err := w.NodeGroups.Get(w.ctx, spec.Name)
		if !assert.NoError(w.t, err) {
			return
		}
		assert.Equal(w.t, size, g.Status.TargetSize, "surge must not become the size")
		behind := w.whoServes()
		var machines, serving int
		for _, m := range g.Status.Members {
			ready, _ := hooks.passed(m)
			if m.ProviderID != "" {
				machines++
			}
			trusted := ready || slices.Contains(memberIDs(first), m.ID)
			if m.State == provider.StateRunning && behind(m) && trusted {
				serving++
			}
		}
		assert.LessOrEqual(w.t, machines, size+surge, "machines")
		assert.GreaterOrEqual(w.t, serving, size-unavailable, "members that are ready and behind the load balancer")
		w.assertLeftInOrder(first.Status.Members, g, hooks, behind)
	})
	spec.Template = w.NextTemplate
	g := must(p.NodeGroups.Ensure(w.ctx, spec))(w)
	w.requireRolled(g, size, first.Status.Members)
	w.requireGone(first.Status.Members...)
	for _, m := range first.Status.Members {
		_, released := hooks.passed(m)
		require.True(w.t, released, "%s never passed BeforeRemove", m.Name)
	}
	if w.followsGroups() {
		w.requireBackends(w.balancer(), g.Status.Members...)
	}
}

// assertLeftInOrder checks that each old member passes BeforeRemove, leaves the load balancer, and is deleted, in that order.
func (w *world) assertLeftInOrder(olds []provider.Member, g *provider.NodeGroup, hooks *hookLog, behind func(provider.Member) bool) {
	for _, old := range olds {
		i := slices.IndexFunc(g.Status.Members, func(m provider.Member) bool { return m.ID == old.ID })
		deleted := i < 0 || g.Status.Members[i].State != provider.StateRunning
		_, released := hooks.passed(old)
		assert.False(w.t, !released && (deleted || !behind(old)), "%s went before it passed BeforeRemove", old.Name)
		assert.False(w.t, deleted && w.followsGroups() && behind(old), "%s was deleted while it was a backend", old.Name)
	}
}

// whoServes reads the load balancer, and returns whether a member is behind it.
// Every member is, on a cloud whose load balancers cannot follow a group.
func (w *world) whoServes() func(provider.Member) bool {
	if !w.followsGroups() {
		return func(provider.Member) bool { return true }
	}
	lb, err := w.LoadBalancers.Get(w.ctx, w.name("front"))
	assert.NoError(w.t, err)
	return func(m provider.Member) bool {
		return err == nil && len(lb.Status.Listeners) > 0 && serves(lb.Status.Listeners[0], m)
	}
}

// requireRunning fails unless the members' machines still run.
func (w *world) requireRunning(members ...provider.Member) {
	w.t.Helper()
	for _, m := range members {
		require.Equal(w.t, provider.StateRunning, must(w.Instances.Get(w.ctx, m.ProviderID))(w).Status.State, "machine %s", m.Name)
	}
}

// stallRoll begins a roll whose new members never pass Ready.
func (w *world) stallRoll(size int) (spec provider.NodeGroupSpec, old []provider.Member) {
	w.needOwnRolls()
	spec = w.groupSpec(size)
	first := w.ensureGroup(spec)
	p := w.start(func(o *provider.Options) {
		o.ProgressDeadline = 15 * time.Minute
		o.Ready = func(_ context.Context, _ string, m provider.Member) error {
			if slices.Contains(memberIDs(first), m.ID) {
				return nil
			}
			return provider.ErrInProgress
		}
	})
	spec.Size = nil
	spec.Template = w.NextTemplate
	g, err := p.NodeGroups.Ensure(w.ctx, spec)
	require.ErrorIs(w.t, err, provider.ErrFailed, "the progress deadline")
	require.Equal(w.t, size, g.Status.TargetSize)
	require.Equal(w.t, size, outdated(g))
	require.Len(w.t, g.Status.Members, size+1)
	w.requireRunning(first.Status.Members...)
	return spec, first.Status.Members
}

func readyGatesRoll(w *world) {
	spec, old := w.stallRoll(2)
	w.requireRolled(must(w.start().NodeGroups.Reconcile(w.ctx, spec.Name))(w), 2, old)
}

func resizeInMidRoll(w *world) {
	spec, old := w.stallRoll(2)
	must(w.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 3}, provider.UntilAccepted()))(w)
	w.requireRolled(must(w.start().NodeGroups.Ensure(w.ctx, spec))(w), 3, old)
}

func beforeRemoveHolds(w *world) {
	w.needGroups()
	spec := w.groupSpec(1)
	m := w.ensureGroup(spec).Status.Members[0]
	var release atomic.Bool
	refusal := errors.New("a pod cannot be evicted")
	p := w.start(func(o *provider.Options) {
		o.BeforeRemove = func(_ context.Context, group string, asked provider.Member) error {
			assert.Equal(w.t, spec.Name, group)
			assert.Equal(w.t, m.ProviderID, asked.ProviderID)
			if release.Load() {
				return nil
			}
			return refusal
		}
	})
	require.ErrorIs(w.t, errorOf(p.NodeGroups.RemoveMembers(w.ctx, spec.Name, []string{m.ID})), refusal)
	w.pause(10 * time.Minute)
	w.requireRunning(m)
	release.Store(true)
	w.requireSteady(must(p.NodeGroups.RemoveMembers(w.ctx, spec.Name, []string{m.ID}))(w), 0)
	w.requireGone(m)
}

func failedRollKeepsOld(w *world) {
	w.needOwnRolls()
	w.need(w.Unschedulable != nil, "Cloud.Unschedulable")
	good := w.groupSpec(1)
	first := w.ensureGroup(good)
	parts := w.parts()

	bad := good
	bad.Template = *w.Unschedulable
	require.ErrorIs(w.t, errorOf(w.NodeGroups.Ensure(w.ctx, bad)), provider.ErrOutOfCapacity)
	w.requireRunning(first.Status.Members...)

	back := w.ensureGroup(good)
	require.Equal(w.t, memberIDs(first), memberIDs(back))
	require.Equal(w.t, provider.ActionNone, must(w.NodeGroups.Plan(w.ctx, good))(w).Action)
	w.requireCensus(census(parts))
}

func manualRoll(w *world) {
	w.needGroups(provider.FieldManualRollout)
	spec := w.groupSpec(2)
	spec.Rollout.Manual = true
	first := w.ensureGroup(spec)
	spec.Template = w.NextTemplate
	stored := w.ensureGroup(spec)
	require.Equal(w.t, memberIDs(first), memberIDs(stored))
	require.Equal(w.t, 2, outdated(stored))
	w.readOnly(w.process, "Reconcile of a manual roll", func() { must(w.NodeGroups.Reconcile(w.ctx, spec.Name))(w) })

	for i, m := range first.Status.Members {
		g := must(w.NodeGroups.ReplaceMembers(w.ctx, spec.Name, []string{m.ID}))(w)
		w.requireSteady(g, 2)
		require.Equal(w.t, 1-i, outdated(g))
	}
}

func balancersFollow(w *world) {
	w.needGroups()
	w.needBalancers(provider.FieldBackendNodeGroups)
	g := w.ensureGroup(w.groupSpec(1))
	name := g.Spec.Name
	spec := w.frontSpec(80, 443)
	w.requireBackends(must(w.LoadBalancers.Ensure(w.ctx, spec))(w), g.Status.Members...)

	g = must(w.start().NodeGroups.Resize(w.ctx, name, provider.Resize{Size: 2}))(w)
	w.requireBackends(w.balancer(), g.Status.Members...)
	g = must(w.start().NodeGroups.RemoveMembers(w.ctx, name, []string{g.Status.Members[0].ID}))(w)
	w.requireBackends(w.balancer(), g.Status.Members...)
	w.readOnly(w.process, "Ensure of a load balancer that followed", func() { must(w.LoadBalancers.Ensure(w.ctx, spec))(w) })

	require.NoError(w.t, w.start().NodeGroups.Delete(w.ctx, name))
	w.requireBackends(w.balancer())
}

func movedImageStartsNoRoll(w *world) {
	w.needGroups()
	w.need(w.RepointImage != nil, "Cloud.RepointImage")
	spec := w.groupSpec(1)
	first := w.ensureGroup(spec)
	before := w.parts()
	w.RepointImage()
	w.baseline = append(w.baseline, without(w.parts(), before)...)
	sortParts(w.baseline)

	p := w.start()
	w.readOnly(p, "Ensure after the image moved", func() {
		require.Zero(w.t, outdated(must(p.NodeGroups.Ensure(w.ctx, spec))(w)))
	})
	grown := must(p.NodeGroups.Resize(w.ctx, spec.Name, provider.Resize{Size: 2}))(w)
	require.Zero(w.t, outdated(grown))
	require.Subset(w.t, memberIDs(grown), memberIDs(first))
}
