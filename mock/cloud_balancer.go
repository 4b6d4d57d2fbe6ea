package mock

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// balancer is a load balancer as the cloud holds it. Its spec and backends are
// replaced and never modified, so a shallow copy is a snapshot.
type balancer struct {
	id string
	provider.Marks
	spec     provider.LoadBalancerSpec
	backends []backend
	address  address
	state    provider.State
	// health holds what its checks find, by provider ID. It is set only in the copies that a list returns.
	health map[string]provider.Health
	// revision rises with each update, and a stale one is refused.
	revision  int
	createdAt time.Time
	change    *change
}

type backend struct {
	// ref is the entry of the spec's instances that names it, if any.
	ref, name, providerID string
	// group is the named group that it is a member of, if any.
	group string
	ip    netip.Addr
}

// address is a load balancer's IP address. It is created before it, and outlives it.
type address struct {
	id string
	// Marks and name are empty for an address that was reserved for borrowing.
	provider.Marks
	name      string
	ip        netip.Addr
	internal  bool
	createdAt time.Time
	// user is the ID of the load balancer that has it. It is set only in the copies that a list returns.
	user string
}

func (c *Cloud) createAddress(marks provider.Marks, name string, internal bool, family provider.IPFamily) *address {
	a := &address{id: c.newID("ip"), Marks: marks, name: name, ip: c.newIP(internal, family), internal: internal, createdAt: time.Now()}
	c.addresses = append(c.addresses, a)
	return a
}

func (c *Cloud) userOf(addressID string) string {
	if i := slices.IndexFunc(c.balancers, func(b *balancer) bool { return b.address.id == addressID }); i >= 0 {
		return c.balancers[i].id
	}
	return ""
}

func (c *Cloud) deleteAddress(id string) error {
	if user := c.userOf(id); user != "" {
		return provider.Errorf(provider.ErrConflict, "%s has the address", user)
	}
	c.addresses = slices.DeleteFunc(c.addresses, func(a *address) bool { return a.id == id })
	return nil
}

func (c *Cloud) createBalancer(b balancer) (*balancer, error) {
	err := cmp.Or(c.config.checkNetwork("", b.spec.Network, b.spec.Subnet), c.checkQuota(provider.KindLoadBalancer, len(c.balancers)))
	switch s := c.capabilities.LoadBalancers; {
	case err != nil:
		return nil, err
	case c.userOf(b.address.id) != "" || !slices.ContainsFunc(c.addresses, func(a *address) bool { return a.id == b.address.id }):
		return nil, provider.Errorf(provider.ErrConflict, "%v is not free", b.address.ip)
	case s != nil && s.UniqueNames && slices.ContainsFunc(c.balancers, func(other *balancer) bool { return other.spec.Name == b.spec.Name }):
		return nil, provider.Errorf(provider.ErrConflict, "the name %q is taken", b.spec.Name)
	}
	b.id = c.newID("lb")
	b.createdAt = time.Now()
	c.balancers = append(c.balancers, &b)
	c.provision(&b)
	return &b, nil
}

func (c *Cloud) provision(b *balancer) {
	b.state = provider.StatePending
	b.revision++
	c.begin(&b.change, c.config.ChangeTime, func() { b.state = provider.StateRunning }, b.spec.Name)
}

// changeableBalancer returns the stored load balancer of which seen is a copy. It
// fails if that has gone, is locked by a change, or has changed since it was copied.
func (c *Cloud) changeableBalancer(seen *balancer) (*balancer, error) {
	i := slices.IndexFunc(c.balancers, func(b *balancer) bool { return b.id == seen.id })
	switch {
	case i < 0:
		return nil, provider.Errorf(provider.ErrNotFound, "there is no load balancer %s", seen.id)
	case c.balancers[i].state != provider.StateRunning:
		return nil, provider.Errorf(provider.ErrBusy, "the load balancer is %s", c.balancers[i].state)
	case c.balancers[i].revision != seen.revision:
		return nil, provider.Errorf(provider.ErrConflict, "the load balancer has changed")
	}
	return c.balancers[i], nil
}

func (c *Cloud) updateBalancer(want balancer) error {
	b, err := c.changeableBalancer(&want)
	if err == nil {
		b.Marks = want.Marks
		b.spec = want.spec
		b.backends = want.backends
		c.provision(b)
	}
	return err
}

func (c *Cloud) deleteBalancer(seen *balancer) error {
	b, err := c.changeableBalancer(seen)
	if err == nil {
		b.state = provider.StateDeleting
		c.begin(&b.change, c.config.ChangeTime, func() { c.dropBalancer(b) }, b.spec.Name)
	}
	return err
}

func (c *Cloud) dropBalancer(b *balancer) {
	c.balancers = slices.DeleteFunc(c.balancers, func(other *balancer) bool { return other == b })
}
