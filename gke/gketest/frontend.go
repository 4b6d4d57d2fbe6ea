package gketest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

const maxSharingRules = 10

// newIP allocates a load balancer's address. s is nil for a public IPv4 one.
func (c *Cloud) newIP(s *subnet, scheme, version string) (string, *apiError) {
	switch {
	case version == "IPV6" && (s == nil || s.body.Ipv6AccessType != scheme):
		return "", invalid("resource.subnetwork", "", "An IPv6 address needs a subnetwork with "+scheme+" IPv6 access.")
	case version == "IPV6":
		return s.allocateIPv6(), nil
	case scheme == "INTERNAL":
		return s.allocate(), nil
	}
	return c.publicIP(), nil
}

func bareIP(address string) string { return strings.TrimSuffix(address, "/96") }

func (c *Cloud) reserved(region ref, ip string) *resource {
	for _, res := range c.all(region.sibling("addresses", "")) {
		if res.body.(*compute.Address).Address == bareIP(ip) {
			return res
		}
	}
	return nil
}

func (c *Cloud) rulesAt(region ref, ip string) (rules []*resource) {
	for _, res := range c.all(region.sibling("forwardingRules", "")) {
		if bareIP(res.body.(*compute.ForwardingRule).IPAddress) == bareIP(ip) {
			rules = append(rules, res)
		}
	}
	return rules
}

func (s *subnet) contains(ip string) bool {
	addr, err := netip.ParseAddr(ip)
	return err == nil && s.prefix.Contains(addr)
}

func (c *Cloud) insertAddress(in *call) (any, *apiError) {
	a, err := decode[compute.Address](in)
	if err != nil {
		return nil, err
	}
	if _, err := c.checkNew(in, a); err != nil {
		return nil, err
	}
	a.AddressType = cmp.Or(a.AddressType, "EXTERNAL")
	a.NetworkTier = cmp.Or(a.NetworkTier, "PREMIUM")
	a.Labels = nil
	a.LabelFingerprint = noLabels // Only setLabels sets them.
	internal := a.AddressType == "INTERNAL"
	var s *subnet
	switch {
	case internal || a.IpVersion == "IPV6":
		if s, err = c.subnetFor("resource", "", a.Subnetwork, in.target.scope); err != nil {
			return nil, err
		}
		a.Subnetwork = s.link()
	case a.Subnetwork != "" || a.Purpose != "":
		return nil, invalid("resource.subnetwork", a.Subnetwork, "An external IPv4 address has no subnetwork or purpose.")
	}
	if internal {
		a.Purpose = cmp.Or(a.Purpose, "GCE_ENDPOINT")
	}
	if a.IpVersion == "IPV6" {
		a.PrefixLength = 96
		if !internal && a.Ipv6EndpointType == "" {
			return nil, required("resource.ipv6EndpointType")
		}
	}
	// Naming the ephemeral address of a forwarding rule promotes it.
	rules := c.rulesAt(in.target, a.Address)
	switch {
	case a.Address == "":
		if a.Address, err = c.newIP(s, a.AddressType, a.IpVersion); err != nil {
			return nil, err
		}
	case c.reserved(in.target, a.Address) != nil:
		return nil, invalid("resource.address", a.Address, "Specified IP address is already reserved.")
	case len(rules) == 0 && (!internal || !s.contains(a.Address)):
		return nil, invalid("resource.address", a.Address, "Specified IP address is not allocated to the project or does not belong to the specified scope.")
	}
	return c.create(in, a, nil, func(res *resource) {
		for _, rule := range rules {
			c.setUses(rule, append(slices.Clip(rule.uses), res.ref)...)
		}
		res.refresh = func() {
			a.Users = c.userLinks(res.ref)
			a.Status = "RESERVED"
			if len(a.Users) > 0 {
				a.Status = "IN_USE"
			}
		}
	})
}

type portRange struct{ low, high int }

func parsePorts(field, text string) (portRange, *apiError) {
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	l, errLow := strconv.Atoi(low)
	h, errHigh := strconv.Atoi(high)
	if errLow != nil || errHigh != nil || l < 1 || h < l || h > 65535 {
		return portRange{}, invalid(field, text, "Must be a port or a range of ports between 1 and 65535.")
	}
	return portRange{l, h}, nil
}

