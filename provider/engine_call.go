package provider

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/retry"
)

type callKey struct{}

// call is one call on a Client: its options, and the way to report on it. It
// travels in the context, to [Send].
type call struct {
	*reporter
	callOptions
	// follows is set for the job that keeps a load balancer in step with a
	// group. Such a job has options of its own, and its group's reporter.
	follows *followerOptions
}

// mayBlock reports whether the caller is willing to wait for other calls.
func (c *call) mayBlock() bool {
	if c.follows != nil {
		return c.follows.mayBlock
	}
	return !c.noWait
}

func (c *call) marks() Marks { return Marks{Owner: c.client.options.Owner, Set: c.set} }

// reporter gives a call's events and errors their public form, and runs the user's code.
type reporter struct {
	Call
	client        *Client
	eventHandlers []func(Event)
	// asked and stored are the user data in the call's spec and in the cloud.
	asked, stored atomic.Pointer[UserData]
	// emitting keeps the handlers to one event at a time.
	emitting sync.Mutex

	// cancel ends the call's context, and panicked is the first panic of the user's code.
	cancel   context.CancelFunc
	panicked atomic.Pointer[userPanic]
}

type userPanic struct{ value any }

// invoke runs f as a call, and gives its error the public form.
func invoke[T any](ctx context.Context, client *Client, method string, ref Ref, opts []CallOption,
	f func(context.Context, *call) (T, error),
) (v T, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := newCall(client, Call{Provider: client.capabilities.Name, Method: method, Resource: ref}, opts)
	c.cancel = cancel

	if observer := client.options.Observer; observer != nil {
		var end func(error)
		ctx, end = observer.StartCall(ctx, c.Call)
		defer func() { end(err) }()
	}
	err = c.validate()
	if err == nil {
		v, err = f(context.WithValue(ctx, callKey{}, c), c)
	}
	err = c.public(err)
	if p := c.panicked.Load(); p != nil {
		panic(p.value)
	}
	return v, err
}

func newCall(client *Client, id Call, opts []CallOption) *call {
	var options callOptions
	OnEvent(client.options.OnEvent)(&options)
	for _, o := range opts {
		if o != nil {
			o(&options)
		}
	}
	return &call{reporter: &reporter{Call: id, client: client, eventHandlers: options.handlers}, callOptions: options}
}

func (c *call) validate() error {
	if c.Resource.Kind != "" {
		if _, err := c.client.support(c.Resource.Kind); err != nil {
			return err
		}
	}
	canAdoptByID := c.Resource.Kind == KindLoadBalancer && c.client.capabilities.AdoptsByID
	if c.adoptID != "" && !canAdoptByID {
		return Errorf(ErrUnsupported, "%s cannot adopt this by ID", c.client.capabilities.Name)
	}
	if c.set != "" {
		return validateMark("set", c.set)
	}
	return nil
}

// guard runs the user's code, on whichever goroutine. If that panics, guard
// ends the call, and invoke panics in turn on the caller's goroutine.
func (r *reporter) guard(f func()) {
	defer func() {
		value := recover()
		if value == nil {
			return
		}
		if fault, ok := value.(runtime.Error); ok {
			// Unlike a value that the user chose, this says nothing without its stack.
			value = fmt.Errorf("%w\n\n%s", fault, debug.Stack())
		}
		r.panicked.CompareAndSwap(nil, &userPanic{value})
		r.cancel()
	}()
	f()
}

// public returns err as callers see it: an *Error that names the resource and holds no user data.
func (r *reporter) public(err error) error {
	e := AsError(err)
	if e == nil {
		return nil
	}
	e.Message = r.redact(e.Message)
	return about(r.Resource, e)
}

// redact removes user data from text, for clouds that quote a request when they refuse it.
func (r *reporter) redact(text string) string {
	for _, u := range []*UserData{r.asked.Load(), r.stored.Load()} {
		if u != nil {
			text = u.Redact(text)
		}
	}
	return text
}

func (r *reporter) emit(ctx context.Context, e Event) {
	e.Call = r.Call
	e.Message = r.redact(e.Message)
	if e.Total > 0 && e.Kind != EventSucceeded {
		// A roll has all its new members well before the last old one has gone.
		e.Done = min(e.Done, e.Total-1)
	}
	if e.Err != nil {
		e.Err = AsError(r.public(e.Err))
		cause := *e.Err
		cause.Resource = Ref{}
		e.Message = cause.Error()
	}

	r.emitting.Lock()
	defer r.emitting.Unlock()
	options := &r.client.options
	r.guard(func() {
		if level := e.level(); options.Logger.Enabled(ctx, level) {
			options.Logger.Log(ctx, level, string(e.Kind), "provider", e.Provider, "method", e.Method,
				"kind", string(e.Resource.Kind), "name", e.Resource.Name, "detail", e.Message)
		}
		if options.Observer != nil {
			options.Observer.Event(ctx, e)
		}
		for _, handle := range r.eventHandlers {
			handle(e)
		}
	})
}

func (e Event) level() slog.Level {
	switch {
	case e.Err != nil:
		return slog.LevelWarn
	case e.Minor, e.Kind == EventSucceeded && !e.Changed:
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

func (r *reporter) retrying(ctx context.Context, e *Error, delay time.Duration) {
	r.emit(ctx, Event{Kind: EventRetrying, Err: e, Delay: delay})
}

// read runs f, which changes nothing, until it succeeds or the policy gives up.
// With an error it returns what f last did, which may be part of the answer.
func read[T any](ctx context.Context, c *call, f func(context.Context) (T, error)) (T, error) {
	var (
		partial T
		streak  retry.Streak
		last    *Error
	)
	for ctx.Err() == nil {
		v, err := f(newRound(ctx))
		e := AsError(err)
		if e == nil {
			return v, nil
		}
		if ctx.Err() != nil {
			if !errors.Is(err, ctx.Err()) {
				last = e
			}
			break
		}
		if !e.Code.temporary() {
			return v, e
		}
		delay, again := streak.Fail(c.client.options.Retry.Read, e)
		if !again || c.noWait {
			return v, e.after(delay)
		}
		partial = v
		last = e
		c.retrying(ctx, e, delay)
		_ = retry.Sleep(ctx, delay) // The loop notices a context that has ended.
	}
	return partial, interrupted(ctx, "", last)
}

// present passes on the result of a read that has no way to say "not found".
// If it says so anyway, a page or a part went missing, not the resource.
func present[T any](v T, err error) (T, error) {
	if e := AsError(err); e != nil && e.Code == ErrNotFound {
		return v, e.as(ErrUnavailable)
	}
	return v, err
}

// interrupted is the error of a call whose context has ended. awaited and last may be unset.
func interrupted(ctx context.Context, awaited string, last *Error) *Error {
	e := &Error{Code: ErrUnavailable, Message: ctx.Err().Error(), Err: ctx.Err()}
	if awaited != "" {
		e.Code = ErrInProgress
		e.Message += " while " + waitingFor + awaited
	}
	if last == nil {
		return e
	}
	e.Message += "; last failure: " + last.Error()
	e.RequestID = last.RequestID
	e.Err = errors.Join(ctx.Err(), last.Err)
	if last.Code.temporary() && awaited == "" {
		e.Code = last.Code
	}
	return e
}

// newRound makes the reads under it no older than now.
func newRound(ctx context.Context) context.Context { return retry.NewRound(ctx, time.Now()) }
