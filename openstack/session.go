package openstack

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	sdk "github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/muster/muster/openstack/internal/credentials"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// baseMicroversion is the first that takes tags when a server is created.
	baseMicroversion = "2.52"
	// volumeTypeMicroversion is asked for only when needed, so older clouds serve the rest.
	volumeTypeMicroversion = "2.67"
)

// session is a login, and the services of one region.
type session struct {
	projectID, region              string
	nova, neutron, octavia, glance service
}

// token is what both of gophercloud's results for a Keystone v3 token offer.
type token interface {
	ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
	ExtractProject() (*tokens.Project, error)
}

func openSession(ctx context.Context, config Config) (*session, error) {
	creds, err := config.credentials()
	if err != nil {
		return nil, err
	}
	transport := &provider.Transport{
		Base: config.baseTransport(creds),
		Classify: func(resp *http.Response, body []byte) *provider.Error {
			return classifyReply(resp.StatusCode, resp.Header, body)
		},
		IsRead: func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/auth/tokens") },
	}
	var client *gophercloud.ProviderClient
	if config.Client != nil {
		client = borrowLogin(config.Client, transport)
	} else if client, err = logIn(ctx, creds.Auth, transport); err != nil {
		return nil, err
	}
	client.UserAgent.Prepend("muster")
	// Nova builds a server with the token of the request, so that must outlast the build.
	client.ReauthBeforeTokenExpiration = min(time.Until(client.TokenExpiry())/10, 5*time.Minute)

	t, ok := client.GetAuthResult().(token)
	if !ok {
		return nil, provider.Invalid("Config.Client", "it has not logged in to Keystone v3")
	}
	project, err := t.ExtractProject()
	if err != nil || project == nil {
		return nil, provider.Errorf(provider.ErrUnauthenticated, "the login is not scoped to a project: name one in the credentials")
	}
	catalog, err := t.ExtractServiceCatalog()
	if err != nil {
		return nil, classify(err)
	}
	s := &session{projectID: project.ID, region: cmp.Or(config.Region, creds.Region)}
	return s, s.locateServices(client, catalog, config, creds)
}

func logIn(ctx context.Context, auth gophercloud.AuthOptions, transport http.RoundTripper) (*gophercloud.ProviderClient, error) {
	client, err := sdk.NewClient(auth.IdentityEndpoint)
	if err != nil || !isHTTPURL(auth.IdentityEndpoint) {
		return nil, provider.Invalid("Config.Auth", "the identity endpoint is not an http or https URL")
	}
	scope, err := auth.ToTokenV3ScopeMap()
	if err == nil {
		_, err = auth.ToTokenV3CreateMap(scope)
	}
	if err != nil {
		return nil, provider.Invalid("Config.Auth", "%v", err)
	}
	client.HTTPClient.Transport = transport
	// The login is retried here, since no provider.Client exists yet to do so. AuthenticateV3 skips version discovery.
	_, err = retry.Do(ctx, retry.Backoff{GiveUpAfter: 3 * time.Second}, func(ctx context.Context) (struct{}, error) {
		if err := sdk.AuthenticateV3(ctx, client, &auth, gophercloud.EndpointOpts{}); err != nil {
			return struct{}{}, classifyLogin(err)
		}
		return struct{}{}, nil
	})
	return client, err
}

// borrowLogin returns a client that shares the other's token but not its transport or retry hooks.
func borrowLogin(theirs *gophercloud.ProviderClient, transport http.RoundTripper) *gophercloud.ProviderClient {
	ours := &gophercloud.ProviderClient{HTTPClient: theirs.HTTPClient, UserAgent: theirs.UserAgent}
	ours.HTTPClient.Transport = transport
	ours.UseTokenLock()
	ours.CopyTokenFrom(theirs)
	ours.ReauthFunc = func(ctx context.Context) error {
		err := theirs.Reauthenticate(ctx, ours.Token())
		ours.CopyTokenFrom(theirs)
		return err
	}
	return ours
}

