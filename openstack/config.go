package openstack

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/openstack/internal/credentials"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// Config says which cloud to use. The zero value finds credentials as the
// openstack command does. At most one of Cloud, Auth and Client may be set.
type Config struct {
	// Cloud names an entry of clouds.yaml. The default is the one that OS_CLOUD
	// names, and otherwise the OS_* variables that an openrc file sets.
	Cloud string
	// Auth holds the credentials. No file or variable is then read.
	Auth *gophercloud.AuthOptions
	// Client is a client that has logged in to Keystone v3. It is not modified,
	// except that it is asked to log in again when its token expires.
	Client *gophercloud.ProviderClient

	// Region is needed if the catalog has several and the credentials name none.
	Region string
	// Interface selects the catalog's public, internal or admin endpoints.
	Interface gophercloud.Availability
	// Endpoints take the place of the catalog's.
	Endpoints Endpoints
	// Transport sends the requests. The certificates and the timeout in the
	// credentials apply only to the default, so this must bring its own.
	Transport http.RoundTripper

	// Store keeps the records of node groups. The default is a hidden image in
	// Glance for each group, which suits one writing process at a time.
	Store groups.Store
	// NoLoadBalancers leaves Octavia alone, as has_load_balancer: false does in
	// clouds.yaml. Node groups then work for a user who may not list load balancers.
	NoLoadBalancers bool
	// RegionalProviderIDs spells provider IDs openstack://REGION/ID rather than
	// openstack:///ID. Both are always understood.
	RegionalProviderIDs bool
	// Privileged says that the cloud allows what Nova by default allows only an
	// administrator: a server on an external network that is not shared, and one
	// that boots from an image on a flavor with no disk. The role admin implies it,
	// and so does muster_privileged: true in clouds.yaml.
	Privileged bool
	// Servers, if set, adjusts how servers are created and reported.
	Servers *ServerConfig
}

// ServerConfig holds the settings that apply to every server.
type ServerConfig struct {
	// InternalNetworks, if set, names the only networks that give a server its
	// internal addresses, in that order. ExternalNetworks names those whose fixed
	// addresses are external. Floating IPs always are, and so by default are the
	// addresses outside the private ranges on a network that Neutron calls external.
	// If neither is set, routes_externally under networks in clouds.yaml applies.
	InternalNetworks, ExternalNetworks []string

	// BeforeCreate may add, to a server that is about to be created, what a spec
	// cannot say. That is never compared or updated afterwards, and contradicting
	// the spec is [provider.ErrInvalid]. It also runs for plans, several times for
	// one server, and for several at once, so it must do nothing but set the options.
	BeforeCreate func(provider.InstanceSpec, *ServerOptions) error
}

func (c Config) servers() *ServerConfig { return cmp.Or(c.Servers, &ServerConfig{}) }

// Endpoints are the URLs of services, with or without the API version. One that
// is empty comes from the credentials or the catalog.
type Endpoints struct {
	Compute, Network, LoadBalancer, Image, Volume string
}

// credentials returns those that the config selects. With Client they hold no login.
func (c Config) credentials() (*credentials.Credentials, error) {
	switch c.Interface {
	case "", gophercloud.AvailabilityPublic, gophercloud.AvailabilityInternal, gophercloud.AvailabilityAdmin:
	default:
		return nil, provider.Invalid("Config.Interface", "%q is not public, internal or admin", c.Interface)
	}
	hasLogin := c.Auth != nil || c.Client != nil
	creds := &credentials.Credentials{Interface: gophercloud.AvailabilityPublic}
	switch {
	case c.Cloud != "" && hasLogin, c.Auth != nil && c.Client != nil:
		return nil, provider.Invalid("Config", "set only one of Cloud, Auth and Client")
	case c.Auth != nil:
		creds.Auth = *c.Auth
		// A token cannot be renewed with itself.
		creds.Auth.AllowReauth = c.Auth.TokenID == ""
	case c.Client == nil:
		var err error
		if creds, err = credentials.Load(c.Cloud); err != nil {
			return nil, &provider.Error{Code: provider.ErrInvalid, Field: "Config.Cloud", Message: err.Error(), Err: err}
		}
	}
	return creds, nil
}

func (c *ServerConfig) addressRules(creds *credentials.Credentials) (addressRules, error) {
	if len(c.InternalNetworks)+len(c.ExternalNetworks) == 0 {
		return addressRules{alsoInternal: creds.InternalNetworks, external: creds.ExternalNetworks}, nil
	}
	for _, name := range c.ExternalNetworks {
		if slices.Contains(c.InternalNetworks, name) {
			return addressRules{}, provider.Invalid("Config.Servers.ExternalNetworks", "%q is also one of InternalNetworks", name)
		}
	}
	for _, name := range slices.Concat(c.InternalNetworks, c.ExternalNetworks) {
		if name == "" || uuidPattern.MatchString(name) {
			return addressRules{}, provider.Invalid("Config.Servers", "InternalNetworks and ExternalNetworks hold names, since Nova shows no IDs, and %q is not one", name)
		}
	}
	return addressRules{internal: slices.Clone(c.InternalNetworks), external: slices.Clone(c.ExternalNetworks)}, nil
}

// baseTransport returns what lies under [provider.Transport].
func (c Config) baseTransport(creds *credentials.Credentials) http.RoundTripper {
	if c.Transport != nil {
		return c.Transport
	}
	if c.Client != nil {
		return c.Client.HTTPClient.Transport
	}
	t := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if usual, ok := http.DefaultTransport.(*http.Transport); ok {
		t = usual.Clone()
	}
	// The default of two would have most parallel writes open a connection of their own.
	t.MaxIdleConnsPerHost = 16
	t.TLSClientConfig = cmp.Or(creds.TLS, t.TLSClientConfig)
	t.ResponseHeaderTimeout = creds.Timeout
	return t
}

// New logs in, which is its only request. ctx matters until it returns. The
// provider logs in again by itself when its token expires.
func New(ctx context.Context, config Config) (*Provider, error) {
	creds, err := config.credentials()
	if err != nil {
		return nil, err
	}
	rules, err := config.servers().addressRules(creds)
	if err != nil {
		return nil, err
	}
	s, err := openSession(ctx, config, creds)
	if err != nil {
		return nil, err
	}
	p := &Provider{session: s, resolver: &resolver{session: s}, store: config.Store}
	if p.store == nil {
		p.store = &imageStore{session: s}
	}
	p.instances = &instanceDriver{
		session: s, resolver: p.resolver,
		regionalIDs: config.RegionalProviderIDs, addressRules: rules, beforeCreate: config.servers().BeforeCreate,
		deletions:         expiring.New[string, deletion](keepDeletions),
		withoutDuplicates: expiring.New[string, struct{}](checkDuplicatesEvery),
		ownPorts:          map[holder]bool{}, usesVolumes: map[holder]bool{}, locked: map[string]bool{},
	}
	p.loadBalancers = &loadBalancerDriver{
		session: s, resolver: p.resolver,
		mended: expiring.New[string, struct{}](mendAgainAfter),
		resend: expiring.New[string, struct{}](resendWithin),
	}
	p.nodeGroups = groups.New(groups.Config{Instances: p.instances, Store: p.store, ConfirmClaims: config.Store == nil})
	return p, nil
}
