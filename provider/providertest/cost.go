package providertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// RunCost checks in virtual time that
//
//   - readiness is noticed within 1 s or 20% of the wait, and at most 5 s late;
//   - requests and bytes grow no faster than a fleet, and a change to a small
//     group does not read the fleet ([Benchmark] repeats this at full size);
//   - 200 goroutines keep to a rate limit, and finish, while a third of all
//     requests are throttled or fail;
//   - a reply that never comes or never ends is cut off.
//
// It logs the figures, which -v shows.
func RunCost(t *testing.T, h Harness) {
	h.needVirtualTime(t)
	run := func(name string, setup Setup, f func(*world)) {
		t.Run(name, func(t *testing.T) {
			h.run(t, setup, func(w *world) {
				w.needGroups()
				f(w)
			})
		})
	}
	for _, boot := range []time.Duration{2 * time.Second, 13 * time.Second, 100 * time.Second} {
		run(fmt.Sprint("readiness after ", boot), Setup{BootTime: boot}, func(w *world) { readinessIsNoticed(w, boot) })
	}
	run("cost follows the work", Setup{}, costFollowsWork)
	run("200 goroutines on a failing cloud", Setup{}, crowdKeepsToLimit)
	for _, f := range []fault{noReply, slowReply, endlessReply} {
		run(string(f), Setup{}, func(w *world) { replyIsCutOff(w, f) })
	}
}

func readinessIsNoticed(w *world, boot time.Duration) {
	const lookEvery = 200 * time.Millisecond
	var (
		start   = time.Now()
		ready   time.Time
		watcher sync.WaitGroup
	)
	ctx, stop := context.WithCancel(w.ctx)
	watcher.Go(func() {
		for pause := boot; retry.Sleep(ctx, pause) == nil; pause = lookEvery {
			if g, err := w.NodeGroups.Get(ctx, w.name("web")); err == nil && g.Status.State == provider.StateRunning {
				ready = time.Now()
				return
			}
		}
	})
	err := errorOf(w.start(defaultTiming).NodeGroups.Ensure(w.ctx, w.groupSpec(1)))
	noticed := time.Now()
	stop()
	watcher.Wait()
	require.NoError(w.t, err)
	if ready.IsZero() {
		ready = noticed
	}
	waited := ready.Sub(start)
	late := noticed.Sub(ready)
	w.t.Logf("ready after %v, noticed %v later (to within %v)", waited, late, lookEvery)
	require.LessOrEqual(w.t, late, min(max(time.Second, waited/5), 5*time.Second))
}

func costFollowsWork(w *world) {
	f := newFleet(w)
	f.grow(5, 20)
	small := f.measure()
	f.grow(5, 200)
	f.requireProportional(small, f.measure(), 10)
}

func crowdKeepsToLimit(w *world) {
	const goroutines, groups, rate, burst = 200, 4, 20, 5
	p := w.start(func(o *provider.Options) {
		o.RateLimit = rate
		o.Burst = burst
	})
	dice := rand.New(rand.NewPCG(1, 2))
	p.link.follow(func(request) fault {
		if dice.IntN(3) > 0 {
			return noFault
		}
		return []fault{throttled, unavailable, dropped}[dice.IntN(3)]
	})
	sent := p.link.during(func() {
		var calls sync.WaitGroup
		for i := range goroutines {
			spec := w.groupSpec(1)
			spec.Name += fmt.Sprint("-", i%groups)
			calls.Go(func() {
				assert.NoError(w.t, w.requeue(func() error {
					if i/groups%2 == 0 {
						return errorOf(p.NodeGroups.Ensure(w.ctx, spec))
					}
					return errorOf(p.NodeGroups.List(w.ctx))
				}))
			})
		}
		calls.Wait()
	}).requests
	w.t.Logf("%d requests in %v", len(sent), sent[len(sent)-1].at.Sub(sent[0].at).Round(time.Second))

	tokens := float64(burst)
	for i, r := range sent {
		if i > 0 {
			tokens = min(burst, tokens+rate*r.at.Sub(sent[i-1].at).Seconds())
		}
		tokens--
		require.Greater(w.t, tokens, -0.01, "request %d, %s, broke the rate limit", i, r)
	}
	all := must(w.NodeGroups.List(w.ctx))(w)
	require.Len(w.t, all, groups)
	for i := range all {
		w.requireSteady(&all[i], 1)
	}
	require.Len(w.t, must(w.Instances.List(w.ctx))(w), groups)
}

func replyIsCutOff(w *world, f fault) {
	const timeout = 20 * time.Second
	p := w.start(func(o *provider.Options) { o.RequestTimeout = timeout })
	must(p.NodeGroups.List(w.ctx))(w)
	p.link.follow((&point{k: 1}).then(f, dropped))
	start := time.Now()
	err := errorOf(p.NodeGroups.Get(w.ctx, w.name("web"), provider.NoWait()))
	require.True(w.t, isCode(err, provider.ErrUnavailable, provider.ErrFailed), "got %v", err)
	require.NotErrorIs(w.t, err, context.DeadlineExceeded, "the caller's context has not ended")
	require.LessOrEqual(w.t, time.Since(start), timeout)
}
