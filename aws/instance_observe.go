package aws

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// observe describes an instance. One that is terminated does not exist, unless its launch
// failed: that stays, as Failed, until it is deleted, so that it is not repeated at once.
func (d *instances) observe(raw ec2types.Instance) (in provider.Instance, exists bool) {
	t := tagsOf(raw.Tags)
	id := sdk.ToString(raw.InstanceId)
	zone := sdk.ToString(orZero(raw.Placement).AvailabilityZone)
	in = provider.Instance{
		Marks: driverkit.MarksOf(t),
		Spec:  provider.InstanceSpec{Name: nameOf(raw), Zone: zone, Template: observeTemplate(raw, t), Extensions: pack(observeExtension(raw))},
		Status: provider.InstanceStatus{
			ID: id, ProviderID: providerID(zone, id), State: stateOf(raw), Zone: zone, Region: d.region, Addresses: addressesOf(raw),
			MachineType: string(raw.InstanceType), Labels: t.labels(), Membership: driverkit.MembershipOf(t),
			CreatedAt: createdAt(raw), HasUserData: t[tagUserData] != "",
		},
	}
	if in.Status.State != provider.StateDeleting {
		return in, true
	}
	dismissed := t[tagDismissed] != "" || d.dismissed.Has(id)
	if failure := launchFailure(raw); failure != nil && in.Owner != "" && !dismissed {
		in.Status.State = provider.StateFailed
		in.Status.Error = failure
		in.Status.NeverRan = true
		return in, true
	}
	return in, orZero(raw.State).Name != ec2types.InstanceStateNameTerminated
}

// nameOf returns the ID of an instance that has no name.
func nameOf(raw ec2types.Instance) string {
	for _, tag := range raw.Tags {
		if sdk.ToString(tag.Key) == tagName && sdk.ToString(tag.Value) != "" {
			return *tag.Value
		}
	}
	return sdk.ToString(raw.InstanceId)
}

func stateOf(raw ec2types.Instance) provider.State {
	switch orZero(raw.State).Name {
	case ec2types.InstanceStateNameRunning:
		if raw.PrivateIpAddress == nil && raw.Ipv6Address == nil {
			return provider.StatePending // The read lags, and a machine without an address cannot be used.
		}
		return provider.StateRunning
	case ec2types.InstanceStateNameStopping:
		return provider.StateStopping
	case ec2types.InstanceStateNameStopped:
		return provider.StateStopped
	case ec2types.InstanceStateNameShuttingDown, ec2types.InstanceStateNameTerminated:
		return provider.StateDeleting
	}
	return provider.StatePending
}

// launchFailure returns why EC2 terminated an instance that it had accepted, or nil if that is not why it ended.
func launchFailure(raw ec2types.Instance) *provider.Error {
	reason := orZero(raw.StateReason)
	code := sdk.ToString(reason.Code)
	e := &provider.Error{Code: provider.ErrFailed, Message: cmp.Or(sdk.ToString(reason.Message), code)}
	switch {
	case code == "Server.InsufficientInstanceCapacity":
		e.Code = provider.ErrOutOfCapacity
	case code == "Client.VolumeLimitExceeded":
		e.Code = provider.ErrQuotaExceeded
	case strings.HasSuffix(code, ".InternalError"), strings.HasPrefix(code, "Client.Invalid"):
	default:
		return nil
	}
	return e
}

// createdAt is when the primary interface was attached. LaunchTime is that of the latest start.
func createdAt(raw ec2types.Instance) time.Time {
	for _, nic := range raw.NetworkInterfaces {
		if attachment := orZero(nic.Attachment); sdk.ToInt32(attachment.DeviceIndex) == 0 && attachment.AttachTime != nil {
			return *attachment.AttachTime
		}
	}
	return sdk.ToTime(raw.LaunchTime)
}

// addressesOf returns the primary addresses of each interface. The secondary ones belong to Pods.
func addressesOf(raw ec2types.Instance) (addresses []provider.Address) {
	add := func(kind provider.AddressType, text *string) {
		ip, err := netip.ParseAddr(sdk.ToString(text))
		address := provider.Address{Type: kind, IP: ip}
		if err == nil && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	add(provider.AddressInternal, raw.PrivateIpAddress)
	add(provider.AddressExternal, raw.PublicIpAddress)
	byDevice := func(a, b ec2types.InstanceNetworkInterface) int {
		return cmp.Compare(sdk.ToInt32(orZero(a.Attachment).DeviceIndex), sdk.ToInt32(orZero(b.Attachment).DeviceIndex))
	}
	for _, nic := range slices.SortedStableFunc(slices.Values(raw.NetworkInterfaces), byDevice) {
		add(provider.AddressInternal, nic.PrivateIpAddress)
		add(provider.AddressExternal, orZero(nic.Association).PublicIp)
		if len(nic.Ipv6Addresses) > 0 {
			add(provider.AddressInternal, nic.Ipv6Addresses[0].Ipv6Address)
		}
	}
	return addresses
}

func observeTemplate(raw ec2types.Instance, t tags) provider.Template {
	template := provider.Template{
		MachineType: string(raw.InstanceType),
		Image:       cmp.Or(t[tagImage], sdk.ToString(raw.ImageId)),
		Network:     sdk.ToString(raw.VpcId),
		Subnet:      sdk.ToString(raw.SubnetId),
		Labels:      t.specLabels(),
		PublicIP:    t[tagPublicIP] != "" || raw.PublicIpAddress != nil,
		Spot:        raw.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot,
	}
	setDisks(&template, decodeDisks(t[tagDisks]))
	if group := sdk.ToString(orZero(raw.Placement).GroupName); group != "" {
		template.Placement = &provider.Placement{Policy: group}
	}
	reservation := orZero(raw.CapacityReservationSpecification)
	if id := orZero(reservation.CapacityReservationTarget).CapacityReservationId; id != nil {
		template.Reservation = &provider.Reservation{Affinity: provider.ReservationSpecific, Name: *id}
	} else if reservation.CapacityReservationPreference == ec2types.CapacityReservationPreferenceNone {
		template.Reservation = &provider.Reservation{Affinity: provider.ReservationNone}
	}
	return template
}

// setDisks takes the boot disk and then the data disks.
func setDisks(t *provider.Template, disks []provider.Disk) {
	if len(disks) > 0 {
		t.DiskGB = disks[0].SizeGB
		t.DiskType = disks[0].Type
	}
	if len(disks) > 1 {
		t.Disks = disks[1:]
	}
}

// observeExtension leaves out the security groups that load balancers have added.
func observeExtension(raw ec2types.Instance) InstanceExtension {
	e := InstanceExtension{InstanceProfile: profileName(sdk.ToString(orZero(raw.IamInstanceProfile).Arn)), KeyPair: sdk.ToString(raw.KeyName)}
	for _, group := range raw.SecurityGroups {
		if !backendsGroupPattern.MatchString(sdk.ToString(group.GroupName)) {
			e.SecurityGroups = append(e.SecurityGroups, sdk.ToString(group.GroupId))
		}
	}
	slices.Sort(e.SecurityGroups)
	return e
}

// profileName takes the name or the ARN of an instance profile.
func profileName(ref string) string { return ref[strings.LastIndex(ref, "/")+1:] }

// pack returns nil for an extension that sets nothing.
func pack(e provider.Extension) provider.Extensions {
	if packed := provider.Extend(e); len(packed) > 0 {
		return packed
	}
	return nil
}
