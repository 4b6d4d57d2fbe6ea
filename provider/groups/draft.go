package groups

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/muster/muster/internal/readlag"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

const (
	suffixLength = 5
	// suffixLetters have no vowel, so that no suffix is a word.
	suffixLetters = "bcdfghjklmnpqrstvwxz2456789"
)

// draft is the record that a goal makes of a view. Its methods decide, and make no request.
type draft struct {
	// record has no Members or Failures until it is sealed.
	*record
	members []*member
	// choices are the spec's, and hashes their template hashes.
	choices []provider.Template
	hashes  []string
	// resizedZone is the one zone whose size the goal sets, if it does.
	resizedZone string
	lag         readlag.Window
	// events tell of the decisions that a caller did not ask for, once the record is stored.
	events []provider.Event
	// described is the list that group last returned, whose memory it uses again.
	described []provider.Member
}

func (v *view) newDraft(goal provider.NodeGroupGoal) *draft {
	d := &draft{record: &record{Set: goal.Set, Sizes: roster.Sizes{"": 0}, Location: v.location()}, lag: v.lag}
	if v.record != nil {
		d.record = v.record.withoutMembers()
	} else if goal.Spec != nil {
		d.Sizes = roster.Rezone(nil, goal.Spec.Zones)
	}
	d.choices = d.Spec.Choices()
	d.hashes = d.templateHashes()
	members := slices.Clone(v.members)
	d.members = make([]*member, len(members))
	for i := range members {
		d.members[i] = &members[i]
	}
	return d
}

func (d *draft) announce(kind provider.EventKind, format string, args ...any) {
	d.events = append(d.events, provider.Event{Kind: kind, Message: fmt.Sprintf(format, args...)})
}

// group returns the members that count, for roster. They are valid until the next call.
func (d *draft) group() roster.Group {
	g := roster.Group{Sizes: d.Sizes, Members: slices.Grow(d.described[:0], len(d.members)+1), Rolls: true, Named: map[string]bool{}}
	for _, m := range d.members {
		if m.gone() {
			continue
		}
		g.Members = append(g.Members, d.describe(m, d.hashes))
		if m.Replace {
			g.Named[m.Name] = true
		}
	}
	d.described = g.Members
	return g
}

// resolve returns the members that refs name, once each, leaving out those that have gone.
func (d *draft) resolve(refs []string) ([]*member, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	named := make(map[string]*member, len(refs))
	for _, ref := range refs {
		named[ref] = nil
	}
	known := map[string]bool{}
	note := func(ref string, m *member) {
		if _, wanted := named[ref]; wanted {
			named[ref] = m
			known[ref] = true
		}
	}
	for _, t := range slices.Concat(d.Gone, d.Lost) {
		note(t.Name, nil)
		note(t.ProviderID, nil)
	}
	for _, m := range d.members {
		note(m.ProviderID, m)
		if m.machine != nil {
			note(m.machine.Spec.Name, m)
		}
	}
	// A member's own name comes before one that a machine was renamed to.
	for _, m := range d.members {
		note(m.Name, m)
	}

	chosen := map[*member]bool{}
	for _, ref := range refs {
		if !known[ref] {
			return nil, provider.Invalid("members", "%q is not a member", ref)
		}
		chosen[named[ref]] = true
	}
	return slices.DeleteFunc(slices.Clone(d.members), func(m *member) bool { return !chosen[m] }), nil
}

// remove marks members and gives up their places. It reports whether that changed anything.
func (d *draft) remove(members []*member) (changed bool) {
	g := d.group()
	var ids []string
	for _, m := range members {
		if m.Leaving && !m.KeepsPlace {
			continue
		}
		if m.gone() {
			// Like one that is being replaced, it may already have a successor.
			g.Members = append(g.Members, provider.Member{ID: m.Name, Zone: m.Zone, Leaving: true})
		}
		ids = append(ids, m.Name)
	}
	sizes, placeless := roster.Remove(g, ids)
	d.Sizes = sizes
	for _, m := range d.named(slices.Concat(ids, placeless)) {
		m.Leaving = true
		m.KeepsPlace = false
	}
	return len(ids) > 0
}

// markForReplacement flags members to be replaced. It reports whether that changed anything.
func (d *draft) markForReplacement(members []*member) (changed bool) {
	for _, m := range members {
		if !m.Leaving && !m.Replace {
			m.Replace = true
			changed = true
		}
	}
	return changed
}

// respec stores a spec, which has its zones filled in.
func (d *draft) respec(spec provider.NodeGroupSpec) {
	spec.Size = nil
	d.Spec = spec
	d.choices = spec.Choices()
	if hashes := d.templateHashes(); !slices.Equal(hashes, d.hashes) {
		d.hashes = hashes
		d.resetBackOff() // The failures were the old template's.
	}
	if d.cloudChoosesZones() {
		d.pinZones(spec.Zones)
	}
	d.Sizes = d.group().Rezone(spec.Zones)
}

