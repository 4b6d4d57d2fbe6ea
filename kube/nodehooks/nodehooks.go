// Package nodehooks ties the members of a node group to their Kubernetes
// Nodes, so that a roll waits for new Nodes and drains old ones, and repair
// replaces the members whose Nodes do not work:
//
//	hooks := nodehooks.New(clientset, nodehooks.Config{})
//	options := provider.Options{Owner: "cluster-a", Ready: hooks.Ready, BeforeRemove: hooks.BeforeRemove, Healthy: hooks.Healthy}
//
// The hooks keep their state in the cluster, so any process can carry on a
// drain. They need to get, list and patch Nodes, list Pods, create
// pods/eviction and get DaemonSets.
package nodehooks

import (
	"context"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// Config adjusts [Hooks]. The zero value evicts every Pod but static ones and
// those of DaemonSets, even Pods with no controller or with local data: their
// machine is about to be deleted.
type Config struct {
	// Skip reports that a Pod is neither to be evicted nor waited for. One that
	// tolerates a cordon needs this, since its replacement can land on the same Node.
	Skip func(*corev1.Pod) bool
}

// Hooks has the hooks of [provider.Options]. It is safe for concurrent use.
type Hooks struct {
	kube   kubernetes.Interface
	config Config

	// Within one pass of the client, asked counts the questions and lists is read once.
	asked retry.Shared[struct{}, *atomic.Int64]
	lists retry.Shared[struct{}, *nodeList]
	// known is the last list, as a hint of where to look.
	known atomic.Pointer[nodeList]
}

// New returns the hooks for the cluster that the members join. It makes no request.
func New(kube kubernetes.Interface, cfg Config) *Hooks {
	return &Hooks{kube: kube, config: cfg}
}

// Ready is a [provider.Hook] that passes once the member has a Node that is
// Ready, has its network, and has been initialized by the cloud-controller-manager.
func (h *Hooks) Ready(ctx context.Context, _ string, member provider.Member) error {
	node, err := h.find(ctx, member)
	switch {
	case err != nil:
		return err
	case node == nil || node.DeletionTimestamp != nil:
		return provider.Errorf(provider.ErrInProgress, "%q has not registered as a node", member.Name)
	case slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.TaintExternalCloudProvider }):
		return provider.Errorf(provider.ErrInProgress, "node %q is not initialized", node.Name)
	case !has(node, corev1.NodeReady):
		return provider.Errorf(provider.ErrInProgress, "node %q is not ready", node.Name)
	case has(node, corev1.NodeNetworkUnavailable):
		return provider.Errorf(provider.ErrInProgress, "node %q has no network", node.Name)
	}
	return nil
}

// Healthy is a [provider.Hook] that fails for a member that has no Node, or whose Node is not Ready.
// A Node that only waits for the cloud-controller-manager is healthy: a new machine would wait too.
// If the API server cannot say, the member's health stays unknown.
func (h *Hooks) Healthy(ctx context.Context, _ string, member provider.Member) error {
	node, err := h.find(ctx, member)
	switch {
	case err != nil:
		e := provider.AsError(err)
		e.Code = provider.ErrUnavailable
		return e
	case node == nil:
		return provider.Errorf(provider.ErrFailed, "%q has not registered as a node", member.Name)
	case !has(node, corev1.NodeReady):
		return provider.Errorf(provider.ErrFailed, "node %q is not ready", node.Name)
	}
	return nil
}

func has(node *corev1.Node, condition corev1.NodeConditionType) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}
