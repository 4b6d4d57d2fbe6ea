package mock

import (
	"maps"
	"slices"

	"github.com/muster/muster/provider"
)

func (c *Cloud) observe(m *machine) provider.Instance {
	in := provider.Instance{Marks: m.Marks, Spec: *m.spec.DeepCopy(), Status: provider.InstanceStatus{
		ID: m.id, ProviderID: idPrefix + m.id, State: m.state, Zone: m.spec.Zone, Region: region,
		Addresses: slices.Clone(m.addresses), MachineType: m.spec.Template.MachineType, Labels: maps.Clone(m.spec.Template.Labels),
		Membership: m.membership, CreatedAt: m.createdAt, StartedAt: m.startedAt,
	}}
	in.Status.HasUserData = m.spec.Template.UserData != ""
	in.Spec.Template.UserData = ""
	if !c.capabilities.Instances.Has(provider.FieldZone) {
		in.Spec.Zone = ""
	}
	if in.Status.Labels == nil {
		in.Status.Labels = maps.Clone(m.extraLabels)
	} else {
		maps.Copy(in.Status.Labels, m.extraLabels)
	}
	if m.state == provider.StateFailed {
		in.Status.Error = new(*m.failure)
		in.Status.NeverRan = !m.ran
		in.Status.FailedAt = m.failedAt
	}
	return in
}

// observeAll returns those of the machines that a list for r shows.
func (c *Cloud) observeAll(machines []*machine, r provider.ListRequest) []provider.Instance {
	var found []provider.Instance
	for _, m := range machines {
		owned := r.IncludeUnowned || m.Owner == r.Owner
		selected := matches(r.Name, m.spec.Name) && matches(r.NodeGroup, m.membership.NodeGroup)
		if owned && selected && c.shows(m) {
			found = append(found, c.observe(m))
		}
	}
	return found
}
