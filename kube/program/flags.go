// Package program holds what Muster's programs for Kubernetes have in common:
// the flags --store and --bootstrap, and their version.
//
// Programs that change the same node groups, such as the operator and the
// autoscaler's server, must be given the same values of these flags.
package program

import (
	"errors"
	"flag"
	"net"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/muster/muster/kube/bootstrap"
	"github.com/muster/muster/kube/secretstore"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// Flags say where the records of node groups are kept, and how machines join
// the cluster. The zero value uses the cloud's own store, and offers no bootstrap.
type Flags struct {
	// storeNamespace is empty for the cloud's own store.
	storeNamespace string
	offerKubeadm   bool
	kubeadm        bootstrap.Config
}

// Register defines the flags. A bad value fails the parsing of the set.
func (f *Flags) Register(set *flag.FlagSet) {
	set.Func("store", "`where` the records of node groups are kept: cloud (the default), or secret://NAMESPACE", f.setStore)
	set.Func("bootstrap", "the `name` of a bootstrap to offer to node groups: kubeadm, or none (the default)", f.setBootstrap)
	set.Func("kubeadm-server", "the API server's `host:port`, as machines reach it (default: the one in cluster-info)", f.setServer)
	set.Func("kubeadm-token-ttl", "the `duration` for which a machine's join token lasts (default 20m)", f.setTokenTTL)
}

func (f *Flags) setStore(value string) error {
	if value == "cloud" {
		f.storeNamespace = ""
		return nil
	}
	namespace, ok := strings.CutPrefix(value, "secret://")
	if !ok || len(validation.IsDNS1123Label(namespace)) > 0 {
		return errors.New("it must be cloud, or secret://NAMESPACE")
	}
	f.storeNamespace = namespace
	return nil
}

func (f *Flags) setBootstrap(value string) error {
	if value != bootstrap.Name && value != "none" {
		return errors.New("it must be kubeadm or none")
	}
	f.offerKubeadm = value == bootstrap.Name
	return nil
}

func (f *Flags) setServer(value string) error {
	host, port, _ := net.SplitHostPort(value) // A malformed value leaves both empty.
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
		return errors.New("it must be a host and port, such as 10.0.0.1:6443")
	}
	f.kubeadm.Server = value
	return nil
}

func (f *Flags) setTokenTTL(value string) error {
	ttl, err := time.ParseDuration(value)
	if err != nil || ttl < time.Minute {
		return errors.New("it must be a duration of at least 1m")
	}
	f.kubeadm.TokenTTL = ttl
	return nil
}

// NeedCluster reports whether the flags ask for anything of Kubernetes. If they
// do not, [Flags.Store] and [Flags.Bootstrap] may be given nil.
func (f *Flags) NeedCluster() bool { return f.storeNamespace != "" || f.offerKubeadm }

// Store returns the store that --store names, or nil for the cloud's own. It makes no request.
func (f *Flags) Store(cluster *rest.Config) (groups.Store, error) {
	if f.storeNamespace == "" {
		return nil, nil
	}
	store, err := secretstore.New(secretstore.Config{Namespace: f.storeNamespace, RESTConfig: cluster})
	if err != nil {
		return nil, err
	}
	return store, nil
}

// Bootstrap returns what --bootstrap offers, for [provider.Options].
func (f *Flags) Bootstrap(cluster kubernetes.Interface) map[string]provider.Bootstrap {
	if !f.offerKubeadm {
		return nil
	}
	return map[string]provider.Bootstrap{bootstrap.Name: bootstrap.Kubeadm(cluster, f.kubeadm)}
}
