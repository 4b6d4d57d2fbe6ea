// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws"
	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/ironcore"
	"github.com/muster/muster/ironcore/ironcoretest"
	"github.com/muster/muster/mock"
	"github.com/muster/muster/openstack"
	"github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

var update = flag.Bool("update", false, "rewrite the README's support table")

const readme = "../README.md"

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func pages(t *testing.T) []string {
	pages, err := filepath.Glob("*.md")
	require.NoError(t, err)
	return append(pages, readme)
}

func capabilities(t *testing.T) []provider.Capabilities {
	var all []provider.Capabilities
	add := func(p provider.Provider, err error) {
		require.NoError(t, err)
		all = append(all, p.Capabilities())
	}
	nova, google := openstacktest.New(openstacktest.Config{}), gketest.New(gketest.Config{})
	login := nova.Login(openstacktest.Demo)
	add(openstack.New(t.Context(), openstack.Config{Transport: nova, Auth: &gophercloud.AuthOptions{
		IdentityEndpoint: login.AuthURL, UserID: login.UserID, Password: login.Password, TenantID: login.ProjectID,
	}}))
	add(gke.New(t.Context(), gke.Config{Project: gketest.Project, Location: gketest.Region, Cluster: gketest.Cluster, Options: google.ClientOptions()}))
	add(gce.New(t.Context(), gce.Config{Project: gketest.Project, Region: gketest.Region, Options: google.ClientOptions()}))
	add(aws.New(t.Context(), aws.Config{AWS: awstest.New(awstest.Config{}).AWSConfig(), Bucket: awstest.Bucket}))
	add(ironcore.New(t.Context(), ironcore.Config{Namespace: "default", RESTConfig: ironcoretest.New(ironcoretest.Config{}).RESTConfig()}))
	add(mock.New(mock.Config{}), nil)
	return all
}

// explainedApart are the fields for which a plain yes would promise too much.
var explainedApart = []provider.Field{provider.FieldNodeLabels, provider.FieldTaints, provider.FieldPlacement}

// nodeLabelSupport says how a group's node labels and taints reach its Nodes.
func nodeLabelSupport(c provider.Capabilities) string {
	switch {
	case c.NativeRollouts:
		return "yes"
	case c.NodeGroups.Has(provider.FieldBootstrap):
		return "by `bootstrap`"
	}
	return "no"
}

// supportTable has a row for each set of fields that the same providers honour.
func supportTable(all []provider.Capabilities) string {
	row := func(first string, cell func(provider.Capabilities) string) string {
		for _, c := range all {
			first += " | " + cell(c)
		}
		return first + " |\n"
	}
	yes := func(has func(provider.Capabilities) bool) func(provider.Capabilities) string {
		return func(c provider.Capabilities) string { return map[bool]string{true: "yes", false: "no"}[has(c)] }
	}
	table := row("| Setting", func(c provider.Capabilities) string { return c.Name }) + row("| ---", func(provider.Capabilities) string { return "---" })
	for _, kind := range []struct {
		name    string
		support func(provider.Capabilities) *provider.Support
	}{
		{"Node groups", func(c provider.Capabilities) *provider.Support { return c.NodeGroups }},
		{"Instances", func(c provider.Capabilities) *provider.Support { return c.Instances }},
		{"Load balancers", func(c provider.Capabilities) *provider.Support { return c.LoadBalancers }},
	} {
		var (
			known  []provider.Field
			order  []string
			fields = map[string][]string{}
		)
		for _, c := range slices.Backward(all) {
			for _, f := range kind.support(c).Fields {
				if slices.Contains(known, f) || slices.Contains(explainedApart, f) {
					continue
				}
				known = append(known, f)
				cells := row("", yes(func(c provider.Capabilities) bool { return kind.support(c).Has(f) }))
				if fields[cells] == nil {
					order = append(order, cells)
				}
				fields[cells] = append(fields[cells], "`"+strings.TrimPrefix(string(f), "template.")+"`")
			}
		}
		slices.SortStableFunc(order, func(a, b string) int { return strings.Count(b, "yes") - strings.Count(a, "yes") })
		for _, cells := range order {
			table += "| " + kind.name + ": " + strings.Join(fields[cells], ", ") + cells
		}
	}
	return table +
		row("| `nodeLabels` and `taints` reach the Node", nodeLabelSupport) +
		row("| `placement.policy`", yes(func(c provider.Capabilities) bool { return c.NodeGroups.Has(provider.FieldPlacement) })) +
		row("| A backend port that differs from the listener's", yes(func(c provider.Capabilities) bool { return c.PortMapping })) +
		row("| TCP and UDP on one load balancer", yes(func(c provider.Capabilities) bool { return c.MixedProtocols })) +
		row("| Who rolls a group", func(c provider.Capabilities) string {
			return map[bool]string{true: "the cloud", false: "Muster"}[c.NativeRollouts]
		})
}

func TestTheSupportTableIsTrue(t *testing.T) {
	text := read(t, readme)
	want := regexp.MustCompile(`(?s)<!-- support -->.*<!-- /support -->`).ReplaceAllLiteralString(text,
		fmt.Sprintf("<!-- support -->\n%s<!-- /support -->", supportTable(capabilities(t))))
	if *update {
		require.NoError(t, os.WriteFile(readme, []byte(want), 0o644))
		return
	}
	assert.Contains(t, text, "<!-- support -->")
	assert.Equal(t, want, text, "run go test ./docs -update")
}

// Code in the manual compiles because it is quoted. A line "// ..." stands for what is left out.
func TestCodeIsQuotedFromGoFiles(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var sources []string
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") {
			sources = append(sources, squeeze(read(t, path)))
		}
		return err
	}))
	for _, page := range pages(t) {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
			for quote := range strings.SplitSeq(block[1], "// ...\n") {
				flat := squeeze(quote)
				assert.True(t, slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, flat) }),
					"%s has code that no Go file has:\n%s", page, quote)
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#\s]+)[#)]`).FindAllStringSubmatch(read(t, page), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), link[1]))
			assert.NoError(t, err, page)
		}
	}
}
