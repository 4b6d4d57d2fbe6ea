package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/provider"
)

// Moves are the changes of membership that can be made now.
type Moves struct {
	// Add holds the zone of each new member.
	Add []string
	// Remove holds member IDs. Removing them leaves the sizes as they are.
	Remove []string
}

// Next fills vacant places, trims zones that have too many members, and
// replaces the members that are Replacing within the rollout's limits. ready
// is [provider.NodeGroupGoal.Ready]. Next keeps no state, so a roll resumes
// from any point, and turns back when the old template returns.
func Next(g Group, rollout provider.Rollout, ready map[string]bool) Moves {
	r := newRoll(g, ready)
	r.trim()
	r.retire(rollout.MaxUnavailable)
	r.fill(Surge(rollout))
	return r.moves
}

// roll is a group as the moves decided so far leave it.
type roll struct {
	Group
	ready map[string]bool
	moves Moves

	// old are the members to be replaced, and current the others by zone. Both are oldest first.
	old     []*provider.Member
	current map[string][]*provider.Member
	// staying counts both kinds by zone.
	staying map[string]int
	// machines counts against the size plus the surge. An old machine counts until it has gone.
	machines int
}

func newRoll(g Group, ready map[string]bool) *roll {
	r := &roll{Group: g, ready: ready, current: map[string][]*provider.Member{}, staying: map[string]int{}}
	for i := range g.Members {
		m := &g.Members[i]
		switch {
		case m.Leaving:
			if (m.Outdated || m.Replacing) && m.ProviderID != "" {
				r.machines++
			}
			continue
		case m.Replacing:
			r.old = append(r.old, m)
		default:
			r.current[m.Zone] = append(r.current[m.Zone], m)
		}
		r.staying[m.Zone]++
		r.machines++
	}
	return r
}

func (r *roll) remove(m *provider.Member) {
	r.moves.Remove = append(r.moves.Remove, m.ID)
	r.staying[m.Zone]--
	if m.ProviderID == "" {
		r.machines--
	}
}

// surplus is how many more members a zone has than places.
func (r *roll) surplus(zone string) int { return r.staying[zone] - r.Sizes[zone] }

func (r *roll) unreadyFirst(a, b *provider.Member) int {
	return compareBool(r.ready[a.ID], r.ready[b.ID])
}

// trim removes the members for which their zone has no place: the least worth first, then the newest.
func (r *roll) trim() {
	for _, zone := range slices.Sorted(maps.Keys(r.current)) {
		members := r.current[zone]
		excess := len(members) - r.Sizes[zone]
		// A member that cannot be read may be an old one, whose successor is no excess.
		if excess <= 0 || slices.ContainsFunc(members, func(m *provider.Member) bool { return m.State == provider.StateUnknown }) {
			continue
		}
		slices.Reverse(members)
		slices.SortStableFunc(members, func(a, b *provider.Member) int { return cmp.Or(r.unreadyFirst(a, b), byWorth(*a, *b)) })
		for _, m := range members[:excess] {
			r.remove(m)
		}
		r.current[zone] = members[excess:]
	}
}

// retire removes old members, as long as enough others are available.
func (r *roll) retire(maxUnavailable int) {
	spare := maxUnavailable - r.Sizes.Total()
	for _, members := range r.current {
		for _, m := range members {
			if r.ready[m.ID] {
				spare++
			}
		}
	}
	var waiting []*provider.Member
	for _, m := range r.old {
		if expendable(*m) || (r.Named[m.ID] && unavailable(*m)) {
			r.remove(m)
		} else {
			waiting = append(waiting, m)
			spare++
		}
	}
	if r.ready == nil {
		return
	}
	for ; spare > 0 && len(waiting) > 0; spare-- {
		// Among equals MinFunc takes the first, which is the oldest.
		next := slices.MinFunc(waiting, func(a, b *provider.Member) int {
			return cmp.Or(r.unreadyFirst(a, b), cmp.Compare(r.surplus(b.Zone), r.surplus(a.Zone)))
		})
		r.remove(next)
		waiting = slices.DeleteFunc(waiting, func(m *provider.Member) bool { return m == next })
	}
}

// fill adds members for the vacant places, as far as the surge allows, to the emptiest zone first.
func (r *roll) fill(surge int) {
	zones := slices.Sorted(maps.Keys(r.Sizes))
	added := map[string]int{}
	surge = min(surge, r.machines) // More is of no use, and could overflow.
	for room := r.Sizes.Total() + surge - r.machines; room > 0; room-- {
		zones = slices.DeleteFunc(zones, func(zone string) bool { return len(r.current[zone])+added[zone] >= r.Sizes[zone] })
		if len(zones) == 0 {
			return
		}
		zone := slices.MinFunc(zones, func(a, b string) int { return cmp.Compare(r.surplus(a), r.surplus(b)) })
		r.moves.Add = append(r.moves.Add, zone)
		added[zone]++
		r.staying[zone]++
	}
}

// compareBool puts false before true.
func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
