package ccm

import (
	"cmp"

	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster/muster/provider"
)

// openStack is that provider's name. Importing its package would link its SDK into every cloud's controller.
const openStack = "openstack"

// The annotations of cloud-provider-openstack that are read in more than one place.
const (
	openStackPrefix = "loadbalancer.openstack.org/"

	annotationBalancerID   = openStackPrefix + "load-balancer-id"
	annotationHostname     = openStackPrefix + "hostname"
	annotationNodeSelector = openStackPrefix + "node-selector"
)

// The paths of a spec's fields, without the index of the listener.
const (
	extensionPath = "extensions." + openStack + "."
	checkPath     = string(provider.FieldHealthCheck)
)

// openStackAnnotation is one of cloud-provider-openstack's annotations that can be honoured.
type openStackAnnotation struct {
	name string
	// field is the path in the spec that it sets, by which the provider's errors are traced back to it.
	field string
	// fixed says that a load balancer cannot change the setting and keep its address.
	fixed bool
	apply func(w *translation, value string) error
}

// openStackAnnotations is in the order of application.
func openStackAnnotations() []openStackAnnotation {
	nothing := func(*translation, string) error { return nil }
	return []openStackAnnotation{
		{name: "network-id", field: string(provider.FieldLoadBalancerNetwork), fixed: true, apply: (*translation).setNetwork},
		{name: "subnet-id", field: string(provider.FieldLoadBalancerSubnet), fixed: true, apply: (*translation).setSubnet},
		{name: "proxy-protocol", field: string(provider.FieldProxyProtocol), apply: (*translation).setProxyProtocol},
		{name: "hostname", apply: (*translation).setHostname},

		{name: "enable-health-monitor", field: checkPath, apply: (*translation).setCheckEnabled},
		{name: "health-monitor-delay", field: checkPath + ".interval", apply: (*translation).setCheckInterval},
		{name: "health-monitor-timeout", field: checkPath + ".timeout", apply: (*translation).setCheckTimeout},
		{name: "health-monitor-max-retries-down", field: checkPath + ".threshold", apply: (*translation).setCheckThreshold},
		extensionAnnotation("health-monitor-max-retries", "healthyThreshold", asPositive),

		extensionAnnotation("flavor-id", "flavor", asText).asFixed(),
		extensionAnnotation("availability-zone", "availabilityZone", asText).asFixed(),
		extensionAnnotation("floating-network-id", "floatingNetwork", asText).asFixed(),
		extensionAnnotation("floating-subnet-id", "floatingSubnet", asText).asFixed(),
		extensionAnnotation("keep-floatingip", "keepFloatingIP", asBool),
		extensionAnnotation("member-subnet-id", "memberSubnet", asText),
		extensionAnnotation("lb-method", "algorithm", asText),
		extensionAnnotation("connection-limit", "connectionLimit", asLimit),
		extensionAnnotation("timeout-client-data", "clientDataTimeout", asMilliseconds),
		extensionAnnotation("timeout-member-data", "memberDataTimeout", asMilliseconds),
		extensionAnnotation("timeout-member-connect", "memberConnectTimeout", asMilliseconds),
		extensionAnnotation("timeout-tcp-inspect", "tcpInspectTimeout", asMillisecondsOrZero),

		// This one chooses the backends, and changes nothing in the spec.
		{name: "node-selector", apply: nothing},
		// cloud-provider-openstack writes these itself.
		{name: "load-balancer-id", apply: nothing},
		{name: "load-balancer-address", apply: nothing},
	}
}

func (a openStackAnnotation) key() string { return openStackPrefix + a.name }

func (a openStackAnnotation) asFixed() openStackAnnotation {
	a.fixed = true
	return a
}

// annotationError is an annotation of cloud-provider-openstack's that cannot be honoured.
type annotationError struct {
	key   string
	cause *provider.Error
}

func refuseAnnotation(key string, code provider.Code, reason string) *annotationError {
	return &annotationError{key, &provider.Error{Code: code, Field: annotationField(key), Message: reason}}
}

func (e *annotationError) Error() string { return e.cause.Error() }
func (e *annotationError) Unwrap() error { return e.cause }

