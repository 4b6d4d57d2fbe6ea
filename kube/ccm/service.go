package ccm

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/muster/muster/provider"
)

// translator turns Services into load balancer specs. It makes no request.
type translator struct {
	config LoadBalancerConfig
	can    provider.Capabilities
}

// concessions are what a translation gives up, so that the cloud will accept it.
type concessions struct {
	// current is the load balancer that serves the Service, where that has been looked up.
	current *provider.LoadBalancer
	// ignored holds the keys of annotations whose settings stay as current has them.
	ignored []string
	// checkNodePorts says that the cloud refused to check the Service's healthCheckNodePort.
	checkNodePorts bool
}

// translation is what a Service asks for.
type translation struct {
	// spec has no backends.
	spec provider.LoadBalancerSpec
	// exposure is what the Service's own annotations say of spec.Internal.
	exposure exposure
	// hostname, if set, is reported in place of the address.
	hostname string

	// The rest is gathered from annotations, and then goes into spec.
	networkAnnotated bool
	proxyProtocol    provider.ProxyProtocol
	check            checkSettings
	extension        extensionSettings
}

func (t translator) translate(service *corev1.Service, given concessions) (*translation, error) {
	exposure, err := exposureOf(service.Annotations)
	if err != nil {
		return nil, err
	}
	w := &translation{spec: t.baseSpec(service), exposure: exposure}
	w.spec.Internal = exposure.isInternal(t.config.Internal)
	if w.spec.SourceRanges, err = sourceRanges(service, w.spec.IPFamily == provider.IPv6); err != nil {
		return nil, err
	}
	if isTakenOver(service, given.current) {
		w.keepInheritance(given.current)
	}
	if err := w.applyOpenStackAnnotations(service.Annotations, t.can, given); err != nil {
		return nil, err
	}
	if err := w.applyOwnAnnotations(service.Annotations); err != nil {
		return nil, err
	}
	if w.spec.Extensions, err = w.extension.mergeInto(w.spec.Extensions); err != nil {
		return nil, err
	}
	for i := range service.Spec.Ports {
		listener, err := t.listener(service, i)
		if err != nil {
			return nil, err
		}
		if listener.Protocol == provider.TCP {
			listener.ProxyProtocol = w.proxyProtocol
		}
		if listener.HealthCheck, err = t.healthCheck(service, listener, w.check, given); err != nil {
			return nil, err
		}
		w.spec.Listeners = append(w.spec.Listeners, listener)
	}
	return w, nil
}

// baseSpec holds what needs neither an annotation nor a check.
func (t translator) baseSpec(service *corev1.Service) provider.LoadBalancerSpec {
	spec := provider.LoadBalancerSpec{
		Name:         loadBalancerName(service),
		Network:      t.config.Network,
		Subnet:       t.config.Subnet,
		Address:      service.Spec.LoadBalancerIP,
		OpenFirewall: t.config.OpenFirewall,
		Extensions:   t.config.Extensions,
	}
	if t.can.LoadBalancers.Has(provider.FieldDescription) {
		spec.Description = "Kubernetes Service " + service.Namespace + "/" + service.Name
	}
	if families := service.Spec.IPFamilies; len(families) > 0 && families[0] == corev1.IPv6Protocol {
		spec.IPFamily = provider.IPv6
	}
	if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		spec.SessionAffinity = provider.SessionAffinityClientIP
	} else if t.can.LoadBalancers.Has(provider.FieldSessionAffinity) {
		// Unset would leave affinity on after the Service has turned it off.
		spec.SessionAffinity = provider.SessionAffinityNone
	}
	return spec
}

// sourceRanges returns the Service's ranges of the load balancer's family, or none for everyone.
func sourceRanges(service *corev1.Service, ipv6 bool) ([]string, error) {
	const field = "spec.loadBalancerSourceRanges"
	if len(service.Spec.LoadBalancerSourceRanges) == 0 &&
		strings.TrimSpace(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]) == "" {
		return nil, nil
	}
	networks, err := servicehelpers.GetLoadBalancerSourceRanges(service)
	if err != nil {
		return nil, provider.Invalid(field, "%v", err)
	}
	var ranges []string
	for _, cidr := range slices.Sorted(maps.Keys(networks)) {
		prefix, err := netip.ParsePrefix(cidr)
		switch {
		case err != nil:
			return nil, provider.Invalid(field, "%q is not a CIDR", cidr)
		case prefix.Addr().Is6() != ipv6:
		case prefix.Bits() == 0:
			return nil, nil
		default:
			ranges = append(ranges, cidr)
		}
	}
	if len(ranges) == 0 {
		// No ranges would mean everyone.
		return nil, provider.Invalid(field, "no range is of the Service's primary IP family")
	}
	return ranges, nil
}

// listener describes one of the Service's ports, without its health check.
func (t translator) listener(service *corev1.Service, index int) (provider.Listener, error) {
	port := service.Spec.Ports[index]
	listener := provider.Listener{Protocol: provider.TCP, Port: int(port.Port)}
	switch port.Protocol {
	case corev1.ProtocolTCP, "":
	case corev1.ProtocolUDP:
		listener.Protocol = provider.UDP
	default:
		return listener, provider.Unsupported(fmt.Sprintf("spec.ports[%d].protocol", index), "%s is neither TCP nor UDP", port.Protocol)
	}
	// A cloud that cannot map ports delivers packets as they are, and kube-proxy knows the address.
	if !t.can.PortMapping {
		return listener, nil
	}
	if port.NodePort == 0 {
		return listener, provider.Invalid(fmt.Sprintf("spec.ports[%d].nodePort", index),
			"load balancers on %s need one: leave allocateLoadBalancerNodePorts on", t.can.Name)
	}
	listener.BackendPort = int(port.NodePort)
	return listener, nil
}

// inServiceTerms renames the field of an error about the spec to the one that the user wrote.
func (w *translation) inServiceTerms(err error) error {
	e := provider.AsError(err)
	if e == nil {
		return nil
	}
	root, _, _ := strings.Cut(e.Field, "[")
	field, ok := map[provider.Field]string{
		provider.FieldAddress:         "spec.loadBalancerIP",
		provider.FieldIPFamily:        "spec.ipFamilies",
		provider.FieldSessionAffinity: "spec.sessionAffinity",
		provider.FieldSourceRanges:    "spec.loadBalancerSourceRanges",
		provider.FieldInternal:        annotationField(cmp.Or(w.exposure.internalBy, AnnotationInternal)),
	}[provider.Field(root)]
	if !ok {
		return err
	}
	e.Field = field
	return e
}
