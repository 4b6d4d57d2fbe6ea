package gce

import (
	"cmp"
	"context"
	"net/http"
	"os"

	"google.golang.org/api/option"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// Config says where the provider works and how it gets there.
type Config struct {
	// Project is the project's ID, not its number. The default is
	// $GOOGLE_CLOUD_PROJECT, or else $CLOUDSDK_CORE_PROJECT.
	Project string
	// Region is one such as "us-central1". The default is $CLOUDSDK_COMPUTE_REGION.
	Region string
	// Options are passed to Google's SDK. Unless they name other credentials, it
	// uses Application Default Credentials.
	Options []option.ClientOption
	// Endpoint replaces "https://compute.googleapis.com/compute/v1/".
	Endpoint string
	// Transport carries the requests once they are authenticated. It cannot be
	// combined with [option.WithHTTPClient].
	Transport http.RoundTripper
}

// New finds the credentials, and makes no request to Compute Engine.
func New(ctx context.Context, config Config) (*Provider, error) {
	p := &Provider{
		project: cmp.Or(config.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT")),
		region:  cmp.Or(config.Region, os.Getenv("CLOUDSDK_COMPUTE_REGION")),
	}
	if err := gcp.CheckProject(p.project); err != nil {
		return nil, err
	}
	if !gcp.NamePattern.MatchString(p.region) || gcp.RegionOf(p.region+"-a") != p.region {
		return nil, provider.Invalid("Region", `%q is not a region such as "us-central1"`, p.region)
	}
	connection, err := gcp.Connect(ctx, config.Transport, config.Options)
	if err != nil {
		return nil, err
	}
	if p.api, err = gcp.NewCompute(ctx, connection, config.Endpoint, p.project); err != nil {
		return nil, err
	}
	return p, nil
}
