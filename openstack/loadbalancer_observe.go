package openstack

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// describe returns the load balancer in portable form.
func (b *balancer) describe(g *graph) *provider.LoadBalancer {
	t := b.Tags
	lb := &provider.LoadBalancer{
		Marks: t.marks(),
		Spec: provider.LoadBalancerSpec{
			Name: b.Name, Description: b.Description, Network: t.value(tagNetwork), Subnet: t.value(tagSubnet),
			Internal: b.internal(g), Address: t.value(tagAddress), Backends: b.backends(g),
			OpenFirewall: t.flag(tagOpenFirewall), WarmUp: t.duration(tagWarmUp), Drain: t.duration(tagDrain),
			Extensions: extensionsOf(b.extension(g)),
		},
		Status: provider.LoadBalancerStatus{ID: b.ID},
	}
	spec := &lb.Spec
	status := &lb.Status
	if lb.Owner == "" {
		spec.Network = b.NetworkID
		spec.Subnet = b.SubnetID
	}
	if b.VIP.Is6() {
		spec.IPFamily = provider.IPv6
	}
	switch {
	case spec.Internal || !b.mayHaveFloatingIP():
		status.Address = b.VIP
	case g.floating != nil:
		status.Address = g.floating.Address
		if !g.floating.heldBy(b.holder()) {
			spec.Address = status.Address.String()
		}
	}
	for i := range g.listeners {
		describeListener(lb, &g.listeners[i], g.pool(g.listeners[i].PoolID))
	}

	status.State, status.Error = b.state(g, status.Address)
	return lb
}

// state sums up the load balancer and its parts. address is the one that clients use, if it has one yet.
func (b *balancer) state(g *graph, address netip.Addr) (provider.State, *provider.Error) {
	failed := g.find(func(s provisioning) bool { return s == errored })
	switch {
	case b.Status == pendingDelete:
		return provider.StateDeleting, nil
	case b.Status == errored:
		return provider.StateFailed, inError("load balancer", &b.part)
	case b.Status == active && failed != nil:
		return provider.StateFailed, inError(string(failed.kind), failed.part)
	case b.Status != active || !address.IsValid() || g.find(provisioning.pending) != nil:
		return provider.StatePending, nil
	}
	return provider.StateRunning, nil
}

func (b *balancer) holder() holder { return holder{b.Tags.value(tagOwner), heldByLoadBalancer, b.Name} }

func (b *balancer) internal(g *graph) bool {
	if b.Tags.value(tagOwner) == "" {
		return g.floating == nil && b.VIP.Is4()
	}
	return b.Tags.value(tagInternal) != ""
}

// flavor is as the spec named it, or for an adopted load balancer the ID.
func (b *balancer) flavor() string { return cmp.Or(b.Tags.value(tagFlavor), b.FlavorID) }

// extension takes the settings that every listener, pool or monitor shares from the first.
func (b *balancer) extension(g *graph) LoadBalancerExtension {
	t := b.Tags
	ext := LoadBalancerExtension{
		Provider: t.value(tagProvider), Flavor: b.flavor(), AvailabilityZone: b.Zone,
		FloatingNetwork: t.value(tagFloatingNetwork), FloatingSubnet: t.value(tagFloatingSubnet),
		KeepFloatingIP: t.flag(tagKeepFloatingIP), MemberSubnet: t.value(tagMemberSubnet),
	}
	if len(g.listeners) > 0 {
		g.listeners[0].describeLimits(&ext)
	}
	for _, p := range g.pools {
		if p.Tags.sets(attrAlgorithm) {
			ext.Algorithm = cmp.Or(ext.Algorithm, p.Algorithm)
		}
		if p.monitor != nil && p.monitor.Tags.sets(attrRise) {
			ext.HealthyThreshold = cmp.Or(ext.HealthyThreshold, p.monitor.Rise)
		}
	}
	return ext
}

// extensionsOf returns nil for an extension that sets nothing.
func extensionsOf(ext LoadBalancerExtension) provider.Extensions {
	if ext == (LoadBalancerExtension{}) {
		return nil
	}
	return provider.Extend(ext)
}

