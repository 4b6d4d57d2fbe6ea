package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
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
}

// The health check's timing where the spec gives none, in seconds and probes.
const (
	defaultInterval  = 5
	defaultTimeout   = 3
	defaultThreshold = 3
)

const ovn = "ovn"

func listenerName(protocol provider.Protocol, port int) string {
	return fmt.Sprintf("%s port %d", protocol, port)
}

func removal(kind partKind, id, what string) edit {
	return edit{summary: "delete " + what, method: http.MethodDelete, kind: kind, id: id}
}

// planListeners returns the edits that can be named now toward the spec's listeners, pools and monitors.
// A pool's edits need its listener's ID, and a monitor's its pool's, so they come in a later pass.
func planListeners(b *balancer, g *graph, spec *provider.LoadBalancerSpec) (edits []edit) {
	cidrs := spec.SourceRanges
	if b.Provider == ovn {
		cidrs = nil // Only a range that holds every address gets this far.
	}
	affinity := spec.SessionAffinity
	taken := map[string]bool{}
	for _, want := range spec.Listeners {
		name := listenerName(want.Protocol, want.Port)
		l := g.listener(want.Protocol, want.Port)
		if l == nil {
			body := object{
				"loadbalancer_id": b.ID, "name": fmt.Sprintf("%s-%s-%d", b.Name, want.Protocol, want.Port),
				"protocol": want.Protocol, "protocol_port": want.Port, "tags": tags{}.with(tagOwner, b.Tags.value(tagOwner)),
			}
			if len(cidrs) > 0 {
				body["allowed_cidrs"] = cidrs
			}
			edits = append(edits, edit{summary: "create the listener on " + name, method: http.MethodPost, kind: kindListener, body: body})
			continue
		}
		changed := object{}
		if !sameSet(l.AllowedCIDRs, cidrs) {
			changed["allowed_cidrs"] = append([]string{}, cidrs...)
		}
		if !l.Enabled {
			changed["admin_state_up"] = true
		}
		if taken[l.PoolID] {
			// Each listener has ports of its own, so it needs a pool of its own.
			changed["default_pool_id"] = nil
		}
		if len(changed) > 0 {
			edits = append(edits, edit{summary: "update the listener on " + name, method: http.MethodPut, kind: kindListener, id: l.ID, body: changed})
		}
		switch p := g.pool(l.PoolID); {
		case p == nil:
			if affinity == "" && len(g.pools) > 0 {
				affinity = g.pools[0].affinity()
			}
			edits = append(edits, newPool(b, l, want, affinity))
		case !taken[p.ID]:
			taken[p.ID] = true
			edits = append(edits, planPool(p, name, spec.SessionAffinity)...)
			edits = append(edits, planMonitor(b, p, name, want.HealthCheck)...)
		}
	}
	return edits
}

func portsOf(l provider.Listener) ports {
	if l.HealthCheck == nil || l.HealthCheck.Port == l.BackendPort {
		return ports{backend: l.BackendPort}
	}
	return ports{l.BackendPort, l.HealthCheck.Port}
}

// newPool returns the edit that creates a listener's pool. A listener takes only one, so a retry cannot make a second.
func newPool(b *balancer, l *listener, want provider.Listener, affinity provider.SessionAffinity) edit {
	body := object{
		"listener_id": l.ID, "name": l.Name, "protocol": l.Protocol, "lb_algorithm": "ROUND_ROBIN",
		"tags": portsOf(want).tag(tags{}.with(tagOwner, b.Tags.value(tagOwner))),
	}
	if l.Protocol == "TERMINATED_HTTPS" {
		body["protocol"] = "HTTP"
	}
	if b.Provider == ovn {
		body["lb_algorithm"] = "SOURCE_IP_PORT"
	}
	if affinity == provider.SessionAffinityClientIP {
		body["session_persistence"] = object{"type": "SOURCE_IP"}
	}
	return edit{summary: "create the pool for " + listenerName(want.Protocol, want.Port), method: http.MethodPost, kind: kindPool, parent: l.ID, body: body}
}

