package openstack

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// resolvedSpec is an instance's spec with its names resolved.
type resolvedSpec struct {
	*provider.InstanceSpec
	InstanceExtension
	flavor flavor
	image  image
	// namedServerGroup is the one of template.placement.policy.
	namedServerGroup entity
	securityGroupIDs []string
	// interfaces has the primary first.
	interfaces []serverInterface
	volumes    []volumeSpec
}

// checkInstanceSpec refuses what needs no request to be refused, and returns the extension of the goal's spec.
func checkInstanceSpec(goal provider.InstanceGoal) (ext InstanceExtension, err error) {
	if err := goal.Spec.Extensions.Decode(&ext); err != nil {
		return ext, err
	}
	t := goal.Spec.Template
	switch {
	case t.Placement != nil && t.Placement.Compact:
		err = provider.Unsupported("template.placement.compact", "set "+fieldServerGroup+" to affinity, or name a server group in template.placement.policy")
	case t.Placement != nil && t.Placement.TPUTopology != "":
		err = provider.Unsupported("template.placement.tpuTopology", "OpenStack has no TPUs")
	case slices.Contains(ext.SecurityGroups, ""):
		err = provider.Invalid(fieldSecurityGroups, "holds an empty name")
	}
	return ext, cmp.Or(err, checkPorts(ext.Ports, len(networksOf(t))), checkServerGroup(goal, ext.ServerGroup))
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

// resolveSpec checks the goal's spec, and looks up everything that it names.
func (r *resolver) resolveSpec(ctx context.Context, goal provider.InstanceGoal) (b resolvedSpec, err error) {
	t := goal.Spec.Template
	b.InstanceSpec = goal.Spec
	if b.InstanceExtension, err = checkInstanceSpec(goal); err != nil {
		return b, err
	}
	if b.flavor, err = r.flavor(ctx, t.MachineType); err != nil {
		return b, err
	}
	if b.image, err = r.image(ctx, t.Image); err != nil {
		return b, err
	}
	if err := r.checkBootDisk(&b); err != nil {
		return b, err
	}
	if b.interfaces, err = r.resolveInterfaces(ctx, t, b.InstanceExtension); err != nil {
		return b, err
	}
	if b.securityGroupIDs, err = r.securityGroups(ctx, b.SecurityGroups); err != nil {
		return b, err
	}
	if err := r.resolveOptions(ctx, &b); err != nil {
		return b, err
	}
	b.volumes, err = r.resolveVolumes(ctx, &b)
	return b, err
}

// checkBootDisk refuses a server that would have no disk to boot from, or one too small for its image.
func (r *resolver) checkBootDisk(b *resolvedSpec) error {
	const field = string(provider.FieldDiskGB)
	t := b.Template
	size := cmp.Or(t.DiskGB, b.flavor.Disk)
	switch {
	case t.DiskType != "" && t.DiskGB == 0:
		return provider.Invalid(string(provider.FieldDiskType), "needs template.diskGB, which makes the server boot from a volume")
	case size == 0 && !r.privileged:
		return provider.Invalid(field, "is required, since the flavor %q has no disk and by default only an administrator may boot it from an image; %s",
			b.flavor.Name, privilegedHint)
	case size > 0 && size < b.image.MinDiskGB:
		return provider.Invalid(field, "must be at least %d for the image %q, and the boot disk would have %d GB", b.image.MinDiskGB, t.Image, size)
	}
	return nil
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
		if b.namedServerGroup, err = r.serverGroup(ctx, policy); err != nil {
			return err
		}
	}
	if b.Template.PublicIP {
		return r.checkPublicIP(ctx, b)
	}
	return nil
}

func (r *resolver) checkPublicIP(ctx context.Context, b *resolvedSpec) error {
	primary := b.interfaces[0].network
	if primary.External {
		gateways, err := r.gatewaysOf(ctx, primary.ID)
		if err != nil {
			return err
		}
		if len(gateways) == 0 {
			return provider.Invalid(string(provider.FieldPublicIP), "no floating IP can lead to the network %q, which is external itself", primary.Name)
		}
	}
	return r.checkFloatingIP(ctx, provider.FieldPublicIP, b.FloatingNetwork, primary.ID)
}

// newServer is all that goes into the request that creates a server.
type newServer struct {
	*resolvedSpec
	goal     provider.InstanceGoal
	extra    extraOptions
	metadata map[string]string
	// portIDs has one for each interface, which is empty if Nova is to make the port.
	portIDs       []string
	volumeIDs     []string
	serverGroupID string
}

