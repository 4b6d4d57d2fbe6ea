package nodelabels

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/muster/muster/provider"
)

// GPUKey returns the label of Nodes that have a GPU: the cloud's own, or else
// Muster's. cluster-autoscaler takes such a Node to be starting until it offers one.
func GPUKey(cloud provider.Capabilities) string { return cmp.Or(cloud.GPULabel, "muster/gpu") }

var (
	// gpuName matches a word for a GPU, or one of NVIDIA's models as a word of its own.
	gpuName = regexp.MustCompile(`(?i)gpu|nvidia|tesla|quadro|geforce|[rg]tx|(^|[^a-z0-9])` +
		`(k80|m[16]0|p(4|40|100)|v100|t4|a(2|10|16|30|40|100|800|[456]000)|l(4|20|40)|g?h(20|[128]00)|g?b[23]00)[a-z]*($|[^a-z0-9])`)
	// otherDevice matches the names of devices that NVIDIA's plugin does not offer.
	otherDevice = regexp.MustCompile(`(?i)amd|radeon|instinct|intel|gaudi|audio|connectx|bluefield|nvswitch`)
)

// Accelerators returns all that a machine has. If the template lists any, that list includes the machine type's own.
func Accelerators(template provider.Template, machineType provider.MachineType) []provider.Accelerator {
	if len(template.Accelerators) > 0 {
		return template.Accelerators
	}
	return machineType.Accelerators
}

// GPUs returns the accelerators that a Node will offer as nvidia.com/gpu. On
// OpenStack any PCI device is an accelerator, a network card too, and only its
// alias says what it is. So they are those named like a GPU, and those whose
// type is known, the value that the user has given to the GPU label.
func GPUs(accelerators []provider.Accelerator, known string) []provider.Accelerator {
	return slices.DeleteFunc(slices.Clone(accelerators), func(a provider.Accelerator) bool {
		namedLikeOne := gpuName.MatchString(a.Type) && !otherDevice.MatchString(a.Type)
		vouchedFor := known != "" && Value(a.Type) == known
		return !namedLikeOne && !vouchedFor
	})
}

// GPULabels returns the label that says which of these GPUs a Node has, or nil if there are none.
func GPULabels(key string, gpus []provider.Accelerator) map[string]string {
	if len(gpus) == 0 {
		return nil
	}
	return map[string]string{key: Value(gpus[0].Type)}
}
