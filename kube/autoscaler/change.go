package autoscaler

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

func (s *Server) increase(ctx context.Context, r *wire.ResizeRequest) (*emptypb.Empty, error) {
	if r.Delta <= 0 {
		return nil, statusOf(provider.Invalid("delta", "%d is not positive", r.Delta))
	}
	return &emptypb.Empty{}, s.resize(ctx, r.Id, int(r.Delta))
}

func (s *Server) decrease(ctx context.Context, r *wire.ResizeRequest) (*emptypb.Empty, error) {
	if r.Delta >= 0 {
		return nil, statusOf(provider.Invalid("delta", "%d is not negative", r.Delta))
	}
	return &emptypb.Empty{}, s.resize(ctx, r.Id, int(r.Delta))
}

// resize adds delta to the size that the autoscaler was last told.
func (s *Server) resize(ctx context.Context, id string, delta int) error {
	g, _, err := s.lookup(ctx, id)
	if err != nil {
		return err
	}
	defer s.pauseWorker(g)()
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return statusOf(ctx.Err())
	}
	o, err := s.trustedOffer(ctx, g)
	if err != nil {
		return statusOf(err)
	}
	e := o.entry(id)
	if e == nil {
		return notOffered(id)
	}
	size := e.size + delta
	if err := e.checkSize(size); err != nil {
		return statusOf(err)
	}

	// KeepRunning is set even for an increase, since another writer may have grown the group beyond this size.
	goal := provider.Resize{Size: size, Zone: e.zone, KeepRunning: true}
	result, err := s.client.NodeGroups.Resize(ctx, g.name, goal, provider.UntilAccepted())
	o = s.recordOutcome(g, result, err, func(g *provider.NodeGroup) bool { return showSize(g, e.zone, size) })
	now := o.entry(id)
	largeEnough := now != nil && now.size >= size
	if delta > 0 && errors.Is(err, provider.ErrConflict) && largeEnough {
		return nil
	}
	return statusOf(err)
}

func (e *entry) checkSize(size int) error {
	nodes := 0
	for _, m := range e.members {
		if !m.Leaving && mayBeNode(m) {
			nodes++
		}
	}
	switch {
	case size < 0:
		return provider.Invalid("delta", "it would take %s from %d to %d", e.id, e.size, size)
	case e.offer.slice > 0 && size != 0 && size != e.offer.slice:
		return provider.Invalid("delta", "%s is a TPU slice, which has %d nodes or none, not %d", e.id, e.offer.slice, size)
	case size < e.size && size < nodes:
		return provider.Errorf(provider.ErrConflict, "%s has %d nodes, so size %d would delete one", e.id, nodes, size)
	}
	return nil
}

// pauseWorker keeps the worker from beginning a pass over the group until resume is called.
func (s *Server) pauseWorker(g *group) (resume func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.callers++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		g.callers--
		if g.callers == 0 {
			g.nudge.raise()
		}
	}
}

// trustedOffer returns the group's offer, after reading it again if it is in doubt.
func (s *Server) trustedOffer(ctx context.Context, g *group) (*offer, error) {
	s.mu.Lock()
	o := g.offer
	doubtful := g.doubtful
	s.mu.Unlock()
	if !doubtful {
		return o, nil
	}
	found, err := s.client.NodeGroups.Get(ctx, g.name)
	if err != nil {
		return nil, err
	}
	return s.recordOutcome(g, found, nil, func(*provider.NodeGroup) bool { return false }), nil
}

// recordOutcome puts the outcome of a change into the snapshot, and hands the group
// to the worker. A cloud can accept a change before its reads show it, so show
// edits the result to include the change, and reports whether it was missing.
func (s *Server) recordOutcome(g *group, result *provider.NodeGroup, err error, show func(*provider.NodeGroup) bool) *offer {
	var (
		o     *offer
		ahead bool
	)
	if result != nil {
		ahead = err == nil && show(result)
		o = s.offerOf(result)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes++
	g.changed = s.changes
	// A refusal comes from a fresh read. After any other failure a write may be on its way.
	refused := errors.Is(err, provider.ErrInvalid) || errors.Is(err, provider.ErrConflict)
	mayHaveWritten := err != nil && !refused
	g.doubtful = mayHaveWritten || (g.doubtful && o == nil)
	if o != nil && (err == nil || refused) {
		g.offer = o
		g.aheadUntil = time.Time{}
	}
	if ahead {
		g.aheadUntil = time.Now().Add(maxLag)
	}
	if !refused {
		s.schedulePass(g, 0)
	}
	return g.offer
}

// showSize makes a zone have a size, and reports whether it had another.
func showSize(g *provider.NodeGroup, zone string, size int) bool {
	for _, z := range g.Status.Zones {
		if z.Name == zone {
			size -= z.TargetSize
		}
	}
	addPlaces(g, zone, size)
	return size != 0
}

// showRemoval makes the named members leave, and reports whether any had not.
func showRemoval(g *provider.NodeGroup, named map[string]bool) (changed bool) {
	for i := range g.Status.Members {
		m := &g.Status.Members[i]
		isNamed := named[m.ID] || named[m.ProviderID] || named[m.Name]
		if isNamed && !m.Leaving {
			m.Leaving = true
			changed = true
			addPlaces(g, m.Zone, -1)
		}
	}
	return changed
}

func addPlaces(g *provider.NodeGroup, zone string, n int) {
	zones := g.Status.Zones
	if i := slices.IndexFunc(zones, func(z provider.ZoneStatus) bool { return z.Name == zone || len(zones) == 1 }); i >= 0 {
		zones[i].TargetSize += n
		g.Status.TargetSize += n
	}
}
