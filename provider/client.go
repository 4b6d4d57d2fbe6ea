package provider

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/internal/turns"
)

const (
	defaultParallelWrites   = 10
	defaultProgressDeadline = 30 * time.Minute
)

// Client manages one owner's resources on one cloud. It is safe for concurrent
// use, runs nothing between calls, and needs no closing. Keep one for the life
// of the process: its calls share reads, limits and operations in flight.
type Client struct {
	// These are never nil. For a kind that the cloud lacks, every call is [ErrUnsupported].
	NodeGroups    *NodeGroupClient
	Instances     *InstanceClient
	LoadBalancers *LoadBalancerClient

	provider     Provider
	capabilities Capabilities
	options      Options
	limiter      *rate.Limiter
	// writeTokens has a token for each write that may be in flight.
	writeTokens *turns.Pool
	// origin aligns the polls of all calls, so that they can share reads.
	origin   time.Time
	backends backendMemory
	sweeps   memoryTable[leftovers, sweepGoal]
}

// NewClient returns a client for p. It makes no request.
func NewClient(p Provider, options Options) (*Client, error) {
	if p == nil {
		return nil, Invalid("provider", "is required")
	}
	if err := options.validate(); err != nil {
		return nil, err
	}
	options.Retry = options.Retry.WithDefaults()
	capabilities := p.Capabilities().clone()
	options.Bootstrap = checkedBootstraps(options.Bootstrap, capabilities.MaxUserData)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.ParallelWrites = cmp.Or(options.ParallelWrites, defaultParallelWrites)
	options.RequestTimeout = cmp.Or(options.RequestTimeout, defaultRequestTimeout)
	options.ProgressDeadline = cmp.Or(options.ProgressDeadline, defaultProgressDeadline)

	c := &Client{
		provider:     p,
		capabilities: capabilities,
		options:      options,
		limiter:      rate.NewLimiter(rate.Inf, 0),
		writeTokens:  turns.NewPool(options.ParallelWrites),
		backends:     newBackendMemory(),
		origin:       time.Now(),
	}
	if options.RateLimit > 0 {
		burst := cmp.Or(options.Burst, int(math.Ceil(min(options.RateLimit, math.MaxInt32))))
		c.limiter = rate.NewLimiter(rate.Limit(options.RateLimit), burst)
	}
	c.NodeGroups = &NodeGroupClient{client: c, driver: p.NodeGroups()}
	c.Instances = newInstanceClient(c, p.Instances())
	c.LoadBalancers = &LoadBalancerClient{client: c, driver: p.LoadBalancers()}
	if c.NodeGroups.driver == nil {
		c.capabilities.NodeGroups = nil
	}
	if c.Instances.driver == nil {
		c.capabilities.Instances = nil
	}
	if c.LoadBalancers.driver == nil {
		c.capabilities.LoadBalancers = nil
	}
	return c, nil
}

// Owner returns [Options.Owner].
func (c *Client) Owner() string { return c.options.Owner }

// Capabilities returns what the provider honours. It makes no request.
func (c *Client) Capabilities() Capabilities { return c.capabilities.clone() }

// Zones lists the zones where machines can be created.
func (c *Client) Zones(ctx context.Context, opts ...CallOption) ([]Zone, error) {
	return invoke(ctx, c, "Zones", Ref{}, opts, func(ctx context.Context, call *call) ([]Zone, error) {
		return read(ctx, call, func(ctx context.Context) ([]Zone, error) {
			return present(c.provider.Zones(ctx, ZonesRequest{}))
		})
	})
}

// MachineType describes one machine type, or returns [ErrNotFound].
func (c *Client) MachineType(ctx context.Context, r MachineTypeRequest, opts ...CallOption) (*MachineType, error) {
	return invoke(ctx, c, "MachineType", Ref{}, opts, func(ctx context.Context, call *call) (*MachineType, error) {
		var v validator
		v.required("name", r.Name, TextRule{})
		v.text("zone", r.Zone, TextRule{})
		if v.err != nil {
			return nil, v.err
		}
		return read(ctx, call, func(ctx context.Context) (*MachineType, error) { return c.provider.MachineType(ctx, r) })
	})
}

// support returns what the provider offers for a kind, or ErrUnsupported.
func (c *Client) support(kind Kind) (*Support, error) {
	var s *Support
	switch kind {
	case KindNodeGroup:
		s = c.capabilities.NodeGroups
	case KindInstance:
		s = c.capabilities.Instances
	case KindLoadBalancer:
		s = c.capabilities.LoadBalancers
	}
	if s == nil {
		return nil, Errorf(ErrUnsupported, "%s has no %ss here", c.capabilities.Name, kind)
	}
	return s, nil
}
