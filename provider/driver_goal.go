package provider

import (
	"context"
	"slices"
	"time"
)

// NodeGroupGoal is what a call wants of a node group. At most one of Spec,
// Resize, Remove, Replace and Delete is set. With none, the driver carries on
// toward the goal that the cloud holds. Only Spec and Delete come with a group
// that does not exist.
//
// A group that is being deleted is first deleted in full, whatever the goal.
type NodeGroupGoal struct {
	// Marks go on whatever is created. If the group has no owner, they adopt it.
	Marks
	Spec *NodeGroupSpec
	// Resize has been checked against the group's bounds and zones.
	Resize *Resize
	// Remove and Replace hold member IDs, instance names and canonical provider
	// IDs. One whose member has already gone is no error; one that never was a
	// member is [ErrInvalid]. With Remove, the step is about those members
	// alone: it neither waits for nor reports any other.
	Remove, Replace []string
	// Delete covers every part, even when the group itself has gone.
	Delete bool
	// Ready holds the IDs of the members that have passed the Ready hook and
	// joined their load balancers. It is nil when that is not known, and always
	// when no observed member is Replacing. No machine that has run may then be
	// removed to make way for another.
	Ready map[string]bool
	// AcceptOnly says that the call ends once the goal is accepted. Another
	// process may do the work, so the driver must not reserve it for this one.
	AcceptOnly bool
	// DryRun says that the step is for a plan, and that none of its writes will be made.
	DryRun bool
	// Health holds what the Healthy hook said of the running members, by ID. It
	// is nil unless the group has Repair, the client has the hook, and the call asked it.
	Health map[string]Health
	// Bootstraps are the client's functions, by name. They check what they return.
	Bootstraps map[string]Bootstrap `json:"-"`
}

// Resize is a new size for a node group.
type Resize struct {
	// Size is absolute: the total, or with Zone the share of that zone.
	Size int
	Zone string
	// KeepRunning withdraws only members that are unborn, failed or still being
	// built. If there are too few, the call fails with [ErrConflict] and changes nothing.
	KeepRunning bool
}

// InstanceGoal is what a call or a group wants of one instance. At most one of
// Spec, Power, Labels and Delete is set. With none, the driver finishes Current:
// it adds the parts that come after creation, and waits while it is in motion.
//
// Its callers deal with twins, and with instances that are failed or, unless
// Delete is set, being deleted.
type InstanceGoal struct {
	// Marks go on whatever is created. With Spec and a Current that has no
	// owner, they adopt it.
	Marks
	Name string
	// Membership is set for a member of a group. Delete with no Name covers the
	// parts left by all its members.
	Membership Membership
	// Current is the instance as just read, or nil if there is none.
	Current *Instance
	// Spec creates the instance or changes it in place. A field that is unset is
	// not drift, and nor is power. If it differs in a field that cannot change,
	// the step has Changes and Replaces and no writes.
	Spec *InstanceSpec
	// Power is StateRunning or StateStopped.
	Power State
	// Labels are added to the instance and its interfaces. A later Spec leaves them alone.
	Labels map[string]string
	// Delete removes Current and its parts, and waits while Current is set. With
	// no Current it removes the parts that instances of this name left behind.
	Delete bool

	// Token comes with a Spec and no Current, for a cloud with idempotency tokens.
	// It is at most 64 letters and digits, and stays the same while a create is in
	// doubt, in any process. If the cloud says that it is spent, return [ErrConflict].
	Token string
	// PrivateUserData says that the spec's user data was made for this machine
	// alone. The driver must keep no copy or digest of it, beyond giving it to the machine.
	PrivateUserData bool
	// Created, if set, takes the new instance's provider ID: see [InstanceGoal.ReportCreated].
	Created func(providerID string) `json:"-"`
}

// ReportCreated is for the write that creates the instance, which has Commits
// set, to call once the cloud has answered. The instance is then looked for by
// ID, and is not created again however long lists lag.
func (g InstanceGoal) ReportCreated(providerID string) {
	if g.Created != nil {
		g.Created(providerID)
	}
}

// LoadBalancerGoal is what a call wants of a load balancer. With neither Spec
// nor Delete it exists, and only its backends change.
type LoadBalancerGoal struct {
	// Marks go on whatever is created. If the load balancer has no owner, they adopt it.
	Marks
	Spec *LoadBalancerSpec
	// Backends, if not nil, replace all others. The driver stores the group
	// names, and for instances each [Target.Ref], so that it can observe them.
	// If nil it leaves backends alone, but gives a new listener those of the others.
	Backends *Backends
	// Targets resolves Backends, and is set with them. It costs requests, so a
	// driver calls it only once it is ready to compare backends.
	Targets func(context.Context) (Targets, error)
	// Delete covers every part, even when the load balancer itself has gone.
	Delete bool
}

// Targets are a load balancer's backends, resolved.
type Targets struct {
	// Instances are the members of the named groups, then the named instances.
	Instances []Target
	// NodeGroups are for clouds that can attach a group as a whole. A named
	// group that does not exist or is about to be deleted is left out.
	NodeGroups []NodeGroup
	// UnreadNodeGroups are the named groups that could not be read, or have
	// machines but no record. Whatever the load balancer has of them stays.
	// Instances has those of their machines that could be listed.
	UnreadNodeGroups []string
}

