package openstack

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// partsGoal is a goal for the parts of a load balancer, with nothing left to look up.
type partsGoal struct {
	// spec is nil if only the members change.
	spec *provider.LoadBalancerSpec
	// managed says that the members are to be backends, and no others. If not, they are left alone.
	managed  bool
	backends []backend
	// inherited are the members of the load balancer that this one replaces.
	inherited []member
	// resend holds the pools whose members are to be sent even if they are as wanted.
	resend map[string]bool
}

// backend is a machine and the address at which the load balancer reaches it.
type backend struct {
	name, ref string
	// address is unset only with keepOnly.
	address  netip.Addr
	serverID string
	subnetID string
	keepOnly bool
	// unreadGroup, if set, makes this stand for whichever members the pool has of that node group.
	unreadGroup string
}

// planMembers returns the edits for the members of each pool, and then those that remove what is no longer wanted.
// So a listener on a new port is serving before the one on the old port goes.
func planMembers(g *graph, w *partsGoal) (edits []edit) {
	var removals []edit
	for i := range g.listeners {
		l := &g.listeners[i]
		name := listenerName(l.transport(), l.Port)
		p := g.pool(l.PoolID)
		if l.Port == 0 {
			name = fmt.Sprintf("%q", l.Name) // The status tree has no ports.
		}
		wanted := -1
		if w.spec != nil {
			wanted = slices.IndexFunc(w.spec.Listeners, func(want provider.Listener) bool { return want.Protocol == l.transport() && want.Port == l.Port })
			if wanted < 0 {
				removals = append(removals, removal(kindListener, l.ID, "the listener on "+name))
				continue
			}
		}
		if p == nil {
			continue
		}
		had := p.ports(l.Port)
		to := had
		if wanted >= 0 {
			to = portsOf(w.spec.Listeners[wanted])
		}
		members := w.membersFor(g, p, had, to)
		if w.resend[p.ID] || !slices.EqualFunc(p.members, members, sameMember) {
			edits = append(edits, edit{
				summary: fmt.Sprintf("set the members for %s, %d in all", name, len(members)),
				method:  http.MethodPut, kind: kindMember, parent: p.ID, members: members,
			})
		}
		// The tags change after the members, since the old ports in them identify the members to move.
		if tagged := to.tag(p.Tags); wanted >= 0 && !sameSet(tagged, p.Tags) {
			edits = append(edits, edit{summary: "record the backend ports for " + name, method: http.MethodPut, kind: kindPool, id: p.ID, body: object{"tags": tagged}})
		}
	}
	for _, p := range g.pools {
		if w.spec != nil && len(p.Listeners) == 0 {
			removals = append(removals, removal(kindPool, p.ID, fmt.Sprintf("pool %q, which no listener uses", p.Name)))
		}
	}
	return append(edits, removals...)
}

// sameMember compares a member with what it should be. One in ERROR is sent again, which makes Octavia try again.
func sameMember(have, want member) bool {
	sameTarget := have.Address == want.Address && have.Port == want.Port && have.CheckPort == want.CheckPort
	sameTraffic := have.Weight == want.Weight && have.Backup == want.Backup && have.Enabled == want.Enabled
	sameIdentity := have.Name == want.Name && sameSet(have.Tags, want.Tags)
	if have.Status == errored {
		return false
	}
	return sameTarget && sameTraffic && sameIdentity
}

// membersFor returns the members that a pool should hold, sorted and without duplicates. had and to
// are its old and new ports. If the goal leaves the members alone, they only move to the new ports,
// and an empty pool gets those of the other pools and of the load balancer that was replaced.
func (w *partsGoal) membersFor(g *graph, p *pool, had, to ports) (members []member) {
	switch {
	case w.managed:
		members = w.backendsFor(p, to)
	case len(p.members) > 0:
		for _, m := range p.members {
			if m.Port == had.backend && m.CheckPort == had.check {
				m.Port = to.backend
				m.CheckPort = to.check
			}
			members = append(members, m)
		}
	default:
		members = slices.Clone(w.inherited)
		for _, other := range g.pools {
			members = append(members, other.members...)
		}
		for i := range members {
			members[i].Port = to.backend
			members[i].CheckPort = to.check
			members[i].Status = ""
		}
	}
	slices.SortStableFunc(members, compareMembers)
	return slices.CompactFunc(members, func(a, b member) bool { return compareMembers(a, b) == 0 })
}

