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
func (v *balancerView) changes(goal provider.LoadBalancerGoal, r balancerRecord, extension LoadBalancerExtension) []provider.FieldChange {
	if v.observed == nil {
		return nil
	}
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

func (v *balancerView) recordFor(goal provider.LoadBalancerGoal, f frontend, extension LoadBalancerExtension) balancerRecord {
	r := v.record
	if r.Owner == "" {
		r.mark = mark{Marks: goal.Marks, LoadBalancer: v.name}
	}
	r.Format = format // With every spec, since a new one may need a later format than the load balancer began with.
	r.Description = cmp.Or(goal.Spec.Description, r.Description)
	r.EndpointGroups = extension.EndpointGroups
	r.IPv6 = f.ipv6
	r.Network = v.shorten(f.network.URL())
	r.Subnet = ""
	if f.subnet.Name != "" {
		r.Subnet = v.shorten(f.subnet.URL())
	}
	// A spec that names the address which the load balancer got by itself changes nothing.
	r.Address = ""
	if f.requested.IsValid() && (f.borrowed || v.main == nil || v.record.Address != "") {
		r.Address = f.requested.String()
	}
	r.Adopted = nil
	for _, rule := range v.rules {
		if markOf(rule.Description).Owner == "" {
			r.Adopted = append(r.Adopted, rule.Name)
		}
	}
	return r
}

func checkRecord(r balancerRecord) error {
	switch over := len(encode(r)) - maxDescription; {
	case over <= 0:
		return nil
	case len(r.Description) > maxDescription/2:
		return provider.Invalid(string(provider.FieldDescription), "it is %d bytes too long", over)
	}
	return provider.Unsupported("backends", "they do not fit in a description of %d bytes: name fewer node groups, "+
		"and name instances either all by name or all by provider ID", maxDescription)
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
