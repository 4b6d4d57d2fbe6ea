package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gce"
	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	port  = 8080
	drain = time.Minute
	// serve answers on the port with an empty directory. Debian's images have Python.
	serve = "mkdir -p /srv/empty && systemd-run python3 -m http.server 8080 --directory /srv/empty"
)

// computeSuite checks Compute Engine with one machine at a time, none of which has a public address.
type computeSuite struct {
	client       *provider.Client
	api          *gcp.Compute
	region, zone string
	subnet       string
}

func newComputeSuite(ctx context.Context, s settings, project, region string) (*computeSuite, error) {
	cloud, err := gce.New(ctx, gce.Config{Project: project, Region: region, Options: s.options})
	if err != nil {
		return nil, err
	}
	client, err := provider.NewClient(cloud, provider.Options{Owner: name})
	if err != nil {
		return nil, err
	}
	zones, err := client.Zones(ctx)
	if err != nil {
		return nil, err
	}
	connection, _, err := connect(ctx, s)
	if err != nil {
		return nil, err
	}
	api, err := gcp.NewCompute(ctx, connection, "", project)
	return &computeSuite{client: client, api: api, region: region, zone: zones[0].Name, subnet: s.subnet}, err
}

func (s *computeSuite) checks() []check {
	return []check{
		{"An instance is made with a data disk, and is stopped and deleted by its ID", s.instanceByID},
		{"Operations are listed newest first, with the ID of their request", s.operationsInOrder},
		{"A machine with a Local SSD stops without discarding it", s.localSSD},
		{"A manager takes its description and its size in one patch", s.patchManager},
		{"A manager's fingerprint covers its description", s.staleFingerprint},
		{"A member with a kept data disk is rebuilt", s.rebuild},
		{"One backend service carries TCP and UDP, and probes pass a firewall rule for its address alone", s.wholeGroup},
		{"That service takes subsetting", s.subsetting},
		{"It goes from instance groups to endpoint groups, and reports their health", s.endpoints},
		{"A member that is deleted runs on while its connections drain", s.draining},
	}
}

func (s *computeSuite) template() provider.Template {
	return provider.Template{MachineType: "e2-micro", Image: "debian-12", Subnet: s.subnet, Disks: []provider.Disk{{SizeGB: 10}}}
}

func (s *computeSuite) instanceByID(ctx context.Context) error {
	if _, err := s.client.Instances.Ensure(ctx, provider.InstanceSpec{Name: name, Zone: s.zone, Template: s.template()}); err != nil {
		return err
	}
	return s.stopAndDelete(ctx)
}

func (s *computeSuite) stopAndDelete(ctx context.Context) error {
	listed, err := s.client.Instances.List(ctx)
	if err == nil && len(listed) != 1 {
		err = fmt.Errorf("the list has %d of our instances, and not 1", len(listed))
	}
	_, stopErr := s.client.Instances.Stop(ctx, name)
	return errors.Join(err, stopErr, s.client.Instances.Delete(ctx, name))
}

func (s *computeSuite) operationsInOrder(ctx context.Context) error {
	ops, err := s.api.NewestOperations(ctx, gcp.Resource{Zone: s.zone})
	if err != nil {
		return err
	}
	var kinds []string
	for _, op := range ops {
		if gcp.LastSegment(op.TargetLink) == name && op.ClientOperationId != "" {
			kinds = append(kinds, op.OperationType)
		}
	}
	if want := []string{"delete", "stop", "insert"}; !slices.Equal(kinds[:min(len(kinds), len(want))], want) {
		return fmt.Errorf("those of the last check are %v, and not %v", kinds, want)
	}
	return nil
}

func (s *computeSuite) localSSD(ctx context.Context) error {
	subnet := s.subnet
	if gcp.NamePattern.MatchString(subnet) {
		subnet = "regions/" + s.region + "/subnetworks/" + subnet
	}
	err := write(ctx, s.api, s.api.Instances.Insert(s.api.Project, s.zone, &compute.Instance{
		Name: name, MachineType: "zones/" + s.zone + "/machineTypes/n2-standard-2", Labels: map[string]string{driverkit.LabelOwner: name},
		NetworkInterfaces: []*compute.NetworkInterface{{Subnetwork: subnet}},
		Disks: []*compute.AttachedDisk{
			{Boot: true, AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{SourceImage: "projects/debian-cloud/global/images/family/debian-12"}},
			{Type: "SCRATCH", AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{DiskType: "zones/" + s.zone + "/diskTypes/local-ssd"}},
		},
	}))
	if err != nil {
		return fmt.Errorf("%w: no such machine could be made: %w", errInconclusive, err)
	}
	return s.stopAndDelete(ctx)
}

func (s *computeSuite) group(size int) provider.NodeGroupSpec {
	spec := provider.NodeGroupSpec{
		Name: name, Size: &size, Zones: []string{s.zone}, Template: s.template(),
		Extensions: provider.Extend(gce.InstanceExtension{Metadata: map[string]string{"startup-script": serve}}),
	}
	spec.Template.Disks[0].Keep = true
	return spec
}

// member returns the group's one member, which it makes if need be.
func (s *computeSuite) member(ctx context.Context) (provider.Member, error) {
	g, err := s.client.NodeGroups.Ensure(ctx, s.group(1))
	if err != nil {
		return provider.Member{}, err
	}
	return g.Status.Members[0], nil
}

func (s *computeSuite) patchManager(ctx context.Context) error {
	if _, err := s.client.NodeGroups.Ensure(ctx, s.group(0)); err != nil {
		return err
	}
	_, err := s.member(ctx)
	return err
}

