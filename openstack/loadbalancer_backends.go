package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/muster/muster/provider"
)

// backendsOf chooses the address by which the load balancer reaches each target, and the subnet to tell Octavia of.
func (r *resolver) backendsOf(ctx context.Context, b *balancer, targets []provider.Target) ([]backend, error) {
	var (
		named subnet
		err   error
	)
	memberSubnet := b.Tags.value(tagMemberSubnet)
	if memberSubnet != "" {
		if named, err = r.subnet(ctx, fieldMemberSubnet, memberSubnet); err != nil {
			return nil, err
		}
	}
	vipPrefix := sync.OnceValues(func() (netip.Prefix, error) { return r.vipPrefix(ctx, b) })
	backends := make([]backend, len(targets))
	for i, t := range targets {
		usable := usableAddresses(t, b, named)
		if len(usable) > 1 && named.ID == "" {
			own, err := vipPrefix()
			if err != nil {
				return nil, err
			}
			// One in the VIP's subnet is best.
			usable = usable[max(slices.IndexFunc(usable, own.Contains), 0):]
		}
		address := cmp.Or(usable...)
		unreachable := !address.IsValid() && len(t.Addresses) > 0
		required := !t.KeepOnly && !t.Optional
		if unreachable && required {
			return nil, noUsableAddress(t, memberSubnet)
		}
		backends[i] = backend{
			name: t.Name, ref: t.Ref, address: address, subnetID: named.ID, keepOnly: t.KeepOnly || !address.IsValid(),
			serverID: strings.ToLower(t.ProviderID[strings.LastIndex(t.ProviderID, "/")+1:]),
		}
	}
	// OVN probes a member from the subnet that it is told of, and no route leads from an external network to a private one.
	needsSubnets := b.Provider == ovn || b.Tags.flag(tagExternalVIP)
	if memberSubnet == "" && needsSubnets {
		err = r.setOwnSubnets(ctx, b, backends)
	}
	return backends, err
}

// usableAddresses returns the target's internal addresses in the named subnet, or if that is unset those of the VIP's family.
func usableAddresses(t provider.Target, b *balancer, named subnet) (usable []netip.Addr) {
	for _, a := range t.Addresses {
		suits := a.IP.Is6() == b.VIP.Is6()
		if named.ID != "" {
			suits = named.CIDR.Contains(a.IP)
		}
		if suits && !isFloating(a, t.Addresses) {
			usable = append(usable, a.IP)
		}
	}
	return usable
}

func noUsableAddress(t provider.Target, memberSubnet string) error {
	where := "of the load balancer's IP family"
	if memberSubnet != "" {
		where = fmt.Sprintf("in the subnet %q", memberSubnet)
	}
	return provider.Invalid("backends", "instance %q has no address %s", t.Name, where)
}

// vipPrefix returns the CIDR of the VIP's subnet. It is unset if that is hidden from the project.
func (r *resolver) vipPrefix(ctx context.Context, b *balancer) (netip.Prefix, error) {
	s, err := r.subnet(ctx, string(provider.FieldLoadBalancerSubnet), b.SubnetID)
	if errors.Is(err, provider.ErrInvalid) {
		return netip.Prefix{}, nil
	}
	return s.CIDR, err
}

// setOwnSubnets gives each backend the subnet that its address is in, or else the VIP's.
func (r *resolver) setOwnSubnets(ctx context.Context, b *balancer, backends []backend) error {
	if len(backends) == 0 {
		return nil
	}
	own, err := r.vipPrefix(ctx, b)
	if err != nil {
		return err
	}
	var elsewhere []netip.Addr
	for _, be := range backends {
		if be.address.IsValid() && !own.Contains(be.address) {
			elsewhere = append(elsewhere, be.address)
		}
	}
	ports, err := r.portsAt(ctx, elsewhere)
	if err != nil {
		return err
	}
	for i := range backends {
		be := &backends[i]
		be.subnetID = b.SubnetID
		for _, p := range ports[be.address] {
			if p.DeviceID == be.serverID {
				be.subnetID = p.subnetAt(be.address)
			}
		}
	}
	return nil
}

// addressesAtOnce keeps the URL of a list of ports under 4 kB.
const addressesAtOnce = 50

// portsAt returns the project's ports that have each of the addresses. Networks may overlap, so there can be several.
func (s *session) portsAt(ctx context.Context, addresses []netip.Addr) (map[netip.Addr][]port, error) {
	found := map[netip.Addr][]port{}
	for some := range slices.Chunk(addresses, addressesAtOnce) {
		filter := url.Values{}
		for _, address := range some {
			filter.Add("fixed_ips", "ip_address="+address.String())
		}
		ports, err := s.listPorts(ctx, s.inProject(filter), nil)
		if err != nil {
			return nil, err
		}
		byAddress := portsByAddress(ports)
		for _, address := range some {
			found[address] = byAddress[address]
		}
	}
	return found, nil
}

func portsByAddress(ports []port) map[netip.Addr][]port {
	index := map[netip.Addr][]port{}
	for _, p := range ports {
		for _, ip := range p.FixedIPs {
			index[ip.Address] = append(index[ip.Address], p)
		}
	}
	return index
}

// subnetAt returns the subnet of one of the port's addresses.
func (p port) subnetAt(address netip.Addr) string {
	for _, ip := range p.FixedIPs {
		if ip.Address == address {
			return ip.SubnetID
		}
	}
	return ""
}
