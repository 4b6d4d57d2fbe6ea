// This file keeps the security group of a load balancer with OpenFirewall in step with its backends.
//
// The group opens before the members change, and narrows after. It narrows late, since taking a
// rule or the group away cuts the connections that are open: a node group's machine keeps it until
// it is deleted, and any other port, or a rule, for the load balancer's Drain.

package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// firewallState is a load balancer's security group, and what it should be.
type firewallState struct {
	// groups holds the group, if there is one, and then its twins. ports are those that have the first.
	groups []firewall
	ports  []port
	// backends are the machines that must have it, and openings the rules that it must hold.
	backends []backend
	openings []opening
	// hasSpec is false if only the backends change. The group is then neither made, nor are its rules narrowed.
	hasSpec bool
}

// admit reads the security group, and names the writes that must come before the backends join. The state is nil
// without OpenFirewall, and while the call reuses backends that it has already found admitted.
func (v *balancerView) admit(ctx context.Context, w *partsGoal) (*firewallState, [][]provider.Write, error) {
	known := w.managed && v.lastBackends.admitted
	if known || !v.balancer.Tags.flag(tagOpenFirewall) {
		return nil, nil, nil
	}
	f, err := v.readFirewall(ctx, w)
	if err != nil {
		return nil, nil, err
	}
	stages, err := v.widenFirewall(ctx, f)
	if w.managed {
		v.lastBackends.admitted = err == nil && len(stages) == 0
	}
	return f, stages, err
}

func (v *balancerView) readFirewall(ctx context.Context, w *partsGoal) (*firewallState, error) {
	f := &firewallState{backends: w.reached(v.graph), hasSpec: w.spec != nil}
	sources, err := v.resolver.sourcesOf(ctx, v.balancer, f.backends)
	if err != nil {
		return nil, err
	}
	f.openings = openingsFor(cmp.Or(w.spec, &v.observed.Spec).Listeners, sources)
	if f.groups, err = v.firewallsHeldBy(ctx, v.holder); err != nil || len(f.groups) == 0 {
		return f, err
	}
	f.ports, err = v.portsBehind(ctx, f.groups[0])
	return f, err
}

// reached returns the backends that the load balancer sends to, or soon will. If the
// goal leaves them alone, they are known only by their members' addresses.
func (w *partsGoal) reached(g *graph) (backends []backend) {
	if w.managed {
		return w.backends
	}
	members := slices.Concat(w.inherited, g.members())
	slices.SortStableFunc(members, compareMembers)
	for _, m := range slices.CompactFunc(members, func(a, b member) bool { return a.Address == b.Address }) {
		backends = append(backends, backend{address: m.Address, subnetID: m.SubnetID})
	}
	return backends
}

// sourcesOf returns where the packets that reach the backends come from. OVN keeps the client's
// address. Amphora is a proxy, with a port on the VIP's subnet and on each that a member names.
func (r *resolver) sourcesOf(ctx context.Context, b *balancer, backends []backend) (sources []netip.Prefix, err error) {
	if b.Provider == ovn {
		return []netip.Prefix{everyone(b.VIP.Is6())}, nil
	}
	usual := cmp.Or(b.Tags.value(tagMemberSubnet), b.SubnetID)
	var subnets []string
	if len(backends) == 0 {
		subnets = append(subnets, usual)
	}
	for _, be := range backends {
		subnets = append(subnets, cmp.Or(be.subnetID, usual))
	}
	slices.Sort(subnets)
	for _, ref := range slices.Compact(subnets) {
		external := ref == b.SubnetID && b.Tags.flag(tagExternalVIP)
		s, err := r.subnet(ctx, string(provider.FieldOpenFirewall), ref)
		switch {
		case external && errors.Is(err, provider.ErrInvalid):
			// The external subnet is hidden, and stands only for backends whose own is not known.
		case err != nil:
			return nil, err
		default:
			sources = append(sources, s.CIDR)
		}
	}
	return sources, nil
}

// openingsFor returns one for each source and each port that is served or probed.
func openingsFor(listeners []provider.Listener, sources []netip.Prefix) (openings []opening) {
	add := func(protocol provider.Protocol, port int) {
		for _, from := range sources {
			if o := (opening{protocol, port, from}); !slices.Contains(openings, o) {
				openings = append(openings, o)
			}
		}
	}
	for _, l := range listeners {
		add(l.Protocol, l.BackendPort)
		switch h := l.HealthCheck; {
		case h == nil:
		case h.Protocol == provider.UDP:
			add(provider.UDP, h.Port)
		default:
			add(provider.TCP, h.Port)
		}
	}
	return openings
}

// isOf reports that the port is the one at which the backend is reached.
func (p port) isOf(b backend) bool {
	sameServer := b.serverID == "" || b.serverID == p.DeviceID
	return sameServer && p.subnetAt(b.address) != ""
}

// widenFirewall names the writes that make the group, give it its rules, and then put it on the backends' ports.
func (v *balancerView) widenFirewall(ctx context.Context, f *firewallState) ([][]provider.Write, error) {
	switch {
	case len(f.groups) == 0 && f.hasSpec:
		return driverkit.Together(v.createFirewall(v.holder)), nil
	case len(f.groups) == 0:
		return nil, nil
	}
	group := f.groups[0]
	var rules, attachments []provider.Write
	for _, r := range group.Rules {
		// Neutron gives a new group rules that let everything out, which the backends' own groups may not.
		if r.Direction == "egress" {
			rules = append(rules, v.deleteRule(r))
		}
	}
	if missing := slices.DeleteFunc(slices.Clone(f.openings), group.has); len(missing) > 0 {
		rules = append(rules, v.addRules(group, missing))
	}
	ports, err := v.portsWithout(ctx, f)
	for _, p := range ports {
		attachments = append(attachments, v.attachFirewall(group, p))
	}
	return driverkit.InOrder(rules, attachments), err
}

