package nodehooks_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/muster/muster/kube/nodehooks"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func Example() {
	cloud := mock.New(mock.Config{})
	clientset := fake.NewClientset() // In a controller: kubernetes.NewForConfig.

	hooks := nodehooks.New(clientset, nodehooks.Config{})
	client, err := provider.NewClient(cloud, provider.Options{
		Owner:        "cluster-a",
		Ready:        hooks.Ready,
		BeforeRemove: hooks.BeforeRemove,
		Healthy:      hooks.Healthy,
	})
	if err != nil {
		log.Fatal(err)
	}

	// The client asks this in a roll, and removes no old member until the answer is nil.
	member := provider.Member{Name: "web-x7k2p", ProviderID: "mock:///1"}
	fmt.Println(client.Owner(), hooks.Ready(context.Background(), "web", member))
	// Output: cluster-a in progress: "web-x7k2p" has not registered as a node
}
