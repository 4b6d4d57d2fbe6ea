package providertest

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

// name returns a name that no other case uses.
func (w *world) name(suffix string) string { return w.owners[0] + "-" + suffix }

func (w *world) groupSpec(size int) provider.NodeGroupSpec {
	spec := provider.NodeGroupSpec{Name: w.name("web"), Size: &size, Template: w.Template}
	if len(w.Zones) > 0 && w.caps.NodeGroups.Has(provider.FieldZones) {
		spec.Zones = w.Zones[:1]
	}
	return *spec.DeepCopy()
}

func (w *world) instanceSpec() provider.InstanceSpec {
	spec := provider.InstanceSpec{Name: w.name("solo"), Template: w.Template}
	if len(w.Zones) > 0 && w.caps.Instances.Has(provider.FieldZone) {
		spec.Zone = w.Zones[0]
	}
	return *spec.DeepCopy()
}

func (w *world) balancerSpec(ports ...int) provider.LoadBalancerSpec {
	spec := *w.LoadBalancer.DeepCopy()
	spec.Name = w.name("front")
	spec.Listeners = nil
	spec.Backends = nil
	for _, port := range ports {
		spec.Listeners = append(spec.Listeners, provider.Listener{Port: port})
	}
	return spec
}

// frontSpec is a load balancer that follows the group of groupSpec.
func (w *world) frontSpec(ports ...int) provider.LoadBalancerSpec {
	spec := w.balancerSpec(ports...)
	spec.Backends = &provider.Backends{NodeGroups: []string{w.name("web")}}
	return spec
}

func (w *world) traits() provider.InstanceTraits {
	cloud, err := w.Connect(&Link{})
	require.NoError(w.t, err, "Cloud.Connect")
	return provider.TraitsOf(cloud.Instances())
}

func (w *world) followsGroups() bool {
	return w.caps.LoadBalancers.Has(provider.FieldBackendNodeGroups)
}

func (w *world) needGroups(fields ...provider.Field) {
	w.t.Helper()
	w.needKind(w.caps.NodeGroups, "node groups", fields)
}

func (w *world) needInstances(fields ...provider.Field) {
	w.t.Helper()
	w.needKind(w.caps.Instances, "instances", fields)
}

func (w *world) needBalancers(fields ...provider.Field) {
	w.t.Helper()
	w.needKind(w.caps.LoadBalancers, "load balancers", fields)
}

func (w *world) needKind(s *provider.Support, kind string, fields []provider.Field) {
	w.t.Helper()
	w.need(s != nil, kind)
	for _, f := range fields {
		w.need(s.Has(f), fmt.Sprintf("%s with %s", kind, f))
	}
}

// ensureGroup checks the result as well.
func (w *world) ensureGroup(spec provider.NodeGroupSpec) *provider.NodeGroup {
	w.t.Helper()
	g := must(w.NodeGroups.Ensure(w.ctx, spec))(w)
	w.requireSteady(g, *spec.Size)
	return g
}

func (w *world) group() *provider.NodeGroup {
	w.t.Helper()
	return must(w.NodeGroups.Get(w.ctx, w.name("web")))(w)
}

func (w *world) balancer() *provider.LoadBalancer {
	w.t.Helper()
	return must(w.LoadBalancers.Get(w.ctx, w.name("front")))(w)
}

// requireSteady fails unless the group has exactly size members, all running.
func (w *world) requireSteady(g *provider.NodeGroup, size int) {
	w.t.Helper()
	require.NotNil(w.t, g)
	require.Equal(w.t, size, g.Status.TargetSize, "target size")
	require.Len(w.t, g.Status.Members, size, "members")
	require.Len(w.t, slices.Compact(memberIDs(g)), size, "distinct member IDs")
	for _, m := range g.Status.Members {
		require.Equal(w.t, provider.StateRunning, m.State, "member %s", m.Name)
		require.NotEmpty(w.t, m.ProviderID, "provider ID of member %s", m.Name)
		require.False(w.t, m.Leaving || m.Replacing, "member %s is on its way out", m.Name)
	}
	require.Equal(w.t, provider.StateRunning, g.Status.State)
}

// requireGone fails if the cloud still has any of the members' machines.
func (w *world) requireGone(members ...provider.Member) {
	w.t.Helper()
	for _, m := range members {
		require.ErrorIs(w.t, errorOf(w.Instances.Get(w.ctx, m.ProviderID)), provider.ErrNotFound, "machine %s", m.Name)
	}
}

// requireBackends fails unless each listener has these machines and no others.
func (w *world) requireBackends(lb *provider.LoadBalancer, members ...provider.Member) {
	w.t.Helper()
	require.Len(w.t, lb.Status.Listeners, len(lb.Spec.Listeners), "listeners in the status")
	for _, l := range lb.Status.Listeners {
		require.Len(w.t, l.Backends, len(members), "backends of port %d", l.Port)
		for _, m := range members {
			require.True(w.t, serves(l, m), "%s is not among the backends of port %d: %v", m.Name, l.Port, l.Backends)
		}
	}
}

func serves(l provider.ListenerStatus, m provider.Member) bool {
	return slices.ContainsFunc(l.Backends, func(b provider.BackendStatus) bool {
		if b.Name != "" {
			return b.Name == m.Name
		}
		return slices.ContainsFunc(m.Addresses, func(a provider.Address) bool { return a.IP == b.Address })
	})
}

func asMember(i *provider.Instance) provider.Member {
	return provider.Member{Name: i.Spec.Name, ProviderID: i.Status.ProviderID, Addresses: i.Status.Addresses}
}

// memberIDs are sorted.
func memberIDs(g *provider.NodeGroup) []string {
	ids := []string{}
	for _, m := range g.Status.Members {
		ids = append(ids, m.ID)
	}
	slices.Sort(ids)
	return ids
}

func outdated(g *provider.NodeGroup) int {
	n := 0
	for _, m := range g.Status.Members {
		if m.Outdated {
			n++
		}
	}
	return n
}

func ports(lb *provider.LoadBalancer) []int {
	var ports []int
	for _, l := range lb.Status.Listeners {
		ports = append(ports, l.Port)
	}
	slices.Sort(ports)
	return ports
}

// vanish deletes a machine behind the client's back, and waits until it has
// gone or the cloud has put another in its place.
func (w *world) vanish(providerID string) {
	w.t.Helper()
	machine := must(w.Instances.Get(w.ctx, providerID))(w)
	w.DeleteInstance(*machine)
	require.True(w.t, w.eventually(func() bool {
		now, err := w.Instances.Get(w.ctx, providerID)
		return isCode(err, provider.ErrNotFound) || (err == nil && now.Status.ID != machine.Status.ID)
	}), "Cloud.DeleteInstance left the machine")
}

func isCode(err error, codes ...provider.Code) bool {
	return err != nil && slices.Contains(codes, provider.AsError(err).Code)
}