// portsWithout returns the backends' ports that lack the group. Those without port security need none, and take none.
func (v *balancerView) portsWithout(ctx context.Context, f *firewallState) (ports []port, err error) {
	var (
		lacking   []backend
		addresses []netip.Addr
	)
	have := portsByAddress(f.ports)
	for _, b := range f.backends {
		if b.address.IsValid() && !slices.ContainsFunc(have[b.address], func(p port) bool { return p.isOf(b) }) {
			lacking = append(lacking, b)
			addresses = append(addresses, b.address)
		}
	}
	found, err := v.portsAt(ctx, addresses)
	for _, b := range lacking {
		p := choosePort(found[b.address], b, cmp.Or(b.subnetID, v.balancer.SubnetID))
		if p == nil || (p.Secured != nil && !*p.Secured) {
			continue
		}
		if !slices.Contains(p.SecurityGroups, f.groups[0].ID) {
			ports = append(ports, *p)
		}
	}
	return ports, err
}

// choosePort returns the server's port that a backend's address stands for, or nil if that is
// in doubt. Where networks overlap and the server is unknown, it is the one in the likely subnet.
func choosePort(candidates []port, b backend, likelySubnet string) *port {
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(p port) bool {
		return !p.isOf(b) || !strings.HasPrefix(p.DeviceOwner, "compute:")
	})
	// If only its subnet is known, its server may have gone, and a port in another subnet is another server's.
	anySubnet := b.serverID != "" || b.subnetID == ""
	for i, p := range candidates {
		if (anySubnet && len(candidates) == 1) || p.subnetAt(b.address) == likelySubnet {
			return &candidates[i]
		}
	}
	return nil
}

// narrowFirewall names the step that takes away what the members no longer need. f may be nil.
func (v *balancerView) narrowFirewall(ctx context.Context, f *firewallState) (provider.Step, error) {
	if f == nil || len(f.groups) == 0 {
		return provider.Step{}, nil
	}
	if len(f.groups) > 1 {
		stages, err := v.removeFirewall(ctx, f.groups[1])
		return provider.Step{Writes: stages}, err
	}
	group := f.groups[0]
	ports, err := v.formerPorts(ctx, f)
	if err != nil {
		return provider.Step{}, err
	}
	removals := map[string]provider.Write{}
	for _, p := range ports {
		removals[p.ID] = v.detachFirewall(group, p)
	}
	for _, r := range group.Rules {
		if f.hasSpec && !slices.Contains(f.openings, r.opening()) {
			removals[r.ID] = v.deleteRule(r)
		}
	}
	return v.afterDrain(removals), nil
}

// formerPorts returns those with the group that are no backend's, nor those of a machine that is leaving a node group.
func (v *balancerView) formerPorts(ctx context.Context, f *firewallState) ([]port, error) {
	addresses := map[netip.Addr]bool{}
	servers := map[string]bool{}
	for _, m := range v.graph.members() {
		addresses[m.Address] = true
	}
	for _, b := range f.backends {
		addresses[b.address] = true
		if !b.address.IsValid() && b.serverID != "" {
			servers[b.serverID] = true // It could not be read.
		}
	}
	inUse := func(p port) bool {
		return servers[p.DeviceID] || slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return addresses[ip.Address] })
	}
	former := slices.DeleteFunc(slices.Clone(f.ports), inUse)
	for _, group := range v.balancer.Tags.values(tagGroup) {
		if len(former) == 0 {
			break
		}
		_, filter := selecting(provider.ListRequest{Owner: v.holder.owner, NodeGroup: group})
		machines, err := list[identified](ctx, v.nova, "servers", "servers", filter, nil)
		if err != nil {
			return nil, err
		}
		for _, m := range machines {
			servers[m.ID] = true
		}
		former = slices.DeleteFunc(former, inUse)
	}
	return former, nil
}

// afterDrain returns a step with those of the removals, by ID, that this process has known
// of for the load balancer's Drain. It waits for the others.
func (v *balancerView) afterDrain(removals map[string]provider.Write) (step provider.Step) {
	drain := time.Duration(v.balancer.Tags.duration(tagDrain))
	since := make(map[string]time.Time, len(removals))
	v.mu.Lock()
	defer v.mu.Unlock()
	var due []provider.Write
	for _, id := range slices.Sorted(maps.Keys(removals)) {
		since[id] = cmp.Or(v.draining[v.holder][id], time.Now())
		if time.Since(since[id]) >= drain {
			due = append(due, removals[id])
		} else if step.Waiting == "" {
			step.Waiting = fmt.Sprintf("connections to end, in order to %s", removals[id].Summary)
		}
	}
	step.Writes = driverkit.InOrder(due)

	if v.draining == nil {
		v.draining = map[holder]map[string]time.Time{}
	}
	v.draining[v.holder] = since
	if len(since) == 0 {
		delete(v.draining, v.holder)
	}
	return step
}

// closeFirewall returns the stages that remove the load balancer's security group, or one of its twins.
// Until it returns none, the load balancer and its tag stay, since they say that there is a group to look for.
func (v *balancerView) closeFirewall(ctx context.Context) ([][]provider.Write, error) {
	groups, err := v.firewallsHeldBy(ctx, v.holder)
	if err != nil || len(groups) == 0 {
		return nil, err
	}
	return v.removeFirewall(ctx, groups[0])
}

// closesFirewall reports that the spec turns OpenFirewall off. want may be nil.
func (v *balancerView) closesFirewall(want *wantedBalancer) bool {
	return want != nil && !want.OpenFirewall && v.balancer.Tags.flag(tagOpenFirewall)
}
