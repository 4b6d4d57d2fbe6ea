package provider

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/retry"
)

// maxRepeats is how often one piece of work may make the very same writes
// before it concludes that something is undoing them.
const maxRepeats = 5

// write makes a step's writes, and decides what follows.
func (j *job[R, G]) write(ctx context.Context, step Step) outcome {
	if c := j.memory.coolDown; c.key == j.key && c.active() {
		if c.err.Code.temporary() {
			return outcome{again: true, pause: time.Until(c.until), err: c.err}
		}
		return j.end(c.err)
	}
	if f := j.call.follows; f != nil && f.lookOnly {
		j.views.putBack()
		return j.comeBackSoon(&Error{Code: ErrInProgress, Err: errMustWrite})
	}

	results := j.writeStages(ctx, step)
	j.views.wrote()
	j.noteStage(results)
	repeats := j.noteProgress(step, results)

	switch {
	case j.call.untilAccepted && results.committed():
		j.refreshResult(ctx)
		return j.handOver(ctx)
	case results.err != nil || results.held != nil:
		return j.writesStopped(ctx, step, results)
	case repeats > maxRepeats:
		return j.end(Errorf(ErrConflict, "%s was done %d times and did not last", results.made[0], repeats))
	}
	return j.writesMade(ctx, step, results)
}

// writesStopped follows a step of which some writes failed or were held back.
func (j *job[R, G]) writesStopped(ctx context.Context, step Step, results *writeResults) outcome {
	// What stopped these writes may last, and must not stop the rest of the call's work.
	if results.lasting() && ctx.Err() == nil {
		_ = j.task.Finish(ctx, step) // The pass that gets through reports its failures.
	}
	switch {
	case results.err != nil:
		j.work.readFailures = retry.Streak{}
		return j.writeFailed(ctx, results.err, EventRequestFailed)
	case !isInProgress(results.held):
		return j.readFailed(ctx, results.held)
	}
	return j.writesMade(ctx, step, results)
}

// writesMade decides whether to read again at once, or what to wait for first.
func (j *job[R, G]) writesMade(ctx context.Context, step Step, results *writeResults) outcome {
	switch {
	case j.shouldGiveWay():
		return j.giveWay()
	case len(j.memory.operations) > 0:
		if j.current == nil {
			// Nothing is read until the operation ends, and the call may end sooner.
			j.refreshResult(ctx)
		}
		return j.waitForOperations(ctx, step)
	case results.held != nil:
		return j.wait(ctx, step, results.held)
	case results.noToken:
		return j.comeBackSoon(inProgress("the writes of other calls"))
	case step.Waiting != "" && !results.yielded && !results.tolerated:
		return j.wait(ctx, step, nil)
	}
	return outcome{again: true}
}

// noteStage notes how much of the goal the cloud now holds.
func (j *job[R, G]) noteStage(results *writeResults) {
	switch {
	case results.committed():
		j.work.stage = goalCommitted
		j.accept()
	case j.stage != callAccepted && results.changedSomething():
		j.work.stage = goalPartlyWritten
	}
}

// noteProgress notes the writes that were made, and returns how often the work has made the very same ones.
func (j *job[R, G]) noteProgress(step Step, results *writeResults) (repeats int) {
	if len(results.made) == 0 {
		return 0
	}
	j.memory.coolDown = coolDown{}
	j.work.resetBackOff()

	p := &j.work.progress
	// A write in the middle of a wait, such as a note in a group's record, does not begin another wait.
	if step.Waiting == "" || step.Waiting != j.awaited {
		p.wroteAt = results.began
	}
	slices.Sort(results.made)
	state := digest(results.made) + digest(step.Changes) + j.task.Inputs()
	// A step that was cut short for other calls' sake has to begin with the same writes again.
	if !results.noToken && !results.yielded {
		repeats = p.count(state)
	}
	if step.Total > 0 {
		// Members that fail or vanish bring new writes for ever, so only the counts tell of progress.
		state = fmt.Sprint(step.Waiting, step.Done, step.Total, results.named)
	}
	if p.advance("wrote " + state) {
		j.memory.wroteAt = time.Now()
	}
	return repeats
}

