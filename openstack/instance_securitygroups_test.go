package openstack

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func inSecurityGroups(refs ...string) provider.InstanceSpec {
	spec := bastion()
	spec.Extensions = provider.Extend(InstanceExtension{SecurityGroups: refs})
	return spec
}

func (o *outsider) changeSecurityGroups(serverID, action, group string) {
	o.do(o.nova, http.MethodPost, route("servers", serverID, "action"), object{action: object{"name": group}})
}

func TestSecurityGroupsThatOthersAddedStay(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		ssh := o.createSecurityGroup("ssh")
		web := o.createSecurityGroup("web")
		theirs := o.createSecurityGroup("theirs")
		id := w.instance(bastion()).Status.ID
		o.changeSecurityGroups(id, "addSecurityGroup", "theirs")

		for _, c := range []struct{ ref, id string }{{"ssh", ssh}, {web, web}} {
			w.instance(inSecurityGroups(c.ref))
			assert.ElementsMatch(w, []string{c.id, theirs}, o.ports(id)[0].SecurityGroups)
			assert.Empty(w, w.during(func() { w.instance(inSecurityGroups(c.ref)) }).writes())
		}
	})
}

func TestASecurityGroupAddedDuringAChangeStays(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		ssh := o.createSecurityGroup("ssh")
		theirs := o.createSecurityGroup("theirs")
		id := w.instance(bastion()).Status.ID
		w.cloud.Inject(emu.Fault{Times: 1, Method: http.MethodPut, Path: "/ports/*", Do: func(emu.Request) {
			o.changeSecurityGroups(id, "addSecurityGroup", "theirs")
		}})
		w.instance(inSecurityGroups("ssh"))
		assert.ElementsMatch(w, []string{ssh, theirs}, o.ports(id)[0].SecurityGroups)
	})
}

func TestWhatAnUnfinishedUpdateAddedToAPortIsRemoved(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		ssh := o.createSecurityGroup("ssh")
		web := o.createSecurityGroup("web")
		spec := func(group, pair string) provider.InstanceSpec {
			s := bastion()
			s.Extensions = provider.Extend(InstanceExtension{SecurityGroups: []string{group}, Ports: allowing(pair)})
			return s
		}
		id := w.instance(spec("ssh", "10.0.0.9")).Status.ID
		noted := func() notes {
			s, err := get[server](o.ctx, o.nova, "servers", id, "server")
			require.NoError(w, err)
			n, _ := parseNotes(s.Metadata)
			return n
		}

		heal := w.cloud.Inject(emu.Fault{Method: http.MethodPost, Path: "/servers/*/metadata", Skip: 1, Status: http.StatusForbidden})
		_, err := w.Instances.Ensure(w.ctx, spec("web", "10.0.0.10"))
		require.Error(w, err)
		require.Equal(w, []string{web}, o.ports(id)[0].SecurityGroups)
		require.Equal(w, "10.0.0.10", describePairs(o.ports(id)[0].AddressPairs))
		stored, err := json.Marshal(object{"adding": noted().Adding})
		require.NoError(w, err)
		assert.JSONEq(w, string(fixture(w, "notes-adding.json")), strings.ReplaceAll(string(stored), web, "GROUP"))

		heal()
		w.restart()
		w.instance(spec("ssh", "10.0.0.9"))
		assert.Equal(w, []string{ssh}, o.ports(id)[0].SecurityGroups)
		assert.Equal(w, "10.0.0.9", describePairs(o.ports(id)[0].AddressPairs))
		assert.Zero(w, noted().Adding)
	})
}

func TestThePlanNamesASecurityGroupThatWasTakenAway(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		o := w.outsider()
		o.createSecurityGroup("ssh")
		spec := inSecurityGroups("default", "ssh")
		id := w.instance(spec).Status.ID
		o.changeSecurityGroups(id, "removeSecurityGroup", "ssh")

		plan, err := w.Instances.Plan(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, []provider.FieldChange{{Field: fieldSecurityGroups, From: "default", To: "default,ssh"}}, plan.Fields)
		w.instance(spec)
		assert.Len(w, o.ports(id)[0].SecurityGroups, 2)
	})
}
