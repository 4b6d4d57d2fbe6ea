package gke_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/gke/gketest"
	"github.com/muster/muster/provider"
)

func TestResize(t *testing.T) {
	for name, c := range map[string]struct {
		from   []int
		resize provider.Resize
		want   []int
		writes string
	}{
		"grows evenly":                    {[]int{1, 1, 1}, provider.Resize{Size: 6}, []int{2, 2, 2}, "setSize"},
		"evens out while growing":         {[]int{2, 1, 0}, provider.Resize{Size: 6}, []int{2, 2, 2}, "setSize"},
		"never shrinks a zone to grow":    {[]int{3, 1, 0}, provider.Resize{Size: 6}, []int{3, 2, 1}, "resize resize"},
		"lets GKE drain for a shrink":     {[]int{2, 2, 2}, provider.Resize{Size: 3}, []int{1, 1, 1}, "setSize"},
		"shrinks to nothing":              {[]int{1, 1, 1}, provider.Resize{}, []int{0, 0, 0}, "setSize"},
		"never grows a zone to shrink":    {[]int{4, 0, 0}, provider.Resize{Size: 3}, []int{3, 0, 0}, "deleteInstances"},
		"leaves an uneven total it holds": {[]int{2, 1, 1}, provider.Resize{Size: 4}, []int{2, 1, 1}, ""},
		"grows one zone":                  {[]int{1, 1, 1}, provider.Resize{Size: 2, Zone: zoneB}, []int{1, 2, 1}, "resize"},
		"shrinks one zone":                {[]int{1, 1, 1}, provider.Resize{Zone: zoneC}, []int{1, 1, 0}, "deleteInstances"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				before := l.given(web(0))
				for i, zone := range []string{zoneA, zoneB, zoneC} {
					before = l.resize(provider.Resize{Zone: zone, Size: c.from[i]})
				}
				l.requests()
				after := l.resize(c.resize)
				assert.Equal(t, c.want, sizes(after))
				assert.Equal(t, c.writes, strings.Join(l.writes(), " "))
				if after.Status.TargetSize > before.Status.TargetSize {
					assert.Subset(t, names(after), names(before))
				} else {
					assert.Subset(t, names(before), names(after))
				}
			})
		})
	}
}

func TestShrinkTakesFailedMembersFirst(t *testing.T) {
	for _, c := range []struct {
		resize provider.Resize
		writes string
	}{
		{provider.Resize{Size: 1}, "deleteInstances setSize"},
		{provider.Resize{Size: 2, KeepRunning: true}, "deleteInstances"},
	} {
		run(t, gketest.Config{}, func(t *testing.T, l *lab) {
			before := l.given(web(2, zoneA))
			l.SetCapacity("", "", 2)
			_, err := l.groups.Resize(t.Context(), "web", provider.Resize{Size: 4})
			require.ErrorIs(t, err, provider.ErrOutOfCapacity)
			_, err = l.groups.Resize(t.Context(), "web", provider.Resize{Size: 1, KeepRunning: true})
			require.ErrorIs(t, err, provider.ErrConflict)
			l.requests()

			after := l.resize(c.resize)
			assert.Len(t, after.Status.Members, c.resize.Size)
			assert.Subset(t, names(before), names(after))
			assert.Equal(t, c.writes, strings.Join(l.writes(), " "))
		})
	}
}

func TestASliceIsAllOrNothing(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(2, zoneA)
		s.Template = slice("2x2x2")
		g := l.given(s)
		_, err := l.groups.Resize(t.Context(), "web", provider.Resize{Size: 1, Zone: zoneA})
		requireInvalid(t, err, "size")
		_, err = l.groups.RemoveMembers(t.Context(), "web", names(g)[:1])
		requireInvalid(t, err, "members")
		_, err = l.groups.ReplaceMembers(t.Context(), "web", names(g))
		require.ErrorIs(t, err, provider.ErrUnsupported)
		s.Zones = []string{zoneB}
		_, err = l.groups.Ensure(t.Context(), s)
		require.ErrorIs(t, err, provider.ErrNeedsReplace)
		assert.Empty(t, l.writes())

		g, err = l.groups.RemoveMembers(t.Context(), "web", names(g))
		require.NoError(t, err)
		assert.Zero(t, g.Status.TargetSize)
		assert.Len(t, l.resize(provider.Resize{Size: 2}).Status.Members, 2)
	})
}

// TestMovingZones starts a new process for every step.
func TestMovingZones(t *testing.T) {
	for name, c := range map[string]struct {
		from, to []string
		size     *int
		want     []int
	}{
		"adding one keeps the total":  {[]string{zoneA}, []string{zoneA, zoneB}, nil, []int{2, 2}},
		"leaving one keeps the total": {[]string{zoneA, zoneB}, []string{zoneB}, nil, []int{4}},
		"to another":                  {[]string{zoneA}, []string{zoneC}, new(4), []int{4}},
		"with a new size":             {[]string{zoneA, zoneB}, []string{zoneB, zoneC}, new(6), []int{3, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				l.given(web(4, c.from...))
				_, err := l.client.LoadBalancers.Ensure(t.Context(), provider.LoadBalancerSpec{
					Name: "front", Listeners: []provider.Listener{{Port: 80}}, Backends: &provider.Backends{NodeGroups: []string{"web"}},
				})
				require.NoError(t, err)
				s := web(0, c.to...)
				s.Size = c.size
				for passes := 0; ; passes++ {
					l.restart()
					if _, err = l.groups.Ensure(t.Context(), s, provider.NoWait()); err == nil {
						break
					}
					require.ErrorIs(t, err, provider.ErrInProgress)
					require.Less(t, passes, 50)
					running := 0
					for _, r := range l.Inventory() {
						if r.Collection == "instances" && r.Status == "RUNNING" {
							running++
						}
					}
					assert.GreaterOrEqual(t, running, 4)
					time.Sleep(20 * time.Second)
				}
				assert.Equal(t, c.want, sizes(l.get()))
				assert.Equal(t, map[string]string{"muster-owner": "test"}, l.pool().Config.Labels)
				lb, err := l.client.LoadBalancers.Get(t.Context(), "front")
				require.NoError(t, err)
				assert.Len(t, lb.Status.Listeners[0].Backends, l.get().Status.TargetSize)
			})
		})
	}
}

