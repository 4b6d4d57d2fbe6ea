package autoscaler_test

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/provider"
)

const (
	resourceGPU = corev1.ResourceName("nvidia.com/gpu")
	// labelCSIZone is set by a driver in the cluster, of which the cloud knows nothing.
	labelCSIZone = "topology.cinder.csi.openstack.org/zone"
)

// cluster plays the kubelets and the node controllers. What a Node is
// initialized with comes from the real cloud-controller-manager's code.
type cluster struct {
	t         *testing.T
	client    *provider.Client
	instances cloudprovider.InstancesV2
	store     cache.Indexer

	// These count from a Node's registration.
	readyAfter, initializedAfter, gpuAfter time.Duration
	// kubeletID, if set, gives the provider ID that a kubelet registers with.
	kubeletID func(provider.Instance) string
}

func newCluster(t *testing.T, cloud provider.Provider) *cluster {
	client := clientOf(t, cloud)
	manager, err := ccm.New(client, ccm.Config{LoadBalancers: ccm.LoadBalancerConfig{Disabled: true}})
	require.NoError(t, err)
	instances, _ := manager.InstancesV2()
	return &cluster{t: t, client: client, instances: instances, store: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
}

func (c *cluster) lister() corelisters.NodeLister { return corelisters.NewNodeLister(c.store) }

func (c *cluster) nodes() []*corev1.Node {
	nodes, err := c.lister().List(labels.Everything())
	require.NoError(c.t, err)
	return nodes
}

// advance brings the Nodes in line with the machines and the time. It does nothing while the cloud is down.
func (c *cluster) advance() {
	machines, err := c.client.Instances.List(c.t.Context(), provider.NoWait())
	if err != nil {
		return
	}
	var nodes []any
	for _, machine := range machines {
		if machine.Status.State != provider.StateRunning {
			continue
		}
		shape, err := c.client.MachineType(c.t.Context(), provider.MachineTypeRequest{Name: machine.Status.MachineType})
		require.NoError(c.t, err)
		node, err := c.lister().Get(machine.Spec.Name)
		if err != nil {
			node = c.register(machine, shape)
		}
		nodes = append(nodes, c.aged(node.DeepCopy(), shape))
	}
	require.NoError(c.t, c.store.Replace(nodes, ""))
}

// register returns a new Node. Like a real one it has less memory than its machine type, and huge pages.
func (c *cluster) register(machine provider.Instance, shape *provider.MachineType) *corev1.Node {
	resources := func(memoryMiB int) corev1.ResourceList {
		return corev1.ResourceList{
			"cpu":    *resource.NewQuantity(int64(shape.CPUs), resource.DecimalSI),
			"memory": *resource.NewQuantity(int64(memoryMiB)<<20, resource.BinarySI),
			"pods":   resource.MustParse("110"), "hugepages-2Mi": {}, "ephemeral-storage": resource.MustParse("19Gi"),
		}
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: machine.Spec.Name, CreationTimestamp: metav1.Now(), Labels: map[string]string{
			"kubernetes.io/hostname": machine.Spec.Name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
			"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64",
		}},
		Spec:   corev1.NodeSpec{Taints: []corev1.Taint{{Key: api.TaintExternalCloudProvider, Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{Capacity: resources(shape.MemoryMiB - 256), Allocatable: resources(shape.MemoryMiB - 356)},
	}
	if c.kubeletID != nil {
		node.Spec.ProviderID = c.kubeletID(machine)
	}
	return node
}

func (c *cluster) aged(node *corev1.Node, shape *provider.MachineType) *corev1.Node {
	age := time.Since(node.CreationTimestamp.Time)
	if age >= c.initializedAfter && len(node.Spec.Taints) > 0 {
		c.initialize(node)
	}
	if age >= c.readyAfter {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	if age >= c.gpuAfter && len(shape.Accelerators) > 0 {
		gpus := *resource.NewQuantity(int64(shape.Accelerators[0].Count), resource.DecimalSI)
		node.Status.Capacity[resourceGPU] = gpus
		node.Status.Allocatable[resourceGPU] = gpus
	}
	return node
}

// initialize does what the node controller of k8s.io/cloud-provider does with an instance's metadata.
func (c *cluster) initialize(node *corev1.Node) {
	metadata, err := c.instances.InstanceMetadata(c.t.Context(), node)
	require.NoError(c.t, err)
	node.Spec.ProviderID = metadata.ProviderID
	node.Spec.Taints = nil
	maps.Copy(node.Labels, metadata.AdditionalLabels)
	for key, value := range map[string]string{
		corev1.LabelInstanceTypeStable: metadata.InstanceType, corev1.LabelTopologyZone: metadata.Zone, corev1.LabelTopologyRegion: metadata.Region,
	} {
		node.Labels[key] = value
		node.Labels[deprecatedLabels[key]] = value
	}
	node.Labels[labelCSIZone] = metadata.Zone
}
