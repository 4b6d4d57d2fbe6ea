package groups

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/parallel"
	"github.com/muster/muster/provider"
)

const (
	// askingTime bounds how long one pass asks the driver about members. The
	// others wait for the next, so that a call with a short deadline still writes.
	askingTime = 10 * time.Second
	// maxAskingFailures is how many members' reads may fail in one pass before no more are asked about.
	maxAskingFailures = 32
)

// stepBuilder turns a draft into one step: the record first, then the instances' own steps side by side.
type stepBuilder struct {
	view  *view
	draft *draft
	// acceptOnly is [provider.NodeGroupGoal.AcceptOnly].
	acceptOnly bool
	step       provider.Step
	// bootstrap is the spec's function, if it names one. noBootstrap says that the client lacks it.
	bootstrap   provider.Bootstrap
	noBootstrap error

	stages  [][]provider.Write
	finally []func(context.Context) error
	// waiting counts the members that are waited for, and firstWait is what the first of them waits for.
	waiting   int
	firstWait string
	// summary is for the next Refresh.
	summary stepSummary
	// going counts the members that are being removed, and gone holds those that have been.
	going int
	gone  map[*member]bool
	// failed is the first failure to read about a member, or the first that a member's step shows.
	failed *provider.Error

	// creations are the creates among the writes. mu guards them, and the draft, while the writes run.
	creations []*creation
	mu        lock
}

// lock is a mutex that may be held across a request or a pause. Waiting for a
// [sync.Mutex] would stop the clock in a test that runs in virtual time.
type lock chan struct{}

func (l lock) Lock()   { l <- struct{}{} }
func (l lock) Unlock() { <-l }

func (v *view) newStepBuilder(goal provider.NodeGroupGoal) *stepBuilder {
	b := &stepBuilder{view: v, draft: v.newDraft(goal), gone: map[*member]bool{}, mu: make(lock, 1)}
	b.acceptOnly = goal.AcceptOnly && !goal.Delete && !b.draft.Deleting
	b.summary.checked.except = map[string]bool{}
	return b
}

// need is what a member needs of the instance driver.
type need int

const (
	needCreation need = iota
	// needUpkeep finishes a machine, and puts back the labels that it has lost.
	needUpkeep
	needDeletion
	// needCleanup removes what the machine of a member that has gone left behind.
	needCleanup
)

// memberRequest asks the instance driver for the step that meets one need.
type memberRequest struct {
	need   need
	member *member
	// machine is the member's own, one of its twins, or nil.
	machine *provider.Instance
	// creation is set for needCreation.
	creation *creation

	// asked is false if the pass ran out of time. step is nil if there is nothing to do.
	asked bool
	step  *provider.Step
	err   error
}

// addMemberSteps adds what each of the members needs.
func (b *stepBuilder) addMemberSteps(ctx context.Context, members []*member) {
	var requests []memberRequest
	for _, m := range members {
		requests = b.appendNeeds(requests, m)
	}
	b.collectSteps(ctx, requests)
	b.claim(len(b.creations) > 0)
	// One write will do for all that are going, unless their absence costs requests until then.
	if len(b.gone) > 0 && (b.going == 0 || b.view.confirmedAbsence || b.changed()) {
		b.draft.bury(b.gone)
	}
}

func (b *stepBuilder) appendNeeds(requests []memberRequest, m *member) []memberRequest {
	ask := func(n need, machine *provider.Instance) {
		requests = append(requests, memberRequest{need: n, member: m, machine: machine})
	}
	switch p := m.phase(); {
	case b.mustAwait(m):
		b.await(m)
		return requests
	case (p == phaseUnborn || p == phaseHidden) && b.noBootstrap != nil:
		b.noteFailure(b.noBootstrap)
	case b.draft.awaitsChoice(m):
		b.waitFor("another member to try a choice")
	case p == phaseUnborn || p == phaseHidden:
		ask(needCreation, nil)
	case p == phaseBorn && !m.machineIs(provider.StateFailed) && !b.view.checked.has(m.machine, b.draft.hashes[0]):
		ask(needUpkeep, m.machine)
	case p == phaseLeaving:
		b.going++
		ask(needDeletion, m.machine)
	case p == phaseDiscarding:
		ask(needDeletion, m.machine)
	case m.gone():
		ask(needCleanup, nil)
	}
	for _, twin := range m.twins {
		ask(needDeletion, twin)
	}
	return requests
}

