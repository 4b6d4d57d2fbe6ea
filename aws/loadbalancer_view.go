package aws

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// balancerView is one read of a load balancer and its parts.
type balancerView struct {
	*loadBalancers
	key     balancerKey
	request provider.ReadRequest

	// main is nil if the load balancer does not exist. Only pools and groups are read then.
	main         *taggedBalancer
	notes        notes
	notesDamaged bool
	pools        []*pool
	groups       []ec2types.SecurityGroup
	listeners    []elbtypes.Listener
	addresses    []netip.Addr
	// machines are the targets' instances, by ID.
	machines map[string]ec2types.Instance
	observed *provider.LoadBalancer

	// onlyProvisioning is true if the view's last step had nothing to do but wait for AWS to build the load balancer.
	onlyProvisioning atomic.Bool
}

// pool is a target group.
type pool struct {
	elbtypes.TargetGroup
	attributes map[string]string
	// targets are by instance ID. One that is draining has gone, as far as Muster is concerned.
	targets map[string]elbtypes.TargetHealthDescription
}

func (p *pool) arn() string  { return sdk.ToString(p.TargetGroupArn) }
func (p *pool) name() string { return sdk.ToString(p.TargetGroupName) }

// inUse reports that a listener forwards to the pool.
func (p *pool) inUse() bool { return len(p.LoadBalancerArns) > 0 }

// Observed implements [provider.View].
func (v *balancerView) Observed() *provider.LoadBalancer { return v.observed }

// Refresh implements [provider.Refresher]. Provisioning takes minutes, and one request tells whether it is over.
func (v *balancerView) Refresh(ctx context.Context) (provider.LoadBalancerView, error) {
	if v.onlyProvisioning.Load() {
		now, err := v.balancerNamed(ctx, v.key)
		if err != nil {
			return nil, err
		}
		if now != nil && now.arn() == v.main.arn() && now.state() == provider.StatePending {
			return v, nil
		}
	}
	return v.Read(ctx, v.request)
}

// readParts makes a view. main may be nil, or lack its tags.
func (d *loadBalancers) readParts(ctx context.Context, r provider.ReadRequest, main *taggedBalancer) (*balancerView, error) {
	v := &balancerView{loadBalancers: d, key: balancerKey{r.Owner, r.Name}, request: r, main: main}
	if err := v.readPools(ctx); err != nil {
		return nil, err
	}
	if main == nil {
		return v, v.readGroups(ctx)
	}
	if other := balancerOf(main.tags); other.owner == r.Owner && differs(r.Name, other.name) {
		return nil, provider.Errorf(provider.ErrConflict, "its name on AWS is taken by load balancer %q", other.name)
	}
	var intact bool
	v.notes, intact = decodeNotes(main.tags)
	v.notesDamaged = !intact

	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	start := func(needed bool, read func(context.Context) error) {
		if needed {
			reads.Go(func() error { return goneMeanwhile(read(ctx)) })
		}
	}
	whole := !r.BackendsOnly || v.notes.WarmUp > 0
	start(whole || v.notes.OpenFirewall, v.readGroups)
	start(whole, v.readListeners)
	start(whole, v.readAddresses)
	for _, p := range v.pools {
		start(true, func(ctx context.Context) error { return v.readTargets(ctx, p) })
		start(whole, func(ctx context.Context) error { return v.readAttributes(ctx, p) })
	}
	err := reads.Wait()
	if err == nil && whole {
		v.machines, err = v.readMachines(ctx, targetIDs(v.pools))
	}
	v.observed = v.observe()
	return v, err
}

// readPools finds the target groups that bear the load balancer's marks, and reads its own tags with theirs.
func (v *balancerView) readPools(ctx context.Context) error {
	input := &elb.DescribeTargetGroupsInput{}
	var arns []string
	if v.main != nil && v.main.tags == nil {
		arns = append(arns, v.main.arn())
	}
	if v.main != nil && v.request.BackendsOnly {
		input.LoadBalancerArn = v.main.LoadBalancerArn
	}
	candidates, err := v.listPools(ctx, input)
	if err != nil {
		return goneMeanwhile(err)
	}
	prefix := v.key.prefix()
	// Those of a load balancer that has no owner are read to describe it.
	describes := func(p *pool) bool { return v.key.owner == "" && slices.Contains(p.LoadBalancerArns, v.main.arn()) }
	candidates = slices.DeleteFunc(candidates, func(p *pool) bool { return !strings.HasPrefix(p.name(), prefix) && !describes(p) })
	for _, p := range candidates {
		arns = append(arns, p.arn())
	}

	tagged, err := v.readTags(ctx, arns)
	if v.main != nil && v.main.tags == nil {
		v.main.tags = tagged[v.main.arn()]
	}
	v.pools = slices.DeleteFunc(candidates, func(p *pool) bool { return balancerOf(tagged[p.arn()]) != v.key && !describes(p) })
	return err
}

