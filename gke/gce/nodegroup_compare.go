package gce

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// groupState is what the decisions about a group depend on. Its methods make no request.
type groupState struct {
	// holder is the manager whose record counts, or nil if there is no manager.
	holder *manager
	record groupRecord
	// template is the one that the record names.
	template gcp.Resource
	managers map[string]*manager
	// members are those of all zones, oldest first.
	members []gcp.Member
}

func (s *groupState) inOrder() []*manager {
	return slices.SortedFunc(maps.Values(s.managers), func(a, b *manager) int { return strings.Compare(a.zone(), b.zone()) })
}

// current returns the record with the sizes that hold now, and without the marks that have done their work.
func (s *groupState) current() groupRecord {
	r := s.record.clone()
	for zone, m := range s.managers {
		if r.hasZone(zone) && !r.Pinned {
			r.Sizes[zone] = int(m.TargetSize)
		}
	}
	// going is true for the members whose deletion has begun.
	going := make(map[string]bool, len(s.members))
	for _, m := range s.members {
		going[m.Name] = m.Leaving
	}
	if s.listsMatchTargets() {
		maps.DeleteFunc(r.Leaving, func(name string, _ bool) bool { begun, listed := going[name]; return begun || !listed })
		maps.DeleteFunc(r.Replacing, func(name string, _ bool) bool { _, listed := going[name]; return !listed })
	}
	r.Adopting = slices.DeleteFunc(r.Adopting, func(zone string) bool {
		return s.managers[zone] == nil || s.managers[zone].record.Owner != ""
	})
	return r
}

// listsMatchTargets reports that each manager lists as many members as it should have.
// They differ when a write landed between the two reads, or is yet to show.
func (s *groupState) listsMatchTargets() bool {
	for _, m := range s.managers {
		staying := 0
		for _, member := range m.members {
			if !member.Leaving {
				staying++
			}
		}
		if int64(staying) != m.TargetSize+m.TargetStoppedSize+m.TargetSuspendedSize {
			return false
		}
	}
	return true
}

// classifyMembers returns the members as a record and its template see them.
func (s *groupState) classifyMembers(r groupRecord, template gcp.Resource) []provider.Member {
	members := make([]provider.Member, len(s.members))
	for i, listed := range s.members {
		m := listed.Member
		m.Outdated = listed.Template.Name != template.Name
		m.Leaving = m.Leaving || r.Leaving[m.Name] || r.Deleting
		// A manual rollout spares machines, but not a place that the old template has failed to fill.
		rolls := m.Outdated && (!r.Rollout.Manual || m.State == provider.StateFailed)
		mustGo := r.Replacing[m.Name] || !r.hasZone(m.Zone) || rolls
		m.Replacing = r.Owner != "" && mustGo
		members[i] = m
	}
	return members
}

// groupPlan is the record that a goal leads to, and the next moves toward it.
type groupPlan struct {
	record   groupRecord
	template gcp.Resource
	members  []provider.Member
	// accepted says that the stored record already holds the goal.
	accepted bool
	// named are the members that a goal to remove is about.
	named nameSet
	// add is the number of new members in each zone.
	add map[string]int
}

