package ironcore

import (
	"context"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/kube/secretstore"
	"github.com/muster/muster/provider/groups"
)

// Config says which IronCore to use. The zero value finds it as kubectl would:
// in $KUBECONFIG, in ~/.kube/config, or through the Pod's service account.
type Config struct {
	// Namespace holds everything that the provider reads and creates. The default
	// is that of the kubeconfig's context or of the Pod. RESTConfig has none.
	Namespace string
	// Kubeconfig is the path of a kubeconfig, and Context one of its contexts.
	Kubeconfig, Context string
	// RESTConfig takes the place of a kubeconfig. Its rate limit does not apply:
	// see [provider.Options].
	RESTConfig *rest.Config
	// Endpoint replaces the server's URL.
	Endpoint string
	// Transport sends the requests. It is then responsible for TLS, client
	// certificates included.
	Transport http.RoundTripper

	// Network and Subnet name the Network and the Prefix for specs that name none.
	// IronCore itself has no defaults.
	Network, Subnet string
	// Store keeps the records of node groups. The default is Secrets in Namespace.
	Store groups.Store
}

// New returns a Provider. It makes no request, so a controller can start while
// IronCore is down.
func New(_ context.Context, cfg Config) (*Provider, error) {
	connection := kubeapi.Config{
		Namespace: cfg.Namespace, Kubeconfig: cfg.Kubeconfig, Context: cfg.Context,
		RESTConfig: cfg.RESTConfig, Endpoint: cfg.Endpoint, Transport: cfg.Transport,
	}
	client, err := kubeapi.Connect(connection)
	if err != nil {
		return nil, err
	}
	if cfg.Store == nil {
		if cfg.Store, err = secretstore.New(secretstore.Config(connection)); err != nil {
			return nil, err
		}
	}
	kube := kubeClient{client}
	catalog := &catalog{kubeClient: kube, network: cfg.Network, subnet: cfg.Subnet}
	machines := &machines{kubeClient: kube, catalog: catalog}
	instances := &instances{kubeClient: kube, catalog: catalog, machines: machines}
	return &Provider{
		catalog:       catalog,
		instances:     instances,
		nodeGroups:    groups.New(groups.Config{Instances: instances, Store: cfg.Store}),
		loadBalancers: &loadBalancers{kubeClient: kube, catalog: catalog, machines: machines},
	}, nil
}
