package groups

// A group with a fallback gives each member a choice before its create is sent,
// and stores that with the claim. When the cloud has no room, the choice rests
// and the member is given the next. A member fails only when every choice that
// is open to it rests. The back-off then applies, and ends the rests.

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

// restFor is how long a choice is not tried after the cloud had no room for it.
const restFor = 5 * time.Minute

// offering is a choice in a zone.
type offering struct {
	// Choice is the choice's template hash, so that reordering the alternatives changes nothing.
	Choice string `json:"choice"`
	Zone   string `json:"zone,omitempty"`
}

func (m *member) offering() offering { return offering{m.Choice, m.Zone} }

// rest keeps members from an offering. One that has ended stays until a member has got a machine there.
type rest struct {
	offering
	Until instant `json:"until"`
	Cause failure `json:"cause"`
}

// covers reports that the rest is about an offering. A quota is the same in every zone.
func (r rest) covers(o offering) bool {
	return r.Choice == o.Choice && (r.Zone == o.Zone || r.Cause.Code == provider.ErrQuotaExceeded)
}

// lasts reports that the rest has not ended, and is no longer than a right clock can have set it.
func (r rest) lasts() bool {
	left := -r.Until.age()
	return left > 0 && left <= restFor+clockSlack
}

// restOf returns the rest that keeps members from an offering, or nil.
func (d *draft) restOf(o offering) *rest {
	i := slices.IndexFunc(d.Rests, func(r rest) bool { return r.covers(o) && r.lasts() })
	if i < 0 {
		return nil
	}
	return &d.Rests[i]
}

// rest keeps members from an offering. It also renews the rests that last, so
// that the last choice is reached however slowly the others fail.
func (d *draft) rest(o offering, cause failure) {
	d.Rests = slices.DeleteFunc(d.Rests, func(r rest) bool { return r.offering == o })
	until := now() + instant(restFor.Milliseconds())
	for i := range d.Rests {
		if d.Rests[i].lasts() {
			d.Rests[i].Until = until
		}
	}
	d.Rests = append(d.Rests, rest{offering: o, Until: until, Cause: cause})
}

// movesOn reports that a failure to get a machine only sends the member to its next choice.
func (d *draft) movesOn(m *member, e *provider.Error) bool {
	hasChoice := d.Spec.Fallback != nil && m.Choice != ""
	return hasChoice && (e.Code.Exhausted() || m.ReturnSuccessor)
}

// recallChoice reads from a machine's marks which choice it was made for, if the record does not say.
func (d *draft) recallChoice(m *member) {
	if d.Spec.Fallback == nil || m.Choice != "" || m.machine == nil {
		return
	}
	if hash := m.machine.Status.Membership.TemplateHash; slices.Contains(d.hashes, hash) {
		m.Choice = hash
	}
}

// moveOn rests a member's choice, and leaves it to choose again once it has no machine.
func (d *draft) moveOn(m *member, cause failure) {
	d.rest(m.offering(), cause)
	m.unchoose()
	m.Discard = m.machine != nil
}

func (m *member) unchoose() {
	m.Choice = ""
	m.IsScout = false
}

// awaitsChoice reports that the member needs a machine, and has not been told which.
func (d *draft) awaitsChoice(m *member) bool {
	return d.Spec.Fallback != nil && m.phase() == phaseUnborn && m.Choice == ""
}

// reviewRests notes what the members that have machines, or have lost them, say about their offerings.
func (d *draft) reviewRests() {
	d.Rests = slices.DeleteFunc(d.Rests, func(r rest) bool { return d.Spec.Fallback == nil || !slices.Contains(d.hashes, r.Choice) })
	for _, m := range d.members {
		switch {
		case m.Choice == "":
		case m.IsScout && m.machineIs(provider.StateRunning):
			m.IsScout = false
			d.Rests = slices.DeleteFunc(d.Rests, func(r rest) bool { return r.covers(m.offering()) && !r.lasts() })
		case m.phase() == phaseLost || m.deletedBySomeoneElse():
			d.restIfReclaimed(m)
			m.unchoose()
		}
	}
}

// restIfReclaimed takes the loss of a spot machine for a sign that there are no more. Since
// that is a guess, it never rests the last choice that is open.
func (d *draft) restIfReclaimed(m *member) {
	i := slices.Index(d.hashes, m.Choice)
	if i < 0 || !d.choices[i].Spot {
		return
	}
	open := func(choice string) bool { return d.restOf(offering{choice, m.Zone}) == nil }
	if slices.ContainsFunc(d.hashes[i+1:], open) {
		d.rest(m.offering(), failure{Code: provider.ErrOutOfCapacity, Message: "a spot machine was taken back"})
	}
}

// offerings returns all that a member may run, best first.
func (d *draft) offerings(m *member) []offering {
	choices := d.hashes
	zones := []string{m.Zone}
	switch {
	case m.ReturnSuccessor:
		choices = choices[:d.choiceOf(d.returning())]
	case d.mayChangeZone(m):
		others := slices.DeleteFunc(slices.Sorted(maps.Keys(d.Sizes)), func(zone string) bool { return zone == m.Zone })
		slices.SortStableFunc(others, func(a, b string) int { return cmp.Compare(d.Sizes[a], d.Sizes[b]) })
		zones = append(zones, others...)
	}

	var all []offering
	for _, choice := range choices {
		for _, zone := range zones {
			all = append(all, offering{choice, zone})
		}
	}
	return all
}

