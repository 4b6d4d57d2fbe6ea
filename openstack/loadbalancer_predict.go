// This file exists to save requests. Octavia takes one edit at a time for each load
// balancer, and reading all the parts (the graph) costs a request for each kind of part and
// another for each pool. Reading it after every edit would make the requests that build a
// load balancer grow with the square of its listeners.
//
// So a view predicts the graph from the replies to its own edits, and names the next edit
// from that. A prediction can be wrong, since an edit may end in ERROR and others may write
// too. Three rules make it safe:
//
//   - No listener, pool or monitor is deleted, no address is attached and no call ends on a
//     prediction. The status tree, which takes one request, must first confirm it, or else
//     the graph is read afresh.
//   - No pool is made for a listener until the tree has shown that listener ACTIVE.
//   - It is dropped when another call in this process edits the same load balancer.
//
// A call that changes only the members starts from the status tree, for the same reason.

package openstack

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/muster/muster/provider"
)

// prediction is what a view knows of its graph beyond the parts themselves.
type prediction struct {
	source graphSource
	// predicted is the graph as the view's own edit will leave it. It is nil if there
	// was no edit, or if only a read can tell.
	predicted *graph
	// moreEdits is true if other edits are expected to follow that one.
	moreEdits bool
	// newListener is the ID of the listener that the edit created, if it did.
	newListener string
	// editsSeen is how many of this process's edits the graph accounts for, or predicted
	// if that is set. If the driver has counted more, another call has made both stale.
	editsSeen uint64
	// lastBackends are the goal's backends as they were last resolved.
	lastBackends *resolvedBackends
}

// resolvedBackends are the backends that a goal named, with their addresses.
type resolvedBackends struct {
	named    provider.Backends
	backends []backend
	// admitted is true once the firewall has been found open to them.
	admitted bool
}

func (r *resolvedBackends) isFor(named *provider.Backends) bool {
	return r != nil && slices.Equal(r.named.NodeGroups, named.NodeGroups) && slices.Equal(r.named.Instances, named.Instances)
}

// graphSource is where a view's graph comes from.
type graphSource int

const (
	// fromCloud is a graph that was read after the load balancer.
	fromCloud graphSource = iota
	// fromReplies is an earlier graph, updated with the replies to the call's own edits.
	fromReplies
	// fromBeforeLock is the last graph known before Octavia locked the load balancer. It serves to report progress.
	fromBeforeLock
	// notRead is an empty graph. The call is about backends only, and the load balancer's tags name them all.
	notRead
)

// editedByOthers reports whether another call in this process has edited the load balancer since the graph was made.
func (v *balancerView) editedByOthers() bool {
	return v.editsSeen != v.countEdits(v.balancer.ID, 0)
}

// countEdits adds to the number of edits that this process has sent to a load balancer, and returns the total.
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

// Refresh implements [provider.Refresher]. It costs one request while the load balancer is locked,
// and between the edits that build it.
func (v *balancerView) Refresh(ctx context.Context) (provider.LoadBalancerView, error) {
	if next, err := v.awaitEdit(ctx); next != nil || err != nil {
		return next, err
	}
	next, err := v.find(ctx, v.request, v.callHistory)
	if err != nil {
		return nil, err
	}
	b := next.balancer
	if b == nil && v.balancer != nil {
		v.mu.Lock()
		delete(v.edits, v.balancer.ID)
		v.mu.Unlock()
	}
	same := b != nil && v.balancer != nil && b.ID == v.balancer.ID
	if !same || v.editedByOthers() {
		return next, next.load(ctx)
	}
	return next, next.continueFrom(ctx, v)
}

// continueFrom gives the view a graph, reusing that of the previous view where it can.
func (v *balancerView) continueFrom(ctx context.Context, previous *balancerView) error {
	v.editsSeen = previous.editsSeen
	v.lastBackends = previous.lastBackends
	switch status := v.balancer.Status; {
	case status.pending() && previous.predicted != nil:
		v.predicted = previous.predicted
		v.moreEdits = previous.moreEdits
		v.newListener = previous.newListener
		v.show(previous.predicted, fromBeforeLock)
	case status.pending():
		v.show(previous.graph, fromBeforeLock)
	case status == active && previous.trustsPrediction():
		v.show(previous.predicted, fromReplies)
	default:
		return v.load(ctx)
	}
	return nil
}

// trustsPrediction reports that the next edit may be named from the prediction alone. That is not so after
// a new listener: if it has failed, creating its pool would clear the ERROR and leave the port closed.
func (p *prediction) trustsPrediction() bool {
	return p.predicted != nil && p.moreEdits && p.newListener == ""
}

