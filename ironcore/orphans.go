package ironcore

import (
	"context"
	"maps"
	"slices"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// FindOrphans implements [provider.OrphanFinder]. It finds the ignition Secrets
// that no machine boots from, and the interfaces, volumes and routings that
// Kubernetes' garbage collector will not remove because they have lost their owner.
func (p *Provider) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	d := p.instances
	marked := kubeapi.Query{Labels: map[string]string{labelOwner: r.Owner}}
	var found []provider.Leftover
	add := func(obj api.Object, reason string) {
		left := provider.Leftover{Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: provider.Kind(api.KindOf(obj)), Name: obj.GetName()},
			ID:  string(obj.GetUID()), Reason: reason, CreatedAt: obj.GetCreationTimestamp().UTC(),
		}}
		if !deleting(obj) {
			left.Delete = d.remove(obj)
		}
		found = append(found, left)
	}

	unused, err := d.unusedIgnitions(ctx, r.Owner)
	if err != nil {
		return nil, err
	}
	for _, secret := range unused {
		add(secret, "no Machine boots from it")
	}
	interfaces, err := list[api.NetworkInterface](ctx, d.server, marked)
	if err != nil {
		return nil, err
	}
	for _, nic := range interfaces {
		if len(nic.OwnerReferences) == 0 && nic.Spec.MachineRef.Name == "" {
			add(nic, "it belongs to no Machine")
		}
	}
	volumes, err := list[api.Volume](ctx, d.server, marked)
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes {
		if len(volume.OwnerReferences) == 0 && volume.Spec.ClaimRef.Name == "" {
			add(volume, "it belongs to no Machine")
		}
	}
	marked.MetadataOnly = true
	routings, err := list[api.LoadBalancerRouting](ctx, d.server, marked)
	if err != nil {
		return nil, err
	}
	for _, routing := range routings {
		if len(routing.OwnerReferences) > 0 {
			continue
		}
		if lb, err := find[api.LoadBalancer](ctx, d.server, routing.Name); err != nil {
			return nil, err
		} else if lb == nil {
			add(routing, "its LoadBalancer has gone")
		}
	}
	return found, nil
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
