package ccm

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

// maxOctaviaName is where cloud-provider-openstack cuts a name short.
const maxOctaviaName = 255

// predecessorName is the name that cloud-provider-openstack gives the Service's load balancer.
func predecessorName(config *TakeOverConfig, service *corev1.Service) string {
	name := "kube_service_" + config.ClusterName + "_" + service.Namespace + "_" + service.Name
	return name[:min(len(name), maxOctaviaName)]
}

// isTakenOver reports that the Service's load balancer, which may be nil, was built by cloud-provider-openstack.
func isTakenOver(service *corev1.Service, current *provider.LoadBalancer) bool {
	return current != nil && current.Status.ID == service.Annotations[annotationBalancerID]
}

// keepInheritance keeps what the other controller's configuration decided, unless an annotation says
// otherwise. A health check is not added, since the Nodes' security groups may keep its probes out.
func (w *translation) keepInheritance(current *provider.LoadBalancer) {
	w.keep(string(provider.FieldLoadBalancerNetwork), current)
	if len(current.Spec.Listeners) > 0 && !hasHealthCheck(current) {
		w.check.enabled = new(false)
	}
}

// mayHavePredecessor reports that cloud-provider-openstack may have served the Service. A second
// load balancer beside that controller's would take the Service's address away from its clients.
func (e ensurer) mayHavePredecessor() bool {
	if e.can.Name != openStack {
		return false
	}
	hasAddress := len(e.service.Status.LoadBalancer.Ingress) > 0
	return e.service.Annotations[annotationBalancerID] != "" || (hasAddress && e.config.TakeOver != nil)
}

// findPredecessor returns the load balancer to take over, for a Service that has none of
// the owner's. It returns nil if there is none, and an error if there is one that must be left alone.
func (e ensurer) findPredecessor(ctx context.Context) (*provider.LoadBalancer, error) {
	if !e.mayHavePredecessor() {
		return nil, nil
	}
	id := e.service.Annotations[annotationBalancerID]
	if id == "" {
		return nil, e.checkNoUnnamedPredecessor(ctx)
	}
	field := annotationField(annotationBalancerID)
	if e.config.TakeOver == nil {
		return nil, provider.Unsupported(field, "load balancer %s is left alone: configure loadBalancers.takeOver to take it over, "+
			"or remove the annotation to get a new one with a new address", id)
	}

	found, err := e.client.LoadBalancers.Get(ctx, loadBalancerName(e.service), provider.NoWait(), provider.IncludeUnowned(), provider.AdoptID(id))
	name := predecessorName(e.config.TakeOver, e.service)
	switch {
	case errors.Is(err, provider.ErrNotFound):
		return nil, provider.Invalid(field, "the project has no load balancer %s: remove the annotation to get a new one", id)
	case err != nil:
		return nil, err
	case found.Owner != "":
		return nil, provider.Invalid(field, "load balancer %s is left alone: it belongs to %q, as %q", id, found.Owner, found.Spec.Name)
	case found.Spec.Name != name:
		return nil, provider.Unsupported(field, "load balancer %s is left alone: it is named %q and not %q, so it is shared "+
			"with another Service, was made by hand, or is of a cluster other than loadBalancers.takeOver.clusterName", id, found.Spec.Name, name)
	}
	return found, nil
}

// checkNoUnnamedPredecessor refuses a Service that has lost the annotation, but whose address is
// that of cloud-provider-openstack's load balancer. Names alone prove nothing, since many clusters are called "kubernetes".
func (e ensurer) checkNoUnnamedPredecessor(ctx context.Context) error {
	name := predecessorName(e.config.TakeOver, e.service)
	found, err := e.client.LoadBalancers.Get(ctx, name, provider.NoWait(), provider.IncludeUnowned())
	field := annotationField(annotationBalancerID)
	switch {
	case errors.Is(err, provider.ErrNotFound), errors.Is(err, provider.ErrInvalid):
		return nil
	case errors.Is(err, provider.ErrConflict):
		return provider.Invalid(field, "is needed to tell which of the load balancers named %q to take over", name)
	case err != nil:
		return err
	}
	isElsewhere := func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IP != "" && ingress.IP != found.Status.Address.String()
	}
	if slices.ContainsFunc(e.service.Status.LoadBalancer.Ingress, isElsewhere) {
		return nil
	}
	return provider.Invalid(field, "is missing: set it to %s to take over the load balancer named %q", found.Status.ID, name)
}

// warnIfLeftBehind tells of a load balancer that outlives its Service because it was never taken over.
func (l *loadBalancers) warnIfLeftBehind(ctx context.Context, service *corev1.Service) {
	id := service.Annotations[annotationBalancerID]
	if id == "" || l.can.Name != openStack {
		return
	}
	_, err := l.client.LoadBalancers.Get(ctx, loadBalancerName(service), provider.NoWait(), provider.IncludeUnowned(), provider.AdoptID(id))
	if err == nil {
		l.events.emit(ctx, service, leftBehind, "Load balancer %s was never taken over, so it is not deleted", id)
	}
}
