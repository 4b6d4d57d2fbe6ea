package openstack

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
)

// loadBalancerDriver manages Octavia load balancers and their floating IPs.
type loadBalancerDriver struct {
	*session
	resolver *resolver
	// mended holds the IDs of the parts in ERROR that this process has updated. It outlasts a
	// call, as resend does, since under NoWait one call sends the update and another sees the result.
	mended *expiring.Map[string, struct{}]
	// resend holds the mended pools whose members are still to be sent again. When
	// the OVN driver fails to add a member it marks the pool, and calls the member ACTIVE.
	resend *expiring.Map[string, struct{}]

	mu sync.Mutex
	// edits counts this process's requests to change each load balancer, by ID.
	edits map[string]uint64
	// refusesBatches holds the Octavia drivers that have refused a batch of members.
	refusesBatches map[string]bool
	// predecessors holds what the load balancers that this process is replacing had. It outlasts
	// a call, since under NoWait one call deletes the old load balancer and others build the new.
	predecessors map[holder]predecessor
	// draining holds when each port or rule was first found to need a load balancer's security group no more, by ID.
	draining map[holder]map[string]time.Time
}

// List implements [provider.Driver].
func (d *loadBalancerDriver) List(ctx context.Context, req provider.ListRequest) ([]provider.LoadBalancer, error) {
	found, err := d.balancersOf(ctx, req)
	if err != nil {
		return nil, err
	}
	found = slices.CompactFunc(found, func(a, b balancer) bool { return a.Tags.value(tagOwner) != "" && a.holder() == b.holder() })
	var (
		all   = make([]provider.LoadBalancer, len(found))
		reads errgroup.Group
	)
	reads.SetLimit(parallelReads / 2)
	for i := range found {
		if b := &found[i]; req.NodeGroup != "" {
			all[i] = *b.describe(&graph{})
		} else {
			reads.Go(func() error {
				g, err := d.readGraph(ctx, b, false)
				if err == nil {
					all[i] = *b.describe(g)
				}
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return all, nil
}

// balancersOf returns the matches by owner and name, twins included.
func (d *loadBalancerDriver) balancersOf(ctx context.Context, req provider.ListRequest) ([]balancer, error) {
	wanted, filter := selecting(req)
	if len(wanted) > 1 {
		// Octavia 4.0.0 and 5.0.0 take a list of tags for one tag.
		filter.Set("tags", tagGroup+req.NodeGroup)
	}
	found, err := d.listBalancers(ctx, filter, func(b *balancer) bool { return b.Tags.hasAll(wanted) })
	if e := provider.AsError(err); e != nil && e.Code == provider.ErrPermissionDenied {
		// This also stops calls about node groups, whose users may never have asked for Octavia.
		e.Message = "listing load balancers: " + e.Message +
			"; grant the role load-balancer_member, or set Config.NoLoadBalancers or has_load_balancer: false in clouds.yaml"
		return nil, e
	}
	slices.SortStableFunc(found, func(a, b balancer) int { return strings.Compare(a.Tags.value(tagOwner), b.Tags.value(tagOwner)) })
	return found, err
}

// Read implements [provider.Driver].
func (d *loadBalancerDriver) Read(ctx context.Context, req provider.ReadRequest) (provider.LoadBalancerView, error) {
	v, err := d.find(ctx, req, newCallHistory())
	if err != nil {
		return nil, err
	}
	return v, v.load(ctx)
}

// balancerView is a load balancer and its parts, as one pass of a call sees them.
type balancerView struct {
	*loadBalancerDriver
	*callHistory
	request provider.ReadRequest
	holder  holder

	// balancer is nil if there is none.
	balancer *balancer
	twins    []balancer
	graph    *graph
	observed *provider.LoadBalancer

	prediction
}

// callHistory is what the earlier passes of a call did.
type callHistory struct {
	// touched holds the IDs of what they created or tried to repair. If one of those is
	// in ERROR, the call fails rather than trying again.
	touched map[string]bool
	// freed holds the parts in PENDING_UPDATE that they updated since they last changed a monitor.
	freed map[string]bool
	// hadNoFirewall is true if they deleted a load balancer that has no OpenFirewall.
	hadNoFirewall bool
}

func newCallHistory() *callHistory {
	return &callHistory{touched: map[string]bool{}, freed: map[string]bool{}}
}

// find returns a view without its graph.
func (d *loadBalancerDriver) find(ctx context.Context, req provider.ReadRequest, h *callHistory) (*balancerView, error) {
	v := &balancerView{loadBalancerDriver: d, callHistory: h, request: req, holder: holder{req.Owner, heldByLoadBalancer, req.Name}}
	// Octavia's filter ignores case.
	found, err := d.listBalancers(ctx, url.Values{"name": {req.Name}}, func(b *balancer) bool { return b.Name == req.Name })
	if err != nil {
		return nil, err
	}
	ownedBy := func(owner string) []balancer {
		return slices.DeleteFunc(slices.Clone(found), func(b balancer) bool { return b.Tags.value(tagOwner) != owner })
	}
	ours := ownedBy(req.Owner)
	unowned := ownedBy("")
	switch {
	case len(ours) > 0:
		v.balancer = &ours[0]
		v.twins = ours[1:]
	case req.AdoptID != "":
		return v, v.findByID(ctx, req.AdoptID)
	case !req.IncludeUnowned || len(found) == 0:
	case len(unowned) > 1:
		return nil, provider.Errorf(provider.ErrConflict, "%d load balancers with no owner have that name", len(unowned))
	case len(unowned) == 1:
		v.balancer = &unowned[0]
	default:
		v.balancer = &found[0]
	}
	return v, nil
}

// load reads as much of the graph as the request needs.
func (v *balancerView) load(ctx context.Context) error {
	switch b := v.balancer; {
	case b == nil:
		return nil
	case v.request.ToDelete:
		floating, err := v.floatingIPOf(ctx, b)
		v.editsSeen = v.countEdits(b.ID, 0)
		v.show(&graph{floating: floating}, notRead)
		return err
	case v.request.BackendsOnly && b.Tags.value(tagNamesInstances) == "":
		v.editsSeen = v.countEdits(b.ID, 0)
		v.show(&graph{}, notRead)
		return nil
	}
	return v.readGraphNow(ctx)
}

func (v *balancerView) readGraphNow(ctx context.Context) error {
	v.editsSeen = v.countEdits(v.balancer.ID, 0)
	// The security group's rules depend on the monitors.
	backendsOnly := v.request.BackendsOnly && !v.balancer.Tags.flag(tagOpenFirewall)
	g, err := v.readGraph(ctx, v.balancer, backendsOnly)
	if err == nil {
		v.show(g, fromCloud)
	}
	return err
}

func (v *balancerView) show(g *graph, from graphSource) {
	v.graph = g
	v.source = from
	v.observed = v.balancer.describe(g)
}

// Observed implements [provider.View].
func (v *balancerView) Observed() *provider.LoadBalancer { return v.observed }
