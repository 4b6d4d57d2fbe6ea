package ironcore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

func (v *balancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	if goal.Spec != nil {
		if err := goal.Spec.Extensions.Decode(&noExtension{}); err != nil {
			return provider.Step{}, err
		}
		if goal.Spec.Address != "" && !goal.Spec.Internal {
			return provider.Step{}, provider.Unsupported(string(provider.FieldAddress), "IronCore chooses the address of a public load balancer")
		}
	}
	switch {
	case v.balancer != nil && deleting(v.balancer):
		return provider.Step{Accepted: goal.Delete, Waiting: v.waiting("be deleted")}, nil
	case goal.Delete:
		return v.deleteStep(ctx, goal)
	case v.balancer != nil:
		return v.updateStep(ctx, goal)
	case goal.Spec == nil:
		return provider.Step{}, provider.Errorf(provider.ErrNotFound, "there is no LoadBalancer %q", v.name)
	default:
		return v.createStep(ctx, goal)
	}
}

func (v *balancerView) waiting(what string) string {
	return fmt.Sprintf("LoadBalancer %q to %s", v.name, what)
}

// deleteStep deletes the LoadBalancer, and then a routing that it has left behind. Its Prefix is the garbage collector's.
func (v *balancerView) deleteStep(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	switch {
	case v.balancer != nil:
		return provider.Step{Writes: driverkit.Together(driverkit.Committing(v.remove(v.balancer))), Waiting: v.waiting("be deleted")}, nil
	case v.routing != nil && v.routing.Labels[driverkit.LabelOwner] == goal.Owner:
		step := v.discardRouting()
		step.Accepted = true
		return step, nil
	}
	waiting, err := v.uncollectedPrefix(ctx, api.KindLoadBalancer, v.name)
	return provider.Step{Accepted: true, Waiting: waiting}, err
}

// createStep creates the LoadBalancer, and then its routing.
func (v *balancerView) createStep(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	lb, routing, err := v.newObjects(ctx, goal, *goal.Spec)
	if err != nil {
		return provider.Step{}, err
	}
	if v.routing != nil {
		// This leftover routing would send the new load balancer's traffic to the backends of an old one.
		return v.clearRouting(goal)
	}
	step := provider.Step{Waiting: v.waiting("get an address")}
	if routing == nil {
		step.Writes = driverkit.Together(driverkit.Committing(v.create(lb)))
	} else {
		step.Writes = driverkit.InOrder([]provider.Write{v.create(lb)}, []provider.Write{driverkit.Committing(v.createRouting(routing, lb))})
	}
	return step, nil
}

// newObjects returns the objects of a new load balancer, having checked all that they
// refer to. There is no routing while the backends are managed elsewhere.
func (v *balancerView) newObjects(ctx context.Context, goal provider.LoadBalancerGoal, spec provider.LoadBalancerSpec) (*api.LoadBalancer, *api.LoadBalancerRouting, error) {
	network, err := resolve[api.Network](ctx, v.catalog, string(provider.FieldLoadBalancerNetwork), cmp.Or(spec.Network, v.catalog.network))
	if err != nil {
		return nil, nil, err
	}
	lb := &api.LoadBalancer{
		ObjectMeta: metav1.ObjectMeta{
			Name: v.name, Labels: driverkit.MarkLabels(goal.Marks, provider.Membership{}),
			Annotations: balancerAnnotations(spec),
		},
		Spec: api.LoadBalancerSpec{NetworkRef: api.Ref{Name: network.Name}, Ports: portsOf(spec.Listeners)},
	}
	if err := v.setAddress(ctx, lb, spec); err != nil {
		return nil, nil, err
	}
	if err := checkAnnotations(provider.FieldDescription, lb.Annotations); err != nil || goal.Backends == nil {
		return lb, nil, err
	}
	r, err := v.resolveRoute(ctx, lb, goal)
	if err != nil {
		return nil, nil, err
	}
	return lb, r.routing(lb.Name, goal.Marks, network), nil
}

// setAddress fills in the type, the family and the source of lb's address.
func (v *balancerView) setAddress(ctx context.Context, lb *api.LoadBalancer, spec provider.LoadBalancerSpec) error {
	const field = string(provider.FieldLoadBalancerSubnet)
	var (
		source api.IPSource
		family = corev1.IPFamily(cmp.Or(spec.IPFamily, provider.IPv4))
	)
	switch given, err := netip.ParseAddr(spec.Address); {
	case spec.Internal && err != nil:
		if source, family, err = v.catalog.addressFrom(ctx, field, cmp.Or(spec.Subnet, v.catalog.subnet)); err != nil {
			return err
		}
	case spec.Internal:
		source.Value = given.String()
		family = familyOf(given)
		fallthrough
	default:
		// The address does not come from the subnet, so the subnet is only remembered.
		if spec.Subnet != "" {
			if _, err := resolve[api.Prefix](ctx, v.catalog, field, spec.Subnet); err != nil {
				return err
			}
			lb.Annotations[annotationSubnet] = spec.Subnet
		}
	}
	if spec.IPFamily != "" && family != corev1.IPFamily(spec.IPFamily) {
		return provider.Invalid(string(provider.FieldIPFamily), "is %s, but the address would be %s", spec.IPFamily, family)
	}
	lb.Spec.Type = api.Public
	lb.Spec.IPFamilies = []corev1.IPFamily{family}
	if spec.Internal {
		lb.Spec.Type = api.Internal
		lb.Spec.IPs = []api.IPSource{source}
	}
	return nil
}

