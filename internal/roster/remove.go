package roster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/provider"
)

// Remove gives up one place for each of the named members, which are to go. It
// returns the new sizes, and the IDs of the other members that lose their places.
// None of those has run.
//
// A member that is being replaced has no place of its own: it waits for one that
// is vacant, or that its successor has taken. If all successors already run,
// the size stays, since shrinking would cost a member that nobody named.
func Remove(g Group, named []string) (Sizes, []string) {
	p := places{sizes: maps.Clone(g.Sizes), taken: map[string]int{}, unstarted: map[string][]string{}}
	isNamed := make(map[string]bool, len(named))
	for _, id := range named {
		isNamed[id] = true
	}
	var (
		vacated  []string
		replaced []provider.Member
	)
	for _, m := range g.Members {
		holdsPlace := !m.Leaving && !m.Replacing
		switch {
		case isNamed[m.ID] && holdsPlace:
			vacated = append(vacated, m.Zone)
		case isNamed[m.ID]:
			replaced = append(replaced, m)
		case holdsPlace:
			p.taken[m.Zone]++
			if expendable(m) {
				p.unstarted[m.Zone] = append(p.unstarted[m.Zone], m.ID)
			}
		}
	}
	for _, zone := range vacated {
		p.giveUpVacant(zone)
	}
	for _, m := range replaced {
		zones := slices.Sorted(maps.Keys(p.sizes))
		// Its own zone first, then the largest.
		slices.SortStableFunc(zones, func(a, b string) int {
			return cmp.Or(compareBool(b == m.Zone, a == m.Zone), cmp.Compare(p.sizes[b], p.sizes[a]))
		})
		if !p.giveUpVacant(zones...) {
			p.giveUpUnstarted(zones)
		}
	}
	return p.sizes, p.victims
}

// places are a group's places while members are being removed.
type places struct {
	sizes Sizes
	// taken counts the places of the members that stay, and unstarted lists those of them that have not run, oldest first.
	taken     map[string]int
	unstarted map[string][]string
	victims   []string
}

// giveUpVacant takes a place that no member holds from the first zone that has one.
func (p *places) giveUpVacant(zones ...string) bool {
	for _, zone := range zones {
		if p.sizes[zone] > p.taken[zone] {
			p.sizes[zone]--
			return true
		}
	}
	return false
}

// giveUpUnstarted takes the place of the newest member that has not run, from the first zone that has one.
func (p *places) giveUpUnstarted(zones []string) {
	for _, zone := range zones {
		ids := p.unstarted[zone]
		if len(ids) == 0 || p.sizes[zone] == 0 {
			continue
		}
		p.victims = append(p.victims, ids[len(ids)-1])
		p.unstarted[zone] = ids[:len(ids)-1]
		p.taken[zone]--
		p.sizes[zone]--
		return
	}
}
