package retry

import (
	"context"
	"maps"
	"sync"
	"time"
)

// keepResults is how long a finished read stays available to other callers.
const keepResults = time.Second

type roundKey struct{}

// round is one [NewRound]. It holds the reads made under it, so they live
// exactly as long as the context does.
type round struct {
	after time.Time
	reads sync.Map // roundRead to *flight[V]
	asked sync.Map // roundRead to the count of flights when the round first asked
}

type roundRead[K comparable, V any] struct {
	shared *Shared[K, V]
	key    K
}

// NewRound returns a context for one round of reads, under which [Shared]
// makes each read at most once, and may hand over another caller's if it began
// later than after. Pass a time no earlier than your own last write, and start
// a new round after the next one.
func NewRound(ctx context.Context, after time.Time) context.Context {
	return context.WithValue(ctx, roundKey{}, &round{after: after})
}

// Shared lets many callers use one read for each key. It is not a cache: a
// caller gets only a read that began after it asked, or one that its
// [NewRound] allows. The zero value is ready to use and safe for concurrent use.
type Shared[K comparable, V any] struct {
	mu      sync.Mutex
	started uint64
	flights map[K]*flight[V]
}

// flight is one read, under way or finished. Flights are numbered in the order in which they began.
type flight[V any] struct {
	number uint64
	began  time.Time
	done   chan struct{}

	// The rest is set before done is closed.
	ended     time.Time
	abandoned bool
	value     V
	err       error
}

// Get returns the result of read, or of another caller's read for the same
// key. Callers must not modify the value. read runs on the goroutine and the
// context of one caller; if that context ends, another caller takes over.
func (s *Shared[K, V]) Get(ctx context.Context, key K, read func(context.Context) (V, error)) (V, error) {
	r, _ := ctx.Value(roundKey{}).(*round)
	if r == nil {
		r = &round{after: time.Now()}
	}
	id := roundRead[K, V]{s, key}
	if f, ok := r.reads.Load(id); ok {
		return f.(*flight[V]).value, nil
	}
	s.mu.Lock()
	// Every caller in a round may use a read that began after the first of them asked.
	first, _ := r.asked.LoadOrStore(id, s.started)
	s.mu.Unlock()
	asked := first.(uint64)

	for {
		f, mine := s.join(key, asked, r.after)
		if mine {
			s.run(ctx, key, f, read)
		} else {
			select {
			case <-f.done:
			case <-ctx.Done():
				var zero V
				return zero, ctx.Err()
			}
		}
		if mine || (!f.abandoned && f.freshFor(asked, r.after)) {
			if f.err == nil {
				r.reads.Store(id, f)
			}
			return f.value, f.err
		}
	}
}

// freshFor reports whether a caller may use this read: it began after the caller asked,
// when the count of flights was asked, or after the time that the caller's round allows.
func (f *flight[V]) freshFor(asked uint64, after time.Time) bool {
	return f.number > asked || f.began.After(after)
}

// join returns the flight to wait for, or a new one for the caller to run.
// Callers for whom the running flight is too old wait it out and share the next.
func (s *Shared[K, V]) join(key K, asked uint64, after time.Time) (f *flight[V], mine bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.flights[key]; f != nil && (f.ended.IsZero() || f.freshFor(asked, after)) {
		return f, false
	}
	if s.flights == nil {
		s.flights = map[K]*flight[V]{}
	}
	maps.DeleteFunc(s.flights, func(_ K, f *flight[V]) bool {
		return !f.ended.IsZero() && time.Since(f.ended) > keepResults
	})
	s.started++
	f = &flight[V]{number: s.started, began: time.Now(), done: make(chan struct{}), abandoned: true}
	s.flights[key] = f
	return f, true
}

// run makes a flight's read and wakes its waiters. If read panics, or fails
// because ctx has ended, the flight stays abandoned and a waiter reads instead.
func (s *Shared[K, V]) run(ctx context.Context, key K, f *flight[V], read func(context.Context) (V, error)) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f.ended = time.Now()
		if f.abandoned || f.err != nil {
			delete(s.flights, key)
		}
		close(f.done)
	}()
	f.value, f.err = read(ctx)
	f.abandoned = f.err != nil && ctx.Err() != nil
}
