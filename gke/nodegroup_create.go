package gke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/provider"
)

func (v *poolView) create(ctx context.Context, s settings, marks provider.Marks) (provider.Step, error) {
	pool, err := v.driver.buildPool(ctx, s, marks)
	if err != nil {
		return provider.Step{}, err
	}
	call := v.driver.api.Create(v.driver.cluster, &container.CreateNodePoolRequest{NodePool: pool})
	step := stepOf(poolWrite(v.driver, v.name, fmt.Sprintf("create node pool %q", v.name), call))
	step.Changes = provider.Diff(provider.NodeGroupSpec{Name: s.Name}, s.NodeGroupSpec)
	step.Members.Creates = int(pool.InitialNodeCount) * len(pool.Locations)
	return step, nil
}

// buildPool returns the pool to create for a spec, or says why there can be none.
func (d *pools) buildPool(ctx context.Context, s settings, marks provider.Marks) (*container.NodePool, error) {
	spec := s.NodeGroupSpec
	if len(s.Zones) == 0 {
		cluster, err := d.readCluster(ctx)
		if err != nil {
			return nil, err
		}
		s.Zones = sorted(cluster.Locations)
	}
	if s.gke.FlexStart {
		// GKE's defaults for these two do not go with flex-start.
		s.Template.Reservation = cmp.Or(s.Template.Reservation, &provider.Reservation{Affinity: provider.ReservationNone})
		s.gke.AutoRepair = cmp.Or(s.gke.AutoRepair, new(false))
	}
	field, total := s.firstSize()
	if err := s.checkNew(field, total); err != nil {
		return nil, err
	}
	if err := d.checkMachineType(ctx, s.Template.MachineType, s.Zones); err != nil {
		return nil, err
	}
	pool := s.nodePool(marks, total/len(s.Zones))
	if d.beforeCreate == nil {
		return pool, nil
	}
	if err := d.beforeCreate(*spec.DeepCopy(), pool); err != nil {
		return nil, &provider.Error{Code: provider.ErrInvalid, Field: "BeforeCreate", Message: err.Error(), Err: err}
	}
	if field := s.contradictedField(pool, marks, total/len(s.Zones)); field != "" {
		return nil, provider.Invalid("BeforeCreate", "it changed %s, which belongs to the spec", field)
	}
	return pool, nil
}

// firstSize returns the size of a new pool, and the field that it comes from.
func (s settings) firstSize() (field string, total int) {
	switch hosts := sliceHosts(s.Template); {
	case s.Size != nil:
		return "size", *s.Size
	case s.Bounds != nil:
		return "bounds.min", s.Bounds.Min
	case !s.autoscaled():
		return "size", hosts
	case s.gke.QueuedProvisioning:
		return "size", 0
	default:
		// The autoscaler keeps to its minimum, but does not grow a pool to reach it.
		unit := max(len(s.Zones), hosts)
		return extensionPath + "autoscaling.min", (s.gke.Autoscaling.Min + unit - 1) / unit * unit
	}
}

// contradictedField names a field that BeforeCreate has changed and the next Ensure would undo, or returns "".
func (s settings) contradictedField(pool *container.NodePool, marks provider.Marks, perZone int) string {
	have := settingsOf(pool)
	plain := s.nodePool(marks, perZone)
	s.Template.Spot = s.Template.Spot || have.Template.Spot // A spec that does not say spot contradicts nothing.
	if changes := provider.Diff(have.spec(), s.overlay(have, pool.Version).spec()); len(changes) > 0 {
		return changes[0].Field
	}
	reserved := func(labels map[string]string) map[string]string {
		labels = maps.Clone(labels)
		maps.DeleteFunc(labels, func(key, _ string) bool { return !strings.HasPrefix(key, reservedPrefix) })
		return labels
	}
	switch {
	case pool.InitialNodeCount != plain.InitialNodeCount:
		return "size"
	case !maps.Equal(reserved(pool.Config.Labels), reserved(plain.Config.Labels)),
		!maps.Equal(reserved(pool.Config.ResourceLabels), reserved(plain.Config.ResourceLabels)):
		return "the ownership marks"
	}
	return ""
}

// nodePool spells the settings in GKE's terms. The result shares nothing with them.
func (s settings) nodePool(marks provider.Marks, perZone int) *container.NodePool {
	t := s.Template
	e := s.gke
	pool := &container.NodePool{
		Name: s.Name, InitialNodeCount: int64(perZone), Locations: slices.Clone(s.Zones), Version: e.Version,
		Management: e.management(), UpgradeSettings: upgradeSettings(s.Rollout), Config: s.nodeConfig(marks),
	}
	if s.autoscaled() {
		pool.Autoscaling = e.autoscaling()
	}
	if e.QueuedProvisioning {
		pool.QueuedProvisioning = &container.QueuedProvisioning{Enabled: true}
	}
	if e.MaxPodsPerNode > 0 {
		pool.MaxPodsConstraint = &container.MaxPodsConstraint{MaxPodsPerNode: int64(e.MaxPodsPerNode)}
	}
	if p := t.Placement; p != nil {
		pool.PlacementPolicy = &container.PlacementPolicy{TpuTopology: p.TPUTopology, PolicyName: p.Policy}
		if p.Compact {
			pool.PlacementPolicy.Type = compact
		}
	}
	if t.Subnet != "" || len(t.AdditionalNetworks) > 0 {
		pool.NetworkConfig = &container.NodeNetworkConfig{Subnetwork: t.Subnet}
		for _, n := range t.AdditionalNetworks {
			pool.NetworkConfig.AdditionalNodeNetworkConfigs = append(pool.NetworkConfig.AdditionalNodeNetworkConfigs,
				&container.AdditionalNodeNetworkConfig{Network: n.Network, Subnetwork: n.Subnet})
		}
	}
	return pool
}

