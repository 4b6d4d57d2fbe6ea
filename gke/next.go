package gke

import (
	"context"
	"fmt"
	"slices"
	"time"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// An upgrade that failed is resumed after a pause that doubles with each failure.
const (
	firstResumeDelay = 10 * time.Second
	maxResumeDelay   = 5 * time.Minute
)

// Next implements [provider.View].
func (v *view) Next(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	var (
		given settings
		err   error
	)
	if goal.Spec != nil {
		if given, err = decode(*goal.Spec, v.d.region); err == nil {
			err = v.d.checkNetwork(ctx, given.Template.Network)
		}
		if err != nil {
			return provider.Step{}, err
		}
	}
	switch {
	case v.pool == nil && goal.Spec != nil:
		return v.create(ctx, given, goal.Marks)
	case v.pool == nil:
		return provider.Step{Accepted: true}, nil
	case goal.Delete || v.pool.Status == statusStopping:
		return v.delete(ctx, goal)
	case len(goal.Remove) > 0:
		return v.remove(goal.Remove)
	}

	var step provider.Step
	switch {
	case goal.Spec != nil:
		step, err = v.change(ctx, given, goal.Marks)
	case goal.Resize != nil:
		if step, err = v.resize(*goal.Resize); v.record.size != nil && step.Err == nil {
			step = v.forgetSize()
		}
	case len(goal.Replace) > 0:
		step, err = v.addSuccessors(goal.Replace)
	}
	if err != nil {
		return provider.Step{}, err
	}
	step.Accepted = idle(step) && step.Err == nil
	if v.inMotion() {
		// An upgrade adds its surge to the groups' sizes, so a match may be chance.
		sized := goal.Resize != nil || (goal.Spec != nil && goal.Spec.Size != nil)
		step.Accepted = step.Accepted && (!sized || !v.outdated())
		return v.awaitOperation(ctx, step)
	}
	if retire, ok := v.retireReplaced(goal.Ready); ok && !step.Replaces && (len(goal.Replace) == 0 || len(step.Writes) == 0) {
		retire.Changes = step.Changes
		retire.Accepted = step.Accepted
		return retire, nil
	}
	if !step.Accepted {
		return step, nil
	}
	return v.finish(ctx, goal)
}

func idle(s provider.Step) bool { return len(s.Writes) == 0 && s.Waiting == "" }

func only(writes ...provider.Write) provider.Step {
	return provider.Step{Writes: [][]provider.Write{writes}}
}

// inMotion reports that an operation holds the pool. Some short ones do not show
// in its status; a write then finds the cluster busy.
func (v *view) inMotion() bool {
	return !slices.Contains([]string{statusRunning, statusDegraded, statusError}, v.pool.Status)
}

// awaitOperation puts off a step until the operation on the pool has ended.
func (v *view) awaitOperation(ctx context.Context, next provider.Step) (provider.Step, error) {
	step := provider.Step{Changes: next.Changes, Replaces: next.Replaces && next.Err == nil, Accepted: next.Accepted}
	if step.Accepted && exhausted(v.failure) {
		step.Err = inStatus(v.pool.Status, v.failure)
		return step, nil
	}
	ops, err := v.d.operations.on(ctx, v.name)
	for _, op := range ops {
		switch {
		case ended(op):
		case step.Accepted && op.OperationType != "AUTO_REPAIR_NODES":
			step.Await = append(step.Await, v.d.follow(op, v.name))
		default:
			step.Await = append(step.Await, v.d.operations.outlast(op))
		}
	}
	if len(step.Await) == 0 {
		step.Waiting = "the pool to leave " + v.pool.Status
	}
	return step, err
}

func (v *view) delete(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	if !v.inMotion() {
		return only(v.deletion(true)), nil
	}
	underWay := goal.Spec == nil && v.pool.Status == statusStopping
	v = new(*v)
	v.failure = nil // Nodes that could not be made no longer matter.
	return v.awaitOperation(ctx, provider.Step{Accepted: underWay})
}

func (v *view) deletion(commits bool) provider.Write {
	w := write(v.d, v.name, fmt.Sprintf("delete node pool %q", v.name), v.d.api.Delete(v.d.path(v.name)))
	w.Commits, w.Removes, w.Detaches = commits, v.machines(v.have.Zones), true
	return w
}

// finish is the step for a pool that holds its goal and runs no operation.
func (v *view) finish(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	step := v.awaitNodes(v.groups)
	if goal.Spec != nil && v.have.autoscaled() {
		// Its nodes are the autoscaler's business, and with flex-start may be days away.
		step = provider.Step{}
	}
	step.Accepted = true
	if v.recovering() {
		step.Waiting = v.awaitNodes(v.groups).Waiting
	} else if v.pool.Status != statusRunning {
		step.Waiting = ""
		step.Err = v.observed.Status.Error
	}
	if goal.Resize != nil || len(goal.Replace) > 0 || !v.outdated() {
		return step, nil
	}
	return v.resume(ctx, step)
}

// recovering reports that the pool still shows a shortage that its nodes no longer have.
func (v *view) recovering() bool {
	return exhausted(v.observed.Status.Error) && v.failure == nil && v.awaitNodes(v.groups).Waiting != ""
}

// resume restarts an upgrade that failed, which leaves the pool with its new
// settings and its old nodes. Outdated nodes alone prove nothing: GKE may be
// waiting for a maintenance window, or someone may have cancelled the upgrade.
func (v *view) resume(ctx context.Context, step provider.Step) (provider.Step, error) {
	ops, err := v.d.operations.on(ctx, v.name)
	if err != nil {
		return step, err
	}
	ops = slices.DeleteFunc(ops, func(op *container.Operation) bool { return op.OperationType != "UPGRADE_NODES" })
	if i := slices.IndexFunc(ops, func(op *container.Operation) bool { return !ended(op) || outcome(op) == nil || cancelled(op) }); i >= 0 {
		ops = ops[:i]
	}
	switch {
	case len(ops) == 0 && v.pool.Status == statusRunning:
		return step, nil
	case len(ops) > 0 && time.Since(gcp.Time(ops[0].EndTime)) < min(firstResumeDelay<<min(len(ops)-1, 8), maxResumeDelay):
		step.Waiting, step.Err = "", outcome(ops[0])
		return step, nil
	}
	step = only(v.update("resume the upgrade of", &container.UpdateNodePoolRequest{NodeVersion: v.pool.Version, ImageType: v.pool.Config.ImageType}))
	step.Accepted = true
	return step, nil
}

// awaitNodes waits until the groups have the nodes that they should, and no others.
func (v *view) awaitNodes(groups []*group) provider.Step {
	var (
		step    provider.Step
		leaving int
		failed  bool
	)
	for _, g := range groups {
		step.Total += int(g.manager.TargetSize)
		for _, m := range g.members {
			switch {
			case m.Leaving:
				leaving++
			case m.State == provider.StateRunning:
				step.Done++
			case m.State == provider.StateFailed:
				failed = true
			}
		}
	}
	switch {
	case failed && v.failure != nil:
		step.Err = v.failure
	case step.Done != step.Total:
		step.Waiting = fmt.Sprintf("nodes to run (%d of %d)", step.Done, step.Total)
	case leaving > 0:
		step.Waiting = fmt.Sprintf("nodes to go (%d left)", leaving)
	}
	return step
}
