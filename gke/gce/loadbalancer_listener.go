package gce

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Compute's limits and defaults.
const (
	maxRulePorts = 5
	// maxSharingRules is how many forwarding rules can have one internal address.
	maxSharingRules = 10
	maxInterval     = provider.Duration(300 * time.Second)
	maxThreshold    = 10
	// defaultInterval is the default timeout too.
	defaultInterval  = provider.Duration(5 * time.Second)
	defaultThreshold = 2
)

type port struct {
	protocol provider.Protocol
	number   int
}

func (p port) compare(q port) int {
	return cmp.Or(cmp.Compare(p.number, q.number), cmp.Compare(p.protocol, q.protocol))
}

// portsOf returns a rule's ports. A rule for all ports or for a range, which
// the provider never makes, has none.
func portsOf(rule *compute.ForwardingRule) (ports []port) {
	for _, text := range append(slices.Clone(rule.Ports), rule.PortRange) {
		low, high, isRange := strings.Cut(text, "-")
		if n, err := strconv.Atoi(low); err == nil && (!isRange || low == high) {
			ports = append(ports, port{provider.Protocol(rule.IPProtocol), n})
		}
	}
	slices.SortFunc(ports, port.compare)
	return ports
}

// serviceGroup is the listeners that share a health check. A backend service has only
// one check, so each service group has a service.
type serviceGroup struct {
	ports []port
	check provider.HealthCheck
	// implied says that the listeners named no health check.
	implied bool
	service string
}

// groupListeners groups listeners, which are in order of port.
func groupListeners(listeners []provider.Listener) (serviceGroups []*serviceGroup, _ error) {
	for i, l := range listeners {
		next := &serviceGroup{implied: true, check: provider.HealthCheck{Protocol: provider.TCP, Port: l.Port}}
		if h := l.HealthCheck; h != nil {
			next = &serviceGroup{check: *h}
			if max(h.Interval, h.Timeout) > maxInterval || h.Threshold > maxThreshold {
				return nil, provider.Invalid(fmt.Sprintf("listeners[%d].healthCheck", i),
					"the interval and the timeout may be at most %v, and the threshold %d", maxInterval, maxThreshold)
			}
		}
		same := find(serviceGroups, func(other *serviceGroup) bool {
			return other.implied == next.implied && (next.implied || withDefaults(other.check, nil) == withDefaults(next.check, nil))
		})
		if same == nil {
			same = next
			serviceGroups = append(serviceGroups, next)
		}
		// No probe speaks UDP, so the first TCP port stands for all if there is one.
		if same.implied && l.Protocol == provider.TCP && !slices.ContainsFunc(same.ports, func(p port) bool { return p.protocol == provider.TCP }) {
			same.check.Port = l.Port
		}
		same.ports = append(same.ports, port{l.Protocol, l.Port})
	}
	return serviceGroups, nil
}

// withDefaults gives a check's unset fields the values that it has now, or the defaults.
func withDefaults(h provider.HealthCheck, now *provider.HealthCheck) provider.HealthCheck {
	now = cmp.Or(now, &provider.HealthCheck{Interval: defaultInterval, Timeout: defaultInterval, Threshold: defaultThreshold})
	h.Interval = cmp.Or(h.Interval, max(now.Interval, h.Timeout))
	h.Timeout = cmp.Or(h.Timeout, min(now.Timeout, h.Interval))
	h.Threshold = cmp.Or(h.Threshold, now.Threshold)
	return h
}

