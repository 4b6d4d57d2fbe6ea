package ccm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/muster/muster/provider"
)

type loadBalancers struct {
	client *provider.Client
	translator
}

// checkConfig finds at start-up what would otherwise fail every Service.
func (l loadBalancers) checkConfig() error {
	spec, err := l.spec(&corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}}}})
	if err != nil {
		return err
	}
	spec.Name = "service"
	e := provider.AsError(l.client.LoadBalancers.Validate(spec))
	if e == nil {
		return nil
	}
	e.Resource = provider.Ref{}
	e.Field = "loadBalancers." + strings.TrimPrefix(e.Field, "listeners[0].")
	return e
}

func (l loadBalancers) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return loadBalancerName(service)
}

func (l loadBalancers) GetLoadBalancer(ctx context.Context, _ string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	balancer, err := l.client.LoadBalancers.Get(ctx, loadBalancerName(service), provider.NoWait())
	switch {
	case err == nil:
		return ingress(balancer), true, nil
	case !errors.Is(err, provider.ErrNotFound):
		return nil, false, err
	case awaitsCleanup(service):
		// The controller deletes only what exists, and an address can outlive its load balancer.
		return &corev1.LoadBalancerStatus{}, true, nil
	}
	return nil, false, nil
}

func awaitsCleanup(service *corev1.Service) bool {
	return servicehelpers.HasLBFinalizer(service) &&
		(service.DeletionTimestamp != nil || service.Spec.Type != corev1.ServiceTypeLoadBalancer)
}

func (l loadBalancers) EnsureLoadBalancer(ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	spec, err := l.spec(service)
	if err != nil {
		return nil, err
	}
	balancer, err := l.withBackends(ctx, nodes, func(backends provider.Backends) (*provider.LoadBalancer, error) {
		spec.Backends = &backends
		balancer, err := l.client.LoadBalancers.Ensure(ctx, spec, provider.NoWait())
		if errors.Is(err, provider.ErrNeedsReplace) && balancer != nil && asksForNewAddress(spec, balancer) {
			return l.client.LoadBalancers.Ensure(ctx, spec, provider.NoWait(), provider.AllowReplace())
		}
		return balancer, err
	})
	if err != nil {
		return nil, requeue(inServiceTerms(err))
	}
	return ingress(balancer), nil
}

// asksForNewAddress reports whether the Service itself rules out the address
// that it has. A slip in the configuration must not change every Service's.
func asksForNewAddress(spec provider.LoadBalancerSpec, current *provider.LoadBalancer) bool {
	requested, err := netip.ParseAddr(spec.Address)
	return spec.Internal != current.Spec.Internal || (err == nil && requested != current.Status.Address)
}

// UpdateLoadBalancer need not finish: after any error the controller calls EnsureLoadBalancer.
func (l loadBalancers) UpdateLoadBalancer(ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) error {
	_, err := l.withBackends(ctx, nodes, func(backends provider.Backends) (*provider.LoadBalancer, error) {
		return l.client.LoadBalancers.SetBackends(ctx, loadBalancerName(service), backends, provider.NoWait())
	})
	return requeue(err)
}

func (l loadBalancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *corev1.Service) error {
	return requeue(l.client.LoadBalancers.Delete(ctx, loadBalancerName(service), provider.NoWait()))
}

// withBackends calls change with the Nodes' instances. A Node outlives its
// machine by a minute or so, and must not hold up every Service meanwhile.
func (l loadBalancers) withBackends(ctx context.Context, nodes []*corev1.Node,
	change func(provider.Backends) (*provider.LoadBalancer, error),
) (*provider.LoadBalancer, error) {
	named, err := l.backends(nodes)
	if err != nil {
		return nil, err
	}
	balancer, refusal := change(provider.Backends{Instances: named})
	if e := provider.AsError(refusal); e == nil || e.Code != provider.ErrInvalid ||
		!strings.HasPrefix(e.Field, string(provider.FieldBackendInstances)) {
		return balancer, refusal
	}
	present, err := l.existing(ctx, named)
	if err != nil {
		return nil, err
	}
	// If no Node has a machine, the client is probably in the wrong project, so keep the backends.
	if len(present) == len(named) || len(present) == 0 {
		return balancer, refusal
	}
	return change(provider.Backends{Instances: present})
}

// backends names the instances of those Nodes that are on this cloud.
func (l loadBalancers) backends(nodes []*corev1.Node) ([]string, error) {
	var (
		named   []string
		foreign error
	)
	for _, node := range nodes {
		if node.Spec.ProviderID == "" {
			// The controller calls again when an uninitialized Node gets its provider ID.
			if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.TaintExternalCloudProvider }) {
				named = append(named, node.Name)
			}
		} else if id, err := l.client.Instances.CanonicalID(node.Spec.ProviderID); err != nil {
			foreign = fmt.Errorf("no node is on this cloud: node %q: %w", node.Name, err)
		} else {
			named = append(named, id)
		}
	}
	if len(named) == 0 {
		return nil, foreign
	}
	slices.Sort(named)
	return slices.Compact(named), nil
}

// existing drops the names and provider IDs that have no instance.
func (l loadBalancers) existing(ctx context.Context, named []string) ([]string, error) {
	all, err := l.client.Instances.List(ctx, provider.NoWait(), provider.IncludeUnowned())
	if err != nil {
		return nil, err
	}
	listed := make(map[string]bool, 2*len(all))
	for _, instance := range all {
		listed[instance.Spec.Name] = true
		listed[instance.Status.ProviderID] = true
	}
	var present []string
	for _, ref := range named {
		// A list can be silently partial, so an absence is confirmed by ID.
		if !listed[ref] && strings.Contains(ref, "://") {
			_, err := l.client.Instances.Get(ctx, ref, provider.NoWait(), provider.IncludeUnowned())
			if err != nil && !errors.Is(err, provider.ErrNotFound) {
				return nil, err
			}
			listed[ref] = err == nil
		}
		if listed[ref] {
			present = append(present, ref)
		}
	}
	return present, nil
}

func ingress(balancer *provider.LoadBalancer) *corev1.LoadBalancerStatus {
	status := &corev1.LoadBalancerStatus{}
	if address := balancer.Status.Address; address.IsValid() {
		// The API server defaults the mode, and the controller patches the Service whenever the two differ.
		status.Ingress = []corev1.LoadBalancerIngress{{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)}}
	}
	return status
}
