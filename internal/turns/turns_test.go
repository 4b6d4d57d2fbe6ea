package turns

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// begin runs f until it blocks, and returns the channel that gets its result.
func begin(f func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	return result
}

func waiting(result chan error) bool {
	synctest.Wait()
	return len(result) == 0
}

func TestLock(t *testing.T) {
	bubble(t, "turns come in order", func(t *testing.T) {
		lock := NewLock()
		require.NoError(t, lock.Acquire(t.Context(), Waiter{}))
		first := begin(func() error { return lock.Acquire(t.Context(), Waiter{}) })
		second := begin(func() error { return lock.Acquire(t.Context(), Waiter{Urgent: true}) })
		lock.Release()
		assert.NoError(t, <-first)
		assert.True(t, waiting(second))
		lock.Release()
		assert.NoError(t, <-second)
	})
	for name, waiter := range map[string]Waiter{"a plain waiter": {}, "a newcomer": {Newcomer: true}, "an urgent one": {Urgent: true}} {
		bubble(t, "the holder sees "+name+" until it gives up", func(t *testing.T) {
			lock := NewLock()
			seen := func() Waiter { return Waiter{Newcomer: lock.NewcomerWaits(), Urgent: lock.UrgentWaits()} }
			require.NoError(t, lock.Acquire(t.Context(), Waiter{Newcomer: true, Urgent: true}))
			ctx, cancel := context.WithCancel(t.Context())
			result := begin(func() error { return lock.Acquire(ctx, waiter) })
			assert.Equal(t, waiter, seen())
			cancel()
			assert.ErrorIs(t, <-result, context.Canceled)
			assert.Zero(t, seen())

			lock.Release()
			assert.ErrorIs(t, lock.Acquire(ctx, waiter), context.Canceled, "even a free lock")
		})
	}
}

// exhausted returns a pool whose tokens all belong to the holder "hog".
func exhausted(t *testing.T, size int) *Pool {
	pool := NewPool(size)
	for range size {
		require.NoError(t, pool.Acquire(t.Context(), "hog"))
	}
	return pool
}

func TestPool(t *testing.T) {
	bubble(t, "a token goes to the holder with the fewest", func(t *testing.T) {
		pool := exhausted(t, 2)
		hog := begin(func() error { return pool.Acquire(t.Context(), "hog") })
		other := begin(func() error { return pool.Acquire(t.Context(), "other") })
		pool.Release("hog")
		assert.NoError(t, <-other)
		assert.True(t, waiting(hog))
		pool.Release("other")
		assert.NoError(t, <-hog)
	})
	bubble(t, "a waiter that gives up takes none", func(t *testing.T) {
		pool := exhausted(t, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, pool.Acquire(ctx, "other"), context.DeadlineExceeded)
		pool.Release("hog")
		assert.NoError(t, pool.TryAcquire(t.Context(), "third"))
	})
	bubble(t, "TryAcquire waits only for the holder's own", func(t *testing.T) {
		pool := exhausted(t, 1)
		assert.ErrorIs(t, pool.TryAcquire(t.Context(), "other"), ErrNoToken)
		own := begin(func() error { return pool.TryAcquire(t.Context(), "hog") })
		assert.True(t, waiting(own))
		pool.Release("hog")
		assert.NoError(t, <-own)
	})
	bubble(t, "one is kept for a holder that was turned away", func(t *testing.T) {
		pool := exhausted(t, 2)
		require.ErrorIs(t, pool.TryAcquire(t.Context(), "other"), ErrNoToken)
		hog := begin(func() error { return pool.Acquire(t.Context(), "hog") })
		pool.Release("hog")
		assert.True(t, waiting(hog))
		assert.NoError(t, pool.TryAcquire(t.Context(), "other"))
		pool.Release("other")
		assert.NoError(t, pool.TryAcquire(t.Context(), "other"), "and for its next write")
		pool.Release("other")
		assert.True(t, waiting(hog))
		pool.Release("hog")
		assert.NoError(t, <-hog)
	})
	bubble(t, "but never more than half, and not for ever", func(t *testing.T) {
		pool := exhausted(t, 2)
		for _, holder := range []string{"a", "b", "c"} {
			require.ErrorIs(t, pool.TryAcquire(t.Context(), holder), ErrNoToken)
		}
		pool.Release("hog")
		pool.Release("hog")
		assert.NoError(t, pool.Acquire(t.Context(), "hog"))
		time.Sleep(time.Minute)
		assert.NoError(t, pool.Acquire(t.Context(), "hog"))
	})
}

func TestTable(t *testing.T) {
	for _, tt := range []struct {
		name string
		// The value is opened twice, and closed so often.
		closes int
		keep   bool
		idle   time.Duration
		kept   bool
	}{
		{"in use", 1, false, 3 * time.Hour, true},
		{"not worth keeping", 2, false, 0, false},
		{"worth keeping", 2, true, 59 * time.Minute, true},
		{"idle for long", 2, true, 3 * time.Hour, false},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			var table Table[*int]
			create := func() *int { return new(int) }
			value := table.Open("a", create)
			assert.Same(t, value, table.Open("a", create))
			assert.NotSame(t, value, table.Open("b", create))
			for range tt.closes {
				table.Close("a", func(*int) bool { return tt.keep })
			}
			time.Sleep(tt.idle)
			assert.Equal(t, tt.kept, table.Open("a", create) == value)
		})
	}
}
