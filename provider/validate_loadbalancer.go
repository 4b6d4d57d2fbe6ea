package provider

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
)

const (
	// longestWait bounds a load balancer's WarmUp and Drain.
	longestWait = time.Hour
	// longestIdle bounds a listener's IdleTimeout. Octavia holds it as milliseconds in 32 bits.
	longestIdle = 24 * 24 * time.Hour
)

// canonicalLoadBalancer checks a spec, and returns a copy in the form that drivers are promised.
func (c *Client) canonicalLoadBalancer(spec LoadBalancerSpec) (LoadBalancerSpec, error) {
	s := spec.DeepCopy()
	v := c.validator(KindLoadBalancer)
	v.name(s.Name)
	v.uses(FieldDescription, s.Description != "")
	v.text(string(FieldDescription), s.Description, TextRule{})
	v.optional(FieldLoadBalancerNetwork, s.Network)
	v.optional(FieldLoadBalancerSubnet, s.Subnet)
	v.uses(FieldInternal, s.Internal)
	oneOf(v, string(FieldSessionAffinity), &s.SessionAffinity, SessionAffinityNone, SessionAffinityClientIP)
	v.uses(FieldSessionAffinity, s.SessionAffinity == SessionAffinityClientIP)

	oneOf(v, string(FieldIPFamily), &s.IPFamily, IPv4, IPv6)
	if s.Address != "" {
		v.uses(FieldAddress, true)
		ip, err := netip.ParseAddr(s.Address)
		v.check(err == nil && ip.Zone() == "", string(FieldAddress), "%q is not an IP address", s.Address)
		ip = ip.Unmap()
		if ip.Is6() {
			s.IPFamily = cmp.Or(s.IPFamily, IPv6)
		}
		v.check(ip.Is6() == (s.IPFamily == IPv6), string(FieldAddress), "%q is not an %s address", s.Address, s.IPFamily)
		s.Address = ip.String()
	}
	v.uses(FieldIPFamily, s.IPFamily == IPv6)

	v.uses(FieldSourceRanges, len(s.SourceRanges) > 0)
	for i, text := range s.SourceRanges {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		v.check(err == nil, fmt.Sprintf("sourceRanges[%d]", i), "%q is not a CIDR such as 10.0.0.0/8", text)
		s.SourceRanges[i] = prefix.Masked().String()
	}
	s.SourceRanges = union(s.SourceRanges, nil)

	v.uses(FieldOpenFirewall, s.OpenFirewall)
	v.uses(FieldWarmUp, s.WarmUp != 0)
	v.duration(string(FieldWarmUp), s.WarmUp, longestWait)
	v.uses(FieldDrain, s.Drain != 0)
	v.duration(string(FieldDrain), s.Drain, longestWait)

	v.listeners(s.Listeners)
	if s.Backends != nil {
		v.backends(s.Backends)
	}
	v.extensions(&s.Extensions)
	return *s, v.result()
}

func (v *validator) listeners(listeners []Listener) {
	can := &v.client.capabilities
	v.check(len(listeners) > 0, "listeners", "must hold at least one")
	if can.MaxListeners > 0 && len(listeners) > can.MaxListeners {
		v.unsupported("listeners", "allows at most %d, and there are %d", can.MaxListeners, len(listeners))
	}
	taken := map[Listener]bool{}
	for i := range listeners {
		l := &listeners[i]
		field := fmt.Sprintf("listeners[%d]", i)
		l.Protocol = cmp.Or(l.Protocol, TCP)
		l.BackendPort = cmp.Or(l.BackendPort, l.Port)
		oneOf(v, field+".protocol", &l.Protocol, TCP, UDP)
		v.port(field+".port", l.Port)
		v.port(field+".backendPort", l.BackendPort)
		front := Listener{Protocol: l.Protocol, Port: l.Port}
		v.check(!taken[front], field+".port", "%s port %d is listed twice", l.Protocol, l.Port)
		taken[front] = true
		if l.BackendPort != l.Port && !can.PortMapping {
			v.unsupported(field+".backendPort", "cannot map one port to another")
		}
		if l.Protocol != listeners[0].Protocol && !can.MixedProtocols {
			v.unsupported(field+".protocol", "cannot mix TCP and UDP in one load balancer")
		}
		if l.HealthCheck != nil {
			v.healthCheck(field+".healthCheck", l)
		}
		v.connections(field, l)
	}
	slices.SortFunc(listeners, func(a, b Listener) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol))
	})
}

