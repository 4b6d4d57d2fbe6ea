package groups

// An attempt to get a member a machine goes through these states:
//
//	claimed   The record's claim names the one process that may send creates.
//	sent      The request is under way.
//	answered  The cloud gave an ID. The create is never sent again.
//	in doubt  No ID came back. It is sent again after a wait, or at once with the same token.
//	seen      A read shows the machine.
//	failed    The cloud refused, in the reply or through the operation. That stops one zone.
//
// How a create ended is first an outcome, in the memory of the process that
// sent it, and then goes into the member's entry.

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/internal/parallel"
	"github.com/muster/muster/internal/readlag"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// claimLasts is how long other processes respect a claim. With their next poll it makes a minute.
	claimLasts = 55 * time.Second
	// renewClaimAfter is the age from which a claim is written again before another create is sent.
	renewClaimAfter = 20 * time.Second
	// maxOverlap bounds the wait for another process's write before a claim is confirmed.
	maxOverlap = 2 * time.Second
	// clockSlack is how far ahead another process's clock may be before its times are corrected.
	clockSlack = 5 * time.Second
)

// instant is a time in a record, in milliseconds since 1970.
type instant int64

func now() instant                   { return instant(time.Now().UnixMilli()) }
func (i instant) time() time.Time    { return time.UnixMilli(int64(i)) }
func (i instant) age() time.Duration { return time.Since(i.time()) }

// ahead reports that only a fast clock can have written the time.
func (i instant) ahead() bool { return i.age() < -clockSlack }

// corrected returns now in place of a time that is ahead.
func (i instant) corrected() instant {
	if i.ahead() {
		return now()
	}
	return i
}

// claim gives one process the right to create the group's machines.
type claim struct {
	By string  `json:"by"`
	At instant `json:"at"`
}

func (c claim) live() bool { return c.By != "" && c.At.age() < claimLasts }

// mayHaveUnseenCreates reports that a create sent under the claim may have made a machine that reads do not show yet.
func (c claim) mayHaveUnseenCreates(lag readlag.Window) bool {
	return c.By != "" && lag.Young(c.At.time().Add(renewClaimAfter))
}

// attempt is what a record keeps of a member's latest create.
type attempt struct {
	// Number counts the earlier attempts that are over. Each has a token of its own.
	Number int `json:"n,omitempty"`
	// At is when the create was answered or fell into doubt, or else when its machine was first seen.
	At instant `json:"at,omitempty"`
	// Doubts counts the creates in a row that gave no ID.
	Doubts int `json:"doubts,omitempty"`
	// Accepted is true if the last of those succeeded, through a driver that reports no IDs.
	Accepted bool `json:"accepted,omitempty"`
}

// next returns the attempt that follows one which is over.
func (a attempt) next() attempt { return attempt{Number: a.Number + 1} }

// token is the same in every process for as long as the attempt lasts.
func (v *view) token(e entry) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d %q %q", v.owner, v.stored.ID, e.Name, e.Attempt.Number, e.Choice, e.Zone))
	return fmt.Sprintf("%x", sum[:16])
}

// outcome is how a create that this process sent has ended, so far.
type outcome struct {
	// attempt is the one that was sent.
	attempt    attempt
	providerID string
	// operation is set while the cloud is still at work.
	operation provider.Operation
	// over is true if nothing was made. refusal is then the reason, unless another try may do.
	over    bool
	refusal *provider.Error
}

// sent returns the outcome of a create that committed the attempt, and false if the request changed nothing.
func (a attempt) sent(providerID string, operation provider.Operation, e *provider.Error, interrupted bool) (outcome, bool) {
	a.At = now()
	switch {
	case e == nil && providerID != "":
		return outcome{attempt: attempt{Number: a.Number, At: a.At}, providerID: providerID, operation: operation}, true
	case e == nil || e.Code == provider.ErrUnavailable || interrupted:
		a.Doubts++
		a.Accepted = e == nil
		return outcome{attempt: a, operation: operation}, true
	case retry.IsTemporary(e):
		return outcome{}, false
	}
	return outcome{attempt: a}.failed(e), true
}

func (o outcome) failed(e *provider.Error) outcome {
	o.operation = nil
	o.over = true
	if isPermanent(e) {
		o.refusal = e
	}
	return o
}

// isPermanent reports that an error is about the member, and would come again.
func isPermanent(e *provider.Error) bool {
	passing := []provider.Code{provider.ErrConflict, provider.ErrNotFound, provider.ErrUnauthenticated}
	return !retry.IsTemporary(e) && !slices.Contains(passing, e.Code)
}

