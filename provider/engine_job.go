package provider

import (
	"context"
	"time"

	"github.com/muster/muster/internal/turns"
)

// intent says what a call may find.
type intent int

const (
	// toChange needs a resource that exists and is the owner's.
	toChange intent = iota
	// toAnnotate needs one that exists, whoever owns it.
	toAnnotate
	// toEnsure and toDelete need the owner's, or none.
	toEnsure
	toDelete
)

// order is what one call asks of the engine.
type order struct {
	// name is that of the resource, and of its lock.
	name   string
	intent intent
	// key is the same for all calls with the same goal.
	key     string
	aspects aspects
	// isReconcile is true for Reconcile. It reports the failure of any operation on the
	// resource, whichever call began it, and under NoWait it gives way to urgent calls.
	isReconcile bool
	// dryRun is true for a plan, which writes nothing and asks no hook.
	dryRun bool
}

// task is the part of a job that depends on the kind of resource. The methods
// are in the order in which a pass calls them. Their names are capitalised since the
// check for unused code does not follow other methods through a generic interface.
type task[R, G any] interface {
	// Meanwhile takes the place of a pass while one of the resource's operations is under way.
	Meanwhile(context.Context)
	// BeforeRead begins a pass. An error from it ends the pass before the read.
	BeforeRead(context.Context) error
	// Read asks the driver for a view of the resource.
	Read(context.Context) (View[R, G], error)
	// BuildGoal says what is wanted of the resource as it is now. current may be nil.
	BuildGoal(ctx context.Context, current *R) (G, error)
	// Gate returns those of a stage's writes that may be made now, and why the others may not.
	Gate(ctx context.Context, step Step, stage []Write) ([]Write, error)
	// Inputs identifies what the driver was told in this pass besides the goal.
	Inputs() string
	// Finish does what belongs to the call beyond the driver's step, in a pass
	// that has nothing more to write. It is ErrInProgress until that is done.
	Finish(context.Context, Step) error
}

// plainTask gives a task the methods that it has no use for.
type plainTask struct{}

func (plainTask) Meanwhile(context.Context)          {}
func (plainTask) BeforeRead(context.Context) error   { return nil }
func (plainTask) Inputs() string                     { return "" }
func (plainTask) Finish(context.Context, Step) error { return nil }
func (plainTask) Gate(_ context.Context, _ Step, stage []Write) ([]Write, error) {
	return stage, nil
}

// callStage is how far one call has come.
type callStage int

const (
	// callArrived has not yet had a step permitted.
	callArrived callStage = iota
	// callLatest has made its goal the resource's latest. A later call can supersede it.
	callLatest
	// callAccepted has seen the cloud hold its goal.
	callAccepted
)

// job is one call's pursuit of a goal for one resource. engine_pass.go has its loop.
type job[R resource[R], G any] struct {
	order
	call *call
	task task[R, G]

	// table has the client's memory of each resource of this kind, and memory is this resource's.
	table  *memoryTable[R, G]
	memory *resourceMemory[R, G]
	// work is shared with the other calls that have the same goal. It is nil until the first turn.
	work *work

	stage callStage
	views viewSource[R, G]
	// current is the resource as it was last seen, or nil.
	current *R

	// failingSince is when a step first showed a failure.
	failingSince time.Time
	// awaited and lastErr describe the call if its context ends.
	awaited string
	lastErr *Error
}

// memoryTable holds a client's memory of each resource of one kind, by name.
// It is no alias, since apidiff cannot read a package that has a generic one.
type memoryTable[R, G any] struct {
	turns.Table[*resourceMemory[R, G]]
}

// newJob returns a job that shares its views only with the jobs of the same scope.
func newJob[R resource[R], G any](c *call, table *memoryTable[R, G], o order, s scope, t task[R, G]) *job[R, G] {
	if c.version != nil {
		o.key += " if " + *c.version
	}
	return &job[R, G]{order: o, call: c, task: t, table: table, views: viewSource[R, G]{scope: s}}
}

// use gives the job the client's memory of its resource.
func (j *job[R, G]) use(memory *resourceMemory[R, G]) {
	// A follower is run again and again, and the table can forget its resource in between.
	if memory == j.memory {
		return
	}
	j.memory = memory
	j.work = nil
	j.views.use(&memory.views)
}

// accept notes that the cloud holds the goal.
func (j *job[R, G]) accept() {
	j.stage = callAccepted
	if j.work.stage == goalPartlyWritten {
		// From here on IfVersion passes because the goal is in place, or not at all.
		j.work.stage = goalUnwritten
	}
}
