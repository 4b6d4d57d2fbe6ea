package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// needsFloatingIP reports whether the spec asks for one, for b if that is not nil.
// An IPv6 address, or one on an external network, is reached as it is.
func (want *wantedBalancer) needsFloatingIP(b *balancer) bool {
	ipv4 := want.IPFamily != provider.IPv6 && (b == nil || b.VIP.Is4())
	return ipv4 && !want.Internal && !want.externalVIP
}

// floatingSource is where a new floating IP comes from. Its subnet is unset if any will do, and has no CIDR if it is hidden.
type floatingSource struct {
	network network
	subnet  subnet
}

// mayHold reports that nothing shows the address to be from elsewhere.
func (s floatingSource) mayHold(f floatingIP) bool {
	inSubnet := !s.subnet.CIDR.IsValid() || s.subnet.CIDR.Contains(f.Address)
	return f.NetworkID == s.network.ID && inSubnet
}

// floatingSource resolves an external network and one of its subnets, either or both of which may be left out.
// from is the ID of the VIP's network, whose router then decides.
func (r *resolver) floatingSource(ctx context.Context, networkRef, subnetRef, from string) (s floatingSource, err error) {
	if subnetRef == "" {
		s.network, err = r.floatingNetwork(ctx, networkRef, from)
		return s, err
	}
	s.subnet, err = r.subnet(ctx, fieldFloatingSubnet, subnetRef)
	if errors.Is(err, provider.ErrInvalid) && uuidPattern.MatchString(subnetRef) {
		// A network lists the IDs of its subnets even to those who may not see them.
		s.subnet.ID = subnetRef
	} else if err != nil {
		return s, err
	}
	holdsSubnet := func(n *network) bool { return n.External && slices.Contains(n.Subnets, s.subnet.ID) }
	if networkRef != "" {
		s.network, err = r.floatingNetwork(ctx, networkRef, from)
		if err == nil && !holdsSubnet(&s.network) {
			err = provider.Invalid(fieldFloatingSubnet, "the network %q has no subnet %q", networkRef, subnetRef)
		}
		return s, err
	}
	found, err := list(ctx, r.neutron, "networks", "networks", url.Values{"router:external": {"true"}}, holdsSubnet)
	if len(found) == 0 {
		return s, cmp.Or[error](err, provider.Invalid(fieldFloatingSubnet, "no external network has a subnet %q", subnetRef))
	}
	s.network = found[0]
	return s, nil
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
	if v.servesAnotherPort(f) {
		return f, provider.Errorf(provider.ErrInUse, "the address %s is attached to port %s", address, f.PortID)
	}
	return f, nil
}

func (v *balancerView) servesAnotherPort(f floatingIP) bool {
	ours := v.balancer != nil && f.PortID == v.balancer.PortID
	return f.PortID != "" && !ours
}

// checkAddress makes sure that the floating IP which the spec asks for can be had.
func (v *balancerView) checkAddress(ctx context.Context, want *wantedBalancer) (err error) {
	switch {
	case !want.needsFloatingIP(nil):
	case want.Address != "":
		_, err = v.borrow(ctx, want.Address)
	case want.ext.FloatingSubnet != "":
		_, err = v.resolver.floatingSource(ctx, want.ext.FloatingNetwork, want.ext.FloatingSubnet, "")
	default:
		from, err := v.vipNetworkID(ctx, want)
		if err != nil {
			return err
		}
		return v.resolver.checkFloatingIP(ctx, provider.FieldInternal, want.ext.FloatingNetwork, from)
	}
	return err
}

// vipNetworkID returns the network on which the spec has the VIP.
func (v *balancerView) vipNetworkID(ctx context.Context, want *wantedBalancer) (string, error) {
	ref := provider.NetworkAttachment{Network: want.Network, Subnet: want.Subnet}
	if v.balancer != nil && ref == (provider.NetworkAttachment{}) {
		return v.balancer.NetworkID, nil
	}
	a, err := v.resolver.attachment(ctx, "", ref)
	return a.network.ID, err
}

