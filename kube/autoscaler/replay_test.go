package autoscaler_test

import (
	"context"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// The tests in this file replay cluster-autoscaler's calls, loop after loop: see model.

func (m *model) sizes() map[string]int {
	sizes := map[string]int{}
	for _, g := range m.groups() {
		sizes[g.Id] = m.size(g.Id)
	}
	return sizes
}

func TestEachPodBuysOneMachine(t *testing.T) {
	for _, tc := range []struct {
		name        string
		machineType string
		pods        int
		slow        func(*model)
	}{
		{"Nodes that start NotReady", "small", 1, func(m *model) { m.cluster.readyAfter = 3 * time.Minute }},
		{"a cloud-controller-manager that takes a moment", "small", 4, func(m *model) { m.cluster.initializedAfter = 15 * time.Second }},
		{"a cloud-controller-manager that is down for a while", "small", 1, func(m *model) { m.cluster.initializedAfter = 8 * time.Minute }},
		{"the same with kubelets that know their provider ID", "small", 1, func(m *model) {
			m.cluster.initializedAfter = 8 * time.Minute
			m.cluster.kubeletID = func(in provider.Instance) string { return in.Status.ProviderID }
			m.startupTaint = true
		}},
		{"a GPU driver that takes minutes", "gpu", 1, func(m *model) { m.cluster.gpuAfter = 5 * time.Minute }},
	} {
		bubble(t, tc.name, func(t *testing.T) {
			s := spec("web", 0, "az1", "az2")
			s.Template.MachineType = tc.machineType
			m := newModel(t, mock.New(mock.Config{MachineTypes: machineTypes()}), s)
			tc.slow(m)
			m.pods = tc.pods
			m.needGPU = tc.machineType == "gpu"
			m.run(10 * time.Minute)
			assert.Equal(t, tc.pods, m.bought)
			assert.Zero(t, m.pending())
		})
	}
}

func TestZonesStayEven(t *testing.T) {
	start := func(t *testing.T, maximum int) (*mock.Cloud, *model) {
		cloud, s := mock.New(mock.Config{}), spec("web", 0, "az1", "az2")
		s.Bounds.Max = maximum
		return cloud, newModel(t, cloud, s)
	}
	bubble(t, "when demand is above the maximum", func(t *testing.T) {
		_, m := start(t, 4)
		m.pods = 9
		m.run(time.Minute)
		assert.Equal(t, map[string]int{"web/az1": 2, "web/az2": 2}, m.sizes())
		assert.Empty(t, m.refused)
	})
	bubble(t, "when one has Nodes and the other none", func(t *testing.T) {
		_, m := start(t, 20)
		for _, m.pods = range []int{1, 6} {
			m.run(time.Minute)
		}
		assert.Equal(t, map[string]int{"web/az1": 3, "web/az2": 3}, m.sizes())
	})
	bubble(t, "unless one is out of stock, and only for a while", func(t *testing.T) {
		cloud, m := start(t, 6)
		cloud.SetCapacity("az1", 0)
		m.pods = 5
		m.run(2 * time.Minute)
		assert.Equal(t, map[string]int{"web/az1": 0, "web/az2": 5}, m.sizes())
		assert.Empty(t, m.refused)
		assert.Equal(t, []string{"web/az1 0-0", "web/az2 0-6"}, m.offered())
		m.run(30 * time.Minute)
		assert.Equal(t, []string{"web/az1 0-1", "web/az2 0-5"}, m.offered())
	})
}

func TestANodeIsKnownByAnySpellingOfItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		emulator := openstacktest.New(openstacktest.Config{})
		login := emulator.Login(openstacktest.Demo)
		cloud, err := openstack.New(t.Context(), openstack.Config{Transport: emulator, Auth: &gophercloud.AuthOptions{
			IdentityEndpoint: login.AuthURL, UserID: login.UserID, Password: login.Password, TenantID: login.ProjectID,
		}})
		require.NoError(t, err)
		m := newModel(t, cloud, spec("web", 1))
		m.cluster.kubeletID = func(in provider.Instance) string { return "openstack://" + in.Status.Region + "/" + in.Status.ID }
		m.run(maxProvision + time.Minute)
		assert.Empty(t, m.deleted)

		regional := m.cluster.nodes()[0].Spec.ProviderID
		ours := observe(t, cloud, "web").Members[0].ProviderID
		require.NotEqual(t, ours, regional)
		assert.Equal(t, "web", m.groupOf(&wire.Node{ProviderId: ours, Name: ours}), "a Node that the autoscaler made up")
		assert.Equal(t, []string{regional}, m.running("web"))
		require.NoError(t, m.delete("web", regional))
		assert.Zero(t, m.size("web"))
	})
}

