package aws

import (
	"context"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/time/rate"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
)

// instances is the driver of EC2 instances.
type instances struct {
	*catalog
	account      string
	beforeCreate func(context.Context, *ec2.RunInstancesInput) error
	launches     *rate.Limiter
	// dismissed holds the IDs of the failed launches that this process has deleted, in case EC2 does not show tagDismissed.
	dismissed *expiring.Map[string, struct{}]
}

// Traits implements [provider.TraitReporter].
func (d *instances) Traits() provider.InstanceTraits {
	return provider.InstanceTraits{Project: d.account, Region: d.region, ReadLag: readLag, IdempotentCreates: true}
}

// Get implements [provider.InstanceDriver].
func (d *instances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	id := instanceID(r.ProviderID)
	raw, err := d.describe(ctx, id)
	if err != nil {
		return nil, err
	}
	in, exists := d.observe(raw)
	switch {
	case !exists:
		return nil, provider.Errorf(provider.ErrNotFound, "instance %s has been terminated", id)
	case tagsLag(raw):
		return nil, provider.Errorf(provider.ErrUnavailable, "EC2 does not show the tags of instance %s yet", id)
	}
	return &in, nil
}

// tagsLag reports that Muster has just launched the instance, so that it has tags though it shows none.
func tagsLag(raw ec2types.Instance) bool {
	young := time.Since(createdAt(raw)) < readLag
	return young && len(raw.Tags) == 0 && strings.HasPrefix(sdk.ToString(raw.ClientToken), tokenPrefix)
}

// describe reads one instance by its ID, which unlike a filter makes EC2 say that there is none.
func (d *instances) describe(ctx context.Context, id string) (ec2types.Instance, error) {
	out, err := d.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id}})
	if hasCode(err, "InvalidInstanceID.Malformed") {
		// The ID has the right form, but is not one that EC2 could have given out.
		err = recode(err, provider.ErrNotFound)
	}
	if err != nil {
		return ec2types.Instance{}, err
	}
	for _, raw := range instancesOf(out) {
		if sdk.ToString(raw.InstanceId) == id {
			return raw, nil
		}
	}
	// This is the answer for a while after a terminated instance has left the lists.
	return ec2types.Instance{}, provider.Errorf(provider.ErrNotFound, "there is no instance %s", id)
}

// List implements [provider.InstanceDriver].
func (d *instances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	wanted := tags{}
	if !r.IncludeUnowned {
		wanted[driverkit.LabelOwner] = r.Owner
	}
	if r.Name != "" {
		wanted[tagName] = r.Name
	}
	if r.NodeGroup != "" {
		wanted[driverkit.LabelGroup] = r.NodeGroup
	}
	input := &ec2.DescribeInstancesInput{MaxResults: sdk.Int32(ec2PageSize)}
	for _, tag := range wanted.forEC2() {
		input.Filters = append(input.Filters, filter("tag:"+*tag.Key, *tag.Value))
	}
	return collect(ctx, ec2.NewDescribeInstancesPaginator(d.ec2, input), func(page *ec2.DescribeInstancesOutput) (found []provider.Instance) {
		for _, raw := range instancesOf(page) {
			in, exists := d.observe(raw)
			if exists && len(driverkit.Missing(tagsOf(raw.Tags), wanted)) == 0 {
				found = append(found, in)
			}
		}
		return found
	})
}
