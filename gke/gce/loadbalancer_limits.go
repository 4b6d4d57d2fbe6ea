package gce

import (
	"cmp"
	"fmt"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/provider"
)

// Google's limits for a backend service. An internal one accepts more machines, and sends the others nothing.
const (
	maxBackendGroups    = 50
	maxInternalMachines = 250
	maxSubsetMachines   = 2000
)

const (
	subsettingOn  = "CONSISTENT_HASH_SUBSETTING"
	subsettingOff = "NONE"
)

// hasSubsetting takes nil for a service that does not exist.
func hasSubsetting(s *compute.BackendService) bool {
	return s != nil && s.Subsetting != nil && s.Subsetting.Policy == subsettingOn
}

func checkGroupCount(plan *backendPlan) error {
	if len(plan.groups) > maxBackendGroups {
		return provider.Unsupported("backends", "they make %d groups, and a backend service takes %d: a node group makes one in each of its zones, "+
			"unless endpointGroups in the extension puts all the machines of a zone and a subnet in one", len(plan.groups), maxBackendGroups)
	}
	return nil
}

// subsetting decides whether the services use subsetting. Turning it on or off ends
// every connection, so unasked it is chosen only for a load balancer that is new.
func (v *balancerView) subsetting(spec *provider.LoadBalancerSpec, extension LoadBalancerExtension, machines int) (bool, error) {
	const field = extensionField + ".subsetting"
	newAndLarge := v.main == nil && machines > maxInternalMachines
	on := hasSubsetting(v.main) || (newAndLarge && spec.SessionAffinity != provider.SessionAffinityClientIP)
	if asked := extension.Subsetting; asked != nil {
		on = *asked
		if on && !spec.Internal {
			return false, provider.Invalid(field, "is only for an internal load balancer")
		}
	}
	on = on && spec.Internal

	affinity := spec.SessionAffinity
	if v.observed != nil {
		affinity = cmp.Or(affinity, v.observed.Spec.SessionAffinity)
	}
	if on && affinity == provider.SessionAffinityClientIP {
		return false, provider.Invalid(field, "it does not go with sessionAffinity: set it to false, and Google uses at most %d of the machines", maxInternalMachines)
	}
	return on, nil
}

// idleMachineWarnings says so if an internal load balancer has more machines than it can use.
func idleMachineWarnings(s serviceSettings, machines int) []string {
	switch {
	case s.front.scheme != schemeInternal:
	case s.subsetting && machines > maxSubsetMachines:
		return []string{fmt.Sprintf("Google sends connections to only %d of the %d backends", maxSubsetMachines, machines)}
	case !s.subsetting && machines > maxInternalMachines:
		return []string{fmt.Sprintf("Google sends connections to only %d of the %d backends, unless the extension sets subsetting", maxInternalMachines, machines)}
	}
	return nil
}

// machineCount is how many machines the backends have, or will have once their groups are at their sizes.
func (r *backendReader) machineCount() (count int) {
	if r.goal.Backends == nil {
		return len(r.attached())
	}
	for _, g := range r.targets.NodeGroups {
		count += g.Status.TargetSize
	}
	for _, t := range r.targets.Instances {
		if t.NodeGroup == "" {
			count++
		}
	}
	return count
}
