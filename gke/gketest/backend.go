package gketest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"
)

func completeHealthCheck(h *compute.HealthCheck) *apiError {
	h.CheckIntervalSec = cmp.Or(h.CheckIntervalSec, 5)
	h.TimeoutSec = cmp.Or(h.TimeoutSec, 5)
	h.HealthyThreshold = cmp.Or(h.HealthyThreshold, 2)
	h.UnhealthyThreshold = cmp.Or(h.UnhealthyThreshold, 2)
	var (
		types []string
		port  int64
		path  = "/"
	)
	if p := h.TcpHealthCheck; p != nil {
		p.Port = cmp.Or(p.Port, 80)
		p.ProxyHeader = cmp.Or(p.ProxyHeader, "NONE")
		types = append(types, "TCP")
		port = p.Port
	}
	if p := h.HttpHealthCheck; p != nil {
		p.Port = cmp.Or(p.Port, 80)
		p.ProxyHeader = cmp.Or(p.ProxyHeader, "NONE")
		p.RequestPath = cmp.Or(p.RequestPath, "/")
		types = append(types, "HTTP")
		port = p.Port
		path = p.RequestPath
	}
	if p := h.HttpsHealthCheck; p != nil {
		p.Port = cmp.Or(p.Port, 443)
		p.ProxyHeader = cmp.Or(p.ProxyHeader, "NONE")
		p.RequestPath = cmp.Or(p.RequestPath, "/")
		types = append(types, "HTTPS")
		port = p.Port
		path = p.RequestPath
	}
	switch {
	case len(types) != 1 || types[0] != h.Type:
		return invalid("resource.type", h.Type, "Exactly one protocol-specific health check must be given, and it must match the type.")
	case port < 1 || port > 65535:
		return invalid("resource.port", port, "Must be between 1 and 65535.")
	case !strings.HasPrefix(path, "/"):
		return invalid("resource.requestPath", path, "Must start with a slash.")
	case h.TimeoutSec > h.CheckIntervalSec || h.CheckIntervalSec > 300 || h.TimeoutSec < 1:
		return invalid("resource.timeoutSec", h.TimeoutSec, "TimeoutSec should be less than checkIntervalSec, and both between 1 and 300.")
	case min(h.HealthyThreshold, h.UnhealthyThreshold) < 1 || max(h.HealthyThreshold, h.UnhealthyThreshold) > 10:
		return invalid("resource.healthyThreshold", h.HealthyThreshold, "Thresholds must be between 1 and 10.")
	}
	return nil
}

func (c *Cloud) insertHealthCheck(in *call) (any, *apiError) {
	h, err := decode[compute.HealthCheck](in)
	if err != nil {
		return nil, err
	}
	if err := completeHealthCheck(h); err != nil {
		return nil, err
	}
	return c.create(in, h, nil, nil)
}

// edit returns a resource that can take a write, and the body that a PATCH or
// PUT would give it.
func edit[T any](c *Cloud, in *call) (*resource, *T, *apiError) {
	res, err := c.findReady(in.target)
	if err != nil {
		return nil, nil, err
	}
	body, err := patched[T](in, res)
	return res, body, err
}

func (c *Cloud) editHealthCheck(in *call) (any, *apiError) {
	res, h, err := edit[compute.HealthCheck](c, in)
	if err != nil {
		return nil, err
	}
	if err := completeHealthCheck(h); err != nil {
		return nil, err
	}
	return c.replace(in, res, h, nil)
}

