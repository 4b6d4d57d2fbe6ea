package groups

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

// health returns what is known now of a member's health. asked is [provider.NodeGroupGoal.Health].
func (m *member) health(asked map[string]provider.Health) provider.Health {
	switch {
	case m.phase() != phaseBorn || m.neverRan():
		return ""
	case m.machineIs(provider.StateStopped) || m.machineIs(provider.StateFailed):
		return provider.Unhealthy
	case !m.machineIs(provider.StateRunning):
		return ""
	case m.FailsHook || asked != nil:
		return asked[m.Name] // Only the hook can take back what it has said.
	}
	return provider.Healthy
}

// reviewHealth notes since when each member has been unhealthy, and returns
// those that have been so for long enough, and are known to be so still.
func (d *draft) reviewHealth(asked map[string]provider.Health) (due []*member) {
	wasPaused := d.repairIsPaused()
	for _, m := range d.members {
		health := provider.Healthy
		if d.Spec.Repair != nil {
			health = m.health(asked)
		}
		switch health {
		case provider.Healthy:
			m.UnhealthySince = 0
			m.FailsHook = false
			m.RepairSuccessor = false
		case provider.Unhealthy:
			m.UnhealthySince = cmp.Or(m.UnhealthySince.corrected(), now())
			m.FailsHook = m.machineIs(provider.StateRunning)
			if m.UnhealthySince.age() >= time.Duration(d.Spec.Repair.After) {
				m.RepairSuccessor = false // It has had its time.
				due = append(due, m)
			}
		}
	}
	if !wasPaused && d.repairIsPaused() {
		d.announce(provider.EventRepairPaused, "more than a third of the members are unhealthy")
	}
	return due
}

// repair marks for removal those that are due, as far as the limits allow. Their places stay.
func (d *draft) repair(due []*member) {
	if len(due) == 0 || d.repairIsPaused() {
		return
	}
	room := max(cmp.Or(d.Spec.Repair.MaxAtOnce, 1)-d.repairsUnderWay(), 0)
	for _, m := range due[:min(room, len(due))] {
		m.Leaving = true
		m.KeepsPlace = true
		d.announce(provider.EventRepairing, "member %q has been %s for %v", m.Name, m.ailment(), m.UnhealthySince.age().Round(time.Second))
	}
}

func (m *member) ailment() string {
	if m.FailsHook {
		return "unhealthy"
	}
	return strings.ToLower(string(m.machine.Status.State))
}

func (d *draft) repairIsPaused() bool { return d.Spec.Repair != nil && repairPaused(d.group().Members) }

// repairsUnderWay counts the places whose old member has yet to go, or whose new one has yet to be healthy.
func (d *draft) repairsUnderWay() int {
	var going, coming int
	vacant := d.Sizes.Total()
	for _, m := range d.members {
		if m.underRepair() {
			going++
		}
		if !m.stays() {
			continue
		}
		vacant--
		if m.RepairSuccessor {
			coming++
		}
	}
	return max(going, coming+min(going, vacant))
}

func (m *member) underRepair() bool { return m.Leaving && m.KeepsPlace && m.UnhealthySince != 0 }

// markRepairSuccessors takes the members that are added during a repair for its successors.
// The repair lasts until they are healthy, so that a stockout or a bad image does not eat the group.
func (d *draft) markRepairSuccessors(added []*member) {
	repairing := slices.ContainsFunc(d.members, (*member).underRepair)
	for _, m := range added {
		m.RepairSuccessor = repairing
	}
}

// repairPaused reports that so many members are unhealthy that the cause is probably not theirs.
func repairPaused(members []provider.Member) bool {
	var staying, unhealthy int
	for i := range members {
		if members[i].Leaving {
			continue
		}
		staying++
		if !members[i].UnhealthySince.IsZero() {
			unhealthy++
		}
	}
	return unhealthy > 1 && 3*unhealthy > staying
}
