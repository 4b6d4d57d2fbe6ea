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

// Ready returns nil if the last listing of the groups succeeded within two
// minutes, and otherwise why not. It makes no request.
func (s *Server) Ready() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.listErr != nil:
		return s.listErr
	case s.listedAt.IsZero():
		return provider.Errorf(provider.ErrUnavailable, "the node groups have not been listed yet")
	case time.Since(s.listedAt) > maxAge:
		return provider.Errorf(provider.ErrUnavailable, "the node groups have not been listed for over %v", maxAge)
	}
	return nil
}

// refresh takes a snapshot. A listing can take longer than the autoscaler
// allows, so it belongs to Run, and the last snapshot serves until it ends.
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
	listed := !s.listedAt.IsZero()
	s.mu.Unlock()
	if err := s.Ready(); !listed && err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	return nil
}

func (s *Server) keepListing(ctx context.Context) {
	for ctx.Err() == nil {
		pause := listEvery
		if err := s.list(ctx); err != nil && ctx.Err() == nil {
			s.config.Logger.ErrorContext(ctx, "cannot list the node groups", "error", err)
			pause = max(listAgain, retry.Hint(err))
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
	select {
	case <-s.wanted:
	default:
	}
	s.mu.Unlock()
	defer close(this.done)

	found, err := s.client.NodeGroups.List(ctx)
	offers := make(map[string]*offer, len(found))
	for i := range found {
		if o := offerOf(&found[i]); len(o.entries) > 0 {
			offers[o.Spec.Name] = o
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.listErr = err
	if err != nil {
		return err
	}
	s.install(offers, began)
	s.listedAt = time.Now()
	return nil
}

// install puts a listing into the snapshot. began is what s.changes was when the listing
// began. A group that has changed since, or whose change the listing does not show yet, keeps its offer.
func (s *Server) install(offers map[string]*offer, began uint64) {
	maps.DeleteFunc(s.groups, func(name string, _ *group) bool { return offers[name] == nil })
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
