package ironcore

import (
	"cmp"
	"math"
	"net/netip"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// interfaceName matches the name of an interface that Muster asked for, and captures its machine's.
var interfaceName = regexp.MustCompile(`^(.+)-` + interfacePrefix + `[0-9]+$`)

// observeBalancer returns the portable form. The routing may be nil.
func observeBalancer(lb *api.LoadBalancer, routing *api.LoadBalancerRouting) *provider.LoadBalancer {
	spec := provider.LoadBalancerSpec{
		Name: lb.Name, Description: lb.Annotations[annotationDescription],
		Network: lb.Spec.NetworkRef.Name, Subnet: cmp.Or(subnetOf(lb.Spec.IPs), lb.Annotations[annotationSubnet]),
		Internal: lb.Spec.Type == api.Internal, IPFamily: provider.IPFamily(familyOfBalancer(lb)),
		Listeners: listenersOf(lb.Spec.Ports),
		WarmUp:    durationOf(lb.Annotations[annotationWarmUp]), Drain: durationOf(lb.Annotations[annotationDrain]),
	}
	if spec.Internal && len(lb.Spec.IPs) > 0 {
		spec.Address = lb.Spec.IPs[0].Value
	}
	status := provider.LoadBalancerStatus{ID: string(lb.UID), State: provider.StatePending}
	for _, ip := range lb.Status.IPs {
		if addr, err := netip.ParseAddr(ip); err == nil && familyOf(addr) == familyOfBalancer(lb) {
			status.Address = addr
			status.Addresses = []netip.Addr{addr}
			status.State = provider.StateRunning
			break
		}
	}
	if deleting(lb) {
		status.State = provider.StateDeleting
	}

	var backends []provider.BackendStatus
	if routing != nil && belongsTo(routing, lb) {
		spec.Backends = backendsOf(routing)
		for _, d := range routing.Destinations {
			backend := provider.BackendStatus{ID: d.TargetRef.Name}
			backend.Address, _ = netip.ParseAddr(d.IP) // The server has checked it.
			if match := interfaceName.FindStringSubmatch(d.TargetRef.Name); match != nil {
				backend.Name = match[1]
			}
			backends = append(backends, backend)
		}
	}
	// Every port has the same backends.
	for _, l := range spec.Listeners {
		listener := provider.ListenerStatus{Protocol: l.Protocol, Port: l.Port, Backends: slices.Clone(backends)}
		for i := range listener.Backends {
			listener.Backends[i].Port = l.Port
		}
		status.Listeners = append(status.Listeners, listener)
	}
	return &provider.LoadBalancer{Marks: driverkit.MarksOf(lb.Labels), Spec: spec, Status: status}
}

func familyOfBalancer(lb *api.LoadBalancer) corev1.IPFamily {
	if len(lb.Spec.IPFamilies) == 0 {
		return corev1.IPv4Protocol
	}
	return lb.Spec.IPFamilies[0]
}

// listenersOf returns a listener for each port of each range. IronCore does not check every range.
func listenersOf(ports []api.Port) (listeners []provider.Listener) {
	for _, p := range ports {
		protocol := cmp.Or(provider.Protocol(p.Protocol), provider.TCP)
		first := int(p.Port)
		for port := first; port == first || (0 < first && port <= min(int(p.EndPort), math.MaxUint16)); port++ {
			listeners = append(listeners, provider.Listener{Protocol: protocol, Port: port, BackendPort: port})
		}
	}
	slices.SortFunc(listeners, func(a, b provider.Listener) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
	return listeners
}
