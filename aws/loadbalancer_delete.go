package aws

import (
	"context"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

const (
	waitingForDeletion   = "the load balancer to go"
	waitingForInterfaces = "AWS to release the load balancer's network interfaces"
)

// deletion removes the load balancer, which takes its listeners with it, and then the other parts.
func (v *balancerView) deletion(ctx context.Context) (provider.Step, error) {
	if v.main != nil {
		return provider.Step{Writes: driverkit.Together(v.deleteBalancer()), Waiting: waitingForDeletion}, nil
	}
	return v.removal(ctx, v.pools, v.groups)
}

func (v *balancerView) deleteBalancer() provider.Write {
	return driverkit.Write("delete load balancer "+v.key.awsName(), func(ctx context.Context) error {
		return unlessGone(errorOf(v.elb.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: v.main.LoadBalancerArn})))
	})
}

// removal returns the step that deletes parts which no listener or load balancer has any more.
func (d *loadBalancers) removal(ctx context.Context, pools []*pool, groups []ec2types.SecurityGroup) (step provider.Step, _ error) {
	// A group of backends has a rule that names the group in front, so it goes first.
	var detach, first, last []provider.Write
	for _, p := range pools {
		first = append(first, d.deletePool(p))
	}
	for _, g := range groups {
		detachments, held, err := d.usesOf(ctx, g)
		detach = append(detach, detachments...)
		switch {
		case err != nil:
			return step, err
		case held:
			step.Waiting = waitingForInterfaces
		case isBackendsGroup(g):
			first = append(first, d.deleteGroup(g))
		default:
			last = append(last, d.deleteGroup(g))
		}
	}
	if step.Waiting != "" {
		last = nil
	}
	step.Writes = driverkit.InOrder(detach, first, last)
	return step, nil
}

func isBackendsGroup(g ec2types.SecurityGroup) bool {
	return backendsGroupPattern.MatchString(sdk.ToString(g.GroupName))
}

// usesOf returns the writes that take a group from the backends that have it. held
// says that a load balancer's interfaces have it, which AWS keeps for minutes after a deletion.
func (d *loadBalancers) usesOf(ctx context.Context, g ec2types.SecurityGroup) (detach []provider.Write, held bool, _ error) {
	id := sdk.ToString(g.GroupId)
	interfaces, err := d.describeInterfaces(ctx, filter("group-id", id))
	if err != nil {
		return nil, false, err
	}
	for _, nic := range interfaces {
		switch {
		case sdk.ToBool(nic.RequesterManaged):
			held = true
		case isBackendsGroup(g):
			detach = append(detach, d.detachGroup(sdk.ToString(nic.NetworkInterfaceId), id))
		default:
			return nil, false, provider.Errorf(provider.ErrInUse, "the network interface %s has the security group %s", sdk.ToString(nic.NetworkInterfaceId), id)
		}
	}
	return detach, held, nil
}

func (d *loadBalancers) deletePool(p *pool) provider.Write {
	return driverkit.Write("delete target group "+p.name(), func(ctx context.Context) error {
		_, err := d.elb.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: p.TargetGroupArn})
		if hasCode(err, "ResourceInUse") {
			return recode(err, provider.ErrBusy) // It stays so for a while after its listener has gone.
		}
		return unlessGone(err)
	})
}

func (d *loadBalancers) deleteGroup(g ec2types.SecurityGroup) provider.Write {
	return driverkit.Write("delete security group "+sdk.ToString(g.GroupName), func(ctx context.Context) error {
		_, err := d.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: g.GroupId})
		if hasCode(err, "DependencyViolation") {
			return d.whyHeld(ctx, g, err)
		}
		return unlessGone(err)
	})
}

// whyHeld tells a group that someone else's rule names, which will last, from one that AWS has yet to let go.
func (d *loadBalancers) whyHeld(ctx context.Context, g ec2types.SecurityGroup, refusal error) error {
	users, err := d.describeSecurityGroups(ctx, filter("ip-permission.group-id", sdk.ToString(g.GroupId)))
	if err != nil {
		return err
	}
	own := balancerOf(tagsOf(g.Tags))
	users = slices.DeleteFunc(users, func(user ec2types.SecurityGroup) bool { return balancerOf(tagsOf(user.Tags)) == own })
	if len(users) > 0 {
		return provider.Errorf(provider.ErrInUse, "a rule of the security group %s names it", sdk.ToString(users[0].GroupId))
	}
	return recode(refusal, provider.ErrBusy)
}
