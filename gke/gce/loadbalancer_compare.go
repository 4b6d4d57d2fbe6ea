package gce

import (
	"cmp"
	"math"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// changes compares the observed spec with the goal's, in which whatever is unset stays as it is.
func (v *balancerView) changes(goal provider.LoadBalancerGoal, settings serviceSettings, extension LoadBalancerExtension) []provider.FieldChange {
	if v.observed == nil {
		return nil
	}
	r := settings.record
	extension.Subsetting = trueOrNil(settings.subsetting)
	have := v.observed.Spec
	want := *goal.Spec.DeepCopy()
	want.Description = r.Description
	want.Network = r.Network
	want.Subnet = r.Subnet
	want.Extensions = extend(extension)
	want.SessionAffinity = cmp.Or(want.SessionAffinity, have.SessionAffinity)
	want.Backends = cmp.Or(goal.Backends, have.Backends)
	want.IPFamily = provider.IPv4
	if r.IPv6 {
		want.IPFamily = provider.IPv6
	}
	if want.Address == "" || gcp.IP(want.Address) == v.address() {
		want.Address = have.Address
	}
	for i, l := range want.Listeners {
		j := slices.IndexFunc(have.Listeners, func(h provider.Listener) bool { return h.Protocol == l.Protocol && h.Port == l.Port })
		if j >= 0 && l.HealthCheck != nil && have.Listeners[j].HealthCheck != nil {
			want.Listeners[i].HealthCheck = new(withDefaults(*l.HealthCheck, have.Listeners[j].HealthCheck))
		}
	}
	return provider.Diff(have, want)
}

func trueOrNil(on bool) *bool {
	if !on {
		return nil
	}
	return &on
}

// ruleLimit is how many forwarding rules can share the frontend's address.
func ruleLimit(f frontend) int {
	switch {
	case f.scheme != schemeInternal:
		return math.MaxInt
	case f.borrowed && f.reservation.Purpose != sharedPurpose:
		return 1
	}
	return maxSharingRules
}

func checkSharing(serviceGroups []*serviceGroup, f frontend) error {
	switch _, rules := planRules(serviceGroups, nil, ruleLimit(f)); {
	case len(rules) <= ruleLimit(f):
		return nil
	case ruleLimit(f) == 1:
		return provider.Invalid(string(provider.FieldAddress), "the listeners need %d forwarding rules, so its purpose must be %s", len(rules), sharedPurpose)
	default:
		return provider.Unsupported("listeners", "they need %d forwarding rules, and an internal address takes %d: "+
			"a rule has up to %d ports with one protocol and one health check", len(rules), maxSharingRules, maxRulePorts)
	}
}

// groupsNow keeps the old backends until the new ones have their endpoints.
func (v *balancerView) groupsNow(plan *backendPlan, filling bool) []gcp.Resource {
	if now := groupsOf(v.main); filling && len(now) > 0 {
		return now
	}
	return plan.groups
}

// tagsNow keeps the old backends reachable while backends are changing.
func (v *balancerView) tagsNow(plan *backendPlan, changing bool) []string {
	if changing && plan.endpoints != nil {
		return v.withCurrentTags(plan.tags)
	}
	return plan.tags
}

func (v *balancerView) spareEndpointGroups(plan *backendPlan) []*compute.NetworkEndpointGroup {
	return keep(v.endpointGroups, func(g *compute.NetworkEndpointGroup) bool {
		return plan.endpoints != nil && plan.endpoints[v.endpointGroup(g)] == nil
	})
}
