package gke

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

const (
	maxNodesPerZone = 1000
	minPodsPerNode  = 8
	// maxNodeLabelText is what GKE's 1,024 characters leave beside the longest record.
	maxNodeLabelText = 800
	extensionPath    = "extensions." + providerName + "."
)

var (
	versionPattern  = regexp.MustCompile(`^\d+\.\d+(\.\d+(-gke\.\d+)?)?$`)
	imagePattern    = regexp.MustCompile(`^\w*$`)
	topologyPattern = regexp.MustCompile(`^[1-9]\d{0,2}(x[1-9]\d{0,2}){1,2}$`)
	// tpuMachine captures the number of chips in a type such as ct5lp-hightpu-4t.
	tpuMachine = regexp.MustCompile(`-([1-9]\d?)t$`)
	gpuDrivers = []GPUDriver{GPUDriverDefault, GPUDriverLatest, GPUDriverNone}
)

// decode checks what Client cannot know of a spec, and spells it as [settingsOf] does.
func decode(spec provider.NodeGroupSpec, region string) (settings, error) {
	s := settings{NodeGroupSpec: spec}
	if err := spec.Extensions.Decode(&s.gke); err != nil {
		return s, err
	}
	for i, zone := range s.Zones {
		if !gcp.NamePattern.MatchString(zone) || !strings.HasPrefix(zone, region+"-") {
			return s, provider.Invalid(fmt.Sprintf("zones[%d]", i), "%q is not a zone of the cluster's region, %s", zone, region)
		}
	}
	s.gke.OAuthScopes = sorted(s.gke.OAuthScopes)
	if len(s.gke.Tags) > 0 {
		s.gke.Tags = sorted(s.gke.Tags)
	}
	if a := s.gke.Autoscaling; a != nil && !a.Enabled {
		*a = Autoscaling{}
	}
	if s.Rollout.MaxSurge == nil && s.Rollout.MaxUnavailable > 0 {
		s.Rollout.MaxSurge = new(1)
	}
	t := &s.Template
	t.Image = strings.ToUpper(t.Image)
	if p := t.Placement; p != nil && p.Policy == "" {
		t.Placement = &provider.Placement{Compact: true, TPUTopology: p.TPUTopology}
	}
	return s, cmp.Or(checkTemplate(*t), s.checkExtension())
}

func checkTemplate(t provider.Template) error {
	if !gcp.NamePattern.MatchString(t.MachineType) {
		return provider.Invalid("template.machineType", "%q is not the name of a machine type", t.MachineType)
	}
	if err := gcp.CheckDiskType(string(provider.FieldDiskType), t.MachineType, t.DiskType); err != nil {
		return err
	}
	if !imagePattern.MatchString(t.Image) {
		return provider.Invalid(string(provider.FieldImage), "a pool takes an image type, such as COS_CONTAINERD, and not the name of an image")
	}
	for _, key := range slices.Sorted(maps.Keys(t.Labels)) {
		if strings.HasPrefix(key, googleLabelPrefix) {
			return provider.Invalid(string(provider.FieldLabels), "the key %q is reserved by Google", key)
		}
	}
	length := 0
	for _, key := range slices.Sorted(maps.Keys(t.NodeLabels)) {
		if strings.HasPrefix(key, reservedPrefix) || key == sandboxKey || strings.HasPrefix(key, "node-role.kubernetes.io/") {
			return provider.Invalid(string(provider.FieldNodeLabels), "the key %q is reserved", key)
		}
		length += len(key) + len(t.NodeLabels[key])
	}
	if length > maxNodeLabelText {
		return provider.Invalid(string(provider.FieldNodeLabels), "they have %d characters in all, and at most %d fit", length, maxNodeLabelText)
	}
	if i := slices.IndexFunc(t.Taints, func(taint provider.Taint) bool { return taint.Key == sandboxKey }); i >= 0 {
		return provider.Invalid(fmt.Sprintf("template.taints[%d].key", i), "%q is reserved", sandboxKey)
	}
	if p := t.Placement; p != nil && p.TPUTopology != "" && sliceHosts(t) == 0 {
		return provider.Invalid("template.placement.tpuTopology", "%q is not a TPU topology that fills machines of type %s", p.TPUTopology, t.MachineType)
	}
	return nil
}

func invalidExtension(field, format string, args ...any) error {
	return provider.Invalid(extensionPath+field, format, args...)
}

func (s settings) checkExtension() error {
	e := s.gke
	if e.Version != "" && !versionPattern.MatchString(e.Version) {
		return invalidExtension("version", "%q is not like 1.34, 1.34.9 or 1.34.9-gke.1131000", e.Version)
	}
	return cmp.Or(e.checkAutoscaling(), s.checkNodeSettings())
}

