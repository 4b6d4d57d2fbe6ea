// Package deploy_test checks the Helm chart.
package deploy_test

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the examples' roles, and the chart's custom resource definitions")

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// assertGenerated checks a file that is made from others, or under -update writes it.
func assertGenerated(t *testing.T, path, want string) {
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
	}
	assert.Equal(t, want, read(t, path), "%s is out of date: run go test ./deploy -update", path)
}

// chart/rules is the one source of every program's rights.
func TestTheExamplesRolesComeFromTheChart(t *testing.T) {
	// roles has the names of the files in chart/rules, by the kind of role.
	type roles map[string][]string
	kindOf := regexp.MustCompile(`(?m)^kind: (\w+)$`)
	for path, sources := range map[string]roles{
		"operator/deploy/role.yaml":                 {"ClusterRole": {"operator", "node-hooks"}, "Role": {"operator-lease"}},
		"autoscaler/deploy/server.yaml":             {"ClusterRole": {"node-hooks", "watch-nodes"}},
		"autoscaler/deploy/cluster-autoscaler.yaml": {"ClusterRole": {"cluster-autoscaler"}, "Role": {"cluster-autoscaler-lease"}},
		"cloud-controller-manager/deploy/rbac.yaml": {"ClusterRole": {"cloud-controller-manager"}, "Role": {"cloud-controller-manager-lease"}},
	} {
		path = filepath.Join("../examples", path)
		documents := strings.Split(read(t, path), "---\n")
		for i, document := range documents {
			head, _, isRole := strings.Cut(document, "\nrules:\n")
			if !isRole {
				continue
			}
			documents[i] = head + "\nrules:\n  # go test ./deploy -update writes these, from deploy/chart/rules.\n"
			for _, name := range sources[kindOf.FindStringSubmatch(head)[1]] {
				for line := range strings.Lines(read(t, "chart/rules/"+name+".yaml")) {
					documents[i] += "  " + line
				}
			}
		}
		assertGenerated(t, path, strings.Join(documents, "---\n"))
	}
}

// A chart can only read files within itself.
func TestTheChartHasTheOperatorsDefinitions(t *testing.T) {
	paths, err := filepath.Glob("../examples/operator/deploy/crds/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		assertGenerated(t, filepath.Join("chart/definitions", filepath.Base(path)), read(t, path))
	}
}

// The server cannot make up for these. The replays in kube/autoscaler show what they are for.
func TestClusterAutoscalerHasTheSettingsThatItNeeds(t *testing.T) {
	example := read(t, "../examples/autoscaler/deploy/cluster-autoscaler.yaml")
	for _, arg := range []string{
		"--startup-taint=node.cloudprovider.kubernetes.io/uninitialized",
		"--balance-similar-node-groups",
		"--balancing-ignore-label=topology.cinder.csi.openstack.org/zone",
	} {
		assert.Contains(t, example, "- "+arg+"\n")
		assert.Contains(t, read(t, "chart/templates/cluster-autoscaler.yaml"), "- "+arg+"\n")
	}
	assert.Contains(t, example, "grpc_timeout: 30s")
	assert.Contains(t, read(t, "chart/values.yaml"), "grpcTimeout: 30s")
}
