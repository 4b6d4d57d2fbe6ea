package mock

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// KindAddress is the kind of a load balancer's address, which is a resource of its own.
const KindAddress provider.Kind = "address"

// Resource is something that the cloud holds. A node group stands for its record.
type Resource struct {
	provider.Ref
	ID    string
	Owner string
}

// Inventory lists all that the cloud holds, whoever owns it. After a clean
// teardown only what the test itself added is left.
func (c *Cloud) Inventory() []Resource {
	c.lock()
	defer c.unlock()
	var all []Resource
	add := func(kind provider.Kind, name, id, owner string) {
		all = append(all, Resource{Ref: provider.Ref{Kind: kind, Name: name}, ID: id, Owner: owner})
	}
	for _, r := range c.records {
		add(provider.KindNodeGroup, r.Name, r.ID, r.Owner)
	}
	for _, m := range c.machines {
		add(provider.KindInstance, m.spec.Name, m.id, m.Owner)
	}
	for _, b := range c.balancers {
		add(provider.KindLoadBalancer, b.spec.Name, b.id, b.Owner)
	}
	for _, a := range c.addresses {
		add(KindAddress, a.name, a.id, a.Owner)
	}
	return all
}

// SetQuota limits how many node groups, instances, load balancers or addresses
// ([KindAddress]) may exist. Creating one more is refused with
// [provider.ErrQuotaExceeded]. A negative limit lifts the quota.
func (c *Cloud) SetQuota(kind provider.Kind, limit int) {
	c.lock()
	defer c.unlock()
	c.quota[kind] = limit
	if limit < 0 {
		delete(c.quota, kind)
	}
}

// SetCapacity limits how many machines a zone has room for. One more is created,
// and then fails with [provider.ErrOutOfCapacity]. A negative limit lifts it.
func (c *Cloud) SetCapacity(zone string, limit int) {
	c.lock()
	defer c.unlock()
	c.capacity[zone] = limit
	if limit < 0 {
		delete(c.capacity, zone)
	}
}

// Hold keeps whatever the cloud is doing to the instances or load balancers of
// that name from finishing, until release is called. A group's name holds its
// members, and the empty name holds everything.
func (c *Cloud) Hold(name string) (release func()) {
	c.lock()
	defer c.unlock()
	c.holds[name]++
	return sync.OnceFunc(func() {
		c.lock()
		defer c.unlock()
		c.holds[name]--
		c.nextDue = time.Now()
	})
}

// AddInstance seeds the cloud with a running instance that has no owner, and returns its provider ID.
func (c *Cloud) AddInstance(spec provider.InstanceSpec) (string, error) {
	c.lock()
	defer c.unlock()
	spec.Template.MachineType = cmp.Or(spec.Template.MachineType, c.config.MachineTypes[0].Name)
	m, err := c.createMachine(provider.Marks{}, provider.Membership{}, &spec)
	if err != nil {
		return "", err
	}
	cancel(&m.change)
	m.seeded = true
	c.setState(m, provider.StateRunning)
	return idPrefix + m.id, nil
}

// AddLoadBalancer seeds the cloud with a load balancer that has no owner and
// no backends, on a new address that has no owner either.
func (c *Cloud) AddLoadBalancer(spec provider.LoadBalancerSpec) error {
	c.lock()
	defer c.unlock()
	a := c.createAddress(provider.Marks{}, "", spec.Internal, spec.IPFamily)
	spec.Address = a.ip.String()
	spec.Backends = nil
	b, err := c.createBalancer(balancer{spec: *spec.DeepCopy(), address: *a})
	if err != nil {
		return cmp.Or(c.deleteAddress(a.id), err)
	}
	cancel(&b.change)
	b.state = provider.StateRunning
	return nil
}

// ReserveAddress returns a new IPv4 address that a load balancer can borrow.
func (c *Cloud) ReserveAddress() string {
	c.lock()
	defer c.unlock()
	return c.createAddress(provider.Marks{}, "", false, provider.IPv4).ip.String()
}

