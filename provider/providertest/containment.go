package providertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func containmentCases() []testCase {
	slow := Setup{BootTime: 10 * time.Minute}
	return []testCase{
		{name: "a call ends with its context, at any request", each: endsWithContext},
		{name: "a wait ends with its context, and says for what", setup: slow, run: waitEndsWithContext},
		{name: "a superseded call gives way", setup: slow, run: supersededCallGivesWay},
		{name: "concurrent calls add up", run: concurrentCallsAddUp},
		{name: "secrets show nowhere", run: secretsShowNowhere},
	}
}

// leftBy runs f, and returns the stacks of the goroutines that it leaves behind.
func leftBy(ctx context.Context, f func()) []string {
	// Goroutines inherit labels, which tells these from those of other tests.
	mark := rand.Text()
	pprof.Do(ctx, pprof.Labels("providertest", mark), func(context.Context) { f() })
	synctest.Wait()
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	return slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool { return !strings.Contains(stack, mark) })
}

func endsWithContext(w *world, s subject) {
	alive := w.ctx
	left := leftBy(alive, func() {
		for k := 1; ; k++ {
			ctx, cancel := context.WithCancel(alive)
			p := w.start()
			at := &point{k: k}
			stall := at.then(noReply, noReply)
			p.link.follow(func(r request) fault {
				f := stall(r)
				if at.seen == k {
					time.AfterFunc(time.Second, cancel)
				}
				return f
			})
			w.ctx = ctx
			err := errorOf(s.ensure(p))
			w.ctx = alive
			cancel()
			if at.hit == nil {
				require.NoError(w.t, err)
				return
			}
			require.ErrorIs(w.t, err, context.Canceled, "at %s", at.hit)
			require.LessOrEqual(w.t, time.Since(at.hit.at), 2*time.Second, "the call outlasted its context, at %s", at.hit)
			require.NoError(w.t, s.delete(w.process))
		}
	})
	require.Empty(w.t, left, "goroutines left behind")
}

func waitEndsWithContext(w *world) {
	w.needGroups()
	const patience = 4*time.Minute + time.Second
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	start := time.Now()
	g, err := w.NodeGroups.Ensure(ctx, w.groupSpec(1))
	require.ErrorIs(w.t, err, context.DeadlineExceeded)
	require.Equal(w.t, patience, time.Since(start))
	require.ErrorContains(w.t, err, "waiting for")
	require.NotNil(w.t, g, "an error comes with the last observed result")
}

func supersededCallGivesWay(w *world) {
	w.needGroups()
	name := w.ensureGroup(w.groupSpec(0)).Spec.Name
	// The second goal comes from the same client, then from another process.
	for i, rival := range []*process{w.process, w.start()} {
		var first sync.WaitGroup
		first.Go(func() {
			g, err := w.NodeGroups.Resize(w.ctx, name, provider.Resize{Size: 3})
			if err == nil && w.caps.NativeRollouts {
				// Such a cloud can refuse the second goal until it has reached the first.
				assert.Len(w.t, g.Status.Members, 3)
				assert.Equal(w.t, provider.StateRunning, g.Status.State)
				return
			}
			assert.ErrorIs(w.t, err, provider.ErrConflict, "rival %d", i)
		})
		w.pause(4*time.Minute + time.Second)
		err := errorOf(rival.NodeGroups.Resize(w.ctx, name, provider.Resize{Size: 1}))
		first.Wait()
		require.NoError(w.t, err)
		w.requireSteady(w.group(), 1)
	}
}

func concurrentCallsAddUp(w *world) {
	w.needGroups()
	g := w.ensureGroup(w.groupSpec(4))
	var calls sync.WaitGroup
	for _, m := range g.Status.Members[:3] {
		for range 2 {
			calls.Go(func() { assert.NoError(w.t, errorOf(w.NodeGroups.RemoveMembers(w.ctx, g.Spec.Name, []string{m.ID}))) })
		}
		calls.Go(func() { assert.NoError(w.t, errorOf(w.NodeGroups.List(w.ctx))) })
	}
	calls.Wait()
	left := w.group()
	w.requireSteady(left, 1)
	require.Equal(w.t, []string{g.Status.Members[3].ID}, memberIDs(left))
}

// transcript collects all that a user could see.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

// note records a value as fmt, JSON and slog show it.
func note[V any](t *transcript, v V) {
	fmt.Fprintf(t, "%v %+v\n", v, v)
	_ = json.NewEncoder(t).Encode(v)
	slog.New(slog.NewTextHandler(t, nil)).Info("seen", "value", v)
}

func secretsShowNowhere(w *world) {
	w.needGroups()
	// Its length is a multiple of three, so base64 spells it the same at the start of any text.
	const secret = "token-3f9a7c1e5b2d"
	seen := &transcript{}
	p := w.start(func(o *provider.Options) {
		o.Logger = slog.New(slog.NewJSONHandler(seen, &slog.HandlerOptions{Level: slog.LevelDebug}))
		o.OnEvent = func(e provider.Event) { note(seen, e) }
	})
	spec := w.groupSpec(1)
	use := func(t provider.Template, userData provider.UserData) {
		spec.Template = t
		if w.caps.NodeGroups.Has(provider.FieldUserData) {
			spec.Template.UserData = userData
		}
		note(seen, must(p.NodeGroups.Plan(w.ctx, spec))(w))
		g, err := p.NodeGroups.Ensure(w.ctx, spec)
		note(seen, err)
		require.NotNil(w.t, g, "%v", err)
		note(seen, g.Status)
		fmt.Fprintf(seen, "%+v\n", *g)
		note(seen, must(p.Instances.List(w.ctx))(w))
	}
	p.link.follow(onWrites((&point{k: 2}).once(unavailable)))
	use(w.Template, secret+"\n")
	use(w.Template, secret+" again\n")
	if w.Unschedulable != nil && !w.caps.NativeRollouts {
		use(*w.Unschedulable, secret)
	}
	p.link.follow(always(unauthorized))
	note(seen, errorOf(p.NodeGroups.Ensure(w.ctx, spec)))

	for _, s := range append([]string{secret, base64.StdEncoding.EncodeToString([]byte(secret))}, w.Secrets...) {
		for line := range strings.Lines(seen.text.String()) {
			require.NotContains(w.t, line, s)
		}
	}
}
