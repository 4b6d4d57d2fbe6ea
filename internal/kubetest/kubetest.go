//go:build integration

// Package kubetest runs a real Kubernetes control plane on 127.0.0.1 for integration tests.
//
// It takes kube-apiserver, etcd and kube-controller-manager from the directory that
// KUBEBUILDER_ASSETS names; hack/integration installs them.
package kubetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Controller names one of kube-controller-manager's controllers.
type Controller string

const (
	// GarbageCollector deletes objects whose owners are gone.
	GarbageCollector Controller = "garbage-collector-controller"
	// Disruption keeps the status of PodDisruptionBudgets, which evictions depend on.
	Disruption Controller = "disruption-controller"
	// BootstrapSigner signs cluster-info with each bootstrap token, for kubeadm's discovery.
	BootstrapSigner Controller = "bootstrap-signer-controller"
	// TokenCleaner deletes the bootstrap tokens that have expired.
	TokenCleaner Controller = "token-cleaner-controller"
)

// Config says what a cluster holds besides the API server.
type Config struct {
	// CRDs are installed before Start returns.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// CRDPaths are files, or directories of files, with more CRDs.
	CRDPaths []string
	// Controllers run in a kube-controller-manager. With none, it is not started.
	Controllers []Controller
	// NodePorts, such as "8000-9000", replaces the usual range of node ports.
	NodePorts string
}

// Cluster is a running control plane. It has no kubelet and no scheduler.
type Cluster struct {
	// Config reaches the API server as an administrator.
	Config *rest.Config
	// Client is made from Config.
	Client kubernetes.Interface

	env *envtest.Environment
}

// Start starts a cluster and stops it when the test ends. That takes several seconds, so let
// subtests share one. It fails the test if a binary is missing.
func Start(t testing.TB, cfg Config) *Cluster {
	t.Helper()
	env := &envtest.Environment{
		CRDs:                  cfg.CRDs,
		CRDDirectoryPaths:     cfg.CRDPaths,
		ErrorIfCRDPathMissing: true,
		CRDInstallOptions:     envtest.CRDInstallOptions{MaxTime: time.Minute},
		// USE_EXISTING_CLUSTER must not point these tests at a developer's own cluster.
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 3 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
	}
	env.ControlPlane.Etcd = &envtest.Etcd{Path: binary(t, "etcd")}
	server := env.ControlPlane.GetAPIServer()
	server.Path = binary(t, "kube-apiserver")
	// Without these the server looks for a default route, and refuses to advertise loopback.
	server.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	server.Configure().Set("enable-bootstrap-token-auth", "true")
	if cfg.NodePorts != "" {
		server.Configure().Set("service-node-port-range", cfg.NodePorts)
	}

	// A start that fails halfway leaves processes too.
	t.Cleanup(func() { require.NoError(t, env.Stop(), "stopping the control plane") })
	config, err := env.Start()
	require.NoError(t, err, "starting the control plane")
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)

	c := &Cluster{Config: config, Client: client, env: env}
	if len(cfg.Controllers) > 0 {
		c.runControllers(t, cfg.Controllers)
	}
	return c
}

// Namespace creates a namespace with a new name, and returns the name.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	ns, err := c.Client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	return ns.Name
}

// Kubeconfig writes the administrator's kubeconfig to a temporary file and returns its path.
// The namespace of its context may be empty.
func (c *Cluster) Kubeconfig(t testing.TB, namespace string) string {
	t.Helper()
	config, err := clientcmd.Load(c.env.KubeConfig)
	require.NoError(t, err)
	config.Contexts[config.CurrentContext].Namespace = namespace
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	return path
}

// As returns a configuration that acts as the named user, who may do only what RBAC grants.
// A service account's name is system:serviceaccount:NAMESPACE:NAME.
func (c *Cluster) As(user string) *rest.Config {
	config := rest.CopyConfig(c.Config)
	config.Impersonate.UserName = user
	return config
}

func (c *Cluster) runControllers(t testing.TB, controllers []Controller) {
	t.Helper()
	names := make([]string, len(controllers))
	for i, name := range controllers {
		names[i] = string(name)
	}
	cmd := exec.Command(binary(t, "kube-controller-manager"),
		"--kubeconfig="+c.Kubeconfig(t, ""), "--controllers="+strings.Join(names, ","),
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000")
	var output strings.Builder
	cmd.Stdout = &output
	cmd.Stderr = &output
	require.NoError(t, cmd.Start(), "starting kube-controller-manager")
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	t.Cleanup(func() {
		select {
		case err := <-exited:
			t.Errorf("kube-controller-manager ended early: %v\n%s", err, &output)
		default:
			_ = cmd.Process.Kill()
			<-exited
		}
	})
}

func binary(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	require.NotEmpty(t, dir, "KUBEBUILDER_ASSETS must name a directory with %s; hack/integration installs one", name)
	path, err := exec.LookPath(filepath.Join(dir, name))
	require.NoError(t, err, "KUBEBUILDER_ASSETS has no %s", name)
	return path
}