// writeStages makes the stages one after another, as far as they can go, and then the step's Finally.
func (j *job[R, G]) writeStages(ctx context.Context, step Step) *writeResults {
	results := newWriteResults(step)
	for _, stage := range step.Writes {
		stage = results.stillWanted(stage)
		if len(stage) == 0 {
			continue
		}
		allowed, held := j.task.Gate(ctx, step, stage)
		j.writeStage(newRound(ctx), step, allowed, results)
		results.hold(stage, allowed, held)

		handedOver := j.call.untilAccepted && results.committed()
		if handedOver || results.stopsAll() || len(j.memory.operations) > 0 {
			break
		}
	}
	if step.Finally == nil {
		return results
	}
	// Finally runs however the writes ended, so without a token if it cannot have one.
	if release, err := j.takeToken(ctx, Write{}); err == nil {
		defer release()
	}
	if e := AsError(step.Finally(newRound(ctx))); e != nil && results.err == nil {
		results.err = e
	}
	return results
}

// writeStage makes writes in parallel, each with one of the client's tokens.
func (j *job[R, G]) writeStage(ctx context.Context, step Step, stage []Write, results *writeResults) {
	var running sync.WaitGroup
	defer running.Wait()
	for n, write := range stage {
		release, err := j.takeToken(ctx, write)
		if err != nil {
			results.tokenRefused(err)
			return
		}
		if j.shouldYield(n, write) {
			results.yield()
		}
		switch {
		case results.stopsAll():
			release()
			return
		case results.stops(write):
			release()
		case len(stage) == 1:
			j.writeOne(ctx, step, write, results, release)
		default:
			running.Go(func() { j.writeOne(ctx, step, write, results, release) })
		}
	}
}

// shouldYield reports that the nth write of a stage is left for another call's
// sake. A new call waits for at most one full batch of writes.
func (j *job[R, G]) shouldYield(n int, write Write) bool {
	if write.Commits {
		return false
	}
	batchDone := n >= j.call.client.writeTokens.Size()
	return j.shouldGiveWay() || (batchDone && j.memory.lock.NewcomerWaits())
}

// takeToken waits for the right to make a write, and returns the function that gives it back.
func (j *job[R, G]) takeToken(ctx context.Context, write Write) (release func(), _ error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if write.Commits && j.call.untilAccepted {
		// A call that only hands its goal over must not queue behind a thousand creations.
		return func() {}, nil
	}
	tokens := j.call.client.writeTokens
	acquire := tokens.TryAcquire
	if j.call.mayBlock() {
		acquire = tokens.Acquire
	}
	holder := fmt.Sprintf("%T %s", j.current, j.name)
	if err := acquire(ctx, holder); err != nil {
		return nil, err
	}
	return func() { tokens.Release(holder) }, nil
}

func (j *job[R, G]) writeOne(ctx context.Context, step Step, write Write, results *writeResults, release func()) {
	events := func() []Event {
		// Released last, so that the next write already knows of a failure.
		defer release()
		poll, err := write.Do(ctx)
		results.mu.Lock()
		defer results.mu.Unlock()
		interrupted := ctx.Err() != nil
		switch e := AsError(err); {
		case e != nil && !interrupted && write.tolerates(e):
			results.tolerate(write)
			return []Event{{Kind: EventRequestFailed, Err: e.during(write.Summary)}}
		case e != nil:
			results.failed(write, e, interrupted)
			return nil
		}
		results.succeeded(write)
		if poll != nil {
			j.memory.operations = append(j.memory.operations, &operation{poll: poll, summary: write.Summary, work: j.work})
		}
		made := Event{Kind: EventProgress, Message: write.Summary, Done: step.Done, Total: step.Total, Minor: write.Minor || write.Bookkeeping}
		return append([]Event{made}, write.Events...)
	}()
	for _, event := range events {
		j.call.emit(ctx, event)
	}
}

func (w Write) tolerates(e *Error) bool { return w.Tolerates != nil && w.Tolerates(e) }
