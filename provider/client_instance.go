package provider

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/expiring"
)

// InstanceClient manages single machines. Its reads and Label work on anyone's.
// Where a method takes a name or a provider ID, the ID is what holds "://".
type InstanceClient struct {
	client   *Client
	driver   InstanceDriver
	memories memoryTable[Instance, instanceGoal]
	known    knownInstances
	// projectSize is the fewest instances that the project has, as of the last list of everyone's.
	projectSize *expiring.Map[struct{}, int]
}

func newInstanceClient(c *Client, driver InstanceDriver) *InstanceClient {
	return &InstanceClient{
		client: c, driver: driver,
		known:       newKnownInstances(TraitsOf(driver), c.capabilities.Instances),
		projectSize: expiring.New[struct{}, int](24 * time.Hour),
	}
}

func isProviderID(ref string) bool { return strings.Contains(ref, "://") }

// CanonicalID returns the provider's own spelling of a provider ID, for
// comparing. It is [ErrInvalid] for a malformed ID or another cloud's, and makes no request.
func (n *InstanceClient) CanonicalID(providerID string) (string, error) {
	if _, err := n.client.support(KindInstance); err != nil {
		return "", err
	}
	id, err := n.driver.CanonicalID(providerID)
	if err != nil {
		e := AsError(err).as(ErrInvalid)
		e.Field = cmp.Or(e.Field, "providerID")
		e.Message = shorten(e.Message)
		return "", e
	}
	return id, nil
}

// Get returns the instance with a provider ID. [ErrNotFound] means that the
// cloud itself said that it does not exist; a stopped instance exists.
func (n *InstanceClient) Get(ctx context.Context, providerID string, opts ...CallOption) (*Instance, error) {
	return invoke(ctx, n.client, "Get", Ref{KindInstance, providerID}, opts, func(ctx context.Context, c *call) (*Instance, error) {
		id, err := n.CanonicalID(providerID)
		if err != nil {
			return nil, err
		}
		found, err := read(ctx, c, func(ctx context.Context) (*Instance, error) { return n.driver.Get(ctx, GetRequest{ProviderID: id}) })
		return export(found), err
	})
}

// GetByName returns the owner's instance of that name, or else anyone's. If
// several others have the name, it is [ErrConflict].
//
// Unless this client has made or seen the instance, it rests on a list, which
// can lag or lack a zone that is down. Act on an absence only when Get reports it.
func (n *InstanceClient) GetByName(ctx context.Context, name string, opts ...CallOption) (*Instance, error) {
	return invoke(ctx, n.client, "GetByName", Ref{KindInstance, name}, opts, func(ctx context.Context, c *call) (*Instance, error) {
		var v validator
		v.required("name", name, TextRule{})
		if v.err != nil {
			return nil, v.err
		}
		found, err := read(ctx, c, func(ctx context.Context) (*Instance, error) { return n.named(ctx, name) })
		return export(found), err
	})
}

func (n *InstanceClient) named(ctx context.Context, name string) (*Instance, error) {
	found, err := n.namesakes(ctx, name, true)
	if err != nil {
		return nil, err
	}
	if len(found) > 0 {
		return pick(found, n.client.Owner())
	}
	in, err := n.confirmAbsence(ctx, name)
	if in == nil && err == nil {
		return nil, ErrNotFound
	}
	return in, err
}

func (n *InstanceClient) namesakes(ctx context.Context, name string, anyone bool) ([]Instance, error) {
	found, err := present(n.driver.List(ctx, ListRequest{Owner: n.client.Owner(), Name: name, IncludeUnowned: anyone}))
	return slices.DeleteFunc(slices.Clone(found), func(in Instance) bool { return in.Spec.Name != name }), err
}

// pick chooses among instances of one name: the owner's oldest, or else the only one.
func pick(namesakes []Instance, owner string) (*Instance, error) {
	if ours := ownedBy(namesakes, owner); len(ours) > 0 {
		return &ours[0], nil
	}
	switch len(namesakes) {
	case 0:
		return nil, ErrNotFound
	case 1:
		return &namesakes[0], nil
	}
	return nil, Errorf(ErrConflict, "%d instances are named %q: use a provider ID", len(namesakes), namesakes[0].Spec.Name)
}

// ownedBy returns the owner's instances, oldest first. Those that never ran come after the others, and those being deleted last.
func ownedBy(instances []Instance, owner string) []Instance {
	ours := slices.DeleteFunc(slices.Clone(instances), func(in Instance) bool { return in.Owner != owner })
	going := func(in Instance) int {
		switch {
		case in.Status.State == StateDeleting:
			return 2
		case in.Status.NeverRan:
			return 1
		}
		return 0
	}
	slices.SortFunc(ours, func(a, b Instance) int {
		return cmp.Or(going(a)-going(b), a.Status.CreatedAt.Compare(b.Status.CreatedAt), cmp.Compare(a.Status.ID, b.Status.ID))
	})
	return ours
}

