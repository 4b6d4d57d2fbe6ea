package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
)

// poolSuite checks GKE with a pool of one or two nodes. A taint keeps the cluster's workloads off them.
type poolSuite struct {
	client *provider.Client
	api    *container.ProjectsLocationsService
	// location and cluster are paths, from "projects/" on.
	location, cluster, zone string
	// kubeContext is the name that gcloud gives the cluster in a kubeconfig.
	kubeContext string
	kubectl     func(ctx context.Context, args ...string) (string, error)
}

func newPoolSuite(ctx context.Context, s settings, project, location, cluster string) (*poolSuite, error) {
	cloud, err := gke.New(ctx, gke.Config{Project: project, Location: location, Cluster: cluster, Options: s.options})
	if err != nil {
		return nil, err
	}
	suite := &poolSuite{
		location: "projects/" + project + "/locations/" + location,
		kubectl:  s.kubectl, kubeContext: strings.Join([]string{"gke", project, location, cluster}, "_"),
	}
	suite.cluster = suite.location + "/clusters/" + cluster
	if suite.client, err = provider.NewClient(cloud, provider.Options{Owner: name}); err != nil {
		return nil, err
	}
	_, options, err := connect(ctx, s)
	if err != nil {
		return nil, err
	}
	service, err := container.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	suite.api = service.Projects.Locations
	found, err := gcp.Read(ctx, suite.api.Clusters.Get(suite.cluster))
	if err != nil {
		return nil, err
	}
	suite.zone = found.Locations[0]
	return suite, nil
}

func (s *poolSuite) checks() []check {
	return []check{
		{"New taints and labels keep the nodes, and outdate none", s.editNodes},
		{"A node that ReplaceMembers adds joins the cluster", s.successorJoins},
		{"An upgrade that stopped leaves outdated nodes, and a repeated update replaces them", s.resumeUpgrade},
		{"A pool in ERROR takes updates", s.updateInError},
	}
}

func (s *poolSuite) clean(ctx context.Context) error {
	return unlessForeign(s.client.NodeGroups.Delete(ctx, name))
}

func (s *poolSuite) poolPath() string { return s.cluster + "/nodePools/" + name }

func (s *poolSuite) pool(size int) provider.NodeGroupSpec {
	return provider.NodeGroupSpec{Name: name, Size: &size, Zones: []string{s.zone}, Template: provider.Template{
		MachineType: "e2-small", DiskGB: 20, Taints: []provider.Taint{{Key: name, Effect: provider.TaintNoSchedule}},
	}}
}

// survivors returns the members of a pool that it had earlier too.
func survivors(earlier, now *provider.NodeGroup) []provider.Member {
	return slices.DeleteFunc(slices.Clone(now.Status.Members), func(m provider.Member) bool {
		return !slices.ContainsFunc(earlier.Status.Members, func(old provider.Member) bool { return old.Name == m.Name && old.CreatedAt.Equal(m.CreatedAt) })
	})
}

func (s *poolSuite) editNodes(ctx context.Context) error {
	spec := s.pool(1)
	before, err := s.client.NodeGroups.Ensure(ctx, spec)
	if err != nil {
		return err
	}
	spec.Template.Taints[0].Value = "changed"
	spec.Template.NodeLabels = map[string]string{"changed": "true"}
	after, err := s.client.NodeGroups.Ensure(ctx, spec)
	if err != nil {
		return err
	}
	switch kept := survivors(before, after); {
	case len(kept) == 0:
		return errors.New("the node was replaced")
	case kept[0].Outdated:
		return errors.New("the node is taken for outdated")
	}
	return nil
}

