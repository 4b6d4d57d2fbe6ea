package provider

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// syncWhileStartingEvery is how often load balancers take in new members while others are still starting.
	syncWhileStartingEvery = time.Minute
	// syncDuringOperationsEvery is how often they do while one of the cloud's operations changes the group.
	syncDuringOperationsEvery = 10 * time.Second
)

// groupTask is what a job on a node group does beyond the driver's steps: it
// asks the hooks, and keeps the group's load balancers in step.
type groupTask struct {
	plainTask
	job    *job[NodeGroup, NodeGroupGoal]
	wanted NodeGroupGoal

	followers followers

	// readyErr is why this pass does not know which members are ready.
	readyErr error
	// blockedAt is when a pass found that the group can do nothing until its load balancers are in step, or zero.
	blockedAt time.Time
	// noHealthChecks is true once the call has found that none of the group's load balancers reports health.
	noHealthChecks bool
	// checkedChoices is true once the spec's choices have been found to go together.
	checkedChoices bool
}

// newGroupTask returns a task and its job. The job's key comes from the goal.
func (n *NodeGroupClient) newGroupTask(c *call, o order, goal NodeGroupGoal) *groupTask {
	goal.Marks = c.marks()
	o.name = c.Resource.Name
	o.key = digest(goal)
	goal.AcceptOnly = c.untilAccepted
	goal.Bootstraps = n.client.options.Bootstrap

	t := &groupTask{wanted: goal, followers: followers{parent: c, group: o.name}}
	t.job = newJob(c, &n.memories, o, scope{adopt: c.adopt && o.intent == toEnsure}, t)
	return t
}

// Meanwhile keeps the load balancers in step while the cloud changes the members, as in a roll of its own.
func (t *groupTask) Meanwhile(ctx context.Context) {
	s := &t.job.memory.balancers
	// A list from before this work began would miss a load balancer that has named the group since.
	listed := time.Since(s.listedAt) < trustBalancersFor && s.listedAt.After(t.job.work.progress.began)
	hasNone := listed && len(s.listed) == 0
	follows := t.job.call.client.capabilities.LoadBalancers.Has(FieldBackendNodeGroups)
	serves := !t.wanted.Delete && t.job.current != nil && len(runningMembers(t.job.current)) > 0
	if !serves || !follows || hasNone {
		return
	}
	recent := time.Since(latest(t.job.work.progress.wroteAt, s.checkedAt)) < syncDuringOperationsEvery
	if recent && s.state != syncUnderWay {
		return
	}
	s.checkedAt = time.Now()
	t.followers.beginPass(t.job.work.progress.began)
	// The pass that follows the operation reports any failure.
	if !listed && (s.relist(ctx, &t.followers) != nil || len(s.listed) == 0) {
		return
	}
	view, err := t.Read(newRound(ctx))
	if err == nil && view.Observed() != nil {
		_ = s.sync(ctx, &t.followers, view.Observed(), forGrowth)
	}
}

// BeforeRead spares the reading of a group that only waits for its load
// balancers, for as long as they have nothing to write.
func (t *groupTask) BeforeRead(ctx context.Context) error {
	t.followers.beginPass(t.job.work.progress.began)
	if time.Since(t.blockedAt) < relistBalancersAfter && t.job.views.lastIsCurrent() {
		if err := t.job.memory.balancers.poll(ctx, &t.followers); err != nil {
			return err
		}
	}
	t.blockedAt = time.Time{}
	return nil
}

func (t *groupTask) Read(ctx context.Context) (NodeGroupView, error) {
	client := t.job.call.client
	request := ReadRequest{Owner: client.Owner(), Name: t.job.name, IncludeUnowned: t.job.views.scope.adopt, ToDelete: t.wanted.Delete}
	return readToChange(ctx, client.NodeGroups.driver, client.capabilities.NodeGroups, request)
}

