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

// maxTargetsAtOnce is how many targets go in one request.
const maxTargetsAtOnce = 200

// backendPlan is what must be done about a load balancer's backends.
type backendPlan struct {
	// named is what its notes should say.
	named *provider.Backends
	// admit opens the machines' firewalls, register adds them, and remove undoes both for those that leave.
	admit, register, remove []provider.Write
	// waiting and refusal are about machines that cannot be added yet, or at all.
	waiting  string
	refusal  error
	warnings []string
	// heldBack is true if a target may not join now, but might in a later pass.
	heldBack bool
}

// accepted reports that nothing is left to do, or that a node group's Reconcile would do it.
func (p backendPlan) accepted() bool {
	if len(orZero(p.named).NodeGroups) > 0 {
		return true
	}
	return len(p.writes()) == 0 && p.waiting == "" && !p.heldBack
}

func (p backendPlan) writes() [][]provider.Write {
	return driverkit.InOrder(p.admit, p.register, p.remove)
}

// roster says which machines a load balancer should have, by instance ID.
type roster struct {
	// stays holds those that may be targets, and joins those of them that are added where they are missing.
	stays, joins map[string]bool
	// optional holds those that are left out, and not refused, if they are in another VPC.
	optional map[string]bool
	// serving holds those that the load balancer has now. A new pool gets the ones that stay.
	serving map[string]bool
}

