package gke

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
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

// spec packs the settings, without their size.
func (s settings) spec() provider.NodeGroupSpec {
	spec := s.NodeGroupSpec
	spec.Size, spec.Extensions = nil, provider.Extend(s.gke)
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
	if p := pool.PlacementPolicy; p != nil && (p.Type == compact || p.TpuTopology != "" || p.PolicyName != "") {
		t.Placement = &provider.Placement{Compact: p.Type == compact, TPUTopology: p.TpuTopology, Policy: p.PolicyName}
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

// over returns what a pool that has the settings have and runs the given version
// should become. It differs from have exactly where the pool has drifted.
func (s settings) over(have settings, version string) settings {
	s.Zones = or(s.Zones, have.Zones)
	if s.Rollout.MaxSurge == nil {
		s.Rollout.MaxSurge = have.Rollout.MaxSurge
		s.Rollout.MaxUnavailable = have.Rollout.MaxUnavailable
	}
	s.Template, s.gke = templateOver(s.Template, have.Template), s.gke.over(have.gke)
	if slices.Compare(versionNumbers(version), versionNumbers(s.gke.Version)) >= 0 {
		s.gke.Version = ""
	}
	return s
}

func templateOver(t, have provider.Template) provider.Template {
	t.Image = cmp.Or(t.Image, have.Image)
	t.Spot = t.Spot || have.Spot
	t.DiskGB = cmp.Or(t.DiskGB, have.DiskGB)
	t.DiskType = cmp.Or(t.DiskType, have.DiskType)
	t.Accelerators = or(t.Accelerators, have.Accelerators)
	if t.Placement == nil || (have.Placement != nil && satisfies(*have.Placement, *t.Placement)) {
		t.Placement = have.Placement
	}
	if t.Reservation == nil || (t.Reservation.Affinity == provider.ReservationAny && have.Reservation == nil) {
		t.Reservation = have.Reservation
	}
	// The network is the cluster's, and GKE may spell the others out.
	t.Network = ""
	if t.Subnet == "" || sameName(t.Subnet, have.Subnet) {
		t.Subnet = have.Subnet
	}
	if len(t.AdditionalNetworks) == 0 || slices.EqualFunc(t.AdditionalNetworks, have.AdditionalNetworks, func(a, b provider.NetworkAttachment) bool {
		return sameName(a.Network, b.Network) && (a.Subnet == "" || sameName(a.Subnet, b.Subnet))
	}) {
		t.AdditionalNetworks = have.AdditionalNetworks
	}

	labels := maps.Clone(have.NodeLabels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return !platformKey.MatchString(key) })
	if len(labels) > 0 {
		maps.Copy(labels, t.NodeLabels)
		t.NodeLabels = labels
	}
	taints := slices.DeleteFunc(slices.Clone(have.Taints), func(kept provider.Taint) bool {
		return !platformKey.MatchString(kept.Key) || slices.ContainsFunc(t.Taints, func(given provider.Taint) bool { return given.Key == kept.Key })
	})
	t.Taints = append(taints, t.Taints...)
	slices.SortFunc(t.Taints, compareTaints)
	return t
}

// satisfies allows for what GKE may fill in. A slice is compact whatever its policy says.
func satisfies(have, want provider.Placement) bool {
	return cmp.Or(want.TPUTopology, have.TPUTopology) == have.TPUTopology && cmp.Or(want.Policy, have.Policy) == have.Policy &&
		(!want.Compact || have.Compact || have.TPUTopology != "")
}

// platformKey matches the domains in which GKE adds labels and taints to a pool.
// It adds new ones from time to time, so a list of keys would not last.
var platformKey = regexp.MustCompile(`(^|\.)(google\.com|gke\.io|nvidia\.com|kubernetes\.io)/`)

func (e NodeGroupExtension) over(have NodeGroupExtension) NodeGroupExtension {
	e.AutoRepair = cmp.Or(e.AutoRepair, have.AutoRepair)
	e.AutoUpgrade = cmp.Or(e.AutoUpgrade, have.AutoUpgrade)
	e.SecureBoot = cmp.Or(e.SecureBoot, have.SecureBoot)
	e.IntegrityMonitoring = cmp.Or(e.IntegrityMonitoring, have.IntegrityMonitoring)
	e.GPUDriver = cmp.Or(e.GPUDriver, have.GPUDriver)
	e.MaxRunDuration = cmp.Or(e.MaxRunDuration, have.MaxRunDuration)
	e.FlexStart = e.FlexStart || have.FlexStart
	e.QueuedProvisioning = e.QueuedProvisioning || have.QueuedProvisioning
	e.MaxPodsPerNode = cmp.Or(e.MaxPodsPerNode, have.MaxPodsPerNode)
	e.ServiceAccount, e.OAuthScopes = cmp.Or(e.ServiceAccount, have.ServiceAccount), scopesOver(e.OAuthScopes, have.OAuthScopes)
	e.BootDiskKMSKey = cmp.Or(e.BootDiskKMSKey, have.BootDiskKMSKey)
	e.ConfidentialStorage = e.ConfidentialStorage || have.ConfidentialStorage
	e.SecondaryBootDisks = or(e.SecondaryBootDisks, have.SecondaryBootDisks)
	if e.Tags == nil {
		e.Tags = have.Tags
	}
	a := *cmp.Or(e.Autoscaling, have.Autoscaling)
	if a.Enabled {
		a.LocationPolicy = cmp.Or(a.LocationPolicy, have.Autoscaling.LocationPolicy)
	}
	e.Autoscaling = &a
	return e
}

// addedScope matches the scopes that GKE adds to those given, for its logs and metrics.
var addedScope = regexp.MustCompile(`/auth/(logging\.write|monitoring|monitoring\.write)$`)

func scopesOver(scopes, have []string) []string {
	if len(scopes) == 0 {
		return have
	}
	added := slices.DeleteFunc(slices.Clone(have), func(scope string) bool { return !addedScope.MatchString(scope) })
	return sorted(append(added, scopes...))
}

var digits = regexp.MustCompile(`\d+`)

// versionNumbers turns "1.34.9-gke.113" into 1, 34, 9, 113.
func versionNumbers(version string) (numbers []int) {
	for _, text := range digits.FindAllString(version, -1) {
		n, _ := strconv.Atoi(text) // On overflow it is the greatest int, which sorts rightly.
		numbers = append(numbers, n)
	}
	return numbers
}

func compareTaints(a, b provider.Taint) int {
	return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Effect, b.Effect))
}

func sameName(a, b string) bool { return gcp.LastSegment(a) == gcp.LastSegment(b) }

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func or[T any](list, otherwise []T) []T {
	if len(list) == 0 {
		return otherwise
	}
	return list
}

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
