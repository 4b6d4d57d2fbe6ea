package providertest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

// failFast is how soon a shortage must be reported. It leaves an emulator time
// to find out, and is far below the default progress deadline.
const failFast = 10 * time.Minute

func completionCases() []testCase {
	slow := Setup{BootTime: 3 * time.Minute}
	return []testCase{
		{name: "a machine is not created without its bootstrap data", run: bootstrapComesFirst},
		{name: "a call returns when the machines run, or have gone", setup: slow, run: returnsWhenDone},
		{name: "a stockout fails a group fast", real: true, run: func(w *world) {
			w.needGroups()
			w.need(w.Unschedulable != nil, "Cloud.Unschedulable")
			spec := w.groupSpec(1)
			spec.Template = *w.Unschedulable
			w.requireFailsFast(w.aboutGroup(spec), provider.ErrOutOfCapacity)
			g := w.group()
			require.Equal(w.t, provider.StateFailed, g.Status.State)
			require.ErrorIs(w.t, g.Status.Error, provider.ErrOutOfCapacity)
		}},
		{name: "a stockout fails an instance fast", real: true, run: func(w *world) {
			w.needInstances()
			w.need(w.Unschedulable != nil, "Cloud.Unschedulable")
			spec := w.instanceSpec()
			spec.Template = *w.Unschedulable
			w.requireFailsFast(w.aboutInstance(spec), provider.ErrOutOfCapacity)
		}},
		{name: "a group recovers from a lack of quota", run: func(w *world) {
			w.needGroups()
			w.ensureGroup(w.groupSpec(0))
			recoversFromQuota(w, w.aboutGroup(w.groupSpec(2)))
			w.requireSteady(w.group(), 2)
		}},
		{name: "an instance recovers from a lack of quota", run: func(w *world) {
			w.needInstances()
			recoversFromQuota(w, w.aboutInstance(w.instanceSpec()))
		}},
		{name: "no wait is endless", setup: Setup{BootTime: 3 * time.Hour}, run: noWaitIsEndless},
	}
}

func returnsWhenDone(w *world) {
	w.needGroups()
	start := time.Now()
	var events []provider.EventKind
	spec := w.groupSpec(2)
	g := must(w.NodeGroups.Ensure(w.ctx, spec, provider.OnEvent(func(e provider.Event) { events = append(events, e.Kind) })))(w)
	require.GreaterOrEqual(w.t, time.Since(start), 3*time.Minute, "returned before Setup.BootTime had passed")
	w.requireSteady(g, 2)
	require.Contains(w.t, events, provider.EventProgress)
	require.Equal(w.t, provider.EventStarted, events[0])
	require.Equal(w.t, provider.EventSucceeded, events[len(events)-1])
	for _, m := range g.Status.Members {
		machine := must(w.Instances.Get(w.ctx, m.ProviderID))(w)
		require.Equal(w.t, provider.StateRunning, machine.Status.State)
		require.Equal(w.t, spec.Name, machine.Status.Membership.NodeGroup)
		require.Equal(w.t, m.Name, machine.Spec.Name)
	}
	require.NoError(w.t, w.start(defaultTiming).NodeGroups.Delete(w.ctx, spec.Name))
	w.requireGone(g.Status.Members...)
}

// requireFailsFast checks a blocking call, then NoWait calls in a new process.
func (w *world) requireFailsFast(s subject, code provider.Code) {
	w.t.Helper()
	start := time.Now()
	err := errorOf(s.ensure(w.start(defaultTiming)))
	require.ErrorIs(w.t, err, code)
	require.Less(w.t, time.Since(start), failFast)
	_, again := provider.RetryAfter(err)
	require.False(w.t, again, "%v is not temporary", err)

	start = time.Now()
	p := w.start(defaultTiming)
	require.ErrorIs(w.t, w.requeue(func() error { return errorOf(s.ensure(p, provider.NoWait())) }), code, "under NoWait")
	require.Less(w.t, time.Since(start), failFast)
}

func recoversFromQuota(w *world, s subject) {
	w.need(w.ExhaustQuota != nil, "Cloud.ExhaustQuota")
	restore := w.ExhaustQuota()
	w.requireFailsFast(s, provider.ErrQuotaExceeded)
	restore()
	w.pause(15 * time.Minute)
	require.Equal(w.t, provider.StateRunning, must(s.ensure(w.start()))(w).state)
}

func noWaitIsEndless(w *world) {
	w.needGroups()
	const deadline = 20 * time.Minute
	spec := w.groupSpec(1)
	p := w.start(func(o *provider.Options) { o.ProgressDeadline = deadline })
	if w.caps.NodeGroups.Has(provider.FieldProgressDeadline) {
		p = w.start(func(o *provider.Options) { o.ProgressDeadline = 24 * time.Hour })
		spec.Rollout.ProgressDeadline = provider.Duration(deadline)
	}
	start := time.Now()
	require.ErrorIs(w.t, errorOf(p.NodeGroups.Ensure(w.ctx, spec)), provider.ErrFailed)
	require.WithinRange(w.t, time.Now(), start.Add(deadline), start.Add(2*deadline))

	w.pause(4 * time.Hour)
	w.requireSteady(must(p.NodeGroups.Ensure(w.ctx, spec))(w), 1)
}

func bootstrapComesFirst(w *world) {
	w.needInstances(provider.FieldBootstrap)
	var refuse atomic.Bool
	refuse.Store(true)
	p := w.start(func(o *provider.Options) {
		o.Bootstrap = map[string]provider.Bootstrap{"join": func(context.Context, provider.BootstrapRequest) (provider.UserData, error) {
			if refuse.Load() {
				return "", errors.New("no token today")
			}
			return "#cloud-config\n", nil
		}}
	})
	spec := w.instanceSpec()
	spec.Bootstrap = "join"
	require.ErrorContains(w.t, errorOf(p.Instances.Ensure(w.ctx, spec)), "no token today")
	require.Empty(w.t, must(w.Instances.List(w.ctx))(w))

	refuse.Store(false)
	w.pause(time.Minute)
	require.Equal(w.t, provider.StateRunning, must(p.Instances.Ensure(w.ctx, spec))(w).Status.State)
}
