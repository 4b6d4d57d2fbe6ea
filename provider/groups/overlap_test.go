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
	"github.com/muster/muster/retry"
)

const readTakes = 10 * time.Millisecond

// overlapping is a store with the two faults of Glance. It checks an update's revision some time before
// it writes, and it cannot tell the order of twins, so it lists the younger first.
type overlapping struct {
	*memory
	writeTakes time.Duration
}

func (s overlapping) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	time.Sleep(readTakes)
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
	const (
		size       = 5
		writeTakes = 100 * time.Millisecond
	)
	for _, c := range []struct {
		name   string
		exists bool
		// firstCallLasts, if set, cuts the first process's call short. It then calls again at once.
		firstCallLasts time.Duration
	}{
		{name: "a new group"},
		{name: "a group that grows", exists: true},
		{name: "a call that ends just after its claim", exists: true, firstCallLasts: readTakes + writeTakes + time.Millisecond},
	} {
		for apart := time.Millisecond; apart < 4*writeTakes; apart += 14 * time.Millisecond {
			run(t, fmt.Sprint(c.name, "/", apart, " apart"), func(t *testing.T, w *world) {
				if c.exists {
					w.ensure(web(1))
				}
				w.refuse = func(ctx context.Context, _ provider.InstanceSpec) error { return retry.Sleep(ctx, time.Second) }
				w.wire = func(config *groups.Config) {
					config.Store = overlapping{&w.store, writeTakes}
					config.ConfirmClaims = true
				}
				first, second := w.restart(), w.restart()

				var both sync.WaitGroup
				both.Go(func() {
					if c.firstCallLasts > 0 {
						_, err := first.NodeGroups.Ensure(w.within(c.firstCallLasts), web(size))
						assert.ErrorIs(t, err, context.DeadlineExceeded)
					}
					_, err := first.NodeGroups.Ensure(t.Context(), web(size))
					assert.NoError(t, err)
				})
				time.Sleep(apart)
				_, err := second.NodeGroups.Ensure(t.Context(), web(size))
				assert.NoError(t, err)
				both.Wait()

				assert.Equal(t, size, w.count(mock.CreateInstance))
				assert.Len(t, w.store.records, 1)
			})
		}
	}
}
