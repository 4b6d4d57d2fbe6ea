package autoscaler_test

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// deprecatedLabels are those that Kubernetes still sets beside their successors.
var deprecatedLabels = map[string]string{
	"kubernetes.io/os":                 "beta.kubernetes.io/os",
	"kubernetes.io/arch":               "beta.kubernetes.io/arch",
	"node.kubernetes.io/instance-type": "beta.kubernetes.io/instance-type",
	"topology.kubernetes.io/zone":      "failure-domain.beta.kubernetes.io/zone",
	"topology.kubernetes.io/region":    "failure-domain.beta.kubernetes.io/region",
}

type amounts map[corev1.ResourceName]string

func amountsOf(list corev1.ResourceList) amounts {
	a := amounts{}
	for name, quantity := range list {
		a[name] = quantity.String()
	}
	return a
}

func machineTypes() []provider.MachineType {
	return []provider.MachineType{
		{Name: "small", CPUs: 2, MemoryMiB: 4096, DiskGB: 20},
		{Name: "gpu", CPUs: 8, MemoryMiB: 32768, Architecture: "arm64", Accelerators: []provider.Accelerator{{Type: "a100", Count: 2}}},
	}
}

func TestTemplate(t *testing.T) {
	for _, tc := range []struct {
		name                  string
		zones                 []string
		edit                  func(*provider.Template)
		config                autoscaler.Config
		labels                map[string]string
		taints                []corev1.Taint
		capacity, allocatable amounts
	}{{
		name: "labels, taints and zone", zones: []string{"az2"},
		edit: func(t *provider.Template) {
			t.Labels, t.NodeLabels = map[string]string{"cloud": "only"}, map[string]string{"tier": "web", "node-role.kubernetes.io/web": ""}
			t.Taints = []provider.Taint{{Key: "dedicated", Value: "web", Effect: provider.TaintNoExecute}}
		},
		labels:   map[string]string{"tier": "web", "node-role.kubernetes.io/web": "", "topology.kubernetes.io/zone": "az2"},
		taints:   []corev1.Taint{{Key: "dedicated", Value: "web", Effect: "NoExecute"}},
		capacity: amounts{"cpu": "2", "memory": "4Gi", "pods": "110", "ephemeral-storage": "20Gi"},
	}, {
		name:     "the GPUs of the machine type",
		edit:     func(t *provider.Template) { t.MachineType = "gpu" },
		config:   autoscaler.Config{GPULabel: "example.com/gpu"},
		labels:   map[string]string{"example.com/gpu": "a100", "kubernetes.io/arch": "arm64", "node.kubernetes.io/instance-type": "gpu"},
		capacity: amounts{"cpu": "8", "memory": "32Gi", "pods": "110", "nvidia.com/gpu": "2"},
	}, {
		name: "attached GPUs and a disk",
		edit: func(t *provider.Template) {
			t.DiskGB, t.Accelerators = 100, []provider.Accelerator{{Type: "t4", Count: 4}}
		},
		labels:   map[string]string{"muster/gpu": "t4"},
		capacity: amounts{"cpu": "2", "memory": "4Gi", "pods": "110", "ephemeral-storage": "100Gi", "nvidia.com/gpu": "4"},
	}, {
		name: "a network card is no GPU",
		edit: func(t *provider.Template) {
			t.Accelerators = []provider.Accelerator{{Type: "mlx5", Count: 2}, {Type: "l4", Count: 1}}
		},
		labels:   map[string]string{"muster/gpu": "l4"},
		capacity: amounts{"cpu": "2", "memory": "4Gi", "pods": "110", "ephemeral-storage": "20Gi", "nvidia.com/gpu": "1"},
	}, {
		name: "the GPU label says that a device is one",
		edit: func(t *provider.Template) {
			t.Accelerators = []provider.Accelerator{{Type: "mlx5", Count: 2}, {Type: "card", Count: 3}}
			t.NodeLabels = map[string]string{"muster/gpu": "card"}
		},
		labels:   map[string]string{"muster/gpu": "card"},
		capacity: amounts{"cpu": "2", "memory": "4Gi", "pods": "110", "ephemeral-storage": "20Gi", "nvidia.com/gpu": "3"},
	}, {
		name: "reserved resources and an edit",
		edit: func(*provider.Template) {},
		config: autoscaler.Config{
			Reserved: corev1.ResourceList{
				"cpu": resource.MustParse("100m"), "memory": resource.MustParse("512Mi"),
				"ephemeral-storage": resource.MustParse("1Ti"), "absent": resource.MustParse("1"),
			},
			EditTemplate: func(s provider.NodeGroupSpec, n *corev1.Node) { n.Labels["pool"] = s.Name },
		},
		labels:      map[string]string{"pool": "web"},
		capacity:    amounts{"cpu": "2", "memory": "4Gi", "pods": "110", "ephemeral-storage": "20Gi"},
		allocatable: amounts{"cpu": "1900m", "memory": "3584Mi", "pods": "110", "ephemeral-storage": "0"},
	}} {
		bubble(t, tc.name, func(t *testing.T) {
			cloud, s := mock.New(mock.Config{MachineTypes: machineTypes()}), spec("web", 0, tc.zones...)
			tc.edit(&s.Template)
			ensure(t, cloud, s)
			c := connect(t, clientOf(t, cloud), tc.config)
			node := c.template(c.groups()[0].Id)

			labels := map[string]string{
				"kubernetes.io/hostname": node.Name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
				"node.kubernetes.io/instance-type": "small", "topology.kubernetes.io/region": "mock-1",
			}
			maps.Copy(labels, tc.labels)
			for stable, deprecated := range deprecatedLabels {
				if value, ok := labels[stable]; ok {
					labels[deprecated] = value
				}
			}
			assert.Equal(t, labels, node.Labels)
			assert.Equal(t, tc.taints, node.Spec.Taints)
			assert.Equal(t, tc.capacity, amountsOf(node.Status.Capacity))
			if tc.allocatable == nil {
				tc.allocatable = tc.capacity
			}
			assert.Equal(t, tc.allocatable, amountsOf(node.Status.Allocatable))
			assert.Equal(t, []corev1.NodeCondition{{Type: "Ready", Status: "True"}}, node.Status.Conditions)
		})
	}
}

func TestAFailedLookupIsNeitherAnsweredNorRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		builtIn, attached := spec("built-in", 0), spec("attached", 0)
		builtIn.Template.MachineType, attached.Template.Accelerators = "gpu", []provider.Accelerator{{Type: "t4", Count: 1}}
		cloud, c := onMock(t, mock.Config{MachineTypes: machineTypes(), Zones: []string{"only"}}, builtIn, attached, spec("plain", 0))

		mend := cloud.Inject(mock.Fault{Op: mock.ReadCatalog, Err: provider.ErrPermissionDenied})
		requireStatus(t, c.call("GetAvailableGPUTypes", &emptypb.Empty{}), codes.PermissionDenied, "")
		requireStatus(t, c.call("NodeGroupTemplateNodeInfo", &wire.GroupRequest{Id: "plain"}), codes.PermissionDenied, "")
		mend()
		types := ask(c, "GetAvailableGPUTypes", &emptypb.Empty{}, &wire.GPUTypesReply{}).Types
		assert.Equal(t, []string{"a100", "t4"}, slices.Sorted(maps.Keys(types)))
		require.Equal(t, "only", c.template("plain").Labels[corev1.LabelTopologyZone], "the cloud has no other zone to choose")
	})
}
