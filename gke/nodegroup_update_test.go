package gke_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	compute "google.golang.org/api/compute/v1"
	container "google.golang.org/api/container/v1beta1"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func TestChanges(t *testing.T) {
	type spec = provider.NodeGroupSpec
	const (
		inPlace = iota
		rolls
		replaces
	)
	with := func(e gke.NodeGroupExtension) func(*spec) { return func(s *spec) { s.Extensions = provider.Extend(e) } }
	for _, c := range []struct {
		field  string
		edit   func(*spec)
		effect int
		writes string
	}{
		{"bounds.max", func(s *spec) { s.Bounds = &provider.Bounds{Max: 9} }, inPlace, "update"},
		{"rollout.maxUnavailable", func(s *spec) { s.Rollout.MaxUnavailable = 1 }, inPlace, "update"},
		{"rollout.progressDeadline", func(s *spec) { s.Rollout.ProgressDeadline = provider.Duration(time.Hour) }, inPlace, "update"},
		{"template.nodeLabels.a", func(s *spec) { s.Template.NodeLabels = nil }, inPlace, "update"},
		{"template.taints", func(s *spec) { s.Template.Taints = nil }, inPlace, "update"},
		{"extensions.gke.tags", with(gke.NodeGroupExtension{Tags: []string{}}), inPlace, "update"},
		{"extensions.gke.autoUpgrade", with(gke.NodeGroupExtension{AutoUpgrade: new(false)}), inPlace, "setManagement"},
		{"extensions.gke.autoscaling.max", with(gke.NodeGroupExtension{Autoscaling: &gke.Autoscaling{Enabled: true, Max: 5}}), inPlace, "setAutoscaling"},
		{"template.machineType", func(s *spec) { s.Template.MachineType, s.Template.DiskGB = "e2-medium", 50 }, rolls, "update"},
		{"template.image", func(s *spec) { s.Template.Image = "ubuntu_containerd" }, rolls, "update"},
		{"template.labels.a", func(s *spec) { s.Template.Labels = nil }, rolls, "update"},
		{"template.accelerators", func(s *spec) { s.Template.Accelerators = []provider.Accelerator{{Type: "nvidia-l4", Count: 1}} }, replaces, "delete create"},
		{"extensions.gke.version", with(gke.NodeGroupExtension{Version: "1.35"}), rolls, "update"},
		{"extensions.gke.maxRunDuration", with(gke.NodeGroupExtension{MaxRunDuration: provider.Duration(time.Hour)}), rolls, "update"},
		{"template.diskType", func(s *spec) { s.Template.DiskType, s.Template.Taints, s.Size = "pd-ssd", nil, new(1) }, rolls, "update setSize update"},
		{"size", func(s *spec) { s.Template.DiskType, s.Size = "pd-ssd", new(3) }, rolls, "update setSize"},
		{"template.spot", func(s *spec) { s.Template.Spot = true }, replaces, "delete create"},
		{"template.reservation.name", func(s *spec) { s.Template.Reservation = &provider.Reservation{Name: "r"} }, replaces, "delete create"},
		{"template.placement.compact", func(s *spec) { s.Template.Placement = &provider.Placement{Compact: true} }, replaces, "delete create"},
		{"extensions.gke.serviceAccount", with(gke.NodeGroupExtension{ServiceAccount: "a@example.com"}), replaces, "delete create"},
	} {
		t.Run(c.field, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(2, zoneA)
				s.Template.Labels, s.Template.NodeLabels = map[string]string{"a": "b"}, map[string]string{"a": "b"}
				s.Template.Taints = []provider.Taint{{Key: "a", Effect: provider.TaintNoExecute}}
				s.Extensions = provider.Extend(gke.NodeGroupExtension{Version: "1.34", Tags: []string{"a"}})
				before := l.given(s)
				c.edit(&s)

				plan, err := l.groups.Plan(t.Context(), s)
				assert.Contains(t, fmt.Sprint(plan.Fields), "{"+c.field+" ")
				if c.effect == replaces {
					require.ErrorIs(t, err, provider.ErrNeedsReplace)
					_, err = l.groups.Ensure(t.Context(), s)
					require.ErrorIs(t, err, provider.ErrNeedsReplace)
				} else {
					require.NoError(t, err)
				}
				require.Empty(t, l.writes())

				after := l.ensure(s, provider.AllowReplace())
				assert.Equal(t, c.writes, strings.Join(l.writes(), " "))
				assert.Equal(t, c.effect == inPlace, slices.Contains(names(before), names(after)[0]))
				assert.Equal(t, provider.StateRunning, after.Status.State)
				l.requireSettled(s)
			})
		})
	}
}

func TestReplacingForgetsNothing(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.given(web(3, zoneA))
		s := web(3)
		s.Template.Spot = true
		_, err := l.groups.Ensure(t.Context(), s, provider.AllowReplace())
		requireInvalid(t, err, "zones")
		s.Size, s.Zones = nil, []string{zoneA}
		_, err = l.groups.Ensure(t.Context(), s, provider.AllowReplace())
		requireInvalid(t, err, "size")
		s.Size, s.Template.MachineType = new(3), "huge"
		_, err = l.groups.Ensure(t.Context(), s, provider.AllowReplace())
		requireInvalid(t, err, "template.machineType")
		assert.Empty(t, l.writes())
	})
}