func (n *newServer) request() serverRequest {
	t := n.Template
	membership := n.goal.Membership
	s := object{
		"name": n.Name, "flavorRef": n.flavor.ID, "metadata": n.metadata,
		"tags": tags(n.extra.Tags).marked(n.goal.Marks).with(tagGroup, membership.NodeGroup).with(tagTemplate, membership.TemplateHash),
	}
	r := serverRequest{server: s, hints: object{}, microversion: baseMicroversion}
	s.setText("availability_zone", n.Zone)
	s.setText("key_name", n.KeyPair)
	s.setText("user_data", base64.StdEncoding.EncodeToString([]byte(t.UserData)))
	if n.ConfigDrive {
		s["config_drive"] = true
	}
	devices := append(n.blockDevices(n.volumeIDs), n.extra.devices...)
	if t.DiskGB == 0 {
		s["imageRef"] = n.image.ID
	}
	if t.DiskGB == 0 && len(devices) > 0 {
		// Nova refuses a mapping that has no boot device.
		devices = slices.Insert(devices, 0, object{
			"boot_index": 0, "source_type": "image", "uuid": n.image.ID, "destination_type": "local", "delete_on_termination": true,
		})
	}
	if len(devices) > 0 {
		s["block_device_mapping_v2"] = devices
	}
	if slices.ContainsFunc(devices, func(device object) bool { return device["volume_type"] != nil }) {
		r.needs(volumeTypeMicroversion)
	}
	r.hints.setText("group", n.serverGroupID)
	n.addNetworks(s)
	n.extra.addTo(&r)
	return r
}

// addNetworks adds the interfaces to a request, with the security groups if Nova is to make a port that needs them.
func (n *newServer) addNetworks(s object) {
	var networks, groups []object
	for i, nic := range n.interfaces {
		if nic.ownPort {
			networks = append(networks, object{"port": n.portIDs[i]})
		} else {
			networks = append(networks, object{"uuid": nic.network.ID})
		}
	}
	s["networks"] = networks
	for _, id := range n.securityGroupIDs {
		groups = append(groups, object{"name": id})
	}
	if len(groups) > 0 && slices.ContainsFunc(n.interfaces, func(nic serverInterface) bool { return !nic.ownPort && nic.secured() }) {
		s["security_groups"] = groups
	}
}

// setMetadata gathers the labels, the hook's metadata and the notes.
func (n *newServer) setMetadata() (err error) {
	items := map[string]string{}
	maps.Copy(items, n.Template.Labels)
	maps.Copy(items, n.extra.Metadata)
	n.metadata, err = metadataFor(items, n.notes(n.goal, n.volumeIDs))
	return err
}

// create is the next step in making a server. Its server group and its volumes come first, each in passes
// of their own. Then come its ports, where Nova cannot make them, and the server itself.
func (d *instanceDriver) create(ctx context.Context, goal provider.InstanceGoal) (provider.Step, error) {
	n, err := d.checkNewServer(ctx, goal)
	if err != nil {
		return provider.Step{}, err
	}
	h := holderOf(goal.Owner, n.Name, goal.Membership)
	var writes []provider.Write
	n.serverGroupID, writes, err = d.prepareServerGroup(ctx, h, n.resolvedSpec)
	if err != nil || len(writes) > 0 {
		return provider.Step{Writes: driverkit.InOrder(writes)}, err
	}
	var before *provider.Step
	n.volumeIDs, before, err = d.prepareVolumes(ctx, goal, n.resolvedSpec)
	switch {
	case err != nil:
		return provider.Step{}, err
	case before != nil:
		return *before, nil
	}
	if err := n.setMetadata(); err != nil {
		return provider.Step{}, err
	}
	n.portIDs, writes, err = d.preparePorts(ctx, h, n.resolvedSpec)
	if err != nil {
		return provider.Step{}, err
	}
	creation := driverkit.Committing(driverkit.Write(fmt.Sprintf("create server %q", n.Name), func(ctx context.Context) error {
		return d.withVolumesGiven(ctx, n.volumeIDs, goal.Token, func() error { return d.postServer(ctx, n) })
	}))
	return provider.Step{Writes: driverkit.InOrder(writes, []provider.Write{creation}), Waiting: fmt.Sprintf("server %q to start", n.Name)}, nil
}

// checkNewServer refuses all that can be refused before the first write.
func (d *instanceDriver) checkNewServer(ctx context.Context, goal provider.InstanceGoal) (*newServer, error) {
	b, err := d.resolver.resolveSpec(ctx, goal)
	if err != nil {
		return nil, err
	}
	n := &newServer{resolvedSpec: &b, goal: goal}
	if n.extra, err = d.runBeforeCreate(&b); err != nil {
		return nil, err
	}
	return n, n.setMetadata()
}

func (d *instanceDriver) postServer(ctx context.Context, n *newServer) error {
	r := n.request()
	made, err := call[identified](ctx, d.nova.atMicroversion(r.microversion), http.MethodPost, "servers", r.body(), "server")
	if err == nil && made.ID != "" {
		n.goal.ReportCreated(d.providerID(made.ID))
	}
	if !errors.Is(err, provider.ErrInvalid) {
		return err
	}
	d.resolver.forget()
	e := provider.AsError(err)
	if n.ServerGroup != "" && strings.Contains(e.Message, n.serverGroupID) {
		e.Code = provider.ErrConflict // The server group has just been deleted, and the next pass makes another.
	}
	return e
}
