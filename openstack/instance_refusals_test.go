package openstack

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func TestBadTemplatesAreRefusedBeforeAnyWrite(t *testing.T) {
	const invalid, unsupported = provider.ErrInvalid, provider.ErrUnsupported
	for _, c := range []struct {
		name      string
		edit      func(*provider.Template)
		extension string
		code      provider.Code
		field     string
	}{
		{"unknown flavor", func(t *provider.Template) { t.MachineType = "../servers" }, "", invalid, "template.machineType"},
		{"no image", func(t *provider.Template) { t.Image = "" }, "", invalid, "template.image"},
		{"an image's name in another case", func(t *provider.Template) { t.Image = "TINY" }, "", invalid, "template.image"},
		{"an image's name that reads as a filter", func(t *provider.Template) { t.Image = "in:tiny" }, "", invalid, "template.image"},
		{"unknown image ID", func(t *provider.Template) { t.Image = "00000000-0000-4000-8000-000000000000" }, "", invalid, "template.image"},
		{"ambiguous image", func(t *provider.Template) { t.Image = "twice" }, "", invalid, "template.image"},
		{"unknown network", func(t *provider.Template) { t.Network = "a&name=private" }, "", invalid, "template.network"},
		{"ambiguous network", func(t *provider.Template) { t.Network = "twice" }, "", invalid, "template.network"},
		{"no network among several", func(t *provider.Template) { t.Network = "" }, "", invalid, "template.network"},
		{"another network's subnet", func(t *provider.Template) { t.Subnet = "secondary-subnet" }, "", invalid, "template.subnet"},
		{"unknown second network", func(t *provider.Template) {
			t.AdditionalNetworks = []provider.NetworkAttachment{{Network: "none"}}
		}, "", invalid, "template.additionalNetworks[0].network"},
		{"a disk type with no size", func(t *provider.Template) { t.DiskType = "ssd" }, "", invalid, "template.diskType"},
		{"unknown disk type", func(t *provider.Template) { t.DiskGB, t.DiskType = 1, "tape" }, "", invalid, "template.diskType"},
		{"unknown type of a data disk", func(t *provider.Template) {
			t.Disks = []provider.Disk{{SizeGB: 1}, {SizeGB: 1, Type: "tape"}}
		}, "", invalid, "template.disks[1].type"},
		{"a flavor with no disk", func(t *provider.Template) { t.MachineType = "diskless" }, "", invalid, "template.diskGB"},
		{"an external network that is not shared", func(t *provider.Template) { t.Network = "public" }, "", invalid, "template.network"},
		{"a floating IP on an external network", func(t *provider.Template) { t.Network, t.PublicIP = "shared", true }, "", invalid, "template.publicIP"},
		{"security groups without port security", func(t *provider.Template) { t.Network = "open" }, `{"securityGroups": ["default"]}`, invalid, fieldSecurityGroups},
		{"more ports than networks", nil, `{"ports": [{}, {}]}`, invalid, fieldPorts},
		{"a bad type of port", nil, `{"ports": [{"vnicType": "SR IOV"}]}`, invalid, fieldPorts + "[0].vnicType"},
		{"a bad address", nil, `{"ports": [{"allowedAddressPairs": [{"ip": "10.0.0"}]}]}`, invalid, fieldPorts + "[0].allowedAddressPairs[0].ip"},
		{"a bad MAC", nil, `{"ports": [{"allowedAddressPairs": [{"ip": "::1", "mac": "a"}]}]}`, invalid, fieldPorts + "[0].allowedAddressPairs[0].mac"},
		{"a pair twice", nil, `{"ports": [{"allowedAddressPairs": [{"ip": "::1"}, {"ip": "::1/128"}]}]}`, invalid, fieldPorts + "[0].allowedAddressPairs[1]"},
		{"pairs without port security", nil, `{"ports": [{"portSecurity": false, "allowedAddressPairs": [{"ip": "::1"}]}]}`, invalid, fieldPorts + "[0].allowedAddressPairs"},
		{"unknown policy", nil, `{"serverGroup": "spread"}`, invalid, fieldServerGroup},
		{"two server groups", func(t *provider.Template) { t.Placement = &provider.Placement{Policy: "a"} }, `{"serverGroup": "affinity"}`, invalid, fieldServerGroup},
		{"compact placement", func(t *provider.Template) { t.Placement = &provider.Placement{Compact: true} }, "", unsupported, "template.placement.compact"},
		{"unknown server group", func(t *provider.Template) { t.Placement = &provider.Placement{Policy: "none"} }, "", invalid, "template.placement.policy"},
		{"too much metadata", func(t *provider.Template) {
			for i := range 100 {
				t.Labels = put(t.Labels, fmt.Sprint(strings.Repeat("k", 200), i), "v")
			}
		}, "", invalid, "template.labels"},
		{"unknown key pair", nil, `{"keyPair": "../servers"}`, invalid, fieldKeyPair},
		{"a key pair that reads as a path", nil, `{"keyPair": ".."}`, invalid, fieldKeyPair},
		{"ambiguous security group", nil, `{"securityGroups": ["twice"]}`, invalid, fieldSecurityGroups},
		{"internal floating network", func(t *provider.Template) { t.PublicIP = true }, `{"floatingNetwork": "private"}`, invalid, fieldFloatingNetwork},
		{"unknown setting", nil, `{"keypair": "ops"}`, invalid, "extensions.openstack"},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				for range 2 {
					w.cloud.AddImage("twice")
					w.cloud.AddNetwork("twice", netip.MustParsePrefix("10.9.0.0/24"))
					w.outsider().createSecurityGroup("twice")
				}
				w.cloud.AddFlavor("diskless", 1, 512, 0)
				w.addSharedExternalNetwork()
				w.addOpenNetwork()
				spec := groupSpec("web", 0)
				if c.edit != nil {
					c.edit(&spec.Template)
				}
				if c.extension != "" {
					spec.Extensions = provider.Extensions{"openstack": json.RawMessage(c.extension)}
				}
				assert.Empty(w, w.during(func() {
					_, err := w.NodeGroups.Ensure(w.ctx, spec)
					requireField(w, err, c.code, c.field)
					_, err = w.Instances.Ensure(w.ctx, provider.InstanceSpec{Name: "one", Template: spec.Template, Extensions: spec.Extensions})
					requireField(w, err, c.code, c.field)
				}).writes())
			})
		})
	}
}

