package provider

import (
	"context"
	"time"
)

// Provider is what a cloud implements. Its drivers read the cloud into portable
// types, name the next writes toward a goal, and classify errors. They hold no
// loop, sleep or retry: [Client] does the rest.
//
// A driver must be safe for concurrent use. It sends every request through
// [Transport] or [Send] with the context it was given, and returns failures as
// [*Error]. It can rely on the following:
//
//   - Specs are valid, within its [Capabilities], and in canonical form: listeners
//     sorted and with their defaults filled in, source ranges masked and sorted,
//     and only its own extension left.
//   - One client makes one pass at a time over one resource, and each pass is a
//     [retry.NewRound], so a [retry.Shared] read is made at most once in it.
//   - It is asked to change only what bears the owner's mark, to adopt what
//     bears none, or to add labels to an instance.
//
// An observed spec must be one that Ensure accepts, so it holds no undeclared field.
// A driver with no settings of its own still calls [Extensions.Decode], with an
// empty struct, to refuse any that it is given.
//
// These interfaces never gain a method. A new ability is a new optional
// interface, such as [OrphanFinder].
type Provider interface {
	// Capabilities makes no request, and always gives the same answer.
	Capabilities() Capabilities
	// Instances, NodeGroups and LoadBalancers are called once. Each returns
	// nil if the cloud lacks that kind.
	Instances() InstanceDriver
	NodeGroups() NodeGroupDriver
	LoadBalancers() LoadBalancerDriver
	// Zones lists the zones where machines can be created.
	Zones(context.Context, ZonesRequest) ([]Zone, error)
	// MachineType describes one type, or returns [ErrNotFound].
	MachineType(context.Context, MachineTypeRequest) (*MachineType, error)
}

// ZonesRequest asks for the zones. It has no fields yet.
type ZonesRequest struct{}

// MachineTypeRequest asks for a machine type.
type MachineTypeRequest struct {
	// Name is a name or an ID.
	Name string
	// Zone is a zone that offers the type. It may be empty.
	Zone string
}

// Driver reads one kind of resource, R, that can be brought toward a goal, G.
type Driver[R, G any] interface {
	// List returns every match. If some cannot be read it returns an error,
	// and with it may return the others.
	List(context.Context, ListRequest) ([]R, error)
	// Read looks at one resource and all its parts. Absence is not an error,
	// but a view that observed nothing; it must be the cloud's own word.
	Read(context.Context, ReadRequest) (View[R, G], error)
}

// View is one look at a resource.
type View[R, G any] interface {
	// Observed returns the resource, or nil if its main part does not exist.
	// Client does not modify it.
	Observed() *R
	// Next compares the view with the goal and names the next writes, without
	// making them. It may read, to resolve names for instance, and it refuses a
	// goal that cannot be met before naming any write. Several callers may ask
	// one view in turn, for different goals, until one of them writes.
	Next(context.Context, G) (Step, error)
}

// Refresher is a [View] that can look again for fewer requests than Read,
// by leaning on what it already knows. Client uses it for the later passes of
// one call, unless a request has failed since. The new view must show the
// effect of the old one's writes, and be complete before it reports the goal as reached.
type Refresher[R, G any] interface {
	Refresh(context.Context) (View[R, G], error)
}

// PartialView is a [View] that may have failed to read a part of its resource,
// such as the machines in a zone that is down. Its steps do what can be done
// without that part, and have the failure as their Err.
type PartialView interface {
	// Unread returns that failure, or nil.
	Unread() error
}

// The drivers of node groups and of load balancers, and their views.
type (
	NodeGroupDriver    = Driver[NodeGroup, NodeGroupGoal]
	NodeGroupView      = View[NodeGroup, NodeGroupGoal]
	LoadBalancerDriver = Driver[LoadBalancer, LoadBalancerGoal]
	LoadBalancerView   = View[LoadBalancer, LoadBalancerGoal]
)

// InstanceDriver manages single machines. It has no views, because node groups
// are built on it: one List, then Next for each member. So Next must cost no
// request, or only shared ones, for an instance that needs nothing.
type InstanceDriver interface {
	// CanonicalID returns the spelling of a provider ID that the driver itself
	// uses. It is [ErrInvalid] for a malformed ID, or one of another cloud or region.
	CanonicalID(providerID string) (string, error)
	// Get returns anyone's instance, or [ErrNotFound] if the cloud itself says so.
	Get(context.Context, GetRequest) (*Instance, error)
	// List returns every match, twins included, or an error.
	List(context.Context, ListRequest) ([]Instance, error)
	// Next names the next writes for one instance, as [View.Next] does.
	Next(context.Context, InstanceGoal) (Step, error)
}

