package gce

import (
	"cmp"
	"maps"
	"slices"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// balancerRecord is the description of the main backend service, which has the
// load balancer's name. It holds what the parts themselves do not show.
type balancerRecord struct {
	mark
	Description string `json:"description,omitempty"`
	// Network and Subnet are resolved, and in the form of [Provider.shorten].
	Network string `json:"network"`
	Subnet  string `json:"subnet,omitempty"`
	IPv6    bool   `json:"ipv6,omitempty"`
	// Address is the one that the spec asked for, if it did.
	Address        string    `json:"address,omitempty"`
	EndpointGroups bool      `json:"endpointGroups,omitempty"`
	NodeGroups     []string  `json:"nodeGroups,omitempty"`
	Spellings      spellings `json:"spellings,omitzero"`
	// Adopted are forwarding rules that belong to it, though their descriptions cannot say so.
	Adopted []string `json:"adopted,omitempty"`
	// The first release may drop these two without harm: the firewall rules are
	// made without OpenFirewall too, and the services keep their connection draining.
	OpenFirewall bool              `json:"openFirewall,omitempty"`
	Drain        provider.Duration `json:"drain,omitempty"`

	// The rest needs secondFormat.
	WarmUp provider.Duration `json:"warmUp,omitempty"`
	// Warming holds, by zone, the instances that the spec names and that are in no endpoint group yet.
	Warming map[string]nameSet `json:"warming,omitempty"`
}

// partDescription is the description of the other parts.
type partDescription struct {
	mark
	// Region is set on firewall rules, which are global.
	Region string `json:"region,omitempty"`
	// Default says that the spec named no health check, or no source range.
	Default bool `json:"default,omitempty"`
	// Drain is set on a backend service whose connection draining comes from the spec.
	Drain provider.Duration `json:"drain,omitempty"`
}

func readBalancerRecord(service gcp.Resource, description string) (balancerRecord, error) {
	r, err := decode[balancerRecord](service, description)
	r.Format = firstFormat // The other parts take their mark from the record, and need no later format.
	return r, err
}

// stored returns the record as a description, in the oldest format that can hold it.
func (r balancerRecord) stored() string {
	if r.WarmUp > 0 || len(r.Warming) > 0 {
		r.Format = secondFormat
	}
	return encode(r)
}

func (v *balancerView) recordFor(goal provider.LoadBalancerGoal, f frontend, extension LoadBalancerExtension) balancerRecord {
	r := v.record
	if r.Owner == "" {
		r.mark = mark{Format: firstFormat, Marks: goal.Marks, LoadBalancer: v.name}
	}
	r.Description = cmp.Or(goal.Spec.Description, r.Description)
	r.EndpointGroups = extension.EndpointGroups
	r.OpenFirewall = goal.Spec.OpenFirewall
	r.WarmUp = goal.Spec.WarmUp
	r.Drain = goal.Spec.Drain
	r.IPv6 = f.ipv6
	r.Network = v.shorten(f.network.URL())
	r.Subnet = ""
	if f.subnet.Name != "" {
		r.Subnet = v.shorten(f.subnet.URL())
	}
	// A spec that names the address which the load balancer got by itself changes nothing.
	r.Address = ""
	chosen := f.borrowed || v.main == nil || v.record.Address != ""
	if f.requested.IsValid() && chosen {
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

// noteBackends puts the backends in a record. Endpoints that are yet to go keep their spelling.
func (v *balancerView) noteBackends(record *balancerRecord, backends *provider.Backends, p *backendPlan) {
	if backends == nil {
		return
	}
	names := map[string]spelling{}
	for _, g := range v.endpointGroups {
		for _, machine := range v.machines[v.endpointGroup(g)] {
			names[machine.Name] = v.record.Spellings.of(machine.Name)
		}
	}
	for _, wanted := range p.endpoints {
		maps.Copy(names, wanted)
	}
	record.Warming = map[string]nameSet{}
	for machine, how := range p.warming {
		names[machine.Name] = how
		if record.Warming[machine.Zone] == nil {
			record.Warming[machine.Zone] = nameSet{}
		}
		record.Warming[machine.Zone][machine.Name] = true
	}
	record.NodeGroups = backends.NodeGroups
	record.Spellings = spell(names)
}

// namedInstances returns the instances among the backends, as the spec had them.
func (v *balancerView) namedInstances() (refs []string) {
	add := func(zone, name string) {
		switch v.record.Spellings.of(name) {
		case byName:
			refs = append(refs, name)
		case byProviderID:
			refs = append(refs, v.zonal(zone, ofInstances, name).ProviderID())
		}
	}
	for _, g := range v.endpointGroups {
		group := v.endpointGroup(g)
		for _, machine := range v.machines[group] {
			add(group.Zone, machine.Name)
		}
	}
	for zone, names := range v.record.Warming {
		for name := range names {
			add(zone, name)
		}
	}
	slices.Sort(refs)
	return slices.Compact(refs)
}

func checkRecord(r balancerRecord) error {
	switch over := len(r.stored()) - maxDescription; {
	case over <= 0:
		return nil
	case len(r.Description) > maxDescription/2:
		return provider.Invalid(string(provider.FieldDescription), "it is %d bytes too long", over)
	case len(r.Warming) > 0:
		return provider.Unsupported("backends", "the instances that are yet to warm up do not fit in a description of %d bytes: add fewer at once", maxDescription)
	}
	return provider.Unsupported("backends", "they do not fit in a description of %d bytes: name fewer node groups, "+
		"and name instances either all by name or all by provider ID", maxDescription)
}
