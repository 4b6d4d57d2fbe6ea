package gketest

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	container "google.golang.org/api/container/v1beta1"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

const (
	maxNodesPerZone = 1000
	// maxNodeLabelText is how many characters a pool's Kubernetes labels may have in all.
	maxNodeLabelText = 1024
	sandboxKey       = "sandbox.gke.io/runtime"
	reservationKey   = "compute.googleapis.com/reservation-name"
)

var (
	poolNamePattern = regexp.MustCompile(`^[a-z](?:[-a-z0-9]{0,38}[a-z0-9])?$`)
	imageTypes      = []string{"COS_CONTAINERD", "UBUNTU_CONTAINERD"}
	reservedKeys    = []string{
		"cluster-location", "cluster-name", "cluster-uid", "configure-sh", "enable-oslogin",
		"instance-template", "kube-env", "startup-script", "user-data",
	}
	defaultScopes = []string{"devstorage.read_only", "logging.write", "monitoring", "service.management.readonly", "servicecontrol", "trace.append"}
)

func badArgument(format string, args ...any) *apiError {
	return gkeError("INVALID_ARGUMENT", format, args...)
}

// completeNewPool validates a new pool and fills in its defaults, in place.
func (c *Cloud) completeNewPool(k *cluster, s *container.NodePool) *apiError {
	if !poolNamePattern.MatchString(s.Name) {
		return badArgument(`Node_pool.name must be a match of regex '(?:[a-z](?:[-a-z0-9]{0,38}[a-z0-9])?)'.`)
	}
	s.SelfLink = k.link(Project, "clusters/"+k.name+"/nodePools/"+s.Name)
	s.PodIpv4CidrSize = 24
	s.InstanceGroupUrls = nil
	s.Conditions = nil
	s.StatusMessage = ""
	if len(s.Locations) == 0 {
		s.Locations = k.zones
	}
	s.Management = cmp.Or(s.Management, &container.NodeManagement{AutoRepair: true, AutoUpgrade: true})
	s.MaxPodsConstraint = cmp.Or(s.MaxPodsConstraint, &container.MaxPodsConstraint{MaxPodsPerNode: 110})
	s.UpgradeSettings = cmp.Or(s.UpgradeSettings, &container.UpgradeSettings{MaxSurge: 1})

	s.NetworkConfig = cmp.Or(s.NetworkConfig, &container.NodeNetworkConfig{})
	n := s.NetworkConfig
	n.Subnetwork = ref{Project, "regions/" + Region, "subnetworks", path.Base(cmp.Or(n.Subnetwork, "default"))}.String()
	n.PodRange = cmp.Or(n.PodRange, "gke-"+k.name+"-pods")
	n.PodIpv4CidrBlock = cmp.Or(n.PodIpv4CidrBlock, "10.92.0.0/14")
	n.NetworkTierConfig = cmp.Or(n.NetworkTierConfig, &container.NetworkTierConfig{NetworkTier: "NETWORK_TIER_DEFAULT"})

	s.Config = cmp.Or(s.Config, &container.NodeConfig{})
	config := s.Config
	config.MachineType = cmp.Or(config.MachineType, "e2-medium")
	config.ServiceAccount = cmp.Or(config.ServiceAccount, "default")
	if d := config.BootDisk; d != nil {
		config.DiskSizeGb = cmp.Or(config.DiskSizeGb, d.SizeGb)
		config.DiskType = cmp.Or(config.DiskType, d.DiskType)
	}
	config.DiskSizeGb = cmp.Or(config.DiskSizeGb, 100)
	config.DiskType = cmp.Or(config.DiskType, defaultDisk(config.MachineType, "pd-balanced"))
	config.EffectiveCgroupMode = "EFFECTIVE_CGROUP_MODE_V2"
	config.WindowsNodeConfig = &container.WindowsNodeConfig{}
	config.KubeletConfig = cmp.Or(config.KubeletConfig, &container.NodeKubeletConfig{
		MaxParallelImagePulls: 2, ForceSendFields: []string{"InsecureKubeletReadonlyPortEnabled"},
	})
	config.ShieldedInstanceConfig = cmp.Or(config.ShieldedInstanceConfig, &container.ShieldedInstanceConfig{EnableIntegrityMonitoring: true})
	if len(config.OauthScopes) == 0 {
		for _, scope := range defaultScopes {
			config.OauthScopes = append(config.OauthScopes, "https://www.googleapis.com/auth/"+scope)
		}
	}
	// Whatever scopes are asked for, the nodes must be able to write logs and metrics.
	for _, enough := range [][]string{{"logging.write", "logging.admin"}, {"monitoring.write", "monitoring"}} {
		if !slices.ContainsFunc(config.OauthScopes, func(scope string) bool {
			return path.Base(scope) == "cloud-platform" || slices.Contains(enough, path.Base(scope))
		}) {
			config.OauthScopes = append(config.OauthScopes, "https://www.googleapis.com/auth/"+enough[0])
		}
	}
	for key := range config.Metadata {
		if slices.Contains(reservedKeys, key) {
			return badArgument("Cannot specify reserved metadata key %q.", key)
		}
	}
	config.Metadata = withEntry(config.Metadata, "disable-legacy-endpoints", "true")
	if pods := s.MaxPodsConstraint.MaxPodsPerNode; pods < 8 || pods > 256 {
		return badArgument("Max pods per node must be between 8 and 256.")
	}
	if err := cmp.Or(checkNodeLabels(config.Labels), checkTaints(config.Taints), checkReservation(config.ReservationAffinity), completeAutoscaling(s), checkFlexStart(s)); err != nil {
		return err
	}
	return c.completePool(s)
}

