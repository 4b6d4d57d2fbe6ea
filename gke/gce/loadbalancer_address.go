package gce

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

const (
	schemeInternal   = "INTERNAL"
	schemeExternal   = "EXTERNAL"
	affinityClientIP = "CLIENT_IP"
	sharedPurpose    = "SHARED_LOADBALANCER_VIP"
	// ipv6RangeBits is the prefix length of the range that a forwarding rule has for an IPv6 address.
	ipv6RangeBits = 96
)

// frontend is where a load balancer listens.
type frontend struct {
	scheme string
	ipv6   bool
	// subnet may be zero unless the address lies in one.
	network, subnet gcp.Resource
	// requested is the address that it must have, if any.
	requested netip.Addr
	// reservation is the address, ours or borrowed, or nil until there is one.
	reservation *compute.Address
	borrowed    bool
}

func (f frontend) inSubnet() bool { return f.scheme == schemeInternal || f.ipv6 }

// fits reports whether an address or a forwarding rule can stay.
func (f frontend) fits(scheme, address, subnet string) bool {
	ip := gcp.IP(address)
	inPlace := !f.inSubnet() || gcp.Linked(subnet) == f.subnet
	if cmp.Or(scheme, schemeExternal) != f.scheme || !inPlace {
		return false
	}
	if !ip.IsValid() {
		// An address that is still being reserved has no value yet.
		return true
	}
	return ip.Is6() == f.ipv6 && (!f.requested.IsValid() || ip == f.requested)
}

// keepsNetwork reports whether a spec's network and subnet, either of which may be empty, are the record's.
func (r balancerRecord) keepsNetwork(network, subnet string) bool {
	sameNetwork := network == "" || network == r.Network
	sameSubnet := subnet == "" || subnet == r.Subnet || subnet == gcp.LastSegment(r.Subnet)
	return r.Network != "" && sameNetwork && sameSubnet
}

// keepsAdoptedSubnet is keepsNetwork for an external IPv6 load balancer that is
// being adopted, whose forwarding rules show their subnet but no network.
func (r balancerRecord) keepsAdoptedSubnet(subnet string) bool {
	return r.Network == "" && r.Subnet != "" && cmp.Or(subnet, r.Subnet) == r.Subnet
}

// requestedFrontend returns the scheme, the IP family and the address that a spec asks for.
// sameNetwork says that the spec leaves the load balancer in its network and subnet.
func (v *balancerView) requestedFrontend(spec *provider.LoadBalancerSpec, sameNetwork bool) frontend {
	f := frontend{scheme: schemeExternal, ipv6: spec.IPFamily == provider.IPv6, requested: gcp.IP(spec.Address)}
	if spec.IPFamily == "" && spec.Address == "" {
		f.ipv6 = v.record.IPv6
	}
	if spec.Internal {
		f.scheme = schemeInternal
	}

	sameKind := v.main != nil && v.main.LoadBalancingScheme == f.scheme && v.record.IPv6 == f.ipv6
	if sameKind && (sameNetwork || !f.inSubnet()) {
		f.requested = cmp.Or(f.requested, gcp.IP(v.record.Address))
		if len(v.addresses) == 0 {
			// The rules of an adopted load balancer have an address that nothing else records.
			f.requested = cmp.Or(f.requested, v.address())
		}
	}
	return f
}

// resolveFrontend returns the frontend for a spec. What the spec leaves unset stays as it is now.
func (v *balancerView) resolveFrontend(ctx context.Context, spec *provider.LoadBalancerSpec, backendNetwork func() (string, error)) (frontend, error) {
	r := v.record
	network := v.shorten(spec.Network)
	subnet := v.shorten(spec.Subnet)
	stays := r.keepsNetwork(network, subnet)
	if stays {
		network = r.Network
		subnet = r.Subnet
	}

	staysInSubnet := r.keepsAdoptedSubnet(subnet)
	if staysInSubnet {
		subnet = r.Subnet
	}

	f := v.requestedFrontend(spec, stays || staysInSubnet)
	if err := v.findReservation(ctx, &f); err != nil {
		return f, err
	}
	if f.borrowed && subnet == "" && f.inSubnet() {
		subnet = v.shorten(f.reservation.Subnetwork)
	}
	if network == "" && subnet == "" {
		found, err := backendNetwork()
		if err != nil {
			return f, err
		}
		network = cmp.Or(found, defaultNetwork)
	}
	known := stays && subnet == r.Subnet && r.IPv6 == f.ipv6
	if err := v.resolveNetwork(ctx, &f, network, subnet, known); err != nil {
		return f, err
	}
	return f, f.checkBorrowed()
}

func (f frontend) checkBorrowed() error {
	if a := f.reservation; f.borrowed && !f.fits(a.AddressType, a.Address, a.Subnetwork) {
		return provider.Invalid(string(provider.FieldAddress), "%s is not an %s address of this load balancer's subnet", f.requested, f.scheme)
	}
	return nil
}

