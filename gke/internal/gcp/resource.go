package gcp

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

const linkBase = "https://www.googleapis.com/compute/v1/"

var (
	// NamePattern is Compute's rule for the names of resources, zones and regions.
	NamePattern = regexp.MustCompile(`^[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?$`)
	// projectPattern admits IDs, IDs within a domain, and numbers.
	projectPattern = regexp.MustCompile(`^(?:[a-z0-9][-a-z0-9.]{0,126}:)?[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?$`)
	kindPattern    = regexp.MustCompile(`^[a-zA-Z]+$`)
	linkPrefix     = regexp.MustCompile(`^(?:https?://[^/]+/compute/[a-z0-9]+/|//compute\.googleapis\.com/)`)
)

// Resource names a Compute resource. Links to one resource differ in host and
// API version, so compare Resources and never their text.
type Resource struct {
	Project string
	// At most one of Zone and Region is set. A global resource has neither.
	Zone, Region string
	// Collection is the plural in the URL, such as "instances".
	Collection, Name string
}

// ParseResource reads a full URL, or a path that begins with "projects/",
// "zones/", "regions/" or "global/". Project is empty if the path has none.
// Every part of the result is safe to put in a URL.
func ParseResource(link string) (Resource, bool) {
	var r Resource
	parts := strings.Split(link[len(linkPrefix.FindString(link)):], "/")
	if len(parts) > 2 && parts[0] == "projects" && projectPattern.MatchString(parts[1]) {
		r.Project = parts[1]
		parts = parts[2:]
	}
	switch {
	case len(parts) == 3 && parts[0] == "global":
	case len(parts) == 4 && parts[0] == "zones" && NamePattern.MatchString(parts[1]):
		r.Zone = parts[1]
	case len(parts) == 4 && parts[0] == "regions" && NamePattern.MatchString(parts[1]):
		r.Region = parts[1]
	default:
		return Resource{}, false
	}
	r.Collection = parts[len(parts)-2]
	r.Name = parts[len(parts)-1]
	if !kindPattern.MatchString(r.Collection) || !NamePattern.MatchString(r.Name) {
		return Resource{}, false
	}
	return r, true
}

// Linked is ParseResource for a link that Compute wrote. It is the zero
// Resource if the link is empty or malformed.
func Linked(link string) Resource {
	r, _ := ParseResource(link)
	return r
}

// scope is "zones/Z", "regions/R" or "global".
func (r Resource) scope() string {
	switch {
	case r.Zone != "":
		return "zones/" + r.Zone
	case r.Region != "":
		return "regions/" + r.Region
	}
	return "global"
}

// Path is the resource's URL from "projects/" on.
func (r Resource) Path() string {
	path := r.scope() + "/" + r.Collection + "/" + r.Name
	if r.Project == "" {
		return path
	}
	return "projects/" + r.Project + "/" + path
}

// URL is the resource's full URL.
func (r Resource) URL() string { return linkBase + r.Path() }

// Sibling returns another resource in the same place.
func (r Resource) Sibling(collection, name string) Resource {
	r.Collection = collection
	r.Name = name
	return r
}

// ProviderID is Kubernetes' name for the instance r.
func (r Resource) ProviderID() string { return "gce://" + r.Project + "/" + r.Zone + "/" + r.Name }

// ParseProviderID reads "gce://PROJECT/ZONE/NAME", or returns [provider.ErrInvalid].
func ParseProviderID(id string) (Resource, error) {
	rest, ok := strings.CutPrefix(id, "gce://")
	parts := strings.Split(rest, "/")
	hasShape := ok && len(parts) == 3
	badName := func(s string) bool { return !NamePattern.MatchString(s) }
	if !hasShape || !projectPattern.MatchString(parts[0]) || slices.ContainsFunc(parts[1:], badName) {
		return Resource{}, provider.Invalid("providerID", "%q is not of the form gce://PROJECT/ZONE/NAME", id)
	}
	return Resource{Project: parts[0], Zone: parts[1], Collection: "instances", Name: parts[2]}, nil
}

// CheckProject accepts a project's ID. It refuses its number, which provider IDs never hold.
func CheckProject(project string) error {
	if !projectPattern.MatchString(project) || strings.Trim(project, "0123456789") == "" {
		return provider.Invalid("Project", "%q is not a project ID", project)
	}
	return nil
}

// RegionOf returns the region of a zone, or of a region itself.
func RegionOf(location string) string {
	if parts := strings.SplitN(location, "-", 3); len(parts) == 3 {
		return parts[0] + "-" + parts[1]
	}
	return location
}
