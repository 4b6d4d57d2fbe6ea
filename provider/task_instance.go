package provider

import (
	"context"
	"errors"
	"slices"
	"time"
)

// instanceGoal is a call's goal for a lone instance.
type instanceGoal struct {
	InstanceGoal
	// retry is true if the instance never ran, and its back-off has passed.
	retry bool
	// bootstrap is the spec's, which drivers do not see.
	bootstrap string
}

// instanceTask finds one call's instance, by name or by provider ID.
type instanceTask struct {
	plainTask
	job       *job[Instance, instanceGoal]
	instances *InstanceClient
	wanted    InstanceGoal
	// last is the instance as the call last saw it.
	last *Instance
	// first is a view that was read by ID, at firstAt, to learn the name of the lock.
	first   *instanceView
	firstAt time.Time
}

// newInstanceTask returns a task and its job, for an instance of that name. With
// a provider ID, the task reads only that one of the name's instances.
func (n *InstanceClient) newInstanceTask(c *call, o order, providerID string, goal InstanceGoal) *instanceTask {
	goal.Marks = c.marks()
	o.key = digest(goal) + providerID
	s := scope{adopt: c.adopt && o.intent == toEnsure, anyone: o.intent == toAnnotate, providerID: providerID}
	t := &instanceTask{instances: n, wanted: goal}
	t.job = newJob(c, &n.memories, o, s, t)
	return t
}

// newInstanceTaskByID first reads the instance, since it has one lock whether a call gives its name or its ID.
func (n *InstanceClient) newInstanceTaskByID(ctx context.Context, c *call, o order, providerID string, goal InstanceGoal) (*instanceTask, error) {
	began := time.Now()
	first, err := read(ctx, c, func(ctx context.Context) (*instanceView, error) { return n.viewByID(ctx, providerID) })
	if err != nil {
		return nil, err
	}
	o.name = providerID
	if first.current != nil {
		o.name = first.current.Spec.Name
	}
	t := n.newInstanceTask(c, o, providerID, goal)
	t.first = first
	t.firstAt = began
	return t, nil
}

func (n *InstanceClient) viewByID(ctx context.Context, providerID string) (*instanceView, error) {
	found, err := n.driver.Get(ctx, GetRequest{ProviderID: providerID})
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	v := &instanceView{instances: n, current: found}
	if found == nil && n.known.awaitedID(providerID) {
		v.awaited = providerID
	}
	return v, nil
}

func (t *instanceTask) Read(ctx context.Context) (View[Instance, instanceGoal], error) {
	first := t.first
	t.first = nil
	switch id := t.job.views.scope.providerID; {
	case first != nil && t.job.memory.views.changedAt.Before(t.firstAt):
		return first, nil
	case id != "":
		return t.instances.viewByID(ctx, id)
	}
	return t.readByName(ctx)
}

func (t *instanceTask) readByName(ctx context.Context) (*instanceView, error) {
	n := t.instances
	s := t.job.views.scope
	owner := n.client.Owner()
	everyones := s.anyone || n.client.capabilities.Instances.UniqueNames
	found, err := n.namesakes(ctx, t.job.name, everyones || s.adopt)
	if err != nil {
		return nil, err
	}
	if ours := ownedBy(found, owner); len(ours) > 0 {
		return &instanceView{instances: n, current: &ours[0], twins: ours[1:]}, nil
	}

	if !everyones {
		found = slices.DeleteFunc(found, func(in Instance) bool { return !s.adopt || in.Owner != "" })
	}
	v := &instanceView{instances: n}
	if len(found) > 0 {
		v.current, err = pick(found, owner)
		return v, err
	}
	if n.known.awaited(t.job.name) {
		v.awaited = t.job.name
		return v, nil
	}
	v.current, err = n.confirmAbsence(ctx, t.job.name)
	oursOnly := !everyones && !s.adopt
	if oursOnly && v.current != nil && v.current.Owner != owner {
		v.current = nil // Another owner's namesake, which the client once used as a backend.
	}
	return v, err
}

func (t *instanceTask) BuildGoal(_ context.Context, current *Instance) (instanceGoal, error) {
	goal := instanceGoal{InstanceGoal: t.wanted}
	if goal.Spec != nil {
		goal.Spec = new(*goal.Spec)
		goal.bootstrap = goal.Spec.Bootstrap
		goal.Spec.Bootstrap = ""
	}
	byID := t.job.views.scope.providerID != ""
	if !byID {
		goal.Name = t.job.name
	}
	if current != nil {
		t.last = current
		goal.retry = t.shouldRetry(current)
	}
	if current != nil && !byID {
		t.instances.known.saw(current)
	}
	if byID && t.last != nil {
		goal.Name = t.last.Spec.Name
	}
	return goal, nil
}

// shouldRetry reports that the instance failed to start before this work began. The work's own failure must be reported.
func (t *instanceTask) shouldRetry(in *Instance) bool {
	w := t.job.work
	// The cloud's clock may be ahead of ours, which must not put off the retry.
	age := time.Since(latest(in.Status.CreatedAt, in.Status.FailedAt)).Abs()
	if in.Status.NeverRan && !w.progress.started && age >= exhaustedPause {
		w.retriedInstance = in.Status.ID
	}
	return in.Status.ID == w.retriedInstance
}
