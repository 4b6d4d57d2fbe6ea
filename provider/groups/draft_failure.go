package groups

import (
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// maxMessage bounds a recorded failure, in bytes.
	maxMessage = 500
	// A machine that is lost within infancy of first being due to show probably never ran.
	// After maxVanished such rounds in a row, the next machines wait out a back-off.
	infancy     = 5 * time.Minute
	maxVanished = 2
)

// failureBackOff spaces the attempts of members that did not get a machine.
var failureBackOff = retry.Backoff{Initial: 15 * time.Second, Cap: 5 * time.Minute}

// retryDue reports that the back-off has passed, or is longer than any that a right clock can have set.
func (d *draft) retryDue() bool {
	wait := time.Until(d.RetryAt)
	return wait <= 0 || wait > failureBackOff.Cap+clockSlack
}

func (d *draft) resetBackOff() {
	d.Attempts = 0
	d.Vanished = 0
	d.RetryAt = time.Time{}
}

// reviewFailures starts another attempt for the failed members if their
// back-off has passed, and records new failures. So each failure is reported
// for a whole back-off, however late it is first seen.
func (d *draft) reviewFailures() {
	due := d.retryDue()
	for _, m := range d.members {
		if m.failure != nil && (due || m.Leaving) {
			d.tryAgain(m)
		}
	}
	settled := true
	for _, m := range d.members {
		if !m.stays() {
			continue
		}
		if m.refusal != nil || (m.phase() == phaseBorn && m.neverRan()) {
			d.recallChoice(m)
			d.fail(m, d.describe(m, d.hashes).Error)
		}
		if m.phase() != phaseBorn || m.machineIs(provider.StatePending) {
			settled = false
		}
	}
	if settled {
		d.resetBackOff()
	}
}

func (d *draft) tryAgain(m *member) {
	m.failure = nil
	m.Discard = m.machine != nil && !m.Leaving
	if d.Spec.Fallback != nil && !m.Leaving {
		d.endRests(m)
	}
}

// fail notes why a member did not get a machine.
func (d *draft) fail(m *member, e *provider.Error) {
	message := d.Spec.Template.UserData.Redact(e.Message)
	cause := failure{Code: e.Code, Field: e.Field, Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")}
	m.refusal = nil
	if d.movesOn(m, e) {
		d.moveOn(m, cause)
		return
	}
	m.unchoose()
	d.recordFailure(m, cause)
}

// recordFailure has a member wait out the back-off, which the first failure of a round sets.
func (d *draft) recordFailure(m *member, cause failure) {
	if d.retryDue() {
		d.Attempts++
		d.RetryAt = time.Now().Add(failureBackOff.Delay(d.Attempts, nil)).UTC().Round(time.Second)
	}
	m.failure = &cause
}

// noteVanished has new members wait if their predecessors keep vanishing. A create
// that fails through its operation looks so to every process but the one that sent it.
func (d *draft) noteVanished(added []*member) {
	lostYoung := func(m *member) bool {
		return m.phase() == phaseLost && m.Attempt.At.age() < time.Duration(d.lag)+infancy
	}
	if !slices.ContainsFunc(d.members, lostYoung) {
		return
	}
	d.Vanished++
	if d.Vanished <= maxVanished {
		return
	}
	for _, m := range added {
		d.fail(m, provider.Errorf(provider.ErrFailed, "machines have vanished soon after their creation %d times in a row", d.Vanished))
	}
}