// locateServices reads the catalog itself: gophercloud's locator costs a request for each
// service, cannot be cancelled, and takes the first endpoint of any region.
func (s *session) locateServices(client *gophercloud.ProviderClient, catalog *tokens.ServiceCatalog, config Config, creds *credentials.Credentials) error {
	for _, want := range []struct {
		into              *service
		kind              credentials.Service
		version, override string
	}{
		{&s.nova, credentials.Compute, "v2.1", config.Endpoints.Compute},
		{&s.neutron, credentials.Network, "v2.0", config.Endpoints.Network},
		{&s.octavia, credentials.LoadBalancer, "v2", config.Endpoints.LoadBalancer},
		{&s.glance, credentials.Image, "v2", config.Endpoints.Image},
	} {
		*want.into = service{kind: want.kind}
		if want.kind == credentials.LoadBalancer && (config.NoLoadBalancers || creds.NoLoadBalancers) {
			continue
		}
		opts := creds.EndpointOpts(want.kind)
		opts.Type = string(want.kind)
		opts.Region = cmp.Or(config.Region, opts.Region, s.region)
		opts.Availability = cmp.Or(config.Interface, opts.Availability)
		byRegion := endpointsByRegion(catalog, opts)
		regions := slices.Sorted(maps.Keys(byRegion))
		if opts.Region == "" && len(regions) > 1 {
			return provider.Invalid("Config.Region", "the cloud has several regions, so name one of %s", strings.Join(regions, ", "))
		}
		if opts.Region == "" && len(regions) == 1 {
			opts.Region = regions[0]
		}
		endpoint := cmp.Or(want.override, creds.Endpoint(want.kind, s.projectID), byRegion[opts.Region])
		if endpoint != "" {
			if !isHTTPURL(endpoint) {
				return provider.Invalid("Config.Endpoints", "the endpoint of the %s service is not an http or https URL", want.kind)
			}
			want.into.client = &gophercloud.ServiceClient{ProviderClient: client, Type: opts.Type, Endpoint: withVersion(endpoint, want.version)}
		}
		if want.kind != credentials.Compute {
			continue
		}
		switch {
		case endpoint == "" && len(regions) > 0:
			return provider.Invalid("Config.Region", "the cloud has no region %q, only %s", opts.Region, strings.Join(regions, ", "))
		case endpoint == "":
			return provider.Errorf(provider.ErrUnsupported, "the catalog has no %s endpoint for the compute service", opts.Availability)
		}
		s.region = opts.Region
		s.nova.client.Microversion = baseMicroversion
		s.nova.client.Endpoint = legacyCompute.ReplaceAllString(s.nova.client.Endpoint, "${1}/v2.1${2}")
	}
	return nil
}

func endpointsByRegion(catalog *tokens.ServiceCatalog, opts gophercloud.EndpointOpts) map[string]string {
	found := map[string]string{}
	for _, entry := range catalog.Entries {
		if entry.Type != opts.Type || (opts.Name != "" && entry.Name != opts.Name) {
			continue
		}
		for _, e := range entry.Endpoints {
			if region := cmp.Or(e.RegionID, e.Region); e.Interface == string(opts.Availability) && found[region] == "" {
				found[region] = e.URL
			}
		}
	}
	return found
}

func isHTTPURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return false
	}
	return u.Scheme == "http" || u.Scheme == "https"
}

// versioned matches a URL whose path ends in an API version, or as Nova's may, in one and a project.
var versioned = regexp.MustCompile(`://[^/]+(/.*)?/v2(\.\d+)?(/[^/]+)?/$`)

// legacyCompute matches Nova's /v2, which old catalogs still list. It ignores microversions, and drops
// a new server's tags without a word. The same service has /v2.1.
var legacyCompute = regexp.MustCompile(`(://[^/]+(?:/.*)?)/v2(/(?:[^/v][^/]*/)?)$`)

func withVersion(endpoint, version string) string {
	endpoint = gophercloud.NormalizeURL(endpoint)
	if versioned.MatchString(endpoint) {
		return endpoint
	}
	return endpoint + version + "/"
}

// inProject adds the project to a filter. Without it, an administrator's lists hold every project's resources.
func (s *session) inProject(filter url.Values) url.Values {
	filter.Set("project_id", s.projectID)
	return filter
}
