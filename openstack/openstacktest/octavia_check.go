package openstacktest

import (
	"cmp"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

func octaviaInvalid(format string, args ...any) *reply {
	return octaviaError(http.StatusBadRequest, "Validation failure: "+format, args...)
}

func badAttribute(doc object, key, rule string) *reply {
	if !doc.has(key) {
		rule = "Mandatory field missing."
	}
	return octaviaError(http.StatusBadRequest, "Invalid input for field/attribute %s. Value: '%v'. %s", key, doc[key], rule)
}

func requireOneOf(doc object, key string, values ...string) *reply {
	if !slices.Contains(values, doc.str(key)) {
		return badAttribute(doc, key, "Value should be one of: "+strings.Join(values, ", "))
	}
	return nil
}

func requireBetween(doc object, key string, low, high int) *reply {
	if !doc.has(key) || doc.num(key) < low || doc.num(key) > high {
		return badAttribute(doc, key, "Value is out of range")
	}
	return nil
}

func providerOf(r *record) LBProvider { return LBProvider(loadBalancerOf(r).doc.str("provider")) }

func unsupported(provider LBProvider, what string) *reply {
	return octaviaError(http.StatusNotImplemented, "Provider '%s' does not support a requested option: %s", provider, what)
}

func isTransport(protocol string) bool { return protocol == "TCP" || isDatagram(protocol) }
func isDatagram(protocol string) bool  { return protocol == "UDP" || protocol == "SCTP" }

// checkPart validates the document that a part would have after a write.
func (c *Cloud) checkPart(kind Kind, parent *record, doc object) *reply {
	switch kind {
	case KindListener:
		return c.checkListener(parent, doc)
	case KindPool:
		return checkPool(parent, doc)
	case KindMember:
		return c.checkMember(parent, doc)
	case KindHealthMonitor:
		return checkMonitor(parent, doc)
	}
	return nil
}

func (c *Cloud) checkListener(lb *record, doc object) *reply {
	if refusal := cmp.Or(requireOneOf(doc, "protocol", "TCP", "UDP", "SCTP", "HTTP", "HTTPS"), requireBetween(doc, "protocol_port", 1, 65535)); refusal != nil {
		return refusal
	}
	for _, cidr := range doc.strings("allowed_cidrs") {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return badAttribute(doc, "allowed_cidrs", "Value should be IPv4 or IPv6 CIDR format")
		}
		ips, _ := lb.doc["additional_vips"].([]fixedIP)
		sameFamily := func(ip fixedIP) bool { return strings.Contains(ip.Address, ":") == prefix.Addr().Is6() }
		if !sameFamily(fixedIP{Address: lb.doc.str("vip_address")}) && !slices.ContainsFunc(ips, sameFamily) {
			return octaviaInvalid("CIDR %s IP version incompatible with all VIPs %s IP version.", cidr, lb.doc.str("vip_address"))
		}
	}
	if id := doc.str("default_pool_id"); id != "" {
		pool := c.find(KindPool, id)
		if pool == nil || pool.parent != lb {
			return octaviaNotFound("Pool", id)
		}
		if refusal := checkProtocolsFit(doc.str("protocol"), pool.doc.str("protocol")); refusal != nil {
			return refusal
		}
	}
	switch {
	case providerOf(lb) != OVN:
	case !isTransport(doc.str("protocol")):
		return unsupported(OVN, "OVN provider does not support "+doc.str("protocol")+" protocol")
	case doc.has("allowed_cidrs"):
		return unsupported(OVN, "OVN provider does not support allowed_cidrs option")
	}
	return nil
}

func checkProtocolsFit(listener, pool string) *reply {
	switch {
	case listener == pool,
		strings.HasPrefix(pool, "PROXY") && !isDatagram(listener),
		listener == "TCP" && !isDatagram(pool),
		listener == "HTTPS" && pool == "TCP":
		return nil
	}
	return octaviaInvalid("The pool protocol '%s' is invalid while the listener protocol is '%s'.", pool, listener)
}

func checkPool(lb *record, doc object) *reply {
	if refusal := cmp.Or(
		requireOneOf(doc, "protocol", "TCP", "UDP", "SCTP", "HTTP", "HTTPS", "PROXY", "PROXYV2"),
		requireOneOf(doc, "lb_algorithm", "ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"),
	); refusal != nil {
		return refusal
	}
	provider := providerOf(lb)
	protocol := doc.str("protocol")
	algorithm := doc.str("lb_algorithm")
	if persistence := doc.child("session_persistence"); persistence != nil {
		if refusal := requireOneOf(persistence, "type", "SOURCE_IP", "HTTP_COOKIE", "APP_COOKIE"); refusal != nil {
			return refusal
		}
		if isDatagram(protocol) && persistence.str("type") != "SOURCE_IP" {
			return octaviaInvalid("Session persistence of type %s is not supported for UDP and SCTP protocol pools.", persistence.str("type"))
		}
	}
	switch {
	case provider == OVN && !isTransport(protocol):
		return unsupported(OVN, "OVN provider does not support "+protocol+" protocol")
	case provider == OVN && algorithm != "SOURCE_IP_PORT":
		return unsupported(OVN, "OVN provider does not support "+algorithm+" algorithm")
	case provider == Amphora && algorithm == "SOURCE_IP_PORT":
		return unsupported(Amphora, "Amphora provider does not support SOURCE_IP_PORT algorithm.")
	}
	return nil
}