func TestAnOutageBacksNoGroupOff(t *testing.T) {
	for name, answer := range map[string]func(context.Context) error{
		"the cloud refuses":       func(context.Context) error { return provider.ErrUnavailable },
		"the cloud drops packets": func(ctx context.Context) error { return retry.Sleep(ctx, time.Hour) },
	} {
		bubble(t, name, func(t *testing.T) {
			var down atomic.Bool
			cloud := mock.New(mock.Config{Intercept: func(ctx context.Context, _ provider.Request, do func(context.Context) error) error {
				if down.Load() {
					return answer(ctx)
				}
				return do(ctx)
			}})
			m := newModel(t, cloud, spec("web", 0))
			m.run(time.Minute)

			down.Store(true)
			m.decide()
			m.pods = 1
			m.skipped = 0
			for range 3 {
				time.Sleep(loopInterval)
				m.decide()
			}
			assert.Equal(t, 3, m.skipped)
			assert.ErrorIs(t, m.server.Ready(), provider.ErrUnavailable)

			down.Store(false)
			m.run(time.Minute)
			assert.Empty(t, m.refused)
			assert.Zero(t, m.pending())
		})
	}
}

func TestAPodThatSelectsTheInstanceTypeScalesFromZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shape := provider.MachineType{Name: "2 vCPU, 4 GB", CPUs: 2, MemoryMiB: 4096, Accelerators: []provider.Accelerator{{Type: "Tesla T4", Count: 1}}}
		s := spec("web", 0, "az1")
		s.Template.MachineType = shape.Name
		m := newModel(t, mock.New(mock.Config{MachineTypes: []provider.MachineType{shape}}), s)
		promised := m.template("web/az1").Labels
		m.pods = 1
		m.selector = labels.Set{corev1.LabelInstanceTypeStable: "2-vCPU--4-GB"}
		m.run(time.Minute)
		require.Zero(t, m.pending())

		actual := maps.Clone(m.cluster.nodes()[0].Labels)
		actual[corev1.LabelHostname] = promised[corev1.LabelHostname]
		delete(actual, labelCSIZone)
		assert.Equal(t, actual, promised)
	})
}

func TestATemplateLearnsFromTheGroupsNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, s := mock.New(mock.Config{MachineTypes: machineTypes()}), spec("web", 0, "az1", "az2")
		s.Template.MachineType = "gpu"
		m := newModel(t, cloud, s)
		m.cluster.readyAfter = time.Minute
		m.cluster.gpuAfter = time.Hour
		require.NoError(t, m.increase("web/az1", 2))
		m.run(30 * time.Second)
		assert.Equal(t, "32Gi", amountsOf(m.template("web/az2").Status.Allocatable)["memory"], "no Node is ready")

		m.run(time.Minute)
		odd := m.cluster.nodes()[0].DeepCopy()
		odd.Labels["by-hand"] = "yes"
		require.NoError(t, m.cluster.store.Update(odd))
		m.refresh()
		learnt := m.template("web/az2")
		assert.Equal(t, amounts{
			"cpu": "8", "memory": "32412Mi", "pods": "110", "ephemeral-storage": "19Gi", "hugepages-2Mi": "0", "nvidia.com/gpu": "2",
		}, amountsOf(learnt.Status.Allocatable), "with the GPUs that are still to come")
		assert.Subset(t, learnt.Labels, map[string]string{labelCSIZone: "az2", corev1.LabelTopologyZone: "az2", corev1.LabelHostname: learnt.Name})
		assert.NotContains(t, learnt.Labels, "by-hand")

		require.NoError(t, m.delete("web/az1", m.running("web/az1")...))
		m.run(time.Minute)
		assert.Equal(t, learnt, m.template("web/az2"), "an empty group is remembered")

		s.Template.MachineType = "small"
		ensure(t, cloud, s)
		m.refresh()
		assert.Equal(t, "4Gi", amountsOf(m.template("web/az2").Status.Allocatable)["memory"], "another template is not")
	})
}