// completeBackendService checks a passthrough backend service, fills in its
// defaults and returns what it refers to.
func (c *Cloud) completeBackendService(s *compute.BackendService, scope string) (uses []ref, _ *apiError) {
	s.LoadBalancingScheme = cmp.Or(s.LoadBalancingScheme, "EXTERNAL")
	s.Protocol = cmp.Or(s.Protocol, "TCP")
	s.SessionAffinity = cmp.Or(s.SessionAffinity, "NONE")
	s.TimeoutSec = cmp.Or(s.TimeoutSec, 30)
	s.ConnectionDraining = cmp.Or(s.ConnectionDraining, &compute.ConnectionDraining{})
	if err := cmp.Or(checkPassthrough(s), checkServiceLimits(s)); err != nil {
		return nil, err
	}
	check, err := c.resolveLink("resource.healthChecks[0]", s.HealthChecks[0], "healthChecks")
	if err != nil {
		return nil, err
	}
	if check.scope != scope && (check.scope != "global" || s.LoadBalancingScheme == "EXTERNAL") {
		return nil, invalid("resource.healthChecks[0]", check.link(), "The health check must be in the same region.")
	}
	s.HealthChecks[0] = check.link()
	if s.Network != "" {
		network, err := c.network("resource.network", s.Network)
		if err != nil {
			return nil, err
		}
		s.Network = network.link()
	}
	uses, err = c.completeBackends(s, scope)
	return append(uses, check.ref), err
}

const (
	maxBackendGroups   = 50
	maxDrainingSeconds = 3600
)

func checkPassthrough(s *compute.BackendService) *apiError {
	switch {
	case s.LoadBalancingScheme != "EXTERNAL" && s.LoadBalancingScheme != "INTERNAL":
		return invalid("resource.loadBalancingScheme", s.LoadBalancingScheme, "The emulator has only passthrough load balancers.")
	case !slices.Contains([]string{"TCP", "UDP", "UNSPECIFIED"}, s.Protocol):
		return invalid("resource.protocol", s.Protocol, "Must be TCP, UDP or UNSPECIFIED.")
	case s.SessionAffinity != "NONE" && !strings.HasPrefix(s.SessionAffinity, "CLIENT_IP"):
		return invalid("resource.sessionAffinity", s.SessionAffinity, "Not supported by passthrough load balancers.")
	case len(s.HealthChecks) != 1:
		return invalid("resource.healthChecks", len(s.HealthChecks), "Exactly one health check must be given.")
	case s.Network != "" && s.LoadBalancingScheme != "INTERNAL":
		return invalid("resource.network", s.Network, "Only an INTERNAL backend service has a network.")
	}
	return nil
}

func checkServiceLimits(s *compute.BackendService) *apiError {
	subsets := s.Subsetting != nil && s.Subsetting.Policy == "CONSISTENT_HASH_SUBSETTING"
	switch draining := s.ConnectionDraining.DrainingTimeoutSec; {
	case len(s.Backends) > maxBackendGroups:
		return invalid("resource.backends", len(s.Backends), "At most 50 backends are allowed.")
	case draining < 0 || draining > maxDrainingSeconds:
		return invalid("resource.connectionDraining.drainingTimeoutSec", draining, "Must be between 0 and 3600.")
	case subsets && (s.LoadBalancingScheme != "INTERNAL" || s.SessionAffinity != "NONE"):
		return invalid("resource.subsetting", s.Subsetting.Policy, "Subsetting needs an INTERNAL service with no session affinity.")
	}
	return nil
}

// drainingTime is the longest connection draining of the backend services that have the group.
func (c *Cloud) drainingTime(g *group) (longest time.Duration) {
	for user := range c.users[g.ref] {
		if s, ok := c.lookup(user).body.(*compute.BackendService); ok {
			longest = max(longest, time.Duration(s.ConnectionDraining.DrainingTimeoutSec)*time.Second)
		}
	}
	return longest
}

