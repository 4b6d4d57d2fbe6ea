package openstack

import (
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// noise does not compress.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

// checkStore runs on the lab too.
func checkStore(t testing.TB, o *outsider, owner string) {
	store := &imageStore{session: o.session}
	stored := func() []groups.Record {
		records, err := store.List(o.ctx, groups.Query{Owner: owner, Name: "web"})
		require.NoError(t, err)
		return records
	}
	first, err := store.Put(o.ctx, groups.Record{Owner: owner, Name: "web", Data: []byte(`{"a": "🙂"}`)})
	require.NoError(t, err)
	defer func() { assert.NoError(t, store.Delete(o.ctx, first), "a second deletion") }()
	require.Equal(t, []groups.Record{first}, stored())

	r := first
	for _, next := range []groups.Record{
		{Data: noise(300_000), UserData: noise(49_149)},
		{Data: noise(10), UserData: noise(49_149)},
		{Data: noise(70_000)},
	} {
		r.Data, r.UserData = next.Data, next.UserData
		r, err = store.Put(o.ctx, r)
		require.NoError(t, err)
		require.True(t, assert.ObjectsAreEqual([]groups.Record{r}, stored()), "with %d bytes of data", len(r.Data))
	}
	_, err = store.Put(o.ctx, first)
	require.ErrorIs(t, err, provider.ErrConflict, "a stale revision")

	require.NoError(t, store.Delete(o.ctx, r))
	assert.Empty(t, stored())
	_, err = store.Put(o.ctx, r)
	assert.ErrorIs(t, err, provider.ErrConflict, "a deleted record")
}

func TestTheImageStoreKeepsRecordsOfAnySize(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) { checkStore(w, w.outsider(), owner) })
}

func TestUpdatesLeaveUserDataAloneAndReuseRevisionKeys(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		store := &imageStore{session: w.outsider().session}
		r, err := store.Put(w.ctx, groups.Record{Owner: owner, Name: "web", Data: []byte("{}"), UserData: []byte("secret")})
		require.NoError(w, err)
		for _, request := range w.during(func() {
			for range revisionKeys + 1 {
				r, err = store.Put(w.ctx, r)
				require.NoError(w, err)
			}
		}) {
			require.NotContains(w, request.Body, propUserData)
			require.NotContains(w, request.Body, "muster_rev_256")
		}
		records, err := store.List(w.ctx, groups.Query{})
		require.NoError(w, err)
		assert.Equal(w, []groups.Record{r}, records)
	})
}

func TestTwinRecordsComeOldestFirstThenTheOneInUse(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		store := &imageStore{session: w.outsider().session}
		put := func(r groups.Record) groups.Record {
			r.Owner, r.Name, r.Data = owner, "web", []byte("{}")
			r, err := store.Put(w.ctx, r)
			require.NoError(w, err)
			return r
		}
		oldest := put(groups.Record{})
		time.Sleep(time.Second)
		for range 5 {
			put(groups.Record{})
		}
		used := put(put(groups.Record{}))
		records, err := store.List(w.ctx, groups.Query{Owner: owner})
		require.NoError(w, err)
		assert.Equal(w, []groups.Record{oldest, used}, records[:2])
	})
}

func TestARecordThatCannotBeReadIsLeftAlone(t *testing.T) {
	for property, want := range map[string]provider.Code{propLayout: provider.ErrUnsupported, propData + "0": provider.ErrFailed} {
		t.Run(property, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				id, o := w.group(groupSpec("web", 2)).Status.ID, w.outsider()
				o.do(o.glance, http.MethodPatch, route("images", id), []object{{"op": "add", "path": "/" + property, "value": "2"}})
				assert.Empty(w, w.during(func() {
					_, err := w.NodeGroups.Ensure(w.ctx, groupSpec("web", 3))
					assert.ErrorIs(w, err, want)
					assert.ErrorContains(w, err, id)
				}).writes())

				// The way out that the error names.
				w.cloud.Delete(id)
				assert.Empty(w, w.during(func() { w.group(groupSpec("web", 2)) }).to(http.MethodPost, "/servers"))
			})
		})
	}
}

func TestOnlyADamagedRecordCanBeDeletedUnread(t *testing.T) {
	for property, want := range map[string]error{propLayout: provider.ErrUnsupported, propData + "0": nil} {
		t.Run(property, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				id, o := w.group(groupSpec("web", 2)).Status.ID, w.outsider()
				w.group(groupSpec("db", 1))
				o.do(o.glance, http.MethodPatch, route("images", id), []object{{"op": "add", "path": "/" + property, "value": "2"}})
				readable, err := w.NodeGroups.List(w.ctx)
				assert.ErrorContains(w, err, id)
				assert.Len(w, readable, 1)

				writes := w.during(func() { assert.ErrorIs(w, w.NodeGroups.Delete(w.ctx, "web"), want) }).writes()
				if want != nil {
					assert.Empty(w, writes)
					return
				}
				assert.Len(w, w.cloud.Inventory(emu.KindServer), 1)
				assert.Len(w, w.cloud.Inventory(emu.KindImage), 1)
			})
		})
	}
}

func TestAnotherProjectsImageIsNoRecord(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		w.cloud.Inject(emu.Fault{Times: 1, Service: emu.Glance, Status: 200, Body: `{"images": [
			{"id": "1", "owner": "other", "tags": ["muster.record", "muster.owner=cluster-a", "muster.group=web"]}]}`})
		_, err := w.NodeGroups.Get(w.ctx, "web")
		assert.ErrorIs(w, err, provider.ErrNotFound)
	})
}
