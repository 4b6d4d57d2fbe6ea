package ironcore

import (
	"cmp"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// overlayInstance returns have with those fields of spec that are set and cannot change in
// place. Any difference from have therefore means that the machine must be replaced.
func overlayInstance(have, spec provider.InstanceSpec) (provider.InstanceSpec, error) {
	extension, err := decodeExtension(spec.Extensions)
	if packed := extension.pack(); packed != nil {
		have.Extensions = packed
	}
	have.Zone = cmp.Or(spec.Zone, have.Zone)

	// Labels change in place, and user data is compared through its Secret. A Machine has no node labels or taints.
	t := driverkit.Overlay(have.Template, spec.Template)
	t.Labels = have.Template.Labels
	t.UserData = have.Template.UserData
	t.NodeLabels = nil
	t.Taints = nil
	have.Template = t
	return have, err
}