// SetInstanceState makes an instance Running, Stopped or Failed, as of now. Like
// the other methods that act behind the clients' backs, it takes a name or a
// provider ID, and is [provider.ErrNotFound] if there is none such.
func (c *Cloud) SetInstanceState(nameOrID string, state provider.State) error {
	if state != provider.StateRunning && state != provider.StateStopped && state != provider.StateFailed {
		return provider.Invalid("state", "%q is not Running, Stopped or Failed", state)
	}
	return c.withMachine(nameOrID, func(m *machine) {
		cancel(&m.change)
		m.failure = nil
		if state == provider.StateFailed {
			m.failure = provider.Errorf(provider.ErrFailed, "its host has failed")
		}
		c.setState(m, state)
	})
}

// SetHealth sets what the health checks of load balancers find of an instance while it runs. At first it is healthy.
func (c *Cloud) SetHealth(nameOrID string, health provider.Health) error {
	return c.withMachine(nameOrID, func(m *machine) { m.health = health })
}

// UserData returns the user data that an instance was created with.
func (c *Cloud) UserData(nameOrID string) (data provider.UserData, err error) {
	err = c.withMachine(nameOrID, func(m *machine) { data = m.spec.Template.UserData })
	return data, err
}

// EditInstance changes an instance's labels or any other part of its spec.
func (c *Cloud) EditInstance(nameOrID string, edit func(*provider.InstanceSpec)) error {
	return c.withMachine(nameOrID, func(m *machine) { edit(&m.spec) })
}

// EditLoadBalancer changes a load balancer's spec. If that changes which
// backends it names, it loses all its machines.
func (c *Cloud) EditLoadBalancer(name string, edit func(*provider.LoadBalancerSpec)) error {
	return c.withBalancer(name, func(b *balancer) {
		spec := b.spec.DeepCopy()
		edit(spec)
		if len(provider.Diff(provider.LoadBalancerSpec{Backends: b.spec.Backends}, provider.LoadBalancerSpec{Backends: spec.Backends})) > 0 {
			b.backends = nil
		}
		b.spec = *spec
		b.revision++
	})
}

// Remove deletes an instance, a load balancer without its address, or a node
// group's record without its members. An instance's name can be a provider ID.
func (c *Cloud) Remove(kind provider.Kind, name string) error {
	switch kind {
	case provider.KindInstance:
		return c.withMachine(name, func(m *machine) {
			cancel(&m.change)
			c.dropMachine(m)
			c.machines = slices.DeleteFunc(c.machines, func(other *machine) bool { return other == m })
		})
	case provider.KindLoadBalancer:
		return c.withBalancer(name, func(b *balancer) {
			cancel(&b.change)
			c.dropBalancer(b)
		})
	case provider.KindNodeGroup:
		c.lock()
		defer c.unlock()
		i := slices.IndexFunc(c.records, func(r groups.Record) bool { return r.Name == name })
		if i < 0 {
			return provider.Errorf(provider.ErrNotFound, "there is no node group %q", name)
		}
		c.records = slices.Delete(c.records, i, i+1)
		return nil
	}
	return provider.Invalid("kind", "a %s cannot be removed", kind)
}

func (c *Cloud) withMachine(nameOrID string, f func(*machine)) error {
	c.lock()
	defer c.unlock()
	id, isID := strings.CutPrefix(nameOrID, idPrefix)
	i := slices.IndexFunc(c.machines, func(m *machine) bool { return (isID && m.id == id) || m.spec.Name == nameOrID })
	if i < 0 {
		return provider.Errorf(provider.ErrNotFound, "there is no instance %q", nameOrID)
	}
	c.noteChange(c.machines[i])
	f(c.machines[i])
	return nil
}

func (c *Cloud) withBalancer(name string, f func(*balancer)) error {
	c.lock()
	defer c.unlock()
	i := slices.IndexFunc(c.balancers, func(b *balancer) bool { return b.spec.Name == name })
	if i < 0 {
		return provider.Errorf(provider.ErrNotFound, "there is no load balancer %q", name)
	}
	f(c.balancers[i])
	return nil
}
