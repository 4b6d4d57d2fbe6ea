package aws

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/aws/awstest"
	"github.com/muster/muster/provider"
)

// richInstance sets every field.
func richInstance() provider.InstanceSpec {
	return provider.InstanceSpec{
		Name: "solo", Zone: awstest.ZoneB,
		Template: provider.Template{
			MachineType: "g5.xlarge", Image: awstest.ImageParameter, Network: awstest.VPC, PublicIP: true,
			Labels: map[string]string{"kubernetes.io/cluster/a": "owned", "odd *?": `a,"b"\`}, UserData: "#cloud-config\nsecret: 世界\n",
			DiskGB: 40, DiskType: "gp2", Disks: []provider.Disk{{SizeGB: 100}, {SizeGB: 500, Type: "st1", Keep: true}},
			Reservation: &provider.Reservation{Name: awstest.Reservation}, Placement: &provider.Placement{Policy: awstest.PlacementGroup},
		},
		Extensions: provider.Extend(InstanceExtension{
			SecurityGroups: []string{"nodes", "default"}, InstanceProfile: awstest.InstanceProfile, KeyPair: awstest.KeyPair,
			Subnets: []string{"private-a", "private-b"},
		}),
	}
}

func TestEveryFieldReachesTheInstance(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		made := must(s.Instances.Ensure(t.Context(), richInstance()))(t)
		assert.Regexp(t, `^aws:///us-east-1b/i-[0-9a-f]{17}$`, made.Status.ProviderID)
		assert.Equal(t, richInstance().Template.Labels, made.Status.Labels)
		assert.True(t, made.Status.HasUserData)
		require.Len(t, made.Status.Addresses, 2)
		assert.Equal(t, provider.AddressExternal, made.Status.Addresses[1].Type)

		raw := s.rawInstance(made.Status.ProviderID)
		assert.Equal(t, ec2types.HttpTokensStateRequired, raw.MetadataOptions.HttpTokens)
		assert.Equal(t, awstest.KeyPair, *raw.KeyName)
		assert.Equal(t, awstest.PlacementGroup, *raw.Placement.GroupName)
		assert.Contains(t, *raw.IamInstanceProfile.Arn, awstest.InstanceProfile)
		assert.Regexp(t, "^cr-", *raw.CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId)
		assert.Len(t, raw.SecurityGroups, 2)
		volumes := must(s.ec2.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{}))(t).Volumes
		assert.Equal(t, []provider.Disk{{SizeGB: 40, Type: "gp2"}, {SizeGB: 100, Type: "gp3"}, {SizeGB: 500, Type: "st1", Keep: true}}, disksOf(raw, volumes))

		must(s.Instances.Stop(t.Context(), "solo"))(t)
		s.restart()
		s.readOnly(func() {
			assert.Equal(t, made.Version, must(s.Instances.Ensure(t.Context(), richInstance()))(t).Version)
			must(s.Instances.Ensure(t.Context(), made.Spec))(t)
		})
		require.NoError(t, s.Instances.Delete(t.Context(), "solo"))
		assert.Equal(t, []awstest.Resource{{Kind: "volume", ID: *volumes[2].VolumeId}}, s.cloud.Inventory(), "the disk that is kept")
	})
}

type specEdit func(*provider.InstanceSpec)

func extended(e InstanceExtension) specEdit {
	return func(s *provider.InstanceSpec) { s.Extensions = provider.Extend(e) }
}

func TestWhatReplacesAnInstance(t *testing.T) {
	type spec = provider.InstanceSpec
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		first := instanceSpec()
		first.Template.UserData = "first"
		raw := s.rawInstance(must(s.Instances.Ensure(t.Context(), first))(t).Status.ProviderID)
		s.cloud.RepointImage()
		for i, tt := range []struct {
			edit    specEdit
			changed string
		}{
			{edit: func(*spec) {}},
			{edit: func(s *spec) { s.Template.Image = *raw.ImageId }},
			{edit: func(s *spec) { s.Template.Network = awstest.DefaultVPC }},
			{edit: func(s *spec) { s.Template.Subnet = "default-a" }},
			{edit: func(s *spec) { s.Template.DiskGB = 8 }},
			{edit: func(s *spec) { s.Template.Reservation = &provider.Reservation{} }},
			{edit: extended(InstanceExtension{SecurityGroups: []string{"default"}, Subnets: []string{"default-a", "default-b"}})},
			{func(s *spec) { s.Template.Image = awstest.ImageParameter }, "template.image"},
			{func(s *spec) { s.Template.UserData = "second" }, "template.userData"},
			{func(s *spec) { s.Template.DiskGB = 9 }, "template.diskGB"},
			{func(s *spec) { s.Template.PublicIP = true }, "template.publicIP"},
			{func(s *spec) { s.Template.Spot = true }, "template.spot"},
			{func(s *spec) { s.Template.Subnet = "private-a" }, "template.network"},
			{func(s *spec) { s.Template.Placement = &provider.Placement{Policy: awstest.PlacementGroup} }, "template.placement.policy"},
			{func(s *spec) { s.Template.Reservation = &provider.Reservation{Affinity: provider.ReservationNone} }, "template.reservation.affinity"},
			{extended(InstanceExtension{SecurityGroups: []string{"nodes"}}), fieldSecurityGroups},
			{extended(InstanceExtension{KeyPair: awstest.KeyPair}), fieldKeyPair},
		} {
			next := *first.DeepCopy()
			tt.edit(&next)
			plan, err := s.Instances.Plan(t.Context(), next)
			if tt.changed == "" {
				require.NoError(t, err, "case %d", i)
				assert.Equal(t, provider.ActionNone, plan.Action, "case %d", i)
				continue
			}
			require.ErrorIs(t, err, provider.ErrNeedsReplace, tt.changed)
			assert.Equal(t, tt.changed, plan.Fields[0].Field)
		}
	})
}

