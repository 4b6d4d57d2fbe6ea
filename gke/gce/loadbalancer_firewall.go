package gce

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

const (
	maxTargetTags = 70
	clientsInfix  = "-clients-"
	probesInfix   = "-probes-"
)

// probeRanges are where Google's health checks come from.
func probeRanges(f frontend) []string {
	switch {
	case f.ipv6 && f.scheme == schemeInternal:
		return []string{"2600:2d00:1:b029::/64"}
	case f.ipv6:
		return []string{"2600:1901:8001::/48"}
	}
	return []string{"130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22", "35.191.0.0/16"}
}

// onSharedNetwork reports a Shared VPC, whose firewall belongs to the host project and its administrators.
func (p *Provider) onSharedNetwork(f frontend) bool { return f.network.Project != p.project }

// checkFirewall refuses a spec whose firewall rules cannot be made.
func (p *Provider) checkFirewall(spec *provider.LoadBalancerSpec, f frontend) error {
	const notOurs = "the firewall of a Shared VPC belongs to project %q"
	switch {
	case !p.onSharedNetwork(f):
	case len(spec.SourceRanges) > 0:
		return provider.Unsupported(string(provider.FieldSourceRanges), notOurs, f.network.Project)
	case spec.OpenFirewall:
		return provider.Unsupported(string(provider.FieldOpenFirewall), notOurs, f.network.Project)
	}
	for i, text := range spec.SourceRanges {
		if gcp.IP(text).Is6() != f.ipv6 {
			return provider.Invalid(fmt.Sprintf("sourceRanges[%d]", i), "%s is not of the load balancer's IP family", text)
		}
	}
	return nil
}

// sourceRanges returns those that the firewall lets in, or none if that is everyone because no spec named any.
func (v *balancerView) sourceRanges() []string {
	f := find(v.firewalls, func(f *compute.Firewall) bool { return strings.HasPrefix(f.Name, v.stem+clientsInfix) })
	if f == nil {
		return nil
	}
	ranges := prefixes(f.SourceRanges)
	if isDefault(f.Description) && len(ranges) == 1 && strings.HasSuffix(ranges[0], "/0") {
		return nil
	}
	return ranges
}

// prefixes puts ranges in one spelling.
func prefixes(ranges []string) (canonical []string) {
	for _, text := range ranges {
		prefix, err := netip.ParsePrefix(text)
		if ip := gcp.IP(text); err != nil {
			prefix = netip.PrefixFrom(ip, ip.BitLen())
		}
		canonical = append(canonical, prefix.Masked().String())
	}
	return sortedSet(canonical)
}

// wantedFirewalls returns the rules for clients and for probes. Both kinds of
// packet keep the load balancer's address as their destination, so the rules
// open nothing at a machine's own address. A rule's network cannot change, so it is in the name.
func (v *balancerView) wantedFirewalls(m mark, f frontend, sourceRanges []string, serviceGroups []*serviceGroup, tags []string) []*compute.Firewall {
	if v.onSharedNetwork(f) {
		return nil
	}
	bits := 32
	everyone := "0.0.0.0/0"
	if f.ipv6 {
		bits = ipv6RangeBits
		everyone = "::/0"
	}
	rule := func(infix string, sources []string, ports []port) *compute.Firewall {
		note := partDescription{mark: m, Region: v.region, Default: len(sources) == 0}
		if note.Default {
			sources = []string{everyone}
		}
		body := &compute.Firewall{
			Name: v.stem + infix + digest(4, f.network.Path()), Description: encode(note), Network: f.network.URL(),
			Direction: "INGRESS", SourceRanges: sources, TargetTags: tags,
			DestinationRanges: []string{netip.PrefixFrom(gcp.IP(f.reservation.Address), bits).String()},
		}
		slices.SortFunc(ports, port.compare)
		for _, protocol := range []provider.Protocol{provider.TCP, provider.UDP} {
			allowed := &compute.FirewallAllowed{IPProtocol: strings.ToLower(string(protocol))}
			for _, p := range slices.Compact(keep(ports, func(p port) bool { return p.protocol == protocol })) {
				allowed.Ports = append(allowed.Ports, strconv.Itoa(p.number))
			}
			if len(allowed.Ports) > 0 {
				body.Allowed = append(body.Allowed, allowed)
			}
		}
		return body
	}
	var served, probed []port
	for _, l := range serviceGroups {
		if len(l.ports) > 0 {
			served = append(served, l.ports...)
			probed = append(probed, port{provider.TCP, l.check.Port})
		}
	}
	return []*compute.Firewall{rule(clientsInfix, sourceRanges, served), rule(probesInfix, probeRanges(f), probed)}
}

