package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/muster/muster/provider"
)

// edit is one request to Octavia, which takes one at a time for each load balancer.
type edit struct {
	summary string
	method  string
	kind    partKind
	// id is that of the part, and empty to create one. With kindMember it is empty for the batch call.
	id string
	// parent is the pool of a member or a monitor, or the listener of a new pool.
	parent string
	body   object
	// members are the whole of a pool, for the batch call.
	members []member
	// unpredictable is true for an edit of a pool that no listener uses, which the status tree cannot confirm.
	unpredictable bool
	// sending, if set, is called just before the request.
	sending func()
	// sent, if set, is called once Octavia has accepted the edit.
	sent func()
}

// The health check's timing where the spec gives none, in seconds and probes.
const (
	defaultInterval  = 5
	defaultTimeout   = 3
	defaultThreshold = 3
)

func listenerName(protocol provider.Protocol, port int) string {
	return fmt.Sprintf("%s port %d", protocol, port)
}

func removal(kind partKind, id, what string) edit {
	return edit{summary: "delete " + what, method: http.MethodDelete, kind: kind, id: id}
}

// planListeners returns the edits that can be named now toward the spec's listeners, pools and monitors.
// A pool's edits need its listener's ID, and a monitor's its pool's, so they come in a later pass.
func planListeners(b *balancer, g *graph, want *wantedBalancer) (edits []edit) {
	taken := map[string]bool{}
	for _, spec := range want.Listeners {
		plan := listenerPlan{balancer: b, graph: g, want: want, spec: spec, name: listenerName(spec.Protocol, spec.Port)}
		l := g.listener(spec.Protocol, spec.Port)
		if l == nil {
			edits = append(edits, plan.newListener())
			continue
		}
		edits = append(edits, plan.updateListener(l, taken[l.PoolID])...)
		switch p := g.pool(l.PoolID); {
		case p == nil:
			edits = append(edits, plan.newPool(l))
		case taken[p.ID]:
		case plan.needsOtherProtocol(p):
			taken[p.ID] = true
			edits = append(edits, plan.switchPool(l, p))
		default:
			taken[p.ID] = true
			edits = append(edits, plan.updatePool(p)...)
			edits = append(edits, plan.setMonitor(p)...)
		}
	}
	if b.Provider == ovn {
		monitorsLast(edits)
	}
	return edits
}

// listenerPlan names the edits for one listener of a spec, and for its pool and monitor.
type listenerPlan struct {
	balancer *balancer
	graph    *graph
	want     *wantedBalancer
	spec     provider.Listener
	// name reads like "TCP port 80".
	name string
}

func (plan listenerPlan) ownerTag() tags {
	return tags{}.with(tagOwner, plan.balancer.Tags.value(tagOwner))
}

func (plan listenerPlan) allowedCIDRs() []string {
	if plan.balancer.Provider == ovn {
		return nil // Only a range that holds every address gets this far.
	}
	return plan.want.SourceRanges
}

func (plan listenerPlan) newListener() edit {
	blank := listener{part: part{Tags: plan.ownerTag()}}
	body, tagged := blank.changeLimits(plan.want.ext.limits(), plan.spec.IdleTimeout)
	body["loadbalancer_id"] = plan.balancer.ID
	body["name"] = fmt.Sprintf("%s-%s-%d", plan.balancer.Name, plan.spec.Protocol, plan.spec.Port)
	body["protocol"] = plan.spec.Protocol
	body["protocol_port"] = plan.spec.Port
	body["tags"] = tagged
	if cidrs := plan.allowedCIDRs(); len(cidrs) > 0 {
		body["allowed_cidrs"] = cidrs
	}
	return edit{summary: "create the listener on " + plan.name, method: http.MethodPost, kind: kindListener, body: body}
}