func (t *groupTask) BuildGoal(ctx context.Context, current *NodeGroup) (NodeGroupGoal, error) {
	goal := t.wanted
	goal.DryRun = t.job.dryRun
	t.readyErr = nil
	if err := t.checkChoices(ctx, current); err != nil {
		return goal, err
	}
	progress := &t.job.work.progress
	if goal.Spec != nil {
		progress.deadline = time.Duration(goal.Spec.Rollout.ProgressDeadline)
	}
	if current == nil {
		return goal, nil
	}

	t.job.call.stored.Store(new(current.Spec.Template.UserData))
	if goal.Spec == nil {
		progress.deadline = time.Duration(current.Spec.Rollout.ProgressDeadline)
	}
	if goal.Resize != nil && t.job.stage != callAccepted {
		if err := checkResize(current, *goal.Resize, t.job.call.client.capabilities.MaxGroupSize); err != nil {
			return goal, err
		}
	}
	if !t.tendsMembers() {
		return goal, nil
	}
	goal.Health = t.askHealthy(ctx, current)
	if slices.ContainsFunc(current.Status.Members, func(m Member) bool { return m.Replacing && !m.Leaving }) {
		// A failure here must not keep the goal from being stored: that may be the way out.
		goal.Ready, t.readyErr = t.readyMembers(ctx, current)
	}
	return goal, nil
}

// tendsMembers reports that the call carries on a roll or a repair, and so asks the hooks.
func (t *groupTask) tendsMembers() bool {
	onlyRemoves := t.wanted.Delete || t.wanted.Remove != nil
	return !t.job.dryRun && !t.wanted.AcceptOnly && !onlyRemoves
}

// checkChoices refuses a new fallback whose machine types cannot all run the same workloads.
func (t *groupTask) checkChoices(ctx context.Context, current *NodeGroup) error {
	spec := t.wanted.Spec
	if t.checkedChoices || spec == nil || spec.Fallback == nil {
		return nil
	}
	if current == nil || digest(current.Spec.Choices()) != digest(spec.Choices()) {
		if err := t.job.call.client.checkArchitectures(ctx, *spec); err != nil {
			return err
		}
	}
	t.checkedChoices = true
	return nil
}

func runningMembers(group *NodeGroup) []*Member {
	running := make([]*Member, 0, len(group.Status.Members))
	for i := range group.Status.Members {
		if m := &group.Status.Members[i]; m.State == StateRunning && !m.Leaving {
			running = append(running, m)
		}
	}
	return running
}

// readyMembers returns the IDs of the running members that pass the Ready hook, have joined
// the load balancers, and are healthy there. With them it can return why another is not ready.
func (t *groupTask) readyMembers(ctx context.Context, group *NodeGroup) (map[string]bool, error) {
	running := runningMembers(group)
	answers := t.job.call.ask(ctx, "Ready", t.job.call.client.options.Ready, t.job.name, running)
	if err := t.syncBalancers(ctx, forGrowth); err != nil {
		return nil, err
	}
	verdict, err := t.judgeHealth(ctx, running)
	if err != nil {
		return nil, err
	}
	warming := t.job.memory.balancers.found.warming
	ready := make(map[string]bool, len(running))
	for i, m := range running {
		if answers.passed[i] && !verdict.unproven[m.ProviderID] && !warming.has(m.ProviderID) {
			ready[m.ID] = true
		}
	}
	return ready, cmp.Or(answers.failure.orNil(), warming.awaited(), verdict.awaited.orNil())
}

// Gate lets a machine be deleted only after it has passed BeforeRemove, left its load balancers, and drained.
func (t *groupTask) Gate(ctx context.Context, step Step, stage []Write) ([]Write, error) {
	free, removals := splitRemovals(stage)
	if len(removals) == 0 {
		return free, nil
	}
	removals, held := t.job.call.passBeforeRemove(ctx, t.job.name, removals)

	group := t.job.current
	alreadyGoing := group == nil || group.Status.State == StateDeleting
	groupGoes := alreadyGoing || t.wanted.Delete || step.Replaces
	balancers := &t.job.memory.balancers
	if !balancers.release(&t.followers, removals, groupGoes) {
		return append(free, removals...), held
	}
	if err := t.syncBalancers(ctx, forRemoval); err != nil {
		return free, err
	}
	removals, draining := balancers.drained(removals)
	return append(free, removals...), cmp.Or(draining, held)
}

