package openstack

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func (o *outsider) createSecurityGroup(name string) string {
	return o.create(o.neutron, "security-groups", "security_group", object{"name": name})
}

func (o *outsider) ports(serverID string) []port {
	ports, err := o.portsOf(o.ctx, serverID)
	require.NoError(o.tb, err)
	return ports
}

func TestEveryFieldReachesTheServerAndComesBack(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		ssh := o.createSecurityGroup("ssh")
		spread := o.create(o.nova, "os-server-groups", "server_group", object{"name": "spread", "policies": []string{"soft-anti-affinity"}})
		spec := provider.InstanceSpec{
			Name: "bastion", Zone: "az2",
			Template: provider.Template{
				MachineType: "medium", Image: "tiny", Network: "secondary", Labels: map[string]string{"tier": "édge", "empty": ""},
				// Valid base64 as it stands, which must not stop it from being encoded.
				UserData: "abcd", DiskGB: 20, DiskType: "ssd", PublicIP: true, Placement: &provider.Placement{Policy: "spread"},
				AdditionalNetworks: []provider.NetworkAttachment{{Network: "dualstack"}, {Network: "dualstack", Subnet: "dualstack-subnet-v6"}},
			},
			Extensions: provider.Extend(InstanceExtension{KeyPair: "ops", SecurityGroups: []string{"ssh"}, FloatingNetwork: "public", ConfigDrive: true}),
		}
		var in *provider.Instance
		made := w.during(func() { in = w.instance(spec) })

		var sent struct {
			Server struct {
				UserData string           `json:"user_data"`
				Disks    []map[string]any `json:"block_device_mapping_v2"`
			}
			Hints struct{ Group string } `json:"os:scheduler_hints"`
		}
		require.NoError(w, json.Unmarshal([]byte(made.to(http.MethodPost, "/servers")[0].Body), &sent))
		assert.Equal(w, "YWJjZA==", sent.Server.UserData)
		assert.Subset(w, sent.Server.Disks[0], map[string]any{"boot_index": 0.0, "delete_on_termination": true})
		assert.Equal(w, []string{"bastion-boot 20 ssd in-use"}, o.volumesOf(owner))
		assert.Equal(w, spread, sent.Hints.Group)
		for _, p := range o.ports(in.Status.ID) {
			assert.Equal(w, []string{ssh}, p.SecurityGroups)
		}

		var addresses []string
		for _, a := range in.Status.Addresses {
			addresses = append(addresses, fmt.Sprint(a.Network, " ", a.Type, " ", a.IP))
		}
		assert.Equal(w, []string{
			"secondary Internal 10.1.0.2", "secondary External 198.18.0.2",
			"dualstack Internal 10.2.0.2", "dualstack Internal fd00:2::2", "dualstack Internal fd00:2::3",
		}, addresses)

		time.Sleep(time.Minute)
		assert.Equal(w, []string{"GET detail", "GET ports"}, w.during(func() { w.instance(spec) }).outline())
		spec.Template.UserData = ""
		assert.Equal(w, spec, in.Spec)
		require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
		assert.Empty(w, w.cloud.Inventory(emu.KindServer, emu.KindPort, emu.KindFloatingIP, emu.KindVolume))
	})
}

