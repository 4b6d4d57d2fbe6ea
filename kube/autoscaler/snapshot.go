package autoscaler

import (
	"context"
	"maps"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// readTimeout is how long a read waits for the cloud. The autoscaler allows 5 seconds.
	readTimeout = 1900 * time.Millisecond
	// listEvery is the time between listings that nobody asked for, and listAgain that after a failure.
	listEvery = time.Minute
	listAgain = 10 * time.Second
	// quickRetry is the longest pause after which a failed listing is tried again before it is reported.
	quickRetry = time.Second
	// minPatience is how long any listing may take before the cloud counts as not answering.
	minPatience = 10 * time.Second
	// maxAge is the age at which a snapshot no longer stands in for a slow listing.
	maxAge = 2 * time.Minute
	// maxLag is how long a listing may fail to show a change that the cloud has accepted.
	maxLag = time.Minute
)

// group is what the server knows of one node group.
type group struct {
	name string
	// turn is held by the call that is changing the group.
	turn chan struct{}
	// nudge tells the worker that work or callers has changed.
	nudge signal

	// The rest is guarded by the server's mutex.
	offer *offer
	// changed is what Server.changes was when this group's last change ended.
	changed uint64
	// doubtful says that a change failed and may have taken effect.
	doubtful bool
	// aheadUntil is how long the offer may show sizes that the cloud does not yet.
	aheadUntil time.Time
	// callers counts the calls that hold or want the turn, and removals are those that wait for a batch.
	callers  int
	removals []*removal
	work     workerState
}

// listing is one read of all the groups.
type listing struct {
	done chan struct{}
}

func newListing() *listing { return &listing{done: make(chan struct{})} }

// wait returns when the listing has ended, or the caller should wait no longer.
func (l *listing) wait(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case <-l.done:
	case <-ctx.Done():
	}
}

// listHistory is how the latest listings went.
type listHistory struct {
	// succeededAt is when one last succeeded, and took how long it needed.
	succeededAt time.Time
	took        time.Duration
	// err is why one has failed since.
	err error
	// runningSince is when the current one began, and zero between them.
	runningSince time.Time
}

// problem says why the snapshot cannot be trusted, or is nil. A cloud that drops
// packets fails no request for a minute, so an unusually slow listing counts too.
func (h listHistory) problem() error {
	overdue := !h.runningSince.IsZero() && time.Since(h.runningSince) >= max(minPatience, 2*h.took)
	switch {
	case h.err != nil:
		return h.err
	case h.succeededAt.IsZero():
		return provider.Errorf(provider.ErrUnavailable, "the cloud has yet to answer")
	case overdue:
		return provider.Errorf(provider.ErrUnavailable, "the cloud has not answered for %v", time.Since(h.runningSince).Round(time.Second))
	case time.Since(h.succeededAt) > maxAge:
		return provider.Errorf(provider.ErrUnavailable, "the node groups have not been listed for over %v", maxAge)
	}
	return nil
}

// Ready returns nil while the cloud answers the listings of the groups, and
// otherwise why it does not. It makes no request.
func (s *Server) Ready() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lists.problem()
}

// refresh takes a snapshot. A listing can take longer than the autoscaler
// allows, so it belongs to Run, and the last snapshot serves until it ends.
// An error makes the autoscaler skip its loop, where a failed change would
// make it avoid the group for minutes after the cloud has come back.
func (s *Server) refresh(ctx context.Context, _ *emptypb.Empty) (*emptypb.Empty, error) {
	s.mu.Lock()
	next := s.next
	s.wanted.raise()
	s.mu.Unlock()
	next.wait(ctx)
	return &emptypb.Empty{}, statusOf(s.Ready())
}

// awaitSnapshot keeps a server that has just started from saying that nothing is ours.
func (s *Server) awaitSnapshot(ctx context.Context) error {
	s.first.wait(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lists.succeededAt.IsZero() {
		return status.Errorf(codes.Unavailable, "the node groups have not been listed yet: %v", s.lists.problem())
	}
	return nil
}

func (s *Server) keepListing(ctx context.Context) {
	for ctx.Err() == nil {
		pause := listEvery
		if err := s.list(ctx); err != nil && ctx.Err() == nil {
			s.config.Logger.ErrorContext(ctx, "cannot list all the node groups", "error", err)
			pause = listAgain
			// No Refresh cuts short the pause that a cloud has asked for.
			_ = retry.Sleep(ctx, retry.Hint(err))
		}
		select {
		case <-ctx.Done():
		case <-s.wanted:
		case <-time.After(pause):
		}
	}
}

func (s *Server) list(ctx context.Context) error {
	s.mu.Lock()
	this := s.next
	began := s.changes
	s.next = newListing()
	s.lists.runningSince = time.Now()
	select {
	case <-s.wanted:
	default:
	}
	s.mu.Unlock()
	defer close(this.done)

	found, err := s.readGroups(ctx)
	offers := make(map[string]*offer, len(found))
	for i := range found {
		if o := s.offerOf(&found[i]); len(o.entries) > 0 {
			offers[o.Spec.Name] = o
		}
	}
	s.takeSamples(ctx, offers)

	s.mu.Lock()
	defer s.mu.Unlock()
	took := time.Since(s.lists.runningSince)
	s.lists.runningSince = time.Time{}
	if err != nil && len(found) == 0 {
		s.lists.err = err
		return err
	}
	// One group that cannot be read stops no other. If it may be readable again soon, it keeps its last offer.
	if _, temporary := provider.RetryAfter(err); !temporary {
		maps.DeleteFunc(s.groups, func(name string, _ *group) bool { return offers[name] == nil })
	}
	s.install(offers, began)
	s.lists = listHistory{succeededAt: time.Now(), took: took}
	return err
}

// readGroups rides out one failed request, and no outage.
func (s *Server) readGroups(ctx context.Context) ([]provider.NodeGroup, error) {
	found, err := s.client.NodeGroups.List(ctx, provider.NoWait())
	delay, temporary := provider.RetryAfter(err)
	worthRetrying := temporary && len(found) == 0 && delay <= quickRetry
	if !worthRetrying || retry.Sleep(ctx, delay) != nil {
		return found, err
	}
	return s.client.NodeGroups.List(ctx, provider.NoWait())
}

// install puts a listing into the snapshot. began is what s.changes was when the listing
// began. A group that has changed since, or whose change the listing does not show yet, keeps its offer.
func (s *Server) install(offers map[string]*offer, began uint64) {
	for name, o := range offers {
		g := s.groups[name]
		if g == nil {
			g = &group{name: name, turn: make(chan struct{}, 1), nudge: newSignal(), offer: o}
			s.groups[name] = g
		}
		if g.changed > began || (time.Now().Before(g.aheadUntil) && !o.sameSizes(g.offer)) {
			continue
		}
		g.offer = o
		g.doubtful = false
		g.aheadUntil = time.Time{}
		s.review(g, len(offers))
	}
}

// offers returns the snapshot, in no order.
func (s *Server) offers(ctx context.Context) ([]*offer, error) {
	if err := s.awaitSnapshot(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	offers := make([]*offer, 0, len(s.groups))
	for _, g := range s.groups {
		offers = append(offers, g.offer)
	}
	return offers, nil
}

// lookup returns the entry with an ID as it is now, and its group.
func (s *Server) lookup(ctx context.Context, id string) (*group, *entry, error) {
	if err := s.awaitSnapshot(ctx); err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[groupName(id)]; g != nil {
		if e := g.offer.entry(id); e != nil {
			return g, e, nil
		}
	}
	return nil, nil, notOffered(id)
}