// checkVIPIsFree keeps a load balancer from being deleted for a successor whose address is taken.
// It sees only the project's own ports.
func (v *balancerView) checkVIPIsFree(ctx context.Context, want *wantedBalancer) error {
	if want.Address == "" || want.needsFloatingIP(nil) {
		return nil
	}
	a, err := v.resolver.attachment(ctx, "", provider.NetworkAttachment{Network: want.Network, Subnet: want.Subnet})
	if err != nil {
		return err
	}
	taken, err := v.listPorts(ctx, url.Values{"network_id": {a.network.ID}, "fixed_ips": {"ip_address=" + want.Address}}, func(p *port) bool {
		return p.ID != v.balancer.PortID && p.NetworkID == a.network.ID &&
			slices.ContainsFunc(p.FixedIPs, func(ip fixedIP) bool { return ip.Address.String() == want.Address })
	})
	if len(taken) > 0 {
		return provider.Errorf(provider.ErrInUse, "the address %s is that of port %s", want.Address, taken[0].ID)
	}
	return err
}

// losesAddress reports that the spec gives up the address which clients now use, though the load balancer stays.
func (v *balancerView) losesAddress(ctx context.Context, want *wantedBalancer) (bool, error) {
	f := v.graph.floating
	switch {
	case v.balancer.VIP.Is6() || want.externalVIP:
		return false, nil
	case want.Internal != v.observed.Spec.Internal:
		return true, nil
	case f == nil:
		return false, nil
	case want.Address != "":
		return want.Address != f.Address.String(), nil
	}
	return v.leavesFloatingSource(ctx, want.ext, *f)
}

// leavesFloatingSource reports that the extension names a network or subnet which the floating IP is not from.
func (v *balancerView) leavesFloatingSource(ctx context.Context, ext LoadBalancerExtension, f floatingIP) (bool, error) {
	hadNetwork := v.balancer.Tags.value(tagFloatingNetwork)
	hadSubnet := v.balancer.Tags.value(tagFloatingSubnet)
	network := cmp.Or(ext.FloatingNetwork, hadNetwork)
	if network == hadNetwork && cmp.Or(ext.FloatingSubnet, hadSubnet) == hadSubnet {
		return false, nil
	}
	source, err := v.resolver.floatingSource(ctx, network, ext.FloatingSubnet, v.balancer.NetworkID)
	if err != nil {
		return false, err
	}
	// Of a hidden subnet, only the record of another can show that the address is not from it.
	hidden := source.subnet.ID != "" && !source.subnet.CIDR.IsValid()
	fromAnother := hadSubnet != "" && hadSubnet != ext.FloatingSubnet
	return !source.mayHold(f) || (hidden && fromAnother), nil
}

// dropAddress takes a floating IP from the load balancer. It releases one that was made for it, unless
// that is to be kept or someone has moved it to another port: then it only removes the mark.
func (v *balancerView) dropAddress(f floatingIP, keep bool) provider.Write {
	switch {
	case v.servesAnotherPort(f):
		return v.handOver(f, object{})
	case !f.heldBy(v.holder):
		return driverkit.Write("detach floating IP "+f.Address.String(), func(ctx context.Context) error {
			return v.updateFloatingIP(ctx, f, object{"port_id": nil})
		})
	case keep:
		return v.handOver(f, object{"port_id": nil})
	}
	return v.release(f)
}

// handOver removes the mark from a floating IP, so that nothing releases it, and sets the other fields.
func (v *balancerView) handOver(f floatingIP, fields object) provider.Write {
	fields["description"] = ""
	return driverkit.Write("hand over floating IP "+f.Address.String(), func(ctx context.Context) error {
		return v.updateFloatingIP(ctx, f, fields)
	})
}

// planAddress names the step that gives the load balancer its floating IP. It needs no lock in Octavia.
func (v *balancerView) planAddress(ctx context.Context, want *wantedBalancer) (provider.Step, error) {
	b := v.balancer
	attached := v.graph.floating
	switch {
	case !want.needsFloatingIP(b):
		return provider.Step{}, nil
	case attached == nil:
		return v.attachAddress(ctx, want)
	case want.Address != "" && attached.heldBy(v.holder):
		// An address that a spec names is borrowed from then on, even if it was made here.
		return provider.Step{Writes: driverkit.Together(v.handOver(*attached, object{"port_id": b.PortID}))}, nil
	}
	return provider.Step{Writes: driverkit.InOrder(v.noteKeeping(*attached, want.ext.KeepFloatingIP))}, nil
}

