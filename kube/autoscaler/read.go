package autoscaler

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
)

func (s *Server) nodeGroups(ctx context.Context, _ *emptypb.Empty) (*wire.GroupsReply, error) {
	offers, err := s.offers(ctx)
	if err != nil {
		return nil, err
	}
	reply := &wire.GroupsReply{}
	for _, o := range offers {
		for _, e := range o.entries {
			reply.Groups = append(reply.Groups, e.describe())
		}
	}
	slices.SortFunc(reply.Groups, func(a, b *wire.Group) int { return strings.Compare(a.Id, b.Id) })
	return reply, nil
}

// groupForNode knows no Node that lacks a provider ID, even one with a member's
// name. The autoscaler would stop counting its machine as upcoming, and buy
// another for the Pods that cannot run until the Node is initialized.
func (s *Server) groupForNode(ctx context.Context, r *wire.GroupForNodeRequest) (*wire.GroupForNodeReply, error) {
	offers, err := s.offers(ctx)
	if err != nil {
		return nil, err
	}
	providerID := s.canonicalID(r.Node.GetProviderId())
	for _, o := range offers {
		if p := o.byID[providerID]; p.entry != nil {
			s.noteSpelling(r.Node, p.member)
			return &wire.GroupForNodeReply{Group: p.entry.describe()}, nil
		}
	}
	return &wire.GroupForNodeReply{Group: &wire.Group{}}, nil
}

func (s *Server) targetSize(ctx context.Context, r *wire.GroupRequest) (*wire.SizeReply, error) {
	_, e, err := s.lookup(ctx, r.Id)
	if err != nil {
		return nil, err
	}
	return &wire.SizeReply{Size: int32Of(e.size)}, nil
}

func (s *Server) instances(ctx context.Context, r *wire.GroupRequest) (*wire.InstancesReply, error) {
	g, e, err := s.lookup(ctx, r.Id)
	if err != nil {
		return nil, err
	}
	reply := &wire.InstancesReply{Instances: make([]*wire.Instance, len(e.members))}
	for i, m := range e.members {
		in := instanceOf(g.name, m)
		if spelling, ok := s.spellings.Get(in.Id); ok {
			in.Id = spelling
		}
		reply.Instances[i] = in
	}
	return reply, nil
}

// options leaves the reply empty where it can, which means the autoscaler's own
// settings. Any other reply replaces them all, and zeroes those that the protocol
// cannot carry, such as how long a new Node may take to become ready.
func (s *Server) options(ctx context.Context, r *wire.OptionsRequest) (*wire.OptionsReply, error) {
	_, e, err := s.lookup(ctx, r.Id)
	if err != nil {
		return nil, err
	}
	if e.offer.slice <= 1 {
		return &wire.OptionsReply{}, nil
	}
	options := cmp.Or(r.Defaults, &wire.Options{})
	options.ZeroOrMax = true
	return &wire.OptionsReply{Options: options}, nil
}

// cleanup has nothing to release: the server outlives an autoscaler, and serves the next.
func cleanup(context.Context, *emptypb.Empty) (*emptypb.Empty, error) { return &emptypb.Empty{}, nil }

func price(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	return nil, status.Error(codes.Unimplemented, "prices are not known")
}

func int32Of(n int) int32 { return int32(min(n, math.MaxInt32)) }
