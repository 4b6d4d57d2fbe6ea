package provider

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/turns"
)

// maxFailedPartitions is how many partitions may fail in one step before the cloud is taken to be failing as a whole.
const maxFailedPartitions = 10

// writeResults is what came of a step's writes.
type writeResults struct {
	began time.Time
	// named counts the step's writes, and commits those that have Commits set.
	named, commits int

	mu sync.Mutex
	// made holds the summaries of the writes that succeeded, and commitsMade counts those with Commits.
	made        []string
	commitsMade int
	// err is the gravest failure. inDoubt is true if a failed write may have made a part of the change.
	err     *Error
	inDoubt bool
	// held is why the task's gate kept writes back.
	held error
	// yielded and noToken are true if writes were left for a later pass, for other calls' sake.
	yielded, noToken bool

	// tolerated is true if a write failed that the driver has another way round.
	tolerated bool

	// stopped holds the partitions that make no more writes, and failures counts those that failed.
	stopped  map[string]bool
	failures int
	// halted is true once no partition may make more writes.
	halted bool
}

func newWriteResults(step Step) *writeResults {
	r := &writeResults{began: time.Now(), stopped: map[string]bool{}}
	for _, stage := range step.Writes {
		r.named += len(stage)
		for _, write := range stage {
			if write.Commits {
				r.commits++
			}
		}
	}
	return r
}

// committed reports that the writes that make the goal durable have all been made.
func (r *writeResults) committed() bool { return r.commits > 0 && r.commitsMade == r.commits }

func (r *writeResults) changedSomething() bool { return len(r.made) > 0 || r.inDoubt }

// lasting reports that the next pass is likely to be stopped in the same way.
func (r *writeResults) lasting() bool {
	if r.err == nil {
		return r.held != nil
	}
	return !r.halted && !stale(r.err)
}

// succeeded, failed and tolerate need the mutex held.
func (r *writeResults) succeeded(write Write) {
	r.made = append(r.made, write.Summary)
	if write.Commits {
		r.commitsMade++
	}
}

func (r *writeResults) failed(write Write, e *Error, interrupted bool) {
	r.err = graver(r.err, e.during(write.Summary))
	// A write that holds the whole goal is made in full or not at all.
	whole := write.Commits && r.commits == 1
	if !whole && (e.Code == ErrUnavailable || interrupted) {
		r.inDoubt = true
	}
	if !r.stopped[write.Partition] {
		r.failures++
	}
	r.stopped[write.Partition] = true
	hitsAll := e.Code == ErrThrottled || e.Code == ErrUnauthenticated || r.failures >= maxFailedPartitions
	if write.Partition == "" || hitsAll {
		r.halted = true
	}
}

func (r *writeResults) tolerate(write Write) {
	r.tolerated = true
	r.stopped[write.Partition] = true
}

// hold stops the partitions of those writes in a stage that the gate did not allow.
func (r *writeResults) hold(stage, allowed []Write, why error) {
	if why == nil {
		return
	}
	r.held = why
	left := map[string]int{}
	for _, write := range stage {
		left[write.Partition]++
	}
	for _, write := range allowed {
		left[write.Partition]--
	}
	for partition, n := range left {
		if n > 0 {
			r.stopped[partition] = true
		}
	}
	if r.stopped[""] {
		r.halted = true
	}
}

func (r *writeResults) yield() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.yielded = true
	r.halted = true
}

func (r *writeResults) tokenRefused(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halted = true
	if errors.Is(err, turns.ErrNoToken) {
		r.noToken = true
	} else if r.err == nil {
		r.err = AsError(err)
	}
}

func (r *writeResults) stopsAll() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.halted
}

// stops reports that an earlier write of the same partition failed or was held back.
func (r *writeResults) stops(write Write) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopped[write.Partition]
}

// stillWanted returns the writes of a stage that the earlier stages leave free
// to be made. One with no partition depends on all of them.
func (r *writeResults) stillWanted(stage []Write) []Write {
	if len(r.stopped) == 0 {
		return stage
	}
	r.stopped[""] = true
	return slices.DeleteFunc(slices.Clone(stage), r.stops)
}
