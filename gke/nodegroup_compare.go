package gke

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// overlay returns what a pool that has the settings have and runs the given version
// should become. It differs from have exactly where the pool has drifted.
func (s settings) overlay(have settings, version string) settings {
	s.Zones = orIfEmpty(s.Zones, have.Zones)
	if s.Rollout.MaxSurge == nil {
		s.Rollout.MaxSurge = have.Rollout.MaxSurge
		s.Rollout.MaxUnavailable = have.Rollout.MaxUnavailable
	}
	s.Template = overlayTemplate(have.Template, s.Template)
	s.gke = s.gke.overlay(have.gke)
	if slices.Compare(versionNumbers(version), versionNumbers(s.gke.Version)) >= 0 {
		s.gke.Version = ""
	}
	return s
}

// wanted is given.overlay for the pool as it is. A pool stays on spot nodes if BeforeCreate may have asked for them.
func (v *poolView) wanted(given settings) settings {
	if v.driver.beforeCreate != nil && v.have.Template.Spot {
		given.Template.Spot = true
	}
	return given.overlay(v.have, v.pool.Version)
}

// overlayTemplate is [driverkit.Overlay], with allowance for what GKE fills in, adds or spells differently.
func overlayTemplate(have, want provider.Template) provider.Template {
	t := driverkit.Overlay(have, want)
	// A spec cannot tell false from unset, and one that no longer says spot must not be left on spot nodes.
	t.Spot = want.Spot
	if want.DiskType == "" && t.MachineType != have.MachineType {
		t.DiskType = gcp.BootDiskTypeFor(t.MachineType, have.DiskType)
	}
	if have.Placement != nil && satisfies(*have.Placement, *t.Placement) {
		t.Placement = have.Placement
	}
	// A pool with no reservation affinity already takes any reservation.
	if have.Reservation == nil && t.Reservation != nil && t.Reservation.Affinity == provider.ReservationAny {
		t.Reservation = nil
	}

	// The network is always the cluster's. GKE may report subnets and other networks by their full paths.
	t.Network = ""
	if sameName(t.Subnet, have.Subnet) {
		t.Subnet = have.Subnet
	}
	if slices.EqualFunc(have.AdditionalNetworks, t.AdditionalNetworks, sameAttachment) {
		t.AdditionalNetworks = have.AdditionalNetworks
	}

	t.NodeLabels = keepPlatformLabels(have.NodeLabels, want.NodeLabels)
	t.Taints = keepPlatformTaints(have.Taints, want.Taints)
	return t
}

func sameAttachment(have, want provider.NetworkAttachment) bool {
	return sameName(have.Network, want.Network) && (want.Subnet == "" || sameName(have.Subnet, want.Subnet))
}

// keepPlatformLabels returns the wanted node labels, with those that GKE has added.
func keepPlatformLabels(have, want map[string]string) map[string]string {
	labels := maps.Clone(have)
	maps.DeleteFunc(labels, func(key, _ string) bool { return !platformKey.MatchString(key) })
	if len(labels) == 0 {
		return want
	}
	maps.Copy(labels, want)
	return labels
}

// keepPlatformTaints returns the wanted taints, with those that GKE has added, in order.
func keepPlatformTaints(have, want []provider.Taint) []provider.Taint {
	taints := slices.DeleteFunc(slices.Clone(have), func(kept provider.Taint) bool {
		return !platformKey.MatchString(kept.Key) || slices.ContainsFunc(want, func(given provider.Taint) bool { return given.Key == kept.Key })
	})
	taints = append(taints, want...)
	slices.SortFunc(taints, compareTaints)
	return taints
}

// satisfies reports whether a pool's placement has all that want sets. GKE may fill in the rest.
func satisfies(have, want provider.Placement) bool {
	sameTopology := want.TPUTopology == "" || want.TPUTopology == have.TPUTopology
	samePolicy := want.Policy == "" || want.Policy == have.Policy
	// A TPU slice is compact whatever its policy says.
	compactEnough := !want.Compact || have.Compact || have.TPUTopology != ""
	return sameTopology && samePolicy && compactEnough
}

// platformKey matches the domains in which GKE adds labels and taints to a pool.
// It adds new ones from time to time, so a list of keys would not last.
var platformKey = regexp.MustCompile(`(^|\.)(google\.com|gke\.io|nvidia\.com|kubernetes\.io)/`)

// overlay returns e with its unset fields taken from have.
func (e NodeGroupExtension) overlay(have NodeGroupExtension) NodeGroupExtension {
	e.AutoRepair = cmp.Or(e.AutoRepair, have.AutoRepair)
	e.AutoUpgrade = cmp.Or(e.AutoUpgrade, have.AutoUpgrade)
	e.SecureBoot = cmp.Or(e.SecureBoot, have.SecureBoot)
	e.IntegrityMonitoring = cmp.Or(e.IntegrityMonitoring, have.IntegrityMonitoring)
	e.GPUDriver = cmp.Or(e.GPUDriver, have.GPUDriver)
	e.MaxRunDuration = cmp.Or(e.MaxRunDuration, have.MaxRunDuration)
	e.FlexStart = e.FlexStart || have.FlexStart
	e.QueuedProvisioning = e.QueuedProvisioning || have.QueuedProvisioning
	e.MaxPodsPerNode = cmp.Or(e.MaxPodsPerNode, have.MaxPodsPerNode)
	e.ServiceAccount = cmp.Or(e.ServiceAccount, have.ServiceAccount)
	e.OAuthScopes = overlayScopes(e.OAuthScopes, have.OAuthScopes)
	e.BootDiskKMSKey = cmp.Or(e.BootDiskKMSKey, have.BootDiskKMSKey)
	e.ConfidentialStorage = e.ConfidentialStorage || have.ConfidentialStorage
	e.SecondaryBootDisks = orIfEmpty(e.SecondaryBootDisks, have.SecondaryBootDisks)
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

func overlayScopes(scopes, have []string) []string {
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

func orIfEmpty[T any](list, otherwise []T) []T {
	if len(list) == 0 {
		return otherwise
	}
	return list
}

// drift is the set of fields in which a pool differs from a spec.
type drift []provider.FieldChange

// take reports whether any of the fields, or a part of one, differs, and removes them from the set.
func (d *drift) take(fields ...string) bool {
	before := len(*d)
	*d = slices.DeleteFunc(*d, func(c provider.FieldChange) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(c.Field+".", field+".") })
	})
	return len(*d) < before
}

// changesTo lists the fields in which the pool differs from want.
func (v *poolView) changesTo(want settings) []provider.FieldChange {
	changes := provider.Diff(v.have.spec(), want.spec())
	size := v.observed.Status.TargetSize
	if want.Size != nil && *want.Size != size && !want.autoscaled() {
		changes = append(changes, provider.FieldChange{Field: "size", From: strconv.Itoa(size), To: strconv.Itoa(*want.Size)})
	}
	return changes
}
