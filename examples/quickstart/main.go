// Quickstart builds a node group behind a load balancer on the mock cloud,
// scales it, removes a member, and tears it all down.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	cloud := mock.New(mock.Config{}) // or openstack.New, aws.New, gke.New, gce.New, ironcore.New
	client, err := provider.NewClient(cloud, provider.Options{
		Owner:   "quickstart",
		OnEvent: func(e provider.Event) { fmt.Fprintln(out, "  ", e) },
	})
	if err != nil {
		return err
	}

	fmt.Fprintln(out, "Create a group of 2")
	if _, err := client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
		Name:     "web",
		Size:     new(2),
		Template: provider.Template{MachineType: "small", Image: "debian-12", Network: "private"},
	}); err != nil {
		return err
	}

	fmt.Fprintln(out, "Put a load balancer in front")
	if _, err := client.LoadBalancers.Ensure(ctx, provider.LoadBalancerSpec{
		Name:      "front",
		Network:   "private",
		Listeners: []provider.Listener{{Port: 80, BackendPort: 8080}},
		Backends:  &provider.Backends{NodeGroups: []string{"web"}},
	}); err != nil {
		return err
	}

	fmt.Fprintln(out, "Scale to 4; the load balancer follows")
	group, err := client.NodeGroups.Resize(ctx, "web", provider.Resize{Size: 4})
	if err != nil {
		return err
	}

	oldest := group.Status.Members[0]
	fmt.Fprintln(out, "Remove", oldest.Name)
	if _, err := client.NodeGroups.RemoveMembers(ctx, "web", []string{oldest.ID}); err != nil {
		return err
	}
	front, err := client.LoadBalancers.Get(ctx, "front")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%v:80 has %d backends\n", front.Status.Address, len(front.Status.Listeners[0].Backends))

	fmt.Fprintln(out, "Tear down")
	if err := client.LoadBalancers.Delete(ctx, "front"); err != nil {
		return err
	}
	if err := client.NodeGroups.Delete(ctx, "web"); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d resources are left, after %d requests\n", len(cloud.Inventory()), len(cloud.Requests()))
	return nil
}
