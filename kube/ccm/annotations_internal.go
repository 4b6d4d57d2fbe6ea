package ccm

import (
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// internalAnnotation is one controller's way to ask for an address inside the network.
type internalAnnotation struct {
	key string
	// internal and public are its values, in any case.
	internal, public []string
}

func internalAnnotations() []internalAnnotation {
	yes := []string{"true", "t", "1"}
	no := []string{"false", "f", "0"}
	// An empty value is what a Helm template leaves of a setting that is not used.
	noOrEmpty := []string{"false", "f", "0", ""}
	return []internalAnnotation{
		{AnnotationInternal, yes, no},
		{"service.beta.kubernetes.io/openstack-internal-load-balancer", yes, noOrEmpty},
		{"service.beta.kubernetes.io/azure-load-balancer-internal", yes, noOrEmpty},
		{"service.beta.kubernetes.io/aws-load-balancer-internal", []string{"true", "t", "1", "0.0.0.0/0"}, noOrEmpty},
		{"service.beta.kubernetes.io/aws-load-balancer-scheme", []string{"internal"}, []string{"internet-facing", ""}},
		{"networking.gke.io/load-balancer-type", []string{"internal"}, []string{"external", ""}},
		{"cloud.google.com/load-balancer-type", []string{"internal"}, []string{"external", ""}},
	}
}

// exposure is what a Service says about who may reach it. The zero value says nothing.
type exposure struct {
	// internalBy is the key of an annotation that asks for an internal address. It outweighs all others.
	internalBy string
	// public is true if AnnotationInternal is false. Other controllers' words do not
	// override the configured default, since cloud-provider-openstack's internal-lb is final.
	public bool
}

// exposureOf refuses a value that it does not know, unless the Service is internal anyway: it may have been meant as a yes.
func exposureOf(annotations map[string]string) (exposure, error) {
	var (
		e       exposure
		unclear error
	)
	for _, a := range internalAnnotations() {
		value, present := annotations[a.key]
		word := strings.ToLower(strings.TrimSpace(value))
		switch {
		case !present:
		case slices.Contains(a.internal, word):
			return exposure{internalBy: a.key}, nil
		case !slices.Contains(a.public, word):
			unclear = provider.Invalid(annotationField(a.key), "%q is neither %s nor %s", value, a.internal[0], a.public[0])
		case a.key == AnnotationInternal:
			e.public = true
		}
	}
	return e, unclear
}

func (e exposure) isInternal(byDefault bool) bool {
	return e.internalBy != "" || (byDefault && !e.public)
}
