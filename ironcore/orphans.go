package ironcore

import (
	"context"
	"maps"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// FindOrphans implements [provider.OrphanFinder]. It finds the ignition Secrets
// that no machine boots from, and the interfaces, volumes and routings that
// Kubernetes' garbage collector will not remove because they have lost their owner.
func (p *Provider) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	d := p.instances
	searches := []struct {
		find   func(ctx context.Context, owner string) ([]api.Object, error)
		reason string
	}{
		{d.unusedIgnitions, "no Machine boots from it"},
		{d.unclaimedInterfaces, "it belongs to no Machine"},
		{d.unclaimedVolumes, "it belongs to no Machine"},
		{d.abandonedRoutings, "its LoadBalancer has gone"},
	}

	var found []provider.Leftover
	for _, search := range searches {
		objects, err := search.find(ctx, r.Owner)
		if err != nil {
			return nil, err
		}
		for _, obj := range objects {
			found = append(found, d.leftover(obj, search.reason))
		}
	}
	return found, nil
}

func (s kubeClient) leftover(obj api.Object, reason string) provider.Leftover {
	left := provider.Leftover{Orphan: provider.Orphan{
		Ref: provider.Ref{Kind: provider.Kind(api.KindOf(obj)), Name: obj.GetName()},
		ID:  string(obj.GetUID()), Reason: reason, CreatedAt: obj.GetCreationTimestamp().UTC(),
	}}
	if !deleting(obj) {
		left.Delete = s.remove(obj)
	}
	return left
}

func markedBy(owner string) kubeapi.Query {
	return kubeapi.Query{Labels: map[string]string{driverkit.LabelOwner: owner}}
}

func (s kubeClient) unclaimedInterfaces(ctx context.Context, owner string) (unclaimed []api.Object, err error) {
	interfaces, err := list[api.NetworkInterface](ctx, s, markedBy(owner))
	for _, nic := range interfaces {
		if len(nic.OwnerReferences) == 0 && nic.Spec.MachineRef.Name == "" {
			unclaimed = append(unclaimed, nic)
		}
	}
	return unclaimed, err
}

func (s kubeClient) unclaimedVolumes(ctx context.Context, owner string) (unclaimed []api.Object, err error) {
	volumes, err := list[api.Volume](ctx, s, markedBy(owner))
	for _, volume := range volumes {
		if len(volume.OwnerReferences) == 0 && volume.Spec.ClaimRef.Name == "" {
			unclaimed = append(unclaimed, volume)
		}
	}
	return unclaimed, err
}

func (s kubeClient) abandonedRoutings(ctx context.Context, owner string) (abandoned []api.Object, err error) {
	query := markedBy(owner)
	query.MetadataOnly = true
	routings, err := list[api.LoadBalancerRouting](ctx, s, query)
	if err != nil {
		return nil, err
	}
	for _, routing := range routings {
		if len(routing.OwnerReferences) > 0 {
			continue
		}
		lb, err := find[api.LoadBalancer](ctx, s, routing.Name)
		if err != nil {
			return nil, err
		}
		if lb == nil {
			abandoned = append(abandoned, routing)
		}
	}
	return abandoned, nil
}

func (d *instances) unusedIgnitions(ctx context.Context, owner string) (unused []api.Object, err error) {
	secrets, err := d.ignitionsIn(ctx, scope{owner: owner})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		// By name too, since a machine that has lost its marks still needs its Secret.
		m, err := d.machines.named(ctx, name, scope{owner: owner})
		if err != nil {
			return nil, err
		}
		for _, secret := range secrets[name] {
			if m == nil || m.Spec.IgnitionRef.Name != secret.Name {
				unused = append(unused, secret)
			}
		}
	}
	return unused, nil
}
