// Package kubeapi is a Kubernetes client for drivers: JSON in and out of the
// caller's own structs, within one namespace.
//
// client-go finds the server and the credentials. Its request layer, and so its
// dynamic client, is left out: it sleeps and repeats writes by itself, hides a
// reply's headers, and takes any 404 for the absence of the object.
package kubeapi

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster/muster/provider"
)

// Config says which server and namespace to use. The zero value does as kubectl would.
type Config struct {
	Namespace           string
	Kubeconfig, Context string
	RESTConfig          *rest.Config
	Endpoint            string
	Transport           http.RoundTripper
}

// Client sends each request once, through [provider.Transport]. Its errors are [*provider.Error].
type Client struct {
	http      *http.Client
	server    *url.URL
	namespace string
}

// Connect returns a Client. It makes no request.
func Connect(cfg Config) (*Client, error) {
	config, namespace, err := load(cfg)
	if err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, provider.Invalid("Namespace", "%q is not the name of a namespace", namespace)
	}
	config.Host = cmp.Or(cfg.Endpoint, config.Host)
	config.UserAgent = cmp.Or(config.UserAgent, "muster")
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil || config.Host == "" {
		return nil, provider.Invalid("Endpoint", "the server's address is not a URL")
	}
	server.Path = strings.TrimSuffix(server.Path, "/")

	// Our transport goes below client-go's credentials, so that they still see a 401.
	theirs := config.WrapTransport
	config.WrapTransport = func(base http.RoundTripper) http.RoundTripper {
		if cfg.Transport != nil {
			base = cfg.Transport
		}
		if theirs != nil {
			base = theirs(base)
		}
		return &provider.Transport{Base: base, Classify: classifyReply}
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, misconfigured(err)
	}
	return &Client{server: server, namespace: namespace, http: &http.Client{
		Transport: transport,
		// An API server never redirects these requests, and the credentials would follow.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// load returns a configuration that the caller may change.
func load(cfg Config) (*rest.Config, string, error) {
	if cfg.RESTConfig != nil {
		switch {
		case cfg.Kubeconfig != "" || cfg.Context != "":
			return nil, "", provider.Invalid("RESTConfig", "cannot be given with Kubeconfig or Context")
		case cfg.Namespace == "":
			return nil, "", provider.Invalid("Namespace", "is needed with RESTConfig")
		}
		return rest.CopyConfig(cfg.RESTConfig), cfg.Namespace, nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = cfg.Kubeconfig
	rules.MigrationRules = nil
	rules.WarnIfAllMissing = false
	overrides := &clientcmd.ConfigOverrides{CurrentContext: cfg.Context}
	overrides.ClusterInfo.Server = cfg.Endpoint
	overrides.Context.Namespace = cfg.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, "", misconfigured(err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", misconfigured(err)
	}
	return config, cmp.Or(cfg.Namespace, namespace), nil
}

func misconfigured(err error) error {
	e := provider.Invalid("Kubeconfig", "%v", err)
	if clientcmd.IsEmptyConfig(err) {
		e.Message = "there is none: set KUBECONFIG, or run in a Pod"
	}
	e.Err = err
	return e
}

// Namespace returns the namespace of the client's objects.
func (c *Client) Namespace() string { return c.namespace }