func TestATemplatePromisesNoMoreThanEveryChoiceGives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{MachineTypes: []provider.MachineType{
			{Name: "wide", CPUs: 8, MemoryMiB: 4096, DiskGB: 20, Accelerators: []provider.Accelerator{{Type: "a100", Count: 2}}},
			{Name: "deep", CPUs: 2, MemoryMiB: 16384, Accelerators: []provider.Accelerator{{Type: "l40", Count: 1}}},
		}})
		s := spec("web", 0, "az1")
		s.Template.MachineType = "wide"
		s.Template.NodeLabels = map[string]string{"tier": "web"}
		s.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{MachineType: "deep"}}}
		m := newModel(t, cloud, s)

		node := m.template("web/az1")
		assert.Equal(t, amounts{"cpu": "2", "memory": "4Gi", "pods": "110", "nvidia.com/gpu": "1"}, amountsOf(node.Status.Allocatable))
		assert.Subset(t, node.Labels, map[string]string{"tier": "web", corev1.LabelTopologyZone: "az1"})
		assert.NotContains(t, node.Labels, corev1.LabelInstanceTypeStable)
		assert.NotContains(t, node.Labels, "muster/gpu")

		m.pods = 1
		m.run(time.Minute)
		assert.Equal(t, amounts{"cpu": "2", "memory": "3740Mi", "pods": "110", "nvidia.com/gpu": "1"},
			amountsOf(m.template("web/az1").Status.Allocatable), "a Node of the first choice says nothing of the second")
	})
}

func TestOnlyTPUSlicesThatCanScaleDownAreOffered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := openGKE(t)
		for name, topology := range map[string]string{"one-host": "2x2", "four-hosts": "4x4"} {
			s := spec(name, 0, "us-central1-a")
			s.Template = provider.Template{MachineType: "ct5lp-hightpu-4t", Placement: &provider.Placement{TPUTopology: topology}}
			ensure(t, cloud, s)
		}
		const id = "one-host/us-central1-a"
		c := connect(t, clientOf(t, cloud), autoscaler.Config{})
		assert.Equal(t, []string{id + " 0-1"}, c.offered())
		require.NoError(t, c.increase(id, 1))
		c.loop(12)
		// The autoscaler deletes one Node in each call.
		require.NoError(t, c.delete(id, c.running(id)[0]))
		assert.Zero(t, c.size(id))
	})
}

// The manifests raise the autoscaler's limit on a call. One that leaves it at 5 seconds must not pay twice either.
func TestASlowIncreaseBuysOneMachine(t *testing.T) {
	for _, timeout := range []time.Duration{callTimeout, 30 * time.Second} {
		bubble(t, timeout.String(), func(t *testing.T) {
			var slowOnce atomic.Bool
			cloud := mock.New(mock.Config{Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
				if err := do(ctx); err != nil || r.Method != string(mock.PutRecord) || !slowOnce.Swap(false) {
					return err
				}
				return retry.Sleep(ctx, 8*time.Second)
			}})
			m := newModel(t, cloud, spec("web", 0, "az1", "az2"))
			m.run(time.Minute)
			m.timeout = timeout
			m.pods = 1
			slowOnce.Store(true)
			m.run(2 * time.Minute)
			assert.Equal(t, timeout == callTimeout, len(m.refused) > 0)
			assert.Zero(t, m.pending())
			assert.Len(t, observe(t, cloud, "web").Members, 1)
		})
	}
}

func TestAServerWithoutTheBootstrapLeavesTheMachinesToAnotherProgram(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, s := mock.New(mock.Config{}), spec("web", 0)
		s.Bootstrap = "join"
		operator, err := provider.NewClient(cloud, provider.Options{Owner: owner, Bootstrap: map[string]provider.Bootstrap{
			"join": func(context.Context, provider.BootstrapRequest) (provider.UserData, error) { return "#!/bin/sh", nil },
		}})
		require.NoError(t, err)
		_, err = operator.NodeGroups.Ensure(t.Context(), s)
		require.NoError(t, err)

		m := newModel(t, cloud)
		m.pods = 1
		m.run(2 * time.Minute)
		assert.Zero(t, countOf(cloud, mock.CreateInstance))
		_, err = operator.NodeGroups.Reconcile(t.Context(), "web")
		require.NoError(t, err)
		m.run(time.Minute)
		assert.Equal(t, 1, m.bought)
		assert.Empty(t, m.deleted)
		assert.Zero(t, m.pending())
	})
}
