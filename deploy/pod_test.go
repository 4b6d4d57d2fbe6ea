//go:build integration

package deploy_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/kubetest"
)

// pod stands in for a Deployment's Pod, as there is no kubelet. Its volumes are
// below a temporary directory, and each of its ports is a free one on loopback.
type pod struct {
	spec corev1.PodSpec
	root string
	// addresses are by the name of the port.
	addresses map[string]string
	args, env []string
}

func newPod(t *testing.T, cluster *kubetest.Cluster, name string) *pod {
	deployment, err := cluster.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	p := &pod{spec: deployment.Spec.Template.Spec, root: t.TempDir(), addresses: map[string]string{}}
	container := p.spec.Containers[0]

	var changes []string
	for _, mount := range container.VolumeMounts {
		p.mount(t, cluster, mount)
		changes = append(changes, "="+mount.MountPath, "="+p.root+mount.MountPath)
	}
	for _, port := range container.Ports {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer free.Close()
		p.addresses[port.Name] = free.Addr().String()
		number := strconv.Itoa(int(port.ContainerPort))
		changes = append(changes, "=:"+number, "="+free.Addr().String(), "="+number, fmt.Sprint("=", free.Addr().(*net.TCPAddr).Port))
	}
	local := strings.NewReplacer(changes...)
	for _, arg := range container.Args {
		p.args = append(p.args, local.Replace(arg))
	}
	for _, variable := range container.Env {
		p.env = append(p.env, local.Replace(variable.Name+"="+variable.Value))
	}

	kubeconfig := cluster.KubeconfigOf(t, namespace, p.spec.ServiceAccountName)
	p.env = append(p.env, "KUBECONFIG="+kubeconfig)
	if container.Name == "cloud-controller-manager" {
		// Upstream's command ignores the variable.
		p.args = append(p.args, "--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)
	}
	return p
}

func (p *pod) mount(t *testing.T, cluster *kubetest.Cluster, mount corev1.VolumeMount) {
	dir := p.root + mount.MountPath
	require.NoError(t, os.MkdirAll(dir, 0o700))
	for _, volume := range p.spec.Volumes {
		switch {
		case volume.Name != mount.Name:
		case volume.Secret != nil:
			secret, err := cluster.Client.CoreV1().Secrets(namespace).Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
			require.NoError(t, err)
			for name, data := range secret.Data {
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
			}
		default:
			configMap, err := cluster.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
			require.NoError(t, err)
			for name, text := range configMap.Data {
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			}
		}
	}
}

// start runs the container's command from a directory of programs, until the test ends.
func (p *pod) start(t *testing.T, programs string) {
	output, err := os.Create(filepath.Join(p.root, "log"))
	require.NoError(t, err)
	defer output.Close()
	command := exec.Command(programs+p.spec.Containers[0].Command[0], p.args...)
	command.Env = p.env
	command.Stdout = output
	command.Stderr = output
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		if log := p.log(t); t.Failed() {
			t.Logf("output of %s:\n%s", command.Path, log[max(len(log)-8000, 0):])
		}
	})
}

func (p *pod) log(t *testing.T) string { return read(t, filepath.Join(p.root, "log")) }

func (p *pod) passesProbes(t *testing.T) {
	// A kubelet does not check certificates either.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	container := p.spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		if probe == nil {
			continue
		}
		url := strings.ToLower(string(probe.HTTPGet.Scheme)) + "://" + p.addresses[probe.HTTPGet.Port.StrVal] + probe.HTTPGet.Path
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			response, err := (&http.Client{Transport: transport}).Get(url)
			require.NoError(c, err)
			defer response.Body.Close()
			assert.Equal(c, http.StatusOK, response.StatusCode)
		}, patience, tick, container.Name)
	}
}