func TestChangesToALoneInstance(t *testing.T) {
	type edit = func(*world, *provider.InstanceSpec)
	extend := func(e InstanceExtension) edit {
		return func(_ *world, s *provider.InstanceSpec) { s.Extensions = provider.Extend(e) }
	}
	for _, c := range []struct {
		name     string
		edit     edit
		writes   []string
		replaces string
	}{
		{name: "IDs for the names", edit: func(w *world, s *provider.InstanceSpec) {
			o := w.outsider()
			image, _ := o.resolver.image(o.ctx, "tiny")
			s.Template.Image, s.Template.Network, s.Template.Subnet = image.ID, o.networkID("private"), "private-subnet"
		}},
		{name: "the image's name points elsewhere", edit: func(w *world, _ *provider.InstanceSpec) { w.cloud.RepointImage("tiny") }},
		{name: "fields left out", edit: func(_ *world, s *provider.InstanceSpec) {
			s.Zone, s.Template.Image, s.Template.Network, s.Template.UserData = "", "", "", ""
		}},
		{
			name: "labels", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.Labels = map[string]string{"a b": "2"} },
			writes: []string{"DELETE tier", "POST metadata"},
		},
		{
			name: "a public IP", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.PublicIP = true },
			writes: []string{"POST metadata", "POST floatingips"},
		},
		{name: "security groups", edit: extend(InstanceExtension{SecurityGroups: []string{"ssh"}}), writes: []string{"POST metadata", "PUT ports", "POST metadata"}},
		{name: "flavor", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.MachineType = "medium" }, replaces: "template.machineType"},
		{name: "image", edit: func(w *world, s *provider.InstanceSpec) { s.Template.Image = w.cloud.AddImage("next") }, replaces: "template.image"},
		{name: "zone", edit: func(_ *world, s *provider.InstanceSpec) { s.Zone = "az2" }, replaces: "zone"},
		{name: "network", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.Network = "secondary" }, replaces: "template.network"},
		{name: "user data", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.UserData = "other" }, replaces: "template.userData"},
		{name: "disk", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.DiskGB = 10 }, replaces: "template.diskGB"},
		{name: "data disks", edit: func(_ *world, s *provider.InstanceSpec) { s.Template.Disks = []provider.Disk{{SizeGB: 1}} }, replaces: "template.disks"},
		{name: "a port's defaults", edit: extend(InstanceExtension{Ports: []Port{{VNICType: VNICNormal, PortSecurity: new(true)}}}), writes: []string{"POST metadata"}},
		{name: "address pairs", edit: extend(InstanceExtension{Ports: allowing("10.244.0.0/16")}), writes: []string{"POST metadata", "PUT ports", "POST metadata"}},
		{
			name: "address pairs and security groups", edit: extend(InstanceExtension{SecurityGroups: []string{"ssh"}, Ports: allowing("10.0.0.9")}),
			writes: []string{"POST metadata", "PUT ports", "PUT ports", "POST metadata"},
		},
		{name: "type of port", edit: extend(InstanceExtension{Ports: []Port{{VNICType: VNICDirect}}}), replaces: fieldPorts + "[0].vnicType"},
		{name: "port security", edit: extend(InstanceExtension{Ports: []Port{{PortSecurity: new(false)}}}), replaces: fieldPorts + "[0].portSecurity"},
		{name: "key pair", edit: extend(InstanceExtension{KeyPair: "ops"}), replaces: fieldKeyPair},
		{name: "config drive", edit: extend(InstanceExtension{ConfigDrive: true}), replaces: fieldConfigDrive},
		{name: "a second network", edit: func(_ *world, s *provider.InstanceSpec) {
			s.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: "secondary"}}
		}, replaces: "template.additionalNetworks"},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.outsider().createSecurityGroup("ssh")
				spec := bastion()
				spec.Zone, spec.Template.UserData, spec.Template.Labels = "az1", "#cloud-config", map[string]string{"tier": "web"}
				before := w.instance(spec)
				time.Sleep(time.Minute)
				c.edit(w, &spec)
				if c.replaces == "" {
					assert.Equal(w, c.writes, w.during(func() { w.instance(spec) }).writes().outline())
				} else {
					plan, err := w.Instances.Plan(w.ctx, spec)
					require.ErrorIs(w, err, provider.ErrNeedsReplace)
					require.Len(w, plan.Fields, 1)
					assert.Equal(w, c.replaces, plan.Fields[0].Field)
					assert.NotEqual(w, before.Status.ID, w.instance(spec, provider.AllowReplace()).Status.ID)
				}
				assert.Empty(w, w.during(func() { w.instance(spec) }).writes())
			})
		})
	}
}

func TestStartWakesAServerHoweverItWasStopped(t *testing.T) {
	for _, status := range []string{"SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED"} {
		t.Run(status, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.cloud.SetServerStatus(w.instance(bastion()).Status.ID, status)
				assert.Equal(w, provider.StateStopped, w.instance(bastion()).Status.State)
				in, err := w.Instances.Start(w.ctx, "bastion")
				require.NoError(w, err)
				assert.Equal(w, provider.StateRunning, in.Status.State)
			})
		})
	}
}

func TestNamesAreMatchedExactly(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o, ids := w.outsider(), map[string]string{}
		for _, name := range []string{"web-1", "web-10", "myweb-1", "WEB-1", "web.1", "web[", "wéb (1)", ".*", `a\b&c=d`} {
			ids[name] = o.createServer(name)
		}
		for name, id := range ids {
			in, err := w.Instances.GetByName(w.ctx, name)
			require.NoError(w, err, name)
			assert.Equal(w, id, in.Status.ID, name)
		}
		for _, name := range []string{"web", "web-.", "🙂"} {
			_, err := w.Instances.GetByName(w.ctx, name)
			assert.ErrorIs(w, err, provider.ErrNotFound, name)
		}
	})
}

