package ccm

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// The annotations that a Service may have.
const (
	// AnnotationInternal set to "true" keeps the address inside the network.
	// "false" overrides [LoadBalancerConfig.Internal].
	AnnotationInternal = "muster/internal"
	// AnnotationNetwork names the load balancer's network.
	AnnotationNetwork = "muster/network"
	// AnnotationSubnet names the load balancer's subnet.
	AnnotationSubnet = "muster/subnet"
	// AnnotationExtensions holds [provider.Extensions] as JSON.
	AnnotationExtensions = "muster/extensions"
)

// applyOwnAnnotations reads those that begin "muster/".
func (w *translation) applyOwnAnnotations(annotations map[string]string) error {
	spec := &w.spec
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		value := annotations[key]
		switch key {
		case AnnotationInternal: // It is read with the other controllers' words for the same.
		case AnnotationNetwork:
			spec.Network = value
			// The configured subnet is in the configured network.
			spec.Subnet = annotations[AnnotationSubnet]
		case AnnotationSubnet:
			spec.Subnet = value
		case AnnotationExtensions:
			extensions := maps.Clone(spec.Extensions)
			if json.Unmarshal([]byte(value), &extensions) != nil {
				return provider.Invalid(annotationField(key), "must be a JSON object with a key for each provider")
			}
			spec.Extensions = extensions
		default:
			// A misspelt "internal" must not end in a public address.
			if strings.HasPrefix(key, "muster/") {
				return provider.Invalid(annotationField(key), "no such annotation")
			}
		}
	}
	return nil
}

func annotationField(key string) string { return "metadata.annotations[" + key + "]" }
