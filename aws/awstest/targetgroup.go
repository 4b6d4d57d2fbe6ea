package awstest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"
)

const attributeDrain = "deregistration_delay.timeout_seconds"

type targetGroup struct {
	ARN        string `xml:"TargetGroupArn"`
	Name       string `xml:"TargetGroupName"`
	Protocol   string
	Port       int
	VPC        string `xml:"VpcId"`
	TargetType string
	healthCheck
	// Balancers is filled in for a reply.
	Balancers []string `xml:"LoadBalancerArns>member"`

	tags       tagSet
	attributes map[string]string
	targets    map[string]*registration
	// heldUntil is when a deleted load balancer lets go of the group.
	heldUntil time.Time
}

type healthCheck struct {
	CheckProtocol string `xml:"HealthCheckProtocol"`
	CheckPort     string `xml:"HealthCheckPort"`
	Path          string `xml:"HealthCheckPath,omitempty"`
	Interval      int    `xml:"HealthCheckIntervalSeconds"`
	Timeout       int    `xml:"HealthCheckTimeoutSeconds"`
	Healthy       int    `xml:"HealthyThresholdCount"`
	Unhealthy     int    `xml:"UnhealthyThresholdCount"`
}

type registration struct {
	port     int
	since    time.Time
	draining bool
}

type poolList struct {
	Pools []*targetGroup `xml:"TargetGroups>member"`
	Next  string         `xml:"NextMarker,omitempty"`
}

func (c *Cloud) pool(arn string) (*targetGroup, *Error) {
	if g := find(c.pools, func(g *targetGroup) bool { return g.ARN == arn }); g != nil {
		return g, nil
	}
	return nil, refuse("TargetGroupNotFound", "One or more target groups not found")
}

// balancerOf returns the load balancer that forwards to a group, or nil.
func (c *Cloud) balancerOf(g *targetGroup) *balancer {
	return find(c.balancers, func(b *balancer) bool {
		return slices.ContainsFunc(b.listeners, func(l *listener) bool { return l.Pool == g.ARN })
	})
}

// with returns the check with a request's changes.
func (h healthCheck) with(p params) (healthCheck, *Error) {
	h.CheckProtocol = cmp.Or(p.get("HealthCheckProtocol"), h.CheckProtocol)
	h.CheckPort = cmp.Or(p.get("HealthCheckPort"), h.CheckPort)
	h.Path = cmp.Or(p.get("HealthCheckPath"), h.Path, "/")
	h.Interval = p.number("HealthCheckIntervalSeconds", h.Interval)
	h.Timeout = p.number("HealthCheckTimeoutSeconds", h.Timeout)
	h.Healthy = p.number("HealthyThresholdCount", h.Healthy)
	h.Unhealthy = p.number("UnhealthyThresholdCount", h.Unhealthy)
	if h.CheckProtocol == "TCP" {
		h.Path = ""
	}
	outside := func(value, least, most int) bool { return value < least || value > most }
	switch {
	case !slices.Contains([]string{"TCP", "HTTP", "HTTPS"}, h.CheckProtocol):
		return h, refuse("ValidationError", "Health check protocol '%s' is not supported", h.CheckProtocol)
	case h.CheckProtocol == "TCP" && p.has("HealthCheckPath"):
		return h, refuse("ValidationError", "Health check paths are not supported for TCP health checks")
	case outside(h.Interval, 5, 300), outside(h.Timeout, 2, min(120, h.Interval)), outside(h.Healthy, 2, 10), outside(h.Unhealthy, 2, 10):
		return h, refuse("ValidationError", "A setting of the health check is out of its range")
	}
	return h, nil
}

func (c *Cloud) createPool(p params) (any, *Error) {
	g := &targetGroup{
		Name: p.get("Name"), Protocol: p.get("Protocol"), Port: p.number("Port", 0), VPC: p.get("VpcId"),
		TargetType: cmp.Or(p.get("TargetType"), "instance"), targets: map[string]*registration{},
		attributes: map[string]string{
			attributeDrain: "300", "proxy_protocol_v2.enabled": "false", "preserve_client_ip.enabled": "true",
			"stickiness.enabled": "false", "stickiness.type": "source_ip", "load_balancing.cross_zone.enabled": "use_load_balancer_configuration",
		},
	}
	if !elbName.MatchString(g.Name) {
		return nil, refuse("ValidationError", "The target group name '%s' is not valid", g.Name)
	}
	var checkErr, tagErr *Error
	g.healthCheck, checkErr = healthCheck{"TCP", "traffic-port", "", 30, 10, 5, 2}.with(p)
	g.tags, tagErr = tagSet{}.withELB(p)
	if err := cmp.Or(checkErr, tagErr); err != nil {
		return nil, err
	}
	existing := find(c.pools, func(other *targetGroup) bool { return other.Name == g.Name })
	if existing == nil {
		g.ARN = arnPrefix + "targetgroup/" + g.Name + "/" + c.newHex(16)
		c.pools = append(c.pools, g)
		return poolList{Pools: []*targetGroup{g}}, nil
	}
	sameTraffic := existing.Protocol == g.Protocol && existing.Port == g.Port
	if !sameTraffic || existing.VPC != g.VPC || existing.healthCheck != g.healthCheck {
		return nil, refuse("DuplicateTargetGroupName", "A target group with the same name '%s' exists, but with different settings", g.Name)
	}
	return poolList{Pools: []*targetGroup{existing}}, nil
}

