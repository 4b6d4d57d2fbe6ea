package gce

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// The collections that the provider writes to.
const (
	ofAddresses      = "addresses"
	ofChecks         = "healthChecks"
	ofEndpointGroups = "networkEndpointGroups"
	ofFirewalls      = "firewalls"
	ofInstances      = "instances"
	ofManagers       = "instanceGroupManagers"
	ofRules          = "forwardingRules"
	ofServices       = "backendServices"
	ofTemplates      = "instanceTemplates"
)

func (p *Provider) global(collection, name string) gcp.Resource {
	return gcp.Resource{Project: p.project, Collection: collection, Name: name}
}

func (p *Provider) regional(collection, name string) gcp.Resource {
	return gcp.Resource{Project: p.project, Region: p.region, Collection: collection, Name: name}
}

func (p *Provider) zonal(zone, collection, name string) gcp.Resource {
	return gcp.Resource{Project: p.project, Zone: zone, Collection: collection, Name: name}
}

// reference reads a spec's name or URL for a resource like the given one, which
// supplies what the text leaves out.
func reference(field, text string, like gcp.Resource) (gcp.Resource, error) {
	if gcp.NamePattern.MatchString(text) {
		return like.Sibling(like.Collection, text), nil
	}
	r, ok := gcp.ParseResource(text)
	switch {
	case !ok || r.Collection != like.Collection:
		return r, provider.Invalid(field, "%q is neither a name nor the URL of one of Compute Engine's %s", text, like.Collection)
	case r.Region != like.Region:
		return r, provider.Invalid(field, "%q is in another region", text)
	}
	r.Project = cmp.Or(r.Project, like.Project)
	return r, nil
}

// shorten is the reverse of reference: a name in the project, a path elsewhere,
// and any other text as it is.
func (p *Provider) shorten(link string) string {
	r, ok := gcp.ParseResource(link)
	inProject := r.Project == "" || r.Project == p.project
	inRegion := r.Region == "" || r.Region == p.region
	switch {
	case !ok:
		return link
	case inProject && inRegion:
		return r.Name
	}
	return r.Path()
}

func kindOf(r gcp.Resource) provider.Kind {
	return map[string]provider.Kind{
		ofAddresses: "address", ofChecks: "health check", ofEndpointGroups: "network endpoint group",
		ofFirewalls: "firewall rule", ofInstances: provider.KindInstance, ofManagers: "managed instance group",
		ofRules: "forwarding rule", ofServices: "backend service", ofTemplates: "instance template",
	}[r.Collection]
}

// describe reads like `managed instance group "web" in us-central1-a`.
func describe(r gcp.Resource) string {
	text := provider.Ref{Kind: kindOf(r), Name: r.Name}.String()
	if r.Zone != "" {
		text += " in " + r.Zone
	}
	return text
}

// remove returns the write that deletes a resource.
func (p *Provider) remove(r gcp.Resource) provider.Write {
	api := p.api
	summary := "delete " + describe(r)
	switch r.Collection {
	case ofAddresses:
		return gcp.Write(api, summary, api.Addresses.Delete(p.project, r.Region, r.Name))
	case ofChecks:
		return gcp.Write(api, summary, api.RegionHealthChecks.Delete(p.project, r.Region, r.Name))
	case ofEndpointGroups:
		return gcp.Write(api, summary, api.NetworkEndpointGroups.Delete(p.project, r.Zone, r.Name))
	case ofFirewalls:
		return gcp.Write(api, summary, api.Firewalls.Delete(p.project, r.Name))
	case ofManagers:
		return gcp.Write(api, summary, api.InstanceGroupManagers.Delete(p.project, r.Zone, r.Name))
	case ofRules:
		return gcp.Write(api, summary, api.ForwardingRules.Delete(p.project, r.Region, r.Name))
	case ofServices:
		return gcp.Write(api, summary, api.RegionBackendServices.Delete(p.project, r.Region, r.Name))
	case ofTemplates:
		return gcp.Write(api, summary, api.RegionInstanceTemplates.Delete(p.project, r.Region, r.Name))
	}
	panic(fmt.Sprintf("gce: no way to delete %s", r.Path()))
}

// unfinished lists the operations that anyone has under way in a zone, or in the region itself.
func (p *Provider) unfinished(ctx context.Context, zone string) ([]*compute.Operation, error) {
	place := gcp.Resource{Zone: zone}
	if zone == "" {
		place.Region = p.region
	}
	return p.running.Get(ctx, place, func(ctx context.Context) ([]*compute.Operation, error) {
		return p.api.UnfinishedOperations(ctx, place)
	})
}

func decimal(id uint64) string { return strconv.FormatUint(id, 10) }
