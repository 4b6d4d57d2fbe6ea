package providertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// world is one case's cloud. Its own process is the one that most calls use.
type world struct {
	*process
	Cloud
	t        testing.TB
	ctx      context.Context
	caps     provider.Capabilities
	realTime bool
	timeout  time.Duration
	// wrongReads is [Harness.WrongReads].
	wrongReads bool
	// zoneHidden is true while [Cloud.HideZone] misleads every process.
	zoneHidden atomic.Bool
	// poll is the schedule of new processes.
	poll retry.Schedule
	// owners are the case's own and its neighbours'.
	owners []string
	// baseline is what the cloud held before the case.
	baseline []Part
	skipped  string
}

// process is a client, with a provider and a link of its own.
type process struct {
	*provider.Client
	link *Link
	// liar is set for a process whose reads can be made wrong.
	liar *liar
}

// brisk polls seldom, so that in virtual time most work is done at the first look.
var brisk = retry.Schedule{Min: time.Minute, Max: time.Minute}

// run runs f in a new world, in a bubble unless the time is real.
func (h Harness) run(t *testing.T, setup Setup, f func(*world)) {
	t.Helper()
	var w *world
	body := func(t *testing.T) {
		w = h.newWorld(t, setup)
		defer w.tearDown()
		f(w)
	}
	if h.RealTime {
		body(t)
		return
	}
	synctest.Test(t, body)
	// A skip does not reach beyond the bubble.
	if w != nil && w.skipped != "" {
		t.SkipNow()
	}
}

func (h Harness) needVirtualTime(t testing.TB) {
	t.Helper()
	require.False(t, h.RealTime, "only Run takes a harness in real time")
}

func (h Harness) newWorld(t testing.TB, setup Setup) *world {
	require.NotNil(t, h.NewCloud, "Harness.NewCloud")
	w := &world{t: t, Cloud: h.NewCloud(t, setup), realTime: h.RealTime, timeout: 30 * 24 * time.Hour, poll: brisk, owners: []string{"suite"}}
	w.wrongReads = h.WrongReads
	require.NotNil(t, w.Connect, "Cloud.Connect")
	require.NotEmpty(t, w.Template.MachineType, "Cloud.Template")
	require.NotEqual(t, w.Template, w.NextTemplate, "Cloud.NextTemplate must differ from Template")

	if h.RealTime {
		w.owners[0] += "-" + strings.ToLower(rand.Text()[:8])
		w.poll = retry.Schedule{}
		w.timeout = cmp.Or(h.Timeout, 5*time.Minute)
	} else if setup.Instant {
		w.poll = retry.Schedule{Min: time.Millisecond, Max: time.Second}
	}
	ctx, cancel := w.newContext()
	t.Cleanup(cancel)
	w.ctx = ctx
	w.process = w.start()
	w.caps = w.Capabilities()
	w.baseline = w.parts()
	return w
}

// newContext turns an endless wait into a failure. No case comes near its limit.
func (w *world) newContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), w.timeout)
}

// start returns a new process of the case's owner.
func (w *world) start(adjust ...func(*provider.Options)) *process {
	w.t.Helper()
	return w.startWith(nil, adjust...)
}

// startWith puts a liar, unless it is nil, between the client and the provider.
func (w *world) startWith(l *liar, adjust ...func(*provider.Options)) *process {
	w.t.Helper()
	link := &Link{}
	options := provider.Options{Owner: w.owners[0], Observer: tagger{link}, Retry: retry.Policy{Poll: w.poll}}
	for _, f := range adjust {
		f(&options)
	}
	cloud, err := w.Connect(link)
	require.NoError(w.t, err, "Cloud.Connect")
	if l != nil {
		cloud = l.wrap(cloud)
		link.replays = &l.replays
	}
	client, err := provider.NewClient(cloud, options)
	require.NoError(w.t, err)
	return &process{Client: client, link: link, liar: l}
}

func as(owner string) func(*provider.Options) {
	return func(o *provider.Options) { o.Owner = owner }
}

func defaultTiming(o *provider.Options) { o.Retry = retry.Policy{} }

// neighbour returns a process of another owner, whose name begins with ours so
// that a match by prefix shows.
func (w *world) neighbour() *process {
	if len(w.owners) == 1 {
		w.owners = append(w.owners, w.owners[0]+"-2")
	}
	return w.start(as(w.owners[1]))
}

// need skips the case unless ok.
func (w *world) need(ok bool, what string) {
	w.t.Helper()
	if !ok {
		w.skipped = what
		w.t.Skip("needs " + what)
	}
}

