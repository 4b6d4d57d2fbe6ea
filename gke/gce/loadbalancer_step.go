package gce

import (
	"cmp"
	"context"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Next accepts no goal before it is reached, since the parts are the only record of it.
func (v *balancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (step provider.Step, err error) {
	switch {
	case goal.Delete && len(v.diverted) > 0:
		err = v.divertedError(v.diverted[0])
	case goal.Delete:
		step.Writes = v.offer(v.removal(v.parts))
		step.Err = v.unreachable.err()
	case goal.Spec != nil:
		step, err = v.toSpec(ctx, goal)
	default:
		step, err = v.toBackends(ctx, goal)
	}
	if err == nil && v.partial && len(step.Writes) == 0 {
		// Only a whole read can say that the goal is reached.
		v.stale = allKinds
		step.Waiting = "a read of all its parts"
	}
	for _, op := range v.underWay {
		v.stale = allKinds
		step.Await = append(step.Await, v.api.Await(op))
	}
	return step, err
}

func (v *balancerView) divertedError(rule *compute.ForwardingRule) error {
	return provider.Errorf(provider.ErrInUse, "%s now leads to %q: point it back, or delete it",
		describe(v.regional(ofRules, rule.Name)), gcp.LastSegment(cmp.Or(rule.BackendService, rule.Target)))
}

// stage is writes that can be made together, and the kinds that they change.
type stage struct {
	changes kinds
	writes  []provider.Write
}

// offer returns the first stage that has writes. The later ones depend on its
// outcome, so they wait for the next read.
func (v *balancerView) offer(stages ...stage) [][]provider.Write {
	stages = keep(stages, func(s stage) bool { return len(s.writes) > 0 })
	if len(stages) == 0 {
		return nil
	}
	v.stale |= stages[0].changes
	return [][]provider.Write{stages[0].writes}
}

// finish is offer for stages that are all that remains to be done. The read after the last is a whole one.
func (v *balancerView) finish(stages ...stage) [][]provider.Write {
	if len(keep(stages, func(s stage) bool { return len(s.writes) > 0 })) == 1 {
		v.stale = allKinds
	}
	return v.offer(stages...)
}

func (v *balancerView) toBackends(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	reader, err := v.newBackendReader(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	network, err := reference(string(provider.FieldLoadBalancerNetwork), v.record.Network, v.global("networks", ""))
	if err != nil {
		return provider.Step{}, err
	}
	plan, err := reader.plan(ctx, network, v.record)
	if err != nil {
		return provider.Step{}, err
	}
	settings := serviceSettings{record: v.record}
	v.noteBackends(&settings.record, goal.Backends, plan)
	if err := checkRecord(settings.record); err != nil {
		return provider.Step{}, err
	}
	create, attach, detach := v.endpointWrites(v.record.mark, network, plan)
	settings.groups = v.groupsNow(plan, len(attach) > 0)
	var services []provider.Write
	for _, s := range v.services {
		services = append(services, v.serviceWrite(s.Name, settings, nil)...)
	}
	have := provider.LoadBalancerSpec{Backends: v.observed.Spec.Backends}
	return provider.Step{
		Changes: provider.Diff(have, provider.LoadBalancerSpec{Backends: cmp.Or(goal.Backends, have.Backends)}),
		Writes: v.finish(
			stage{kindEndpointGroups, create},
			stage{kindServices | kindFirewalls, slices.Concat(services, v.retag(v.tagsNow(plan, len(services)+len(attach)+len(detach) > 0)))},
			stage{kindMachines | kindServices, attach},
			stage{kindMachines | kindServices, detach},
			v.removal(parts{endpointGroups: v.spareEndpointGroups(plan)}),
		),
	}, nil
}

func (v *balancerView) toSpec(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	spec := goal.Spec
	extension, err := v.checkSpec(spec)
	if err != nil {
		return provider.Step{}, err
	}
	serviceGroups, err := groupListeners(spec.Listeners)
	if err != nil {
		return provider.Step{}, err
	}
	reader, err := v.newBackendReader(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	front, err := v.resolveFrontend(ctx, spec, func() (string, error) { return reader.network(ctx) })
	if err != nil {
		return provider.Step{}, err
	}
	settings := serviceSettings{record: v.recordFor(goal, front, extension), front: front, affinity: spec.SessionAffinity}
	plan, err := reader.plan(ctx, front.network, settings.record)
	if err != nil {
		return provider.Step{}, err
	}
	v.noteBackends(&settings.record, goal.Backends, plan)
	v.assignServices(serviceGroups)
	settings.subsetting, err = v.subsetting(spec, extension, reader.machineCount())
	if err := cmp.Or(err, checkRecord(settings.record), v.checkFirewall(spec, front), checkSharing(serviceGroups, front)); err != nil {
		return provider.Step{}, err
	}
	if err := v.checkRequested(ctx, front); err != nil {
		return provider.Step{}, err
	}

	step := provider.Step{Changes: v.changes(goal, settings, extension), Warnings: idleMachineWarnings(settings, reader.machineCount())}
	if gone := v.removal(v.incompatibleParts(front)); len(gone.writes) > 0 {
		if v.main != nil && v.record.Owner == "" {
			return step, provider.Errorf(provider.ErrNotOwned, "it has no owner, and can be adopted only with the address that it has")
		}
		step.Replaces = v.main != nil
		step.Writes = v.offer(gone)
		return step, nil
	}
	step.Writes, step.Waiting = v.build(spec, extension, settings, serviceGroups, plan)
	return step, nil
}

// checkSpec refuses what can be refused without a request, and decodes the extension.
func (v *balancerView) checkSpec(spec *provider.LoadBalancerSpec) (extension LoadBalancerExtension, _ error) {
	if err := spec.Extensions.Decode(&extension); err != nil {
		return extension, err
	}
	if extension.GlobalAccess && !spec.Internal {
		return extension, provider.Invalid(extensionField+".globalAccess", "is only for an internal load balancer")
	}
	for _, rule := range v.diverted {
		taken := portsOf(rule)
		if slices.ContainsFunc(spec.Listeners, func(l provider.Listener) bool { return slices.Contains(taken, port{l.Protocol, l.Port}) }) {
			return extension, v.divertedError(rule)
		}
	}
	return extension, nil
}

// build makes the parts in the order of their references, and then removes those that are spare.
func (v *balancerView) build(spec *provider.LoadBalancerSpec, extension LoadBalancerExtension, settings serviceSettings, serviceGroups []*serviceGroup, plan *backendPlan) (_ [][]provider.Write, waiting string) {
	m := settings.record.mark
	front := settings.front
	// The main service holds the record, so it stays even when its listeners have gone.
	if !slices.ContainsFunc(serviceGroups, func(l *serviceGroup) bool { return l.service == v.name }) {
		idle := &serviceGroup{service: v.name, check: serviceGroups[0].check, implied: serviceGroups[0].implied}
		if c := v.checkOf(v.name); c != nil {
			idle.check = *fromCheck(c)
			idle.implied = isDefault(c.Description)
		}
		serviceGroups = append(serviceGroups, idle)
	}
	create, attach, detach := v.endpointWrites(m, front.network, plan)
	first := stage{kindChecks | kindAddresses, slices.Concat(create, v.checkWrites(m, serviceGroups))}
	if len(create) > 0 {
		first.changes |= kindEndpointGroups
	}
	if front.reservation == nil {
		first.writes = append(first.writes, v.reserve(m, front))
		return v.offer(first), ""
	}
	if front.reservation.Address == "" {
		return nil, "the address to be reserved"
	}

	settings.groups = v.groupsNow(plan, len(attach) > 0)
	var services []provider.Write
	for _, l := range serviceGroups {
		services = append(services, v.serviceWrite(l.service, settings, l)...)
	}
	firewalls := v.wantedFirewalls(m, front, spec.SourceRanges, serviceGroups, v.tagsNow(plan, len(services)+len(attach)+len(detach) > 0))

	stale, fresh := planRules(serviceGroups, v.rules, ruleLimit(front))
	var rules []provider.Write
	for _, rule := range fresh {
		rules = append(rules, v.insertRule(m, front, rule, extension.GlobalAccess))
	}
	for _, rule := range v.rules {
		if rule.AllowGlobalAccess != extension.GlobalAccess {
			body := &compute.ForwardingRule{Fingerprint: rule.Fingerprint, AllowGlobalAccess: extension.GlobalAccess, ForceSendFields: []string{"AllowGlobalAccess"}}
			rules = append(rules, gcp.Write(v.api, "update "+describe(v.regional(ofRules, rule.Name)), v.api.ForwardingRules.Patch(v.project, v.region, rule.Name, body)))
		}
	}
	// A rule cannot change, and two cannot have one port, so the stale ones go first.
	return v.finish(
		first,
		stage{kindServices | kindFirewalls, slices.Concat(services, v.firewallWrites(firewalls))},
		stage{kindMachines | kindServices, attach},
		v.removal(parts{rules: stale}),
		stage{kindRules, rules},
		stage{kindMachines | kindServices, detach},
		v.removal(v.spareParts(serviceGroups, firewalls, plan)),
	), ""
}

// spareParts returns those that the wanted services, firewall rules and backends leave unused.
func (v *balancerView) spareParts(serviceGroups []*serviceGroup, firewalls []*compute.Firewall, plan *backendPlan) parts {
	return parts{
		services: keep(v.services, func(s *compute.BackendService) bool {
			return !slices.ContainsFunc(serviceGroups, func(l *serviceGroup) bool { return l.service == s.Name })
		}),
		checks: keep(v.checks, func(c *compute.HealthCheck) bool {
			return !slices.ContainsFunc(serviceGroups, func(l *serviceGroup) bool { return v.checkName(l.service) == c.Name })
		}),
		firewalls: keep(v.firewalls, func(f *compute.Firewall) bool {
			return !slices.ContainsFunc(firewalls, func(wanted *compute.Firewall) bool { return wanted.Name == f.Name })
		}),
		endpointGroups: v.spareEndpointGroups(plan),
	}
}
