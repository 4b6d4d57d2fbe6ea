package provider

import (
	"cmp"
	"context"
	"hash/fnv"
	"slices"
	"strconv"
	"sync"
)

// givenGroup is a group that the caller has just read, and need not be read again.
type givenGroup struct {
	name string
	// targets are the group's. There are none if it is about to be deleted.
	targets groupTargets
	// released holds the provider IDs of its machines that are about to be deleted.
	released map[string]bool
}

// groupTargets is one group's share of [Targets]. It is never modified, so load balancers can share it.
type groupTargets struct {
	Targets
	// unknown is the name of a member whose machine could not be read, if there is one.
	unknown string
}

// targetsOf returns a group, which may be nil, and its members that can be backends. It leaves out those that are released.
func targetsOf(group *NodeGroup, released func(Member) bool) groupTargets {
	var t groupTargets
	if group == nil {
		return t
	}
	kept := *group
	if slices.ContainsFunc(group.Status.Members, released) {
		kept.Status.Members = slices.DeleteFunc(slices.Clone(group.Status.Members), released)
	}
	deleting := group.Status.State == StateDeleting
	if !deleting {
		t.NodeGroups = []NodeGroup{kept}
	}
	t.Instances = make([]Target, 0, len(kept.Status.Members))
	for i := range kept.Status.Members {
		m := &kept.Status.Members[i]
		if m.State == StateUnknown {
			t.unknown = m.Name
		}
		if m.canBeBackend() {
			t.Instances = append(t.Instances, Target{
				NodeGroup: group.Spec.Name, Name: m.Name, ProviderID: m.ProviderID, Zone: m.Zone, Addresses: m.Addresses,
				StartedAt: m.StartedAt, KeepOnly: !m.joins(deleting),
			})
		}
	}
	return t
}

// resolver turns a load balancer's backends into machines, once.
//
// A backend that it cannot read keeps its place: only the cloud's word that a
// machine has gone takes it out.
type resolver struct {
	finder instanceFinder
	// backends are the wanted ones, present those that the load balancer names now, and required those that must exist.
	backends, present, required Backends
	given                       givenGroup
	warmUp                      warmUp
	// skipUnusable makes the named instances optional.
	skipUnusable bool

	mu      sync.Mutex
	targets *Targets
	// unread is the first reason why a backend could not be read.
	unread *Error
	// unborn is a required instance that is still waiting for an address.
	unborn string
}

// resolved returns the targets if the driver has asked for them, and otherwise none.
func (r *resolver) resolved() Targets {
	r.mu.Lock()
	defer r.mu.Unlock()
	return *cmp.Or(r.targets, &Targets{})
}

func (r *resolver) resolve(ctx context.Context) (Targets, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.targets != nil {
		return *r.targets, nil
	}
	t := &Targets{}
	for _, name := range r.backends.NodeGroups {
		if err := r.addGroup(ctx, t, name); err != nil {
			return Targets{}, err
		}
	}
	if err := r.addInstances(ctx, t); err != nil {
		return Targets{}, err
	}
	if err := r.warmUp.holdBack(ctx, t); err != nil {
		return Targets{}, err
	}
	r.targets = t
	return *t, nil
}

func (r *resolver) client() *Client { return r.finder.client }

func (r *resolver) addGroup(ctx context.Context, t *Targets, name string) error {
	if name == r.given.name {
		return r.addMembers(t, r.given.targets)
	}
	group, err := r.readGroup(ctx, name)
	required := slices.Contains(r.required.NodeGroups, name)
	switch {
	case group != nil:
		r.unread = cmp.Or(r.unread, AsError(err))
		return r.addMembers(t, targetsOf(group, r.released))
	case err != nil && (required || ctx.Err() != nil):
		return err
	case required:
		return Invalid(string(FieldBackendNodeGroups), "the owner has no node group %q", name)
	}
	return r.keepGroup(ctx, t, name, AsError(err))
}

// readGroup returns one of the owner's groups, or nil. A group that was read in part comes with an error.
func (r *resolver) readGroup(ctx context.Context, name string) (*NodeGroup, error) {
	client := r.client()
	if client.capabilities.NodeGroups == nil {
		return nil, nil
	}
	view, err := present(client.NodeGroups.driver.Read(ctx, ReadRequest{Owner: client.Owner(), Name: name}))
	if err != nil {
		return nil, err
	}
	group := view.Observed()
	if group == nil || group.Owner != client.Owner() {
		return nil, nil
	}
	return group, unreadPart(view)
}

func (r *resolver) addMembers(t *Targets, group groupTargets) error {
	if group.unknown != "" && !r.client().capabilities.KeepsUnreadBackends {
		return inProgress("the cloud to show member %q", group.unknown)
	}
	t.NodeGroups = append(t.NodeGroups, group.NodeGroups...)
	if t.Instances == nil {
		t.Instances = slices.Clip(group.Instances)
	} else {
		t.Instances = append(t.Instances, group.Instances...)
	}
	return nil
}

