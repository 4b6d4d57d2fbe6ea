package ironcore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// fewInstances is how many backends are read one by one, rather than found in a list of all
// machines. provider.Client has the same threshold, so the reads that it has made are reused.
const fewInstances = 3

// route is a goal's backends in IronCore's terms.
type route struct {
	// backends are what is stored, to be observed later.
	backends     provider.Backends
	destinations []api.Destination
	// waiting is set while the network has yet to serve a backend.
	waiting string
}

// resolveRoute finds the destinations for the goal's backends. A KeepOnly target gets one only if it has one now.
func (v *balancerView) resolveRoute(ctx context.Context, lb *api.LoadBalancer, goal provider.LoadBalancerGoal) (*route, error) {
	targets, err := goal.Targets(ctx)
	if err != nil {
		return nil, err
	}
	r := &route{backends: provider.Backends{NodeGroups: sorted(goal.Backends.NodeGroups)}, destinations: []api.Destination{}}
	for _, target := range targets.Instances {
		if target.Ref != "" {
			r.backends.Instances = append(r.backends.Instances, target.Ref)
		}
	}
	r.backends.Instances = sorted(r.backends.Instances)

	routed := v.routedInterfaces()
	for _, target := range targets.Instances {
		m, err := v.machines.named(ctx, target.Name, backendScope(goal, target.Name, target.NodeGroup))
		if err != nil {
			return nil, err
		}
		if m == nil {
			continue
		}
		switch d, attached := m.destination(lb); {
		case target.KeepOnly && !routed[d.TargetRef.Name]:
		case d.IP != "":
			r.destinations = append(r.destinations, d)
		case target.KeepOnly:
		case attached:
			r.waiting = cmp.Or(r.waiting, fmt.Sprintf("the network to serve Machine %q", m.Name))
		default:
			field := provider.FieldBackendInstances
			if target.Ref == "" {
				field = provider.FieldBackendNodeGroups
			}
			return nil, provider.Invalid(string(field), "the Machine %q has no %s interface in the Network %q",
				m.Name, familyOfBalancer(lb), lb.Spec.NetworkRef.Name)
		}
	}
	r.destinations = sortedDestinations(r.destinations)
	return r, checkAnnotations(provider.FieldBackendInstances, r.annotations())
}

// routedInterfaces returns the names of the interfaces that get traffic now.
func (v *balancerView) routedInterfaces() map[string]bool {
	routed := map[string]bool{}
	if v.routing != nil {
		for _, d := range v.routing.Destinations {
			routed[d.TargetRef.Name] = true
		}
	}
	return routed
}

// backendScope returns the scope in which this pass is likely to have read a backend already.
func backendScope(goal provider.LoadBalancerGoal, name, group string) scope {
	switch {
	case group != "":
		return scope{owner: goal.Owner, group: group}
	case len(goal.Backends.Instances) <= fewInstances:
		return scope{name: name}
	}
	return scope{}
}

func (r *route) annotations() map[string]string {
	data, _ := json.Marshal(r.backends) // Lists of strings always encode.
	return map[string]string{annotationBackends: string(data)}
}

// destination returns where lb should send the machine's traffic. It has no IP
// if there is no such place yet, and attached is false if there never will be.
func (m *machine) destination(lb *api.LoadBalancer) (d api.Destination, attached bool) {
	family := familyOfBalancer(lb)
	for i, entry := range m.Spec.NetworkInterfaces {
		spec := m.interfaceSpec(i)
		nic := m.interfaces[i]
		if spec == nil || spec.NetworkRef != lb.Spec.NetworkRef || !slices.Contains(spec.IPFamilies, family) {
			continue
		}
		d.TargetRef.Name = entry.ObjectName(m.Name)
		// The network finds a destination's host by the interface's provider ID.
		if nic == nil || nic.Spec.ProviderID == "" {
			return d, true
		}
		d.TargetRef.UID = nic.UID
		d.TargetRef.ProviderID = nic.Spec.ProviderID
		for _, ip := range nic.Status.IPs {
			if addr, err := netip.ParseAddr(ip); err == nil && familyOf(addr) == family {
				d.IP = ip
				break
			}
		}
		return d, true
	}
	return d, false
}