func (c *Cloud) describePools(p params) (any, *Error) {
	only := p.get("LoadBalancerArn")
	if _, err := c.balancer(only); only != "" && err != nil {
		return nil, err
	}
	var pools []*targetGroup
	for _, g := range c.pools {
		shown := *g
		if b := c.balancerOf(g); b != nil {
			shown.Balancers = []string{b.ARN}
		}
		if only == "" || slices.Contains(shown.Balancers, only) {
			pools = append(pools, &shown)
		}
	}
	found, next, err := elbList(c, p, pools)
	return poolList{found, next}, err
}

func (c *Cloud) modifyPool(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	check, err := g.with(p)
	if err == nil {
		g.healthCheck = check
	}
	return poolList{Pools: []*targetGroup{g}}, err
}

func (c *Cloud) deletePool(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, nil
	}
	if c.balancerOf(g) != nil || c.now.Before(g.heldUntil) {
		return nil, refuse("ResourceInUse", "Target group '%s' is currently in use by a listener or a rule", g.ARN)
	}
	remove(&c.pools, g)
	return nil, nil
}

func (c *Cloud) describeAttributes(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	var result struct {
		Attributes []pair `xml:"Attributes>member"`
	}
	for _, key := range slices.Sorted(maps.Keys(g.attributes)) {
		result.Attributes = append(result.Attributes, pair{key, g.attributes[key]})
	}
	return result, nil
}

func (c *Cloud) modifyAttributes(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	changed := maps.Clone(g.attributes)
	for _, a := range p.each("Attributes.member") {
		if changed[a.get("Key")] == "" {
			return nil, refuse("ValidationError", "Target group attribute key '%s' is not recognized", a.get("Key"))
		}
		changed[a.get("Key")] = a.get("Value")
	}
	g.attributes = changed
	return c.describeAttributes(p)
}

func (c *Cloud) registerTargets(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	targets := p.each("Targets.member")
	for _, t := range targets {
		in, err := c.instance(t.get("Id"))
		if err != nil || in.State != stateRunning || in.nic.VPC != g.VPC {
			return nil, refuse("InvalidTarget", "The following targets are not in a running state in the target group's VPC, and cannot be registered: '%s'", t.get("Id"))
		}
	}
	for _, t := range targets {
		if r := g.targets[t.get("Id")]; r == nil || r.draining {
			g.targets[t.get("Id")] = &registration{port: t.number("Port", g.Port), since: c.now}
		}
	}
	return nil, nil
}

func (c *Cloud) deregisterTargets(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	for _, t := range p.each("Targets.member") {
		c.deregister(g, t.get("Id"))
	}
	return nil, nil
}

func (c *Cloud) deregister(g *targetGroup, id string) {
	r := g.targets[id]
	if r == nil || r.draining {
		return
	}
	r.draining = true
	seconds, _ := strconv.Atoi(g.attributes[attributeDrain])
	c.after(time.Duration(seconds)*time.Second, func() {
		if g.targets[id] == r {
			delete(g.targets, id)
		}
	})
}

func (c *Cloud) describeHealth(p params) (any, *Error) {
	g, err := c.pool(p.get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	type description struct {
		ID    string `xml:"Target>Id"`
		Port  int    `xml:"Target>Port"`
		State string `xml:"TargetHealth>State"`
	}
	var result struct {
		Targets []description `xml:"TargetHealthDescriptions>member"`
	}
	for _, id := range slices.Sorted(maps.Keys(g.targets)) {
		result.Targets = append(result.Targets, description{id, g.targets[id].port, c.healthOf(g, id)})
	}
	return result, nil
}

func (c *Cloud) healthOf(g *targetGroup, id string) string {
	r := g.targets[id]
	if r.draining {
		return "draining"
	}
	b := c.balancerOf(g)
	in := c.findInstance(id)
	switch {
	case b == nil || in.State != stateRunning || !b.inZone(in.Zone):
		return "unused"
	case b.State != "active" || c.now.Sub(r.since) < c.config.Delays.FirstCheck:
		return "initial"
	case in.unhealthy:
		return "unhealthy"
	}
	return "healthy"
}
