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
		zones, excess = []string{r.Zone}, sizes[r.Zone]-r.Size
	}
	switch {
	case excess <= 0 && r.Zone != "":
		sizes[r.Zone] = r.Size
		return sizes, nil, nil
	case excess <= 0:
		sizes.grow(-excess)
		return sizes, nil, nil
	}

	var (
		total        = sizes.Total() - excess
		queues, kept = map[string][]provider.Member{}, Sizes{}
		rolling      = func(m provider.Member) bool { return g.Rolls && m.Replacing && m.State == provider.StateRunning }
		old          int
	)
	for _, m := range slices.Backward(g.Members) {
		switch {
		case m.Leaving:
			continue
		case r.KeepRunning && !expendable(m) && m.State != provider.StateFailed:
			kept[m.Zone]++
		default:
			queues[m.Zone] = append(queues[m.Zone], m)
		}
		if rolling(m) {
			old++
		}
	}
	for _, queue := range queues {
		slices.SortStableFunc(queue, byWorth)
	}
	// A place that has no member yet is the cheapest to give up.
	const vacant = -1
	cost := func(zone string) int {
		if len(queues[zone])+kept[zone] < sizes[zone] {
			return vacant
		}
		return worth(queues[zone][0])
	}

	var victims []string
	for range excess {
		zones = slices.DeleteFunc(zones, func(zone string) bool { return sizes[zone] <= kept[zone] })
		// The total also counts the members of zones that are being given up.
		if len(zones) == 0 || kept.Total() > total {
			return nil, nil, provider.Errorf(provider.ErrConflict, "size %d would delete a running member", r.Size)
		}
		zone := slices.MinFunc(zones, func(a, b string) int {
			return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(sizes[b], sizes[a]), cmp.Compare(b, a))
		})
		if cost(zone) != vacant {
			m := queues[zone][0]
			queues[zone] = queues[zone][1:]
			if rolling(m) {
				old--
			}
			if !rolling(m) || old >= total {
				victims = append(victims, m.ID)
			}
		}
		sizes[zone]--
	}
	return sizes, victims, nil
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