func (e NodeGroupExtension) checkAutoscaling() error {
	a := cmp.Or(e.Autoscaling, &Autoscaling{})
	switch {
	case a.Enabled && (a.Min < 0 || a.Max < max(a.Min, 1)):
		return invalidExtension("autoscaling", "max must be positive, and min between 0 and max")
	case a.LocationPolicy != "" && a.LocationPolicy != LocationBalanced && a.LocationPolicy != LocationAny:
		return invalidExtension("autoscaling.locationPolicy", "%q is not %s or %s", a.LocationPolicy, LocationBalanced, LocationAny)
	case (e.FlexStart || e.QueuedProvisioning) && !a.Enabled:
		return invalidExtension("autoscaling", "flex-start and queued provisioning need it enabled")
	}
	return nil
}

// checkNodeSettings checks the fields of the extension that apply to each node.
func (s settings) checkNodeSettings() error {
	e := s.gke
	switch {
	case e.GPUDriver != "" && !slices.Contains(gpuDrivers, e.GPUDriver):
		return invalidExtension("gpuDriver", "%q is not one of %v", e.GPUDriver, gpuDrivers)
	case e.GPUDriver != "" && len(s.Template.Accelerators) == 0:
		return invalidExtension("gpuDriver", "the template names no accelerator")
	case e.MaxRunDuration < 0 || time.Duration(e.MaxRunDuration)%time.Second != 0:
		return invalidExtension("maxRunDuration", "%v is not a positive number of whole seconds", e.MaxRunDuration)
	case e.MaxPodsPerNode != 0 && e.MaxPodsPerNode < minPodsPerNode:
		return invalidExtension("maxPodsPerNode", "must be at least %d", minPodsPerNode)
	case slices.ContainsFunc(e.Tags, func(tag string) bool { return !gcp.NamePattern.MatchString(tag) }):
		return invalidExtension("tags", "each must match %s", gcp.NamePattern)
	case slices.ContainsFunc(e.SecondaryBootDisks, func(d SecondaryBootDisk) bool { return d.Image == "" }):
		return invalidExtension("secondaryBootDisks", "each needs an image")
	}
	return nil
}

// checkNew applies the rules that hold only when a pool is created. GKE checks them
// too, but in a replacement the old pool would by then have been deleted.
func (s settings) checkNew(sizeField string, total int) error {
	switch i := slices.IndexFunc(s.Template.AdditionalNetworks, func(n provider.NetworkAttachment) bool { return n.Subnet == "" }); {
	case i >= 0:
		return provider.Invalid(fmt.Sprintf("%s[%d].subnet", provider.FieldAdditionalNetworks, i), "is required")
	case s.gke.ConfidentialStorage && s.gke.BootDiskKMSKey == "":
		return provider.Invalid(extensionPath+"bootDiskKMSKey", "confidential storage needs it")
	case s.gke.QueuedProvisioning && total > 0:
		return provider.Invalid(sizeField, "a pool with queued provisioning begins with no nodes, not %d", total)
	}
	return cmp.Or(s.checkFlexStart(), checkTotal(sizeField, total, len(s.Zones), s.Template))
}

// checkFlexStart refuses what a new flex-start pool cannot have.
func (s settings) checkFlexStart() error {
	switch r := s.Template.Reservation; {
	case !s.gke.FlexStart:
	case s.Template.Spot:
		return provider.Invalid(string(provider.FieldSpot), "flex-start nodes cannot be spot nodes")
	case r != nil && r.Affinity != provider.ReservationNone:
		return provider.Invalid(string(provider.FieldReservation), "flex-start nodes use no reservation")
	case s.gke.AutoRepair != nil && *s.gke.AutoRepair:
		return invalidExtension("autoRepair", "flex-start nodes cannot be repaired")
	}
	return nil
}

// sliceHosts returns how many machines make up a template's TPU slice, or 0 if
// it describes none.
func sliceHosts(t provider.Template) int {
	match := tpuMachine.FindStringSubmatch(t.MachineType)
	if t.Placement == nil || match == nil || !topologyPattern.MatchString(t.Placement.TPUTopology) {
		return 0
	}
	perHost, _ := strconv.Atoi(match[1]) // The patterns admit only short numbers.
	chips := 1
	for side := range strings.SplitSeq(t.Placement.TPUTopology, "x") {
		n, _ := strconv.Atoi(side)
		chips *= n
	}
	if chips%perHost != 0 {
		return 0
	}
	return chips / perHost
}

// checkTotal refuses a total that GKE cannot spread over that many zones.
func checkTotal(field string, total, zones int, t provider.Template) error {
	switch hosts := sliceHosts(t); {
	case hosts > 0 && zones != 1:
		return provider.Invalid(string(provider.FieldZones), "a TPU slice lies in one zone, not %d", zones)
	case hosts > 0 && total != 0 && total != hosts:
		return provider.Invalid(field, "a %s slice of %s has %d nodes or none, not %d", t.Placement.TPUTopology, t.MachineType, hosts, total)
	case total > zones*maxNodesPerZone:
		return provider.Invalid(field, "GKE allows %d nodes in each zone, so the nearest size to %d is %d", maxNodesPerZone, total, zones*maxNodesPerZone)
	case total%zones != 0:
		below := total - total%zones
		return provider.Invalid(field, "GKE cannot spread %d nodes evenly over %d zones: the nearest sizes are %d and %d", total, zones, below, below+zones)
	}
	return nil
}
