package provider

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const waitingFor = "waiting for "

// catchUpPace makes the pauses after a write double, as the schedule's are a fifth of the time.
const catchUpPace = 5

// awaited completes "waiting for ...". An error from inProgress wraps one.
type awaited string

func (a awaited) Error() string { return waitingFor + string(a) }

// inProgress returns an ErrInProgress that says what is awaited.
func inProgress(format string, args ...any) *Error {
	what := awaited(fmt.Sprintf(format, args...))
	return &Error{Code: ErrInProgress, Message: what.Error(), Err: what}
}

// inProgressUntil is inProgress for a wait whose end is known. A long one says
// how much is left, so that it counts as progress.
func inProgressUntil(end time.Time, format string, args ...any) *Error {
	left := time.Until(end)
	if left > time.Minute {
		format += fmt.Sprintf(" (%d min left)", (left+time.Minute-1)/time.Minute)
	}
	return inProgress(format, args...).after(max(left, 0))
}

func isInProgress(err error) bool {
	e := coded(err)
	return e != nil && e.Code == ErrInProgress
}

// awaitedBy returns what an ErrInProgress is waiting for.
func awaitedBy(e *Error) string {
	if what, ok := errors.AsType[awaited](e.Err); ok {
		return string(what)
	}
	return cmp.Or(e.Message, "the cloud")
}

// waitState is what a piece of work waits for, and how many of its parts are done.
type waitState struct {
	awaited     string
	done, total int
}

// progress follows one piece of work, to report on it, to pace its polls, and
// to tell when it stands still. Only a state that it has not been in counts as progress.
type progress struct {
	began time.Time
	// started is true once a pass has found something to do.
	started bool
	// deadline, unless zero, takes the place of the client's progress deadline.
	deadline time.Duration

	// wroteAt is when the work made the writes that it is now waiting for.
	wroteAt time.Time
	// state is the last that was reported.
	state waitState
	// visits counts how often the work has been in each state, and advancedAt is when it last found a new one.
	visits     map[string]int
	advancedAt time.Time
}

func newProgress() progress {
	now := time.Now()
	return progress{began: now, wroteAt: now, advancedAt: now, visits: map[string]int{}}
}

// count notes a state, and returns how often the work has been in it.
func (p *progress) count(state string) int {
	p.visits[state]++
	return p.visits[state]
}

// advance notes a state, and reports whether that is progress.
func (p *progress) advance(state string) bool {
	if p.count(state) > 1 {
		return false
	}
	p.advancedAt = time.Now()
	return true
}

// waitFor notes what a step waits for, and reports whether that is news.
func (p *progress) waitFor(what string, step Step) bool {
	last := p.state
	p.state.awaited = what
	if step.Total > 0 {
		p.state.done = step.Done
		p.state.total = step.Total
	}
	p.advance(fmt.Sprint(p.state))
	return p.state != last
}

// scheduleStart returns the time from which the schedule of polls counts, which
// is no earlier than began. A write can be quick however long the work has
// taken, so each one starts the schedule again, at a faster pace.
func (p *progress) scheduleStart(began time.Time) time.Time {
	return latest(began, time.Now().Add(-catchUpPace*time.Since(p.wroteAt)))
}
