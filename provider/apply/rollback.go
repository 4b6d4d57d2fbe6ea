package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/muster/muster/provider"
)

// rollBack undoes the steps that were begun, deletes first, and returns the
// errors. One that fails holds back no other.
func (r *run) rollBack(parent context.Context) []error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), r.options.RollbackTimeout)
	defer cancel()

	// Every node gets a task, since an order can run through one that did nothing.
	var order []*node
	begun := map[*node]bool{}
	for _, n := range slices.Backward(r.begun) {
		if !begun[n] {
			order = append(order, n)
			begun[n] = true
		}
	}
	order = append(order, slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return begun[n] })...)
	replaced := func(n *node) bool { return begun[n] && n.step.Action == provider.ActionReplace }
	byNode := make(map[*node]*task, len(order))
	for _, n := range order {
		byNode[n] = &task{run: func() {
			if n.inPlace && slices.ContainsFunc(n.before, replaced) {
				n.applyAgain(ctx)
			} else if begun[n] {
				n.undo(ctx)
			}
		}}
	}
	var deletes, applies []*task
	for _, n := range order {
		for _, other := range n.before {
			// Undoing a replacement makes yet another resource, which its dependants must be restored to.
			if replaced(other) {
				byNode[n].after = append(byNode[n].after, byNode[other])
			} else {
				byNode[other].after = append(byNode[other].after, byNode[n])
			}
		}
		if n.request.Delete {
			deletes = append(deletes, byNode[n])
		} else {
			applies = append(applies, byNode[n])
		}
	}
	schedule(deletes, r.options.Parallel)
	schedule(applies, r.options.Parallel)

	var errs []error
	for _, n := range order {
		if err := n.result.RollbackErr; err != nil {
			errs = append(errs, fmt.Errorf("rolling back: %w", err))
		}
	}
	return errs
}

func (n *node) undo(ctx context.Context) {
	if n.step.Undo == nil {
		if n.step.Action != provider.ActionNone {
			n.result.Rollback = Irreversible
		}
		return
	}
	lost, err := n.step.Undo(ctx)
	n.result.Lost = lost
	n.undone(err)
}

// applyAgain restores a resource that the run found as it wanted it, and whose dependency has been replaced since.
func (n *node) applyAgain(ctx context.Context) {
	step, err := n.resource.Plan(ctx, Request{Set: n.request.Set})
	if err == nil && step.Do != nil {
		err = step.Do(ctx)
	}
	n.undone(err)
}

func (n *node) undone(err error) {
	n.result.Rollback = Undone
	if err != nil {
		n.result.Rollback = NotUndone
		n.result.RollbackErr = named(n.ref, err)
	}
}