// plan applies the goal to a record, which for a Spec already has the spec's
// settings and zones, and then decides the moves.
func (s *groupState) plan(r groupRecord, template gcp.Resource, goal provider.NodeGroupGoal) (*groupPlan, error) {
	p := &groupPlan{record: r, template: template, add: map[string]int{}}
	before := s.current()
	noted := true
	var err error
	switch {
	case goal.Spec != nil && goal.Spec.Size != nil:
		err = s.resize(p, provider.Resize{Size: *goal.Spec.Size})
	case goal.Resize != nil:
		err = s.resize(p, *goal.Resize)
	case goal.Remove != nil:
		noted, err = s.noteRemovals(p, goal.Remove)
	case goal.Replace != nil:
		noted, err = s.noteReplacements(p, goal.Replace)
	}
	if err != nil {
		return nil, err
	}
	unchanged := p.record.same(before) && maps.Equal(p.record.Sizes, before.Sizes)
	p.accepted = s.holder != nil && noted && unchanged

	p.members = s.classifyMembers(p.record, template)
	if s.listsMatchTargets() && goal.Remove == nil {
		moves := roster.Next(p.group(), p.record.Rollout, goal.Ready)
		for _, zone := range moves.Add {
			p.add[zone]++
		}
		if p.record.note(&p.record.Leaving, moves.Remove, leavingRoom) < len(moves.Remove) {
			// The new members were counted against the room that all of these would make.
			clear(p.add)
		}
		p.members = s.classifyMembers(p.record, template)
	}
	s.chooseHome(&p.record)
	p.record.Pinned = s.mustPin(p)
	return p, nil
}

// group returns the plan's members for roster.
func (p *groupPlan) group() roster.Group {
	g := roster.Group{Sizes: p.record.Sizes, Members: p.members, Named: map[string]bool{}}
	for _, m := range p.members {
		g.Named[m.ID] = p.record.Replacing[m.Name]
	}
	return g
}

func (s *groupState) resize(p *groupPlan, to provider.Resize) error {
	sizes, victims, err := roster.Resize(roster.Group{Sizes: p.record.Sizes, Members: s.classifyMembers(p.record, p.template)}, to)
	if err != nil {
		return err
	}
	// Victims that the record has no room for are chosen again later, by the same rule.
	p.record.Sizes = sizes
	p.record.note(&p.record.Leaving, victims, leavingRoom)
	return nil
}

// noteRemovals marks members and lowers the size in one change, so a repeat lowers nothing.
func (s *groupState) noteRemovals(p *groupPlan, refs []string) (all bool, err error) {
	named, staying, err := s.resolve(p, refs)
	p.named = named
	group := roster.Group{Sizes: p.record.Sizes, Members: s.classifyMembers(p.record, p.template)}
	noted := p.record.note(&p.record.Leaving, namesOf(staying), leavingRoom)
	var ids []string
	for _, m := range staying[:noted] {
		ids = append(ids, m.ID)
	}
	sizes, placeless := roster.Remove(group, ids)
	p.record.Sizes = sizes
	// Those that the record has no room for are trimmed later.
	p.record.note(&p.record.Leaving, placeless, leavingRoom)
	return noted == len(staying), err
}

func (s *groupState) noteReplacements(p *groupPlan, refs []string) (all bool, err error) {
	_, staying, err := s.resolve(p, refs)
	return p.record.note(&p.record.Replacing, namesOf(staying), replacingRoom) == len(staying), err
}

func namesOf(members []provider.Member) (names []string) {
	for _, m := range members {
		names = append(names, m.Name)
	}
	return names
}

var memberSuffix = regexp.MustCompile(`^-[0-9a-f]{4}-[a-z0-9]{4}$`)

// resolve returns the names of the listed members among refs, and those members
// that are not yet leaving. Nothing remembers the members that have gone, so
// any name of the form that the group gives out counts as one.
func (s *groupState) resolve(p *groupPlan, refs []string) (named nameSet, staying []provider.Member, _ error) {
	all := s.classifyMembers(p.record, p.template)
	position := make(map[string]int, len(all))
	for i, m := range all {
		position[m.Name] = i
	}
	named = nameSet{}
	for _, ref := range refs {
		name := ref
		zone := ""
		if r, err := gcp.ParseProviderID(ref); err == nil {
			name = r.Name
			zone = r.Zone
		}
		i, listed := position[name]
		switch {
		case listed && (zone == "" || zone == all[i].Zone):
			if !named[name] && !all[i].Leaving {
				staying = append(staying, all[i])
			}
			named[name] = true
		case listed || !s.couldHaveNamed(name):
			return nil, nil, provider.Invalid("members", "%q is not a member", ref)
		}
	}
	return named, staying, nil
}

