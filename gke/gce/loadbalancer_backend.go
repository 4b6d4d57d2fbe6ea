package gce

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

func groupsOf(service *compute.BackendService) (groups []gcp.Resource) {
	if service != nil {
		for _, b := range service.Backends {
			groups = append(groups, gcp.Linked(b.Group))
		}
	}
	return sortedResources(groups)
}

func sortedResources(resources []gcp.Resource) []gcp.Resource {
	slices.SortFunc(resources, func(a, b gcp.Resource) int { return strings.Compare(a.Path(), b.Path()) })
	return slices.Compact(resources)
}

// backendPlan is what should be behind a load balancer.
type backendPlan struct {
	// groups are the backends of each service.
	groups []gcp.Resource
	// endpoints are the instances in each endpoint group, by name. It is nil if backends are managed elsewhere.
	endpoints map[gcp.Resource]map[string]spelling
	subnets   map[gcp.Resource]string
	// tags are the targets of the firewall rules.
	tags []string
}

// backendReader resolves targets for one step.
type backendReader struct {
	*balancerView
	goal    provider.LoadBalancerGoal
	targets provider.Targets
	// templates are those of the node groups, by name.
	templates map[string]*compute.InstanceProperties
}

func (v *balancerView) newBackendReader(ctx context.Context, goal provider.LoadBalancerGoal) (r *backendReader, err error) {
	r = &backendReader{balancerView: v, goal: goal, templates: map[string]*compute.InstanceProperties{}}
	if goal.Backends == nil {
		return r, nil
	}
	if r.targets, err = goal.Targets(ctx); err != nil {
		return nil, err
	}
	for _, t := range r.targets.Instances {
		if unread := t.KeepOnly && (t.Name == "" || t.ProviderID == ""); unread {
			// Compute drops the endpoint of an instance that has gone, so this one's zone does not answer.
			return nil, provider.Errorf(provider.ErrUnavailable, "the backend %q cannot be read", t.Ref)
		}
	}
	// The template tells the network and the tags even of a group with no members.
	for _, g := range r.targets.NodeGroups {
		if known := v.groupTemplates[g.Spec.Name]; known != nil {
			r.templates[g.Spec.Name] = known
			continue
		}
		for _, link := range r.managersOf(g) {
			m, err := gcp.Find(ctx, v.api.InstanceGroupManagers.Get(v.project, link.Zone, link.Name).Fields("instanceTemplate,versions/instanceTemplate"))
			if err != nil {
				return nil, err
			}
			if m == nil {
				continue
			}
			t, err := v.readTemplate(ctx, (&manager{InstanceGroupManager: m}).template())
			if err != nil {
				return nil, err
			}
			if t != nil && t.Properties != nil && len(t.Properties.NetworkInterfaces) > 0 {
				r.templates[g.Spec.Name] = t.Properties
				v.groupTemplates[g.Spec.Name] = t.Properties
				break
			}
		}
	}
	return r, nil
}

// managersOf leaves out a zone that is being given up, once no backend is left
// in it. Members that are leaving keep it attached, but do not bring it back.
func (r *backendReader) managersOf(g provider.NodeGroup) (managers []gcp.Resource) {
	for _, z := range g.Status.Zones {
		attached := slices.ContainsFunc(groupsOf(r.main), func(group gcp.Resource) bool { return group.Zone == z.Name && group.Name == gcp.LastSegment(z.ID) })
		serves := !z.Leaving || slices.ContainsFunc(r.targets.Instances, func(t provider.Target) bool {
			return t.NodeGroup == g.Spec.Name && t.Zone == z.Name && (attached || !t.KeepOnly)
		})
		if link := gcp.Linked(z.ID); serves && link.Zone != "" {
			managers = append(managers, r.zonal(link.Zone, ofManagers, link.Name))
		}
	}
	return managers
}

// network returns that of the first backend, or nothing.
func (r *backendReader) network(ctx context.Context) (string, error) {
	if names := slices.Sorted(maps.Keys(r.templates)); len(names) > 0 {
		return r.shorten(r.templates[names[0]].NetworkInterfaces[0].Network), nil
	}
	targets := r.targets.Instances
	if r.goal.Backends == nil {
		targets = r.attached()
	}
	machines, err := r.lookUp(ctx, targets[:min(len(targets), 1)])
	for _, machine := range machines {
		if len(machine.NetworkInterfaces) > 0 {
			return r.shorten(machine.NetworkInterfaces[0].Network), nil
		}
	}
	return "", err
}

// lookUp reads the targets' interfaces and tags, with one list for each zone.
func (r *backendReader) lookUp(ctx context.Context, targets []provider.Target) (map[gcp.Resource]*compute.Instance, error) {
	byZone := map[string][]string{}
	for _, t := range targets {
		at := r.whereIs(t)
		byZone[at.Zone] = append(byZone[at.Zone], at.Name)
	}
	machines := map[gcp.Resource]*compute.Instance{}
	for _, zone := range slices.Sorted(maps.Keys(byZone)) {
		found, err := r.api.InstancesNamed(ctx, zone, byZone[zone], "tags/items,networkInterfaces(network,subnetwork)")
		if err != nil {
			return nil, err
		}
		for name, machine := range found {
			machines[r.zonal(zone, ofInstances, name)] = machine
		}
	}
	return machines, nil
}

// whereIs trusts the provider ID, which always has the zone, over a field that may be empty.
func (p *Provider) whereIs(t provider.Target) gcp.Resource {
	at, _ := gcp.ParseProviderID(t.ProviderID)
	return p.zonal(cmp.Or(at.Zone, t.Zone), ofInstances, cmp.Or(at.Name, t.Name))
}

