package gce

import (
	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

func (d instances) CanonicalID(providerID string) (string, error) {
	r, err := d.locate(providerID)
	if err != nil {
		return "", err
	}
	return r.ProviderID(), nil
}

func (p *Provider) locate(providerID string) (gcp.Resource, error) {
	r, err := gcp.ParseProviderID(providerID)
	inRegion := r.Zone != p.region && gcp.RegionOf(r.Zone) == p.region
	if err == nil && (r.Project != p.project || !inRegion) {
		err = provider.Invalid("providerID", "%q is not in region %s of project %s", providerID, p.region, p.project)
	}
	return r, err
}