// apply brings a member up to date with an outcome, unless its entry has moved on since.
func (m *member) apply(o outcome) {
	sameAttempt := o.attempt.Number == m.Attempt.Number
	if !sameAttempt || (m.ProviderID != "" && m.ProviderID != o.providerID) {
		return
	}
	m.building = o.operation != nil
	switch {
	case o.over:
		m.ProviderID = ""
		m.Attempt = m.Attempt.next()
		m.refusal = o.refusal
	case m.ProviderID == "" && o.attempt.At >= m.Attempt.At:
		m.ProviderID = o.providerID
		m.Attempt = o.attempt
	}
}

// applyOutcomes brings the view's members up to date with this process's creates. It polls those that are under way.
func (v *view) applyOutcomes(ctx context.Context) {
	var building []*member
	for i := range v.members {
		m := &v.members[i]
		key := memberKey{v.groupKey, m.Name}
		o, ok := v.outcomes.Get(key)
		switch {
		case !ok:
		case o.operation != nil && v.purpose != toList:
			building = append(building, m)
		case o.operation == nil && !o.over && m.ProviderID != "":
			v.outcomes.Delete(key) // The record has it.
		default:
			m.apply(o)
		}
	}
	parallel.Each(len(building), parallelReads, func(i int) {
		building[i].apply(v.poll(ctx, memberKey{v.groupKey, building[i].Name}))
	})
}

// poll looks at the operation of a create. Groups poll these themselves, since
// Client would write nothing else until the slowest had ended.
func (d *driver) poll(ctx context.Context, key memberKey) outcome {
	o, _ := d.outcomes.Get(key)
	if o.operation == nil {
		return o
	}
	status, err := o.operation(ctx)
	switch {
	case err != nil && (ctx.Err() != nil || retry.IsTemporary(provider.AsError(err))):
		return o
	case err == nil && !status.Done:
		return o
	case err == nil && status.Err != nil:
		o = o.failed(provider.AsError(status.Err))
	default:
		o.operation = nil
	}
	d.outcomes.Set(key, o)
	return o
}

// mayAppear reports that a read which lacks the member's machine proves nothing yet.
func (d *driver) mayAppear(m *member) bool {
	switch {
	case m.building:
		return true
	case m.ProviderID == "":
		return d.lag.InDoubt(m.Attempt.At.time(), m.Attempt.Doubts, m.Attempt.Accepted)
	}
	return d.lag.Young(m.Attempt.At.time()) && !d.departed.Has(m.ProviderID)
}

// mayResend reports that a hidden member's create is in doubt, and that the cloud will know it
// for a repeat. With a bootstrap function it would be none, since the user data differs.
func (b *stepBuilder) mayResend(m *member) bool {
	inDoubt := m.ProviderID == "" && !m.Attempt.Accepted
	return inDoubt && !m.Leaving && b.view.traits.IdempotentCreates && b.draft.Spec.Bootstrap == ""
}

// claimedByOther reports that another process may be creating the machines of the unborn members.
func (v *view) claimedByOther() bool {
	return v.record != nil && v.record.Claim.live() && v.record.Claim.By != v.id
}

// confirmClaim reads the record back after a write of a claim, and fails if another process may hold one too.
// It first pauses, so that an overlapping write can land.
func (v *view) confirmClaim(ctx context.Context, written claim, pause time.Duration) error {
	if err := retry.Sleep(ctx, min(pause, maxOverlap)); err != nil {
		return err
	}
	after := &view{driver: v.driver, groupKey: v.groupKey, purpose: v.purpose}
	if e := provider.AsError(after.readRecords(ctx, v)); e != nil {
		e.Code = provider.ErrUnavailable // The write is in doubt, as when its reply is lost.
		return e
	}
	if after.record == nil || after.record.Claim != written || len(after.twinRecords) > 0 {
		return provider.Errorf(provider.ErrConflict, "another process wrote the group's record at the same moment")
	}
	return nil
}

// othersCreatesInDoubt reports that a process which did not give up its claim may have left such machines.
func (v *view) othersCreatesInDoubt() bool {
	return v.record != nil && !v.claimedByUs() && v.record.Claim.mayHaveUnseenCreates(v.lag)
}

func (v *view) claimedByUs() bool { return v.record != nil && v.record.Claim.By == v.id }

// holdsClaim reports that the claim is this process's, and needs no more confirming.
func (v *view) holdsClaim() bool { return v.claimedByUs() && (v.claimConfirmed || !v.confirmClaims) }
