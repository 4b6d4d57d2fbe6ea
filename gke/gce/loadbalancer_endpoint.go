package gce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

const maxEndpointsPerCall = 500

// readMachines lists what is in each group. A change of backends needs only the endpoints.
func (v *balancerView) readMachines(ctx context.Context, backendsOnly bool) error {
	v.machines = map[gcp.Resource][]provider.BackendStatus{}
	var groups []gcp.Resource
	for _, g := range v.endpointGroups {
		groups = append(groups, v.endpointGroup(g))
	}
	if !backendsOnly {
		groups = append(groups, keep(groupsOf(v.main), func(g gcp.Resource) bool { return g.Zone != "" })...)
	}
	for _, group := range sortedResources(groups) {
		read := v.instancesIn
		if group.Collection == ofEndpointGroups {
			read = v.endpointsIn
		}
		machines, err := read(ctx, group)
		if err != nil && !errors.Is(err, provider.ErrNotFound) {
			return err
		}
		slices.SortFunc(machines, func(a, b provider.BackendStatus) int { return strings.Compare(a.Name, b.Name) })
		for i := range machines {
			machines[i].ID = group.Sibling(ofInstances, machines[i].Name).ProviderID()
		}
		v.machines[group] = machines
	}
	return nil
}

func (p *Provider) endpointsIn(ctx context.Context, group gcp.Resource) ([]provider.BackendStatus, error) {
	call := p.api.NetworkEndpointGroups.ListNetworkEndpoints(p.project, group.Zone, group.Name, &compute.NetworkEndpointGroupsListEndpointsRequest{})
	return gcp.All(ctx, call, func(page *compute.NetworkEndpointGroupsListNetworkEndpoints) (machines []provider.BackendStatus) {
		for _, item := range page.Items {
			if e := item.NetworkEndpoint; e != nil {
				machines = append(machines, provider.BackendStatus{Name: gcp.LastSegment(e.Instance), Address: gcp.IP(e.IpAddress)})
			}
		}
		return machines
	})
}

func (p *Provider) instancesIn(ctx context.Context, group gcp.Resource) ([]provider.BackendStatus, error) {
	call := p.api.InstanceGroups.ListInstances(p.project, group.Zone, group.Name, &compute.InstanceGroupsListInstancesRequest{InstanceState: "ALL"})
	names, err := gcp.All(ctx, call, func(page *compute.InstanceGroupsListInstances) (names []string) {
		for _, item := range page.Items {
			names = append(names, gcp.LastSegment(item.Instance))
		}
		return names
	})
	if err != nil {
		return nil, err
	}
	found, err := p.api.InstancesNamed(ctx, group.Zone, names, "networkInterfaces/networkIP")
	var machines []provider.BackendStatus
	for name, machine := range found {
		if len(machine.NetworkInterfaces) > 0 {
			machines = append(machines, provider.BackendStatus{Name: name, Address: gcp.IP(machine.NetworkInterfaces[0].NetworkIP)})
		}
	}
	return machines, err
}

func (v *balancerView) holds(group gcp.Resource, name string) bool {
	_, found := slices.BinarySearchFunc(v.machines[group], name, func(m provider.BackendStatus, name string) int { return strings.Compare(m.Name, name) })
	return found
}

// attached returns the machines that are backends now.
func (v *balancerView) attached() (targets []provider.Target) {
	for _, group := range groupsOf(v.main) {
		for _, machine := range v.machines[group] {
			targets = append(targets, provider.Target{ProviderID: machine.ID})
		}
	}
	return targets
}

// endpointWrites returns the writes that create endpoint groups, fill them, and take out what is not wanted.
func (v *balancerView) endpointWrites(m mark, network gcp.Resource, p *backendPlan) (create, attach, detach []provider.Write) {
	for _, group := range p.groups {
		wanted := p.endpoints[group]
		if wanted == nil {
			continue
		}
		if !slices.ContainsFunc(v.endpointGroups, func(g *compute.NetworkEndpointGroup) bool { return v.endpointGroup(g) == group }) {
			create = append(create, gcp.Write(v.api, "create "+describe(group), v.api.NetworkEndpointGroups.Insert(v.project, group.Zone, &compute.NetworkEndpointGroup{
				Name: group.Name, Description: encode(partDescription{mark: m}), NetworkEndpointType: "GCE_VM_IP", Network: network.URL(), Subnetwork: p.subnets[group],
			})))
		}
		var missing, extra []*compute.NetworkEndpoint
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			if !v.holds(group, name) {
				missing = append(missing, &compute.NetworkEndpoint{Instance: name})
			}
		}
		for _, machine := range v.machines[group] {
			if _, ok := wanted[machine.Name]; !ok {
				extra = append(extra, &compute.NetworkEndpoint{Instance: machine.Name})
			}
		}
		for chunk := range slices.Chunk(missing, maxEndpointsPerCall) {
			attach = append(attach, gcp.Write(v.api, fmt.Sprintf("add %s to %s", endpointNames(chunk), describe(group)),
				v.api.NetworkEndpointGroups.AttachNetworkEndpoints(v.project, group.Zone, group.Name, &compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: chunk})))
		}
		for chunk := range slices.Chunk(extra, maxEndpointsPerCall) {
			detach = append(detach, invalidAsConflict(gcp.Write(v.api, fmt.Sprintf("remove %s from %s", endpointNames(chunk), describe(group)),
				v.api.NetworkEndpointGroups.DetachNetworkEndpoints(v.project, group.Zone, group.Name, &compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: chunk}))))
		}
	}
	return create, attach, detach
}

func endpointNames(endpoints []*compute.NetworkEndpoint) string {
	if len(endpoints) == 1 {
		return fmt.Sprintf("%q", endpoints[0].Instance)
	}
	return fmt.Sprintf("%q and %d more", endpoints[0].Instance, len(endpoints)-1)
}

// invalidAsConflict is for a write whose arguments were just read. If Compute calls one
// invalid, such as an endpoint that has left meanwhile, the view was stale.
func invalidAsConflict(w provider.Write) provider.Write {
	do := w.Do
	w.Do = func(ctx context.Context) (provider.Operation, error) {
		op, err := do(ctx)
		if e := provider.AsError(err); e != nil && e.Code == provider.ErrInvalid {
			e.Code = provider.ErrConflict
			return nil, e
		}
		return op, err
	}
	return w
}
