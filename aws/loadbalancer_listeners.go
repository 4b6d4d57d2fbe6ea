package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func (p poolSpec) String() string { return fmt.Sprintf("%s port %d", p.protocol, p.port) }

func (v *balancerView) createPool(vpc string, spec poolSpec, marks provider.Marks) provider.Write {
	check := spec.check
	return driverkit.Write(fmt.Sprint("create the target group for ", spec), func(ctx context.Context) error {
		return errorOf(v.elb.CreateTargetGroup(ctx, &elb.CreateTargetGroupInput{
			Name: new(v.key.poolName(vpc, spec)), Tags: v.key.partTags(marks).forELB(),
			VpcId: &vpc, TargetType: elbtypes.TargetTypeEnumInstance, Protocol: spec.protocol, Port: &spec.backendPort,
			HealthCheckProtocol: check.protocol, HealthCheckPort: &check.port, HealthCheckPath: optional(check.path),
			HealthCheckIntervalSeconds: &check.interval, HealthCheckTimeoutSeconds: &check.timeout,
			HealthyThresholdCount: &check.healthyAfter, UnhealthyThresholdCount: &check.failedAfter,
		}))
	})
}

// poolWrites set the health checks and the attributes. pools are in the order of want's.
func (v *balancerView) poolWrites(want layout, pools []*pool) (writes []provider.Write) {
	for i, spec := range want.pools {
		p := pools[i]
		if checkOf(p.TargetGroup) != spec.check {
			writes = append(writes, v.setCheck(p, spec))
		}
		if wanted := want.settings(spec).attributes(); len(driverkit.Missing(p.attributes, wanted)) > 0 {
			writes = append(writes, v.setAttributes(p, spec, wanted))
		}
	}
	return writes
}

func (v *balancerView) setCheck(p *pool, spec poolSpec) provider.Write {
	check := spec.check
	return driverkit.Write(fmt.Sprint("set the health check of ", spec), func(ctx context.Context) error {
		return errorOf(v.elb.ModifyTargetGroup(ctx, &elb.ModifyTargetGroupInput{
			TargetGroupArn:      p.TargetGroupArn,
			HealthCheckProtocol: check.protocol, HealthCheckPort: &check.port, HealthCheckPath: optional(check.path),
			HealthCheckIntervalSeconds: &check.interval, HealthCheckTimeoutSeconds: &check.timeout,
			HealthyThresholdCount: &check.healthyAfter, UnhealthyThresholdCount: &check.failedAfter,
		}))
	})
}

func (v *balancerView) setAttributes(p *pool, spec poolSpec, attributes map[string]string) provider.Write {
	input := &elb.ModifyTargetGroupAttributesInput{TargetGroupArn: p.TargetGroupArn}
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		input.Attributes = append(input.Attributes, elbtypes.TargetGroupAttribute{Key: &key, Value: new(attributes[key])})
	}
	return driverkit.Write(fmt.Sprint("set the attributes of ", spec), func(ctx context.Context) error {
		return errorOf(v.elb.ModifyTargetGroupAttributes(ctx, input))
	})
}

// listenerWrites return the deletions of listeners, and the writes that point each wanted port at its pool.
func (v *balancerView) listenerWrites(want layout, pools []*pool) (stale, fresh []provider.Write) {
	byPort := map[int32]elbtypes.Listener{}
	for _, l := range v.listeners {
		byPort[sdk.ToInt32(l.Port)] = l
	}
	for i, spec := range want.pools {
		forward := []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: pools[i].TargetGroupArn}}
		l, exists := byPort[spec.port]
		delete(byPort, spec.port)
		switch {
		case !exists:
			input := &elb.CreateListenerInput{LoadBalancerArn: v.main.LoadBalancerArn, Protocol: spec.protocol, Port: &spec.port, DefaultActions: forward}
			fresh = append(fresh, driverkit.Write(fmt.Sprint("create the listener for ", spec), func(ctx context.Context) error {
				return errorOf(v.elb.CreateListener(ctx, input))
			}))
		case l.Protocol != spec.protocol || v.poolOf(l) != pools[i]:
			input := &elb.ModifyListenerInput{ListenerArn: l.ListenerArn, Protocol: spec.protocol, DefaultActions: forward}
			fresh = append(fresh, driverkit.Write(fmt.Sprint("change the listener for ", spec), func(ctx context.Context) error {
				return errorOf(v.elb.ModifyListener(ctx, input))
			}))
		}
	}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		stale = append(stale, driverkit.Write(fmt.Sprint("delete the listener on port ", port), func(ctx context.Context) error {
			return unlessGone(errorOf(v.elb.DeleteListener(ctx, &elb.DeleteListenerInput{ListenerArn: byPort[port].ListenerArn})))
		}))
	}
	return stale, fresh
}
