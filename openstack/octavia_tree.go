package openstack

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/muster/muster/provider"
)

// tree is Octavia's status tree: the ID, name and status of every part that a listener leads to, and
// the addresses of the members. It takes one request however many pools there are, but has no settings.
type tree struct {
	part
	Listeners []struct {
		part
		Pools []treePool `json:"pools"`
	} `json:"listeners"`
}

type treePool struct {
	part
	Monitor part     `json:"health_monitor"`
	Members []member `json:"members"`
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
		if p.Status != active || (p.Monitor.ID != "" && p.Monitor.Status != active) ||
			slices.ContainsFunc(p.Members, func(m member) bool { return m.Status != active }) {
			return nil
		}
		slices.SortFunc(p.Members, compareMembers)
		pools[l.ID] = p
	}
	return pools
}

// confirmedBy returns the graph with its members' IDs if the tree shows the same parts, and otherwise nil.
func (g *graph) confirmedBy(t *tree) *graph {
	pools := t.pools()
	if pools == nil || len(pools) != len(g.listeners) {
		return nil
	}
	confirmed := g.clone()
	for _, l := range g.listeners {
		shown := pools[l.ID]
		p := confirmed.pool(l.PoolID)
		if shown == nil || p == nil || shown.ID != p.ID || shown.Monitor.ID != p.MonitorID ||
			!slices.EqualFunc(shown.Members, p.members, func(a, b member) bool { return compareMembers(a, b) == 0 }) {
			return nil
		}
		p.members = slices.Clone(p.members)
		for i := range p.members {
			p.members[i].ID = shown.Members[i].ID
		}
	}
	return confirmed
}

// holdJust reports that every pool has those backends and no others.
func holdJust(pools map[string]*treePool, backends []backend) bool {
	w := wish{managed: true, backends: backends}
	for _, p := range pools {
		if !slices.EqualFunc(p.Members, w.membersFor(nil, &pool{members: p.Members}, ports{}, ports{}), func(have, want member) bool {
			return have.Address == want.Address && have.Name == want.Name
		}) {
			return false
		}
	}
	return true
}

// sketch returns a graph that is good for changing the members, for one more request. It takes
// their settings to be the usual ones, which the batch call makes true.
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
			p.members[i].Weight, p.members[i].Enabled, p.members[i].CheckPort = 1, true, p.ports(0).check
		}
		l := listener{PoolID: p.ID}
		l.ID = id
		l.Name = p.Name
		g.listeners = append(g.listeners, l)
	}
	slices.SortFunc(g.listeners, compareListeners)
	return g, nil
}
