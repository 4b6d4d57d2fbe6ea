package openstack

import (
	"context"
	"net/url"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// needsFloatingIP reports whether the spec asks for one. An IPv6 address is reached as it is.
func needsFloatingIP(spec *provider.LoadBalancerSpec, b *balancer) bool {
	ipv4 := spec.IPFamily != provider.IPv6 && (b == nil || b.VIP.Is4())
	return ipv4 && !spec.Internal
}

// borrow finds the floating IP that a spec names, which must be free or on the load balancer's port.
func (v *balancerView) borrow(ctx context.Context, address string) (floatingIP, error) {
	found, err := v.listFloatingIPs(ctx, url.Values{"floating_ip_address": {address}}, func(f *floatingIP) bool { return f.Address.String() == address })
	if err != nil {
		return floatingIP{}, err
	}
	if len(found) == 0 {
		return floatingIP{}, provider.Invalid(string(provider.FieldAddress), "the project has no floating IP %s", address)
	}
	f := found[0]
	if h, marked := parseHolder(f.Description); marked && h != v.holder {
		return f, provider.Errorf(provider.ErrInUse, "the address %s was made for %s %q of %q, and goes with it", address, h.kind, h.name, h.owner)
	}
	if f.PortID != "" && (v.balancer == nil || f.PortID != v.balancer.PortID) {
		return f, provider.Errorf(provider.ErrInUse, "the address %s is attached to port %s", address, f.PortID)
	}
	return f, nil
}

// checkAddress makes sure that the floating IP which the spec asks for can be had.
func (v *balancerView) checkAddress(ctx context.Context, spec *provider.LoadBalancerSpec, ext LoadBalancerExtension) (err error) {
	switch {
	case !needsFloatingIP(spec, nil):
	case spec.Address == "":
		err = v.resolver.checkFloatingIP(ctx, provider.FieldInternal, ext.FloatingNetwork)
	default:
		_, err = v.borrow(ctx, spec.Address)
	}
	return err
}

// checkVIPIsFree keeps a load balancer from being deleted for a successor whose address is taken.
// It sees only the project's own ports.
func (v *balancerView) checkVIPIsFree(ctx context.Context, spec *provider.LoadBalancerSpec) error {
	if spec.Address == "" || needsFloatingIP(spec, nil) {
		return nil
	}
	a, err := v.resolver.attachment(ctx, "", provider.NetworkAttachment{Network: spec.Network, Subnet: spec.Subnet})
	if err != nil {
		return err
	}
	taken, err := v.listPorts(ctx, url.Values{"network_id": {a.network.ID}, "fixed_ips": {"ip_address=" + spec.Address}}, func(p *port) bool {
		return p.ID != v.balancer.PortID && p.NetworkID == a.network.ID &&
			slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.Address.String() == spec.Address })
	})
	if len(taken) > 0 {
		return provider.Errorf(provider.ErrInUse, "the address %s is that of port %s", spec.Address, taken[0].ID)
	}
	return err
}

// losesAddress reports that the spec gives up the address which clients now use, though the load balancer stays.
func (v *balancerView) losesAddress(ctx context.Context, spec *provider.LoadBalancerSpec, ext LoadBalancerExtension) (bool, error) {
	f := v.graph.floating
	switch {
	case v.balancer.VIP.Is6():
		return false, nil
	case spec.Internal != v.observed.Spec.Internal:
		return true, nil
	case f == nil:
		return false, nil
	case spec.Address != "":
		return spec.Address != f.Address.String(), nil
	case ext.FloatingNetwork == "" || ext.FloatingNetwork == v.balancer.Tags.value(tagFloatingNetwork):
		return false, nil
	}
	network, err := v.resolver.floatingNetwork(ctx, ext.FloatingNetwork)
	return network.ID != f.NetworkID, err
}

// dropAddress releases the floating IP if it was made for the load balancer, and otherwise only detaches it.
func (v *balancerView) dropAddress(f floatingIP) provider.Write {
	if f.heldBy(v.holder) {
		return v.release(f)
	}
	return driverkit.Write("detach floating IP "+f.Address.String(), func(ctx context.Context) error {
		return v.updateFloatingIP(ctx, f, object{"port_id": nil})
	})
}

// planAddress names the writes that give the load balancer its floating IP. They need no lock in Octavia.
func (v *balancerView) planAddress(ctx context.Context, spec *provider.LoadBalancerSpec) ([]provider.Write, error) {
	b := v.balancer
	attached := v.graph.floating
	switch {
	case !needsFloatingIP(spec, b):
		return nil, nil
	case attached != nil && spec.Address != "" && attached.heldBy(v.holder):
		// An address that a spec names is borrowed from then on, even if it was made here.
		return []provider.Write{driverkit.Write("hand over floating IP "+spec.Address, func(ctx context.Context) error {
			return v.updateFloatingIP(ctx, *attached, object{"description": "", "port_id": b.PortID})
		})}, nil
	case attached != nil:
		return nil, nil
	}
	return v.attachAddress(ctx, spec)
}

// attachAddress names the write that attaches a floating IP, or first those that release the ones it cannot use.
func (v *balancerView) attachAddress(ctx context.Context, spec *provider.LoadBalancerSpec) ([]provider.Write, error) {
	b := v.balancer
	// An earlier load balancer of this name may have left one, or someone may have detached it.
	held, err := v.floatingIPsHeldBy(ctx, v.holder)
	if err != nil {
		return nil, err
	}
	var (
		chosen  floatingIP
		network network
		writes  []provider.Write
	)
	if spec.Address != "" {
		chosen, err = v.borrow(ctx, spec.Address)
	} else {
		network, err = v.resolver.floatingNetwork(ctx, b.Tags.value(tagFloatingNetwork))
	}
	if err != nil {
		return nil, err
	}
	for _, f := range held {
		if chosen.ID == "" && f.NetworkID == network.ID {
			chosen = f
		} else if f.ID != chosen.ID {
			writes = append(writes, v.release(f))
		}
	}
	if len(writes) > 0 {
		return writes, nil
	}
	what := "a new floating IP"
	if chosen.ID != "" {
		what = "floating IP " + chosen.Address.String()
	}
	return []provider.Write{driverkit.Write("attach "+what, func(ctx context.Context) error {
		if chosen.ID != "" {
			return v.associate(ctx, chosen, b.PortID, b.VIP)
		}
		return v.allocate(ctx, v.holder, network.ID, b.PortID, b.VIP)
	})}, nil
}

// releaseHeld names the writes that release every floating IP made for the load balancer.
func (v *balancerView) releaseHeld(ctx context.Context) (writes []provider.Write, err error) {
	held, err := v.floatingIPsHeldBy(ctx, v.holder)
	for _, f := range held {
		writes = append(writes, v.release(f))
	}
	return writes, err
}