func interfaceOn(network gcp.Resource, nics []*compute.NetworkInterface) int {
	return slices.IndexFunc(nics, func(nic *compute.NetworkInterface) bool { return gcp.Linked(nic.Network) == network })
}

// plan attaches node groups whole, so that Compute itself follows their
// members. A service cannot mix instance groups with endpoint groups, so one
// single instance among the backends makes endpoints of them all.
func (r *backendReader) plan(ctx context.Context, network gcp.Resource, endpointGroups bool) (*backendPlan, error) {
	if r.goal.Backends == nil {
		return r.planAsIs(ctx, network)
	}
	p := &backendPlan{endpoints: map[gcp.Resource]map[string]spelling{}, subnets: map[gcp.Resource]string{}}
	var tags [][]string
	endpointGroups = endpointGroups || len(r.goal.Backends.Instances) > 0
	for _, name := range slices.Sorted(maps.Keys(r.templates)) {
		nic := interfaceOn(network, r.templates[name].NetworkInterfaces)
		if nic < 0 {
			return nil, provider.Invalid(string(provider.FieldBackendNodeGroups), "node group %q is not on network %q", name, network.Name)
		}
		// An instance group is reached through the first interface.
		endpointGroups = endpointGroups || nic > 0
		tags = append(tags, tagsOf(r.templates[name].Tags))
	}

	if len(r.targets.UnreadNodeGroups) > 0 {
		// What cannot be read may be what made endpoints of them all.
		endpointGroups = endpointGroups || len(r.endpointGroups) > 0
		r.keepUnread(p)
		if len(r.firewalls) > 0 {
			tags = append(tags, r.firewalls[0].TargetTags)
		}
	}

	targets := r.targets.Instances
	if !endpointGroups {
		// The members of an adopted group lack the template's tags until they are replaced.
		outdated := map[string]bool{}
		for _, g := range r.targets.NodeGroups {
			for _, m := range r.managersOf(g) {
				p.groups = append(p.groups, m.Sibling("instanceGroups", m.Name))
			}
			for _, m := range g.Status.Members {
				outdated[m.ProviderID] = m.Outdated
			}
		}
		targets = keep(targets, func(t provider.Target) bool { return outdated[t.ProviderID] })
	}
	machines, err := r.lookUp(ctx, targets)
	if err != nil {
		return nil, err
	}
	for _, t := range targets {
		machine := machines[r.whereIs(t)]
		if machine == nil {
			continue
		}
		tags = append(tags, tagsOf(machine.Tags))
		if endpointGroups {
			if err := r.addEndpoint(p, t, machine, network); err != nil {
				return nil, err
			}
		}
	}
	p.groups = sortedResources(slices.AppendSeq(p.groups, maps.Keys(p.endpoints)))
	p.tags = r.targetTags(tags)
	return p, nil
}

// keepUnread puts in the plan whatever the load balancer has of the node groups that could not be read.
func (r *backendReader) keepUnread(p *backendPlan) {
	unread := func(name string) bool {
		return slices.ContainsFunc(r.targets.UnreadNodeGroups, func(group string) bool { return namedAfter(name, group) })
	}
	for _, group := range groupsOf(r.main) {
		if group.Collection != ofEndpointGroups && unread(group.Name) {
			p.groups = append(p.groups, group)
		}
		for _, machine := range r.machines[group] {
			if group.Collection != ofEndpointGroups || !unread(machine.Name) {
				continue
			}
			if p.endpoints[group] == nil {
				p.endpoints[group] = map[string]spelling{}
			}
			p.endpoints[group][machine.Name] = asMember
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

func (r *backendReader) addEndpoint(p *backendPlan, t provider.Target, machine *compute.Instance, network gcp.Resource) error {
	nic := interfaceOn(network, machine.NetworkInterfaces)
	if nic < 0 && t.Optional {
		return nil
	}
	if nic < 0 {
		return provider.Invalid(string(provider.FieldBackendInstances), "instance %q is not on network %q", machine.Name, network.Name)
	}
	// An endpoint group holds machines of one zone and one subnet.
	subnet := gcp.Linked(machine.NetworkInterfaces[nic].Subnetwork)
	group := r.zonal(r.whereIs(t).Zone, ofEndpointGroups, r.stem+"-"+digest(6, subnet.Path()))
	if t.KeepOnly && t.Ref == "" && !r.holds(group, machine.Name) {
		return nil
	}
	if p.endpoints[group] == nil {
		p.endpoints[group] = map[string]spelling{}
		p.subnets[group] = subnet.URL()
	}
	switch t.Ref {
	case "":
		p.endpoints[group][machine.Name] = asMember
	case machine.Name:
		p.endpoints[group][machine.Name] = byName
	default:
		p.endpoints[group][machine.Name] = byProviderID
	}
	return nil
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

// note puts the backends in a record. Endpoints that are yet to go keep their spelling.
func (v *balancerView) note(record *balancerRecord, backends *provider.Backends, p *backendPlan) {
	if backends == nil {
		return
	}
	names := map[string]spelling{}
	for _, g := range v.endpointGroups {
		for _, machine := range v.machines[v.endpointGroup(g)] {
			names[machine.Name] = v.record.Spellings.of(machine.Name)
		}
	}
	for _, wanted := range p.endpoints {
		maps.Copy(names, wanted)
	}
	record.NodeGroups = backends.NodeGroups
	record.Spellings = spell(names)
}