func TestAnUnknownFlavorsErrorNamesTheMostAlike(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		for i := range 9 {
			w.cloud.AddFlavor(fmt.Sprint("m1.", i), 1, 512, 1)
		}
		spec := bastion()
		spec.Template.MachineType = "Smal"
		_, err := w.Instances.Ensure(w.ctx, spec)
		assert.ErrorContains(w, err, `there is no flavor "Smal"; the cloud has small, m1.0, m1.1,`)
		assert.ErrorContains(w, err, "m1.8 and 2 more")
	})
}

func TestABootDiskTooSmallForTheImageIsRefused(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Path: "/images", Status: 200, Body: `{"images": [{"id": "1", "name": "tiny", "status": "active", "min_disk": 20}]}`})
		for _, diskGB := range []int{0, 19} {
			spec := bastion()
			spec.Template.DiskGB = diskGB
			_, err := w.Instances.Plan(w.ctx, spec)
			requireField(w, err, provider.ErrInvalid, "template.diskGB")
		}
	})
}

func TestPrivilegedLeavesNovasPolicyToNova(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.AddFlavor("diskless", 1, 512, 0)
		w.reconfigure(func(c *Config) { c.Privileged = true })
		spec := bastion()
		spec.Template.MachineType, spec.Template.Network = "diskless", "public"
		var err error
		assert.Len(w, w.during(func() { _, err = w.Instances.Ensure(w.ctx, spec) }).writes(), 1)
		requireField(w, err, provider.ErrInvalid, "template.diskGB")
	})
}

func TestMoreLabelsThanAPortTakesAreRefusedBeforeAnyWrite(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.instance(bastion())
		var labels map[string]string
		for i := range maxPortTags + 1 {
			labels = put(labels, fmt.Sprint("key", i), "v")
		}
		assert.Empty(w, w.during(func() {
			_, err := w.Instances.Label(w.ctx, "bastion", labels)
			requireField(w, err, provider.ErrInvalid, "labels")
		}).writes())
	})
}