func portsOf(r *compute.ForwardingRule) (ranges []portRange, _ *apiError) {
	switch {
	case r.AllPorts && len(r.Ports) == 0 && r.PortRange == "":
		return []portRange{{1, 65535}}, nil
	case r.AllPorts || (len(r.Ports) > 0) == (r.PortRange != ""):
		return nil, invalid("resource.ports", r.Ports, "Exactly one of ports, portRange and allPorts must be given.")
	case r.IPProtocol == "L3_DEFAULT":
		return nil, invalid("resource.allPorts", false, "L3_DEFAULT needs allPorts.")
	case len(r.Ports) > 5:
		return nil, invalid("resource.ports", r.Ports, "Too many ports specified. Maximum is 5.")
	case r.PortRange != "" && r.LoadBalancingScheme == "INTERNAL":
		return nil, invalid("resource.portRange", r.PortRange, "An internal passthrough rule takes ports or allPorts.")
	case r.PortRange != "":
		p, err := parsePorts("resource.portRange", r.PortRange)
		r.PortRange = fmt.Sprintf("%d-%d", p.low, p.high)
		return []portRange{p}, err
	}
	for _, text := range r.Ports {
		p, err := parsePorts("resource.ports", text)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, p)
	}
	return ranges, nil
}

func (c *Cloud) insertForwardingRule(in *call) (any, *apiError) {
	r, err := decode[compute.ForwardingRule](in)
	if err != nil {
		return nil, err
	}
	if _, err := c.checkNew(in, r); err != nil {
		return nil, err
	}
	r.LoadBalancingScheme = cmp.Or(r.LoadBalancingScheme, "EXTERNAL")
	r.IPProtocol = cmp.Or(r.IPProtocol, "TCP")
	r.NetworkTier = cmp.Or(r.NetworkTier, "PREMIUM")
	r.Labels = nil
	r.LabelFingerprint = noLabels // Only setLabels sets them.
	service, err := c.follow("resource.backendService", r.BackendService, "backendServices")
	if err != nil {
		return nil, err
	}
	r.BackendService = service.link()
	backend := service.body.(*compute.BackendService)
	switch {
	case service.scope != in.target.scope || backend.LoadBalancingScheme != r.LoadBalancingScheme:
		return nil, invalid("resource.backendService", r.BackendService, "The backend service must have the same region and scheme.")
	case backend.Protocol != "UNSPECIFIED" && backend.Protocol != r.IPProtocol:
		return nil, invalid("resource.IPProtocol", r.IPProtocol, "The protocol must match that of the backend service.")
	case r.LoadBalancingScheme == "EXTERNAL" && r.Network != "":
		return nil, invalid("resource.network", r.Network, "An external rule has no network.")
	}
	var s *subnet
	if r.LoadBalancingScheme == "INTERNAL" || r.IpVersion == "IPV6" {
		if s, err = c.subnetFor("resource", r.Network, r.Subnetwork, in.target.scope); err != nil {
			return nil, err
		}
		r.Subnetwork = s.link()
		if r.LoadBalancingScheme == "INTERNAL" {
			r.Network = s.body.Network
		}
	}
	address, err := c.bindAddress(in.target, r, s)
	if err != nil {
		return nil, err
	}
	if err := c.checkSharing(in.target, r, address); err != nil {
		return nil, err
	}
	uses := []ref{service.ref}
	if address != nil {
		uses = append(uses, address.ref)
	}
	return c.create(in, r, uses, nil)
}

// bindAddress gives a rule its IP as a literal, and returns the reservation
// behind it, if there is one.
func (c *Cloud) bindAddress(region ref, r *compute.ForwardingRule, s *subnet) (res *resource, err *apiError) {
	const field = "resource.IPAddress"
	if _, notIP := netip.ParseAddr(bareIP(r.IPAddress)); r.IPAddress == "" {
		r.IPAddress, err = c.newIP(s, r.LoadBalancingScheme, r.IpVersion)
	} else if notIP != nil {
		link := r.IPAddress
		if !strings.Contains(link, "/") {
			link = region.sibling("addresses", link).String()
		}
		res, err = c.follow(field, link, "addresses")
	} else if res = c.reserved(region, r.IPAddress); res == nil && (r.LoadBalancingScheme != "INTERNAL" || !s.contains(r.IPAddress)) {
		err = invalid(field, r.IPAddress, "The specified IP address was not found in region '"+region.place().name+"'.")
	}
	if err != nil {
		return nil, err
	}
	if res != nil {
		a := res.body.(*compute.Address)
		switch {
		case res.unready:
			return nil, notReady(res.ref)
		case res.scope != region.scope || a.AddressType != r.LoadBalancingScheme || a.NetworkTier != r.NetworkTier || a.Subnetwork != r.Subnetwork:
			return nil, invalid(field, r.IPAddress, "The address must match the rule's region, scheme, network tier and subnetwork.")
		}
		r.IPAddress = a.Address
	}
	if strings.Contains(r.IPAddress, ":") {
		r.IPAddress = bareIP(r.IPAddress) + "/96"
	}
	return res, nil
}