// tearDown deletes what the case made and checks that nothing is left, which
// makes every case a test for leaks.
func (w *world) tearDown() {
	if !w.realTime && (w.skipped != "" || w.t.Failed()) {
		return
	}
	ctx, cancel := w.newContext()
	defer cancel()
	w.ctx = ctx
	for _, owner := range w.owners {
		p := w.start(as(owner))
		for _, kind := range slices.Backward(kinds) {
			if kind.support(w.caps) == nil {
				continue
			}
			all, err := kind.subject(w, "any").list(p)
			assert.NoError(w.t, err, "cleaning up")
			for _, r := range all {
				assert.NoError(w.t, kind.subject(w, r.name).delete(p), "cleaning up")
			}
		}
		if w.t.Failed() {
			_, _ = p.Sweep(ctx, 0)
		}
	}
	if !w.t.Failed() {
		w.requireParts(w.baseline, "after everything was deleted")
	}
}

// parts returns the cloud's inventory, sorted.
func (w *world) parts() []Part {
	if w.Inventory == nil {
		return nil
	}
	var parts []Part
	for _, owner := range w.owners {
		parts = append(parts, w.Inventory(owner)...)
	}
	sortParts(parts)
	return slices.Compact(parts)
}

func sortParts(parts []Part) {
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
}

// census counts parts by kind.
func census(parts []Part) map[string]int {
	counts := map[string]int{}
	for _, p := range parts {
		counts[p.Kind]++
	}
	return counts
}

// without returns the parts of a that are not in b.
func without(a, b []Part) []Part {
	return slices.DeleteFunc(slices.Clone(a), func(p Part) bool { return slices.Contains(b, p) })
}

// requireParts fails unless the cloud comes to hold exactly these parts. It
// waits, since some clouds collect a deleted object's dependants afterwards.
func (w *world) requireParts(want []Part, when string) {
	w.t.Helper()
	var got []Part
	if !w.eventually(func() bool { got = w.parts(); return slices.Equal(got, want) }) {
		require.Failf(w.t, "wrong parts "+when, "left over: %v\nmissing: %v", without(got, want), without(want, got))
	}
}

// eventually reports whether ok comes true within a short while.
func (w *world) eventually(ok func() bool) bool {
	patience := 5 * time.Minute
	if w.realTime {
		patience = w.timeout / 5
	}
	for start := time.Now(); time.Since(start) < patience; {
		if ok() {
			return true
		}
		w.pause(10 * time.Second)
	}
	return ok()
}

// pause lets d of virtual time pass, and at most a second of real time.
func (w *world) pause(d time.Duration) {
	if w.realTime {
		d = min(d, time.Second)
	}
	time.Sleep(d)
}

// requeue repeats a call as a reconciler would, and returns its final error.
func (w *world) requeue(call func() error) error {
	for range 500 {
		err := call()
		after, again := provider.RetryAfter(err)
		if !again || retry.Sleep(w.ctx, after) != nil {
			return err
		}
	}
	return fmt.Errorf("still unfinished after 500 calls: %s", fmt.Sprint(call()))
}

// crash makes a call in a new process that dies at a point: that request takes
// effect, its reply is never read, and no other is sent. only narrows the
// requests that count. The call runs to its end if it never reaches the point.
func (w *world) crash(p *process, only func(rule) rule, at *point, call func(*process) error) {
	w.t.Helper()
	alive := w.ctx
	ctx, kill := context.WithCancel(alive)
	defer func() {
		kill()
		w.ctx = alive
	}()
	w.ctx = ctx
	fate := only(at.once(replyLost))
	p.link.follow(func(r request) fault {
		if at.hit != nil {
			return dropped
		}
		f := fate(r)
		if at.hit != nil {
			kill()
		}
		return f
	})
	if err := call(p); at.hit == nil {
		require.NoError(w.t, err)
	}
	// A cancelled call can return before the requests that it had under way have taken effect.
	time.Sleep(time.Millisecond)
}

// together makes a call in each process at once. Each request takes a moment,
// so that they all read before any writes. A call may lose, with ErrConflict.
func (w *world) together(rivals []*process, call func(int, *process) error) {
	w.t.Helper()
	var calls sync.WaitGroup
	errs := make([]error, len(rivals))
	for i, p := range rivals {
		p.link.follow(always(delayed))
		defer p.link.follow(nil)
		calls.Go(func() { errs[i] = call(i, p) })
	}
	calls.Wait()
	for _, err := range errs {
		if err != nil {
			require.ErrorIs(w.t, err, provider.ErrConflict)
		}
	}
}

// readOnly fails if p writes while f runs.
func (w *world) readOnly(p *process, what string, f func()) {
	w.t.Helper()
	require.Empty(w.t, p.link.during(f).writes(), "%s must write nothing", what)
}

// must returns a function that returns a call's result, and ends the case on its error.
func must[R any](result R, err error) func(*world) R {
	return func(w *world) R {
		w.t.Helper()
		require.NoError(w.t, err)
		return result
	}
}

// errorOf drops a call's result.
func errorOf[R any](_ R, err error) error { return err }