// awaitEdit polls the status tree rather than the load balancer, so that the poll which sees an edit end
// also confirms it. It returns nil if no edit needs confirming, or the tree holds a surprise.
func (v *balancerView) awaitEdit(ctx context.Context) (*balancerView, error) {
	if v.predicted == nil || v.trustsPrediction() || v.editedByOthers() {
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
		next.show(v.predicted, fromBeforeLock)
		return &next, nil
	}
	next.predicted = nil
	next.newListener = ""
	if t.showsActive(v.newListener) {
		next.balancer.Listeners = append(slices.Clip(v.balancer.Listeners), identified{v.newListener})
		next.show(v.predicted, fromReplies)
		return &next, nil
	}
	g := v.predicted.confirmedBy(t)
	if g == nil {
		return nil, nil
	}
	next.show(g, fromCloud)
	return &next, nil
}

// expectsMoreEdits reports that edits which cannot be named yet are likely to follow this one.
func expectsMoreEdits(e edit, goal provider.LoadBalancerGoal) bool {
	checked := goal.Spec != nil && checksHealth(goal.Spec)
	backed := goal.Backends != nil && len(goal.Backends.NodeGroups)+len(goal.Backends.Instances) > 0
	needsMonitor := e.kind == kindPool && checked
	return e.kind == kindListener || needsMonitor || backed
}

