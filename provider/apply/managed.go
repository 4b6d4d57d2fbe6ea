package apply

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// landingTime is how long a write that was cut off is given to land, so that
	// whoever cleans up next can see it.
	landingTime = 5 * time.Second
	// lastReadTimeout bounds the read that follows a failed call.
	lastReadTimeout = 30 * time.Second
)

// spec is any of the client's specs.
type spec interface {
	provider.NodeGroupSpec | provider.InstanceSpec | provider.LoadBalancerSpec
}

// api is what the client offers for each kind.
type api[S spec, R any] interface {
	Plan(context.Context, S, ...provider.CallOption) (*provider.Plan[R], error)
	Ensure(context.Context, S, ...provider.CallOption) (*R, error)
	Delete(context.Context, string, ...provider.CallOption) error
}

// state is what one read showed of a resource. The zero value is one that does not exist.
type state[S spec] struct {
	provider.Marks
	spec      S
	version   string
	phase     provider.State
	size      int
	dependsOn []provider.Ref
	parts     []part
}

// part is something that a spec cannot bring back once it has gone.
type part struct{ id, description string }

func (s state[S]) exists() bool { return s.version != "" }

func (s state[S]) goneOrGoing() bool { return !s.exists() || s.phase == provider.StateDeleting }

// sameAs compares the size too, since an autoscaler changes it without changing the version.
func (s state[S]) sameAs(other state[S]) bool {
	return s.version == other.version && s.size == other.size
}

// managed is a resource of one of the client's own kinds.
type managed[S spec, R any] struct {
	ref       provider.Ref
	spec      S
	options   []provider.CallOption
	dependsOn []provider.Ref
	owner     string

	api     api[S, R]
	get     func(context.Context, string, ...provider.CallOption) (*R, error)
	observe func(*R) state[S]
	// restore returns the spec that takes applied back. With an error, that spec does so in part.
	restore func(applied S, before, now state[S]) (S, error)
	// rebase, if set, returns the spec to restore, for a resource that has changed since it was planned.
	rebase func(planned, now S) S
	// resolve, if set, returns the dependencies that the spec does not give by name.
	resolve func(context.Context) ([]provider.Ref, error)
	// survivors, if set, returns the machines that a resource which does not exist has left.
	survivors func(context.Context) ([]provider.Instance, error)
	// first, if set, creates the resource without its dependencies, and rest then completes it.
	first *S
	rest  func(context.Context, ...provider.CallOption) (*R, error)
}

func (m *managed[S, R]) Ref() provider.Ref { return m.ref }

func (m *managed[S, R]) Plan(ctx context.Context, req Request) (Step, error) {
	c := &change[S, R]{managed: m, request: req}
	if req.Delete {
		return c.planDelete(ctx)
	}
	step := Step{DependsOn: m.dependsOn}
	plan, err := m.api.Plan(ctx, m.spec, c.callOptions()...)
	if plan == nil {
		return step, err
	}
	step.Change = plan.Change
	c.action = plan.Action
	c.before = m.stateOf(plan.Current)
	c.after = c.before
	if err == nil && m.resolve != nil {
		var more []provider.Ref
		more, err = m.resolve(ctx)
		step.DependsOn = slices.Concat(step.DependsOn, more)
	}
	if err != nil || plan.Action == provider.ActionNone {
		return step, err
	}
	step.Do = c.apply
	step.Undo = c.undo
	if m.first != nil && !c.before.exists() {
		step.Begin = c.begin
	}
	if m.survivors != nil && !c.before.exists() && req.Rollback {
		var left []provider.Instance
		left, err = m.survivors(ctx)
		if len(left) > 0 {
			// The step takes them back in, so deleting what it created would delete them.
			step.Undo = nil
		}
	}
	return step, err
}

func (m *managed[S, R]) stateOf(r *R) state[S] {
	if r == nil {
		return state[S]{}
	}
	return m.observe(r)
}

// read returns the owner's resource of this name.
func (m *managed[S, R]) read(ctx context.Context, options ...provider.CallOption) (state[S], error) {
	r, err := m.get(ctx, m.ref.Name, options...)
	if s := m.stateOf(r); err == nil && s.Owner == m.owner {
		return s, nil
	}
	// ErrConflict is several instances of this name, none of them the owner's.
	if errors.Is(err, provider.ErrNotFound) || errors.Is(err, provider.ErrNotOwned) || errors.Is(err, provider.ErrConflict) {
		err = nil
	}
	return state[S]{}, err
}

// change is one step on a managed resource.
type change[S spec, R any] struct {
	*managed[S, R]
	request Request
	action  provider.Action
	// before is what the step found, and after what it left.
	before, after state[S]
	// begun is true once the resource has been created without its dependencies.
	begun bool
	// wrote is true once a call has found something to do.
	wrote atomic.Bool
	// failed is true if the last call ended in an error.
	failed bool
	// superseded is true if another writer took over in the middle of a call.
	superseded bool
	// afterIsStale is true if after may not show the step's last writes.
	afterIsStale bool
}

// callOptions puts the caller's own options last, so that their expected version wins.
func (c *change[S, R]) callOptions(first ...provider.CallOption) []provider.CallOption {
	first = append(first, provider.InSet(c.request.Set))
	if c.request.NoWait {
		first = append(first, provider.NoWait())
	}
	return append(first, c.options...)
}