// updateStep brings an existing load balancer to its goal, in place if it can.
func (v *balancerView) updateStep(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	observed := v.Observed()
	have := observed.Spec
	want := observed.Spec
	if goal.Spec != nil {
		want = overlayBalancer(observed, *goal.Spec)
		if needsNewBalancer(have, want) {
			return v.replace(ctx, goal, provider.Diff(have, want))
		}
		if want.Subnet != have.Subnet {
			if _, err := resolve[api.Prefix](ctx, v.catalog, string(provider.FieldLoadBalancerSubnet), want.Subnet); err != nil {
				return provider.Step{}, err
			}
		}
	}
	if v.routing != nil && !belongsTo(v.routing, v.balancer) {
		return v.clearRouting(goal)
	}
	return v.updateInPlace(ctx, goal, observed, want)
}

// updateInPlace patches the LoadBalancer, and then its routing.
func (v *balancerView) updateInPlace(ctx context.Context, goal provider.LoadBalancerGoal, observed *provider.LoadBalancer, want provider.LoadBalancerSpec) (provider.Step, error) {
	have := observed.Spec
	var step provider.Step
	if goal.Spec != nil && !observed.Status.Address.IsValid() {
		step.Waiting = v.waiting("get an address")
	}
	marks := observed.Marks
	if marks.Owner == "" {
		marks = goal.Marks
	}

	// Resolving the backends costs reads. If they are unchanged, put it off until the address has come.
	var r *route
	if goal.Backends != nil && (step.Waiting == "" || !sameBackends(have.Backends, goal.Backends)) {
		var err error
		if r, err = v.resolveRoute(ctx, v.balancer, goal); err != nil {
			return step, err
		}
		want.Backends = &r.backends
		step.Waiting = cmp.Or(step.Waiting, r.waiting)
	}

	first, err := v.patchBalancer(marks, have, want, goal.Backends != nil)
	if err != nil {
		return step, err
	}
	second, err := v.patchRouting(ctx, marks, r)
	step.Writes = driverkit.InOrder(first, second)

	// The goal is accepted once its backends are stored. The destinations follow
	// from those, and keep changing as machines come and go.
	step.Accepted = len(first) == 0 && (r == nil || sameBackends(have.Backends, want.Backends))
	if !step.Accepted {
		step.Changes = provider.Diff(have, want)
	}
	return step, err
}

// replace deletes the load balancer, for a later pass to create it anew. The API
// accepts a change of type, but the network behind it does not follow.
func (v *balancerView) replace(ctx context.Context, goal provider.LoadBalancerGoal, changes []provider.FieldChange) (provider.Step, error) {
	// Check that the new one can be made before giving up the old one's address.
	if _, _, err := v.newObjects(ctx, goal, *goal.Spec); err != nil {
		return provider.Step{}, err
	}
	return provider.Step{
		Changes: changes, Replaces: true,
		Writes: driverkit.Together(v.remove(v.balancer)), Waiting: v.waiting("be deleted"),
	}, nil
}

// patchBalancer names the write, if one is needed, that changes the LoadBalancer in place.
func (v *balancerView) patchBalancer(marks provider.Marks, have, want provider.LoadBalancerSpec, routed bool) ([]provider.Write, error) {
	lb := v.balancer
	annotations := balancerAnnotations(want)
	if want.Subnet != have.Subnet {
		annotations[annotationSubnet] = want.Subnet
	}
	var p patch
	p.Metadata.Labels = editsFor(lb.Labels, driverkit.MarkLabels(marks, provider.Membership{}))
	p.Metadata.Annotations = editsFor(lb.Annotations, annotations, annotationWarmUp, annotationDrain)
	if ports := portsOf(want.Listeners); !slices.Equal(ports, portsOf(have.Listeners)) {
		p.Spec.Ports = ports
	}
	if routed && lb.Spec.NetworkInterfaceSelector != nil {
		// With a selector IronCore writes the routing, over ours.
		p.Spec.NetworkInterfaceSelector = json.RawMessage("null")
	}
	if p.empty() {
		return nil, nil
	}
	return []provider.Write{driverkit.Committing(v.update("update", lb, p))}, checkAnnotations(provider.FieldDescription, annotations)
}

// checkAnnotations refuses a field whose value, stored in these annotations, would not fit.
func checkAnnotations(field provider.Field, annotations map[string]string) error {
	if apivalidation.ValidateAnnotationsSize(annotations) != nil {
		return provider.Invalid(string(field), "must fit in %d KiB of annotations", apivalidation.TotalAnnotationSizeLimitB>>10)
	}
	return nil
}

// portsOf returns the listeners' ports in order.
func portsOf(listeners []provider.Listener) []api.Port {
	ports := make([]api.Port, len(listeners))
	for i, l := range listeners {
		ports[i] = api.Port{Protocol: corev1.Protocol(l.Protocol), Port: int32(l.Port)}
	}
	slices.SortFunc(ports, func(a, b api.Port) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
	return ports
}
