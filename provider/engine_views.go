package provider

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/muster/muster/retry"
)

// wakeSlack is how far apart two calls may wake and still share a read.
const wakeSlack = 100 * time.Millisecond

// scope tells apart the ways to read one resource. Calls share a view only within one scope.
type scope struct {
	// adopt and anyone widen a read to resources with no owner, and with any owner.
	adopt, anyone bool
	// backendsOnly and toDelete let a driver read only a part of a load balancer.
	backendsOnly, toDelete bool
	// providerID is set for an instance that is read by ID.
	providerID string
	// adoptID is set for a load balancer that is adopted by ID.
	adoptID string
}

// sharedViews is what all calls know about the reads of one resource. Apart
// from reads, it belongs to whoever holds the resource's lock.
type sharedViews[R, G any] struct {
	// reads numbers the reads.
	reads atomic.Uint64
	// latest is kept for the calls that were waiting when it was read.
	latest sharedView[R, G]
	// generation rises whenever views made so far can no longer be refreshed.
	generation uint64
	// changedAt is when a call last wrote, or saw an operation end.
	changedAt time.Time
}

type sharedView[R, G any] struct {
	view   View[R, G]
	scope  scope
	number uint64
	began  time.Time
	// refreshed is true if it leans on an older read, which will not do for a call's first pass.
	refreshed bool
}

// viewSource gives one job its views, for as few requests as are safe.
//
// A job may reuse another call's read if that began after notBefore, or after
// the job began to wait for the lock. Otherwise it refreshes its own last view,
// unless another call has written since or a request has failed. Otherwise it reads afresh.
type viewSource[R, G any] struct {
	shared *sharedViews[R, G]
	scope  scope

	notBefore time.Time
	// readsBeforeTurn is the number of the last read that began before the job asked for the lock.
	readsBeforeTurn uint64

	// last is the job's own last view, of that generation.
	last       View[R, G]
	generation uint64
	// unused is true if the job has not acted on last, and may have it once more.
	unused bool
	// looked is true once the job has had a view.
	looked bool
}

func (s *viewSource[R, G]) use(shared *sharedViews[R, G]) {
	s.shared = shared
	s.last = nil
}

// expectPause makes the next view no older than the end of a pause that begins now.
func (s *viewSource[R, G]) expectPause(pause time.Duration) {
	s.notBefore = time.Now().Add(pause - min(pause/2, wakeSlack))
}

// beginTurn is called just before the job asks for the lock.
func (s *viewSource[R, G]) beginTurn() { s.readsBeforeTurn = s.shared.reads.Load() }

// round returns a context under which drivers share only reads that are fresh enough for the job.
func (s *viewSource[R, G]) round(ctx context.Context) context.Context {
	return retry.NewRound(ctx, latest(s.notBefore, s.shared.changedAt))
}

// get returns a view that is fresh enough. first is true for a call's first pass.
func (s *viewSource[R, G]) get(ctx context.Context, read func(context.Context) (View[R, G], error), first bool) (View[R, G], error) {
	unused := s.unused
	s.unused = false
	if unused && s.lastIsCurrent() {
		return s.last, nil
	}
	if !s.canShare(first) {
		if err := s.readLatest(ctx, read); err != nil {
			return nil, err
		}
	}
	s.last = s.shared.latest.view
	s.generation = s.shared.generation
	s.looked = true
	return s.last, nil
}

func (s *viewSource[R, G]) lastIsCurrent() bool {
	return s.last != nil && s.generation == s.shared.generation
}

func (s *viewSource[R, G]) canShare(first bool) bool {
	l := s.shared.latest
	if l.view == nil || l.scope != s.scope {
		return false
	}
	if first && l.refreshed {
		return false
	}
	return l.number > s.readsBeforeTurn || l.began.After(s.notBefore)
}

func (s *viewSource[R, G]) readLatest(ctx context.Context, read func(context.Context) (View[R, G], error)) error {
	next := sharedView[R, G]{scope: s.scope, number: s.shared.reads.Add(1), began: time.Now()}
	if r, ok := s.last.(Refresher[R, G]); ok && s.lastIsCurrent() {
		read = r.Refresh
		next.refreshed = true
	}
	view, err := present(read(ctx))
	if err != nil {
		return err
	}
	next.view = view
	s.shared.latest = next
	return nil
}

// putBack has the next get return the last view again, since the job has not acted on it.
func (s *viewSource[R, G]) putBack() { s.unused = true }

// changed says that the resource has changed, so that no read made so far may be shared.
func (s *viewSource[R, G]) changed() {
	s.shared.latest = sharedView[R, G]{}
	s.shared.changedAt = time.Now()
}

// wrote says that the job has made its view's writes. That view knows of them,
// so it alone can still be refreshed.
func (s *viewSource[R, G]) wrote() {
	s.changed()
	s.shared.generation++
	s.generation++
}

// distrust makes the job's next view a whole read.
func (s *viewSource[R, G]) distrust() { s.last = nil }

// distrustAll does that for every job.
func (s *viewSource[R, G]) distrustAll() { s.shared.generation++ }

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
