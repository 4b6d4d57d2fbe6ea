package gce

import (
	"cmp"
	"context"
	"math"
	"slices"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Next accepts no goal before it is reached, since the parts are the only record of it.
func (v *balancerView) Next(ctx context.Context, goal provider.LoadBalancerGoal) (step provider.Step, err error) {
	switch {
	case goal.Delete:
		step.Writes, step.Err = v.offer(v.removal(v.parts)), v.blind.err()
	case goal.Spec != nil:
		step, err = v.toSpec(ctx, goal)
	default:
		step, err = v.toBackends(ctx, goal)
	}
	if err == nil && v.partial && len(step.Writes) == 0 {
		// Only a whole look can say that the goal is reached.
		v.stale = allKinds
		step.Waiting = "another look"
	}
	for _, op := range v.underWay {
		v.stale = allKinds
		step.Await = append(step.Await, v.api.Await(op))
	}
	return step, err
}

// stage is writes that can be made together, and the kinds that they change.
type stage struct {
	changes kinds
	writes  []provider.Write
}

// offer returns the first stage that has writes. The later ones depend on its
// outcome, so they wait for another look.
func (v *balancerView) offer(stages ...stage) [][]provider.Write {
	stages = keep(stages, func(s stage) bool { return len(s.writes) > 0 })
	if len(stages) == 0 {
		return nil
	}
	v.stale |= stages[0].changes
	return [][]provider.Write{stages[0].writes}
}

// finish is offer for stages that are all that remains to be done. The look after the last is a whole one.
func (v *balancerView) finish(stages ...stage) [][]provider.Write {
	if len(keep(stages, func(s stage) bool { return len(s.writes) > 0 })) == 1 {
		v.stale = allKinds
	}
	return v.offer(stages...)
}

// serviceSettings are what all of a load balancer's backend services have in common.
type serviceSettings struct {
	record balancerRecord
	groups []gcp.Resource
	// front and affinity are zero for a change of backends alone.
	front    frontend
	affinity provider.SessionAffinity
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
	plan, err := reader.plan(ctx, network, v.record.EndpointGroups)
	if err != nil {
		return provider.Step{}, err
	}
	settings := serviceSettings{record: v.record}
	v.note(&settings.record, goal.Backends, plan)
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

// groupsNow keeps the old backends until the new ones have their endpoints.
func (v *balancerView) groupsNow(plan *backendPlan, filling bool) []gcp.Resource {
	if now := groupsOf(v.main); filling && len(now) > 0 {
		return now
	}
	return plan.groups
}

// tagsNow keeps the old backends reachable while backends are changing.
func (v *balancerView) tagsNow(plan *backendPlan, changing bool) []string {
	if changing && plan.endpoints != nil {
		return v.widened(plan.tags)
	}
	return plan.tags
}

func (v *balancerView) spareEndpointGroups(plan *backendPlan) []*compute.NetworkEndpointGroup {
	return keep(v.endpointGroups, func(g *compute.NetworkEndpointGroup) bool {
		return plan.endpoints != nil && plan.endpoints[v.endpointGroup(g)] == nil
	})
}

func checkRecord(r balancerRecord) error {
	switch over := len(encode(r)) - maxDescription; {
	case over <= 0:
		return nil
	case len(r.Description) > maxDescription/2:
		return provider.Invalid(string(provider.FieldDescription), "it is %d bytes too long", over)
	}
	return provider.Unsupported("backends", "they do not fit in a description of %d bytes: name fewer node groups, "+
		"and name instances either all by name or all by provider ID", maxDescription)
}

func (v *balancerView) toSpec(ctx context.Context, goal provider.LoadBalancerGoal) (provider.Step, error) {
	spec := goal.Spec
	var extension LoadBalancerExtension
	if err := spec.Extensions.Decode(&extension); err != nil {
		return provider.Step{}, err
	}
	if extension.GlobalAccess && !spec.Internal {
		return provider.Step{}, provider.Invalid(extensionField+".globalAccess", "is only for an internal load balancer")
	}
	lanes, err := lanesOf(spec.Listeners)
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
	plan, err := reader.plan(ctx, front.network, extension.EndpointGroups)
	if err != nil {
		return provider.Step{}, err
	}
	record := v.recordFor(goal, front, extension)
	v.note(&record, goal.Backends, plan)
	v.assign(lanes)
	if err := cmp.Or(checkRecord(record), v.checkSourceRanges(spec.SourceRanges, front), checkSharing(lanes, front)); err != nil {
		return provider.Step{}, err
	}
	if err := v.checkAsked(ctx, front); err != nil {
		return provider.Step{}, err
	}

	step := provider.Step{Changes: v.changes(goal, record, extension)}
	if gone := v.removal(v.misfits(front)); len(gone.writes) > 0 {
		if v.main != nil && v.record.Owner == "" {
			return step, provider.Errorf(provider.ErrNotOwned, "it has no owner, and can be adopted only with the address that it has")
		}
		step.Replaces, step.Writes = v.main != nil, v.offer(gone)
		return step, nil
	}
	settings := serviceSettings{record: record, front: front, affinity: spec.SessionAffinity}
	step.Writes, step.Waiting = v.build(spec, extension, settings, lanes, plan)
	return step, nil
}

// ruleLimit is how many forwarding rules can share the frontend's address.
func ruleLimit(f frontend) int {
	switch {
	case f.scheme != schemeInternal:
		return math.MaxInt
	case f.borrowed && f.reservation.Purpose != sharedPurpose:
		return 1
	}
	return maxSharingRules
}

func checkSharing(lanes []*lane, f frontend) error {
	switch _, rules := planRules(lanes, nil, ruleLimit(f)); {
	case len(rules) <= ruleLimit(f):
		return nil
	case ruleLimit(f) == 1:
		return provider.Invalid(string(provider.FieldAddress), "the listeners need %d forwarding rules, so its purpose must be %s", len(rules), sharedPurpose)
	default:
		return provider.Unsupported("listeners", "they need %d forwarding rules, and an internal address takes %d: "+
			"a rule has up to %d ports with one protocol and one health check", len(rules), maxSharingRules, maxRulePorts)
	}
}

func (v *balancerView) recordFor(goal provider.LoadBalancerGoal, f frontend, extension LoadBalancerExtension) balancerRecord {
	r := v.record
	if r.Owner == "" {
		r.mark = mark{Marks: goal.Marks, LoadBalancer: v.name}
	}
	r.Format = format // With every spec, since a new one may need a later format than the load balancer began with.
	r.Description = cmp.Or(goal.Spec.Description, r.Description)
	r.EndpointGroups = extension.EndpointGroups
	r.IPv6 = f.ipv6
	r.Network = v.shorten(f.network.URL())
	r.Subnet = ""
	if f.subnet.Name != "" {
		r.Subnet = v.shorten(f.subnet.URL())
	}
	// A spec that names the address which the load balancer got by itself changes nothing.
	r.Address = ""
	if f.asked.IsValid() && (f.borrowed || v.main == nil || v.record.Address != "") {
		r.Address = f.asked.String()
	}
	r.Adopted = nil
	for _, rule := range v.rules {
		if markOf(rule.Description).Owner == "" {
			r.Adopted = append(r.Adopted, rule.Name)
		}
	}
	return r
}

// changes compares the observed spec with the goal's, in which whatever is unset stays as it is.
func (v *balancerView) changes(goal provider.LoadBalancerGoal, r balancerRecord, extension LoadBalancerExtension) []provider.FieldChange {
	if v.observed == nil {
		return nil
	}
	have := v.observed.Spec
	want := *goal.Spec.DeepCopy()
	want.Description, want.Network, want.Subnet, want.Extensions = r.Description, r.Network, r.Subnet, extend(extension)
	want.SessionAffinity = cmp.Or(want.SessionAffinity, have.SessionAffinity)
	want.Backends = cmp.Or(goal.Backends, have.Backends)
	want.IPFamily = provider.IPv4
	if r.IPv6 {
		want.IPFamily = provider.IPv6
	}
	if want.Address == "" || gcp.IP(want.Address) == v.address() {
		want.Address = have.Address
	}
	for i, l := range want.Listeners {
		j := slices.IndexFunc(have.Listeners, func(h provider.Listener) bool { return h.Protocol == l.Protocol && h.Port == l.Port })
		if j >= 0 && l.HealthCheck != nil && have.Listeners[j].HealthCheck != nil {
			want.Listeners[i].HealthCheck = new(filled(*l.HealthCheck, have.Listeners[j].HealthCheck))
		}
	}
	return provider.Diff(have, want)
}

// build makes the parts in the order of their references, and then removes those that are spare.
func (v *balancerView) build(spec *provider.LoadBalancerSpec, extension LoadBalancerExtension, settings serviceSettings, lanes []*lane, plan *backendPlan) (_ [][]provider.Write, waiting string) {
	m := settings.record.mark
	front := settings.front
	// The main service holds the record, so it stays even when its listeners have gone.
	if !slices.ContainsFunc(lanes, func(l *lane) bool { return l.service == v.name }) {
		idle := &lane{service: v.name, check: lanes[0].check, implied: lanes[0].implied}
		if c := v.checkOf(v.name); c != nil {
			idle.check, idle.implied = *fromCheck(c), isDefault(c.Description)
		}
		lanes = append(lanes, idle)
	}
	create, attach, detach := v.endpointWrites(m, front.network, plan)
	first := stage{kindChecks | kindAddresses, slices.Concat(create, v.checkWrites(m, lanes))}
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
	for _, l := range lanes {
		services = append(services, v.serviceWrite(l.service, settings, l)...)
	}
	firewalls := v.wantedFirewalls(m, front, spec.SourceRanges, lanes, v.tagsNow(plan, len(services)+len(attach)+len(detach) > 0))

	stale, fresh := planRules(lanes, v.rules, ruleLimit(front))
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
	spare := parts{
		services: keep(v.services, func(s *compute.BackendService) bool {
			return !slices.ContainsFunc(lanes, func(l *lane) bool { return l.service == s.Name })
		}),
		checks: keep(v.checks, func(c *compute.HealthCheck) bool {
			return !slices.ContainsFunc(lanes, func(l *lane) bool { return v.checkName(l.service) == c.Name })
		}),
		firewalls: keep(v.firewalls, func(f *compute.Firewall) bool {
			return !slices.ContainsFunc(firewalls, func(wanted *compute.Firewall) bool { return wanted.Name == f.Name })
		}),
		endpointGroups: v.spareEndpointGroups(plan),
	}
	// A rule cannot change, and two cannot have one port, so the stale ones go first.
	return v.finish(
		first,
		stage{kindServices | kindFirewalls, slices.Concat(services, v.firewallWrites(firewalls))},
		stage{kindMachines | kindServices, attach},
		v.removal(parts{rules: stale}),
		stage{kindRules, rules},
		stage{kindMachines | kindServices, detach},
		v.removal(spare),
	), ""
}

// serviceWrite creates or corrects one backend service. l is nil for a change of backends alone.
func (v *balancerView) serviceWrite(name string, s serviceSettings, l *lane) []provider.Write {
	r := v.regional(ofServices, name)
	have := v.service(name)
	body := &compute.BackendService{Description: encode(partNote{mark: s.record.mark}), ForceSendFields: []string{"Backends"}}
	if name == v.name {
		body.Description = encode(s.record)
	}
	for _, group := range s.groups {
		backend := &compute.Backend{Group: group.URL(), BalancingMode: "CONNECTION"}
		if have != nil {
			backend = cmp.Or(find(have.Backends, func(b *compute.Backend) bool { return gcp.Linked(b.Group) == group }), backend)
		}
		body.Backends = append(body.Backends, backend)
	}
	if l != nil {
		body.HealthChecks = []string{v.regional(ofChecks, v.checkName(name)).URL()}
		body.SessionAffinity = map[provider.SessionAffinity]string{provider.SessionAffinityNone: "NONE", provider.SessionAffinityClientIP: affinityClientIP}[s.affinity]
		if s.affinity == "" && v.main != nil {
			body.SessionAffinity = v.main.SessionAffinity
		}
		// One service carries TCP and UDP alike. An adopted one keeps its protocol while that will do.
		if have == nil || slices.ContainsFunc(l.ports, func(p port) bool { return have.Protocol != string(p.protocol) }) {
			body.Protocol = "UNSPECIFIED"
		}
	}
	if have == nil {
		body.Name = name
		body.LoadBalancingScheme = s.front.scheme
		if s.front.scheme == schemeInternal {
			body.Network = s.front.network.URL()
		}
		return []provider.Write{gcp.Write(v.api, "create "+describe(r), v.api.RegionBackendServices.Insert(v.project, v.region, body))}
	}
	if have.Description == body.Description && slices.Equal(groupsOf(have), s.groups) &&
		cmp.Or(body.SessionAffinity, have.SessionAffinity) == have.SessionAffinity && cmp.Or(body.Protocol, have.Protocol) == have.Protocol &&
		(l == nil || (len(have.HealthChecks) == 1 && gcp.Linked(have.HealthChecks[0]) == gcp.Linked(body.HealthChecks[0]))) {
		return nil
	}
	body.Fingerprint = have.Fingerprint
	return []provider.Write{gcp.Write(v.api, "update "+describe(r), v.api.RegionBackendServices.Patch(v.project, v.region, name, body))}
}
