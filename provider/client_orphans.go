package provider

import (
	"context"
	"fmt"
	"time"
)

// Orphans lists what bears the owner's mark and belongs to nothing: addresses,
// ports, templates, firewall rules, twins, and the machines of a node group that
// has no record. The parts of a change that is under way can be among them, which
// is why Sweep has a grace period. With an error it returns those that it found.
func (c *Client) Orphans(ctx context.Context, opts ...CallOption) ([]Orphan, error) {
	return invoke(ctx, c, "Orphans", Ref{}, opts, func(ctx context.Context, call *call) ([]Orphan, error) {
		found, err := read(ctx, call, func(ctx context.Context) ([]Leftover, error) {
			l := c.findOrphans(ctx)
			return l.all, l.unread.orNil()
		})
		if err != nil && len(found) == 0 {
			return nil, err
		}
		orphans := make([]Orphan, len(found))
		for i, l := range found {
			orphans[i] = l.Orphan
		}
		return orphans, err
	})
}

// Sweep deletes the orphans that are at least grace old, and returns those that
// it has seen to go, also with an error. Choose a grace longer than any change
// takes. An orphan of unknown age goes only with a grace of zero, and one that is
// Unrecorded only under [SweepUnrecorded]. A group's machine passes BeforeRemove first.
func (c *Client) Sweep(ctx context.Context, grace time.Duration, opts ...CallOption) ([]Orphan, error) {
	return invoke(ctx, c, "Sweep", Ref{}, opts, func(ctx context.Context, call *call) ([]Orphan, error) {
		if grace < 0 {
			return nil, Invalid("grace", "must not be negative")
		}
		t := &sweepTask{call: call, goal: sweepGoal{grace: grace, unrecorded: call.sweepUnrecorded}}
		j := newJob(call, &c.sweeps, order{key: fmt.Sprint(t.goal)}, scope{}, t)
		err := j.run(ctx)
		return t.swept(j.current), err
	})
}
