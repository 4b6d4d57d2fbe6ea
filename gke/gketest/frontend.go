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

// sameIP compares two addresses, however they are spelt.
func sameIP(a, b string) bool {
	first, err := netip.ParseAddr(bareIP(a))
	second, _ := netip.ParseAddr(bareIP(b))
	return err == nil && first == second
}

func (c *Cloud) findReservation(region ref, ip string) *resource {
	for _, res := range c.all(region.sibling("addresses", "")) {
		if sameIP(res.body.(*compute.Address).Address, ip) {
			return res
		}
	}
	return nil
}

func (c *Cloud) rulesAt(region ref, ip string) (rules []*resource) {
	for _, res := range c.all(region.sibling("forwardingRules", "")) {
		if sameIP(res.body.(*compute.ForwardingRule).IPAddress, ip) {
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
	// Naming the ephemeral address of a forwarding rule promotes it.
	rules := c.rulesAt(in.target, a.Address)
	if len(rules) > 0 {
		if err := completePromotion(a, rules[0].body.(*compute.ForwardingRule)); err != nil {
			return nil, err
		}
	}
	s, err := c.completeAddress(a, in.target.scope)
	if err != nil {
		return nil, err
	}

	internal := a.AddressType == "INTERNAL"
	switch {
	case a.Address == "":
		if a.Address, err = c.newIP(s, a.AddressType, a.IpVersion); err != nil {
			return nil, err
		}
	case c.findReservation(in.target, a.Address) != nil:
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

// completePromotion checks the reservation of a rule's ephemeral address, which
// for IPv6 takes other fields than a new address, and fills it in from the rule.
func completePromotion(a *compute.Address, rule *compute.ForwardingRule) *apiError {
	external := rule.LoadBalancingScheme == "EXTERNAL"
	switch {
	case cmp.Or(a.NetworkTier, "PREMIUM") != rule.NetworkTier:
		return invalid("resource.networkTier", a.NetworkTier, "The network tier must be that of the forwarding rule.")
	case rule.IpVersion != "IPV6":
		return nil
	case a.IpVersion != "":
		return invalid("resource.ipVersion", a.IpVersion, "An address and its version cannot both be given.")
	case a.PrefixLength != 96:
		return required("resource.prefixLength")
	case external && a.Subnetwork != "":
		return invalid("resource.subnetwork", a.Subnetwork, "An external address that exists takes no subnetwork.")
	}
	a.IpVersion = "IPV6"
	if external {
		a.Subnetwork = rule.Subnetwork
		a.Ipv6EndpointType = "NETLB"
	}
	return nil
}

// completeAddress checks a new address and fills in its defaults. It returns
// the address's subnetwork, which is nil for an external IPv4 one.
func (c *Cloud) completeAddress(a *compute.Address, regionScope string) (s *subnet, err *apiError) {
	a.AddressType = cmp.Or(a.AddressType, "EXTERNAL")
	a.NetworkTier = cmp.Or(a.NetworkTier, "PREMIUM")
	a.Labels = nil
	a.LabelFingerprint = noLabels // Only setLabels sets them.

	internal := a.AddressType == "INTERNAL"
	switch {
	case internal || a.IpVersion == "IPV6":
		if s, err = c.subnetFor("resource", "", a.Subnetwork, regionScope); err != nil {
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
	return s, nil
}

type portRange struct{ low, high int }

func parsePorts(field, text string) (portRange, *apiError) {
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	l, errLow := strconv.Atoi(low)
	h, errHigh := strconv.Atoi(high)
	validRange := 1 <= l && l <= h && h <= 65535
	if errLow != nil || errHigh != nil || !validRange {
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

	service, err := c.bindBackendService(r, in.target.scope)
	if err != nil {
		return nil, err
	}
	if r.LoadBalancingScheme == "EXTERNAL" && r.Network != "" {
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

// bindBackendService returns the backend service that a rule names, if it suits
// the rule, and gives the rule its full URL.
func (c *Cloud) bindBackendService(r *compute.ForwardingRule, regionScope string) (*resource, *apiError) {
	service, err := c.resolveLink("resource.backendService", r.BackendService, "backendServices")
	if err != nil {
		return nil, err
	}
	r.BackendService = service.link()
	backend := service.body.(*compute.BackendService)
	switch {
	case service.scope != regionScope || backend.LoadBalancingScheme != r.LoadBalancingScheme:
		return nil, invalid("resource.backendService", r.BackendService, "The backend service must have the same region and scheme.")
	case backend.Protocol != "UNSPECIFIED" && backend.Protocol != r.IPProtocol:
		return nil, invalid("resource.IPProtocol", r.IPProtocol, "The protocol must match that of the backend service.")
	}
	return service, nil
}

// bindAddress gives a rule its IP as a literal, and returns the reservation
// behind it, if there is one.
func (c *Cloud) bindAddress(region ref, r *compute.ForwardingRule, s *subnet) (res *resource, err *apiError) {
	const field = "resource.IPAddress"
	_, notIP := netip.ParseAddr(bareIP(r.IPAddress))
	switch {
	case r.IPAddress == "":
		r.IPAddress, err = c.newIP(s, r.LoadBalancingScheme, r.IpVersion)
	case notIP != nil: // It is the name or the URL of a reservation.
		link := r.IPAddress
		if !strings.Contains(link, "/") {
			link = region.sibling("addresses", link).String()
		}
		res, err = c.resolveLink(field, link, "addresses")
	default:
		res = c.findReservation(region, r.IPAddress)
		inSubnet := r.LoadBalancingScheme == "INTERNAL" && s.contains(r.IPAddress)
		if res == nil && !inSubnet {
			err = invalid(field, r.IPAddress, "The specified IP address was not found in region '"+region.place().name+"'.")
		}
	}
	if err != nil {
		return nil, err
	}

	if res != nil {
		a := res.body.(*compute.Address)
		samePlace := res.scope == region.scope && a.Subnetwork == r.Subnetwork
		switch {
		case res.unready:
			return nil, notReady(res.ref)
		case !samePlace || a.AddressType != r.LoadBalancingScheme || a.NetworkTier != r.NetworkTier:
			return nil, invalid(field, r.IPAddress, "The address must match the rule's region, scheme, network tier and subnetwork.")
		}
		r.IPAddress = a.Address
	}
	if strings.Contains(r.IPAddress, ":") {
		r.IPAddress = bareIP(r.IPAddress) + "/96"
	}
	return res, nil
}

// checkSharing refuses a rule that cannot share its IP with the rules that
// already use it. address is the IP's reservation, or nil.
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

// setRuleTarget points a forwarding rule at another backend service.
func (c *Cloud) setRuleTarget(in *call) (any, *apiError) {
	req, err := decode[compute.TargetReference](in)
	if err != nil {
		return nil, err
	}
	res, err := c.findReady(in.target)
	if err != nil {
		return nil, err
	}
	rule := *res.body.(*compute.ForwardingRule)
	rule.BackendService = req.Target
	service, err := c.bindBackendService(&rule, res.scope)
	if err != nil {
		return nil, err
	}
	// The service comes first among what a rule uses.
	return c.replace(in, res, &rule, append([]ref{service.ref}, res.uses[1:]...))
}
