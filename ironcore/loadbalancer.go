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

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// loadBalancers is the driver of LoadBalancers and their routing.
type loadBalancers struct {
	server
	catalog  *catalog
	machines *machines
}

// balancerView is the two objects of one name. Either may be nil.
type balancerView struct {
	*loadBalancers
	name     string
	balancer *api.LoadBalancer
	routing  *api.LoadBalancerRouting
}

func (d *loadBalancers) List(ctx context.Context, r provider.ListRequest) ([]provider.LoadBalancer, error) {
	var query kubeapi.Query
	if !r.IncludeUnowned {
		query.Labels = map[string]string{labelOwner: r.Owner}
	}
	if r.NodeGroup != "" {
		return d.naming(ctx, r.NodeGroup, query)
	}
	balancers, err := list[api.LoadBalancer](ctx, d.server, query)
	if len(balancers) == 0 {
		return nil, err
	}
	routings, err := list[api.LoadBalancerRouting](ctx, d.server, query)
	if err != nil {
		return nil, err
	}
	found := make([]provider.LoadBalancer, len(balancers))
	routingOf := byName(routings)
	for i, lb := range balancers {
		found[i] = *observeBalancer(lb, routingOf[lb.Name])
	}
	return found, nil
}

// naming returns the names of the load balancers that have a group among their backends.
func (d *loadBalancers) naming(ctx context.Context, group string, query kubeapi.Query) (found []provider.LoadBalancer, err error) {
	query.MetadataOnly = true
	routings, err := list[api.LoadBalancerRouting](ctx, d.server, query)
	for _, routing := range routings {
		if b := backendsOf(routing); b != nil && slices.Contains(b.NodeGroups, group) {
			found = append(found, provider.LoadBalancer{Marks: marksOf(routing.Labels), Spec: provider.LoadBalancerSpec{Name: routing.Name}})
		}
	}
	return found, err
}

func (d *loadBalancers) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	// The routing first: one that is read after its load balancer was found
	// missing could belong to a new one, and would be taken for a leftover.
	routing, err := find[api.LoadBalancerRouting](ctx, d.server, r.Name)
	if err != nil {
		return nil, err
	}
	balancer, err := find[api.LoadBalancer](ctx, d.server, r.Name)
	if err != nil {
		return nil, err
	}
	return &balancerView{d, r.Name, balancer, routing}, nil
}

func (v *balancerView) Observed() *provider.LoadBalancer {
	if v.balancer == nil {
		return nil
	}
	return observeBalancer(v.balancer, v.routing)
}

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
		return v.destroy(goal), nil
	case v.balancer != nil:
		return v.change(ctx, goal)
	case goal.Spec == nil:
		return provider.Step{}, provider.Errorf(provider.ErrNotFound, "there is no LoadBalancer %q", v.name)
	default:
		return v.build(ctx, goal)
	}
}

func (v *balancerView) waiting(what string) string {
	return fmt.Sprintf("LoadBalancer %q to %s", v.name, what)
}

func (v *balancerView) destroy(goal provider.LoadBalancerGoal) provider.Step {
	switch {
	case v.balancer != nil:
		return provider.Step{Writes: stages([]provider.Write{committing(v.remove(v.balancer))}), Waiting: v.waiting("be deleted")}
	case v.routing != nil && v.routing.Labels[labelOwner] == goal.Owner:
		step := v.discardRouting()
		step.Accepted = true
		return step
	}
	return provider.Step{Accepted: true}
}

func (v *balancerView) build(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	lb, routing, err := v.design(ctx, goal, *goal.Spec)
	if err != nil {
		return provider.Step{}, err
	}
	if v.routing != nil {
		// It would send the new load balancer's traffic to the backends of an old one.
		return v.clearRouting(goal)
	}
	step := provider.Step{Waiting: v.waiting("get an address")}
	if routing == nil {
		step.Writes = stages([]provider.Write{committing(v.create(lb))})
	} else {
		step.Writes = stages([]provider.Write{v.create(lb)}, []provider.Write{committing(v.createRouting(routing, lb))})
	}
	return step, nil
}

// design returns the objects of a new load balancer, having checked all that they
// refer to. There is no routing while the backends are managed elsewhere.
func (v *balancerView) design(ctx context.Context, goal provider.LoadBalancerGoal, spec provider.LoadBalancerSpec) (*api.LoadBalancer, *api.LoadBalancerRouting, error) {
	network, err := resolve[api.Network](ctx, v.catalog, string(provider.FieldLoadBalancerNetwork), cmp.Or(spec.Network, v.catalog.network))
	if err != nil {
		return nil, nil, err
	}
	lb := &api.LoadBalancer{
		ObjectMeta: metav1.ObjectMeta{
			Name: v.name, Labels: markLabels(goal.Marks, provider.Membership{}),
			Annotations: withoutEmpty(map[string]string{annotationDescription: spec.Description}),
		},
		Spec: api.LoadBalancerSpec{NetworkRef: api.Ref{Name: network.Name}, Ports: portsOf(spec.Listeners)},
	}
	if err := v.address(ctx, lb, spec); err != nil {
		return nil, nil, err
	}
	if err := checkAnnotations(provider.FieldDescription, lb.Annotations); err != nil || goal.Backends == nil {
		return lb, nil, err
	}
	r, err := v.route(ctx, lb, goal)
	if err != nil {
		return nil, nil, err
	}
	return lb, r.routing(lb.Name, goal.Marks, network), nil
}