func TestABadInstanceIsRefusedBeforeAnyWrite(t *testing.T) {
	type spec = provider.InstanceSpec
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		for _, tt := range []struct {
			edit  specEdit
			code  provider.Code
			field string
		}{
			{func(s *spec) { s.Template.Image = "" }, provider.ErrInvalid, "template.image"},
			{func(s *spec) { s.Template.Image = "no*" }, provider.ErrInvalid, "template.image"},
			{func(s *spec) { s.Template.Image = "/no/such/parameter" }, provider.ErrInvalid, "template.image"},
			{func(s *spec) { s.Template.MachineType = "t3.*" }, provider.ErrInvalid, "template.machineType"},
			{func(s *spec) { s.Template.Network = awstest.VPC }, provider.ErrInvalid, fieldSubnets},
			{func(s *spec) { s.Template.Subnet = "default-b" }, provider.ErrInvalid, "zone"},
			{func(s *spec) { s.Template.DiskGB = 4 }, provider.ErrInvalid, "template.diskGB"},
			{func(s *spec) { s.Template.DiskType = "fast" }, provider.ErrInvalid, "template.diskType"},
			{func(s *spec) { s.Template.Disks = []provider.Disk{{SizeGB: 1, Type: "fast"}} }, provider.ErrInvalid, "template.disks[0].type"},
			{func(s *spec) { s.Template.Labels = map[string]string{"Name": "x"} }, provider.ErrInvalid, "template.labels"},
			{func(s *spec) { s.Template.Labels = map[string]string{"aws:x": "x"} }, provider.ErrInvalid, "template.labels"},
			{func(s *spec) { s.Template.Placement = &provider.Placement{Compact: true} }, provider.ErrUnsupported, "template.placement.compact"},
			{func(s *spec) { s.Template.Placement = &provider.Placement{Policy: "none"} }, provider.ErrInvalid, "template.placement.policy"},
			{func(s *spec) { s.Template.Reservation = &provider.Reservation{Name: "none"} }, provider.ErrInvalid, "template.reservation.name"},
			{extended(InstanceExtension{KeyPair: "none"}), provider.ErrInvalid, fieldKeyPair},
			{extended(InstanceExtension{SecurityGroups: []string{"none"}}), provider.ErrInvalid, fieldSecurityGroups},
			{extended(InstanceExtension{Subnets: []string{"private-a", "public-a"}}), provider.ErrInvalid, fieldSubnets},
			{extended(InstanceExtension{Subnets: []string{"private-a", "default-b"}}), provider.ErrInvalid, fieldSubnets},
		} {
			bad := instanceSpec()
			tt.edit(&bad)
			s.readOnly(func() { requireRefused(t, errorOf(s.Instances.Ensure(t.Context(), bad)), tt.code, tt.field) })
		}

		// Only a launch can tell whether a profile exists.
		bad := instanceSpec()
		extended(InstanceExtension{InstanceProfile: "none"})(&bad)
		requireRefused(t, errorOf(s.Instances.Ensure(t.Context(), bad)), provider.ErrInvalid, fieldInstanceProfile)
	})
}

func TestTheMostLabelsFitBesideTheMarks(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		rich := richInstance()
		spec := provider.NodeGroupSpec{Name: "web", Size: new(1), Template: rich.Template, Extensions: rich.Extensions}
		clear(spec.Template.Labels)
		for i := range maxLabels {
			spec.Template.Labels[fmt.Sprintf("%0128d", i)] = strings.Repeat("é", maxTagValue)
		}
		member := must(s.NodeGroups.Ensure(t.Context(), spec, provider.InSet("blue")))(t).Status.Members[0]
		assert.Equal(t, spec.Template.Labels, must(s.Instances.Get(t.Context(), member.ProviderID))(t).Spec.Template.Labels)
	})
}

