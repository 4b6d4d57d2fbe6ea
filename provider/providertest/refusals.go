package providertest

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func refusalCases() []testCase {
	return []testCase{
		{name: "a field that is not declared is unsupported", run: undeclaredFieldsAreUnsupported},
		{name: "a bad template is invalid", real: true, run: badTemplatesAreInvalid},
		{name: "a bad group is invalid", real: true, run: badGroupsAreInvalid},
		{name: "a bad instance is invalid", run: badInstancesAreInvalid},
		{name: "a bad load balancer is invalid", real: true, run: badBalancersAreInvalid},
		{name: "a declared field is kept", run: declaredFieldsAreKept},
		{name: "replacing an instance needs leave", run: func(w *world) {
			w.needInstances()
			next := w.instanceSpec()
			next.Template = w.NextTemplate
			replacingNeedsLeave(w, w.aboutInstance(w.instanceSpec()), w.aboutInstance(next))
		}},
		{name: "replacing an address needs leave", run: func(w *world) {
			w.needBalancers(provider.FieldInternal)
			w.need(!w.LoadBalancer.Internal, "a Cloud.LoadBalancer that is not internal")
			next := w.balancerSpec(80)
			next.Internal = true
			replacingNeedsLeave(w, w.aboutBalancer(w.balancerSpec(80)), w.aboutBalancer(next))
		}},
		{name: "replacing a group needs leave", run: func(w *world) {
			w.needGroups(provider.FieldSpot)
			next := w.groupSpec(1)
			next.Template.Spot = true
			w.ensureGroup(w.groupSpec(1))
			w.need(errorOf(w.NodeGroups.Plan(w.ctx, next)) != nil, "a field that cannot roll")
			replacingNeedsLeave(w, w.aboutGroup(w.groupSpec(1)), w.aboutGroup(next))
		}},
	}
}

// requireRefused checks that Plan and Ensure refuse a spec, name the field and write nothing.
func (w *world) requireRefused(s subject, code provider.Code, field string) {
	w.t.Helper()
	w.readOnly(w.process, "a spec with a wrong "+field, func() {
		for _, err := range []error{errorOf(s.plan(w.process)), errorOf(s.ensure(w.process))} {
			if assert.ErrorIs(w.t, err, code, field) {
				assert.Contains(w.t, provider.AsError(err).Field, field, "the field of %v", err)
			}
		}
	})
}

// withTemplate calls f with a subject of each kind that has a template, once changed.
func (w *world) withTemplate(change func(*provider.Template), f func(subject)) {
	if w.caps.Instances != nil {
		spec := w.instanceSpec()
		change(&spec.Template)
		f(w.aboutInstance(spec))
	}
	if w.caps.NodeGroups != nil {
		spec := w.groupSpec(1)
		change(&spec.Template)
		f(w.aboutGroup(spec))
	}
}

// templateFields sets each optional field to a value that is valid in itself.
func templateFields() map[provider.Field]func(*provider.Template) {
	type template = provider.Template
	return map[provider.Field]func(*template){
		provider.FieldImage: func(t *template) { t.Image = "no-such-image" },
		provider.FieldNetwork: func(t *template) {
			t.Network = "no-such-network"
			t.Subnet = ""
		},
		provider.FieldSubnet:       func(t *template) { t.Subnet = "no-such-subnet" },
		provider.FieldLabels:       func(t *template) { t.Labels = map[string]string{"tier": "web"} },
		provider.FieldUserData:     func(t *template) { t.UserData = "#cloud-config\n" },
		provider.FieldDiskGB:       func(t *template) { t.DiskGB = 120 },
		provider.FieldDisks:        func(t *template) { t.Disks = []provider.Disk{{SizeGB: 10}} },
		provider.FieldDiskType:     func(t *template) { t.DiskType = "fast" },
		provider.FieldPublicIP:     func(t *template) { t.PublicIP = true },
		provider.FieldSpot:         func(t *template) { t.Spot = true },
		provider.FieldAccelerators: func(t *template) { t.Accelerators = []provider.Accelerator{{Type: "gpu", Count: 1}} },
		provider.FieldReservation:  func(t *template) { t.Reservation = &provider.Reservation{Name: "held"} },
		provider.FieldPlacement:    func(t *template) { t.Placement = &provider.Placement{Compact: true} },
		provider.FieldNodeLabels:   func(t *template) { t.NodeLabels = map[string]string{"example.com/role": "web"} },
		provider.FieldTaints: func(t *template) {
			t.Taints = []provider.Taint{{Key: "dedicated", Value: "web", Effect: provider.TaintNoSchedule}}
		},
		provider.FieldAdditionalNetworks: func(t *template) {
			t.AdditionalNetworks = []provider.NetworkAttachment{{Network: "second"}}
		},
	}
}