// noteKeeping names the write, if one is needed, that says on the floating IP itself whether
// it is to be kept. The load balancer says so too, but may go first.
func (v *balancerView) noteKeeping(f floatingIP, keep bool) []provider.Write {
	if !f.heldBy(v.holder) || f.kept() == keep {
		return nil
	}
	return []provider.Write{driverkit.Write("tag floating IP "+f.Address.String(), func(ctx context.Context) error {
		return v.neutron.write(ctx, http.MethodPut, route("floatingips", f.ID, "tags"), object{"tags": f.Tags.with(tagKeepFloatingIP, tagFlag(keep))})
	})}
}

// attachAddress names the write that attaches a floating IP, or first those that drop the ones it cannot use.
func (v *balancerView) attachAddress(ctx context.Context, want *wantedBalancer) (provider.Step, error) {
	b := v.balancer
	// An earlier load balancer of this name may have left one, or someone may have detached or moved it.
	held, err := v.floatingIPsHeldBy(ctx, v.holder)
	if err != nil {
		return provider.Step{}, err
	}
	var (
		chosen floatingIP
		source floatingSource
	)
	if want.Address != "" {
		chosen, err = v.borrow(ctx, want.Address)
	} else {
		source, err = v.resolver.floatingSource(ctx, b.Tags.value(tagFloatingNetwork), want.ext.FloatingSubnet, b.NetworkID)
	}
	if err != nil {
		return provider.Step{}, err
	}
	if i := slices.IndexFunc(held, func(f floatingIP) bool { return f.PortID == "" && source.mayHold(f) }); i >= 0 {
		chosen = held[i]
	}

	var (
		step  provider.Step
		drops []provider.Write
	)
	for _, f := range held {
		if f.ID == chosen.ID {
			continue
		}
		if chosen.ID == "" && f.PortID == b.PortID {
			return provider.Step{Waiting: "Neutron to show floating IP " + f.Address.String()}, nil
		}
		drops = append(drops, v.dropAddress(f, want.ext.KeepFloatingIP))
		if chosen.ID == "" && v.servesAnotherPort(f) {
			step.Replaces = true
			step.Err = provider.Errorf(provider.ErrInUse, "its address %s has been moved to port %s, so it needs a new one", f.Address, f.PortID)
		}
	}
	step.Writes = driverkit.FirstStage(drops, []provider.Write{v.attachment(chosen, source)})
	return step, nil
}

// attachment returns the write that attaches the chosen floating IP, or if that is unset a new one.
func (v *balancerView) attachment(chosen floatingIP, source floatingSource) provider.Write {
	b := v.balancer
	if chosen.ID != "" {
		return driverkit.Write("attach floating IP "+chosen.Address.String(), func(ctx context.Context) error {
			return v.associate(ctx, chosen, b.PortID, b.VIP)
		})
	}
	// Neutron makes, marks and attaches it all or not at all, and refuses a second for the port, so a repeat leaks nothing.
	body := object{"description": v.holder.description(), "floating_network_id": source.network.ID, "port_id": b.PortID, "fixed_ip_address": b.VIP}
	body.setText("subnet_id", source.subnet.ID)
	return driverkit.Write("attach a new floating IP", func(ctx context.Context) error {
		return v.neutron.write(ctx, http.MethodPost, "floatingips", object{"floatingip": body})
	})
}

// dropHeld names the writes that drop every floating IP made for the load balancer. One whose own tag says so is always kept.
func (v *balancerView) dropHeld(ctx context.Context, keep bool) (writes []provider.Write, err error) {
	held, err := v.floatingIPsHeldBy(ctx, v.holder)
	for _, f := range held {
		writes = append(writes, v.dropAddress(f, keep || f.kept()))
	}
	return writes, err
}
