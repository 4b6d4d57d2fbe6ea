package openstack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"unicode/utf8"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// Next implements [provider.InstanceDriver].
func (d *instanceDriver) Next(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	switch {
	case goal.Delete && goal.Current == nil:
		return d.releaseParts(ctx, goal)
	case goal.Delete:
		return d.delete(ctx, goal.Current)
	case goal.Spec != nil && goal.Current == nil:
		return d.create(ctx, goal)
	case goal.Spec != nil:
		return d.update(ctx, goal)
	case goal.Current == nil:
		return provider.Step{}, provider.ErrNotFound
	case goal.Power != "":
		return d.power(ctx, goal.Current, goal.Power)
	case goal.Labels != nil:
		return d.label(ctx, goal.Current, goal.Labels)
	}
	return d.reconcileParts(ctx, goal.Current)
}

// inMotion is what to wait for while a server is between states, or "".
func inMotion(in *provider.Instance) string {
	return driverkit.WaitStep(in, "", fmt.Sprintf("server %q", in.Spec.Name)).Waiting
}

// power names the write that starts or stops a server.
func (d *instanceDriver) power(ctx context.Context, in *provider.Instance, want provider.State) (provider.Step, error) {
	// Nova refuses to start or stop a server that is so already, or is on its way.
	if state := in.Status.State; state == want || inMotion(in) != "" {
		// Unlike [driverkit.WaitStep], this does not take a pending server to be starting:
		// one that is being resized or rebuilt goes back to SHUTOFF if it was stopped.
		stopping := state == provider.StateStopping && want == provider.StateStopped
		return provider.Step{Waiting: inMotion(in), Accepted: state == want || stopping}, nil
	}

	verb := "stop"
	action := "os-stop"
	if want == provider.StateRunning {
		s, err := d.reread(ctx, in)
		if err != nil {
			return provider.Step{}, err
		}
		verb = "start"
		action = wakeAction(s.Status)
		if action == "" {
			return provider.Step{Waiting: fmt.Sprintf("server %q to start", in.Spec.Name)}, nil
		}
	}
	return provider.Step{
		Waiting: fmt.Sprintf("server %q to %s", in.Spec.Name, verb),
		Writes: driverkit.Together(driverkit.Write(fmt.Sprintf("%s server %q", verb, in.Spec.Name), func(ctx context.Context) error {
			return d.nova.write(ctx, http.MethodPost, route("servers", in.Status.ID, "action"), object{action: nil})
		})),
	}, nil
}

// update brings an existing server to a spec. Its labels, security groups, address pairs and public IP change in place.
func (d *instanceDriver) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	in := goal.Current
	t := goal.Spec.Template
	ext, err := checkInstanceSpec(goal)
	if err != nil {
		return provider.Step{}, err
	}
	s, err := d.reread(ctx, in)
	if err != nil {
		return provider.Step{}, err
	}
	c := comparison{driver: d, server: s}
	c.notes, c.hasNotes = parseNotes(s.Metadata)
	if err := c.fixedFields(ctx, goal.Spec, ext); err != nil {
		return provider.Step{}, err
	}
	if len(c.changes) > 0 {
		return provider.Step{Changes: c.changes, Replaces: true}, nil
	}

	want := c.wantedNotes(t, ext)
	if want.PublicIP && !c.notes.PublicIP {
		c.differs(string(provider.FieldPublicIP), "", "true")
		if err := c.checkFloatingIP(ctx, want.FloatingNetwork); err != nil {
			return provider.Step{}, err
		}
	}
	writes, again, err := c.portChanges(ctx, ext, &want)
	if err != nil {
		return provider.Step{}, err
	}
	metadata, err := metadataFor(t.Labels, want)
	if err != nil {
		return provider.Step{}, err
	}
	for _, key := range c.labels(t.Labels) {
		writes = append(writes, driverkit.Write(fmt.Sprintf("remove label %q from server %q", key, s.Name), func(ctx context.Context) error {
			return d.nova.remove(ctx, route("servers", s.ID, "metadata", key))
		}))
	}
	intent := c.intent(t, ext)
	afterIntent := map[string]string{}
	maps.Copy(afterIntent, s.Metadata)
	maps.Copy(afterIntent, intent)
	missing := driverkit.Missing(afterIntent, metadata)

	// The notes go after the removals, since they say which labels may be removed. The mark goes last.
	stages := driverkit.InOrder(d.setMetadata(in, intent), writes)
	if !again {
		stages = append(stages, driverkit.InOrder(d.setMetadata(in, missing), d.adopt(s, goal.Marks))...)
	}
	switch {
	case c.undecided || (len(stages) > 0 && inMotion(in) != ""):
		// Nova refuses metadata and tags meanwhile.
		return provider.Step{Changes: c.changes, Waiting: cmp.Or(inMotion(in), fmt.Sprintf("the ports of server %q", s.Name))}, nil
	case len(stages) > 0:
		return provider.Step{Changes: c.changes, Writes: stages}, nil
	}
	return d.reconcileParts(ctx, in)
}

