package gce

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

const (
	userDataKey      = "user-data"
	maxMetadataValue = 256 << 10
	maxMetadata      = 512_000
	maxTags          = 64
	reservationKey   = "compute.googleapis.com/reservation-name"
	extensionField   = "extensions." + providerName
)

var metadataKey = regexp.MustCompile(`^[-\w]{1,127}$`)

// machineDescription is an instance's description. It keeps what the instance does not
// show, as the spec wrote it, so a family that has moved on is no difference.
type machineDescription struct {
	Format   int    `json:"muster"`
	Image    string `json:"image,omitempty"`
	DiskType string `json:"diskType,omitempty"`
	// Disks tells the spec's data disks from those that others attach later.
	Disks []provider.Disk `json:"disks,omitempty"`
}

// machineSpec is all that a machine is built from.
type machineSpec struct {
	provider.Template
	InstanceExtension
	marks      provider.Marks
	membership provider.Membership
}

// newMachineSpec refuses what can be refused without a request.
func newMachineSpec(t provider.Template, e provider.Extensions, marks provider.Marks) (machineSpec, error) {
	b := machineSpec{Template: t, marks: marks}
	if err := e.Decode(&b.InstanceExtension); err != nil {
		return b, err
	}
	switch {
	case t.Placement != nil && (t.Placement.Compact || t.Placement.TPUTopology != ""):
		return b, provider.Unsupported(string(provider.FieldPlacement), "only policy is supported: create a placement policy and name it")
	case len(b.Scopes) > 0 && b.ServiceAccount == "":
		return b, provider.Invalid(extensionField+".scopes", "scopes need a serviceAccount")
	case len(b.Tags) >= maxTags:
		return b, provider.Invalid(extensionField+".tags", "at most %d are allowed", maxTags-1)
	}
	for i, tag := range b.Tags {
		if !gcp.NamePattern.MatchString(tag) || strings.HasPrefix(tag, tagPrefix) {
			return b, provider.Invalid(fmt.Sprintf("%s.tags[%d]", extensionField, i), "%q must be a DNS label that does not begin with %q", tag, tagPrefix)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(b.Metadata)) {
		if !metadataKey.MatchString(key) || key == userDataKey || strings.HasPrefix(key, "muster") {
			return b, provider.Invalid(extensionField+".metadata", "the key %q is malformed or reserved", key)
		}
	}
	return b, nil
}

func (b machineSpec) metadata() map[string]string {
	items := map[string]string{}
	maps.Copy(items, b.Metadata)
	if b.UserData != "" {
		items[userDataKey] = string(b.UserData)
	}
	return items
}

func toMetadata(items map[string]string) (*compute.Metadata, error) {
	metadata := &compute.Metadata{}
	total := 0
	for _, key := range slices.Sorted(maps.Keys(items)) {
		total += len(key) + len(items[key])
		if len(items[key]) > maxMetadataValue || total > maxMetadata {
			return nil, provider.Invalid(extensionField+".metadata", "a value may have 256 KiB, and all with the user data 512 KB")
		}
		metadata.Items = append(metadata.Items, &compute.MetadataItems{Key: key, Value: new(items[key])})
	}
	return metadata, nil
}

// tags returns the machineSpec's network tags and the provider's own, sorted.
func (p *Provider) tags(b machineSpec) []string {
	return sortedSet(append(slices.Clone(b.Tags), p.networkTag(b.marks.Owner, b.membership.NodeGroup)))
}

// properties resolves a machineSpec for use in the given zones. The image is
// fixed now, so that all machines built from the result are alike.
func (p *Provider) properties(ctx context.Context, b machineSpec, zones []string) (*compute.InstanceProperties, error) {
	metadata, err := toMetadata(b.metadata())
	if err != nil {
		return nil, err
	}
	accelerated, err := p.checkTypes(ctx, b.Template, zones)
	if err != nil {
		return nil, err
	}
	image, err := p.findImage(ctx, b.Image)
	if err != nil {
		return nil, err
	}
	if b.DiskGB != 0 && int64(b.DiskGB) < image.DiskSizeGb {
		return nil, provider.Invalid(string(provider.FieldDiskGB), "the image needs %d GB", image.DiskSizeGb)
	}
	labels := driverkit.MarkLabels(b.marks, b.membership)
	maps.Copy(labels, b.Labels)
	props := &compute.InstanceProperties{
		Description: encode(machineDescription{Format: firstFormat, Image: b.Image, DiskType: typeName(b.DiskType), Disks: withTypeNames(b.Disks)}),
		MachineType: typeName(b.MachineType),
		Disks: []*compute.AttachedDisk{{Boot: true, AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{
			SourceImage: image.SelfLink, DiskSizeGb: int64(b.DiskGB), DiskType: typeName(b.DiskType), Labels: labels,
		}}},
		Labels:              labels,
		Metadata:            metadata,
		Tags:                &compute.Tags{Items: p.tags(b)},
		CanIpForward:        b.CanIPForward,
		MinCpuPlatform:      b.MinCPUPlatform,
		ReservationAffinity: toAffinity(b.Reservation),
	}
	props.Disks = append(props.Disks, dataDisks(b.Disks, labels)...)
	if props.NetworkInterfaces, err = p.interfaces(ctx, b); err != nil {
		return nil, err
	}
	for _, a := range b.Accelerators {
		props.GuestAccelerators = append(props.GuestAccelerators, &compute.AcceleratorConfig{AcceleratorType: typeName(a.Type), AcceleratorCount: int64(a.Count)})
	}
	props.Scheduling = toScheduling(b.Spot, accelerated)
	if props.ResourcePolicies, err = p.policies(b.Placement); err != nil {
		return nil, err
	}
	if b.ServiceAccount != "" {
		props.ServiceAccounts = []*compute.ServiceAccount{{Email: b.ServiceAccount, Scopes: b.Scopes}}
		if len(b.Scopes) == 0 {
			props.ServiceAccounts[0].Scopes = []string{compute.CloudPlatformScope}
		}
	}
	if b.SecureBoot {
		props.ShieldedInstanceConfig = &compute.ShieldedInstanceConfig{EnableSecureBoot: true, EnableVtpm: true, EnableIntegrityMonitoring: true}
	}
	return props, nil
}

// policies returns the names of the resource policies for a placement, which may be nil.
func (p *Provider) policies(placement *provider.Placement) ([]string, error) {
	const field = string(provider.FieldPlacement) + ".policy"
	if placement == nil || placement.Policy == "" {
		return nil, nil
	}
	policy, err := reference(field, placement.Policy, p.regional("resourcePolicies", ""))
	if err != nil {
		return nil, err
	}
	if policy.Project != p.project {
		return nil, provider.Invalid(field, "%q is in another project", placement.Policy)
	}
	return []string{policy.Name}, nil
}

func (p *Provider) interfaces(ctx context.Context, b machineSpec) (nics []*compute.NetworkInterface, err error) {
	for i, a := range slices.Concat([]provider.NetworkAttachment{{Network: b.Network, Subnet: b.Subnet}}, b.AdditionalNetworks) {
		prefix := "template."
		if i > 0 {
			prefix = fmt.Sprintf("%s[%d].", provider.FieldAdditionalNetworks, i-1)
		}
		subnet, err := p.findSubnet(ctx, prefix, a.Network, a.Subnet)
		if err != nil {
			return nil, err
		}
		nic := &compute.NetworkInterface{Network: subnet.Network, Subnetwork: subnet.SelfLink}
		if i == 0 && b.PublicIP {
			nic.AccessConfigs = []*compute.AccessConfig{{Type: "ONE_TO_ONE_NAT"}}
		}
		if i == 0 && b.DualStack {
			nic.StackType = "IPV4_IPV6"
			if subnet.Ipv6AccessType == "" {
				return nil, provider.Invalid(extensionField+".dualStack", "subnet %q has no IPv6", subnet.Name)
			}
			if subnet.Ipv6AccessType == "EXTERNAL" {
				nic.Ipv6AccessConfigs = []*compute.AccessConfig{{Type: "DIRECT_IPV6", NetworkTier: "PREMIUM"}}
			}
		}
		nics = append(nics, nic)
	}
	return nics, nil
}

// toScheduling returns nil for a machine that can keep Compute's default, which is live migration.
func toScheduling(spot, accelerated bool) *compute.Scheduling {
	switch {
	case spot:
		// A managed group allows no other termination action, and restarts the machine when it can.
		return &compute.Scheduling{
			ProvisioningModel: "SPOT", InstanceTerminationAction: "STOP", OnHostMaintenance: "TERMINATE", AutomaticRestart: new(false),
		}
	case accelerated:
		return &compute.Scheduling{OnHostMaintenance: "TERMINATE"}
	}
	return nil
}

func toAffinity(r *provider.Reservation) *compute.ReservationAffinity {
	switch {
	case r == nil:
		return nil
	case r.Name != "":
		return &compute.ReservationAffinity{ConsumeReservationType: "SPECIFIC_RESERVATION", Key: reservationKey, Values: []string{r.Name}}
	case r.Affinity == provider.ReservationNone:
		return &compute.ReservationAffinity{ConsumeReservationType: "NO_RESERVATION"}
	}
	return &compute.ReservationAffinity{ConsumeReservationType: "ANY_RESERVATION"}
}

func fromAffinity(a *compute.ReservationAffinity) *provider.Reservation {
	switch {
	case a == nil:
		return nil
	case len(a.Values) > 0:
		return &provider.Reservation{Affinity: provider.ReservationSpecific, Name: a.Values[0]}
	case a.ConsumeReservationType == "NO_RESERVATION":
		return &provider.Reservation{Affinity: provider.ReservationNone}
	}
	return &provider.Reservation{Affinity: provider.ReservationAny}
}

// toInstance spells properties out for one zone: a template gives its types as
// names, and an instance as URLs. It takes props over.
func (p *Provider) toInstance(name, zone string, props *compute.InstanceProperties) *compute.Instance {
	for _, disk := range props.Disks {
		params := disk.InitializeParams
		if params.DiskType != "" {
			params.DiskType = p.zonal(zone, "diskTypes", params.DiskType).Path()
		}
		if !disk.AutoDelete {
			params.DiskName = keptDiskName(name, disk.DeviceName)
		}
	}
	for _, a := range props.GuestAccelerators {
		a.AcceleratorType = p.zonal(zone, "acceleratorTypes", a.AcceleratorType).Path()
	}
	for i, policy := range props.ResourcePolicies {
		props.ResourcePolicies[i] = p.regional("resourcePolicies", policy).URL()
	}
	return &compute.Instance{
		Name: name, MachineType: p.zonal(zone, "machineTypes", props.MachineType).Path(), Description: props.Description,
		Disks: props.Disks, NetworkInterfaces: props.NetworkInterfaces, Labels: props.Labels, Metadata: props.Metadata,
		Tags: props.Tags, CanIpForward: props.CanIpForward, MinCpuPlatform: props.MinCpuPlatform, Scheduling: props.Scheduling,
		ReservationAffinity: props.ReservationAffinity, GuestAccelerators: props.GuestAccelerators,
		ResourcePolicies: props.ResourcePolicies, ServiceAccounts: props.ServiceAccounts,
		ShieldedInstanceConfig: props.ShieldedInstanceConfig,
	}
}
