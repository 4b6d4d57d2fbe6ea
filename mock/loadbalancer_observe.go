package mock

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// observed converts b to the portable type. If brief, it leaves out the listeners' status.
func (b *balancer) observed(brief bool) *provider.LoadBalancer {
	lb := &provider.LoadBalancer{
		Marks: b.Marks, Spec: *b.spec.DeepCopy(),
		Status: provider.LoadBalancerStatus{ID: b.id, State: b.state, Address: b.address.ip, Addresses: []netip.Addr{b.address.ip}},
	}
	// A warm-up needs to know which machines have joined.
	if brief && b.spec.WarmUp == 0 {
		return lb
	}
	for _, l := range b.spec.Listeners {
		id := fmt.Sprintf("%s-%s-%d", b.id, l.Protocol, l.Port)
		status := provider.ListenerStatus{Protocol: l.Protocol, Port: l.Port, ID: id, PoolID: id + "-pool"}
		for _, m := range b.backends {
			backend := provider.BackendStatus{ID: id + "-" + m.ip.String(), Name: m.name, Address: m.ip, Port: l.BackendPort}
			if l.HealthCheck != nil {
				backend.Health = b.health[m.providerID]
			}
			status.Backends = append(status.Backends, backend)
		}
		lb.Status.Listeners = append(lb.Status.Listeners, status)
	}
	return lb
}

// probe returns what a load balancer's health checks find, by provider ID. It is nil if there are none.
func (c *Cloud) probe(b *balancer) map[string]provider.Health {
	if !slices.ContainsFunc(b.spec.Listeners, func(l provider.Listener) bool { return l.HealthCheck != nil }) {
		return nil
	}
	health := make(map[string]provider.Health, len(b.backends))
	for _, backend := range b.backends {
		health[backend.providerID] = provider.Unhealthy
		if m := c.byID[strings.TrimPrefix(backend.providerID, idPrefix)]; m != nil && m.state == provider.StateRunning {
			health[backend.providerID] = m.health
		}
	}
	return health
}