// mayChangeZone reports that a member can take its place to another zone. A caller that sets one zone's size does its own spilling.
func (d *draft) mayChangeZone(m *member) bool {
	pinned := m.Pinned || d.resizedZone != ""
	return d.Spec.Fallback.OtherZones && !pinned && d.Sizes[m.Zone] > 0
}

// firstOpen returns the first of the offerings that does not rest.
func (d *draft) firstOpen(offerings []offering) (offering, bool) {
	i := slices.IndexFunc(offerings, func(o offering) bool { return d.restOf(o) == nil })
	if i < 0 {
		return offering{}, false
	}
	return offerings[i], true
}

// endRests lets a member whose back-off has passed try again, if all that it may run still rests.
func (d *draft) endRests(m *member) {
	offerings := d.offerings(m)
	if _, open := d.firstOpen(offerings); open {
		return
	}
	for i, r := range d.Rests {
		if slices.ContainsFunc(offerings, r.covers) {
			d.Rests[i].Until = now()
		}
	}
}

// choose gives a choice to each member that needs a machine. Where an offering
// is in doubt, one member scouts it, and the others wait to hear how that went.
func (d *draft) choose() {
	for _, m := range d.members {
		stale := !slices.Contains(d.hashes, m.Choice) || d.restOf(m.offering()) != nil
		if stale && m.phase() == phaseUnborn {
			m.unchoose()
		}
	}
	proven, scouted := d.offeringsInUse()
	for _, m := range d.members {
		if !d.awaitsChoice(m) {
			continue
		}
		m.Pinned = m.Pinned || (d.resizedZone != "" && d.resizedZone == m.Zone)
		o, open := d.firstOpen(d.offerings(m))
		switch {
		case !open:
			d.runOut(m)
		case !scouted[o]:
			m.IsScout = d.inDoubt(o, proven[o])
			scouted[o] = m.IsScout
			d.assign(m, o)
		}
	}
}

// offeringsInUse returns those that a member runs, and those that one is scouting.
func (d *draft) offeringsInUse() (proven, scouted map[offering]bool) {
	proven = map[offering]bool{}
	scouted = map[offering]bool{}
	for _, m := range d.members {
		switch {
		case !m.stays():
		case m.machineIs(provider.StateRunning):
			proven[offering{m.machine.Status.Membership.TemplateHash, m.Zone}] = true
		case m.IsScout && (m.machine == nil || m.machineIs(provider.StatePending)):
			scouted[m.offering()] = true
		}
	}
	return proven, scouted
}

// inDoubt reports that an offering has failed before, or is an alternative that no member runs.
func (d *draft) inDoubt(o offering, proven bool) bool {
	hasFailed := slices.ContainsFunc(d.Rests, func(r rest) bool { return r.covers(o) })
	return hasFailed || (!proven && o.Choice != d.hashes[0])
}

// assign gives a member an offering. Its place moves with it.
func (d *draft) assign(m *member, o offering) {
	if o != (offering{d.hashes[0], m.Zone}) {
		d.announce(provider.EventFellBack, "member %q takes %s", m.Name, d.describeOffering(o))
	}
	if o.Zone != m.Zone {
		d.Sizes[m.Zone]--
		d.Sizes[o.Zone]++
	}
	m.Choice = o.Choice
	m.Zone = o.Zone
}

// runOut fails a member for which every offering rests, with the cause of each.
func (d *draft) runOut(m *member) {
	if m.ReturnSuccessor {
		d.abandonReturn()
		return
	}
	var causes []string
	code := provider.ErrQuotaExceeded
	for _, o := range d.offerings(m) {
		r := d.restOf(o)
		if r.Cause.Code != provider.ErrQuotaExceeded {
			code = provider.ErrOutOfCapacity
		}
		cause := fmt.Sprintf("%s: %s", d.describeOffering(r.offering), cmp.Or(r.Cause.Message, string(r.Cause.Code)))
		if !slices.Contains(causes, cause) {
			causes = append(causes, cause)
		}
	}
	d.recordFailure(m, failure{Code: code, Message: "every choice has failed: " + strings.Join(causes, "; ")})
}

// describeOffering reads like "choice 1 (l40, spot) in az2".
func (d *draft) describeOffering(o offering) string {
	i := max(slices.Index(d.hashes, o.Choice), 0)
	kind := d.choices[i].MachineType
	if d.choices[i].Spot {
		kind += ", spot"
	}
	text := fmt.Sprintf("choice %d (%s)", i, kind)
	if o.Zone != "" {
		text += " in " + o.Zone
	}
	return text
}

// resting counts the rests that last.
func (r *record) resting() (n int) {
	for _, rest := range r.Rests {
		if rest.lasts() {
			n++
		}
	}
	return n
}
