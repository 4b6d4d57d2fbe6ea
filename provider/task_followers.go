package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/parallel"
)

var (
	// errMustWrite comes from a follower that was only to look, and has something to write.
	errMustWrite = errors.New("the load balancer needs a write")
	// errBalancerLocked comes from a load balancer that takes no change until it is mended.
	errBalancerLocked = errors.New("the load balancer has failed")
)

// followerOptions are what set a follower apart from a call that a user made. A
// follower is a job that brings one load balancer in step with a group. It
// never sleeps, and reports only its writes.
type followerOptions struct {
	// began is when the group's work did, which sets the pace of polls.
	began time.Time
	// mayBlock is true unless the group's call is under NoWait.
	mayBlock bool
	// lookOnly has the follower stop before its first write.
	lookOnly bool
}

// followers are one call's followers, for one group.
type followers struct {
	parent  *call
	group   string
	options followerOptions

	// want is what the followers work toward, and given is the group that it came from.
	want   *backendSet
	given  givenGroup
	byName map[string]*follower
	warned bool
}

type follower struct {
	task *balancerTask
	// err is from its last turn. hadTurn is true if that was in this pass over the group.
	err     *Error
	hadTurn bool
}

// followerFindings is what a group must know of the load balancers that are in step with it.
type followerFindings struct {
	// drain is the longest of theirs.
	drain time.Duration
	// warming are the group's members that one of them does not take in yet.
	warming warming
}

func (found *followerFindings) add(t *balancerTask, group string) {
	lb := t.job.current
	if lb == nil || !slices.Contains(backendsOf(lb).NodeGroups, group) {
		return
	}
	found.drain = max(found.drain, time.Duration(lb.Spec.Drain))
	if t.resolver == nil {
		return
	}
	for _, m := range t.resolver.warmUp.held {
		if m.group == group {
			found.warming = append(found.warming, m)
		}
	}
}

func (f *followers) client() *Client { return f.parent.client }

// beginPass gives each follower one more turn. began is when the group's work did.
func (f *followers) beginPass(began time.Time) {
	f.options.began = began
	for _, one := range f.byName {
		one.hadTurn = false
	}
}

// setWanted starts afresh, unless the followers already work toward that set.
func (f *followers) setWanted(want *backendSet, group *NodeGroup, released map[string]bool) {
	if f.want == want {
		return
	}
	f.want = want
	f.given = givenGroup{name: f.group, released: maps.Clone(released)}
	f.given.targets = targetsOf(group, func(m Member) bool { return released[m.ProviderID] })
	f.byName = map[string]*follower{}
}

// advance gives each of the named load balancers a turn, and returns those that are not yet in step.
// It adds what the others have found to found.
func (f *followers) advance(ctx context.Context, names []string, found *followerFindings) (pending []string, _ error) {
	f.options.lookOnly = false
	return f.run(ctx, names, found)
}

// look is like advance, but writes nothing. A write on an old look at the group
// could drop a member that another process has added since.
func (f *followers) look(ctx context.Context, names []string, found *followerFindings) (pending []string, _ error) {
	f.options.lookOnly = true
	return f.run(ctx, names, found)
}

func (f *followers) run(ctx context.Context, names []string, found *followerFindings) (pending []string, _ error) {
	all := make([]*follower, len(names))
	for i, name := range names {
		if f.byName[name] == nil {
			f.byName[name] = &follower{task: f.newTask(name)}
		}
		all[i] = f.byName[name]
	}
	parallel.Each(len(all), f.client().options.ParallelWrites, func(i int) { all[i].takeTurn(ctx) })

	var worst *Error
	for i, one := range all {
		if one.err == nil {
			found.add(one.task, f.group)
			continue
		}
		pending = append(pending, names[i])
		if worst == nil || urgency(one.err) > urgency(worst) {
			worst = one.err
		}
	}
	return pending, worst.orNil()
}

// urgency ranks the errors of followers. Work under way comes before any
// failure, so that one broken load balancer holds up no other.
func urgency(e *Error) int {
	switch {
	case errors.Is(e, errMustWrite):
		return 4
	case e.Code == ErrInProgress:
		return 3
	case e.Code.temporary():
		return 2
	case !errors.Is(e, errBalancerLocked):
		return 1
	}
	return 0
}

func (f *followers) newTask(name string) *balancerTask {
	f.options.mayBlock = f.parent.mayBlock()
	c := &call{reporter: f.parent.reporter, callOptions: callOptions{noWait: true}, follows: &f.options}
	// Each set of backends is a goal of its own, with its own deadline and back-off.
	key := fmt.Sprintf("follow %s %d", f.group, f.want.number)
	t := f.client().LoadBalancers.newBalancerTask(c, order{name: name, intent: toChange, key: key}, scope{backendsOnly: true})
	t.change = followGroup{f.group}
	t.given = f.given
	return t
}

func (one *follower) takeTurn(ctx context.Context) {
	if one.hadTurn {
		return
	}
	j := one.task.job
	err := AsError(j.run(ctx))
	one.err = describeFollower(j.name, j.current, err)
	one.hadTurn = !errors.Is(err.orNil(), errMustWrite)
}

// describeFollower turns a follower's error into its group's, or nil if the group need not care.
func describeFollower(name string, lb *LoadBalancer, e *Error) *Error {
	ref := Ref{KindLoadBalancer, name}
	switch {
	case e == nil || e.Code == ErrNotFound:
		return nil
	case errors.Is(e, errMustWrite):
		return e
	case e.Code == ErrInProgress:
		return inProgress("%v (%s)", ref, awaitedBy(e)).after(e.RetryAfter)
	}
	e = e.during(ref.String())
	if !e.Code.temporary() && lb != nil && lb.Status.State == StateFailed {
		e.Err = errors.Join(e.Err, errBalancerLocked)
	}
	return e
}

// warn reports, once for each call, a load balancer that the group has to leave behind.
func (f *followers) warn(ctx context.Context, e *Error) {
	if !f.warned {
		f.warned = true
		f.parent.emit(ctx, Event{Kind: EventOperationFailed, Err: e})
	}
}

// firstOutOfStep returns the first load balancer that a change to the group
// would have to update, or nil. It is for plans, and writes nothing.
func (f *followers) firstOutOfStep(ctx context.Context, group *NodeGroup) (*Ref, error) {
	var s balancerSync
	if !f.client().capabilities.LoadBalancers.Has(FieldBackendNodeGroups) {
		return nil, nil
	}
	if err := s.list(ctx, f); err != nil {
		return nil, err
	}
	f.setWanted(newBackendSet(group, nil), group, nil)
	for _, name := range s.pending {
		if slices.Contains(f.parent.plannedSeparately, name) {
			continue
		}
		j := f.newTask(name).job
		plan, err := j.plan(ctx, nil)
		if e := describeFollower(name, j.current, AsError(err)); e != nil {
			return nil, e
		}
		if err == nil && plan.Action != ActionNone && plan.Current.Status.State != StateFailed {
			return &Ref{KindLoadBalancer, name}, nil
		}
	}
	return nil, nil
}
