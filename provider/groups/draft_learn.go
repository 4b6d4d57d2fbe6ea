package groups

import (
	"maps"
	"slices"

	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// learn notes the machines that the record does not know yet, and takes strays in.
func (d *draft) learn() {
	d.Claim.At = d.Claim.At.corrected()
	var strays []*member
	for _, m := range d.members {
		d.learnMachine(m)
		if m.stray && !m.Leaving && !m.machineIs(provider.StateDeleting) {
			strays = append(strays, m)
		}
	}
	for _, m := range strays {
		d.takeIn(m)
	}
}

func (d *draft) learnMachine(m *member) {
	switch {
	case m.hidden:
		m.Attempt.At = m.Attempt.At.corrected()
	case m.machine == nil && m.Discard:
		d.Gone = append(d.Gone, newTombstone("", m.ProviderID))
		m.ProviderID = ""
		m.Attempt = m.Attempt.next()
		m.Discard = false
	case m.machine == nil:
	case m.machine.Status.ProviderID != m.ProviderID:
		m.ProviderID = m.machine.Status.ProviderID
		m.Attempt = attempt{Number: m.Attempt.Number, At: now()}
		m.forgetFailure()
	case !m.machineIs(provider.StateFailed) && !m.machineIs(provider.StateDeleting):
		m.forgetFailure()
	}
}

func (m *member) forgetFailure() {
	m.Discard = false
	m.failure = nil
	m.refusal = nil
}

// takeIn gives a stray the place of a member that has no machine. Failing that, one
// whose place the record has forgotten gets a new one. One that was lost gets none:
// the group is then too large, and its newest member goes.
func (d *draft) takeIn(stray *member) {
	if d.cloudChoosesZones() {
		stray.Zone = ""
	}
	wasLost := slices.ContainsFunc(d.Lost, func(t tombstone) bool { return t.Name == stray.Name })
	if wasLost {
		d.Lost = slices.DeleteFunc(slices.Clone(d.Lost), func(t tombstone) bool { return t.Name == stray.Name })
		d.placeByAge(stray)
	}

	i := slices.IndexFunc(d.members, func(m *member) bool {
		return m.Zone == stray.Zone && m.machine == nil && m.ProviderID == "" && !m.Leaving
	})
	switch {
	case i >= 0:
		d.members[i].Leaving = true
	case !wasLost:
		zones := slices.Collect(maps.Keys(d.Sizes))
		d.Sizes[stray.Zone]++
		d.Sizes = roster.Rezone(d.Sizes, zones)
	}
}

// placeByAge moves a member in front of the first one that is younger.
func (d *draft) placeByAge(old *member) {
	d.members = slices.DeleteFunc(d.members, func(m *member) bool { return m == old })
	i := slices.IndexFunc(d.members, func(m *member) bool { return m.machine == nil || eldestFirst(old.machine, m.machine) < 0 })
	if i < 0 {
		i = len(d.members)
	}
	d.members = slices.Insert(d.members, i, old)
}

// learnLocation has a record of release 1 note where it belongs, once one of its machines has been seen here.
func (d *draft) learnLocation(here location, adopt bool) error {
	if d.Location != (location{}) || here == (location{}) {
		return nil
	}
	count := map[phase]int{}
	for _, m := range d.members {
		count[m.phase()]++
	}
	switch {
	case adopt:
		d.Location = here
	case count[phaseBorn] == 0 && count[phaseLost] > 1:
		return provider.Errorf(provider.ErrConflict, "none of its %d machines is in %v, and its record does not say where it was made: "+
			"check the credentials, and if the machines have really gone, ensure it with the option Adopt", count[phaseLost], here)
	case count[phaseBorn] > 0 && len(d.Lost) == 0:
		// After a loss, the machines that are seen may be successors made in the wrong project.
		d.Location = here
	}
	return nil
}

// giveUpDeleted gives up the members whose machines someone else is deleting. Their places stay.
func (d *draft) giveUpDeleted() {
	for _, m := range d.members {
		if m.deletedBySomeoneElse() {
			m.Leaving = true
			m.KeepsPlace = true
		}
	}
}
