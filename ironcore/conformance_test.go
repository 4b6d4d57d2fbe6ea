package ironcore_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/muster/muster/ironcore"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/ironcore/ironcoretest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/providertest"
)

func TestConformance(t *testing.T) { providertest.Run(t, inProcess(checked)) }
func TestFaults(t *testing.T)      { providertest.RunFaults(t, inProcess(unchecked)) }
func TestModel(t *testing.T)       { providertest.RunModel(t, inProcess(unchecked)) }
func TestCost(t *testing.T)        { providertest.RunCost(t, inProcess(unchecked)) }
func BenchmarkFleet(b *testing.B)  { providertest.Benchmark(b, inProcess(unchecked)) }

// Only an internal load balancer has a Prefix, and can borrow an address.
func TestConformanceWithInternalLoadBalancers(t *testing.T) {
	providertest.Run(t, inProcess(checked, func(cloud *providertest.Cloud, a admin) {
		cloud.LoadBalancer.Internal = true
		cloud.ReserveAddress = func() string {
			a.create(`{kind: Prefix, metadata: {name: reserved}, spec: {ipFamily: IPv4, prefix: 10.0.200.1/32, parentRef: {name: private-subnet}}}`)
			return "10.0.200.1"
		}
	}))
}

func unchecked(_ testing.TB, next http.RoundTripper) http.RoundTripper { return next }

func inProcess(wrap func(testing.TB, http.RoundTripper) http.RoundTripper, changes ...func(*providertest.Cloud, admin)) providertest.Harness {
	return providertest.Harness{WrongReads: true, NewCloud: func(tb testing.TB, setup providertest.Setup) providertest.Cloud {
		pace := ironcoretest.Config{BootTime: setup.BootTime}
		if setup.Instant {
			pace = ironcoretest.Config{BootTime: time.Nanosecond, ShutdownTime: time.Nanosecond, NetworkTime: time.Nanosecond, ReactionTime: time.Nanosecond}
		}
		server := ironcoretest.New(pace)
		config := server.RESTConfig()
		config.BearerToken = "s3cret-t0ken"

		a := newAdmin(tb, config, ironcoretest.Namespace)
		cloud := newCloud(a)
		cloud.Secrets = []string{config.BearerToken}
		cloud.Connect = func(link *providertest.Link) (provider.Provider, error) {
			return ironcore.New(context.Background(), ironcore.Config{
				RESTConfig: config, Namespace: ironcoretest.Namespace, Transport: link.Transport(wrap(tb, server)),
			})
		}
		cloud.Inventory = func(string) (parts []providertest.Part) {
			for _, r := range server.Inventory() {
				parts = append(parts, providertest.Part{Kind: r.Kind, ID: r.Name})
			}
			return parts
		}
		cloud.ExhaustQuota = func() func() {
			server.SetQuota("Machine", 0)
			return func() { server.SetQuota("Machine", -1) }
		}
		for _, change := range changes {
			change(&cloud, a)
		}
		return cloud
	}}
}

// newCloud has what is the same in process and on a real API server.
func newCloud(a admin) providertest.Cloud {
	next, unschedulable := template(), template()
	next.MachineType, unschedulable.MachineType = "medium", "unschedulable"
	return providertest.Cloud{
		Template: template(), NextTemplate: next, Unschedulable: &unschedulable,
		Zones:        []string{"az1", "az2"},
		LoadBalancer: provider.LoadBalancerSpec{Network: "private", Subnet: "private-subnet"},
		CreateInstance: func(name string) string {
			a.createMachine(name, "")
			return "ironcore://" + a.namespace + "/" + name
		},
		DeleteInstance: func(instance provider.Instance) {
			a.delete(api.KindMachine, instance.Spec.Name)
			a.await(api.KindMachine, instance.Spec.Name, gone)
			a.await(api.KindPrefix, instance.Spec.Name+"-nic0-0", gone)
		},
		DamageLoadBalancer: func(lb provider.LoadBalancer) {
			a.patch(api.KindLoadBalancer, lb.Spec.Name, `{"spec":{"ports":[{"port":9}]}}`)
			a.patch(api.KindLoadBalancerRouting, lb.Spec.Name, `{"destinations":[]}`)
		},
		DeleteLoadBalancer: func(lb provider.LoadBalancer) {
			if lb.Spec.Backends != nil {
				// As kubectl delete --cascade=orphan would.
				a.patch(api.KindLoadBalancerRouting, lb.Spec.Name, `{"metadata":{"ownerReferences":null}}`)
			}
			a.delete(api.KindLoadBalancer, lb.Spec.Name)
			a.await(api.KindLoadBalancer, lb.Spec.Name, gone)
			a.await(api.KindPrefix, lb.Spec.Name+"-0", gone)
		},
	}
}
