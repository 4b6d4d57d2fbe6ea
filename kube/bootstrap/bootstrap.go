// Package bootstrap makes the user data with which a machine joins a kubeadm cluster:
//
//	options := provider.Options{
//		Owner:     "cluster-a",
//		Bootstrap: map[string]provider.Bootstrap{bootstrap.Name: bootstrap.Kubeadm(clientset, bootstrap.Config{})},
//	}
//
// A node group or an instance then asks for it with "bootstrap: kubeadm". Its image
// needs cloud-init, a container runtime, the kubelet, and kubeadm 1.31 or later.
//
// It needs two rights: to get the ConfigMap cluster-info in kube-public, and to create
// Secrets in kube-system. It never reads or deletes a Secret. Expired tokens are deleted
// by kube-controller-manager's token cleaner, which kubeadm turns on.
package bootstrap

import (
	"cmp"
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/provider"
)

// Name is the usual key of [Kubeadm] in [provider.Options].Bootstrap.
const Name = "kubeadm"

const defaultTokenTTL = 20 * time.Minute

// Config adjusts [Kubeadm]. The zero value suits a cluster that kubeadm made.
type Config struct {
	// Server is the API server's host and port, as the machines reach it. The default is the one in cluster-info.
	Server string
	// TokenTTL is how long a token lasts. A machine has at least half of it to boot and join. The default is 20 minutes.
	TokenTTL time.Duration
}

// Kubeadm returns a function that makes cloud-init user data for one machine. The template's
// own user data runs first. Then kubeadm joins with a token that is the machine's alone, under
// the machine's name, with the template's node labels and taints, and with cloud-provider=external.
func Kubeadm(kube kubernetes.Interface, cfg Config) provider.Bootstrap {
	tokens := &tokenIssuer{kube: kube, ttl: cmp.Or(cfg.TokenTTL, defaultTokenTTL), recent: map[string]token{}}
	return func(ctx context.Context, r provider.BootstrapRequest) (provider.UserData, error) {
		if cfg.TokenTTL < 0 {
			return "", provider.Invalid("TokenTTL", "must not be negative")
		}
		if len(validation.IsDNS1123Subdomain(strings.ToLower(r.Name))) > 0 {
			return "", provider.Invalid("name", "%q cannot be a Node's name: use letters, digits, hyphens and dots", r.Name)
		}
		if err := checkNodeLabels(r.Template.NodeLabels); err != nil {
			return "", err
		}
		own, err := templatePart(r.Template.UserData)
		if err != nil {
			return "", err
		}
		cluster, err := describeCluster(ctx, kube, cfg.Server)
		if err != nil {
			return "", err
		}
		token, err := tokens.issue(ctx, r.Name)
		if err != nil {
			return "", err
		}
		script, err := joinScript(cluster, token, r)
		if err != nil {
			return "", err
		}
		return archive(own, script), nil
	}
}

// failure classifies an error of the API server, and says what was being done.
func failure(err error, doing string) *provider.Error {
	e := provider.AsError(kubeapi.Classify(err))
	e.Message = doing + ": " + e.Message
	return e
}
