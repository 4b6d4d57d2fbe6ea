package apply

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// node is one resource in one run.
type node struct {
	ref      provider.Ref
	resource Resource
	request  Request
	step     Step
	result   Result

	// before are the nodes that must finish first, and after those that wait for
	// this one. Applies are linked only to applies, and deletes to deletes.
	before, after []*node
	// inPlace says that the first plan found nothing to do.
	inPlace bool
	// held is true if a node that this one waits for did not finish. The nodes
	// that wait for this one are then held too, even if it has nothing to do.
	held bool
	// abandon cancels the step's Begin.
	abandon context.CancelCauseFunc
}

// plan asks the resource for its step.
func (n *node) plan(ctx context.Context) error {
	step, err := n.resource.Plan(ctx, n.request)
	step.Ref = n.ref
	step.Action = cmp.Or(step.Action, provider.ActionNone)
	n.step = step
	n.result = Result{Change: step.Change, Outcome: Skipped}
	if err == nil && step.Do == nil {
		n.result.Outcome = Unchanged
	}
	return err
}

// finished reports whether the resource is as the set wants it.
func (n *node) finished() bool {
	return !n.held && (n.result.Outcome == Done || n.result.Outcome == Unchanged)
}

// renews reports whether the step gives the resource a new identity, such as a new address.
func (n *node) renews() bool {
	return n.step.Action == provider.ActionCreate || n.step.Action == provider.ActionReplace
}

// waitFor orders n after first.
func (n *node) waitFor(first *node) {
	n.before = append(n.before, first)
	first.after = append(first.after, n)
}

// link joins the nodes by their steps' dependencies, and refuses an order that cannot be kept.
func link(nodes []*node) error {
	byRef := make(map[provider.Ref]*node, len(nodes))
	for _, n := range nodes {
		byRef[n.ref] = n
	}
	for _, n := range nodes {
		for _, ref := range n.step.DependsOn {
			switch other := byRef[ref]; {
			case other == nil:
			case !n.request.Delete && !other.request.Delete:
				n.waitFor(other)
			case n.request.Delete && other.request.Delete:
				other.waitFor(n)
			case other.request.Delete && other.step.Action != provider.ActionNone:
				return &provider.Error{Code: provider.ErrInUse, Resource: ref, Message: "it would be deleted, but " + n.ref.String() + " depends on it"}
			}
		}
	}
	return refuseCycles(nodes)
}

func refuseCycles(nodes []*node) error {
	var (
		path    []*node
		cleared = map[*node]bool{}
		visit   func(*node) error
	)
	visit = func(n *node) error {
		if cleared[n] {
			return nil
		}
		if i := slices.Index(path, n); i >= 0 {
			var names []string
			for _, m := range path[i:] {
				names = append(names, m.ref.String())
			}
			return provider.Errorf(provider.ErrInvalid, "dependencies form a cycle: %s", strings.Join(names, ", "))
		}
		path = append(path, n)
		for _, m := range n.before {
			if err := visit(m); err != nil {
				return err
			}
		}
		path = path[:len(path)-1]
		cleared[n] = true
		return nil
	}
	for _, n := range nodes {
		if err := visit(n); err != nil {
			return err
		}
	}
	return nil
}

// task is a function that must wait for some others.
type task struct {
	run   func()
	after []*task
}

// schedule runs the tasks, at most limit at once, and returns when all have
// ended. Of those that are free to run, the earliest in the list goes first.
func schedule(tasks []*task, limit int) {
	var (
		ready   []int
		waits   = make([]int, len(tasks))
		waiters = map[*task][]int{}
	)
	for i, t := range tasks {
		for _, other := range t.after {
			waiters[other] = append(waiters[other], i)
		}
		waits[i] = len(t.after)
		if waits[i] == 0 {
			ready = append(ready, i)
		}
	}
	ended := make(chan *task)
	for running := 0; running > 0 || len(ready) > 0; running-- {
		for ; running < limit && len(ready) > 0; running++ {
			t := tasks[ready[0]]
			ready = ready[1:]
			go func() {
				defer func() { ended <- t }()
				t.run()
			}()
		}
		for _, i := range waiters[<-ended] {
			waits[i]--
			if waits[i] == 0 {
				at, _ := slices.BinarySearch(ready, i)
				ready = slices.Insert(ready, at, i)
			}
		}
	}
}
