package provider

import (
	"context"
	"maps"
)

// LoadBalancerClient manages load balancers. Its changing methods return once
// the cloud shows every part in place; they do not wait for health checks.
type LoadBalancerClient struct {
	client   *Client
	driver   LoadBalancerDriver
	memories memoryTable[LoadBalancer, LoadBalancerGoal]
}

// Get returns the owner's load balancer of that name, or [ErrNotFound].
func (l *LoadBalancerClient) Get(ctx context.Context, name string, opts ...CallOption) (*LoadBalancer, error) {
	return get(ctx, l.client, l.driver, Ref{KindLoadBalancer, name}, opts)
}

// List returns the owner's load balancers, by name. With an error it returns those that it could read.
func (l *LoadBalancerClient) List(ctx context.Context, opts ...CallOption) ([]LoadBalancer, error) {
	return list[LoadBalancer](ctx, l.client, l.driver, KindLoadBalancer, opts)
}

// Validate checks what can be checked of a spec without a request.
func (l *LoadBalancerClient) Validate(spec LoadBalancerSpec) error {
	_, err := l.client.canonicalLoadBalancer(spec)
	return about(Ref{KindLoadBalancer, spec.Name}, err)
}

// Plan says what Ensure would do, and writes nothing. Its backends need not
// exist yet. Where Ensure would fail with [ErrNeedsReplace] or for [IfVersion],
// it returns both the plan and that error.
func (l *LoadBalancerClient) Plan(ctx context.Context, spec LoadBalancerSpec, opts ...CallOption) (*Plan[LoadBalancer], error) {
	return invoke(ctx, l.client, "Plan", Ref{KindLoadBalancer, spec.Name}, opts, func(ctx context.Context, c *call) (*Plan[LoadBalancer], error) {
		canonical, err := l.client.canonicalLoadBalancer(spec)
		if err != nil {
			return nil, err
		}
		t := l.ensureTask(c, canonical)
		t.required = Backends{}
		plan, err := t.job.plan(ctx, Diff(LoadBalancerSpec{Name: spec.Name}, canonical))
		plan.warn(l.client.balancerWarnings(spec))
		return plan, err
	})
}

// Ensure creates the load balancer or brings it to the spec. A backend that
// does not exist is [ErrInvalid], except a group that it already names. After a
// failure the parts made so far stay, for a later Ensure or Delete. A backend
// that cannot be read stays too: the call does the rest, and then fails.
func (l *LoadBalancerClient) Ensure(ctx context.Context, spec LoadBalancerSpec, opts ...CallOption) (*LoadBalancer, error) {
	return invoke(ctx, l.client, "Ensure", Ref{KindLoadBalancer, spec.Name}, opts, func(ctx context.Context, c *call) (*LoadBalancer, error) {
		spec, err := l.client.canonicalLoadBalancer(spec)
		if err != nil {
			return nil, err
		}
		return l.ensureTask(c, spec).job.result(ctx)
	})
}

func (l *LoadBalancerClient) ensureTask(c *call, spec LoadBalancerSpec) *balancerTask {
	front := spec
	front.Backends = nil
	o := order{name: spec.Name, intent: toEnsure, key: digest(spec), aspects: aspects{"spec": digest(front)}}
	if spec.Backends != nil {
		maps.Copy(o.aspects, setBackends(*spec.Backends).aspects())
	}
	t := l.newBalancerTask(c, o, scope{adopt: c.adopt, adoptID: c.adoptID})
	t.wanted.Spec = &spec
	if spec.Backends != nil {
		t.change = setBackends(*spec.Backends)
		t.required = *spec.Backends
	}
	return t
}

// Delete removes the load balancer and all its parts, and returns when they
// have gone. A borrowed address stays. One that does not exist is no error.
func (l *LoadBalancerClient) Delete(ctx context.Context, name string, opts ...CallOption) error {
	_, err := invoke(ctx, l.client, "Delete", Ref{KindLoadBalancer, name}, opts, func(ctx context.Context, c *call) (*LoadBalancer, error) {
		if err := l.client.validateName(c.Resource); err != nil {
			return nil, err
		}
		o := order{name: name, intent: toDelete, key: "delete", aspects: aspects{"spec": "", "backends": ""}}
		t := l.newBalancerTask(c, o, scope{toDelete: c.version == nil}) // A version covers every part.
		t.wanted.Delete = true
		return nil, t.job.run(ctx)
	})
	return err
}

// SetBackends makes these the load balancer's only backends.
func (l *LoadBalancerClient) SetBackends(ctx context.Context, name string, backends Backends, opts ...CallOption) (*LoadBalancer, error) {
	return changeBackends(ctx, l, "SetBackends", name, setBackends(backends), opts)
}

// AddBackends adds backends and keeps the others.
func (l *LoadBalancerClient) AddBackends(ctx context.Context, name string, backends Backends, opts ...CallOption) (*LoadBalancer, error) {
	return changeBackends(ctx, l, "AddBackends", name, addBackends(backends), opts)
}

// RemoveBackends removes backends and keeps the others. One that is not there is no error.
func (l *LoadBalancerClient) RemoveBackends(ctx context.Context, name string, backends Backends, opts ...CallOption) (*LoadBalancer, error) {
	return changeBackends(ctx, l, "RemoveBackends", name, removeBackends(backends), opts)
}

func changeBackends[C backendEdit](ctx context.Context, l *LoadBalancerClient, method, name string, edit C, opts []CallOption) (*LoadBalancer, error) {
	return invoke(ctx, l.client, method, Ref{KindLoadBalancer, name}, opts, func(ctx context.Context, c *call) (*LoadBalancer, error) {
		backends := Backends(edit)
		v := l.client.validator(KindLoadBalancer)
		v.name(name)
		v.backends(&backends)
		if v.err != nil {
			return nil, v.err
		}
		edit = C(backends)
		t := l.newBalancerTask(c, order{name: name, key: method + digest(backends), aspects: edit.aspects()}, scope{})
		t.change = edit
		t.required = edit.required()
		return t.job.result(ctx)
	})
}
