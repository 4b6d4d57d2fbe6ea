package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func holderOf(owner, name string, m provider.Membership) holder {
	if m.NodeGroup != "" {
		return holder{owner, heldByGroup, m.NodeGroup}
	}
	return holder{owner, heldByInstance, name}
}

// portName is stored data: it ties a port to one interface of one instance.
func portName(instance string, i int) string { return instance + "-nic" + strconv.Itoa(i) }

func (p port) madeFor(instance string) bool {
	number, ok := strings.CutPrefix(p.Name, instance+"-nic")
	_, err := strconv.ParseUint(number, 10, 8)
	return ok && err == nil
}

func (d *instanceDriver) heldPorts(ctx context.Context, h holder) ([]port, error) {
	return d.ports.Get(ctx, h, func(ctx context.Context) ([]port, error) {
		return d.listPorts(ctx, d.inProject(url.Values{"description": {h.description()}}), func(p *port) bool { return p.Description == h.description() })
	})
}

// preparePorts returns the ID of the port for each interface that needs one, as far as an earlier
// attempt left them, and the writes that make the others and fill in their IDs.
func (d *instanceDriver) preparePorts(ctx context.Context, h holder, b *resolvedSpec) (ids []string, writes []provider.Write, err error) {
	ids = make([]string, len(b.interfaces))
	for i, a := range b.interfaces {
		if !a.needsPort() {
			continue
		}
		held, err := d.heldPorts(ctx, h)
		if err != nil {
			return nil, nil, err
		}
		name := portName(b.Name, i)
		reusable := func(p port) bool {
			free := p.Name == name && p.DeviceID == ""
			sameGroups := b.securityGroupIDs == nil || sameSet(p.SecurityGroups, b.securityGroupIDs)
			return free && sameGroups && p.on(a.subnet.ID)
		}
		if left := slices.IndexFunc(held, reusable); left >= 0 {
			ids[i] = held[left].ID
			continue
		}
		body := object{"name": name, "description": h.description(), "network_id": a.network.ID, "fixed_ips": []object{{"subnet_id": a.subnet.ID}}}
		if b.securityGroupIDs != nil {
			body["security_groups"] = b.securityGroupIDs
		}
		writes = append(writes, driverkit.Write(fmt.Sprintf("create port %q", name), func(ctx context.Context) error {
			made, err := call[identified](ctx, d.neutron, http.MethodPost, "ports", object{"port": body}, "port")
			ids[i] = made.ID
			return err
		}))
	}
	return ids, writes, nil
}

// floatingIPs are those of one holder.
type floatingIPs struct {
	all []floatingIP
	// spares are attached to nothing. All members of a group see the same ones, so a write claims one first.
	spares  []floatingIP
	claimed atomic.Int64
}

func (f *floatingIPs) claim() (floatingIP, bool) {
	if i := int(f.claimed.Add(1)) - 1; i < len(f.spares) {
		return f.spares[i], true
	}
	return floatingIP{}, false
}

func (d *instanceDriver) heldFloatingIPs(ctx context.Context, h holder) (*floatingIPs, error) {
	return d.floating.Get(ctx, h, func(ctx context.Context) (*floatingIPs, error) {
		all, err := d.floatingIPsHeldBy(ctx, h)
		return &floatingIPs{all: all, spares: slices.DeleteFunc(slices.Clone(all), func(f floatingIP) bool { return f.PortID != "" })}, err
	})
}

func isExternal(a provider.Address) bool { return a.Type == provider.AddressExternal }

