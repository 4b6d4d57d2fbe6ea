package mock

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// Op is a kind of request to the cloud.
type Op string

// The reads.
const (
	ReadCatalog       Op = "ReadCatalog"
	GetInstance       Op = "GetInstance"
	GetOperation      Op = "GetOperation"
	ListInstances     Op = "ListInstances"
	ListRecords       Op = "ListRecords"
	ListLoadBalancers Op = "ListLoadBalancers"
	ListAddresses     Op = "ListAddresses"
)

// The writes. A record is what a node group stores, and an address is a load balancer's.
const (
	CreateInstance     Op = "CreateInstance"
	UpdateInstance     Op = "UpdateInstance"
	DeleteInstance     Op = "DeleteInstance"
	PutRecord          Op = "PutRecord"
	DeleteRecord       Op = "DeleteRecord"
	CreateLoadBalancer Op = "CreateLoadBalancer"
	UpdateLoadBalancer Op = "UpdateLoadBalancer"
	DeleteLoadBalancer Op = "DeleteLoadBalancer"
	CreateAddress      Op = "CreateAddress"
	DeleteAddress      Op = "DeleteAddress"
)

func (o Op) isWrite() bool {
	switch o {
	case ReadCatalog, GetInstance, GetOperation:
		return false
	}
	return !strings.HasPrefix(string(o), "List")
}

// Request is one request that reached the cloud, whether or not it succeeded.
type Request struct {
	Op Op
	// Name is that of the instance, group or load balancer, if the request has
	// one. For GetInstance it is the provider ID.
	Name string
}

// String reads like "CreateInstance web-x7k2p".
func (r Request) String() string { return strings.TrimSpace(string(r.Op) + " " + r.Name) }

// Requests returns the requests so far, in order.
func (c *Cloud) Requests() []Request {
	c.lock()
	defer c.unlock()
	return slices.Clone(c.requests)
}

// Writes returns those of [Cloud.Requests] that could change something.
func (c *Cloud) Writes() []Request {
	return slices.DeleteFunc(c.Requests(), func(r Request) bool { return !r.Op.isWrite() })
}

// ResetRequests forgets the requests so far.
func (c *Cloud) ResetRequests() {
	c.lock()
	defer c.unlock()
	c.requests = nil
}

// Fault makes requests fail. The zero value fails all of them, for good, with
// [provider.ErrUnavailable].
type Fault struct {
	// Op and Name, where set, select requests. A group's name also selects its members.
	Op   Op
	Name string
	// Err is what they return, such as [provider.ErrPermissionDenied].
	Err error
	// Skip lets that many through first. Times, unless zero, is how many then fail.
	Skip, Times int
	// After lets each take effect, and loses the reply.
	After bool
}

// Inject adds a fault, and returns a function that removes it. Of several that
// select a request, the oldest applies.
func (c *Cloud) Inject(f Fault) (remove func()) {
	c.lock()
	defer c.unlock()
	f.Err = cmp.Or(f.Err, error(provider.Errorf(provider.ErrUnavailable, "injected fault")))
	c.faults = append(c.faults, &f)
	return func() {
		c.lock()
		defer c.unlock()
		c.removeFault(&f)
	}
}

func (c *Cloud) removeFault(f *Fault) {
	c.faults = slices.DeleteFunc(c.faults, func(other *Fault) bool { return other == f })
}

// faultFor returns the fault that a request meets, if any. group is that of the member it is about.
func (c *Cloud) faultFor(r Request, group string) *Fault {
	for _, f := range c.faults {
		named := matches(f.Name, r.Name) || f.Name == group
		if !named || !matches(f.Op, r.Op) {
			continue
		}
		if f.Skip > 0 {
			f.Skip--
			continue
		}
		f.Times--
		if f.Times == 0 {
			c.removeFault(f)
		}
		return f
	}
	return nil
}

// send makes a request, which serve answers with the cloud locked.
func send[T any](ctx context.Context, c *Cloud, op Op, name string, serve func() (T, error)) (T, error) {
	return sendFor(ctx, c, Request{op, name}, "", serve)
}

// sendFor is send for a request about a member of group, so that the group's faults apply to it.
func sendFor[T any](ctx context.Context, c *Cloud, r Request, group string, serve func() (T, error)) (T, error) {
	// Atomic, since an intercepted request can be served after its sender has gone.
	var reply atomic.Pointer[T]
	do := func(ctx context.Context) error {
		if c.config.Latency > 0 {
			if err := retry.Sleep(ctx, c.config.Latency); err != nil {
				return err
			}
		}
		c.lock()
		defer c.unlock()
		c.requests = append(c.requests, r)
		fault := c.faultFor(r, group)
		if fault != nil && !fault.After {
			return fault.Err
		}
		v, err := serve()
		if fault != nil {
			return fault.Err
		}
		reply.Store(&v)
		return err
	}
	request := provider.Request{Method: string(r.Op), Target: r.Name, Write: r.Op.isWrite()}
	err := provider.Send(ctx, request, func(ctx context.Context) error {
		if c.config.Intercept != nil {
			return c.config.Intercept(ctx, request, do)
		}
		return do(ctx)
	})
	if v := reply.Load(); v != nil && err == nil {
		return *v, nil
	}
	var zero T
	return zero, cmp.Or(err, error(provider.Errorf(provider.ErrUnavailable, "the request was not let through")))
}

// write returns a driver's write that is one request.
func (c *Cloud) write(summary string, r Request, group string, serve func() error) provider.Write {
	return driverkit.Write(summary, func(ctx context.Context) error {
		_, err := sendFor(ctx, c, r, group, func() (struct{}, error) { return struct{}{}, serve() })
		return err
	})
}

// matches reports whether a value passes a filter. The empty filter passes every value.
func matches[T ~string](filter, value T) bool { return filter == "" || filter == value }
