package awstest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	arnPrefix    = "arn:aws:elasticloadbalancing:" + Region + ":" + Account + ":"
	maxListeners = 50
)

var elbName = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9]{0,30}[A-Za-z0-9])?$`)

type balancer struct {
	ARN         string `xml:"LoadBalancerArn"`
	Name        string `xml:"LoadBalancerName"`
	DNSName     string
	Scheme      string
	Type        string
	VPC         string `xml:"VpcId"`
	State       string `xml:"State>Code"`
	CreatedTime time.Time
	Zones       []*balancerZone `xml:"AvailabilityZones>member"`
	Groups      []string        `xml:"SecurityGroups>member"`

	tags      tagSet
	listeners []*listener
}

type balancerZone struct {
	Name      string         `xml:"ZoneName"`
	Subnet    string         `xml:"SubnetId"`
	Addresses []fixedAddress `xml:"LoadBalancerAddresses>member"`
	nic       *networkInterface
}

type fixedAddress struct {
	IP         string `xml:"IpAddress,omitempty"`
	Allocation string `xml:"AllocationId,omitempty"`
	PrivateIP  string `xml:"PrivateIPv4Address,omitempty"`
}

type listener struct {
	ARN      string `xml:"ListenerArn"`
	Balancer string `xml:"LoadBalancerArn"`
	Port     int
	Protocol string
	Action   string `xml:"DefaultActions>member>Type"`
	Pool     string `xml:"DefaultActions>member>TargetGroupArn"`
}

type balancerList struct {
	Balancers []*balancer `xml:"LoadBalancers>member"`
	Next      string      `xml:"NextMarker,omitempty"`
}

type listenerList struct {
	Listeners []*listener `xml:"Listeners>member"`
	Next      string      `xml:"NextMarker,omitempty"`
}

func balancerNotFound() *Error {
	return refuse("LoadBalancerNotFound", "One or more load balancers not found")
}

func (c *Cloud) balancer(arn string) (*balancer, *Error) {
	if b := find(c.balancers, func(b *balancer) bool { return b.ARN == arn }); b != nil {
		return b, nil
	}
	return nil, balancerNotFound()
}

func (c *Cloud) balancerNamed(name string) *balancer {
	return find(c.balancers, func(b *balancer) bool { return b.Name == name })
}

func (b *balancer) path() string { return strings.TrimPrefix(b.ARN, arnPrefix+"loadbalancer/") }

func (b *balancer) inZone(name string) bool {
	return slices.ContainsFunc(b.Zones, func(z *balancerZone) bool { return z.Name == name })
}

// zonesFor checks the subnets of a request, and returns them with their VPC.
func (c *Cloud) zonesFor(p params) (zones []*balancerZone, vpc string, _ *Error) {
	for _, id := range p.list("Subnets.member") {
		zones = append(zones, &balancerZone{Subnet: id})
	}
	for _, m := range p.each("SubnetMappings.member") {
		z := &balancerZone{Subnet: m.get("SubnetId")}
		if fixed := (fixedAddress{Allocation: m.get("AllocationId"), PrivateIP: m.get("PrivateIPv4Address")}); fixed != (fixedAddress{}) {
			z.Addresses = []fixedAddress{fixed}
		}
		zones = append(zones, z)
	}
	if len(zones) == 0 {
		return nil, "", refuse("ValidationError", "At least one subnet must be specified")
	}
	taken := map[string]bool{}
	for _, z := range zones {
		s := c.subnet(z.Subnet)
		if s == nil {
			return nil, "", refuse("SubnetNotFound", "The subnet ID '%s' is not valid", z.Subnet)
		}
		vpc = cmp.Or(vpc, s.VPC)
		if taken[s.Zone] || s.VPC != vpc {
			return nil, "", refuse("InvalidConfigurationRequest", "A load balancer cannot be attached to multiple subnets in the same Availability Zone or in different VPCs")
		}
		taken[s.Zone] = true
		z.Name = s.Zone
	}
	return zones, vpc, nil
}

func (c *Cloud) createBalancer(p params) (any, *Error) {
	b := &balancer{
		Name: p.get("Name"), Scheme: cmp.Or(p.get("Scheme"), "internet-facing"), Type: cmp.Or(p.get("Type"), "application"),
		State: "provisioning", CreatedTime: c.now, Groups: p.list("SecurityGroups.member"),
	}
	if !elbName.MatchString(b.Name) || strings.HasPrefix(b.Name, "internal-") {
		return nil, refuse("ValidationError", "The load balancer name '%s' is not valid", b.Name)
	}
	var zoneErr, tagErr *Error
	b.Zones, b.VPC, zoneErr = c.zonesFor(p)
	b.tags, tagErr = tagSet{}.withELB(p)
	if err := cmp.Or(zoneErr, tagErr); err != nil {
		return nil, err
	}
	if existing := c.balancerNamed(b.Name); existing != nil {
		return namesake(existing, b)
	}
	if err := cmp.Or(c.checkBalancerGroups(b.VPC, b.Groups), c.checkAddresses(b)); err != nil {
		return nil, err
	}

	id := c.newHex(16)
	b.ARN = arnPrefix + "loadbalancer/net/" + b.Name + "/" + id
	b.DNSName = b.Name + "-" + id + ".elb." + Region + ".amazonaws.com"
	c.balancers = append(c.balancers, b)
	for _, z := range b.Zones {
		c.enterZone(b, z)
	}
	c.after(c.config.Delays.Provision, func() { b.State = "active" })
	return balancerList{Balancers: []*balancer{b}}, nil
}

// namesake answers a create whose name is taken. With equal settings it succeeds, and the request's tags are dropped.
func namesake(existing, asked *balancer) (any, *Error) {
	sameSubnets := slices.EqualFunc(existing.Zones, asked.Zones, func(a, b *balancerZone) bool { return a.Subnet == b.Subnet })
	if !sameSubnets || existing.Scheme != asked.Scheme || existing.Type != asked.Type {
		return nil, refuse("DuplicateLoadBalancerName", "A load balancer with the same name '%s' exists, but with different settings", asked.Name)
	}
	return balancerList{Balancers: []*balancer{existing}}, nil
}

func (c *Cloud) checkBalancerGroups(vpc string, ids []string) *Error {
	if _, err := c.groupRefs(vpc, ids); err != nil {
		return refuse("InvalidSecurityGroup", "One or more security groups are invalid")
	}
	return nil
}

func (c *Cloud) address(allocation string) *address {
	return find(c.addresses, func(a *address) bool { return a.ID == allocation })
}

func (c *Cloud) checkAddresses(b *balancer) *Error {
	for _, z := range b.Zones {
		if len(z.Addresses) == 0 || z.Addresses[0].Allocation == "" {
			continue
		}
		switch a := c.address(z.Addresses[0].Allocation); {
		case a == nil:
			return refuse("AllocationIdNotFound", "Allocation ID '%s' not found", z.Addresses[0].Allocation)
		case a.Interface != "":
			return refuse("ResourceInUse", "The allocation IDs are not available for use")
		case b.Scheme == "internal":
			return refuse("ValidationError", "Elastic IPs are not supported for load balancers with scheme 'internal'")
		}
	}
	return nil
}

// enterZone gives a load balancer its interface in one zone.
func (c *Cloud) enterZone(b *balancer, z *balancerZone) {
	z.nic = c.addInterface(c.subnet(z.Subnet), nil)
	z.nic.Description = "ELB " + b.path()
	z.nic.Managed = true
	if len(b.Groups) > 0 {
		z.nic.Groups, _ = c.groupRefs(b.VPC, b.Groups)
	}
	if b.Scheme != "internal" {
		z.nic.Association = &association{c.newIP(52)}
	}
	for i, fixed := range z.Addresses {
		z.nic.PrivateIP = cmp.Or(fixed.PrivateIP, z.nic.PrivateIP)
		if a := c.address(fixed.Allocation); a != nil {
			a.Interface = z.nic.ID
			z.nic.Association.PublicIP = a.IP
			z.Addresses[i].IP = a.IP
		}
	}
}

func (c *Cloud) leaveZone(z *balancerZone) {
	c.after(c.config.Delays.Release, func() {
		remove(&c.interfaces, z.nic)
		if a := find(c.addresses, func(a *address) bool { return a.Interface == z.nic.ID }); a != nil {
			a.Interface = ""
		}
	})
}

func (c *Cloud) describeBalancers(p params) (any, *Error) {
	var asked []*balancer
	for _, name := range p.list("Names.member") {
		if !elbName.MatchString(name) {
			return nil, refuse("ValidationError", "The load balancer name '%s' is not valid", name)
		}
		b := c.balancerNamed(name)
		if b == nil {
			return nil, balancerNotFound()
		}
		asked = append(asked, b)
	}
	if asked != nil {
		return balancerList{Balancers: asked}, nil
	}
	found, next, err := elbList(c, p, c.balancers)
	return balancerList{found, next}, err
}

func (c *Cloud) deleteBalancer(p params) (any, *Error) {
	if b, err := c.balancer(p.get("LoadBalancerArn")); err == nil {
		c.removeBalancer(b)
	}
	return nil, nil
}

func (c *Cloud) removeBalancer(b *balancer) {
	remove(&c.balancers, b)
	for _, z := range b.Zones {
		c.leaveZone(z)
	}
	for _, l := range b.listeners {
		g, _ := c.pool(l.Pool)
		g.heldUntil = c.now.Add(c.config.Delays.Release / 10)
	}
}

func (c *Cloud) setSubnets(p params) (any, *Error) {
	b, err := c.balancer(p.get("LoadBalancerArn"))
	if err != nil {
		return nil, err
	}
	zones, vpc, err := c.zonesFor(p)
	if err != nil || vpc != b.VPC {
		return nil, cmp.Or(err, refuse("InvalidSubnet", "The subnets are not in the load balancer's VPC"))
	}
	for i, z := range zones {
		kept := find(b.Zones, func(old *balancerZone) bool { return old.Subnet == z.Subnet })
		if kept == nil && b.inZone(z.Name) {
			return nil, refuse("InvalidConfigurationRequest", "A zone's subnet cannot be replaced in one request")
		}
		zones[i] = cmp.Or(kept, z)
	}
	for _, z := range b.Zones {
		if !slices.Contains(zones, z) {
			c.leaveZone(z)
		}
	}
	for _, z := range zones {
		if z.nic == nil {
			c.enterZone(b, z)
		}
	}
	b.Zones = zones
	return nil, nil
}

func (c *Cloud) setBalancerGroups(p params) (any, *Error) {
	b, err := c.balancer(p.get("LoadBalancerArn"))
	if err != nil {
		return nil, err
	}
	ids := p.list("SecurityGroups.member")
	if len(b.Groups) == 0 || len(ids) == 0 {
		return nil, refuse("InvalidConfigurationRequest", "Security groups can be set only on a Network Load Balancer that was created with some, and cannot all be removed")
	}
	if err := c.checkBalancerGroups(b.VPC, ids); err != nil {
		return nil, err
	}
	b.Groups = ids
	for _, z := range b.Zones {
		z.nic.Groups, _ = c.groupRefs(b.VPC, ids)
	}
	return nil, nil
}

// checkListener checks what a listener forwards to.
func (c *Cloud) checkListener(b *balancer, l *listener) *Error {
	g, err := c.pool(l.Pool)
	if err != nil {
		return err
	}
	switch user := c.balancerOf(g); {
	case user != nil && user != b:
		return refuse("TargetGroupAssociationLimit", "The following target groups cannot be associated with more than one load balancer: %s", g.ARN)
	case g.Protocol != l.Protocol:
		return refuse("IncompatibleProtocols", "The listener and the following target groups have incompatible protocols: %s", g.ARN)
	case g.VPC != b.VPC:
		return refuse("InvalidConfigurationRequest", "The following target groups are in a different VPC than the load balancer: %s", g.ARN)
	}
	return nil
}

func (c *Cloud) createListener(p params) (any, *Error) {
	b, err := c.balancer(p.get("LoadBalancerArn"))
	if err != nil {
		return nil, err
	}
	l := &listener{Balancer: b.ARN, Port: p.number("Port", 0), Protocol: p.get("Protocol"), Action: "forward", Pool: p.get("DefaultActions.member.1.TargetGroupArn")}
	existing := find(b.listeners, func(other *listener) bool { return other.Port == l.Port })
	switch err := c.checkListener(b, l); {
	case err != nil:
		return nil, err
	case existing != nil && existing.Pool != l.Pool:
		return nil, refuse("DuplicateListener", "A listener already exists on this port for this load balancer '%s'", b.ARN)
	case existing != nil:
		return listenerList{Listeners: []*listener{existing}}, nil
	case len(b.listeners) == maxListeners:
		return nil, refuse("TooManyListeners", "The maximum number of listeners per load balancer has been reached")
	}
	l.ARN = arnPrefix + "listener/" + b.path() + "/" + c.newHex(16)
	b.listeners = append(b.listeners, l)
	return listenerList{Listeners: []*listener{l}}, nil
}

func (c *Cloud) listener(arn string) (*balancer, *listener, *Error) {
	for _, b := range c.balancers {
		if l := find(b.listeners, func(l *listener) bool { return l.ARN == arn }); l != nil {
			return b, l, nil
		}
	}
	return nil, nil, refuse("ListenerNotFound", "One or more listeners not found")
}

func (c *Cloud) describeListeners(p params) (any, *Error) {
	b, err := c.balancer(p.get("LoadBalancerArn"))
	if err != nil {
		return nil, err
	}
	found, next, err := elbList(c, p, b.listeners)
	return listenerList{found, next}, err
}

func (c *Cloud) modifyListener(p params) (any, *Error) {
	b, l, err := c.listener(p.get("ListenerArn"))
	if err != nil {
		return nil, err
	}
	changed := *l
	changed.Protocol = cmp.Or(p.get("Protocol"), l.Protocol)
	changed.Pool = cmp.Or(p.get("DefaultActions.member.1.TargetGroupArn"), l.Pool)
	if err := c.checkListener(b, &changed); err != nil {
		return nil, err
	}
	*l = changed
	return listenerList{Listeners: []*listener{l}}, nil
}

func (c *Cloud) deleteListener(p params) (any, *Error) {
	b, l, err := c.listener(p.get("ListenerArn"))
	if err == nil {
		remove(&b.listeners, l)
	}
	return nil, err
}
