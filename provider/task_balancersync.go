package provider

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	// trustBalancersFor is how long load balancers that were seen in step are taken to stay so.
	trustBalancersFor = 9 * time.Minute
	// relistBalancersAfter is how long a list of a group's load balancers serves.
	relistBalancersAfter = 30 * time.Second
	// outageAfter is how long lists of load balancers must fail before a group that had none goes on without.
	outageAfter = time.Minute
)

// syncPurpose says what is waiting for a group's load balancers.
type syncPurpose int

const (
	// forGrowth can do without a load balancer that the cloud has locked in an error state.
	forGrowth syncPurpose = iota
	// forRemoval cannot: it would delete a machine that still gets connections.
	forRemoval
)

// syncState is how far a group's load balancers are from a set of backends.
type syncState int

const (
	syncUnknown syncState = iota
	// syncUnderWay has some load balancers still pending.
	syncUnderWay
	syncInStep
)

// balancerSync keeps the load balancers that name a group in step with its
// members. It lives in the client's memory of the group, so the next call
// carries on where one was cut off.
type balancerSync struct {
	state syncState
	// want is what the load balancers are being brought to, or were last seen to hold.
	want *backendSet
	// listed holds the names of the load balancers as of listedAt, and pending those not yet seen in step.
	listed, pending []string
	listedAt        time.Time
	// beganAt and inStepAt are when the state last became syncUnderWay and syncInStep.
	beganAt, inStepAt time.Time
	// checkedAt is when the group was last read for their sake while one of its operations was under way.
	checkedAt time.Time
	// listFailingSince is when lists of the load balancers began to fail, or zero. listFailedAt is when one last did.
	listFailingSince, listFailedAt time.Time

	// found is what the load balancers that are no longer pending have to say.
	found followerFindings

	// released holds the provider IDs of the machines that have passed
	// BeforeRemove, and the summaries of the writes that detach a part of the group.
	released map[string]bool
	// drainedAt is when each of those may go, once it has been seen to have left.
	drainedAt map[string]time.Time
	health    healthMemory
	// groupGoes is true once the whole group is to leave.
	groupGoes bool
}

// worthKeeping reports that the client has kept watch: it has lately listed the load balancers, or tried to.
func (s *balancerSync) worthKeeping() bool {
	return !s.listedAt.IsZero() && time.Since(latest(s.listedAt, s.listFailedAt)) < 2*trustBalancersFor
}

// release takes what the writes remove out of the wanted backends. It reports
// whether any of that can be in a load balancer.
func (s *balancerSync) release(f *followers, removals []Write, groupGoes bool) bool {
	var keys []string
	for _, w := range removals {
		keys = append(keys, w.releases()...)
		if w.Detaches {
			s.groupGoes = groupGoes
		}
	}
	for _, key := range keys {
		f.client().backends.released.Set(key, struct{}{})
		if s.released[key] {
			continue
		}
		if s.released == nil {
			s.released = map[string]bool{}
		}
		s.released[key] = true
		// Memory will not do for a deletion: the load balancers must be read from now on.
		s.state = syncUnknown
	}
	return len(keys) > 0
}

// releases returns the keys in [balancerSync.released] of what the write removes.
func (w Write) releases() (keys []string) {
	if w.Detaches {
		keys = append(keys, w.Summary)
	}
	for _, m := range w.Removes {
		if len(m.Addresses) > 0 {
			keys = append(keys, m.ProviderID)
		}
	}
	return keys
}

// drained returns the removals whose machines have had time for their connections
// to end, and what the others wait for. A new process cannot know when a machine
// left, so it waits the whole time again.
func (s *balancerSync) drained(removals []Write) (ready []Write, _ error) {
	var (
		first   *Member
		soonest time.Time
	)
	for _, w := range removals {
		i := slices.IndexFunc(w.Removes, func(m Member) bool { return time.Now().Before(s.drainedAt[m.ProviderID]) })
		if i < 0 {
			ready = append(ready, w)
			continue
		}
		if at := s.drainedAt[w.Removes[i].ProviderID]; first == nil || at.Before(soonest) {
			first = &w.Removes[i]
			soonest = at
		}
	}
	if first == nil {
		return ready, nil
	}
	return ready, inProgressUntil(soonest, "the connections to member %q to end", first.Name)
}

// pruneReleased forgets the releases that have come to nothing or are done, once nothing is being deleted.
func (s *balancerSync) pruneReleased(group *NodeGroup) {
	if group.Status.State == StateDeleting {
		return
	}
	s.groupGoes = false
	maps.DeleteFunc(s.released, func(key string, _ bool) bool {
		return !slices.ContainsFunc(group.Status.Members, func(m Member) bool { return m.Leaving && m.ProviderID == key })
	})
	maps.DeleteFunc(s.drainedAt, func(key string, _ time.Time) bool { return !s.released[key] })
}

