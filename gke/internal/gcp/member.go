package gcp

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/provider"
)

// maxPerCall is how many members one deleteInstances can name.
const maxPerCall = 1000

// Member is a place in a managed instance group. Its ID is its name, which
// lasts when the group rebuilds the machine. Outdated and Replacing are left
// to the caller, and Leaving says only that its deletion has begun.
type Member struct {
	provider.Member
	Manager Resource
	// Template is the instance template that the machine was or will be built from.
	Template Resource
	// Queued is true for a member that waits for capacity, and has no URL until it gets some.
	Queued bool
}

// Members lists a manager's members in order of name, without their addresses.
// It is [provider.ErrNotFound] if the manager does not exist.
func (c *Compute) Members(ctx context.Context, manager Resource) ([]Member, error) {
	call := c.InstanceGroupManagers.ListManagedInstances(c.Project, manager.Zone, manager.Name).
		Fields("nextPageToken,managedInstances(name,instance,id,instanceStatus,currentAction,lastAttempt,version/instanceTemplate)")
	members, err := All(ctx, call, func(page *compute.InstanceGroupManagersListManagedInstancesResponse) (members []Member) {
		for _, listed := range page.ManagedInstances {
			members = append(members, c.member(manager, listed))
		}
		return members
	})
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members, err
}

func (c *Compute) member(manager Resource, listed *compute.ManagedInstance) Member {
	name := cmp.Or(listed.Name, LastSegment(listed.Instance))
	m := Member{Member: provider.Member{ID: name, Name: name, Zone: manager.Zone}, Manager: manager, Queued: listed.Instance == ""}
	if listed.Version != nil {
		m.Template = Linked(listed.Version.InstanceTemplate)
	}
	born := listed.Id != 0 || listed.InstanceStatus != ""
	if born {
		m.ProviderID = Resource{Project: c.Project, Zone: manager.Zone, Name: name}.ProviderID()
	}
	state := State(listed.InstanceStatus)
	failure := lastFailure(listed)
	notUp := !born || state == provider.StateStopping || state == provider.StateStopped
	switch action := listed.CurrentAction; {
	case action == "DELETING" || action == "ABANDONING":
		m.State = provider.StateDeleting
		m.Leaving = true
	// The group tries for ever, and the errors of one attempt still show during the next.
	case failure != nil && action != "NONE" && notUp:
		m.State = provider.StateFailed
		m.Error = failure
	case !born:
		m.State = provider.StateUnborn
	case slices.Contains([]string{"NONE", "REFRESHING", "STOPPING", "SUSPENDING"}, action):
		m.State = state
	default:
		m.State = provider.StatePending
	}
	return m
}

func lastFailure(listed *compute.ManagedInstance) (failure *provider.Error) {
	if listed.LastAttempt == nil || listed.LastAttempt.Errors == nil {
		return nil
	}
	for _, cause := range listed.LastAttempt.Errors.Errors {
		if next := Lasting(cause.Code, cause.Message); failure == nil || (failure.Code == provider.ErrFailed && next.Code != failure.Code) {
			failure = next
		}
	}
	return failure
}

// Describe returns one manager's members with their addresses, types and ages, oldest
// first. It makes one list, unless none of them has a machine.
func (c *Compute) Describe(ctx context.Context, members []Member) ([]Member, error) {
	members = slices.Clone(members)
	var names []string
	for _, m := range members {
		if m.ProviderID != "" {
			names = append(names, m.Name)
		}
	}
	if len(names) == 0 {
		return members, nil
	}
	machines, err := c.InstancesNamed(ctx, members[0].Zone, names, describedFields)
	if err != nil {
		return nil, err
	}
	for i := range members {
		if machine := machines[members[i].Name]; machine != nil && members[i].ProviderID != "" {
			members[i].Addresses = Addresses(machine)
			members[i].MachineType = LastSegment(machine.MachineType)
			members[i].Spot = IsSpot(machine.Scheduling)
			members[i].CreatedAt = Time(machine.CreationTimestamp)
			members[i].StartedAt = Time(machine.LastStartTimestamp)
		}
	}
	slices.SortStableFunc(members, OldestFirst)
	return members, nil
}

const describedFields = "creationTimestamp,lastStartTimestamp,machineType,scheduling(preemptible,provisioningModel)," + AddressFields

// IsSpot reports whether Google may take a machine back. Its scheduling may be nil.
func IsSpot(s *compute.Scheduling) bool {
	return s != nil && (s.Preemptible || s.ProvisioningModel == "SPOT")
}

// OldestFirst orders members by age, and puts those with no machine last.
func OldestFirst(a, b Member) int {
	if a.CreatedAt.IsZero() != b.CreatedAt.IsZero() {
		return b.CreatedAt.Compare(a.CreatedAt)
	}
	return a.CreatedAt.Compare(b.CreatedAt)
}