func (v *balancerView) findReservation(ctx context.Context, f *frontend) error {
	if len(v.addresses) > 0 && (!f.requested.IsValid() || f.requested == gcp.IP(v.addresses[0].Address)) {
		f.reservation = v.addresses[0]
		return nil
	}
	if !f.requested.IsValid() {
		return nil
	}
	call := v.api.Addresses.List(v.project, v.region)
	// Compute writes IPv6 addresses in a form of its own.
	if f.requested.Is4() {
		call.Filter(fmt.Sprintf("address = %q", f.requested))
	}
	found, err := gcp.All(ctx, call, func(page *compute.AddressList) []*compute.Address { return page.Items })
	if err != nil {
		return err
	}
	f.reservation = find(found, func(a *compute.Address) bool { return gcp.IP(a.Address) == f.requested })
	f.borrowed = f.reservation != nil
	// A free address of a subnet, or one that the rules hold, can be reserved.
	heldByRules := len(v.rules) > 0 && v.address() == f.requested
	if !f.borrowed && f.scheme == schemeExternal && !heldByRules {
		return provider.Invalid(string(provider.FieldAddress), "%s is not reserved in %s", f.requested, v.region)
	}
	return nil
}

// resolveNetwork resolves the network and the subnet, with no request if they are known to be right.
func (v *balancerView) resolveNetwork(ctx context.Context, f *frontend, network, subnet string, known bool) (err error) {
	switch {
	case known && (subnet != "" || !f.inSubnet()):
		f.network, err = reference("network", network, v.global("networks", ""))
		if err == nil && subnet != "" {
			f.subnet, err = reference("subnet", subnet, v.regional("subnetworks", ""))
		}
		return err
	case subnet == "" && !f.inSubnet():
		found, err := v.findNetwork(ctx, "", network)
		if err == nil {
			f.network = gcp.Linked(found.SelfLink)
		}
		return err
	}
	found, err := v.findSubnet(ctx, "", network, subnet)
	if err != nil {
		return err
	}
	f.network = gcp.Linked(found.Network)
	f.subnet = gcp.Linked(found.SelfLink)
	if f.ipv6 && found.Ipv6AccessType != f.scheme {
		return provider.Invalid(string(provider.FieldIPFamily), "subnet %q has no %s IPv6 range", found.Name, f.scheme)
	}
	return nil
}

// checkRequested refuses, before the old address goes, one that could not be reserved.
func (v *balancerView) checkRequested(ctx context.Context, f frontend) error {
	if f.reservation != nil || f.scheme != schemeInternal || !f.requested.Is4() {
		return nil
	}
	subnet, err := v.findSubnet(ctx, "", "", f.subnet.Path())
	if err != nil {
		return err
	}
	if prefix, err := netip.ParsePrefix(subnet.IpCidrRange); err == nil && !prefix.Contains(f.requested) {
		return provider.Invalid(string(provider.FieldAddress), "%s is not in subnet %q, %s", f.requested, subnet.Name, prefix)
	}
	return nil
}

// reserve keeps the address while forwarding rules come and go.
func (v *balancerView) reserve(m mark, f frontend) provider.Write {
	body := &compute.Address{Name: v.stem, Description: encode(partDescription{mark: m}), AddressType: f.scheme}
	if f.requested.IsValid() {
		body.Address = f.requested.String()
	}
	if f.inSubnet() {
		body.Subnetwork = f.subnet.URL()
	}
	if f.scheme == schemeInternal {
		body.Purpose = sharedPurpose
	}
	// Reserving the ephemeral address of adopted rules promotes it, which takes other fields than a new one.
	promotes := len(v.rules) > 0 && v.address() == f.requested
	if promotes && v.rules[0].NetworkTier == "STANDARD" {
		body.NetworkTier = v.rules[0].NetworkTier
	}
	switch {
	case f.ipv6 && f.requested.IsValid():
		body.PrefixLength = ipv6RangeBits
		if f.scheme == schemeExternal {
			body.Subnetwork = ""
		}
	case f.ipv6:
		body.IpVersion = "IPV6"
		if f.scheme == schemeExternal {
			body.Ipv6EndpointType = "NETLB"
		}
	}
	return gcp.Write(v.api, "reserve "+describe(v.regional(ofAddresses, body.Name)), v.api.Addresses.Insert(v.project, v.region, body))
}

// incompatibleParts returns the parts that must go for the frontend, and with them the address.
func (v *balancerView) incompatibleParts(f frontend) parts {
	return parts{
		rules:     keep(v.rules, func(r *compute.ForwardingRule) bool { return !f.fits(r.LoadBalancingScheme, r.IPAddress, r.Subnetwork) }),
		addresses: keep(v.addresses, func(a *compute.Address) bool { return !f.fits(a.AddressType, a.Address, a.Subnetwork) }),
		services: keep(v.services, func(s *compute.BackendService) bool {
			return s.LoadBalancingScheme != f.scheme || (s.Network != "" && gcp.Linked(s.Network) != f.network)
		}),
	}
}