func (s *computeSuite) staleFingerprint(ctx context.Context) error {
	if _, err := s.member(ctx); err != nil {
		return err
	}
	managers := s.api.InstanceGroupManagers
	before, err := gcp.Read(ctx, managers.Get(s.api.Project, s.zone, name))
	if err != nil {
		return err
	}
	bounded := s.group(1)
	bounded.Bounds = &provider.Bounds{Max: 1}
	if _, err := s.client.NodeGroups.Ensure(ctx, bounded); err != nil {
		return err
	}
	stale := &compute.InstanceGroupManager{Fingerprint: before.Fingerprint, Description: before.Description}
	switch err := write(ctx, s.api, managers.Patch(s.api.Project, s.zone, name, stale)); {
	case err == nil:
		return errors.New("a patch with the old fingerprint was accepted")
	case !errors.Is(err, provider.ErrConflict):
		return fmt.Errorf("the refusal is not taken for a conflict: %w", err)
	}
	return nil
}

func (s *computeSuite) rebuild(ctx context.Context) error {
	old, err := s.member(ctx)
	if err != nil {
		return err
	}
	if err := write(ctx, s.api, s.api.Instances.Delete(s.api.Project, s.zone, old.Name)); err != nil {
		return err
	}
	return await(ctx, patience, "the member to run again", func() (bool, error) {
		machine, err := gcp.Find(ctx, s.api.Instances.Get(s.api.Project, s.zone, old.Name))
		return machine != nil && machine.Status == "RUNNING" && len(machine.Disks) == 2, err
	})
}

// serves ensures the load balancer, once changed, and waits until it reports the member healthy.
func (s *computeSuite) serves(ctx context.Context, change func(*provider.LoadBalancerSpec)) error {
	if _, err := s.member(ctx); err != nil {
		return err
	}
	probe := &provider.HealthCheck{Protocol: provider.TCP, Port: port}
	spec := provider.LoadBalancerSpec{
		Name: name, Internal: true, Subnet: s.subnet, Backends: &provider.Backends{NodeGroups: []string{name}},
		Listeners: []provider.Listener{{Protocol: provider.TCP, Port: port, HealthCheck: probe}, {Protocol: provider.UDP, Port: port, HealthCheck: probe}},
		// No client has an address in this range.
		OpenFirewall: true, SourceRanges: []string{"192.0.2.0/24"},
	}
	change(&spec)
	if _, err := s.client.LoadBalancers.Ensure(ctx, spec); err != nil {
		return err
	}
	return await(ctx, patience, "the member to be healthy", func() (bool, error) {
		lb, err := s.client.LoadBalancers.Get(ctx, name)
		if err != nil || len(lb.Status.Listeners) == 0 {
			return false, err
		}
		return slices.ContainsFunc(lb.Status.Listeners[0].Backends, func(b provider.BackendStatus) bool { return b.Health == provider.Healthy }), nil
	})
}

func (s *computeSuite) wholeGroup(ctx context.Context) error {
	return s.serves(ctx, func(*provider.LoadBalancerSpec) {})
}

func (s *computeSuite) subsetting(ctx context.Context) error {
	return s.serves(ctx, func(spec *provider.LoadBalancerSpec) {
		spec.Extensions = provider.Extend(gce.LoadBalancerExtension{Subsetting: new(true)})
	})
}

func (s *computeSuite) endpoints(ctx context.Context) error {
	return s.serves(ctx, func(spec *provider.LoadBalancerSpec) { spec.WarmUp = provider.Duration(time.Second) })
}

func (s *computeSuite) draining(ctx context.Context) error {
	if err := s.serves(ctx, func(spec *provider.LoadBalancerSpec) { spec.Drain = provider.Duration(drain) }); err != nil {
		return err
	}
	m, err := s.member(ctx)
	if err != nil {
		return err
	}
	// Round the client, which would wait for the drain itself.
	manager := gcp.Resource{Zone: s.zone, Name: name}
	if _, err := s.api.DeleteMembers([]gcp.Member{{Member: m, Manager: manager}})[0].Do(ctx); err != nil {
		return err
	}
	if err := retry.Sleep(ctx, drain-pollEvery); err != nil {
		return err
	}
	machine, err := gcp.Find(ctx, s.api.Instances.Get(s.api.Project, s.zone, m.Name))
	stopped := machine == nil || machine.Status != "RUNNING"
	if err == nil && stopped {
		err = fmt.Errorf("it had stopped before the drain of %v was over", drain)
	}
	return err
}

func (s *computeSuite) clean(ctx context.Context) error {
	err := errors.Join(
		unlessForeign(s.client.LoadBalancers.Delete(ctx, name)),
		unlessForeign(s.client.NodeGroups.Delete(ctx, name)),
		unlessForeign(s.client.Instances.Delete(ctx, name)),
	)
	call := s.api.Disks.List(s.api.Project, s.zone).Filter(fmt.Sprintf("labels.%s = %q", driverkit.LabelOwner, name))
	disks, listErr := gcp.All(ctx, call, func(page *compute.DiskList) []*compute.Disk { return page.Items })
	for _, disk := range disks {
		if disk.Labels[driverkit.LabelOwner] == name {
			err = errors.Join(err, write(ctx, s.api, s.api.Disks.Delete(s.api.Project, s.zone, disk.Name)))
		}
	}
	return errors.Join(err, listErr)
}

// write sends a call of the SDK, and waits for its operation.
func write[C gcp.WriteCall[C]](ctx context.Context, api *gcp.Compute, call C) error {
	poll, err := gcp.Write(api, "", call).Do(ctx)
	if poll == nil {
		return err
	}
	return await(ctx, patience, "an operation to end", func() (bool, error) {
		status, err := poll(ctx)
		return status.Done, errors.Join(err, status.Err)
	})
}
