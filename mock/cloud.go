package mock

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/retry"
)

// Cloud is a [provider.Provider] and the cloud behind it. It is safe for
// concurrent use. Several clients on one Cloud stand for several processes.
type Cloud struct {
	config       Config
	capabilities provider.Capabilities
	catalog      retry.Shared[struct{}, *Config]

	mu sync.Mutex
	// The four lists hold the cloud's resources, oldest first.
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
	sellOuts []*SellOut
	faults   []*Fault
	requests []Request

	// changes are those under way, and nextDue is when the first of them ends.
	changes []*change
	nextDue time.Time
	holds   map[string]int
}

// change is something that the cloud is doing.
type change struct {
	// names are those by which [Cloud.Hold] can keep it from finishing.
	names []string
	due   time.Time
	// finish is nil once another change has taken its place.
	finish func()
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

// begin starts a change to a resource and stores it in *current, cancelling the one that was there.
func (c *Cloud) begin(current **change, takes time.Duration, finish func(), names ...string) {
	cancel(current)
	*current = &change{names: names, due: time.Now().Add(takes), finish: finish}
	if len(c.changes) == 0 || (*current).due.Before(c.nextDue) {
		c.nextDue = (*current).due
	}
	c.changes = append(c.changes, *current)
}

// cancel gives up the change in *current, if there is one.
func cancel(current **change) {
	if *current != nil {
		(*current).finish = nil
		*current = nil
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
