package ccm

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

// findInstance returns the Node's instance, or nil if the cloud has none.
// It tries the cheap ways first, and lists the project only if they fail.
func findInstance(ctx context.Context, client *provider.Client, node *corev1.Node) (*provider.Instance, error) {
	if node == nil {
		return nil, provider.Invalid("node", "is nil")
	}
	if node.Spec.ProviderID != "" {
		return instanceByID(ctx, client, node.Spec.ProviderID)
	}

	identity := identify(client, node)
	if identity.idByUUID != "" {
		instance, err := instanceByID(ctx, client, identity.idByUUID)
		if instance != nil || err != nil {
			return instance, err
		}
	}

	instance, err := client.Instances.GetByName(ctx, node.Name, provider.NoWait(), provider.IncludeUnowned())
	switch {
	case err == nil && identity.admits(instance):
		return instance, nil
	case err == nil, errors.Is(err, provider.ErrNotFound), errors.Is(err, provider.ErrConflict):
	default:
		return nil, err
	}

	// A part of the list will not do: the rest may hold another machine that fits.
	all, err := client.Instances.List(ctx, provider.NoWait(), provider.IncludeUnowned())
	if err != nil {
		return nil, err
	}
	return identity.match(all)
}

func instanceByID(ctx context.Context, client *provider.Client, providerID string) (*provider.Instance, error) {
	instance, err := client.Instances.Get(ctx, providerID, provider.NoWait(), provider.IncludeUnowned())
	if errors.Is(err, provider.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return instance, nil
}
