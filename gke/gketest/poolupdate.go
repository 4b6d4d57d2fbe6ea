package gketest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	container "google.golang.org/api/container/v1beta1"
)

// effect is what an update does to the nodes that exist.
type effect int

const (
	keepsNodes effect = iota
	// editsNodes changes the running nodes, and gives the groups a new template for those to come.
	editsNodes
	recreatesNodes
	movesZones
)

// updateGroups lists the sets of fields that one update may carry. Google does
// not document which sets can be mixed, so the emulator refuses every mix.
var updateGroups = []struct {
	fields []string
	effect effect
}{
	{[]string{"locations"}, movesZones},
	{[]string{"labels"}, editsNodes},
	{[]string{"taints"}, editsNodes},
	{[]string{"tags"}, editsNodes},
	{[]string{"upgradeSettings"}, keepsNodes},
	{[]string{"machineType", "diskType", "diskSizeGb"}, recreatesNodes},
	{[]string{"nodeVersion", "imageType"}, recreatesNodes},
	{[]string{"resourceLabels"}, recreatesNodes},
	{[]string{"accelerators"}, recreatesNodes},
	{[]string{"maxRunDuration"}, recreatesNodes},
	{[]string{"kubeletConfig"}, recreatesNodes},
	{[]string{"linuxNodeConfig"}, recreatesNodes},
}

func updateEffect(in *call) (effect, *apiError) {
	sent, err := decode[map[string]json.RawMessage](in)
	if err != nil {
		return 0, err
	}
	fields := slices.DeleteFunc(slices.Sorted(maps.Keys(*sent)), func(field string) bool {
		return slices.Contains([]string{"name", "etag", "projectId", "zone", "clusterId", "nodePoolId"}, field)
	})
	if len(fields) == 0 {
		return 0, badArgument("At least one field to update must be specified.")
	}
	for _, updateGroup := range updateGroups {
		if !slices.ContainsFunc(fields, func(field string) bool { return !slices.Contains(updateGroup.fields, field) }) {
			return updateGroup.effect, nil
		}
	}
	return 0, badArgument("The emulator cannot update %v in one request.", fields)
}

// updatedSpec applies an update to a copy of a pool's spec.
func updatedSpec(old *container.NodePool, req *container.UpdateNodePoolRequest) (*container.NodePool, *apiError) {
	s := *old
	config := *old.Config
	s.Config = &config
	s.Version = cmp.Or(req.NodeVersion, s.Version)
	s.UpgradeSettings = cmp.Or(req.UpgradeSettings, s.UpgradeSettings)
	config.MachineType = cmp.Or(req.MachineType, config.MachineType)
	config.ImageType = cmp.Or(req.ImageType, config.ImageType)
	config.DiskType = cmp.Or(req.DiskType, config.DiskType)
	config.DiskSizeGb = cmp.Or(req.DiskSizeGb, config.DiskSizeGb)
	config.MaxRunDuration = cmp.Or(req.MaxRunDuration, config.MaxRunDuration)
	config.KubeletConfig = cmp.Or(req.KubeletConfig, config.KubeletConfig)
	config.LinuxNodeConfig = cmp.Or(req.LinuxNodeConfig, config.LinuxNodeConfig)
	switch {
	case len(req.Locations) > 0:
		s.Locations = req.Locations
	case len(req.Accelerators) > 0:
		config.Accelerators = req.Accelerators
		if !slices.EqualFunc(old.Config.Accelerators, req.Accelerators, sameGPUs) {
			return &s, badArgument("Accelerator count: %d should not be updated.", req.Accelerators[0].AcceleratorCount)
		}
	case req.ResourceLabels != nil:
		config.ResourceLabels = req.ResourceLabels.Labels
	case req.Tags != nil:
		config.Tags = req.Tags.Tags
	case req.Labels != nil:
		config.Labels = req.Labels.Labels
		return &s, checkNodeLabels(config.Labels)
	case req.Taints != nil:
		config.Taints = req.Taints.Taints
		return &s, checkTaints(config.Taints)
	}
	return &s, nil
}

// sameGPUs compares what no update can change. The driver and the sharing can.
func sameGPUs(a, b *container.AcceleratorConfig) bool {
	return a.AcceleratorType == b.AcceleratorType && a.AcceleratorCount == b.AcceleratorCount
}

