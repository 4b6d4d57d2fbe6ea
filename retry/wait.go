package retry

import (
	"cmp"
	"context"
	"time"
)

// Schedule spaces the polls of work in progress. The interval is a fifth of
// the time waited so far, between Min and Max. The zero value goes from 0.9 s
// to 4.5 s, so that with the read itself an end is noticed within 1 s or 20%
// of the wait, and at most 5 s late.
type Schedule struct {
	Min, Max time.Duration
}

func (s Schedule) withDefaults() Schedule {
	s.Min = cmp.Or(s.Min, min(900*time.Millisecond, cmp.Or(s.Max, time.Hour)))
	s.Max = max(cmp.Or(s.Max, 4500*time.Millisecond), s.Min)
	return s
}

// Delay returns the pause before the next poll of work that began at start.
// Polls fall on a grid counted from origin, so waiters with one origin wake
// together and can share a read through [Shared].
func (s Schedule) Delay(origin, start time.Time) time.Duration {
	s = s.withDefaults()
	interval := max(time.Since(start)/5, s.Min)
	grid := s.Min
	if interval >= s.Max {
		interval = s.Max
		grid = s.Max
	}
	delay := interval - (time.Since(origin)+interval)%grid
	if delay < s.Min/10 {
		delay += s.Min
	}
	return delay
}

// Status is what one poll learned about an operation.
type Status[T any] struct {
	// Done says that the operation has ended, with Result or with Err.
	Done   bool
	Result T
	Err    error
	// Pending says what the operation is doing, such as "3 of 5 nodes".
	Pending string
}

// Wait polls an operation until it is done and returns its outcome. A poll
// that fails with a [Temporary] error is repeated under p.Read. progress, if
// not nil, hears of each change of Pending. If ctx ends first, the error wraps
// the context's error and says what was pending and what last failed.
func Wait[T any](ctx context.Context, p Policy, poll func(context.Context) (Status[T], error), progress func(pending string)) (T, error) {
	var (
		zero    T
		streak  Streak
		last    error
		pending string
	)
	for start := time.Now(); ; {
		status, err := poll(ctx)
		delay := p.Poll.Delay(start, start)
		switch {
		case err == nil && status.Done:
			return status.Result, status.Err
		case err == nil:
			streak = Streak{}
			if status.Pending != pending && progress != nil {
				progress(status.Pending)
			}
			pending = status.Pending
		case ctx.Err() != nil:
			return zero, interrupted(ctx, pending, cmp.Or(last, err))
		case !IsTemporary(err):
			return zero, err
		default:
			var again bool
			delay, again = streak.Fail(p.Read, err)
			if !again {
				return zero, err
			}
			last = err
		}
		if Sleep(ctx, delay) != nil {
			return zero, interrupted(ctx, pending, last)
		}
	}
}
