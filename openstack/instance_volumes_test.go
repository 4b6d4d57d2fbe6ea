package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

type shownVolume struct {
	volume
	Size int    `json:"size"`
	Type string `json:"volume_type"`
}

// volumes returns all that bear the owner's mark, kept ones too, by name.
func (o *outsider) volumes(owner string) []shownVolume {
	all, err := list(o.ctx, o.cinder, "volumes/detail", "volumes", nil, func(v *shownVolume) bool { return v.Metadata[volumeOwner] == owner })
	require.NoError(o.tb, err)
	slices.SortFunc(all, func(a, b shownVolume) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func (o *outsider) volumesOf(owner string) (lines []string) {
	for _, v := range o.volumes(owner) {
		lines = append(lines, fmt.Sprint(v.Name, " ", v.Size, " ", v.Type, " ", v.Status))
	}
	return lines
}

// withDisks has a boot volume, a data volume that goes with it, and one that is kept.
func withDisks() provider.InstanceSpec {
	spec := bastion()
	spec.Zone = "az1"
	spec.Template.DiskGB = 2
	spec.Template.Disks = []provider.Disk{{SizeGB: 3, Type: "ssd"}, {SizeGB: 4, Keep: true}}
	return spec
}

func groupWithDisks(size int) provider.NodeGroupSpec {
	return provider.NodeGroupSpec{Name: "web", Size: new(size), Template: withDisks().Template}
}

func (w *world) orphans() []provider.Orphan {
	w.Helper()
	found, err := w.Orphans(w.ctx)
	require.NoError(w, err)
	return found
}

func TestDisksGoWithTheirServerUnlessKept(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		in := w.instance(withDisks())
		assert.Equal(w, withDisks(), in.Spec)
		attached := []string{"bastion-boot 2 __DEFAULT__ in-use", "bastion-disk0 3 ssd in-use", "bastion-disk1 4 __DEFAULT__ in-use"}
		assert.Equal(w, attached, o.volumesOf(owner))
		assert.Equal(w, []string{"GET detail"}, w.during(func() { w.instance(withDisks()) }).outline())

		require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
		const kept = "bastion-disk1 4 __DEFAULT__ available"
		assert.Equal(w, []string{kept}, o.volumesOf(owner))
		assert.Empty(w, w.orphans())

		w.instance(withDisks())
		assert.ElementsMatch(w, append(attached, kept), o.volumesOf(owner), "a namesake gets empty disks")
	})
}

func TestAKeptDiskOutlivesAServerThatNobodySawRun(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		_, err := w.Instances.Ensure(w.ctx, withDisks(), provider.UntilAccepted())
		require.NoError(w, err)
		time.Sleep(time.Hour)
		w.cloud.Delete(w.cloud.Inventory(emu.KindServer)[0].ID)
		w.restart()
		assert.Empty(w, w.orphans())
		require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
		assert.Equal(w, 1, w.count(emu.KindVolume))
	})
}

func TestFailuresLeaveNoVolumes(t *testing.T) {
	for _, c := range []struct {
		name  string
		spoil func(*world, *provider.Template)
		code  provider.Code
	}{
		{"builds fail", func(w *world, _ *provider.Template) {
			for range 100 {
				w.cloud.BreakNext(emu.KindServer)
			}
		}, provider.ErrFailed},
		{"no host has room", func(_ *world, t *provider.Template) { t.MachineType = "unschedulable" }, provider.ErrOutOfCapacity},
		{"Nova's quota is used up", func(w *world, _ *provider.Template) { w.cloud.SetQuota(emu.Demo, emu.KindServer, 0) }, provider.ErrQuotaExceeded},
		{"Cinder's quota is used up", func(w *world, _ *provider.Template) { w.cloud.SetQuota(emu.Demo, emu.KindVolume, 2) }, provider.ErrQuotaExceeded},
		{"no backend has room", func(_ *world, t *provider.Template) { t.DiskType = "unschedulable" }, provider.ErrOutOfCapacity},
	} {
		t.Run(c.name+"/instance", func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				spec := withDisks()
				c.spoil(w, &spec.Template)
				for range 4 {
					_, err := w.Instances.Ensure(w.ctx, spec)
					require.ErrorIs(w, err, c.code)
					require.LessOrEqual(w, w.count(emu.KindVolume), 3)
					time.Sleep(10 * time.Minute)
				}
				w.restart()
				require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
				assert.Empty(w, w.cloud.Inventory())
			})
		})
		t.Run(c.name+"/group", func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				spec := groupWithDisks(2)
				c.spoil(w, &spec.Template)
				for range 4 {
					_, err := w.NodeGroups.Ensure(w.ctx, spec)
					require.ErrorIs(w, err, c.code)
					require.LessOrEqual(w, w.count(emu.KindVolume), 6)
					time.Sleep(10 * time.Minute)
				}
				w.restart()
				_, err := w.NodeGroups.Resize(w.ctx, "web", provider.Resize{Size: 0})
				require.NoError(w, err)
				assert.Empty(w, w.cloud.Inventory(emu.KindServer, emu.KindVolume))
			})
		})
	}
}

