package ironcore

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// These keys are stored on users' objects, so they never change.
const (
	// labelInstance ties an ignition Secret to the name of its Machine.
	labelInstance = "muster-instance"
	// labelKeptFor holds the owner of a Volume that outlives its Machine. It is no mark, so that Sweep leaves the Volume alone.
	labelKeptFor = "muster-kept-for"

	// annotationLabels lists the keys of the labels that came from the spec. Any
	// controller may label a Machine, and only these are the spec's to remove.
	annotationLabels      = "muster-labels"
	annotationDescription = "muster-description"
	// annotationDisks holds a template's disks as JSON.
	annotationDisks = "muster-disks"
	// annotationWarmUp and annotationDrain hold a load balancer's durations, such as "15s".
	annotationWarmUp = "muster-warm-up"
	annotationDrain  = "muster-drain"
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

// balancerAnnotations returns those that hold the fields which IronCore lacks, and which can change in place.
func balancerAnnotations(spec provider.LoadBalancerSpec) map[string]string {
	annotations := withoutEmpty(map[string]string{annotationDescription: spec.Description})
	for key, d := range map[string]provider.Duration{annotationWarmUp: spec.WarmUp, annotationDrain: spec.Drain} {
		if d > 0 {
			annotations[key] = d.String()
		}
	}
	return annotations
}

// durationOf returns zero for an annotation that is missing or has been spoilt.
func durationOf(annotation string) provider.Duration {
	d, _ := time.ParseDuration(annotation)
	return provider.Duration(max(d, 0))
}

func withoutEmpty(m map[string]string) map[string]string {
	maps.DeleteFunc(m, func(_, value string) bool { return value == "" })
	return m
}
