package openstack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// comparison finds how a server differs from a spec. To save requests, it resolves a
// name only if the spec and the server's notes spell it differently.
type comparison struct {
	driver *instanceDriver
	server *server
	notes  notes
	// hasNotes is false for a server that someone else created.
	hasNotes bool

	changes []provider.FieldChange
	// primary is the name of the spec's first network, if that was resolved.
	primary string
	// ports holds the port of each interface, if the spec has settings for any.
	ports []port
	// adding is what the ports are to gain and the notes do not mention yet.
	adding additions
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
	t := spec.Template
	if err := c.flavor(ctx, t.MachineType); err != nil {
		return err
	}
	if err := c.image(ctx, t.Image); err != nil {
		return err
	}
	c.bootSettings(spec, ext)

	// Only the notes hold these, so they cannot be compared on a server that has none.
	if c.hasNotes {
		c.text(string(provider.FieldDiskType), c.notes.DiskType, t.DiskType)
		c.disks(t)
		if err := c.serverGroup(ctx, policyOf(t)); err != nil {
			return err
		}
		if err := c.floatingNetwork(ctx, ext.FloatingNetwork); err != nil {
			return err
		}
	}
	if err := c.interfaces(ctx, t); err != nil {
		return err
	}
	return c.portSettings(ctx, t, ext.Ports)
}

func (c *comparison) disks(t provider.Template) {
	have := provider.Template{Disks: c.notes.Disks}
	want := provider.Template{Disks: driverkit.Overlay(have, t).Disks}
	c.changes = append(c.changes, provider.Diff(provider.InstanceSpec{Template: have}, provider.InstanceSpec{Template: want})...)
}

// primaryNetworkID returns the ID of the network on which the server has its first address, or "".
func (c *comparison) primaryNetworkID(ctx context.Context) (string, error) {
	ports, err := c.driver.portsOf(ctx, c.server.ID)
	primary, _ := primaryIPv4(addressRules{}.apply(c.server.Addresses, c.notes.Primary), ports)
	return primary.NetworkID, err
}

// checkFloatingIP makes sure that the server can be given a floating IP from that network.
func (c *comparison) checkFloatingIP(ctx context.Context, ref string) error {
	from, err := c.primaryNetworkID(ctx)
	if err != nil {
		return err
	}
	return c.driver.resolver.checkFloatingIP(ctx, provider.FieldPublicIP, ref, from)
}

func (c *comparison) flavor(ctx context.Context, want string) error {
	have := c.server.Flavor.Name
	sameID := want == c.notes.FlavorID && have == c.notes.Flavor
	if want == have || sameID {
		return nil
	}
	flavor, err := c.driver.resolver.flavor(ctx, want)
	if err != nil {
		return err
	}
	c.text("template.machineType", have, flavor.Name)
	return nil
}

func (c *comparison) image(ctx context.Context, want string) error {
	haveID := cmp.Or(string(c.server.Image), c.notes.ImageID)
	if want == "" || want == c.notes.Image || want == haveID {
		return nil
	}
	image, err := c.driver.resolver.image(ctx, want)
	if err != nil {
		return err
	}
	if have := cmp.Or(c.notes.Image, haveID); have != "" && image.ID != haveID {
		c.differs(string(provider.FieldImage), have, want)
	}
	return nil
}

// bootSettings compares the fixed fields that have no name to resolve.
func (c *comparison) bootSettings(spec *provider.InstanceSpec, ext InstanceExtension) {
	s := c.server
	n := c.notes
	t := spec.Template
	if s.Zone != "" { // It has none until it is scheduled.
		c.text(string(provider.FieldZone), s.Zone, spec.Zone)
	}
	c.text(fieldKeyPair, s.KeyName, ext.KeyPair)
	if ext.ConfigDrive && !s.hasConfigDrive() && s.state() != provider.StatePending {
		c.differs(fieldConfigDrive, "", "true")
	}

	// A server that shows an image has no boot volume.
	diskKnown := c.hasNotes || s.Image != ""
	if diskKnown && t.DiskGB != 0 && t.DiskGB != n.DiskGB {
		c.differs(string(provider.FieldDiskGB), strings.TrimPrefix(fmt.Sprint(n.DiskGB), "0"), fmt.Sprint(t.DiskGB))
	}

	// Only notes made at creation have the image's ID, and know that there was no user data.
	userDataKnown := n.UserData != "" || n.ImageID != ""
	if sum := userDataDigest(t.UserData); userDataKnown && sum != "" && sum != n.UserData {
		c.differs(string(provider.FieldUserData), fmt.Sprint(provider.UserData(n.UserData)), fmt.Sprint(t.UserData))
	}
}

