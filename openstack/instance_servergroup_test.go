package openstack

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func inServerGroup(size int, policy ServerGroupPolicy) provider.NodeGroupSpec {
	spec := groupSpec("web", size)
	spec.Extensions = provider.Extend(InstanceExtension{ServerGroup: policy})
	return spec
}

// serverGroupsOf returns the owner's, the fullest first.
func (o *outsider) serverGroupsOf(owner string) []serverGroup {
	all, err := o.listServerGroups(o.ctx, func(g *serverGroup) bool {
		h, _ := parseHolder(g.Name)
		return h.owner == owner
	})
	require.NoError(o.tb, err)
	return all
}

func TestAServerGroupComesAndGoesWithItsNodeGroup(t *testing.T) {
	for name, fault := range map[string]emu.Fault{
		"no fault":     {Path: "/none"},
		"a lost reply": {Times: 1, Method: http.MethodPost, Path: "/os-server-groups", After: true, Drop: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.cloud.Inject(fault)
				o := w.outsider()
				w.group(inServerGroup(20, AntiAffinity))
				w.restart()
				w.group(inServerGroup(21, AntiAffinity))
				made := o.serverGroupsOf(owner)
				require.Len(w, made, 1)
				assert.Len(w, made[0].Members, 21)
				assert.Equal(w, []ServerGroupPolicy{AntiAffinity}, made[0].Policies)

				w.group(inServerGroup(2, SoftAffinity))
				rolled := o.serverGroupsOf(owner)[0]
				assert.Len(w, rolled.Members, 2)
				assert.Equal(w, []ServerGroupPolicy{SoftAffinity}, rolled.Policies)

				w.restart()
				require.NoError(w, w.NodeGroups.Delete(w.ctx, "web"))
				assert.Empty(w, w.cloud.Inventory())
			})
		})
	}
}

func TestAServerGroupThatWasDeletedIsMadeAgain(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPost, Path: "/servers", Do: func(emu.Request) {
			w.cloud.Delete(w.cloud.Inventory(emu.KindServerGroup)[0].ID)
		}})
		w.group(inServerGroup(1, Affinity))
		assert.Len(w, w.outsider().serverGroupsOf(owner)[0].Members, 1)
	})
}

func TestSweepFindsServerGroupsThatServeNothing(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.group(inServerGroup(1, Affinity))
		o := w.outsider()
		create := func(owner, group string) string {
			return o.create(o.nova, "os-server-groups", "server_group", object{
				"name": holder{owner, heldByGroup, group}.description(), "policies": []ServerGroupPolicy{Affinity},
			})
		}
		twin := create(owner, "web")
		unrecorded := create(owner, "gone")
		create("cluster-b", "gone")
		swept, err := w.Sweep(w.ctx, 0)
		require.NoError(w, err)
		require.Len(w, swept, 2)
		assert.ElementsMatch(w, []string{twin, unrecorded}, []string{swept[0].ID, swept[1].ID})

		w.group(inServerGroup(0, Affinity))
		assert.Empty(w, w.orphans())
	})
}

func TestALoneInstanceGetsNoServerGroupOfItsOwn(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := bastion()
		spec.Extensions = inServerGroup(1, Affinity).Extensions
		_, err := w.Instances.Ensure(w.ctx, spec)
		requireField(w, err, provider.ErrInvalid, fieldServerGroup)
	})
}
