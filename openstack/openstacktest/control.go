package openstacktest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// The methods in this file change the cloud behind its clients' backs. They take effect at once and are not logged.
// Those that take an ID or a name panic if nothing has it, since the test that called them is then wrong.

// StopServer powers a server off.
func (c *Cloud) StopServer(id string) {
	c.lock()
	defer c.unlock()
	c.setState(c.mustServer(id), stateStopped)
}

// KillHost has a server's compute host die, so that nothing which is asked of the server ever finishes.
// After a minute Nova counts the host as down, and a new request to delete the server succeeds without it.
func (c *Cloud) KillHost(serverID string) {
	c.lock()
	defer c.unlock()
	c.mustServer(serverID).hostDied = c.now
}

// SetServerStatus makes a server show a status, such as PAUSED, SHELVED_OFFLOADED or SOFT_DELETED.
func (c *Cloud) SetServerStatus(id, status string) {
	c.lock()
	defer c.unlock()
	state := vmState(strings.ToLower(status))
	for _, known := range []vmState{stateBuilding, stateStopped, stateSoftDeleted} {
		if known.status() == status {
			state = known
		}
	}
	c.setState(c.mustServer(id), state)
}

// Delete removes a server, a port, a floating IP, a security group or one of its rules, an image, or a load balancer
// or one of its parts. What the real cloud would remove with it goes too.
func (c *Cloud) Delete(id string) {
	c.lock()
	defer c.unlock()
	if s := c.serversByID[id]; s != nil {
		c.destroyServer(s)
		return
	}
	switch r := c.mustRecord(id); r.kind {
	case KindPort:
		c.removePort(r)
	case KindFloatingIP:
		c.removeFloatingIP(r)
	case KindLoadBalancer, KindPool:
		c.removePart(r)
	default:
		c.remove(r)
	}
}

// Break puts a server, a load balancer or a part of one in ERROR.
func (c *Cloud) Break(id string) {
	c.lock()
	defer c.unlock()
	if c.serversByID[id] != nil {
		c.failServer(c.mustServer(id), "The hypervisor reported an error.")
		return
	}
	r := c.mustRecord(id)
	r.willFail = isPending(r)
	r.doc["provisioning_status"] = statusError
}

// BreakNext makes the next server, volume, load balancer or part of one to be created, by kind, end in ERROR. A server
// that fails so leaves its volumes behind, as when Nova loses Cinder's reply.
func (c *Cloud) BreakNext(kind Kind) {
	c.lock()
	defer c.unlock()
	c.failNext[kind]++
}

// Hold keeps a load balancer or a part of one in its PENDING status, or in PENDING_UPDATE if it has none, until release
// is called. On a server, it keeps the build, power change or deletion from finishing.
func (c *Cloud) Hold(id string) (release func()) {
	c.lock()
	defer c.unlock()
	h := &hold{}
	if s := c.serversByID[id]; s != nil {
		s.hold = h
	} else {
		c.mustRecord(id).holdWith(h)
	}
	return c.releaser(h)
}

// HoldNext keeps the next resource of a kind to be created in BUILD or PENDING_CREATE until release is called.
// A load balancer whose part is held goes back to ACTIVE, as it does under a faulty driver.
func (c *Cloud) HoldNext(kind Kind) (release func()) {
	c.lock()
	defer c.unlock()
	h := &hold{}
	c.holdNext[kind] = append(c.holdNext[kind], h)
	return c.releaser(h)
}

// LockLoadBalancer keeps a load balancer in PENDING_UPDATE for a while, as another writer's change would.
func (c *Cloud) LockLoadBalancer(id string, d time.Duration) {
	c.lock()
	defer c.unlock()
	h := &hold{}
	c.mustRecord(id).holdWith(h)
	c.after(d, h.release)
}

// HideCell makes the cell that holds a zone's servers unreachable until restore is called. Lists leave those servers
// out without a word, or show them as UNKNOWN stubs when they have no query and ask for microversion 2.69. Reading one
// by ID gives such a stub from 2.69 and 500 before it; changing one gives 500.
func (c *Cloud) HideCell(zoneName string) (restore func()) {
	c.lock()
	defer c.unlock()
	z := c.mustZone(zoneName)
	z.hidden = true
	return func() {
		c.lock()
		defer c.unlock()
		z.hidden = false
	}
}

// SetCapacity limits how many servers a zone runs; more end in ERROR with "No valid host was found". Zero exhausts the
// zone and a negative value lifts the limit. Servers that already run stay.
func (c *Cloud) SetCapacity(zoneName string, servers int) {
	c.lock()
	defer c.unlock()
	c.mustZone(zoneName).capacity = servers
}

// SetQuota changes a project's limit. A negative value lifts it.
func (c *Cloud) SetQuota(name Project, kind Kind, limit int) {
	c.lock()
	defer c.unlock()
	c.project(name).quota[kind] = limit
}

