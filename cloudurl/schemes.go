package cloudurl

import (
	"context"

	"github.com/muster/muster/aws"
	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/ironcore"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/provider"
)

// scheme is one kind of URL.
type scheme struct {
	// parts name what comes between the slashes. optional says that the only one may be left out.
	parts    []string
	optional bool
	// emulated are the parts that the emulator answers to, if there is one.
	emulated   []string
	extensions map[provider.Kind]provider.Extension
	open       func(context.Context, URL, settings) (provider.Provider, error)
}

func (u URL) lookup() (scheme, bool) {
	switch u.scheme {
	case "mock":
		return scheme{open: func(context.Context, URL, settings) (provider.Provider, error) {
			return mock.New(mock.Config{}), nil
		}}, true
	case "openstack":
		return scheme{
			parts: []string{"CLOUD"}, optional: true, emulated: []string{"demo"},
			extensions: byKind(openstack.InstanceExtension{}, openstack.InstanceExtension{}, openstack.LoadBalancerExtension{}),
			open: func(ctx context.Context, u URL, s settings) (provider.Provider, error) {
				if u.emulated {
					auth, transport := u.emulatedOpenStack()
					return openstack.New(ctx, openstack.Config{Auth: auth, Transport: transport, Store: s.store})
				}
				return openstack.New(ctx, openstack.Config{Cloud: u.parts[0], Store: s.store})
			},
		}, true
	case "gke":
		return scheme{
			parts:      []string{"PROJECT", "LOCATION", "CLUSTER"},
			emulated:   []string{gketest.Project, gketest.Region, gketest.Cluster},
			extensions: byKind(gke.NodeGroupExtension{}, gce.InstanceExtension{}, gce.LoadBalancerExtension{}),
			open: func(ctx context.Context, u URL, _ settings) (provider.Provider, error) {
				return gke.New(ctx, gke.Config{Project: u.parts[0], Location: u.parts[1], Cluster: u.parts[2], Options: u.google()})
			},
		}, true
	case "gce":
		return scheme{
			parts:      []string{"PROJECT", "REGION"},
			emulated:   []string{gketest.Project, gketest.Region},
			extensions: byKind(gce.InstanceExtension{}, gce.InstanceExtension{}, gce.LoadBalancerExtension{}),
			open: func(ctx context.Context, u URL, _ settings) (provider.Provider, error) {
				return gce.New(ctx, gce.Config{Project: u.parts[0], Region: u.parts[1], Options: u.google()})
			},
		}, true
	case "aws":
		return scheme{
			parts:      []string{"REGION", "BUCKET"},
			emulated:   []string{awstest.Region, awstest.Bucket},
			extensions: byKind(aws.InstanceExtension{}, aws.InstanceExtension{}, aws.LoadBalancerExtension{}),
			open: func(ctx context.Context, u URL, s settings) (provider.Provider, error) {
				config := aws.Config{Region: u.parts[0], Bucket: u.parts[1], Store: s.store}
				if u.emulated {
					cloud := newAWS()
					config.AWS = cloud.AWSConfig()
					config.Transport = u.transport(cloud)
				}
				return aws.New(ctx, config)
			},
		}, true
	case "ironcore":
		return scheme{
			parts: []string{"NAMESPACE"}, optional: true, emulated: []string{"default"},
			extensions: byKind(ironcore.InstanceExtension{}, ironcore.InstanceExtension{}, nil),
			open: func(ctx context.Context, u URL, s settings) (provider.Provider, error) {
				config := ironcore.Config{Namespace: u.parts[0], Store: s.store}
				if u.emulated {
					config.RESTConfig = u.emulatedIronCore()
				}
				return ironcore.New(ctx, config)
			},
		}, true
	}
	return scheme{}, false
}

func byKind(group, instance, loadBalancer provider.Extension) map[provider.Kind]provider.Extension {
	return map[provider.Kind]provider.Extension{
		provider.KindNodeGroup: group, provider.KindInstance: instance, provider.KindLoadBalancer: loadBalancer,
	}
}
