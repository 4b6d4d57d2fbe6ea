package openstack

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// repairAfter is how long something must have been in ERROR before a call that did not put it there tries again.
const repairAfter = 10 * time.Second

// mayRepair reports whether to try again with a part in ERROR: this call has not tried yet, and the failure is not recent.
func (v *balancerView) mayRepair(p *part) bool {
	return !v.touched[p.ID] && time.Since(cmp.Or(p.UpdatedAt, p.CreatedAt).Time) >= repairAfter
}

// mend names the step for a part that is PENDING or in ERROR. needed is false if no such part
// stands in the goal's way. membersOnly says that the goal has no spec to make a part again from.
func (v *balancerView) mend(membersOnly bool) (step provider.Step, needed bool) {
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
	case v.mended[p.ID]:
		// It may still serve, so making it again needs the caller's leave.
		step = v.editStep(removal(p.kind, p.ID, what), false)
		step.Replaces = true
		step.Err = failure
		return step, true
	case !v.mayRepair(p.part):
	case v.graph.mayServe(p):
		// One failure can mark every listener, and an update has the driver apply them all again.
		e := touch(p, "update "+what)
		e.sent = func() {
			v.mended[p.ID] = true
			v.resend[p.ID] = p.kind == kindPool
		}
		return v.editStep(e, false), true
	default:
		return v.editStep(removal(p.kind, p.ID, what), false), true
	}
	return provider.Step{Err: failure}, true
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
