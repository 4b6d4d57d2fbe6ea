package mock

import (
	"cmp"
	"slices"

	"github.com/muster/muster/provider"
)

// overlay returns the spec that b must have to meet spec. A field that spec
// leaves unset keeps its value, and so do the backends, which setBackends changes.
func (b *balancer) overlay(spec *provider.LoadBalancerSpec) provider.LoadBalancerSpec {
	have := &b.spec
	want := *spec.DeepCopy()
	if want.Address == "" || want.Address == b.address.ip.String() {
		want.Address = have.Address
	}
	want.Description = cmp.Or(want.Description, have.Description)
	want.Network = cmp.Or(want.Network, have.Network)
	want.Subnet = cmp.Or(want.Subnet, have.Subnet)
	want.SessionAffinity = cmp.Or(want.SessionAffinity, have.SessionAffinity)
	want.Backends = have.Backends
	for i, l := range want.Listeners {
		same := func(had provider.Listener) bool { return had.Port == l.Port && had.Protocol == l.Protocol }
		if j := slices.IndexFunc(have.Listeners, same); j >= 0 {
			want.Listeners[i].IdleTimeout = cmp.Or(l.IdleTimeout, have.Listeners[j].IdleTimeout)
		}
	}
	if want.IPFamily == "" || (want.IPFamily == provider.IPv6) == (have.IPFamily == provider.IPv6) {
		want.IPFamily = have.IPFamily
	}
	return want
}

// sameFrontend reports whether two specs agree on the fields that cannot change in place.
func sameFrontend(a, b *provider.LoadBalancerSpec) bool {
	sameAddress := a.Address == b.Address && a.IPFamily == b.IPFamily && a.Internal == b.Internal
	return sameAddress && a.Network == b.Network && a.Subnet == b.Subnet
}
