package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/provider"
)

// errAbandoned is the cause with which a run cancels its own steps.
var errAbandoned = errors.New("another step failed")

// run is one call of Plan or Run.
type run struct {
	options Options
	nodes   []*node

	mu sync.Mutex
	// begun are the nodes that may have written, in the order in which their calls ended.
	begun []*node
}

// execute runs the planned steps, and rolls back if they fail.
func (r *run) execute(parent context.Context) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)

	firstDelete := slices.IndexFunc(r.nodes, func(n *node) bool { return n.request.Delete })
	if firstDelete < 0 {
		firstDelete = len(r.nodes)
	}
	finished := r.phase(ctx, stop, r.nodes[:firstDelete]) && r.phase(ctx, stop, r.nodes[firstDelete:])
	if finished {
		return nil
	}

	err := r.err()
	if cause := parent.Err(); cause != nil && !errors.Is(err, cause) {
		err = errors.Join(r.failures(), cause)
	}
	onlyInProgress := r.failures() == nil && parent.Err() == nil
	if r.options.NoRollback || len(r.begun) == 0 || onlyInProgress {
		return err
	}
	if r.options.OnRollback != nil {
		r.options.OnRollback(err)
	}
	return join(append([]error{err}, r.rollBack(parent)...))
}

// phase runs the applies or the deletes, and reports whether all of them finished.
func (r *run) phase(ctx context.Context, stop context.CancelCauseFunc, nodes []*node) bool {
	// attempt runs one of a step's functions.
	attempt := func(ctx context.Context, n *node, f func(context.Context) error) bool {
		err := f(ctx)
		if err != nil && r.note(ctx, n, err) == Failed {
			if !r.options.NoRollback {
				stop(errAbandoned)
			}
			abandonAfter(n, map[*node]bool{})
		}
		return err == nil
	}

	var tasks, begins []*task
	byNode := make(map[*node]*task, len(nodes))
	for _, n := range nodes {
		t := &task{run: func() { r.advance(ctx, n, attempt) }}
		tasks = append(tasks, t)
		byNode[n] = t
	}
	for _, n := range nodes {
		t := byNode[n]
		for _, other := range n.before {
			t.after = append(t.after, byNode[other])
		}
		if n.step.Begin == nil || n.step.Do == nil || !slices.ContainsFunc(n.before, func(m *node) bool { return m.step.Do != nil }) {
			continue
		}
		early, abandon := context.WithCancelCause(ctx)
		defer abandon(nil)
		n.abandon = abandon
		begin := &task{run: func() {
			if early.Err() == nil {
				// Until Do has run, the step is one that was begun and not finished.
				n.result.Outcome = Stopped
				attempt(early, n, r.writing(n, n.step.Begin))
			}
		}}
		begins = append(begins, begin)
		t.after = append(t.after, begin)
	}
	schedule(append(tasks, begins...), r.options.Parallel)

	if r.failures() == nil && ctx.Err() == nil {
		for _, n := range nodes {
			if n.result.Outcome == Stopped {
				n.result.Outcome = InProgress
			}
		}
	}
	return !slices.ContainsFunc(nodes, func(n *node) bool { return !n.finished() })
}

// advance runs a step whose dependencies have ended, if they ended well.
func (r *run) advance(ctx context.Context, n *node, attempt func(context.Context, *node, func(context.Context) error) bool) {
	stale := n.step.Do == nil && !n.request.Delete && slices.ContainsFunc(n.before, (*node).renews)
	if stale {
		n.result.Outcome = Skipped
	}
	n.held = slices.ContainsFunc(n.before, func(m *node) bool { return !m.finished() })
	if n.held || ctx.Err() != nil || n.result.Err != nil {
		return
	}
	if (stale && !attempt(ctx, n, n.plan)) || n.step.Do == nil {
		return
	}
	if attempt(ctx, n, r.writing(n, n.step.Do)) {
		n.result.Outcome = Done
		if n.step.Action == provider.ActionNone {
			n.result.Outcome = Unchanged
		}
	}
}

// writing wraps one of n's functions so that a rollback knows of it.
func (r *run) writing(n *node, f func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		defer func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.begun = append(r.begun, n)
		}()
		return f(ctx)
	}
}

// abandonAfter cancels the Begin of every step that depends on n.
func abandonAfter(n *node, seen map[*node]bool) {
	for _, m := range n.after {
		if seen[m] {
			continue
		}
		seen[m] = true
		if m.abandon != nil {
			m.abandon(errAbandoned)
		}
		abandonAfter(m, seen)
	}
}

// note records the error of one of n's functions, and returns what it means.
func (r *run) note(ctx context.Context, n *node, err error) Outcome {
	_, temporary := provider.RetryAfter(err)
	callerRetries := temporary && (r.options.NoWait || errors.Is(err, provider.ErrInProgress))
	switch {
	case errors.Is(context.Cause(ctx), errAbandoned) && errors.Is(err, context.Canceled):
		n.result.Outcome = Stopped
		return Stopped
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		n.result.Outcome = Stopped
	case ctx.Err() == nil && callerRetries:
		n.result.Outcome = InProgress
	default:
		n.result.Outcome = Failed
	}
	n.result.Err = named(n.ref, err)
	return n.result.Outcome
}

// named makes sure that an error says which resource it is about.
func named(ref provider.Ref, err error) error {
	if e, ok := errors.AsType[*provider.Error](err); ok && e.Resource == ref {
		return err
	}
	return fmt.Errorf("%v: %w", ref, err)
}

// failures joins the errors of the steps that failed, or that the end of the context stopped.
func (r *run) failures() error {
	var errs []error
	for _, n := range r.nodes {
		if n.result.Err != nil && n.result.Outcome != InProgress {
			errs = append(errs, n.result.Err)
		}
	}
	return join(errs)
}

// err returns the failures, or else the unfinished work that is worth asking about soonest.
func (r *run) err() error {
	if err := r.failures(); err != nil {
		return err
	}
	var (
		soonest error
		least   time.Duration
	)
	for _, n := range r.nodes {
		if after, ok := provider.RetryAfter(n.result.Err); ok && (soonest == nil || after < least) {
			soonest = n.result.Err
			least = after
		}
	}
	return soonest
}