func undeclaredFieldsAreUnsupported(w *world) {
	for field, set := range templateFields() {
		w.withTemplate(set, func(s subject) {
			if !s.support.Has(field) {
				w.requireRefused(s, provider.ErrUnsupported, string(field))
			}
		})
	}
	for field, rollout := range map[provider.Field]provider.Rollout{
		provider.FieldMaxSurge:         {MaxSurge: new(2)},
		provider.FieldMaxUnavailable:   {MaxUnavailable: 1},
		provider.FieldManualRollout:    {Manual: true},
		provider.FieldProgressDeadline: {ProgressDeadline: provider.Duration(time.Hour)},
	} {
		if w.caps.NodeGroups != nil && !w.caps.NodeGroups.Has(field) {
			spec := w.groupSpec(1)
			spec.Rollout = rollout
			w.requireRefused(w.aboutGroup(spec), provider.ErrUnsupported, string(field))
		}
	}
	if w.caps.LoadBalancers == nil {
		require.ErrorIs(w.t, errorOf(w.LoadBalancers.Ensure(w.ctx, w.balancerSpec(80))), provider.ErrUnsupported)
		return
	}
	type balancer = provider.LoadBalancerSpec
	has := w.caps.LoadBalancers.Has
	for _, c := range []struct {
		declared bool
		field    string
		set      func(*balancer)
	}{
		{has(provider.FieldDescription), "description", func(s *balancer) { s.Description = "front" }},
		{has(provider.FieldInternal), "internal", func(s *balancer) { s.Internal = true }},
		{has(provider.FieldAddress), "address", func(s *balancer) { s.Address = "192.0.2.1" }},
		{has(provider.FieldIPFamily), "ipFamily", func(s *balancer) { s.IPFamily = provider.IPv6 }},
		{has(provider.FieldSessionAffinity), "sessionAffinity", func(s *balancer) { s.SessionAffinity = provider.SessionAffinityClientIP }},
		{has(provider.FieldSourceRanges), "sourceRanges", func(s *balancer) { s.SourceRanges = []string{"192.0.2.0/24"} }},
		{has(provider.FieldHealthCheck), "healthCheck", func(s *balancer) { s.Listeners[0].HealthCheck = &provider.HealthCheck{} }},
		{has(provider.FieldOpenFirewall), "openFirewall", func(s *balancer) { s.OpenFirewall = true }},
		{has(provider.FieldWarmUp), "warmUp", func(s *balancer) { s.WarmUp = provider.Duration(time.Second) }},
		{has(provider.FieldDrain), "drain", func(s *balancer) { s.Drain = provider.Duration(time.Second) }},
		{has(provider.FieldProxyProtocol), "proxyProtocol", func(s *balancer) { s.Listeners[0].ProxyProtocol = provider.ProxyProtocolV2 }},
		{has(provider.FieldIdleTimeout), "idleTimeout", func(s *balancer) { s.Listeners[0].IdleTimeout = provider.Duration(time.Hour) }},
		{w.caps.PortMapping, "backendPort", func(s *balancer) { s.Listeners[0].BackendPort = 8080 }},
		{w.caps.MixedProtocols, "listeners", func(s *balancer) { s.Listeners[1].Protocol = provider.UDP }},
	} {
		if !c.declared {
			spec := w.balancerSpec(80, 443)
			c.set(&spec)
			w.requireRefused(w.aboutBalancer(spec), provider.ErrUnsupported, c.field)
		}
	}
}

func badTemplatesAreInvalid(w *world) {
	for _, name := range []string{"", "no-such-type"} {
		w.withTemplate(func(t *provider.Template) { t.MachineType = name }, func(s subject) {
			w.requireRefused(s, provider.ErrInvalid, "template.machineType")
		})
	}
	// Not the image, which some clouds look for only when the machine boots.
	w.withTemplate(templateFields()[provider.FieldNetwork], func(s subject) {
		if s.support.Has(provider.FieldNetwork) {
			w.requireRefused(s, provider.ErrInvalid, string(provider.FieldNetwork))
		}
	})
}

// unknownSetting is what every provider must refuse under its own name, even one with no settings.
func unknownSetting(providerName string) provider.Extensions {
	return provider.Extensions{providerName: json.RawMessage(`{"noSuchSetting":true}`)}
}

func badInstancesAreInvalid(w *world) {
	w.needInstances()
	spec := w.instanceSpec()
	spec.Extensions = unknownSetting(w.caps.Name)
	w.requireRefused(w.aboutInstance(spec), provider.ErrInvalid, "extensions")
	if w.caps.Instances.Has(provider.FieldZone) {
		spec := w.instanceSpec()
		spec.Zone = "no-such-zone"
		w.requireRefused(w.aboutInstance(spec), provider.ErrInvalid, "zone")
	}
}

