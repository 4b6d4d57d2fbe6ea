package provider

import (
	"net/netip"
	"strconv"
	"time"
)

// Kind is a kind of resource.
type Kind string

// The kinds that a [Client] manages.
const (
	KindNodeGroup    Kind = "node group"
	KindInstance     Kind = "instance"
	KindLoadBalancer Kind = "load balancer"
)

// Ref names a resource.
type Ref struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// String reads like `node group "web"`.
func (r Ref) String() string {
	if r.Name == "" {
		return string(r.Kind)
	}
	return string(r.Kind) + " " + strconv.Quote(r.Name)
}

// Marks say whom a resource belongs to. A driver stores them in the request
// that creates the resource. Each is empty or a DNS label of at most 40 characters.
type Marks struct {
	// Owner is [Options.Owner] of the client that made or adopted the resource.
	Owner string `json:"owner,omitempty"`
	// Set is the name that was given to [InSet] then.
	Set string `json:"set,omitempty"`
}

// State is where a resource or a member is in its life.
type State string

// The states. Groups and load balancers are Pending, Running, Failed or Deleting.
const (
	// StateUnborn is a member that has no machine yet.
	StateUnborn State = "Unborn"
	// StatePending is being created, started or changed.
	StatePending State = "Pending"
	StateRunning State = "Running"
	// StateStopping may still be using its disks.
	StateStopping State = "Stopping"
	StateStopped  State = "Stopped"
	// StateFailed comes with an error in the status.
	StateFailed   State = "Failed"
	StateDeleting State = "Deleting"
	// StateUnknown is a member that has a machine which reads do not show just now:
	// it is new and they lag, or its zone is down. It keeps its place.
	StateUnknown State = "Unknown"
)

// AddressType says where an address can be reached from.
type AddressType string

// The address types.
const (
	AddressInternal AddressType = "Internal"
	AddressExternal AddressType = "External"
)

// Address is one IP address of a machine. In a list the primary interface
// comes first, and the order is stable.
type Address struct {
	Type AddressType `json:"type"`
	IP   netip.Addr  `json:"ip"`
	// Network is the name of the network, where the cloud gives it.
	Network string `json:"network,omitempty"`
}

// NodeGroup is a node group as the cloud showed it.
type NodeGroup struct {
	Marks
	// Spec can be passed back to Ensure, which then writes nothing. Its Size is
	// nil so that doing so cannot undo an autoscaler: see Status.TargetSize.
	Spec   NodeGroupSpec   `json:"spec"`
	Status NodeGroupStatus `json:"status"`
	// Version changes when Spec does. [Client] computes it.
	Version string `json:"version"`
}

// NodeGroupStatus is the state of a node group.
type NodeGroupStatus struct {
	// ID is the cloud's own identifier.
	ID    string `json:"id,omitempty"`
	State State  `json:"state"`
	// TargetSize is the size asked for, over all zones. Surge is no part of it.
	TargetSize int `json:"targetSize"`
	// Zones divide TargetSize. A group whose zones the cloud chooses has one
	// entry, with no name.
	Zones   []ZoneStatus `json:"zones,omitempty"`
	Members []Member     `json:"members"`
	// RepairPaused says that too many members are unhealthy for Repair to replace any.
	RepairPaused bool `json:"repairPaused,omitempty"`
	// Error says why State is Failed.
	Error *Error `json:"error,omitempty"`
}

// ZoneStatus is a node group's share in one zone.
type ZoneStatus struct {
	Name       string `json:"name"`
	TargetSize int    `json:"targetSize"`
	// ID identifies the cloud's own group in this zone, where there is one.
	ID string `json:"id,omitempty"`
	// Leaving says that the zone is being given up.
	Leaving bool `json:"leaving,omitempty"`
}