// updateListener takes a shared pool away, since each listener has ports of its own.
func (plan listenerPlan) updateListener(l *listener, sharesPool bool) []edit {
	changed, tagged := l.changeLimits(plan.want.ext.limits(), plan.spec.IdleTimeout)
	if !sameSet(tagged, l.Tags) {
		changed["tags"] = tagged
	}
	if cidrs := plan.allowedCIDRs(); !sameSet(l.AllowedCIDRs, cidrs) && !sameSet(l.sourceRanges(), cidrs) {
		changed["allowed_cidrs"] = append([]string{}, cidrs...)
	}
	if !l.Enabled {
		changed["admin_state_up"] = true
	}
	if sharesPool {
		changed["default_pool_id"] = nil
	}
	if len(changed) == 0 {
		return nil
	}
	return []edit{{summary: "update the listener on " + plan.name, method: http.MethodPut, kind: kindListener, id: l.ID, body: changed}}
}

func portsOf(l provider.Listener) ports {
	if l.HealthCheck == nil || l.HealthCheck.Port == l.BackendPort {
		return ports{backend: l.BackendPort}
	}
	return ports{l.BackendPort, l.HealthCheck.Port}
}

// poolProtocol is that of a new pool for the listener.
func (plan listenerPlan) poolProtocol(l *listener) string {
	switch {
	case plan.spec.ProxyProtocol == provider.ProxyProtocolV1:
		return proxyV1
	case plan.spec.ProxyProtocol == provider.ProxyProtocolV2:
		return proxyV2
	case l.Protocol == "TERMINATED_HTTPS":
		return "HTTP"
	}
	return l.Protocol
}

func (plan listenerPlan) tagPool(t tags) tags {
	return t.setting(attrAlgorithm, plan.want.ext.Algorithm != "").setting(attrProtocol, plan.spec.ProxyProtocol != "")
}

// newPool returns the edit that creates a listener's pool. A listener takes only one, so a retry cannot make a second.
func (plan listenerPlan) newPool(l *listener) edit {
	body := object{
		"listener_id": l.ID, "name": l.Name, "protocol": plan.poolProtocol(l),
		"lb_algorithm": cmp.Or(plan.want.ext.Algorithm, defaultAlgorithm(plan.balancer.Provider)),
		"tags":         plan.tagPool(portsOf(plan.spec).tag(plan.ownerTag())),
	}
	affinity := plan.want.SessionAffinity
	if affinity == "" && len(plan.graph.pools) > 0 {
		affinity = plan.graph.pools[0].affinity()
	}
	if affinity == provider.SessionAffinityClientIP {
		body["session_persistence"] = object{"type": "SOURCE_IP"}
	}
	return edit{summary: "create the pool for " + plan.name, method: http.MethodPost, kind: kindPool, parent: l.ID, body: body}
}

// needsOtherProtocol reports that the PROXY protocol is to change. An adopted pool keeps one that the spec does not mention.
func (plan listenerPlan) needsOtherProtocol(p *pool) bool {
	mentioned := plan.spec.ProxyProtocol != "" || p.Tags.sets(attrProtocol)
	return mentioned && plan.spec.ProxyProtocol != p.proxyProtocol()
}

// switchPool names the next edit that gives a listener a pool of another protocol, which cannot
// change in place. The new pool gets the old one's members first, so the listener never stops serving.
func (plan listenerPlan) switchPool(l *listener, old *pool) edit {
	had := old.ports(l.Port)
	i := slices.IndexFunc(plan.graph.pools, func(p pool) bool {
		suits := p.Name == l.Name && p.Protocol == plan.poolProtocol(l) && p.ports(0) == had
		return suits && len(p.Listeners) == 0
	})
	if i < 0 {
		e := plan.newPool(l)
		delete(e.body, "listener_id")
		e.body["loadbalancer_id"] = plan.balancer.ID
		e.body["tags"] = plan.tagPool(had.tag(plan.ownerTag()))
		e.summary = "create another pool for " + plan.name
		e.unpredictable = true
		return e
	}

	next := &plan.graph.pools[i]
	edits := plan.setMonitor(next)
	if !slices.EqualFunc(next.members, old.members, sameMember) {
		edits = append(edits, edit{
			summary: "copy the members for " + plan.name, method: http.MethodPut, kind: kindMember, parent: next.ID, members: old.members,
		})
	}
	if len(edits) > 0 {
		edits[0].unpredictable = true
		return edits[0]
	}
	return edit{
		summary: "move the listener on " + plan.name + " to its new pool",
		method:  http.MethodPut, kind: kindListener, id: l.ID, body: object{"default_pool_id": next.ID},
	}
}