// completePool checks what an update can change, and adds what GKE adds.
func (c *Cloud) completePool(s *container.NodePool) *apiError {
	config := s.Config
	config.BootDisk = &container.BootDisk{DiskType: config.DiskType, SizeGb: config.DiskSizeGb}
	config.ImageType = strings.ToUpper(cmp.Or(config.ImageType, imageTypes[0]))
	if !slices.Contains(imageTypes, config.ImageType) {
		return badArgument("Image type %q is not supported.", config.ImageType)
	}
	addManagedSettings(config)

	u := *s.UpgradeSettings
	u.Strategy = cmp.Or(u.Strategy, "SURGE")
	s.UpgradeSettings = &u
	validSurge := u.MaxSurge >= 0 && u.MaxUnavailable >= 0 && u.MaxSurge+u.MaxUnavailable != 0
	if u.Strategy == "SURGE" && !validSurge {
		return badArgument("Max_surge and max_unavailable cannot be negative, or both be 0.")
	}
	if err := cmp.Or(resolveVersion(s), checkTopology(s), checkNodeCount(s)); err != nil {
		return err
	}
	for i, zone := range s.Locations {
		if !strings.HasPrefix(zone, Region+"-") || c.lookup(ref{Project, "", "zones", zone}) == nil || slices.Index(s.Locations, zone) != i {
			return badArgument("Specified location %q is repeated, or not a valid zone in the cluster's region %q.", zone, Region)
		}
	}
	if image := nodeImage(s); c.lookup(image) == nil {
		c.publishImage(image.project, "", image.name)
	}
	if err := c.completeTemplate(nodeProperties(s, nil)); err != nil {
		return badArgument("%s", err.message)
	}
	return nil
}

// addManagedSettings adds the labels, taints and built-in GPUs that GKE derives
// from a pool's other settings.
func addManagedSettings(config *container.NodeConfig) {
	model := "on-demand"
	if config.Spot {
		model = "spot"
	}
	config.ResourceLabels = withEntry(config.ResourceLabels, "goog-gke-node-pool-provisioning-model", model)

	if gpu, count := builtInAccelerator(config.MachineType); strings.HasPrefix(gpu, "nvidia-") && len(config.Accelerators) == 0 {
		config.Accelerators = []*container.AcceleratorConfig{{AcceleratorType: gpu, AcceleratorCount: count}}
	}
	if len(config.Accelerators) > 0 {
		config.ResourceLabels["goog-gke-accelerator-type"] = config.Accelerators[0].AcceleratorType
		config.Taints = withTaint(config.Taints, "nvidia.com/gpu", "present")
	}

	if config.SandboxConfig != nil {
		config.Labels = withEntry(config.Labels, sandboxKey, "gvisor")
		config.Taints = withTaint(config.Taints, sandboxKey, "gvisor")
	}
}

// withEntry returns a copy of m that has one more entry.
func withEntry(m map[string]string, key, value string) map[string]string {
	out := map[string]string{}
	maps.Copy(out, m)
	out[key] = value
	return out
}

func withTaint(taints []*container.NodeTaint, key, value string) []*container.NodeTaint {
	if slices.ContainsFunc(taints, func(t *container.NodeTaint) bool { return t.Key == key }) {
		return taints
	}
	return append(slices.Clip(taints), &container.NodeTaint{Key: key, Value: value, Effect: "NO_SCHEDULE"})
}

// builtInAccelerator returns the GPUs or TPU chips that come with a machine type.
func builtInAccelerator(machineType string) (accelerator string, count int64) {
	for _, t := range machineTypes {
		if t.name == machineType {
			return t.accelerator, t.count
		}
	}
	return "", 0
}

// resolveVersion replaces an alias or a partial version with the newest version
// that matches it.
func resolveVersion(s *container.NodePool) *apiError {
	wantsLatest := s.Version == "" || s.Version == "-" || s.Version == "latest"
	for _, v := range slices.Backward(versions) {
		isPrefix := strings.HasPrefix(v, s.Version+".") || strings.HasPrefix(v, s.Version+"-")
		if wantsLatest || v == s.Version || isPrefix {
			s.Version = v
			return nil
		}
	}
	return badArgument("Node version %q is unsupported.", s.Version)
}

