package providertest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// Link is the network between one provider and its cloud. The suite counts the
// requests that cross it, and breaks the ones it chooses. The zero value passes
// everything on.
type Link struct {
	// received counts the bytes of replies.
	received atomic.Int64

	// inspect, if set, runs before each write, while turn keeps the others waiting.
	inspect func()
	turn    chan struct{}
	// replays, if set, can answer a read over HTTP with an earlier reply.
	replays *replays

	mu   sync.Mutex
	rule rule
	log  []request
	// late are the writes that have yet to land.
	late []lateWrite
}

// request is one crossing of a link.
type request struct {
	provider.Request
	at time.Time
	// governed says that it came through [provider.Send].
	governed bool
}

type lateWrite struct {
	fault fault
	land  func()
}

// rule chooses the fate of each request. A link asks it about one at a time.
type rule func(request) fault

// Transport returns a RoundTripper that sends through the link to base. It
// belongs under the provider's own [provider.Transport].
func (l *Link) Transport(base http.RoundTripper) http.RoundTripper {
	return &transport{link: l, base: base}
}

// Intercept takes the place of [Link.Transport] for a provider that does not
// speak HTTP. Call it inside [provider.Send], whose context says which link the
// request belongs to. It may call do after it has returned an error, to make a
// write land late.
func Intercept(ctx context.Context, r provider.Request, do func(context.Context) error) error {
	t, governed := ctx.Value(tagKey{}).(tag)
	if !governed {
		return do(ctx)
	}
	return t.link.carry(ctx, t.link.admit(request{Request: r, governed: true}), r.Write, do)
}

func (l *Link) admit(r request) fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.at = time.Now()
	l.log = append(l.log, r)
	if l.rule == nil {
		return noFault
	}
	return l.rule(r)
}

// carry gives a request its fate. do makes it take effect.
func (l *Link) carry(ctx context.Context, f fault, write bool, do func(context.Context) error) error {
	if write && (f == noFault || f == replyLost) {
		l.land(landsBeforeNextWrite)
	}
	if write && l.inspect != nil {
		l.turn <- struct{}{}
		defer func() { <-l.turn }()
		l.inspect()
	}
	switch f {
	case delayed:
		if err := retry.Sleep(ctx, delay); err != nil {
			return err
		}
		fallthrough
	case noFault:
		return do(ctx)
	case stale:
		if err := do(ctx); err != nil {
			return err
		}
		return retry.Sleep(ctx, staleness)
	case replyLost:
		_ = do(context.WithoutCancel(ctx))
	case landsBeforeNextWrite, landsAfterCall:
		if write {
			l.mu.Lock()
			l.late = append(l.late, lateWrite{f, func() { _ = do(context.WithoutCancel(ctx)) }})
			l.mu.Unlock()
		}
		fallthrough
	case noReply, slowReply, endlessReply:
		<-ctx.Done()
		return ctx.Err()
	}
	return f.err()
}

// land lets the late writes of the given kinds take effect.
func (l *Link) land(kinds ...fault) {
	var due []lateWrite
	l.mu.Lock()
	l.late = slices.DeleteFunc(l.late, func(w lateWrite) bool {
		if !slices.Contains(kinds, w.fault) {
			return false
		}
		due = append(due, w)
		return true
	})
	l.mu.Unlock()
	for _, w := range due {
		w.land()
	}
}

// follow sets the rule. Nil passes everything on.
func (l *Link) follow(r rule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rule = r
}

// beforeWrites has f look at the cloud between one write and the next. Call it before the first request.
func (l *Link) beforeWrites(f func()) {
	l.inspect = f
	l.turn = make(chan struct{}, 1)
}

// heal ends the faults, and lets every late write land.
func (l *Link) heal() {
	l.follow(nil)
	l.land(landsBeforeNextWrite, landsAfterCall)
}

// traffic is what crossed a link.
type traffic struct {
	requests []request
	bytes    int64
}

// during returns the traffic while f runs.
func (l *Link) during(f func()) traffic {
	l.mu.Lock()
	first := len(l.log)
	received := l.received.Load()
	l.mu.Unlock()
	f()
	l.mu.Lock()
	defer l.mu.Unlock()
	return traffic{slices.Clone(l.log[first:]), l.received.Load() - received}
}

func (t traffic) writes() []string {
	var writes []string
	for _, r := range t.requests {
		if r.Write {
			writes = append(writes, r.String())
		}
	}
	return writes
}

func (r request) String() string { return r.Method + " " + r.Target }

type transport struct {
	link *Link
	base http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	r := request{Request: provider.Request{Method: req.Method, Target: req.URL.Path}}
	// Only the provider knows which of its POSTs change nothing.
	declared, governed := ctx.Value(tagKey{}).(tag)
	r.governed = governed
	if governed {
		r.Target = declared.Target
	}
	safeMethod := req.Method == http.MethodGet || req.Method == http.MethodHead
	r.Write = !safeMethod && (declared.Write || !governed)

	f := t.link.admit(r)
	if f == noFault || f == delayed || f == stale {
		var resp *http.Response
		err := t.link.carry(ctx, f, r.Write, func(context.Context) (err error) {
			resp, err = t.send(req, r.Write) //nolint:bodyclose // The caller's to close.
			return err
		})
		if err != nil {
			return nil, err
		}
		resp.Body = &countedBody{resp.Body, &t.link.received}
		return resp, nil
	}

	var body []byte
	if req.Body != nil {
		defer req.Body.Close()
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return nil, err
		}
	}
	if resp := f.response(req); resp != nil {
		return resp, nil
	}
	detached := req.Clone(ctx)
	detached.Body = io.NopCloser(bytes.NewReader(body))
	if len(body) == 0 {
		detached.Body = http.NoBody
	}
	return nil, t.link.carry(ctx, f, r.Write, func(ctx context.Context) error {
		resp, err := t.base.RoundTrip(detached.WithContext(ctx))
		if err != nil {
			return err
		}
		return resp.Body.Close()
	})
}

// send makes a request that meets no failure. A GET may be given an earlier one's reply.
func (t *transport) send(req *http.Request, write bool) (*http.Response, error) {
	if t.link.replays == nil || write || req.Method != http.MethodGet {
		return t.base.RoundTrip(req)
	}
	type reply struct {
		resp http.Response
		body []byte
	}
	got, err := replay(t.link.replays, req.URL.String(), func() (reply, error) {
		resp, err := t.base.RoundTrip(req)
		if err != nil {
			return reply{}, err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		return reply{*resp, body}, err
	})
	if err != nil {
		return nil, err
	}
	got.resp.Request = req
	got.resp.Body = io.NopCloser(bytes.NewReader(got.body))
	return &got.resp, nil
}

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.total.Add(int64(n))
	return n, err
}

type tagKey struct{}

type tag struct {
	provider.Request
	link *Link
}

// tagger is the Observer of the suite's clients. It tells the link what
// [provider.Send] was told.
type tagger struct{ link *Link }

func (tagger) StartCall(ctx context.Context, _ provider.Call) (context.Context, func(error)) {
	return ctx, func(error) {}
}

func (t tagger) StartRequest(ctx context.Context, _ provider.Call, r provider.Request) (context.Context, func(error)) {
	return context.WithValue(ctx, tagKey{}, tag{r, t.link}), func(error) {}
}

func (tagger) Event(context.Context, provider.Event) {}
