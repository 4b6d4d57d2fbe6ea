package provider

import (
	"maps"
	"time"

	"github.com/muster/muster/internal/turns"
	"github.com/muster/muster/retry"
)

// forgetWork is how long unfinished work is remembered with no call carrying it on.
const forgetWork = 20 * time.Minute

// resourceMemory is a client's lock on one resource, and what it remembers of
// it. The memory saves requests and improves errors. Losing it is harmless.
type resourceMemory[R, G any] struct {
	// lock is held for one pass. The other fields belong to its holder.
	lock  *turns.Lock
	views sharedViews[R, G]

	// works are the goals that calls are pursuing, by key. aspects are those of the latest.
	works   map[string]*work
	aspects aspects
	// wroteAt is when a write last made progress, toward any goal.
	wroteAt  time.Time
	coolDown coolDown

	// operations are those under way, as of polledAt.
	operations []*operation
	polledAt   time.Time

	// balancers is used for node groups alone.
	balancers balancerSync
}

func newResourceMemory[R, G any]() *resourceMemory[R, G] {
	return &resourceMemory[R, G]{lock: turns.NewLock(), works: map[string]*work{}, aspects: aspects{}}
}

// tidy drops what only running calls need, and reports whether anything is left.
func (m *resourceMemory[R, G]) tidy() bool {
	m.views.latest = sharedView[R, G]{}
	if len(m.works) > 0 {
		return true
	}
	clear(m.aspects)
	return len(m.operations) > 0 || m.coolDown.active() || m.balancers.worthKeeping()
}

// coolDown keeps one goal from writing again too soon after a failure.
type coolDown struct {
	key   string
	err   *Error
	until time.Time
}

func (c coolDown) active() bool { return time.Now().Before(c.until) }

// aspects hold what a goal sets of a resource, such as "size" to "3". They tell whether a later goal supersedes it.
type aspects map[string]string

// allow reports that c wants nothing else of the aspects that wanted names.
func (c aspects) allow(wanted aspects) bool {
	for aspect, value := range wanted {
		if held, ok := c[aspect]; ok && held != value {
			return false
		}
	}
	return true
}

// makeLatest makes w's goal the latest. If it supersedes another goal, all other work is forgotten.
func (m *resourceMemory[R, G]) makeLatest(w *work, wanted aspects) {
	if !m.aspects.allow(wanted) {
		maps.DeleteFunc(m.works, func(_ string, other *work) bool { return other != w })
	}
	maps.Copy(m.aspects, wanted)
}

// goalStage is how much of a goal has been written to the cloud.
type goalStage int

const (
	goalUnwritten goalStage = iota
	// goalPartlyWritten follows a write that made, or may have made, a part of the change.
	goalPartlyWritten
	// goalCommitted follows the writes that make the goal durable. Their operations may be under way.
	goalCommitted
)

// work is the pursuit of one goal, over as many calls as it takes.
type work struct {
	key      string
	touched  time.Time
	stage    goalStage
	progress progress
	// readFailures and writeFailures set the back-off.
	readFailures, writeFailures retry.Streak
	// operationErr is the failure of one of its operations, which is yet to be reported.
	operationErr *Error
	// retriedInstance is the ID of a failed instance that this work replaces.
	retriedInstance string
}

func (w *work) resetBackOff() {
	w.readFailures = retry.Streak{}
	w.writeFailures = retry.Streak{}
}

func (m *resourceMemory[R, G]) workToward(key string) *work {
	maps.DeleteFunc(m.works, func(_ string, w *work) bool { return time.Since(w.touched) > forgetWork })
	if m.works[key] == nil {
		m.works[key] = &work{key: key, touched: time.Now(), progress: newProgress()}
	}
	return m.works[key]
}

func (m *resourceMemory[R, G]) forget(w *work) {
	if m.works[w.key] == w {
		delete(m.works, w.key)
	}
}
