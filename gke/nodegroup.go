package gke

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// pools is the driver of node groups.
type pools struct {
	api        *container.ProjectsLocationsClustersNodePoolsService
	clusters   *container.ProjectsLocationsClustersService
	compute    *gcp.Compute
	operations *operations
	// cluster is the cluster's path, from "projects/" on.
	cluster, region string
	beforeCreate    func(provider.NodeGroupSpec, *container.NodePool) error

	clusterReads retry.Shared[struct{}, *container.Cluster]
	// network is the cluster's once known. It cannot change.
	network atomic.Pointer[string]
	// summaries holds what [summarize] made of each instance template that had to be read.
	summaries *expiring.Map[gcp.Resource, string]
}

// List implements [provider.Driver].
func (d *pools) List(ctx context.Context, r provider.ListRequest) ([]provider.NodeGroup, error) {
	reply, err := d.api.List(d.cluster).Context(ctx).Do()
	if err != nil {
		return nil, classify(err)
	}
	var views []*poolView
	for _, pool := range reply.NodePools {
		if v := d.newView(pool.Name, pool); r.IncludeUnowned || v.record.marks.Owner == r.Owner {
			views = append(views, v)
		}
	}
	err = d.readZones(ctx, views)
	groups := make([]provider.NodeGroup, 0, len(views))
	for _, v := range views {
		// A pool in a zone that failed has not been observed.
		if v.observed != nil {
			groups = append(groups, *v.observed)
		}
	}
	slices.SortFunc(groups, func(a, b provider.NodeGroup) int { return strings.Compare(a.Spec.Name, b.Spec.Name) })
	return groups, err
}

// Read implements [provider.Driver].
func (d *pools) Read(ctx context.Context, r provider.ReadRequest) (provider.NodeGroupView, error) {
	v, err := d.read(ctx, r.Name)
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (d *pools) read(ctx context.Context, name string) (*poolView, error) {
	// The SDK puts the name in the path unescaped, so a bad name could turn the deletion
	// of a pool into that of its cluster. Every write comes from a view, so this check covers them all.
	if !namePattern.MatchString(name) {
		return nil, provider.Invalid("name", "%q must match %s", name, namePattern)
	}
	pool, err := d.api.Get(d.path(name)).Context(ctx).Do()
	err = classify(err)
	switch {
	case errors.Is(err, provider.ErrNotFound):
		return &poolView{driver: d, name: name}, nil
	case err != nil:
		return nil, err
	case pool.Name != name:
		return nil, provider.Errorf(provider.ErrUnavailable, "the reply does not describe the node pool")
	}
	v := d.newView(name, pool)
	return v, d.readZones(ctx, []*poolView{v})
}

func (d *pools) path(pool string) string { return d.cluster + "/nodePools/" + pool }
