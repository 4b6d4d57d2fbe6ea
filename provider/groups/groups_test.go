package groups_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

func TestNoLiveMachineIsLostWithTheRecord(t *testing.T) {
	for name, tamper := range map[string]func(store *memory, early groups.Record){
		"a lost record": func(store *memory, _ groups.Record) { store.records = nil },
		"a lost update": func(store *memory, early groups.Record) { store.records[0] = early },
		"an elder twin": func(store *memory, early groups.Record) {
			early.ID = "twin"
			store.records = slices.Insert(store.records, 0, early)
		},
	} {
		run(t, name, func(t *testing.T, w *world) {
			w.ensure(web(2))
			early := w.store.records[0]
			before := w.ensure(web(4))
			tamper(&w.store, early)
			w.ResetRequests()
			after := w.ensure(web())
			assert.ElementsMatch(t, machines(before), machines(after))
			assert.Equal(t, 4, after.Status.TargetSize)
			assert.Empty(t, w.Writes())
			assert.Len(t, w.store.records, 1)
		})
	}
	run(t, "but Delete finds them all the same", func(t *testing.T, w *world) {
		w.ensure(web(2))
		w.store.records = nil
		orphans, err := w.restart().Orphans(t.Context())
		require.NoError(t, err)
		assert.Len(t, orphans, 2)
		require.NoError(t, w.groups.Delete(t.Context(), "web"))
		assert.Empty(t, w.Inventory())
	})
}

func TestAPartialListChangesNothing(t *testing.T) {
	run(t, "no replacement", func(t *testing.T, w *world) {
		before := w.ensure(web(2))
		w.misread(misreads{unlisted: named(before.Status.Members[0].Name)})
		w.ResetRequests()
		assert.Equal(t, before, w.ensure(web(2)))
		mend := w.Inject(mock.Fault{Op: mock.GetInstance})
		_, err := w.groups.Ensure(t.Context(), web(2))
		assert.ErrorIs(t, err, provider.ErrUnavailable)
		assert.Empty(t, w.Writes())
		mend()
		require.NoError(t, w.groups.Delete(t.Context(), "web"))
		assert.Empty(t, w.Inventory(), "and no leak")
	})
}

func TestANewerRecordIsLeftUntouched(t *testing.T) {
	run(t, "by every call", func(t *testing.T, w *world) {
		w.ensure(web(1))
		w.store.records[0].Data = []byte(`{"format":3}`)
		before := slices.Clone(w.store.records)
		w.ResetRequests()
		_, err := w.groups.Ensure(t.Context(), web(2))
		assert.ErrorIs(t, err, provider.ErrUnsupported)
		assert.ErrorIs(t, w.groups.Delete(t.Context(), "web"), provider.ErrUnsupported)
		assert.Equal(t, before, w.store.records)
		assert.Empty(t, w.Writes())
	})
}

func TestFailedMembersAreTriedAgainEverMoreRarely(t *testing.T) {
	for code, limit := range map[provider.Code]func(*mock.Cloud, int){
		provider.ErrQuotaExceeded: func(c *mock.Cloud, n int) { c.SetQuota(provider.KindInstance, n) },
		provider.ErrOutOfCapacity: func(c *mock.Cloud, n int) { c.SetCapacity("az1", n) },
	} {
		run(t, string(code), func(t *testing.T, w *world) {
			spec := web(3)
			spec.Zones = []string{"az1"}
			limit(w.Cloud, 2)
			var group *provider.NodeGroup
			for start := time.Now(); time.Since(start) < 10*time.Minute; time.Sleep(5 * time.Second) {
				var err error
				group, err = w.restart().NodeGroups.Ensure(t.Context(), spec)
				require.ErrorIs(t, err, code)
			}
			assert.InDelta(t, 3+5.5, w.count(mock.CreateInstance), 1.5)
			limit(w.Cloud, -1)
			time.Sleep(5 * time.Minute)
			for i, m := range w.ensure(spec).Status.Members {
				assert.Equal(t, group.Status.Members[i].ID, m.ID, "a member keeps its ID until it has run")
				assert.Equal(t, provider.StateRunning, m.State)
			}
			assert.Len(t, w.Inventory(), 3)
		})
	}
	run(t, "one refusal stands for the members not tried", func(t *testing.T, w *world) {
		w.SetQuota(provider.KindInstance, 0)
		group, err := w.groups.Ensure(t.Context(), web(500))
		require.ErrorIs(t, err, provider.ErrQuotaExceeded)
		assert.LessOrEqual(t, w.count(mock.CreateInstance), 10)
		for _, m := range group.Status.Members {
			require.ErrorIs(t, m.Error, provider.ErrQuotaExceeded)
		}
	})
	run(t, "one that has run is reported and kept", func(t *testing.T, w *world) {
		broken := w.ensure(web(1)).Status.Members[0]
		require.NoError(t, w.SetInstanceState(broken.Name, provider.StateFailed))
		time.Sleep(time.Hour)
		group, err := w.groups.Ensure(t.Context(), web(2))
		assert.ErrorContains(t, err, "1 of 2 members failed: "+broken.Name)
		assert.Equal(t, provider.StateRunning, group.Status.Members[1].State, "the others finish first")
		assert.Zero(t, w.count(mock.DeleteInstance))
		_, err = w.groups.ReplaceMembers(t.Context(), "web", []string{broken.ID})
		assert.NoError(t, err)
	})
}

