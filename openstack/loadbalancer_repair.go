package openstack

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

const (
	// repairAfter is how long something must have been in ERROR before a call that did not put it there tries again.
	repairAfter = 10 * time.Second
	// mendAgainAfter is how long an update that left a part in ERROR is not repeated.
	mendAgainAfter = 30 * time.Minute
	// resendWithin is how long it is remembered that a mended pool needs its members again.
	resendWithin = 24 * time.Hour
)

// mayRepair reports whether to try again with a part in ERROR: this call has not tried yet, and the failure is not recent.
func (v *balancerView) mayRepair(p *part) bool {
	return !v.touched[p.ID] && time.Since(cmp.Or(p.UpdatedAt, p.CreatedAt).Time) >= repairAfter
}

// mend names the step for a part that is PENDING or in ERROR. needed is false if no such part
// stands in the goal's way.
func (v *balancerView) mend(goal provider.LoadBalancerGoal) (step provider.Step, needed bool) {
	membersOnly := goal.Spec == nil // There is nothing to make a part again from.
	v.forgetMendedListeners()
	if p := v.graph.find(provisioning.pending); p != nil {
		return v.awaitPart(p), true
	}
	p := v.graph.find(func(s provisioning) bool { return s == errored })
	if p == nil || (membersOnly && p.kind == kindMonitor) {
		return provider.Step{}, false
	}
	failure := inError(string(p.kind), p.part)
	what := fmt.Sprintf("%s %s, which is in ERROR", p.kind, p.ID)
	switch {
	case p.kind == kindMember && v.mayRepair(p.part):
		return provider.Step{}, false // The batch call sends it again.
	case membersOnly:
	case v.mended.Has(p.ID):
		// It may still serve, so making it again needs the caller's leave.
		step = v.removeFailed(goal, p, what)
		step.Replaces = true
		step.Err = failure
		return step, true
	case !v.mayRepair(p.part):
	case v.graph.mayServe(p):
		// One failure can mark every listener, and an update has the driver apply them all again.
		e := touch(p, "update "+what)
		e.sent = func() {
			v.mended.Set(p.ID, struct{}{})
			if p.kind == kindPool {
				v.resend.Set(p.ID, struct{}{})
			}
		}
		return v.editStep(e, false), true
	default:
		return v.removeFailed(goal, p, what), true
	}
	return provider.Step{Err: failure}, true
}

// removeFailed names the step that deletes a part so that it can be made again. A pool takes
// its members with it, so if the goal leaves the backends alone they are remembered for the next.
func (v *balancerView) removeFailed(goal provider.LoadBalancerGoal, p *foundPart, what string) provider.Step {
	e := removal(p.kind, p.ID, what)
	losesMembers := p.kind == kindPool && v.graph.mayServe(p)
	if !losesMembers || goal.Backends != nil {
		return v.editStep(e, false)
	}
	e.sending = v.rememberPredecessor
	step := v.editStep(e, false)
	step.Warnings = []string{"the spec leaves out its backends, so they may be lost if the process ends before the new pool has them"}
	return step
}

// forgetMendedListeners lets a listener that an update has healed be updated again, should it fail again.
func (v *balancerView) forgetMendedListeners() {
	for _, l := range v.graph.listeners {
		if l.Status == active && v.source == fromCloud {
			v.mended.Delete(l.ID)
		}
	}
}

// poolsToResend returns the IDs of the pools whose members are to be sent even if they are as wanted.
func (v *balancerView) poolsToResend() map[string]bool {
	ids := map[string]bool{}
	for _, p := range v.graph.pools {
		ids[p.ID] = v.resend.Has(p.ID)
	}
	return ids
}

// awaitPart waits for a part of an ACTIVE load balancer to leave its PENDING status.
//
// After a change to a monitor, the OVN driver before 3.1.0 never reports back on the listener, and
// sometimes on the pool (Launchpad bug 1999813). They stay in PENDING_UPDATE until they are updated.
func (v *balancerView) awaitPart(p *foundPart) provider.Step {
	step := provider.Step{Waiting: fmt.Sprintf("%s %s to leave %s", p.kind, p.ID, p.Status)}
	forgotten := p.Status == pendingUpdate && (p.kind == kindListener || p.kind == kindPool)
	mayFree := v.balancer.Provider == ovn && v.source == fromCloud && !v.freed[p.ID]
	if !forgotten || !mayFree || v.graph.membersPending() {
		return step
	}
	e := touch(p, fmt.Sprintf("update %s %s, which the driver left in %s", p.kind, p.ID, p.Status))
	e.sent = func() { v.freed[p.ID] = true }
	return v.editStep(e, false)
}

// touch returns an update that changes nothing.
func touch(p *foundPart, summary string) edit {
	return edit{summary: summary, method: http.MethodPut, kind: p.kind, id: p.ID, body: object{"admin_state_up": p.Enabled}}
}

// membersPending reports that the driver is still at work on a batch. OVN unlocks the load balancer after the first member.
func (g *graph) membersPending() bool {
	return slices.ContainsFunc(g.pools, func(p pool) bool {
		return slices.ContainsFunc(p.members, func(m member) bool { return m.Status.pending() })
	})
}

// mayServe reports that deleting the part could cut connections: it is a listener with a pool, or a pool with members.
func (g *graph) mayServe(p *foundPart) bool {
	switch p.kind {
	case kindListener:
		return slices.ContainsFunc(g.listeners, func(l listener) bool { return l.ID == p.ID && l.PoolID != "" })
	case kindPool:
		return len(g.pool(p.ID).members) > 0
	}
	return false
}
