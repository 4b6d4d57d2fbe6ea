package provider

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// operation is an Operation that must end before its resource is written again.
type operation struct {
	poll Operation
	// summary is that of the write that began it, and empty if someone else did.
	summary  string
	progress string
	// work is the one that must report its failure, or nil.
	work *work
}

// followOperations polls the resource's operations, and ends the turn if one is unfinished or has failed.
func (j *job[R, G]) followOperations(ctx context.Context) (_ outcome, ended bool) {
	if len(j.memory.operations) > 0 && !j.memory.polledAt.After(j.views.notBefore) {
		err := j.pollOperations(j.views.round(ctx))
		if err != nil && j.work.operationErr == nil {
			return j.readFailed(ctx, err), true
		}
	}
	if j.work.operationErr != nil {
		return j.operationFailed(ctx), true
	}
	if len(j.memory.operations) == 0 {
		return outcome{}, false
	}

	if !j.views.looked {
		j.refreshResult(ctx)
		j.views.looked = true // One try is enough.
	}
	if j.call.untilAccepted && j.work.stage == goalCommitted {
		return j.handOver(ctx), true
	}
	j.start(ctx, Step{})
	j.task.Meanwhile(ctx)
	return j.waitForOperations(ctx, Step{}), true
}

// operationFailed reports the failure of one of the work's operations, or has the write made again.
func (j *job[R, G]) operationFailed(ctx context.Context) outcome {
	e := j.work.operationErr
	if stale(e) || e.Code.temporary() {
		j.work.operationErr = nil
		if !j.views.looked {
			j.refreshResult(ctx)
		}
	}
	j.stage = min(j.stage, callLatest)
	if j.work.stage == goalCommitted {
		j.work.stage = goalUnwritten
	}
	return j.writeFailed(ctx, e, EventOperationFailed)
}

// pollOperations forgets the operations that have ended, or can no longer be polled.
func (j *job[R, G]) pollOperations(ctx context.Context) error {
	began := time.Now()
	for _, op := range slices.Clone(j.memory.operations) {
		status, err := op.poll(ctx)
		if err != nil && (ctx.Err() != nil || AsError(err).Code.temporary()) {
			return err
		}
		if err == nil && !status.Done {
			op.progress = status.Progress
			continue
		}
		j.memory.operations = slices.DeleteFunc(j.memory.operations, func(other *operation) bool { return other == op })
		j.views.changed()
		if e := AsError(status.Err); err == nil && e != nil {
			j.assignFailure(ctx, op, e)
		}
	}
	j.memory.polledAt = began
	return nil
}

// assignFailure hands an operation's failure to the work that must report it.
func (j *job[R, G]) assignFailure(ctx context.Context, op *operation, e *Error) {
	j.views.distrustAll()
	if op.summary != "" {
		e = e.during(op.summary)
	}
	if op.work != nil {
		op.work.operationErr = graver(op.work.operationErr, e)
	}
	switch {
	case op.work == j.work:
	case j.isReconcile:
		j.work.operationErr = graver(j.work.operationErr, e)
		if op.work != nil {
			j.memory.forget(op.work)
		}
	default:
		j.report(ctx, Event{Kind: EventOperationFailed, Err: e})
	}
}

// await takes over the operations that someone else began.
func (j *job[R, G]) await(ctx context.Context, step Step) outcome {
	for _, poll := range step.Await {
		op := &operation{poll: poll}
		if step.Accepted {
			// It works toward this goal, so its failure is this call's.
			op.work = j.work
			j.work.stage = goalCommitted
		}
		j.memory.operations = append(j.memory.operations, op)
	}
	return j.waitForOperations(ctx, step)
}

func (j *job[R, G]) waitForOperations(ctx context.Context, step Step) outcome {
	first := j.memory.operations[0]
	step.Waiting = "an operation that is under way"
	if first.summary != "" {
		step.Waiting = "the cloud to " + first.summary
	}
	if first.progress != "" {
		step.Waiting += " (" + first.progress + ")"
	}
	step.Waiting += andMore(len(j.memory.operations) - 1)
	return j.wait(ctx, step, nil)
}

// andMore ends a phrase that names the first of several things.
func andMore(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf(", and %d more", n)
}
