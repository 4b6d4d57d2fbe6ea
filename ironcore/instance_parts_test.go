package ironcore_test

import (
	"context"
	"encoding/base64"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/ironcore"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

func withDisks(disks ...provider.Disk) provider.InstanceSpec {
	spec := instanceSpec("m")
	spec.Template.Disks = disks
	return spec
}

func TestPartsOutlastWhatUsesThem(t *testing.T) {
	internal := balancerSpec()
	internal.Internal = true
	internal.Subnet = "private-subnet"
	for _, tt := range []struct {
		user   string
		parts  []string
		create func(*site)
		delete func(*site, ...provider.CallOption) error
	}{
		{
			"Machine/m", []string{"NetworkInterface/m-nic0", "Prefix/m-nic0-0", "VirtualIP/m-nic0", "Volume/m-root"},
			func(s *site) { s.instance(fullSpec()) },
			func(s *site, o ...provider.CallOption) error { return s.Instances.Delete(s.ctx, "m", o...) },
		},
		{
			"LoadBalancer/lb", []string{"Prefix/lb-0"},
			func(s *site) { s.balancer(internal) },
			func(s *site, o ...provider.CallOption) error { return s.LoadBalancers.Delete(s.ctx, "lb", o...) },
		},
	} {
		t.Run(tt.user, func(t *testing.T) {
			onSite(t, func(s *site) {
				tt.create(s)
				require.ErrorIs(s, tt.delete(s, provider.NoWait()), provider.ErrInProgress)
				time.Sleep(900 * time.Millisecond)
				assert.Subset(s, holdings(s.server), append(tt.parts, tt.user))

				// However often it asks, the call does not end before the parts have gone.
				for tt.delete(s, provider.NoWait()) != nil {
					time.Sleep(time.Millisecond)
				}
				assert.Empty(s, holdings(s.server))
			})
		})
	}
}

func TestDisks(t *testing.T) {
	scratch := provider.Disk{SizeGB: 10, Type: "fast"}
	kept := provider.Disk{SizeGB: 20, Type: "fast", Keep: true}
	runAll(t, map[string]func(*site){
		"they go with the machine unless they are kept": func(s *site) {
			spec := withDisks(scratch, kept)
			assert.Equal(s, spec.Template.Disks, s.instance(spec).Spec.Template.Disks)
			assert.Equal(s, "10Gi", s.at(api.KindVolume, "m-data0", "spec.resources.storage"))
			assert.JSONEq(s, `[{"sizeGB":10,"type":"fast"},{"sizeGB":20,"type":"fast","keep":true}]`,
				s.get(api.KindMachine, "m").GetAnnotations()["muster-disks"], "the stored format")
			assert.Empty(s, s.writes(func() { s.instance(spec) }))
			_, err := s.Instances.Ensure(s.ctx, withDisks(scratch))
			require.ErrorIs(s, err, provider.ErrNeedsReplace)

			require.NoError(s, s.Instances.Delete(s.ctx, "m"))
			assert.Equal(s, []string{"Volume/m-kept1"}, holdings(s.server))
			orphans, err := s.Orphans(s.ctx)
			require.NoError(s, err)
			assert.Empty(s, orphans)
			assert.Equal(s, []string{"POST machines"}, s.writes(func() { s.instance(spec) }), "a namesake gets the kept volume")
		},
		"keep can be turned on and off by a replacement": func(s *site) {
			for _, disk := range []provider.Disk{scratch, kept, scratch} {
				s.instance(withDisks(disk), provider.AllowReplace())
			}
			assert.Equal(s, "10Gi", s.at(api.KindVolume, "m-data0", "spec.resources.storage"))
			assert.Equal(s, "20Gi", s.at(api.KindVolume, "m-kept0", "spec.resources.storage"))
		},
		"a member that never ran keeps nothing": func(s *site) {
			spec := provider.NodeGroupSpec{Name: "web", Size: new(1), Template: withDisks(kept).Template}
			spec.Template.MachineType = "unschedulable"
			_, err := s.NodeGroups.Ensure(s.ctx, spec)
			require.ErrorIs(s, err, provider.ErrOutOfCapacity)
			require.NoError(s, s.NodeGroups.Delete(s.ctx, "web"))
			assert.Empty(s, holdings(s.server))
		},
		"what cannot be made is refused before any write": func(s *site) {
			s.create(`{kind: Volume, metadata: {name: m-kept0}}`)
			for field, disk := range map[string]provider.Disk{"template.disks[0]": kept, "template.disks[0].type": {SizeGB: 1}} {
				assert.Empty(s, s.writes(func() {
					_, err := s.Instances.Ensure(s.ctx, withDisks(disk))
					s.refused(err, provider.ErrInvalid, field)
				}))
			}
		},
		"a stockout of data volumes fails the machine": func(s *site) {
			got, err := s.Instances.Ensure(s.ctx, withDisks(provider.Disk{SizeGB: 1, Type: "unschedulable"}))
			require.ErrorIs(s, err, provider.ErrOutOfCapacity)
			assert.True(s, got.Status.NeverRan)

			s.patch(api.KindVolume, "m-data0", `{"spec":{"volumePoolRef":{"name":"new"}}}`)
			got, err = s.Instances.GetByName(s.ctx, "m")
			require.NoError(s, err)
			assert.Equal(s, provider.StatePending, got.Status.State, "the Event alone proves nothing")
		},
		"a stockout of boot volumes falls back": func(s *site) {
			spec := provider.NodeGroupSpec{Name: "web", Size: new(1), Template: template()}
			spec.Template.DiskGB = 20
			spec.Template.DiskType = "unschedulable"
			spec.Fallback = &provider.Fallback{Alternatives: []provider.Alternative{{DiskType: "fast"}}}
			assert.Equal(s, 1, s.group(spec).Status.Members[0].Choice)
		},
	})
}

func TestALaterTryBootsWithItsOwnBootstrapData(t *testing.T) {
	onSite(t, func(s *site) {
		cloud, err := ironcore.New(s.ctx, ironcore.Config{RESTConfig: s.server.RESTConfig(), Namespace: s.namespace, Transport: s.sent})
		require.NoError(s, err)
		tries := 0
		join := func(context.Context, provider.BootstrapRequest) (provider.UserData, error) {
			tries++
			return provider.UserData("token " + strconv.Itoa(tries)), nil
		}
		s.Client, err = provider.NewClient(cloud, provider.Options{Owner: "cluster-a", Bootstrap: map[string]provider.Bootstrap{"join": join}})
		require.NoError(s, err)
		spec := instanceSpec("m")
		spec.Bootstrap = "join"
		spec.Template.UserData = "base"

		s.server.SetQuota("Machine", 0)
		_, err = s.Instances.Ensure(s.ctx, spec)
		require.ErrorIs(s, err, provider.ErrQuotaExceeded)
		s.server.SetQuota("Machine", -1)
		time.Sleep(time.Hour)
		s.instance(spec)

		want := map[string]any{api.IgnitionKey: base64.StdEncoding.EncodeToString([]byte("token 2"))}
		assert.Equal(s, want, s.at(api.KindSecret, s.ignitionOf("m"), "data"))
		assert.Empty(s, s.writes(func() { s.instance(spec) }))
		require.NoError(s, s.Instances.Delete(s.ctx, "m"))
		assert.Empty(s, holdings(s.server))
	})
}