// mustAwait reports that nothing may be done for the member until the cloud, or another process, has got further.
func (b *stepBuilder) mustAwait(m *member) bool {
	v := b.view
	machineless := m.machine == nil && m.ProviderID == "" && m.failure == nil
	switch {
	case m.building:
		return true
	case m.hidden && (b.draft.Deleting || !b.mayResend(m)):
		return true
	case machineless && v.claimedByOther():
		return true
	case machineless && v.confirmClaims && len(v.twinRecords) > 0:
		return true // Another process may take the twin for the record.
	case machineless && (m.Leaving || b.draft.Deleting):
		return v.othersCreatesInDoubt()
	}
	return machineless && b.acceptOnly
}

func (b *stepBuilder) await(m *member) {
	b.summary.checked.except[m.Name] = true
	if m.Leaving || b.draft.Deleting {
		b.going++
	}
	if m.hidden && b.view.unread != nil && !b.view.mayAppear(m) {
		b.noteFailure(b.view.unread)
		return
	}
	b.waitFor("the cloud to show member " + m.Name)
}

func (b *stepBuilder) waitFor(what string) {
	b.waiting++
	b.firstWait = cmp.Or(b.firstWait, what)
}

// noteFailure keeps a failure that concerns one member from stopping the others.
func (b *stepBuilder) noteFailure(err error) {
	e := provider.AsError(err)
	if e.Code == provider.ErrNotFound {
		e.Code = provider.ErrUnavailable // A part went missing while it was being read, not the group.
	}
	b.failed = cmp.Or(b.failed, e)
}

// collectSteps sends the requests to the driver, several at a time since each may cost a read, and adds the steps.
func (b *stepBuilder) collectSteps(ctx context.Context, requests []memberRequest) {
	var failures atomic.Int32
	deadline := time.Now().Add(askingTime)
	parallel.Each(len(requests), parallelReads, func(i int) {
		if failures.Load() >= maxAskingFailures || time.Now().After(deadline) {
			return
		}
		r := &requests[i]
		step, err := b.instanceStep(ctx, r)
		r.asked = true
		r.err = err
		switch {
		case err == nil && !idle(step):
			r.step = new(step)
		case err != nil && !isPermanent(provider.AsError(err)):
			failures.Add(1)
		}
	})
	for i := range requests {
		b.add(ctx, &requests[i])
	}
}

func idle(step provider.Step) bool {
	for _, stage := range step.Writes {
		if len(stage) > 0 {
			return false
		}
	}
	return step.Waiting == "" && len(step.Await) == 0 && step.Err == nil && step.Finally == nil
}

func (b *stepBuilder) instanceStep(ctx context.Context, r *memberRequest) (provider.Step, error) {
	instances := b.view.instances
	switch r.need {
	case needCreation:
		r.creation = &creation{member: r.member}
		choice := b.draft.choiceOf(r.member)
		goal := b.creationGoal(r.member.entry, choice)
		goal.Created = r.creation.answered
		return b.bootstrap.Create(ctx, instances, goal, b.draft.choices[choice])
	case needUpkeep:
		return instances.Next(ctx, b.upkeepGoal(r.member))
	}
	goal := b.goalFor(r.member.Name, r.machine)
	goal.Delete = true
	return instances.Next(ctx, goal)
}

// add puts the answer to a request into the step.
func (b *stepBuilder) add(ctx context.Context, r *memberRequest) {
	m := r.member
	unfinished := true
	switch {
	case !r.asked && b.failed == nil:
		b.waitFor("the other members to be looked at")
	case !r.asked:
	case r.err != nil && r.need == needCreation && ctx.Err() == nil && isPermanent(provider.AsError(r.err)):
		// An image that has since been deleted must not keep the group from shrinking.
		b.draft.fail(m, provider.AsError(r.err))
	case r.err != nil:
		b.noteFailure(r.err)
	case r.step == nil:
		unfinished = false
	default:
		unfinished = b.addStep(r)
	}

	if unfinished {
		b.summary.checked.except[m.Name] = true
	}
	if r.need != needCleanup {
		return
	}
	if unfinished {
		b.going++
	} else {
		b.gone[m] = true
	}
}

