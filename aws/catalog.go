package aws

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

var imageIDPattern = regexp.MustCompile(`^ami-[0-9a-f]{8,17}$`)

// catalog resolves what specs refer to. Its errors name the spec's field.
type catalog struct {
	clients
	region      string
	imageOwners []string

	offerings       driverkit.Cache[string, []string]
	images          driverkit.Cache[string, ec2types.Image]
	vpcs            driverkit.Cache[string, string]
	subnets         driverkit.Cache[subnetQuery, []ec2types.Subnet]
	securityGroups  driverkit.Cache[securityGroupQuery, string]
	keyPairs        driverkit.Cache[string, struct{}]
	placementGroups driverkit.Cache[string, string]
	reservations    driverkit.Cache[string, string]
}

// Zones implements [provider.Provider]. It leaves out Local Zones and Wavelength Zones.
func (p *Provider) Zones(ctx context.Context, _ provider.ZonesRequest) ([]provider.Zone, error) {
	out, err := p.catalog.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err != nil {
		return nil, err
	}
	var zones []provider.Zone
	for _, z := range out.AvailabilityZones {
		if sdk.ToString(z.ZoneType) == "availability-zone" && z.State != ec2types.AvailabilityZoneStateUnavailable {
			zones = append(zones, provider.Zone{Name: sdk.ToString(z.ZoneName), Region: p.catalog.region})
		}
	}
	slices.SortFunc(zones, func(a, b provider.Zone) int { return cmp.Compare(a.Name, b.Name) })
	return zones, nil
}

// MachineType implements [provider.Provider].
func (p *Provider) MachineType(ctx context.Context, r provider.MachineTypeRequest) (*provider.MachineType, error) {
	input := &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(r.Name)}}
	out, err := p.catalog.ec2.DescribeInstanceTypes(ctx, input)
	if err != nil && !strings.HasPrefix(awsCode(err), "InvalidInstanceType") {
		return nil, err
	}
	if err != nil || len(out.InstanceTypes) == 0 {
		return nil, provider.Errorf(provider.ErrNotFound, "there is no instance type %q in %s", r.Name, p.catalog.region)
	}
	if r.Zone != "" {
		zones, err := p.catalog.zonesOffering(ctx, r.Name)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(zones, r.Zone) {
			return nil, provider.Errorf(provider.ErrNotFound, "there is no instance type %q in %s", r.Name, r.Zone)
		}
	}
	return observeMachineType(out.InstanceTypes[0]), nil
}

func observeMachineType(info ec2types.InstanceTypeInfo) *provider.MachineType {
	t := &provider.MachineType{
		Name:      string(info.InstanceType),
		CPUs:      int(sdk.ToInt32(orZero(info.VCpuInfo).DefaultVCpus)),
		MemoryMiB: int(sdk.ToInt64(orZero(info.MemoryInfo).SizeInMiB)),
	}
	for _, architecture := range orZero(info.ProcessorInfo).SupportedArchitectures {
		switch strings.TrimSuffix(string(architecture), "_mac") {
		case "x86_64":
			t.Architecture = "amd64"
		case "arm64":
			t.Architecture = "arm64"
		}
	}
	for _, gpu := range orZero(info.GpuInfo).Gpus {
		words := strings.Fields(sdk.ToString(gpu.Manufacturer) + " " + sdk.ToString(gpu.Name))
		// A type with a share of a GPU has a count of zero, and shows the machine one device.
		count := max(int(sdk.ToInt32(gpu.Count)), 1)
		t.Accelerators = append(t.Accelerators, provider.Accelerator{Type: strings.ToLower(strings.Join(words, "-")), Count: count})
	}
	return t
}

// orZero reads a part of a reply that may be left out.
func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// zonesOffering returns the zones that have an instance type.
func (c *catalog) zonesOffering(ctx context.Context, machineType string) ([]string, error) {
	return c.offerings.Get(ctx, machineType, func(ctx context.Context) ([]string, error) {
		pages := ec2.NewDescribeInstanceTypeOfferingsPaginator(c.ec2, &ec2.DescribeInstanceTypeOfferingsInput{
			LocationType: ec2types.LocationTypeAvailabilityZone, Filters: []ec2types.Filter{filter("instance-type", machineType)},
		})
		return collect(ctx, pages, func(page *ec2.DescribeInstanceTypeOfferingsOutput) (zones []string) {
			for _, offering := range page.InstanceTypeOfferings {
				if string(offering.InstanceType) == machineType {
					zones = append(zones, sdk.ToString(offering.Location))
				}
			}
			return zones
		})
	})
}

