package gce

import (
	"maps"
	"net/netip"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

func (v *balancerView) observe() {
	if v.main == nil {
		return
	}
	r := v.record
	lb := &provider.LoadBalancer{
		Marks: r.Marks,
		Spec: provider.LoadBalancerSpec{
			Name: v.name, Description: r.Description, Network: r.Network, Subnet: r.Subnet, Address: r.Address,
			Internal: v.main.LoadBalancingScheme == schemeInternal, IPFamily: provider.IPv4, SessionAffinity: provider.SessionAffinityNone,
			SourceRanges: v.sourceRanges(), Backends: v.backends(),
		},
		Status: provider.LoadBalancerStatus{ID: decimal(v.main.Id), State: provider.StateRunning, Address: v.address()},
	}
	if r.IPv6 {
		lb.Spec.IPFamily = provider.IPv6
	}
	if v.main.SessionAffinity == affinityClientIP {
		lb.Spec.SessionAffinity = provider.SessionAffinityClientIP
	}
	if len(v.rules) == 0 || len(v.underWay) > 0 {
		lb.Status.State = provider.StatePending
	}
	lb.Spec.Extensions = extend(LoadBalancerExtension{
		EndpointGroups: r.EndpointGroups,
		GlobalAccess:   slices.ContainsFunc(v.rules, func(rule *compute.ForwardingRule) bool { return rule.AllowGlobalAccess }),
	})

	byPort := map[port]*compute.ForwardingRule{}
	for _, rule := range v.rules {
		for _, p := range portsOf(rule) {
			byPort[p] = rule
		}
	}
	for _, p := range slices.SortedFunc(maps.Keys(byPort), port.compare) {
		listener := provider.Listener{Protocol: p.protocol, Port: p.number, BackendPort: p.number}
		status := provider.ListenerStatus{Protocol: p.protocol, Port: p.number, ID: byPort[p].Name}
		if service := v.service(gcp.Linked(byPort[p].BackendService).Name); service != nil {
			listener.HealthCheck = v.healthCheckOf(service)
			status.PoolID = service.Name
			for _, group := range groupsOf(service) {
				for _, machine := range v.machines[group] {
					machine.Port = p.number
					status.Backends = append(status.Backends, machine)
				}
			}
		}
		lb.Spec.Listeners = append(lb.Spec.Listeners, listener)
		lb.Status.Listeners = append(lb.Status.Listeners, status)
	}
	v.observed = lb
}

// address is the one in use, or that is about to be.
func (v *balancerView) address() netip.Addr {
	switch {
	case len(v.rules) > 0:
		return gcp.IP(v.rules[0].IPAddress)
	case len(v.addresses) > 0:
		return gcp.IP(v.addresses[0].Address)
	}
	return gcp.IP(v.record.Address)
}

// backends returns them as the spec had them, or nil for groups that someone else attached.
func (v *balancerView) backends() *provider.Backends {
	b := &provider.Backends{NodeGroups: v.record.NodeGroups}
	for _, g := range v.endpointGroups {
		for _, machine := range v.machines[v.endpointGroup(g)] {
			switch v.record.Spellings.of(machine.Name) {
			case byName:
				b.Instances = append(b.Instances, machine.Name)
			case byProviderID:
				b.Instances = append(b.Instances, machine.ID)
			}
		}
	}
	if len(b.NodeGroups)+len(v.endpointGroups) == 0 && len(v.main.Backends) > 0 {
		return nil
	}
	b.Instances = sortedSet(b.Instances)
	return b
}