func (b *stepBuilder) addStep(r *memberRequest) (busy bool) {
	b.annotate(r)
	switch r.need {
	case needCreation:
		b.trackCreation(r.creation, *r.step)
		// One refusal stands for the whole zone, or for that choice in it.
		return b.merge(*r.step, "zone "+r.member.Zone+" "+r.member.Choice)
	case needDeletion:
		b.trackDeletion(r.member, r.machine, *r.step)
	case needUpkeep:
		if r.step.Waiting != "" && r.member.machineIs(provider.StateRunning) {
			b.summary.awaitsParts = true
		}
	}
	return b.merge(*r.step, "member "+r.member.Name)
}

// annotate has the summaries of a member's writes tell its tries under a fallback apart.
func (b *stepBuilder) annotate(r *memberRequest) {
	var note string
	switch m := r.member; {
	case r.need == needCreation && m.Choice != "":
		note = " as " + b.draft.describeOffering(m.offering())
	case b.draft.Spec.Fallback != nil && m.Discard:
		note = fmt.Sprintf(" after try %d", m.Attempt.Number+1)
	default:
		return
	}
	for _, stage := range r.step.Writes {
		for i := range stage {
			stage[i].Summary += note
		}
	}
}

func (b *stepBuilder) marks() provider.Marks {
	return provider.Marks{Owner: b.view.owner, Set: b.draft.Set}
}

func (b *stepBuilder) goalFor(name string, current *provider.Instance) provider.InstanceGoal {
	goal := provider.InstanceGoal{
		Marks: b.marks(), Name: name, Current: current,
		Membership: provider.Membership{NodeGroup: b.view.name, TemplateHash: b.draft.hashes[0]},
	}
	if current != nil {
		goal.Name = current.Spec.Name
		goal.Membership = current.Status.Membership
	}
	return goal
}

func (b *stepBuilder) upkeepGoal(m *member) provider.InstanceGoal {
	in := m.machine
	goal := b.goalFor(m.Name, in)
	if !slices.Contains(b.draft.hashes, in.Status.Membership.TemplateHash) || in.Status.State == provider.StatePending {
		return goal
	}
	labels := b.draft.Spec.Template.Labels
	for key, want := range labels {
		if got, ok := in.Status.Labels[key]; !ok || got != want {
			goal.Spec = in.Spec.DeepCopy()
			goal.Spec.Template.Labels = maps.Clone(labels)
			break
		}
	}
	return goal
}

// merge puts an instance's step beside the others, and reports whether there is anything to it.
func (b *stepBuilder) merge(step provider.Step, partition string) (busy bool) {
	n := 0
	for _, stage := range step.Writes {
		if len(stage) == 0 {
			continue
		}
		if n == len(b.stages) {
			b.stages = append(b.stages, nil)
		}
		for _, write := range stage {
			b.stages[n] = append(b.stages[n], b.ownWrite(write, partition))
		}
		n++
	}
	if step.Finally != nil {
		b.finally = append(b.finally, step.Finally)
	}
	b.step.Await = append(b.step.Await, step.Await...)
	b.failed = cmp.Or(b.failed, provider.AsError(step.Err))
	waits := step.Waiting != "" || len(step.Await) > 0
	if waits {
		b.waitFor(step.Waiting)
	}
	return n > 0 || waits || step.Err != nil
}

// ownWrite makes an instance's write the group's.
func (b *stepBuilder) ownWrite(write provider.Write, partition string) provider.Write {
	do := write.Do
	write.Commits = false // Only the record makes a group's goal durable.
	write.Partition = partition
	write.Do = func(ctx context.Context) (provider.Operation, error) {
		b.view.onlyStoredGoal.Store(false)
		return do(ctx)
	}
	return write
}
