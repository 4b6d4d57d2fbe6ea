package gcp_test

import (
	"net/url"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// links maps text to the resource that it names, or to the zero Resource.
func links() map[string]gcp.Resource {
	vm := gcp.Resource{Project: "p", Zone: "z", Collection: "instances", Name: "vm"}
	return map[string]gcp.Resource{
		"https://www.googleapis.com/compute/v1/projects/p/zones/z/instances/vm":       vm,
		"https://compute.googleapis.com/compute/beta/projects/p/zones/z/instances/vm": vm,
		"//compute.googleapis.com/projects/p/zones/z/instances/vm":                    vm,
		"projects/example.com:p/global/networks/n":                                    {Project: "example.com:p", Collection: "networks", Name: "n"},
		"regions/r/subnetworks/s":                                                     {Region: "r", Collection: "subnetworks", Name: "s"},

		"": {}, "vm": {}, "projects/p/zones/z": {}, "projects/../global/networks/n": {}, "zones/z/instances/..": {},
		"zones/z/instances/vm/stop": {}, "zones/z/instances/vm?x": {}, "global/networks/n\n": {}, "global/%2e/n": {},
	}
}

func TestParseResource(t *testing.T) {
	for link, want := range links() {
		got, ok := gcp.ParseResource(link)
		assert.Equal(t, want, got, link)
		assert.Equal(t, want != gcp.Resource{}, ok, link)
	}
}

func requireSafe(t *testing.T, r gcp.Resource) {
	u, err := url.Parse(r.URL())
	require.NoError(t, err)
	require.Equal(t, "/compute/v1/"+r.Path(), path.Clean(u.EscapedPath()))
	require.Equal(t, r, gcp.Linked(r.URL()))
}

func FuzzParseResource(f *testing.F) {
	for link := range links() {
		f.Add(link)
	}
	f.Fuzz(func(t *testing.T, link string) {
		if r, ok := gcp.ParseResource(link); ok {
			requireSafe(t, r)
		}
	})
}

func FuzzParseProviderID(f *testing.F) {
	for _, id := range []string{"gce://p/z/vm", "gce://example.com:p/z/vm", "gce:///z/vm", "gce://p/z/vm/", "gce://p/../vm", "GCE://p/z/vm", "gce://p/z/vm#"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		r, err := gcp.ParseProviderID(id)
		if err != nil {
			require.ErrorIs(t, err, provider.ErrInvalid)
			return
		}
		require.Equal(t, id, r.ProviderID())
		requireSafe(t, r)
	})
}

func TestStoredLabels(t *testing.T) {
	marks := provider.Marks{Owner: "cluster-a", Set: "site"}
	stored := map[string]string{"muster-owner": "cluster-a", "muster-set": "site", "muster-group": "web", "muster-template": "0123456789abcdef"}
	assert.Equal(t, stored, driverkit.MarkLabels(marks, provider.Membership{NodeGroup: "web", TemplateHash: "0123456789abcdef"}))
	assert.Equal(t, marks, driverkit.MarksOf(stored))
}
