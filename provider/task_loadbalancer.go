package provider

import (
	"context"
	"slices"
	"time"
)

// balancerTask is what a job on a load balancer does beyond the driver's steps: it resolves the backends.
type balancerTask struct {
	plainTask
	job    *job[LoadBalancer, LoadBalancerGoal]
	wanted LoadBalancerGoal
	// change is nil if the call leaves the backends alone.
	change backendChange
	// required are the backends that the caller named, and so must exist. checked is true once they did.
	required Backends
	checked  bool
	// given is set for a follower.
	given givenGroup
	// resolver lasts for one pass.
	resolver *resolver
	// needsBackends is true once a follower has found a WarmUp, for which it must know who has joined.
	needsBackends bool
}

func (l *LoadBalancerClient) newBalancerTask(c *call, o order, s scope) *balancerTask {
	t := &balancerTask{wanted: LoadBalancerGoal{Marks: c.marks()}}
	t.job = newJob(c, &l.memories, o, s, t)
	return t
}

func (t *balancerTask) Read(ctx context.Context) (LoadBalancerView, error) {
	client := t.job.call.client
	s := t.job.views.scope
	request := ReadRequest{Owner: client.Owner(), Name: t.job.name, IncludeUnowned: s.adopt, BackendsOnly: s.backendsOnly && !t.needsBackends}
	request.AdoptID = s.adoptID
	request.ToDelete = s.toDelete
	view, err := readToChange(ctx, client.LoadBalancers.driver, client.capabilities.LoadBalancers, request)
	if err != nil || !request.BackendsOnly {
		return view, err
	}
	if lb := view.Observed(); lb == nil || lb.Spec.WarmUp == 0 {
		return view, nil
	}
	t.needsBackends = true
	return t.Read(ctx)
}

func (t *balancerTask) BuildGoal(ctx context.Context, current *LoadBalancer) (LoadBalancerGoal, error) {
	goal := t.wanted
	if t.change == nil {
		return goal, nil
	}
	now := backendsOf(current)
	// A group may be deleted before the load balancers that name it.
	t.required.NodeGroups = except(t.required.NodeGroups, now.NodeGroups)

	r := &resolver{finder: instanceFinder{client: t.job.call.client}, present: now, required: t.required, given: t.given}
	r.warmUp = t.newWarmUp(current)
	r.skipUnusable = t.job.call.skipUnusableBackends
	t.resolver = r
	var err error
	r.backends, err = t.change.apply(ctx, &r.finder, current)
	goal.Backends = &r.backends
	goal.Targets = r.resolve
	return goal, err
}

// Gate keeps a load balancer from being built for backends that do not exist.
func (t *balancerTask) Gate(ctx context.Context, _ Step, stage []Write) ([]Write, error) {
	if !t.checked && len(t.required.NodeGroups)+len(t.required.Instances) > 0 {
		if _, err := t.resolver.resolve(ctx); err != nil {
			return nil, err
		}
	}
	t.checked = true

	written := t.job.call.client.backends.written
	if t.wanted.Delete {
		written.Delete(t.job.name)
	} else if r := t.resolver; r != nil {
		written.Set(t.job.name, backendWrite{at: time.Now(), groups: r.backends.NodeGroups, targets: r.resolved().Instances})
	}
	return stage, nil
}

func (t *balancerTask) Inputs() string {
	if t.resolver == nil {
		return ""
	}
	return digestTargets(t.resolver.resolved().Instances)
}

// Finish reports the backends that could not be read, and waits for those that have no address yet.
func (t *balancerTask) Finish(context.Context, Step) error {
	r := t.resolver
	switch {
	case r == nil || t.job.call.follows != nil:
		// The other backends are no concern of a group's, and it waits for its own warm-ups itself.
		return nil
	case r.unread != nil:
		return r.unread
	case r.unborn != "":
		return inProgress("instance %q to get an address", r.unborn)
	}
	return r.warmUp.held.awaited()
}

// backendChange is what a call does to a load balancer's list of backends.
type backendChange interface {
	// apply returns the wanted backends. current may be nil.
	apply(ctx context.Context, finder *instanceFinder, current *LoadBalancer) (Backends, error)
}

type (
	setBackends    Backends
	addBackends    Backends
	removeBackends Backends
	// followGroup keeps the list as it is.
	followGroup struct{ name string }
)

// backendEdit is a change that a caller can ask for.
type backendEdit interface {
	setBackends | addBackends | removeBackends
	backendChange
	aspects() aspects
	// required returns the backends that must exist.
	required() Backends
}

func (c setBackends) aspects() aspects    { return aspects{"backends": digest(c)} }
func (c addBackends) aspects() aspects    { return amending(Backends(c), "in") }
func (c removeBackends) aspects() aspects { return amending(Backends(c), "out") }

func (c setBackends) required() Backends  { return Backends(c) }
func (c addBackends) required() Backends  { return Backends(c) }
func (removeBackends) required() Backends { return Backends{} }

// amending returns aspects that conflict with a whole list of backends, and
// with the opposite change to the same ones, but not with other amendments.
func amending(b Backends, direction string) aspects {
	c := aspects{"backends": "amended"}
	for _, name := range b.NodeGroups {
		c["group "+name] = direction
	}
	for _, ref := range b.Instances {
		c["instance "+ref] = direction
	}
	return c
}

func (c setBackends) apply(context.Context, *instanceFinder, *LoadBalancer) (Backends, error) {
	return Backends(c), nil
}

func (c addBackends) apply(ctx context.Context, finder *instanceFinder, current *LoadBalancer) (Backends, error) {
	now := backendsOf(current)
	// A machine that is there under another spelling stays as it is.
	added, err := finder.without(ctx, c.Instances, now.Instances)
	return Backends{NodeGroups: union(now.NodeGroups, c.NodeGroups), Instances: union(now.Instances, added)}, err
}

func (c removeBackends) apply(ctx context.Context, finder *instanceFinder, current *LoadBalancer) (Backends, error) {
	now := backendsOf(current)
	kept, err := finder.without(ctx, now.Instances, c.Instances)
	return Backends{NodeGroups: except(now.NodeGroups, c.NodeGroups), Instances: kept}, err
}

// apply is ErrNotFound if the load balancer has no use for the group any more.
func (c followGroup) apply(_ context.Context, _ *instanceFinder, current *LoadBalancer) (Backends, error) {
	now := backendsOf(current)
	if current.Status.State == StateDeleting || !slices.Contains(now.NodeGroups, c.name) {
		return now, ErrNotFound
	}
	return now, nil
}

func backendsOf(lb *LoadBalancer) Backends {
	if lb == nil || lb.Spec.Backends == nil {
		return Backends{}
	}
	return *lb.Spec.Backends
}

// union returns the strings of both lists, sorted and once each, or nil.
func union(a, b []string) []string {
	if len(a)+len(b) == 0 {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// except returns the strings of a that are not in b, sorted and once each, or nil.
func except(a, b []string) []string {
	b = union(b, nil)
	return union(slices.DeleteFunc(slices.Clone(a), func(s string) bool {
		_, found := slices.BinarySearch(b, s)
		return found
	}), nil)
}
