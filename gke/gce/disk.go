package gce

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/google/uuid"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// dataDisks returns a template's data disks. A machine sees each as /dev/disk/by-id/google-data-N.
func dataDisks(disks []provider.Disk, labels map[string]string) (attached []*compute.AttachedDisk) {
	for i, d := range disks {
		attached = append(attached, &compute.AttachedDisk{
			DeviceName: "data-" + strconv.Itoa(i), AutoDelete: !d.Keep, ForceSendFields: []string{"AutoDelete"},
			InitializeParams: &compute.AttachedDiskInitializeParams{DiskSizeGb: int64(d.SizeGB), DiskType: typeName(d.Type), Labels: labels},
		})
	}
	return attached
}

// keptDiskName is a new name for a disk that outlives its instance. Under its
// default name, Compute would attach it to the next instance of the same name.
func keptDiskName(instance, device string) string {
	suffix := "-" + device + "-" + digest(6, uuid.NewString())
	return instance[:min(len(instance), maxName-len(suffix))] + suffix
}

// withTypeNames returns disks with their types as names, however the spec gave them.
func withTypeNames(disks []provider.Disk) (named []provider.Disk) {
	for _, d := range disks {
		d.Type = typeName(d.Type)
		named = append(named, d)
	}
	return named
}

// checkDiskTypes refuses a type of disk that the zone lacks, or that the machine type cannot use.
func (p *Provider) checkDiskTypes(ctx context.Context, t provider.Template, zone string) error {
	checked := map[string]bool{"": true}
	check := func(field, diskType string) error {
		if checked[diskType] {
			return nil
		}
		checked[diskType] = true
		if typeName(diskType) == "local-ssd" {
			return provider.Unsupported(field, "a Local SSD comes only with a machine type that has one")
		}
		_, err := findType(field, diskType, zone, func(name string) (*compute.DiskType, error) {
			return gcp.Find(ctx, p.api.DiskTypes.Get(p.project, zone, name))
		})
		return cmp.Or(err, gcp.CheckDiskType(field, typeName(t.MachineType), typeName(diskType)))
	}
	if err := check(string(provider.FieldDiskType), t.DiskType); err != nil {
		return err
	}
	for i, d := range t.Disks {
		if err := check(fmt.Sprintf("%s[%d].type", provider.FieldDisks, i), d.Type); err != nil {
			return err
		}
	}
	return nil
}

// readDataDisks returns the first n data disks of a machine as they are, for one whose
// description does not say enough. Later ones may be volumes that Kubernetes has attached.
func (d instances) readDataDisks(ctx context.Context, machine *compute.Instance, n int) (disks []provider.Disk, _ error) {
	attached := keep(machine.Disks, func(a *compute.AttachedDisk) bool { return !a.Boot && a.Type != "SCRATCH" })
	for _, a := range attached[:min(n, len(attached))] {
		disk := provider.Disk{SizeGB: int(a.DiskSizeGb), Keep: !a.AutoDelete}
		if source := gcp.Linked(a.Source); source.Zone != "" {
			found, err := gcp.Read(ctx, d.api.Disks.Get(source.Project, source.Zone, source.Name).Fields("type"))
			if err != nil {
				return nil, err
			}
			disk.Type = typeName(found.Type)
		}
		disks = append(disks, disk)
	}
	return disks, nil
}
