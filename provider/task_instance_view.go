package provider

import (
	"cmp"
	"context"
	"fmt"
)

// instanceView gives a lone instance what an InstanceDriver leaves to its
// callers: twins, failures, replacement, and creates that reads do not show yet.
type instanceView struct {
	instances *InstanceClient
	current   *Instance
	twins     []Instance
	// awaited is the instance's name or ID, if the client has just created it and reads do not show it.
	awaited string
}

func (v *instanceView) Observed() *Instance { return v.current }

func (v *instanceView) Next(ctx context.Context, goal instanceGoal) (Step, error) {
	goal.Current = v.current
	if v.current != nil {
		goal.Membership = v.current.Status.Membership
	}
	switch group := goal.Membership.NodeGroup; {
	case v.awaited != "":
		return Step{Accepted: !goal.Delete, Waiting: cloudToShow(v.awaited)}, nil
	case goal.Name == "":
		// Deleting by ID what had already gone.
		return Step{Accepted: true}, nil
	case group != "" && goal.Delete:
		return Step{}, Errorf(ErrInUse, "it is a member of node group %q: use RemoveMembers", group)
	case group != "" && goal.Spec != nil:
		return Step{}, Errorf(ErrConflict, "a member of node group %q has that name", group)
	}

	step, err := v.next(ctx, goal)
	removesTwins := goal.Spec != nil || goal.Delete
	if err != nil || len(v.twins) == 0 || !removesTwins {
		return step, err
	}
	twin, err := v.instances.removal(ctx, goal.Marks, &v.twins[0])
	twin.Accepted = step.Accepted
	twin.Changes = step.Changes
	twin.Replaces = step.Replaces
	return twin, err
}

func (v *instanceView) next(ctx context.Context, goal instanceGoal) (Step, error) {
	switch {
	case v.current == nil:
		return v.nextWithoutInstance(ctx, goal)
	case goal.Delete:
		return v.instances.deletion(ctx, goal.InstanceGoal)
	case goal.Spec != nil:
		return v.ensure(ctx, goal)
	case v.current.Status.State == StateDeleting:
		return Step{}, Errorf(ErrConflict, "it is being deleted")
	case v.current.Status.State == StateFailed:
		return Step{Err: v.failure()}, nil
	}
	return v.instances.driver.Next(ctx, goal.InstanceGoal)
}

func (v *instanceView) nextWithoutInstance(ctx context.Context, goal instanceGoal) (Step, error) {
	n := v.instances
	switch {
	case !goal.Delete:
		return n.create(ctx, goal)
	case n.known.inDoubt(goal.Name):
		return Step{Waiting: cloudToShow(goal.Name)}, nil
	}
	return n.driver.Next(ctx, goal.InstanceGoal)
}

func cloudToShow(instance string) string {
	return fmt.Sprintf("the cloud to show instance %q", instance)
}

func (v *instanceView) failure() *Error {
	return cmp.Or(v.current.Status.Error, Errorf(ErrFailed, "the cloud reports no cause"))
}

// ensure is the step toward a spec for an instance that exists.
func (v *instanceView) ensure(ctx context.Context, goal instanceGoal) (Step, error) {
	in := v.current
	if in.Status.State == StateDeleting {
		return v.makeWay(ctx, goal)
	}
	step, err := v.instances.driver.Next(ctx, goal.forComparing())
	failed := in.Status.State == StateFailed
	switch {
	case err != nil:
		return Step{}, err
	case !step.Replaces && !failed:
		return step, nil
	case !step.Replaces && !goal.retry:
		return Step{Accepted: true, Err: v.failure()}, nil
	case in.Owner == "":
		return Step{}, Errorf(ErrNotOwned, "it has no owner, and can be adopted only as it is")
	}

	replacement, err := v.makeWay(ctx, goal)
	replacement.Changes = step.Changes
	replacement.Replaces = step.Replaces && !in.Status.NeverRan
	if in.Status.HasUserData && goal.Spec.Template.UserData == "" && goal.bootstrap == "" {
		// The spec may be an observed one, which never has the user data.
		replacement.Changes = append(replacement.Changes, FieldChange{Field: string(FieldUserData), From: redacted})
		replacement.Replaces = true
	}
	return replacement, err
}

// forComparing leaves out user data that only went into making the machine's own.
func (g instanceGoal) forComparing() InstanceGoal {
	if g.bootstrap != "" {
		g.Spec = new(*g.Spec)
		g.Spec.Template.UserData = ""
	}
	return g.InstanceGoal
}

// makeWay deletes the instance, but only for a successor that the cloud can make.
func (v *instanceView) makeWay(ctx context.Context, goal instanceGoal) (Step, error) {
	goal.Current = nil
	if _, err := v.instances.create(ctx, goal); err != nil {
		return Step{}, err
	}
	return v.instances.removal(ctx, goal.Marks, v.current)
}

// deletion is the driver's step for deleting an instance, whose absence then needs no confirming.
func (n *InstanceClient) deletion(ctx context.Context, goal InstanceGoal) (Step, error) {
	step, err := n.driver.Next(ctx, goal)
	step.afterCommits(func(_ context.Context, operation Operation, err error) Operation {
		if err == nil {
			n.known.noteGone(goal.Current)
		}
		return operation
	})
	return step, err
}

// removal is the deletion of an instance on the way to some other goal.
func (n *InstanceClient) removal(ctx context.Context, marks Marks, in *Instance) (Step, error) {
	step, err := n.deletion(ctx, InstanceGoal{
		Marks: marks, Name: in.Spec.Name, Membership: in.Status.Membership, Current: in, Delete: true,
	})
	step.Accepted = false
	for _, stage := range step.Writes {
		for i := range stage {
			stage[i].Commits = false
		}
	}
	return step, err
}
