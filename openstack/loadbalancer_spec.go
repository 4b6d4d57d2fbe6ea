package openstack

import (
	"cmp"
	"context"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/muster/muster/provider"
)

// wantedBalancer is a spec with its extension.
type wantedBalancer struct {
	*provider.LoadBalancerSpec
	ext LoadBalancerExtension
	// externalVIP says that the VIP is on an external network, where it needs no floating IP.
	externalVIP bool
}

// maxThreshold is the most probes that Octavia counts.
const maxThreshold = 10

// checkLoadBalancerSpec refuses what needs no request to be refused.
func checkLoadBalancerSpec(spec *provider.LoadBalancerSpec) (*wantedBalancer, error) {
	want := &wantedBalancer{LoadBalancerSpec: spec}
	if err := spec.Extensions.Decode(&want.ext); err != nil {
		return nil, err
	}
	ext := want.ext
	for _, text := range []struct{ field, prefix, value string }{
		{string(provider.FieldDescription), "", spec.Description},
		{string(provider.FieldLoadBalancerNetwork), tagNetwork, spec.Network},
		{string(provider.FieldLoadBalancerSubnet), tagSubnet, spec.Subnet},
		{fieldProvider, tagProvider, ext.Provider},
		{fieldFlavor, tagFlavor, ext.Flavor},
		{fieldAvailabilityZone, "", ext.AvailabilityZone},
		{fieldFloatingNetwork, tagFloatingNetwork, ext.FloatingNetwork},
		{fieldFloatingSubnet, tagFloatingSubnet, ext.FloatingSubnet},
		{fieldMemberSubnet, tagMemberSubnet, ext.MemberSubnet},
	} {
		if err := checkStorable(text.field, text.prefix, text.value); err != nil {
			return nil, err
		}
	}
	for _, l := range spec.Listeners {
		if err := checkHealthCheck(l); err != nil {
			return nil, err
		}
	}
	algorithms := []Algorithm{RoundRobin, LeastConnections, SourceIP, SourceIPPort}
	switch {
	case ext.Algorithm != "" && !slices.Contains(algorithms, ext.Algorithm):
		return nil, provider.Invalid(fieldAlgorithm, "%q is not one of %v", ext.Algorithm, algorithms)
	case ext.HealthyThreshold < 0 || ext.HealthyThreshold > maxThreshold:
		return nil, provider.Invalid(fieldHealthyThreshold, "%d is not between 1 and %d", ext.HealthyThreshold, maxThreshold)
	}
	return want, want.checkLimits()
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
	case h.Threshold > maxThreshold:
		return provider.Invalid(field+".threshold", "must be at most %d for %s", maxThreshold, name)
	case len(h.Path) > 2048 || !storableText.MatchString(h.Path) || strings.HasPrefix(h.Path, "//"):
		return provider.Invalid(field+".path", "must be a URL path of at most 2048 characters, with one / at its start, for %s", name)
	}
	return nil
}

// urlPath matches a path and query in which everything that RFC 3986 reserves is escaped.
var urlPath = regexp.MustCompile(`^(/([-\w.~!$&'()*+,;=:@/?]|%[0-9a-fA-F]{2})*)?$`)

