package nodelabels

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func TestLabels(t *testing.T) {
	assert.Equal(t, map[string]string{
		"kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "beta.kubernetes.io/arch": "amd64",
		"node.kubernetes.io/instance-type": "2-vCPU--4-GB", "beta.kubernetes.io/instance-type": "2-vCPU--4-GB",
		"topology.kubernetes.io/zone": "Hall-1", "failure-domain.beta.kubernetes.io/zone": "Hall-1",
	}, Machine{Type: "2 vCPU, 4 GB", Zone: "(Hall 1)"}.Labels())
}

func TestGPUs(t *testing.T) {
	for _, tc := range []struct {
		types []string
		known string
		want  bool
	}{
		{types: []string{"a100", "A100-80G", "pci_t4", "l40s", "a10g", "h100", "gh200", "nvidia-tesla-t4", "vgpu", "GPU0", "rtx6000"}, want: true},
		{types: []string{"mlx5", "sriov-nic", "nvme", "a1", "qat", "x710", "amd-gpu", "nvidia-connectx6", "gpu-audio", "cat4", "p4510", ""}},
		{types: []string{"card 1"}, known: "card-1", want: true},
		{types: []string{"mlx5"}, known: "card-1"},
	} {
		for _, name := range tc.types {
			gpus := GPUs([]provider.Accelerator{{Type: name, Count: 1}}, tc.known)
			assert.Equal(t, tc.want, len(gpus) == 1, name)
		}
	}
}
