package groups_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// overlapping is a store with the two faults of Glance. It checks an update's revision some time before
// it writes, and it cannot tell the order of twins, so it lists the younger first.
type overlapping struct {
	*memory
	writeTakes time.Duration
}

func (s overlapping) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	time.Sleep(10 * time.Millisecond)
	records, err := s.memory.List(ctx, q)
	slices.Reverse(records)
	return records, err
}

func (s overlapping) Put(ctx context.Context, r groups.Record) (groups.Record, error) {
	before, _ := s.memory.List(ctx, groups.Query{})
	time.Sleep(s.writeTakes)
	if r.ID == "" {
		return s.memory.Put(ctx, r)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	wasCurrent := slices.ContainsFunc(before, func(old groups.Record) bool { return old.ID == r.ID && old.Revision == r.Revision })
	i := slices.IndexFunc(s.records, func(old groups.Record) bool { return old.ID == r.ID })
	if !wasCurrent || i < 0 {
		return r, provider.Errorf(provider.ErrConflict, "the record has changed")
	}
	s.serial++
	r.Revision = strconv.Itoa(s.serial)
	s.records[i] = r
	return r, nil
}

func TestOverlappingClaimsMakeNoExtraMachine(t *testing.T) {
	const size = 5
	for _, c := range []struct {
		name   string
		exists bool
	}{
		{"a new group", false},
		{"a group that grows", true},
	} {
		for apart := time.Millisecond; apart < 400*time.Millisecond; apart += 30 * time.Millisecond {
			runOn(t, fmt.Sprint(c.name, "/", apart, " apart"), mock.Config{Latency: 200 * time.Millisecond}, func(t *testing.T, w *world) {
				if c.exists {
					w.ensure(web(1))
				}
				var both sync.WaitGroup
				for _, writeTakes := range []time.Duration{100 * time.Millisecond, 180 * time.Millisecond} {
					w.wire = func(config *groups.Config) {
						config.Store = overlapping{&w.store, writeTakes}
						config.ConfirmClaims = true
					}
					client := w.restart()
					both.Go(func() {
						_, err := client.NodeGroups.Ensure(t.Context(), web(size))
						assert.NoError(t, err)
					})
					time.Sleep(apart)
				}
				both.Wait()
				assert.Equal(t, size, w.count(mock.CreateInstance))
				assert.Len(t, w.store.records, 1)
			})
		}
	}
}
