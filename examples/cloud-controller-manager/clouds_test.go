package main

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/aws"
	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/ironcore"
	"github.com/muster/muster/ironcore/ironcoretest"
	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func emulatedOpenStack(t *testing.T) (provider.Provider, error) {
	emulator := openstacktest.New(openstacktest.Config{})
	login := emulator.Login(openstacktest.Demo)
	return openstack.New(t.Context(), openstack.Config{Transport: emulator, Auth: &gophercloud.AuthOptions{
		IdentityEndpoint: login.AuthURL, UserID: login.UserID, Password: login.Password, TenantID: login.ProjectID,
	}})
}

func emulatedGCE(t *testing.T) (provider.Provider, error) {
	return gce.New(t.Context(), gce.Config{
		Project: gketest.Project, Region: gketest.Region, Options: gketest.New(gketest.Config{}).ClientOptions(),
	})
}

func emulatedIronCore(t *testing.T) (provider.Provider, error) {
	return ironcore.New(t.Context(), ironcore.Config{
		RESTConfig: ironcoretest.New(ironcoretest.Config{}).RESTConfig(), Namespace: ironcoretest.Namespace, Subnet: "private-subnet",
	})
}

// settle calls again when asked to, as the service controller does, and checks that no call sleeps.
func settle(t *testing.T, call func() error) {
	t.Helper()
	for range 200 {
		start := time.Now()
		err := call()
		require.Zero(t, time.Since(start), "a worker was blocked")
		again, ok := errors.AsType[*api.RetryError](err)
		if !ok {
			require.NoError(t, err)
			return
		}
		time.Sleep(again.RetryAfter())
	}
	require.Fail(t, "it never settled")
}

func TestNodesAndAServiceOnEachCloud(t *testing.T) {
	for _, tt := range []struct {
		name, zone, machineType, image string
		open                           func(*testing.T) (provider.Provider, error)
	}{
		{"openstack", "az1", "small", "tiny", emulatedOpenStack},
		{"gce", "us-central1-a", "e2-small", "debian-12", emulatedGCE},
		{"ironcore", "az1", "small", "registry.example/os:1", emulatedIronCore},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				cloud, err := tt.open(t)
				require.NoError(t, err)
				machines, err := provider.NewClient(cloud, provider.Options{Owner: "machines"})
				require.NoError(t, err)
				client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster"})
				require.NoError(t, err)
				adapter, err := ccm.New(client, ccm.Config{
					InstanceLabels: map[string]string{"cluster": "a"}, LoadBalancers: ccm.LoadBalancerConfig{Network: "private"},
				})
				require.NoError(t, err)
				instances, _ := adapter.InstancesV2()
				balancers, _ := adapter.LoadBalancer()

				var nodes []*corev1.Node
				for _, name := range []string{"a", "b", "c"} {
					machine, err := machines.Instances.Ensure(ctx, provider.InstanceSpec{
						Name: name, Zone: tt.zone, Template: provider.Template{MachineType: tt.machineType, Image: tt.image, Network: "private"},
					})
					require.NoError(t, err)
					node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
					metadata, err := instances.InstanceMetadata(ctx, node)
					require.NoError(t, err)
					assert.Equal(t, machine.Status.ProviderID, metadata.ProviderID)
					assert.Equal(t, tt.zone, metadata.Zone)
					assert.Equal(t, tt.machineType, metadata.InstanceType)
					assert.NotEmpty(t, metadata.Region)
					assert.Len(t, metadata.NodeAddresses, 1)
					node.Spec.ProviderID = metadata.ProviderID
					nodes = append(nodes, node)
				}

				service := &corev1.Service{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1234"},
					Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}}},
				}
				serve := func(backends int) *provider.LoadBalancer {
					t.Helper()
					var status *corev1.LoadBalancerStatus
					settle(t, func() (err error) {
						status, err = balancers.EnsureLoadBalancer(ctx, "", service, nodes)
						return err
					})
					balancer, err := client.LoadBalancers.Get(ctx, balancers.GetLoadBalancerName(ctx, "", service))
					require.NoError(t, err)
					require.Len(t, status.Ingress, 1)
					assert.Equal(t, balancer.Status.Address.String(), status.Ingress[0].IP)
					assert.Len(t, balancer.Status.Listeners, len(service.Spec.Ports))
					for _, listener := range balancer.Status.Listeners {
						assert.Len(t, listener.Backends, backends)
					}
					return balancer
				}
				address := serve(3).Status.Address
				service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053})
				assert.Equal(t, address, serve(3).Status.Address)

				_, err = machines.Instances.Stop(ctx, "b")
				require.NoError(t, err)
				require.NoError(t, machines.Instances.Delete(ctx, "c"))
				for i, node := range nodes {
					exists, err := instances.InstanceExists(ctx, node)
					require.NoError(t, err)
					assert.Equal(t, i != 2, exists, node.Name)
					shutdown, err := instances.InstanceShutdown(ctx, node)
					require.NoError(t, err)
					assert.Equal(t, i == 1, shutdown, node.Name)
				}
				// The Node outlives its machine.
				service.Spec.Ports[0].Port = 443
				assert.Equal(t, address, serve(2).Status.Address)

				service.Annotations = map[string]string{ccm.AnnotationInternal: "true"}
				assert.True(t, serve(2).Spec.Internal)
				service.Annotations = nil
				assert.False(t, serve(2).Spec.Internal)

				settle(t, func() error { return balancers.EnsureLoadBalancerDeleted(ctx, "", service) })
				_, exists, err := balancers.GetLoadBalancer(ctx, "", service)
				require.NoError(t, err)
				assert.False(t, exists)
				orphans, err := client.Orphans(ctx)
				require.NoError(t, err)
				assert.Empty(t, orphans)
			})
		})
	}
}

