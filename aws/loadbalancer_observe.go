package aws

import (
	"cmp"
	"maps"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func (b taggedBalancer) vpc() string    { return sdk.ToString(b.VpcId) }
func (b taggedBalancer) internal() bool { return b.Scheme == elbtypes.LoadBalancerSchemeEnumInternal }

func (b taggedBalancer) state() provider.State {
	switch orZero(b.State).Code {
	case elbtypes.LoadBalancerStateEnumActive, elbtypes.LoadBalancerStateEnumActiveImpaired:
		return provider.StateRunning
	case elbtypes.LoadBalancerStateEnumFailed:
		return provider.StateFailed
	}
	return provider.StatePending
}

func (b taggedBalancer) subnets() (ids []string) {
	for _, zone := range b.AvailabilityZones {
		ids = append(ids, sdk.ToString(zone.SubnetId))
	}
	slices.Sort(ids)
	return ids
}

// fixedAddress returns the address that a load balancer in one subnet was given at creation, or "".
func (b taggedBalancer) fixedAddress() string {
	if len(b.AvailabilityZones) != 1 || len(b.AvailabilityZones[0].LoadBalancerAddresses) == 0 {
		return ""
	}
	address := b.AvailabilityZones[0].LoadBalancerAddresses[0]
	return cmp.Or(sdk.ToString(address.IpAddress), sdk.ToString(address.PrivateIPv4Address))
}

func (v *balancerView) observe() *provider.LoadBalancer {
	main := v.main
	lb := &provider.LoadBalancer{
		Marks:  driverkit.MarksOf(main.tags),
		Spec:   v.layout().spec(v.key.name),
		Status: provider.LoadBalancerStatus{ID: main.arn(), State: main.state(), Hostname: sdk.ToString(main.DNSName), Addresses: v.addresses},
	}
	if len(v.addresses) > 0 {
		lb.Status.Address = v.addresses[0]
	}
	if lb.Status.State == provider.StateFailed {
		lb.Status.Error = provider.Errorf(provider.ErrFailed, "AWS could not build it, so delete it to try again: %s", sdk.ToString(main.State.Reason))
	}
	for _, l := range v.listeners {
		p := v.poolOf(l)
		if p == nil {
			continue
		}
		for _, protocol := range protocolsOf(l.Protocol) {
			lb.Status.Listeners = append(lb.Status.Listeners, provider.ListenerStatus{
				Protocol: protocol, Port: int(sdk.ToInt32(l.Port)), ID: sdk.ToString(l.ListenerArn), PoolID: p.arn(), Backends: v.observeBackends(p),
			})
		}
	}
	return lb
}

// layout describes the load balancer as it is.
func (v *balancerView) layout() layout {
	main := v.main
	l := layout{notes: v.notes, vpc: main.vpc(), subnets: main.subnets(), internal: main.internal(), address: main.fixedAddress()}
	front := orZero(v.group(l.vpc, frontGroup))
	l.sourceRanges = sourceRangesOf(rulesOf(front.IpPermissions))
	l.otherGroups = slices.DeleteFunc(slices.Sorted(slices.Values(main.SecurityGroups)), func(id string) bool { return id == sdk.ToString(front.GroupId) })
	for _, listener := range v.listeners {
		p := v.poolOf(listener)
		if p == nil {
			continue
		}
		l.sticky = l.sticky || p.attributes[attributeSticky] == "true"
		l.crossZone = l.crossZone || p.attributes[attributeCrossZone] == "true"
		l.pools = append(l.pools, poolSpec{
			protocol: listener.Protocol, port: sdk.ToInt32(listener.Port), backendPort: sdk.ToInt32(p.Port),
			check: checkOf(p.TargetGroup), proxyProtocol: p.attributes[attributeProxyProtocol] == "true",
		})
	}
	return l
}

// poolOf returns nil for a listener that forwards to none of the load balancer's own pools.
func (v *balancerView) poolOf(l elbtypes.Listener) *pool {
	if len(l.DefaultActions) != 1 {
		return nil
	}
	return v.findPool(func(p *pool) bool { return p.arn() == sdk.ToString(l.DefaultActions[0].TargetGroupArn) })
}

func (v *balancerView) observeBackends(p *pool) (backends []provider.BackendStatus) {
	for _, id := range slices.Sorted(maps.Keys(p.targets)) {
		b := provider.BackendStatus{ID: id, Port: int(sdk.ToInt32(p.Port)), Health: healthOf(orZero(p.targets[id].TargetHealth).State)}
		machine := v.machines[id]
		b.Name = tagsOf(machine.Tags)[tagName]
		if addresses := addressesOf(machine); len(addresses) > 0 {
			b.Address = addresses[0].IP
		}
		backends = append(backends, b)
	}
	return backends
}

// healthOf calls a target unhealthy that AWS sends no traffic to, also one that has yet to pass its first checks.
func healthOf(state elbtypes.TargetHealthStateEnum) provider.Health {
	switch state {
	case elbtypes.TargetHealthStateEnumHealthy:
		return provider.Healthy
	case elbtypes.TargetHealthStateEnumUnhealthy, elbtypes.TargetHealthStateEnumInitial, elbtypes.TargetHealthStateEnumUnused:
		return provider.Unhealthy
	}
	return ""
}
