package ccm

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/muster/muster/provider"
)

const (
	kubeProxyHealthPort = 10256
	kubeProxyHealthPath = "/healthz"
)

// checkSettings is what a Service's annotations say about its health checks.
type checkSettings struct {
	// enabled is nil if the configuration decides.
	enabled           *bool
	interval, timeout provider.Duration
	threshold         int
}

// healthCheck is all that keeps traffic from a dead Node: the service controller passes on Nodes that are not ready.
func (t translator) healthCheck(service *corev1.Service, listener provider.Listener, settings checkSettings, given concessions) (*provider.HealthCheck, error) {
	enabled := !t.config.DisableHealthChecks
	if settings.enabled != nil {
		enabled = *settings.enabled
	}
	if !enabled {
		return nil, nil
	}

	check := t.clusterCheck(listener.Protocol)
	if servicehelpers.NeedsHealthCheck(service) {
		var err error
		if check, err = t.localCheck(service, listener.Protocol, given.checkNodePorts); err != nil {
			return nil, err
		}
	}
	if check == nil {
		return nil, nil
	}
	check.Interval = cmp.Or(settings.interval, check.Interval)
	check.Timeout = cmp.Or(settings.timeout, check.Timeout)
	check.Threshold = cmp.Or(settings.threshold, check.Threshold)
	return check, nil
}

// clusterCheck finds the Nodes that are up. It is nil on a cloud that has no check for that.
func (t translator) clusterCheck(protocol provider.Protocol) *provider.HealthCheck {
	switch {
	case t.config.HealthCheck != nil:
		return new(*t.config.HealthCheck)
	case t.canCheckNodePort(protocol):
		return &provider.HealthCheck{Protocol: protocol}
	case t.canCheck(provider.HTTP):
		return &provider.HealthCheck{Protocol: provider.HTTP, Port: kubeProxyHealthPort, Path: kubeProxyHealthPath}
	}
	return nil
}

// localCheck finds the Nodes that have one of the Service's Pods. Without HTTP checks it connects to the
// node port, since kube-proxy drops those connections on any other Node.
func (t translator) localCheck(service *corev1.Service, protocol provider.Protocol, refusedHTTP bool) (*provider.HealthCheck, error) {
	path, port := servicehelpers.GetServiceHealthCheckPathPort(service)
	canUseHTTP := t.canCheck(provider.HTTP) && !refusedHTTP
	switch {
	case canUseHTTP && port == 0:
		return nil, provider.Invalid("spec.healthCheckNodePort", "the external traffic policy Local needs one")
	case canUseHTTP:
		return &provider.HealthCheck{Protocol: provider.HTTP, Port: int(port), Path: path}, nil
	case t.canCheckNodePort(protocol):
		return &provider.HealthCheck{Protocol: protocol}, nil
	}
	return nil, provider.Unsupported("spec.externalTrafficPolicy", "Local needs an HTTP health check, which %s lacks", t.can.Name)
}

func (t translator) canCheckNodePort(protocol provider.Protocol) bool {
	return t.can.PortMapping && t.canCheck(protocol)
}

func (t translator) canCheck(protocol provider.Protocol) bool {
	return t.can.LoadBalancers.Has(provider.FieldHealthCheck) && slices.Contains(t.can.HealthChecks, protocol)
}