func (c *change[S, R]) planDelete(ctx context.Context) (Step, error) {
	var err error
	if c.before, err = c.readToDelete(ctx); err != nil {
		return Step{}, err
	}
	c.after = c.before
	if c.spared() {
		if c.before.exists() || c.survivors == nil {
			return Step{}, nil
		}
		left, err := c.survivors(ctx)
		if len(left) == 0 || slices.ContainsFunc(left, func(i provider.Instance) bool { return i.Set != c.request.Set }) {
			return Step{}, err
		}
		// No spec is left to create it again from.
		return Step{Change: provider.Change{Action: provider.ActionDelete}, Do: c.delete}, nil
	}
	// Do runs even for a resource that has gone, since it may have left parts.
	step := Step{DependsOn: slices.Concat(c.dependsOn, c.before.dependsOn), Do: c.delete}
	if c.before.exists() {
		step.Action = provider.ActionDelete
		step.Undo = c.undo
	}
	return step, nil
}

// readToDelete reads no more than the order of deletion needs, unless the step is guarded.
func (c *change[S, R]) readToDelete(ctx context.Context) (state[S], error) {
	if c.guarded() {
		return c.read(ctx)
	}
	before, err := c.read(ctx, provider.BackendsOnly())
	if slices.ContainsFunc(before.dependsOn, func(ref provider.Ref) bool { return ref.Kind == provider.KindInstance }) {
		return c.read(ctx) // Only the listeners have the names of instances that are given by provider ID.
	}
	return before, err
}

// guarded reports that what is restored or pruned must be what was looked at.
func (c *change[S, R]) guarded() bool { return c.request.Rollback || c.request.Prune }

// spared reports that the resource is not the set's to prune.
func (c *change[S, R]) spared() bool { return c.request.Prune && c.before.Set != c.request.Set }

func (c *change[S, R]) delete(ctx context.Context) error {
	return c.write(ctx, func(ctx context.Context, options ...provider.CallOption) (*R, error) {
		return nil, c.api.Delete(ctx, c.ref.Name, options...)
	})
}

func (c *change[S, R]) begin(ctx context.Context) error {
	err := c.write(ctx, func(ctx context.Context, options ...provider.CallOption) (*R, error) {
		return c.api.Ensure(ctx, *c.first, options...)
	})
	c.begun = err == nil
	return err
}

func (c *change[S, R]) apply(ctx context.Context) error {
	if c.begun {
		// The caller's expected version was that of the resource before begin.
		return c.write(ctx, func(ctx context.Context, options ...provider.CallOption) (*R, error) {
			return c.rest(ctx, append(options, provider.IfVersion(c.after.version))...)
		})
	}
	return c.write(ctx, func(ctx context.Context, options ...provider.CallOption) (*R, error) {
		return c.api.Ensure(ctx, c.spec, options...)
	})
}

// write makes one call, and updates before and after for a later undo.
func (c *change[S, R]) write(ctx context.Context, call func(context.Context, ...provider.CallOption) (*R, error)) error {
	options := []provider.CallOption{provider.OnEvent(func(e provider.Event) {
		if e.Kind == provider.EventStarted || e.Kind == provider.EventProgress {
			c.wrote.Store(true)
		}
	})}
	if c.request.Rollback {
		// A write that landed after the rollback had looked would escape it.
		options = append(options, provider.FinishWrites())
	}
	if c.guarded() {
		options = append(options, provider.IfVersion(c.after.version))
	}
	r, err := call(ctx, c.callOptions(options...)...)
	c.failed = err != nil
	if errors.Is(err, provider.ErrConflict) {
		c.superseded = c.wrote.Load()
		if c.guarded() && !c.superseded && c.startOver(ctx) {
			return c.write(ctx, call)
		}
		return err
	}
	if r != nil || err == nil {
		c.after = c.stateOf(r)
	}
	if err != nil {
		c.readAfterFailure(ctx, err)
	}
	return err
}

// startOver reads the resource after a conflict that came before any write: it may only have changed
// while the step waited for its turn. It reports whether the call should be made again from what it read.
func (c *change[S, R]) startOver(ctx context.Context) bool {
	now, err := c.read(ctx)
	if err != nil || now.version == c.after.version {
		return false
	}
	planned := c.before.spec
	c.before = now
	c.after = now
	if c.spared() {
		return false
	}
	if c.rebase != nil {
		c.before.spec = c.rebase(planned, now.spec)
	}
	return true
}

// readAfterFailure finds out what state a failed or unfinished call has left the resource in.
func (c *change[S, R]) readAfterFailure(ctx context.Context, err error) {
	interrupted := ctx.Err() != nil && (c.request.Rollback || errors.Is(context.Cause(ctx), errAbandoned))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReadTimeout)
	defer cancel()
	if interrupted {
		_ = retry.Sleep(ctx, landingTime)
	}
	if !c.request.Rollback {
		return
	}
	if errors.Is(err, provider.ErrInProgress) && !interrupted {
		// Most such calls are never undone, so the read is left to undo.
		c.afterIsStale = true
	} else if now, err := c.read(ctx); err == nil {
		c.after = now
	} else {
		c.afterIsStale = true
	}
}
