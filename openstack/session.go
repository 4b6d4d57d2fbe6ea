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
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/muster/muster/openstack/internal/credentials"
	"github.com/muster/muster/provider"
)

const (
	// baseMicroversion is the first that takes tags when a server is created.
	baseMicroversion = "2.52"
	// volumeTypeMicroversion is asked for only when needed, so older clouds serve the rest.
	volumeTypeMicroversion = "2.67"
)

// privilegedHint ends the errors that [Config.Privileged] turns off.
const privilegedHint = "if the cloud allows it, set Config.Privileged or muster_privileged: true in clouds.yaml"

// session is a login, and the services of one region.
type session struct {
	projectID, region                      string
	nova, neutron, octavia, glance, cinder service
	// privileged is [Config.Privileged].
	privileged bool
}

// token is what both of gophercloud's results for a Keystone v3 token offer.
type token interface {
	ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
	ExtractProject() (*tokens.Project, error)
	ExtractRoles() ([]tokens.Role, error)
}

func openSession(ctx context.Context, config Config, creds *credentials.Credentials) (_ *session, err error) {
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
	roles, _ := t.ExtractRoles() // A token without them is no administrator's.
	admin := slices.ContainsFunc(roles, func(r tokens.Role) bool { return r.Name == "admin" })
	privileged := config.Privileged || creds.Privileged || admin
	s := &session{projectID: project.ID, region: cmp.Or(config.Region, creds.Region), privileged: privileged}
	return s, s.locateServices(locator{client, catalog, config, creds})
}

// locator finds services in the catalog. gophercloud's own costs a request for each
// service, cannot be cancelled, and takes the first endpoint of any region.
type locator struct {
	client  *gophercloud.ProviderClient
	catalog *tokens.ServiceCatalog
	config  Config
	creds   *credentials.Credentials
}

func (s *session) locateServices(l locator) error {
	if err := s.settleRegion(l); err != nil {
		return err
	}
	overrides := l.config.Endpoints
	for _, want := range []struct {
		into              *service
		kind              credentials.Service
		version, override string
	}{
		{&s.nova, credentials.Compute, "v2.1", overrides.Compute},
		{&s.neutron, credentials.Network, "v2.0", overrides.Network},
		{&s.octavia, credentials.LoadBalancer, "v2", overrides.LoadBalancer},
		{&s.glance, credentials.Image, "v2", overrides.Image},
		{&s.cinder, credentials.BlockStorage, "v3", overrides.Volume},
	} {
		*want.into = service{kind: want.kind}
		unwanted := want.kind == credentials.LoadBalancer && (l.config.NoLoadBalancers || l.creds.NoLoadBalancers)
		region := cmp.Or(l.config.Region, l.creds.EndpointOpts(want.kind).Region, s.region)
		endpoint := cmp.Or(want.override, l.creds.Endpoint(want.kind, s.projectID), l.endpointsByRegion(want.kind)[region])
		switch {
		case unwanted || endpoint == "":
			continue
		case !isHTTPURL(endpoint):
			return provider.Invalid("Config.Endpoints", "the endpoint of the %s service is not an http or https URL", want.kind)
		}
		// The type names the service in the header of microversions, whatever the catalog calls it.
		want.into.client = &gophercloud.ServiceClient{ProviderClient: l.client, Type: string(want.kind), Endpoint: withVersion(endpoint, want.version)}
	}

	s.nova.client.Microversion = baseMicroversion
	s.nova.client.Endpoint = legacyCompute.ReplaceAllString(s.nova.client.Endpoint, "${1}/v2.1${2}")
	if s.cinder.available() {
		s.cinder.client.Type = "volume"
		if strings.HasSuffix(s.cinder.client.Endpoint, "/v3/") {
			s.cinder.client.Endpoint += s.projectID + "/" // Before Yoga, Cinder's URLs must hold the project.
		}
	}
	return nil
}

// settleRegion sets the region to the compute service's, and makes sure that this has an endpoint.
func (s *session) settleRegion(l locator) error {
	byRegion := l.endpointsByRegion(credentials.Compute)
	regions := slices.Sorted(maps.Keys(byRegion))
	s.region = cmp.Or(l.config.Region, l.creds.EndpointOpts(credentials.Compute).Region, s.region)
	if s.region == "" && len(regions) > 1 {
		return provider.Invalid("Config.Region", "the cloud has several regions, so name one of %s", strings.Join(regions, ", "))
	}
	if s.region == "" && len(regions) == 1 {
		s.region = regions[0]
	}
	switch {
	case cmp.Or(l.config.Endpoints.Compute, l.creds.Endpoint(credentials.Compute, s.projectID), byRegion[s.region]) != "":
		return nil
	case len(regions) > 0:
		return provider.Invalid("Config.Region", "the cloud has no region %q, only %s", s.region, strings.Join(regions, ", "))
	}
	return provider.Errorf(provider.ErrUnsupported, "the catalog has no %s endpoint for the compute service", l.interfaces(credentials.Compute)[0])
}

func (l locator) interfaces(kind credentials.Service) []gophercloud.Availability {
	if l.config.Interface != "" {
		return []gophercloud.Availability{l.config.Interface}
	}
	return l.creds.Interfaces(kind)
}

// endpointsByRegion returns a service's URL in each region, on the first of the interfaces that it has there.
func (l locator) endpointsByRegion(kind credentials.Service) map[string]string {
	opts := l.creds.EndpointOpts(kind)
	types := []string{opts.Type}
	if opts.Type == string(credentials.BlockStorage) {
		types = append(types, "volumev3") // Most catalogs still have only this older name.
	}
	found := map[string]string{}
	for _, availability := range l.interfaces(kind) {
		for _, entry := range l.catalog.Entries {
			named := opts.Name == "" || entry.Name == opts.Name
			if !named || !slices.Contains(types, entry.Type) {
				continue
			}
			for _, e := range entry.Endpoints {
				if region := cmp.Or(e.RegionID, e.Region); e.Interface == string(availability) && found[region] == "" {
					found[region] = e.URL
				}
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

// versioned matches a URL whose path ends in an API version, or as Nova's and Cinder's may, in one and a project.
var versioned = regexp.MustCompile(`://[^/]+(?:/.*)?/(v[23])(\.\d+)?(/[^/]+)?/$`)

// legacyCompute matches Nova's /v2, which old catalogs still list. It ignores microversions, and drops
// a new server's tags without a word. The same service has /v2.1.
var legacyCompute = regexp.MustCompile(`(://[^/]+(?:/.*)?)/v2(/(?:[^/v][^/]*/)?)$`)

func withVersion(endpoint, version string) string {
	endpoint = gophercloud.NormalizeURL(endpoint)
	if match := versioned.FindStringSubmatch(endpoint); match != nil && strings.HasPrefix(version, match[1]) {
		return endpoint
	}
	return endpoint + version + "/"
}

// inProject adds the project to a filter. Without it, an administrator's lists hold every project's resources.
func (s *session) inProject(filter url.Values) url.Values {
	filter.Set("project_id", s.projectID)
	return filter
}
