//go:build integration

package deploy_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// helm runs it with none of the user's settings, and on no cluster but one that args name.
func helm(t *testing.T, args ...string) (string, error) {
	require.NotEmpty(t, os.Getenv("HELM"), "HELM must name the helm program; hack/integration installs one")
	command := exec.CommandContext(t.Context(), os.Getenv("HELM"), args...)
	command.Env = []string{"HOME=" + t.TempDir()}
	output, err := command.CombinedOutput()
	return string(output), err
}

func render(t *testing.T, values string) (string, error) {
	return helm(t, "template", "muster", "./chart", "--namespace=muster-system",
		"--set=image.name=muster:dev,owner=demo,cloud.url=openstack://prod", "--set="+values)
}

func TestIntegrationChartRefusesBadValues(t *testing.T) {
	const operator = "operator.enabled=true,"
	for values, want := range map[string]string{
		"nodeHooks=true":                                 "set at least one of",
		operator + "image.name=":                         "/image/name",
		operator + "owner=My Cluster":                    "/owner",
		operator + "cloud.url=prod":                      "/cloud/url",
		operator + "store=etcd":                          "/store",
		operator + "operator.replica=1":                  "'replica' not allowed",
		operator + "bootstrap.kubeadm.server=10.0.0.1":   "/bootstrap/kubeadm/server",
		operator + "storeNamespace=kube-system":          "every Secret in kube-system",
		operator + "clusterAutoscaler.enabled=true":      "needs autoscaler.enabled",
		operator + "autoscaler.enabled=true,store=cloud": "need store: secret",

		"autoscaler.enabled=true,clusterAutoscaler.enabled=true":    "clusterAutoscaler.image is required",
		"autoscaler.enabled=true,autoscaler.tls.serverSecretName=a": "set both of",
	} {
		output, err := render(t, values)
		assert.Error(t, err, values)
		assert.Contains(t, output, want, values)
	}
}

func TestIntegrationChartInstallsOnlyWhatIsAskedFor(t *testing.T) {
	for _, tc := range []struct {
		values string
		// want has the kinds of object, but for accounts and bindings. A role has its namespace, and whether it covers Secrets.
		want []string
	}{
		{"cloudControllerManager.enabled=true", []string{"ClusterRole", "ConfigMap", "Deployment", "Role kube-system"}},
		{"autoscaler.enabled=true", []string{"ClusterRole", "Deployment", "Role muster-system secrets", "Secret", "Secret", "Service"}},
		{
			"autoscaler.enabled=true,nodeHooks=false,store=cloud,autoscaler.tls.serverSecretName=a,autoscaler.tls.clientSecretName=b",
			[]string{"Deployment", "Service"},
		},
		{
			"operator.enabled=true,store=cloud",
			[]string{"ClusterRole", "CustomResourceDefinition", "CustomResourceDefinition", "Deployment", "Role muster-system"},
		},
		{
			"operator.enabled=true,operator.installCRDs=false,storeNamespace=records,bootstrap.kubeadm.enabled=true",
			[]string{"ClusterRole", "Deployment", "Role kube-public", "Role kube-system secrets", "Role muster-system", "Role records secrets"},
		},
	} {
		output, err := render(t, tc.values)
		require.NoError(t, err, output)
		var found []string
		for document := range strings.SplitSeq(output, "\n---\n") {
			var object rbacv1.Role
			require.NoError(t, yaml.Unmarshal([]byte(document), &object))
			description := object.Kind
			if object.Kind == "Role" {
				description += " " + object.Namespace
			}
			if slices.ContainsFunc(object.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "secrets") }) {
				description += " secrets"
			}
			if object.Kind != "ServiceAccount" && !strings.HasSuffix(object.Kind, "Binding") {
				found = append(found, description)
			}
		}
		assert.ElementsMatch(t, tc.want, found, tc.values)
	}
}
