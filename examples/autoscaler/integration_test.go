//go:build integration

package main

import (
	"io"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/provider"
)

func TestIntegrationManifests(t *testing.T) {
	ctx, cluster := t.Context(), kubetest.Start(t, kubetest.Config{})
	cluster.Create(t, "deploy/server.yaml", "deploy/cluster-autoscaler.yaml")
	deployment, err := cluster.Client.AppsV1().Deployments("kube-system").Get(ctx, "muster-autoscaler", metav1.GetOptions{})
	require.NoError(t, err)
	pod := deployment.Spec.Template.Spec
	s, err := parse(append(pod.Containers[0].Args, "--cloud=mock"), io.Discard)
	require.NoError(t, err)
	assert.True(t, s.secure())

	// With the Pod's flags and rights, a member's Node is drained before its machine goes.
	t.Setenv("KUBECONFIG", cluster.KubeconfigOf(t, "kube-system", pod.ServiceAccountName))
	kube, err := findCluster(s)
	require.NoError(t, err)
	client, err := newClient(ctx, s, kube, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	group, err := client.NodeGroups.Resize(ctx, "demo", provider.Resize{Size: 1})
	require.NoError(t, err)
	member, nodes := group.Status.Members[0], cluster.Client.CoreV1().Nodes()
	_, err = nodes.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: member.Name}, Spec: corev1.NodeSpec{ProviderID: member.ProviderID},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = client.NodeGroups.RemoveMembers(ctx, "demo", []string{member.ID})
	require.NoError(t, err)
	node, err := nodes.Get(ctx, member.Name, metav1.GetOptions{})
	require.NoError(t, err)
	assert.True(t, node.Spec.Unschedulable)
}
