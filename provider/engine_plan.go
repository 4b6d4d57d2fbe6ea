package provider

import "context"

// plan is a dry run: one read and one comparison, without the lock or the
// client's memory. creation lists the fields of a new resource.
func (j *job[R, G]) plan(ctx context.Context, creation []FieldChange) (*Plan[R], error) {
	j.dryRun = true
	j.use(newResourceMemory[R, G]())
	j.work = j.memory.workToward(j.key)
	step, err := read(ctx, j.call, func(ctx context.Context) (Step, error) {
		view, err := present(j.task.Read(ctx))
		if err != nil {
			return Step{}, err
		}
		if e := j.admit(view); e != nil {
			return Step{}, e
		}
		step, err := j.compare(ctx, view)
		if e := AsError(step.Err); err == nil && e != nil && e.Code.temporary() {
			return step, e // The step rests on a read that failed.
		}
		return step, err
	})
	if err != nil {
		return nil, err
	}

	change := describeStep(step)
	change.Ref = j.call.Resource
	change.Pending = j.call.redact(change.Pending)
	if j.current == nil {
		change.Action = ActionCreate
		change.Fields = creation
	}
	return &Plan[R]{Change: change, Current: export(j.current)}, j.standing().permit(step).orNil()
}

// describeStep says what a step would do to a resource that exists.
func describeStep(step Step) Change {
	step = step.withoutBookkeeping()
	change := Change{Action: ActionUpdate, Fields: step.Changes, Members: step.Members, Warnings: step.Warnings}
	switch {
	case step.Replaces:
		change.Action = ActionReplace
	case step.reached():
		return Change{Action: ActionNone, Warnings: step.Warnings}
	}
	for _, stage := range step.Writes {
		for _, w := range stage {
			change.Writes = append(change.Writes, w.Summary)
		}
	}
	if step.Err != nil {
		change.Pending = AsError(step.Err).Error()
	} else if !step.hasWrites() && step.Waiting != "" {
		change.Pending = waitingFor + step.Waiting
	}
	return change
}