func (s *groupState) couldHaveNamed(name string) bool {
	if rest, ok := strings.CutPrefix(name, s.record.NodeGroup); ok && memberSuffix.MatchString(rest) {
		return true
	}
	return slices.ContainsFunc(s.inOrder(), func(m *manager) bool {
		return len(name) == len(m.BaseInstanceName+"-xxxx") && gcp.Stem(name) == m.BaseInstanceName
	})
}

// chooseHome moves the record's home once its manager has gone or is to go.
func (s *groupState) chooseHome(r *groupRecord) {
	if s.holder == nil {
		r.Home = r.zones()[0]
		return
	}
	if r.hasZone(r.Home) && s.managers[r.Home] != nil {
		return
	}
	r.Home = s.holder.zone()
	for _, zone := range slices.Backward(r.zones()) {
		if s.managers[zone] != nil {
			r.Home = zone
		}
	}
}

// recordManager is the manager that takes the next change of the record. A move is first
// written to the old home, so that all writers contend for one fingerprint.
func (s *groupState) recordManager() *manager {
	if m := s.managers[s.record.Home]; m != nil {
		return m
	}
	return s.holder
}

// mustPin reports whether the managers' targets will differ from the sizes
// once the record is written, which may grow the zone of the manager that takes it.
func (s *groupState) mustPin(p *groupPlan) bool {
	if (s.record.Pinned && !s.listsMatchTargets()) || slices.ContainsFunc(p.members, func(m provider.Member) bool {
		return m.State != provider.StateDeleting && (m.Leaving || m.Replacing)
	}) {
		return true
	}
	for zone, size := range p.record.Sizes {
		m := s.managers[zone]
		target := 0
		if m != nil {
			target = int(m.TargetSize)
		}
		if m == nil || m == s.recordManager() {
			target += p.add[zone]
		}
		if target != size {
			return true
		}
	}
	return false
}

// progress counts the members that are as they should be, and says what is awaited. A
// manager keeps trying to build a member that has failed, and lists no place that is vacant.
func progress(members []provider.Member, size int) (done int, waiting string) {
	p := roster.ProgressOf(members)
	p.Starting = max(p.Starting+p.Failed, size-p.Done)
	return min(p.Done, size), p.Awaited()
}

func (v *groupView) changes(spec provider.NodeGroupSpec, record groupRecord) []provider.FieldChange {
	if v.observed == nil {
		return nil
	}
	have := v.observed.Spec
	spec.Zones = record.zones()
	if spec.Size != nil {
		have.Size = &v.observed.Status.TargetSize
	}
	return provider.Diff(have, spec)
}

// movesNetwork reports that the managers cannot take a template: a managed
// group stays on the network and the subnet that it began with.
func (v *groupView) movesNetwork(next *compute.InstanceProperties) bool {
	if v.inUse == nil || v.inUse.Properties == nil || len(v.inUse.Properties.NetworkInterfaces) == 0 {
		return false
	}
	from := v.inUse.Properties.NetworkInterfaces[0]
	to := next.NetworkInterfaces[0]
	if from.Subnetwork != "" {
		return gcp.Linked(from.Subnetwork) != gcp.Linked(to.Subnetwork)
	}
	// A template of an auto-mode network need name no subnet.
	return gcp.Linked(from.Network) != gcp.Linked(to.Network) || gcp.LastSegment(to.Subnetwork) != gcp.LastSegment(from.Network)
}

// mustPatch reports that a manager must grow, or is not set as the provider set it.
func (v *groupView) mustPatch(m *manager, p *groupPlan) bool {
	otherTemplate := m.template() != p.template || len(m.Versions) > 1
	rollsItself := m.UpdatePolicy != nil && m.UpdatePolicy.Type == "PROACTIVE"
	return p.add[m.zone()] > 0 || otherTemplate || rollsItself
}