func TestMovingRefusesATotalThatDoesNotDivide(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := l.given(web(3, zoneA)).Spec
		s.Zones = []string{zoneA, zoneB}
		_, err := l.groups.Ensure(t.Context(), s)
		requireInvalid(t, err, "size")
		assert.Empty(t, l.writes())
	})
}

func TestReplaceMembers(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		var (
			mu      sync.Mutex
			removed []string
		)
		readyAt := time.Now().Add(time.Hour)
		l.options.ProgressDeadline = 2 * time.Hour
		l.options.Retry.Poll.Min = time.Minute
		l.options.Ready = func(context.Context, string, provider.Member) error {
			if time.Now().Before(readyAt) {
				return provider.ErrInProgress
			}
			return nil
		}
		l.options.BeforeRemove = func(_ context.Context, _ string, m provider.Member) error {
			mu.Lock()
			defer mu.Unlock()
			assert.False(t, time.Now().Before(readyAt))
			removed = append(removed, m.Name)
			return nil
		}
		l.restart()
		old := names(l.given(web(3, zoneA)))
		_, err := l.groups.ReplaceMembers(t.Context(), "web", old[:1], provider.UntilAccepted())
		require.NoError(t, err)
		time.Sleep(time.Minute)
		g := l.get()
		assert.Equal(t, []int{3, 4}, []int{g.Status.TargetSize, len(g.Status.Members)})
		// The successor's name is a stored format.
		sum := sha256.Sum256([]byte(old[0]))
		assert.Contains(t, names(g), fmt.Sprintf("%s%x", old[0][:len(old[0])-4], sum[:5]))

		for range 2 {
			l.restart()
			g, err = l.groups.ReplaceMembers(t.Context(), "web", old[:2])
			require.NoError(t, err)
		}
		assert.ElementsMatch(t, old[:2], removed)
		assert.Len(t, g.Status.Members, 3)
		assert.Contains(t, names(g), old[2])
		assert.Equal(t, []string{"createInstances", "deleteInstances", "createInstances", "deleteInstances"}, l.writes())
	})
}

func TestOnlyMembersCanBeRemoved(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		other := web(1, zoneA)
		other.Name = "web-2"
		stranger := l.given(other).Status.Members[0]
		ours := l.given(web(1, zoneA)).Status.Members[0]
		for _, ref := range []string{stranger.Name, stranger.ProviderID, "nobody", strings.Replace(ours.ProviderID, zoneA, zoneB, 1)} {
			_, err := l.groups.RemoveMembers(t.Context(), "web", []string{ours.ID, ref})
			requireInvalid(t, err, "members")
		}
		assert.Empty(t, l.writes())
	})
}

func TestPlacementThatGKEFillsInIsNotDrift(t *testing.T) {
	run(t, gketest.Config{}, func(t *testing.T, l *lab) {
		s := web(2, zoneA)
		s.Template = slice("2x2x2")
		s.Template.Placement.Policy = "generated"
		l.given(s)
		s.Template = slice("2x2x2")
		l.requireSettled(s)

		s.Size, s.Template = new(4), slice("2x2x4")
		_, err := l.groups.Ensure(t.Context(), s)
		require.ErrorIs(t, err, provider.ErrNeedsReplace)
	})
}

func TestAnAbandonedMoveUndoesNoLaterSize(t *testing.T) {
	for name, change := range map[string]func(*lab) *provider.NodeGroup{
		"a new total":      func(l *lab) *provider.NodeGroup { return l.resize(provider.Resize{Size: 8}) },
		"the present size": func(l *lab) *provider.NodeGroup { return l.resize(provider.Resize{Size: 4}) },
		"one zone":         func(l *lab) *provider.NodeGroup { return l.resize(provider.Resize{Size: 5, Zone: zoneB}) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, gketest.Config{}, func(t *testing.T, l *lab) {
				s := l.given(web(2, zoneA)).Spec
				s.Zones = []string{zoneA, zoneB}
				for len(l.pool().Locations) == 1 {
					_, err := l.groups.Ensure(t.Context(), s, provider.NoWait())
					require.ErrorIs(t, err, provider.ErrInProgress)
					time.Sleep(5 * time.Minute)
					l.restart()
				}
				require.Equal(t, "2", l.pool().Config.Labels["muster-size"])

				g := change(l)
				assert.Equal(t, names(g), names(l.ensure(g.Spec)))
			})
		})
	}
}
