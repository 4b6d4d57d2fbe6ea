package driverkit

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

// Pick returns the item that has ref as its ID, or else the only one that has it
// as its name. Its errors name the field, and what is the cloud's word for an item.
func Pick[T any](field, what, ref string, items []T, identify func(T) (id, name string)) (T, error) {
	var (
		found, none T
		ids         []string
	)
	for _, item := range items {
		id, name := identify(item)
		if id == ref {
			return item, nil
		}
		if name == ref {
			found = item
			ids = append(ids, id)
		}
	}
	switch len(ids) {
	case 0:
		return none, provider.Invalid(field, "there is no %s %q", what, ref)
	case 1:
		return found, nil
	}
	slices.Sort(ids)
	return none, provider.Invalid(field, "the %s name %q is ambiguous, so use one of the IDs %s", what, ref, strings.Join(ids, ", "))
}

// cacheFor is how long a name is taken to mean the same thing: long enough for a plan, the check
// before a group's record is written and the creates that follow to share one lookup.
const cacheFor = 30 * time.Second

// Cache shares lookups of names, and keeps those that succeed for a short while. It is
// for what a spec refers to, never for the resources that a driver manages. The zero value is empty.
type Cache[K comparable, V any] struct {
	shared retry.Shared[K, V]
	mu     sync.Mutex
	known  map[K]cached[V]
}

type cached[V any] struct {
	value V
	at    time.Time
}

func (c cached[V]) expired() bool { return time.Since(c.at) >= cacheFor }

// Get returns the value for a key, from lookUp unless it is known. Callers must not modify it.
func (c *Cache[K, V]) Get(ctx context.Context, key K, lookUp func(context.Context) (V, error)) (V, error) {
	c.mu.Lock()
	known, ok := c.known[key]
	c.mu.Unlock()
	if ok && !known.expired() {
		return known.value, nil
	}
	value, err := c.shared.Get(ctx, key, lookUp)
	if err != nil {
		return value, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.known = map[K]cached[V]{}
	}
	maps.DeleteFunc(c.known, func(_ K, old cached[V]) bool { return old.expired() })
	c.known[key] = cached[V]{value, time.Now()}
	return value, nil
}

// Forget empties the cache, as when the cloud has refused something that came from it.
func (c *Cache[K, V]) Forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known = nil
}