func badGroupsAreInvalid(w *world) {
	w.needGroups()
	type group = provider.NodeGroupSpec
	has := w.caps.NodeGroups.Has
	for _, c := range []struct {
		applies bool
		field   string
		set     func(*group)
	}{
		{true, "name", func(s *group) { s.Name = "" }},
		{true, "name", func(s *group) { s.Name = "two\nlines" }},
		{w.caps.NodeGroups.Names.MaxLength > 0, "name", func(s *group) { s.Name = strings.Repeat("a", w.caps.NodeGroups.Names.MaxLength+1) }},
		{true, "size", func(s *group) { s.Size = new(-1) }},
		{has(provider.FieldBounds), "bounds", func(s *group) {
			s.Size = nil
			s.Bounds = &provider.Bounds{Min: 2, Max: 1}
		}},
		{has(provider.FieldZones), "zones", func(s *group) { s.Zones = []string{"no-such-zone"} }},
		{true, "extensions", func(s *group) { s.Extensions = unknownSetting(w.caps.Name) }},
	} {
		if c.applies {
			spec := w.groupSpec(1)
			c.set(&spec)
			w.requireRefused(w.aboutGroup(spec), provider.ErrInvalid, c.field)
		}
	}

	spec := w.groupSpec(1)
	spec.Extensions = unknownSetting("another-cloud")
	require.NoError(w.t, errorOf(w.NodeGroups.Plan(w.ctx, spec)), "another provider's extension is skipped")
}

func badBalancersAreInvalid(w *world) {
	w.needBalancers()
	for _, ports := range [][]int{nil, {0}, {70000}, {80, 80}} {
		w.requireRefused(w.aboutBalancer(w.balancerSpec(ports...)), provider.ErrInvalid, "listeners")
	}
	extended := w.balancerSpec(80)
	extended.Extensions = unknownSetting(w.caps.Name)
	w.requireRefused(w.aboutBalancer(extended), provider.ErrInvalid, "extensions")
	if w.caps.LoadBalancers.Has(provider.FieldLoadBalancerNetwork) {
		spec := w.balancerSpec(80)
		spec.Network = "no-such-network"
		spec.Subnet = ""
		w.requireRefused(w.aboutBalancer(spec), provider.ErrInvalid, "network")
	}
	if w.followsGroups() {
		w.readOnly(w.process, "a spec that names a missing group", func() {
			require.ErrorIs(w.t, errorOf(w.LoadBalancers.Ensure(w.ctx, w.frontSpec(80))), provider.ErrInvalid)
		})
	}
}

// declaredFieldsAreKept uses the fields whose values need nothing of the cloud's.
func declaredFieldsAreKept(w *world) {
	w.needGroups()
	spec := w.groupSpec(1)
	for _, field := range []provider.Field{
		provider.FieldLabels, provider.FieldUserData, provider.FieldDiskGB, provider.FieldPublicIP,
		provider.FieldSpot, provider.FieldNodeLabels, provider.FieldTaints,
	} {
		if w.caps.NodeGroups.Has(field) {
			templateFields()[field](&spec.Template)
		}
	}
	g := w.ensureGroup(spec)
	observed := g.Spec
	observed.Size = spec.Size
	observed.Template.UserData = spec.Template.UserData
	for _, c := range provider.Diff(spec, observed) {
		assert.Empty(w.t, c.From, "%s reads back as %q", c.Field, c.To)
	}
	machine := must(w.Instances.Get(w.ctx, g.Status.Members[0].ProviderID))(w)
	for key, value := range spec.Template.Labels {
		assert.Equal(w.t, value, machine.Status.Labels[key], "the member's label %q", key)
	}
	p := w.start()
	w.readOnly(p, "Ensure with nothing to change", func() {
		must(p.NodeGroups.Ensure(w.ctx, spec))(w)
		must(p.NodeGroups.Ensure(w.ctx, g.Spec))(w)
	})
}

func replacingNeedsLeave(w *world, first, next subject) {
	before := must(first.ensure(w.process))(w)
	w.readOnly(w.process, "a replacement without leave", func() {
		require.ErrorIs(w.t, errorOf(next.ensure(w.process)), provider.ErrNeedsReplace)
		change, err := next.plan(w.process)
		require.ErrorIs(w.t, err, provider.ErrNeedsReplace)
		require.Equal(w.t, provider.ActionReplace, change.Action)
		require.NotEmpty(w.t, change.Fields)
	})
	after := must(next.ensure(w.process, provider.AllowReplace()))(w)
	require.Equal(w.t, provider.StateRunning, after.state)
	require.NotEqual(w.t, before.version, after.version)
	require.Equal(w.t, []sighting{after}, must(next.list(w.process))(w))
	w.readOnly(w.process, "Ensure after the replacement", func() { must(next.ensure(w.process))(w) })
}