// checkPaths refuses a health check's path that Octavia may refuse, by which time the listener
// and the pool would have been made. A path that have, which may be nil, already uses passes.
func checkPaths(spec *provider.LoadBalancerSpec, have *provider.LoadBalancer) error {
	inUse := map[string]bool{}
	if have != nil {
		for _, l := range have.Spec.Listeners {
			inUse[cmp.Or(l.HealthCheck, &provider.HealthCheck{}).Path] = true
		}
	}
	for _, l := range spec.Listeners {
		path := cmp.Or(l.HealthCheck, &provider.HealthCheck{}).Path
		if !inUse[path] && !urlPath.MatchString(path) {
			return provider.Invalid(string(provider.FieldHealthCheck)+".path",
				"%q, for %s, has a character that a URL must escape as %%XX", path, listenerName(l.Protocol, l.Port))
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

// isExternalVIP reports that a new load balancer's VIP would be on an external network, and that it takes
// no floating IP for that reason. Such a network's subnets are usually hidden from the project.
func (r *resolver) isExternalVIP(ctx context.Context, want *wantedBalancer) (bool, error) {
	a, err := r.attachment(ctx, "", provider.NetworkAttachment{Network: want.Network, Subnet: want.Subnet})
	if err != nil || !a.network.External {
		return false, err
	}
	visible, err := r.subnetsOf(ctx, a.network.ID)
	namesAnother := want.ext.FloatingNetwork != "" || want.ext.FloatingSubnet != ""
	return len(visible) == 0 || (!want.Internal && !namesAnother), err
}

// vip returns the fields that place a new load balancer's address.
func (r *resolver) vip(ctx context.Context, want *wantedBalancer) (object, error) {
	a, err := r.attachment(ctx, "", provider.NetworkAttachment{Network: want.Network, Subnet: want.Subnet})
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
	ipv6 := want.IPFamily == provider.IPv6 || (want.IPFamily == "" && a.subnet.CIDR.Addr().Is6())
	if err := checkSourceRanges(want.LoadBalancerSpec, ipv6); err != nil {
		return nil, err
	}
	fields := object{}
	if ipv6 || !want.needsFloatingIP(nil) {
		fields.setText("vip_address", want.Address)
	}
	hidden := len(candidates) == 0 && len(a.network.Subnets) > 0
	if hidden && (!ipv6 || want.Address != "") {
		fields["vip_network_id"] = a.network.ID
		return fields, nil
	}

	candidates = slices.DeleteFunc(slices.Clone(candidates), func(s subnet) bool { return s.CIDR.Addr().Is6() != ipv6 })
	if len(candidates) == 0 {
		return nil, provider.Invalid(string(field), "has no %s addresses", cmp.Or(want.IPFamily, provider.IPv4))
	}
	if fields["vip_address"] != nil {
		address, _ := netip.ParseAddr(want.Address)
		candidates = slices.DeleteFunc(candidates, func(s subnet) bool { return !s.CIDR.Contains(address) })
		if len(candidates) == 0 {
			return nil, provider.Invalid(string(provider.FieldAddress), "%s is not in the load balancer's %s", address, field)
		}
	}
	if len(candidates) == 1 || ipv6 {
		fields["vip_subnet_id"] = candidates[0].ID
	} else {
		// Octavia picks an IPv4 subnet that has room.
		fields["vip_network_id"] = a.network.ID
	}
	return fields, nil
}

// fixedChanges returns the differences that only a new load balancer can meet.
func (r *resolver) fixedChanges(ctx context.Context, b *balancer, want *wantedBalancer) ([]provider.FieldChange, error) {
	var c comparison
	network := cmp.Or(b.Tags.value(tagNetwork), b.NetworkID)
	subnet := cmp.Or(b.Tags.value(tagSubnet), b.SubnetID)
	if cmp.Or(want.Network, network) != network || cmp.Or(want.Subnet, subnet) != subnet {
		a, err := r.attachment(ctx, "", provider.NetworkAttachment{Network: want.Network, Subnet: want.Subnet})
		if err != nil {
			return nil, err
		}
		if a.network.ID != b.NetworkID {
			c.differs(string(provider.FieldLoadBalancerNetwork), network, cmp.Or(want.Network, a.network.Name))
		} else if cmp.Or(a.subnet.ID, b.SubnetID) != b.SubnetID {
			c.differs(string(provider.FieldLoadBalancerSubnet), subnet, want.Subnet)
		}
	}
	family := provider.IPv4
	if b.VIP.Is6() {
		family = provider.IPv6
	}
	c.text(string(provider.FieldIPFamily), string(family), string(want.IPFamily))
	if want.Internal || want.externalVIP || b.VIP.Is6() {
		c.text(string(provider.FieldAddress), b.VIP.String(), want.Address)
	}
	ext := want.ext
	// Octavia stores the driver that an alias such as "octavia" stands for.
	if ext.Provider != b.Tags.value(tagProvider) && !sameDriver(ext.Provider, b.Provider) {
		c.text(fieldProvider, b.Provider, ext.Provider)
	}
	c.text(fieldAvailabilityZone, b.Zone, ext.AvailabilityZone)
	if !slices.Contains([]string{"", b.flavor(), b.FlavorID}, ext.Flavor) {
		id, err := r.balancerFlavor(ctx, ext.Flavor)
		if err != nil {
			return nil, err
		}
		if id != b.FlavorID {
			c.differs(fieldFlavor, b.flavor(), ext.Flavor)
		}
	}
	return c.changes, nil
}