func (s *poolSuite) successorJoins(ctx context.Context) error {
	if _, err := s.kubectl(ctx, "--context", s.kubeContext, "get", "nodes"); err != nil {
		return fmt.Errorf("%w: it needs kubectl, and gcloud container clusters get-credentials: %w", errInconclusive, err)
	}
	g, err := s.client.NodeGroups.Ensure(ctx, s.pool(1))
	if err != nil {
		return err
	}
	if g, err = s.client.NodeGroups.ReplaceMembers(ctx, name, []string{g.Status.Members[0].ID}); err != nil {
		return err
	}
	node := g.Status.Members[0].Name
	return await(ctx, patience, "node "+node+" to be Ready", func() (bool, error) {
		ready, err := s.kubectl(ctx, "--context", s.kubeContext, "get", "node", node, "--ignore-not-found",
			"--output", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
		return ready == "True", err
	})
}

// resumeUpgrade cancels an upgrade, which is the one way to stop it that works in every project.
func (s *poolSuite) resumeUpgrade(ctx context.Context) error {
	before, err := s.client.NodeGroups.Ensure(ctx, s.pool(2))
	if err != nil {
		return err
	}
	if err := s.beginAndCancelUpgrade(ctx, before); err != nil {
		return fmt.Errorf("%w: the upgrade could not be stopped: %w", errInconclusive, err)
	}
	stopped, err := s.client.NodeGroups.Get(ctx, name)
	if err != nil {
		return err
	}
	switch old := survivors(before, stopped); {
	case len(old) == 0:
		return fmt.Errorf("%w: the upgrade ended before it could be stopped", errInconclusive)
	case !old[0].Outdated:
		return errors.New("an old node is not taken for outdated")
	}

	pool, err := gcp.Read(ctx, s.api.Clusters.NodePools.Get(s.poolPath()))
	if err != nil {
		return err
	}
	op, err := s.update(ctx, &container.UpdateNodePoolRequest{NodeVersion: pool.Version, ImageType: pool.Config.ImageType})
	if err != nil {
		return err
	}
	if _, err := s.awaitEnd(ctx, op); err != nil {
		return err
	}
	after, err := s.client.NodeGroups.Get(ctx, name)
	if err == nil && len(survivors(before, after)) > 0 {
		err = errors.New("the old nodes are still there")
	}
	return err
}

func (s *poolSuite) beginAndCancelUpgrade(ctx context.Context, before *provider.NodeGroup) error {
	op, err := s.update(ctx, &container.UpdateNodePoolRequest{DiskSizeGb: 21})
	if err != nil {
		return err
	}
	err = await(ctx, patience, "a new node", func() (bool, error) {
		g, err := s.client.NodeGroups.Get(ctx, name)
		return err == nil && len(survivors(before, g)) < len(g.Status.Members), err
	})
	if err != nil {
		return err
	}
	if _, err := gcp.Read(ctx, s.api.Operations.Cancel(s.location+"/operations/"+op.Name, &container.CancelOperationRequest{})); err != nil {
		return err
	}
	_, err = s.awaitEnd(ctx, op)
	return err
}

// updateInError asks for a reservation that does not exist, so that no machine is made.
func (s *poolSuite) updateInError(ctx context.Context) error {
	if err := s.client.NodeGroups.Delete(ctx, name); err != nil {
		return err
	}
	spec := s.pool(1)
	spec.Template.MachineType = "e2-standard-2"
	spec.Template.Reservation = &provider.Reservation{Name: name}
	_, failure := s.client.NodeGroups.Ensure(ctx, spec)
	var pool *container.NodePool
	err := await(ctx, checkTimeout, "the pool to be made", func() (_ bool, err error) {
		pool, err = gcp.Find(ctx, s.api.Clusters.NodePools.Get(s.poolPath()))
		return err == nil && (pool == nil || pool.Status != "PROVISIONING"), err
	})
	switch {
	case err != nil:
		return err
	case pool == nil:
		return fmt.Errorf("%w: GKE made no pool: %w", errInconclusive, failure)
	case pool.Status != "ERROR":
		return fmt.Errorf("%w: the pool is in %s", errInconclusive, pool.Status)
	}
	op, err := gcp.Read(ctx, s.api.Clusters.NodePools.SetSize(s.poolPath(), &container.SetNodePoolSizeRequest{ForceSendFields: []string{"NodeCount"}}))
	if err != nil {
		return err
	}
	if op, err = s.awaitEnd(ctx, op); err == nil && op.Error != nil {
		err = errors.New(op.Error.Message)
	}
	return err
}

func (s *poolSuite) update(ctx context.Context, request *container.UpdateNodePoolRequest) (*container.Operation, error) {
	return gcp.Read(ctx, s.api.Clusters.NodePools.Update(s.poolPath(), request))
}

func (s *poolSuite) awaitEnd(ctx context.Context, started *container.Operation) (op *container.Operation, _ error) {
	err := await(ctx, checkTimeout, "an operation to end", func() (_ bool, err error) {
		op, err = gcp.Read(ctx, s.api.Operations.Get(s.location+"/operations/"+started.Name))
		return err == nil && op.Status == "DONE", err
	})
	return op, err
}

func runKubectl(ctx context.Context, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, "kubectl", args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("kubectl: %s", strings.TrimSpace(string(exit.Stderr)))
	}
	return string(out), err
}
