package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// cluster is the one of KUBECONFIG, or of this Pod. It is zero if no flag needs one.
type cluster struct {
	config *rest.Config
	client kubernetes.Interface
}

func findCluster(s *settings) (cluster, error) {
	if !s.nodeHooks && !s.shared.NeedCluster() {
		return cluster{}, nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return cluster{}, fmt.Errorf("--node-hooks, --store and --bootstrap need a cluster: %w", err)
	}
	// A roll asks about every member, which the default of 5 a second would draw out.
	config.QPS = 50
	config.Burst = 100
	client, err := kubernetes.NewForConfig(config)
	return cluster{config, client}, err
}

// watchNodes keeps the Nodes in memory until ctx ends. It does not wait for
// them: until they arrive, templates come from the cloud's catalog.
func (c cluster) watchNodes(ctx context.Context) (corelisters.NodeLister, error) {
	informer := coreinformers.NewNodeInformer(c.client, 0, cache.Indexers{})
	err := informer.SetTransform(func(object any) (any, error) {
		if node, ok := object.(*corev1.Node); ok {
			// These are most of a Node's size.
			node.ManagedFields = nil
			node.Status.Images = nil
		}
		return object, nil
	})
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	return corelisters.NewNodeLister(informer.GetIndexer()), nil
}
