package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/muster/muster/provider"
)

// checkLoadBalancerSpec refuses what needs no request to be refused, and returns the extension.
func checkLoadBalancerSpec(spec *provider.LoadBalancerSpec) (ext LoadBalancerExtension, err error) {
	if err := spec.Extensions.Decode(&ext); err != nil {
		return ext, err
	}
	for _, text := range []struct{ field, prefix, value string }{
		{string(provider.FieldDescription), "", spec.Description},
		{string(provider.FieldLoadBalancerNetwork), tagNetwork, spec.Network},
		{string(provider.FieldLoadBalancerSubnet), tagSubnet, spec.Subnet},
		{fieldProvider, tagProvider, ext.Provider},
		{fieldFlavor, tagFlavor, ext.Flavor},
		{fieldFloatingNetwork, tagFloatingNetwork, ext.FloatingNetwork},
		{fieldMemberSubnet, tagMemberSubnet, ext.MemberSubnet},
	} {
		if err := checkStorable(text.field, text.prefix, text.value); err != nil {
			return ext, err
		}
	}
	for _, l := range spec.Listeners {
		if err := checkHealthCheck(l); err != nil {
			return ext, err
		}
	}
	return ext, nil
}

// checkStorable refuses a value that does not fit in one of Octavia's strings after the prefix.
func checkStorable(field, prefix, value string) error {
	if most := maxText - len(prefix); utf8.RuneCountInString(value) > most || !storableText.MatchString(value) {
		return provider.Invalid(field, "Octavia can store at most %d characters here, and no emoji", most)
	}
	return nil
}

// maxCheckTime is far below what overflows HAProxy's timers and Octavia's columns, which its API does not check.
const maxCheckTime = 24 * time.Hour

// checkHealthCheck names the listener by its port, since its index is that after sorting.
func checkHealthCheck(l provider.Listener) error {
	const field = string(provider.FieldHealthCheck)
	h := l.HealthCheck
	name := listenerName(l.Protocol, l.Port)
	switch {
	case h == nil:
		return nil
	case l.Protocol == provider.UDP && h.Protocol == provider.HTTPS, l.Protocol == provider.TCP && h.Protocol == provider.UDP:
		return provider.Unsupported(field+".protocol", "Octavia cannot check %s with %s", name, h.Protocol)
	case h.Protocol == provider.UDP && h.Interval != 0 && seconds(h.Interval) < 3:
		return provider.Invalid(field+".interval", "must be at least 3s for the UDP check of %s", name)
	case time.Duration(h.Interval) > maxCheckTime:
		return provider.Invalid(field+".interval", "must be at most %v for %s", maxCheckTime, name)
	case time.Duration(h.Timeout) > maxCheckTime:
		return provider.Invalid(field+".timeout", "must be at most %v for %s", maxCheckTime, name)
	case h.Threshold > 10:
		return provider.Invalid(field+".threshold", "must be at most 10 for %s", name)
	case len(h.Path) > 2048 || !storableText.MatchString(h.Path) || strings.HasPrefix(h.Path, "//"):
		return provider.Invalid(field+".path", "must be a URL path of at most 2048 characters, with one / at its start, for %s", name)
	}
	return nil
}

// checkOVN refuses what Octavia's OVN driver lacks.
func checkOVN(spec *provider.LoadBalancerSpec) error {
	const field = string(provider.FieldHealthCheck)
	everyone := func(cidr string) bool { return cidr == "0.0.0.0/0" || cidr == "::/0" }
	if len(spec.SourceRanges) > 0 && !slices.ContainsFunc(spec.SourceRanges, everyone) {
		return provider.Unsupported(string(provider.FieldSourceRanges), "Octavia's OVN driver has none: use the backends' security groups")
	}
	for _, l := range spec.Listeners {
		switch h := l.HealthCheck; {
		case h == nil:
		case h.Protocol == provider.HTTP || h.Protocol == provider.HTTPS:
			return provider.Unsupported(field+".protocol", "Octavia's OVN driver has no %s health checks", h.Protocol)
		case h.Port != l.BackendPort:
			return provider.Unsupported(field+".port", "Octavia's OVN driver checks only the backend port")
		}
	}
	return nil
}

func checkSourceRanges(spec *provider.LoadBalancerSpec, ipv6 bool) error {
	for _, cidr := range spec.SourceRanges {
		if prefix, _ := netip.ParsePrefix(cidr); prefix.Addr().Is6() != ipv6 {
			return provider.Invalid(string(provider.FieldSourceRanges), "%s is not of the load balancer's IP family", cidr)
		}
	}
	return nil
}

