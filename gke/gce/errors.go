package gce

import (
	"context"
	"slices"
	"strings"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// unreachableZones are the zones of the region that an aggregated list left out,
// though its status was 200. Nothing can be called absent while there are any.
type unreachableZones []string

// note takes in one scope of a page with the code of its warning.
func (b *unreachableZones) note(region, scope, warning string) {
	zone := gcp.LastSegment(scope)
	incomplete := warning == "UNREACHABLE" || warning == "PARTIAL_SUCCESS"
	if incomplete && gcp.RegionOf(zone) == region && !slices.Contains(*b, zone) {
		*b = append(*b, zone)
		slices.Sort(*b)
	}
}

// notePage takes in what a page as a whole says about itself.
func (b *unreachableZones) notePage(region string, unreachables []string, warning string) {
	for _, scope := range unreachables {
		b.note(region, scope, "UNREACHABLE")
	}
	if len(unreachables) == 0 {
		b.note(region, region, warning)
	}
}

func (b unreachableZones) err() error {
	if len(b) == 0 {
		return nil
	}
	return provider.Errorf(provider.ErrUnavailable, "Compute Engine cannot reach %s", strings.Join(b, ", "))
}

// checkRegion fails if the region does not exist. Call it before trusting an empty
// aggregated list, because Compute returns one for a misspelled region too.
func (p *Provider) checkRegion(ctx context.Context) error {
	_, err := p.checkZones(ctx, "")
	return err
}

func errNewerFormat(m mark) error {
	return provider.Errorf(provider.ErrUnsupported, "it is stored in format %d, and this version of Muster reads formats up to %d", m.Format, newestFormat)
}

func errDamaged(r gcp.Resource, err error) error {
	return provider.Errorf(provider.ErrFailed, "the description of %s is damaged: %v", describe(r), err)
}
