package mock

import (
	"context"

	"github.com/muster/muster/provider"
)

// FindOrphans implements [provider.OrphanFinder].
func (d balancerDriver) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	all, err := d.balancers(ctx, provider.ListRequest{Owner: r.Owner})
	if err != nil {
		return nil, err
	}
	addresses, err := d.addresses(ctx, "", func(a *address) bool { return a.Owner == r.Owner })
	var found []provider.Leftover
	_, twins := splitTwins(all)
	for _, b := range twins {
		l := provider.Leftover{Orphan: provider.Orphan{
			Ref: provider.Ref{Kind: provider.KindLoadBalancer, Name: b.spec.Name}, ID: b.id, CreatedAt: b.createdAt, Reason: "a twin",
		}}
		if b.state == provider.StateRunning {
			l.Delete = d.deleteBalancer(b)
		}
		found = append(found, l)
	}
	for _, a := range addresses {
		if a.user == "" {
			found = append(found, provider.Leftover{Delete: d.deleteAddress(a), Orphan: provider.Orphan{
				Ref: provider.Ref{Kind: KindAddress, Name: a.name}, ID: a.id, CreatedAt: a.createdAt, Reason: "no load balancer has it",
			}})
		}
	}
	return found, err
}