// chooseDriver returns the Octavia driver to ask for, or "" for the cloud's default. Nothing tells which
// that is, so where it could be OVN and OVN cannot serve the spec, it asks for Amphora.
func (r *resolver) chooseDriver(ctx context.Context, spec *provider.LoadBalancerSpec, named string) (string, error) {
	lacking := checkOVN(spec)
	if named == "" && lacking == nil {
		return "", nil
	}
	drivers, err := r.names.Get(ctx, "drivers", func(ctx context.Context) (names []string, err error) {
		found, err := list[entity](ctx, r.octavia, "lbaas/providers", "providers", nil, nil)
		for _, d := range found {
			names = append(names, d.Name)
		}
		return names, err
	})
	hidden := errors.Is(err, provider.ErrPermissionDenied)
	switch {
	case err != nil && !hidden:
		return "", err
	case named != "" && !hidden && !slices.Contains(drivers, named):
		return "", provider.Invalid(fieldProvider, "the cloud has no driver %q, only %v", named, drivers)
	case named == ovn || (named == "" && slices.Equal(drivers, []string{ovn})):
		return ovn, lacking
	case named == "" && slices.Contains(drivers, ovn) && slices.Contains(drivers, "amphora"):
		return "amphora", nil
	}
	return named, nil
}

// balancerFlavor returns the ID of an Octavia flavor, or "" for none.
func (r *resolver) balancerFlavor(ctx context.Context, ref string) (string, error) {
	type flavor struct {
		entity
		Enabled bool `json:"enabled"`
	}
	if ref == "" {
		return "", nil
	}
	found, err := r.entities.Get(ctx, "load balancer flavor "+ref, func(ctx context.Context) (entity, error) {
		all, err := list(ctx, r.octavia, "lbaas/flavors", "flavors", nil, func(f *flavor) bool { return f.Enabled })
		if err != nil {
			return entity{}, err
		}
		found, err := pick(fieldFlavor, "enabled load balancer flavor", ref, all)
		return found.entity, err
	})
	return found.ID, err
}

// vip returns the fields that place a new load balancer's address.
func (r *resolver) vip(ctx context.Context, spec *provider.LoadBalancerSpec) (object, error) {
	a, err := r.attachment(ctx, "", provider.NetworkAttachment{Network: spec.Network, Subnet: spec.Subnet})
	if err != nil {
		return nil, err
	}
	field := provider.FieldLoadBalancerSubnet
	candidates := []subnet{a.subnet}
	if a.subnet.ID == "" {
		field = provider.FieldLoadBalancerNetwork
		if candidates, err = r.subnetsOf(ctx, a.network.ID); err != nil {
			return nil, err
		}
	}
	ipv6 := spec.IPFamily == provider.IPv6 || (spec.IPFamily == "" && a.subnet.CIDR.Addr().Is6())
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(s subnet) bool { return s.CIDR.Addr().Is6() != ipv6 })
	if len(candidates) == 0 {
		return nil, provider.Invalid(string(field), "has no %s addresses", cmp.Or(spec.IPFamily, provider.IPv4))
	}
	fields := object{}
	if spec.Address != "" && (spec.Internal || ipv6) {
		address, _ := netip.ParseAddr(spec.Address)
		candidates = slices.DeleteFunc(candidates, func(s subnet) bool { return !s.CIDR.Contains(address) })
		if len(candidates) == 0 {
			return nil, provider.Invalid(string(provider.FieldAddress), "%s is not in the load balancer's %s", address, field)
		}
		fields["vip_address"] = spec.Address
	}
	if len(candidates) == 1 || ipv6 {
		fields["vip_subnet_id"] = candidates[0].ID
	} else {
		// Octavia picks an IPv4 subnet that has room.
		fields["vip_network_id"] = a.network.ID
	}
	return fields, checkSourceRanges(spec, ipv6)
}

// fixedChanges returns the differences that only a new load balancer can meet.
func (r *resolver) fixedChanges(ctx context.Context, b *balancer, spec *provider.LoadBalancerSpec, ext LoadBalancerExtension) ([]provider.FieldChange, error) {
	var c comparison
	network := cmp.Or(b.Tags.value(tagNetwork), b.NetworkID)
	subnet := cmp.Or(b.Tags.value(tagSubnet), b.SubnetID)
	if cmp.Or(spec.Network, network) != network || cmp.Or(spec.Subnet, subnet) != subnet {
		a, err := r.attachment(ctx, "", provider.NetworkAttachment{Network: spec.Network, Subnet: spec.Subnet})
		if err != nil {
			return nil, err
		}
		if a.network.ID != b.NetworkID {
			c.differs(string(provider.FieldLoadBalancerNetwork), network, cmp.Or(spec.Network, a.network.Name))
		} else if cmp.Or(a.subnet.ID, b.SubnetID) != b.SubnetID {
			c.differs(string(provider.FieldLoadBalancerSubnet), subnet, spec.Subnet)
		}
	}
	family := provider.IPv4
	if b.VIP.Is6() {
		family = provider.IPv6
	}
	c.text(string(provider.FieldIPFamily), string(family), string(spec.IPFamily))
	if spec.Internal || b.VIP.Is6() {
		c.text(string(provider.FieldAddress), b.VIP.String(), spec.Address)
	}
	// Octavia stores the driver that an alias such as "octavia" stands for.
	if ext.Provider != b.Tags.value(tagProvider) {
		c.text(fieldProvider, b.Provider, ext.Provider)
	}
	if have := b.extension().Flavor; ext.Flavor != "" && ext.Flavor != have && ext.Flavor != b.FlavorID {
		id, err := r.balancerFlavor(ctx, ext.Flavor)
		if err != nil {
			return nil, err
		}
		if id != b.FlavorID {
			c.differs(fieldFlavor, have, ext.Flavor)
		}
	}
	return c.changes, nil
}