func (c *Cloud) updatePool(in *call) (any, *apiError) {
	req, p, err := poolRequest[container.UpdateNodePoolRequest](c, in)
	if err != nil {
		return nil, err
	}
	effect, err := updateEffect(in)
	if err != nil {
		return nil, err
	}
	if req.Etag != "" && req.Etag != p.spec.Etag {
		return nil, gkeError("ABORTED", "Provided etag does not match the current etag of the node pool.")
	}
	spec, err := updatedSpec(p.spec, req)
	if err = cmp.Or(err, c.completePool(spec)); err != nil {
		return nil, err
	}
	t := clusterTask{finish: func(*apiError) { c.setSpec(p, spec) }}
	switch effect {
	case recreatesNodes:
		t = c.upgrade(p, spec)
	case movesZones:
		t = c.relocation(p, spec)
	case editsNodes:
		t.finish = func(*apiError) { c.editNodes(p, spec) }
	case keepsNodes:
	}
	t.kind = "UPGRADE_NODES"
	t.pool = p
	t.status = "RECONCILING"
	return c.startClusterOperation(in, p.cluster, t)
}

// editNodes gives each of a pool's groups a new template. The members keep the one that they were built from.
func (c *Cloud) editNodes(p *pool, spec *container.NodePool) {
	for _, g := range p.managers {
		if g.equivalent == nil {
			g.equivalent = map[ref]bool{}
		}
		g.equivalent[g.template] = true
		template, b := c.newNodeTemplate(p, spec, g.place().name)
		c.useTemplate(g, template, b)
	}
	c.setSpec(p, spec)
	c.dropTemplates(p)
}

func (c *Cloud) relocation(p *pool, spec *container.NodePool) clusterTask {
	var refused *apiError
	return clusterTask{
		begin: func() {
			refused = c.checkZonesUnused(p, spec.Locations)
			if refused == nil {
				c.setZones(p, spec.Locations)
			}
		},
		check: func() (bool, *apiError) {
			if c.hasLeavingZones(p) || refused != nil {
				return false, refused
			}
			return checkNodes(p.managers...)
		},
		finish: func(err *apiError) {
			if refused == nil {
				p.leaving = nil
				c.setSpec(p, spec)
				c.dropTemplates(p)
				p.fail("RUNNING_WITH_ERROR", err)
			}
		},
	}
}

// upgrade replaces every node, one zone at a time. If a new node cannot be made
// it stops, and leaves the pool with the new settings and the old nodes.
func (c *Cloud) upgrade(p *pool, spec *container.NodePool) clusterTask {
	u := spec.UpgradeSettings
	limits := &rolloutLimits{int(u.MaxSurge), int(u.MaxUnavailable)}
	if u.Strategy != "SURGE" {
		limits = &rolloutLimits{surge: maxNodesPerZone}
	}
	next := func() (bool, *apiError) {
		for _, g := range p.managers {
			if g.stable() && g.upToDate() {
				continue
			}
			if g.rollout == nil {
				g.rollout = limits
				c.reconcileManager(g)
			}
			_, err := checkNodes(g)
			return false, err
		}
		return true, nil
	}
	return clusterTask{
		begin: func() {
			for _, g := range p.managers {
				template, b := c.newNodeTemplate(p, spec, g.place().name)
				c.useTemplate(g, template, b)
				g.equivalent = nil
				for _, m := range g.members {
					m.failure = nil // It was the old template's.
				}
			}
			_, _ = next() // No new node has been tried yet.
		},
		check:    next,
		progress: func() *container.OperationProgress { return upgradeProgress(p) },
		finish: func(err *apiError) {
			for _, g := range p.managers {
				g.rollout = nil
				c.resize(g, g.target)
			}
			c.setSpec(p, spec)
			c.dropTemplates(p)
			p.fail("RUNNING_WITH_ERROR", err)
		},
	}
}

func upgradeProgress(p *pool) *container.OperationProgress {
	var total, done int64
	for _, g := range p.managers {
		total += int64(g.target)
		for _, m := range g.members {
			if m.template == g.template && m.action == "NONE" {
				done++
			}
		}
	}
	metric := func(name string, value int64) *container.Metric {
		return &container.Metric{Name: name, IntValue: value, ForceSendFields: []string{"IntValue"}}
	}
	return &container.OperationProgress{Metrics: []*container.Metric{
		metric("NODES_TOTAL", total), metric("NODES_FAILED", 0), metric("NODES_COMPLETE", done),
		metric("NODES_DONE", done), metric("NODE_PDB_DELAY_SECONDS", 0),
	}}
}
