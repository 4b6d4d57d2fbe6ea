package aws

import (
	"context"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// The kinds of orphans.
const (
	kindTargetGroup   provider.Kind = "target group"
	kindSecurityGroup provider.Kind = "security group"
)

// FindOrphans implements [provider.OrphanFinder]. It finds the parts of load balancers that have gone.
func (d *loadBalancers) FindOrphans(ctx context.Context, r provider.OrphansRequest) ([]provider.Leftover, error) {
	// Parts are made before their load balancer, so they are read before it too.
	groups, err := d.describeSecurityGroups(ctx, filter("tag:"+driverkit.LabelOwner, r.Owner))
	if err != nil {
		return nil, err
	}
	pools, poolTags, err := d.unusedPools(ctx, r.Owner)
	if err != nil {
		return nil, err
	}
	balancers, err := d.listBalancers(ctx, func(name string) bool { return strings.HasPrefix(name, ownerPrefix(r.Owner)) })
	if err != nil {
		return nil, err
	}
	exists := existing(balancers, groups)
	orphaned := func(t tags) bool {
		key := balancerOf(t)
		return key.owner == r.Owner && key.name != "" && !exists[key]
	}

	var found []provider.Leftover
	for _, p := range pools {
		if t := poolTags[p.arn()]; orphaned(t) {
			found = append(found, provider.Leftover{Orphan: orphan(kindTargetGroup, p.name(), p.arn(), t), Delete: d.deletePool(p)})
		}
	}
	groups = slices.DeleteFunc(groups, func(g ec2types.SecurityGroup) bool { return !orphaned(tagsOf(g.Tags)) })
	for _, g := range groups {
		l, err := d.leftoverGroup(ctx, g, groups)
		if err != nil {
			return found, err
		}
		found = append(found, l)
	}
	return found, nil
}

func (d *loadBalancers) unusedPools(ctx context.Context, owner string) ([]*pool, map[string]tags, error) {
	pools, err := d.listPools(ctx, &elb.DescribeTargetGroupsInput{})
	if err != nil {
		return nil, nil, err
	}
	pools = slices.DeleteFunc(pools, func(p *pool) bool { return p.inUse() || !strings.HasPrefix(p.name(), ownerPrefix(owner)) })
	arns := make([]string, len(pools))
	for i, p := range pools {
		arns[i] = p.arn()
	}
	tagged, err := d.readTags(ctx, arns)
	return pools, tagged, err
}

// existing returns the keys of the load balancers. One that has lost its tags is known by its security group.
func existing(balancers []taggedBalancer, groups []ec2types.SecurityGroup) map[balancerKey]bool {
	exists := map[balancerKey]bool{}
	for _, b := range balancers {
		exists[b.key()] = true
		for _, g := range groups {
			if slices.Contains(b.SecurityGroups, sdk.ToString(g.GroupId)) {
				exists[balancerOf(tagsOf(g.Tags))] = true
			}
		}
	}
	return exists
}

func orphan(kind provider.Kind, name, id string, t tags) provider.Orphan {
	created, _ := time.Parse(time.RFC3339, t[tagCreated]) // Its age is otherwise unknown.
	return provider.Orphan{Ref: provider.Ref{Kind: kind, Name: name}, ID: id, CreatedAt: created, Reason: "there is no load balancer " + t[tagBalancer]}
}

// leftoverGroup has no write while an interface of AWS's, or a rule of one of the other orphans, holds the group.
func (d *loadBalancers) leftoverGroup(ctx context.Context, g ec2types.SecurityGroup, orphans []ec2types.SecurityGroup) (provider.Leftover, error) {
	id := sdk.ToString(g.GroupId)
	l := provider.Leftover{Orphan: orphan(kindSecurityGroup, sdk.ToString(g.GroupName), id, tagsOf(g.Tags))}
	namesIt := func(other ec2types.SecurityGroup) bool {
		return other.GroupId != g.GroupId && slices.ContainsFunc(rulesOf(other.IpPermissions), func(r rule) bool { return r.peer == id })
	}
	detach, held, err := d.usesOf(ctx, g)
	if err != nil || held || slices.ContainsFunc(orphans, namesIt) {
		return l, err
	}
	deletion := d.deleteGroup(g)
	l.Delete = driverkit.Write(deletion.Summary, func(ctx context.Context) error {
		for _, w := range append(detach, deletion) {
			if _, err := w.Do(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return l, nil
}
