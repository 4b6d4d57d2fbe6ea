package provider

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"
)

// The timing that is assumed of a health check that does not show its own.
const (
	usualProbeInterval  = 5 * time.Second
	usualProbeTimeout   = 5 * time.Second
	usualProbeThreshold = 3
)

// healthVerdict says which new members of a roll cannot be trusted with an old one's connections yet.
type healthVerdict struct {
	// unproven holds their provider IDs, and awaited describes the first.
	unproven map[string]bool
	awaited  *Error
	// validUntil is when the load balancers must be read again.
	validUntil time.Time
}

// healthMemory is what a client remembers of the health of a group's members.
type healthMemory struct {
	// joinedAt is when each machine was first seen in a load balancer, by provider ID.
	joinedAt map[string]time.Time
	// verdict is the last one, which was for that set of backends.
	verdict healthVerdict
	want    *backendSet
}

// judgeHealth reads the group's load balancers, if they report health, and judges its running members.
func (t *groupTask) judgeHealth(ctx context.Context, running []*Member) (healthVerdict, error) {
	s := &t.job.memory.balancers
	hasNew := slices.ContainsFunc(running, func(m *Member) bool { return !m.Replacing })
	if t.noHealthChecks || !hasNew || t.job.call.ignoreLoadBalancers {
		return healthVerdict{}, nil
	}
	if s.health.want == s.want && time.Now().Before(s.health.verdict.validUntil) {
		return s.health.verdict, nil
	}

	client := t.job.call.client
	var checked []*LoadBalancer
	for _, name := range s.listed {
		view, err := present(client.LoadBalancers.driver.Read(ctx, ReadRequest{Owner: client.Owner(), Name: name}))
		if err != nil {
			return healthVerdict{}, err
		}
		if lb := view.Observed(); lb != nil && lb.checksHealth() {
			checked = append(checked, lb)
		}
	}
	t.noHealthChecks = len(checked) == 0 && len(s.listed) > 0
	s.health.want = s.want
	s.health.judge(checked, running)
	return s.health.verdict, nil
}

func (lb *LoadBalancer) checksHealth() bool {
	reports := func(l ListenerStatus) bool {
		return slices.ContainsFunc(l.Backends, func(b BackendStatus) bool { return b.Health != "" })
	}
	return slices.ContainsFunc(lb.Spec.Listeners, func(l Listener) bool { return l.HealthCheck != nil }) ||
		slices.ContainsFunc(lb.Status.Listeners, reports)
}

// judge holds a new member's health against it only where an old member is
// healthy. Otherwise the roll may be the cure, or the check may mean nothing.
func (h *healthMemory) judge(balancers []*LoadBalancer, running []*Member) {
	h.verdict = healthVerdict{unproven: map[string]bool{}}
	joinedAt := map[string]time.Time{}
	for _, lb := range balancers {
		backends := indexBackends(lb)
		oldServes := slices.ContainsFunc(running, func(m *Member) bool { return m.Replacing && backends.health(m) == Healthy })
		for _, m := range running {
			if len(backends.find(m.Name, m.Addresses)) == 0 {
				continue
			}
			joinedAt[m.ProviderID] = cmp.Or(h.joinedAt[m.ProviderID], time.Now())
			if oldServes && !m.Replacing {
				h.verdict.add(lb, m, backends.health(m), joinedAt[m.ProviderID])
			}
		}
	}
	h.joinedAt = joinedAt
}

// add judges one new member in one load balancer. Some call a backend healthy
// before its first probe, so that counts only once the check has had time to fail.
func (v *healthVerdict) add(lb *LoadBalancer, m *Member, health Health, joinedAt time.Time) {
	ref := Ref{KindLoadBalancer, lb.Spec.Name}
	probedAt := joinedAt.Add(lb.timeToFail())
	switch {
	case time.Now().Before(probedAt):
		v.awaited = cmp.Or(v.awaited, inProgressUntil(probedAt, "%v to check the health of member %q", ref, m.Name))
		if v.validUntil.IsZero() || probedAt.Before(v.validUntil) {
			v.validUntil = probedAt
		}
	case health == Unhealthy:
		v.awaited = inProgress("member %q, which %v reports unhealthy, to become healthy; the old members stay", m.Name, ref)
	default:
		return
	}
	v.unproven[m.ProviderID] = true
}

// timeToFail is the longest that the load balancer's checks take to report a backend that never answers.
func (lb *LoadBalancer) timeToFail() (longest time.Duration) {
	for _, l := range lb.Spec.Listeners {
		check := cmp.Or(l.HealthCheck, &HealthCheck{})
		interval := cmp.Or(time.Duration(check.Interval), usualProbeInterval)
		timeout := cmp.Or(time.Duration(check.Timeout), usualProbeTimeout)
		probes := cmp.Or(check.Threshold, usualProbeThreshold)
		// Some wait out the timeout before they begin the next interval. One more interval is for the report to arrive.
		longest = max(longest, time.Duration(probes)*(interval+timeout)+interval)
	}
	return longest
}

// backendIndex finds a machine among a load balancer's backends, of which it is one for each listener.
type backendIndex struct {
	byName    map[string][]BackendStatus
	byAddress map[netip.Addr][]BackendStatus
}

// indexBackends takes nil for a load balancer that does not exist.
func indexBackends(lb *LoadBalancer) backendIndex {
	index := backendIndex{byName: map[string][]BackendStatus{}, byAddress: map[netip.Addr][]BackendStatus{}}
	if lb == nil {
		return index
	}
	for _, l := range lb.Status.Listeners {
		for _, b := range l.Backends {
			if b.Name != "" {
				index.byName[b.Name] = append(index.byName[b.Name], b)
			} else {
				index.byAddress[b.Address] = append(index.byAddress[b.Address], b)
			}
		}
	}
	return index
}

func (index backendIndex) find(name string, addresses []Address) []BackendStatus {
	found := index.byName[name]
	for _, a := range addresses {
		found = append(slices.Clip(found), index.byAddress[a.IP]...)
	}
	return found
}

// health is Unhealthy if any listener finds the member so, and otherwise Healthy if any does.
func (index backendIndex) health(m *Member) (health Health) {
	for _, b := range index.find(m.Name, m.Addresses) {
		if b.Health == Unhealthy {
			return Unhealthy
		}
		health = cmp.Or(health, b.Health)
	}
	return health
}
