package gketest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	container "google.golang.org/api/container/v1beta1"
)

const containerBase = "https://container.googleapis.com/v1beta1/"

// versions are those on offer, oldest first. Control planes run the last.
var versions = []string{"1.33.12-gke.1059000", "1.34.9-gke.1131000", "1.35.1-gke.1396002"}

type cluster struct {
	name, location string
	zones          []string
	pools          map[string]*pool
	// running holds the operations that are not done.
	running  []*clusterOperation
	deleting bool
}

func (c *Cloud) seedClusters() {
	for _, k := range []*cluster{
		{name: Cluster, location: Region, zones: []string{Region + "-a", Region + "-b", Region + "-c"}},
		{name: ZonalCluster, location: Zone, zones: []string{Zone}},
	} {
		k.pools = map[string]*pool{}
		c.clusters[k.name] = k
	}
}

// link is the URL of something in the cluster's location. GKE writes a zone
// under "zones", and the project as its ID or its number.
func (k *cluster) link(project, rest string) string {
	kind := "/zones/"
	if k.location == Region {
		kind = "/locations/"
	}
	return containerBase + "projects/" + project + kind + k.location + "/" + rest
}

func (k *cluster) inOrder() []*pool {
	return slices.SortedFunc(maps.Values(k.pools), func(a, b *pool) int { return strings.Compare(a.spec.Name, b.spec.Name) })
}

func (k *cluster) describe() *container.Cluster {
	out := &container.Cluster{
		Name: k.name, Location: k.location, Zone: k.location, Locations: k.zones, Status: "RUNNING",
		SelfLink: k.link(Project, "clusters/"+k.name), Network: "default", Subnetwork: "default",
		CurrentMasterVersion: versions[len(versions)-1],
		NetworkConfig: &container.NetworkConfig{
			Network:    ref{Project, "global", "networks", "default"}.String(),
			Subnetwork: ref{Project, "regions/" + Region, "subnetworks", "default"}.String(),
		},
	}
	switch {
	case k.deleting:
		out.Status = "STOPPING"
	case slices.ContainsFunc(k.running, (*clusterOperation).holdsCluster):
		out.Status = "RECONCILING"
	}
	for _, p := range k.inOrder() {
		out.NodePools = append(out.NodePools, p.describe())
	}
	return out
}

func (c *Cloud) findCluster(in *call) (*cluster, *apiError) {
	t := in.target
	if k := c.clusters[t.name]; k != nil && k.location == t.scope {
		return k, nil
	}
	return nil, gkeError("NOT_FOUND", "Not found: projects/%s/locations/%s/clusters/%s.", t.project, t.scope, t.name)
}

func (c *Cloud) getCluster(in *call) (any, *apiError) {
	k, err := c.findCluster(in)
	if err != nil {
		return nil, err
	}
	return k.describe(), nil
}

// deleteCluster is here because its request differs from a pool's only in the path.
func (c *Cloud) deleteCluster(in *call) (any, *apiError) {
	k, err := c.findCluster(in)
	if err != nil {
		return nil, err
	}
	return c.startClusterOperation(in, k, clusterTask{
		kind:   "DELETE_CLUSTER",
		accept: func() { k.deleting = true },
		begin: func() {
			for _, p := range k.inOrder() {
				c.setZones(p, nil)
			}
		},
		check: func() (bool, *apiError) { return !slices.ContainsFunc(k.inOrder(), c.hasLeavingZones), nil },
		finish: func(*apiError) {
			for _, p := range k.pools {
				c.dropTemplates(p)
			}
			delete(c.clusters, k.name)
		},
	})
}

func (c *Cloud) listPools(in *call) (any, *apiError) {
	k, err := c.findCluster(in)
	if err != nil {
		return nil, err
	}
	var pools []json.RawMessage
	for _, p := range k.inOrder() {
		pools = append(pools, p.encoded())
	}
	return listOf("nodePools", pools), nil
}

// listOf is GKE's reply to a list, which has no pages and leaves out an empty field.
func listOf(field string, items []json.RawMessage) json.RawMessage {
	if len(items) == 0 {
		return json.RawMessage("{}")
	}
	b := []byte(`{"` + field + `":[`)
	for _, item := range items {
		b = append(append(b, item...), ',')
	}
	return append(b[:len(b)-1], "]}"...)
}

func (c *Cloud) poolInventory() (out []Resource) {
	for _, k := range c.clusters {
		for _, p := range k.pools {
			out = append(out, Resource{
				Collection: "nodePools", Location: k.name, Name: p.spec.Name, ID: p.id,
				Status: p.describe().Status, Labels: maps.Clone(p.spec.Config.ResourceLabels),
			})
		}
	}
	return out
}

// UpgradeCluster starts an upgrade of the control plane that lasts for d, as
// GKE does unasked. Meanwhile the cluster refuses every write as busy.
func (c *Cloud) UpgradeCluster(cluster string, d time.Duration) error {
	defer c.lock()()
	k := c.clusters[cluster]
	if k == nil {
		return fmt.Errorf("gketest: there is no cluster %q", cluster)
	}
	if _, err := c.startClusterOperation(&call{}, k, clusterTask{kind: "UPGRADE_MASTER", takes: d}); err != nil {
		return fmt.Errorf("gketest: %w", err)
	}
	return nil
}

// BreakPool puts a node pool in ERROR for good, with the message as its cause.
func (c *Cloud) BreakPool(cluster, name, message string) error {
	defer c.lock()()
	k := c.clusters[cluster]
	if k == nil || k.pools[name] == nil {
		return fmt.Errorf("gketest: there is no node pool %q in cluster %q", name, cluster)
	}
	p := k.pools[name]
	p.fail("ERROR", gkeError("INTERNAL", "%s", message))
	p.broken = true
	return nil
}
