package aws

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

const (
	waitingForParts        = "AWS to show the load balancer's new parts"
	waitingForProvisioning = "AWS to provision the load balancer"
)

// Next implements [provider.View].
func (v *balancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (step provider.Step, err error) {
	switch {
	case goal.Delete:
		step, err = v.deletion(ctx)
	case v.main == nil:
		step, err = v.creation(ctx, goal)
	case sdk.ToString(v.main.LoadBalancerName) != v.key.awsName():
		err = provider.Errorf(provider.ErrUnsupported, "a load balancer that Muster did not make cannot be adopted: it is found by its name on AWS")
	case v.notesDamaged && (goal.Spec == nil || goal.Backends == nil):
		err = provider.Errorf(provider.ErrFailed, "its tags %s* are damaged: ensure it with a spec that has its backends", tagNotes)
	case goal.Spec == nil:
		step, err = v.backendsUpdate(ctx, goal)
	default:
		step, err = v.update(ctx, goal)
	}
	v.onlyProvisioning.Store(step.Waiting == waitingForProvisioning && len(step.Writes) == 0)
	return step, err
}

// creation makes the security groups and target groups, and in a later pass the load balancer.
func (v *balancerView) creation(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	want, err := v.resolve(ctx, goal.Spec, layout{})
	if err != nil {
		return provider.Step{}, err
	}
	want.Backends = goal.Backends
	tags, err := want.encode(nil)
	if err != nil {
		return provider.Step{}, err
	}
	if parts := v.createParts(want, goal.Marks); len(parts) > 0 {
		backends, err := v.planBackends(ctx, goal, want, []*pool{{}})
		return provider.Step{Writes: driverkit.Together(parts...), Waiting: waitingForParts, Warnings: backends.warnings}, cmp.Or(err, backends.refusal)
	}

	maps.Copy(tags, v.key.tags(goal.Marks))
	input := &elb.CreateLoadBalancerInput{
		Name: new(v.key.awsName()), Type: elbtypes.LoadBalancerTypeEnumNetwork, Scheme: elbtypes.LoadBalancerSchemeEnumInternetFacing,
		SubnetMappings: want.subnetMappings(), SecurityGroups: v.securityGroupsFor(want), Tags: tags.forELB(),
	}
	if want.internal {
		input.Scheme = elbtypes.LoadBalancerSchemeEnumInternal
	}
	// The reply may be someone else's load balancer of that name, so only the next read, with its tags, is believed.
	create := driverkit.Write("create load balancer "+v.key.awsName(), func(ctx context.Context) error {
		return errorOf(v.elb.CreateLoadBalancer(ctx, input))
	})
	allow, revoke := v.ruleWrites(want)
	return provider.Step{Writes: driverkit.InOrder(allow, revoke, []provider.Write{create}), Waiting: waitingForProvisioning}, nil
}

func (l layout) subnetMappings() (mappings []elbtypes.SubnetMapping) {
	for _, id := range l.subnets {
		m := elbtypes.SubnetMapping{SubnetId: &id, AllocationId: optional(l.allocation)}
		if l.internal {
			m.PrivateIPv4Address = optional(l.address)
		}
		mappings = append(mappings, m)
	}
	return mappings
}

// securityGroupsFor needs the load balancer's own group to exist.
func (v *balancerView) securityGroupsFor(want layout) []string {
	ids := append([]string{sdk.ToString(v.group(want.vpc, frontGroup).GroupId)}, want.otherGroups...)
	slices.Sort(ids)
	return slices.Compact(ids)
}

// createParts returns the writes for the missing parts, whose IDs the other writes need.
func (v *balancerView) createParts(want layout, marks provider.Marks) (writes []provider.Write) {
	if v.observed != nil && v.observed.Owner != "" {
		marks = v.observed.Marks
	}
	for _, role := range want.groupRoles() {
		if v.group(want.vpc, role) == nil {
			writes = append(writes, v.createGroup(want.vpc, role, marks))
		}
	}
	for _, spec := range want.pools {
		if v.poolFor(want, spec) == nil {
			writes = append(writes, v.createPool(want.vpc, spec, marks))
		}
	}
	return writes
}

func (v *balancerView) poolFor(want layout, spec poolSpec) *pool {
	name := v.key.poolName(want.vpc, spec)
	return v.findPool(func(p *pool) bool { return p.name() == name })
}

// update brings a load balancer that exists to the goal's spec.
func (v *balancerView) update(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	have := v.layout()
	want, err := v.resolve(ctx, goal.Spec, have)
	if err != nil {
		return provider.Step{}, err
	}
	// A pool that does not exist yet is planned for as an empty one.
	pools := make([]*pool, len(want.pools))
	for i, spec := range want.pools {
		pools[i] = cmp.Or(v.poolFor(want, spec), &pool{})
	}
	backends, err := v.planBackends(ctx, goal, want, pools)
	if err != nil {
		return provider.Step{}, err
	}
	want.Backends = backends.named
	retag, err := v.tagWrites(want.notes, goal.Marks)
	if err != nil {
		return provider.Step{}, err
	}

	step := provider.Step{Changes: provider.Diff(v.observed.Spec, want.spec(v.key.name)), Warnings: backends.warnings}
	switch parts := v.createParts(want, goal.Marks); {
	case !have.keepsFrontend(want):
		if err := v.checkReplacement(ctx, goal, want); err != nil {
			return provider.Step{}, err
		}
		step.Replaces = true
		step.Writes = driverkit.Together(v.deleteBalancer())
		step.Waiting = waitingForDeletion
		return step, backends.refusal
	case v.observed.Status.Error != nil:
		step.Err = v.observed.Status.Error
		return step, nil
	case len(parts) > 0:
		step.Writes = driverkit.Together(parts...)
		step.Waiting = waitingForParts
		return step, nil
	}

	allow, revoke := v.ruleWrites(want)
	stale, fresh := v.listenerWrites(want, pools)
	// What lets traffic through comes first, and what shuts it out last.
	before := driverkit.InOrder(slices.Concat(retag, allow, v.poolWrites(want, pools)), v.frontendWrites(have, want))
	after := driverkit.InOrder(stale, fresh, revoke)
	if len(before)+len(after) > 0 {
		step.Writes = slices.Concat(before, backends.writes(), after)
		return step, nil
	}
	return v.finish(ctx, want, pools, backends)
}

// checkReplacement makes sure that the load balancer is ours to delete, and that the spec alone is enough to build it again.
func (v *balancerView) checkReplacement(ctx context.Context, goal provider.LoadBalancerGoal, want layout) error {
	if v.observed.Owner == "" {
		return provider.Errorf(provider.ErrNotOwned, "it has no owner, and can be adopted only as it is")
	}
	next, err := v.resolve(ctx, goal.Spec, layout{})
	switch named := orZero(v.observed.Spec.Backends); {
	case err != nil:
		return err
	case next.vpc != want.vpc:
		return provider.Invalid(string(provider.FieldLoadBalancerNetwork), "is needed to replace a load balancer in %s", want.vpc)
	case goal.Backends == nil && len(named.NodeGroups)+len(named.Instances) > 0:
		return provider.Invalid("backends", "are needed to replace the load balancer, since they are stored in its tags")
	}
	return nil
}

// finish sees to the backends, removes the parts that are no longer used, and waits for what is left to happen.
func (v *balancerView) finish(ctx context.Context, want layout, pools []*pool, backends backendPlan) (provider.Step, error) {
	sparePools := slices.DeleteFunc(slices.Clone(v.pools), func(p *pool) bool { return slices.Contains(pools, p) })
	spareGroups := slices.DeleteFunc(slices.Clone(v.groups), func(g ec2types.SecurityGroup) bool {
		return slices.ContainsFunc(want.groupRoles(), func(role string) bool { return v.group(want.vpc, role).GroupId == g.GroupId })
	})
	step, err := v.removal(ctx, sparePools, spareGroups)
	step.Accepted = len(step.Writes) == 0 && step.Waiting == "" && backends.accepted()
	step.Writes = slices.Concat(backends.writes(), step.Writes)
	step.Err = backends.refusal
	step.Warnings = backends.warnings
	step.Waiting = cmp.Or(step.Waiting, backends.waiting)
	idle := len(step.Writes) == 0 && step.Waiting == ""
	if idle && v.main.state() == provider.StatePending {
		step.Waiting = waitingForProvisioning
	}
	return step, err
}

// backendsUpdate is the step for a goal that changes nothing but backends.
func (v *balancerView) backendsUpdate(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	want := v.layout()
	backends, err := v.planBackends(ctx, goal, want, v.poolsInUse())
	if err != nil {
		return provider.Step{}, err
	}
	want.Backends = backends.named
	retag, err := v.tagWrites(want.notes, goal.Marks)
	return provider.Step{
		Changes:  provider.Diff(v.observed.Spec, want.spec(v.key.name)),
		Writes:   slices.Concat(driverkit.InOrder(retag), backends.writes()),
		Accepted: len(retag) == 0 && backends.accepted(),
		Waiting:  backends.waiting, Err: backends.refusal, Warnings: backends.warnings,
	}, err
}

// tagWrites store the notes, and the marks of a load balancer that has lost them.
func (v *balancerView) tagWrites(want notes, marks provider.Marks) ([]provider.Write, error) {
	adopts := v.observed.Owner == ""
	if want.equal(v.notes) && !v.notesDamaged && !adopts {
		return nil, nil
	}
	tags, err := want.encode(v.main.tags)
	if err != nil {
		return nil, err
	}
	if adopts {
		maps.Copy(tags, v.key.tags(marks))
	}
	return []provider.Write{driverkit.Write("tag load balancer "+v.key.awsName(), func(ctx context.Context) error {
		return errorOf(v.elb.AddTags(ctx, &elb.AddTagsInput{ResourceArns: []string{v.main.arn()}, Tags: tags.forELB()}))
	})}, nil
}

func (v *balancerView) frontendWrites(have, want layout) (writes []provider.Write) {
	arn := v.main.LoadBalancerArn
	if !slices.Equal(have.subnets, want.subnets) {
		// A zone cannot go from one subnet to another in one request, so subnets are removed first.
		subnets := slices.DeleteFunc(slices.Clone(have.subnets), func(id string) bool { return !slices.Contains(want.subnets, id) })
		if len(subnets) == len(have.subnets) {
			subnets = want.subnets
		}
		writes = append(writes, driverkit.Write(fmt.Sprint("set the subnets to ", subnets), func(ctx context.Context) error {
			return errorOf(v.elb.SetSubnets(ctx, &elb.SetSubnetsInput{LoadBalancerArn: arn, Subnets: subnets}))
		}))
	}
	if groups := v.securityGroupsFor(want); !slices.Equal(slices.Sorted(slices.Values(v.main.SecurityGroups)), groups) {
		writes = append(writes, driverkit.Write(fmt.Sprint("set the security groups to ", groups), func(ctx context.Context) error {
			return errorOf(v.elb.SetSecurityGroups(ctx, &elb.SetSecurityGroupsInput{LoadBalancerArn: arn, SecurityGroups: groups}))
		}))
	}
	return writes
}