func (w *partsGoal) backendsFor(p *pool, to ports) (members []member) {
	had := indexMembers(p.members)
	for _, b := range w.backends {
		if b.unreadGroup != "" {
			members = append(members, membersOfGroup(p, b.unreadGroup, to)...)
			continue
		}
		old, present := had.find(b)
		if b.keepOnly && !present {
			continue
		}
		m := member{Address: cmp.Or(b.address, old.Address), Port: to.backend, CheckPort: to.check, Weight: 1, SubnetID: b.subnetID}
		m.Name = cmp.Or(b.name, old.Name)
		m.Enabled = true
		if b.ref != "" || len(old.Tags) > 0 {
			m.Tags = old.Tags.with(tagInstance, b.ref)
		}
		if old.Port == m.Port {
			m.SubnetID = cmp.Or(old.SubnetID, m.SubnetID) // It cannot change.
		}
		members = append(members, m)
	}
	return members
}

// memberIndex finds the member that a pool already has for a backend.
type memberIndex struct {
	byAddress     map[netip.Addr]member
	byName, byRef map[string]member
}

func indexMembers(members []member) memberIndex {
	index := memberIndex{byAddress: map[netip.Addr]member{}, byName: map[string]member{}, byRef: map[string]member{}}
	for _, m := range members {
		index.byAddress[m.Address] = m
		index.byName[m.Name] = m
		index.byRef[m.Tags.value(tagInstance)] = m
	}
	return index
}

// find goes by the backend's address, or by whatever is known of one that could not be read.
func (index memberIndex) find(b backend) (m member, present bool) {
	switch {
	case b.address.IsValid():
		m, present = index.byAddress[b.address]
	case b.name != "":
		m, present = index.byName[b.name]
	default:
		m, present = index.byRef[b.ref]
	}
	return m, present
}

// membersOfGroup returns those of a pool's members whose names are of the kind that the group gives out.
func membersOfGroup(p *pool, group string, to ports) (members []member) {
	for _, m := range p.members {
		if suffix, ok := strings.CutPrefix(m.Name, group+"-"); ok && !strings.Contains(suffix, "-") && m.Tags.value(tagInstance) == "" {
			m.Port = to.backend
			m.CheckPort = to.check
			members = append(members, m)
		}
	}
	return members
}

// waitingRefs returns the named instances that will be in no pool, and so must be recorded on the load balancer.
func (w *partsGoal) waitingRefs(g *graph) (refs []string) {
	placed := map[string]bool{}
	for _, l := range g.listeners {
		if p := g.pool(l.PoolID); p != nil {
			for _, m := range w.backendsFor(p, ports{}) {
				placed[m.Tags.value(tagInstance)] = true
			}
		}
	}
	for _, b := range w.backends {
		if b.ref != "" && !placed[b.ref] {
			refs = append(refs, b.ref)
		}
	}
	return refs
}

// body returns every field that has a default, since the batch call resets those that are left out.
func (m member) body() object {
	body := object{
		"name": m.Name, "address": m.Address, "protocol_port": m.Port, "monitor_port": nil,
		"weight": m.Weight, "backup": m.Backup, "admin_state_up": m.Enabled,
	}
	if m.Tags != nil {
		body["tags"] = m.Tags
	}
	if m.CheckPort != 0 {
		body["monitor_port"] = m.CheckPort
	}
	body.setText("subnet_id", m.SubnetID)
	return body
}

// firstOfBatch returns the first of the single edits that together do what a batch call would. It adds before it removes.
func firstOfBatch(batch edit, have []member) edit {
	for _, want := range batch.members {
		e := edit{kind: kindMember, parent: batch.parent, body: want.body()}
		what := "member " + netip.AddrPortFrom(want.Address, uint16(want.Port)).String()
		switch i, present := slices.BinarySearchFunc(have, want, compareMembers); {
		case !present:
			e.summary = "add " + what + " to pool " + batch.parent
			e.method = http.MethodPost
			return e
		case !sameMember(have[i], want):
			e.summary = "update " + what + " of pool " + batch.parent
			e.method = http.MethodPut
			e.id = have[i].ID
			for _, fixed := range []string{"address", "protocol_port", "subnet_id"} {
				delete(e.body, fixed)
			}
			return e
		}
	}
	for _, m := range have {
		if _, wanted := slices.BinarySearchFunc(batch.members, m, compareMembers); !wanted {
			e := removal(kindMember, m.ID, "member "+m.ID)
			e.parent = batch.parent
			return e
		}
	}
	return batch
}
