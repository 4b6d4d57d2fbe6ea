package gketest

import (
	"encoding/json"
	"slices"

	container "google.golang.org/api/container/v1beta1"
)

// pool is a GKE node pool.
type pool struct {
	cluster *cluster
	id      uint64
	// spec is replaced, never edited: see setSpec.
	spec *container.NodePool
	// managers has one group for each zone, and leaving those being deleted.
	managers, leaving []*manager
	templates         []*resource
	// activity is the status that a running operation gives the pool.
	activity string
	// failure puts the pool in failedStatus. It lasts until every node runs the
	// current template, since GKE goes on trying, or for good if broken is set.
	failure      *apiError
	failedStatus string
	broken       bool

	shown *container.NodePool // nil when stale
	json  json.RawMessage
}

func (c *Cloud) setSpec(p *pool, spec *container.NodePool) {
	spec.Etag = c.fingerprint()
	p.spec = spec
	p.shown = nil
}

// fail records the outcome of an operation. A pool in ERROR stays there.
func (p *pool) fail(status string, err *apiError) {
	if err == nil || err.code == "ABORTED" || p.broken {
		return
	}
	if p.failure == nil || status == "ERROR" {
		p.failedStatus = status
	}
	p.failure = err
	p.shown = nil
}

func (p *pool) describe() *container.NodePool {
	unsettled := func(g *manager) bool { return !g.stable() || !g.upToDate() }
	if p.failure != nil && !p.broken && !slices.ContainsFunc(p.managers, unsettled) {
		p.failure = nil
		p.shown = nil
	}
	status := "RUNNING"
	switch {
	case p.activity != "":
		status = p.activity
	case p.failure != nil:
		status = p.failedStatus
	}
	if p.shown != nil && p.shown.Status == status {
		return p.shown
	}
	out := *p.spec
	out.Status = status
	// The URL of a group that has gone stays until the operation ends.
	for _, g := range slices.Concat(p.managers, p.leaving) {
		out.InstanceGroupUrls = append(out.InstanceGroupUrls, g.link())
	}
	if p.failure != nil {
		out.StatusMessage = p.failure.message
		out.Conditions = []*container.StatusCondition{{CanonicalCode: p.failure.code, Message: p.failure.message}}
	}
	p.shown = &out
	p.json = nil
	return p.shown
}

func (p *pool) encoded() json.RawMessage {
	if shown := p.describe(); p.json == nil {
		p.json = encode(shown)
	}
	return p.json
}

// poolRequest decodes the body of a request to a pool.
func poolRequest[T any](c *Cloud, in *call) (*T, *pool, *apiError) {
	k, err := c.findCluster(in)
	if err != nil {
		return nil, nil, err
	}
	p := k.pools[in.pool]
	if p == nil {
		return nil, nil, gkeError("NOT_FOUND", "Not found: node pool %q not found.", in.pool)
	}
	req, err := decode[T](in)
	return req, p, err
}

func (c *Cloud) getPool(in *call) (any, *apiError) {
	_, p, err := poolRequest[struct{}](c, in)
	if err != nil {
		return nil, err
	}
	return p.encoded(), nil
}

func (c *Cloud) createPool(in *call) (any, *apiError) {
	k, err := c.findCluster(in)
	if err != nil {
		return nil, err
	}
	req, err := decode[container.CreateNodePoolRequest](in)
	if err != nil {
		return nil, err
	}
	spec := req.NodePool
	if spec == nil {
		return nil, badArgument("Must specify a node pool.")
	}
	if k.pools[spec.Name] != nil {
		return nil, gkeError("ALREADY_EXISTS", "Already exists: projects/%s/locations/%s/clusters/%s/nodePools/%s.", Project, k.location, k.name, spec.Name)
	}
	if err := c.completeNewPool(k, spec); err != nil {
		return nil, err
	}
	p := &pool{cluster: k, id: c.nextID()}
	c.setSpec(p, spec)
	return c.startClusterOperation(in, k, clusterTask{
		kind: "CREATE_NODE_POOL", pool: p, status: "PROVISIONING",
		accept: func() { k.pools[spec.Name] = p },
		begin:  func() { c.setZones(p, spec.Locations) },
		check:  func() (bool, *apiError) { return checkNodes(p.managers...) },
		finish: func(err *apiError) { p.fail("ERROR", err) },
	})
}

func (c *Cloud) deletePool(in *call) (any, *apiError) {
	_, p, err := poolRequest[struct{}](c, in)
	if err != nil {
		return nil, err
	}
	var refused *apiError
	return c.startClusterOperation(in, p.cluster, clusterTask{
		kind: "DELETE_NODE_POOL", pool: p, status: "STOPPING",
		begin: func() {
			refused = c.checkZonesUnused(p, nil)
			if refused == nil {
				c.setZones(p, nil)
			}
		},
		check: func() (bool, *apiError) { return !c.hasLeavingZones(p), refused },
		finish: func(err *apiError) {
			if err == nil {
				c.dropTemplates(p)
				delete(p.cluster.pools, p.spec.Name)
			}
		},
	})
}

func (c *Cloud) setPoolSize(in *call) (any, *apiError) {
	req, p, err := poolRequest[container.SetNodePoolSizeRequest](c, in)
	if err != nil {
		return nil, err
	}
	spec := *p.spec
	spec.InitialNodeCount = req.NodeCount
	if err := checkNodeCount(&spec); err != nil {
		return nil, err
	}
	return c.startClusterOperation(in, p.cluster, clusterTask{
		kind: "SET_NODE_POOL_SIZE", pool: p, status: "RECONCILING",
		begin: func() {
			c.setSpec(p, &spec)
			for _, g := range p.managers {
				// GKE picks at random, so take those that a client would rather keep.
				remaining := g.remaining()
				slices.SortStableFunc(remaining, func(a, b *member) int { return a.attempts - b.attempts })
				for _, m := range remaining[:max(len(remaining)-int(req.NodeCount), 0)] {
					c.beginDeleteMember(m)
				}
				c.resize(g, int(req.NodeCount))
			}
		},
		check:  func() (bool, *apiError) { return checkNodes(p.managers...) },
		finish: func(err *apiError) { p.fail("RUNNING_WITH_ERROR", err) },
	})
}

func (c *Cloud) setPoolManagement(in *call) (any, *apiError) {
	req, p, err := poolRequest[container.SetNodePoolManagementRequest](c, in)
	if err != nil {
		return nil, err
	}
	if req.Management == nil {
		return nil, badArgument("Must specify management.")
	}
	spec := *p.spec
	spec.Management = req.Management
	return c.startClusterOperation(in, p.cluster, clusterTask{
		kind: "SET_NODE_POOL_MANAGEMENT", pool: p, finish: func(*apiError) { c.setSpec(p, &spec) },
	})
}

func (c *Cloud) setPoolAutoscaling(in *call) (any, *apiError) {
	req, p, err := poolRequest[container.SetNodePoolAutoscalingRequest](c, in)
	if err != nil {
		return nil, err
	}
	if req.Autoscaling == nil {
		return nil, badArgument("Must specify autoscaling.")
	}
	spec := *p.spec
	spec.Autoscaling = req.Autoscaling
	if err := completeAutoscaling(&spec); err != nil {
		return nil, err
	}
	return c.startClusterOperation(in, p.cluster, clusterTask{kind: "UPDATE_CLUSTER", pool: p, finish: func(*apiError) { c.setSpec(p, &spec) }})
}
