package gce_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// A group in two zones behind a load balancer. On Google Cloud, leave Options and Retry out.
func Example() {
	ctx := context.Background()
	emulator := gketest.New(gketest.Config{Delays: gketest.Delays{Operation: time.Millisecond, Boot: time.Millisecond}})

	cloud, err := gce.New(ctx, gce.Config{Project: gketest.Project, Region: "us-central1", Options: emulator.ClientOptions()})
	if err != nil {
		log.Fatal(err)
	}
	client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster-a", Retry: retry.Policy{Poll: retry.Schedule{Max: time.Millisecond}}})
	if err != nil {
		log.Fatal(err)
	}

	group, err := client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name:       "web",
		Size:       new(4),
		Zones:      []string{"us-central1-a", "us-central1-b"},
		Template:   provider.Template{MachineType: "e2-small", Image: "debian-12"},
		Extensions: provider.Extend(gce.InstanceExtension{Metadata: map[string]string{"startup-script": "systemd-run python3 -m http.server 80 --directory /srv"}}),
	})
	if err != nil {
		log.Fatal(err)
	}
	lb, err := client.LoadBalancers.Ensure(ctx, provider.LoadBalancerSpec{
		Name:      "web",
		Listeners: []provider.Listener{{Port: 80}},
		Backends:  &provider.Backends{NodeGroups: []string{group.Spec.Name}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(lb.Status.Address, "has", len(lb.Status.Listeners[0].Backends), "backends")
	// Output: 198.18.0.1 has 4 backends
}