// reconcileParts waits until a server is no longer between states. It then deletes the
// server's duplicate ports, and attaches the floating IP that its spec asks for.
func (d *instanceDriver) reconcileParts(ctx context.Context, in *provider.Instance) (provider.Step, error) {
	step := provider.Step{Accepted: true, Waiting: inMotion(in)}
	if step.Waiting != "" || in.Status.State == provider.StateFailed {
		return step, nil
	}
	h := holderOf(in.Owner, in.Spec.Name, in.Status.Membership)
	if d.hasOwnPorts(h) {
		held, err := d.heldPorts(ctx, h)
		if err != nil {
			return step, err
		}
		// A create that timed out may succeed after its retry, which leaves a second, unattached port.
		step.Writes = driverkit.InOrder(d.deletePorts(held, func(p port) bool { return p.DeviceID == "" && p.madeFor(in.Spec.Name) }))
		if len(step.Writes) > 0 {
			return step, nil
		}
	}
	if !in.Spec.Template.PublicIP || slices.ContainsFunc(in.Status.Addresses, isExternal) {
		return step, nil
	}
	writes, err := d.attachFloatingIP(ctx, h, in)
	// Nova learns of the address from Neutron, a moment later.
	step.Writes = driverkit.InOrder(writes)
	step.Waiting = fmt.Sprintf("server %q to show its public IP", in.Spec.Name)
	return step, err
}

// attachFloatingIP names the write that gives the server's primary IPv4 address a floating IP, unless it has one.
func (d *instanceDriver) attachFloatingIP(ctx context.Context, h holder, in *provider.Instance) ([]provider.Write, error) {
	held, err := d.heldFloatingIPs(ctx, h)
	if err != nil {
		return nil, err
	}
	ports, err := d.portsOf(ctx, in.Status.ID)
	if err != nil || slices.ContainsFunc(held.all, func(f floatingIP) bool { return f.onAny(ports) }) {
		return nil, err
	}
	portID, fixed := primaryIPv4(in.Status.Addresses, ports)
	if portID == "" {
		if len(in.Status.Addresses) == 0 {
			return nil, nil
		}
		return nil, provider.Invalid(string(provider.FieldPublicIP), "server %q has no IPv4 address for a floating IP to lead to", in.Spec.Name)
	}
	var ext InstanceExtension
	if err := in.Spec.Extensions.Decode(&ext); err != nil {
		return nil, err
	}
	network, err := d.resolver.floatingNetwork(ctx, ext.FloatingNetwork)
	if err != nil {
		return nil, err
	}
	return []provider.Write{driverkit.Write(fmt.Sprintf("give server %q a floating IP", in.Spec.Name), func(ctx context.Context) error {
		if spare, ok := held.claim(); ok && spare.NetworkID == network.ID {
			return d.associate(ctx, spare, portID, fixed)
		}
		return d.allocate(ctx, h, network.ID, portID, fixed)
	})}, nil
}

func primaryIPv4(addresses []provider.Address, ports []port) (portID string, fixed netip.Addr) {
	for _, a := range addresses {
		for _, p := range ports {
			if a.IP.Is4() && slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.Address == a.IP }) {
				return p.ID, a.IP
			}
		}
	}
	return "", netip.Addr{}
}

// deleteOwnPorts names the writes that delete the ports of a server that is in no group. They do
// not wait for the server to go, because its provider ID could then no longer be used to find them.
// A group's ports can always be found from its record, so they are left to releaseParts.
func (d *instanceDriver) deleteOwnPorts(ctx context.Context, in *provider.Instance) ([]provider.Write, error) {
	h := holderOf(in.Owner, in.Spec.Name, in.Status.Membership)
	if h.kind == heldByGroup || !d.hasOwnPorts(h) {
		return nil, nil
	}
	ports, err := d.heldPorts(ctx, h)
	if err != nil || len(ports) == 0 {
		return nil, err
	}
	// A port is attached only late in a build, so a free one may be a twin's.
	twinned, err := d.hasServer(ctx, h, in.Status.ID)
	return d.deletePorts(ports, func(p port) bool { return p.DeviceID == in.Status.ID || (p.DeviceID == "" && !twinned) }), err
}

func (d *instanceDriver) hasOwnPorts(h holder) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ownPorts[h]
}

