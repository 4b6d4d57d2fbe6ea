package aws

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

const everyone = "0.0.0.0/0"

// rule is one rule of a security group.
type rule struct {
	protocol string
	from, to int32
	// peer is a CIDR, or the ID of a security group or of a prefix list.
	peer string
}

func rulesOf(permissions []ec2types.IpPermission) (rules []rule) {
	for _, p := range permissions {
		add := func(peer *string) {
			rules = append(rules, rule{sdk.ToString(p.IpProtocol), sdk.ToInt32(p.FromPort), sdk.ToInt32(p.ToPort), sdk.ToString(peer)})
		}
		for _, r := range p.IpRanges {
			add(r.CidrIp)
		}
		for _, r := range p.Ipv6Ranges {
			add(r.CidrIpv6)
		}
		for _, pair := range p.UserIdGroupPairs {
			add(pair.GroupId)
		}
		for _, list := range p.PrefixListIds {
			add(list.PrefixListId)
		}
	}
	return rules
}

func permissionsOf(rules []rule) (permissions []ec2types.IpPermission) {
	for _, r := range rules {
		p := ec2types.IpPermission{IpProtocol: &r.protocol}
		if r.protocol != "-1" {
			p.FromPort = &r.from
			p.ToPort = &r.to
		}
		switch {
		case strings.HasPrefix(r.peer, "sg-"):
			p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &r.peer}}
		case strings.HasPrefix(r.peer, "pl-"):
			p.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &r.peer}}
		case strings.Contains(r.peer, ":"):
			p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &r.peer}}
		default:
			p.IpRanges = []ec2types.IpRange{{CidrIp: &r.peer}}
		}
		permissions = append(permissions, p)
	}
	return permissions
}

// sourceRangesOf returns the CIDRs that the rules admit, or nil for everyone.
func sourceRangesOf(rules []rule) (ranges []string) {
	for _, r := range rules {
		if strings.Contains(r.peer, "/") {
			ranges = append(ranges, r.peer)
		}
	}
	slices.Sort(ranges)
	ranges = slices.Compact(ranges)
	if slices.Equal(ranges, []string{everyone}) {
		return nil
	}
	return ranges
}

func portRule(protocol provider.Protocol, port int32, peer string) rule {
	return rule{strings.ToLower(string(protocol)), port, port, peer}
}

// frontRules admit the clients to the listeners.
func (l layout) frontRules() (rules []rule) {
	sources := l.sourceRanges
	if len(sources) == 0 {
		sources = []string{everyone}
	}
	for _, p := range l.pools {
		for _, protocol := range protocolsOf(p.protocol) {
			for _, source := range sources {
				rules = append(rules, portRule(protocol, p.port, source))
			}
		}
	}
	return rules
}

// backendRules admit what comes through the load balancer, whose group is front, and its probes.
func (l layout) backendRules(front string) (rules []rule) {
	for _, p := range l.pools {
		for _, protocol := range protocolsOf(p.protocol) {
			rules = append(rules, portRule(protocol, p.backendPort, front))
		}
		rules = append(rules, portRule(provider.TCP, p.check.probedPort(p.backendPort), front))
	}
	return rules
}

// rulesBeyond returns those of the rules that others lacks, once each.
func rulesBeyond(rules, others []rule) (beyond []rule) {
	for _, r := range rules {
		if !slices.Contains(others, r) && !slices.Contains(beyond, r) {
			beyond = append(beyond, r)
		}
	}
	return beyond
}

// groupRoles returns the security groups that the layout needs.
func (l layout) groupRoles() []string {
	if l.OpenFirewall {
		return []string{frontGroup, backendsGroup}
	}
	return []string{frontGroup}
}

func (v *balancerView) createGroup(vpc, role string, marks provider.Marks) provider.Write {
	name := v.key.prefix() + role
	return driverkit.Write("create security group "+name, func(ctx context.Context) error {
		return errorOf(v.ec2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
			GroupName: &name, VpcId: &vpc, Description: new("Muster: the " + role + " of load balancer " + v.key.name),
			TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeSecurityGroup, Tags: v.key.partTags(marks).forEC2()}},
		}))
	})
}

// ruleWrites return the writes that traffic needs, and those that remove the other rules. The groups must exist.
func (v *balancerView) ruleWrites(want layout) (allow, revoke []provider.Write) {
	front := v.group(want.vpc, frontGroup)
	allow, revoke = v.ingressWrites(front, want.frontRules())
	if !want.OpenFirewall {
		return allow, revoke
	}
	backends := v.group(want.vpc, backendsGroup)
	moreAllow, moreRevoke := v.ingressWrites(backends, want.backendRules(sdk.ToString(front.GroupId)))
	// A new group lets everything out, which would widen what the backends may do.
	if egress := rulesOf(backends.IpPermissionsEgress); len(egress) > 0 {
		input := &ec2.RevokeSecurityGroupEgressInput{GroupId: backends.GroupId, IpPermissions: permissionsOf(egress)}
		allow = append(allow, driverkit.Write("remove the outbound rules of "+sdk.ToString(backends.GroupName), func(ctx context.Context) error {
			return errorOf(v.ec2.RevokeSecurityGroupEgress(ctx, input))
		}))
	}
	return append(allow, moreAllow...), append(revoke, moreRevoke...)
}

// usualRuleQuota is how many inbound rules a security group may have, unless the account has asked for more.
const usualRuleQuota = 60

func (v *balancerView) ingressWrites(g *ec2types.SecurityGroup, want []rule) (allow, revoke []provider.Write) {
	have := rulesOf(g.IpPermissions)
	name := sdk.ToString(g.GroupName)
	if missing := rulesBeyond(want, have); len(missing) > 0 {
		input := &ec2.AuthorizeSecurityGroupIngressInput{GroupId: g.GroupId, IpPermissions: permissionsOf(missing)}
		allow = append(allow, driverkit.Write("add inbound rules to "+name, func(ctx context.Context) error {
			return errorOf(v.ec2.AuthorizeSecurityGroupIngress(ctx, input))
		}))
	}
	if spare := rulesBeyond(have, want); len(spare) > 0 {
		input := &ec2.RevokeSecurityGroupIngressInput{GroupId: g.GroupId, IpPermissions: permissionsOf(spare)}
		revoke = append(revoke, driverkit.Write("remove inbound rules from "+name, func(ctx context.Context) error {
			return errorOf(v.ec2.RevokeSecurityGroupIngress(ctx, input))
		}))
	}
	if len(revoke) > 0 && len(have)+len(rulesBeyond(want, have)) > usualRuleQuota {
		return revoke, nil // The old rules must make room first, and a later pass adds the new ones.
	}
	return allow, revoke
}
