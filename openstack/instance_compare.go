package openstack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/provider"
)

// comparison finds how a server differs from a spec. It resolves a name only if that is spelt
// otherwise than in the server's notes.
type comparison struct {
	driver *instanceDriver
	server *server
	notes  notes
	// hasNotes says that the server has notes. One that has not was made by someone else.
	hasNotes bool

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
	if t.DiskGB != 0 && t.DiskGB != n.DiskGB && (c.hasNotes || s.Image != "") {
		c.differs(string(provider.FieldDiskGB), strings.TrimPrefix(fmt.Sprint(n.DiskGB), "0"), fmt.Sprint(t.DiskGB))
	}
	// Only notes made at creation have the image's ID, and know that there was no user data.
	if sum := userDataDigest(t.UserData); sum != "" && sum != n.UserData && (n.UserData != "" || n.ImageID != "") {
		c.differs(string(provider.FieldUserData), fmt.Sprint(provider.UserData(n.UserData)), fmt.Sprint(t.UserData))
	}
	if !c.hasNotes {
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
	if len(wanted) > 1 && c.hasNotes && len(wanted) != len(had) {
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
