package provider

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// report emits an event about the call's progress. A follower leaves that to its group's call.
func (j *job[R, G]) report(ctx context.Context, e Event) {
	if j.call.follows == nil {
		j.call.emit(ctx, e)
	}
}

// start reports, once for each piece of work, that there is something to do.
func (j *job[R, G]) start(ctx context.Context, step Step) {
	if j.work.progress.started {
		return
	}
	j.work.progress.started = true
	j.report(ctx, Event{Kind: EventStarted, Done: step.Done, Total: step.Total})
}

// end ends the call and its work, with e if it is not nil.
func (j *job[R, G]) end(e *Error) outcome {
	j.memory.forget(j.work)
	return outcome{err: e}
}

func (j *job[R, G]) succeed(ctx context.Context) outcome {
	e := Event{Kind: EventSucceeded, Changed: j.work.progress.started}
	if e.Changed {
		e.Elapsed = time.Since(j.work.progress.began)
	} else if j.intent == toDelete {
		e.Kind = EventAlreadyGone
	}
	j.report(ctx, e)
	return j.end(nil)
}

// handOver ends a call under UntilAccepted. The work is kept while it has operations to report on.
func (j *job[R, G]) handOver(ctx context.Context) outcome {
	j.report(ctx, Event{Kind: EventProgress, Message: "accepted"})
	if len(j.memory.operations) > 0 {
		return outcome{}
	}
	return j.end(nil)
}

// shouldGiveWay reports that this call is a Reconcile under NoWait, which will
// be made again anyway, and that another is waiting only to hand over its goal.
func (j *job[R, G]) shouldGiveWay() bool {
	return j.isReconcile && j.call.noWait && j.memory.lock.UrgentWaits()
}

func (j *job[R, G]) giveWay() outcome { return j.comeBackSoon(inProgress("another call")) }

// comeBackSoon ends a pass that has nothing to report, and counts toward no deadline.
func (j *job[R, G]) comeBackSoon(why *Error) outcome {
	return outcome{again: true, pause: j.call.client.options.Retry.Poll.Min, err: why}
}

// wait pauses for what the step is waiting for, or for held if that is set, within the progress deadline.
func (j *job[R, G]) wait(ctx context.Context, step Step, held error) outcome {
	j.work.resetBackOff()
	pause := j.pollDelay()
	j.awaited = step.Waiting
	if e := AsError(held); e != nil {
		j.awaited = awaitedBy(e)
		if e.RetryAfter > 0 {
			pause = min(pause, e.RetryAfter)
		}
	}

	e := inProgress("%s", j.awaited)
	if p := &j.work.progress; p.waitFor(j.awaited, step) {
		j.report(ctx, Event{Kind: EventProgress, Message: e.Message, Done: p.state.done, Total: p.state.total, Waiting: true})
	}
	if j.stalled() {
		return j.stall(ctx, e)
	}
	return outcome{again: true, pause: pause, err: e}
}

func (j *job[R, G]) pollDelay() time.Duration {
	began := j.work.progress.began
	if f := j.call.follows; f != nil {
		began = f.began
	}
	client := j.call.client
	return client.options.Retry.Poll.Delay(client.origin, j.work.progress.scheduleStart(began))
}

func (j *job[R, G]) progressDeadline() time.Duration {
	return cmp.Or(j.work.progress.deadline, j.call.client.options.ProgressDeadline)
}

func (j *job[R, G]) stalled() bool {
	return time.Since(latest(j.work.progress.advancedAt, j.memory.wroteAt)) >= j.progressDeadline()
}

// stall fails a call that has passed its progress deadline.
func (j *job[R, G]) stall(ctx context.Context, cause *Error) outcome {
	// An operation that never ends must not keep every later call from writing.
	j.memory.operations = nil
	e := cause.as(ErrFailed).during(fmt.Sprintf("no progress for %v", j.progressDeadline())).after(0)
	j.report(ctx, Event{Kind: EventOperationFailed, Err: e})
	return j.end(e)
}