func TestChangingZones(t *testing.T) {
	for _, tt := range []struct {
		name     string
		from, to []string
		want     map[string]int
		replaced int
	}{
		{"left out, they stay", []string{"az1", "az2"}, nil, map[string]int{"az1": 2, "az2": 2}, 0},
		{"a new zone moves nobody", []string{"az1"}, []string{"az1", "az2"}, map[string]int{"az1": 4}, 0},
		{"nor does naming the cloud's choice", nil, []string{"az1"}, map[string]int{"az1": 4}, 0},
		{"a zone that is given up is rolled away", []string{"az1", "az2"}, []string{"az2"}, map[string]int{"az2": 4}, 2},
	} {
		run(t, tt.name, func(t *testing.T, w *world) {
			spec := web(4)
			spec.Zones = tt.from
			w.ensure(spec)
			spec.Zones = tt.to
			got := map[string]int{}
			for _, m := range w.ensure(spec).Status.Members {
				got[m.Zone]++
			}
			assert.Equal(t, tt.want, got)
			assert.Equal(t, tt.replaced, w.count(mock.DeleteInstance))
		})
	}
}

func TestRepairs(t *testing.T) {
	run(t, "a lost label is put back in place", func(t *testing.T, w *world) {
		spec := web(1)
		spec.Template.Labels = map[string]string{"tier": "web"}
		member := w.ensure(spec).Status.Members[0]
		require.NoError(t, w.EditInstance(member.Name, func(s *provider.InstanceSpec) { s.Template.Labels = nil }))
		w.ensure(spec)
		in, err := w.restart().Instances.Get(t.Context(), member.ProviderID)
		require.NoError(t, err)
		assert.Equal(t, spec.Template.Labels, in.Status.Labels)
	})
	run(t, "a long roll is not taken for a fight", func(t *testing.T, w *world) {
		spec := web(12)
		w.ensure(spec)
		spec.Template.MachineType = "medium"
		assert.Equal(t, provider.StateRunning, w.ensure(spec).Status.State)
		assert.Equal(t, 12, w.count(mock.DeleteInstance))
	})
	run(t, "a member named in three ways goes once", func(t *testing.T, w *world) {
		m := w.ensure(web(3)).Status.Members[0]
		group, err := w.groups.RemoveMembers(t.Context(), "web", []string{m.ID, m.Name, m.ProviderID})
		require.NoError(t, err)
		assert.Equal(t, 2, group.Status.TargetSize)
		assert.Equal(t, 1, w.count(mock.DeleteInstance))
	})
	run(t, "a member that has gone is remembered for a day", func(t *testing.T, w *world) {
		first := []string{w.ensure(web(3)).Status.Members[0].ID}
		for _, later := range []time.Duration{0, 23 * time.Hour} {
			time.Sleep(later)
			group, err := w.groups.RemoveMembers(t.Context(), "web", first)
			require.NoError(t, err)
			assert.Equal(t, 2, group.Status.TargetSize)
		}
		time.Sleep(2 * time.Hour)
		w.ensure(web(1))
		_, err := w.groups.RemoveMembers(t.Context(), "web", first)
		assert.ErrorIs(t, err, provider.ErrInvalid)
	})
}

func TestTheLargestGroup(t *testing.T) {
	run(t, fmt.Sprint(groups.MaxSize), func(t *testing.T, w *world) {
		_, err := w.groups.Ensure(t.Context(), web(groups.MaxSize+1))
		require.ErrorIs(t, err, provider.ErrInvalid)
		assert.Len(t, w.ensure(web(groups.MaxSize)).Status.Members, groups.MaxSize)
		assert.Less(t, len(w.store.records[0].Data), 1<<20)
		require.NoError(t, w.groups.Delete(t.Context(), "web"))
		assert.Zero(t, w.count(mock.GetInstance))
		assert.Empty(t, w.Inventory())
	})
}
