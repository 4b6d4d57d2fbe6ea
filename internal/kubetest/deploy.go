//go:build integration

package kubetest

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Create creates the objects in YAML files, in order. An unknown field fails the test.
func (c *Cluster) Create(t testing.TB, paths ...string) {
	t.Helper()
	kube, err := client.New(c.Config, client.Options{})
	require.NoError(t, err)
	for _, path := range paths {
		file, err := os.Open(path)
		require.NoError(t, err)
		defer file.Close()
		for documents := yaml.NewYAMLToJSONDecoder(file); ; {
			var obj unstructured.Unstructured
			err := documents.Decode(&obj)
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err, path)
			if len(obj.Object) > 0 {
				require.NoError(t, kube.Create(t.Context(), &obj, client.FieldValidation(metav1.FieldValidationStrict)), path)
			}
		}
	}
}

// KubeconfigOf writes a kubeconfig that holds a token of an existing service
// account, and returns its path.
func (c *Cluster) KubeconfigOf(t testing.TB, namespace, serviceAccount string) string {
	t.Helper()
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), serviceAccount,
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	path := c.Kubeconfig(t, namespace)
	config, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	return path
}

// RunMain is set in the environment of a [Pod]. A TestMain that finds it calls main.
const RunMain = "MUSTER_TEST_RUN_MAIN"

// Pod is the test binary, run as the command that it tests.
type Pod struct {
	cmd *exec.Cmd
	log string
}

// StartPod starts the command with more variables in its environment, and kills
// it when the test ends. A test that fails shows the end of its output.
func StartPod(t testing.TB, env []string, args ...string) *Pod {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	p := &Pod{cmd: exec.Command(self, args...), log: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.log)
	require.NoError(t, err)
	defer log.Close()
	p.cmd.Env = append(append(os.Environ(), env...), RunMain+"=1")
	p.cmd.Stdout = log
	p.cmd.Stderr = log
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() {
		p.Kill()
		_ = p.cmd.Wait()
		if output := p.Log(); t.Failed() {
			t.Logf("output of %v:\n%s", args, output[max(len(output)-8000, 0):])
		}
	})
	return p
}

// Kill sends SIGKILL.
func (p *Pod) Kill() { _ = p.cmd.Process.Kill() }

// Log returns what the command has written so far.
func (p *Pod) Log() string {
	output, _ := os.ReadFile(p.log)
	return string(output)
}
