package ccm

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/internal/nodelabels"
	"github.com/muster/muster/provider"
)

// gpuLabels returns the label that makes cluster-autoscaler wait for a new
// member's GPUs, where it would otherwise buy another machine for the same Pod.
// The controller sets labels only as it initializes a Node, so no other costs a request.
func gpuLabels(ctx context.Context, client *provider.Client, node *corev1.Node, instance *provider.Instance) (map[string]string, error) {
	if !uninitialized(node) || instance.Status.Membership.NodeGroup == "" {
		return nil, nil
	}
	request := provider.MachineTypeRequest{Name: instance.Status.MachineType, Zone: instance.Status.Zone}
	machineType, err := client.MachineType(ctx, request, provider.NoWait())
	if _, temporary := provider.RetryAfter(err); temporary {
		return nil, fmt.Errorf("reading the machine type of node %q: %w", node.Name, err)
	}
	if err != nil {
		// A type that is withdrawn or hidden must not keep the Node from joining.
		machineType = &provider.MachineType{}
	}
	gpus := nodelabels.GPUs(nodelabels.Accelerators(instance.Spec.Template, *machineType), "")
	return nodelabels.GPULabels(nodelabels.GPUKey(client.Capabilities()), gpus), nil
}
