package gke

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	compute "google.golang.org/api/compute/v1"
	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/parallel"
	"github.com/muster/muster/internal/roster"
	"github.com/muster/muster/provider"
)

const (
	managerFields = "name,baseInstanceName,targetSize,instanceTemplate,status/isStable"
	// parallelReads is how many groups of one zone have their members listed at once.
	parallelReads = 16
)

// The statuses of a pool that matter here.
const (
	statusProvisioning = "PROVISIONING"
	statusRunning      = "RUNNING"
	statusDegraded     = "RUNNING_WITH_ERROR"
	statusStopping     = "STOPPING"
	statusError        = "ERROR"
)

// poolView is a node pool and its instance groups, as one read found them.
type poolView struct {
	driver *pools
	name   string
	// pool is nil if the pool does not exist. The fields below are then unset.
	pool   *container.NodePool
	have   settings
	record record
	// groups are in order of zone. A blue-green upgrade has two in each.
	groups  []*instanceGroup
	members []gcp.Member
	// failure sums up the members that failed.
	failure  *provider.Error
	observed *provider.NodeGroup
}

// instanceGroup is one of the managed instance groups behind a pool.
type instanceGroup struct {
	gcp.Resource
	// manager is nil if the pool names a group that has gone.
	manager *compute.InstanceGroupManager
	members []gcp.Member
}

func (d *pools) newView(name string, pool *container.NodePool) *poolView {
	pool.Config = cmp.Or(pool.Config, &container.NodeConfig{})
	v := &poolView{driver: d, name: name, pool: pool, have: settingsOf(pool), record: recordOf(pool.Config)}
	for _, link := range pool.InstanceGroupUrls {
		if r, ok := gcp.ParseResource(link); ok && r.Zone != "" {
			r.Project = d.compute.Project
			v.groups = append(v.groups, &instanceGroup{Resource: r})
		}
	}
	slices.SortStableFunc(v.groups, func(a, b *instanceGroup) int { return strings.Compare(a.Zone, b.Zone) })
	return v
}

// Observed implements [provider.View].
func (v *poolView) Observed() *provider.NodeGroup { return v.observed }

// readZones completes views with what only Compute knows: sizes and members.
func (d *pools) readZones(ctx context.Context, views []*poolView) error {
	byZone := map[string][]*instanceGroup{}
	for _, v := range views {
		for _, g := range v.groups {
			byZone[g.Zone] = append(byZone[g.Zone], g)
		}
	}
	zones := slices.Sorted(maps.Keys(byZone))
	errs := make([]error, len(zones))
	parallel.Each(len(zones), len(zones), func(i int) {
		errs[i] = d.readManagers(ctx, byZone[zones[i]])
		if errs[i] == nil {
			errs[i] = d.readMembers(ctx, byZone[zones[i]])
		}
	})
	unread := func(g *instanceGroup) bool { return errs[slices.Index(zones, g.Zone)] != nil }
	for _, v := range views {
		if !slices.ContainsFunc(v.groups, unread) {
			v.observe()
		}
	}
	return cmp.Or(errs...)
}

// readManagers reads the managers of one zone's groups, in one list if they are several.
func (d *pools) readManagers(ctx context.Context, groups []*instanceGroup) (err error) {
	api := d.compute.InstanceGroupManagers
	first := groups[0]
	if len(groups) == 1 {
		first.manager, err = gcp.Find(ctx, api.Get(first.Project, first.Zone, first.Name).Fields(managerFields))
		return err
	}
	byName := make(map[string]*instanceGroup, len(groups))
	for _, g := range groups {
		byName[g.Name] = g
	}
	call := api.List(first.Project, first.Zone).Fields("nextPageToken,items(" + managerFields + ")")
	managers, err := gcp.All(ctx, call, func(page *compute.InstanceGroupManagerList) []*compute.InstanceGroupManager { return page.Items })
	for _, manager := range managers {
		if g := byName[manager.Name]; g != nil {
			g.manager = manager
		}
	}
	return err
}

