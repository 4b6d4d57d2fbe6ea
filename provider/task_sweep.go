package provider

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// sweepGoal selects the orphans that a sweep deletes.
type sweepGoal struct {
	grace      time.Duration
	unrecorded bool
}

// leftovers are all an owner's orphans. To the engine they are one resource, and their own view.
type leftovers struct {
	Marks
	all []Leftover
	// unread is why there may be more.
	unread *Error
}

func (leftovers) name() string            { return "" }
func (leftovers) version() string         { return "" }
func (l leftovers) exported() leftovers   { return l }
func (l *leftovers) Observed() *leftovers { return l }

func (o Orphan) same(other Orphan) bool { return o.Ref == other.Ref && o.ID == other.ID }

func (l *leftovers) due(goal sweepGoal) []Leftover {
	return slices.DeleteFunc(slices.Clone(l.all), func(o Leftover) bool {
		if o.Unrecorded && !goal.unrecorded {
			return true
		}
		oldEnough := !o.CreatedAt.IsZero() && time.Since(o.CreatedAt) >= goal.grace
		return goal.grace > 0 && !oldEnough
	})
}

func (l *leftovers) Next(_ context.Context, goal sweepGoal) (Step, error) {
	due := l.due(goal)
	if len(due) == 0 {
		return Step{Err: l.unread.orNil()}, nil
	}
	var writes []Write
	for _, o := range due {
		if o.Delete.Do != nil {
			writes = append(writes, Write{Summary: o.Delete.Summary, Do: o.Delete.Do, Removes: o.Delete.Removes, Partition: o.ID})
		}
	}
	return Step{Writes: [][]Write{writes}, Waiting: fmt.Sprintf("%v to go%s", due[0].Ref, andMore(len(due)-1))}, nil
}

// sweepTask deletes orphans. The machines of node groups pass BeforeRemove first.
type sweepTask struct {
	plainTask
	call *call
	goal sweepGoal
	// seen are the orphans that were ever due, and groupOf has the node group of each by its ID.
	seen    []Orphan
	groupOf map[string]string
}

func (t *sweepTask) Read(ctx context.Context) (View[leftovers, sweepGoal], error) {
	return t.call.client.findOrphans(ctx), nil
}

func (t *sweepTask) BuildGoal(_ context.Context, current *leftovers) (sweepGoal, error) {
	t.groupOf = map[string]string{}
	for _, l := range current.due(t.goal) {
		t.groupOf[l.ID] = l.NodeGroup
		if !slices.ContainsFunc(t.seen, l.same) {
			t.seen = append(t.seen, l.Orphan)
		}
	}
	return t.goal, nil
}

func (t *sweepTask) Gate(ctx context.Context, _ Step, stage []Write) (allowed []Write, held error) {
	allowed, removals := splitRemovals(stage)
	byGroup := map[string][]Write{}
	for _, w := range removals {
		group := t.groupOf[w.Partition]
		byGroup[group] = append(byGroup[group], w)
	}
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		passed, err := t.call.passBeforeRemove(ctx, group, byGroup[group])
		allowed = append(allowed, passed...)
		held = cmp.Or(held, err)
	}
	return allowed, held
}

// swept returns the orphans that were due and are not among those left.
func (t *sweepTask) swept(left *leftovers) []Orphan {
	if left == nil || left.unread != nil {
		return nil
	}
	return slices.DeleteFunc(t.seen, func(o Orphan) bool {
		return slices.ContainsFunc(left.all, func(l Leftover) bool { return l.same(o) })
	})
}

// findOrphans asks every finder, also after one has failed.
func (c *Client) findOrphans(ctx context.Context) *leftovers {
	found := &leftovers{Marks: Marks{Owner: c.Owner()}}
	add := func(more []Leftover, err error) {
		more, err = present(more, err)
		found.all = append(found.all, more...)
		found.unread = cmp.Or(found.unread, AsError(err))
	}
	add(c.Instances.findTwins(ctx))
	for _, part := range []any{c.provider, c.Instances.driver, c.NodeGroups.driver, c.LoadBalancers.driver} {
		if finder, ok := part.(OrphanFinder); ok {
			add(finder.FindOrphans(ctx, OrphansRequest{Owner: c.Owner()}))
		}
	}
	slices.SortStableFunc(found.all, func(a, b Leftover) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	found.all = slices.CompactFunc(found.all, func(a, b Leftover) bool { return a.same(b.Orphan) })
	return found
}

// findTwins finds the lone instances that have an older namesake. Groups find their members' twins.
func (n *InstanceClient) findTwins(ctx context.Context) ([]Leftover, error) {
	if support := n.client.capabilities.Instances; support == nil || support.UniqueNames {
		return nil, nil
	}
	all, err := n.driver.List(ctx, ListRequest{Owner: n.client.Owner()})
	if err != nil {
		return nil, err
	}
	var twins []Leftover
	eldest := map[string]string{}
	for _, in := range ownedBy(all, n.client.Owner()) {
		if in.Status.Membership.NodeGroup != "" {
			continue
		}
		if eldest[in.Spec.Name] == "" {
			eldest[in.Spec.Name] = in.Status.ID
			continue
		}
		step, err := n.removal(ctx, in.Marks, &in)
		if err != nil {
			return twins, err
		}
		twin := Leftover{Orphan: Orphan{
			Ref: Ref{KindInstance, in.Spec.Name}, ID: in.Status.ID, CreatedAt: in.Status.CreatedAt,
			Reason: "a twin of " + eldest[in.Spec.Name],
		}}
		if writes := slices.Concat(step.Writes...); len(writes) > 0 {
			twin.Delete = writes[0]
		}
		twins = append(twins, twin)
	}
	return twins, nil
}
