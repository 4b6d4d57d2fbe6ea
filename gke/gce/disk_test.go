package gce_test

import (
	"fmt"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"

	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func withDisks(disks ...provider.Disk) provider.InstanceSpec {
	spec := provider.InstanceSpec{Name: "db", Zone: zoneA, Template: small()}
	spec.Template.Disks = disks
	return spec
}

// dataDisks describes those of a machine as Compute has them.
func (l *lab) dataDisks(name string) (disks []string) {
	for _, attached := range must(l.outside.Instances.Get(project, zoneA, name).Do())(l.t).Disks[1:] {
		disk := must(l.outside.Disks.Get(project, zoneA, path.Base(attached.Source)).Do())(l.t)
		disks = append(disks, fmt.Sprint(attached.DeviceName, " ", disk.SizeGb, " ", path.Base(disk.Type), " ", disk.Labels["muster-owner"]))
	}
	return disks
}

var (
	twoDisks     = []provider.Disk{{SizeGB: 20}, {SizeGB: 30, Type: "pd-ssd", Keep: true}}
	twoDisksMade = []string{"data-0 20 pd-standard " + owner, "data-1 30 pd-ssd " + owner}
)

func TestDataDisksOfAnInstance(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := withDisks(twoDisks...)
		for made := 1; made <= 2; made++ {
			in := must(l.Instances.Ensure(l.ctx, spec))(t)
			assert.Equal(t, twoDisks, in.Spec.Template.Disks)
			assert.Equal(t, twoDisksMade, l.dataDisks("db"))
			require.NoError(t, l.Instances.Delete(l.ctx, "db"))
			assert.Len(t, l.names("disks"), made, "the kept disk stays, and no later instance takes it")
		}
		assert.Empty(t, must(l.Orphans(l.ctx))(t))
	})
}

func TestChangesOfAnInstancesDataDisks(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		must(l.Instances.Ensure(l.ctx, withDisks(provider.Disk{SizeGB: 20})))(t)
		for name, tt := range map[string]struct {
			disks    []provider.Disk
			want     provider.Action
			warnings int
		}{
			"the same":            {[]provider.Disk{{SizeGB: 20}}, provider.ActionNone, 0},
			"the type that it is": {[]provider.Disk{{SizeGB: 20, Type: "pd-standard"}}, provider.ActionNone, 0},
			"left out":            {nil, provider.ActionNone, 1},
			"another size":        {[]provider.Disk{{SizeGB: 21}}, provider.ActionReplace, 0},
			"another type":        {[]provider.Disk{{SizeGB: 20, Type: "pd-ssd"}}, provider.ActionReplace, 0},
			"one more":            {twoDisks, provider.ActionReplace, 0},
		} {
			plan := must(l.Instances.Plan(l.ctx, withDisks(tt.disks...), provider.AllowReplace()))(t)
			assert.Equal(t, tt.want, plan.Action, name)
			assert.Len(t, plan.Warnings, tt.warnings, name)
		}
	})
}

func TestDataDisksOfMembers(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		spec := group(2, zoneA)
		spec.Template.Disks = twoDisks
		g := l.group(spec)
		assert.Equal(t, twoDisks, g.Spec.Template.Disks)
		name := memberNames(g)[0]
		require.NoError(t, l.cloud.LoseInstance(zoneA, name))
		time.Sleep(time.Minute)
		assert.Equal(t, twoDisksMade, l.dataDisks(name), "a rebuilt member has them too")

		require.NoError(t, l.NodeGroups.Delete(l.ctx, "web"))
		assert.Len(t, l.names(), 2, "only the kept disks stay")
	})
}

func TestDisksThatAreRefused(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		for _, tt := range []struct {
			machineType, boot, data string
			code                    provider.Code
			field                   string
		}{
			{"e2-small", "", "floppy", provider.ErrInvalid, "template.disks[0].type"},
			{"e2-small", "", "../x", provider.ErrInvalid, "template.disks[0].type"},
			{"e2-small", "", "local-ssd", provider.ErrUnsupported, "template.disks[0].type"},
			{"n4-standard-2", "", "pd-ssd", provider.ErrInvalid, "template.disks[0].type"},
			{"n4-standard-2", "pd-balanced", "", provider.ErrInvalid, "template.diskType"},
		} {
			spec := group(1, zoneA)
			spec.Template.MachineType = tt.machineType
			spec.Template.DiskType = tt.boot
			spec.Template.Disks = []provider.Disk{{SizeGB: 10, Type: tt.data}}
			l.refuses(tt.code, tt.field, func() error { return errorOf(l.NodeGroups.Ensure(l.ctx, spec)) })
		}
	})
}

func TestAStopKeepsTheDataOfALocalSSD(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		ssd := &compute.AttachedDisk{Type: "SCRATCH", AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{
			DiskType: "zones/" + zoneA + "/diskTypes/local-ssd",
		}}
		l.outside.done(l.outside.Instances.Insert(project, zoneA, &compute.Instance{
			Name: "gpu", MachineType: "zones/" + zoneA + "/machineTypes/n2-standard-2", Disks: append(bootDisk(), ssd),
			NetworkInterfaces: []*compute.NetworkInterface{{}}, Labels: map[string]string{"muster-owner": owner},
		}).Do())
		var discards []string
		for _, r := range l.during(func() { must(l.Instances.Stop(l.ctx, "gpu"))(t) }) {
			discards = append(discards, r.Query["discardLocalSsd"]...)
		}
		assert.Equal(t, []string{"false"}, discards)
	})
}