// List returns the owner's instances, by name. Members of node groups are among
// them. With an error it returns those that it could read.
func (n *InstanceClient) List(ctx context.Context, opts ...CallOption) ([]Instance, error) {
	return list[Instance](ctx, n.client, n.driver, KindInstance, opts)
}

// Validate checks what can be checked of a spec without a request.
func (n *InstanceClient) Validate(spec InstanceSpec) error {
	_, err := n.client.canonicalInstance(spec)
	return about(Ref{KindInstance, spec.Name}, err)
}

// Plan says what Ensure would do, and writes nothing. Where Ensure would fail
// with [ErrNeedsReplace] or for [IfVersion], it returns both the plan and that error.
func (n *InstanceClient) Plan(ctx context.Context, spec InstanceSpec, opts ...CallOption) (*Plan[Instance], error) {
	return invoke(ctx, n.client, "Plan", Ref{KindInstance, spec.Name}, opts, func(ctx context.Context, c *call) (*Plan[Instance], error) {
		t, err := n.ensureTask(c, spec)
		if err != nil {
			return nil, err
		}
		plan, err := t.job.plan(ctx, Diff(InstanceSpec{Name: spec.Name}, *t.wanted.Spec))
		plan.warn(n.client.extensionWarnings(spec.Extensions))
		return plan, err
	})
}

// Ensure creates the instance and returns once it runs, or changes in place
// what can be. It leaves a stopped instance stopped. One that fails to start
// stays, with its error, until Delete or until a later Ensure tries again.
func (n *InstanceClient) Ensure(ctx context.Context, spec InstanceSpec, opts ...CallOption) (*Instance, error) {
	return invoke(ctx, n.client, "Ensure", Ref{KindInstance, spec.Name}, opts, func(ctx context.Context, c *call) (*Instance, error) {
		t, err := n.ensureTask(c, spec)
		if err != nil {
			return nil, err
		}
		return t.job.result(ctx)
	})
}

func (n *InstanceClient) ensureTask(c *call, spec InstanceSpec) (*instanceTask, error) {
	c.asked.Store(new(spec.Template.UserData))
	spec, err := n.client.canonicalInstance(spec)
	if err != nil {
		return nil, err
	}
	o := order{name: spec.Name, intent: toEnsure, aspects: aspects{"spec": digest(spec)}}
	return n.newInstanceTask(c, o, "", InstanceGoal{Spec: &spec}), nil
}

// Delete removes the instance and its parts, and returns when they have gone.
// One that does not exist is no error. A member of a node group is [ErrInUse].
func (n *InstanceClient) Delete(ctx context.Context, nameOrID string, opts ...CallOption) error {
	o := order{intent: toDelete, aspects: aspects{"spec": "", "power": ""}}
	_, err := n.change(ctx, "Delete", nameOrID, opts, o, InstanceGoal{Delete: true})
	return err
}

// Start powers the instance on, and returns once it runs.
func (n *InstanceClient) Start(ctx context.Context, nameOrID string, opts ...CallOption) (*Instance, error) {
	return n.change(ctx, "Start", nameOrID, opts, order{aspects: aspects{"power": "on"}}, InstanceGoal{Power: StateRunning})
}

// Stop powers the instance off, and returns once it has stopped.
func (n *InstanceClient) Stop(ctx context.Context, nameOrID string, opts ...CallOption) (*Instance, error) {
	return n.change(ctx, "Stop", nameOrID, opts, order{aspects: aspects{"power": "off"}}, InstanceGoal{Power: StateStopped})
}

// Label adds labels to anyone's instance and to its network interfaces, and
// writes only where they are missing. Ensure leaves them alone.
func (n *InstanceClient) Label(ctx context.Context, nameOrID string, labels map[string]string, opts ...CallOption) (*Instance, error) {
	o := order{intent: toAnnotate, aspects: aspects{}}
	for key, value := range labels {
		o.aspects["label "+key] = value
	}
	goal := InstanceGoal{Labels: map[string]string{}}
	maps.Copy(goal.Labels, labels)
	return n.change(ctx, "Label", nameOrID, opts, o, goal)
}

// change is every changing method but Ensure.
func (n *InstanceClient) change(ctx context.Context, method, nameOrID string, opts []CallOption, o order, goal InstanceGoal) (*Instance, error) {
	return invoke(ctx, n.client, method, Ref{KindInstance, nameOrID}, opts, func(ctx context.Context, c *call) (*Instance, error) {
		v := n.client.validator(KindInstance)
		ref := v.instanceRef("name", nameOrID)
		v.labels("labels", goal.Labels)
		if v.err != nil {
			return nil, v.err
		}
		if !isProviderID(ref) {
			o.name = ref
			return n.newInstanceTask(c, o, "", goal).job.result(ctx)
		}
		t, err := n.newInstanceTaskByID(ctx, c, o, ref, goal)
		if err != nil {
			return nil, err
		}
		return t.job.result(ctx)
	})
}