// firewallEffect is all that decides which packets a rule lets in.
func firewallEffect(f *compute.Firewall) string {
	var allowed []string
	for _, a := range f.Allowed {
		if len(a.Ports) == 0 {
			allowed = append(allowed, a.IPProtocol)
		}
		for _, p := range a.Ports {
			allowed = append(allowed, a.IPProtocol+":"+p)
		}
	}
	return fmt.Sprint(sortedSet(allowed), prefixes(f.SourceRanges), prefixes(f.DestinationRanges), sortedSet(f.TargetTags),
		f.SourceTags, f.SourceServiceAccounts, f.TargetServiceAccounts, f.Disabled, isDefault(f.Description))
}

func (v *balancerView) firewallWrites(wanted []*compute.Firewall) (writes []provider.Write) {
	for _, want := range wanted {
		what := describe(v.global(ofFirewalls, want.Name))
		have := find(v.firewalls, func(f *compute.Firewall) bool { return f.Name == want.Name })
		switch {
		case have == nil:
			writes = append(writes, gcp.Write(v.api, "create "+what, v.api.Firewalls.Insert(v.project, want)))
		case firewallEffect(have) != firewallEffect(want):
			want.Priority = have.Priority
			want.LogConfig = have.LogConfig
			want.ForceSendFields = []string{"Priority"}
			writes = append(writes, gcp.Write(v.api, "update "+what, v.api.Firewalls.Update(v.project, want.Name, want)))
		}
	}
	return writes
}

// retag changes only whom the rules apply to. A firewall rule has no
// fingerprint, so writing all of it could undo another process's change.
func (v *balancerView) retag(tags []string) (writes []provider.Write) {
	for _, f := range v.firewalls {
		if !slices.Equal(sortedSet(f.TargetTags), tags) {
			body := &compute.Firewall{TargetTags: tags, ForceSendFields: []string{"TargetTags"}}
			writes = append(writes, gcp.Write(v.api, "update "+describe(v.global(ofFirewalls, f.Name)), v.api.Firewalls.Patch(v.project, f.Name, body)))
		}
	}
	return writes
}

// targetTags picks one network tag of each backend. It returns none, which
// means any machine that the address reaches, if a backend has none: the
// provider does not tag what is not its own. With no backends it names a tag that nothing has.
func (v *balancerView) targetTags(backends [][]string) []string {
	var tags []string
	for _, own := range backends {
		if len(own) == 0 {
			return nil
		}
		// Ours, or else the longest, which is likely the most specific.
		tags = append(tags, slices.MaxFunc(own, func(a, b string) int {
			return cmp.Or(rank(strings.HasPrefix(a, tagPrefix))-rank(strings.HasPrefix(b, tagPrefix)), len(a)-len(b))
		}))
	}
	tags = sortedSet(tags)
	switch {
	case len(tags) == 0:
		return []string{v.stem}
	case len(tags) > maxTargetTags:
		return nil
	}
	return tags
}

// withCurrentTags adds the tags that the rules have now, for the backends that are yet to leave.
func (v *balancerView) withCurrentTags(tags []string) []string {
	if len(v.firewalls) == 0 {
		return tags
	}
	now := v.firewalls[0].TargetTags
	if len(now) == 0 || len(tags) == 0 {
		return nil
	}
	var each [][]string
	for _, tag := range slices.Concat(now, tags) {
		if tag != v.stem {
			each = append(each, []string{tag})
		}
	}
	return v.targetTags(each)
}
