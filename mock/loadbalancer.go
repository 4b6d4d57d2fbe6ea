package mock

import (
	"cmp"
	"context"
	"slices"

	"github.com/muster/muster/provider"
)

type balancerDriver struct{ cloud *Cloud }

func (d balancerDriver) balancers(ctx context.Context, r provider.ListRequest) ([]*balancer, error) {
	return send(ctx, d.cloud, ListLoadBalancers, cmp.Or(r.Name, r.NodeGroup), func() ([]*balancer, error) {
		var found []*balancer
		for _, b := range d.cloud.balancers {
			owned := r.IncludeUnowned || b.Owner == r.Owner
			inGroup := r.NodeGroup == "" || b.namesGroup(r.NodeGroup)
			if owned && inGroup && matches(r.Name, b.spec.Name) {
				snapshot := *b
				snapshot.health = d.cloud.probe(b)
				found = append(found, &snapshot)
			}
		}
		return found, nil
	})
}

func (d balancerDriver) addresses(ctx context.Context, name string, match func(*address) bool) ([]address, error) {
	return send(ctx, d.cloud, ListAddresses, name, func() ([]address, error) {
		var found []address
		for _, a := range d.cloud.addresses {
			if match(a) {
				found = append(found, *a)
				found[len(found)-1].user = d.cloud.userOf(a.id)
			}
		}
		return found, nil
	})
}

// splitTwins splits load balancers into the first of each owner and name, and their twins.
func splitTwins(all []*balancer) (first, twins []*balancer) {
	seen := map[[2]string]bool{}
	for _, b := range all {
		key := [2]string{b.Owner, b.spec.Name}
		if seen[key] {
			twins = append(twins, b)
		} else {
			first = append(first, b)
			seen[key] = true
		}
	}
	return first, twins
}

func (d balancerDriver) List(ctx context.Context, r provider.ListRequest) ([]provider.LoadBalancer, error) {
	all, err := d.balancers(ctx, r)
	first, _ := splitTwins(all)
	found := make([]provider.LoadBalancer, len(first))
	for i, b := range first {
		found[i] = *b.observed(r.NodeGroup != "")
	}
	return found, err
}

func (d balancerDriver) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	anyone := r.IncludeUnowned || d.cloud.capabilities.LoadBalancers.UniqueNames
	all, err := d.balancers(ctx, provider.ListRequest{Owner: r.Owner, Name: r.Name, IncludeUnowned: anyone})
	if err != nil {
		return nil, err
	}
	v := &balancerView{balancerDriver: d}
	ours := slices.DeleteFunc(slices.Clone(all), func(b *balancer) bool { return b.Owner != r.Owner })
	switch {
	case len(ours) > 0:
		v.current = ours[0]
		v.twins = ours[1:]
	case len(all) > 0:
		v.current = slices.MinFunc(all, func(a, b *balancer) int { return cmp.Compare(a.Owner, b.Owner) })
	}
	if v.current != nil {
		v.observed = v.current.observed(r.BackendsOnly)
	}
	if !r.BackendsOnly {
		v.spare, err = d.addresses(ctx, r.Name, func(a *address) bool { return a.Owner == r.Owner && a.name == r.Name })
		v.spare = slices.DeleteFunc(v.spare, func(a address) bool { return a.user != "" })
	}
	return v, err
}

// balancerView is one read of all that the cloud holds under a load balancer's name.
type balancerView struct {
	balancerDriver
	current  *balancer
	observed *provider.LoadBalancer
	twins    []*balancer
	// spare are its addresses that no load balancer has.
	spare []address
}

func (v *balancerView) Observed() *provider.LoadBalancer { return v.observed }