func TestRolloutBecomesUpgradeSettings(t *testing.T) {
	for _, c := range []struct{ surge, unavailable int }{{1, 0}, {2, 0}, {0, 2}} {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			s := web(4, zoneA)
			l.given(s)
			s.Rollout, s.Template.MachineType = provider.Rollout{MaxSurge: &c.surge, MaxUnavailable: c.unavailable}, "e2-medium"
			least, most := 4, 4
			for {
				_, err := l.groups.Ensure(t.Context(), s, provider.NoWait())
				if err == nil {
					break
				}
				require.ErrorIs(t, err, provider.ErrInProgress)
				members := slices.DeleteFunc(l.get().Status.Members, func(m provider.Member) bool { return m.Leaving })
				most = max(most, len(members))
				least = min(least, len(slices.DeleteFunc(members, func(m provider.Member) bool { return m.State != provider.StateRunning })))
				time.Sleep(5 * time.Second)
				l.restart()
			}
			assert.Equal(t, []int{4 - c.unavailable, 4 + c.surge}, []int{least, most})
			assert.Equal(t, 4, l.get().Status.TargetSize)
			assert.NotContains(t, l.writes(), "setSize", "surge is never taken for the size")
		})
	}
}

func TestFailedRoll(t *testing.T) {
	for name, mend := range map[string]func(*lab, *provider.NodeGroupSpec){
		"resumes when there is room": func(l *lab, _ *provider.NodeGroupSpec) { l.SetCapacity("", "e2-medium", -1) },
		"resumes when GKE has forgotten it": func(l *lab, _ *provider.NodeGroupSpec) {
			l.SetCapacity("", "e2-medium", -1)
			time.Sleep(2 * time.Hour)
		},
		"turns back": func(_ *lab, s *provider.NodeGroupSpec) { s.Template.MachineType = "e2-small" },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(2, zoneA)
				before := l.given(s)
				l.SetCapacity("", "e2-medium", 0)
				s.Template.MachineType = "e2-medium"
				for range 2 {
					_, err := l.groups.Ensure(t.Context(), s)
					require.ErrorIs(t, err, provider.ErrOutOfCapacity)
					l.restart()
				}
				assert.Equal(t, []string{"update"}, l.writes(), "the second call must back off")
				time.Sleep(time.Minute)
				assert.Equal(t, names(before), names(l.get()))

				mend(l, &s)
				for _, m := range l.ensure(s).Status.Members {
					assert.False(t, m.Outdated)
				}
				l.requireSettled(s)
			})
		})
	}
}

func TestAdoptionTouchesNoNode(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.behindOurBack(l.outside.Create(cluster, &container.CreateNodePoolRequest{NodePool: &container.NodePool{
			Name: "web", InitialNodeCount: 1, Autoscaling: &container.NodePoolAutoscaling{Enabled: true, MinNodeCount: 1, MaxNodeCount: 3},
			UpgradeSettings: &container.UpgradeSettings{Strategy: "BLUE_GREEN"},
		}}).Do())
		before, err := l.groups.Get(t.Context(), "web", provider.IncludeUnowned())
		require.NoError(t, err)
		var e gke.NodeGroupExtension
		require.NoError(t, before.Spec.Extensions.Decode(&e))
		assert.Equal(t, gke.Autoscaling{Enabled: true, Min: 3, Max: 9, LocationPolicy: gke.LocationBalanced}, *e.Autoscaling)

		_, err = l.groups.Ensure(t.Context(), before.Spec)
		require.ErrorIs(t, err, provider.ErrNotOwned)
		after := l.ensure(before.Spec, provider.Adopt(), provider.InSet("blue"))
		assert.Equal(t, provider.Marks{Owner: "test", Set: "blue"}, after.Marks)
		assert.Equal(t, names(before), names(after))
		assert.Equal(t, []string{"update"}, l.writes())
	})
}

func TestMarksSurviveReplacedNodeLabels(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.given(web(3))
		l.behindOurBack(l.outside.Update(webPath, &container.UpdateNodePoolRequest{Labels: &container.NodeLabels{Labels: map[string]string{"a": "b"}}}).Do())
		l.ensure(web(3))
		assert.Equal(t, map[string]string{"muster-owner": "test"}, l.pool().Config.Labels)
	})
}