func (plan listenerPlan) updatePool(p *pool) []edit {
	changed := object{}
	if affinity := plan.want.SessionAffinity; affinity != "" && affinity != p.affinity() {
		changed["session_persistence"] = nil
		if affinity == provider.SessionAffinityClientIP {
			changed["session_persistence"] = object{"type": "SOURCE_IP"}
		}
	}
	algorithm := plan.want.ext.Algorithm
	if algorithm == "" && p.Tags.sets(attrAlgorithm) {
		algorithm = defaultAlgorithm(plan.balancer.Provider)
	}
	if algorithm != "" && algorithm != p.Algorithm {
		changed["lb_algorithm"] = algorithm
	}
	if tagged := plan.tagPool(p.Tags); !sameSet(tagged, p.Tags) {
		changed["tags"] = tagged
	}
	if !p.Enabled {
		changed["admin_state_up"] = true
	}
	if len(changed) == 0 {
		return nil
	}
	return []edit{{summary: "update the pool for " + plan.name, method: http.MethodPut, kind: kindPool, id: p.ID, body: changed}}
}

func seconds(d provider.Duration) int { return int(time.Duration(d) / time.Second) }

// monitorTiming returns have with the timing that want sets. If want sets only one of the
// interval and the timeout, the other gives way so that a probe can end before the next begins.
func monitorTiming(have monitor, want *provider.HealthCheck) monitor {
	next := have
	next.Delay = cmp.Or(seconds(want.Interval), have.Delay)
	next.Timeout = cmp.Or(seconds(want.Timeout), have.Timeout)
	switch {
	case want.Interval == 0 && next.Timeout > next.Delay && want.Timeout != 0:
		next.Delay = next.Timeout + 1
	case want.Timeout == 0 && next.Timeout >= next.Delay && next.Delay != have.Delay:
		next.Timeout = max(next.Delay-1, 1)
	}
	if want.Threshold != 0 {
		next.Rise = want.Threshold
		next.Fall = want.Threshold
	}
	return next
}

func sameTiming(a, b monitor) bool {
	sameThresholds := a.Rise == b.Rise && a.Fall == b.Fall
	return sameThresholds && a.Delay == b.Delay && a.Timeout == b.Timeout
}

// setMonitor returns the edit, if any, that gives a pool the wanted health check.
// A monitor's type cannot change, so one of another type is deleted first.
func (plan listenerPlan) setMonitor(p *pool) []edit {
	m := p.monitor
	want := plan.spec.HealthCheck
	what := "the health monitor for " + plan.name
	switch {
	case m == nil && want == nil:
		return nil
	case m != nil && (want == nil || want.Protocol != m.protocol()):
		return []edit{removal(kindMonitor, m.ID, what)}
	}
	next := plan.wantedMonitor(m)
	body := object{
		"delay": next.Delay, "timeout": next.Timeout, "max_retries": next.Rise, "max_retries_down": next.Fall, "admin_state_up": true,
		"tags": next.Tags,
	}
	body.setText("url_path", want.Path)
	if m == nil {
		body["pool_id"] = p.ID
		body["name"] = p.Name
		body["type"] = want.Protocol
		if want.Protocol == provider.UDP {
			body["type"] = "UDP-CONNECT"
		}
		return []edit{{summary: "create " + what, method: http.MethodPost, kind: kindMonitor, parent: p.ID, body: body}}
	}

	sameProbe := sameTiming(next, *m) && cmp.Or(want.Path, m.Path) == m.Path
	sameTags := m.Tags.value(tagLoadBalancer) == plan.balancer.ID && m.Tags.sets(attrRise) == next.Tags.sets(attrRise)
	if sameProbe && sameTags && m.Enabled {
		return nil
	}
	return []edit{{summary: "update " + what, method: http.MethodPut, kind: kindMonitor, id: m.ID, parent: p.ID, body: body}}
}

