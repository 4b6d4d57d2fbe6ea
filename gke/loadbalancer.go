package gke

import (
	"context"

	"github.com/muster/muster/provider"
)

// loadBalancers is gce's driver, with extensions under this provider's name.
type loadBalancers struct{ driver provider.LoadBalancerDriver }

func (d loadBalancers) List(ctx context.Context, r provider.ListRequest) ([]provider.LoadBalancer, error) {
	found, err := d.driver.List(ctx, r)
	renamed := make([]provider.LoadBalancer, len(found))
	for i := range found {
		renamed[i] = *renamedLoadBalancer(&found[i])
	}
	return renamed, err
}

func (d loadBalancers) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	view, err := d.driver.Read(ctx, r)
	if err != nil {
		return nil, err
	}
	return loadBalancerView{view}, nil
}

// FindOrphans implements [provider.OrphanFinder].
func (d loadBalancers) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	if finder, ok := d.driver.(provider.OrphanFinder); ok {
		return finder.FindOrphans(ctx, r)
	}
	return nil, nil
}

type loadBalancerView struct{ view provider.LoadBalancerView }

func (v loadBalancerView) Observed() *provider.LoadBalancer {
	return renamedLoadBalancer(v.view.Observed())
}

func (v loadBalancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	if goal.Spec != nil {
		goal.Spec = new(*goal.Spec)
		goal.Spec.Extensions = rename(goal.Spec.Extensions, providerName, computeName)
	}
	step, err := renameFields(v.view.Next(ctx, goal))
	hasPools := goal.Backends != nil && len(goal.Backends.NodeGroups) > 0
	if hasPools && goal.Spec != nil && goal.Spec.WarmUp > 0 {
		step.Warnings = append(step.Warnings, "GKE's upgrades do not wait for warmUp, and may delete old nodes before the new ones have joined")
	}
	return step, err
}

func renamedLoadBalancer(lb *provider.LoadBalancer) *provider.LoadBalancer {
	if lb != nil {
		lb = new(*lb)
		lb.Spec.Extensions = rename(lb.Spec.Extensions, computeName, providerName)
	}
	return lb
}