func TestLabelReachesAnyonesServerAndItsPorts(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		id := o.createServer("theirs")
		o.do(o.neutron, http.MethodPut, route("ports", o.ports(id)[0].ID, "tags", "kept"), nil)
		for _, value := range []string{"a", "b/c"} {
			in, err := w.Instances.Label(w.ctx, "theirs", map[string]string{"cluster": value})
			require.NoError(w, err)
			assert.Equal(w, map[string]string{"cluster": value}, in.Status.Labels)
			assert.ElementsMatch(w, tags{"kept", "cluster=" + value}, o.ports(id)[0].Tags)
		}
	})
}

func TestMembersKeepOneFloatingIPEach(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := groupSpec("web", 6)
		spec.Template.PublicIP = true
		members, o := w.group(spec).Status.Members, w.outsider()
		theirs := o.reserveAddress()

		// Two addresses are detached, one is released and two servers vanish, all behind the client's back.
		addresses := w.cloud.Inventory(emu.KindFloatingIP)
		for _, f := range addresses[:2] {
			o.do(o.neutron, http.MethodPut, route("floatingips", f.ID), object{"floatingip": object{"port_id": nil}})
		}
		w.cloud.Delete(addresses[2].ID)
		for _, m := range members[:2] {
			w.cloud.Delete(strings.TrimPrefix(m.ProviderID, "openstack:///"))
		}
		for _, m := range w.group(spec).Status.Members {
			assert.Len(w, m.Addresses, 2, m.Name)
		}
		assert.Equal(w, 6+1, w.count(emu.KindFloatingIP))

		w.group(groupSpec("web", 2))
		require.Equal(w, 1, w.count(emu.KindFloatingIP))
		assert.Equal(w, theirs.ID, w.cloud.Inventory(emu.KindFloatingIP)[0].ID)
	})
}

func TestSweepFindsWhatAVanishedServerLeft(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		id := w.instance(withOwnParts()).Status.ID
		orphans, err := w.Orphans(w.ctx)
		require.NoError(w, err)
		require.Empty(w, orphans)

		w.cloud.Delete(id)
		swept, err := w.Sweep(w.ctx, 0)
		require.NoError(w, err)
		require.Len(w, swept, 2)
		assert.Equal(w, provider.Ref{Kind: "port", Name: "bastion-nic0"}, swept[0].Ref)
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestAFaultIsReadOnce(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := groupSpec("web", 3)
		spec.Template.MachineType = "unschedulable"
		_, err := w.NodeGroups.Ensure(w.ctx, spec)
		require.EqualError(w, err, `node group "web": 3 of 3 members failed: out of capacity: No valid host was found`)
		assert.Equal(w, []string{"GET images", "GET detail"}, w.during(func() { _, _ = w.NodeGroups.Get(w.ctx, "web") }).outline())
	})
}

func TestUserDataThatNovaEchoesIsNotPassedOn(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := bastion()
		spec.Template.UserData = "password: hunter2"
		encoded := base64.StdEncoding.EncodeToString([]byte(spec.Template.UserData))
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPost, Path: "/servers", Status: 400,
			Body: `{"badRequest": {"code": 400, "message": "Invalid input for field/attribute user_data. Value: ` + encoded + `."}}`})
		_, err := w.Instances.Ensure(w.ctx, spec)
		requireField(w, err, provider.ErrInvalid, "template.userData")
		var native gophercloud.ErrUnexpectedResponseCode
		require.ErrorAs(w, err, &native)
		assert.NotContains(w, err.Error()+native.Error(), encoded)
	})
}

func TestZonesAndMachineTypes(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		zones, err := w.Zones(w.ctx)
		require.NoError(w, err)
		assert.Equal(w, []provider.Zone{{Name: "az1", Region: "RegionOne"}, {Name: "az2", Region: "RegionOne"}}, zones)

		w.cloud.Inject(emu.Fault{Times: 1, Path: "/flavors/*/os-extra_specs", Status: 200,
			Body: `{"extra_specs": {"pci_passthrough:alias": "a100:2, t4:1", "resources:VGPU": "1", "trait:HW_ARCH_AARCH64": "required"}}`})
		medium, err := w.MachineType(w.ctx, provider.MachineTypeRequest{Name: "medium"})
		require.NoError(w, err)
		assert.Equal(w, &provider.MachineType{
			Name: "medium", CPUs: 2, MemoryMiB: 2048, DiskGB: 10, Architecture: "arm64",
			Accelerators: []provider.Accelerator{{Type: "a100", Count: 2}, {Type: "t4", Count: 1}, {Type: "vgpu", Count: 1}},
		}, medium)

		_, err = w.MachineType(w.ctx, provider.MachineTypeRequest{Name: "detail"})
		assert.ErrorIs(w, err, provider.ErrNotFound)
	})
}

