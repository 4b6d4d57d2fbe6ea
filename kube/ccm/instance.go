package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/internal/nodelabels"
	"github.com/muster/muster/provider"
)

// instances is the [cloudprovider.InstancesV2] of a [Cloud].
type instances struct {
	client    *provider.Client
	labels    map[string]string
	addresses addressPolicy
}

// InstanceExists answers false only on the cloud's own word, since the controller then deletes the Node.
func (i instances) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	instance, err := findInstance(ctx, i.client, node)
	return instance != nil, err
}

// InstanceShutdown is false for a machine that is stopping or suspended: it may still be writing to its volumes.
func (i instances) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	instance, err := findInstance(ctx, i.client, node)
	if instance == nil {
		return false, err
	}
	return instance.Status.State == provider.StateStopped && !instance.Status.Suspended, nil
}

func (i instances) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	instance, err := findInstance(ctx, i.client, node)
	if err != nil {
		return nil, err
	}
	if instance == nil {
		// Not wrapped: some callers compare it with ==.
		return nil, cloudprovider.InstanceNotFound
	}
	status := instance.Status
	if err := i.label(ctx, node, status.ProviderID); err != nil {
		return nil, err
	}
	gpu, err := gpuLabels(ctx, i.client, node, instance)
	if err != nil {
		return nil, err
	}
	machine := nodelabels.Machine{Type: status.MachineType, Zone: status.Zone, Region: status.Region}.Cleaned()
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:       status.ProviderID,
		InstanceType:     machine.Type,
		NodeAddresses:    i.addresses.apply(status.Addresses),
		Zone:             machine.Zone,
		Region:           machine.Region,
		AdditionalLabels: gpu,
	}
	// A Node's provider ID cannot change, and may be another spelling of ours.
	if node.Spec.ProviderID != "" {
		metadata.ProviderID = node.Spec.ProviderID
	}
	return metadata, nil
}

// label writes the labels that are missing. It always asks, since an instance's
// own labels do not show whether its interfaces have them.
func (i instances) label(ctx context.Context, node *corev1.Node, providerID string) error {
	if len(i.labels) == 0 {
		return nil
	}
	_, err := i.client.Instances.Label(ctx, providerID, i.labels, provider.NoWait())
	if err == nil {
		return nil
	}
	// A Node that is in service need not wait. The controller asks again at each update of its status.
	if errors.Is(err, provider.ErrInProgress) && !uninitialized(node) {
		return nil
	}
	return fmt.Errorf("labelling the instance of node %q: %w", node.Name, err)
}

// uninitialized reports that the Node is still waiting for the node controller.
func uninitialized(node *corev1.Node) bool { return hasTaint(node, api.TaintExternalCloudProvider) }

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}