// address fills in the type, the family and the source of lb's address.
func (v *balancerView) address(ctx context.Context, lb *api.LoadBalancer, spec provider.LoadBalancerSpec) error {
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
		source.Value, family = given.String(), familyOf(given)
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

func (v *balancerView) change(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	lb := v.balancer
	observed := v.Observed()
	have := observed.Spec
	want := observed.Spec
	var step provider.Step
	if goal.Spec != nil {
		want, step.Replaces = overlayBalancer(observed, *goal.Spec)
		if step.Replaces {
			return v.replace(ctx, goal, provider.Diff(have, want))
		}
		if want.Subnet != have.Subnet {
			if _, err := resolve[api.Prefix](ctx, v.catalog, string(provider.FieldLoadBalancerSubnet), want.Subnet); err != nil {
				return step, err
			}
		}
		if !observed.Status.Address.IsValid() {
			step.Waiting = v.waiting("get an address")
		}
	}
	if v.routing != nil && !belongsTo(v.routing, lb) {
		return v.clearRouting(goal)
	}

	marks := observed.Marks
	if marks.Owner == "" {
		marks = goal.Marks
	}
	var r *route
	// While only the address is awaited, the backends can wait for the last pass.
	if goal.Backends != nil && (step.Waiting == "" || !sameBackends(have.Backends, goal.Backends)) {
		var err error
		if r, err = v.route(ctx, lb, goal); err != nil {
			return step, err
		}
		want.Backends = &r.backends
		step.Waiting = cmp.Or(step.Waiting, r.waiting)
	}

	first, err := v.amend(marks, have, want, goal.Backends != nil)
	if err != nil {
		return step, err
	}
	second, err := v.amendRouting(ctx, marks, r)
	step.Writes = stages(first, second)
	// Destinations follow from the stored backends, and may change again without the goal doing so.
	step.Accepted = len(first) == 0 && (r == nil || sameBackends(have.Backends, want.Backends))
	if !step.Accepted {
		step.Changes = provider.Diff(have, want)
	}
	return step, err
}

// replace deletes the load balancer, for a later pass to create it anew. The API
// accepts a change of type, but the network behind it does not follow.
func (v *balancerView) replace(ctx context.Context, goal provider.LoadBalancerGoal, changes []provider.FieldChange) (provider.Step, error) {
	// The address must not be lost for a successor that cannot be made.
	if _, _, err := v.design(ctx, goal, *goal.Spec); err != nil {
		return provider.Step{}, err
	}
	return provider.Step{
		Changes: changes, Replaces: true,
		Writes: stages([]provider.Write{v.remove(v.balancer)}), Waiting: v.waiting("be deleted"),
	}, nil
}

// overlayBalancer returns the observed spec with those fields of spec that are
// set, backends apart, and whether that takes another load balancer.
func overlayBalancer(observed *provider.LoadBalancer, spec provider.LoadBalancerSpec) (want provider.LoadBalancerSpec, replaces bool) {
	have := observed.Spec
	want = have
	want.Description = cmp.Or(spec.Description, have.Description)
	want.Listeners = spec.Listeners
	want.Network = cmp.Or(spec.Network, have.Network)
	want.Subnet = cmp.Or(spec.Subnet, have.Subnet)
	want.Internal = spec.Internal
	want.IPFamily = cmp.Or(spec.IPFamily, have.IPFamily)
	// Asking for the address that it has changes nothing, wherever that came from.
	if given, err := netip.ParseAddr(spec.Address); err == nil && given != observed.Status.Address {
		want.Address = given.String()
	}
	fromSubnet := have.Internal && have.Address == ""
	return want, want.Network != have.Network || want.Internal != have.Internal || want.IPFamily != have.IPFamily ||
		want.Address != have.Address || (fromSubnet && want.Subnet != have.Subnet)
}

// amend names the write, if one is needed, that changes the LoadBalancer in place.
func (v *balancerView) amend(marks provider.Marks, have, want provider.LoadBalancerSpec, routed bool) ([]provider.Write, error) {
	lb := v.balancer
	annotations := withoutEmpty(map[string]string{annotationDescription: want.Description})
	if want.Subnet != have.Subnet {
		annotations[annotationSubnet] = want.Subnet
	}
	var p patch
	p.Metadata.Labels = editsFor(lb.Labels, markLabels(marks, provider.Membership{}))
	p.Metadata.Annotations = editsFor(lb.Annotations, annotations)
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
	return []provider.Write{committing(v.update("update", lb, p))}, checkAnnotations(provider.FieldDescription, annotations)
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