// InstancesNamed reads some fields of those named instances of a zone that
// exist, in one list however many they are.
func (c *Compute) InstancesNamed(ctx context.Context, zone string, names []string, fields string) (map[string]*compute.Instance, error) {
	found := make(map[string]*compute.Instance, len(names))
	wanted := make(map[string]bool, len(names))
	var patterns []string
	for _, name := range names {
		if !NamePattern.MatchString(name) {
			continue
		}
		wanted[name] = true
		if stem := Stem(name); stem != "" {
			name = stem + "-[a-z0-9]+"
		}
		patterns = append(patterns, name)
	}
	if len(patterns) == 0 {
		return found, nil
	}
	call := c.Instances.List(c.Project, zone).Fields(googleapi.Field("nextPageToken,items(name," + fields + ")"))
	patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
	if len(patterns) <= namesPerFilter {
		call.Filter(Matching("name", patterns...))
	}
	err := call.Pages(ctx, func(page *compute.InstanceList) error {
		for _, machine := range page.Items {
			if wanted[machine.Name] {
				found[machine.Name] = machine
			}
		}
		return nil
	})
	return found, Classify(err)
}

// Stem returns a name up to its last hyphen, which the members of a managed
// group have in common. It is empty if there is no hyphen.
func Stem(name string) string { return name[:max(strings.LastIndex(name, "-"), 0)] }

// DeleteMembers returns the writes that delete members, of one manager or
// several. Each lowers its manager's target size by itself, and passes over
// members that are gone or going, so a repeat changes nothing.
func (c *Compute) DeleteMembers(members []Member) (writes []provider.Write) {
	// Queued members are deleted by name and the others by URL, and one request cannot have both.
	type batch struct {
		manager Resource
		queued  bool
	}
	var order []batch
	batches := map[batch][]Member{}
	for _, m := range members {
		b := batch{m.Manager, m.Queued}
		if batches[b] == nil {
			order = append(order, b)
		}
		batches[b] = append(batches[b], m)
	}
	for _, b := range order {
		for chunk := range slices.Chunk(batches[b], maxPerCall) {
			writes = append(writes, c.deleteInstances(b.manager, chunk))
		}
	}
	return writes
}

func (c *Compute) deleteInstances(manager Resource, members []Member) provider.Write {
	request := &compute.InstanceGroupManagersDeleteInstancesRequest{SkipInstancesOnValidationError: true}
	var removes []provider.Member
	for _, m := range members {
		ref := Resource{Zone: manager.Zone, Collection: "instances", Name: m.Name}.Path()
		if m.Queued {
			ref = m.Name
		}
		request.Instances = append(request.Instances, ref)
		if m.ProviderID != "" {
			removes = append(removes, m.Member)
		}
	}
	summary := fmt.Sprintf("delete %d members in %s", len(members), manager.Zone)
	if len(members) == 1 {
		summary = fmt.Sprintf("delete member %q", members[0].Name)
	}
	write := Write(c, summary, c.InstanceGroupManagers.DeleteInstances(c.Project, manager.Zone, manager.Name, request))
	write.Removes = removes
	return write
}

// State translates an instance's status. STOPPING is also how a deletion shows.
func State(status string) provider.State {
	switch status {
	case "RUNNING":
		return provider.StateRunning
	case "PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING":
		return provider.StateStopping
	case "STOPPED", "TERMINATED", "SUSPENDED":
		return provider.StateStopped
	}
	return provider.StatePending
}

// AddressFields selects the fields of an instance that [Addresses] reads.
const AddressFields = "networkInterfaces(network,subnetwork,networkIP,ipv6Address,accessConfigs/natIP,ipv6AccessConfigs/externalIpv6)"

// Addresses returns all of an instance's addresses, in the order of its interfaces.
func Addresses(machine *compute.Instance) (addresses []provider.Address) {
	for _, nic := range machine.NetworkInterfaces {
		add := func(kind provider.AddressType, text string) {
			if ip := IP(text); ip.IsValid() {
				addresses = append(addresses, provider.Address{Type: kind, IP: ip, Network: LastSegment(nic.Network)})
			}
		}
		add(provider.AddressInternal, nic.NetworkIP)
		add(provider.AddressInternal, nic.Ipv6Address)
		for _, access := range nic.AccessConfigs {
			add(provider.AddressExternal, access.NatIP)
		}
		for _, access := range nic.Ipv6AccessConfigs {
			add(provider.AddressExternal, access.ExternalIpv6)
		}
	}
	return addresses
}

// IP reads an address, which for IPv6 Compute may write as a range. It is the
// zero Addr if there is none.
func IP(text string) netip.Addr {
	text, _, _ = strings.Cut(text, "/")
	ip, _ := netip.ParseAddr(text)
	return ip
}

// Time reads one of Google's timestamps. It is the zero Time if there is none.
func Time(text string) time.Time {
	t, _ := time.Parse(time.RFC3339, text)
	return t.UTC()
}
