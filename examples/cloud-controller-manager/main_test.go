package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/muster/muster/kube/program"
)

func TestMain(m *testing.M) {
	// The integration test runs this binary as the command.
	if os.Getenv("MUSTER_TEST_RUN_MAIN") != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

func TestVersion(t *testing.T) {
	command := exec.CommandContext(t.Context(), os.Args[0], "--store=secret://records", "--bootstrap=kubeadm", "--version")
	command.Env = append(os.Environ(), "MUSTER_TEST_RUN_MAIN=1")
	output, err := command.Output()
	require.NoError(t, err)
	assert.Equal(t, "muster cloud-controller-manager "+program.Version()+"\n", string(output))
}

func TestNewCloud(t *testing.T) {
	for _, tt := range []struct {
		name, url, cluster, config string
		wantErr                    string
		wantBalancers              bool
	}{
		{name: "no configuration", url: "mock", cluster: "a", wantBalancers: true},
		{name: "a configuration", url: "mock", cluster: "a", config: "loadBalancers: {disabled: true}"},
		{name: "no cloud", cluster: "a", wantErr: "--cloud is required"},
		{name: "no cluster", url: "mock", wantErr: "--cluster-name is required"},
		{name: "an unknown cloud", url: "nimbus://x", cluster: "a", wantErr: "--cloud: "},
		{name: "a cluster name that is no owner", url: "mock", cluster: "My Cluster", wantErr: "--cluster-name: "},
		{name: "a misspelt key", url: "mock", cluster: "a", config: "loadBalancers: {networks: x}", wantErr: `unknown field "networks"`},
		{name: "a bad health check", url: "mock", cluster: "a", config: "loadBalancers: {healthCheck: {port: 70000}}", wantErr: "loadBalancers.healthCheck.port"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var path string
			if tt.config != "" {
				path = filepath.Join(t.TempDir(), "config.yaml")
				require.NoError(t, os.WriteFile(path, []byte(tt.config), 0o600))
			}
			cloud, err := newCloud(t.Context(), tt.url, tt.cluster, path)
			if tt.wantErr != "" {
				assert.ErrorContains(t, err, tt.wantErr)
				return
			}
			require.NoError(t, err)
			_, ok := cloud.LoadBalancer()
			assert.Equal(t, tt.wantBalancers, ok)
		})
	}
}
