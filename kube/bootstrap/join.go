package bootstrap

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster/muster/provider"
)

// joinConfiguration is the part of kubeadm's type that we set. The type itself lives in k8s.io/kubernetes, which is not for importing.
type joinConfiguration struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Discovery  struct {
		BootstrapToken tokenDiscovery `json:"bootstrapToken"`
	} `json:"discovery"`
	NodeRegistration nodeRegistration `json:"nodeRegistration"`
}

type tokenDiscovery struct {
	Token             string   `json:"token"`
	APIServerEndpoint string   `json:"apiServerEndpoint"`
	CACertHashes      []string `json:"caCertHashes"`
}

type nodeRegistration struct {
	Name             string           `json:"name"`
	Taints           []provider.Taint `json:"taints,omitempty"`
	KubeletExtraArgs []argument       `json:"kubeletExtraArgs"`
}

type argument struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// scriptFormat takes the configuration as one line of JSON. The shell expands nothing in a
// here-document with a quoted end, and one line cannot hold that end.
const scriptFormat = `#!/bin/sh
set -eu
config=$(mktemp)
trap 'rm -f "$config"' EXIT
cat >"$config" <<'END'
%s
END
kubeadm join --config "$config"
`

func joinScript(c cluster, t token, r provider.BootstrapRequest) (string, error) {
	arguments := []argument{{Name: "cloud-provider", Value: "external"}}
	if len(r.Template.NodeLabels) > 0 {
		arguments = append(arguments, argument{Name: "node-labels", Value: labels.Set(r.Template.NodeLabels).String()})
	}
	config := joinConfiguration{
		APIVersion:       "kubeadm.k8s.io/v1beta4",
		Kind:             "JoinConfiguration",
		NodeRegistration: nodeRegistration{Name: r.Name, Taints: r.Template.Taints, KubeletExtraArgs: arguments},
	}
	config.Discovery.BootstrapToken = tokenDiscovery{Token: t.id + "." + t.secret, APIServerEndpoint: c.server, CACertHashes: c.caHashes}
	line, err := json.Marshal(config)
	return fmt.Sprintf(scriptFormat, line), err
}

// checkNodeLabels refuses the labels with which a kubelet refuses to start.
func checkNodeLabels(nodeLabels map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(nodeLabels)) {
		if !kubeletMaySet(key) {
			return provider.Invalid("template.nodeLabels",
				"a kubelet may not set %q on its own Node: use a domain of your own, or node.kubernetes.io", key)
		}
	}
	return nil
}

func kubeletMaySet(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	under := func(parent string) bool { return qualified && strings.HasSuffix("."+domain, "."+parent) }
	if !under("kubernetes.io") && !under("k8s.io") {
		return true
	}
	wellKnown := []string{
		corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelInstanceType,
		corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion,
		"beta.kubernetes.io/os", "beta.kubernetes.io/arch",
	}
	return under(corev1.LabelNamespaceSuffixKubelet) || under(corev1.LabelNamespaceSuffixNode) || slices.Contains(wellKnown, key)
}
