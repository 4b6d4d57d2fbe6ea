package ironcore

import (
	"cmp"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// overlayBalancer returns the observed spec with those fields of spec that are
// set. It leaves the backends as they are.
func overlayBalancer(observed *provider.LoadBalancer, spec provider.LoadBalancerSpec) provider.LoadBalancerSpec {
	have := observed.Spec
	want := have
	want.Description = cmp.Or(spec.Description, have.Description)
	want.Listeners = spec.Listeners
	want.WarmUp = spec.WarmUp
	want.Drain = spec.Drain
	want.Network = cmp.Or(spec.Network, have.Network)
	want.Subnet = cmp.Or(spec.Subnet, have.Subnet)
	want.Internal = spec.Internal
	want.IPFamily = cmp.Or(spec.IPFamily, have.IPFamily)
	// Asking for the address that it has changes nothing, wherever that came from.
	if given, err := netip.ParseAddr(spec.Address); err == nil && given != observed.Status.Address {
		want.Address = given.String()
	}
	return want
}

// needsNewBalancer reports whether want differs from have in a field that cannot change in place.
func needsNewBalancer(have, want provider.LoadBalancerSpec) bool {
	if want.Network != have.Network || want.Internal != have.Internal {
		return true
	}
	if want.IPFamily != have.IPFamily || want.Address != have.Address {
		return true
	}
	addressFromSubnet := have.Internal && have.Address == ""
	return addressFromSubnet && want.Subnet != have.Subnet
}

// belongsTo reports whether a routing is lb's, and not one that an earlier load balancer of that name left.
func belongsTo(routing *api.LoadBalancerRouting, lb *api.LoadBalancer) bool {
	if deleting(routing) {
		return false
	}
	if controller := metav1.GetControllerOfNoCopy(routing); controller != nil && controller.Kind == string(api.KindLoadBalancer) {
		return controller.UID == lb.UID
	}
	mark := routing.Labels[driverkit.LabelOwner]
	return mark == "" || mark == lb.Labels[driverkit.LabelOwner]
}

func sameBackends(a, b *provider.Backends) bool {
	if a == nil || b == nil {
		return false
	}
	return slices.Equal(sorted(a.NodeGroups), sorted(b.NodeGroups)) && slices.Equal(sorted(a.Instances), sorted(b.Instances))
}
