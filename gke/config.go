package gke

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"regexp"

	container "google.golang.org/api/container/v1beta1"
	"google.golang.org/api/option"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/expiring"
	"github.com/muster/muster/provider"
)

const (
	providerName = "gke"
	computeName  = "gce"
	// maxLabels leaves room, among Compute's 64, for the marks and for GKE's own.
	maxLabels = 50
)

// namePattern is GKE's rule for the names of clusters and node pools.
var namePattern = regexp.MustCompile(`^[a-z](?:[-a-z0-9]{0,38}[a-z0-9])?$`)

// Config names a cluster and says how to reach it.
type Config struct {
	// Project is the project's ID, not its number. The default is
	// $GOOGLE_CLOUD_PROJECT, or else $CLOUDSDK_CORE_PROJECT.
	Project string
	// Location is the cluster's region or zone, and Cluster its name. Both are required.
	Location, Cluster string

	// Options are passed to Google's SDK. Without any, it uses Application
	// Default Credentials. They serve both APIs, so give endpoints below.
	Options []option.ClientOption
	// Endpoint replaces https://container.googleapis.com/, and ComputeEndpoint
	// replaces https://compute.googleapis.com/compute/v1/.
	Endpoint, ComputeEndpoint string
	// Transport carries the requests once they are authenticated. It cannot be
	// combined with [option.WithHTTPClient].
	Transport http.RoundTripper

	// BeforeCreate may set, on a pool that is about to be created, any field that
	// a spec cannot. Such fields are never compared or updated afterwards, and
	// contradicting the spec is [provider.ErrInvalid]. It also runs for plans, and
	// for several pools at once, so it must do nothing but edit the pool.
	BeforeCreate func(provider.NodeGroupSpec, *container.NodePool) error
}

// New finds credentials, and makes no request to either API.
func New(ctx context.Context, config Config) (*Provider, error) {
	config.Project = cmp.Or(config.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT"))
	if err := gcp.CheckProject(config.Project); err != nil {
		return nil, err
	}
	if !gcp.NamePattern.MatchString(config.Location) {
		return nil, provider.Invalid("Location", "%q is not a region or a zone", config.Location)
	}
	if !namePattern.MatchString(config.Cluster) {
		return nil, provider.Invalid("Cluster", "%q is not the name of a cluster", config.Cluster)
	}
	conn, err := gcp.Connect(ctx, config.Transport, config.Options)
	if err != nil {
		return nil, err
	}
	options, err := conn.Options(config.Endpoint)
	if err != nil {
		return nil, err
	}
	service, err := container.NewService(ctx, options...)
	if err != nil {
		return nil, gcp.Classify(err)
	}
	if options, err = conn.Options(config.ComputeEndpoint); err != nil {
		return nil, provider.Invalid("ComputeEndpoint", "%s", provider.AsError(err).Message)
	}
	api, err := gcp.NewCompute(ctx, conn, config.ComputeEndpoint, config.Project)
	if err != nil {
		return nil, err
	}
	region := gcp.RegionOf(config.Location)
	compute, err := gce.New(ctx, gce.Config{Project: config.Project, Region: region, Options: options})
	if err != nil {
		return nil, err
	}
	location := "projects/" + config.Project + "/locations/" + config.Location
	return &Provider{compute: compute, pools: &pools{
		api:          service.Projects.Locations.Clusters.NodePools,
		clusters:     service.Projects.Locations.Clusters,
		compute:      api,
		operations:   newOperations(service.Projects.Locations.Operations, location, config.Cluster),
		cluster:      location + "/clusters/" + config.Cluster,
		region:       region,
		beforeCreate: config.BeforeCreate,
		summaries:    expiring.New[gcp.Resource, string](rememberTemplatesFor),
	}}, nil
}
