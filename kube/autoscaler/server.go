package autoscaler

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/internal/nodelabels"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

// Config adjusts a [Server]. The zero value is usable.
type Config struct {
	// Logger hears of failures in the background. By default nothing is logged.
	Logger *slog.Logger
	// GPULabel is the label that Nodes with a GPU have, with its type as the
	// value. The default is the cloud's own, or else "muster/gpu", which package ccm sets.
	GPULabel string
	// Nodes, if set, lets a group's template take its resources and labels from
	// the Nodes of its members. Without them the autoscaler does not recognize an
	// empty zone as like the others. It is listed at each Refresh, so give an informer's lister.
	Nodes corelisters.NodeLister
	// Reserved is what a Node keeps from pods. Until one of a group's Nodes has
	// been seen, its template's allocatable resources are its capacity less these.
	Reserved corev1.ResourceList
	// TPUSlices offers the groups that are TPU slices of several machines. The
	// stock autoscaler scales them up and never down, so something else must.
	TPUSlices bool
	// EditTemplate, if set, amends the Node that stands for a group's next
	// member, with what the cloud cannot know, such as extended resources. It
	// is called concurrently.
	EditTemplate func(provider.NodeGroupSpec, *corev1.Node)
}

// Server answers one cluster-autoscaler. It is safe for concurrent use.
type Server struct {
	client  *provider.Client
	config  Config
	cloud   string
	catalog catalog
	samples *expiring.Map[choiceKey, *sample]
	// spellings has the provider IDs that Nodes spell differently, by their members' spelling.
	spellings *expiring.Map[string, string]
	// failures has the IDs of the entries in which a machine has lately failed to start.
	failures *expiring.Map[string, struct{}]

	started atomic.Bool
	// wanted asks Run for a listing, and unfinished tells it that a group has work.
	wanted, unfinished signal
	// passes holds a token for each group that the worker is at.
	passes chan struct{}

	// mu guards the rest, and the groups. It is never held during a request.
	mu     sync.Mutex
	groups map[string]*group
	// changes counts the changes that have ended, which orders them with listings.
	changes uint64
	// first is the listing that Run begins with, and next the one that has not begun.
	first, next *listing
	lists       listHistory
}

// New returns a server for the client's node groups. It makes no request.
//
// Finishing a change also carries on a roll that is under way in that group, so
// give the client the same member hooks as whatever changes the templates.
func New(client *provider.Client, config Config) (*Server, error) {
	if client == nil {
		return nil, provider.Invalid("client", "is nil")
	}
	can := client.Capabilities()
	if !can.NodeGroups.Has(provider.FieldBounds) {
		return nil, provider.Unsupported("client", "%s has no node groups with bounds", can.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(config.Reserved)) {
		if quantity := config.Reserved[name]; quantity.Sign() < 0 {
			return nil, provider.Invalid("reserved", "%s must not be negative", name)
		}
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.GPULabel = cmp.Or(config.GPULabel, nodelabels.GPUKey(can))
	config.Reserved = config.Reserved.DeepCopy()
	first := newListing()
	return &Server{
		client: client, config: config, cloud: can.Name, catalog: catalog{client: client},
		samples:   expiring.New[choiceKey, *sample](keepSamples),
		spellings: expiring.New[string, string](keepSpellings),
		failures:  expiring.New[string, struct{}](keepFailures),
		wanted:    newSignal(), unfinished: newSignal(), passes: make(chan struct{}, parallelPasses),
		groups: map[string]*group{}, first: first, next: first,
	}, nil
}

// Register adds the autoscaler's service to a gRPC server. Whoever can call it
// can delete machines, so that server should ask for client certificates.
func (s *Server) Register(registrar grpc.ServiceRegistrar) {
	registrar.RegisterService(&grpc.ServiceDesc{ServiceName: wire.Service, HandlerType: (*any)(nil), Methods: []grpc.MethodDesc{
		wire.Method("Refresh", s.refresh),
		wire.Method("NodeGroups", s.nodeGroups),
		wire.Method("NodeGroupForNode", s.groupForNode),
		wire.Method("NodeGroupTargetSize", s.targetSize),
		wire.Method("NodeGroupNodes", s.instances),
		wire.Method("NodeGroupGetOptions", s.options),
		wire.Method("NodeGroupTemplateNodeInfo", s.template),
		wire.Method("NodeGroupIncreaseSize", s.increase),
		wire.Method("NodeGroupDecreaseTargetSize", s.decrease),
		wire.Method("NodeGroupDeleteNodes", s.deleteNodes),
		wire.Method("GPULabel", s.gpuLabel),
		wire.Method("GetAvailableGPUTypes", s.gpuTypes),
		wire.Method("Cleanup", cleanup),
		wire.Method("PricingNodePrice", price),
		wire.Method("PricingPodPrice", price),
	}}, s)
}

// Run takes the snapshots and finishes changes, those of an earlier process
// too. No call is answered without it. It outlasts failures of the cloud, and
// returns nil once ctx has ended and all its goroutines have. What is left
// unfinished stays in the cloud for the next server. Call it once.
func (s *Server) Run(ctx context.Context) error {
	if s.started.Swap(true) {
		return provider.Errorf(provider.ErrConflict, "the server has already been run")
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.keepListing(ctx) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.unfinished:
			for _, g := range s.claimUnfinished() {
				running.Go(func() { s.finish(ctx, g) })
			}
		}
	}
}

// signal wakes one goroutine. Raising it again before that has looked changes nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
