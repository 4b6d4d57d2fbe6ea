package gke

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

const (
	// googleLabelPrefix begins the resource labels that Google adds, and gkeLabelPrefix those that GKE does.
	googleLabelPrefix = "goog-"
	gkeLabelPrefix    = "goog-gke"
	// sandboxKey is a label and a taint that GKE shows, and refuses to be sent.
	sandboxKey          = "sandbox.gke.io/runtime"
	reservationKey      = "compute.googleapis.com/reservation-name"
	compact             = "COMPACT"
	surgeStrategy       = "SURGE"
	containerImageCache = "CONTAINER_IMAGE_CACHE"
)

// GKE's spellings.
var (
	taintEffects = map[provider.TaintEffect]string{
		provider.TaintNoSchedule: "NO_SCHEDULE", provider.TaintPreferNoSchedule: "PREFER_NO_SCHEDULE", provider.TaintNoExecute: "NO_EXECUTE",
	}
	affinities = map[provider.ReservationAffinity]string{
		provider.ReservationAny: "ANY_RESERVATION", provider.ReservationNone: "NO_RESERVATION", provider.ReservationSpecific: "SPECIFIC_RESERVATION",
	}
)

func keyOf[K comparable](spellings map[K]string, spelling string) (key K, ok bool) {
	for key, s := range spellings {
		if s == spelling {
			return key, true
		}
	}
	return key, false
}

// settings is a spec with its extension decoded.
type settings struct {
	provider.NodeGroupSpec
	gke NodeGroupExtension
}

// spec returns the settings as a portable spec, without their size.
func (s settings) spec() provider.NodeGroupSpec {
	spec := s.NodeGroupSpec
	spec.Size = nil
	spec.Extensions = provider.Extend(s.gke)
	return spec
}

func (s settings) autoscaled() bool { return s.gke.Autoscaling != nil && s.gke.Autoscaling.Enabled }

// settingsOf reads a pool. It leaves out the version, which GKE raises by itself.
func settingsOf(pool *container.NodePool) settings {
	config := cmp.Or(pool.Config, &container.NodeConfig{})
	r := recordOf(config)
	s := settings{gke: extensionOf(pool, config), NodeGroupSpec: provider.NodeGroupSpec{
		Name: pool.Name, Bounds: r.bounds, Zones: sorted(pool.Locations),
		Rollout: provider.Rollout{ProgressDeadline: r.deadline}, Template: templateOf(pool, config),
	}}
	if u := pool.UpgradeSettings; u != nil && cmp.Or(u.Strategy, surgeStrategy) == surgeStrategy && u.MaxSurge+u.MaxUnavailable > 0 {
		s.Rollout.MaxSurge = new(int(u.MaxSurge))
		s.Rollout.MaxUnavailable = int(u.MaxUnavailable)
	}
	return s
}

func templateOf(pool *container.NodePool, config *container.NodeConfig) provider.Template {
	t := provider.Template{
		MachineType: config.MachineType, Image: config.ImageType, DiskGB: int(config.DiskSizeGb), DiskType: config.DiskType, Spot: config.Spot,
		Labels:     without(config.ResourceLabels, reservedPrefix, googleLabelPrefix),
		NodeLabels: without(config.Labels, reservedPrefix, sandboxKey),
	}
	for _, taint := range config.Taints {
		if effect, ok := keyOf(taintEffects, taint.Effect); ok && taint.Key != sandboxKey {
			t.Taints = append(t.Taints, provider.Taint{Key: taint.Key, Value: taint.Value, Effect: effect})
		}
	}
	slices.SortFunc(t.Taints, compareTaints)
	for _, a := range config.Accelerators {
		t.Accelerators = append(t.Accelerators, provider.Accelerator{Type: a.AcceleratorType, Count: int(a.AcceleratorCount)})
	}
	if r := config.ReservationAffinity; r != nil {
		if affinity, ok := keyOf(affinities, r.ConsumeReservationType); ok {
			t.Reservation = &provider.Reservation{Affinity: affinity, Name: cmp.Or(r.Values...)}
		}
	}
	if p := pool.PlacementPolicy; p != nil {
		placement := provider.Placement{Compact: p.Type == compact, TPUTopology: p.TpuTopology, Policy: p.PolicyName}
		if placement != (provider.Placement{}) {
			t.Placement = &placement
		}
	}
	if n := pool.NetworkConfig; n != nil {
		t.Subnet = gcp.LastSegment(n.Subnetwork)
		for _, extra := range n.AdditionalNodeNetworkConfigs {
			t.AdditionalNetworks = append(t.AdditionalNetworks, provider.NetworkAttachment{Network: extra.Network, Subnet: extra.Subnetwork})
		}
	}
	return t
}

func extensionOf(pool *container.NodePool, config *container.NodeConfig) NodeGroupExtension {
	management := cmp.Or(pool.Management, &container.NodeManagement{})
	shielded := cmp.Or(config.ShieldedInstanceConfig, &container.ShieldedInstanceConfig{})
	e := NodeGroupExtension{
		AutoRepair: new(management.AutoRepair), AutoUpgrade: new(management.AutoUpgrade), Autoscaling: &Autoscaling{},
		SecureBoot: new(shielded.EnableSecureBoot), IntegrityMonitoring: new(shielded.EnableIntegrityMonitoring),
		Tags: append([]string{}, sorted(config.Tags)...), ServiceAccount: config.ServiceAccount, OAuthScopes: sorted(config.OauthScopes),
		BootDiskKMSKey: config.BootDiskKmsKey, ConfidentialStorage: config.EnableConfidentialStorage,
		FlexStart: config.FlexStart, QueuedProvisioning: pool.QueuedProvisioning != nil && pool.QueuedProvisioning.Enabled,
	}
	if a := pool.Autoscaling; a != nil && a.Enabled {
		zones := int64(len(pool.Locations))
		e.Autoscaling = &Autoscaling{
			Enabled: true, LocationPolicy: LocationPolicy(strings.TrimPrefix(a.LocationPolicy, "LOCATION_POLICY_UNSPECIFIED")),
			Min: int(a.TotalMinNodeCount + a.MinNodeCount*zones), Max: int(a.TotalMaxNodeCount + a.MaxNodeCount*zones),
		}
	}
	if pool.MaxPodsConstraint != nil {
		e.MaxPodsPerNode = int(pool.MaxPodsConstraint.MaxPodsPerNode)
	}
	if d, err := time.ParseDuration(config.MaxRunDuration); err == nil {
		e.MaxRunDuration = provider.Duration(d.Truncate(time.Second))
	}
	for _, a := range config.Accelerators {
		if d := a.GpuDriverInstallationConfig; d != nil && slices.Contains(gpuDrivers, GPUDriver(d.GpuDriverVersion)) {
			e.GPUDriver = GPUDriver(d.GpuDriverVersion)
		}
	}
	for _, d := range config.SecondaryBootDisks {
		e.SecondaryBootDisks = append(e.SecondaryBootDisks, SecondaryBootDisk{Image: d.DiskImage, ContainerImageCache: d.Mode == containerImageCache})
	}
	return e
}

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// without returns the labels whose keys have none of the prefixes, or nil.
func without(labels map[string]string, prefixes ...string) map[string]string {
	labels = maps.Clone(labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	if len(labels) == 0 {
		return nil
	}
	return labels
}
