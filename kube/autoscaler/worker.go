package autoscaler

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// parallelPasses is how many groups are worked on at once. Their writes share the client's limit.
	parallelPasses = 4
	// takeOverAfter is how long work that the server did not ask for is left to whoever did.
	takeOverAfter = 30 * time.Second
)

// workerState is the worker's state for one group.
type workerState struct {
	// due is when the next pass should begin, and zero if none is needed.
	due time.Time
	// foreign is true if the pass is for another writer's change, which a listing showed as
	// unfinished. A later listing that shows it finished cancels the pass.
	foreign bool
	// claimed says that a goroutine is seeing to it.
	claimed bool
	// failures counts the attempts in a row that ended in a lasting error.
	failures int
}

// review schedules or cancels a pass over a group that has just been listed. groups is the length of the listing.
func (s *Server) review(g *group, groups int) {
	settled := g.offer.Status.State == provider.StateRunning
	first := s.lists.succeededAt.IsZero()
	switch {
	case first && !settled:
		s.schedulePass(g, 0)
	case first:
		// A group does not show what an earlier process still owed its load
		// balancers, or left of its members. So each gets a pass, about one a second.
		s.schedulePass(g, rand.N(time.Duration(groups)*time.Second))
	case settled && g.work.foreign:
		g.work.due = time.Time{}
		g.work.foreign = false
	case !settled && !g.work.claimed && g.work.due.IsZero():
		s.schedulePass(g, takeOverAfter)
		g.work.foreign = true
	}
}

// schedulePass asks for a pass over the group after a delay.
func (s *Server) schedulePass(g *group, delay time.Duration) {
	g.work.due = time.Now().Add(delay)
	g.work.foreign = false
	g.nudge.raise()
	s.unfinished.raise()
}

// claimUnfinished returns the groups that need a goroutine.
func (s *Server) claimUnfinished() (groups []*group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		if !g.work.claimed && !g.work.due.IsZero() {
			g.work.claimed = true
			groups = append(groups, g)
		}
	}
	return groups
}

// finish makes passes over a group until it needs none. It holds no token
// between them, so groups that wait for machines keep no other waiting.
func (s *Server) finish(ctx context.Context, g *group) {
	for {
		alarm, more := s.nextPass(g)
		if !more {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-g.nudge:
			continue
		case <-alarm:
		}
		select {
		case <-ctx.Done():
			return
		case s.passes <- struct{}{}:
		}
		s.pass(ctx, g)
		<-s.passes
	}
}

// nextPass says when the next pass may begin, or gives up the claim on the
// group. While calls are changing it the alarm is nil, as they come first.
func (s *Server) nextPass(g *group) (alarm <-chan time.Time, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case g.work.due.IsZero() || s.groups[g.name] != g:
		g.work = workerState{}
		return nil, false
	case g.callers > 0:
		return nil, true
	}
	return time.After(time.Until(g.work.due)), true
}

// pass reconciles the group once without waiting, and schedules the next pass if it needs one.
func (s *Server) pass(ctx context.Context, g *group) {
	s.mu.Lock()
	begin := g.callers == 0 && !g.work.due.IsZero() && s.groups[g.name] == g
	if begin {
		g.work.due = time.Time{}
		g.work.foreign = false
	}
	s.mu.Unlock()
	if !begin {
		return
	}
	_, err := s.client.NodeGroups.Reconcile(ctx, g.name, provider.NoWait())
	if ctx.Err() != nil {
		return
	}
	delay, temporary := provider.RetryAfter(err)
	failed := err != nil && !temporary && !errors.Is(err, provider.ErrNotFound)
	if failed {
		s.config.Logger.WarnContext(ctx, "cannot finish a node group", "name", g.name, "error", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if !g.work.due.IsZero() {
		// A change came in between, and this outcome is the old goal's.
		return
	}
	if failed {
		g.work.failures++
		delay = retry.Backoff{Initial: 30 * time.Second, Cap: 5 * time.Minute}.Delay(g.work.failures, err)
	}
	if failed || temporary {
		g.work.due = time.Now().Add(delay)
	}
	if !temporary {
		// What the cloud does not show by now, it will not.
		g.aheadUntil = time.Time{}
	}
}
