package openstack

import (
	"errors"
	"net/http"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func everyServerOption(spec provider.InstanceSpec, o *ServerOptions) error {
	o.Description = "a jump host"
	o.Hostname = "host-" + spec.Name
	o.Tags = []string{"billing"}
	o.Metadata = map[string]string{"team": "infra"}
	o.BlockDevices = []servers.BlockDevice{{
		SourceType: servers.SourceBlank, DestinationType: servers.DestinationVolume, VolumeSize: 1, BootIndex: -1, DeleteOnTermination: true,
	}}
	o.SchedulerHints.AdditionalProperties = map[string]any{"rack": "r1"}
	o.Other = map[string]any{"OS-DCF:diskConfig": "AUTO"}
	return nil
}

func TestBeforeCreateAddsToTheRequest(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.reconfigure(func(c *Config) { c.Servers = &ServerConfig{BeforeCreate: everyServerOption} })
		sent := w.during(func() { w.instance(bastion()) }).to(http.MethodPost, "/servers")[0]
		for _, want := range []string{
			`"description":"a jump host"`, `"hostname":"host-bastion"`, `"tags":["billing","muster.owner=cluster-a"]`,
			`"team":"infra"`, `"volume_size":1`, `"os:scheduler_hints":{"rack":"r1"}`, `"OS-DCF:diskConfig":"AUTO"`,
		} {
			assert.Contains(w, sent.Body, want)
		}
		assert.Equal(w, "compute 2.90", sent.Header.Get("Openstack-Api-Version"))
		assert.Empty(w, w.during(func() { w.instance(bastion()) }).writes())
	})
}

func TestBeforeCreateMayNotContradictTheSpec(t *testing.T) {
	for name, c := range map[string]struct {
		options ServerOptions
		err     error
	}{
		"an error":           {err: errors.New("no")},
		"a mark":             {options: ServerOptions{Tags: []string{"Muster.owner=b"}}},
		"notes":              {options: ServerOptions{Metadata: map[string]string{"muster.spec.0": "{}"}}},
		"a label":            {options: ServerOptions{Metadata: map[string]string{"tier": "db"}}},
		"the flavor":         {options: ServerOptions{Other: map[string]any{"flavorRef": "medium"}}},
		"many servers":       {options: ServerOptions{Other: map[string]any{"max_count": 2}}},
		"a boot device":      {options: ServerOptions{BlockDevices: []servers.BlockDevice{{SourceType: servers.SourceBlank}}}},
		"a bad device":       {options: ServerOptions{BlockDevices: []servers.BlockDevice{{BootIndex: -1}}}},
		"a server group":     {options: ServerOptions{SchedulerHints: servers.SchedulerHintOpts{Group: "00000000-0000-4000-8000-000000000000"}}},
		"a bad hint":         {options: ServerOptions{SchedulerHints: servers.SchedulerHintOpts{SameHost: []string{"web-1"}}}},
		"a bad microversion": {options: ServerOptions{Microversion: "latest"}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.reconfigure(func(config *Config) {
					config.Servers = &ServerConfig{}
					config.Servers.BeforeCreate = func(_ provider.InstanceSpec, o *ServerOptions) error {
						*o = c.options
						return c.err
					}
				})
				spec := inServerGroup(1, Affinity)
				spec.Template.Labels = map[string]string{"tier": "web"}
				var err error
				require.Empty(w, w.during(func() { _, err = w.NodeGroups.Ensure(w.ctx, spec) }).writes())
				requireField(w, err, provider.ErrInvalid, fieldBeforeCreate)
			})
		})
	}
}
