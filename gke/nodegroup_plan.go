package gke

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

// memberChanges says what a spec does to the pool's nodes, from start to end. step is the first step toward it.
func (v *poolView) memberChanges(given settings, step provider.Step) provider.MemberChanges {
	want := v.wanted(given)
	nodes := v.machines(v.have.Zones)
	size := *cmp.Or(want.Size, v.record.size, &v.observed.Status.TargetSize)
	switch {
	case step.Replaces:
		given.Zones = want.Zones
		_, size = given.firstSize()
	case want.autoscaled():
		size = len(nodes)
	}

	c := provider.MemberChanges{Of: len(nodes), Creates: max(size-len(nodes), 0), Deletes: max(len(nodes)-size, 0)}
	staying := len(nodes) - c.Deletes
	changes := drift(v.changesTo(want))
	switch {
	case step.Replaces:
		c.Replaces = staying
		c.AtOnce = staying
	case len(v.rollingUpdates(&changes, want, v.record.marks)) > 0:
		c.Replaces = staying
		c.AtOnce = v.nodesAtOnce(want.Rollout, staying)
	case !slices.Equal(want.Zones, v.have.Zones):
		// Every zone ends with the same number, so those that stay may give up nodes too.
		moved := len(nodes) - v.nodesThatStay(want.Zones, size)
		c.Replaces = max(moved-c.Deletes, 0)
		c.AtOnce = c.Replaces
	case step.Accepted && len(step.Writes) > 0:
		c.Replaces = countOutdated(nodes) // A failed upgrade is resumed.
		c.AtOnce = v.nodesAtOnce(want.Rollout, c.Replaces)
	}
	if c.Deletes > 0 && c.Replaces == 0 {
		c.Deleted = v.namedVictims(size)
	}
	if c.Creates+c.Replaces+c.Deletes == 0 {
		return provider.MemberChanges{}
	}
	return c
}

// nodesThatStay counts the nodes that remain when a total is spread evenly over the zones.
func (v *poolView) nodesThatStay(zones []string, size int) (count int) {
	for _, zone := range zones {
		count += min(len(v.machines([]string{zone})), (size+len(zones)-1)/len(zones))
	}
	return count
}

// nodesAtOnce is how many nodes an upgrade replaces at a time. A blue-green one makes all the new nodes first.
func (v *poolView) nodesAtOnce(rollout provider.Rollout, all int) int {
	if v.upgradeStrategy() != surgeStrategy {
		return all
	}
	return roster.Surge(rollout) + rollout.MaxUnavailable
}

func countOutdated(nodes []provider.Member) (count int) {
	for _, m := range nodes {
		if m.Outdated {
			count++
		}
	}
	return count
}

// namedVictims returns the nodes that a shrink deletes by name. GKE's own resize picks its victims only when it runs.
func (v *poolView) namedVictims(size int) (names []string) {
	step, _ := v.resize(provider.Resize{Size: size}) // The plan's own step reports a failure.
	for _, w := range slices.Concat(step.Writes...) {
		for _, m := range w.Removes {
			names = append(names, m.Name)
		}
	}
	return names
}

// warnings names what a user may expect of a spec, and will not get from an existing pool.
func (v *poolView) warnings(given settings) (warnings []string) {
	keeps := func(has, asked bool, field string) {
		if has && !asked {
			warnings = append(warnings, "the pool keeps "+field+", which the spec leaves out: only a new pool can be without")
		}
	}
	have := v.have
	t := given.Template
	// On other machine types GKE fills in the GPUs that come with them.
	keeps(len(have.Template.Accelerators) > 0 && takesAddedGPUs(have.Template.MachineType), len(t.Accelerators) > 0, string(provider.FieldAccelerators))
	keeps(have.Template.Reservation != nil && have.Template.Reservation.Name != "", t.Reservation != nil, string(provider.FieldReservation))
	keeps(have.Template.Placement != nil, t.Placement != nil, string(provider.FieldPlacement))
	keeps(len(have.Template.AdditionalNetworks) > 0, len(t.AdditionalNetworks) > 0, string(provider.FieldAdditionalNetworks))
	keeps(v.wanted(given).Template.Spot, t.Spot, string(provider.FieldSpot))
	keeps(have.gke.FlexStart, given.gke.FlexStart, extensionPath+"flexStart")
	keeps(have.gke.QueuedProvisioning, given.gke.QueuedProvisioning, extensionPath+"queuedProvisioning")
	keeps(have.gke.ConfidentialStorage, given.gke.ConfidentialStorage, extensionPath+"confidentialStorage")

	otherSize := given.Size != nil && *given.Size != v.observed.Status.TargetSize
	if otherSize && v.wanted(given).autoscaled() {
		warnings = append(warnings, "size has no effect while "+extensionPath+"autoscaling is enabled")
	}
	return warnings
}

// takesAddedGPUs reports whether GPUs are attached to a machine type by choice.
func takesAddedGPUs(machineType string) bool {
	return strings.HasPrefix(machineType, "n1-") || strings.HasPrefix(machineType, "custom-")
}