// portChanges names the writes that change the server's ports in place. A write holds for one revision
// of a port, so if both the groups and the pairs change, again says that the pairs need another read.
func (c *comparison) portChanges(ctx context.Context, ext InstanceExtension, want *notes) (writes []provider.Write, again bool, err error) {
	groups, err := c.securityGroups(ctx, ext.SecurityGroups, want)
	if err != nil {
		return nil, false, err
	}
	pairs, err := c.addressPairs(ext.Ports, want)
	if len(groups) > 0 {
		return groups, len(pairs) > 0, err
	}
	return pairs, false, err
}

func (d *instanceDriver) setMetadata(in *provider.Instance, items map[string]string) []provider.Write {
	if len(items) == 0 {
		return nil
	}
	return []provider.Write{driverkit.Write(fmt.Sprintf("label server %q", in.Spec.Name), func(ctx context.Context) error {
		return d.nova.write(ctx, http.MethodPost, route("servers", in.Status.ID, "metadata"), object{"metadata": items})
	})}
}

func (d *instanceDriver) adopt(s *server, marks provider.Marks) []provider.Write {
	if s.Tags.marks().Owner != "" {
		return nil
	}
	return []provider.Write{driverkit.Write(fmt.Sprintf("adopt server %q", s.Name), func(ctx context.Context) error {
		return d.nova.write(ctx, http.MethodPut, route("servers", s.ID, "tags"), object{"tags": s.Tags.marked(marks)})
	})}
}

// maxPortTags is the limit in recent releases of Neutron.
const maxPortTags = 50

// label adds metadata to anyone's server, and tags of the form key=value to its ports.
func (d *instanceDriver) label(ctx context.Context, in *provider.Instance, labels map[string]string) (provider.Step, error) {
	for key, value := range labels {
		if utf8.RuneCountInString(key+"="+value) > maxText {
			return provider.Step{}, provider.Invalid("labels", "key and value of %q are together longer than the %d characters of a port's tag", key, maxText)
		}
	}
	if waiting := inMotion(in); waiting != "" {
		return provider.Step{Waiting: waiting}, nil
	}
	ports, err := d.portsOf(ctx, in.Status.ID)
	if err != nil {
		return provider.Step{}, err
	}
	writes := d.setMetadata(in, driverkit.Missing(in.Status.Labels, labels))
	for _, p := range ports {
		wanted := p.Tags
		for key, value := range labels {
			wanted = append(wanted.with(key+"="), key+"="+value)
		}
		if len(wanted) > maxPortTags && !sameSet(wanted, p.Tags) {
			return provider.Step{}, provider.Invalid("labels", "port %s would have %d tags, and Neutron allows %d", p.ID, len(wanted), maxPortTags)
		}
		if !sameSet(wanted, p.Tags) {
			writes = append(writes, driverkit.Write("label port "+p.ID, func(ctx context.Context) error {
				return d.neutron.write(ctx, http.MethodPut, route("ports", p.ID, "tags"), object{"tags": wanted})
			}))
		}
	}
	return provider.Step{Writes: driverkit.InOrder(writes)}, nil
}
