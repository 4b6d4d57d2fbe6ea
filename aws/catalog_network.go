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

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

var idPattern = regexp.MustCompile(`^(vpc|subnet|sg)-[0-9a-f]{8,17}$`)

// networkRequest is what a spec says about its place in a network.
type networkRequest struct {
	// path begins the paths of the fields network and subnet.
	path            string
	network, subnet string
	// subnets are the extension's.
	subnets []string
}

// namesSubnets reports that the spec chooses its subnets itself.
func (r networkRequest) namesSubnets() bool { return r.subnet != "" || len(r.subnets) > 0 }

// subnet is what matters of one.
type subnet struct {
	id, vpc, zone string
	isDefault     bool
	tags          tags
}

// allowedSubnets returns the subnets that a spec names, or else all those of its VPC. They are in order of zone.
func (c *catalog) allowedSubnets(ctx context.Context, r networkRequest) ([]subnet, error) {
	if r.subnet != "" && len(r.subnets) > 0 {
		return nil, provider.Invalid(fieldSubnets, "cannot be set together with %ssubnet", r.path)
	}
	var (
		vpc string
		err error
	)
	if r.network != "" || !r.namesSubnets() {
		vpc, err = c.vpc(ctx, r.path+"network", r.network)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case r.subnet != "":
		return c.namedSubnets(ctx, r.path+"subnet", vpc, []string{r.subnet})
	case len(r.subnets) > 0:
		return c.namedSubnets(ctx, fieldSubnets, vpc, r.subnets)
	}
	all, err := c.findSubnets(ctx, subnetQuery{"vpc-id", vpc})
	if err == nil && len(all) == 0 {
		err = provider.Invalid(r.path+"network", "the VPC %s has no subnet", vpc)
	}
	return all, err
}

// vpc returns the ID of a VPC. With no ref it is the default one.
func (c *catalog) vpc(ctx context.Context, field, ref string) (string, error) {
	id, err := c.vpcs.Get(ctx, ref, func(ctx context.Context) (string, error) {
		by := filter("tag:"+tagName, ref)
		if ref == "" {
			by = filter("is-default", "true")
		} else if idPattern.MatchString(ref) {
			by = filter("vpc-id", ref)
		}
		pages := ec2.NewDescribeVpcsPaginator(c.ec2, &ec2.DescribeVpcsInput{Filters: []ec2types.Filter{by}})
		vpcs, err := collect(ctx, pages, func(page *ec2.DescribeVpcsOutput) []ec2types.Vpc { return page.Vpcs })
		switch {
		case err != nil:
			return "", err
		case ref == "" && len(vpcs) == 0:
			return "", provider.Invalid(field, "is needed: %s has no default VPC", c.region)
		case ref == "":
			return sdk.ToString(vpcs[0].VpcId), nil
		}
		vpc, err := driverkit.Pick(field, "VPC", ref, vpcs, func(v ec2types.Vpc) (string, string) {
			return sdk.ToString(v.VpcId), tagsOf(v.Tags)[tagName]
		})
		return sdk.ToString(vpc.VpcId), err
	})
	if e := provider.AsError(err); e != nil && e.Field != "" {
		e.Field = field // The lookup may have been shared with a spec of another kind.
		return "", e
	}
	return id, err
}

// subnetQuery is one of EC2's filters.
type subnetQuery struct{ name, value string }

func (c *catalog) findSubnets(ctx context.Context, q subnetQuery) ([]subnet, error) {
	found, err := c.subnets.Get(ctx, q, func(ctx context.Context) ([]ec2types.Subnet, error) {
		pages := ec2.NewDescribeSubnetsPaginator(c.ec2, &ec2.DescribeSubnetsInput{Filters: []ec2types.Filter{filter(q.name, q.value)}})
		return collect(ctx, pages, func(page *ec2.DescribeSubnetsOutput) []ec2types.Subnet { return page.Subnets })
	})
	subnets := make([]subnet, len(found))
	for i, s := range found {
		subnets[i] = subnet{
			id: sdk.ToString(s.SubnetId), vpc: sdk.ToString(s.VpcId), zone: sdk.ToString(s.AvailabilityZone),
			isDefault: sdk.ToBool(s.DefaultForAz), tags: tagsOf(s.Tags),
		}
	}
	slices.SortFunc(subnets, byZone)
	return subnets, err
}

