package aws

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/muster/muster/provider"
)

// layout is a load balancer in AWS's terms, with every reference resolved. Both what is and what is wanted have one.
type layout struct {
	notes
	vpc      string
	subnets  []string
	internal bool
	// address is one that is borrowed. If it is an Elastic IP that is about to be used, allocation is its ID.
	address, allocation string
	// otherGroups are the security groups beside its own.
	otherGroups       []string
	sourceRanges      []string
	sticky, crossZone bool
	pools             []poolSpec
}

// poolSpec is one port: a listener and its target group.
type poolSpec struct {
	protocol          elbtypes.ProtocolEnum
	port, backendPort int32
	check             healthCheck
	proxyProtocol     bool
}

// spec returns the layout in the portable form.
func (l layout) spec(name string) provider.LoadBalancerSpec {
	s := provider.LoadBalancerSpec{
		Name: name, Description: l.Description, Network: l.vpc, Internal: l.internal, Address: l.address, SourceRanges: l.sourceRanges,
		OpenFirewall: l.OpenFirewall, WarmUp: l.WarmUp, Drain: l.Drain, Backends: l.Backends,
	}
	extension := LoadBalancerExtension{SecurityGroups: l.otherGroups, CrossZone: l.crossZone}
	if len(l.subnets) == 1 {
		s.Subnet = l.subnets[0]
	} else {
		extension.Subnets = l.subnets
	}
	s.Extensions = pack(extension)
	if l.sticky {
		s.SessionAffinity = provider.SessionAffinityClientIP
	}
	for _, p := range l.pools {
		for _, protocol := range protocolsOf(p.protocol) {
			listener := provider.Listener{Protocol: protocol, Port: int(p.port), BackendPort: int(p.backendPort), HealthCheck: p.check.spec(p.backendPort)}
			if p.proxyProtocol && protocol == provider.TCP {
				listener.ProxyProtocol = provider.ProxyProtocolV2
			}
			s.Listeners = append(s.Listeners, listener)
		}
	}
	return s
}

// keepsFrontend reports that a load balancer can go from this layout to another in place.
func (l layout) keepsFrontend(want layout) bool {
	keepsSubnet := slices.ContainsFunc(want.subnets, func(id string) bool { return slices.Contains(l.subnets, id) })
	return keepsSubnet && l.internal == want.internal && l.address == want.address
}

func protocolsOf(protocol elbtypes.ProtocolEnum) []provider.Protocol {
	switch protocol {
	case elbtypes.ProtocolEnumTcpUdp:
		return []provider.Protocol{provider.TCP, provider.UDP}
	case elbtypes.ProtocolEnumUdp:
		return []provider.Protocol{provider.UDP}
	}
	return []provider.Protocol{provider.TCP}
}

// poolsFor returns a pool for each port of the sorted listeners. TCP and UDP on one port share theirs.
func poolsFor(listeners []provider.Listener) ([]poolSpec, error) {
	var pools []poolSpec
	for _, l := range listeners {
		if l.ProxyProtocol == provider.ProxyProtocolV1 {
			return nil, provider.Unsupported(string(provider.FieldProxyProtocol), "port %d: aws has only V2", l.Port)
		}
		check, err := checkFor(l)
		if err != nil {
			return nil, err
		}
		p := poolSpec{
			protocol: elbtypes.ProtocolEnum(l.Protocol), port: int32(l.Port), backendPort: int32(l.BackendPort),
			check: check, proxyProtocol: l.ProxyProtocol != "",
		}
		last := len(pools) - 1
		if last < 0 || pools[last].port != p.port {
			pools = append(pools, p)
			continue
		}
		pools[last], err = merge(pools[last], p)
		if err != nil {
			return nil, err
		}
	}
	return pools, nil
}

func merge(tcp, udp poolSpec) (poolSpec, error) {
	const why = "TCP and UDP on port %d share a target group, so "
	if tcp.check == defaultCheck() {
		tcp.check = udp.check
	}
	switch {
	case tcp.backendPort != udp.backendPort:
		return tcp, provider.Unsupported("listeners.backendPort", why+"they need the same backend port", tcp.port)
	case udp.check != defaultCheck() && udp.check != tcp.check:
		return tcp, provider.Unsupported(string(provider.FieldHealthCheck), why+"they need the same health check", tcp.port)
	case tcp.proxyProtocol:
		return tcp, provider.Unsupported(string(provider.FieldProxyProtocol), why+"UDP would get the header too", tcp.port)
	}
	tcp.protocol = elbtypes.ProtocolEnumTcpUdp
	return tcp, nil
}

// trafficPort is AWS's word for a check on the backend port.
const trafficPort = "traffic-port"

