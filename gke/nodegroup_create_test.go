package gke_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func slice(topology string) provider.Template {
	return provider.Template{MachineType: "ct5p-hightpu-4t", Placement: &provider.Placement{TPUTopology: topology}}
}

// TestCreateRequest also pins the labels in which marks and bounds are stored.
func TestCreateRequest(t *testing.T) {
	const marks = `"labels": {"muster-owner": "test"}, "resourceLabels": {"muster-owner": "test", "muster-group": "web"}`
	for name, c := range map[string]struct {
		spec provider.NodeGroupSpec
		want string
	}{
		"nothing but a type": {
			provider.NodeGroupSpec{Template: provider.Template{MachineType: "e2-small"}},
			`{"name": "web", "locations": ["us-central1-a", "us-central1-b", "us-central1-c"], "config": {"machineType": "e2-small", ` + marks + `}}`,
		},
		"a TPU slice with every setting": {
			provider.NodeGroupSpec{
				Zones: []string{zoneB}, Size: new(4), Bounds: &provider.Bounds{Max: 4},
				Rollout: provider.Rollout{MaxSurge: new(1), ProgressDeadline: provider.Duration(time.Hour)},
				Template: provider.Template{
					MachineType: "ct5p-hightpu-4t", Image: "cos_containerd", Network: "default", Subnet: "default",
					DiskGB: 200, DiskType: "pd-ssd", Spot: true,
					Labels: map[string]string{"team": "ml"}, NodeLabels: map[string]string{"example.com/job": "Train"},
					Taints:             []provider.Taint{{Key: "cloud.google.com/gke-spot", Value: "true", Effect: provider.TaintNoSchedule}},
					Reservation:        &provider.Reservation{Name: "projects/other/reservations/big"},
					Placement:          &provider.Placement{TPUTopology: "2x2x4"},
					AdditionalNetworks: []provider.NetworkAttachment{{Network: "extra", Subnet: "extra-subnet"}},
				},
				Extensions: provider.Extend(gke.NodeGroupExtension{
					Version: "1.34", AutoUpgrade: new(false), Tags: []string{"tpu", "ml"}, MaxPodsPerNode: 15,
					ServiceAccount: "nodes@example.com", OAuthScopes: []string{"https://www.googleapis.com/auth/cloud-platform"},
					SecureBoot: new(true), BootDiskKMSKey: "projects/p/locations/l/keyRings/r/cryptoKeys/k", ConfidentialStorage: true,
					SecondaryBootDisks: []gke.SecondaryBootDisk{{Image: "projects/p/global/images/cache", ContainerImageCache: true}},
				}),
			},
			`{"name": "web", "initialNodeCount": 4, "locations": ["us-central1-b"], "version": "1.34",
			"management": {"autoRepair": true, "autoUpgrade": false}, "maxPodsConstraint": {"maxPodsPerNode": "15"},
			"upgradeSettings": {"strategy": "SURGE", "maxSurge": 1, "maxUnavailable": 0},
			"placementPolicy": {"type": "COMPACT", "tpuTopology": "2x2x4"},
			"networkConfig": {"subnetwork": "default", "additionalNodeNetworkConfigs": [{"network": "extra", "subnetwork": "extra-subnet"}]},
			"config": {"machineType": "ct5p-hightpu-4t", "imageType": "COS_CONTAINERD", "diskSizeGb": 200, "diskType": "pd-ssd", "spot": true,
				"labels": {"example.com/job": "Train", "muster-owner": "test", "muster-bounds": "0-4", "muster-deadline": "1h0m0s"},
				"resourceLabels": {"team": "ml", "muster-owner": "test", "muster-group": "web"},
				"taints": [{"key": "cloud.google.com/gke-spot", "value": "true", "effect": "NO_SCHEDULE"}], "tags": ["ml", "tpu"],
				"reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION",
					"key": "compute.googleapis.com/reservation-name", "values": ["projects/other/reservations/big"]},
				"serviceAccount": "nodes@example.com", "oauthScopes": ["https://www.googleapis.com/auth/cloud-platform"],
				"shieldedInstanceConfig": {"enableSecureBoot": true, "enableIntegrityMonitoring": true},
				"bootDiskKmsKey": "projects/p/locations/l/keyRings/r/cryptoKeys/k", "enableConfidentialStorage": true,
				"secondaryBootDisks": [{"diskImage": "projects/p/global/images/cache", "mode": "CONTAINER_IMAGE_CACHE"}]}}`,
		},
		"a slice is as large as its topology": {
			provider.NodeGroupSpec{Zones: []string{zoneA}, Template: provider.Template{
				MachineType: "tpu7x-standard-4t", Placement: &provider.Placement{TPUTopology: "2x2x2", Policy: "workload"},
			}},
			`{"name": "web", "initialNodeCount": 2, "locations": ["us-central1-a"], "placementPolicy": {"tpuTopology": "2x2x2", "policyName": "workload"},
			"config": {"machineType": "tpu7x-standard-4t", ` + marks + `}}`,
		},
		"queued flex-start GPUs": {
			provider.NodeGroupSpec{
				Zones: []string{zoneA},
				Template: provider.Template{
					MachineType: "n1-standard-4", Accelerators: []provider.Accelerator{{Type: "nvidia-tesla-t4", Count: 2}},
					Reservation: &provider.Reservation{Affinity: provider.ReservationNone},
				},
				Extensions: provider.Extend(gke.NodeGroupExtension{
					FlexStart: true, QueuedProvisioning: true, MaxRunDuration: provider.Duration(time.Hour), GPUDriver: gke.GPUDriverLatest,
					AutoRepair: new(false), Autoscaling: &gke.Autoscaling{Enabled: true, Max: 8, LocationPolicy: gke.LocationAny},
				}),
			},
			`{"name": "web", "locations": ["us-central1-a"], "queuedProvisioning": {"enabled": true}, "management": {"autoRepair": false, "autoUpgrade": true},
			"autoscaling": {"enabled": true, "totalMaxNodeCount": 8, "locationPolicy": "ANY"},
			"config": {"machineType": "n1-standard-4", "flexStart": true, "maxRunDuration": "3600s", ` + marks + `,
				"reservationAffinity": {"consumeReservationType": "NO_RESERVATION"},
				"accelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": "2", "gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"}}]}}`,
		},
		"an autoscaled pool starts at its minimum": {
			provider.NodeGroupSpec{
				Zones: []string{zoneA, zoneB}, Template: provider.Template{MachineType: "e2-small"},
				Extensions: provider.Extend(gke.NodeGroupExtension{Autoscaling: &gke.Autoscaling{Enabled: true, Min: 3, Max: 8}}),
			},
			`{"name": "web", "initialNodeCount": 2, "locations": ["us-central1-a", "us-central1-b"], "config": {"machineType": "e2-small", ` + marks + `},
			"autoscaling": {"enabled": true, "totalMinNodeCount": 3, "totalMaxNodeCount": 8}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				c.spec.Name = "web"
				l.ensure(c.spec)
				assert.JSONEq(t, `{"nodePool": `+c.want+`}`, l.body("create"))
				l.requireSettled(c.spec)

				// A rollback makes a pool again from what it observed.
				before := l.get()
				require.NoError(t, l.groups.Delete(t.Context(), "web"))
				assert.Empty(t, l.Inventory())
				assert.Equal(t, before.Version, l.ensure(before.Spec).Version)
			})
		})
	}
}

// body returns that of the one request made to a method on pools.
func (l *lab) body(method string) string {
	l.t.Helper()
	var bodies []string
	for _, r := range l.requests() {
		if r.Method == poolMethods+method {
			bodies = append(bodies, string(r.Body))
		}
	}
	require.Len(l.t, bodies, 1)
	return bodies[0]
}

func TestBadSpecsAreRefusedBeforeAnyWrite(t *testing.T) {
	type spec = provider.NodeGroupSpec
	with := func(e gke.NodeGroupExtension) func(*spec) { return func(s *spec) { s.Extensions = provider.Extend(e) } }
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		for _, c := range []struct {
			field string
			spoil func(*spec)
		}{
			{"size", func(s *spec) { s.Size = new(1001) }},
			{"size", func(s *spec) { s.Template = slice("2x2x2") }},
			{"bounds.min", func(s *spec) { s.Size, s.Zones, s.Bounds = nil, nil, &provider.Bounds{Min: 1, Max: 9} }},
			{"zones", func(s *spec) { s.Template, s.Zones = slice("2x2x1"), nil }},
			{"zones", func(s *spec) { s.Zones = []string{gketest.Region + "-z"} }},
			{"zones[0]", func(s *spec) { s.Zones = []string{"us-east1-b"} }},
			{"template.machineType", func(s *spec) { s.Template.MachineType = "huge" }},
			{"template.machineType", func(s *spec) { s.Template.MachineType = ".." }},
			{"template.network", func(s *spec) { s.Template.Network = "private" }},
			{"template.labels", func(s *spec) { s.Template.Labels = map[string]string{"goog-gke-node": ""} }},
			{"template.nodeLabels", func(s *spec) { s.Template.NodeLabels = map[string]string{"muster-owner": "other"} }},
			{"template.nodeLabels", func(s *spec) { s.Template.NodeLabels = longLabels(13) }},
			{"template.taints[0].key", func(s *spec) {
				s.Template.Taints = []provider.Taint{{Key: "sandbox.gke.io/runtime", Effect: provider.TaintNoExecute}}
			}},
			{"template.placement.tpuTopology", func(s *spec) { s.Template = slice("1x3") }},
			{"template.placement.tpuTopology", func(s *spec) { s.Template.Placement = slice("2x2").Placement }},
			{"extensions.gke", func(s *spec) { s.Extensions = provider.Extensions{"gke": json.RawMessage(`{"autoupgrade": false}`)} }},
			{"extensions.gke.version", with(gke.NodeGroupExtension{Version: "v1.34"})},
			{"extensions.gke.autoscaling", with(gke.NodeGroupExtension{Autoscaling: &gke.Autoscaling{Enabled: true, Min: 2, Max: 1}})},
			{"extensions.gke.autoscaling", with(gke.NodeGroupExtension{FlexStart: true})},
			{"extensions.gke.autoscaling.locationPolicy", with(gke.NodeGroupExtension{Autoscaling: &gke.Autoscaling{Enabled: true, Max: 1, LocationPolicy: "near"}})},
			{"extensions.gke.gpuDriver", with(gke.NodeGroupExtension{GPUDriver: "newest"})},
			{"extensions.gke.gpuDriver", with(gke.NodeGroupExtension{GPUDriver: gke.GPUDriverLatest})},
			{"extensions.gke.maxRunDuration", with(gke.NodeGroupExtension{MaxRunDuration: 1})},
			{"extensions.gke.maxPodsPerNode", with(gke.NodeGroupExtension{MaxPodsPerNode: -1})},
			{"extensions.gke.tags", with(gke.NodeGroupExtension{Tags: []string{"Web"}})},
			{"extensions.gke.secondaryBootDisks", with(gke.NodeGroupExtension{SecondaryBootDisks: []gke.SecondaryBootDisk{{}}})},
		} {
			s := web(1, zoneA)
			c.spoil(&s)
			_, err := l.groups.Ensure(t.Context(), s)
			requireInvalid(t, err, c.field)
		}
		assert.Empty(t, l.writes())
	})
}

// longLabels returns n labels of 64 characters each.
func longLabels(n int) map[string]string {
	labels := map[string]string{}
	for i := range n {
		labels[string(rune('a'+i))] = strings.Repeat("x", 63)
	}
	return labels
}

func TestTheLongestRecordFitsBesideTheLongestLabels(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.options.Owner = strings.Repeat("o", 40)
		l.restart()
		spec := web(0)
		spec.Bounds, spec.Rollout.ProgressDeadline = &provider.Bounds{Max: 1 << 30}, 1<<62-1
		spec.Template.NodeLabels = longLabels(12)
		spec.Template.NodeLabels["z"] = strings.Repeat("x", 31)
		l.ensure(spec, provider.InSet(strings.Repeat("s", 40)))
		spec.Size, spec.Zones = nil, []string{zoneA}
		l.ensure(spec)
	})
}

func TestBeforeCreate(t *testing.T) {
	refusal := errors.New("not today")
	for name, c := range map[string]struct {
		edit    func(*container.NodePool)
		err     error
		message string
	}{
		"sets another field": {edit: func(p *container.NodePool) { p.Config.SandboxConfig = &container.SandboxConfig{Type: "GVISOR"} }},
		"asks for spot": {edit: func(p *container.NodePool) {
			p.Config.Spot = true
			p.Config.SandboxConfig = &container.SandboxConfig{Type: "GVISOR"}
		}},
		"fails":                {edit: func(*container.NodePool) {}, err: refusal, message: "not today"},
		"renames the pool":     {edit: func(p *container.NodePool) { p.Name = "other" }, message: "changed name"},
		"changes the type":     {edit: func(p *container.NodePool) { p.Config.MachineType = "e2-micro" }, message: "template.machineType"},
		"changes the count":    {edit: func(p *container.NodePool) { p.InitialNodeCount = 2 }, message: "changed size"},
		"adds a label":         {edit: func(p *container.NodePool) { p.Config.Labels["a"] = "b" }, message: "template.nodeLabels.a"},
		"drops the marks":      {edit: func(p *container.NodePool) { p.Config.ResourceLabels = nil }, message: "ownership marks"},
		"drops all the config": {edit: func(p *container.NodePool) { p.Config = nil }, message: "template.machineType"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				l.config.BeforeCreate = func(spec provider.NodeGroupSpec, p *container.NodePool) error {
					assert.Equal(t, "web", spec.Name)
					c.edit(p)
					return c.err
				}
				l.restart()
				_, err := l.groups.Ensure(t.Context(), web(3))
				if c.message == "" {
					require.NoError(t, err)
					assert.Equal(t, "GVISOR", l.pool().Config.SandboxConfig.Type)
					l.requireSettled(web(3))
					return
				}
				requireInvalid(t, err, "BeforeCreate")
				assert.ErrorContains(t, err, c.message)
				assert.Equal(t, c.err != nil, errors.Is(err, refusal))
				assert.Empty(t, l.writes())
			})
		})
	}
}
