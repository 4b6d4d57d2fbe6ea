package ironcore

import (
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
)

// These keys are stored on users' objects, so they never change.
const (
	// labelInstance ties an ignition Secret to the name of its Machine.
	labelInstance = "muster-instance"

	// annotationLabels lists the keys of the labels that came from the spec. Any
	// controller may label a Machine, and only these are the spec's to remove.
	annotationLabels      = "muster-labels"
	annotationDescription = "muster-description"
	// annotationSubnet keeps the subnet of a load balancer whose address does not come from it.
	annotationSubnet = "muster-subnet"
	// annotationBackends holds [provider.Backends] as JSON. It is on the routing,
	// so that one write changes both the backends and their destinations.
	annotationBackends = "muster-backends"
)

func joinKeys(labels map[string]string) string {
	return strings.Join(slices.Sorted(maps.Keys(labels)), ",")
}

// specKeys returns the keys of the labels that a machine got from its spec.
func specKeys(annotations map[string]string) []string {
	keys := strings.Split(annotations[annotationLabels], ",")
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" || driverkit.IsMark(key) })
}

func withoutEmpty(m map[string]string) map[string]string {
	maps.DeleteFunc(m, func(_, value string) bool { return value == "" })
	return m
}
