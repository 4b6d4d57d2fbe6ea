// Package expiring has a map that forgets. It starts no goroutine.
package expiring

import (
	"maps"
	"sync"
	"time"
)

// Map keeps each value for a fixed time after it was last set. It is safe for concurrent use.
type Map[K comparable, V any] struct {
	keep time.Duration

	mu       sync.Mutex
	items    map[K]item[V]
	prunedAt time.Time
}

type item[V any] struct {
	value V
	setAt time.Time
}

// New returns an empty map that keeps values for so long.
func New[K comparable, V any](keep time.Duration) *Map[K, V] {
	return &Map[K, V]{keep: keep, items: map[K]item[V]{}}
}

// Get returns the value for a key, and whether there is one.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.get(key)
}

func (m *Map[K, V]) get(key K) (value V, ok bool) {
	it, ok := m.items[key]
	if !ok || m.expired(it) {
		return value, false
	}
	return it.value, true
}

// Has reports whether there is a value for a key.
func (m *Map[K, V]) Has(key K) bool {
	_, ok := m.Get(key)
	return ok
}

// Set stores a value.
func (m *Map[K, V]) Set(key K, value V) {
	m.Update(key, func(v *V) { *v = value })
}

// Update changes the value for a key, or a zero value if there is none, and
// stores it. change must not use the map.
func (m *Map[K, V]) Update(key K, change func(*V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.prunedAt) >= m.keep {
		m.prunedAt = time.Now()
		maps.DeleteFunc(m.items, func(_ K, it item[V]) bool { return m.expired(it) })
	}
	value, _ := m.get(key)
	change(&value)
	m.items[key] = item[V]{value, time.Now()}
}

// Delete forgets a key.
func (m *Map[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.items, key)
}

// Values returns all values, in no order.
func (m *Map[K, V]) Values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	var values []V
	for _, it := range m.items {
		if !m.expired(it) {
			values = append(values, it.value)
		}
	}
	return values
}

func (m *Map[K, V]) expired(it item[V]) bool { return time.Since(it.setAt) >= m.keep }
