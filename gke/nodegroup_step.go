package gke

import (
	"context"
	"fmt"
	"slices"
	"time"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// An upgrade that failed is resumed after a pause that doubles with each failure.
const (
	firstResumeDelay = 10 * time.Second
	maxResumeDelay   = 5 * time.Minute
)

// Next implements [provider.View].
func (v *poolView) Next(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	given, err := v.driver.checkSpec(ctx, goal.Spec)
	if err != nil {
		return provider.Step{}, err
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

	step, err := v.stepToward(ctx, goal, given)
	if err != nil {
		return provider.Step{}, err
	}
	step.Accepted = nothingToDo(step)
	step, err = v.schedule(ctx, goal, step)
	if goal.DryRun && goal.Spec != nil {
		step.Members = v.memberChanges(given, step)
		step.Warnings = v.warnings(given)
	}
	return step, err
}

// checkSpec validates and decodes a goal's spec. Without one, it returns zero settings.
func (d *pools) checkSpec(ctx context.Context, spec *provider.NodeGroupSpec) (settings, error) {
	if spec == nil {
		return settings{}, nil
	}
	given, err := decode(*spec, d.region)
	if err != nil {
		return settings{}, err
	}
	return given, d.checkNetwork(ctx, given.Template.Network)
}

// stepToward returns what the goal asks of an existing pool, whether or not the pool can take a write now.
func (v *poolView) stepToward(ctx context.Context, goal provider.NodeGroupGoal, given settings) (provider.Step, error) {
	switch {
	case goal.Spec != nil:
		return v.applySpec(ctx, given, goal.Marks)
	case goal.Resize != nil:
		step, err := v.resize(*goal.Resize)
		if v.record.size != nil && step.Err == nil {
			step = v.forgetSize()
		}
		return step, err
	case len(goal.Replace) > 0:
		return v.addSuccessors(goal.Replace)
	}
	return provider.Step{}, nil
}

// schedule returns the goal's step, or what must come before it: the end of a
// running operation, or the deletion of members that have been replaced.
func (v *poolView) schedule(ctx context.Context, goal provider.NodeGroupGoal, step provider.Step) (provider.Step, error) {
	if v.busy() {
		// An upgrade adds its surge to the groups' sizes, so a matching size may be chance.
		setsSize := goal.Resize != nil || (goal.Spec != nil && goal.Spec.Size != nil)
		if setsSize && v.hasOutdatedMembers() {
			step.Accepted = false
		}
		return v.awaitOperation(ctx, step)
	}

	retire, replacing := v.retireReplaced(goal.Ready)
	addsSuccessors := len(goal.Replace) > 0 && len(step.Writes) > 0
	if replacing && !step.Replaces && !addsSuccessors {
		retire.Changes = step.Changes
		retire.Accepted = step.Accepted
		return retire, nil
	}
	if !step.Accepted {
		return step, nil
	}
	return v.acceptedStep(ctx, goal)
}

// nothingToDo reports whether a step has no write, nothing to wait for and no failure.
func nothingToDo(s provider.Step) bool { return len(s.Writes) == 0 && s.Waiting == "" && s.Err == nil }

// stepOf returns a step with the writes as its one stage.
func stepOf(writes ...provider.Write) provider.Step {
	return provider.Step{Writes: driverkit.Together(writes...)}
}

// busy reports whether the pool's status shows a running operation. Some short
// operations do not show there, and GKE then refuses a write because the cluster is busy.
func (v *poolView) busy() bool {
	return !slices.Contains([]string{statusRunning, statusDegraded, statusError}, v.pool.Status)
}

// awaitOperation puts off a step until the operation on the pool has ended.
func (v *poolView) awaitOperation(ctx context.Context, next provider.Step) (provider.Step, error) {
	step := provider.Step{Changes: next.Changes, Replaces: next.Replaces && next.Err == nil, Accepted: next.Accepted}
	if step.Accepted && isShortage(v.failure) {
		step.Err = withPoolStatus(v.pool.Status, v.failure)
		return step, nil
	}
	ops, err := v.driver.operations.onPool(ctx, v.name)
	for _, op := range ops {
		switch {
		case ended(op):
		case step.Accepted && op.OperationType != "AUTO_REPAIR_NODES":
			step.Await = append(step.Await, v.driver.follow(op, v.name))
		default:
			step.Await = append(step.Await, v.driver.operations.awaitIgnoringFailure(op))
		}
	}
	if len(step.Await) == 0 {
		step.Waiting = "the pool to leave " + v.pool.Status
	}
	return step, err
}

// delete deletes the pool, once no operation is running on it.
func (v *poolView) delete(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	if !v.busy() {
		return stepOf(v.deletion(true)), nil
	}
	underWay := goal.Spec == nil && v.pool.Status == statusStopping
	v = new(*v)
	v.failure = nil // Nodes that could not be made no longer matter.
	return v.awaitOperation(ctx, provider.Step{Accepted: underWay})
}

func (v *poolView) deletion(commits bool) provider.Write {
	w := poolWrite(v.driver, v.name, fmt.Sprintf("delete node pool %q", v.name), v.driver.api.Delete(v.driver.path(v.name)))
	w.Commits = commits
	w.Removes = v.machines(v.have.Zones)
	w.Detaches = true
	return w
}

// acceptedStep is the step for a pool that matches its goal and runs no operation. It
// waits for the nodes, reports the pool's failure, or resumes a failed upgrade.
func (v *poolView) acceptedStep(ctx context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	step := v.awaitNodes(v.groups)
	if goal.Spec != nil && v.have.autoscaled() {
		// The autoscaler adds the nodes, which with flex-start may take days, so don't wait for them.
		step = provider.Step{}
	}
	step.Accepted = true
	if v.recovering() {
		step.Waiting = v.awaitNodes(v.groups).Waiting
	} else if v.pool.Status != statusRunning {
		step.Waiting = ""
		step.Err = v.observed.Status.Error
	}
	if goal.Resize != nil || len(goal.Replace) > 0 || !v.hasOutdatedMembers() {
		return step, nil
	}
	return v.resumeUpgrade(ctx, step)
}

// recovering reports that the pool still shows a shortage that its nodes no longer have.
func (v *poolView) recovering() bool {
	return isShortage(v.observed.Status.Error) && v.failure == nil && v.awaitNodes(v.groups).Waiting != ""
}

// resumeUpgrade restarts an upgrade that failed, which leaves the pool with its new
// settings and its old nodes. Outdated nodes alone prove nothing: GKE may be
// waiting for a maintenance window, or someone may have cancelled the upgrade.
func (v *poolView) resumeUpgrade(ctx context.Context, step provider.Step) (provider.Step, error) {
	ops, err := v.driver.operations.onPool(ctx, v.name)
	if err != nil {
		return step, err
	}
	failed := latestFailedUpgrades(ops)
	switch {
	case len(failed) == 0 && v.pool.Status == statusRunning:
		return step, nil
	case len(failed) > 0 && time.Since(gcp.Time(failed[0].EndTime)) < resumeDelay(len(failed)):
		step.Waiting = ""
		step.Err = outcome(failed[0])
		return step, nil
	}

	step = stepOf(v.update("resume the upgrade of", &container.UpdateNodePoolRequest{NodeVersion: v.pool.Version, ImageType: v.pool.Config.ImageType}))
	step.Accepted = true
	return step, nil
}

// latestFailedUpgrades returns the upgrades that have failed since the last one
// that did not. Both ops and the result are newest first.
func latestFailedUpgrades(ops []*container.Operation) (failed []*container.Operation) {
	for _, op := range ops {
		if op.OperationType != "UPGRADE_NODES" {
			continue
		}
		if !ended(op) || outcome(op) == nil || cancelled(op) {
			break
		}
		failed = append(failed, op)
	}
	return failed
}

// resumeDelay is the pause after one or more upgrades have failed in a row.
func resumeDelay(failures int) time.Duration {
	return min(firstResumeDelay<<min(failures-1, 8), maxResumeDelay)
}

// awaitNodes waits until the groups have the nodes that they should, and no others.
func (v *poolView) awaitNodes(groups []*instanceGroup) provider.Step {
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
