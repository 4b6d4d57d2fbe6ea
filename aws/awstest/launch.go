package awstest

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"slices"
	"time"
)

const (
	maxUserData = 16 << 10
)

// zonalToken is a client token, which holds only within the zone of its request.
type zonalToken struct{ token, zone string }

// launched is what a token was first used for. instance is nil if that launch met a stockout.
type launched struct {
	request  string
	instance *instance
}

// launchRequest is a RunInstances request whose references have been checked.
type launchRequest struct {
	params
	nic    params
	subnet *subnet
	image  *image
	groups []groupRef
}

func (c *Cloud) runInstances(p params) (any, *Error) {
	if !c.launches.AllowN(c.now, 1) {
		return nil, &Error{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	}
	in, err := c.launchOnce(p)
	if err != nil {
		return nil, err
	}
	return launchRecord{Account, []instance{in.reply()}}, nil
}

// launchOnce launches an instance, unless the request's token has already done so.
func (c *Cloud) launchOnce(p params) (*instance, *Error) {
	r, err := c.checkLaunch(p)
	if err != nil {
		return nil, err
	}
	token := zonalToken{p.get("ClientToken"), r.subnet.Zone}
	earlier, repeated := c.tokens[token]
	switch {
	case !repeated:
	case earlier.request != p.values.Encode():
		return nil, refuse("IdempotentParameterMismatch", "Arguments on this idempotent request are inconsistent with arguments used in previous request(s).")
	case earlier.instance == nil:
		return nil, outOfStock(r)
	case earlier.instance.State == stateTerminated:
		return nil, refuse("IdempotentInstanceTerminated", "The client token '%s' is associated with a terminated instance.", token.token)
	default:
		return earlier.instance, nil
	}

	in, err := c.launch(r)
	spent := err == nil || err.Status == http.StatusInternalServerError
	if token.token != "" && spent {
		c.tokens[token] = launched{p.values.Encode(), in}
	}
	return in, err
}

func (c *Cloud) checkLaunch(p params) (r launchRequest, err *Error) {
	r = launchRequest{params: p, nic: params{p.values, "NetworkInterface.1."}}
	subnetID := cmp.Or(r.nic.get("SubnetId"), p.get("SubnetId"), c.subnets[0].ID)
	r.subnet = c.subnet(subnetID)
	r.image = find(c.images, func(i *image) bool { return i.ID == p.get("ImageId") })
	kind := c.instanceType(p.get("InstanceType"))
	switch {
	case p.get("MinCount") != "1" || p.get("MaxCount") != "1":
		return r, refuse("UnsupportedOperation", "The emulator launches one instance at a time.")
	case r.subnet == nil:
		return r, refuse("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", subnetID)
	case r.image == nil:
		return r, refuse("InvalidAMIID.NotFound", "The image id '[%s]' does not exist", p.get("ImageId"))
	case kind == nil:
		return r, refuse("InvalidParameterValue", "Invalid value '%s' for InstanceType.", p.get("InstanceType"))
	case !slices.Contains(kind.Architectures, r.image.Architecture):
		return r, refuse("InvalidParameterValue", "The architecture '%s' of the specified instance type does not match the architecture '%s' of the specified AMI.",
			kind.Architectures[0], r.image.Architecture)
	case !slices.Contains(kind.zones, r.subnet.Zone):
		return r, refuse("Unsupported", "Your requested instance type (%s) is not supported in your requested Availability Zone (%s).", kind.Name, r.subnet.Zone)
	}
	r.groups, err = c.groupRefs(r.subnet.VPC, append(r.nic.list("SecurityGroupId"), p.list("SecurityGroupId")...))
	return r, cmp.Or(err, r.checkSettings(), r.checkDisks())
}

func (r launchRequest) checkSettings() *Error {
	userData, badBase64 := base64.StdEncoding.DecodeString(r.get("UserData"))
	other := func(name, known string) bool { return r.has(name) && r.get(name) != known }
	instanceLevel := r.has("SubnetId") || r.has("SecurityGroupId.1")
	switch {
	case len(r.get("ClientToken")) > 64:
		return refuse("InvalidParameterValue", "Value for parameter ClientToken is invalid: it exceeds 64 characters.")
	case r.nic.has("DeviceIndex") && instanceLevel:
		return refuse("InvalidParameterCombination", "Network interfaces and an instance-level subnet ID or security groups may not be specified on the same request")
	case badBase64 != nil:
		return refuse("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.")
	case len(userData) > maxUserData:
		return refuse("InvalidParameterValue", "User data is limited to %d bytes", maxUserData)
	case other("KeyName", KeyPair):
		return refuse("InvalidKeyPair.NotFound", "The key pair '%s' does not exist", r.get("KeyName"))
	case other("Placement.GroupName", PlacementGroup):
		return refuse("InvalidPlacementGroup.Unknown", "The Placement Group '%s' is unknown.", r.get("Placement.GroupName"))
	case other("IamInstanceProfile.Name", InstanceProfile), other("IamInstanceProfile.Arn", profileARN):
		return refuse("InvalidParameterValue", "Value for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name")
	}
	return nil
}

const profileARN = "arn:aws:iam::" + Account + ":instance-profile/" + InstanceProfile

func (r launchRequest) checkDisks() *Error {
	for _, m := range r.each("BlockDeviceMapping") {
		size := m.number("Ebs.VolumeSize", r.image.SizeGB)
		if m.get("DeviceName") == r.image.RootDevice && size < r.image.SizeGB {
			return refuse("InvalidBlockDeviceMapping", "Volume of size %dGB is smaller than snapshot, expect size >= %dGB", size, r.image.SizeGB)
		}
	}
	return nil
}

func outOfStock(r launchRequest) *Error {
	return &Error{http.StatusInternalServerError, "InsufficientInstanceCapacity",
		"We currently do not have sufficient " + r.get("InstanceType") + " capacity in the Availability Zone you requested (" + r.subnet.Zone + ")."}
}

func (c *Cloud) launch(r launchRequest) (*instance, *Error) {
	in := r.newInstance()
	shortage := find(c.shortages, func(s *SellOut) bool { return s.covers(in) })
	var (
		nicTags, volumeTags tagSet
		errs                [3]*Error
	)
	in.Tags, errs[0] = tagsAtCreation(r.params, "instance")
	nicTags, errs[1] = tagsAtCreation(r.params, "network-interface")
	volumeTags, errs[2] = tagsAtCreation(r.params, "volume")
	switch err := cmp.Or(errs[:]...); {
	case err != nil:
		return nil, err
	case c.quota >= 0 && len(c.liveInstances()) >= c.quota:
		return nil, refuse("VcpuLimitExceeded", "You have requested more vCPU capacity than your current vCPU limit allows for the instance bucket that the specified instance type belongs to.")
	case shortage != nil && !shortage.Late:
		return nil, outOfStock(r)
	}

	in.ID = c.newID("i")
	in.createdAt = c.now.Truncate(time.Millisecond)
	in.nic = c.addInterface(r.subnet, r.groups)
	in.nic.Tags = nicTags
	in.nic.Attachment = &attachment{Instance: in.ID}
	c.addDisks(in, r, volumeTags)
	c.instances = append(c.instances, in)
	c.boot(in)
	if shortage != nil {
		const code = "Server.InsufficientInstanceCapacity"
		c.after(c.config.Delays.Boot/2, func() {
			c.terminate(in, &stateReason{code, code + ": Insufficient capacity to satisfy instance request"})
		})
	}
	return in, nil
}

func (r launchRequest) newInstance() *instance {
	in := &instance{
		Image: r.image.ID, Type: r.get("InstanceType"), Token: r.get("ClientToken"), KeyPair: r.get("KeyName"), Zone: r.subnet.Zone,
		Placement: r.get("Placement.GroupName"), Lifecycle: r.get("InstanceMarketOptions.MarketType"), RootDevice: r.image.RootDevice,
		HTTPTokens: cmp.Or(r.get("MetadataOptions.HttpTokens"), "optional"),
		userData:   r.get("UserData"), protected: r.get("DisableApiTermination") == "true",
	}
	in.wantsPublicIP = r.subnet.IsDefault
	if r.nic.has("AssociatePublicIpAddress") {
		in.wantsPublicIP = r.nic.get("AssociatePublicIpAddress") == "true"
	}
	if r.has("IamInstanceProfile.Name") || r.has("IamInstanceProfile.Arn") {
		in.Profile = &profile{profileARN}
	}
	reservation := params{r.values, "CapacityReservationSpecification."}
	if id := reservation.get("CapacityReservationTarget.CapacityReservationId"); id != "" {
		in.Reservation.Target = &target{id}
	} else {
		in.Reservation.Preference = cmp.Or(reservation.get("CapacityReservationPreference"), "open")
	}
	return in
}

func (c *Cloud) addDisks(in *instance, r launchRequest, tags tagSet) {
	add := func(device string, m params) {
		v := &volume{
			ID: c.newID("vol"), SizeGB: m.number("Ebs.VolumeSize", r.image.SizeGB), Type: cmp.Or(m.get("Ebs.VolumeType"), r.image.VolumeType),
			Tags: tags, instance: in.ID,
		}
		c.volumes = append(c.volumes, v)
		in.Disks = append(in.Disks, attached{device, v.ID, m.get("Ebs.DeleteOnTermination") != "false"})
	}
	for _, m := range r.each("BlockDeviceMapping") {
		add(m.get("DeviceName"), m)
	}
	if !slices.ContainsFunc(in.Disks, func(a attached) bool { return a.Device == in.RootDevice }) {
		add(in.RootDevice, params{})
	}
}

func (c *Cloud) liveInstances() []*instance {
	return slices.DeleteFunc(slices.Clone(c.instances), func(in *instance) bool { return in.State == stateTerminated })
}
