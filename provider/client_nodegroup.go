package provider

import (
	"context"
	"strconv"
)

// NodeGroupClient manages node groups. Its changing methods return once every
// member runs and the load balancers that name the group are in step.
type NodeGroupClient struct {
	client   *Client
	driver   NodeGroupDriver
	memories memoryTable[NodeGroup, NodeGroupGoal]
}

// Get returns the owner's group of that name, or [ErrNotFound]. If some of its
// members cannot be read, it returns the group together with an error.
func (n *NodeGroupClient) Get(ctx context.Context, name string, opts ...CallOption) (*NodeGroup, error) {
	return get(ctx, n.client, n.driver, Ref{KindNodeGroup, name}, opts)
}

// List returns the owner's groups, by name. With an error it returns those that it could read.
func (n *NodeGroupClient) List(ctx context.Context, opts ...CallOption) ([]NodeGroup, error) {
	return list[NodeGroup](ctx, n.client, n.driver, KindNodeGroup, opts)
}

// Validate checks what can be checked of a spec without a request.
func (n *NodeGroupClient) Validate(spec NodeGroupSpec) error {
	_, err := n.client.canonicalNodeGroup(spec)
	return about(Ref{KindNodeGroup, spec.Name}, err)
}

// Plan says what Ensure would do, and writes nothing. Where Ensure would fail
// with [ErrNeedsReplace] or for [IfVersion], it returns both the plan and that error.
func (n *NodeGroupClient) Plan(ctx context.Context, spec NodeGroupSpec, opts ...CallOption) (*Plan[NodeGroup], error) {
	return invoke(ctx, n.client, "Plan", Ref{KindNodeGroup, spec.Name}, opts, func(ctx context.Context, c *call) (*Plan[NodeGroup], error) {
		t, err := n.ensureTask(c, spec)
		if err != nil {
			return nil, err
		}
		plan, err := t.plan(ctx)
		plan.warn(n.client.groupWarnings(spec))
		return plan, err
	})
}

// Ensure creates the group or brings it to the spec, and replaces members that
// have vanished. A new template rolls within the spec's Rollout. If members
// fail, the others stay, and so does the spec: a later call tries again.
func (n *NodeGroupClient) Ensure(ctx context.Context, spec NodeGroupSpec, opts ...CallOption) (*NodeGroup, error) {
	return invoke(ctx, n.client, "Ensure", Ref{KindNodeGroup, spec.Name}, opts, func(ctx context.Context, c *call) (*NodeGroup, error) {
		t, err := n.ensureTask(c, spec)
		if err != nil {
			return nil, err
		}
		return t.job.result(ctx)
	})
}

func (n *NodeGroupClient) ensureTask(c *call, spec NodeGroupSpec) (*groupTask, error) {
	c.asked.Store(new(spec.Template.UserData))
	spec, err := n.client.canonicalNodeGroup(spec)
	if err != nil {
		return nil, err
	}
	sizeless := spec
	sizeless.Size = nil
	o := order{intent: toEnsure, aspects: aspects{"spec": digest(sizeless)}}
	if spec.Size != nil {
		o.aspects["size"] = strconv.Itoa(*spec.Size)
	}
	return n.newGroupTask(c, o, NodeGroupGoal{Spec: &spec}), nil
}

// Delete removes the group, its members and all their parts, and returns when
// they have gone. Load balancers that name the group stay, without its members.
// A group that does not exist is no error. It also deletes a group whose record
// is lost or damaged, and waits for creates whose outcome is in doubt.
func (n *NodeGroupClient) Delete(ctx context.Context, name string, opts ...CallOption) error {
	o := order{intent: toDelete, aspects: aspects{"spec": "", "size": ""}}
	_, err := n.change(ctx, "Delete", name, opts, o, NodeGroupGoal{Delete: true})
	return err
}

// Resize sets the size of the group or of one zone. It takes unborn and failed
// members first, then outdated ones, and keeps the zones even. The new size must
// lie within the group's bounds, or nearer to them than the present one.
func (n *NodeGroupClient) Resize(ctx context.Context, name string, r Resize, opts ...CallOption) (*NodeGroup, error) {
	var o order
	if r.Zone == "" {
		o.aspects = aspects{"size": strconv.Itoa(r.Size)}
	}
	return n.change(ctx, "Resize", name, opts, o, NodeGroupGoal{Resize: &r})
}

// RemoveMembers deletes the members named by ID, provider ID or instance name,
// and shrinks the group by as many, even below its bounds. It returns when they
// have gone. Repeating it shrinks nothing more; naming what never was a member
// is [ErrInvalid], and then none is removed.
//
// It never costs another running member. So a member that is being replaced,
// and whose successor already runs, goes without shrinking the group.
func (n *NodeGroupClient) RemoveMembers(ctx context.Context, name string, members []string, opts ...CallOption) (*NodeGroup, error) {
	return n.change(ctx, "RemoveMembers", name, opts, order{}, NodeGroupGoal{Remove: append([]string{}, members...)})
}

// ReplaceMembers replaces the named members with new ones of the current
// template, within the group's Rollout, and keeps the size. Repeating it
// replaces nothing more. One that is stopped or failed goes before its successor comes.
func (n *NodeGroupClient) ReplaceMembers(ctx context.Context, name string, members []string, opts ...CallOption) (*NodeGroup, error) {
	return n.change(ctx, "ReplaceMembers", name, opts, order{}, NodeGroupGoal{Replace: append([]string{}, members...)})
}

// Reconcile carries on toward the goal that the cloud holds for the group:
// whatever an earlier call, in any process, left unfinished.
func (n *NodeGroupClient) Reconcile(ctx context.Context, name string, opts ...CallOption) (*NodeGroup, error) {
	return n.change(ctx, "Reconcile", name, opts, order{isReconcile: true}, NodeGroupGoal{})
}

// change is every changing method but Ensure.
func (n *NodeGroupClient) change(ctx context.Context, method, name string, opts []CallOption, o order, goal NodeGroupGoal) (*NodeGroup, error) {
	return invoke(ctx, n.client, method, Ref{KindNodeGroup, name}, opts, func(ctx context.Context, c *call) (*NodeGroup, error) {
		goal, err := n.client.canonicalChange(name, goal)
		if err != nil {
			return nil, err
		}
		return n.newGroupTask(c, o, goal).job.result(ctx)
	})
}
