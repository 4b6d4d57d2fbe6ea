package turns

import (
	"maps"
	"sync"
	"time"
)

// forgetAfter is how long a table keeps a value that nobody has opened.
const forgetAfter = time.Hour

// Table holds one value for each name that is in use, or was lately. The zero
// value is empty, and it is safe for concurrent use.
type Table[V any] struct {
	mu       sync.Mutex
	rows     map[string]*row[V]
	prunedAt time.Time
}

type row[V any] struct {
	value     V
	users     int
	idleSince time.Time
}

// Open returns the value of that name, which create makes if there is none.
// Each Open needs a Close.
func (t *Table[V]) Open(name string, create func() V) V {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.prune()
	if t.rows == nil {
		t.rows = map[string]*row[V]{}
	}
	if t.rows[name] == nil {
		t.rows[name] = &row[V]{value: create()}
	}
	t.rows[name].users++
	return t.rows[name].value
}

// Close ends one use of a value. After the last one it calls keep, which has
// the value to itself, and forgets the value unless keep returns true.
func (t *Table[V]) Close(name string, keep func(V) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.rows[name]
	r.users--
	if r.users > 0 {
		return
	}
	r.idleSince = time.Now()
	if !keep(r.value) {
		delete(t.rows, name)
	}
}

func (t *Table[V]) prune() {
	if time.Since(t.prunedAt) <= forgetAfter {
		return
	}
	t.prunedAt = time.Now()
	maps.DeleteFunc(t.rows, func(_ string, r *row[V]) bool {
		return r.users == 0 && time.Since(r.idleSince) > forgetAfter
	})
}
