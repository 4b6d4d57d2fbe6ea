package openstack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/muster/muster/provider"
)

// update brings an existing server to a spec. Its labels, security groups and public IP change in place.
func (d *instanceDriver) update(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	in := goal.Current
	t := goal.Spec.Template
	ext, err := checkInstanceSpec(goal.Spec)
	if err != nil {
		return provider.Step{}, err
	}
	s, err := d.reread(ctx, in)
	if err != nil {
		return provider.Step{}, err
	}
	c := comparison{driver: d, server: s}
	c.notes, c.noted = parseNotes(s.Metadata)
	if err := c.fixedFields(ctx, goal.Spec, ext); err != nil {
		return provider.Step{}, err
	}
	if len(c.changes) > 0 {
		return provider.Step{Changes: c.changes, Replaces: true}, nil
	}

	want := c.notes
	if !c.noted {
		// What cannot be read back is taken on trust, once.
		want = notes{
			Image: t.Image, Networks: networksOf(t), Primary: c.primary, Policy: policyOf(t),
			DiskGB: t.DiskGB, DiskType: t.DiskType,
		}
	}
	if want.ImageID == "" {
		want.UserData = cmp.Or(want.UserData, userDataDigest(t.UserData))
	}
	want.Labels = slices.Sorted(maps.Keys(t.Labels))
	want.PublicIP = want.PublicIP || t.PublicIP
	want.FloatingNetwork = cmp.Or(ext.FloatingNetwork, want.FloatingNetwork)
	if want.PublicIP && !c.notes.PublicIP {
		c.differs(string(provider.FieldPublicIP), "", "true")
		if err := d.resolver.checkFloatingIP(ctx, provider.FieldPublicIP, want.FloatingNetwork); err != nil {
			return provider.Step{}, err
		}
	}
	writes, err := c.securityGroups(ctx, ext.SecurityGroups, &want)
	if err != nil {
		return provider.Step{}, err
	}
	metadata, err := metadataFor(t.Labels, want)
	if err != nil {
		return provider.Step{}, err
	}
	for _, key := range c.notes.Labels {
		_, wanted := t.Labels[key]
		if value, present := s.Metadata[key]; present && !wanted {
			c.differs(string(provider.FieldLabels)+"."+key, cmp.Or(value, `""`), "")
			writes = append(writes, writeOf(fmt.Sprintf("remove label %q from server %q", key, s.Name), func(ctx context.Context) error {
				return d.nova.remove(ctx, route("servers", s.ID, "metadata", key))
			}))
		}
	}
	missing := missingFrom(s.Metadata, metadata)
	for _, key := range slices.Sorted(maps.Keys(missingFrom(s.Metadata, t.Labels))) {
		c.differs(string(provider.FieldLabels)+"."+key, s.Metadata[key], cmp.Or(t.Labels[key], `""`))
	}
	// The notes go after the removals, since they say which labels may be removed. The mark goes last.
	stages := inOrder(writes, d.setMetadata(in, missing), d.adopt(s, goal.Marks))
	switch {
	case c.undecided || (len(stages) > 0 && inMotion(in) != ""):
		// Nova refuses metadata and tags meanwhile.
		return provider.Step{Changes: c.changes, Waiting: cmp.Or(inMotion(in), fmt.Sprintf("the ports of server %q", s.Name))}, nil
	case len(stages) > 0:
		return provider.Step{Changes: c.changes, Writes: stages}, nil
	}
	return d.finish(ctx, in)
}

func (d *instanceDriver) setMetadata(in *provider.Instance, items map[string]string) []provider.Write {
	if len(items) == 0 {
		return nil
	}
	return []provider.Write{writeOf(fmt.Sprintf("label server %q", in.Spec.Name), func(ctx context.Context) error {
		return d.nova.write(ctx, http.MethodPost, route("servers", in.Status.ID, "metadata"), object{"metadata": items})
	})}
}

