package gce

import (
	"context"
	"maps"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// backendPlan is what should be behind a load balancer.
type backendPlan struct {
	// groups are the backends of each service.
	groups []gcp.Resource
	// endpoints are the instances in each endpoint group, by name. It is nil if backends are managed elsewhere.
	endpoints map[gcp.Resource]map[string]spelling
	subnets   map[gcp.Resource]string
	// warming are the named instances that the record must hold, since no endpoint group does yet.
	warming map[gcp.Resource]spelling
	// tags are the targets of the firewall rules.
	tags []string
}

// backendPlanner makes the plan for a load balancer that has, or is to get, the record wanted.
type backendPlanner struct {
	*backendReader
	backendPlan
	wanted  balancerRecord
	network gcp.Resource
	// oneByOne says that machines are attached as endpoints, and no node group whole.
	oneByOne bool
	// backendTags holds the network tags of each template and machine.
	backendTags [][]string
}

// plan attaches node groups whole if it can, so that Compute itself follows their
// members. A service cannot mix instance groups with endpoint groups, so one single
// instance among the backends makes endpoints of them all. So does a warm-up,
// since Compute adds a member of a whole group at once.
func (r *backendReader) plan(ctx context.Context, network gcp.Resource, wanted balancerRecord) (*backendPlan, error) {
	if r.goal.Backends == nil {
		return r.planAsIs(ctx, network)
	}
	p := &backendPlanner{
		backendReader: r, wanted: wanted, network: network,
		oneByOne: wanted.EndpointGroups || wanted.WarmUp > 0 || len(r.goal.Backends.Instances) > 0,
		backendPlan: backendPlan{
			endpoints: map[gcp.Resource]map[string]spelling{}, subnets: map[gcp.Resource]string{}, warming: map[gcp.Resource]spelling{},
		},
	}
	if err := p.takeTemplates(); err != nil {
		return nil, err
	}
	p.keepUnread()

	targets := r.targets.Instances
	if !p.oneByOne {
		targets = p.attachWhole()
	}
	if err := p.takeMachines(ctx, targets); err != nil {
		return nil, err
	}
	p.keepDrainingGroups()
	p.groups = sortedResources(slices.AppendSeq(p.groups, maps.Keys(p.endpoints)))
	p.tags = r.targetTags(p.backendTags)
	return &p.backendPlan, checkGroupCount(&p.backendPlan)
}

// takeTemplates checks that the load balancer can reach each node group, and notes its tags.
func (p *backendPlanner) takeTemplates() error {
	const field = string(provider.FieldBackendNodeGroups)
	for _, name := range slices.Sorted(maps.Keys(p.templates)) {
		nics := p.templates[name].NetworkInterfaces
		nic := interfaceOn(p.network, nics)
		if nic < 0 {
			return provider.Invalid(field, "node group %q is not on network %q", name, p.network.Name)
		}
		if family := p.missingFamily(nics[nic], slices.Contains(p.record.NodeGroups, name)); family != "" {
			return provider.Invalid(field, "node group %q has no %s address", name, family)
		}
		// An instance group is reached through the first interface.
		p.oneByOne = p.oneByOne || nic > 0
		p.backendTags = append(p.backendTags, tagsOf(p.templates[name].Tags))
	}
	return nil
}

// missingFamily returns the load balancer's IP family if an interface lacks it. Compute would
// take such a backend and send it nothing. One that is a backend already is let be,
// or the roll that gives it the address could not go ahead.
func (p *backendPlanner) missingFamily(nic *compute.NetworkInterface, isBackend bool) provider.IPFamily {
	switch {
	case isBackend && p.record.IPv6 == p.wanted.IPv6:
	case p.wanted.IPv6 && !strings.Contains(nic.StackType, "IPV6"):
		return provider.IPv6
	case !p.wanted.IPv6 && nic.StackType == "IPV6_ONLY":
		return provider.IPv4
	}
	return ""
}

// keepUnread puts in the plan whatever the load balancer has of the node groups that could not be read.
func (p *backendPlanner) keepUnread() {
	if len(p.targets.UnreadNodeGroups) == 0 {
		return
	}
	// What cannot be read may be what made endpoints of them all.
	p.oneByOne = p.oneByOne || len(p.endpointGroups) > 0
	if len(p.firewalls) > 0 {
		p.backendTags = append(p.backendTags, p.firewalls[0].TargetTags)
	}
	unread := func(name string) bool {
		return slices.ContainsFunc(p.targets.UnreadNodeGroups, func(group string) bool { return namedAfter(name, group) })
	}
	for _, group := range groupsOf(p.main) {
		if group.Collection != ofEndpointGroups && unread(group.Name) {
			p.groups = append(p.groups, group)
		}
		for _, machine := range p.machines[group] {
			if group.Collection == ofEndpointGroups && unread(machine.Name) {
				p.endpointsOf(group)[machine.Name] = asMember
			}
		}
	}
}

// endpointsOf returns those planned for an endpoint group, which it adds to the plan.
func (p *backendPlanner) endpointsOf(group gcp.Resource) map[string]spelling {
	if p.endpoints[group] == nil {
		p.endpoints[group] = map[string]spelling{}
	}
	return p.endpoints[group]
}

// attachWhole adds the node groups' instance groups. It returns the outdated members,
// which in an adopted group lack the template's tags until they are replaced.
func (p *backendPlanner) attachWhole() []provider.Target {
	outdated := map[string]bool{}
	for _, g := range p.targets.NodeGroups {
		for _, m := range p.managersOf(g) {
			p.groups = append(p.groups, m.Sibling("instanceGroups", m.Name))
		}
		for _, m := range g.Status.Members {
			outdated[m.ProviderID] = m.Outdated
		}
	}
	return keep(p.targets.Instances, func(t provider.Target) bool { return outdated[t.ProviderID] })
}

// takeMachines notes the tags of the targets, and makes endpoints of them if they are attached one by one.
func (p *backendPlanner) takeMachines(ctx context.Context, targets []provider.Target) error {
	machines, err := p.lookUp(ctx, targets)
	if err != nil {
		return err
	}
	for _, t := range targets {
		machine := machines[p.whereIs(t)]
		if machine == nil {
			continue
		}
		p.backendTags = append(p.backendTags, tagsOf(machine.Tags))
		if !p.oneByOne {
			continue
		}
		if err := p.addEndpoint(t, machine); err != nil {
			return err
		}
	}
	return nil
}

func (p *backendPlanner) addEndpoint(t provider.Target, machine *compute.Instance) error {
	const field = string(provider.FieldBackendInstances)
	i := interfaceOn(p.network, machine.NetworkInterfaces)
	if i < 0 && t.Optional {
		return nil
	}
	if i < 0 {
		return provider.Invalid(field, "instance %q is not on network %q", machine.Name, p.network.Name)
	}
	nic := machine.NetworkInterfaces[i]
	// An endpoint group holds machines of one zone and one subnet.
	at := p.whereIs(t)
	subnet := gcp.Linked(nic.Subnetwork)
	group := p.zonal(at.Zone, ofEndpointGroups, p.stem+"-"+digest(6, subnet.Path()))
	held := p.holds(group, machine.Name)
	how := spellingOf(t)
	switch family := p.missingFamily(nic, held); {
	case family == "" || how == asMember:
	case t.Optional:
		return nil
	default:
		return provider.Invalid(field, "instance %q has no %s address", machine.Name, family)
	}

	if !held && p.waits(t) {
		return nil
	}
	p.endpointsOf(group)[machine.Name] = how
	p.subnets[group] = subnet.URL()
	return nil
}

// waits reports whether a target that is no endpoint must not become one yet. A named instance
// that has had to wait is noted until it is an endpoint, so that the load balancer never forgets it.
func (p *backendPlanner) waits(t provider.Target) bool {
	how := spellingOf(t)
	if how == asMember {
		return t.KeepOnly
	}
	if p.wanted.WarmUp == 0 {
		return false
	}
	if at := p.whereIs(t); t.KeepOnly || p.record.Warming[at.Zone][at.Name] {
		p.warming[at] = how
	}
	return t.KeepOnly
}

func spellingOf(t provider.Target) spelling {
	switch {
	case t.Ref == "":
		return asMember
	case strings.Contains(t.Ref, "/"):
		return byProviderID
	}
	return byName
}

// keepDrainingGroups keeps the endpoint groups that become empty. Compute drains
// an endpoint that leaves its group, but not a group that leaves its service.
func (p *backendPlanner) keepDrainingGroups() {
	hasInstanceGroups := len(p.groups) > 0
	if p.wanted.Drain == 0 || hasInstanceGroups || p.wanted.Network != p.record.Network {
		return
	}
	attached := groupsOf(p.main)
	for _, g := range p.endpointGroups {
		if group := p.endpointGroup(g); slices.Contains(attached, group) {
			p.endpointsOf(group)
		}
	}
}

// poolNameInGKE is how much of a pool's name is sure to be in those of its managers and nodes.
const poolNameInGKE = 14

// namedAfter reports whether a manager or a machine has a name that the node group could have given it.
func namedAfter(name, group string) bool {
	if rest, ok := strings.CutPrefix(name, group); ok && (rest == "" || memberSuffix.MatchString(rest)) {
		return true
	}
	return strings.HasPrefix(name, "gke-") && strings.Contains(name, "-"+group[:min(len(group), poolNameInGKE)])
}

// planAsIs leaves the backends alone. It reads them only for firewall rules that are yet to be made.
func (r *backendReader) planAsIs(ctx context.Context, network gcp.Resource) (*backendPlan, error) {
	p := &backendPlan{groups: groupsOf(r.main)}
	if len(r.firewalls) > 0 && gcp.Linked(r.firewalls[0].Network) == network {
		p.tags = sortedSet(r.firewalls[0].TargetTags)
		return p, nil
	}
	machines, err := r.lookUp(ctx, r.attached())
	var tags [][]string
	for _, machine := range machines {
		// An external service keeps its backends when the firewall rules move.
		if r.main.LoadBalancingScheme == schemeExternal && interfaceOn(network, machine.NetworkInterfaces) < 0 {
			return nil, provider.Invalid(string(provider.FieldLoadBalancerNetwork), "not all backends are on network %q", network.Name)
		}
		tags = append(tags, tagsOf(machine.Tags))
	}
	p.tags = r.targetTags(tags)
	return p, err
}