// image resolves an ID, a name, or the path of an SSM parameter that holds an ID.
func (c *catalog) image(ctx context.Context, ref string) (ec2types.Image, error) {
	const field = string(provider.FieldImage)
	if ref == "" {
		return ec2types.Image{}, provider.Invalid(field, "is needed: EC2 has no default image")
	}
	return c.images.Get(ctx, ref, func(ctx context.Context) (ec2types.Image, error) {
		ref, err := c.imageParameter(ctx, ref)
		if err != nil {
			return ec2types.Image{}, err
		}
		input := &ec2.DescribeImagesInput{IncludeDeprecated: new(true)}
		if imageIDPattern.MatchString(ref) {
			input.Filters = []ec2types.Filter{filter("image-id", ref)}
		} else {
			// Anyone can publish an image under any name.
			input.Owners = c.imageOwners
			input.Filters = []ec2types.Filter{filter("name", ref)}
		}
		images, err := collect(ctx, ec2.NewDescribeImagesPaginator(c.ec2, input), func(page *ec2.DescribeImagesOutput) []ec2types.Image { return page.Images })
		if err != nil {
			return ec2types.Image{}, err
		}
		return driverkit.Pick(field, "image", ref, images, func(i ec2types.Image) (string, string) {
			return sdk.ToString(i.ImageId), sdk.ToString(i.Name)
		})
	})
}

// imageParameter returns the value of the SSM parameter that ref names, or else ref itself.
func (c *catalog) imageParameter(ctx context.Context, ref string) (string, error) {
	name, explicit := strings.CutPrefix(ref, "resolve:ssm:")
	if !explicit && !strings.HasPrefix(ref, "/") {
		return ref, nil
	}
	out, err := c.ssm.GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	if hasCode(err, "ParameterNotFound", "ValidationException") {
		return "", provider.Invalid(string(provider.FieldImage), "there is no SSM parameter %q", name)
	}
	if err != nil {
		return "", err
	}
	id := sdk.ToString(orZero(out.Parameter).Value)
	if !imageIDPattern.MatchString(id) {
		return "", provider.Invalid(string(provider.FieldImage), "the SSM parameter %q does not hold the ID of an image", name)
	}
	return id, nil
}

// checkKeyPair accepts "".
func (c *catalog) checkKeyPair(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	return errorOf(c.keyPairs.Get(ctx, name, func(ctx context.Context) (struct{}, error) {
		out, err := c.ec2.DescribeKeyPairs(ctx, &ec2.DescribeKeyPairsInput{Filters: []ec2types.Filter{filter("key-name", name)}})
		if err == nil && len(out.KeyPairs) == 0 {
			err = provider.Invalid(fieldKeyPair, "there is no key pair %q", name)
		}
		return struct{}{}, err
	}))
}

// placementGroup returns the name of the group that a placement names, or "" for nil.
func (c *catalog) placementGroup(ctx context.Context, p *provider.Placement) (string, error) {
	const field = string(provider.FieldPlacement)
	switch {
	case p == nil || *p == provider.Placement{}:
		return "", nil
	case p.TPUTopology != "":
		return "", provider.Unsupported(field+".tpuTopology", "aws has no TPUs")
	case p.Compact:
		return "", provider.Unsupported(field+".compact", "name a cluster placement group in policy instead")
	}
	return c.placementGroups.Get(ctx, p.Policy, func(ctx context.Context) (string, error) {
		out, err := c.ec2.DescribePlacementGroups(ctx, &ec2.DescribePlacementGroupsInput{})
		if err != nil {
			return "", err
		}
		group, err := driverkit.Pick(field+".policy", "placement group", p.Policy, out.PlacementGroups, func(g ec2types.PlacementGroup) (string, string) {
			return sdk.ToString(g.GroupId), sdk.ToString(g.GroupName)
		})
		return sdk.ToString(group.GroupName), err
	})
}

// reservation returns a reservation in the form that an instance shows: nil for
// any that is open, which is EC2's default, and a specific one by its ID.
func (c *catalog) reservation(ctx context.Context, r *provider.Reservation) (*provider.Reservation, error) {
	switch {
	case r == nil || r.Affinity == provider.ReservationAny:
		return nil, nil
	case r.Affinity == provider.ReservationNone:
		return r, nil
	}
	id, err := c.reservations.Get(ctx, r.Name, func(ctx context.Context) (string, error) {
		input := &ec2.DescribeCapacityReservationsInput{Filters: []ec2types.Filter{filter("state", "active")}}
		pages := ec2.NewDescribeCapacityReservationsPaginator(c.ec2, input)
		all, err := collect(ctx, pages, func(page *ec2.DescribeCapacityReservationsOutput) []ec2types.CapacityReservation {
			return page.CapacityReservations
		})
		if err != nil {
			return "", err
		}
		const field = string(provider.FieldReservation) + ".name"
		found, err := driverkit.Pick(field, "active capacity reservation", r.Name, all, func(r ec2types.CapacityReservation) (string, string) {
			return sdk.ToString(r.CapacityReservationId), tagsOf(r.Tags)[tagName]
		})
		return sdk.ToString(found.CapacityReservationId), err
	})
	return &provider.Reservation{Affinity: provider.ReservationSpecific, Name: id}, err
}
