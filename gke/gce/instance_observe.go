package gce

import (
	"context"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

func (d instances) observe(machine *compute.Instance) provider.Instance {
	zone := gcp.LastSegment(machine.Zone)
	template := d.templateOf(machine)
	// Metadata, like user data, may hold secrets, and lists do not read it.
	extension := extensionOf(machine)
	extension.Metadata = nil
	return provider.Instance{
		Marks: driverkit.MarksOf(machine.Labels),
		Spec:  provider.InstanceSpec{Name: machine.Name, Zone: zone, Template: template, Extensions: extend(extension)},
		Status: provider.InstanceStatus{
			ID:          decimal(machine.Id),
			ProviderID:  d.zonal(zone, ofInstances, machine.Name).ProviderID(),
			State:       gcp.State(machine.Status),
			Suspended:   machine.Status == "SUSPENDED",
			Zone:        zone,
			Region:      d.region,
			Addresses:   gcp.Addresses(machine),
			MachineType: template.MachineType,
			Labels:      labelsWithout(machine.Labels, isReservedLabel),
			Membership:  driverkit.MembershipOf(machine.Labels),
			CreatedAt:   gcp.Time(machine.CreationTimestamp),
			StartedAt:   gcp.Time(machine.LastStartTimestamp),
		},
	}
}

// noteDeletions tells a deletion from a stop, which only the operation shows.
func (d instances) noteDeletions(ctx context.Context, found []provider.Instance) error {
	deleting := map[string]map[string]bool{}
	for i := range found {
		status := &found[i].Status
		if status.State != provider.StateStopping {
			continue
		}
		if deleting[status.Zone] == nil {
			ops, err := d.unfinished(ctx, status.Zone)
			if err != nil {
				return err
			}
			deleting[status.Zone] = map[string]bool{}
			for _, op := range ops {
				if op.OperationType == "delete" {
					deleting[status.Zone][decimal(op.TargetId)] = true
				}
			}
		}
		if deleting[status.Zone][status.ID] {
			status.State = provider.StateDeleting
		}
	}
	return nil
}

// managerOf returns the name of the managed group that built a machine, if one did.
func managerOf(machine *compute.Instance) string {
	return gcp.Linked(gcp.MetadataOf(machine.Metadata)["created-by"]).Name
}

func extensionOf(machine *compute.Instance) InstanceExtension {
	e := InstanceExtension{
		Tags:           sortedSet(slices.DeleteFunc(tagsOf(machine.Tags), func(tag string) bool { return strings.HasPrefix(tag, tagPrefix) })),
		Metadata:       gcp.MetadataOf(machine.Metadata),
		DualStack:      len(machine.NetworkInterfaces) > 0 && machine.NetworkInterfaces[0].StackType == "IPV4_IPV6",
		CanIPForward:   machine.CanIpForward,
		SecureBoot:     machine.ShieldedInstanceConfig != nil && machine.ShieldedInstanceConfig.EnableSecureBoot,
		MinCPUPlatform: machine.MinCpuPlatform,
	}
	if len(machine.ServiceAccounts) > 0 {
		e.ServiceAccount = machine.ServiceAccounts[0].Email
		e.Scopes = sortedSet(machine.ServiceAccounts[0].Scopes)
	}
	return e
}

// templateOf describes an instance, user data apart.
func (p *Provider) templateOf(machine *compute.Instance) provider.Template {
	return p.templateOfProperties(&compute.InstanceProperties{
		Description: machine.Description, MachineType: machine.MachineType, Disks: machine.Disks, Labels: machine.Labels,
		NetworkInterfaces: machine.NetworkInterfaces, Scheduling: machine.Scheduling, GuestAccelerators: machine.GuestAccelerators,
		ReservationAffinity: machine.ReservationAffinity, ResourcePolicies: machine.ResourcePolicies,
	})
}

func (p *Provider) templateOfProperties(props *compute.InstanceProperties) provider.Template {
	t := provider.Template{
		MachineType: typeName(props.MachineType),
		Labels:      specLabels(props.Labels),
		Spot:        gcp.IsSpot(props.Scheduling),
		Reservation: fromAffinity(props.ReservationAffinity),
	}
	if disk := bootDisk(props.Disks); disk != nil {
		t.DiskGB = int(disk.DiskSizeGb)
		if params := disk.InitializeParams; params != nil {
			t.Image = params.SourceImage
			t.DiskType = typeName(params.DiskType)
			t.DiskGB = int(params.DiskSizeGb)
		}
	}
	if note, err := decode[machineDescription](gcp.Resource{}, props.Description); err == nil && note.Format > 0 {
		t.Image = note.Image
		t.DiskType = note.DiskType
		t.Disks = note.Disks
	}
	for i, nic := range props.NetworkInterfaces {
		a := provider.NetworkAttachment{Network: p.shorten(nic.Network), Subnet: p.shorten(nic.Subnetwork)}
		if i == 0 {
			t.Network = a.Network
			t.Subnet = a.Subnet
			t.PublicIP = len(nic.AccessConfigs) > 0
		} else {
			t.AdditionalNetworks = append(t.AdditionalNetworks, a)
		}
	}
	for _, a := range props.GuestAccelerators {
		t.Accelerators = append(t.Accelerators, provider.Accelerator{Type: typeName(a.AcceleratorType), Count: int(a.AcceleratorCount)})
	}
	if len(props.ResourcePolicies) > 0 {
		t.Placement = &provider.Placement{Policy: p.shorten(props.ResourcePolicies[0])}
	}
	return t
}

func bootDisk(disks []*compute.AttachedDisk) *compute.AttachedDisk {
	if i := slices.IndexFunc(disks, func(d *compute.AttachedDisk) bool { return d.Boot }); i >= 0 {
		return disks[i]
	}
	return nil
}

func tagsOf(tags *compute.Tags) []string {
	if tags == nil {
		return nil
	}
	return sortedSet(tags.Items)
}
