package turns

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// reserveFor is how long a token is kept free for a holder that was turned away.
const reserveFor = 30 * time.Second

// ErrNoToken is what [Pool.TryAcquire] returns in place of waiting for others.
var ErrNoToken = errors.New("other holders have every token")

// Pool shares a fixed number of tokens fairly. A free token goes to the waiting
// holder that has the fewest. It is safe for concurrent use.
type Pool struct {
	size int

	mu    sync.Mutex
	free  int
	held  map[string]int
	queue []*request
	// turnedAway holds those for whom TryAcquire has failed, with when they last asked.
	// Such a holder is in no queue, so it would never get a token unless one were kept for it.
	turnedAway map[string]time.Time
}

type request struct {
	holder  string
	patient bool
	// answer gets nil with a token, or else ErrNoToken.
	answer chan error
}

// NewPool returns a pool of so many tokens.
func NewPool(size int) *Pool {
	return &Pool{size: size, free: size, held: map[string]int{}, turnedAway: map[string]time.Time{}}
}

// Size returns the number of tokens, free or not.
func (p *Pool) Size() int { return p.size }

// Acquire waits for a token, or returns the context's error.
func (p *Pool) Acquire(ctx context.Context, holder string) error {
	return p.acquire(ctx, &request{holder: holder, patient: true})
}

// TryAcquire is like Acquire, but waits only while the holder has tokens of its
// own to wait for. Otherwise it returns [ErrNoToken].
func (p *Pool) TryAcquire(ctx context.Context, holder string) error {
	return p.acquire(ctx, &request{holder: holder})
}

func (p *Pool) acquire(ctx context.Context, r *request) error {
	r.answer = make(chan error, 1)
	p.mu.Lock()
	p.queue = append(p.queue, r)
	p.dispatch()
	p.mu.Unlock()

	select {
	case err := <-r.answer:
		return err
	case <-ctx.Done():
	}
	if !p.withdraw(r) && <-r.answer == nil {
		p.Release(r.holder)
	}
	return ctx.Err()
}

// withdraw takes a request out of the queue. It is false if the request has been answered.
func (p *Pool) withdraw(r *request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.queue, r)
	if i >= 0 {
		p.queue = slices.Delete(p.queue, i, i+1)
	}
	return i >= 0
}

// Release returns one of the holder's tokens.
func (p *Pool) Release(holder string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free++
	p.held[holder]--
	if p.held[holder] == 0 {
		delete(p.held, holder)
	}
	p.dispatch()
}

// dispatch answers every request that can be answered now.
func (p *Pool) dispatch() {
	maps.DeleteFunc(p.turnedAway, func(_ string, at time.Time) bool { return time.Since(at) > reserveFor })
	for i := p.next(); i >= 0; i = p.next() {
		r := p.queue[i]
		p.queue = slices.Delete(p.queue, i, i+1)
		p.free--
		p.held[r.holder]++
		if _, reserved := p.turnedAway[r.holder]; reserved && !r.patient {
			p.turnedAway[r.holder] = time.Now() // Its next write comes after this token is back.
		} else {
			delete(p.turnedAway, r.holder)
		}
		r.answer <- nil
	}
	p.queue = slices.DeleteFunc(p.queue, func(r *request) bool {
		if r.patient || p.held[r.holder] > 0 {
			return false
		}
		p.turnedAway[r.holder] = time.Now()
		r.answer <- ErrNoToken
		return true
	})
}

// next returns the position of the request that gets the next token, or -1.
func (p *Pool) next() int {
	// Half the tokens are never reserved, so that the queue always moves.
	reserved := min(len(p.turnedAway), p.size/2)
	best := -1
	for i, r := range p.queue {
		available := p.free - reserved
		if _, ok := p.turnedAway[r.holder]; ok {
			available = p.free
		}
		if available <= 0 {
			continue
		}
		if best < 0 || p.held[r.holder] < p.held[p.queue[best].holder] {
			best = i
		}
	}
	return best
}