func (c *Cloud) checkSharing(region ref, r *compute.ForwardingRule, address *resource) *apiError {
	ports, err := portsOf(r)
	if err != nil {
		return err
	}
	others := c.rulesAt(region, r.IPAddress)
	if r.LoadBalancingScheme == "INTERNAL" && len(others) >= maxSharingRules {
		return invalid("resource.IPAddress", r.IPAddress, "At most 10 forwarding rules can share an internal address.")
	}
	for _, res := range others {
		other := res.body.(*compute.ForwardingRule)
		taken, _ := portsOf(other) // It passed when it was inserted.
		overlap := other.IPProtocol == r.IPProtocol && slices.ContainsFunc(ports, func(a portRange) bool {
			return slices.ContainsFunc(taken, func(b portRange) bool { return a.low <= b.high && b.low <= a.high })
		})
		shareable := address != nil && (r.LoadBalancingScheme == "EXTERNAL" || address.body.(*compute.Address).Purpose == "SHARED_LOADBALANCER_VIP")
		if overlap || !shareable {
			return invalid("resource.IPAddress", r.IPAddress, "Specified IP address is in-use and would result in a conflict.")
		}
	}
	return nil
}

func (c *Cloud) patchForwardingRule(in *call) (any, *apiError) {
	res, r, err := edit[compute.ForwardingRule](c, in)
	if err != nil {
		return nil, err
	}
	allowed := *res.body.(*compute.ForwardingRule)
	allowed.AllowGlobalAccess = r.AllowGlobalAccess
	allowed.NetworkTier = r.NetworkTier
	if err := checkFingerprint(r.Fingerprint, allowed.Fingerprint); err != nil {
		return nil, err
	}
	if string(encode(r)) != string(encode(allowed)) {
		return nil, invalid("resource", r.Name, "Only networkTier and allowGlobalAccess can be patched.")
	}
	return c.replace(in, res, r, res.uses)
}

func (c *Cloud) completeFirewall(f *compute.Firewall) *apiError {
	network, err := c.network("resource.network", f.Network)
	if err != nil {
		return err
	}
	f.Network = network.link()
	f.Direction = cmp.Or(f.Direction, "INGRESS")
	f.Priority = cmp.Or(f.Priority, 1000)
	f.LogConfig = cmp.Or(f.LogConfig, &compute.FirewallLogConfig{ForceSendFields: []string{"Enable"}})
	if (len(f.Allowed) > 0) == (len(f.Denied) > 0) {
		return invalid("resource.allowed", "", "Exactly one of allowed and denied must be given.")
	}
	// A rule with no source is open to the world.
	if f.Direction == "INGRESS" && len(f.SourceRanges)+len(f.SourceTags)+len(f.SourceServiceAccounts) == 0 {
		f.SourceRanges = []string{"0.0.0.0/0"}
	}
	families := map[bool]bool{}
	for _, text := range slices.Concat(f.SourceRanges, f.DestinationRanges) {
		addr, err := netip.ParseAddr(text)
		if prefix, notPrefix := netip.ParsePrefix(text); notPrefix == nil {
			addr = prefix.Addr()
			err = nil
		}
		families[addr.Is4()] = true
		if err != nil || len(families) > 1 {
			return invalid("resource.sourceRanges", text, "Must be CIDR ranges, all IPv4 or all IPv6.")
		}
	}
	for _, a := range f.Allowed {
		a.IPProtocol = strings.ToLower(a.IPProtocol)
		if a.IPProtocol == "" {
			return required("resource.allowed.IPProtocol")
		}
		for _, text := range a.Ports {
			if high, ok := strings.CutPrefix(text, "0-"); ok {
				text = high // A firewall's range, unlike a forwarding rule's, may start at 0.
			}
			if _, err := parsePorts("resource.allowed.ports", text); err != nil {
				return err
			}
		}
	}
	if len(f.TargetTags) > 0 && len(f.TargetServiceAccounts) > 0 {
		return invalid("resource.targetTags", f.TargetTags, "Target tags and target service accounts cannot be mixed.")
	}
	return checkTags("resource.targetTags", f.TargetTags)
}

func (c *Cloud) insertFirewall(in *call) (any, *apiError) {
	f, err := decode[compute.Firewall](in)
	if err != nil {
		return nil, err
	}
	if err := c.completeFirewall(f); err != nil {
		return nil, err
	}
	return c.create(in, f, nil, nil)
}

func (c *Cloud) editFirewall(in *call) (any, *apiError) {
	res, f, err := edit[compute.Firewall](c, in)
	if err != nil {
		return nil, err
	}
	if err := c.completeFirewall(f); err != nil {
		return nil, err
	}
	if old := res.body.(*compute.Firewall); f.Network != old.Network || f.Direction != old.Direction {
		return nil, invalid("resource.network", f.Network, "The network and direction cannot be changed.")
	}
	return c.replace(in, res, f, nil)
}