func planPool(p *pool, name string, affinity provider.SessionAffinity) []edit {
	changed := object{}
	if affinity != "" && affinity != p.affinity() {
		changed["session_persistence"] = nil
		if affinity == provider.SessionAffinityClientIP {
			changed["session_persistence"] = object{"type": "SOURCE_IP"}
		}
	}
	if !p.Enabled {
		changed["admin_state_up"] = true
	}
	if len(changed) == 0 {
		return nil
	}
	return []edit{{summary: "update the pool for " + name, method: http.MethodPut, kind: kindPool, id: p.ID, body: changed}}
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

// planMonitor returns the edit, if any, that gives a pool the wanted health check.
// A monitor's type cannot change, so one of another type is deleted first.
func planMonitor(b *balancer, p *pool, name string, want *provider.HealthCheck) []edit {
	m := p.monitor
	what := "the health monitor for " + name
	switch {
	case m == nil && want == nil:
		return nil
	case m != nil && (want == nil || want.Protocol != m.protocol()):
		return []edit{removal(kindMonitor, m.ID, what)}
	}
	have := cmp.Or(m, &monitor{Delay: defaultInterval, Timeout: defaultTimeout, Rise: defaultThreshold, Fall: defaultThreshold})
	next := monitorTiming(*have, want)
	body := object{
		"delay": next.Delay, "timeout": next.Timeout, "max_retries": next.Rise, "max_retries_down": next.Fall, "admin_state_up": true,
		"tags": have.Tags.with(tagOwner, b.Tags.value(tagOwner)).with(tagLoadBalancer, b.ID),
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
	if sameProbe && m.Enabled && m.Tags.value(tagLoadBalancer) == b.ID {
		return nil
	}
	return []edit{{summary: "update " + what, method: http.MethodPut, kind: kindMonitor, id: m.ID, parent: p.ID, body: body}}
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

// wantedTags returns a load balancer's tags as a goal would have them. It leaves alone the waiting
// instances, and the references that are fixed at creation.
func wantedTags(t tags, goal provider.LoadBalancerGoal, ext LoadBalancerExtension) tags {
	if spec := goal.Spec; spec != nil {
		if t.marks().Owner == "" {
			t = t.marked(goal.Marks).with(tagNetwork, spec.Network).with(tagSubnet, spec.Subnet).
				with(tagProvider, ext.Provider).with(tagFlavor, ext.Flavor)
			if spec.Internal || spec.IPFamily == provider.IPv6 {
				t = t.with(tagAddress, spec.Address)
			}
		}
		if t.value(tagInternal) != "" && !spec.Internal && spec.IPFamily != provider.IPv6 {
			t = t.with(tagAddress) // The VIP is no longer the address.
		}
		t = t.with(tagInternal, tagFlag(spec.Internal)).
			with(tagFloatingNetwork, cmp.Or(ext.FloatingNetwork, t.value(tagFloatingNetwork))).
			with(tagMemberSubnet, cmp.Or(ext.MemberSubnet, t.value(tagMemberSubnet)))
	}
	if b := goal.Backends; b != nil {
		t = t.with(tagGroup, b.NodeGroups...).with(tagNamesInstances, tagFlag(len(b.Instances) > 0))
		if len(b.Instances) == 0 {
			t = t.with(tagInstance)
		}
	}
	return t
}

func tagFlag(set bool) string {
	if set {
		return "true"
	}
	return ""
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
	var ext LoadBalancerExtension
	if errors.Join(have.Extensions.Decode(&ext), spec.Extensions.Decode(&ext)) == nil && ext != (LoadBalancerExtension{}) {
		want.Extensions = provider.Extend(ext)
	}
	for _, l := range want.Listeners {
		for _, old := range have.Listeners {
			h := l.HealthCheck
			o := old.HealthCheck
			sameListener := old.Protocol == l.Protocol && old.Port == l.Port
			if sameListener && h != nil && o != nil {
				h.Interval = cmp.Or(h.Interval, o.Interval)
				h.Timeout = cmp.Or(h.Timeout, o.Timeout)
				h.Threshold = cmp.Or(h.Threshold, o.Threshold)
			}
		}
	}
	return want
}