func (c *comparison) serverGroup(ctx context.Context, want string) error {
	have := c.notes.Policy
	if want == "" || want == have {
		return nil
	}
	group, err := c.driver.resolver.serverGroup(ctx, want)
	if err != nil {
		return err
	}
	// If the old name no longer resolves, its ID is empty and so differs.
	old, _ := c.driver.resolver.serverGroup(ctx, cmp.Or(have, want))
	if have == "" || old.ID != group.ID {
		c.differs("template.placement.policy", have, want)
	}
	return nil
}

func (c *comparison) floatingNetwork(ctx context.Context, want string) error {
	have := c.notes.FloatingNetwork
	if !c.notes.PublicIP || want == "" || want == have {
		return nil
	}
	from, err := c.primaryNetworkID(ctx)
	if err != nil {
		return err
	}
	network, err := c.driver.resolver.floatingNetwork(ctx, want, from)
	if err != nil {
		return err
	}
	if old, err := c.driver.resolver.floatingNetwork(ctx, have, from); err == nil && old.ID != network.ID {
		c.differs(fieldFloatingNetwork, have, want)
	}
	return nil
}

// labels compares the labels, and returns the keys to remove: those that an earlier spec set and this one lacks.
func (c *comparison) labels(want map[string]string) (unwanted []string) {
	const prefix = string(provider.FieldLabels) + "."
	have := c.server.Metadata
	for _, key := range c.notes.Labels {
		_, wanted := want[key]
		if value, present := have[key]; present && !wanted {
			c.differs(prefix+key, cmp.Or(value, `""`), "")
			unwanted = append(unwanted, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(driverkit.Missing(have, want))) {
		c.differs(prefix+key, have[key], cmp.Or(want[key], `""`))
	}
	return unwanted
}

// wantedNotes returns the notes that the server should have after an update in place.
func (c *comparison) wantedNotes(t provider.Template, ext InstanceExtension) notes {
	want := c.notes
	if !c.hasNotes {
		// On adoption, the spec is believed about whatever Nova cannot show.
		want = notes{
			Image: t.Image, Networks: networksOf(t), Primary: c.primary, Policy: policyOf(t),
			DiskGB: t.DiskGB, DiskType: t.DiskType, Disks: t.Disks,
		}
	}
	if want.ImageID == "" {
		want.UserData = cmp.Or(want.UserData, userDataDigest(t.UserData))
	}
	want.Labels = slices.Sorted(maps.Keys(t.Labels))
	want.PublicIP = want.PublicIP || t.PublicIP
	want.FloatingNetwork = cmp.Or(ext.FloatingNetwork, want.FloatingNetwork)
	return want
}

// intent returns the items of metadata to set before the ports change, if any.
func (c *comparison) intent(t provider.Template, ext InstanceExtension) map[string]string {
	if c.adding.empty() {
		return nil
	}
	n := c.notes
	if !c.hasNotes {
		n = c.wantedNotes(t, ext)
	}
	n.Adding = n.Adding.plus(c.adding)
	return driverkit.Missing(c.server.Metadata, n.metadata())
}

// interfaces compares the networks. It reads the server's ports only where the spec and the notes disagree.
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
		if len(ports) < len(wanted) && c.server.Status == "BUILD" {
			c.undecided = true
			continue
		}
		c.attachment(i, have, want, a, ports)
	}
	return nil
}

// attachment compares interface i with the server's ports. resolved is what want names.
func (c *comparison) attachment(i int, have, want provider.NetworkAttachment, resolved attachment, ports []port) {
	network := resolved.network
	onNetwork := slices.DeleteFunc(slices.Clone(ports), func(p port) bool { return p.NetworkID != network.ID })
	onSubnet := slices.ContainsFunc(onNetwork, func(p port) bool { return p.on(resolved.subnet.ID) })
	otherPrimary := i == 0 && cmp.Or(c.notes.Primary, network.Name) != network.Name
	switch {
	case len(onNetwork) == 0 || otherPrimary:
		c.differs(interfaceField(i)+"network", have.Network, cmp.Or(want.Network, network.Name))
	case resolved.subnet.ID != "" && !onSubnet:
		c.differs(interfaceField(i)+"subnet", have.Subnet, want.Subnet)
	}
}