// Member is one place in a node group, with or without a machine.
type Member struct {
	// ID names one incarnation, from unborn to gone.
	ID string `json:"id"`
	// Name is that of the member's instance.
	Name string `json:"name"`
	// ProviderID is empty until the member has a machine.
	ProviderID string    `json:"providerID,omitempty"`
	Zone       string    `json:"zone,omitempty"`
	State      State     `json:"state"`
	Addresses  []Address `json:"addresses,omitempty"`
	// MachineType and Spot are the machine's, and Choice is its place in [NodeGroupSpec.Choices].
	MachineType string `json:"machineType,omitempty"`
	Spot        bool   `json:"spot,omitempty"`
	Choice      int    `json:"choice,omitempty"`
	// CreatedAt and StartedAt are the machine's, where the cloud says.
	CreatedAt time.Time `json:"createdAt,omitzero"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	// UnhealthySince is when a group with Repair first found the member stopped, failed or unhealthy.
	UnhealthySince time.Time `json:"unhealthySince,omitzero"`
	// Outdated says that the machine does not run the current template, or one of its alternatives.
	Outdated bool `json:"outdated,omitempty"`
	// Replacing says that the member will go once another can take its place.
	Replacing bool `json:"replacing,omitempty"`
	// Leaving says that the member is marked for removal and no longer counts
	// toward the size. It keeps its State until its deletion begins.
	Leaving bool `json:"leaving,omitempty"`
	// FailedAfterRunning says that State is Failed, and that the machine may hold data.
	FailedAfterRunning bool `json:"failedAfterRunning,omitempty"`
	// Error says why State is Failed.
	Error *Error `json:"error,omitempty"`
}

// Instance is a machine as the cloud showed it.
type Instance struct {
	Marks
	// Spec can be passed back to Ensure, which then writes nothing. It has no user data.
	Spec   InstanceSpec   `json:"spec"`
	Status InstanceStatus `json:"status"`
	// Version changes when Spec does. [Client] computes it.
	Version string `json:"version"`
}

// InstanceStatus is the state of a machine.
type InstanceStatus struct {
	// ID is the cloud's own identifier, and ProviderID is Kubernetes' for the Node.
	ID         string    `json:"id"`
	ProviderID string    `json:"providerID"`
	State      State     `json:"state"`
	Zone       string    `json:"zone,omitempty"`
	Region     string    `json:"region,omitempty"`
	Addresses  []Address `json:"addresses,omitempty"`
	// MachineType is the type's name, however the spec referred to it.
	MachineType string `json:"machineType,omitempty"`
	// Labels are all but the marks: the spec's, the cloud's and those from Label.
	Labels map[string]string `json:"labels,omitempty"`
	// Membership is set for a member of a node group.
	Membership Membership `json:"membership,omitzero"`
	CreatedAt  time.Time  `json:"createdAt,omitzero"`
	// StartedAt is when the machine began to run, where the cloud says. Without
	// it, a load balancer's WarmUp counts from when a client first sees it run.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Suspended says that State is Stopped, but the machine was not shut down: it is
	// paused, suspended or being rescued, and may still hold its volumes.
	Suspended bool `json:"suspended,omitempty"`
	// Error says why State is Failed.
	Error *Error `json:"error,omitempty"`
	// NeverRan says that the machine failed while it was being built. It holds
	// nothing, so it may be deleted to try again.
	NeverRan bool `json:"neverRan,omitempty"`
	// FailedAt is when it failed, where the cloud says.
	FailedAt time.Time `json:"failedAt,omitzero"`
	// HasUserData says that the machine was given user data, where the driver can tell.
	HasUserData bool `json:"hasUserData,omitempty"`
}

// Membership ties an instance to a node group. A driver stores it with the [Marks].
type Membership struct {
	NodeGroup string `json:"nodeGroup,omitempty"`
	// TemplateHash is 16 hexadecimal digits that identify the template.
	TemplateHash string `json:"templateHash,omitempty"`
}

// LoadBalancer is a load balancer as the cloud showed it.
type LoadBalancer struct {
	Marks
	// Spec can be passed back to Ensure, which then writes nothing.
	Spec   LoadBalancerSpec   `json:"spec"`
	Status LoadBalancerStatus `json:"status"`
	// Version changes when Spec does. [Client] computes it.
	Version string `json:"version"`
}

// LoadBalancerStatus is the state of a load balancer.
type LoadBalancerStatus struct {
	// ID is the cloud's own identifier.
	ID    string `json:"id,omitempty"`
	State State  `json:"state"`
	// Address is the one that clients connect to. Where there are several, as one
	// in each zone, it is the first of Addresses. Where they can change, use Hostname.
	Address   netip.Addr       `json:"address,omitzero"`
	Addresses []netip.Addr     `json:"addresses,omitempty"`
	Hostname  string           `json:"hostname,omitempty"`
	Listeners []ListenerStatus `json:"listeners,omitempty"`
	// Error says why State is Failed.
	Error *Error `json:"error,omitempty"`
}

// ListenerStatus is one port of a load balancer, with the cloud's own IDs.
type ListenerStatus struct {
	Protocol Protocol        `json:"protocol"`
	Port     int             `json:"port"`
	ID       string          `json:"id,omitempty"`
	PoolID   string          `json:"poolID,omitempty"`
	Backends []BackendStatus `json:"backends,omitempty"`
}

// BackendStatus is one machine behind a listener.
type BackendStatus struct {
	ID string `json:"id,omitempty"`
	// Name is that of the instance, where it is known.
	Name    string     `json:"name,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	Port    int        `json:"port,omitempty"`
	// Health is what the load balancer's health check has found.
	Health Health `json:"health,omitempty"`
}

// Health is the result of a health check. It is empty where that is unknown.
type Health string

// The results of a health check.
const (
	Healthy   Health = "Healthy"
	Unhealthy Health = "Unhealthy"
)

// Zone is a place where machines can run.
type Zone struct {
	Name   string `json:"name"`
	Region string `json:"region,omitempty"`
}

// MachineType is the shape of a machine.
type MachineType struct {
	Name      string `json:"name"`
	CPUs      int    `json:"cpus"`
	MemoryMiB int    `json:"memoryMiB"`
	// DiskGB is the size of the boot disk that comes with the type, if any.
	DiskGB int `json:"diskGB,omitempty"`
	// Architecture is in Go's spelling, such as "arm64", where the cloud says.
	Architecture string        `json:"architecture,omitempty"`
	Accelerators []Accelerator `json:"accelerators,omitempty"`
}

// Orphan is something with the owner's mark that belongs to nothing.
type Orphan struct {
	// Ref has the cloud's own word for the kind, such as "floating IP".
	Ref
	ID        string    `json:"id"`
	Reason    string    `json:"reason"`
	CreatedAt time.Time `json:"createdAt,omitzero"`
	// NodeGroup is set for a machine that bears a group's mark.
	NodeGroup string `json:"nodeGroup,omitempty"`
	// Unrecorded says that this group has no record. The record may merely be
	// lost, so Sweep deletes the machine only under [SweepUnrecorded].
	Unrecorded bool `json:"unrecorded,omitempty"`
}
