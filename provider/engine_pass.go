package provider

// This file is the loop, from top to bottom. docs/internals.md follows one call through it.

import (
	"cmp"
	"context"
	"time"

	"github.com/muster/muster/internal/turns"
	"github.com/muster/muster/retry"
)

// outcome is how a pass ended. The zero value is success.
type outcome struct {
	// again asks for another pass, after pause.
	again bool
	pause time.Duration
	// err is the call's failure, or the reason for the pause.
	err *Error
}

// result runs the job, and returns a copy of the resource as it was last seen.
func (j *job[R, G]) result(ctx context.Context) (*R, error) {
	err := j.run(ctx)
	return export(j.current), err
}

// run makes passes until the goal is reached, the call fails, or under NoWait it would sleep.
func (j *job[R, G]) run(ctx context.Context) error {
	j.use(j.table.Open(j.name, newResourceMemory[R, G]))
	defer j.table.Close(j.name, (*resourceMemory[R, G]).tidy)

	j.views.expectPause(0)
	for {
		out := j.takeTurn(ctx)
		switch {
		case !out.again:
			return out.err.orNil()
		case ctx.Err() != nil:
			return interrupted(ctx, j.awaited, j.lastErr)
		case out.pause > 0 && j.call.noWait:
			return out.err.after(out.pause)
		}
		j.views.expectPause(out.pause)
		if out.pause > 0 {
			_ = retry.Sleep(ctx, out.pause) // The next turn notices a context that has ended.
		}
	}
}

// takeTurn makes one pass under the resource's lock, unless an operation is still under way.
func (j *job[R, G]) takeTurn(ctx context.Context) outcome {
	j.views.beginTurn()
	waiter := turns.Waiter{Newcomer: j.work == nil, Urgent: j.call.untilAccepted}
	if j.memory.lock.Acquire(ctx, waiter) != nil {
		return outcome{again: true}
	}
	defer j.memory.lock.Release()

	if j.work == nil {
		j.work = j.memory.workToward(j.key)
	}
	j.work.touched = time.Now()
	if j.stage >= callLatest && !j.memory.aspects.allow(j.aspects) {
		return j.end(superseded())
	}
	if out, ended := j.followOperations(ctx); ended {
		return out
	}
	return j.pass(j.views.round(ctx))
}

// pass reads the resource, asks the driver for the next step, and acts on it.
func (j *job[R, G]) pass(ctx context.Context) outcome {
	// Read.
	if err := j.task.BeforeRead(ctx); err != nil {
		return j.readFailed(ctx, err)
	}
	view, err := j.views.get(ctx, j.task.Read, j.stage == callArrived)
	if err != nil {
		return j.readFailed(ctx, err)
	}
	if e := j.admit(view); e != nil {
		return j.end(e)
	}
	if j.shouldGiveWay() {
		return j.giveWay()
	}

	// Compare.
	step, err := j.compare(ctx, view)
	if err != nil {
		return j.readFailed(ctx, err)
	}
	if e := j.standing().permit(step); e != nil {
		return j.refuse(ctx, step, e)
	}
	if j.stage == callArrived {
		j.memory.makeLatest(j.work, j.aspects)
		j.stage = callLatest
	}
	if step.Accepted {
		j.accept()
	}

	// Write, or wait.
	return j.act(ctx, step)
}

// compare asks the driver what must be done to bring the view to the goal.
func (j *job[R, G]) compare(ctx context.Context, view View[R, G]) (Step, error) {
	goal, err := j.task.BuildGoal(ctx, j.current)
	if err != nil {
		return Step{}, err
	}
	step, err := present(view.Next(ctx, goal))
	if step.Err != nil && j.current != nil {
		// The driver may have found the failure in parts that it read only now.
		j.current = cmp.Or(view.Observed(), j.current)
	}
	return step, err
}

// act does what a permitted step calls for.
func (j *job[R, G]) act(ctx context.Context, step Step) outcome {
	if j.call.untilAccepted && step.reached() {
		return j.succeed(ctx)
	}
	if j.call.untilAccepted && step.Accepted {
		return j.handOver(ctx)
	}
	if !step.reached() {
		j.start(ctx, step)
	}
	switch {
	case len(step.Await) > 0 && !step.failed():
		return j.await(ctx, step)
	case step.hasWrites():
		return j.write(ctx, step)
	}
	return j.conclude(ctx, step)
}

// conclude ends a pass whose step has nothing to write.
func (j *job[R, G]) conclude(ctx context.Context, step Step) outcome {
	unfinished := j.task.Finish(ctx, step)
	switch {
	case step.Err != nil:
		return j.stepFailed(ctx, step, unfinished)
	case unfinished != nil && !isInProgress(unfinished):
		return j.readFailed(ctx, unfinished)
	case unfinished != nil || step.Waiting != "":
		j.start(ctx, step)
		return j.wait(ctx, step, unfinished)
	}
	return j.succeed(ctx)
}

// refreshResult brings the result up to date, if the cloud answers, for a call that is about to return.
func (j *job[R, G]) refreshResult(ctx context.Context) {
	if j.call.follows != nil || j.intent == toDelete {
		return // Nobody gets the result.
	}
	view, err := j.views.get(j.views.round(ctx), j.task.Read, j.stage == callArrived)
	if err == nil {
		_ = j.admit(view)
	}
}
