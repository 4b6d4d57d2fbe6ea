package ironcore

import (
	"context"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// loadBalancers is the driver of LoadBalancers and their routing.
type loadBalancers struct {
	kubeClient
	catalog  *catalog
	machines *machines
}

// balancerView is a LoadBalancer and the LoadBalancerRouting of the same name. Either may be nil.
type balancerView struct {
	*loadBalancers
	name     string
	balancer *api.LoadBalancer
	routing  *api.LoadBalancerRouting
}

func (d *loadBalancers) List(ctx context.Context, r provider.ListRequest) ([]provider.LoadBalancer, error) {
	var query kubeapi.Query
	if !r.IncludeUnowned {
		query.Labels = map[string]string{driverkit.LabelOwner: r.Owner}
	}
	if r.NodeGroup != "" {
		return d.listByBackendGroup(ctx, r.NodeGroup, query)
	}
	balancers, err := list[api.LoadBalancer](ctx, d.kubeClient, query)
	if len(balancers) == 0 {
		return nil, err
	}
	routings, err := list[api.LoadBalancerRouting](ctx, d.kubeClient, query)
	if err != nil {
		return nil, err
	}
	found := make([]provider.LoadBalancer, len(balancers))
	routingOf := byName(routings)
	for i, lb := range balancers {
		found[i] = *observeBalancer(lb, routingOf[lb.Name])
	}
	return found, nil
}

// listByBackendGroup returns the names of the load balancers that have a group among their backends.
func (d *loadBalancers) listByBackendGroup(ctx context.Context, group string, query kubeapi.Query) (found []provider.LoadBalancer, err error) {
	query.MetadataOnly = true
	routings, err := list[api.LoadBalancerRouting](ctx, d.kubeClient, query)
	for _, routing := range routings {
		if b := backendsOf(routing); b != nil && slices.Contains(b.NodeGroups, group) {
			found = append(found, provider.LoadBalancer{Marks: driverkit.MarksOf(routing.Labels), Spec: provider.LoadBalancerSpec{Name: routing.Name}})
		}
	}
	return found, err
}

func (d *loadBalancers) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	// The routing first: one that is read after its load balancer was found
	// missing could belong to a new one, and would be taken for a leftover.
	routing, err := find[api.LoadBalancerRouting](ctx, d.kubeClient, r.Name)
	if err != nil {
		return nil, err
	}
	balancer, err := find[api.LoadBalancer](ctx, d.kubeClient, r.Name)
	if err != nil {
		return nil, err
	}
	return &balancerView{d, r.Name, balancer, routing}, nil
}

func (v *balancerView) Observed() *provider.LoadBalancer {
	if v.balancer == nil {
		return nil
	}
	return observeBalancer(v.balancer, v.routing)
}
