package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/parallel"
)

// parallelHooks is how many members a hook is asked about at once.
const parallelHooks = 16

// hookAnswers is what a hook said about a list of members.
type hookAnswers struct {
	// passed is by position in the list.
	passed []bool
	// failure is the first error, and waiting sums up the answers of "ask again".
	failure, waiting *Error
}

// ask puts a question about each member to a hook. A nil hook passes them all.
func (c *call) ask(ctx context.Context, name string, hook Hook, group string, members []*Member) hookAnswers {
	errs := make([]error, len(members))
	if hook != nil {
		parallel.Each(len(members), parallelHooks, func(i int) { errs[i] = c.askOne(ctx, hook, group, members[i]) })
	}

	answers := hookAnswers{passed: make([]bool, len(members))}
	var undecided []int
	for i, err := range errs {
		switch {
		case err == nil:
			answers.passed[i] = true
		case errors.Is(err, ErrInProgress):
			undecided = append(undecided, i)
		case answers.failure == nil:
			answers.failure = hookFailure(err).during(fmt.Sprintf("%s of member %q", name, members[i].Name))
		}
	}
	if len(undecided) > 0 {
		first := undecided[0]
		why := AsError(errs[first]).Message
		if why != "" {
			why = " (" + why + ")"
		}
		answers.waiting = inProgress("%s of member %q%s%s", name, members[first].Name, why, andMore(len(undecided)-1))
	}
	return answers
}

func (c *call) askOne(ctx context.Context, hook Hook, group string, m *Member) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := context.Canceled // It stays so if the hook panics, which cancels the call.
	c.guard(func() { err = hook(ctx, group, *m.DeepCopy()) })
	if AsError(err) == nil {
		return nil // Also for a nil *Error, as from "return AsError(err)".
	}
	return err
}

func hookFailure(err error) *Error {
	e := AsError(err)
	if e.Code == ErrNotFound {
		e.Code = ErrFailed // Whatever is missing, it is not the group.
	} else if e.Err == nil {
		e.Err = err
	}
	return e
}

// askHealthy returns what the Healthy hook says of a group's running members, or nil if it is not to be asked.
func (t *groupTask) askHealthy(ctx context.Context, group *NodeGroup) map[string]Health {
	c := t.job.call
	hook := c.client.options.Healthy
	if hook == nil || cmp.Or(t.wanted.Spec, &group.Spec).Repair == nil {
		return nil
	}
	running := runningMembers(group)
	errs := make([]*Error, len(running))
	parallel.Each(len(running), parallelHooks, func(i int) { errs[i] = AsError(c.askOne(ctx, hook, t.job.name, running[i])) })

	health := make(map[string]Health, len(running))
	var unanswered *Error
	for i, e := range errs {
		switch {
		case e == nil:
			health[running[i].ID] = Healthy
		case ctx.Err() != nil || slices.Contains([]Code{ErrUnavailable, ErrThrottled, ErrBusy, ErrUnauthenticated, ErrPermissionDenied}, e.Code):
			unanswered = e.during(fmt.Sprintf("Healthy of member %q", running[i].Name))
		default:
			health[running[i].ID] = Unhealthy
		}
	}
	if unanswered != nil && ctx.Err() == nil {
		c.emit(ctx, Event{Kind: EventRequestFailed, Err: unanswered})
	}
	return health
}

// splitRemovals parts the writes that take machines away from the others.
func splitRemovals(stage []Write) (others, removals []Write) {
	for _, w := range stage {
		if len(w.Removes) > 0 || w.Detaches {
			removals = append(removals, w)
		} else {
			others = append(others, w)
		}
	}
	return others, removals
}

// passBeforeRemove returns the writes whose machines have all passed BeforeRemove, and why the others have not.
func (c *call) passBeforeRemove(ctx context.Context, group string, removals []Write) (passed []Write, held error) {
	var machines []*Member
	for _, w := range removals {
		for i := range w.Removes {
			if w.Removes[i].ProviderID != "" {
				machines = append(machines, &w.Removes[i])
			}
		}
	}
	answers := c.ask(ctx, "BeforeRemove", c.client.options.BeforeRemove, group, machines)
	kept := map[string]bool{}
	for i, m := range machines {
		if !answers.passed[i] {
			kept[m.ProviderID] = true
		}
	}

	passed = slices.DeleteFunc(slices.Clone(removals), func(w Write) bool {
		if w.Detaches {
			return len(kept) > 0
		}
		return slices.ContainsFunc(w.Removes, func(m Member) bool { return kept[m.ProviderID] })
	})
	if answers.failure != nil {
		return passed, answers.failure
	}
	return passed, answers.waiting.orNil()
}