func (d *loadBalancers) listPools(ctx context.Context, input *elb.DescribeTargetGroupsInput) ([]*pool, error) {
	input.PageSize = sdk.Int32(elbPageSize)
	return collect(ctx, elb.NewDescribeTargetGroupsPaginator(d.elb, input), func(page *elb.DescribeTargetGroupsOutput) (pools []*pool) {
		for _, group := range page.TargetGroups {
			pools = append(pools, &pool{TargetGroup: group})
		}
		return pools
	})
}

func (v *balancerView) readGroups(ctx context.Context) error {
	found, err := v.describeSecurityGroups(ctx, filter("tag:"+driverkit.LabelOwner, v.key.owner), filter("tag:"+tagBalancer, v.key.name))
	v.groups = slices.DeleteFunc(found, func(g ec2types.SecurityGroup) bool { return balancerOf(tagsOf(g.Tags)) != v.key })
	return err
}

func (v *balancerView) readListeners(ctx context.Context) (err error) {
	pages := elb.NewDescribeListenersPaginator(v.elb, &elb.DescribeListenersInput{LoadBalancerArn: v.main.LoadBalancerArn, PageSize: sdk.Int32(elbPageSize)})
	v.listeners, err = collect(ctx, pages, func(page *elb.DescribeListenersOutput) []elbtypes.Listener { return page.Listeners })
	slices.SortFunc(v.listeners, func(a, b elbtypes.Listener) int { return cmp.Compare(sdk.ToInt32(a.Port), sdk.ToInt32(b.Port)) })
	return err
}

// readAddresses finds the address in each zone, which only the load balancer's network interfaces show.
func (v *balancerView) readAddresses(ctx context.Context) error {
	_, path, _ := strings.Cut(v.main.arn(), ":loadbalancer/")
	interfaces, err := v.describeInterfaces(ctx, filter("description", "ELB "+path))
	slices.SortFunc(interfaces, func(a, b ec2types.NetworkInterface) int {
		return cmp.Compare(sdk.ToString(a.AvailabilityZone), sdk.ToString(b.AvailabilityZone))
	})
	for _, nic := range interfaces {
		text := orZero(nic.Association).PublicIp
		if v.main.internal() {
			text = nic.PrivateIpAddress
		}
		if ip, err := netip.ParseAddr(sdk.ToString(text)); err == nil {
			v.addresses = append(v.addresses, ip)
		}
	}
	return err
}

func (v *balancerView) readTargets(ctx context.Context, p *pool) error {
	out, err := v.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: p.TargetGroupArn})
	if err != nil {
		return err
	}
	p.targets = map[string]elbtypes.TargetHealthDescription{}
	for _, t := range out.TargetHealthDescriptions {
		if t.Target != nil && !strings.HasSuffix(string(orZero(t.TargetHealth).State), "draining") {
			p.targets[sdk.ToString(t.Target.Id)] = t
		}
	}
	return nil
}

func (v *balancerView) readAttributes(ctx context.Context, p *pool) error {
	out, err := v.elb.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: p.TargetGroupArn})
	if err != nil {
		return err
	}
	p.attributes = poolSettings{}.attributes()
	for _, a := range out.Attributes {
		p.attributes[sdk.ToString(a.Key)] = sdk.ToString(a.Value)
	}
	return nil
}

// readMachines returns those of the instances that EC2 shows, by ID. It asks only for those that the view lacks.
func (v *balancerView) readMachines(ctx context.Context, ids []string) (map[string]ec2types.Instance, error) {
	machines := map[string]ec2types.Instance{}
	maps.Copy(machines, v.machines)
	unknown := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return machines[id].InstanceId != nil })
	slices.Sort(unknown)
	for batch := range slices.Chunk(slices.Compact(unknown), maxFilterValues) {
		found, err := v.describeInstances(ctx, filter("instance-id", batch...))
		if err != nil {
			return nil, err
		}
		for _, raw := range found {
			machines[sdk.ToString(raw.InstanceId)] = raw
		}
	}
	return machines, nil
}

// targetIDs returns the instances that are in any of the pools, sorted.
func targetIDs(pools []*pool) (ids []string) {
	for _, p := range pools {
		ids = slices.AppendSeq(ids, maps.Keys(p.targets))
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (v *balancerView) poolsInUse() []*pool {
	return slices.DeleteFunc(slices.Clone(v.pools), func(p *pool) bool { return !p.inUse() })
}

// findPool returns the first pool that matches, or nil.
func (v *balancerView) findPool(match func(*pool) bool) *pool {
	if i := slices.IndexFunc(v.pools, match); i >= 0 {
		return v.pools[i]
	}
	return nil
}

// group returns the frontGroup or the backendsGroup in a VPC, or nil.
func (v *balancerView) group(vpc, role string) *ec2types.SecurityGroup {
	for i, g := range v.groups {
		if sdk.ToString(g.VpcId) == vpc && sdk.ToString(g.GroupName) == v.key.prefix()+role {
			return &v.groups[i]
		}
	}
	return nil
}