func sortedDestinations(destinations []api.Destination) []api.Destination {
	destinations = slices.Clone(destinations)
	slices.SortFunc(destinations, func(a, b api.Destination) int {
		return cmp.Or(cmp.Compare(a.TargetRef.Name, b.TargetRef.Name), cmp.Compare(a.IP, b.IP))
	})
	return slices.Compact(destinations)
}

func (r *route) routing(name string, marks provider.Marks, network *api.Network) *api.LoadBalancerRouting {
	return &api.LoadBalancerRouting{
		ObjectMeta:   metav1.ObjectMeta{Name: name, Labels: driverkit.MarkLabels(marks, provider.Membership{}), Annotations: r.annotations()},
		NetworkRef:   api.UIDRef{Name: network.Name, UID: network.UID},
		Destinations: r.destinations,
	}
}

// createRouting takes lb's UID only when it runs, since an earlier stage may be creating lb.
func (v *balancerView) createRouting(routing *api.LoadBalancerRouting, lb *api.LoadBalancer) provider.Write {
	return driverkit.Write(summary("create", routing), func(ctx context.Context) error {
		routing.OwnerReferences = api.OwnedBy(lb)
		return v.post(ctx, routing)
	})
}

// patchRouting names the write, if one is needed, that gives the routing the
// marks and the route, which is nil to leave the backends alone.
func (v *balancerView) patchRouting(ctx context.Context, marks provider.Marks, r *route) ([]provider.Write, error) {
	lb := v.balancer
	if v.routing == nil {
		if r == nil {
			return nil, nil
		}
		network, err := resolve[api.Network](ctx, v.catalog, string(provider.FieldLoadBalancerNetwork), lb.Spec.NetworkRef.Name)
		if err != nil {
			return nil, err
		}
		return []provider.Write{driverkit.Committing(v.createRouting(r.routing(lb.Name, marks, network), lb))}, nil
	}
	if r == nil && v.routing.Labels[driverkit.LabelOwner] == "" && !metav1.IsControlledBy(v.routing, lb) {
		return nil, nil // Whoever manages the backends made it.
	}
	var p patch
	p.Metadata.Labels = editsFor(v.routing.Labels, driverkit.MarkLabels(marks, provider.Membership{}))
	if metav1.GetControllerOfNoCopy(v.routing) == nil {
		p.Metadata.OwnerReferences = append(slices.Clone(v.routing.OwnerReferences), api.OwnedBy(lb)...)
	}
	if r != nil {
		p.Metadata.Annotations = editsFor(v.routing.Annotations, r.annotations())
		if !slices.Equal(sortedDestinations(v.routing.Destinations), r.destinations) {
			p.Destinations = r.destinations
		}
	}
	if p.empty() {
		return nil, nil
	}
	return []provider.Write{driverkit.Committing(v.update("update", v.routing, p))}, nil
}

// clearRouting gets a routing that belongs to no load balancer out of the way.
func (v *balancerView) clearRouting(goal provider.LoadBalancerGoal) (provider.Step, error) {
	switch controller := metav1.GetControllerOfNoCopy(v.routing); {
	case v.routing.Labels[driverkit.LabelOwner] == goal.Owner, deleting(v.routing):
		return v.discardRouting(), nil
	case controller != nil && controller.Kind == string(api.KindLoadBalancer):
		return provider.Step{Waiting: fmt.Sprintf("the LoadBalancerRouting of an earlier %q to be collected", v.name)}, nil
	}
	return provider.Step{}, provider.Errorf(provider.ErrNotOwned, "someone else has a LoadBalancerRouting named %q", v.name)
}

func (v *balancerView) discardRouting() provider.Step {
	if deleting(v.routing) {
		return provider.Step{Waiting: fmt.Sprintf("LoadBalancerRouting %q to be deleted", v.name)}
	}
	return provider.Step{Writes: driverkit.Together(v.remove(v.routing))}
}

// backendsOf returns nil for a routing whose backends Muster has never set.
func backendsOf(routing *api.LoadBalancerRouting) (b *provider.Backends) {
	if json.Unmarshal([]byte(routing.Annotations[annotationBackends]), &b) != nil {
		return nil
	}
	return b
}

func sorted(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
