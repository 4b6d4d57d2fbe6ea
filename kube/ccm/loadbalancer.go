package ccm

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/muster/muster/provider"
)

// loadBalancers is the cloudprovider.LoadBalancer of a [Cloud].
type loadBalancers struct {
	client *provider.Client
	translator
	events   *events
	backends *backendSync
}

func newLoadBalancers(client *provider.Client, t translator) *loadBalancers {
	l := &loadBalancers{client: client, translator: t, events: &events{}}
	l.backends = newBackendSync(client, t.config, l.events)
	return l
}

// loadBalancerName includes the UID, so that two clusters that share an owner
// by mistake do not take each other's load balancers. It must never change.
func loadBalancerName(service *corev1.Service) string {
	return provider.Name(service.Namespace, service.Name, string(service.UID))
}

func (l *loadBalancers) GetLoadBalancerName(_ context.Context, _ string, service *corev1.Service) string {
	return loadBalancerName(service)
}

func (l *loadBalancers) GetLoadBalancer(ctx context.Context, _ string, service *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	balancer, err := l.client.LoadBalancers.Get(ctx, loadBalancerName(service), provider.NoWait())
	switch {
	case err == nil:
		return statusOf(balancer, annotatedHostname(service)), true, nil
	case !errors.Is(err, provider.ErrNotFound):
		return nil, false, err
	case awaitsCleanup(service):
		l.warnIfLeftBehind(ctx, service)
		// The controller deletes only what exists, and an address can outlive its load balancer.
		return &corev1.LoadBalancerStatus{}, true, nil
	}
	return nil, false, nil
}

func awaitsCleanup(service *corev1.Service) bool {
	return servicehelpers.HasLBFinalizer(service) &&
		(service.DeletionTimestamp != nil || service.Spec.Type != corev1.ServiceTypeLoadBalancer)
}

func (l *loadBalancers) EnsureLoadBalancer(ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	memory := l.backends.hold(service, nodes)
	defer memory.Unlock()
	if !memory.attempt.isFor(service) {
		memory.attempt = &attempt{service: service}
	}

	status, err := newEnsurer(l, memory).run(ctx)
	if _, temporary := provider.RetryAfter(err); !temporary {
		memory.attempt = nil
	}
	if err == nil {
		memory.served = true
		l.backends.schedule(loadBalancerName(service), nil)
		return status, nil
	}

	// Whatever is wrong with the Service, the load balancer that it has must go on following the Nodes.
	if isFailure(err) && len(nodes) > 0 {
		if after, unfinished := provider.RetryAfter(l.backends.follow(ctx, memory)); unfinished {
			return nil, retryIn(after, err)
		}
	}
	return nil, requeue(err)
}

func (l *loadBalancers) UpdateLoadBalancer(ctx context.Context, _ string, service *corev1.Service, nodes []*corev1.Node) error {
	if awaitsCleanup(service) {
		return nil
	}
	memory := l.backends.hold(service, nodes)
	defer memory.Unlock()
	return requeue(l.backends.follow(ctx, memory))
}

func (l *loadBalancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *corev1.Service) error {
	l.backends.forget(service)
	return requeue(l.client.LoadBalancers.Delete(ctx, loadBalancerName(service), provider.NoWait()))
}

// statusOf says where clients connect. A host name stands alone, since the addresses behind it can change.
func statusOf(balancer *provider.LoadBalancer, hostname string) *corev1.LoadBalancerStatus {
	if hostname == "" {
		hostname = strings.ToLower(balancer.Status.Hostname) // The API server takes no other.
	}
	if hostname != "" {
		return &corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{Hostname: hostname}}}
	}

	// The API server defaults the mode, and the controller patches the Service whenever the two differ.
	mode := corev1.LoadBalancerIPModeVIP
	if slices.ContainsFunc(balancer.Spec.Listeners, func(l provider.Listener) bool { return l.ProxyProtocol != "" }) {
		// Otherwise kube-proxy would take Pods' connections straight to the backends, without the PROXY header.
		mode = corev1.LoadBalancerIPModeProxy
	}
	status := &corev1.LoadBalancerStatus{}
	for _, address := range balancer.Status.Addresses {
		status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(mode)})
	}
	return status
}