func TestAGroupFallsBackOnAnotherTypeOfVolume(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := groupSpec("web", 2)
		spec.Template.DiskGB = 2
		spec.Template.DiskType = "unschedulable"
		spec.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{DiskType: "ssd"}}}
		w.group(spec)
		volumes := w.outsider().volumes(owner)
		require.Len(w, volumes, 2)
		assert.Equal(w, []string{"ssd", "ssd"}, []string{volumes[0].Type, volumes[1].Type})
	})
}

func TestBootstrapWaitsForTheVolumes(t *testing.T) {
	inWorld(t, emu.Config{Delays: emu.Delays{VolumeCreate: time.Minute}}, func(w *world) {
		var waited []time.Duration
		start := time.Now()
		p, err := New(w.ctx, configFor(w.cloud, emu.Demo))
		require.NoError(w, err)
		w.Client, err = provider.NewClient(p, provider.Options{Owner: owner, Bootstrap: map[string]provider.Bootstrap{
			"join": func(context.Context, provider.BootstrapRequest) (provider.UserData, error) {
				waited = append(waited, time.Since(start))
				return "token", nil
			},
		}})
		require.NoError(w, err)
		spec := groupWithDisks(1)
		spec.Bootstrap = "join"
		w.group(spec)
		require.Len(w, waited, 1)
		assert.GreaterOrEqual(w, waited[0], time.Minute)
	})
}

func TestSweepFindsTheVolumesOfAFailedBuild(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := bastion()
		spec.Template.DiskGB = 2
		w.cloud.BreakNext(emu.KindServer)
		_, err := w.Instances.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provider.ErrFailed)
		w.cloud.Delete(w.cloud.Inventory(emu.KindServer)[0].ID)

		// A volume that is restored from a backup has the metadata of the original.
		o := w.outsider()
		restored := o.create(o.cinder, "volumes", "volume", object{"size": 2, "metadata": o.volumes(owner)[0].Metadata})
		time.Sleep(time.Minute)
		swept, err := w.Sweep(w.ctx, 0)
		require.NoError(w, err)
		require.Len(w, swept, 1)
		assert.Equal(w, provider.Ref{Kind: "volume", Name: "bastion-boot"}, swept[0].Ref)
		require.Len(w, w.cloud.Inventory(), 1)
		assert.Equal(w, restored, w.cloud.Inventory()[0].ID)
	})
}

func TestAVolumeThatServesAnotherServerIsHandedOver(t *testing.T) {
	spec := bastion()
	spec.Template.Disks = []provider.Disk{{SizeGB: 3}}
	for name, call := range map[string]func(*world){
		"Delete": func(w *world) { require.NoError(w, w.Instances.Delete(w.ctx, "bastion")) },
		"Ensure": func(w *world) { w.instance(spec) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.cloud.BreakNext(emu.KindServer) // So that the volume outlives it.
				_, err := w.Instances.Ensure(w.ctx, spec)
				require.ErrorIs(w, err, provider.ErrFailed)
				w.cloud.Delete(w.serverIDs()[0])
				o := w.outsider()
				moved := o.volumes(owner)[0].ID
				image, err := o.resolver.image(o.ctx, "tiny")
				require.NoError(w, err)
				theirs := o.create(o.nova, "servers", "server", object{
					"name": "theirs", "flavorRef": "small", "imageRef": image.ID, "networks": []object{{"uuid": o.networkID("private")}},
					"block_device_mapping_v2": []object{
						{"boot_index": 0, "source_type": "image", "uuid": image.ID, "destination_type": "local"},
						{"boot_index": -1, "source_type": "volume", "uuid": moved, "destination_type": "volume"},
					},
				})
				time.Sleep(time.Hour)

				call(w)
				o.destroy(o.nova, "servers", theirs, "")
				assert.Empty(w, w.orphans())
				require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
				w.instance(spec)
				v, err := get[volume](o.ctx, o.cinder, "volumes", moved, "volume")
				require.NoError(w, err)
				assert.True(w, v.available())
			})
		})
	}
}

