package gketest

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"
	container "google.golang.org/api/container/v1beta1"
)

// nodeImage is the image of a pool's nodes. GKE has one for each version and image type.
func nodeImage(s *container.NodePool) ref {
	name := strings.NewReplacer(".", "", "_", "-").Replace("gke-" + s.Version + "-" + strings.ToLower(s.Config.ImageType))
	return ref{"gke-node-images", "global", "images", name}
}

// kubeLabels is the metadata item from which a node takes its Kubernetes labels.
func kubeLabels(config *container.NodeConfig) *compute.MetadataItems {
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(config.Labels)) {
		labels = append(labels, key+"="+config.Labels[key])
	}
	for _, a := range config.Accelerators {
		if driver := a.GpuDriverInstallationConfig; driver != nil {
			labels = append(labels, "cloud.google.com/gke-gpu-driver-version="+strings.ToLower(driver.GpuDriverVersion))
		}
	}
	return &compute.MetadataItems{Key: "kube-labels", Value: new(strings.Join(labels, ","))}
}

// nodeProperties describes a pool's machines to Compute. k is nil when the
// result is only used to validate the pool.
func nodeProperties(s *container.NodePool, k *cluster) *compute.InstanceProperties {
	config := s.Config
	p := &compute.InstanceProperties{
		MachineType: config.MachineType, CanIpForward: true, Labels: maps.Clone(config.ResourceLabels),
		Tags: &compute.Tags{Items: config.Tags}, Scheduling: &compute.Scheduling{},
		NetworkInterfaces: []*compute.NetworkInterface{{Network: "global/networks/default", Subnetwork: s.NetworkConfig.Subnetwork}},
	}
	if k != nil {
		maps.Copy(p.Labels, map[string]string{
			"goog-gke-node": "", "goog-k8s-cluster-name": k.name, "goog-k8s-cluster-location": k.location, "goog-k8s-node-pool-name": s.Name,
		})
		p.Tags.Items = append(slices.Clip(config.Tags), "gke-"+k.name+"-node")
		p.Metadata = &compute.Metadata{Items: []*compute.MetadataItems{{Key: "cluster-name", Value: new(k.name)}, kubeLabels(config)}}
	}
	p.Disks = []*compute.AttachedDisk{{Boot: true, AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{
		SourceImage: nodeImage(s).String(),
		DiskSizeGb:  config.DiskSizeGb, DiskType: config.DiskType, Labels: p.Labels,
	}}}
	if !s.NetworkConfig.EnablePrivateNodes {
		p.NetworkInterfaces[0].AccessConfigs = []*compute.AccessConfig{{}}
	}
	for _, n := range s.NetworkConfig.AdditionalNodeNetworkConfigs {
		p.NetworkInterfaces = append(p.NetworkInterfaces, &compute.NetworkInterface{
			Network: "global/networks/" + path.Base(n.Network), Subnetwork: "regions/" + Region + "/subnetworks/" + path.Base(n.Subnetwork),
		})
	}
	if d, err := time.ParseDuration(config.MaxRunDuration); err == nil {
		p.Scheduling.MaxRunDuration = &compute.Duration{Seconds: int64(d / time.Second)}
	}
	if config.Spot {
		p.Scheduling.ProvisioningModel = "SPOT"
	}
	for _, a := range config.Accelerators {
		p.Scheduling.OnHostMaintenance = "TERMINATE"
		p.GuestAccelerators = append(p.GuestAccelerators, &compute.AcceleratorConfig{AcceleratorType: a.AcceleratorType, AcceleratorCount: a.AcceleratorCount})
	}
	return p
}