func TestLabelReachesTheInterface(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		s.cloud.AddInstance("theirs")
		must(s.Instances.Label(t.Context(), "theirs", map[string]string{"cluster": "a"}))(t)
		nic := must(s.ec2.DescribeNetworkInterfaces(t.Context(), &ec2.DescribeNetworkInterfacesInput{}))(t).NetworkInterfaces[0]
		assert.Equal(t, tags{"cluster": "a"}, tagsOf(nic.TagSet))
	})
}

func TestAdoptionComparesTheRealDisks(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		id := s.cloud.AddInstance("solo")
		spec := instanceSpec()
		spec.Template.DiskGB = 20
		require.ErrorIs(t, errorOf(s.Instances.Ensure(t.Context(), spec, provider.Adopt())), provider.ErrNotOwned)
		spec.Template.DiskGB = 8
		assert.Equal(t, id, must(s.Instances.Ensure(t.Context(), spec, provider.Adopt()))(t).Status.ID)
	})
}

func TestALaunchThatDiesWhilePending(t *testing.T) {
	t.Run("fails an instance, which can then be deleted", func(t *testing.T) {
		onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
			s.cloud.SellOut(awstest.SellOut{Late: true})
			require.ErrorIs(t, errorOf(s.Instances.Ensure(t.Context(), richInstance())), provider.ErrOutOfCapacity)
			assert.True(t, must(s.Instances.GetByName(t.Context(), "solo"))(t).Status.NeverRan)
			require.NoError(t, s.Instances.Delete(t.Context(), "solo"))
			s.restart()
			assert.Empty(t, must(s.Instances.List(t.Context()))(t))
		})
	})
	t.Run("can be deleted though EC2 will not tag it", func(t *testing.T) {
		onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
			s.cloud.SellOut(awstest.SellOut{Late: true})
			require.ErrorIs(t, errorOf(s.Instances.Ensure(t.Context(), instanceSpec())), provider.ErrOutOfCapacity)
			s.cloud.Fail("CreateTags", 100, awstest.Error{Status: 400, Code: "InvalidInstanceID.NotFound"})
			require.NoError(t, s.Instances.Delete(t.Context(), "solo"))
		})
	})
	t.Run("makes a group back off, and recover", func(t *testing.T) {
		onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
			restore := s.cloud.SellOut(awstest.SellOut{Late: true})
			sent := s.requests(func() {
				assert.ErrorIs(t, errorOf(s.NodeGroups.Ensure(t.Context(), groupSpec(2))), provider.ErrOutOfCapacity)
			})
			assert.Equal(t, 2, count(sent, "RunInstances"))
			restore()
			time.Sleep(time.Minute)
			s.restart()
			assert.Equal(t, provider.StateRunning, must(s.NodeGroups.Ensure(t.Context(), groupSpec(2)))(t).Status.State)
			assert.Len(t, must(s.Instances.List(t.Context()))(t), 2)
		})
	})
}

func TestFallback(t *testing.T) {
	for _, tt := range []struct {
		name       string
		shortage   awstest.SellOut
		zones      []string
		fallback   provider.Fallback
		wantZone   string
		wantChoice int
	}{
		{
			name: "from spot to on-demand", shortage: awstest.SellOut{SpotOnly: true}, zones: []string{awstest.ZoneA},
			fallback: provider.Fallback{Alternatives: []provider.Alternative{{Spot: new(false)}}}, wantZone: awstest.ZoneA, wantChoice: 1,
		},
		{
			name: "after a launch that dies", shortage: awstest.SellOut{MachineType: "g5.xlarge", Late: true}, zones: []string{awstest.ZoneA},
			fallback: provider.Fallback{Alternatives: []provider.Alternative{{MachineType: "t3.small"}}}, wantZone: awstest.ZoneA, wantChoice: 1,
		},
		{
			name: "from a zone that lacks the type", shortage: awstest.SellOut{Zone: awstest.ZoneB}, zones: []string{awstest.ZoneA, awstest.ZoneC},
			fallback: provider.Fallback{OtherZones: true}, wantZone: awstest.ZoneA,
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
				s.cloud.SellOut(tt.shortage)
				spec := groupSpec(2)
				spec.Zones = tt.zones
				spec.Template.MachineType = "g5.xlarge"
				spec.Template.Spot = true
				spec.Fallback = &tt.fallback
				members := must(s.NodeGroups.Ensure(t.Context(), spec))(t).Status.Members
				require.Len(t, members, 2)
				for _, m := range members {
					assert.Equal(t, tt.wantZone, m.Zone)
					assert.Equal(t, tt.wantChoice, m.Choice)
				}
			})
		})
	}
}

