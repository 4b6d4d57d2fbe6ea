package groups_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// mishaps are what can happen to the first record.
var mishaps = map[string]func(*memory){
	"lost":    func(s *memory) { s.records = s.records[1:] },
	"damaged": func(s *memory) { s.records[0].Data = []byte(`{"format":1,"siz`) },
	"newer":   func(s *memory) { s.records[0].Data = []byte(`{"format":99}`) },
	"packed wrongly": func(s *memory) {
		s.records[0].Err = provider.Errorf(provider.ErrFailed, "its checksum is wrong")
	},
}

// withMishap runs f in a new process, on the groups web and api behind one load balancer. The record of web has had the mishap.
func withMishap(t *testing.T, mishap string, f func(t *testing.T, w *world, webNames []string)) {
	run(t, mishap, func(t *testing.T, w *world) {
		names := memberNames(w.ensure(web(2)))
		w.ensure(api(1))
		w.ensureBalancer(balancer("front", "api", "web"))
		mishaps[mishap](&w.store)
		w.ResetRequests()
		w.restart()
		f(t, w, names)
	})
}

func TestABadRecordEmptiesNoLoadBalancer(t *testing.T) {
	for mishap := range mishaps {
		withMishap(t, mishap, func(t *testing.T, w *world, webNames []string) {
			_, err := w.client.LoadBalancers.Ensure(t.Context(), balancer("front", "api", "web"))
			assert.ErrorContains(t, err, `node group "web"`)
			assert.Empty(t, w.Writes())
			assert.Subset(t, w.backends("front"), webNames)
		})
	}
}

func TestABadRecordStopsNoOtherGroup(t *testing.T) {
	for mishap := range mishaps {
		withMishap(t, mishap, func(t *testing.T, w *world, webNames []string) {
			for _, size := range []int{3, 1} {
				apiNames := memberNames(w.ensure(api(size)))
				assert.ElementsMatch(t, slices.Concat(webNames, apiNames), w.backends("front"))
			}
			found, err := w.groups.List(t.Context())
			assert.Equal(t, mishap != "lost", err != nil, "%v", err)
			require.Len(t, found, 1)
			assert.Equal(t, "api", found[0].Spec.Name)
		})
	}
}

func TestAnUnreadableRecordMakesNoOrphan(t *testing.T) {
	for _, mishap := range []string{"damaged", "newer", "packed wrongly"} {
		withMishap(t, mishap, func(t *testing.T, w *world, _ []string) {
			w.store.records = w.store.records[:1]
			orphans, err := w.client.Orphans(t.Context())
			assert.Error(t, err)
			require.Len(t, orphans, 1, "what else there is to find is found")
			assert.Equal(t, "api", orphans[0].NodeGroup)

			_, err = w.client.Sweep(t.Context(), 0, provider.SweepUnrecorded())
			assert.Error(t, err)
			assert.Len(t, w.machineNames(), 2)
			assert.NotContains(t, w.machineNames(), orphans[0].Name)
		})
	}
}

func TestMachinesWithNoRecordAreSweptOnlyOnRequest(t *testing.T) {
	withMishap(t, "lost", func(t *testing.T, w *world, webNames []string) {
		orphans, err := w.client.Orphans(t.Context())
		require.NoError(t, err)
		require.Len(t, orphans, 2)
		for _, o := range orphans {
			assert.Contains(t, webNames, o.Name)
			assert.True(t, o.Unrecorded)
			assert.Contains(t, o.Reason, "ensure the group")
		}

		swept, err := w.client.Sweep(t.Context(), 0)
		require.NoError(t, err)
		assert.Empty(t, swept)
		swept, err = w.client.Sweep(t.Context(), time.Hour, provider.SweepUnrecorded())
		require.NoError(t, err)
		assert.Empty(t, swept, "the grace holds for these too")
		assert.Empty(t, w.Writes())

		swept, err = w.client.Sweep(t.Context(), 0, provider.SweepUnrecorded())
		require.NoError(t, err)
		assert.Equal(t, orphans, swept)
		assert.Len(t, w.machineNames(), 1)
	})
}

func TestAGroupWithABadRecordCanBeDeleted(t *testing.T) {
	for _, mishap := range []string{"lost", "damaged", "packed wrongly"} {
		withMishap(t, mishap, func(t *testing.T, w *world, _ []string) {
			require.NoError(t, w.groups.Delete(t.Context(), "web"))
			assert.Equal(t, mock.UpdateLoadBalancer, w.Writes()[0].Op, "its machines leave before they are deleted")
			assert.Len(t, w.store.records, 1)
			assert.Len(t, w.machineNames(), 1)
			assert.Equal(t, w.machineNames(), w.backends("front"))
		})
	}
}

