package gketest

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	compute "google.golang.org/api/compute/v1"
)

type subnet struct {
	ref
	body   *compute.Subnetwork
	prefix netip.Prefix
	used   uint32
}

func (c *Cloud) seedNetworks() {
	for _, s := range []struct{ network, region, name, cidr, ipv6 string }{
		{"default", Region, "default", "10.128.0.0/14", ""},
		{"default", "us-east1", "default", "10.140.0.0/14", ""},
		{"private", Region, "private-subnet", "10.16.0.0/14", ""},
		{"extra", Region, "extra-subnet", "10.20.0.0/14", ""},
		{"dual", Region, "dual-internal", "10.24.0.0/14", "INTERNAL"},
		{"dual", Region, "dual-external", "10.28.0.0/14", "EXTERNAL"},
	} {
		r := ref{Project, "global", "networks", s.network}
		if c.lookup(r) == nil {
			c.store(r, &compute.Network{
				AutoCreateSubnetworks: s.network == "default", RoutingConfig: &compute.NetworkRoutingConfig{RoutingMode: "REGIONAL"},
				NetworkFirewallPolicyEnforcementOrder: "AFTER_CLASSIC_FIREWALL", ForceSendFields: []string{"AutoCreateSubnetworks"},
			})
		}
		prefix := netip.MustParsePrefix(s.cidr)
		body := &compute.Subnetwork{
			Network: r.link(), IpCidrRange: s.cidr, GatewayAddress: prefix.Addr().Next().String(),
			Purpose: "PRIVATE", StackType: "IPV4_ONLY", Ipv6AccessType: s.ipv6,
		}
		switch s.ipv6 {
		case "INTERNAL":
			body.StackType = "IPV4_IPV6"
			body.InternalIpv6Prefix = "fd20:1:2:3:0:0:0:0/64"
		case "EXTERNAL":
			body.StackType = "IPV4_IPV6"
			body.ExternalIpv6Prefix = "2001:db8:1:2:0:0:0:0/64"
		}
		res := c.store(ref{Project, "regions/" + s.region, "subnetworks", s.name}, body)
		c.subnets[res.ref] = &subnet{ref: res.ref, body: body, prefix: prefix, used: 1}
		network := c.lookup(r).body.(*compute.Network)
		network.Subnetworks = append(network.Subnetworks, res.link())
	}
}

func (c *Cloud) network(field, link string) (*resource, *apiError) {
	if link == "" {
		link = "global/networks/default"
	}
	return c.resolveLink(field, link, "networks")
}

// subnetFor resolves a pair of network and subnetwork URLs, of which either or
// both may be empty, for a resource in the given region.
func (c *Cloud) subnetFor(field, network, subnetwork, regionScope string) (*subnet, *apiError) {
	net, err := c.network(field+".network", network)
	if err != nil {
		return nil, err
	}
	if subnetwork == "" {
		if !net.body.(*compute.Network).AutoCreateSubnetworks {
			return nil, invalid(field+".subnetwork", "", "A subnetwork must be specified if the network resource is in custom subnet mode.")
		}
		subnetwork = regionScope + "/subnetworks/" + net.name
	}
	res, err := c.resolveLink(field+".subnetwork", subnetwork, "subnetworks")
	if err != nil {
		return nil, err
	}
	s := c.subnets[res.ref]
	switch {
	case s.scope != regionScope:
		return nil, invalid(field+".subnetwork", subnetwork, "The subnetwork must be in the same region.")
	case network != "" && s.body.Network != net.link():
		return nil, invalid(field+".subnetwork", subnetwork, "The subnetwork is not part of the network.")
	}
	return s, nil
}

// The allocators never hand an address out twice, so a test notices one that
// was lost and taken anew.

func (s *subnet) allocate() string {
	s.used++
	return offset(s.prefix.Addr(), s.used)
}

func (s *subnet) allocateIPv6() string {
	s.used++
	prefix := s.body.InternalIpv6Prefix + s.body.ExternalIpv6Prefix
	return fmt.Sprintf("%s%x:%x:0:0", prefix[:len(prefix)-len("0:0:0:0/64")], s.used>>16, s.used&0xffff)
}

// publicIP takes its addresses from the range set aside for benchmarks, which
// leads nowhere.
func (c *Cloud) publicIP() string {
	c.publicIPs++
	return offset(netip.AddrFrom4([4]byte{198, 18, 0, 0}), c.publicIPs)
}

func offset(base netip.Addr, n uint32) string {
	b := base.As4()
	binary.BigEndian.PutUint32(b[:], binary.BigEndian.Uint32(b[:])+n)
	return netip.AddrFrom4(b).String()
}
