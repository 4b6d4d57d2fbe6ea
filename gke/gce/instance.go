package gce

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// listedFields leave out metadata, which holds the user data and is most of a long list.
const listedFields = "nextPageToken,unreachables,warning/code,items/*(warning/code,instances(" +
	"id,name,zone,status,description,creationTimestamp,machineType,labels,disks(boot,diskSizeGb)," +
	"scheduling(preemptible,provisioningModel),guestAccelerators,reservationAffinity,resourcePolicies," +
	"tags/items,serviceAccounts,canIpForward,shieldedInstanceConfig/enableSecureBoot,minCpuPlatform," +
	"networkInterfaces(network,subnetwork,stackType,networkIP,ipv6Address,accessConfigs(type,natIP),ipv6AccessConfigs/externalIpv6)))"

type instances struct{ *Provider }

// Traits implements [provider.TraitReporter]. An instance shows once its operation is done, and names are unique.
func (d instances) Traits() provider.InstanceTraits {
	return provider.InstanceTraits{Project: d.project, Region: d.region, IdempotentCreates: true}
}

func (d instances) CanonicalID(providerID string) (string, error) {
	r, err := d.locate(providerID)
	if err != nil {
		return "", err
	}
	return r.ProviderID(), nil
}

func (p *Provider) locate(providerID string) (gcp.Resource, error) {
	r, err := gcp.ParseProviderID(providerID)
	if err == nil && (r.Project != p.project || r.Zone == p.region || gcp.RegionOf(r.Zone) != p.region) {
		err = provider.Invalid("providerID", "%q is not in region %s of project %s", providerID, p.region, p.project)
	}
	return r, err
}

func (d instances) Get(ctx context.Context, req provider.GetRequest) (*provider.Instance, error) {
	machine, err := d.machine(ctx, req.ProviderID)
	if err != nil {
		return nil, err
	}
	found := []provider.Instance{d.observe(machine)}
	if err := d.noteDeletions(ctx, found); err != nil {
		return nil, err
	}
	return &found[0], nil
}

func (d instances) machine(ctx context.Context, providerID string) (*compute.Instance, error) {
	r, err := d.locate(providerID)
	if err != nil {
		return nil, err
	}
	return d.machines.Get(ctx, r, func(ctx context.Context) (*compute.Instance, error) {
		return gcp.Read(ctx, d.api.Instances.Get(d.project, r.Zone, r.Name))
	})
}

