package aws

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// tokenPrefix begins the client token of every launch.
	tokenPrefix = "muster-"
	// Data disks are the devices /dev/sdf to /dev/sdp.
	maxDataDisks    = 11
	maxDiskGB       = 64 << 10
	defaultDiskType = string(ec2types.VolumeTypeGp3)
	// metadataHops lets containers reach the metadata service.
	metadataHops = 2
)

// launch is a goal with all its references resolved.
type launch struct {
	goal      provider.InstanceGoal
	extension InstanceExtension
	image     ec2types.Image
	subnet    subnet
	// disks are the boot disk and then the data disks.
	disks          []provider.Disk
	securityGroups []string
	placementGroup string
	reservation    *provider.Reservation
}

func (d *instances) create(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	l, err := d.resolve(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	write := driverkit.Write(fmt.Sprintf("launch instance %q", goal.Name), func(ctx context.Context) error { return d.run(ctx, l) })
	return provider.Step{Writes: driverkit.Together(driverkit.Committing(write)), Waiting: describeInstance(goal.Name) + " to start"}, nil
}

func (d *instances) resolve(ctx context.Context, goal provider.InstanceGoal) (l launch, err error) {
	l.goal = goal
	t := goal.Spec.Template
	if err := cmp.Or(goal.Spec.Extensions.Decode(&l.extension), checkLabels(string(provider.FieldLabels), t.Labels)); err != nil {
		return l, err
	}
	l.subnet, err = d.chooseSubnet(ctx, goal, l.extension)
	if err != nil {
		return l, err
	}
	l.image, err = d.image(ctx, t.Image)
	if err != nil {
		return l, err
	}
	l.disks, err = resolveDisks(t, l.image)
	if err != nil {
		return l, err
	}
	l.securityGroups, err = d.securityGroupIDs(ctx, l.subnet.vpc, l.extension.SecurityGroups)
	if err != nil {
		return l, err
	}
	l.placementGroup, err = d.placementGroup(ctx, t.Placement)
	if err != nil {
		return l, err
	}
	l.reservation, err = d.reservation(ctx, t.Reservation)
	if err != nil {
		return l, err
	}
	return l, d.checkKeyPair(ctx, l.extension.KeyPair)
}

func instanceNetwork(t provider.Template, e InstanceExtension) networkRequest {
	return networkRequest{path: "template.", network: t.Network, subnet: t.Subnet, subnets: e.Subnets}
}

// chooseSubnet gives the same answer for the same token, which holds only within one zone.
func (d *instances) chooseSubnet(ctx context.Context, goal provider.InstanceGoal, e InstanceExtension) (subnet, error) {
	t := goal.Spec.Template
	offered, err := d.zonesOffering(ctx, t.MachineType)
	if err != nil {
		return subnet{}, err
	}
	if len(offered) == 0 {
		return subnet{}, provider.Invalid("template.machineType", "there is no instance type %q in %s", t.MachineType, d.region)
	}
	subnets, err := d.allowedSubnets(ctx, instanceNetwork(t, e))
	if err != nil {
		return subnet{}, err
	}
	if goal.Spec.Zone != "" {
		return subnetIn(goal.Spec.Zone, subnets)
	}

	if request := instanceNetwork(t, e); !request.namesSubnets() {
		subnets = d.outsideLocalZones(subnets)
	}
	zones := slices.DeleteFunc(zonesOf(subnets), func(zone string) bool { return !slices.Contains(offered, zone) })
	if len(zones) == 0 {
		return subnet{}, provider.Invalid("template.machineType", "there is no instance type %q in %s", t.MachineType, strings.Join(zonesOf(subnets), ", "))
	}
	// The machines of a cluster placement group must share a zone.
	seed := cmp.Or(orZero(t.Placement).Policy, goal.Token)
	return subnetIn(zones[crc32.ChecksumIEEE([]byte(seed))%uint32(len(zones))], subnets)
}

// resolveDisks returns the boot disk and then the data disks, with their defaults filled in.
func resolveDisks(t provider.Template, image ec2types.Image) ([]provider.Disk, error) {
	var root ec2types.EbsBlockDevice
	for _, mapping := range image.BlockDeviceMappings {
		if sdk.ToString(mapping.DeviceName) == sdk.ToString(image.RootDeviceName) {
			root = orZero(mapping.Ebs)
		}
	}
	least := int(sdk.ToInt32(root.VolumeSize))
	if t.DiskGB != 0 && t.DiskGB < least {
		return nil, provider.Invalid(string(provider.FieldDiskGB), "the image needs at least %d", least)
	}
	if len(t.Disks) > maxDataDisks {
		return nil, provider.Invalid(string(provider.FieldDisks), "at most %d are allowed", maxDataDisks)
	}
	err := checkDisk(string(provider.FieldDiskGB), string(provider.FieldDiskType), provider.Disk{SizeGB: t.DiskGB, Type: t.DiskType})
	disks := []provider.Disk{{SizeGB: cmp.Or(t.DiskGB, least), Type: cmp.Or(t.DiskType, string(root.VolumeType))}}
	for i, disk := range t.Disks {
		field := fmt.Sprintf("%s[%d]", provider.FieldDisks, i)
		err = cmp.Or(err, checkDisk(field+".sizeGB", field+".type", disk))
		disk.Type = cmp.Or(disk.Type, defaultDiskType)
		disks = append(disks, disk)
	}
	return disks, err
}

func checkDisk(sizeField, typeField string, disk provider.Disk) error {
	types := ec2types.VolumeType("").Values()
	switch {
	case disk.SizeGB > maxDiskGB:
		return provider.Invalid(sizeField, "must be at most %d", maxDiskGB)
	case disk.Type != "" && !slices.Contains(types, ec2types.VolumeType(disk.Type)):
		return provider.Invalid(typeField, "%q is none of %v", disk.Type, types)
	}
	return nil
}

// request returns a new request each time, since a hook may edit it.
func (l launch) request() *ec2.RunInstancesInput {
	t := l.goal.Spec.Template
	token := sha256.Sum256([]byte(l.goal.Token))
	input := &ec2.RunInstancesInput{
		ClientToken: new(fmt.Sprintf("%s%x", tokenPrefix, token[:20])),
		MinCount:    sdk.Int32(1), MaxCount: sdk.Int32(1),
		InstanceType: ec2types.InstanceType(t.MachineType),
		ImageId:      new(*l.image.ImageId),
		KeyName:      optional(l.extension.KeyPair),
		UserData:     optional(base64.StdEncoding.EncodeToString([]byte(t.UserData))),
		NetworkInterfaces: []ec2types.InstanceNetworkInterfaceSpecification{{
			DeviceIndex: sdk.Int32(0), SubnetId: new(l.subnet.id), Groups: slices.Clone(l.securityGroups),
			AssociatePublicIpAddress: new(t.PublicIP), DeleteOnTermination: new(true),
		}},
		BlockDeviceMappings: l.blockDevices(),
		MetadataOptions: &ec2types.InstanceMetadataOptionsRequest{
			HttpTokens: ec2types.HttpTokensStateRequired, HttpPutResponseHopLimit: sdk.Int32(metadataHops),
		},
		TagSpecifications: []ec2types.TagSpecification{
			{ResourceType: ec2types.ResourceTypeInstance, Tags: l.instanceTags().forEC2()},
			{ResourceType: ec2types.ResourceTypeVolume, Tags: l.partTags().forEC2()},
			{ResourceType: ec2types.ResourceTypeNetworkInterface, Tags: l.partTags().forEC2()},
		},
	}
	if profile := l.extension.InstanceProfile; strings.HasPrefix(profile, "arn:") {
		input.IamInstanceProfile = &ec2types.IamInstanceProfileSpecification{Arn: &profile}
	} else if profile != "" {
		input.IamInstanceProfile = &ec2types.IamInstanceProfileSpecification{Name: &profile}
	}
	if t.Spot {
		input.InstanceMarketOptions = &ec2types.InstanceMarketOptionsRequest{MarketType: ec2types.MarketTypeSpot}
	}
	if l.placementGroup != "" {
		input.Placement = &ec2types.Placement{GroupName: new(l.placementGroup)}
	}
	switch r := orZero(l.reservation); r.Affinity {
	case provider.ReservationNone:
		input.CapacityReservationSpecification = &ec2types.CapacityReservationSpecification{
			CapacityReservationPreference: ec2types.CapacityReservationPreferenceNone,
		}
	case provider.ReservationSpecific:
		input.CapacityReservationSpecification = &ec2types.CapacityReservationSpecification{
			CapacityReservationTarget: &ec2types.CapacityReservationTarget{CapacityReservationId: &r.Name},
		}
	}
	return input
}

func (l launch) blockDevices() (mappings []ec2types.BlockDeviceMapping) {
	for i, disk := range l.disks {
		device := sdk.ToString(l.image.RootDeviceName)
		if i > 0 {
			device = fmt.Sprintf("/dev/sd%c", 'f'+i-1)
		}
		if disk.SizeGB == 0 {
			continue // The image does not boot from EBS.
		}
		mappings = append(mappings, ec2types.BlockDeviceMapping{DeviceName: &device, Ebs: &ec2types.EbsBlockDevice{
			VolumeSize: new(int32(disk.SizeGB)), VolumeType: ec2types.VolumeType(disk.Type), DeleteOnTermination: new(!disk.Keep),
		}})
	}
	return mappings
}

// partTags go on the instance's volumes and its interface.
func (l launch) partTags() tags {
	t := tags(driverkit.MarkLabels(l.goal.Marks, l.goal.Membership))
	maps.Copy(t, l.goal.Spec.Template.Labels)
	t[tagName] = l.goal.Name
	return t
}

func (l launch) instanceTags() tags {
	template := l.goal.Spec.Template
	t := l.partTags()
	t[tagDisks] = encodeDisks(l.disks)
	if len(template.Image) <= maxTagValue {
		t[tagImage] = template.Image
	}
	if len(template.Labels) > 0 {
		t[tagLabels] = encodeLabelKeys(template.Labels)
	}
	if template.PublicIP {
		t[tagPublicIP] = "true"
	}
	if template.UserData != "" {
		t[tagUserData] = "true"
	}
	return t
}

func (d *instances) run(ctx context.Context, l launch) error {
	input := l.request()
	if d.beforeCreate != nil {
		if err := d.beforeCreate(ctx, input); err != nil {
			return err
		}
	}
	if err := d.pace(ctx); err != nil {
		return err
	}
	out, err := d.ec2.RunInstances(ctx, input)
	if err != nil {
		return d.refusal(err, l)
	}
	if len(out.Instances) == 0 {
		return provider.Errorf(provider.ErrUnavailable, "the reply to RunInstances has no instance")
	}
	made := out.Instances[0]
	if stateOf(made) == provider.StateDeleting {
		return provider.Errorf(provider.ErrConflict, "the client token is that of %s, which has been terminated", sdk.ToString(made.InstanceId))
	}
	l.goal.ReportCreated(providerID(l.subnet.zone, sdk.ToString(made.InstanceId)))
	return nil
}

// pace waits for a turn under EC2's limit on launches, which is far below that on other requests.
func (d *instances) pace(ctx context.Context) error {
	turn := d.launches.Reserve()
	if turn.Delay() == 0 {
		return nil
	}
	err := retry.Sleep(ctx, turn.Delay())
	if err != nil {
		turn.Cancel()
	}
	return err
}

// refusal says what a failed launch means for the spec.
func (d *instances) refusal(err error, l launch) error {
	e := provider.AsError(err)
	e.Message = l.goal.Spec.Template.UserData.Redact(e.Message)
	switch code := awsCode(err); {
	case code == "Unsupported" && strings.Contains(e.Message, "Availability Zone"):
		e.Code = provider.ErrOutOfCapacity // Another zone has the type.
	case code == "Unsupported":
		e.Code = provider.ErrUnsupported
	case code == "InvalidParameterValue" && strings.Contains(e.Message, "iamInstanceProfile"):
		e.Field = fieldInstanceProfile
	case code == "InvalidGroup.NotFound":
		e.Code = provider.ErrInvalid
		e.Field = fieldSecurityGroups
	case strings.HasPrefix(code, "InvalidAMIID"):
		e.Field = string(provider.FieldImage)
	}
	if errors.Is(e, provider.ErrInvalid) {
		// A name may have come to mean something else.
		d.images.Forget()
		d.subnets.Forget()
		d.securityGroups.Forget()
	}
	return e
}