// TestStoredRecord reads labels as a released version wrote them, in the middle of a move.
func TestStoredRecord(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.behindOurBack(l.outside.Create(cluster, &container.CreateNodePoolRequest{NodePool: &container.NodePool{
			Name: "web", InitialNodeCount: 2, Config: &container.NodeConfig{Labels: map[string]string{
				"muster-owner": "test", "muster-set": "blue", "muster-bounds": "1-12", "muster-deadline": "1h30m0s",
				"muster-size": "2", "muster-leaving": "b.c",
			}},
		}}).Do())
		g := l.get()
		assert.Equal(t, provider.Marks{Owner: "test", Set: "blue"}, g.Marks)
		assert.Equal(t, &provider.Bounds{Min: 1, Max: 12}, g.Spec.Bounds)
		assert.Equal(t, provider.Duration(90*time.Minute), g.Spec.Rollout.ProgressDeadline)
		assert.Empty(t, g.Spec.Template.NodeLabels)
		for _, z := range g.Status.Zones {
			assert.Equal(t, z.Name != zoneA, z.Leaving)
		}
		g.Spec.Zones = []string{zoneA}
		assert.Equal(t, []int{2}, sizes(l.ensure(g.Spec)))
	})
}

func TestACancelledUpgradeIsNotResumed(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(1, zoneA)
		zone := l.given(s).Status.Zones[0]
		// A new template with no operation is how a roll that GKE has put off looks.
		manager, err := l.compute.InstanceGroupManagers.Get(gketest.Project, zoneA, path.Base(zone.ID)).Do()
		require.NoError(t, err)
		template, err := l.compute.RegionInstanceTemplates.Get(gketest.Project, gketest.Region, path.Base(manager.InstanceTemplate)).Do()
		require.NoError(t, err)
		template.Name = "newer"
		template.Properties.MachineType = "e2-medium"
		op, err := l.compute.RegionInstanceTemplates.Insert(gketest.Project, gketest.Region, template).Do()
		require.NoError(t, err)
		_, err = l.compute.InstanceGroupManagers.SetInstanceTemplate(gketest.Project, zoneA, manager.Name,
			&compute.InstanceGroupManagersSetInstanceTemplateRequest{InstanceTemplate: op.TargetLink}).Do()
		require.NoError(t, err)
		require.True(t, l.get().Status.Members[0].Outdated)
		l.requireSettled(s)

		l.Inject(gketest.Fault{OperationError: "ABORTED", Times: 1})
		other := web(1, zoneA)
		other.Template.DiskGB = 50
		_, err = l.groups.Ensure(t.Context(), other)
		require.ErrorIs(t, err, provider.ErrFailed)
		time.Sleep(time.Minute)
		l.requireSettled(s)
	})
}

func TestScopesThatGKEAddsAreNotDrift(t *testing.T) {
	const auth = "https://www.googleapis.com/auth/"
	scoped := func(names ...string) provider.NodeGroupSpec {
		var e gke.NodeGroupExtension
		for _, name := range names {
			e.OAuthScopes = append(e.OAuthScopes, auth+name)
		}
		s := web(1, zoneA)
		s.Extensions = provider.Extend(e)
		return s
	}
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := scoped("compute", "devstorage.read_only")
		l.given(s)
		require.Contains(t, l.pool().Config.OauthScopes, auth+"monitoring.write")
		l.requireSettled(s)

		for _, other := range [][]string{{"compute"}, {"compute", "devstorage.read_only", "monitoring"}} {
			_, err := l.groups.Ensure(t.Context(), scoped(other...))
			require.ErrorIs(t, err, provider.ErrNeedsReplace)
		}
	})
}

func TestAPoolIsNotDeletedForOneThatGKEWouldRefuse(t *testing.T) {
	type spec = provider.NodeGroupSpec
	with := func(e gke.NodeGroupExtension) func(*spec) { return func(s *spec) { s.Extensions = provider.Extend(e) } }
	for field, spoil := range map[string]func(*spec){
		"template.image":                        func(s *spec) { s.Template.Image = "debian-12" },
		"template.additionalNetworks[0].subnet": func(s *spec) { s.Template.AdditionalNetworks = []provider.NetworkAttachment{{Network: "extra"}} },
		"extensions.gke.maxPodsPerNode":         with(gke.NodeGroupExtension{MaxPodsPerNode: 7}),
		"extensions.gke.bootDiskKMSKey":         with(gke.NodeGroupExtension{ConfidentialStorage: true}),
		"size":                                  with(gke.NodeGroupExtension{QueuedProvisioning: true, Autoscaling: &gke.Autoscaling{Enabled: true, Max: 4}}),
	} {
		t.Run(field, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := web(1, zoneA)
				l.given(s)
				s.Template.Spot = true
				spoil(&s)
				_, err := l.groups.Ensure(t.Context(), s, provider.AllowReplace())
				assert.Empty(t, l.writes())
				requireInvalid(t, err, field)
			})
		})
	}
}

func TestNewLabelsKeepThoseOfGooglesOtherTools(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		l.config.BeforeCreate = func(_ provider.NodeGroupSpec, p *container.NodePool) error {
			p.Config.ResourceLabels["goog-terraform-provisioned"] = "true"
			return nil
		}
		l.restart()
		s := web(1, zoneA)
		l.given(s)
		s.Template.Labels = map[string]string{"a": ""}
		l.ensure(s)
		assert.Subset(t, l.pool().Config.ResourceLabels, map[string]string{"a": "", "goog-terraform-provisioned": "true"})
		l.requireSettled(s)
	})
}