func (d *instanceDriver) adopt(s *server, marks provider.Marks) []provider.Write {
	if s.Tags.marks().Owner != "" {
		return nil
	}
	return []provider.Write{writeOf(fmt.Sprintf("adopt server %q", s.Name), func(ctx context.Context) error {
		return d.nova.write(ctx, http.MethodPut, route("servers", s.ID, "tags"), object{"tags": s.Tags.marked(marks)})
	})}
}

// comparison finds how a server differs from a spec. It resolves a name only if that is spelt
// otherwise than in the server's notes.
type comparison struct {
	driver *instanceDriver
	server *server
	notes  notes
	// noted says that the server has notes. One that has not was made by someone else.
	noted bool

	changes []provider.FieldChange
	// primary is the name of the spec's first network, if that was resolved.
	primary string
	// undecided says that the answer depends on ports which Nova has yet to make.
	undecided bool
}

func (c *comparison) differs(field, from, to string) {
	c.changes = append(c.changes, provider.FieldChange{Field: field, From: from, To: to})
}

func (c *comparison) text(field, have, want string) {
	if want != "" && want != have {
		c.differs(field, have, want)
	}
}

// fixedFields compares what only a new server can change.
func (c *comparison) fixedFields(ctx context.Context, spec *provider.InstanceSpec, ext InstanceExtension) error {
	s := c.server
	n := c.notes
	t := spec.Template
	r := c.driver.resolver
	if t.MachineType != s.Flavor.Name && (t.MachineType != n.FlavorID || s.Flavor.Name != n.Flavor) {
		flavor, err := r.flavor(ctx, t.MachineType)
		if err != nil {
			return err
		}
		c.text("template.machineType", s.Flavor.Name, flavor.Name)
	}
	if have := cmp.Or(string(s.Image), n.ImageID); t.Image != "" && t.Image != n.Image && t.Image != have {
		image, err := r.image(ctx, t.Image)
		if err != nil {
			return err
		}
		if image.ID != have && cmp.Or(n.Image, have) != "" {
			c.differs(string(provider.FieldImage), cmp.Or(n.Image, have), t.Image)
		}
	}
	if s.Zone != "" { // It has none until it is scheduled.
		c.text(string(provider.FieldZone), s.Zone, spec.Zone)
	}
	c.text(fieldKeyPair, s.KeyName, ext.KeyPair)
	if ext.ConfigDrive && !s.hasConfigDrive() && s.state() != provider.StatePending {
		c.differs(fieldConfigDrive, "", "true")
	}
	if t.DiskGB != 0 && t.DiskGB != n.DiskGB && (c.noted || s.Image != "") {
		c.differs(string(provider.FieldDiskGB), strings.TrimPrefix(fmt.Sprint(n.DiskGB), "0"), fmt.Sprint(t.DiskGB))
	}
	// Only notes made at creation have the image's ID, and know that there was no user data.
	if sum := userDataDigest(t.UserData); sum != "" && sum != n.UserData && (n.UserData != "" || n.ImageID != "") {
		c.differs(string(provider.FieldUserData), fmt.Sprint(provider.UserData(n.UserData)), fmt.Sprint(t.UserData))
	}
	if !c.noted {
		return c.interfaces(ctx, t)
	}
	c.text(string(provider.FieldDiskType), n.DiskType, t.DiskType)
	if want := policyOf(t); want != "" && want != n.Policy {
		group, err := r.serverGroup(ctx, want)
		if err != nil {
			return err
		}
		if old, _ := r.serverGroup(ctx, cmp.Or(n.Policy, want)); n.Policy == "" || old.ID != group.ID {
			c.differs("template.placement.policy", n.Policy, want)
		}
	}
	if n.PublicIP && ext.FloatingNetwork != "" && ext.FloatingNetwork != n.FloatingNetwork {
		network, err := r.floatingNetwork(ctx, ext.FloatingNetwork)
		if err != nil {
			return err
		}
		if old, err := r.floatingNetwork(ctx, n.FloatingNetwork); err == nil && old.ID != network.ID {
			c.differs(fieldFloatingNetwork, n.FloatingNetwork, ext.FloatingNetwork)
		}
	}
	return c.interfaces(ctx, t)
}