// applyOpenStackAnnotations returns an [*annotationError] for the first that it can neither honour nor ignore.
func (w *translation) applyOpenStackAnnotations(annotations map[string]string, can provider.Capabilities, given concessions) error {
	known := openStackAnnotations()
	for _, a := range known {
		value := strings.TrimSpace(annotations[a.key()])
		switch {
		case value == "":
		case slices.Contains(given.ignored, a.key()):
			w.keep(a.field, given.current)
		case strings.HasPrefix(a.field, extensionPath) && can.Name != openStack:
			return refuseAnnotation(a.key(), provider.ErrUnsupported, can.Name+" has no such setting")
		default:
			if err := a.apply(w, value); err != nil {
				return refuseAnnotation(a.key(), provider.ErrInvalid, err.Error())
			}
		}
	}

	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		honoured := slices.ContainsFunc(known, func(a openStackAnnotation) bool { return a.key() == key })
		if honoured || !strings.HasPrefix(key, openStackPrefix) || slices.Contains(given.ignored, key) {
			continue
		}
		if value := annotations[key]; value != "" && value != "false" {
			return refuseAnnotation(key, provider.ErrUnsupported, "it is not among the settings of a plain layer-4 load balancer")
		}
	}
	return nil
}

// keep leaves one setting as the load balancer has it.
func (w *translation) keep(field string, current *provider.LoadBalancer) {
	switch provider.Field(field) {
	case provider.FieldLoadBalancerNetwork, provider.FieldLoadBalancerSubnet:
		w.spec.Network = current.Spec.Network
		w.spec.Subnet = current.Spec.Subnet
	case provider.FieldProxyProtocol:
		for _, listener := range current.Spec.Listeners {
			w.proxyProtocol = cmp.Or(w.proxyProtocol, listener.ProxyProtocol)
		}
	case provider.FieldHealthCheck:
		w.check.enabled = new(hasHealthCheck(current))
	}
	if key, ok := strings.CutPrefix(field, extensionPath); ok {
		// A provider reports only extensions that it would accept.
		settings, _ := decodeExtension(current.Spec.Extensions)
		w.extension.set(key, settings[key])
	}
}

func hasHealthCheck(balancer *provider.LoadBalancer) bool {
	return slices.ContainsFunc(balancer.Spec.Listeners, func(l provider.Listener) bool { return l.HealthCheck != nil })
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// annotationsBehind returns those of the Service's annotations that set a field of the spec, and are not ignored.
func annotationsBehind(field string, service *corev1.Service, ignored []string) []openStackAnnotation {
	path := listIndex.ReplaceAllString(field, "")
	// A subnet brings its network with it.
	paths := []string{path}
	if path == string(provider.FieldLoadBalancerNetwork) {
		paths = append(paths, string(provider.FieldLoadBalancerSubnet))
	}
	return slices.DeleteFunc(openStackAnnotations(), func(a openStackAnnotation) bool {
		inUse := service.Annotations[a.key()] != "" && !slices.Contains(ignored, a.key())
		return !inUse || a.field == "" || !slices.Contains(paths, a.field)
	})
}

func (w *translation) setNetwork(value string) error {
	if value != w.spec.Network {
		w.spec.Network = value
		w.spec.Subnet = "" // The configured subnet is in the configured network.
	}
	w.networkAnnotated = true
	return nil
}

func (w *translation) setSubnet(value string) error {
	if !w.networkAnnotated && value != w.spec.Subnet {
		w.spec.Network = "" // The subnet need not be in the configured network.
	}
	w.spec.Subnet = value
	return nil
}

func (w *translation) setProxyProtocol(value string) error {
	switch strings.ToLower(value) {
	case "true", "v1":
		w.proxyProtocol = provider.ProxyProtocolV1
	case "v2":
		w.proxyProtocol = provider.ProxyProtocolV2
	case "false":
	default:
		return fmt.Errorf("%q is not true, v1, v2 or false", value)
	}
	return nil
}

func (w *translation) setHostname(value string) error {
	// The API server would refuse the Service's status.
	if len(validation.IsDNS1123Subdomain(value)) > 0 || net.ParseIP(value) != nil {
		return fmt.Errorf("%q is not a DNS name in lower case", value)
	}
	w.hostname = value
	return nil
}

// annotatedHostname returns the host name that the Service wants in its status, or "".
func annotatedHostname(service *corev1.Service) string {
	var w translation
	if w.setHostname(strings.TrimSpace(service.Annotations[annotationHostname])) != nil {
		return ""
	}
	return w.hostname
}

func (w *translation) setCheckEnabled(value string) error {
	enabled, err := asBool(value)
	w.check.enabled = &enabled
	return err
}

func (w *translation) setCheckInterval(value string) (err error) {
	w.check.interval, err = asSeconds(value)
	return err
}

func (w *translation) setCheckTimeout(value string) (err error) {
	w.check.timeout, err = asSeconds(value)
	return err
}

func (w *translation) setCheckThreshold(value string) (err error) {
	w.check.threshold, err = asPositive(value)
	return err
}