func (c *Cloud) checkMember(pool *record, doc object) *reply {
	if _, err := netip.ParseAddr(doc.str("address")); err != nil {
		return badAttribute(doc, "address", "Value should be IPv4 or IPv6 format")
	}
	if refusal := cmp.Or(requireBetween(doc, "protocol_port", 1, 65535), requireBetween(doc, "weight", 0, 256)); refusal != nil {
		return refusal
	}
	switch {
	case doc.has("subnet_id") && c.findFor(pool.project, KindSubnet, doc.str("subnet_id")) == nil:
		return octaviaError(http.StatusBadRequest, "Subnet %s not found.", doc.str("subnet_id"))
	case providerOf(pool) == OVN && (doc.has("monitor_port") || doc.has("monitor_address")):
		return unsupported(OVN, "OVN Load Balancer does not support different member monitor address or port.")
	case doc.has("monitor_port"):
		return requireBetween(doc, "monitor_port", 1, 65535)
	}
	return nil
}

func checkMonitor(pool *record, doc object) *reply {
	const anyTime = 1<<31 - 1
	if refusal := cmp.Or(
		requireOneOf(doc, "type", "HTTP", "HTTPS", "PING", "TCP", "TLS-HELLO", "UDP-CONNECT", "SCTP"),
		requireBetween(doc, "delay", 0, anyTime), requireBetween(doc, "timeout", 0, anyTime),
		requireBetween(doc, "max_retries", 1, 10), requireBetween(doc, "max_retries_down", 1, 10),
	); refusal != nil {
		return refusal
	}

	kind := doc.str("type")
	for _, key := range []string{"http_method", "url_path", "expected_codes"} {
		if doc.has(key) && !strings.HasPrefix(kind, "HTTP") {
			return octaviaError(http.StatusBadRequest, "%s is not a valid option for health monitors of type %s", key, kind)
		}
	}
	if doc.has("url_path") {
		if matched, _ := regexp.MatchString(`^/([-\w.~!$&'()*+,;=:@/?]|%[0-9a-fA-F]{2})*$`, doc.str("url_path")); !matched {
			return badAttribute(doc, "url_path", "Value must be a valid URL Path string")
		}
	}
	return checkMonitorType(pool, doc)
}

// checkMonitorType refuses a type of monitor that does not suit its delay, the pool's protocol or the provider.
func checkMonitorType(pool *record, doc object) *reply {
	kind := doc.str("type")
	datagram := isDatagram(pool.doc.str("protocol"))
	switch {
	case datagram && !slices.Contains([]string{"UDP-CONNECT", "SCTP", "TCP", "HTTP"}, kind):
		return octaviaInvalid("The associated pool protocol is %s, so only a UDP-CONNECT/SCTP/TCP/HTTP health monitor is supported.", pool.doc.str("protocol"))
	case !datagram && (kind == "UDP-CONNECT" || kind == "SCTP"):
		return octaviaInvalid("The %s type is only supported for pools of type UDP/SCTP.", kind)
	case kind == "UDP-CONNECT" && doc.num("delay") < 3:
		return octaviaInvalid("The request delay value %d should be larger than 3 for UDP-CONNECT health monitor type.", doc.num("delay"))
	case providerOf(pool) == OVN && kind != "TCP" && kind != "UDP-CONNECT":
		return unsupported(OVN, "OVN provider does not support "+kind+" health monitor type")
	}
	return nil
}

func duplicateMember(key memberKey) *reply {
	return octaviaError(http.StatusConflict, "Another member on this pool is already using ip %s on protocol_port %d", key.address, key.port)
}

// checkUnique refuses a second monitor in a pool, and a member or a listener that duplicates a sibling.
func checkUnique(kind Kind, parent *record, doc object) *reply {
	// Every listener protocol that is not a datagram one runs over TCP.
	socket := func(listener object) memberKey {
		if protocol := listener.str("protocol"); isDatagram(protocol) {
			return memberKey{protocol, listener.num("protocol_port")}
		}
		return memberKey{"TCP", listener.num("protocol_port")}
	}
	for _, sibling := range parent.childrenOf(kind) {
		switch {
		case kind == KindHealthMonitor:
			return octaviaError(http.StatusConflict, "This pool already has a health monitor")
		case kind == KindMember && keyOf(sibling.doc) == keyOf(doc):
			return duplicateMember(keyOf(doc))
		case kind == KindListener && socket(sibling.doc) == socket(doc):
			return octaviaError(http.StatusConflict, "Another Listener on this Load Balancer is already using protocol %s and protocol_port %d",
				sibling.doc.str("protocol"), doc.num("protocol_port"))
		}
	}
	return nil
}