func TestLaunchesKeepToEC2sLimit(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		spec := groupSpec(60)
		spec.Zones = nil
		spec.Template.MachineType = "g5.xlarge"
		zones := map[string]int{}
		sent := s.requests(func() {
			for _, m := range must(s.NodeGroups.Ensure(t.Context(), spec))(t).Status.Members {
				zones[m.Zone]++
			}
		})
		assert.Equal(t, 60, count(sent, "RunInstances"), "none is throttled")
		assert.Len(t, zones, 2, "the members spread over the zones that have the type")
	})
}

func TestBeforeCreateEditsTheLaunch(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		s.restart(func(c *Config, _ *provider.Options) {
			c.BeforeCreate = func(_ context.Context, input *ec2.RunInstancesInput) error {
				input.DisableApiTermination = new(true)
				return nil
			}
		})
		must(s.Instances.Ensure(t.Context(), instanceSpec()))(t)
		assert.ErrorIs(t, s.Instances.Delete(t.Context(), "solo"), provider.ErrInUse)
	})
}

func TestGetDoesNotBelieveThatANewInstanceHasNoTags(t *testing.T) {
	onEmulator(t, awstest.Config{Delays: awstest.Delays{ReadLag: 20 * time.Second}}, func(t *testing.T, s *site) {
		id := must(s.Instances.Ensure(t.Context(), instanceSpec()))(t).Status.ProviderID
		require.ErrorIs(t, errorOf(s.Instances.Get(t.Context(), id, provider.NoWait())), provider.ErrUnavailable)
		assert.Equal(t, owner, must(s.Instances.Get(t.Context(), id))(t).Owner)
	})
}

func TestCanonicalID(t *testing.T) {
	const id = "i-0123456789abcdef0"
	d := &instances{catalog: &catalog{region: "us-west-2"}}
	for given, want := range map[string]string{
		"aws:///us-west-2a/" + id:        "aws:///us-west-2a/" + id,
		"aws://us-west-2a/" + id:         "aws:///us-west-2a/" + id,
		"aws:///us-west-2-lax-1a/" + id:  "aws:///us-west-2-lax-1a/" + id,
		"aws:////" + id:                  "aws:////" + id,
		"aws:///" + id:                   "aws:////" + id,
		id:                               "aws:////" + id,
		"i-0123abcd":                     "aws:////i-0123abcd",
		"aws:///us-east-1a/" + id:        "",
		"aws:///us-west-20a/" + id:       "",
		"aws:///us-west-2a/i-12":         "",
		"aws:///us-west-2a/x/" + id:      "",
		"aws:///us-west-2a/" + id + "\n": "",
		"gce:///us-west-2a/" + id:        "",
	} {
		got, err := d.CanonicalID(given)
		assert.Equal(t, want, got, given)
		if want == "" {
			assert.ErrorIs(t, err, provider.ErrInvalid, given)
		}
	}
}

func TestAnIDWithoutAZoneFindsItsInstance(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		made := must(s.Instances.Ensure(t.Context(), instanceSpec()))(t)
		assert.Equal(t, made, must(s.Instances.Get(t.Context(), made.Status.ID))(t))
		spec := balancerSpec()
		spec.Backends.Instances = []string{"aws:////" + made.Status.ID}
		assert.Equal(t, "solo", must(s.LoadBalancers.Ensure(t.Context(), spec))(t).Status.Listeners[0].Backends[0].Name)
		require.NoError(t, s.Instances.Delete(t.Context(), "aws:////"+made.Status.ID))
		assert.Empty(t, s.ids("instance"))
	})
}

func TestCatalog(t *testing.T) {
	onEmulator(t, awstest.Config{}, func(t *testing.T, s *site) {
		assert.Len(t, must(s.Zones(t.Context()))(t), 3, "without the Local Zone")
		assert.Equal(t, &provider.MachineType{
			Name: "g5.xlarge", CPUs: 4, MemoryMiB: 16384, Architecture: "amd64", Accelerators: []provider.Accelerator{{Type: "nvidia-a10g", Count: 1}},
		}, must(s.MachineType(t.Context(), provider.MachineTypeRequest{Name: "g5.xlarge", Zone: awstest.ZoneA}))(t))
		assert.Equal(t, "arm64", must(s.MachineType(t.Context(), provider.MachineTypeRequest{Name: "m6g.large"}))(t).Architecture)
		assert.ErrorIs(t, errorOf(s.MachineType(t.Context(), provider.MachineTypeRequest{Name: "g5.xlarge", Zone: awstest.ZoneC})), provider.ErrNotFound)
	})
}