func checkNodeLabels(labels map[string]string) *apiError {
	length := 0
	for key, value := range labels {
		length += len(key) + len(value)
		switch {
		case len(content.IsLabelKey(key)) > 0 || len(content.IsLabelValue(value)) > 0:
			return badArgument("Invalid Kubernetes label %q.", key)
		case key == sandboxKey || strings.HasPrefix(key, "node-role.kubernetes.io/"):
			return badArgument("Node labels with key %q are managed by GKE or Kubernetes and must not be manually specified.", key)
		case length > maxNodeLabelText:
			return badArgument("Node labels must have at most %d characters in all.", maxNodeLabelText)
		}
	}
	return nil
}

func checkTaints(taints []*container.NodeTaint) *apiError {
	for _, t := range taints {
		switch {
		case len(content.IsLabelKey(t.Key)) > 0 || len(content.IsLabelValue(t.Value)) > 0,
			!slices.Contains([]string{"NO_SCHEDULE", "PREFER_NO_SCHEDULE", "NO_EXECUTE"}, t.Effect):
			return badArgument("Invalid node taint %q.", t.Key)
		case t.Key == sandboxKey:
			return badArgument("Node taints with key %q are managed by GKE and must not be manually specified.", t.Key)
		}
	}
	return nil
}

func checkReservation(r *container.ReservationAffinity) *apiError {
	if r != nil && (r.ConsumeReservationType == "SPECIFIC_RESERVATION") != (r.Key == reservationKey && len(r.Values) > 0) {
		return badArgument("A specific reservation, and no other, takes the key %s and a value.", reservationKey)
	}
	return nil
}

func checkFlexStart(s *container.NodePool) *apiError {
	switch r := s.Config.ReservationAffinity; {
	case !s.Config.FlexStart:
	case r == nil || r.ConsumeReservationType != "NO_RESERVATION":
		return badArgument("Flex-start requires the reservation affinity NO_RESERVATION.")
	case s.Management.AutoRepair || s.Config.Spot:
		return badArgument("Flex-start supports neither auto-repair nor spot machines.")
	}
	return nil
}

func completeAutoscaling(s *container.NodePool) *apiError {
	a := cmp.Or(s.Autoscaling, &container.NodePoolAutoscaling{})
	queued := s.QueuedProvisioning != nil && s.QueuedProvisioning.Enabled
	switch {
	case !a.Enabled && (s.Config.FlexStart || queued):
		return badArgument("Flex-start and queued provisioning require autoscaling.")
	case !a.Enabled:
		s.Autoscaling = nil
	case a.MinNodeCount+a.MaxNodeCount > 0 && a.TotalMinNodeCount+a.TotalMaxNodeCount > 0:
		return badArgument("Total node counts and node counts for each zone are mutually exclusive.")
	case a.MaxNodeCount+a.TotalMaxNodeCount < max(a.MinNodeCount+a.TotalMinNodeCount, 1):
		return badArgument("The maximum node count must be positive, and at least the minimum.")
	default:
		a.LocationPolicy = cmp.Or(a.LocationPolicy, "BALANCED")
	}
	return nil
}

// sliceHosts returns the number of machines in a pool's TPU slice, or 0 if it
// is none or its topology does not fit its machine type.
func sliceHosts(s *container.NodePool) int64 {
	family, perHost := builtInAccelerator(s.Config.MachineType)
	if s.PlacementPolicy == nil || perHost == 0 || strings.HasPrefix(family, "nvidia-") {
		return 0
	}
	sides := strings.Split(s.PlacementPolicy.TpuTopology, "x")
	dimensions := 3
	if family == "ct5lp" || family == "ct6e" {
		dimensions = 2
	}
	chips := int64(1)
	for _, side := range sides {
		n, err := strconv.ParseUint(side, 10, 8)
		if err != nil {
			return 0
		}
		chips *= int64(n)
	}
	if len(sides) != dimensions || chips%perHost != 0 {
		return 0
	}
	return chips / perHost
}

func checkTopology(s *container.NodePool) *apiError {
	switch p := s.PlacementPolicy; {
	case p == nil || p.TpuTopology == "":
	case sliceHosts(s) == 0:
		return badArgument("TPU topology %q is not supported on machine type %q.", p.TpuTopology, s.Config.MachineType)
	case (p.Type != "COMPACT" && p.PolicyName == "") || len(s.Locations) != 1:
		return badArgument("A TPU slice requires compact placement in a single zone.")
	}
	return nil
}

func checkNodeCount(s *container.NodePool) *apiError {
	n := s.InitialNodeCount
	hosts := sliceHosts(s)
	switch {
	case n < 0 || n > maxNodesPerZone:
		return badArgument("The node count must be between 0 and %d for each zone.", maxNodesPerZone)
	case hosts > 0 && n != 0 && n != hosts:
		return badArgument("TPU topology %q requires %d nodes, not %d.", s.PlacementPolicy.TpuTopology, hosts, n)
	case n > 0 && s.QueuedProvisioning != nil && s.QueuedProvisioning.Enabled:
		return badArgument("A node pool with queued provisioning gets nodes only through provisioning requests.")
	}
	return nil
}
