package mock

import (
	"fmt"

	"github.com/muster/muster/provider"
)

// observed converts b to the portable type. If brief, it leaves out the listeners' status.
func (b *balancer) observed(brief bool) *provider.LoadBalancer {
	lb := &provider.LoadBalancer{
		Marks: b.Marks, Spec: *b.spec.DeepCopy(),
		Status: provider.LoadBalancerStatus{ID: b.id, State: b.state, Address: b.address.ip},
	}
	if brief {
		return lb
	}
	for _, l := range b.spec.Listeners {
		id := fmt.Sprintf("%s-%s-%d", b.id, l.Protocol, l.Port)
		status := provider.ListenerStatus{Protocol: l.Protocol, Port: l.Port, ID: id, PoolID: id + "-pool"}
		for _, m := range b.backends {
			status.Backends = append(status.Backends, provider.BackendStatus{
				ID: id + "-" + m.ip.String(), Name: m.name, Address: m.ip, Port: l.BackendPort,
			})
		}
		lb.Status.Listeners = append(lb.Status.Listeners, status)
	}
	return lb
}
