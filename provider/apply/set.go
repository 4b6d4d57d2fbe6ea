package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

const (
	defaultParallel        = 16
	defaultRollbackTimeout = 30 * time.Minute
)

// Options configure a [Set]. The zero value is an unnamed set that rolls back.
type Options struct {
	// Name marks what the set creates, and [Set.Prune] needs it. It follows the
	// rule for [provider.Options.Owner].
	Name string
	// NoRollback leaves what a failed run did. Steps that do not depend on the
	// failed one then carry on, but nothing is deleted after a failed apply.
	NoRollback bool
	// RollbackTimeout bounds a rollback, which outlives the run's context. The
	// default is 30 minutes.
	RollbackTimeout time.Duration
	// OnRollback, if set, is told the cause when a rollback begins.
	OnRollback func(cause error)
	// NoWait makes Run return where it would sleep, like [provider.NoWait]. A
	// rollback still waits, and reaches only what that one call of Run did.
	NoWait bool
	// Parallel is the most steps under way at once. The default is 16.
	Parallel int
}

// Set is a list of changes to make together. Plan and Run leave it as it is, so
// it can be run again. It must not be added to while they run.
type Set struct {
	options                 Options
	applies, deletes, prune []Resource
}

// NewSet returns an empty set.
func NewSet(options Options) *Set {
	options.Parallel = cmp.Or(options.Parallel, defaultParallel)
	options.RollbackTimeout = cmp.Or(options.RollbackTimeout, defaultRollbackTimeout)
	return &Set{options: options}
}

// Apply queues resources to be created or changed.
func (s *Set) Apply(resources ...Resource) { s.applies = append(s.applies, resources...) }

// Delete queues resources to be deleted, once everything has been applied.
func (s *Set) Delete(resources ...Resource) { s.deletes = append(s.deletes, resources...) }

// Prune takes the resources that exist, such as those from [Current], and queues
// for deletion those that the set neither applies nor deletes. One that does not
// bear the set's name is left alone.
func (s *Set) Prune(current ...Resource) { s.prune = append(s.prune, current...) }

// Plan returns what Run would do, without the resources that need nothing. It
// writes nothing. With an error it returns the changes that it could work out,
// such as one that needs [provider.AllowReplace].
func (s *Set) Plan(ctx context.Context) ([]provider.Change, error) {
	changes, err := s.Review(ctx)
	return slices.DeleteFunc(changes, func(c provider.Change) bool { return c.Action == provider.ActionNone }), err
}

// Review is like Plan, but also has the resources that need nothing and have warnings.
func (s *Set) Review(ctx context.Context) ([]provider.Change, error) {
	r, err := s.plan(ctx)
	var changes []provider.Change
	for _, n := range r.nodes {
		if n.result.Action != provider.ActionNone || len(n.result.Warnings) > 0 {
			changes = append(changes, n.result.Change)
		}
	}
	return changes, err
}

// Run makes the changes and returns when they are complete. The report is never nil.
//
// If planning fails, nothing is written. If a step fails or ctx ends, Run stops
// the other steps and rolls back before it returns. The error then joins the
// causes, followed by the errors of the rollback.
//
// [provider.ErrInProgress] is no failure: nothing is rolled back,
// [provider.RetryAfter] says yes, and running the set again carries on.
func (s *Set) Run(ctx context.Context) (*Report, error) {
	r, err := s.plan(ctx)
	if err == nil {
		err = r.execute(ctx)
	}
	report := &Report{Results: make([]Result, len(r.nodes))}
	for i, n := range r.nodes {
		report.Results[i] = n.result
	}
	return report, err
}

// plan checks the set and plans every resource.
func (s *Set) plan(ctx context.Context) (*run, error) {
	r := &run{options: s.options}
	nodes, err := s.nodes()
	if err != nil {
		return r, err
	}
	r.nodes = nodes
	tasks := make([]*task, len(nodes))
	for i, n := range nodes {
		tasks[i] = &task{run: func() {
			if err := n.plan(ctx); err != nil {
				r.note(ctx, n, err)
			}
			n.inPlace = n.step.Do == nil
		}}
	}
	schedule(tasks, s.options.Parallel)
	if err := r.err(); err != nil {
		return r, err
	}
	return r, link(nodes)
}

// nodes returns one node for each resource, deletes last.
func (s *Set) nodes() ([]*node, error) {
	switch o := s.options; {
	case o.Parallel < 0:
		return nil, provider.Invalid("Parallel", "must not be negative")
	case o.RollbackTimeout < 0:
		return nil, provider.Invalid("RollbackTimeout", "must not be negative")
	case o.Name == "" && len(s.prune) > 0:
		return nil, errUnnamed()
	case slices.Contains(slices.Concat(s.applies, s.deletes, s.prune), nil):
		return nil, provider.Errorf(provider.ErrInvalid, "a resource is nil")
	}
	var (
		nodes  []*node
		errs   []error
		queued = map[provider.Ref]bool{}
	)
	add := func(resources []Resource, req Request) {
		req.Set = s.options.Name
		req.Rollback = !s.options.NoRollback
		req.NoWait = s.options.NoWait
		for _, resource := range resources {
			ref := resource.Ref()
			if !queued[ref] {
				nodes = append(nodes, &node{ref: ref, resource: resource, request: req})
			} else if !req.Prune {
				errs = append(errs, &provider.Error{Code: provider.ErrInvalid, Resource: ref, Message: "it is in the set twice"})
			}
			queued[ref] = true
		}
	}
	add(s.applies, Request{})
	add(s.deletes, Request{Delete: true})
	add(s.prune, Request{Delete: true, Prune: true})
	return nodes, join(errs)
}

func errUnnamed() error {
	return provider.Invalid("Name", "only a named set can be pruned")
}

// join is [errors.Join], but returns a lone error as it is.
func join(errs []error) error {
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
