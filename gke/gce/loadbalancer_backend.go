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
	for _, g := range r.targets.NodeGroups {
		template, err := r.templateOfGroup(ctx, g)
		if err != nil {
			return nil, err
		}
		if template != nil {
			r.templates[g.Spec.Name] = template
			v.groupTemplates[g.Spec.Name] = template
		}
	}
	return r, nil
}

// templateOfGroup returns a group's template, which tells the network and the tags
// even of one with no members. It is nil if the group has no manager yet.
func (r *backendReader) templateOfGroup(ctx context.Context, g provider.NodeGroup) (*compute.InstanceProperties, error) {
	if known := r.groupTemplates[g.Spec.Name]; known != nil {
		return known, nil
	}
	for _, link := range r.managersOf(g) {
		m, err := gcp.Find(ctx, r.api.InstanceGroupManagers.Get(r.project, link.Zone, link.Name).Fields("instanceTemplate,versions/instanceTemplate"))
		if err != nil {
			return nil, err
		}
		if m == nil {
			continue
		}
		t, err := r.api.Template(ctx, (&manager{InstanceGroupManager: m}).template())
		if err != nil {
			return nil, err
		}
		if t != nil && t.Properties != nil && len(t.Properties.NetworkInterfaces) > 0 {
			return t.Properties, nil
		}
	}
	return nil, nil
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
		found, err := r.api.InstancesNamed(ctx, zone, byZone[zone], "tags/items,networkInterfaces(network,subnetwork,stackType)")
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
