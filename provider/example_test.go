package provider_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func Example() {
	ctx := context.Background()
	cloud := mock.New(mock.Config{Instant: true}) // or openstack.New, aws.New, gke.New, gce.New, ironcore.New
	client, err := provider.NewClient(cloud, provider.Options{Owner: "cluster-a"})
	if err != nil {
		log.Fatal(err)
	}
	group, err := client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name:     "web",
		Size:     new(3),
		Template: provider.Template{MachineType: "small", Image: "debian-12", Network: "private"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(group.Status.State, len(group.Status.Members))
	// Output: Running 3
}

func ExampleNoWait() {
	client, err := provider.NewClient(mock.New(mock.Config{}), provider.Options{Owner: "cluster-a"})
	if err != nil {
		log.Fatal(err)
	}
	spec := provider.InstanceSpec{Name: "bastion", Template: provider.Template{MachineType: "small"}}
	_, err = client.Instances.Ensure(context.Background(), spec, provider.NoWait())
	if _, again := provider.RetryAfter(err); again {
		// A reconciler returns the delay as its RequeueAfter.
		fmt.Println(err)
	}
	// Output: instance "bastion": in progress: waiting for the instance to run
}

func ExampleError() {
	client, err := provider.NewClient(mock.New(mock.Config{}), provider.Options{Owner: "cluster-a"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = client.LoadBalancers.Ensure(context.Background(), provider.LoadBalancerSpec{
		Name:      "front",
		Listeners: []provider.Listener{{Port: 80}, {Port: 70000}},
	})
	fmt.Println(errors.Is(err, provider.ErrInvalid), provider.AsError(err).Field)
	fmt.Println(err)
	// Output:
	// true listeners[1].port
	// load balancer "front": invalid listeners[1].port: 70000 is not between 1 and 65535
}

func ExampleName() {
	fmt.Println(provider.Name("Prod", "kube-system", "My_Service.v2"))
	// Output: prod-kube-system-my-service-v-21cfe82eea
}