func (r roster) missingFrom(p *pool) (ids []string) {
	for id := range r.stays {
		_, registered := p.targets[id]
		if !registered && (r.joins[id] || (r.serving[id] && !p.inUse())) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// planBackends compares the pools' targets with the goal.
func (v *balancerView) planBackends(ctx context.Context, goal provider.LoadBalancerGoal, want layout, pools []*pool) (backendPlan, error) {
	plan := backendPlan{named: v.notes.Backends}
	r, err := v.rosterFor(ctx, goal, &plan)
	if err != nil {
		return plan, err
	}
	firewall, err := v.readFirewall(ctx, want)
	if err != nil {
		return plan, err
	}
	unadmitted := firewall.lacking(r)
	needed := slices.Clone(unadmitted)
	for _, p := range pools {
		needed = append(needed, r.missingFrom(p)...)
	}
	machines, err := v.readMachines(ctx, needed)
	if err != nil {
		return plan, err
	}

	for _, p := range pools {
		joining := slices.DeleteFunc(r.missingFrom(p), func(id string) bool { return !plan.canJoin(id, machines[id], want.vpc, r) })
		leaving := slices.DeleteFunc(slices.Sorted(maps.Keys(p.targets)), func(id string) bool { return r.stays[id] })
		plan.register = append(plan.register, v.registration(p, joining)...)
		plan.remove = append(plan.remove, v.deregistration(p, leaving)...)
	}
	plan.admit = firewall.admissions(unadmitted, machines)
	plan.remove = append(plan.remove, firewall.dismissals(r)...)
	return plan, nil
}

// rosterFor also fills in the plan's names and warnings.
func (v *balancerView) rosterFor(ctx context.Context, goal provider.LoadBalancerGoal, plan *backendPlan) (roster, error) {
	r := roster{stays: map[string]bool{}, joins: map[string]bool{}, optional: map[string]bool{}, serving: map[string]bool{}}
	current := v.poolsInUse()
	if len(current) == 0 {
		current = v.pools
	}
	for _, id := range targetIDs(current) {
		r.serving[id] = true
	}
	if goal.Backends == nil {
		r.stays = r.serving
		return r, nil
	}
	targets, err := goal.Targets(ctx)
	if err != nil {
		return r, err
	}

	plan.named = &provider.Backends{NodeGroups: goal.Backends.NodeGroups}
	plan.warnings = v.zoneWarnings(targets.Instances)
	var unreadNames []string
	for _, t := range targets.Instances {
		if t.Ref != "" {
			plan.named.Instances = append(plan.named.Instances, t.Ref)
		}
		plan.heldBack = plan.heldBack || t.KeepOnly
		if t.ProviderID == "" {
			unreadNames = append(unreadNames, t.Name)
			continue
		}
		id := instanceID(t.ProviderID)
		r.stays[id] = true
		r.optional[id] = t.Optional
		r.joins[id] = r.joins[id] || !t.KeepOnly
	}
	slices.Sort(plan.named.Instances)
	return r, v.keepUnread(ctx, r, unreadNames, targets.UnreadNodeGroups)
}

// keepUnread has those targets stay that may be among the named instances and the groups that could not be read.
func (v *balancerView) keepUnread(ctx context.Context, r roster, names, groups []string) error {
	if len(names)+len(groups) == 0 {
		return nil
	}
	doubtful := slices.DeleteFunc(slices.Collect(maps.Keys(r.serving)), func(id string) bool { return r.stays[id] })
	machines, err := v.readMachines(ctx, doubtful)
	for _, id := range doubtful {
		machine, shown := machines[id]
		t := tagsOf(machine.Tags)
		unread := slices.Contains(names, t[tagName]) || slices.Contains(groups, t[driverkit.LabelGroup])
		if !shown || (unread && stateOf(machine) != provider.StateDeleting) {
			r.stays[id] = true
		}
	}
	return err
}

// zoneWarnings name the zones whose backends get no traffic.
func (v *balancerView) zoneWarnings(targets []provider.Target) (warnings []string) {
	if v.main == nil {
		return nil
	}
	known := map[string]bool{"": true}
	for _, zone := range v.main.AvailabilityZones {
		known[sdk.ToString(zone.ZoneName)] = true
	}
	for _, t := range targets {
		if !known[t.Zone] {
			known[t.Zone] = true
			warnings = append(warnings, fmt.Sprintf("the backends in %s get no traffic, since the load balancer has no subnet there", t.Zone))
		}
	}
	return warnings
}

// canJoin reports that AWS would take a machine as a target, and otherwise notes why not. machine
// is empty if EC2 does not show it. Only one that the goal asks for is waited for, or refused.
func (p *backendPlan) canJoin(id string, machine ec2types.Instance, vpc string, r roster) bool {
	state := stateOf(machine)
	elsewhere := differs(vpc, sdk.ToString(machine.VpcId))
	switch {
	case !r.joins[id], elsewhere && r.optional[id]:
	case elsewhere:
		p.refusal = provider.Invalid("backends", "instance %q is in the VPC %s, and the load balancer in %s", nameOf(machine), *machine.VpcId, vpc)
	case state == provider.StatePending:
		p.waiting = cmp.Or(p.waiting, "instance "+id+" to run")
	}
	return state == provider.StateRunning && !elsewhere
}

func (v *balancerView) registration(p *pool, ids []string) (writes []provider.Write) {
	for batch := range slices.Chunk(ids, maxTargetsAtOnce) {
		input := &elb.RegisterTargetsInput{TargetGroupArn: p.TargetGroupArn}
		for _, id := range batch {
			input.Targets = append(input.Targets, elbtypes.TargetDescription{Id: &id, Port: p.Port})
		}
		writes = append(writes, driverkit.Write(fmt.Sprintf("register %s with %s", summarize(batch), p.name()), func(ctx context.Context) error {
			return errorOf(v.elb.RegisterTargets(ctx, input))
		}))
	}
	return writes
}

func (v *balancerView) deregistration(p *pool, ids []string) (writes []provider.Write) {
	for batch := range slices.Chunk(ids, maxTargetsAtOnce) {
		input := &elb.DeregisterTargetsInput{TargetGroupArn: p.TargetGroupArn}
		for _, id := range batch {
			input.Targets = append(input.Targets, elbtypes.TargetDescription{Id: &id, Port: p.targets[id].Target.Port})
		}
		writes = append(writes, driverkit.Write(fmt.Sprintf("deregister %s from %s", summarize(batch), p.name()), func(ctx context.Context) error {
			return errorOf(v.elb.DeregisterTargets(ctx, input))
		}))
	}
	return writes
}

// summarize reads like "i-0abc and 2 more".
func summarize(items []string) string {
	if len(items) == 1 {
		return items[0]
	}
	return fmt.Sprintf("%s and %d more", items[0], len(items)-1)
}