func (d instances) List(ctx context.Context, req provider.ListRequest) ([]provider.Instance, error) {
	var found []provider.Instance
	take := func(machine *compute.Instance) {
		if (req.IncludeUnowned || machine.Labels[driverkit.LabelOwner] == req.Owner) &&
			(req.NodeGroup == "" || machine.Labels[driverkit.LabelGroup] == req.NodeGroup) {
			found = append(found, d.observe(machine))
		}
	}
	if req.Name != "" {
		machines, err := d.named(ctx, req.Name)
		if err != nil {
			return nil, err
		}
		for _, machine := range machines {
			take(machine)
		}
	} else {
		var terms []string
		if !req.IncludeUnowned {
			terms = append(terms, fmt.Sprintf("(labels.%s = %q)", driverkit.LabelOwner, req.Owner))
		}
		if gcp.NamePattern.MatchString(req.NodeGroup) {
			terms = append(terms, fmt.Sprintf("(labels.%s = %q)", driverkit.LabelGroup, req.NodeGroup))
		}
		if err := d.scan(ctx, strings.Join(terms, " "), take, listedFields); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(found, func(a, b provider.Instance) int {
		return cmp.Or(strings.Compare(a.Spec.Name, b.Spec.Name), strings.Compare(a.Status.Zone, b.Status.Zone))
	})
	if err := d.noteDeletions(ctx, found); err != nil {
		return nil, err
	}
	return found, nil
}

// named returns the region's instances of one name, in full.
func (d instances) named(ctx context.Context, name string) ([]*compute.Instance, error) {
	if !gcp.NamePattern.MatchString(name) {
		return nil, nil
	}
	return d.namesakes.Get(ctx, name, func(ctx context.Context) (machines []*compute.Instance, err error) {
		err = d.scan(ctx, gcp.Matching("name", name), func(machine *compute.Instance) {
			if machine.Name == name {
				machines = append(machines, machine)
			}
		})
		return machines, err
	})
}

// scan visits the region's instances a page at a time.
func (d instances) scan(ctx context.Context, filter string, visit func(*compute.Instance), fields ...googleapi.Field) error {
	call := d.api.Instances.AggregatedList(d.project)
	if filter != "" {
		call.Filter(filter)
	}
	if fields != nil {
		call.Fields(fields...)
	}
	var blind blindSpots
	empty := true
	err := call.Pages(ctx, func(page *compute.InstanceAggregatedList) error {
		blind.notePage(d.region, page.Unreachables, cmp.Or(page.Warning, &compute.InstanceAggregatedListWarning{}).Code)
		for scope, list := range page.Items {
			if list.Warning != nil {
				blind.note(d.region, scope, list.Warning.Code)
			}
			for _, machine := range list.Instances {
				if gcp.RegionOf(gcp.LastSegment(scope)) == d.region {
					empty = false
					visit(machine)
				}
			}
		}
		return nil
	})
	if err = cmp.Or(gcp.Classify(err), blind.err()); err != nil || !empty {
		return err
	}
	return d.checkRegion(ctx)
}

func (d instances) observe(machine *compute.Instance) provider.Instance {
	zone := gcp.LastSegment(machine.Zone)
	template := d.templateOf(machine)
	// Metadata, like user data, may hold secrets, and lists do not read it.
	extension := extensionOf(machine)
	extension.Metadata = nil
	return provider.Instance{
		Marks: driverkit.MarksOf(machine.Labels),
		Spec:  provider.InstanceSpec{Name: machine.Name, Zone: zone, Template: template, Extensions: extend(extension)},
		Status: provider.InstanceStatus{
			ID:          decimal(machine.Id),
			ProviderID:  d.zonal(zone, ofInstances, machine.Name).ProviderID(),
			State:       gcp.State(machine.Status),
			Zone:        zone,
			Region:      d.region,
			Addresses:   gcp.Addresses(machine),
			MachineType: template.MachineType,
			Labels:      labelsWithout(machine.Labels, isMark),
			Membership:  driverkit.MembershipOf(machine.Labels),
			CreatedAt:   gcp.Time(machine.CreationTimestamp),
		},
	}
}

// noteDeletions tells a deletion from a stop, which only the operation shows.
func (d instances) noteDeletions(ctx context.Context, found []provider.Instance) error {
	deleting := map[string]map[string]bool{}
	for i := range found {
		status := &found[i].Status
		if status.State != provider.StateStopping {
			continue
		}
		if deleting[status.Zone] == nil {
			ops, err := d.unfinished(ctx, status.Zone)
			if err != nil {
				return err
			}
			deleting[status.Zone] = map[string]bool{}
			for _, op := range ops {
				if op.OperationType == "delete" && op.Status != "DONE" {
					deleting[status.Zone][decimal(op.TargetId)] = true
				}
			}
		}
		if deleting[status.Zone][status.ID] {
			status.State = provider.StateDeleting
		}
	}
	return nil
}

func (d instances) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	current := goal.Current
	switch {
	case current == nil && goal.Spec != nil:
		return d.create(ctx, goal)
	case current == nil:
		// The disk and the address go with the machine.
		return provider.Step{}, nil
	case goal.Delete && current.Status.State == provider.StateDeleting:
		return provider.Step{Accepted: true, Waiting: "the instance to be deleted"}, nil
	case goal.Delete:
		// By ID, as in power: a request that arrives late must miss a successor of the same name.
		zone := current.Status.Zone
		summary := "delete " + describe(d.zonal(zone, ofInstances, current.Spec.Name))
		return provider.Step{Writes: [][]provider.Write{{gcp.Write(d.api, summary, d.api.Instances.Delete(d.project, zone, current.Status.ID))}}}, nil
	case goal.Spec != nil:
		return d.update(ctx, goal)
	case goal.Power != "":
		return d.power(ctx, current, goal.Power)
	case goal.Labels != nil:
		return d.label(ctx, current, goal.Labels)
	}
	return settle(current), nil
}

