package openstack

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/provider"
)

// edit is one request to Octavia, which takes one at a time for each load balancer.
type edit struct {
	summary string
	method  string
	kind    partKind
	// id is that of the part, and empty to create one. With kindMember it is empty for the batch call.
	id string
	// parent is the pool of a member or a monitor, or the listener of a new pool.
	parent string
	body   object
	// members are the whole of a pool, for the batch call.
	members []member
}

// wish is a goal for the parts of a load balancer, with nothing left to look up.
type wish struct {
	// spec is nil if only the members change.
	spec *provider.LoadBalancerSpec
	// managed says that the members are to be backends, and no others. If not, they are left alone.
	managed  bool
	backends []backend
	// inherited are the members of the load balancer that this one replaces.
	inherited []member
}

// backend is a machine and the address at which the load balancer reaches it.
type backend struct {
	name, ref string
	// address is unset only with keepOnly.
	address  netip.Addr
	subnetID string
	keepOnly bool
	// unreadGroup, if set, makes this stand for whichever members the pool has of that node group.
	unreadGroup string
}

// The health check's timing where the spec gives none, in seconds and probes.
const (
	defaultInterval  = 5
	defaultTimeout   = 3
	defaultThreshold = 3
)

const ovn = "ovn"

func listenerName(protocol provider.Protocol, port int) string {
	return fmt.Sprintf("%s port %d", protocol, port)
}

func removal(kind partKind, id, what string) edit {
	return edit{summary: "delete " + what, method: http.MethodDelete, kind: kind, id: id}
}

// planListeners returns the edits that can be named now toward the spec's listeners, pools and monitors.
// A part that does not exist yet hides the edits of those under it.
func planListeners(b *balancer, g *graph, spec *provider.LoadBalancerSpec) (edits []edit) {
	cidrs := spec.SourceRanges
	if b.Provider == ovn {
		cidrs = nil // Only a range that holds every address gets this far.
	}
	affinity := spec.SessionAffinity
	taken := map[string]bool{}
	for _, want := range spec.Listeners {
		name := listenerName(want.Protocol, want.Port)
		l := g.listener(want.Protocol, want.Port)
		if l == nil {
			body := object{
				"loadbalancer_id": b.ID, "name": fmt.Sprintf("%s-%s-%d", b.Name, want.Protocol, want.Port),
				"protocol": want.Protocol, "protocol_port": want.Port, "tags": tags{}.with(tagOwner, b.Tags.value(tagOwner)),
			}
			if len(cidrs) > 0 {
				body["allowed_cidrs"] = cidrs
			}
			edits = append(edits, edit{summary: "create the listener on " + name, method: http.MethodPost, kind: kindListener, body: body})
			continue
		}
		changed := object{}
		if !sameSet(l.AllowedCIDRs, cidrs) {
			changed["allowed_cidrs"] = append([]string{}, cidrs...)
		}
		if !l.Enabled {
			changed["admin_state_up"] = true
		}
		if taken[l.PoolID] {
			// Each listener has ports of its own, so it needs a pool of its own.
			changed["default_pool_id"] = nil
		}
		if len(changed) > 0 {
			edits = append(edits, edit{summary: "update the listener on " + name, method: http.MethodPut, kind: kindListener, id: l.ID, body: changed})
		}
		switch p := g.pool(l.PoolID); {
		case p == nil:
			if affinity == "" && len(g.pools) > 0 {
				affinity = g.pools[0].affinity()
			}
			edits = append(edits, newPool(b, l, want, affinity))
		case !taken[p.ID]:
			taken[p.ID] = true
			edits = append(edits, planPool(p, name, spec.SessionAffinity)...)
			edits = append(edits, planMonitor(b, p, name, want.HealthCheck)...)
		}
	}
	return edits
}

func portsOf(l provider.Listener) ports {
	if l.HealthCheck == nil || l.HealthCheck.Port == l.BackendPort {
		return ports{backend: l.BackendPort}
	}
	return ports{l.BackendPort, l.HealthCheck.Port}
}

// newPool is made under its listener, which takes only one, so a repeat makes no twin.
func newPool(b *balancer, l *listener, want provider.Listener, affinity provider.SessionAffinity) edit {
	body := object{
		"listener_id": l.ID, "name": l.Name, "protocol": l.Protocol, "lb_algorithm": "ROUND_ROBIN",
		"tags": portsOf(want).tag(tags{}.with(tagOwner, b.Tags.value(tagOwner))),
	}
	if l.Protocol == "TERMINATED_HTTPS" {
		body["protocol"] = "HTTP"
	}
	if b.Provider == ovn {
		body["lb_algorithm"] = "SOURCE_IP_PORT"
	}
	if affinity == provider.SessionAffinityClientIP {
		body["session_persistence"] = object{"type": "SOURCE_IP"}
	}
	return edit{summary: "create the pool for " + listenerName(want.Protocol, want.Port), method: http.MethodPost, kind: kindPool, parent: l.ID, body: body}
}