// onGCE runs a test on an emulated project in virtual time. It gets the adapter, and a client of another owner for the machines.
func onGCE(t *testing.T, config ccm.Config, test func(t *testing.T, adapter *ccm.Cloud, client, machines *provider.Client)) {
	synctest.Test(t, func(t *testing.T) {
		cloud, err := emulatedGCE(t)
		require.NoError(t, err)
		machines, err := provider.NewClient(cloud, provider.Options{Owner: "machines"})
		require.NoError(t, err)
		client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster"})
		require.NoError(t, err)
		adapter, err := ccm.New(client, config)
		require.NoError(t, err)
		adapter.Initialize(nil, t.Context().Done())
		test(t, adapter, client, machines)
	})
}

func bootOnGCE(t *testing.T, machines *provider.Client, name, network string) *corev1.Node {
	machine, err := machines.Instances.Ensure(t.Context(), provider.InstanceSpec{
		Name: name, Zone: "us-central1-a", Template: provider.Template{MachineType: "e2-small", Image: "debian-12", Network: network},
	})
	require.NoError(t, err)
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: machine.Status.ProviderID}}
}

func TestANewNodeWaitsForItsInstancesLabels(t *testing.T) {
	onGCE(t, ccm.Config{InstanceLabels: map[string]string{"cluster": "a"}}, func(t *testing.T, adapter *ccm.Cloud, client, machines *provider.Client) {
		instances, _ := adapter.InstancesV2()
		node := bootOnGCE(t, machines, "a", "private")
		node.Spec.Taints = []corev1.Taint{{Key: api.TaintExternalCloudProvider}}
		_, err := instances.InstanceMetadata(t.Context(), node)
		require.ErrorIs(t, err, provider.ErrInProgress)

		time.Sleep(time.Minute)
		_, err = instances.InstanceMetadata(t.Context(), node)
		require.NoError(t, err)
		machine, err := client.Instances.Get(t.Context(), node.Spec.ProviderID)
		require.NoError(t, err)
		assert.Equal(t, "a", machine.Status.Labels["cluster"])
	})
}