// readMembers lists the members of one zone's groups, then all their addresses at once.
func (d *pools) readMembers(ctx context.Context, groups []*instanceGroup) error {
	listed := make([][]gcp.Member, len(groups))
	lists, listing := errgroup.WithContext(ctx)
	lists.SetLimit(parallelReads)
	byManager := make(map[gcp.Resource]*instanceGroup, len(groups))
	for i, g := range groups {
		if g.manager == nil || surelyEmpty(g.manager) {
			continue
		}
		byManager[g.Resource] = g
		lists.Go(func() (err error) {
			listed[i], err = d.compute.Members(listing, g.Resource)
			if errors.Is(err, provider.ErrNotFound) {
				g.manager = nil
				err = nil
			}
			return err
		})
	}
	if err := lists.Wait(); err != nil {
		return err
	}
	members, err := d.compute.Describe(ctx, slices.Concat(listed...))
	if err != nil {
		return err
	}
	for _, m := range members {
		g := byManager[m.Manager]
		g.members = append(g.members, m)
	}
	for _, g := range groups {
		if len(g.members) == 0 {
			continue
		}
		if err := d.markOutdated(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// surelyEmpty reports whether a manager has no members, so that listing them would waste a request.
func surelyEmpty(m *compute.InstanceGroupManager) bool {
	return m.TargetSize == 0 && m.Status != nil && m.Status.IsStable
}

// observe turns what was read into a node group.
func (v *poolView) observe() {
	status := provider.NodeGroupStatus{ID: v.driver.path(v.name), Members: []provider.Member{}}
	v.groups = slices.DeleteFunc(v.groups, func(g *instanceGroup) bool { return g.manager == nil })
	for _, g := range v.groups {
		zone := provider.ZoneStatus{Name: g.Zone, TargetSize: int(g.manager.TargetSize), ID: g.URL(), Leaving: v.record.isLeaving(g.Zone)}
		zone.TargetSize = max(zone.TargetSize-g.markReplacing(), 0)
		for _, m := range g.members {
			v.members = append(v.members, m)
			status.Members = append(status.Members, m.Member)
		}
		status.Zones = append(status.Zones, zone)
	}
	for _, zone := range v.have.Zones {
		// InitialNodeCount does not follow resizes, but it is the only size until GKE has made the groups.
		if v.pool.Status == statusProvisioning && v.groupIn(zone) == nil {
			status.Zones = append(status.Zones, provider.ZoneStatus{Name: zone, TargetSize: int(v.pool.InitialNodeCount)})
		}
	}
	for _, zone := range status.Zones {
		status.TargetSize += zone.TargetSize
	}
	v.failure = roster.Failure(status.Members)
	v.observed = &provider.NodeGroup{Marks: v.record.marks, Spec: v.have.spec(), Status: status}
	v.observed.Status.State, v.observed.Status.Error = v.state()
}

func (v *poolView) state() (provider.State, *provider.Error) {
	switch status := v.pool.Status; {
	case status == statusStopping:
		return provider.StateDeleting, nil
	case status == statusError || status == statusDegraded:
		e := bestCause("", v.pool.StatusMessage, v.pool.Conditions)
		if e == nil || (!isShortage(e) && isShortage(v.failure)) {
			e = cmp.Or(v.failure, provider.Errorf(provider.ErrFailed, "GKE gives no cause"))
		}
		return provider.StateFailed, withPoolStatus(status, e)
	case v.failure != nil:
		return provider.StateFailed, v.failure
	case status != statusRunning || v.awaitNodes(v.groups).Waiting != "":
		return provider.StatePending, nil
	}
	return provider.StateRunning, nil
}

func (v *poolView) groupIn(zone string) *instanceGroup {
	if i := slices.IndexFunc(v.groups, func(g *instanceGroup) bool { return g.Zone == zone }); i >= 0 {
		return v.groups[i]
	}
	return nil
}

// machines returns the members in the given zones that have a machine and are not leaving.
func (v *poolView) machines(zones []string) (members []provider.Member) {
	for _, m := range v.members {
		if m.ProviderID != "" && !m.Leaving && slices.Contains(zones, m.Zone) {
			members = append(members, m.Member)
		}
	}
	return members
}

func (v *poolView) hasOutdatedMembers() bool {
	return slices.ContainsFunc(v.members, func(m gcp.Member) bool { return m.Outdated && !m.Leaving })
}
