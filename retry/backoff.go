// Package retry holds the timing of a polite API client: back-off after
// failures, a schedule for polls, a waiter for long operations, and reads
// shared among waiters. It knows nothing of clouds and starts no goroutine.
package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Backoff spaces the attempts that follow a failure. The zero value starts at
// 250 ms, doubles up to 15 s, and gives up after 2 minutes, which outlasts a
// rate limit that refills once a minute.
type Backoff struct {
	// Initial is the longest delay after the first failure.
	Initial time.Duration
	// Cap bounds every delay that the server did not ask for.
	Cap time.Duration
	// GiveUpAfter is how long failures may go on without a success.
	GiveUpAfter time.Duration
}

func (b Backoff) or(d Backoff) Backoff {
	return Backoff{
		Initial:     cmp.Or(b.Initial, d.Initial),
		Cap:         cmp.Or(b.Cap, d.Cap),
		GiveUpAfter: cmp.Or(b.GiveUpAfter, d.GiveUpAfter),
	}
}

func (b Backoff) withDefaults() Backoff {
	return b.or(Backoff{Initial: 250 * time.Millisecond, Cap: 15 * time.Second, GiveUpAfter: 2 * time.Minute})
}

// Delay returns the pause after the given number of failures in a row, the
// last of which was err. It doubles with each failure up to Cap, less a random
// part of up to a third, and is never shorter than [Hint] of err.
func (b Backoff) Delay(failures int, err error) time.Duration {
	b = b.withDefaults()
	d := min(b.Initial, b.Cap)
	for n := 1; n < failures && d < b.Cap; n++ {
		d = min(2*d, b.Cap)
	}
	if hint := Hint(err); hint > d*2/3 {
		// Everyone who was throttled got the same hint, so spread their attempts out.
		return wait.Jitter(hint, 0.1)
	}
	return wait.Jitter(d*2/3, 0.5)
}

// Policy is the timing of one client. The zero value is ready to use.
type Policy struct {
	// Read spaces failed reads.
	Read Backoff
	// Write spaces failed writes. It starts at 1 s, which gives a write whose
	// reply was lost time to show, doubles up to 30 s and gives up after 5 minutes.
	Write Backoff
	// Poll spaces the looks at work in progress.
	Poll Schedule
}

// WithDefaults returns p with every unset field filled in.
func (p Policy) WithDefaults() Policy {
	return Policy{
		Read:  p.Read.withDefaults(),
		Write: p.Write.or(Backoff{Initial: time.Second, Cap: 30 * time.Second, GiveUpAfter: 5 * time.Minute}),
		Poll:  p.Poll.withDefaults(),
	}
}

// Streak counts failures in a row. The zero value has seen none; assign it to
// start over after a success.
type Streak struct {
	failures int
	since    time.Time
}

// Fail records a failure. It returns the pause before the next attempt, and
// whether b allows one.
func (s *Streak) Fail(b Backoff, err error) (delay time.Duration, again bool) {
	if s.failures == 0 {
		s.since = time.Now()
	}
	s.failures++
	return b.Delay(s.failures, err), max(time.Since(s.since), Hint(err)) < b.withDefaults().GiveUpAfter
}

// Do calls f until it succeeds, fails with an error that is not [Temporary],
// or b gives up, and returns f's last result. If ctx ends first, the error
// wraps both the context's error and the last failure. f must be safe to repeat.
func Do[T any](ctx context.Context, b Backoff, f func(context.Context) (T, error)) (T, error) {
	var (
		streak Streak
		last   error
	)
	for {
		v, err := f(ctx)
		if err != nil && ctx.Err() != nil {
			return v, interrupted(ctx, "", cmp.Or(last, err))
		}
		if !IsTemporary(err) {
			return v, err
		}
		last = err
		delay, again := streak.Fail(b, err)
		if !again {
			return v, err
		}
		if Sleep(ctx, delay) != nil {
			return v, interrupted(ctx, "", err)
		}
	}
}

// Sleep pauses for d, or returns the context's error as soon as ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-ctx.Done():
	case <-t.C:
	}
	return ctx.Err()
}

// interrupted returns the context's error, with what was pending and the last failure, if any.
func interrupted(ctx context.Context, pending string, last error) error {
	err := ctx.Err()
	if pending != "" {
		err = fmt.Errorf("%w while waiting for %s", err, pending)
	}
	if last == nil || errors.Is(last, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w; last failure: %w", err, last)
}