func TestARecordIsRefusedElsewhere(t *testing.T) {
	for name, elsewhere := range map[string]provider.InstanceTraits{
		"another project": {Project: "green", Region: "north"},
		"another region":  {Project: "blue", Region: "south"},
	} {
		run(t, name, func(t *testing.T, w *world) {
			member := w.ensure(web(2)).Status.Members[0].ID
			before := slices.Clone(w.store.records)
			w.traits = elsewhere
			w.misread(misreads{denied: everything})
			w.ResetRequests()
			ctx := t.Context()
			groups := w.restart().NodeGroups

			failure := func(_ *provider.NodeGroup, err error) error { return err }
			for call, err := range map[string]error{
				"Get":            failure(groups.Get(ctx, "web")),
				"Ensure":         failure(groups.Ensure(ctx, web(2))),
				"Ensure, Adopt":  failure(groups.Ensure(ctx, web(2), provider.Adopt())),
				"Resize":         failure(groups.Resize(ctx, "web", provider.Resize{Size: 1})),
				"Reconcile":      failure(groups.Reconcile(ctx, "web")),
				"RemoveMembers":  failure(groups.RemoveMembers(ctx, "web", []string{member})),
				"ReplaceMembers": failure(groups.ReplaceMembers(ctx, "web", []string{member})),
				"Delete":         groups.Delete(ctx, "web"),
			} {
				assert.ErrorIs(t, err, provider.ErrConflict, call)
				assert.ErrorContains(t, err, `project "blue", region "north"`, call)
			}
			assert.Empty(t, w.Writes())
			assert.Equal(t, before, w.store.records)
		})
	}
}

// withRelease1Record runs f in a new process, on a group whose record does not say where it was made.
func withRelease1Record(t *testing.T, name string, f func(*testing.T, *world)) {
	run(t, name, func(t *testing.T, w *world) {
		w.ensure(web(2))
		time.Sleep(time.Hour)
		w.setRecordField("location", "")
		w.setRecordField("serial", "")
		w.ResetRequests()
		w.restart()
		f(t, w)
	})
}

func TestARecordOfRelease1(t *testing.T) {
	withRelease1Record(t, "learns its location where its machines are", func(t *testing.T, w *world) {
		plan, err := w.groups.Plan(t.Context(), web(2))
		require.NoError(t, err)
		assert.Equal(t, provider.ActionNone, plan.Action)
		assert.NotContains(t, w.recordFields(), "location")

		w.ensure(web(2))
		assert.JSONEq(t, `{"project":"blue","region":"north"}`, string(w.recordFields()["location"]))
		assert.JSONEq(t, "1", string(w.recordFields()["format"]))
		assert.Empty(t, w.Writes())
	})
	withRelease1Record(t, "is left alone where they are not", func(t *testing.T, w *world) {
		before := slices.Clone(w.store.records)
		w.traits.Project = "green"
		w.misread(misreads{denied: everything})
		_, err := w.restart().NodeGroups.Ensure(t.Context(), web(2))
		assert.ErrorIs(t, err, provider.ErrConflict)
		assert.ErrorContains(t, err, "Adopt")
		assert.Empty(t, w.Writes())
		assert.Equal(t, before, w.store.records)
	})
	withRelease1Record(t, "is adopted if they have really gone", func(t *testing.T, w *world) {
		for _, name := range w.machineNames() {
			require.NoError(t, w.Remove(provider.KindInstance, name))
		}
		w.ensure(web(2), provider.Adopt())
		assert.Len(t, w.machineNames(), 2)
		assert.Contains(t, w.recordFields(), "location")
	})
}

func TestASpecTooLargeForARecordIsRefused(t *testing.T) {
	unlimited := mock.Config{Capabilities: func(c *provider.Capabilities) { c.MaxUserData = 0 }}
	runOn(t, "before any write", unlimited, func(t *testing.T, w *world) {
		spec := web(1)
		spec.Template.UserData = provider.UserData(strings.Repeat("x", 5<<20))
		_, err := w.groups.Ensure(t.Context(), spec)
		require.ErrorIs(t, err, provider.ErrInvalid)
		assert.Less(t, len(err.Error()), 10_000)
		assert.Empty(t, w.store.records)
	})
}
