package openstack

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// More tags of load balancers and their parts. Like those in marks.go they are stored data, and never change.
const (
	// On a load balancer, each only if its spec has the field.
	tagOpenFirewall   = "muster.open-firewall="
	tagWarmUp         = "muster.warm-up="
	tagDrain          = "muster.drain="
	tagFloatingSubnet = "muster.floating-subnet="
	// tagKeepFloatingIP is on its floating IP too.
	tagKeepFloatingIP = "muster.keep-floating-ip="
	// tagExternalVIP says that the VIP is on an external network.
	tagExternalVIP = "muster.external-vip="

	// tagSets is on a listener, pool or monitor, once for each optional attribute that the spec
	// gave it. Only those are observed, and reset when they leave the spec. What others set stays.
	tagSets = "muster.sets="
)

// attribute is a value of tagSets. All but the last are Octavia's own names.
type attribute string

const (
	attrConnectionLimit attribute = "connection_limit"
	attrClientData      attribute = "timeout_client_data"
	attrMemberData      attribute = "timeout_member_data"
	attrMemberConnect   attribute = "timeout_member_connect"
	attrTCPInspect      attribute = "timeout_tcp_inspect"
	attrAlgorithm       attribute = "lb_algorithm"
	attrProtocol        attribute = "protocol"
	attrRise            attribute = "max_retries"
	// attrIdleTimeout stands for attrClientData and attrMemberData together.
	attrIdleTimeout attribute = "idle_timeout"
)

// sets reports that the spec gave the part that attribute.
func (t tags) sets(a attribute) bool { return slices.Contains(t, tagSets+string(a)) }

// setting returns a copy that says whether the spec gives the part that attribute.
func (t tags) setting(a attribute, set bool) tags {
	attributes := slices.DeleteFunc(t.values(tagSets), func(other string) bool { return other == string(a) })
	if set {
		attributes = append(attributes, string(a))
	}
	return t.with(tagSets, attributes...)
}

func (t tags) flag(prefix string) bool { return t.value(prefix) != "" }

func tagFlag(set bool) string {
	if set {
		return "true"
	}
	return ""
}

// duration is zero if the tag is absent or damaged.
func (t tags) duration(prefix string) provider.Duration {
	d, _ := time.ParseDuration(t.value(prefix))
	return provider.Duration(max(d, 0))
}

func tagDuration(d provider.Duration) string {
	if d == 0 {
		return ""
	}
	return d.String()
}

// wantedTags returns a load balancer's tags as a goal would have them. want is nil if the goal has no spec.
// It leaves alone the waiting instances, and the references that are fixed at creation.
func wantedTags(t tags, goal provider.LoadBalancerGoal, want *wantedBalancer) tags {
	if want != nil {
		t = want.tag(t, goal.Marks)
	}
	if b := goal.Backends; b != nil {
		t = t.with(tagGroup, b.NodeGroups...).with(tagNamesInstances, tagFlag(len(b.Instances) > 0))
		if len(b.Instances) == 0 {
			t = t.with(tagInstance)
		}
	}
	return t
}

// tag returns the tags with what the spec says. The marks go only on a load balancer that has no owner yet.
func (want *wantedBalancer) tag(t tags, marks provider.Marks) tags {
	ext := want.ext
	if t.marks().Owner == "" {
		t = t.marked(marks).with(tagNetwork, want.Network).with(tagSubnet, want.Subnet).
			with(tagProvider, ext.Provider).with(tagFlavor, ext.Flavor).with(tagExternalVIP, tagFlag(want.externalVIP))
		if !want.needsFloatingIP(nil) {
			t = t.with(tagAddress, want.Address)
		}
	}
	if t.flag(tagInternal) && want.needsFloatingIP(nil) {
		t = t.with(tagAddress) // The VIP is no longer the address.
	}
	return t.with(tagInternal, tagFlag(want.Internal)).
		with(tagFloatingNetwork, cmp.Or(ext.FloatingNetwork, t.value(tagFloatingNetwork))).
		with(tagMemberSubnet, cmp.Or(ext.MemberSubnet, t.value(tagMemberSubnet))).
		with(tagFloatingSubnet, ext.FloatingSubnet).
		with(tagKeepFloatingIP, tagFlag(ext.KeepFloatingIP)).
		with(tagOpenFirewall, tagFlag(want.OpenFirewall)).
		with(tagWarmUp, tagDuration(want.WarmUp)).
		with(tagDrain, tagDuration(want.Drain))
}