func planPool(p *pool, name string, affinity provider.SessionAffinity) []edit {
	changed := object{}
	if affinity != "" && affinity != p.affinity() {
		changed["session_persistence"] = nil
		if affinity == provider.SessionAffinityClientIP {
			changed["session_persistence"] = object{"type": "SOURCE_IP"}
		}
	}
	if !p.Enabled {
		changed["admin_state_up"] = true
	}
	if len(changed) == 0 {
		return nil
	}
	return []edit{{summary: "update the pool for " + name, method: http.MethodPut, kind: kindPool, id: p.ID, body: changed}}
}

func seconds(d provider.Duration) int { return int(time.Duration(d) / time.Second) }

func planMonitor(b *balancer, p *pool, name string, want *provider.HealthCheck) []edit {
	m := p.monitor
	what := "the health monitor for " + name
	switch {
	case m == nil && want == nil:
		return nil
	case m != nil && (want == nil || want.Protocol != m.protocol()):
		return []edit{removal(kindMonitor, m.ID, what)}
	}
	have := cmp.Or(m, &monitor{Delay: defaultInterval, Timeout: defaultTimeout, Rise: defaultThreshold, Fall: defaultThreshold})
	next := *have
	next.Delay, next.Timeout = cmp.Or(seconds(want.Interval), have.Delay), cmp.Or(seconds(want.Timeout), have.Timeout)
	switch {
	case want.Interval == 0 && next.Timeout > next.Delay && want.Timeout != 0:
		next.Delay = next.Timeout + 1
	case want.Timeout == 0 && next.Timeout >= next.Delay && next.Delay != have.Delay:
		next.Timeout = max(next.Delay-1, 1)
	}
	if want.Threshold != 0 {
		next.Rise = want.Threshold
		next.Fall = want.Threshold
	}
	body := object{
		"delay": next.Delay, "timeout": next.Timeout, "max_retries": next.Rise, "max_retries_down": next.Fall, "admin_state_up": true,
		"tags": have.Tags.with(tagOwner, b.Tags.value(tagOwner)).with(tagLoadBalancer, b.ID),
	}
	body.setText("url_path", want.Path)
	if m == nil {
		body["pool_id"], body["name"], body["type"] = p.ID, p.Name, want.Protocol
		if want.Protocol == provider.UDP {
			body["type"] = "UDP-CONNECT"
		}
		return []edit{{summary: "create " + what, method: http.MethodPost, kind: kindMonitor, parent: p.ID, body: body}}
	}
	if next.Delay == m.Delay && next.Timeout == m.Timeout && next.Rise == m.Rise && next.Fall == m.Fall &&
		cmp.Or(want.Path, m.Path) == m.Path && m.Enabled && m.Tags.value(tagLoadBalancer) == b.ID {
		return nil
	}
	return []edit{{summary: "update " + what, method: http.MethodPut, kind: kindMonitor, id: m.ID, parent: p.ID, body: body}}
}

// planMembers returns the edits for the members of each pool, and then those that remove what is no longer wanted.
// So a listener on a new port is serving before the one on the old port goes.
func planMembers(g *graph, w *wish) (edits []edit) {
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
		if !slices.EqualFunc(p.members, members, sameMember) {
			edits = append(edits, edit{
				summary: fmt.Sprintf("set the members for %s, %d in all", name, len(members)),
				method:  http.MethodPut, kind: kindMember, parent: p.ID, members: members,
			})
		}
		// After the members: until then the old ports tell which of them to move.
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
	return have.Address == want.Address && have.Port == want.Port && have.CheckPort == want.CheckPort && have.Name == want.Name &&
		have.Weight == want.Weight && have.Backup == want.Backup && have.Enabled == want.Enabled && sameSet(have.Tags, want.Tags) &&
		have.Status != broken
}

// membersFor returns what a pool should hold, in order and once each, as its ports go from had to to.
func (w *wish) membersFor(g *graph, p *pool, had, to ports) (members []member) {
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
			members[i].Port, members[i].CheckPort, members[i].Status = to.backend, to.check, ""
		}
	}
	slices.SortStableFunc(members, compareMembers)
	return slices.CompactFunc(members, func(a, b member) bool { return compareMembers(a, b) == 0 })
}

func (w *wish) backendsFor(p *pool, to ports) (members []member) {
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

// waitingRefs returns the named instances that will be in no pool, and so must be noted on the load balancer.
func (w *wish) waitingRefs(g *graph) (refs []string) {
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
			e.summary, e.method, e.id = "update "+what+" of pool "+batch.parent, http.MethodPut, have[i].ID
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
