package bootstrap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"github.com/muster/muster/provider"
)

// cluster is what a machine must know to find the API server and trust it.
type cluster struct {
	// server is a host and a port.
	server   string
	caHashes []string
}

// describeCluster reads the ConfigMap that kubeadm publishes for joining machines. server, if set, overrides its address.
func describeCluster(ctx context.Context, kube kubernetes.Interface, server string) (cluster, error) {
	if _, port, _ := net.SplitHostPort(server); server != "" && !isPort(port) {
		return cluster{}, provider.Invalid("Server", "%q is not a host and port, such as 10.0.0.1:6443", server)
	}
	info, err := kube.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
	if err != nil {
		return cluster{}, failure(err, "reading kube-public/cluster-info, which kubeadm init makes")
	}
	c, err := parseClusterInfo(info.Data["kubeconfig"])
	if err != nil {
		return cluster{}, provider.Errorf(provider.ErrFailed, "kube-public/cluster-info: %v", err)
	}
	c.server = cmp.Or(server, c.server)
	return c, nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func parseClusterInfo(kubeconfig string) (cluster, error) {
	config, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return cluster{}, err
	}
	entries := slices.Collect(maps.Values(config.Clusters))
	if len(entries) != 1 {
		return cluster{}, fmt.Errorf("its kubeconfig has %d clusters, not one", len(entries))
	}
	address, err := url.Parse(entries[0].Server)
	if err != nil {
		return cluster{}, err
	}
	authorities, err := cert.ParseCertsPEM(entries[0].CertificateAuthorityData)
	if err != nil {
		return cluster{}, err
	}
	c := cluster{server: net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "443"))}
	for _, ca := range authorities {
		c.caHashes = append(c.caHashes, fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo)))
	}
	return c, nil
}
