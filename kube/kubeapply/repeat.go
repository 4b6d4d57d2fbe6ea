package kubeapply

import (
	"context"
	"errors"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// racePasses is how often a pass that lost a race is made without a pause,
	// so that even under NoWait a stale version ends as a conflict.
	racePasses = 3
	// writeGrace is how long a write in flight outlives its context.
	writeGrace = 5 * time.Second
)

// repeatUntilDone repeats pass, which reads before it writes, while it is in progress or fails temporarily.
func (c *Cluster) repeatUntilDone(ctx context.Context, ref provider.Ref, noWait bool, pass func(context.Context) error) error {
	start := time.Now()
	poll := func(ctx context.Context) (status retry.Status[struct{}], _ error) {
		err := pass(ctx)
		for n := 1; n < racePasses && isRace(err); n++ {
			err = pass(ctx)
		}
		switch e := classify(err); {
		case e == nil:
			status.Done = true
		case e.Code != provider.ErrInProgress || noWait:
			return status, e
		case time.Since(start) > c.config.Timeout:
			return status, provider.Errorf(provider.ErrFailed, "after %v: %s", c.config.Timeout, e.Message)
		default:
			status.Pending = "the object: " + e.Message
		}
		return status, nil
	}

	var err error
	if noWait {
		_, err = poll(ctx)
	} else {
		_, err = retry.Wait(ctx, retry.Policy{}, poll, nil)
	}
	e := provider.AsError(err)
	if e == nil {
		return nil
	}
	if ended := ctx.Err(); ended != nil && errors.Is(err, ended) {
		e.Code = provider.ErrUnavailable
		e.Err = err
	}
	e.Resource = ref
	return e
}

// withWriteGrace returns a context that ends a little after ctx. A set cancels its
// other steps when one fails, and a write that is cut off could land after the
// rollback has looked for it.
func withWriteGrace(ctx context.Context) (context.Context, func()) {
	if ctx.Err() != nil {
		return ctx, func() {}
	}
	write, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = retry.Sleep(write, writeGrace)
		cancel()
	})
	return write, func() {
		stop()
		cancel()
	}
}
