package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

// removal is one call of DeleteNodes. The autoscaler makes many at once, and a
// client makes one change to a group at a time, so whichever call has the
// group's turn removes the members of all that are waiting.
type removal struct {
	// members are in a form that RemoveMembers takes.
	members []string
	// unsure says that the snapshot lacks one of them. It has gone, is new, or never was a member.
	unsure bool
	// alone keeps it out of other calls' batches. It is guarded by the server's mutex.
	alone  bool
	result chan error
}

func (s *Server) deleteNodes(ctx context.Context, request *wire.DeleteRequest) (*emptypb.Empty, error) {
	g, e, err := s.lookup(ctx, request.Id)
	if err != nil {
		return nil, err
	}
	r, err := s.removalOf(e, request.Nodes)
	if err != nil || len(r.members) == 0 {
		return &emptypb.Empty{}, statusOf(err)
	}
	return &emptypb.Empty{}, statusOf(s.remove(ctx, g, r))
}

// removalOf names the members behind nodes, leaving out those that are already leaving.
func (s *Server) removalOf(e *entry, nodes []*wire.Node) (*removal, error) {
	r := &removal{result: make(chan error, 1)}
	for i, node := range nodes {
		field := fmt.Sprintf("nodes[%d]", i)
		providerID := s.canonicalID(node.GetProviderId())
		ref := cmp.Or(providerID, node.GetName())
		switch p := e.offer.find(providerID, node.GetName()); {
		case ref == "":
			return nil, provider.Invalid(field, "it has neither a provider ID nor a name")
		case p.member == nil:
			r.members = append(r.members, strings.TrimPrefix(ref, placeholder(e.offer.Spec.Name, "")))
			r.unsure = true
		case p.entry != e:
			return nil, provider.Invalid(field, "%q is in zone %s, so not a member of %s", ref, p.member.Zone, e.id)
		case !p.member.Leaving:
			r.members = append(r.members, p.member.ID)
		}
	}
	if e.offer.slice == 0 {
		return r, nil
	}
	named := 0
	spared := 0
	for _, m := range e.members {
		if slices.Contains(r.members, m.ID) {
			named++
		} else if !m.Leaving {
			spared++
		}
	}
	if named > 0 && spared > 0 {
		return nil, provider.Invalid("nodes", "%s is a TPU slice, whose %d nodes can only go together", e.id, named+spared)
	}
	return r, nil
}

// remove returns once r's members are marked for removal, by this call or another.
func (s *Server) remove(ctx context.Context, g *group, r *removal) error {
	defer s.pauseWorker(g)()
	s.mu.Lock()
	g.removals = append(g.removals, r)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		g.removals = slices.DeleteFunc(g.removals, func(other *removal) bool { return other == r })
	}()
	for {
		select {
		case err := <-r.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case g.turn <- struct{}{}:
		}
		err := s.removeBatch(ctx, g, r)
		<-g.turn
		if err != nil {
			return err
		}
	}
}

// removeBatch makes one attempt for lead and those that can go with it. It
// returns an error only if ctx has ended, and then leaves the others waiting:
// one of them takes the turn, and a repeat shrinks nothing more.
func (s *Server) removeBatch(ctx context.Context, g *group, lead *removal) error {
	batch := s.batchOf(g, lead)
	if len(batch) == 0 {
		return nil
	}
	named := map[string]bool{}
	for _, r := range batch {
		for _, member := range r.members {
			named[member] = true
		}
	}
	result, err := s.client.NodeGroups.RemoveMembers(ctx, g.name, slices.Sorted(maps.Keys(named)), provider.UntilAccepted())
	s.recordOutcome(g, result, err, func(g *provider.NodeGroup) bool { return showRemoval(g, named) })
	if err != nil && ctx.Err() != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, provider.ErrInvalid) && len(batch) > 1 {
		// One call that names a non-member must not fail the others, so the suspects are tried alone.
		suspects := slices.ContainsFunc(batch, func(r *removal) bool { return r.unsure })
		for _, r := range batch {
			r.alone = r.unsure || !suspects
		}
		return nil
	}
	for _, r := range batch {
		r.result <- err
	}
	g.removals = slices.DeleteFunc(g.removals, func(r *removal) bool { return slices.Contains(batch, r) })
	return nil
}

// batchOf returns the removals for lead's turn: none if it has been answered meanwhile.
func (s *Server) batchOf(g *group, lead *removal) []*removal {
	s.mu.Lock()
	defer s.mu.Unlock()
	together := slices.DeleteFunc(slices.Clone(g.removals), func(r *removal) bool { return r.alone })
	switch {
	case !slices.Contains(g.removals, lead):
		return nil
	case len(together) > 0:
		// The shared batch goes before any removal that is tried alone, even lead.
		return together
	}
	return []*removal{lead}
}