// completeBackends validates a service's backends and returns their groups.
func (c *Cloud) completeBackends(s *compute.BackendService, scope string) (uses []ref, _ *apiError) {
	var groups []*group
	network := s.Network
	for i, b := range s.Backends {
		field := fmt.Sprintf("resource.backends[%d]", i)
		collection := "instanceGroups"
		if strings.Contains(b.Group, "/networkEndpointGroups/") {
			collection = "networkEndpointGroups"
		}
		res, err := c.resolveLink(field+".group", b.Group, collection)
		if err != nil {
			return nil, err
		}
		g := c.groups[res.ref]
		own := c.field(g.current(), "network").String()
		network = cmp.Or(network, own)
		b.BalancingMode = cmp.Or(b.BalancingMode, "CONNECTION")
		switch {
		case !strings.HasPrefix(b.Group, "https://"):
			return nil, invalid(field+".group", b.Group, "Must be a fully-qualified URL.")
		case g.regionScope() != scope:
			return nil, invalid(field+".group", b.Group, "The group must be in the same region.")
		case b.BalancingMode != "CONNECTION":
			return nil, invalid(field+".balancingMode", b.BalancingMode, "Balancing mode must be CONNECTION for a passthrough backend service.")
		case slices.Contains(groups, g):
			return nil, invalid(field+".group", b.Group, "Duplicate groups in backend service.")
		case i > 0 && groups[0].collection != collection:
			return nil, invalid(field+".group", b.Group, "Instance groups and network endpoint groups cannot be mixed.")
		case own == "":
			return nil, invalid(field+".group", b.Group, "The instance group must have a network to be attached to a backend service.")
		case own != network:
			return nil, invalid(field+".group", b.Group, "All backends must be in the same network.")
		}
		if collection == "instanceGroups" {
			for _, v := range g.vms {
				if err := c.checkOneGroup(v, g, groups); err != nil {
					return nil, err
				}
			}
		}
		b.Group = g.link()
		groups = append(groups, g)
		uses = append(uses, g.ref)
	}
	return uses, nil
}

func (c *Cloud) insertBackendService(in *call) (any, *apiError) {
	s, err := decode[compute.BackendService](in)
	if err != nil {
		return nil, err
	}
	uses, err := c.completeBackendService(s, in.target.scope)
	if err != nil {
		return nil, err
	}
	return c.create(in, s, uses, nil)
}

func (c *Cloud) editBackendService(in *call) (any, *apiError) {
	res, s, err := edit[compute.BackendService](c, in)
	if err != nil {
		return nil, err
	}
	old := res.body.(*compute.BackendService)
	if err := checkFingerprint(s.Fingerprint, old.Fingerprint); err != nil {
		return nil, err
	}
	uses, err := c.completeBackendService(s, res.scope)
	switch {
	case err != nil:
		return nil, err
	case s.LoadBalancingScheme != old.LoadBalancingScheme:
		return nil, invalid("resource.loadBalancingScheme", s.LoadBalancingScheme, "The scheme cannot be changed.")
	case s.Protocol != old.Protocol && s.Protocol != "UNSPECIFIED" && len(c.users[res.ref]) > 0:
		return nil, invalid("resource.protocol", s.Protocol, "The protocol must match that of the forwarding rules.")
	}
	return c.replace(in, res, s, uses)
}

// healthOf gives a machine's health at each of its addresses.
func (c *Cloud) healthOf(v *vm, g *group) *compute.HealthStatus {
	status := &compute.HealthStatus{Instance: v.link(), IpAddress: g.addressOf(v), HealthState: "UNHEALTHY"}
	passes := c.passesChecks == nil || c.passesChecks(c.entry(v.resource))
	if v.instance.Status == "RUNNING" && passes {
		status.HealthState = "HEALTHY"
	}
	if strings.Contains(v.instance.NetworkInterfaces[0].StackType, "IPV6") {
		status.Ipv6HealthState = status.HealthState
	}
	return status
}

func (c *Cloud) getHealth(in *call) (any, *apiError) {
	req, err := decode[compute.ResourceGroupReference](in)
	if err != nil {
		return nil, err
	}
	res, err := c.find(in.target)
	if err != nil {
		return nil, err
	}
	for _, used := range res.uses {
		if r, err := parseLink("", req.Group, used.collection); err != nil || r != used || c.groups[r] == nil {
			continue
		}
		out := &compute.BackendServiceGroupHealth{Kind: "compute#backendServiceGroupHealth"}
		g := c.groups[used]
		for _, v := range g.inOrder() {
			out.HealthStatus = append(out.HealthStatus, c.healthOf(v, g))
		}
		return out, nil
	}
	return nil, invalid("resource.group", req.Group, "The group is not a backend of this service.")
}
