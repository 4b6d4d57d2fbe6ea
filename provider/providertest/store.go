package providertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// RunStore checks that a [groups.Store] keeps its contract. newStore is called
// for each case, and may return the same store every time: each case has owners
// of its own, and deletes what it made. It waits for nothing, so it can run in real time.
func RunStore(t *testing.T, newStore func(*testing.T) groups.Store) {
	for _, c := range []struct {
		name string
		run  func(storeCase)
	}{
		{"a record comes back as it was put", storeKeepsContent},
		{"a stale revision is refused", storeRefusesStaleWrites},
		{"a second record of a name is refused or listed after the first", storeOrdersTwins},
		{"a query selects by the whole owner and name", storeSelects},
		{"a deletion is final, and can be repeated", storeDeletes},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := storeCase{t: t, store: newStore(t), owner: "suite-" + strings.ToLower(rand.Text()[:8])}
			defer s.cleanUp()
			c.run(s)
		})
	}
}

type storeCase struct {
	t     *testing.T
	store groups.Store
	owner string
}

// neighbour's name begins with the owner's, so that a match by prefix shows.
func (s storeCase) neighbour() string { return s.owner + "-2" }

func (s storeCase) cleanUp() {
	ctx := context.WithoutCancel(s.t.Context())
	for _, owner := range []string{s.owner, s.neighbour()} {
		records, err := s.store.List(ctx, groups.Query{Owner: owner})
		assert.NoError(s.t, err, "cleaning up")
		for _, r := range records {
			assert.NoError(s.t, s.store.Delete(ctx, r), "cleaning up")
		}
	}
}

func (s storeCase) create(owner, name string) groups.Record {
	s.t.Helper()
	return s.put(groups.Record{Owner: owner, Name: name, Data: []byte(`{"first":true}`)})
}

func (s storeCase) put(r groups.Record) groups.Record {
	s.t.Helper()
	stored, err := s.store.Put(s.t.Context(), r)
	require.NoError(s.t, err)
	require.NotEmpty(s.t, stored.ID)
	require.NotEqual(s.t, r.Revision, stored.Revision, "the revision must change with every Put")
	return stored
}

func (s storeCase) list(q groups.Query) []groups.Record {
	s.t.Helper()
	records, err := s.store.List(s.t.Context(), q)
	require.NoError(s.t, err)
	return records
}

func (s storeCase) ids(q groups.Query) (ids []string) {
	s.t.Helper()
	for _, r := range s.list(q) {
		ids = append(ids, r.ID)
	}
	return ids
}

// requireStored fails unless r is the only record of its name.
func (s storeCase) requireStored(r groups.Record) {
	s.t.Helper()
	records := s.list(groups.Query{Owner: r.Owner, Name: r.Name})
	require.Len(s.t, records, 1)
	got := records[0]
	require.Equal(s.t, []string{r.Owner, r.Name, r.ID, r.Revision}, []string{got.Owner, got.Name, got.ID, got.Revision})
	require.True(s.t, bytes.Equal(r.Data, got.Data), "the data differs")
	require.True(s.t, bytes.Equal(r.UserData, got.UserData), "the user data differs")
}

func storeKeepsContent(s storeCase) {
	r := s.create(s.owner, "web")
	assert.False(s.t, r.CreatedAt.IsZero(), "CreatedAt")
	s.requireStored(r)
	// The largest group's record, in text that compresses about as well.
	var large strings.Builder
	for large.Len() < 1<<20-100 {
		large.WriteString(`{"name":"web-` + rand.Text()[:5] + `","zone":"az1","id":"cloud:///` + rand.Text()[:16] + `"},`)
	}
	for _, content := range []struct{ data, userData string }{
		{`{"text":"é, 世界, 🙂 and \"quotes\""}`, "#cloud-config\r\nruncmd: [echo 🙂]\n"},
		{"[" + large.String() + "{}]", strings.Repeat("# padding\n", 4000)},
		{`{}`, ""},
	} {
		r.Data = []byte(content.data)
		r.UserData = []byte(content.userData)
		next := s.put(r)
		require.Equal(s.t, r.ID, next.ID, "a record keeps its ID")
		r.Revision = next.Revision
		s.requireStored(r)
	}
}

func storeRefusesStaleWrites(s storeCase) {
	first := s.create(s.owner, "web")
	current := first
	// The second update brings back the first content, which must not bring back its revision.
	for _, data := range [][]byte{[]byte(`{"second":true}`), first.Data} {
		current.Data = data
		current = s.put(current)

		stale := first
		stale.Data = []byte(`{"stale":true}`)
		require.ErrorIs(s.t, errorOf(s.store.Put(s.t.Context(), stale)), provider.ErrConflict)
		s.requireStored(current)
	}
}

func storeOrdersTwins(s storeCase) {
	first := s.create(s.owner, "web")
	first.Data = []byte(`{"inUse":true}`)
	first = s.put(first)
	twin, err := s.store.Put(s.t.Context(), groups.Record{Owner: s.owner, Name: "web", Data: []byte(`{}`)})
	if err != nil {
		require.ErrorIs(s.t, err, provider.ErrConflict)
		s.requireStored(first)
		return
	}
	require.Equal(s.t, []string{first.ID, twin.ID}, s.ids(groups.Query{Owner: s.owner, Name: "web"}))
}

func storeSelects(s storeCase) {
	web := s.create(s.owner, "web").ID
	longer := s.create(s.owner, "web-2").ID
	neighbours := s.create(s.neighbour(), "web").ID

	assert.Equal(s.t, []string{web}, s.ids(groups.Query{Owner: s.owner, Name: "web"}))
	assert.ElementsMatch(s.t, []string{web, longer}, s.ids(groups.Query{Owner: s.owner}))
	assert.Empty(s.t, s.ids(groups.Query{Owner: s.owner, Name: "we"}))
	assert.Subset(s.t, s.ids(groups.Query{}), []string{web, longer, neighbours})
	everyones := s.ids(groups.Query{Name: "web"})
	assert.Subset(s.t, everyones, []string{web, neighbours})
	assert.NotContains(s.t, everyones, longer)
}

func storeDeletes(s storeCase) {
	ctx := s.t.Context()
	old := s.create(s.owner, "web")
	for range 2 {
		require.NoError(s.t, s.store.Delete(ctx, old))
	}
	require.Empty(s.t, s.list(groups.Query{Owner: s.owner}))
	require.ErrorIs(s.t, errorOf(s.store.Put(ctx, old)), provider.ErrConflict, "an update must not bring a record back")

	successor := s.create(s.owner, "web")
	require.NotEqual(s.t, old.ID, successor.ID)
	require.ErrorIs(s.t, errorOf(s.store.Put(ctx, old)), provider.ErrConflict, "an update must not reach a successor")
	if err := s.store.Delete(ctx, old); err != nil {
		require.ErrorIs(s.t, err, provider.ErrConflict)
	}
	s.requireStored(successor)
}
