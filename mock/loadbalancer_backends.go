package mock

import (
	"cmp"
	"context"
	"slices"

	"github.com/muster/muster/provider"
)

func (b *balancer) namesGroup(group string) bool {
	return b.spec.Backends != nil && slices.Contains(b.spec.Backends.NodeGroups, group)
}

// setBackends gives b the goal's backends, if it has any. It reports whether every named instance is among them.
func (b *balancer) setBackends(ctx context.Context, goal provider.LoadBalancerGoal) (complete bool, _ error) {
	if goal.Backends == nil {
		return true, nil
	}
	targets, err := goal.Targets(ctx)
	if err != nil {
		return false, err
	}
	had := b.backends
	named := &provider.Backends{NodeGroups: slices.Clone(goal.Backends.NodeGroups)}
	b.backends = make([]backend, 0, len(targets.Instances))
	complete = true
	for _, t := range targets.Instances {
		var m backend
		mayAdd := !t.KeepOnly && len(t.Addresses) > 0
		if !mayAdd {
			m = backendFor(had, t)
		}
		if !mayAdd && m.providerID == "" {
			complete = complete && t.Ref == ""
			continue
		}
		if len(t.Addresses) > 0 {
			m = backend{name: t.Name, providerID: t.ProviderID, ip: t.Addresses[0].IP}
		}
		m.ref = t.Ref
		m.group = t.NodeGroup
		b.backends = append(b.backends, m)
		if t.Ref != "" {
			named.Instances = append(named.Instances, t.Ref)
		}
	}

	// The members of a group that could not be read stay as they are.
	for _, m := range had {
		isTarget := func(t provider.Target) bool { return t.ProviderID == m.providerID }
		if slices.Contains(targets.UnreadNodeGroups, m.group) && !slices.ContainsFunc(targets.Instances, isTarget) {
			m.ref = ""
			b.backends = append(b.backends, m)
		}
	}
	slices.SortStableFunc(b.backends, func(x, y backend) int { return cmp.Compare(x.providerID, y.providerID) })
	slices.Sort(named.Instances)
	b.spec.Backends = named
	return complete, nil
}

// backendFor returns the backend that a load balancer already has for a target, or the zero value.
func backendFor(sorted []backend, t provider.Target) backend {
	i, found := slices.BinarySearchFunc(sorted, t.ProviderID, func(m backend, id string) int { return cmp.Compare(m.providerID, id) })
	if t.ProviderID == "" {
		i = slices.IndexFunc(sorted, func(m backend) bool { return m.ref == t.Ref })
		found = i >= 0
	}
	if !found {
		return backend{}
	}
	return sorted[i]
}
