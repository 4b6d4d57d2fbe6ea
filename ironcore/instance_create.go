package ironcore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

const (
	fieldMachineType = "template.machineType"

	// A machine's interfaces are nic0, nic1 and so on.
	interfacePrefix = "nic"
	maxInterfaces   = 100
	bootVolume      = "root"
)

// newMachine returns the Machine for a goal's spec, having checked all that it refers to.
func (c *catalog) newMachine(ctx context.Context, goal provider.InstanceGoal) (*api.Machine, error) {
	t := &goal.Spec.Template
	extension, err := decodeExtension(goal.Spec.Extensions)
	if err != nil {
		return nil, err
	}
	if _, err := resolve[api.MachineClass](ctx, c, fieldMachineType, t.MachineType); err != nil {
		return nil, err
	}
	marks := driverkit.MarkLabels(goal.Marks, goal.Membership)
	labels := maps.Clone(marks)
	maps.Copy(labels, t.Labels)
	m := &api.Machine{
		ObjectMeta: metav1.ObjectMeta{Name: goal.Name, Labels: labels, Annotations: labelsAnnotation(t.Labels)},
		Spec:       api.MachineSpec{MachineClassRef: api.Ref{Name: t.MachineType}, Power: api.PowerOn},
	}
	extension.applyTo(&m.Spec)
	if t.UserData != "" {
		m.Spec.IgnitionRef = api.SecretKey{Name: ignitionName(goal), Key: api.IgnitionKey}
	}
	boot, err := c.bootDisk(ctx, t, marks)
	if err != nil {
		return nil, err
	}
	data, err := c.dataDisks(ctx, goal, marks)
	if err != nil {
		return nil, err
	}
	m.Spec.Volumes = append([]api.MachineVolume{boot}, data...)
	maps.Copy(m.Annotations, withoutEmpty(map[string]string{annotationDisks: encodeDisks(t.Disks)}))
	if m.Spec.NetworkInterfaces, err = c.interfaces(ctx, t, labels); err != nil {
		return nil, err
	}
	if zone := goal.Spec.Zone; zone != "" {
		err = c.place(ctx, &m.Spec, zone)
	}
	return m, err
}

func labelsAnnotation(labels map[string]string) map[string]string {
	return withoutEmpty(map[string]string{annotationLabels: joinKeys(labels)})
}

// bootDisk is a disk on the host, or with a disk type a Volume of that class.
func (c *catalog) bootDisk(ctx context.Context, t *provider.Template, marks map[string]string) (api.MachineVolume, error) {
	disk := api.MachineVolume{Name: bootVolume}
	switch {
	case t.Image == "" || strings.ContainsFunc(t.Image, unicode.IsSpace):
		return disk, provider.Invalid(string(provider.FieldImage), "must be the OCI reference of an operating system image")
	case int64(t.DiskGB) > maxDiskGB:
		return disk, provider.Invalid(string(provider.FieldDiskGB), "is too large")
	case t.DiskGB == 0 && t.DiskType != "":
		return disk, provider.Invalid(string(provider.FieldDiskGB), "is needed with a disk type: a Volume has no default size")
	}
	if t.DiskType == "" {
		disk.LocalDisk = &api.LocalDisk{Image: t.Image}
		if t.DiskGB > 0 {
			disk.LocalDisk.SizeLimit = resource.NewQuantity(int64(t.DiskGB)*gibibyte, resource.BinarySI)
		}
		return disk, nil
	}
	spec := volumeSpec(t.DiskType, t.DiskGB)
	spec.DataSource.OSImage.Image = t.Image
	disk.Ephemeral = &api.EphemeralVolume{Template: api.VolumeTemplate{Metadata: api.TemplateMeta{Labels: marks}, Spec: spec}}
	_, err := resolve[api.VolumeClass](ctx, c, string(provider.FieldDiskType), t.DiskType)
	return disk, err
}

func (c *catalog) interfaces(ctx context.Context, t *provider.Template, labels map[string]string) ([]api.MachineInterface, error) {
	primary := provider.NetworkAttachment{Network: cmp.Or(t.Network, c.network), Subnet: cmp.Or(t.Subnet, c.subnet)}
	attachments := append([]provider.NetworkAttachment{primary}, t.AdditionalNetworks...)
	if len(attachments) > maxInterfaces {
		return nil, provider.Invalid(string(provider.FieldAdditionalNetworks), "has more than %d entries", maxInterfaces-1)
	}
	entries := make([]api.MachineInterface, len(attachments))
	for i, attachment := range attachments {
		path := "template"
		if i > 0 {
			path = fmt.Sprintf("%s[%d]", provider.FieldAdditionalNetworks, i-1)
		}
		if _, err := resolve[api.Network](ctx, c, path+".network", attachment.Network); err != nil {
			return nil, err
		}
		address, family, err := c.addressFrom(ctx, path+".subnet", attachment.Subnet)
		if err != nil {
			return nil, err
		}
		spec := api.NetworkInterfaceSpec{
			NetworkRef: api.Ref{Name: attachment.Network}, IPFamilies: []corev1.IPFamily{family}, IPs: []api.IPSource{address},
		}
		if i == 0 && t.PublicIP {
			spec.VirtualIP = &api.VirtualIPSource{Ephemeral: &api.EphemeralVirtualIP{
				Template: api.VirtualIPTemplate{Spec: api.VirtualIPSpec{Type: api.Public, IPFamily: family}},
			}}
		}
		entries[i] = api.MachineInterface{
			Name:      interfacePrefix + strconv.Itoa(i),
			Ephemeral: &api.EphemeralInterface{Template: api.InterfaceTemplate{Metadata: api.TemplateMeta{Labels: labels}, Spec: spec}},
		}
	}
	return entries, nil
}