// InstanceTraits say what a cloud's answers about instances are worth.
type InstanceTraits struct {
	// Project and Region say where the driver's credentials lead. A node group's
	// record keeps them, and is refused anywhere else. They may be empty.
	Project, Region string
	// ReadLag is how long after a create the cloud may deny the instance, even
	// by ID. It is also the first wait after a create that got no answer.
	ReadLag time.Duration
	// IdempotentCreates says that sending a create twice makes one instance,
	// because names are unique or the driver passes on [InstanceGoal.Token].
	IdempotentCreates bool
}

// TraitReporter is an [InstanceDriver] that knows its traits.
type TraitReporter interface {
	// Traits makes no request, and always gives the same answer.
	Traits() InstanceTraits
}

// TraitsOf returns a driver's traits. One that reports none is taken to lag by up to a minute.
func TraitsOf(driver InstanceDriver) InstanceTraits {
	if reporter, ok := driver.(TraitReporter); ok {
		return reporter.Traits()
	}
	return InstanceTraits{ReadLag: time.Minute}
}

// ChangeLister is an [InstanceDriver] that can list what has changed in a node
// group. A roll of a large group uses it between whole lists.
type ChangeLister interface {
	ListChanges(context.Context, ChangesRequest) (InstanceChanges, error)
}

// ChangesRequest asks what has changed among a group's instances.
type ChangesRequest struct {
	Owner, NodeGroup string
	// Cursor comes from the last answer. Empty, it asks for all the instances.
	Cursor string
}

// InstanceChanges is the answer to a [ChangesRequest].
type InstanceChanges struct {
	// Changed are the group's instances that are new or have changed. Some that have not do no harm.
	Changed []Instance
	// Gone holds the provider IDs of those that have been deleted, or have left the group.
	Gone   []string
	Cursor string
}

// GetRequest asks for one instance.
type GetRequest struct {
	// ProviderID is in canonical form.
	ProviderID string
}

// ListRequest selects resources. A driver checks each result against it, since
// clouds ignore filters that they do not know.
type ListRequest struct {
	// Owner selects by mark, unless IncludeUnowned asks for everyone's.
	Owner          string
	IncludeUnowned bool
	// Name, if set, selects the instances with exactly that name, which can be any text.
	Name string
	// NodeGroup, if set, selects the instances that are members of that group,
	// or the load balancers that name it. Of those load balancers only
	// Spec.Name need be filled in.
	NodeGroup string
	// Limit, unless zero, lets a list of instances stop at exactly that many. A driver may ignore it.
	Limit int
}

// ReadRequest names one node group or load balancer. Where the cloud's names
// are unique, a driver returns whichever resource has the name, with its
// marks. Elsewhere it returns the owner's, the oldest of any twins.
type ReadRequest struct {
	Owner, Name string
	// IncludeUnowned asks, if the owner has none of that name, for another's,
	// preferably one with no owner.
	IncludeUnowned bool
	// AdoptID comes with IncludeUnowned, under [Capabilities.AdoptsByID]. If the owner has no load balancer
	// of that name, it asks for the one with this ID in place of any namesake. Adopting that one renames it.
	AdoptID string
	// BackendsOnly promises that the goal will concern a load balancer's backends
	// alone. Only its marks, state, name, and the spec's Backends, WarmUp and Drain need be observed.
	BackendsOnly bool
	// ToDelete promises that the goal will be Delete. A node group whose stored
	// state is damaged then has a view all the same. Of a load balancer, only the
	// marks, state and name need be observed.
	ToDelete bool
}

// OrphanFinder is implemented by a [Provider] or a driver whose resources have
// parts that can be left behind. Client finds twin instances by itself.
type OrphanFinder interface {
	// FindOrphans may return those that it is sure of together with an error.
	FindOrphans(context.Context, OrphansRequest) ([]Leftover, error)
}

// OrphansRequest asks for an owner's orphans.
type OrphansRequest struct {
	Owner string
}

// Leftover is an orphan and the way to be rid of it.
type Leftover struct {
	Orphan
	// Delete has no Do while the cloud is already deleting the orphan, or
	// while another orphan must go first.
	Delete Write
}