// interfaces compares the networks, by the server's ports where the notes do not settle it.
func (c *comparison) interfaces(ctx context.Context, t provider.Template) error {
	wanted := networksOf(t)
	had := c.notes.Networks
	if len(wanted) > 1 && c.noted && len(wanted) != len(had) {
		c.differs(string(provider.FieldAdditionalNetworks), fmt.Sprint(max(len(had)-1, 0)), fmt.Sprint(len(wanted)-1))
		return nil
	}
	for i, want := range wanted {
		var have provider.NetworkAttachment
		if i < len(had) {
			have = had[i]
		}
		if cmp.Or(want.Network, have.Network) == have.Network && cmp.Or(want.Subnet, have.Subnet) == have.Subnet {
			continue
		}
		a, err := c.driver.resolver.attachment(ctx, interfaceField(i), want)
		if err != nil {
			return err
		}
		ports, err := c.driver.portsOf(ctx, c.server.ID)
		if err != nil {
			return err
		}
		if i == 0 {
			c.primary = a.network.Name
		}
		onNetwork := slices.DeleteFunc(slices.Clone(ports), func(p port) bool { return p.NetworkID != a.network.ID })
		switch {
		case len(ports) < len(wanted) && c.server.Status == "BUILD":
			c.undecided = true
		case len(onNetwork) == 0 || (i == 0 && cmp.Or(c.notes.Primary, a.network.Name) != a.network.Name):
			c.differs(interfaceField(i)+"network", have.Network, cmp.Or(want.Network, a.network.Name))
		case a.subnet.ID != "" && !slices.ContainsFunc(onNetwork, func(p port) bool { return p.on(a.subnet.ID) }):
			c.differs(interfaceField(i)+"subnet", have.Subnet, want.Subnet)
		}
	}
	return nil
}

// securityGroups names the writes that give the server's ports those groups, and notes them in want.
func (c *comparison) securityGroups(ctx context.Context, refs []string, want *notes) ([]provider.Write, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	if !sameSet(refs, c.notes.SecurityGroups) {
		want.SecurityGroups = refs
		c.differs(fieldSecurityGroups, strings.Join(c.notes.SecurityGroups, ","), strings.Join(refs, ","))
	}
	var shown []string
	for _, group := range c.server.SecurityGroups {
		shown = append(shown, group.Name)
	}
	if sameSet(shown, refs) {
		return nil, nil
	}
	ids, _, err := c.driver.resolver.securityGroups(ctx, refs)
	if err != nil {
		return nil, err
	}
	ports, err := c.driver.portsOf(ctx, c.server.ID)
	var writes []provider.Write
	for _, p := range ports {
		if !sameSet(p.SecurityGroups, ids) && (p.Secured == nil || *p.Secured) {
			writes = append(writes, writeOf("set the security groups of port "+p.ID, func(ctx context.Context) error {
				return c.driver.neutron.write(ctx, http.MethodPut, route("ports", p.ID), object{"port": object{"security_groups": ids}})
			}))
		}
	}
	return writes, err
}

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
	writes := d.setMetadata(in, missingFrom(in.Status.Labels, labels))
	for _, p := range ports {
		wanted := p.Tags
		for key, value := range labels {
			wanted = append(wanted.with(key+"="), key+"="+value)
		}
		if !sameSet(wanted, p.Tags) {
			writes = append(writes, writeOf("label port "+p.ID, func(ctx context.Context) error {
				return d.neutron.write(ctx, http.MethodPut, route("ports", p.ID, "tags"), object{"tags": wanted})
			}))
		}
	}
	return provider.Step{Writes: inOrder(writes)}, nil
}
