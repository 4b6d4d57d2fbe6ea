package aws

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/muster/muster/provider"
)

// The tags by which Kubernetes' controllers find the subnets for load balancers.
const (
	tagPublicSubnet   = "kubernetes.io/role/elb"
	tagInternalSubnet = "kubernetes.io/role/internal-elb"
)

// resolve returns the layout that meets a spec. have is empty for a load balancer that
// does not exist. Otherwise a field that the spec leaves unset keeps its value from it.
func (v *balancerView) resolve(ctx context.Context, spec *provider.LoadBalancerSpec, have layout) (want layout, err error) {
	var extension LoadBalancerExtension
	if err := spec.Extensions.Decode(&extension); err != nil {
		return want, err
	}
	want = layout{
		notes: notes{
			Description: cmp.Or(spec.Description, have.Description), Backends: have.Backends,
			OpenFirewall: spec.OpenFirewall, WarmUp: spec.WarmUp, Drain: spec.Drain,
		},
		internal: spec.Internal, crossZone: extension.CrossZone,
		sticky: spec.SessionAffinity == provider.SessionAffinityClientIP || (spec.SessionAffinity == "" && have.sticky),
	}
	if !slices.Equal(spec.SourceRanges, []string{everyone}) {
		want.sourceRanges = spec.SourceRanges
	}
	want.pools, err = poolsFor(spec.Listeners)
	if err != nil {
		return want, err
	}
	network := networkRequest{network: spec.Network, subnet: spec.Subnet, subnets: extension.Subnets}
	if err := v.resolveSubnets(ctx, network, have, &want); err != nil {
		return want, err
	}
	if err := v.resolveAddress(ctx, spec.Address, have, &want); err != nil {
		return want, err
	}
	want.otherGroups, err = v.securityGroupIDs(ctx, want.vpc, extension.SecurityGroups)
	return want, err
}

func (v *balancerView) resolveSubnets(ctx context.Context, r networkRequest, have layout, want *layout) error {
	stays, err := v.staysInSubnets(ctx, r, have)
	if err != nil {
		return err
	}
	if stays && have.internal == want.internal {
		want.vpc = have.vpc
		want.subnets = have.subnets
		return nil
	}
	if !r.namesSubnets() {
		r.network = cmp.Or(r.network, have.vpc)
	}
	subnets, err := v.allowedSubnets(ctx, r)
	if err == nil && !r.namesSubnets() {
		subnets, err = oneInEachZone(v.outsideLocalZones(subnets), want.internal)
	}
	if err != nil {
		return err
	}
	want.vpc = subnets[0].vpc
	want.subnets = subnetIDs(subnets)
	return nil
}

// staysInSubnets reports that the load balancer exists, and that the spec names no subnets and no other VPC.
func (v *balancerView) staysInSubnets(ctx context.Context, r networkRequest, have layout) (bool, error) {
	if have.vpc == "" || r.namesSubnets() {
		return false, nil
	}
	if !differs(have.vpc, r.network) {
		return true, nil
	}
	vpc, err := v.vpc(ctx, string(provider.FieldLoadBalancerNetwork), r.network)
	return vpc == have.vpc, err
}

// oneInEachZone chooses among a VPC's subnets. If some are tagged for load balancers, only those count.
func oneInEachZone(subnets []subnet, internal bool) (chosen []subnet, _ error) {
	role := tagPublicSubnet
	if internal {
		role = tagInternalSubnet
	}
	tagged := slices.DeleteFunc(slices.Clone(subnets), func(s subnet) bool {
		value, ok := s.tags[role]
		return !ok || (value != "" && value != "1")
	})
	if len(tagged) > 0 {
		subnets = tagged
	}
	for _, zone := range zonesOf(subnets) {
		s, err := subnetIn(zone, subnets)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, s)
	}
	return chosen, nil
}

func (v *balancerView) resolveAddress(ctx context.Context, address string, have layout, want *layout) (err error) {
	const field = string(provider.FieldAddress)
	has := slices.ContainsFunc(v.addresses, func(ip netip.Addr) bool { return ip.String() == address })
	want.address = have.address
	if !have.keepsFrontend(*want) || (address != "" && !has) {
		want.address = address
	}
	switch {
	case want.address == "":
		return nil
	case len(want.subnets) != 1:
		return provider.Invalid(field, "needs a load balancer in one subnet, and this has %d: set subnet", len(want.subnets))
	case want.internal || have.keepsFrontend(*want):
		return nil
	}
	want.allocation, err = v.elasticIP(ctx, want.address)
	return err
}

// elasticIP returns the allocation of an address that is free, or that this load balancer has.
func (v *balancerView) elasticIP(ctx context.Context, address string) (string, error) {
	out, err := v.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: []ec2types.Filter{filter("public-ip", address)}})
	if err != nil {
		return "", err
	}
	if len(out.Addresses) == 0 {
		return "", provider.Invalid(string(provider.FieldAddress), "%s is not one of the account's Elastic IPs", address)
	}
	found := out.Addresses[0]
	user := sdk.ToString(found.NetworkInterfaceId)
	if user == "" {
		return sdk.ToString(found.AllocationId), nil
	}
	interfaces, err := v.describeInterfaces(ctx, filter("network-interface-id", user))
	switch {
	case err != nil:
		return "", err
	case len(interfaces) > 0 && !strings.HasPrefix(sdk.ToString(interfaces[0].Description), v.key.interfacePrefix()):
		return "", provider.Errorf(provider.ErrInUse, "the network interface %s has the address %s", user, address)
	case v.main == nil:
		return "", provider.Errorf(provider.ErrBusy, "the load balancer's predecessor still has the address %s", address)
	}
	return sdk.ToString(found.AllocationId), nil
}
