package openstacktest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ruleKeys are the attributes that tell one security group rule from another.
func ruleKeys() []string {
	return []string{"direction", "ethertype", "protocol", "port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id"}
}

func (c *Cloud) addSecurityGroup(p *project, name, description string) *record {
	group := c.addNeutron(KindSecurityGroup, p, nil, object{"name": name, "description": description, "stateful": true, "shared": false})
	for _, family := range []string{"IPv4", "IPv6"} {
		c.addRule(group, object{"direction": "egress", "ethertype": family})
	}
	return group
}

func (c *Cloud) addRule(group *record, in object) *record {
	doc := object{"security_group_id": group.id, "description": in.str("description")}
	for _, key := range ruleKeys() {
		doc[key] = in[key]
	}
	return c.addNeutron(KindSecurityGroupRule, group.project, group, doc)
}

func (c *Cloud) createSecurityGroup(p *project, in object) (*record, *reply) {
	if strings.EqualFold(in.str("name"), "default") {
		return nil, neutronError(http.StatusConflict, "SecurityGroupDefaultAlreadyExists", "Default security group already exists.")
	}
	if refusal := checkNeutronQuota(p, KindSecurityGroup); refusal != nil {
		return nil, refusal
	}
	return c.addSecurityGroup(p, in.str("name"), in.str("description")), nil
}

func (c *Cloud) deleteSecurityGroup(group *record) *reply {
	if group.doc.str("name") == "default" {
		return neutronError(http.StatusConflict, "SecurityGroupCannotRemoveDefault", "Insufficient rights for removing default security group.")
	}
	if slices.ContainsFunc(c.all(KindPort), func(port *record) bool { return slices.Contains(port.doc.strings("security_groups"), group.id) }) {
		return neutronError(http.StatusConflict, "SecurityGroupInUse", "Security Group %s in use.", group.id)
	}
	for _, rule := range c.where(group.project, KindSecurityGroupRule, "remote_group_id", group.id) {
		c.remove(rule)
	}
	c.remove(group)
	return nil
}

func (c *Cloud) createRule(p *project, in object) (*record, *reply) {
	group := c.findFor(p, KindSecurityGroup, in.str("security_group_id"))
	if group == nil {
		return nil, neutronNotFound("SecurityGroup", in.str("security_group_id"))
	}
	if id := in.str("remote_group_id"); id != "" && c.findFor(p, KindSecurityGroup, id) == nil {
		return nil, neutronNotFound("SecurityGroup", id)
	}
	in["ethertype"] = cmp.Or(in.str("ethertype"), "IPv4")
	if protocol := in.str("protocol"); protocol != "" {
		in["protocol"] = strings.ToLower(protocol)
	}
	if refusal := cmp.Or(checkRule(in), checkNeutronQuota(p, KindSecurityGroupRule)); refusal != nil {
		return nil, refusal
	}
	for _, rule := range group.children {
		if ruleIdentity(rule.doc) == ruleIdentity(in) {
			return nil, neutronError(http.StatusConflict, "SecurityGroupRuleExists", "Security group rule already exists. Rule id is %s.", rule.id)
		}
	}
	c.bumpRevision(group)
	return c.addRule(group, in), nil
}

func checkRule(in object) *reply {
	refuse := func(kind, message string) *reply { return neutronError(http.StatusBadRequest, kind, "%s", message) }
	hasPorts := in.has("port_range_min") || in.has("port_range_max")
	low := in.num("port_range_min")
	high := in.num("port_range_max")
	validRange := 1 <= low && low <= high && high <= 65535
	prefix, err := netip.ParsePrefix(in.str("remote_ip_prefix"))
	switch {
	case in.str("direction") != "ingress" && in.str("direction") != "egress":
		return neutronInvalid("Invalid input for direction. Reason: %s is not in valid_values.", in.str("direction"))
	case hasPorts && !in.has("protocol"):
		return refuse("SecurityGroupProtocolRequiredWithPorts", "Must also specify protocol if port range is given.")
	case hasPorts && slices.Contains([]string{"tcp", "udp", "sctp"}, in.str("protocol")) && !validRange:
		return refuse("SecurityGroupInvalidPortRange", "For TCP/UDP protocols, port_range_min must be <= port_range_max")
	case !in.has("remote_ip_prefix"):
		return nil
	case err != nil:
		return refuse("InvalidCIDR", fmt.Sprintf("Invalid CIDR %s given as IP prefix.", in.str("remote_ip_prefix")))
	case in.has("remote_group_id"):
		return refuse("SecurityGroupMultipleRemoteEntites", "Only one of remote_ip_prefix or remote_group_id or remote_address_group_id may be provided.")
	case prefix.Addr().Is4() != (in.str("ethertype") == "IPv4"):
		return refuse("SecurityGroupRuleParameterConflict", fmt.Sprintf("Conflicting value ethertype %s for CIDR %s", in.str("ethertype"), prefix))
	}
	return nil
}

// ruleIdentity is the same for rules that Neutron takes for duplicates: a prefix that covers everything equals none.
func ruleIdentity(rule object) string {
	var identity strings.Builder
	for _, key := range ruleKeys() {
		if value := rule[key]; value != nil && !strings.HasSuffix(rule.str(key), "/0") {
			fmt.Fprint(&identity, value)
		}
		identity.WriteByte('|')
	}
	return identity.String()
}
