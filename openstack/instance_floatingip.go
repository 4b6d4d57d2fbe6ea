package openstack

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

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

// isFloating reports that a, one of all a server's addresses, is surely a floating IP: only
// that gives a network an external IPv4 address beside an internal one.
func isFloating(a provider.Address, all []provider.Address) bool {
	if !isExternal(a) || !a.IP.Is4() {
		return false
	}
	return slices.ContainsFunc(all, func(b provider.Address) bool { return !isExternal(b) && b.IP.Is4() && b.Network == a.Network })
}

func hasAddress(addresses []provider.Address, ip netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(a provider.Address) bool { return a.IP == ip })
}

// fetchFloatingIP adds to a server's addresses the floating IP that was made for it. Nova's
// addresses are a cache, which misses it for a moment, or for ever if Neutron's notice is lost.
func (d *instanceDriver) fetchFloatingIP(ctx context.Context, s *server) error {
	held, err := d.heldFloatingIPs(ctx, s.holder())
	if err != nil {
		return err
	}
	for _, f := range held.all {
		i := slices.IndexFunc(s.Addresses, func(a serverAddress) bool { return a.ip == f.FixedIP })
		if i < 0 {
			continue
		}
		// Two networks can have the same fixed address.
		ports, err := d.portsOf(ctx, s.ID)
		if err != nil {
			return err
		}
		if f.onAny(ports) {
			s.Addresses = append(slices.Clip(s.Addresses), serverAddress{network: s.Addresses[i].network, ip: f.Address, floating: true})
		}
	}
	return nil
}

// ensureFloatingIP is the step that gives the server's primary IPv4 address a floating IP, unless it has one.
func (d *instanceDriver) ensureFloatingIP(ctx context.Context, h holder, in *provider.Instance) (provider.Step, error) {
	done := provider.Step{Accepted: true}
	if slices.ContainsFunc(in.Status.Addresses, func(a provider.Address) bool { return isFloating(a, in.Status.Addresses) }) {
		return done, nil
	}
	step := provider.Step{Accepted: true, Waiting: fmt.Sprintf("server %q to show its public IP", in.Spec.Name)}
	held, err := d.heldFloatingIPs(ctx, h)
	if err != nil {
		return step, err
	}
	ports, err := d.portsOf(ctx, in.Status.ID)
	if err != nil {
		return step, err
	}
	if i := slices.IndexFunc(held.all, func(f floatingIP) bool { return f.onAny(ports) }); i >= 0 {
		if hasAddress(in.Status.Addresses, held.all[i].Address) {
			return done, nil
		}
		return step, nil
	}
	writes, err := d.attachFloatingIP(ctx, in, held, ports)
	step.Writes = driverkit.InOrder(writes)
	return step, err
}

func (d *instanceDriver) attachFloatingIP(ctx context.Context, in *provider.Instance, held *floatingIPs, ports []port) ([]provider.Write, error) {
	addresses, err := d.allAddresses(ctx, in)
	if err != nil || len(addresses) == 0 {
		return nil, err
	}
	target, fixed := primaryIPv4(addresses, ports)
	if target.ID == "" {
		return nil, provider.Invalid(string(provider.FieldPublicIP), "server %q has no IPv4 address for a floating IP to lead to", in.Spec.Name)
	}
	var ext InstanceExtension
	if err := in.Spec.Extensions.Decode(&ext); err != nil {
		return nil, err
	}
	network, err := d.resolver.floatingNetwork(ctx, ext.FloatingNetwork, target.NetworkID)
	if err != nil {
		return nil, err
	}
	h := holderOf(in.Owner, in.Spec.Name, in.Status.Membership)
	return []provider.Write{driverkit.Write(fmt.Sprintf("give server %q a floating IP", in.Spec.Name), func(ctx context.Context) error {
		if spare, ok := held.claim(); ok && spare.NetworkID == network.ID {
			return d.associate(ctx, spare, target.ID, fixed)
		}
		return d.allocate(ctx, h, network.ID, target.ID, fixed)
	})}, nil
}

func primaryIPv4(addresses []provider.Address, ports []port) (port, netip.Addr) {
	for _, a := range addresses {
		for _, p := range ports {
			if a.IP.Is4() && slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.Address == a.IP }) {
				return p, a.IP
			}
		}
	}
	return port{}, netip.Addr{}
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
	addresses, err := d.allAddresses(ctx, in)
	if err != nil {
		return nil, err
	}
	var writes []provider.Write
	for _, f := range held.all {
		if f.PortID == "" || !hasAddress(addresses, f.FixedIP) {
			continue
		}
		// Two networks can have the same fixed address, and Nova may not show the floating one yet.
		if !hasAddress(addresses, f.Address) {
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

// releaseSpares names the write that releases a group's detached floating IPs. Nothing says which member one was made for.
func (d *instanceDriver) releaseSpares(floating *floatingIPs, member string) []provider.Write {
	if len(floating.spares) == 0 {
		return nil
	}
	return []provider.Write{driverkit.Write(fmt.Sprintf("release the floating IPs left by %q", member), func(ctx context.Context) error {
		for spare, ok := floating.claim(); ok; spare, ok = floating.claim() {
			if _, err := d.release(spare).Do(ctx); err != nil {
				return err
			}
		}
		return nil
	})}
}
