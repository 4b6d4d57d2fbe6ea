package openstack

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/provider"
)

// loadBalancerDriver manages Octavia load balancers and their floating IPs.
type loadBalancerDriver struct {
	*session
	resolver *resolver

	mu sync.Mutex
	// edits counts this process's requests to change each load balancer, by ID.
	edits map[string]uint64
	// unbatched holds the Octavia drivers that have refused a batch of members.
	unbatched map[string]bool
}

func (d *loadBalancerDriver) countEdits(id string, more uint64) uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if more > 0 {
		if d.edits == nil {
			d.edits = map[string]uint64{}
		}
		d.edits[id] += more
	}
	return d.edits[id]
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
	v, err := d.find(ctx, req, &history{touched: map[string]bool{}})
	if err != nil {
		return nil, err
	}
	return v, v.load(ctx)
}

// balancerView is one look at a load balancer.
type balancerView struct {
	*loadBalancerDriver
	*history
	request provider.ReadRequest
	holder  holder

	// balancer is nil if there is none.
	balancer *balancer
	twins    []balancer
	graph    *graph
	source   source
	observed *provider.LoadBalancer

	// after is the graph as the view's own edit leaves it, where the reply tells. more says that other edits will follow.
	after *graph
	more  bool
	// sent are the backends as they were last resolved.
	sent *resolvedBackends
	// seen is the count of this process's edits that graph, or after if that is set, accounts for.
	seen uint64
}

type resolvedBackends struct {
	named    provider.Backends
	backends []backend
}

// source is where a view's graph comes from.
type source int

const (
	// fromCloud is a graph that was read after the load balancer.
	fromCloud source = iota
	// fromReplies is one that was read earlier and has had the replies to the call's own edits laid over it.
	fromReplies
	// fromEarlier is one that is only good for showing while the load balancer is locked.
	fromEarlier
	// fromNowhere is an empty one, for a view whose backends the load balancer's tags tell.
	fromNowhere
)

// history is what the earlier passes of a call did.
type history struct {
	// touched holds the IDs of what they created or tried to mend. Their failure is this call's.
	touched map[string]bool
	// replaced is the load balancer that they deleted to make way, with its members.
	replaced  *provider.LoadBalancer
	inherited []member
}

// find returns a view without its graph.
func (d *loadBalancerDriver) find(ctx context.Context, req provider.ReadRequest, h *history) (*balancerView, error) {
	v := &balancerView{loadBalancerDriver: d, history: h, request: req, holder: holder{req.Owner, heldByLoadBalancer, req.Name}}
	// Octavia's filter ignores case.
	found, err := d.listBalancers(ctx, url.Values{"name": {req.Name}}, func(b *balancer) bool { return b.Name == req.Name })
	if err != nil {
		return nil, err
	}
	ownedBy := func(owner string) []balancer {
		return slices.DeleteFunc(slices.Clone(found), func(b balancer) bool { return b.Tags.value(tagOwner) != owner })
	}
	switch ours, nobodys := ownedBy(req.Owner), ownedBy(""); {
	case len(ours) > 0:
		v.balancer = &ours[0]
		v.twins = ours[1:]
	case !req.IncludeUnowned || len(found) == 0:
	case len(nobodys) > 1:
		return nil, provider.Errorf(provider.ErrConflict, "%d load balancers with no owner have that name", len(nobodys))
	case len(nobodys) == 1:
		v.balancer = &nobodys[0]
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
	case v.request.BackendsOnly && b.Tags.value(tagNamesInstances) == "":
		v.seen = v.countEdits(b.ID, 0)
		v.show(&graph{}, fromNowhere)
		return nil
	}
	return v.readGraphNow(ctx)
}

func (v *balancerView) readGraphNow(ctx context.Context) error {
	v.seen = v.countEdits(v.balancer.ID, 0)
	g, err := v.readGraph(ctx, v.balancer, v.request.BackendsOnly)
	if err == nil {
		v.show(g, fromCloud)
	}
	return err
}

// confirm takes a graph that was made from replies as the cloud's, if the status tree agrees. Otherwise it reads the whole.
func (v *balancerView) confirm(ctx context.Context, presumed *graph) error {
	t, err := v.readTree(ctx, v.balancer.ID)
	if err != nil {
		return err
	}
	if g := presumed.confirmedBy(t); g != nil {
		v.show(g, fromCloud)
		return nil
	}
	return v.readGraphNow(ctx)
}

func (v *balancerView) show(g *graph, from source) {
	v.graph, v.source, v.observed = g, from, v.balancer.describe(g)
}

// Observed implements [provider.View].
func (v *balancerView) Observed() *provider.LoadBalancer { return v.observed }

// Refresh implements [provider.Refresher]. It costs one request while the load balancer is locked,
// and between the edits that build it.
func (v *balancerView) Refresh(ctx context.Context) (provider.LoadBalancerView, error) {
	if next, err := v.awaitLastEdit(ctx); next != nil || err != nil {
		return next, err
	}
	next, err := v.find(ctx, v.request, v.history)
	if err != nil {
		return nil, err
	}
	b := next.balancer
	if b == nil && v.balancer != nil {
		v.mu.Lock()
		delete(v.edits, v.balancer.ID)
		v.mu.Unlock()
	}
	if b == nil || v.balancer == nil || b.ID != v.balancer.ID || v.seen != v.countEdits(b.ID, 0) {
		return next, next.load(ctx)
	}
	next.seen = v.seen
	next.sent = v.sent
	switch {
	case b.Status.pending() && v.after != nil:
		next.after = v.after
		next.more = v.more
		next.show(v.after, fromEarlier)
	case b.Status.pending():
		next.show(v.graph, fromEarlier)
	case b.Status == active && v.after != nil && v.more:
		next.show(v.after, fromReplies)
	default:
		err = next.load(ctx)
	}
	return next, err
}

// awaitLastEdit polls the status tree rather than the load balancer, so that the poll which sees the last
// edit end also confirms the graph. It returns nil if there is no such edit, or the tree holds a surprise.
func (v *balancerView) awaitLastEdit(ctx context.Context) (*balancerView, error) {
	if v.after == nil || v.more || v.seen != v.countEdits(v.balancer.ID, 0) {
		return nil, nil
	}
	t, err := v.readTree(ctx, v.balancer.ID)
	if err != nil {
		return nil, err
	}
	next := *v
	next.balancer = new(*v.balancer)
	next.balancer.Status = t.Status
	if t.Status == pendingUpdate {
		next.show(v.after, fromEarlier)
		return &next, nil
	}
	g := v.after.confirmedBy(t)
	if g == nil {
		return nil, nil
	}
	next.after = nil
	next.show(g, fromCloud)
	return &next, nil
}
