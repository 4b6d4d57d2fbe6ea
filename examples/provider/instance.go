package toy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

const scheme = providerName + "://"

// The tags that hold a server's marks. The client keeps users' labels from beginning with "muster".
const (
	tagOwner    = "muster-owner"
	tagSet      = "muster-set"
	tagGroup    = "muster-group"
	tagTemplate = "muster-template"
	// tagSpecLabel+key says that a label came from the spec, and not from Label.
	tagSpecLabel = "muster-label-"
)

var states = map[string]provider.State{
	"building": provider.StatePending,
	"on":       provider.StateRunning,
	"off":      provider.StateStopped,
	"no-room":  provider.StateFailed,
}

type instances struct{ *Provider }

func (instances) CanonicalID(providerID string) (string, error) {
	if id, ok := strings.CutPrefix(providerID, scheme); !ok || id == "" || strings.Contains(id, "/") {
		return "", provider.Invalid("providerID", "%q is not like %sID", providerID, scheme)
	}
	return providerID, nil
}

func (d instances) Get(ctx context.Context, r provider.GetRequest) (*provider.Instance, error) {
	found, err := d.find(ctx, func(s server) bool { return scheme+s.id == r.ProviderID })
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, classify(errNoSuch)
	}
	return &found[0], nil
}

func (d instances) List(ctx context.Context, r provider.ListRequest) ([]provider.Instance, error) {
	return d.find(ctx, func(s server) bool {
		owned := r.IncludeUnowned || s.tags[tagOwner] == r.Owner
		named := r.Name == "" || s.name == r.Name
		inGroup := r.NodeGroup == "" || s.tags[tagGroup] == r.NodeGroup
		return owned && named && inGroup
	})
}

func (d instances) find(ctx context.Context, match func(server) bool) ([]provider.Instance, error) {
	var servers []server
	err := d.send(ctx, "GET", "servers", func(c *Cloud) error {
		servers = c.listServers(match)
		return nil
	})
	if err != nil {
		return nil, err
	}
	found := make([]provider.Instance, len(servers))
	for i, s := range servers {
		found[i] = observe(s)
	}
	return found, nil
}

// observe reads a server into the portable type.
func observe(s server) provider.Instance {
	all := map[string]string{}
	fromSpec := map[string]string{}
	for key, value := range s.tags {
		if !strings.HasPrefix(key, "muster") {
			all[key] = value
		}
		if s.tags[tagSpecLabel+key] != "" {
			fromSpec[key] = value
		}
	}
	instance := provider.Instance{
		Marks: provider.Marks{Owner: s.tags[tagOwner], Set: s.tags[tagSet]},
		Spec:  provider.InstanceSpec{Name: s.name, Zone: s.zone, Template: provider.Template{MachineType: s.size, Labels: fromSpec}},
		Status: provider.InstanceStatus{
			ID: s.id, ProviderID: scheme + s.id, State: states[s.status], CreatedAt: s.created,
			Zone: s.zone, MachineType: s.size, Labels: all,
			Addresses:  []provider.Address{{Type: provider.AddressInternal, IP: s.ip}},
			Membership: provider.Membership{NodeGroup: s.tags[tagGroup], TemplateHash: s.tags[tagTemplate]},
		},
	}
	if s.status == "no-room" {
		instance.Status.Error = provider.Errorf(provider.ErrOutOfCapacity, "zone %s has no room for a %s server", s.zone, s.size)
		instance.Status.NeverRan = true
	}
	return instance
}

// Next only names writes. The client makes them, reads again, and asks again.
func (d instances) Next(_ context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	current := goal.Current
	if err := check(goal.Spec); err != nil {
		return provider.Step{}, err
	}
	switch {
	case current == nil && goal.Spec != nil:
		return d.create(goal), nil
	case current == nil:
		return provider.Step{}, nil // A server leaves no parts behind.
	case goal.Delete:
		return d.write("DELETE", "delete", goal.Name, func(c *Cloud) error {
			c.deleteServer(current.Status.ID)
			return nil
		}), nil
	case goal.Spec != nil:
		if step := d.change(goal); step.Replaces || len(step.Writes) > 0 {
			return step, nil
		}
	}
	for key, value := range goal.Labels {
		if got, ok := current.Status.Labels[key]; !ok || got != value {
			return d.update("label", current, func(s *server) { maps.Copy(s.tags, goal.Labels) }), nil
		}
	}
	return d.power(goal), nil
}