// A rebuilt machine has the same provider ID, so the service controller sees no change.
func TestAMachineRebuiltUnderItsNameReturnsToItsLoadBalancer(t *testing.T) {
	config := ccm.Config{LoadBalancers: ccm.LoadBalancerConfig{Network: "private"}}
	onGCE(t, config, func(t *testing.T, adapter *ccm.Cloud, client, machines *provider.Client) {
		ctx := t.Context()
		balancers, _ := adapter.LoadBalancer()
		nodes := []*corev1.Node{bootOnGCE(t, machines, "a", "private"), bootOnGCE(t, machines, "b", "private"), bootOnGCE(t, machines, "elsewhere", "default")}
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1234"},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
		}
		settle(t, func() error {
			_, err := balancers.EnsureLoadBalancer(ctx, "", service, nodes)
			return err
		})
		backendsLater := func() int {
			time.Sleep(7 * time.Minute)
			balancer, err := client.LoadBalancers.Get(ctx, balancers.GetLoadBalancerName(ctx, "", service))
			require.NoError(t, err)
			return len(balancer.Status.Listeners[0].Backends)
		}
		require.Equal(t, 2, backendsLater())

		for _, name := range []string{"a", "b"} {
			require.NoError(t, machines.Instances.Delete(ctx, name))
			assert.Equal(t, 1, backendsLater())
			bootOnGCE(t, machines, name, "private")
			assert.Equal(t, 2, backendsLater())
		}
	})
}

func TestANodeAndAServiceOnAWS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		emulator := awstest.New(awstest.Config{})
		cloud, err := aws.New(ctx, aws.Config{AWS: emulator.AWSConfig(), Account: awstest.Account, Bucket: awstest.Bucket})
		require.NoError(t, err)
		client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster"})
		require.NoError(t, err)
		adapter, err := ccm.New(client, ccm.Config{LoadBalancers: ccm.LoadBalancerConfig{OpenFirewall: true}})
		require.NoError(t, err)
		instances, _ := adapter.InstancesV2()
		balancers, _ := adapter.LoadBalancer()

		var nodes []*corev1.Node
		for name, subnet := range map[string]string{"near": "default-a", "elsewhere": "private-a"} {
			machine, err := client.Instances.Ensure(ctx, provider.InstanceSpec{
				Name: name, Zone: awstest.ZoneA, Template: provider.Template{MachineType: "t3.small", Image: awstest.Image, Subnet: subnet},
			})
			require.NoError(t, err)
			hostName := "ip-" + strings.ReplaceAll(machine.Status.Addresses[0].IP.String(), ".", "-") + ".ec2.internal"
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: hostName}}
			metadata, err := instances.InstanceMetadata(ctx, node)
			require.NoError(t, err)
			require.Equal(t, machine.Status.ProviderID, metadata.ProviderID)
			node.Spec.ProviderID = metadata.ProviderID
			nodes = append(nodes, node)
		}

		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "dns", UID: "1234"},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053}},
			},
		}
		serve := func() *provider.LoadBalancer {
			var status *corev1.LoadBalancerStatus
			settle(t, func() (err error) {
				status, err = balancers.EnsureLoadBalancer(ctx, "", service, nodes)
				return err
			})
			balancer, err := client.LoadBalancers.Get(ctx, balancers.GetLoadBalancerName(ctx, "", service))
			require.NoError(t, err)
			require.NotEmpty(t, balancer.Status.Hostname)
			assert.Equal(t, []corev1.LoadBalancerIngress{{Hostname: balancer.Status.Hostname}}, status.Ingress)
			assert.Len(t, balancer.Status.Listeners[0].Backends, 1)
			return balancer
		}
		assert.Equal(t, 10256, serve().Spec.Listeners[0].HealthCheck.Port)
		service.Annotations = map[string]string{"service.beta.kubernetes.io/aws-load-balancer-scheme": "internal"}
		assert.True(t, serve().Spec.Internal)
	})
}