// sync brings the load balancers in step with the group, which may be nil, as
// far as it can without waiting. It is ErrInProgress until they are.
func (s *balancerSync) sync(ctx context.Context, f *followers, group *NodeGroup, purpose syncPurpose) error {
	if !f.client().capabilities.LoadBalancers.Has(FieldBackendNodeGroups) {
		return nil
	}
	if s.groupGoes {
		group = nil
	}
	want := newBackendSet(group, s.released)
	if s.trusted(purpose) && s.want.satisfies(want) {
		return nil
	}
	if !s.resumes(want) {
		s.begin(want)
	}

	err := s.advance(ctx, f, group)
	switch {
	case err == nil || isInProgress(err) || ctx.Err() != nil:
		return err
	case f.parent.ignoreLoadBalancers:
		return nil
	case purpose == forRemoval:
		e := AsError(err)
		e.Message += "; no machine is deleted while it may be a backend, unless the call has the option IgnoreLoadBalancers"
		return e
	case errors.Is(err, errBalancerLocked):
		f.warn(ctx, AsError(err))
		return nil
	}
	return err
}

// trusted reports that the load balancers are in step with s.want, without reading them.
func (s *balancerSync) trusted(purpose syncPurpose) bool {
	mayJoin := purpose == forGrowth && s.found.warming.due()
	return s.state == syncInStep && time.Since(s.inStepAt) < trustBalancersFor && !mayJoin
}

func (s *balancerSync) resumes(want *backendSet) bool {
	return s.state == syncUnderWay && time.Since(s.listedAt) < trustBalancersFor && s.want.equal(want)
}

func (s *balancerSync) begin(want *backendSet) {
	if s.want != nil {
		want.number = s.want.number + 1
	}
	s.state = syncUnderWay
	s.want = want
	s.beganAt = time.Time{}
	s.pending = nil
	s.found = followerFindings{}
}

// advance gives each pending load balancer one turn.
func (s *balancerSync) advance(ctx context.Context, f *followers, group *NodeGroup) error {
	if s.beganAt.IsZero() || time.Since(s.listedAt) > relistBalancersAfter {
		if err := s.list(ctx, f); err != nil {
			return s.listFailed(f, err)
		}
	}
	f.setWanted(s.want, group, s.released)
	var err error
	s.pending, err = f.advance(ctx, s.pending, &s.found)
	if err != nil {
		return err
	}
	return s.complete(f)
}

// poll is ErrInProgress while the pending load balancers are busy, and has them write nothing.
// It returns nil as soon as there is anything else to do, for which the group must be read first.
func (s *balancerSync) poll(ctx context.Context, f *followers) error {
	if s.state != syncUnderWay || f.want != s.want {
		return nil
	}
	var err error
	s.pending, err = f.look(ctx, s.pending, &s.found)
	if isInProgress(err) && !errors.Is(err, errMustWrite) {
		return err
	}
	return nil
}

// list finds the load balancers that name the group, and makes the new ones pending.
func (s *balancerSync) list(ctx context.Context, f *followers) error {
	client := f.client()
	began := time.Now()
	found, err := present(client.LoadBalancers.driver.List(newRound(ctx), ListRequest{Owner: client.Owner(), NodeGroup: f.group}))
	if err != nil {
		return err
	}
	known := s.listed
	if s.beganAt.IsZero() {
		s.beganAt = began
		known = nil
	}
	s.listed = nil
	for _, lb := range found {
		s.listed = append(s.listed, lb.Spec.Name)
		if !slices.Contains(known, lb.Spec.Name) {
			s.pending = append(s.pending, lb.Spec.Name)
		}
	}
	s.listedAt = began
	s.listFailingSince = time.Time{}
	return nil
}

// relist only finds out whether the group has load balancers.
func (s *balancerSync) relist(ctx context.Context, f *followers) error {
	s.state = syncUnknown
	return s.list(ctx, f)
}

// listFailed returns nil for a group that lately had no load balancer, once the
// failure has lasted. Nobody can give it one while the service is down.
func (s *balancerSync) listFailed(f *followers, err error) error {
	if s.listFailingSince.IsZero() {
		s.listFailingSince = time.Now()
	}
	outage := AsError(err).Code == ErrUnavailable && time.Since(s.listFailingSince) >= outageAfter
	hadNone := len(s.listed) == 0 && s.worthKeeping() && !f.client().backends.named(f.group)
	if hadNone {
		s.listFailedAt = time.Now()
	}
	if outage && hadNone {
		return nil
	}
	return err
}

// complete ends a sync that has no load balancer pending, unless its reads may have been stale.
func (s *balancerSync) complete(f *followers) error {
	// A read from before this client put a machine in shows it out, just as one from after its removal would.
	if s.beganAt.Before(f.client().backends.settledAt(s.released)) {
		s.state = syncUnknown
		return inProgress("its load balancers to show their last change")
	}
	s.state = syncInStep
	s.inStepAt = time.Now()
	for key := range s.released {
		if s.drainedAt == nil {
			s.drainedAt = map[string]time.Time{}
		}
		if s.drainedAt[key].IsZero() {
			s.drainedAt[key] = time.Now().Add(s.found.drain)
		}
	}
	return nil
}