func byZone(a, b subnet) int { return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(a.id, b.id)) }

// namedSubnets resolves subnets that must be in one VPC, and in different zones. vpc may be empty.
func (c *catalog) namedSubnets(ctx context.Context, field, vpc string, refs []string) ([]subnet, error) {
	var named []subnet
	for _, ref := range refs {
		q := subnetQuery{"tag:" + tagName, ref}
		if idPattern.MatchString(ref) {
			q.name = "subnet-id"
		}
		found, err := c.findSubnets(ctx, q)
		if err != nil {
			return nil, err
		}
		inVPC := slices.DeleteFunc(slices.Clone(found), func(s subnet) bool { return vpc != "" && s.vpc != vpc })
		if len(found) > 0 && len(inVPC) == 0 {
			return nil, provider.Invalid(field, "the subnet %q is not in the VPC %s", ref, vpc)
		}
		s, err := driverkit.Pick(field, "subnet", ref, inVPC, func(s subnet) (string, string) { return s.id, s.tags[tagName] })
		if err != nil {
			return nil, err
		}
		if slices.Contains(zonesOf(named), s.zone) {
			return nil, provider.Invalid(field, "has two subnets in %s", s.zone)
		}
		vpc = s.vpc
		named = append(named, s)
	}
	slices.SortFunc(named, byZone)
	return named, nil
}

// zonesOf returns the zones of sorted subnets, once each.
func zonesOf(subnets []subnet) (zones []string) {
	for _, s := range subnets {
		zones = append(zones, s.zone)
	}
	return slices.Compact(zones)
}

func subnetIDs(subnets []subnet) (ids []string) {
	for _, s := range subnets {
		ids = append(ids, s.id)
	}
	slices.Sort(ids)
	return ids
}

// subnetIn returns the only subnet in a zone, or else the zone's default one.
func subnetIn(zone string, subnets []subnet) (subnet, error) {
	inZone := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return s.zone != zone })
	switch len(inZone) {
	case 0:
		return subnet{}, provider.Invalid(string(provider.FieldZone), "there is no subnet to use in %q, only in %s", zone, strings.Join(zonesOf(subnets), ", "))
	case 1:
		return inZone[0], nil
	}
	if i := slices.IndexFunc(inZone, func(s subnet) bool { return s.isDefault }); i >= 0 {
		return inZone[i], nil
	}
	return subnet{}, provider.Invalid(fieldSubnets, "is needed, to choose among the subnets in %s: %s", zone, strings.Join(subnetIDs(inZone), ", "))
}

type securityGroupQuery struct{ vpc, ref string }

// securityGroupIDs resolves groups within a VPC, and sorts them.
func (c *catalog) securityGroupIDs(ctx context.Context, vpc string, refs []string) ([]string, error) {
	var ids []string
	for _, ref := range refs {
		id, err := c.securityGroups.Get(ctx, securityGroupQuery{vpc, ref}, func(ctx context.Context) (string, error) {
			by := filter("group-name", ref)
			if idPattern.MatchString(ref) {
				by = filter("group-id", ref)
			}
			found, err := c.describeSecurityGroups(ctx, filter("vpc-id", vpc), by)
			if err != nil {
				return "", err
			}
			if len(found) == 0 {
				return "", provider.Invalid(fieldSecurityGroups, "there is no security group %q in the VPC %s", ref, vpc)
			}
			return sdk.ToString(found[0].GroupId), nil
		})
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// outsideLocalZones leaves out the subnets in Local Zones and the like, unless there are no
// others. The name of a region's own zone is the region's and one letter.
func (c *catalog) outsideLocalZones(subnets []subnet) []subnet {
	own := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool { return len(s.zone) != len(c.region)+1 })
	if len(own) == 0 {
		return subnets
	}
	return own
}