// ExpireTokens ends every token issued so far.
func (c *Cloud) ExpireTokens() {
	c.lock()
	defer c.unlock()
	clear(c.tokens)
}

// SetPassword changes the password of a project's user. Tokens stay valid.
func (c *Cloud) SetPassword(name Project, password string) {
	c.lock()
	defer c.unlock()
	c.project(name).password = password
}

// AddFlavor adds a flavor, whose name is also its ID. One with no disk must boot from a volume.
func (c *Cloud) AddFlavor(name string, vcpus, ramMiB, diskGB int) {
	c.lock()
	defer c.unlock()
	c.flavors = append(slices.Clone(c.flavors), flavor{name, vcpus, ramMiB, diskGB}) // Servers point into the old slice.
	slices.SortFunc(c.flavors, func(a, b flavor) int { return strings.Compare(a.name, b.name) })
}

// AddImage publishes a bootable image, even under a name in use, and returns its ID. It counts as a fixture.
func (c *Cloud) AddImage(name string) string {
	c.lock()
	defer c.unlock()
	return c.addPublicImage(name).id
}

// RepointImage publishes a new image under a name and returns its ID. The image that had the name gets the suffix
// "-old", and can still be booted by ID.
func (c *Cloud) RepointImage(name string) string {
	c.lock()
	defer c.unlock()
	old := c.where(c.project(operator), KindImage, "name", name)
	if len(old) == 0 {
		panic(fmt.Sprintf("openstacktest: no image %q", name))
	}
	for _, image := range old {
		image.doc["name"] = name + "-old"
	}
	return c.addPublicImage(name).id
}

// AddNetwork gives [Demo] a network with a subnet for each prefix, even under a name in use, and returns its ID.
// It is joined to the router, and counts as a fixture.
func (c *Cloud) AddNetwork(name string, prefixes ...netip.Prefix) string {
	c.lock()
	defer c.unlock()
	p := c.project(Demo)
	network := c.addNetwork(p, name, prefixes...)
	for _, router := range c.where(p, KindRouter, "project_id", p.id) {
		c.addRouterInterface(router, network)
	}
	return network.id
}

// RemoveRouter takes [Demo]'s router away until restore is called, so that no floating IP can be associated.
func (c *Cloud) RemoveRouter() (restore func()) {
	c.lock()
	defer c.unlock()
	p := c.project(Demo)
	for _, router := range c.where(p, KindRouter, "project_id", p.id) {
		c.remove(router)
	}
	return func() {
		c.lock()
		defer c.unlock()
		if p.used[KindRouter] == 0 {
			c.addRouter(p, c.all(KindNetwork)[0])
		}
	}
}

// A hold keeps asynchronous changes from finishing until it is released. A nil hold delays nothing.
type hold struct {
	released bool
	waiting  []func()
}

func (h *hold) active() bool { return h != nil && !h.released }

// then runs finish now, or on release.
func (h *hold) then(finish func()) {
	if h.active() {
		h.waiting = append(h.waiting, finish)
		return
	}
	finish()
}

func (h *hold) release() {
	waiting := h.waiting
	h.released = true
	h.waiting = nil
	for _, finish := range waiting {
		finish()
	}
}

func (c *Cloud) releaser(h *hold) func() {
	return func() {
		c.lock()
		defer c.unlock()
		h.release()
	}
}

func (r *record) holdWith(h *hold) {
	status := pendingUpdate
	if isPending(r) {
		status = r.status()
	}
	r.hold = h
	r.heldAs = status
}

// takeInjected uses up one call of BreakNext and one of HoldNext for a new resource of the kind, if there are any.
func (c *Cloud) takeInjected(kind Kind) (willFail bool, h *hold) {
	if c.failNext[kind] > 0 {
		c.failNext[kind]--
		willFail = true
	}
	holds := slices.DeleteFunc(c.holdNext[kind], func(h *hold) bool { return h.released })
	if len(holds) > 0 {
		h = holds[0]
		holds = holds[1:]
	}
	c.holdNext[kind] = holds
	return willFail, h
}

func (c *Cloud) mustServer(id string) *server {
	s := c.serversByID[id]
	if s == nil || s.state == stateDeleted {
		panic(fmt.Sprintf("openstacktest: no server %q", id))
	}
	return s
}

func (c *Cloud) mustRecord(id string) *record {
	for _, t := range c.tables {
		if r := t.byID[id]; r != nil {
			return r
		}
	}
	panic(fmt.Sprintf("openstacktest: no resource %q", id))
}

func (c *Cloud) mustZone(name string) *zone {
	z := c.zone(name)
	if z == nil {
		panic(fmt.Sprintf("openstacktest: no zone %q", name))
	}
	return z
}
