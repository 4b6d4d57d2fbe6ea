package ironcore

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// instances is the driver of Machines.
type instances struct {
	kubeClient
	catalog   *catalog
	machines  *machines
	ignitions retry.Shared[scope, map[string][]*corev1.Secret]
	// dependants are the interfaces and volumes that the garbage collector deletes after their Machine.
	dependants retry.Shared[scope, map[string][]api.Object]
}

// Traits implements [provider.TraitReporter]. The API server's reads do not lag, and its names are unique.
func (d *instances) Traits() provider.InstanceTraits {
	return provider.InstanceTraits{Project: d.Namespace(), IdempotentCreates: true}
}

func (d *instances) CanonicalID(id string) (string, error) {
	if _, err := parseProviderID(id, d.Namespace()); err != nil {
		return "", err
	}
	return id, nil
}

func (d *instances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	name, err := parseProviderID(r.ProviderID, d.Namespace())
	if err != nil {
		return nil, err
	}
	found, err := d.machines.in(ctx, scope{name: name})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no Machine %q", name)
	}
	return new(found[0].instance()), nil
}

func (d *instances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	s := scope{owner: r.Owner, group: r.NodeGroup}
	if r.Name != "" {
		s = scope{name: r.Name}
	} else if r.IncludeUnowned {
		s.owner = ""
	}
	found, err := d.machines.in(ctx, s)
	if err != nil {
		return nil, err
	}
	matches := make([]provider.Instance, 0, len(found))
	for _, m := range found {
		ownerMatches := r.IncludeUnowned || m.Labels[driverkit.LabelOwner] == r.Owner
		groupMatches := r.NodeGroup == "" || m.Labels[driverkit.LabelGroup] == r.NodeGroup
		if ownerMatches && groupMatches {
			matches = append(matches, m.instance())
		}
	}
	return matches, nil
}