// healthCheck has its times in seconds.
type healthCheck struct {
	protocol                  elbtypes.ProtocolEnum
	port, path                string
	interval, timeout         int32
	healthyAfter, failedAfter int32
}

// defaultCheck is for a listener that names none, since a target group must have one.
func defaultCheck() healthCheck {
	return healthCheck{protocol: elbtypes.ProtocolEnumTcp, port: trafficPort, interval: 10, timeout: 5, healthyAfter: 3, failedAfter: 3}
}

func checkFor(l provider.Listener) (healthCheck, error) {
	usual := defaultCheck()
	h := l.HealthCheck
	if h == nil {
		return usual, nil
	}
	timeout := int(time.Duration(h.Timeout).Seconds())
	interval := cmp.Or(int(time.Duration(h.Interval).Seconds()), max(int(usual.interval), timeout+1))
	timeout = cmp.Or(timeout, min(int(usual.timeout), interval/2))
	threshold := cmp.Or(h.Threshold, int(usual.failedAfter))
	within := func(field string, value, least, most int, unit string) error {
		if value < least || value > most {
			return provider.Invalid(string(provider.FieldHealthCheck)+"."+field, "port %d: AWS allows %d to %d %s", l.Port, least, most, unit)
		}
		return nil
	}
	err := cmp.Or(
		within("interval", interval, 5, 300, "seconds"),
		within("timeout", timeout, 2, 120, "seconds"),
		within("threshold", threshold, 2, 10, "probes"),
		within("path", len(h.Path), 0, 1024, "characters"),
	)
	return healthCheck{
		protocol: elbtypes.ProtocolEnum(h.Protocol), port: strconv.Itoa(h.Port), path: h.Path,
		interval: int32(interval), timeout: int32(timeout), healthyAfter: int32(threshold), failedAfter: int32(threshold),
	}, err
}

func checkOf(g elbtypes.TargetGroup) healthCheck {
	h := healthCheck{
		protocol: g.HealthCheckProtocol, port: sdk.ToString(g.HealthCheckPort),
		interval: sdk.ToInt32(g.HealthCheckIntervalSeconds), timeout: sdk.ToInt32(g.HealthCheckTimeoutSeconds),
		healthyAfter: sdk.ToInt32(g.HealthyThresholdCount), failedAfter: sdk.ToInt32(g.UnhealthyThresholdCount),
	}
	if h.protocol != elbtypes.ProtocolEnumTcp {
		h.path = sdk.ToString(g.HealthCheckPath)
	}
	return h
}

func (h healthCheck) probedPort(backendPort int32) int32 {
	port, err := strconv.ParseInt(h.port, 10, 32)
	if err != nil {
		return backendPort
	}
	return int32(port)
}

// spec returns nil for the default check.
func (h healthCheck) spec(backendPort int32) *provider.HealthCheck {
	if h == defaultCheck() {
		return nil
	}
	seconds := func(n int32) provider.Duration { return provider.Duration(time.Duration(n) * time.Second) }
	return &provider.HealthCheck{
		Protocol: provider.Protocol(h.protocol), Port: int(h.probedPort(backendPort)), Path: h.path,
		Interval: seconds(h.interval), Timeout: seconds(h.timeout), Threshold: int(h.failedAfter),
	}
}

// The attributes of a target group that Muster manages.
const (
	attributeSticky        = "stickiness.enabled"
	attributeStickyType    = "stickiness.type"
	attributeProxyProtocol = "proxy_protocol_v2.enabled"
	attributeDrain         = "deregistration_delay.timeout_seconds"
	attributeCrossZone     = "load_balancing.cross_zone.enabled"

	defaultDrain = 300 * time.Second
)

// poolSettings decide a target group's attributes. The zero value gives AWS's defaults.
type poolSettings struct {
	sticky, proxyProtocol, crossZone bool
	drain                            time.Duration
}

func (l layout) settings(p poolSpec) poolSettings {
	return poolSettings{sticky: l.sticky, proxyProtocol: p.proxyProtocol, crossZone: l.crossZone, drain: time.Duration(l.Drain)}
}

func (s poolSettings) attributes() map[string]string {
	a := map[string]string{
		attributeSticky:        strconv.FormatBool(s.sticky),
		attributeProxyProtocol: strconv.FormatBool(s.proxyProtocol),
		attributeDrain:         strconv.Itoa(int(cmp.Or(s.drain, defaultDrain).Seconds())),
		attributeCrossZone:     "use_load_balancer_configuration",
	}
	if s.sticky {
		a[attributeStickyType] = "source_ip"
	}
	if s.crossZone {
		a[attributeCrossZone] = "true"
	}
	return a
}
