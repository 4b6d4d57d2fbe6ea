package awstest

import (
	"slices"
	"strings"
	"time"
)

const (
	maxGroupsPerInterface = 5
	maxRulesPerGroup      = 60
)

type networkInterface struct {
	ID          string       `xml:"networkInterfaceId"`
	Description string       `xml:"description"`
	VPC         string       `xml:"vpcId"`
	Subnet      string       `xml:"subnetId"`
	Zone        string       `xml:"availabilityZone"`
	PrivateIP   string       `xml:"privateIpAddress"`
	Managed     bool         `xml:"requesterManaged"`
	Association *association `xml:"association"`
	Attachment  *attachment  `xml:"attachment"`
	Groups      []groupRef   `xml:"groupSet>item"`
	Tags        tagSet       `xml:"tagSet>item"`
}

type association struct {
	PublicIP string `xml:"publicIp"`
}

type attachment struct {
	Instance string `xml:"instanceId"`
}

type groupRef struct {
	ID   string `xml:"groupId"`
	Name string `xml:"groupName"`
}

type securityGroup struct {
	ID      string `xml:"groupId"`
	Name    string `xml:"groupName"`
	VPC     string `xml:"vpcId"`
	Ingress []rule `xml:"ipPermissions>item"`
	Egress  []rule `xml:"ipPermissionsEgress>item"`
	Tags    tagSet `xml:"tagSet>item"`

	listedFrom time.Time
	seeded     bool
}

// rule has one peer. EC2 itself joins the rules for one port.
type rule struct {
	Protocol string   `xml:"ipProtocol"`
	From     string   `xml:"fromPort,omitempty"`
	To       string   `xml:"toPort,omitempty"`
	IPv4     []peer4  `xml:"ipRanges>item"`
	IPv6     []peer6  `xml:"ipv6Ranges>item"`
	Groups   []peerSG `xml:"groups>item"`
	peer     string
}

type (
	peer4 struct {
		CIDR string `xml:"cidrIp"`
	}
	peer6 struct {
		CIDR string `xml:"cidrIpv6"`
	}
	peerSG struct {
		ID string `xml:"groupId"`
	}
)

func newRule(protocol, from, to, peer string) rule {
	r := rule{Protocol: protocol, From: from, To: to, peer: peer}
	switch {
	case strings.HasPrefix(peer, "sg-"):
		r.Groups = []peerSG{{peer}}
	case strings.Contains(peer, ":"):
		r.IPv6 = []peer6{{peer}}
	default:
		r.IPv4 = []peer4{{peer}}
	}
	return r
}

func (r rule) equal(other rule) bool {
	return [4]string{r.Protocol, r.From, r.To, r.peer} == [4]string{other.Protocol, other.From, other.To, other.peer}
}

func rulesIn(p params) (rules []rule) {
	for _, permission := range p.each("IpPermissions") {
		for _, peers := range [][2]string{{"IpRanges", "CidrIp"}, {"Ipv6Ranges", "CidrIpv6"}, {"Groups", "GroupId"}} {
			for _, peer := range permission.each(peers[0]) {
				rules = append(rules, newRule(permission.get("IpProtocol"), permission.get("FromPort"), permission.get("ToPort"), peer.get(peers[1])))
			}
		}
	}
	return rules
}

func (c *Cloud) addInterface(s *subnet, groups []groupRef) *networkInterface {
	nic := &networkInterface{ID: c.newID("eni"), VPC: s.VPC, Subnet: s.ID, Zone: s.Zone, PrivateIP: c.newIP(10), Groups: groups}
	c.interfaces = append(c.interfaces, nic)
	return nic
}

func (c *Cloud) networkInterface(id string) (*networkInterface, *Error) {
	if nic := find(c.interfaces, func(nic *networkInterface) bool { return nic.ID == id }); nic != nil {
		return nic, nil
	}
	return nil, refuse("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", id)
}

func (nic *networkInterface) groupIDs() (ids []string) {
	for _, g := range nic.Groups {
		ids = append(ids, g.ID)
	}
	return ids
}