// released reports that the member has passed BeforeRemove. It is not even kept
// then, since a stale read of the load balancer would put it back.
func (r *resolver) released(m Member) bool {
	return m.Leaving && r.client().backends.released.Has(m.ProviderID)
}

// keepGroup keeps the machines of a group that could not be read, for the reason
// given, or that does not exist. Its record may merely be lost.
func (r *resolver) keepGroup(ctx context.Context, t *Targets, name string, why *Error) error {
	client := r.client()
	var (
		machines []Instance
		err      error
	)
	if client.capabilities.Instances != nil {
		machines, err = present(client.Instances.driver.List(ctx, ListRequest{Owner: client.Owner(), NodeGroup: name}))
	}
	if err != nil && !client.capabilities.KeepsUnreadBackends {
		return err
	}
	why = cmp.Or(why, AsError(err))
	for _, in := range machines {
		if in.Status.State == StateDeleting || in.Status.Membership.NodeGroup != name {
			continue
		}
		target := targetOf(&in)
		target.NodeGroup = name
		target.KeepOnly = true
		t.Instances = append(t.Instances, target)
		why = cmp.Or(why, Errorf(ErrFailed, "it has machines but no record, so they stay backends: ensure the group, or delete it"))
	}
	if why != nil {
		t.UnreadNodeGroups = append(t.UnreadNodeGroups, name)
		r.unread = cmp.Or(r.unread, why.during(Ref{KindNodeGroup, name}.String()))
	}
	return nil
}

func targetOf(in *Instance) Target {
	return Target{Name: in.Spec.Name, ProviderID: in.Status.ProviderID, Zone: in.Status.Zone, Addresses: in.Status.Addresses, StartedAt: in.Status.StartedAt}
}

func (r *resolver) addInstances(ctx context.Context, t *Targets) error {
	if len(r.backends.Instances) == 0 {
		return nil
	}
	r.finder.find(ctx, r.backends.Instances)
	t.Instances = slices.Clone(t.Instances) // They may be shared, and are about to be given their refs.
	position := make(map[string]int, len(t.Instances))
	for i, target := range t.Instances {
		position[target.ProviderID] = i
	}
	for _, ref := range r.backends.Instances {
		target, err := r.instanceTarget(ctx, ref)
		if err != nil {
			return err
		}
		if target == nil {
			continue
		}
		if i, ok := position[target.ProviderID]; ok && target.ProviderID != "" {
			t.Instances[i].Ref = cmp.Or(t.Instances[i].Ref, ref)
			continue
		}
		position[target.ProviderID] = len(t.Instances)
		t.Instances = append(t.Instances, *target)
	}
	return nil
}

// instanceTarget returns the target for an entry of Backends.Instances, or nil if the machine has gone or is going.
func (r *resolver) instanceTarget(ctx context.Context, ref string) (*Target, error) {
	found := r.finder.results[ref]
	_, required := slices.BinarySearch(r.required.Instances, ref)
	in := found.instance
	switch {
	case found.err != nil:
		mayKeep := r.client().capabilities.KeepsUnreadBackends && slices.Contains(r.present.Instances, ref)
		if !mayKeep || ctx.Err() != nil {
			return nil, found.err
		}
		r.unread = cmp.Or(r.unread, found.err)
		return unreadTarget(ref), nil
	case in == nil && required:
		return nil, Invalid(string(FieldBackendInstances), "instance %q does not exist", ref)
	case in == nil && !found.gone:
		return unreadTarget(ref), nil
	case in == nil || in.Status.State == StateDeleting || r.given.released[in.Status.ProviderID]:
		return nil, nil
	}

	target := targetOf(in)
	target.Ref = ref
	target.KeepOnly = !r.mayJoin(in)
	target.Optional = r.skipUnusable
	if target.KeepOnly && required && in.Status.State == StatePending {
		r.unborn = ref
	}
	return &target, nil
}

// mayJoin reports that a named instance has an address and, if it has to warm up, that it runs.
func (r *resolver) mayJoin(in *Instance) bool {
	return len(in.Status.Addresses) > 0 && (r.warmUp.period == 0 || in.Status.State == StateRunning)
}

// unreadTarget keeps a backend of which only its entry in the spec is known.
func unreadTarget(ref string) *Target {
	if isProviderID(ref) {
		return &Target{Ref: ref, ProviderID: ref, KeepOnly: true}
	}
	return &Target{Ref: ref, Name: ref, KeepOnly: true}
}

// digestTargets identifies a list of targets. It runs for every write to a load balancer, so it avoids JSON.
func digestTargets(targets []Target) string {
	hash := fnv.New64a()
	var line []byte
	for _, t := range targets {
		line = append(append(line[:0], t.ProviderID...), t.Ref...)
		line = strconv.AppendBool(line, t.KeepOnly)
		for _, a := range t.Addresses {
			line = a.IP.AppendTo(line)
		}
		_, _ = hash.Write(line)
	}
	return strconv.FormatUint(hash.Sum64(), 16)
}
