package awstest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// What a new cloud holds. Its instance types are t3.small, t3.medium, m6g.large,
// g5.xlarge, which is not offered in ZoneC, and p4d.24xlarge, which is always out of stock.
const (
	ZoneA = Region + "a"
	ZoneB = Region + "b"
	ZoneC = Region + "c"

	// Image is the name of an image of the account's. A stranger has published another under that name.
	Image = "node"
	// ImageParameter is an SSM parameter that holds the ID of one of Amazon's images.
	ImageParameter = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"

	// DefaultVPC has the subnets default-a, default-b and default-c.
	DefaultVPC = "default"
	// VPC has the subnets private-a, private-b, public-a and public-b, which are tagged
	// for internal and for public load balancers. Each VPC has the security groups "default" and "nodes".
	VPC = "main"

	KeyPair         = "admin"
	InstanceProfile = "node"
	PlacementGroup  = "rack"
	// Reservation is the name of a capacity reservation.
	Reservation = "held"
)

// catalog is what specs refer to.
type catalog struct {
	types           []*instanceType
	images          []*image
	vpcs            []*vpc
	subnets         []*subnet
	addresses       []*address
	placementGroups []*placementGroup
	reservations    []*reservation
}

type instanceType struct {
	Name          string   `xml:"instanceType"`
	CPUs          int      `xml:"vCpuInfo>defaultVCpus"`
	MemoryMiB     int      `xml:"memoryInfo>sizeInMiB"`
	Architectures []string `xml:"processorInfo>supportedArchitectures>item"`
	GPUs          *gpuInfo `xml:"gpuInfo"`
	zones         []string
}

type gpuInfo struct {
	Manufacturer string `xml:"gpus>item>manufacturer"`
	Name         string `xml:"gpus>item>name"`
	Count        int    `xml:"gpus>item>count"`
}

type image struct {
	ID           string `xml:"imageId"`
	Name         string `xml:"name"`
	Owner        string `xml:"imageOwnerId"`
	Alias        string `xml:"imageOwnerAlias,omitempty"`
	Architecture string `xml:"architecture"`
	RootDevice   string `xml:"rootDeviceName"`
	Device       string `xml:"blockDeviceMapping>item>deviceName"`
	SizeGB       int    `xml:"blockDeviceMapping>item>ebs>volumeSize"`
	VolumeType   string `xml:"blockDeviceMapping>item>ebs>volumeType"`
}

type vpc struct {
	ID        string `xml:"vpcId"`
	IsDefault bool   `xml:"isDefault"`
	Tags      tagSet `xml:"tagSet>item"`
}

type subnet struct {
	ID        string `xml:"subnetId"`
	VPC       string `xml:"vpcId"`
	Zone      string `xml:"availabilityZone"`
	IsDefault bool   `xml:"defaultForAz"`
	Tags      tagSet `xml:"tagSet>item"`
}

// address is an Elastic IP.
type address struct {
	ID        string `xml:"allocationId"`
	IP        string `xml:"publicIp"`
	Interface string `xml:"networkInterfaceId,omitempty"`
}

type placementGroup struct {
	ID   string `xml:"groupId"`
	Name string `xml:"groupName"`
}

type reservation struct {
	ID    string `xml:"capacityReservationId"`
	State string `xml:"state"`
	Tags  tagSet `xml:"tagSet>item"`
}

func zones() []string { return []string{ZoneA, ZoneB, ZoneC} }

func (c *Cloud) seed() {
	intel := []string{"x86_64"}
	c.types = []*instanceType{
		{"t3.small", 2, 2048, intel, nil, zones()},
		{"t3.medium", 2, 4096, intel, nil, zones()},
		{"m6g.large", 2, 8192, []string{"arm64"}, nil, zones()},
		{"g5.xlarge", 4, 16384, intel, &gpuInfo{"NVIDIA", "A10G", 1}, zones()[:2]},
		{"p4d.24xlarge", 96, 1179648, intel, &gpuInfo{"NVIDIA", "A100", 8}, zones()},
	}
	c.shortages = []*SellOut{{MachineType: "p4d.24xlarge"}}
	c.addImage("al2023-ami-kernel-default-x86_64", "137112412989").Alias = "amazon"
	c.addImage(Image, Account)
	c.addImage(Image, "999999999999")
	c.placementGroups = []*placementGroup{{c.newID("pg"), PlacementGroup}}
	c.reservations = []*reservation{{c.newID("cr"), "active", named(Reservation)}}

	standard := c.addVPC(DefaultVPC)
	standard.IsDefault = true
	for _, zone := range zones() {
		c.addSubnet(standard, "default", zone).IsDefault = true
	}
	custom := c.addVPC(VPC)
	for _, zone := range zones()[:2] {
		c.addSubnet(custom, "private", zone, tag{"kubernetes.io/role/internal-elb", "1"})
		c.addSubnet(custom, "public", zone, tag{"kubernetes.io/role/elb", "1"})
	}
	for _, g := range c.groups {
		g.seeded = true
	}
}

func (c *Cloud) addImage(name, owner string) *image {
	i := &image{ID: c.newID("ami"), Name: name, Owner: owner, Architecture: "x86_64", RootDevice: "/dev/xvda", Device: "/dev/xvda", SizeGB: 8, VolumeType: "gp3"}
	c.images = append(c.images, i)
	return i
}

func (c *Cloud) addVPC(name string) *vpc {
	v := &vpc{ID: c.newID("vpc"), Tags: named(name)}
	c.vpcs = append(c.vpcs, v)
	c.addGroup(v.ID, "default")
	c.addGroup(v.ID, "nodes")
	return v
}

