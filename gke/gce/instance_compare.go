package gce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func needsNewMachine(c provider.FieldChange) bool {
	return !slices.ContainsFunc([]string{string(provider.FieldLabels), extensionField + ".tags", extensionField + ".metadata"},
		func(field string) bool { return strings.HasPrefix(c.Field, field) })
}

// overlay returns have with the fields that spec sets, in have's spelling.
func (p *Provider) overlay(have, spec provider.Template) provider.Template {
	attach := func(have, spec provider.NetworkAttachment) provider.NetworkAttachment {
		want := provider.NetworkAttachment{Network: cmp.Or(p.shorten(spec.Network), have.Network), Subnet: p.shorten(spec.Subnet)}
		// A bare name means a subnet in the network's project.
		if spec.Subnet == "" || spec.Subnet == gcp.LastSegment(have.Subnet) {
			want.Subnet = have.Subnet
		}
		return want
	}
	primary := attach(provider.NetworkAttachment{Network: have.Network, Subnet: have.Subnet}, provider.NetworkAttachment{Network: spec.Network, Subnet: spec.Subnet})
	want := spec
	want.MachineType = typeName(spec.MachineType)
	want.Network = primary.Network
	want.Subnet = primary.Subnet
	want.DiskType = typeName(spec.DiskType)
	want.Disks = withTypeNames(spec.Disks)
	want.Reservation = fromAffinity(toAffinity(spec.Reservation))
	want.Placement = nil
	if spec.Placement != nil && spec.Placement.Policy != "" {
		want.Placement = &provider.Placement{Policy: p.shorten(spec.Placement.Policy)}
	}
	if len(spec.Accelerators) > 0 {
		want.Accelerators = nil
		for _, a := range spec.Accelerators {
			want.Accelerators = append(want.Accelerators, provider.Accelerator{Type: typeName(a.Type), Count: a.Count})
		}
	}
	if len(spec.AdditionalNetworks) > 0 {
		want.AdditionalNetworks = slices.Clone(spec.AdditionalNetworks)
		for i := range min(len(want.AdditionalNetworks), len(have.AdditionalNetworks)) {
			want.AdditionalNetworks[i] = attach(have.AdditionalNetworks[i], spec.AdditionalNetworks[i])
		}
	}
	return driverkit.Overlay(have, want)
}

// keptSettings warns of what an instance has and its spec leaves out. An unset field is no difference, so it stays.
func keptSettings(have, spec provider.Template) (warnings []string) {
	keeps := func(has, asked bool, field provider.Field) {
		if has && !asked {
			warnings = append(warnings, fmt.Sprintf("the instance keeps %s, which the spec leaves out: only a new instance can be without", field))
		}
	}
	keeps(have.Spot, spec.Spot, provider.FieldSpot)
	keeps(have.PublicIP, spec.PublicIP, provider.FieldPublicIP)
	keeps(len(have.Disks) > 0, len(spec.Disks) > 0, provider.FieldDisks)
	keeps(len(have.AdditionalNetworks) > 0, len(spec.AdditionalNetworks) > 0, provider.FieldAdditionalNetworks)
	return warnings
}

func overlayExtension(have, spec InstanceExtension) InstanceExtension {
	want := InstanceExtension{
		Tags: have.Tags, Scopes: have.Scopes, Metadata: maps.Clone(have.Metadata),
		ServiceAccount: cmp.Or(spec.ServiceAccount, have.ServiceAccount),
		DualStack:      spec.DualStack || have.DualStack,
		CanIPForward:   spec.CanIPForward || have.CanIPForward,
		SecureBoot:     spec.SecureBoot || have.SecureBoot,
		MinCPUPlatform: cmp.Or(spec.MinCPUPlatform, have.MinCPUPlatform),
	}
	maps.Copy(want.Metadata, spec.Metadata)
	if spec.Tags != nil {
		want.Tags = sortedSet(spec.Tags)
	}
	if len(spec.Scopes) > 0 {
		want.Scopes = sortedSet(spec.Scopes)
	}
	// Compute echoes "default" as the account's address.
	if spec.ServiceAccount == "default" && strings.HasSuffix(have.ServiceAccount, "-compute@developer.gserviceaccount.com") {
		want.ServiceAccount = have.ServiceAccount
	}
	return want
}
