package gketest

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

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
	if err := checkFirewallRanges(slices.Concat(f.SourceRanges, f.DestinationRanges)); err != nil {
		return err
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

// checkFirewallRanges requires addresses or CIDR ranges, all of one IP family.
func checkFirewallRanges(ranges []string) *apiError {
	families := map[bool]bool{}
	for _, text := range ranges {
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
	return nil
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