// assignServices gives each service group a service, so that few ports move: a port that moves needs a new rule.
func (v *balancerView) assignServices(serviceGroups []*serviceGroup) {
	taken := map[string]bool{}
	claim := func(fits func(*serviceGroup, *compute.BackendService) bool) {
		for _, l := range serviceGroups {
			for _, s := range v.services {
				if l.service == "" && !taken[s.Name] && fits(l, s) {
					l.service = s.Name
					taken[s.Name] = true
				}
			}
		}
	}
	serves := func(l *serviceGroup, s *compute.BackendService) bool {
		return slices.ContainsFunc(v.rules, func(rule *compute.ForwardingRule) bool {
			return gcp.Linked(rule.BackendService).Name == s.Name &&
				slices.ContainsFunc(portsOf(rule), func(p port) bool { return slices.Contains(l.ports, p) })
		})
	}
	probes := func(l *serviceGroup, s *compute.BackendService) bool {
		now := v.healthCheckOf(s)
		return (now == nil && l.implied) || (now != nil && !l.implied && withDefaults(l.check, now) == *now)
	}
	claim(func(l *serviceGroup, s *compute.BackendService) bool { return serves(l, s) && probes(l, s) })
	claim(probes)
	claim(serves)
	for n := 0; slices.ContainsFunc(serviceGroups, func(l *serviceGroup) bool { return l.service == "" }); n++ {
		name := v.name
		if n > 0 {
			name = v.stem + "-" + strconv.Itoa(n)
		}
		if !taken[name] {
			find(serviceGroups, func(l *serviceGroup) bool { return l.service == "" }).service = name
		}
	}
}

// checkName is the name of a service's health check.
func (v *balancerView) checkName(service string) string {
	if service == v.name {
		return v.stem
	}
	return service
}

func (v *balancerView) checkOf(service string) *compute.HealthCheck {
	return find(v.checks, func(c *compute.HealthCheck) bool { return c.Name == v.checkName(service) })
}

// healthCheckOf returns a service's check, or nil if no spec named one.
func (v *balancerView) healthCheckOf(service *compute.BackendService) *provider.HealthCheck {
	c := v.checkOf(service.Name)
	if c == nil || isDefault(c.Description) {
		return nil
	}
	return fromCheck(c)
}

func isDefault(description string) bool {
	note, err := decode[partDescription](gcp.Resource{}, description)
	return err == nil && note.Default
}

func fromCheck(c *compute.HealthCheck) *provider.HealthCheck {
	h := &provider.HealthCheck{
		Protocol: provider.Protocol(c.Type), Threshold: int(c.UnhealthyThreshold),
		Interval: provider.Duration(time.Duration(c.CheckIntervalSec) * time.Second),
		Timeout:  provider.Duration(time.Duration(c.TimeoutSec) * time.Second),
	}
	switch {
	case c.TcpHealthCheck != nil:
		h.Port = int(c.TcpHealthCheck.Port)
	case c.HttpHealthCheck != nil:
		h.Port = int(c.HttpHealthCheck.Port)
		h.Path = c.HttpHealthCheck.RequestPath
	case c.HttpsHealthCheck != nil:
		h.Port = int(c.HttpsHealthCheck.Port)
		h.Path = c.HttpsHealthCheck.RequestPath
	}
	return h
}

func toCheck(name, description string, h provider.HealthCheck) *compute.HealthCheck {
	c := &compute.HealthCheck{
		Name: name, Description: description, Type: string(h.Protocol),
		CheckIntervalSec: int64(time.Duration(h.Interval) / time.Second), TimeoutSec: int64(time.Duration(h.Timeout) / time.Second),
		HealthyThreshold: int64(h.Threshold), UnhealthyThreshold: int64(h.Threshold),
	}
	switch h.Protocol {
	case provider.HTTP:
		c.HttpHealthCheck = &compute.HTTPHealthCheck{Port: int64(h.Port), RequestPath: h.Path}
	case provider.HTTPS:
		c.HttpsHealthCheck = &compute.HTTPSHealthCheck{Port: int64(h.Port), RequestPath: h.Path}
	default:
		c.TcpHealthCheck = &compute.TCPHealthCheck{Port: int64(h.Port)}
	}
	return c
}

