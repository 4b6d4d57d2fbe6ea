// Package mock is a small cloud in memory, for the tests of programs that use Muster.
//
// It is no list of canned answers. Machines and load balancers pass through
// their states over time, deletion is asynchronous, and quota, capacity and
// references are enforced. It starts no goroutine and reads the clock only when
// it is asked something, so it works in real time and under [testing/synctest].
//
// Like Nova, it lets several instances have one name. Like Octavia, it locks a
// load balancer during a change, and leaves its address behind when it is deleted.
package mock

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/retry"
)

const (
	name   = "mock"
	region = "mock-1"
)

// Cloud is a [provider.Provider] and the cloud behind it. It is safe for
// concurrent use. Several clients on one Cloud stand for several processes.
type Cloud struct {
	config       Config
	capabilities provider.Capabilities
	catalog      retry.Shared[struct{}, *Config]

	mu sync.Mutex
	// These are oldest first.
	machines  []*machine
	balancers []*balancer
	addresses []*address
	records   []groups.Record
	byID      map[string]*machine
	// byToken holds the machine that each idempotency token has made, even one that has gone.
	byToken map[string]*machine
	// journal holds the machines that have changed lately, and journalStart counts the changes before those.
	journal      []*machine
	journalStart int

	serial   int
	quota    map[provider.Kind]int
	capacity map[string]int
	faults   []*Fault
	requests []Request

	// changes are those under way, and nextDue is when the first of them ends.
	changes []*change
	nextDue time.Time
	holds   map[string]int
}

// change is something that the cloud is doing.
type change struct {
	// names are those under which it can be held.
	names []string
	due   time.Time
	// finish is nil once another change has taken its place.
	finish func()
}

// New returns an empty cloud.
func New(config Config) *Cloud {
	return &Cloud{
		config: config.withDefaults(), capabilities: config.capabilities(),
		byID: map[string]*machine{}, byToken: map[string]*machine{},
		quota: map[provider.Kind]int{}, capacity: map[string]int{}, holds: map[string]int{},
	}
}

// Capabilities implements [provider.Provider].
func (c *Cloud) Capabilities() provider.Capabilities { return c.capabilities }

// Instances implements [provider.Provider].
func (c *Cloud) Instances() provider.InstanceDriver { return instanceDriver{c} }

// NodeGroups implements [provider.Provider].
func (c *Cloud) NodeGroups() provider.NodeGroupDriver {
	if c.capabilities.NodeGroups == nil {
		return nil
	}
	return groups.New(groups.Config{Instances: instanceDriver{c}, Store: store{c}})
}

// LoadBalancers implements [provider.Provider].
func (c *Cloud) LoadBalancers() provider.LoadBalancerDriver {
	if c.capabilities.LoadBalancers == nil {
		return nil
	}
	return balancerDriver{c}
}

// Zones implements [provider.Provider].
func (c *Cloud) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	catalog, err := c.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	zones := make([]provider.Zone, len(catalog.Zones))
	for i, zone := range catalog.Zones {
		zones[i] = provider.Zone{Name: zone, Region: region}
	}
	return zones, nil
}

// MachineType implements [provider.Provider].
func (c *Cloud) MachineType(ctx context.Context, r provider.MachineTypeRequest) (*provider.MachineType, error) {
	catalog, err := c.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range catalog.MachineTypes {
		if t.Name == r.Name {
			t.Accelerators = slices.Clone(t.Accelerators)
			return &t, nil
		}
	}
	return nil, provider.Errorf(provider.ErrNotFound, "there is no machine type %q", r.Name)
}

func (c *Cloud) readCatalog(ctx context.Context) (*Config, error) {
	return c.catalog.Get(ctx, struct{}{}, func(ctx context.Context) (*Config, error) {
		return send(ctx, c, ReadCatalog, "", func() (*Config, error) { return &c.config, nil })
	})
}

// lock takes the cloud's mutex, and ends the changes whose time has come.
func (c *Cloud) lock() {
	c.mu.Lock()
	now := time.Now()
	if len(c.changes) == 0 || now.Before(c.nextDue) {
		return
	}
	c.nextDue = now.Add(time.Hour)
	c.changes = slices.DeleteFunc(c.changes, func(ch *change) bool {
		switch {
		case ch.finish == nil:
			return true
		case c.holds[""] > 0 || slices.ContainsFunc(ch.names, func(name string) bool { return c.holds[name] > 0 }):
			return false
		case ch.due.After(now):
			if ch.due.Before(c.nextDue) {
				c.nextDue = ch.due
			}
			return false
		}
		ch.finish()
		return true
	})
	if len(c.machines) > len(c.byID) {
		c.machines = slices.DeleteFunc(c.machines, func(m *machine) bool { return c.byID[m.id] == nil })
	}
}

func (c *Cloud) unlock() { c.mu.Unlock() }

// begin starts a change in the place of *current, which is given up.
func (c *Cloud) begin(current **change, takes time.Duration, finish func(), names ...string) {
	cancel(current)
	*current = &change{names: names, due: time.Now().Add(takes), finish: finish}
	if len(c.changes) == 0 || (*current).due.Before(c.nextDue) {
		c.nextDue = (*current).due
	}
	c.changes = append(c.changes, *current)
}

func cancel(current **change) {
	if *current != nil {
		(*current).finish, *current = nil, nil
	}
}

// newID returns an ID that sorts after every earlier one.
func (c *Cloud) newID(prefix string) string {
	c.serial++
	return fmt.Sprintf("%s-%06d", prefix, c.serial)
}

// newIP returns an address that has not been used, from a range that the Internet does not route.
func (c *Cloud) newIP(internal bool, family provider.IPFamily) netip.Addr {
	c.serial++
	high := byte(c.serial >> 16)
	middle := byte(c.serial >> 8)
	low := byte(c.serial)
	switch {
	case family == provider.IPv6 && internal:
		return netip.AddrFrom16([16]byte{0: 0xfd, 13: high, middle, low})
	case family == provider.IPv6:
		return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 13: high, middle, low})
	case internal:
		return netip.AddrFrom4([4]byte{10, high, middle, low})
	}
	return netip.AddrFrom4([4]byte{100, 64 + high%64, middle, low})
}

func (c *Cloud) checkQuota(kind provider.Kind, used int) error {
	if limit, ok := c.quota[kind]; ok && used >= limit {
		plural := string(kind) + "s"
		if kind == KindAddress {
			plural = "addresses"
		}
		return provider.Errorf(provider.ErrQuotaExceeded, "the limit is %d %s", limit, plural)
	}
	return nil
}

// noExtension refuses whatever a spec has for this provider, as it has no settings of its own.
type noExtension struct{}

func (*noExtension) ProviderName() string { return name }

// checkNetwork refuses a network or a subnet that does not exist. prefix begins their fields' paths.
func (c *Config) checkNetwork(prefix, network, subnet string) error {
	if _, ok := c.Networks[network]; !ok && network != "" {
		return provider.Invalid(prefix+"network", "there is no network %q", network)
	}
	for name, subnets := range c.Networks {
		if (network == "" || network == name) && slices.Contains(subnets, subnet) {
			return nil
		}
	}
	if subnet != "" {
		return provider.Invalid(prefix+"subnet", "the network has no subnet %q", subnet)
	}
	return nil
}
