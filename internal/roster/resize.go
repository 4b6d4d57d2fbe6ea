package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/provider"
)

// Rezone returns sizes for the given zones with the same total. The zones that
// stay keep their members, and the shares of the others go to the smallest.
func Rezone(sizes Sizes, zones []string) Sizes {
	if len(zones) == 0 {
		zones = []string{""}
	}
	next := Sizes{}
	for _, zone := range zones {
		next[zone] = sizes[zone]
	}
	next.grow(sizes.Total() - next.Total())
	return next
}

// Rezone is [Rezone] for a group that has members. A zone that returns before
// it has been emptied takes back the places that no machine holds elsewhere.
func (g Group) Rezone(zones []string) Sizes {
	sizes := Rezone(g.Sizes, zones)
	held := map[string]int{}
	for _, m := range g.Members {
		if !m.Leaving && !expendable(m) {
			held[m.Zone]++
		}
	}
	for _, zone := range zones {
		if _, stayed := g.Sizes[zone]; stayed {
			continue
		}
		for _, other := range zones {
			if n := min(held[zone]-sizes[zone], sizes[other]-held[other]); n > 0 {
				sizes[zone] += n
				sizes[other] -= n
			}
		}
	}
	return sizes
}

func (s Sizes) grow(n int) {
	zones := slices.Sorted(maps.Keys(s))
	for range n {
		s[slices.MinFunc(zones, func(a, b string) int { return cmp.Compare(s[a], s[b]) })]++
	}
}

// Resize returns the new sizes, and the IDs of the members that must go for
// them. Growth goes to the smallest zones and removes nobody. A shrink takes
// unborn and failed members, then outdated ones, then those that are not
// running, and among equals the newest in the largest zone. If the group Rolls,
// it leaves to [Next] the old members that the new size may yet need, since it
// cannot tell whether their successors are ready.
func Resize(g Group, r provider.Resize) (Sizes, []string, error) {
	sizes := maps.Clone(g.Sizes)
	zones := slices.Sorted(maps.Keys(sizes))
	excess := sizes.Total() - r.Size
	if r.Zone != "" {
		zones = []string{r.Zone}
		excess = sizes[r.Zone] - r.Size
	}
	switch {
	case excess <= 0 && r.Zone != "":
		sizes[r.Zone] = r.Size
		return sizes, nil, nil
	case excess <= 0:
		sizes.grow(-excess)
		return sizes, nil, nil
	}

	s := newShrink(g, sizes, sizes.Total()-excess, r.KeepRunning)
	for range excess {
		zones = slices.DeleteFunc(zones, func(zone string) bool { return sizes[zone] <= s.kept[zone] })
		// The total also counts the members of zones that are being given up.
		if len(zones) == 0 || s.kept.Total() > s.total {
			return nil, nil, provider.Errorf(provider.ErrConflict, "size %d would delete a running member", r.Size)
		}
		s.giveUpPlace(s.cheapest(zones))
	}
	return sizes, s.victims, nil
}

// shrink takes places from a group's zones, one at a time.
type shrink struct {
	// sizes goes down as places are given up, until it adds up to total.
	sizes Sizes
	total int
	// candidates are each zone's members that may go, in the order in which they do.
	candidates map[string][]provider.Member
	// kept counts each zone's members that must stay.
	kept Sizes
	// rolls is [Group.Rolls], and old counts the remaining members for which awaitsSuccessor is true.
	rolls bool
	old   int
	// victims are the IDs of the members to remove.
	victims []string
}

func newShrink(g Group, sizes Sizes, total int, keepRunning bool) *shrink {
	s := &shrink{sizes: sizes, total: total, candidates: map[string][]provider.Member{}, kept: Sizes{}, rolls: g.Rolls}
	for _, m := range slices.Backward(g.Members) {
		switch {
		case m.Leaving:
			continue
		case keepRunning && !expendable(m) && m.State != provider.StateFailed:
			s.kept[m.Zone]++
		default:
			s.candidates[m.Zone] = append(s.candidates[m.Zone], m)
		}
		if s.awaitsSuccessor(m) {
			s.old++
		}
	}
	for _, members := range s.candidates {
		slices.SortStableFunc(members, byWorth)
	}
	return s
}

// awaitsSuccessor reports that a member is running, and that a rolling update will replace it.
func (s *shrink) awaitsSuccessor(m provider.Member) bool {
	return s.rolls && m.Replacing && m.State == provider.StateRunning
}

// hasVacancy reports that a zone has a place with no member yet.
func (s *shrink) hasVacancy(zone string) bool {
	return len(s.candidates[zone])+s.kept[zone] < s.sizes[zone]
}

// cheapest returns the zone that loses least by giving up a place, and among equals the largest.
func (s *shrink) cheapest(zones []string) string {
	cost := func(zone string) int {
		if s.hasVacancy(zone) {
			return -1 // Less than any member is worth.
		}
		return worth(s.candidates[zone][0])
	}
	return slices.MinFunc(zones, func(a, b string) int {
		return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(s.sizes[b], s.sizes[a]), cmp.Compare(b, a))
	})
}

// giveUpPlace makes a zone one smaller. Unless it has a vacancy, that costs its first candidate.
func (s *shrink) giveUpPlace(zone string) {
	if !s.hasVacancy(zone) {
		m := s.candidates[zone][0]
		s.candidates[zone] = s.candidates[zone][1:]
		stillNeeded := false
		if s.awaitsSuccessor(m) {
			s.old--
			stillNeeded = s.old < s.total
		}
		if !stillNeeded {
			s.victims = append(s.victims, m.ID)
		}
	}
	s.sizes[zone]--
}

// expendable reports that a member has never run, so that it serves and holds nothing.
func expendable(m provider.Member) bool {
	switch m.State {
	case provider.StateUnborn:
		return true
	case provider.StateFailed:
		return !m.FailedAfterRunning
	case provider.StatePending:
		return len(m.Addresses) == 0
	}
	return false
}

// unavailable reports that a member is known not to serve, and will not by itself.
func unavailable(m provider.Member) bool {
	return m.State == provider.StateStopped || m.State == provider.StateFailed
}

// worth ranks members for a shrink, which takes the lowest first.
func worth(m provider.Member) int {
	switch {
	case m.State == provider.StateUnborn || m.State == provider.StateFailed:
		return 0
	case m.Outdated || m.Replacing:
		return 1
	case m.State != provider.StateRunning:
		return 2
	}
	return 3
}

func byWorth(a, b provider.Member) int { return cmp.Compare(worth(a), worth(b)) }
