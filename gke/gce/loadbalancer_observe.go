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
			SourceRanges: v.sourceRanges(), Backends: v.backends(), OpenFirewall: r.OpenFirewall, WarmUp: r.WarmUp,
		},
		Status: provider.LoadBalancerStatus{ID: decimal(v.main.Id), State: provider.StateRunning, Address: v.address()},
	}
	if r.Drain > 0 {
		// Draining that no spec asked for is someone else's setting, and is left alone.
		lb.Spec.Drain = drainingOf(v.main)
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
		Subsetting:     trueOrNil(hasSubsetting(v.main)),
		GlobalAccess:   slices.ContainsFunc(v.rules, func(rule *compute.ForwardingRule) bool { return rule.AllowGlobalAccess }),
	})
	v.observeListeners(lb)
	v.observed = lb
}

func (v *balancerView) observeListeners(lb *provider.LoadBalancer) {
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
					machine.Health = v.health[probed{service.Name, machine.ID}]
					status.Backends = append(status.Backends, machine)
				}
			}
		}
		lb.Spec.Listeners = append(lb.Spec.Listeners, listener)
		lb.Status.Listeners = append(lb.Status.Listeners, status)
	}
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
	if len(v.record.NodeGroups)+len(v.endpointGroups)+len(v.record.Warming) == 0 && len(v.main.Backends) > 0 {
		return nil
	}
	return &provider.Backends{NodeGroups: v.record.NodeGroups, Instances: v.namedInstances()}
}