// checkWrites creates or corrects the health check of each service group.
func (v *balancerView) checkWrites(m mark, serviceGroups []*serviceGroup) (writes []provider.Write) {
	for _, l := range serviceGroups {
		r := v.regional(ofChecks, v.checkName(l.service))
		note := encode(partDescription{mark: m, Default: l.implied})
		c := v.checkOf(l.service)
		if c == nil {
			writes = append(writes, gcp.Write(v.api, "create "+describe(r),
				v.api.RegionHealthChecks.Insert(v.project, v.region, toCheck(r.Name, note, withDefaults(l.check, nil)))))
		} else if want := withDefaults(l.check, fromCheck(c)); want != *fromCheck(c) || isDefault(c.Description) != l.implied {
			writes = append(writes, gcp.Write(v.api, "update "+describe(r),
				v.api.RegionHealthChecks.Update(v.project, v.region, r.Name, toCheck(r.Name, note, want))))
		}
	}
	return writes
}

// newRule is a forwarding rule that is yet to be made.
type newRule struct {
	service string
	ports   []port
}

// planRules keeps each rule whose ports all stay with its service, so a new
// port interrupts no other, and packs the other ports five to a rule. If that
// makes more than limit rules, it keeps only those that are part of a full packing.
func planRules(serviceGroups []*serviceGroup, rules []*compute.ForwardingRule, limit int) (stale []*compute.ForwardingRule, fresh []newRule) {
	pack := func(covered map[port]bool) (packed []newRule) {
		for _, l := range serviceGroups {
			for _, protocol := range []provider.Protocol{provider.TCP, provider.UDP} {
				ports := keep(l.ports, func(p port) bool { return p.protocol == protocol && !covered[p] })
				for chunk := range slices.Chunk(ports, maxRulePorts) {
					packed = append(packed, newRule{l.service, chunk})
				}
			}
		}
		return packed
	}
	try := func(fits func(service string, ports []port) bool) {
		covered := map[port]bool{}
		stale = nil
		for _, rule := range rules {
			ports := portsOf(rule)
			if len(ports) == 0 || !fits(gcp.Linked(rule.BackendService).Name, ports) {
				stale = append(stale, rule)
				continue
			}
			for _, p := range ports {
				covered[p] = true
			}
		}
		fresh = pack(covered)
	}
	try(func(service string, ports []port) bool {
		l := find(serviceGroups, func(l *serviceGroup) bool { return l.service == service })
		return l != nil && !slices.ContainsFunc(ports, func(p port) bool { return !slices.Contains(l.ports, p) })
	})
	if len(rules)-len(stale)+len(fresh) > limit {
		full := pack(nil)
		try(func(service string, ports []port) bool {
			return slices.ContainsFunc(full, func(r newRule) bool { return r.service == service && slices.Equal(r.ports, ports) })
		})
	}
	return stale, fresh
}

// insertRule names a rule after all that it does, so that a late deletion of another cannot hit it.
func (v *balancerView) insertRule(m mark, f frontend, rule newRule, globalAccess bool) provider.Write {
	first := rule.ports[0]
	body := &compute.ForwardingRule{
		Description: encode(partDescription{mark: m}), LoadBalancingScheme: f.scheme, IPProtocol: string(first.protocol),
		IPAddress: f.reservation.SelfLink, NetworkTier: f.reservation.NetworkTier, AllowGlobalAccess: globalAccess,
		BackendService: v.regional(ofServices, rule.service).URL(),
	}
	for _, p := range rule.ports {
		body.Ports = append(body.Ports, strconv.Itoa(p.number))
	}
	body.Name = fmt.Sprintf("%s-%s-%d-%s", v.stem, strings.ToLower(body.IPProtocol), first.number, digest(4, append(slices.Clone(body.Ports), rule.service)...))
	if f.inSubnet() {
		body.Subnetwork = f.subnet.URL()
	}
	if f.scheme == schemeInternal {
		body.Network = f.network.URL()
	}
	if f.ipv6 {
		body.IpVersion = "IPV6"
	}
	return gcp.Write(v.api, "create "+describe(v.regional(ofRules, body.Name)), v.api.ForwardingRules.Insert(v.project, v.region, body))
}
