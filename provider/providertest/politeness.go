package providertest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

func politenessCases() []testCase {
	slow := Setup{BootTime: 10 * time.Minute}
	return []testCase{
		{name: "every request goes through Send", each: everyRequestIsGoverned},
		{name: "Retry-After is honoured", each: retryAfterIsHonoured},
		{name: "back-off grows to a cap, with jitter", run: backoffIsCapped},
		{name: "a permanent error is not retried", each: permanentErrorIsNotRetried},
		{name: "waiters share reads", setup: slow, run: waitersShareReads},
		{name: "no read predates the last write", each: noReadPredatesWrite},
		{name: "one cancellation ends no other call", setup: slow, run: cancellationIsPrivate},
	}
}

func everyRequestIsGoverned(w *world, s subject) {
	sent := w.link.during(func() {
		must(s.ensure(w.process))(w)
		require.NoError(w.t, s.delete(w.process))
	})
	require.NotEmpty(w.t, sent.writes(), "no write crossed the Link")
	for _, r := range sent.requests {
		assert.True(w.t, r.governed, "%s escapes the rate limit and the timeout: send it through provider.Send with the call's context", r)
	}
}

func retryAfterIsHonoured(w *world, s subject) {
	// Two writes of one kind that ran side by side would look like a write and its repeat.
	oneWriteAtATime := func(o *provider.Options) { o.ParallelWrites = 1 }
	for _, only := range []func(rule) rule{onAll, onWrites} {
		p := w.start(defaultTiming, oneWriteAtATime)
		first := &point{k: 1}
		p.link.follow(only(first.once(throttled)))
		sent := p.link.during(func() { must(s.ensure(p))(w) }).requests
		i := slices.Index(sent, *first.hit)
		// Requests that ran beside it may have gone; this one must wait.
		again := slices.IndexFunc(sent[i+1:], func(r request) bool { return r.Request == first.hit.Request })
		if again >= 0 {
			require.GreaterOrEqual(w.t, sent[i+1+again].at.Sub(first.hit.at), retryAfter, "the pause after a 429 to %s", first.hit)
		}
		require.NoError(w.t, s.delete(w.process))
	}
}

func backoffIsCapped(w *world) {
	w.needGroups()
	const limit = 10 * time.Second
	p := w.start(func(o *provider.Options) { o.Retry.Read = retry.Backoff{Cap: limit, GiveUpAfter: 5 * time.Minute} })
	p.link.follow(always(unavailable))
	var err error
	sent := p.link.during(func() { err = errorOf(p.NodeGroups.Get(w.ctx, w.name("web"))) }).requests
	require.ErrorIs(w.t, err, provider.ErrUnavailable, "giving up returns the last real error")

	var long []time.Duration
	for i := 1; i < len(sent); i++ {
		pause := sent[i].at.Sub(sent[i-1].at)
		require.LessOrEqual(w.t, pause, limit)
		if pause > limit/2 {
			long = append(long, pause)
		}
	}
	require.Greater(w.t, len(long), 10, "pauses near the cap")
	require.NotEqual(w.t, slices.Min(long), slices.Max(long), "jitter")
}

func permanentErrorIsNotRetried(w *world, s subject) {
	for _, only := range []func(rule) rule{onAll, onWrites} {
		p := w.start()
		p.link.follow(only(always(forbidden)))
		start := time.Now()
		err := errorOf(s.ensure(p))
		require.True(w.t, isCode(err, provider.ErrPermissionDenied, provider.ErrUnauthenticated), "got %v", err)
		require.Less(w.t, time.Since(start), 100*time.Millisecond, "it paused, as if to try again")
	}
}

func waitersShareReads(w *world) {
	w.needGroups()
	wait := func(waiters int) int {
		p := w.start()
		sent := p.link.during(func() {
			var calls sync.WaitGroup
			for range waiters {
				calls.Go(func() { assert.NoError(w.t, errorOf(p.NodeGroups.Ensure(w.ctx, w.groupSpec(1)))) })
			}
			calls.Wait()
		})
		w.requireSteady(w.group(), 1)
		require.NoError(w.t, w.NodeGroups.Delete(w.ctx, w.name("web")))
		return len(sent.requests)
	}
	one := wait(1)
	require.LessOrEqual(w.t, wait(20), 4*one, "requests of 20 waiters, where one made %d", one)
}

// noReadPredatesWrite has another goroutine begin slow reads just before each
// write. A call that was handed one of them would take its own write for lost.
func noReadPredatesWrite(w *world, s subject) {
	// The count is taken the second time, when the name's first idempotency token is spent.
	var clean []string
	for range 2 {
		p := w.start()
		clean = p.link.during(func() { must(s.ensure(p))(w) }).writes()
		require.NoError(w.t, s.delete(p))
	}

	var readers sync.WaitGroup
	defer readers.Wait()
	p := w.start(defaultTiming)
	p.link.follow(func(r request) fault {
		if r.Write {
			return noFault
		}
		return stale
	})
	p.link.beforeWrites(func() {
		readers.Go(func() { _, _ = s.get(p) })
		readers.Go(func() { _, _ = s.list(p) })
		time.Sleep(delay)
	})
	sent := p.link.during(func() { must(s.ensure(p))(w) }).writes()
	require.LessOrEqual(w.t, len(sent), len(clean), "it wrote %v, and without other readers %v", sent, clean)
	require.Len(w.t, must(s.list(p))(w), 1)

	// The client waits out a stale read of what it has made. A list straight after a write shows whether there was one.
	require.NoError(w.t, s.delete(p))
	require.Empty(w.t, must(s.list(p))(w), "a read that the deletion has superseded")
}

func cancellationIsPrivate(w *world) {
	w.needGroups()
	// The first call is cancelled in the middle of a read that the others may be sharing.
	first := &point{k: 1}
	w.link.follow(first.once(noReply))
	impatient, cancel := context.WithTimeout(w.ctx, 10*time.Second)
	defer cancel()
	var calls sync.WaitGroup
	calls.Go(func() {
		assert.ErrorIs(w.t, errorOf(w.NodeGroups.Ensure(impatient, w.groupSpec(1))), context.DeadlineExceeded)
	})
	w.pause(time.Second)
	calls.Go(func() { assert.NoError(w.t, errorOf(w.NodeGroups.List(w.ctx))) })
	calls.Go(func() { assert.NoError(w.t, errorOf(w.NodeGroups.Ensure(w.ctx, w.groupSpec(1)))) })
	calls.Wait()
	w.requireSteady(w.group(), 1)
}