// pinZones keeps the members that the cloud happened to put in one of the zones.
func (d *draft) pinZones(zones []string) {
	for _, m := range d.members {
		if m.machine == nil || m.Leaving || !slices.Contains(zones, m.machine.Status.Zone) {
			continue
		}
		m.Zone = m.machine.Status.Zone
		if d.Sizes[""] > 0 {
			d.Sizes[""]--
			d.Sizes[m.Zone]++
		}
	}
}

func (d *draft) resize(r provider.Resize) error {
	d.resizedZone = r.Zone
	total := r.Size
	if r.Zone != "" {
		total += d.Sizes.Total() - d.Sizes[r.Zone]
	}
	if max(total, r.Size) > MaxSize { // The sum may have overflowed.
		return provider.Invalid("size", "a group holds at most %d members", MaxSize)
	}
	if r.Zone == "" && r.Size == d.Sizes.Total() {
		return nil
	}
	sizes, victims, err := roster.Resize(d.group(), r)
	if err != nil {
		return err
	}
	d.Sizes = sizes
	for _, m := range d.named(victims) {
		m.Leaving = true
	}
	return nil
}

// named returns the members with those IDs.
func (d *draft) named(ids []string) (members []*member) {
	if len(ids) == 0 {
		return nil
	}
	ids = slices.Sorted(slices.Values(ids))
	for _, m := range d.members {
		if _, found := slices.BinarySearch(ids, m.Name); found {
			members = append(members, m)
		}
	}
	return members
}

// move fills vacant places and carries a roll on.
func (d *draft) move(ready map[string]bool) {
	moves := roster.Next(d.group(), d.rollout(), ready)
	for _, m := range d.named(moves.Remove) {
		m.KeepsPlace = d.describe(m, d.hashes).Replacing
		m.Leaving = true
	}
	if len(moves.Add) == 0 {
		return
	}
	added := d.add(moves.Add)
	d.noteVanished(added)
	d.markRepairSuccessors(added)
}

// rollout returns the limits of the roll that is under way. A return never deletes first.
func (d *draft) rollout() provider.Rollout {
	if d.returning() != nil {
		return provider.Rollout{}
	}
	return d.Spec.Rollout
}

// add makes a new member in each of the zones.
func (d *draft) add(zones []string) (added []*member) {
	used := make(map[string]bool, len(d.members)+len(d.Gone))
	for _, m := range d.members {
		used[m.Name] = true
	}
	for _, t := range slices.Concat(d.Gone, d.Lost) {
		used[t.Name] = true
	}
	for _, zone := range zones {
		name := memberName(d.Spec.Name)
		for used[name] {
			name = memberName(d.Spec.Name)
		}
		used[name] = true
		added = append(added, &member{entry: entry{Name: name, Zone: zone}})
	}
	d.members = append(d.members, added...)
	return added
}

func memberName(group string) string {
	suffix := make([]byte, suffixLength)
	for i := range suffix {
		suffix[i] = suffixLetters[rand.IntN(len(suffixLetters))]
	}
	return group + "-" + string(suffix)
}

// bury drops members that have gone, with all their parts.
func (d *draft) bury(gone map[*member]bool) {
	if len(gone) == 0 {
		return
	}
	d.members = slices.DeleteFunc(d.members, func(m *member) bool {
		switch {
		case !gone[m]:
			return false
		case m.phase() == phaseLost:
			d.Lost = append(d.Lost, newTombstone(m.Name, m.ProviderID))
		default:
			d.Gone = append(d.Gone, newTombstone(m.Name, m.ProviderID))
		}
		return true
	})
}

// matches reports that sealing the draft would give a record that says the same as r.
func (d *draft) matches(r *record) bool {
	sameMembers := slices.EqualFunc(d.members, r.Members, func(m *member, e entry) bool {
		if (m.failure != nil) != (e.Failure > 0) || (m.failure != nil && *m.failure != r.Failures[e.Failure-1]) {
			return false
		}
		e.Failure = m.Failure
		return m.entry == e
	})
	if !sameMembers || !slices.Equal(d.Gone, r.Gone) || !slices.Equal(d.Lost, r.Lost) {
		return false
	}
	return sameContent(d.header(), r.header())
}

// seal returns the record that the draft has become.
func (d *draft) seal() *record {
	r := d.withoutMembers()
	r.Members = make([]entry, len(d.members))
	numbers := map[failure]int{}
	for i, m := range d.members {
		r.Members[i] = m.entry
		r.Members[i].Failure = 0
		if m.failure == nil {
			continue
		}
		if numbers[*m.failure] == 0 {
			r.Failures = append(r.Failures, *m.failure)
			numbers[*m.failure] = len(r.Failures)
		}
		r.Members[i].Failure = numbers[*m.failure]
	}
	return r
}