// Finish has the load balancers take in the members that run.
func (t *groupTask) Finish(ctx context.Context, step Step) error {
	group := t.job.current
	balancers := &t.job.memory.balancers
	if group == nil || t.wanted.Delete {
		return nil
	}
	if !step.hasWrites() {
		balancers.pruneReleased(group)
	}
	if t.readyErr != nil {
		return t.readyErr
	}

	busy := step.Waiting != "" && step.Err == nil
	lastSync := latest(t.job.work.progress.began, balancers.inStepAt)
	if busy && !onlyShrinks(group) && time.Since(lastSync) < syncWhileStartingEvery {
		return nil // One change for many members costs less than one for each.
	}
	wasBlocked := !t.blockedAt.IsZero()
	err := t.syncBalancers(ctx, forGrowth)
	if !wasBlocked && !step.reached() {
		// syncBalancers may have set blockedAt, under which BeforeRead does not read the
		// group. That is right only if nothing but the load balancers is awaited.
		t.blockedAt = time.Time{}
	}
	return cmp.Or(err, balancers.found.warming.awaited())
}

// onlyShrinks reports that members are leaving, which can take long, and that none is starting.
func onlyShrinks(group *NodeGroup) bool {
	leaving := false
	for _, m := range group.Status.Members {
		switch {
		case m.Leaving:
			leaving = true
		case m.State == StateUnborn || m.State == StatePending:
			return false
		}
	}
	return leaving
}

// syncBalancers is ErrInProgress until the group's load balancers are in step with its members.
func (t *groupTask) syncBalancers(ctx context.Context, purpose syncPurpose) error {
	err := t.job.memory.balancers.sync(ctx, &t.followers, t.job.current, purpose)
	if isInProgress(err) {
		t.blockedAt = time.Now()
	}
	return err
}

// plan also says whether a group that needs nothing has load balancers that do.
func (t *groupTask) plan(ctx context.Context) (*Plan[NodeGroup], error) {
	plan, err := t.job.plan(ctx, Diff(NodeGroupSpec{Name: t.job.name}, *t.wanted.Spec))
	if plan != nil {
		countWholeGroup(plan, *t.wanted.Spec)
	}
	if err != nil || plan.Current == nil {
		return plan, err
	}
	for _, m := range plan.Current.Status.Members {
		stays := !m.Replacing && !m.Leaving && t.wanted.Spec.Repair == nil
		if m.State == StateStopped && stays {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("member %q is stopped, and stays so: start it or replace it", m.Name))
		}
	}
	if plan.Action != ActionNone {
		return plan, nil
	}
	behind, err := read(ctx, t.job.call, func(ctx context.Context) (*Ref, error) { return t.followers.firstOutOfStep(ctx, t.job.current) })
	if behind != nil {
		plan.Action = ActionUpdate
		plan.Pending = inProgress("%v (its backends)", *behind).Message
	}
	return plan, err
}

// countWholeGroup fills in the members of a plan that creates or replaces the group itself.
func countWholeGroup(plan *Plan[NodeGroup], spec NodeGroupSpec) {
	var have, want int
	switch {
	case plan.Action == ActionReplace && plan.Current != nil:
		have = len(plan.Current.Status.Members)
		want = plan.Current.Status.TargetSize
	case plan.Action != ActionCreate:
		return
	case spec.Bounds != nil:
		want = spec.Bounds.Min
	}
	want = *cmp.Or(spec.Size, &want)
	both := min(have, want)
	plan.Members = MemberChanges{Of: have, Creates: want - both, Replaces: both, Deletes: have - both, AtOnce: both}
}