// withOwnParts needs a port and a floating IP of Muster's.
func withOwnParts() provider.InstanceSpec {
	spec := publicBastion()
	spec.Template.Network, spec.Template.Subnet = "dualstack", "dualstack-subnet"
	return spec
}

func TestDeletingByProviderIDWithoutWaitingLeavesNoPart(t *testing.T) {
	for _, machineType := range []string{"small", "unschedulable"} {
		for name, option := range map[string]provider.CallOption{"NoWait": provider.NoWait(), "UntilAccepted": provider.UntilAccepted()} {
			t.Run(machineType+"/"+name, func(t *testing.T) {
				inWorld(t, emu.Config{}, func(w *world) {
					spec := withOwnParts()
					spec.Template.MachineType = machineType
					in, _ := w.Instances.Ensure(w.ctx, spec)
					require.Equal(w, 1, w.count(emu.KindPort))
					w.restart()
					_ = w.Instances.Delete(w.ctx, in.Status.ProviderID, option)
					time.Sleep(time.Minute)
					require.NoError(w, w.Instances.Delete(w.ctx, in.Status.ProviderID, option))
					assert.Empty(w, w.cloud.Inventory())
				})
			})
		}
	}
}

func TestDeletingATwinByProviderIDSparesTheOthersParts(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.instance(withOwnParts())
		before, o := w.cloud.Inventory(), w.outsider()
		twin := o.createServer("bastion")
		o.do(o.nova, http.MethodPut, route("servers", twin, "tags"), object{"tags": tags{tagOwner + owner}})
		require.NoError(w, w.Instances.Delete(w.ctx, "openstack:///"+twin))
		assert.Equal(w, before, w.cloud.Inventory())
	})
}

func TestALockedServerKeepsItsParts(t *testing.T) {
	for name, c := range map[string]struct {
		create func(*world)
		remove func(*world) error
	}{
		"instance": {
			func(w *world) { w.instance(withOwnParts()) },
			func(w *world) error { return w.Instances.Delete(w.ctx, "bastion") },
		},
		"member": {
			func(w *world) {
				w.group(provider.NodeGroupSpec{Name: "web", Size: new(1), Template: withOwnParts().Template})
			},
			func(w *world) error { return w.NodeGroups.Delete(w.ctx, "web") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				c.create(w)
				before, o := w.cloud.Inventory(), w.outsider()
				action := route("servers", w.cloud.Inventory(emu.KindServer)[0].ID, "action")
				o.do(o.nova, http.MethodPost, action, object{"lock": nil})
				time.Sleep(time.Minute)
				require.ErrorIs(w, c.remove(w), provider.ErrInUse)
				assert.Equal(w, before, w.cloud.Inventory())

				o.do(o.nova, http.MethodPost, action, object{"unlock": nil})
				time.Sleep(time.Minute)
				require.NoError(w, c.remove(w))
				assert.Empty(w, w.cloud.Inventory())
			})
		})
	}
}

func TestAFlavorGivenByIDMayBeRetired(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		// The emulator's flavors have their names as IDs.
		w.cloud.Inject(emu.Fault{Times: 1, Path: "/flavors/detail", Status: 200, Body: `{"flavors": [{"id": "2", "name": "small", "disk": 1}]}`})
		w.connect(Config{Auth: configFor(w.cloud, emu.Demo).Auth, Transport: rewriting{w.cloud, `"flavorRef":"2"`, `"flavorRef":"small"`}})
		spec := bastion()
		spec.Template.MachineType = "2"
		w.instance(spec)

		w.restart()
		assert.Equal(w, []string{"GET detail"}, w.during(func() { w.instance(spec) }).outline())
	})
}

// rewriting replaces text in the bodies of requests.
type rewriting struct {
	base     http.RoundTripper
	old, new string
}

func (t rewriting) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		r = r.Clone(r.Context())
		r.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), t.old, t.new)))
	}
	return t.base.RoundTrip(r)
}

func TestAServerShownAsDeletedIsNotYetGone(t *testing.T) {
	for _, tt := range []struct{ deletion, wantAtLeast, wantAtMost time.Duration }{
		{40 * time.Second, 40 * time.Second, 45 * time.Second},
		// A host that fails in between leaves it so until it is restarted.
		{20 * time.Minute, 16 * time.Minute, 17 * time.Minute},
	} {
		inWorld(t, emu.Config{Delays: emu.Delays{ServerDelete: tt.deletion}}, func(w *world) {
			in, start := w.instance(bastion()), time.Now()
			require.NoError(w, w.Instances.Delete(w.ctx, in.Spec.Name))
			assert.WithinRange(w, time.Now(), start.Add(tt.wantAtLeast), start.Add(tt.wantAtMost))
		})
	}
}
