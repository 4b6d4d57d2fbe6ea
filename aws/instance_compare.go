package aws

import (
	"cmp"
	"context"
	"encoding/base64"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// instanceComparison brings an instance's spec and a wanted one to the same spelling.
// It makes a request only for a field in which their texts differ.
type instanceComparison struct {
	*instances
	id                           string
	have, want                   provider.Template
	haveExtension, wantExtension InstanceExtension
}

// compare returns the differences between an instance and a spec.
func (d *instances) compare(ctx context.Context, in *provider.Instance, spec provider.InstanceSpec) ([]provider.FieldChange, error) {
	c := &instanceComparison{instances: d, id: in.Status.ID, have: in.Spec.Template, want: spec.Template}
	if err := cmp.Or(spec.Extensions.Decode(&c.wantExtension), in.Spec.Extensions.Decode(&c.haveExtension)); err != nil {
		return nil, err
	}
	steps := []func(context.Context) error{c.alignImage, c.alignNetwork, c.alignExtension, c.alignCapacity, c.readDisks, c.readUserData}
	if in.Status.State == provider.StateFailed {
		// A terminated instance no longer shows the rest.
		c.want = provider.Template{MachineType: c.want.MachineType, Image: c.want.Image, Labels: c.have.Labels}
		c.wantExtension = c.haveExtension
		steps = nil
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	have := provider.InstanceSpec{Zone: in.Spec.Zone, Template: c.have, Extensions: pack(c.haveExtension)}
	want := provider.InstanceSpec{Zone: cmp.Or(spec.Zone, have.Zone), Template: driverkit.Overlay(c.have, c.want), Extensions: pack(c.wantExtension)}
	return provider.Diff(have, want), nil
}

func differs(have, want string) bool { return want != "" && want != have }

func (c *instanceComparison) alignImage(ctx context.Context) error {
	if !differs(c.have.Image, c.want.Image) {
		return nil
	}
	image, err := c.image(ctx, c.want.Image)
	if err != nil {
		return err
	}
	raw, err := c.describe(ctx, c.id)
	if err == nil && sdk.ToString(raw.ImageId) == sdk.ToString(image.ImageId) {
		c.want.Image = c.have.Image
	}
	return err
}

func (c *instanceComparison) alignNetwork(ctx context.Context) error {
	r := instanceNetwork(c.want, c.wantExtension)
	sameText := !differs(c.have.Network, r.network) && !differs(c.have.Subnet, r.subnet)
	if sameText && len(r.subnets) == 0 {
		return nil
	}
	subnets, err := c.allowedSubnets(ctx, r)
	if err != nil {
		return err
	}
	c.want.Network = subnets[0].vpc
	if slices.Contains(subnetIDs(subnets), c.have.Subnet) {
		c.want.Subnet = c.have.Subnet
		c.wantExtension.Subnets = nil
	}
	return nil
}

func (c *instanceComparison) alignExtension(ctx context.Context) (err error) {
	have := c.haveExtension
	want := &c.wantExtension
	want.InstanceProfile = cmp.Or(profileName(want.InstanceProfile), have.InstanceProfile)
	want.KeyPair = cmp.Or(want.KeyPair, have.KeyPair)
	if len(want.SecurityGroups) == 0 {
		want.SecurityGroups = have.SecurityGroups
	}
	if !slices.Equal(want.SecurityGroups, have.SecurityGroups) {
		want.SecurityGroups, err = c.securityGroupIDs(ctx, cmp.Or(c.want.Network, c.have.Network), want.SecurityGroups)
	}
	return err
}

func (c *instanceComparison) alignCapacity(ctx context.Context) error {
	if orZero(c.want.Placement) != orZero(c.have.Placement) {
		group, err := c.placementGroup(ctx, c.want.Placement)
		if err != nil {
			return err
		}
		c.want.Placement = nil
		if group != "" {
			c.want.Placement = &provider.Placement{Policy: group}
		}
	}
	if c.have.Reservation == nil {
		c.have.Reservation = &provider.Reservation{Affinity: provider.ReservationAny}
	}
	if want := orZero(c.want.Reservation); want.Name == "" || want == *c.have.Reservation {
		return nil
	}
	var err error
	c.want.Reservation, err = c.reservation(ctx, c.want.Reservation)
	return err
}

// readDisks asks for the volumes of an instance that Muster did not launch.
func (c *instanceComparison) readDisks(ctx context.Context) error {
	wantsDisks := c.want.DiskGB != 0 || c.want.DiskType != "" || len(c.want.Disks) > 0
	if !wantsDisks || c.have.DiskGB != 0 {
		return nil
	}
	raw, err := c.describe(ctx, c.id)
	if err != nil {
		return err
	}
	pages := ec2.NewDescribeVolumesPaginator(c.ec2, &ec2.DescribeVolumesInput{Filters: []ec2types.Filter{filter("attachment.instance-id", c.id)}})
	volumes, err := collect(ctx, pages, func(page *ec2.DescribeVolumesOutput) []ec2types.Volume { return page.Volumes })
	setDisks(&c.have, disksOf(raw, volumes))
	return err
}

// disksOf returns the boot disk, and then the data disks in the order of their devices.
func disksOf(raw ec2types.Instance, volumes []ec2types.Volume) []provider.Disk {
	byID := map[string]ec2types.Volume{}
	for _, v := range volumes {
		byID[sdk.ToString(v.VolumeId)] = v
	}
	byDevice := func(a, b ec2types.InstanceBlockDeviceMapping) int {
		return cmp.Compare(sdk.ToString(a.DeviceName), sdk.ToString(b.DeviceName))
	}
	disks := make([]provider.Disk, 1)
	for _, mapping := range slices.SortedFunc(slices.Values(raw.BlockDeviceMappings), byDevice) {
		ebs := orZero(mapping.Ebs)
		volume := byID[sdk.ToString(ebs.VolumeId)]
		disk := provider.Disk{SizeGB: int(sdk.ToInt32(volume.Size)), Type: string(volume.VolumeType), Keep: !sdk.ToBool(ebs.DeleteOnTermination)}
		if sdk.ToString(mapping.DeviceName) == sdk.ToString(raw.RootDeviceName) {
			disks[0] = disk
		} else {
			disks = append(disks, disk)
		}
	}
	return disks
}

// readUserData asks for the user data itself, so that no tag need hold a digest of it.
func (c *instanceComparison) readUserData(ctx context.Context) error {
	if c.want.UserData == "" {
		return nil
	}
	input := &ec2.DescribeInstanceAttributeInput{InstanceId: &c.id, Attribute: ec2types.InstanceAttributeNameUserData}
	out, err := c.ec2.DescribeInstanceAttribute(ctx, input)
	if hasCode(err, "InvalidInstanceID.NotFound") {
		return recode(err, provider.ErrUnavailable) // A list has just shown it.
	}
	if err != nil {
		return err
	}
	data, err := base64.StdEncoding.DecodeString(sdk.ToString(orZero(out.UserData).Value))
	c.have.UserData = provider.UserData(data)
	return err
}
