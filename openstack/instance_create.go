package openstack

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// resolvedSpec is an instance's spec with its names resolved.
type resolvedSpec struct {
	*provider.InstanceSpec
	InstanceExtension
	flavor, image, serverGroup entity
	securityGroupIDs           []string
	// interfaces has the primary first.
	interfaces []attachment
}

// checkInstanceSpec refuses what needs no request to be refused, and returns the extension.
func checkInstanceSpec(spec *provider.InstanceSpec) (ext InstanceExtension, err error) {
	if err := spec.Extensions.Decode(&ext); err != nil {
		return ext, err
	}
	t := spec.Template
	switch {
	case t.Placement != nil && t.Placement.Compact:
		err = provider.Unsupported("template.placement.compact", "name a server group with the policy affinity in template.placement.policy")
	case t.Placement != nil && t.Placement.TPUTopology != "":
		err = provider.Unsupported("template.placement.tpuTopology", "OpenStack has no TPUs")
	case slices.Contains(ext.SecurityGroups, ""):
		err = provider.Invalid(fieldSecurityGroups, "holds an empty name")
	}
	return ext, err
}

func policyOf(t provider.Template) string {
	if t.Placement == nil {
		return ""
	}
	return t.Placement.Policy
}

// networksOf returns the template's interfaces, the primary first.
func networksOf(t provider.Template) []provider.NetworkAttachment {
	return append([]provider.NetworkAttachment{{Network: t.Network, Subnet: t.Subnet}}, t.AdditionalNetworks...)
}

// interfaceField is the path of the object that names an interface's network, with its dot.
func interfaceField(i int) string {
	if i == 0 {
		return "template."
	}
	return fmt.Sprintf("%s[%d].", provider.FieldAdditionalNetworks, i-1)
}

// resolveSpec checks a spec, and looks up everything that it names.
func (r *resolver) resolveSpec(ctx context.Context, spec *provider.InstanceSpec) (b resolvedSpec, err error) {
	t := spec.Template
	b.InstanceSpec = spec
	if b.InstanceExtension, err = checkInstanceSpec(spec); err != nil {
		return b, err
	}
	if t.DiskType != "" && t.DiskGB == 0 {
		return b, provider.Invalid(string(provider.FieldDiskType), "needs template.diskGB, which makes the server boot from a volume")
	}
	if b.flavor, err = r.flavor(ctx, t.MachineType); err != nil {
		return b, err
	}
	if b.image, err = r.image(ctx, t.Image); err != nil {
		return b, err
	}
	for i, ref := range networksOf(t) {
		a, err := r.attachment(ctx, interfaceField(i), ref)
		if err != nil {
			return b, err
		}
		b.interfaces = append(b.interfaces, a)
	}
	if b.securityGroupIDs, err = r.securityGroups(ctx, b.SecurityGroups); err != nil {
		return b, err
	}
	err = r.resolveOptions(ctx, &b)
	return b, err
}

// resolveOptions checks the zone, key pair, server group and public IP, where the spec has them.
func (r *resolver) resolveOptions(ctx context.Context, b *resolvedSpec) (err error) {
	if b.Zone != "" {
		if err := r.checkZone(ctx, b.Zone); err != nil {
			return err
		}
	}
	if b.KeyPair != "" {
		if err := r.checkKeyPair(ctx, b.KeyPair); err != nil {
			return err
		}
	}
	if policy := policyOf(b.Template); policy != "" {
		if b.serverGroup, err = r.serverGroup(ctx, policy); err != nil {
			return err
		}
	}
	if b.Template.PublicIP {
		return r.checkFloatingIP(ctx, provider.FieldPublicIP, b.FloatingNetwork)
	}
	return nil
}

// needsPort reports that Nova cannot make this interface: it takes a network, but no subnet.
func (a attachment) needsPort() bool {
	return a.subnet.ID != "" && !slices.Equal(a.network.Subnets, []string{a.subnet.ID})
}

// request returns the body that creates the server. ports holds the ID of each interface that needs a port.
func (b *resolvedSpec) request(goal provider.InstanceGoal, metadata map[string]string, ports []string) object {
	t := b.Template
	networks := make([]object, len(b.interfaces))
	for i, a := range b.interfaces {
		networks[i] = object{"uuid": a.network.ID}
		if ports[i] != "" {
			networks[i] = object{"port": ports[i]}
		}
	}
	s := object{
		"name": b.Name, "flavorRef": b.flavor.ID, "networks": networks, "metadata": metadata,
		"tags": tags{}.marked(goal.Marks).with(tagGroup, goal.Membership.NodeGroup).with(tagTemplate, goal.Membership.TemplateHash),
	}
	s.setText("availability_zone", b.Zone)
	s.setText("key_name", b.KeyPair)
	s.setText("user_data", base64.StdEncoding.EncodeToString([]byte(t.UserData)))
	if b.ConfigDrive {
		s["config_drive"] = true
	}
	if len(b.securityGroupIDs) > 0 && slices.Contains(ports, "") {
		groups := make([]object, len(b.securityGroupIDs))
		for i, id := range b.securityGroupIDs {
			groups[i] = object{"name": id}
		}
		s["security_groups"] = groups
	}
	if t.DiskGB == 0 {
		s["imageRef"] = b.image.ID
	} else {
		disk := object{
			"boot_index": 0, "source_type": "image", "uuid": b.image.ID,
			"destination_type": "volume", "volume_size": t.DiskGB, "delete_on_termination": true,
		}
		disk.setText("volume_type", t.DiskType)
		s["block_device_mapping_v2"] = []object{disk}
	}
	if b.serverGroup.ID != "" {
		return object{"server": s, "os:scheduler_hints": object{"group": b.serverGroup.ID}}
	}
	return object{"server": s}
}

// create names the writes that make a server: its ports, where Nova cannot make them, and then itself.
func (d *instanceDriver) create(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	b, err := d.resolver.resolveSpec(ctx, goal.Spec)
	if err != nil {
		return provider.Step{}, err
	}
	metadata, err := metadataFor(b.Template.Labels, b.notes(goal))
	if err != nil {
		return provider.Step{}, err
	}
	ports, portWrites, err := d.preparePorts(ctx, holderOf(goal.Owner, b.Name, goal.Membership), &b)
	if err != nil {
		return provider.Step{}, err
	}
	nova := d.nova
	if b.Template.DiskType != "" {
		nova = nova.atMicroversion(volumeTypeMicroversion)
	}
	creation := driverkit.Write(fmt.Sprintf("create server %q", b.Name), func(ctx context.Context) error {
		made, err := call[identified](ctx, nova, http.MethodPost, "servers", b.request(goal, metadata, ports), "server")
		if err == nil && made.ID != "" {
			goal.ReportCreated(d.providerID(made.ID))
		}
		if errors.Is(err, provider.ErrInvalid) {
			d.resolver.forget()
		}
		return err
	})
	creation.Commits = true
	return provider.Step{Writes: driverkit.InOrder(portWrites, []provider.Write{creation}), Waiting: fmt.Sprintf("server %q to start", b.Name)}, nil
}