// apply sends an edit. It returns the graph as that will be afterwards, or nil if it takes a read to tell.
func (v *balancerView) apply(ctx context.Context, e edit) (*graph, error) {
	target := "lbaas/" + string(e.kind) + "s"
	if e.kind == kindMember {
		target = route("lbaas/pools", e.parent, "members")
	}
	g := v.graph.clone()
	body := object{string(e.kind): e.body}
	if e.kind == kindMonitor {
		clear(v.freed)
	}
	switch {
	case e.method == http.MethodDelete:
		return nil, v.octavia.remove(ctx, route(target, e.id))
	case e.id != "":
		v.touched[e.id] = true
		if e.kind != kindBalancer {
			g = nil
		}
		return g, v.octavia.write(ctx, e.method, route(target, e.id), body)
	case e.kind == kindMember && e.method == http.MethodPut:
		return g, v.sendMembers(ctx, target, e, g)
	case e.kind == kindListener:
		l, err := call[listener](ctx, v.octavia, e.method, target, body, string(e.kind))
		l.Status = active
		v.touched[l.ID] = true
		v.newListener = l.ID
		g.listeners = append(g.listeners, l)
		slices.SortFunc(g.listeners, compareListeners)
		return g, err
	case e.kind == kindPool:
		p, err := call[pool](ctx, v.octavia, e.method, target, body, string(e.kind))
		p.Status = active
		p.Listeners = []identified{{e.parent}}
		v.touched[p.ID] = true
		g.pools = append(g.pools, p)
		g.listeners[slices.IndexFunc(g.listeners, func(l listener) bool { return l.ID == e.parent })].PoolID = p.ID
		return g, err
	case e.kind == kindMonitor:
		m, err := call[monitor](ctx, v.octavia, e.method, target, body, string(e.kind))
		if e := provider.AsError(err); e != nil && e.Code == provider.ErrUnsupported {
			// The OVN driver has had monitors only since Wallaby.
			e.Field = string(provider.FieldHealthCheck)
			return nil, e
		}
		m.Status = active
		v.touched[m.ID] = true
		p := g.pool(e.parent)
		p.monitor = &m
		p.MonitorID = m.ID
		return g, err
	}
	return nil, v.octavia.write(ctx, e.method, target, body)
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

// compareTree reports, for one request, that every pool holds the goal's backends and no others.
// If not, it gives the view a graph.
func (v *balancerView) compareTree(ctx context.Context, goal provider.LoadBalancerGoal) (same bool, err error) {
	if goal.Backends == nil || len(v.balancer.Pools) == 0 {
		return true, nil
	}
	if v.balancer.Tags.flag(tagOpenFirewall) {
		return false, v.readGraphNow(ctx) // The tree says nothing of the security group.
	}
	backends, err := v.backendsOf(ctx, goal)
	if err != nil {
		return false, err
	}
	t, err := v.readTree(ctx, v.balancer.ID)
	if err != nil {
		return false, err
	}
	pools := t.pools()
	if len(pools) == 0 {
		return false, v.readGraphNow(ctx)
	}
	if holdExactly(pools, backends) {
		return true, nil
	}
	g, err := v.sketch(ctx, v.balancer, pools)
	if err != nil {
		return false, err
	}
	if g == nil {
		return false, v.readGraphNow(ctx)
	}
	v.graph = g
	v.source = fromCloud
	return false, nil
}

// tree is Octavia's status tree: the ID, name and status of every part that a listener leads to, and
// the addresses of the members. It takes one request however many pools there are, but has no settings.
type tree struct {
	part
	Listeners []treeListener `json:"listeners"`
}

type treeListener struct {
	part
	Pools []treePool `json:"pools"`
}

// showsActive reports that the load balancer and one of its listeners are ACTIVE.
func (t *tree) showsActive(listenerID string) bool {
	return t.Status == active && slices.ContainsFunc(t.Listeners, func(l treeListener) bool { return l.ID == listenerID && l.Status == active })
}

type treePool struct {
	part
	Monitor part     `json:"health_monitor"`
	Members []member `json:"members"`
}

func (p *treePool) allActive() bool {
	monitorActive := p.Monitor.ID == "" || p.Monitor.Status == active
	membersActive := !slices.ContainsFunc(p.Members, func(m member) bool { return m.Status != active })
	return p.Status == active && monitorActive && membersActive
}

// matches reports whether the tree shows the same pool, with the same monitor and members.
func (p *treePool) matches(other *pool) bool {
	sameMembers := slices.EqualFunc(p.Members, other.members, func(a, b member) bool { return compareMembers(a, b) == 0 })
	return p.ID == other.ID && p.Monitor.ID == other.MonitorID && sameMembers
}

// readTree returns an empty tree if the load balancer has gone, or policy hides its tree.
func (s *session) readTree(ctx context.Context, id string) (*tree, error) {
	statuses, err := call[struct {
		Root tree `json:"loadbalancer"`
	}](ctx, s.octavia, http.MethodGet, route("lbaas/loadbalancers", id, "status"), nil, "statuses")
	if errors.Is(err, provider.ErrNotFound) || errors.Is(err, provider.ErrPermissionDenied) {
		err = nil
	}
	return &statuses.Root, err
}

// pools returns them by listener ID, or nil unless every part is ACTIVE and each listener has one pool.
func (t *tree) pools() map[string]*treePool {
	if t.Status != active {
		return nil
	}
	pools := map[string]*treePool{}
	for _, l := range t.Listeners {
		if l.Status != active || len(l.Pools) != 1 {
			return nil
		}
		p := &l.Pools[0]
		if !p.allActive() {
			return nil
		}
		slices.SortFunc(p.Members, compareMembers)
		pools[l.ID] = p
	}
	return pools
}

// confirmedBy returns the graph with its members' IDs and health if the tree shows the same parts, and otherwise nil.
func (g *graph) confirmedBy(t *tree) *graph {
	pools := t.pools()
	if pools == nil || len(pools) != len(g.listeners) {
		return nil
	}
	confirmed := g.clone()
	for _, l := range g.listeners {
		shown := pools[l.ID]
		p := confirmed.pool(l.PoolID)
		if shown == nil || p == nil || !shown.matches(p) {
			return nil
		}
		p.members = slices.Clone(p.members)
		for i := range p.members {
			p.members[i].ID = shown.Members[i].ID
			p.members[i].Operating = shown.Members[i].Operating
		}
	}
	return confirmed
}

// holdExactly reports that every pool has those backends and no others.
func holdExactly(pools map[string]*treePool, backends []backend) bool {
	w := partsGoal{managed: true, backends: backends}
	for _, p := range pools {
		if !slices.EqualFunc(p.Members, w.membersFor(nil, &pool{members: p.Members}, ports{}, ports{}), func(have, want member) bool {
			return have.Address == want.Address && have.Name == want.Name
		}) {
			return false
		}
	}
	return true
}

// sketch builds a graph from the status tree and one list of the pools. It is good only for changing
// the members: the tree lacks their settings, so it assumes the defaults, which the batch call then
// sets. It returns nil if a pool's tags do not hold its ports.
func (s *session) sketch(ctx context.Context, b *balancer, shown map[string]*treePool) (*graph, error) {
	pools, err := s.listPools(ctx, b.identified)
	if err != nil {
		return nil, err
	}
	g := &graph{pools: pools}
	for id, t := range shown {
		p := g.pool(t.ID)
		if p == nil || p.Tags.value(tagBackendPort) == "" {
			return nil, nil
		}
		p.members = slices.Clone(t.Members)
		for i := range p.members {
			p.members[i].Weight = 1
			p.members[i].Enabled = true
			p.members[i].CheckPort = p.ports(0).check
		}
		l := listener{PoolID: p.ID}
		l.ID = id
		l.Name = p.Name
		g.listeners = append(g.listeners, l)
	}
	slices.SortFunc(g.listeners, compareListeners)
	return g, nil
}
