package groups

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/readlag"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	suffixLength = 5
	// suffixLetters have no vowel, so that no suffix is a word.
	suffixLetters = "bcdfghjklmnpqrstvwxz2456789"
	// maxMessage bounds a recorded failure, in bytes.
	maxMessage = 500
	// A machine that is lost within infancy of first being due to show probably never ran.
	// After maxVanished such rounds in a row, the next machines wait out a back-off.
	infancy     = 5 * time.Minute
	maxVanished = 2
)

// failureBackOff spaces the attempts of members that did not get a machine.
var failureBackOff = retry.Backoff{Initial: 15 * time.Second, Cap: 5 * time.Minute}

// draft is the record that a goal makes of a view. Its methods decide, and make no request.
type draft struct {
	// record has no Members or Failures until it is sealed.
	*record
	members []*member
	hash    string
	lag     readlag.Window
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
	d.hash = d.templateHash()
	members := slices.Clone(v.members)
	d.members = make([]*member, len(members))
	for i := range members {
		d.members[i] = &members[i]
	}
	return d
}

// group returns the members that count, for roster. They are valid until the next call.
func (d *draft) group() roster.Group {
	g := roster.Group{Sizes: d.Sizes, Members: slices.Grow(d.described[:0], len(d.members)+1), Rolls: true, Named: map[string]bool{}}
	for _, m := range d.members {
		if m.gone() {
			continue
		}
		g.Members = append(g.Members, d.describe(m, d.hash))
		if m.Replace {
			g.Named[m.Name] = true
		}
	}
	d.described = g.Members
	return g
}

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

// writeOff gives up the members whose machines someone else is deleting. Their places stay.
func (d *draft) writeOff() {
	for _, m := range d.members {
		if m.deletedBySomeoneElse() {
			m.Leaving = true
			m.KeepsPlace = true
		}
	}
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

// replace marks members for replacement. It reports whether that changed anything.
func (d *draft) replace(members []*member) (changed bool) {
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
	if hash := d.templateHash(); hash != d.hash {
		d.hash = hash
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
	total := r.Size
	if r.Zone != "" {
		total += d.Sizes.Total() - d.Sizes[r.Zone]
	}
	if total > MaxSize {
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
	moves := roster.Next(d.group(), d.Spec.Rollout, ready)
	for _, m := range d.named(moves.Remove) {
		m.KeepsPlace = d.describe(m, d.hash).Replacing
		m.Leaving = true
	}
	if len(moves.Add) == 0 {
		return
	}
	d.noteVanished(d.add(moves.Add))
}

// noteVanished has new members wait if their predecessors keep vanishing. A create
// that fails through its operation looks so to every process but the one that sent it.
func (d *draft) noteVanished(added []*member) {
	lostYoung := func(m *member) bool {
		return m.phase() == phaseLost && m.Attempt.At.age() < time.Duration(d.lag)+infancy
	}
	if !slices.ContainsFunc(d.members, lostYoung) {
		return
	}
	d.Vanished++
	if d.Vanished <= maxVanished {
		return
	}
	for _, m := range added {
		d.fail(m, provider.Errorf(provider.ErrFailed, "machines have vanished soon after their creation %d times in a row", d.Vanished))
	}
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

// retryDue reports that the back-off has passed, or is longer than any that a right clock can have set.
func (d *draft) retryDue() bool {
	wait := time.Until(d.RetryAt)
	return wait <= 0 || wait > failureBackOff.Cap+clockSlack
}

func (d *draft) resetBackOff() {
	d.Attempts = 0
	d.Vanished = 0
	d.RetryAt = time.Time{}
}

// reviewFailures starts another attempt for the failed members if their
// back-off has passed, and records new failures. So each failure is reported
// for a whole back-off, however late it is first seen.
func (d *draft) reviewFailures() {
	due := d.retryDue()
	for _, m := range d.members {
		if m.failure != nil && (due || m.Leaving) {
			m.failure = nil
			m.Discard = m.machine != nil && !m.Leaving
		}
	}
	settled := true
	for _, m := range d.members {
		if m.Leaving || m.gone() {
			continue
		}
		if m.refusal != nil || (m.phase() == phaseBorn && m.neverRan()) {
			d.fail(m, d.describe(m, d.hash).Error)
		}
		if m.phase() != phaseBorn || m.machineIs(provider.StatePending) {
			settled = false
		}
	}
	if settled {
		d.resetBackOff()
	}
}

// fail records why a member did not get a machine. The first failure of a round sets the back-off.
func (d *draft) fail(m *member, e *provider.Error) {
	if d.retryDue() {
		d.Attempts++
		d.RetryAt = time.Now().Add(failureBackOff.Delay(d.Attempts, nil)).UTC().Round(time.Second)
	}
	message := d.Spec.Template.UserData.Redact(e.Message)
	message = strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
	m.refusal = nil
	m.failure = &failure{Code: e.Code, Field: e.Field, Message: message}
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
