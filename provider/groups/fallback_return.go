package groups

// A return takes one member back to a better choice. It is a roll of that member
// alone, new before old: the old one is Returning, and the new one is its ReturnSuccessor.

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// returning returns the member that is waiting to be replaced by a better choice, or nil.
func (d *draft) returning() *member {
	i := slices.IndexFunc(d.members, func(m *member) bool { return m.Returning && m.stays() })
	if i < 0 {
		return nil
	}
	return d.members[i]
}

// choiceOf returns the position of the choice that a member's machine runs, or 0 if that is not known.
func (d *draft) choiceOf(m *member) int {
	if m == nil {
		return 0
	}
	hash := m.Choice
	if m.machine != nil {
		hash = m.machine.Status.Membership.TemplateHash
	}
	return max(slices.Index(d.hashes, hash), 0)
}

func (d *draft) returnAfter() time.Duration {
	if d.Spec.Fallback == nil {
		return 0
	}
	return time.Duration(d.Spec.Fallback.ReturnAfter)
}

// reviewReturn ends a return that is over, has lost one of its two members, or is overtaken by a roll.
func (d *draft) reviewReturn() {
	old := d.returning()
	hasSuccessor := slices.ContainsFunc(d.members, func(m *member) bool { return m.ReturnSuccessor && m.stays() })
	underWay := old != nil && hasSuccessor && d.returnAfter() > 0
	if underWay && roster.ProgressOf(d.group().Members).Replacing == 1 {
		return
	}
	for _, m := range d.members {
		m.Returning = m.Returning && m.Leaving
		m.ReturnSuccessor = false
	}
}

// abandonReturn gives up the successor, for which the cloud has no room. The old member stays.
func (d *draft) abandonReturn() {
	for _, m := range d.members {
		m.Leaving = m.Leaving || m.ReturnSuccessor
	}
	d.reviewReturn()
}

// beginReturn gives a successor to the first member that is due for a better choice, if the group is at rest.
func (d *draft) beginReturn() {
	if d.returnAfter() == 0 || slices.ContainsFunc(d.members, (*member).gone) {
		return
	}
	if !roster.ProgressOf(d.group().Members).Complete(d.Sizes.Total()) {
		return
	}
	for _, m := range d.members {
		due := m.machineIs(provider.StateRunning) && time.Since(m.machine.Status.CreatedAt) >= d.returnAfter()
		open := func(choice string) bool { return d.restOf(offering{choice, m.Zone}) == nil }
		if due && slices.ContainsFunc(d.hashes[:d.choiceOf(m)], open) {
			m.Returning = true
			d.announce(provider.EventReturning, "trying for a better choice than %d for member %q", d.choiceOf(m), m.Name)
			d.add([]string{m.Zone})[0].ReturnSuccessor = true
			return
		}
	}
}