// power waits for a server that is being built, and then starts or stops it if the goal asks for that.
func (d instances) power(goal provider.InstanceGoal) provider.Step {
	switch state := goal.Current.Status.State; {
	case state == provider.StatePending:
		return provider.Step{Accepted: goal.Power == "", Waiting: "the server to start"}
	case goal.Power == provider.StateRunning && state != goal.Power:
		return d.update("start", goal.Current, func(s *server) { s.status = "on" })
	case goal.Power == provider.StateStopped && state != goal.Power:
		return d.update("stop", goal.Current, func(s *server) { s.status = "off" })
	}
	return provider.Step{}
}

// check refuses what the client cannot know to be wrong.
func check(spec *provider.InstanceSpec) error {
	switch {
	case spec == nil:
		return nil
	case cpus[spec.Template.MachineType] == 0:
		return provider.Invalid("template.machineType", "there is no size %q", spec.Template.MachineType)
	case spec.Zone != "" && !slices.Contains(zones, spec.Zone):
		return provider.Invalid("zone", "there is no zone %q", spec.Zone)
	}
	return spec.Extensions.Decode(&extension{})
}

// extension would hold the cloud's own settings. Decoding into it refuses them all.
type extension struct{}

func (extension) ProviderName() string { return providerName }

// create sends the marks with the server, so that a lost reply loses nothing.
func (d instances) create(goal provider.InstanceGoal) provider.Step {
	spec := goal.Spec
	return d.write("POST", "create", goal.Name, func(c *Cloud) error {
		s := server{
			name: goal.Name, zone: cmp.Or(spec.Zone, zones[0]), size: spec.Template.MachineType,
			userData: string(spec.Template.UserData), tags: map[string]string{},
		}
		mark(&s, goal)
		setLabels(&s, nil, spec.Template.Labels)
		id, err := c.createServer(s)
		if err == nil {
			goal.ReportCreated(scheme + id)
		}
		return err
	})
}

// change compares a server with its spec. Only labels can change in place.
func (d instances) change(goal provider.InstanceGoal) provider.Step {
	have := goal.Current.Spec
	want := *goal.Spec
	want.Zone = cmp.Or(want.Zone, have.Zone) // An unset field is not drift.
	want.Template.UserData = ""              // The cloud does not give it back.
	changes := provider.Diff(have, want)
	if want.Zone != have.Zone || want.Template.MachineType != have.Template.MachineType {
		return provider.Step{Changes: changes, Replaces: true}
	}
	adopt := goal.Current.Owner == ""
	if len(changes) == 0 && !adopt {
		return provider.Step{}
	}
	step := d.update("tag", goal.Current, func(s *server) {
		if adopt {
			mark(s, goal)
		}
		setLabels(s, have.Template.Labels, want.Template.Labels)
	})
	step.Changes = changes
	return step
}

func mark(s *server, goal provider.InstanceGoal) {
	s.tags[tagOwner] = goal.Owner
	s.tags[tagSet] = goal.Set
	s.tags[tagGroup] = goal.Membership.NodeGroup
	s.tags[tagTemplate] = goal.Membership.TemplateHash
}

func setLabels(s *server, from, to map[string]string) {
	for key := range from {
		delete(s.tags, key)
		delete(s.tags, tagSpecLabel+key)
	}
	for key, value := range to {
		s.tags[key] = value
		s.tags[tagSpecLabel+key] = "true"
	}
}

func (d instances) update(verb string, current *provider.Instance, edit func(*server)) provider.Step {
	return d.write("PATCH", verb, current.Spec.Name, func(c *Cloud) error { return c.updateServer(current.Status.ID, edit) })
}

// write returns a step of one request.
func (d instances) write(method, verb, name string, call func(*Cloud) error) provider.Step {
	return provider.Step{Writes: [][]provider.Write{{{
		Summary: fmt.Sprintf("%s server %q", verb, name),
		Commits: true,
		Do: func(ctx context.Context) (provider.Operation, error) {
			return nil, d.send(ctx, method, "servers/"+name, call)
		},
	}}}}
}
