package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/muster/muster/internal/nodelabels"
	"github.com/muster/muster/provider"
)

type instances struct {
	client *provider.Client
	labels map[string]string
}

// checkConfig finds at start-up a label that would otherwise keep every Node uninitialized.
func (i instances) checkConfig() error {
	e := provider.AsError(i.client.Instances.Validate(provider.InstanceSpec{
		Name: "node", Template: provider.Template{MachineType: "any", Labels: i.labels},
	}))
	if e == nil {
		return nil
	}
	key, ok := strings.CutPrefix(e.Field, string(provider.FieldLabels))
	if !ok {
		return nil
	}
	e.Resource = provider.Ref{}
	e.Field = "instanceLabels" + key
	return e
}

// InstanceExists answers false only on the cloud's own word, since the controller then deletes the Node.
func (i instances) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	instance, err := i.find(ctx, node)
	return instance != nil, err
}

// InstanceShutdown is false while a machine is stopping: it may still be writing to its volumes.
func (i instances) InstanceShutdown(ctx context.Context, node *corev1.Node) (bool, error) {
	instance, err := i.find(ctx, node)
	return instance != nil && instance.Status.State == provider.StateStopped, err
}

func (i instances) InstanceMetadata(ctx context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	instance, err := i.find(ctx, node)
	if err != nil {
		return nil, err
	}
	if instance == nil {
		// Not wrapped: some callers compare it with ==.
		return nil, cloudprovider.InstanceNotFound
	}
	status := instance.Status
	// The instance's own labels do not show whether its interfaces have them. Label writes only what is missing.
	if len(i.labels) > 0 {
		// The Node need not wait for it. The controller asks again at each update of the Node's status.
		_, err := i.client.Instances.Label(ctx, status.ProviderID, i.labels, provider.NoWait())
		if err != nil && !errors.Is(err, provider.ErrInProgress) {
			return nil, fmt.Errorf("labelling the instance of node %q: %w", node.Name, err)
		}
	}
	gpu, err := gpuLabels(ctx, i.client, node, instance)
	if err != nil {
		return nil, err
	}
	machine := nodelabels.Machine{Type: status.MachineType, Zone: status.Zone, Region: status.Region}.Cleaned()
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:       status.ProviderID,
		InstanceType:     machine.Type,
		NodeAddresses:    nodeAddresses(status.Addresses),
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

// find returns the Node's instance, or nil if the cloud says that there is none.
func (i instances) find(ctx context.Context, node *corev1.Node) (*provider.Instance, error) {
	var (
		instance *provider.Instance
		err      error
	)
	switch {
	case node == nil:
		return nil, provider.Invalid("node", "is nil")
	case node.Spec.ProviderID != "":
		instance, err = i.client.Instances.Get(ctx, node.Spec.ProviderID, provider.NoWait(), provider.IncludeUnowned())
	default:
		instance, err = i.client.Instances.GetByName(ctx, node.Name, provider.NoWait(), provider.IncludeUnowned())
	}
	if errors.Is(err, provider.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return instance, nil
}

// nodeAddresses keeps the order, since the first address of a type is the Node's primary one.
func nodeAddresses(addresses []provider.Address) []corev1.NodeAddress {
	var all []corev1.NodeAddress
	for _, a := range addresses {
		address := corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: a.IP.String()}
		if a.Type == provider.AddressExternal {
			address.Type = corev1.NodeExternalIP
		}
		// The API server refuses a repeated address, which two networks can have.
		if !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}
