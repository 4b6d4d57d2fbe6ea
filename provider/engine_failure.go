package provider

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/muster/muster/retry"
)

const (
	// exhaustedPause is how long a goal that met a quota or a stockout makes no new attempt.
	exhaustedPause = 10 * time.Second
	// finishAfterFailure is how long a failure waits for load balancers to take in the members that did start.
	finishAfterFailure = 5 * time.Second
)

// stale reports that a write failed because the view that it came from was out of date.
func stale(e *Error) bool { return e.Code == ErrConflict || e.Code == ErrNotFound }

// graver returns the error that should decide what happens next: a permanent
// one, else the one that asks for the longer pause. a may be nil.
func graver(a, b *Error) *Error {
	if a == nil {
		return b
	}
	rank := func(e *Error) int {
		switch {
		case stale(e):
			return 0
		case e.Code.temporary():
			return 1
		}
		return 2
	}
	if cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(b.RetryAfter, a.RetryAfter)) > 0 {
		return b
	}
	return a
}

// refuse ends a call whose step is not permitted.
func (j *job[R, G]) refuse(ctx context.Context, step Step, e *Error) outcome {
	if e.Code != ErrConflict && step.Err != nil {
		j.report(ctx, Event{Kind: EventOperationFailed, Err: e})
	}
	return j.end(e)
}

// stepFailed deals with a failure that the cloud shows. unfinished is the error of the task's finish.
func (j *job[R, G]) stepFailed(ctx context.Context, step Step, unfinished error) outcome {
	e := AsError(step.Err)
	if e.Code.temporary() {
		return j.readFailed(ctx, e)
	}
	if j.failingSince.IsZero() {
		j.failingSince = time.Now()
	}
	mayLinger := !j.call.noWait && time.Since(j.failingSince) < finishAfterFailure
	if mayLinger && isInProgress(unfinished) {
		return j.wait(ctx, step, unfinished)
	}
	if e.Code == ErrNotFound {
		e.Code = ErrFailed // Whatever is missing, it is not the resource.
	}
	j.report(ctx, Event{Kind: EventOperationFailed, Err: e})
	return j.end(e)
}

// readFailed deals with the failure of anything but a write.
func (j *job[R, G]) readFailed(ctx context.Context, err error) outcome {
	if isInProgress(err) && ctx.Err() == nil {
		return j.wait(ctx, Step{}, err)
	}
	return j.backOff(ctx, AsError(err), &j.work.readFailures, j.call.client.options.Retry.Read, EventRequestFailed)
}

// writeFailed deals with a write or an operation that failed. kind says which.
func (j *job[R, G]) writeFailed(ctx context.Context, e *Error, kind EventKind) outcome {
	if stale(e) && ctx.Err() == nil {
		return j.readAgain(ctx, e, kind)
	}
	out := j.backOff(ctx, e, &j.work.writeFailures, j.call.client.options.Retry.Write, kind)
	pause := out.pause
	if e.Code.Exhausted() {
		pause = exhaustedPause
	}
	if pause > 0 {
		j.memory.coolDown = coolDown{key: j.key, err: e, until: time.Now().Add(pause)}
	}
	if !out.again && !e.Code.temporary() {
		j.refreshResult(ctx)
	}
	return out
}

// readAgain follows a write that came from a stale view.
func (j *job[R, G]) readAgain(ctx context.Context, e *Error, kind EventKind) outcome {
	j.views.distrust()
	j.lastErr = e.as(ErrBusy)
	pause, again := j.work.writeFailures.Fail(j.call.client.options.Retry.Read, e)
	if !again {
		j.report(ctx, Event{Kind: kind, Err: e.as(ErrConflict)})
		return j.end(e.as(ErrConflict))
	}
	j.report(ctx, Event{Kind: EventRetrying, Err: j.lastErr, Delay: pause})
	return outcome{again: true, pause: pause, err: j.lastErr}
}

// backOff decides whether a failure ends the call, and otherwise for how long to pause.
func (j *job[R, G]) backOff(ctx context.Context, e *Error, streak *retry.Streak, b retry.Backoff, kind EventKind) outcome {
	j.views.distrust()
	if ctx.Err() != nil {
		if !errors.Is(e, ctx.Err()) {
			j.lastErr = e
		}
		return outcome{again: true}
	}
	if !e.Code.temporary() {
		j.report(ctx, Event{Kind: kind, Err: e})
		return j.end(e)
	}

	j.lastErr = e
	pause, again := streak.Fail(b, e)
	switch {
	case e.Code == ErrBusy || e.Code == ErrInProgress:
		// Another's change can outlast any back-off, so only the progress deadline bounds this.
		j.work.progress.advance(e.Message)
		if j.stalled() {
			return j.stall(ctx, e)
		}
	case j.call.noWait:
		// Giving up is left to the caller.
	case !again || j.stalled():
		j.report(ctx, Event{Kind: kind, Err: e.after(pause)})
		return j.end(e.after(pause))
	}
	j.report(ctx, Event{Kind: EventRetrying, Err: e, Delay: pause})
	return outcome{again: true, pause: pause, err: e}
}
