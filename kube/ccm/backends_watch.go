package ccm

import (
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	// taintToBeDeleted is cluster-autoscaler's mark on a Node that it is about to remove.
	taintToBeDeleted = "ToBeDeletedByClusterAutoscaler"
	// gatherChanges lets one look at each load balancer serve many changes of Nodes.
	gatherChanges = 10 * time.Second
)

// watch makes the workers use the cluster's current Nodes, and look again when one changes in a way that matters.
func (b *backendSync) watch(nodes coreinformers.NodeInformer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, err := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		if affectsBackends(before.(*corev1.Node), after.(*corev1.Node)) {
			b.resyncAllSoon()
		}
	}})
	if err != nil {
		klog.ErrorS(err, "Cannot watch the Nodes")
		return
	}
	b.nodes = nodes.Lister()
	b.nodesSynced = nodes.Informer().HasSynced
}

// affectsBackends reports a change that the service controller does not pass on. A machine
// that is rebuilt under its name can keep its provider ID, but not its boot ID.
func affectsBackends(before, after *corev1.Node) bool {
	rebooted := before.Status.NodeInfo.BootID != after.Status.NodeInfo.BootID
	moved := !slices.Equal(before.Status.Addresses, after.Status.Addresses)
	relabelled := !maps.Equal(before.Labels, after.Labels)
	reprieved := hasTaint(before, taintToBeDeleted) && !hasTaint(after, taintToBeDeleted)
	return rebooted || moved || relabelled || reprieved
}

func (b *backendSync) resyncAllSoon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queue == nil {
		return
	}
	for name := range b.services {
		b.queue.AddAfter(name, gatherChanges)
	}
}

// currentNodes returns the Nodes that the service controller would pass now, or nil if they are not known.
func (b *backendSync) currentNodes() []*corev1.Node {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.nodes == nil || !b.nodesSynced() {
		return nil
	}
	all, err := b.nodes.List(labels.Everything())
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(all, excludedFromBalancers)
}

// excludedFromBalancers repeats the service controller's rule, which it does not export.
func excludedFromBalancers(node *corev1.Node) bool {
	if node.DeletionTimestamp != nil || hasTaint(node, taintToBeDeleted) {
		return true
	}
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	if !labelled {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return excluded || err != nil
}