// Target is one machine that should be behind a load balancer.
type Target struct {
	// Ref is the entry of Backends.Instances that names the machine, and NodeGroup
	// is the named group that it is a member of. At least one is set.
	Ref, NodeGroup string
	Name           string
	ProviderID     string
	Zone           string
	Addresses      []Address
	// StartedAt is [InstanceStatus.StartedAt].
	StartedAt time.Time
	// KeepOnly says to keep the machine where it is a backend already, but not
	// to add it: it is leaving, is not yet running, or could not be read. In the
	// last case there are no Addresses, and only one of Name and ProviderID may be known.
	KeepOnly bool
	// Optional says that if the load balancer cannot reach the machine, the driver is to go on without it.
	Optional bool
}

// Step is a driver's answer to a goal. The goal is reached when a step has no
// Writes, Await, Waiting or Err. Client reads again after every write, so a
// step need name only what can be done now.
type Step struct {
	// Changes are the differences between the resource and the goal, for plans.
	Changes []FieldChange
	// Members says what the goal does to a node group's members in all, and Warnings what
	// a user may not expect of it. Both are for plans, and needed only under [NodeGroupGoal.DryRun].
	Members  MemberChanges
	Warnings []string
	// Replaces says that the changes destroy a whole group, an instance or a
	// load balancer's address. Client makes the writes only under [AllowReplace].
	Replaces bool
	// Accepted says that the cloud holds the goal durably, so that a call with
	// no goal of its own would finish the work. A reached goal is accepted. If a
	// later step takes this back, the call ends with [ErrConflict].
	Accepted bool
	// Writes are stages. The writes of one stage run in parallel, and the next
	// stage follows if all of them were made and none left an operation. See also [Write.Partition].
	Writes [][]Write
	// Finally, if set, runs after the writes however they ended.
	Finally func(context.Context) error
	// Await are operations that someone else began, such as an earlier process.
	Await []Operation
	// Waiting completes "waiting for ...". With it Client pauses before it reads
	// again, and without it reads straight after the writes. It changes when
	// there is progress, and holds no time.
	Waiting string
	// Done of Total parts are as they should be.
	Done, Total int
	// Err is a failure that the cloud shows, such as a stockout. Client makes the
	// writes first, and returns it from the first step that has none, or from one
	// that Replaces when the call does not allow that.
	Err error
}

func (s Step) reached() bool {
	return !s.hasWrites() && len(s.Await) == 0 && s.Waiting == "" && s.Err == nil
}

// failed reports that the step has a failure, and nothing to write about it.
func (s Step) failed() bool { return s.Err != nil && !s.hasWrites() }

func (s Step) withoutBookkeeping() Step {
	stages := s.Writes
	s.Writes = nil
	for _, stage := range stages {
		s.Writes = append(s.Writes, slices.DeleteFunc(slices.Clone(stage), func(w Write) bool { return w.Bookkeeping }))
	}
	return s
}

func (s Step) hasWrites() bool {
	for _, stage := range s.Writes {
		if len(stage) > 0 {
			return true
		}
	}
	return false
}

// Write is one change to the cloud. Client never repeats one: after any doubt
// it reads again.
type Write struct {
	// Summary reads like `create server "web-x7k2p"`, and holds no secret.
	Summary string
	// Do sends the request. It returns an operation if the outcome comes later,
	// and otherwise nil. [ErrConflict] and [ErrNotFound] mean that the view was
	// stale, and like a temporary error lead to another pass.
	Do func(context.Context) (Operation, error)
	// Commits says that once all such writes of the step are made, the goal is accepted.
	Commits bool
	// Removes are the members whose machines this write deletes. Client holds it
	// until they have passed BeforeRemove and left their load balancers.
	Removes []Member
	// Detaches holds the write until the group's load balancers are in step,
	// for deleting one of the cloud's own groups that they may refer to.
	Detaches bool
	// Partition, if set, names a part of the resource that is independent of the
	// others, such as a zone or a member. A write that fails or is held then
	// stops only the later writes of its partition, and those that have none.
	Partition string
	// Tolerates, if set, reports that the driver has another way round a failure of this
	// write. Such a failure stops the write's partition and is an event, but does not fail the call.
	Tolerates func(*Error) bool
	// Events are emitted once the write is made. Client fills in their Call.
	Events []Event
	// Bookkeeping marks a write that changes nothing that a user can see. Plans leave it out.
	Bookkeeping bool
	// Minor makes the write's event [Event.Minor], as Bookkeeping does, but leaves it in plans.
	Minor bool
}

// Operation polls work that the cloud does after a request has returned. Until
// it is done Client makes no other write to that resource. An error is that of
// the poll: after one that is not temporary, Client forgets the operation and
// looks at the resource.
type Operation func(context.Context) (OperationStatus, error)

// OperationStatus is what one poll learned.
type OperationStatus struct {
	// Done says that the operation has ended, and Err that it failed. Client treats
	// Err as it does an error from [Write.Do].
	Done bool
	Err  error
	// Progress, if known, reads like "3 of 5 nodes".
	Progress string
}