func (s settings) nodeConfig(marks provider.Marks) *container.NodeConfig {
	t := s.Template
	e := s.gke
	config := &container.NodeConfig{
		MachineType: t.MachineType, ImageType: t.Image, DiskSizeGb: int64(t.DiskGB), DiskType: t.DiskType, Spot: t.Spot,
		Labels:         s.record(marks).addTo(t.NodeLabels),
		ResourceLabels: resourceLabels(t.Labels, marks, s.Name),
		Taints:         nodeTaints(t.Taints), Accelerators: s.accelerators(nil), Tags: slices.Clone(e.Tags),
		ServiceAccount: e.ServiceAccount, OauthScopes: slices.Clone(e.OAuthScopes),
		BootDiskKmsKey: e.BootDiskKMSKey, EnableConfidentialStorage: e.ConfidentialStorage,
		FlexStart: e.FlexStart, MaxRunDuration: seconds(e.MaxRunDuration),
	}
	if r := t.Reservation; r != nil {
		config.ReservationAffinity = &container.ReservationAffinity{ConsumeReservationType: affinities[r.Affinity]}
		if r.Name != "" {
			config.ReservationAffinity.Key = reservationKey
			config.ReservationAffinity.Values = []string{r.Name}
		}
	}
	if e.SecureBoot != nil || e.IntegrityMonitoring != nil {
		config.ShieldedInstanceConfig = &container.ShieldedInstanceConfig{
			EnableSecureBoot: *cmp.Or(e.SecureBoot, new(false)), EnableIntegrityMonitoring: *cmp.Or(e.IntegrityMonitoring, new(true)),
			ForceSendFields: []string{"EnableSecureBoot", "EnableIntegrityMonitoring"},
		}
	}
	for _, d := range e.SecondaryBootDisks {
		disk := &container.SecondaryBootDisk{DiskImage: d.Image}
		if d.ContainerImageCache {
			disk.Mode = containerImageCache
		}
		config.SecondaryBootDisks = append(config.SecondaryBootDisks, disk)
	}
	return config
}

func (s settings) record(marks provider.Marks) record {
	return record{marks: marks, bounds: s.Bounds, deadline: s.Rollout.ProgressDeadline}
}

// accelerators keeps what a spec cannot say, such as GPU sharing, from the current ones.
func (s settings) accelerators(current []*container.AcceleratorConfig) (all []*container.AcceleratorConfig) {
	for _, a := range s.Template.Accelerators {
		config := container.AcceleratorConfig{AcceleratorType: a.Type}
		if i := slices.IndexFunc(current, func(c *container.AcceleratorConfig) bool { return c.AcceleratorType == a.Type }); i >= 0 {
			config = *current[i]
		}
		config.AcceleratorCount = int64(a.Count)
		if s.gke.GPUDriver != "" {
			config.GpuDriverInstallationConfig = &container.GPUDriverInstallationConfig{GpuDriverVersion: string(s.gke.GPUDriver)}
		}
		all = append(all, &config)
	}
	return all
}

func (e NodeGroupExtension) management() *container.NodeManagement {
	if e.AutoRepair == nil && e.AutoUpgrade == nil {
		return nil
	}
	// Once one is sent, the other no longer defaults to true.
	return &container.NodeManagement{
		AutoRepair: *cmp.Or(e.AutoRepair, new(true)), AutoUpgrade: *cmp.Or(e.AutoUpgrade, new(true)),
		ForceSendFields: []string{"AutoRepair", "AutoUpgrade"},
	}
}

func (e NodeGroupExtension) autoscaling() *container.NodePoolAutoscaling {
	a := e.Autoscaling
	return &container.NodePoolAutoscaling{
		Enabled: a.Enabled, TotalMinNodeCount: int64(a.Min), TotalMaxNodeCount: int64(a.Max), LocationPolicy: string(a.LocationPolicy),
		ForceSendFields: []string{"Enabled"},
	}
}

func upgradeSettings(r provider.Rollout) *container.UpgradeSettings {
	if r.MaxSurge == nil {
		return nil
	}
	return &container.UpgradeSettings{
		Strategy: surgeStrategy, MaxSurge: int64(*r.MaxSurge), MaxUnavailable: int64(r.MaxUnavailable),
		ForceSendFields: []string{"MaxSurge", "MaxUnavailable"},
	}
}

func nodeTaints(taints []provider.Taint) (all []*container.NodeTaint) {
	for _, t := range taints {
		all = append(all, &container.NodeTaint{Key: t.Key, Value: t.Value, Effect: taintEffects[t.Effect]})
	}
	return all
}

func seconds(d provider.Duration) string {
	if d == 0 {
		return ""
	}
	return strconv.FormatInt(int64(time.Duration(d)/time.Second), 10) + "s"
}