// backends returns nil if all members were put there by other means, so that passing it back leaves them alone.
func (b *balancer) backends(g *graph) *provider.Backends {
	backends := &provider.Backends{NodeGroups: b.Tags.values(tagGroup), Instances: b.Tags.values(tagInstance)}
	populated := false
	for _, p := range g.pools {
		for _, m := range p.members {
			populated = true
			if m.Status != pendingDelete {
				backends.Instances = append(backends.Instances, m.Tags.values(tagInstance)...)
			}
		}
	}
	slices.Sort(backends.Instances)
	backends.Instances = slices.Compact(backends.Instances)
	if populated && len(backends.NodeGroups)+len(backends.Instances) == 0 {
		return nil
	}
	return backends
}

func describeListener(lb *provider.LoadBalancer, l *listener, p *pool) {
	spec := provider.Listener{Protocol: l.transport(), Port: l.Port, BackendPort: l.Port}
	status := provider.ListenerStatus{Protocol: spec.Protocol, Port: l.Port, ID: l.ID, PoolID: l.PoolID}
	if len(lb.Spec.Listeners) == 0 && len(l.AllowedCIDRs) > 0 {
		lb.Spec.SourceRanges = slices.Sorted(slices.Values(l.sourceRanges()))
	}
	if l.Tags.sets(attrIdleTimeout) {
		spec.IdleTimeout = fromMilliseconds(min(l.ClientData, l.MemberData))
	}
	if p != nil {
		ports := p.ports(l.Port)
		spec.BackendPort = ports.backend
		spec.HealthCheck = p.monitor.describe(ports)
		if p.Tags.sets(attrProtocol) || lb.Owner == "" {
			spec.ProxyProtocol = p.proxyProtocol()
		}
		lb.Spec.SessionAffinity = cmp.Or(lb.Spec.SessionAffinity, p.affinity())
		for _, m := range p.members {
			status.Backends = append(status.Backends, provider.BackendStatus{
				ID: m.ID, Name: m.Name, Address: m.Address, Port: m.Port, Health: p.healthOf(m),
			})
		}
	}
	lb.Spec.Listeners = append(lb.Spec.Listeners, spec)
	lb.Status.Listeners = append(lb.Status.Listeners, status)
}

// healthOf is unknown in a pool without a monitor, whatever status a deleted one has left behind.
func (p *pool) healthOf(m member) provider.Health {
	switch {
	case p.MonitorID == "":
		return ""
	case m.Operating == online:
		return provider.Healthy
	case m.Operating == failing:
		return provider.Unhealthy
	}
	return ""
}

// describe returns nil for no monitor.
func (m *monitor) describe(ports ports) *provider.HealthCheck {
	if m == nil {
		return nil
	}
	check := &provider.HealthCheck{
		Protocol: m.protocol(), Port: cmp.Or(ports.check, ports.backend), Threshold: m.Rise,
		Interval: provider.Duration(time.Duration(m.Delay) * time.Second),
		Timeout:  provider.Duration(time.Duration(min(m.Timeout, m.Delay)) * time.Second),
	}
	if m.Tags.sets(attrRise) {
		check.Threshold = m.Fall
	}
	if m.usesHTTP() {
		check.Path = m.Path
	}
	return check
}

// protocol is the nearest portable one. An adopted pool may have a PING or TLS-HELLO monitor.
func (m *monitor) protocol() provider.Protocol {
	switch {
	case m.usesHTTP():
		return provider.Protocol(m.Type)
	case m.Type == "UDP-CONNECT":
		return provider.UDP
	}
	return provider.TCP
}

func (m *monitor) usesHTTP() bool { return m.Type == "HTTP" || m.Type == "HTTPS" }

func inError(kind string, p *part) *provider.Error {
	return provider.Errorf(provider.ErrFailed, "%s %s is in ERROR, and Octavia tells only its operators why", kind, p.ID)
}