// wantedMonitor returns the timing and the tags that a monitor should have. have is nil for a new one.
func (plan listenerPlan) wantedMonitor(have *monitor) monitor {
	next := *cmp.Or(have, &monitor{Delay: defaultInterval, Timeout: defaultTimeout, Rise: defaultThreshold, Fall: defaultThreshold})
	if next.Tags.sets(attrRise) {
		next.Rise = next.Fall
	}
	next = monitorTiming(next, plan.spec.HealthCheck)
	rise := plan.want.ext.HealthyThreshold
	next.Rise = cmp.Or(rise, next.Rise)
	b := plan.balancer
	next.Tags = next.Tags.with(tagOwner, b.Tags.value(tagOwner)).with(tagLoadBalancer, b.ID).setting(attrRise, rise != 0)
	return next
}

func planBalancer(b *balancer, wanted tags, spec *provider.LoadBalancerSpec) (edit, bool) {
	changed := object{}
	if !sameSet(wanted, b.Tags) {
		changed["tags"] = wanted
	}
	if spec != nil && cmp.Or(spec.Description, b.Description) != b.Description {
		changed["description"] = spec.Description
	}
	if spec != nil && !b.Enabled {
		changed["admin_state_up"] = true
	}
	return edit{summary: fmt.Sprintf("update load balancer %q", b.Name), method: http.MethodPut, kind: kindBalancer, id: b.ID, body: changed}, len(changed) > 0
}

// expectedSpec returns the spec as it will be observed once it is in place, for listing the changes.
func expectedSpec(have, spec provider.LoadBalancerSpec) provider.LoadBalancerSpec {
	want := *spec.DeepCopy()
	want.Network = have.Network
	want.Subnet = have.Subnet
	want.IPFamily = have.IPFamily
	want.Description = cmp.Or(want.Description, have.Description)
	want.SessionAffinity = cmp.Or(want.SessionAffinity, have.SessionAffinity)
	want.Backends = cmp.Or(want.Backends, have.Backends)
	if want.Internal == have.Internal {
		want.Address = cmp.Or(want.Address, have.Address)
	}

	var had, ext LoadBalancerExtension
	if errors.Join(have.Extensions.Decode(&had), spec.Extensions.Decode(&ext)) != nil {
		return want
	}
	// The load balancer stays, so these three are at most spelt differently.
	ext.Provider = had.Provider
	ext.Flavor = had.Flavor
	ext.AvailabilityZone = had.AvailabilityZone
	ext.FloatingNetwork = cmp.Or(ext.FloatingNetwork, had.FloatingNetwork)
	ext.MemberSubnet = cmp.Or(ext.MemberSubnet, had.MemberSubnet)
	if !checksHealth(&spec) {
		ext.HealthyThreshold = 0
	}
	want.Extensions = extensionsOf(ext)

	keepsIdleTimeouts := ext.ClientDataTimeout == 0 && ext.MemberDataTimeout == 0
	for i := range want.Listeners {
		l := &want.Listeners[i]
		old := findListener(&have, l.Protocol, l.Port)
		if old == nil {
			continue
		}
		if keepsIdleTimeouts {
			l.IdleTimeout = cmp.Or(l.IdleTimeout, old.IdleTimeout)
		}
		if h := l.HealthCheck; h != nil && old.HealthCheck != nil {
			h.Interval = cmp.Or(h.Interval, old.HealthCheck.Interval)
			h.Timeout = cmp.Or(h.Timeout, old.HealthCheck.Timeout)
			h.Threshold = cmp.Or(h.Threshold, old.HealthCheck.Threshold)
		}
	}
	return want
}

func checksHealth(spec *provider.LoadBalancerSpec) bool {
	return slices.ContainsFunc(spec.Listeners, func(l provider.Listener) bool { return l.HealthCheck != nil })
}

// findListener returns nil if the spec has none on that port.
func findListener(spec *provider.LoadBalancerSpec, protocol provider.Protocol, port int) *provider.Listener {
	i := slices.IndexFunc(spec.Listeners, func(l provider.Listener) bool { return l.Protocol == protocol && l.Port == port })
	if i < 0 {
		return nil
	}
	return &spec.Listeners[i]
}