// connections checks how a listener treats its connections.
func (v *validator) connections(field string, l *Listener) {
	if l.ProxyProtocol != "" && !v.support.Has(FieldProxyProtocol) {
		v.unsupported(field+".proxyProtocol", "has no such setting")
	}
	oneOf(v, field+".proxyProtocol", &l.ProxyProtocol, ProxyProtocolV1, ProxyProtocolV2)
	v.check(l.ProxyProtocol == "" || l.Protocol == TCP, field+".proxyProtocol", "is only for TCP")
	if l.IdleTimeout != 0 && !v.support.Has(FieldIdleTimeout) {
		v.unsupported(field+".idleTimeout", "has no such setting")
	}
	v.duration(field+".idleTimeout", l.IdleTimeout, longestIdle)
}

func (v *validator) port(field string, port int) {
	v.check(1 <= port && port <= math.MaxUint16, field, "%d is not between 1 and 65535", port)
}

func (v *validator) healthCheck(field string, l *Listener) {
	h := l.HealthCheck
	if !v.support.Has(FieldHealthCheck) {
		v.unsupported(field, "has no such setting")
	}
	if h.Path != "" {
		h.Protocol = cmp.Or(h.Protocol, HTTP)
	}
	h.Protocol = cmp.Or(h.Protocol, l.Protocol)
	h.Port = cmp.Or(h.Port, l.BackendPort)
	oneOf(v, field+".protocol", &h.Protocol, TCP, UDP, HTTP, HTTPS)
	if allowed := v.client.capabilities.HealthChecks; !slices.Contains(allowed, h.Protocol) {
		v.unsupported(field+".protocol", "has no %s health checks, only %v", h.Protocol, allowed)
	}
	v.port(field+".port", h.Port)
	if h.Protocol == HTTP || h.Protocol == HTTPS {
		h.Path = cmp.Or(h.Path, "/")
		v.text(field+".path", h.Path, TextRule{})
		v.check(h.Path[0] == '/' && !strings.ContainsFunc(h.Path, unicode.IsSpace), field+".path", "%q must begin with / and hold no space", h.Path)
	} else {
		v.check(h.Path == "", field+".path", "is only for HTTP and HTTPS")
	}
	seconds := func(d Duration) bool { return d >= 0 && time.Duration(d)%time.Second == 0 }
	v.check(seconds(h.Interval), field+".interval", "%v is not a whole number of seconds", h.Interval)
	v.check(seconds(h.Timeout), field+".timeout", "%v is not a whole number of seconds", h.Timeout)
	v.check(h.Interval == 0 || h.Timeout <= h.Interval, field+".timeout", "%v is longer than the interval, %v", h.Timeout, h.Interval)
	v.check(h.Threshold >= 0, field+".threshold", "must not be negative")
}

// backends replaces the lists with canonical ones, and leaves the caller's as they are.
func (v *validator) backends(b *Backends) {
	v.uses(FieldBackendNodeGroups, len(b.NodeGroups) > 0)
	v.uses(FieldBackendInstances, len(b.Instances) > 0)
	var names TextRule
	if groups := v.client.capabilities.NodeGroups; groups != nil {
		names = groups.Names
	}
	for i, name := range b.NodeGroups {
		v.required(fmt.Sprintf("%s[%d]", FieldBackendNodeGroups, i), name, names)
	}
	b.NodeGroups = union(b.NodeGroups, nil)
	b.Instances = v.instanceRefs(string(FieldBackendInstances), b.Instances)
}
