package aws

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
)

// maxTagged is how many resources DescribeTags takes.
const maxTagged = 20

// loadBalancers is the driver of Network Load Balancers. Each has a listener and a
// target group for each port, and one or two security groups.
type loadBalancers struct {
	*catalog
	// interfaceLocks keep this process's load balancers from editing one interface's security groups at once.
	interfaceLocks *expiring.Map[string, chan struct{}]
	// writtenGroups holds each interface's security groups as lately set, so that a read that lags does not undo that.
	writtenGroups *expiring.Map[string, []string]
}

// taggedBalancer is a load balancer's main part.
type taggedBalancer struct {
	elbtypes.LoadBalancer
	tags tags
}

func (b taggedBalancer) arn() string { return sdk.ToString(b.LoadBalancerArn) }

// key has AWS's name for a load balancer that Muster did not make.
func (b taggedBalancer) key() balancerKey {
	k := balancerOf(b.tags)
	k.name = cmp.Or(k.name, sdk.ToString(b.LoadBalancerName))
	return k
}

// List implements [provider.Driver].
func (d *loadBalancers) List(ctx context.Context, r provider.ListRequest) (found []provider.LoadBalancer, failure error) {
	all, err := d.listBalancers(ctx, func(name string) bool { return r.IncludeUnowned || strings.HasPrefix(name, ownerPrefix(r.Owner)) })
	if err != nil {
		return nil, err
	}
	for _, b := range all {
		key := b.key()
		if !r.IncludeUnowned && key.owner != r.Owner {
			continue
		}
		if r.NodeGroup != "" {
			if n, _ := decodeNotes(b.tags); n.namesGroup(r.NodeGroup) {
				found = append(found, provider.LoadBalancer{Marks: driverkit.MarksOf(b.tags), Spec: provider.LoadBalancerSpec{Name: key.name}})
			}
			continue
		}
		v, err := d.readParts(ctx, provider.ReadRequest{Owner: key.owner, Name: key.name}, &b)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		found = append(found, *v.observed)
	}
	return found, failure
}

// listBalancers returns the Network Load Balancers whose names on AWS match. AWS cannot filter by tag.
func (d *loadBalancers) listBalancers(ctx context.Context, match func(awsName string) bool) ([]taggedBalancer, error) {
	pages := elb.NewDescribeLoadBalancersPaginator(d.elb, &elb.DescribeLoadBalancersInput{PageSize: sdk.Int32(elbPageSize)})
	all, err := collect(ctx, pages, func(page *elb.DescribeLoadBalancersOutput) []elbtypes.LoadBalancer { return page.LoadBalancers })
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(b elbtypes.LoadBalancer) bool {
		return b.Type != elbtypes.LoadBalancerTypeEnumNetwork || !match(sdk.ToString(b.LoadBalancerName))
	})
	arns := make([]string, len(all))
	for i, b := range all {
		arns[i] = sdk.ToString(b.LoadBalancerArn)
	}
	tagged, err := d.readTags(ctx, arns)
	found := make([]taggedBalancer, len(all))
	for i, b := range all {
		found[i] = taggedBalancer{b, tagged[arns[i]]}
	}
	return found, err
}

// readTags returns the tags of load balancers and target groups, by ARN.
func (d *loadBalancers) readTags(ctx context.Context, arns []string) (map[string]tags, error) {
	tagged := map[string]tags{}
	for batch := range slices.Chunk(arns, maxTagged) {
		out, err := d.elb.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: batch})
		if err != nil {
			return nil, goneMeanwhile(err)
		}
		for _, description := range out.TagDescriptions {
			t := tags{}
			for _, tag := range description.Tags {
				t[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
			}
			tagged[sdk.ToString(description.ResourceArn)] = t
		}
	}
	return tagged, nil
}

// goneMeanwhile keeps the absence of a part that an earlier request showed from passing for that of the whole.
func goneMeanwhile(err error) error {
	if errors.Is(err, provider.ErrNotFound) {
		return recode(err, provider.ErrUnavailable)
	}
	return err
}

// balancerNamed returns whatever has the key's name on AWS, without its tags, or nil.
func (d *loadBalancers) balancerNamed(ctx context.Context, key balancerKey) (*taggedBalancer, error) {
	out, err := d.elb.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{Names: []string{key.awsName()}})
	switch {
	case err != nil:
		return nil, unlessGone(err)
	case len(out.LoadBalancers) == 0:
		return nil, provider.Errorf(provider.ErrUnavailable, "AWS neither showed nor denied the load balancer %s", key.awsName())
	}
	return &taggedBalancer{LoadBalancer: out.LoadBalancers[0]}, nil
}

// Read implements [provider.Driver].
func (d *loadBalancers) Read(ctx context.Context, r provider.ReadRequest) (provider.LoadBalancerView, error) {
	main, err := d.balancerNamed(ctx, balancerKey{r.Owner, r.Name})
	if err == nil && main == nil && r.IncludeUnowned {
		main, err = d.namesake(ctx, r.Name)
		if main != nil {
			r.Owner = main.key().owner
		}
	}
	if err != nil {
		return nil, err
	}
	v, err := d.readParts(ctx, r, main)
	if err != nil {
		return nil, err
	}
	return v, nil
}

// namesake returns anyone's load balancer of that name, preferably one with no owner, or nil.
func (d *loadBalancers) namesake(ctx context.Context, name string) (*taggedBalancer, error) {
	all, err := d.listBalancers(ctx, func(awsName string) bool { return awsName == name || strings.Contains(awsName, shortHash(name, 10)) })
	all = slices.DeleteFunc(all, func(b taggedBalancer) bool { return b.key().name != name })
	if err != nil || len(all) == 0 {
		return nil, err
	}
	return new(slices.MinFunc(all, func(a, b taggedBalancer) int { return cmp.Compare(a.key().owner, b.key().owner) })), nil
}
