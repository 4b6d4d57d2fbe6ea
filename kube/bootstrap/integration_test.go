//go:build integration

package bootstrap_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/kube/bootstrap"
)

// grant lets a user do one thing in a namespace.
func grant(t *testing.T, c *kubetest.Cluster, user, namespace, verb, resource string) {
	meta := metav1.ObjectMeta{GenerateName: "grant-"}
	rule := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{verb}}
	role, err := c.Client.RbacV1().Roles(namespace).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = c.Client.RbacV1().RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func kubeadm(t *testing.T, dryRunDir string, args ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubeadm"), args...)
	cmd.Env = append(os.Environ(), "KUBEADM_JOIN_DRYRUN_DIR="+dryRunDir)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestIntegrationJoin(t *testing.T) {
	c := kubetest.Start(t, kubetest.Config{Controllers: []kubetest.Controller{kubetest.BootstrapSigner, kubetest.TokenCleaner}})
	_, err := c.Client.CoreV1().ConfigMaps(metav1.NamespacePublic).Create(t.Context(), clusterInfo(c.Config.Host, c.Config.CAData), metav1.CreateOptions{})
	require.NoError(t, err)
	grant(t, c, "system:anonymous", metav1.NamespacePublic, "get", "configmaps")
	grant(t, c, "muster", metav1.NamespacePublic, "get", "configmaps")
	grant(t, c, "muster", metav1.NamespaceSystem, "create", "secrets")

	userData := func(t *testing.T, ttl time.Duration) (data string) {
		join := bootstrap.Kubeadm(kubernetes.NewForConfigOrDie(c.As("muster")), bootstrap.Config{TokenTTL: ttl})
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			made, err := join(t.Context(), gpuNode())
			require.NoError(collect, err)
			data = string(made)
		}, time.Minute, 100*time.Millisecond)
		return data
	}

	t.Run("kubeadm discovers the cluster", func(t *testing.T) {
		dir := t.TempDir()
		data := userData(t, 0)
		// In a dry run kubeadm does not wait for the signature: it would go on with a made-up cluster.
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			info, err := c.Client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(t.Context(), "cluster-info", metav1.GetOptions{})
			require.NoError(collect, err)
			assert.Contains(collect, info.Data, "jws-kubeconfig-"+tokenText.FindString(data)[:6])
		}, time.Minute, 100*time.Millisecond)
		config := filepath.Join(t.TempDir(), "join.json")
		// With a socket named, kubeadm does not look for the machine's container runtime.
		line := strings.Replace(configLine.FindString(data), `"nodeRegistration":{`, `"nodeRegistration":{"criSocket":"unix://`+dir+`/none.sock",`, 1)
		require.NoError(t, os.WriteFile(config, []byte(line), 0o600))

		output := kubeadm(t, dir, "join", "phase", "kubelet-start", "--dry-run", "--config", config, "-v=1")
		assert.Contains(t, output, "signature and contents are valid and TLS certificate validates against pinned roots")
		written := func(name string) string {
			found, err := filepath.Glob(filepath.Join(dir, "*", name))
			require.NoError(t, err)
			text, err := os.ReadFile(append(found, filepath.Join(dir, name))[0])
			require.NoError(t, err)
			return string(text)
		}
		assert.Contains(t, written("bootstrap-kubelet.conf"), tokenText.FindString(data))
		for _, flag := range []string{
			"--cloud-provider=external", "--hostname-override=gpu-abcde",
			"--node-labels=node.kubernetes.io/lifecycle=spot,pool=gpu", "--register-with-taints=gpu=yes:NoSchedule",
		} {
			assert.Contains(t, written("kubeadm-flags.env"), flag)
		}
	})

	t.Run("a token authenticates, expires and is deleted", func(t *testing.T) {
		config := rest.AnonymousClientConfig(c.Config)
		config.BearerToken = tokenText.FindString(userData(t, 15*time.Second))
		whoAmI := func() (*authenticationv1.SelfSubjectReview, error) {
			reviews := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews()
			return reviews.Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		}
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			review, err := whoAmI()
			require.NoError(collect, err)
			assert.Contains(collect, review.Status.UserInfo.Groups, "system:bootstrappers:kubeadm:default-node-token")
		}, 15*time.Second, 100*time.Millisecond)

		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			_, err := whoAmI()
			assert.True(collect, apierrors.IsUnauthorized(err), "%v", err)
			_, err = c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Get(t.Context(), "bootstrap-token-"+config.BearerToken[:6], metav1.GetOptions{})
			assert.True(collect, apierrors.IsNotFound(err), "%v", err)
		}, 2*time.Minute, time.Second)
	})
}
