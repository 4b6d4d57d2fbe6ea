package openstack

import (
	"math"
	"time"

	"github.com/muster/muster/provider"
)

// longestTimeout is the most that Octavia takes for a listener's timeouts.
const longestTimeout = 24 * 24 * time.Hour

// limits are a listener's connection limit, and its timeouts in milliseconds. In a spec's, zero means unset.
type limits struct {
	Connections   int `json:"connection_limit"`
	ClientData    int `json:"timeout_client_data"`
	MemberData    int `json:"timeout_member_data"`
	MemberConnect int `json:"timeout_member_connect"`
	TCPInspect    int `json:"timeout_tcp_inspect"`
}

func (l limits) byAttribute() map[attribute]int {
	return map[attribute]int{
		attrConnectionLimit: l.Connections,
		attrClientData:      l.ClientData,
		attrMemberData:      l.MemberData,
		attrMemberConnect:   l.MemberConnect,
		attrTCPInspect:      l.TCPInspect,
	}
}

func milliseconds(d provider.Duration) int { return int(time.Duration(d).Milliseconds()) }

func fromMilliseconds(n int) provider.Duration {
	return provider.Duration(time.Duration(n) * time.Millisecond)
}

func (e LoadBalancerExtension) limits() limits {
	return limits{
		Connections:   e.ConnectionLimit,
		ClientData:    milliseconds(e.ClientDataTimeout),
		MemberData:    milliseconds(e.MemberDataTimeout),
		MemberConnect: milliseconds(e.MemberConnectTimeout),
		TCPInspect:    milliseconds(e.TCPInspectTimeout),
	}
}

// describeLimits fills in those of the listener's limits that came from an extension.
func (l *listener) describeLimits(ext *LoadBalancerExtension) {
	values := l.byAttribute()
	fromSpec := func(a attribute) int {
		if l.Tags.sets(a) {
			return values[a]
		}
		return 0
	}
	ext.ConnectionLimit = fromSpec(attrConnectionLimit)
	ext.ClientDataTimeout = fromMilliseconds(fromSpec(attrClientData))
	ext.MemberDataTimeout = fromMilliseconds(fromSpec(attrMemberData))
	ext.MemberConnectTimeout = fromMilliseconds(fromSpec(attrMemberConnect))
	ext.TCPInspectTimeout = fromMilliseconds(fromSpec(attrTCPInspect))
}

// changeLimits returns the attributes to send, and the tags to have, for a listener to
// have the wanted limits and idle timeout. An idle timeout that is left out stays as it is.
func (l *listener) changeLimits(want limits, idle provider.Duration) (object, tags) {
	changed := object{}
	tagged := l.Tags
	have := l.byAttribute()
	for a, value := range want.byAttribute() {
		tagged = tagged.setting(a, value != 0)
		if idle != 0 && (a == attrClientData || a == attrMemberData) {
			value = milliseconds(idle)
		}
		switch {
		case value == 0 && l.Tags.sets(a):
			changed[string(a)] = nil // Octavia restores its default.
		case value != 0 && value != have[a]:
			changed[string(a)] = value
		}
	}
	setsSilence := idle != 0 || want.ClientData != 0 || want.MemberData != 0
	if setsSilence {
		tagged = tagged.setting(attrIdleTimeout, idle != 0)
	}
	return changed, tagged
}

// timeout is one of an extension's, with its path.
type timeout struct {
	field string
	value provider.Duration
}

func (e LoadBalancerExtension) timeouts() []timeout {
	return []timeout{
		{fieldClientDataTimeout, e.ClientDataTimeout},
		{fieldMemberDataTimeout, e.MemberDataTimeout},
		{fieldMemberConnectTimeout, e.MemberConnectTimeout},
		{fieldTCPInspectTimeout, e.TCPInspectTimeout},
	}
}

func (want *wantedBalancer) checkLimits() error {
	ext := want.ext
	if ext.ConnectionLimit < -1 || ext.ConnectionLimit > math.MaxInt32 {
		return provider.Invalid(fieldConnectionLimit, "%d is neither between 1 and %d, nor -1 for no limit", ext.ConnectionLimit, math.MaxInt32)
	}
	for _, t := range ext.timeouts() {
		d := time.Duration(t.value)
		inRange := 0 <= d && d <= longestTimeout
		if !inRange || d%time.Millisecond != 0 {
			return provider.Invalid(t.field, "%v is not a whole number of milliseconds between 1ms and %v", d, longestTimeout)
		}
	}
	for _, l := range want.Listeners {
		const field = string(provider.FieldIdleTimeout)
		switch {
		case l.IdleTimeout == 0:
		case l.Protocol == provider.UDP:
			return provider.Unsupported(field, "Octavia has none for %s", listenerName(l.Protocol, l.Port))
		case ext.ClientDataTimeout != 0 || ext.MemberDataTimeout != 0:
			return provider.Invalid(field, "cannot go with %s or %s, since it sets both", fieldClientDataTimeout, fieldMemberDataTimeout)
		}
	}
	return nil
}