func (c *Cloud) describeInterfaces(p params) (any, *Error) {
	found, next, err := ec2List(c, p, c.interfaces, fields[networkInterface]{
		"network-interface-id": one(func(nic *networkInterface) string { return nic.ID }),
		"description":          one(func(nic *networkInterface) string { return nic.Description }),
		"group-id":             func(nic *networkInterface, _ string) []string { return nic.groupIDs() },
		"attachment.instance-id": func(nic *networkInterface, _ string) []string {
			if nic.Attachment == nil {
				return nil
			}
			return []string{nic.Attachment.Instance}
		},
	})
	return struct {
		Interfaces []*networkInterface `xml:"networkInterfaceSet>item"`
		Next       string              `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) setInterfaceGroups(p params) (any, *Error) {
	nic, err := c.networkInterface(p.get("NetworkInterfaceId"))
	switch {
	case err != nil:
		return nil, err
	case nic.Managed:
		return nil, refuse("AuthFailure", "You do not have permission to access the specified resource.")
	case !p.has("SecurityGroupId.1"):
		return nil, refuse("InvalidParameterCombination", "No attributes specified.")
	}
	groups, err := c.groupRefs(nic.VPC, p.list("SecurityGroupId"))
	if err == nil {
		nic.Groups = groups
	}
	return nil, err
}

// groupRefs checks the groups for an interface. With none it is the VPC's default.
func (c *Cloud) groupRefs(vpc string, ids []string) (refs []groupRef, _ *Error) {
	if len(ids) == 0 {
		ids = []string{c.groupNamed(vpc, "default").ID}
	}
	if len(ids) > maxGroupsPerInterface {
		return nil, refuse("SecurityGroupsPerInterfaceLimitExceeded", "The maximum number of security groups per interface has been reached.")
	}
	for _, id := range ids {
		g, err := c.group(id)
		if err != nil {
			return nil, err
		}
		if g.VPC != vpc {
			return nil, refuse("InvalidParameter", "Security group %s and the subnet belong to different networks.", id)
		}
		refs = append(refs, groupRef{g.ID, g.Name})
	}
	return refs, nil
}

func (c *Cloud) group(id string) (*securityGroup, *Error) {
	if g := find(c.groups, func(g *securityGroup) bool { return g.ID == id }); g != nil {
		return g, nil
	}
	return nil, refuse("InvalidGroup.NotFound", "The security group '%s' does not exist", id)
}

func (c *Cloud) groupNamed(vpc, name string) *securityGroup {
	return find(c.groups, func(g *securityGroup) bool { return g.VPC == vpc && g.Name == name })
}

func (c *Cloud) addGroup(vpc, name string) *securityGroup {
	g := &securityGroup{ID: c.newID("sg"), Name: name, VPC: vpc, Egress: []rule{newRule("-1", "", "", "0.0.0.0/0")}}
	c.groups = append(c.groups, g)
	return g
}

func (c *Cloud) createGroup(p params) (any, *Error) {
	vpcID := p.get("VpcId")
	name := p.get("GroupName")
	tags, err := tagsAtCreation(p, "security-group")
	switch {
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(c.vpcs, func(v *vpc) bool { return v.ID == vpcID }):
		return nil, refuse("InvalidVpcID.NotFound", "The vpc ID '%s' does not exist", vpcID)
	case p.get("GroupDescription") == "":
		return nil, refuse("MissingParameter", "The request must contain the parameter groupDescription")
	case c.groupNamed(vpcID, name) != nil:
		return nil, refuse("InvalidGroup.Duplicate", "The security group '%s' already exists for VPC '%s'", name, vpcID)
	}
	g := c.addGroup(vpcID, name)
	g.Tags = tags
	g.listedFrom = c.now.Add(c.config.Delays.GroupLag)
	return peerSG{g.ID}, nil
}

func (g *securityGroup) peers() (peers []string) {
	for _, r := range g.Ingress {
		peers = append(peers, r.peer)
	}
	return peers
}

func (c *Cloud) describeGroups(p params) (any, *Error) {
	listed := slices.DeleteFunc(slices.Clone(c.groups), func(g *securityGroup) bool { return c.now.Before(g.listedFrom) })
	found, next, err := ec2List(c, p, listed, fields[securityGroup]{
		"group-id":               one(func(g *securityGroup) string { return g.ID }),
		"group-name":             one(func(g *securityGroup) string { return g.Name }),
		"vpc-id":                 one(func(g *securityGroup) string { return g.VPC }),
		"ip-permission.group-id": func(g *securityGroup, _ string) []string { return g.peers() },
		"tag:":                   tagged(func(g *securityGroup) tagSet { return g.Tags }),
	})
	return struct {
		Groups []*securityGroup `xml:"securityGroupInfo>item"`
		Next   string           `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) deleteGroup(p params) (any, *Error) {
	g, err := c.group(p.get("GroupId"))
	if err != nil {
		return nil, err
	}
	attached := slices.ContainsFunc(c.interfaces, func(nic *networkInterface) bool { return slices.Contains(nic.groupIDs(), g.ID) })
	isPeer := slices.ContainsFunc(c.groups, func(other *securityGroup) bool { return other != g && slices.Contains(other.peers(), g.ID) })
	if attached || isPeer {
		return nil, refuse("DependencyViolation", "resource %s has a dependent object", g.ID)
	}
	remove(&c.groups, g)
	return nil, nil
}

func (c *Cloud) authorizeIngress(p params) (any, *Error) {
	g, err := c.group(p.get("GroupId"))
	if err != nil {
		return nil, err
	}
	rules := slices.Clone(g.Ingress)
	for _, r := range rulesIn(p) {
		if _, err := c.group(r.peer); err != nil && r.Groups != nil {
			return nil, err
		}
		if slices.ContainsFunc(rules, r.equal) {
			return nil, refuse("InvalidPermission.Duplicate", "the specified rule \"peer: %s, from port: %s, to port: %s, ALLOW\" already exists", r.peer, r.From, r.To)
		}
		rules = append(rules, r)
	}
	if len(rules) > maxRulesPerGroup {
		return nil, refuse("RulesPerSecurityGroupLimitExceeded", "The maximum number of rules per security group has been reached.")
	}
	g.Ingress = rules
	return nil, nil
}

func (c *Cloud) revokeIngress(p params) (any, *Error) {
	return nil, c.revoke(p, func(g *securityGroup) *[]rule { return &g.Ingress })
}

func (c *Cloud) revokeEgress(p params) (any, *Error) {
	return nil, c.revoke(p, func(g *securityGroup) *[]rule { return &g.Egress })
}

func (c *Cloud) revoke(p params, direction func(*securityGroup) *[]rule) *Error {
	g, err := c.group(p.get("GroupId"))
	if err != nil {
		return err
	}
	rules := slices.Clone(*direction(g))
	for _, r := range rulesIn(p) {
		if !slices.ContainsFunc(rules, r.equal) {
			return refuse("InvalidPermission.NotFound", "The specified rule does not exist in this security group.")
		}
		rules = slices.DeleteFunc(rules, r.equal)
	}
	*direction(g) = rules
	return nil
}
