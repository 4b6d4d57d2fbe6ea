// Package turns decides whose turn it is: a [Lock] for one resource, a [Table]
// of resources by name, and a [Pool] of tokens that resources share.
package turns

import (
	"context"
	"sync/atomic"
)

// Lock is a fair lock whose holder can see who is waiting, and give way.
type Lock struct {
	// held has room for one value. Go queues a channel's senders in order, so the lock is fair.
	held      chan struct{}
	newcomers atomic.Int32
	urgent    atomic.Int32
}

// Waiter describes a caller of [Lock.Acquire] to the lock's holder.
type Waiter struct {
	// Newcomer is a caller that has not had a turn yet.
	Newcomer bool
	// Urgent is a caller that needs only a moment, and has little time.
	Urgent bool
}

// NewLock returns a lock that is free.
func NewLock() *Lock { return &Lock{held: make(chan struct{}, 1)} }

// Acquire takes the lock, or returns the context's error.
func (l *Lock) Acquire(ctx context.Context, w Waiter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if w.Newcomer {
		l.newcomers.Add(1)
		defer l.newcomers.Add(-1)
	}
	if w.Urgent {
		l.urgent.Add(1)
		defer l.urgent.Add(-1)
	}
	select {
	case l.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release frees the lock.
func (l *Lock) Release() { <-l.held }

// NewcomerWaits reports whether a caller is waiting for its first turn.
func (l *Lock) NewcomerWaits() bool { return l.newcomers.Load() > 0 }

// UrgentWaits reports whether an urgent caller is waiting.
func (l *Lock) UrgentWaits() bool { return l.urgent.Load() > 0 }