func (c *Cloud) addSubnet(v *vpc, stem, zone string, tags ...tag) *subnet {
	s := &subnet{ID: c.newID("subnet"), VPC: v.ID, Zone: zone, Tags: append(named(stem+"-"+strings.TrimPrefix(zone, Region)), tags...)}
	c.subnets = append(c.subnets, s)
	return s
}

func (c *Cloud) subnet(id string) *subnet {
	return find(c.subnets, func(s *subnet) bool { return s.ID == id })
}

func (c *Cloud) instanceType(name string) *instanceType {
	return find(c.types, func(t *instanceType) bool { return t.Name == name })
}

func (c *Cloud) describeZones(params) (any, *Error) {
	type zone struct {
		Name   string `xml:"zoneName"`
		Type   string `xml:"zoneType"`
		State  string `xml:"zoneState"`
		Region string `xml:"regionName"`
	}
	all := []zone{{Region + "-bos-1a", "local-zone", "available", Region}}
	for _, name := range zones() {
		all = append(all, zone{name, "availability-zone", "available", Region})
	}
	return struct {
		Zones []zone `xml:"availabilityZoneInfo>item"`
	}{all}, nil
}

func (c *Cloud) describeTypes(p params) (any, *Error) {
	var found []*instanceType
	for _, name := range p.list("InstanceType") {
		t := c.instanceType(name)
		if t == nil {
			return nil, refuse("InvalidInstanceType", "The following supplied instance types do not exist: [%s]", name)
		}
		found = append(found, t)
	}
	return struct {
		Types []*instanceType `xml:"instanceTypeSet>item"`
	}{found}, nil
}

func (c *Cloud) describeOfferings(p params) (any, *Error) {
	type offering struct {
		Type     string `xml:"instanceType"`
		Location string `xml:"location"`
	}
	var all []*offering
	for _, t := range c.types {
		locations := []string{Region}
		if p.get("LocationType") == "availability-zone" {
			locations = t.zones
		}
		for _, location := range locations {
			all = append(all, &offering{t.Name, location})
		}
	}
	found, next, err := ec2List(c, p, all, fields[offering]{"instance-type": one(func(o *offering) string { return o.Type })})
	return struct {
		Offerings []*offering `xml:"instanceTypeOfferingSet>item"`
		Next      string      `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) describeImages(p params) (any, *Error) {
	owners := p.list("Owner")
	owned := func(i *image) bool {
		return slices.ContainsFunc(owners, func(owner string) bool {
			return owner == i.Owner || owner == i.Alias || (owner == "self" && i.Owner == Account)
		})
	}
	images := slices.DeleteFunc(slices.Clone(c.images), func(i *image) bool { return len(owners) > 0 && !owned(i) })
	found, next, err := ec2List(c, p, images, fields[image]{
		"image-id": one(func(i *image) string { return i.ID }),
		"name":     one(func(i *image) string { return i.Name }),
	})
	return struct {
		Images []*image `xml:"imagesSet>item"`
		Next   string   `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) describeVPCs(p params) (any, *Error) {
	found, next, err := ec2List(c, p, c.vpcs, fields[vpc]{
		"vpc-id":     one(func(v *vpc) string { return v.ID }),
		"is-default": one(func(v *vpc) string { return strconv.FormatBool(v.IsDefault) }),
		"tag:":       tagged(func(v *vpc) tagSet { return v.Tags }),
	})
	return struct {
		VPCs []*vpc `xml:"vpcSet>item"`
		Next string `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) describeSubnets(p params) (any, *Error) {
	found, next, err := ec2List(c, p, c.subnets, fields[subnet]{
		"subnet-id": one(func(s *subnet) string { return s.ID }),
		"vpc-id":    one(func(s *subnet) string { return s.VPC }),
		"tag:":      tagged(func(s *subnet) tagSet { return s.Tags }),
	})
	return struct {
		Subnets []*subnet `xml:"subnetSet>item"`
		Next    string    `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) describeKeyPairs(p params) (any, *Error) {
	type keyPair struct {
		Name string `xml:"keyName"`
	}
	found, err := filtered(p, []*keyPair{{KeyPair}}, fields[keyPair]{"key-name": one(func(k *keyPair) string { return k.Name })})
	return struct {
		Keys []*keyPair `xml:"keySet>item"`
	}{found}, err
}

func (c *Cloud) describeAddresses(p params) (any, *Error) {
	found, err := filtered(p, c.addresses, fields[address]{"public-ip": one(func(a *address) string { return a.IP })})
	return struct {
		Addresses []*address `xml:"addressesSet>item"`
	}{found}, err
}

func (c *Cloud) describePlacementGroups(p params) (any, *Error) {
	found, err := filtered(p, c.placementGroups, nil)
	return struct {
		Groups []*placementGroup `xml:"placementGroupSet>item"`
	}{found}, err
}

func (c *Cloud) describeReservations(p params) (any, *Error) {
	found, next, err := ec2List(c, p, c.reservations, fields[reservation]{"state": one(func(r *reservation) string { return r.State })})
	return struct {
		Reservations []*reservation `xml:"capacityReservationSet>item"`
		Next         string         `xml:"nextToken,omitempty"`
	}{found, next}, err
}

func (c *Cloud) serveSSM(w http.ResponseWriter, req *http.Request, body []byte) *Error {
	name := strings.TrimPrefix(req.Header.Get("X-Amz-Target"), "AmazonSSM.")
	if err := c.admit(name); err != nil {
		return err
	}
	var input struct{ Name string }
	switch {
	case name != "GetParameter" || json.Unmarshal(body, &input) != nil:
		return refuse("UnknownOperationException", "")
	case input.Name != ImageParameter:
		return refuse("ParameterNotFound", "")
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	_, _ = fmt.Fprintf(w, `{"Parameter":{"Name":%q,"Type":"String","Value":%q}}`, input.Name, c.images[0].ID)
	return nil
}