// hasServer reports whether an instance that is in no group has a server, other than the one with that ID.
func (d *instanceDriver) hasServer(ctx context.Context, h holder, otherThan string) (bool, error) {
	servers, err := d.serversNamed(ctx, h.name)
	return slices.ContainsFunc(servers, func(s server) bool {
		standalone := s.Tags.value(tagOwner) == h.owner && s.Tags.value(tagGroup) == ""
		return standalone && s.ID != otherThan && !s.gone()
	}), err
}

// releaseFloatingIPs names the writes that release those of a server's floating IPs that were made for it.
func (d *instanceDriver) releaseFloatingIPs(ctx context.Context, in *provider.Instance) ([]provider.Write, error) {
	d.mu.Lock()
	locked := d.locked[in.Status.ID] // Nova will refuse to delete it, and it must then still be reachable.
	d.mu.Unlock()
	if locked || !in.Spec.Template.PublicIP || len(in.Status.Addresses) == 0 {
		return nil, nil
	}
	held, err := d.heldFloatingIPs(ctx, holderOf(in.Owner, in.Spec.Name, in.Status.Membership))
	if err != nil {
		return nil, err
	}
	has := func(ip netip.Addr) bool {
		return slices.ContainsFunc(in.Status.Addresses, func(a provider.Address) bool { return a.IP == ip })
	}
	var writes []provider.Write
	for _, f := range held.all {
		if f.PortID == "" || !has(f.FixedIP) {
			continue
		}
		// Two networks can have the same fixed address, and Nova may not show the floating one yet.
		if !has(f.Address) {
			ports, err := d.portsOf(ctx, in.Status.ID)
			if err != nil {
				return nil, err
			}
			if !f.onAny(ports) {
				continue
			}
		}
		writes = append(writes, d.release(f))
	}
	return writes, nil
}

// releaseParts names the writes that remove what an instance, or a whole group, left behind.
func (d *instanceDriver) releaseParts(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	h := holderOf(goal.Owner, goal.Name, goal.Membership)
	if h.name == "" {
		return provider.Step{}, nil
	}
	floating, err := d.heldFloatingIPs(ctx, h)
	if err != nil {
		return provider.Step{}, err
	}
	ports, err := d.heldPorts(ctx, h)
	if err != nil {
		return provider.Step{}, err
	}
	if h.kind == heldByInstance && len(ports)+len(floating.all) > 0 {
		// A twin was deleted by its provider ID, and these serve the other.
		if twinned, err := d.hasServer(ctx, h, ""); twinned || err != nil {
			return provider.Step{Accepted: true}, err
		}
	}
	writes := d.deletePorts(ports, func(p port) bool { return goal.Name == "" || p.madeFor(goal.Name) })
	switch {
	case h.kind == heldByInstance || goal.Name == "":
		for _, f := range floating.all {
			writes = append(writes, d.release(f))
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.ownPorts, h)
	case len(floating.spares) > 0:
		// Nothing says which member a detached address was made for.
		writes = append(writes, driverkit.Write(fmt.Sprintf("release the floating IPs left by %q", goal.Name), func(ctx context.Context) error {
			for spare, ok := floating.claim(); ok; spare, ok = floating.claim() {
				if _, err := d.release(spare).Do(ctx); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	return provider.Step{Accepted: true, Writes: driverkit.InOrder(writes)}, nil
}

func (s *session) deletePorts(ports []port, unwanted func(port) bool) (writes []provider.Write) {
	for _, p := range ports {
		if unwanted(p) {
			writes = append(writes, s.deletePort(p))
		}
	}
	return writes
}

func (s *session) deletePort(p port) provider.Write {
	return driverkit.Write(fmt.Sprintf("delete port %q", cmp.Or(p.Name, p.ID)), func(ctx context.Context) error {
		return s.neutron.remove(ctx, route("ports", p.ID))
	})
}
