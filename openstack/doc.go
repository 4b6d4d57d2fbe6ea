// Package openstack is Muster's provider for OpenStack: instances on Nova, node
// groups on plain Nova with their records in Glance, and load balancers on Octavia.
//
//	cloud, err := openstack.New(ctx, openstack.Config{Cloud: "prod"})
//	if err != nil {
//		return err
//	}
//	client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster-a"})
//
// Settings that only OpenStack has go in an [InstanceExtension] or a
// [LoadBalancerExtension]. Package openstacktest emulates a cloud for tests.
package openstack