func TestVolumesOfALostRecordAreOrphans(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := groupSpec("web", 1)
		spec.Template.DiskGB = 2
		w.cloud.SetQuota(emu.Demo, emu.KindServer, 0)
		_, err := w.NodeGroups.Ensure(w.ctx, spec)
		require.ErrorIs(w, err, provider.ErrQuotaExceeded)
		stranded := w.cloud.Inventory(emu.KindVolume)[0].ID
		w.cloud.Delete(w.cloud.Inventory(emu.KindImage)[0].ID)
		w.cloud.SetQuota(emu.Demo, emu.KindServer, -1)
		time.Sleep(time.Hour)

		w.group(spec)
		require.Len(w, w.orphans(), 1)
		assert.Equal(w, stranded, w.orphans()[0].ID)
		require.NoError(w, w.NodeGroups.Delete(w.ctx, "web"))
		assert.Empty(w, w.cloud.Inventory())
	})
}

func TestAVolumeThatCinderWillNotDeleteHoldsNothingUp(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := bastion()
		spec.Template.DiskGB = 2
		w.cloud.BreakNext(emu.KindServer)
		_, _ = w.Instances.Ensure(w.ctx, spec)
		w.cloud.Inject(emu.Fault{Service: emu.Cinder, Method: http.MethodDelete, Status: 400})
		require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
		require.Len(w, w.orphans(), 1)
		assert.Contains(w, w.orphans()[0].Reason, "snapshots")
	})
}

func TestWhatHasNoVolumesNeedsNoCinder(t *testing.T) {
	for name, c := range map[string]struct {
		config emu.Config
		hang   bool
	}{"it is absent": {config: emu.Config{NoCinder: true}}, "it is down": {}, "it hangs": {hang: true}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, c.config, func(w *world) {
				w.cloud.Inject(emu.Fault{Service: emu.Cinder, Status: 503, Hang: c.hang})
				start := time.Now()
				defer func() { assert.Less(w, time.Since(start), 2*time.Minute) }()
				w.instance(bastion())
				w.group(groupSpec("web", 2))
				w.group(groupSpec("web", 1))
				require.NoError(w, w.Instances.Delete(w.ctx, "bastion"))
				require.NoError(w, w.NodeGroups.Delete(w.ctx, "web"))
				assert.Empty(w, w.cloud.Inventory())
			})
		})
	}
	inWorld(t, emu.Config{NoCinder: true}, func(w *world) {
		_, err := w.Instances.Ensure(w.ctx, withDisks())
		requireField(w, err, provider.ErrUnsupported, "template.disks")
	})
}

func TestAVolumeIsInItsServersZoneIfCinderHasThat(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Service: emu.Cinder, Path: "/os-availability-zone", Status: 200,
			Body: `{"availabilityZoneInfo": [{"zoneName": "az1", "zoneState": {"available": true}}]}`})
		sent := w.during(func() { _, _ = w.Instances.Ensure(w.ctx, withDisks(), provider.NoWait()) }).to(http.MethodPost, "/volumes")
		require.NotEmpty(w, sent)
		assert.Contains(w, sent[0].Body, `"availability_zone":"az1"`)
	})
}

// TestTheMarksOfPartsAreWrittenAsInTheFixture covers volumes, server groups, and the notes about them and about ports.
func TestTheMarksOfPartsAreWrittenAsInTheFixture(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := groupSpec("web", 1)
		spec.Bootstrap = "join"
		spec.Template.Disks = []provider.Disk{{SizeGB: 4, Type: "ssd", Keep: true}}
		spec.Extensions = provider.Extend(InstanceExtension{ServerGroup: AntiAffinity, Ports: []Port{{
			AllowedAddressPairs: []AddressPair{{IP: "10.244.0.0/16", MAC: "02:00:00:00:00:01"}}, VNICType: VNICDirect, PortSecurity: new(true),
		}}})
		member := w.group(spec).Status.Members[0].Name
		o := w.outsider()
		s, err := get[server](o.ctx, o.nova, "servers", w.cloud.Inventory(emu.KindServer)[0].ID, "server")
		require.NoError(w, err)
		n, _ := parseNotes(s.Metadata)
		v := o.volumes(owner)[0]
		_, token, _ := strings.Cut(v.Metadata[volumeGiven], " ")

		data, err := json.Marshal(object{
			"notes": n, "serverGroup": w.cloud.Inventory(emu.KindServerGroup)[0].Name, "volume": object{"name": v.Name, "metadata": v.Metadata},
		})
		require.NoError(w, err)
		varying := strings.NewReplacer(member, "web-MEMBER", v.ID, "VOLUME", token, "TOKEN", n.ImageID, "IMAGE", v.Metadata[volumeDigest], "DIGEST")
		assert.JSONEq(w, string(fixture(w, "marks-parts.json")), varying.Replace(string(data)))
	})
}
