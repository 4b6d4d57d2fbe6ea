package gke

import (
	"context"
	"errors"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Zones lists the zones of the cluster's region. A pool may use any of them.
func (p *Provider) Zones(ctx context.Context, r provider.ZonesRequest) ([]provider.Zone, error) {
	return p.compute.Zones(ctx, r)
}

// MachineType implements [provider.Provider].
func (p *Provider) MachineType(ctx context.Context, r provider.MachineTypeRequest) (*provider.MachineType, error) {
	return p.compute.MachineType(ctx, r)
}

func (d *pools) readCluster(ctx context.Context) (*container.Cluster, error) {
	return d.clusterReads.Get(ctx, struct{}{}, func(ctx context.Context) (*container.Cluster, error) {
		cluster, err := d.clusters.Get(d.cluster).Fields("locations,network").Context(ctx).Do()
		switch {
		case err != nil:
			return nil, classify(err)
		case len(cluster.Locations) == 0:
			return nil, provider.Errorf(provider.ErrUnavailable, "the reply does not describe the cluster")
		}
		d.network.Store(&cluster.Network)
		return cluster, nil
	})
}

// checkNetwork accepts the cluster's network, so that one template can serve several clouds.
func (d *pools) checkNetwork(ctx context.Context, network string) error {
	if network == "" {
		return nil
	}
	if d.network.Load() == nil {
		if _, err := d.readCluster(ctx); err != nil {
			return err
		}
	}
	if ours := *d.network.Load(); !sameName(network, ours) {
		return provider.Invalid(string(provider.FieldNetwork), "nodes are on the cluster's network, %q, not on %q", ours, network)
	}
	return nil
}

// checkMachineType gives the field at fault, which GKE's own refusal would not.
func (d *pools) checkMachineType(ctx context.Context, name string, zones []string) error {
	for _, zone := range zones {
		found, err := gcp.Find(ctx, d.compute.MachineTypes.Get(d.compute.Project, zone, name).Fields("name"))
		switch {
		case errors.Is(err, provider.ErrInvalid):
			return provider.Invalid(string(provider.FieldZones), "%s", provider.AsError(err).Message)
		case err != nil:
			return err
		case found == nil:
			return provider.Invalid("template.machineType", "there is no machine type %q in %s", name, zone)
		}
	}
	return nil
}