// settle waits while an instance is in motion.
func settle(current *provider.Instance) provider.Step {
	step := provider.Step{Accepted: true}
	switch current.Status.State {
	case provider.StatePending:
		step.Waiting = "the instance to run"
	case provider.StateStopping:
		step.Waiting = "the instance to stop"
	}
	return step
}

func (d instances) power(ctx context.Context, current *provider.Instance, want provider.State) (provider.Step, error) {
	state := current.Status.State
	zone := current.Status.Zone
	id := current.Status.ID
	if state == want || (state != provider.StateRunning && state != provider.StateStopped) {
		step := settle(current)
		step.Accepted = state == want || (state == provider.StatePending) == (want == provider.StateRunning)
		return step, nil
	}
	machine, err := d.machine(ctx, current.Status.ProviderID)
	if err != nil {
		return provider.Step{}, err
	}
	var write provider.Write
	switch what := describe(d.zonal(zone, ofInstances, current.Spec.Name)); {
	case want == provider.StateRunning && machine.Status == "SUSPENDED":
		write = gcp.Write(d.api, "resume "+what, d.api.Instances.Resume(d.project, zone, id))
	case want == provider.StateRunning:
		write = gcp.Write(d.api, "start "+what, d.api.Instances.Start(d.project, zone, id))
	case managerOf(machine) != "":
		return provider.Step{}, provider.Errorf(provider.ErrUnsupported, "managed instance group %q would rebuild a stopped member", managerOf(machine))
	default:
		write = gcp.Write(d.api, "stop "+what, d.api.Instances.Stop(d.project, zone, id))
	}
	return provider.Step{Writes: [][]provider.Write{{write}}}, nil
}

// managerOf returns the name of the managed group that built a machine, if one did.
func managerOf(machine *compute.Instance) string {
	return gcp.Linked(fromMetadata(machine.Metadata)["created-by"]).Name
}

func (d instances) label(ctx context.Context, current *provider.Instance, more map[string]string) (provider.Step, error) {
	done := true
	for key, value := range more {
		if has, ok := current.Status.Labels[key]; !ok || has != value {
			done = false
		}
	}
	if done {
		return provider.Step{}, nil
	}
	machine, err := d.machine(ctx, current.Status.ProviderID)
	if err != nil {
		return provider.Step{}, err
	}
	writes, err := d.setLabels("labels", machine, withAddedLabels(machine.Labels, more))
	return provider.Step{Writes: firstStage(writes)}, err
}

func (d instances) setLabels(field string, machine *compute.Instance, labels map[string]string) ([]provider.Write, error) {
	if maps.Equal(labels, machine.Labels) {
		return nil, nil
	}
	if len(labels) > gcp.MaxLabels {
		return nil, provider.Invalid(field, "the instance would have %d labels with its marks, and may have %d", len(labels), gcp.MaxLabels)
	}
	r := d.zonal(gcp.LastSegment(machine.Zone), ofInstances, machine.Name)
	request := &compute.InstancesSetLabelsRequest{Labels: labels, LabelFingerprint: machine.LabelFingerprint}
	return []provider.Write{gcp.Write(d.api, "label "+describe(r), d.api.Instances.SetLabels(d.project, r.Zone, r.Name, request))}, nil
}