// newNodeTemplate stores a template for one zone of a pool, named as GKE names it.
func (c *Cloud) newNodeTemplate(p *pool, s *container.NodePool, zone string) (ref, *machineSpec) {
	properties := nodeProperties(s, p.cluster)
	name := fmt.Sprintf("gke-%.16s-%.16s-%08x", p.cluster.name, s.Name, uint32(c.nextID()>>24))
	// completePool has tried both on the same settings, and all zones are alike.
	_ = c.completeTemplate(properties)
	res := c.store(ref{Project, "regions/" + Region, "instanceTemplates", name}, &compute.InstanceTemplate{Properties: properties})
	_, b, _ := c.resolveTemplate(res.link(), "zones/"+zone)
	p.templates = append(p.templates, res)
	return res.ref, b
}

// dropTemplates deletes the templates that no group or node of the pool uses.
func (c *Cloud) dropTemplates(p *pool) {
	used := map[ref]bool{}
	for _, g := range p.managers {
		used[g.template] = true
		for _, m := range g.members {
			used[m.template] = true
		}
	}
	p.templates = slices.DeleteFunc(p.templates, func(res *resource) bool {
		if !used[res.ref] {
			c.erase(res)
		}
		return !used[res.ref]
	})
}

// setZones gives a pool one group in each of the zones, and deletes its others.
func (c *Cloud) setZones(p *pool, zones []string) {
	p.shown = nil
	p.managers = slices.DeleteFunc(p.managers, func(g *manager) bool {
		if slices.Contains(zones, g.place().name) {
			return false
		}
		p.leaving = append(p.leaving, g)
		c.beginDeleteManager(g)
		return true
	})
	for _, zone := range zones {
		if slices.ContainsFunc(p.managers, func(g *manager) bool { return g.place().name == zone }) {
			continue
		}
		template, b := c.newNodeTemplate(p, p.spec, zone)
		s := &compute.InstanceGroupManager{
			BaseInstanceName: template.name, InstanceTemplate: template.link(), ListManagedInstancesResults: "PAGINATED",
			TargetSize: p.spec.InitialNodeCount,
		}
		_, _, _ = c.completeManager(s, "zones/"+zone) // For its defaults.
		g := c.newManager(c.store(ref{Project, "zones/" + zone, "instanceGroupManagers", template.name + "-grp"}, s), template, b)
		g.surgeInTargetSize = true
		g.wholeOnly = sliceHosts(p.spec) > 1
		c.resize(g, g.target)
		p.managers = append(p.managers, g)
	}
}

// checkZonesUnused fails if a load balancer uses the group of a zone that is not kept.
func (c *Cloud) checkZonesUnused(p *pool, kept []string) *apiError {
	for _, g := range p.managers {
		if err := c.checkManagerUnused(g); err != nil && !slices.Contains(kept, g.place().name) {
			return gkeError("FAILED_PRECONDITION", "Google Compute Engine: %s.", err.message)
		}
	}
	return nil
}

func (c *Cloud) hasLeavingZones(p *pool) bool {
	return slices.ContainsFunc(p.leaving, func(g *manager) bool { return c.managers[g.ref] == g })
}

// checkNodes says whether the groups are at rest, or why a node cannot be made.
// As in GKE, only the text tells a stockout from an outage.
func checkNodes(groups ...*manager) (done bool, _ *apiError) {
	done = true
	for _, g := range groups {
		if g.stable() {
			continue
		}
		done = false
		for _, m := range g.inOrder() {
			if m.failure == nil || m.leaving() {
				continue
			}
			code := "UNAVAILABLE"
			cause := "GCE_STOCKOUT"
			switch m.failure.code {
			case "QUOTA_EXCEEDED":
				code = "RESOURCE_EXHAUSTED"
				cause = "GCE_QUOTA_EXCEEDED"
			case "UNSUPPORTED_OPERATION":
				code = "INTERNAL"
				cause = m.failure.code
			}
			running := g.actions["NONE"]
			return false, gkeError(code, "Google Compute Engine: Not all instances running in IGM after 35m2.4s. "+
				"Expected %d, running %d, transitioning %d. Current errors: [%s]: Instance '%s' creation failed: %s",
				len(g.members), running, len(g.members)-running, cause, m.name, m.failure.message)
		}
	}
	return done, nil
}
