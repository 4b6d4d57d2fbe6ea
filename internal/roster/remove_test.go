package roster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func TestRemove(t *testing.T) {
	for _, tt := range []struct {
		name, members, named string
		sizes, want          Sizes
		placeless            []string
	}{
		{"a member gives up its own place", "a1 b1 b2", "a1", Sizes{"a": 1, "b": 2}, Sizes{"a": 0, "b": 2}, nil},
		{"named twice, it counts once", "a1 a2", "a1 a1", Sizes{"a": 2}, Sizes{"a": 1}, nil},
		{"one too many has none", "a1 a2", "a1", Sizes{"a": 1}, Sizes{"a": 1}, nil},
		{"an old one gives up a vacant place", "a1:old a2:old a3", "a1", Sizes{"a": 2}, Sizes{"a": 1}, nil},
		{"in its own zone first", "a1:old b1:old b2:old", "a1", Sizes{"a": 1, "b": 2}, Sizes{"a": 0, "b": 2}, nil},
		{"or else in the largest", "a1:old b1:old c1:old", "a1", Sizes{"b": 1, "c": 2}, Sizes{"b": 1, "c": 1}, nil},
		{"but not in one that is full", "a1:old b1 b2", "a1", Sizes{"b": 2, "c": 1}, Sizes{"b": 2, "c": 0}, nil},
		{"or its newest unstarted successor's", "a1:old a2:unborn a3:pending", "a1", Sizes{"a": 2}, Sizes{"a": 1}, []string{"a3"}},
		{"but never a running one's", "a1:old a2", "a1", Sizes{"a": 1}, Sizes{"a": 1}, nil},
		{"nor a stopped one's", "a1:old a2:stopped", "a1", Sizes{"a": 1}, Sizes{"a": 1}, nil},
	} {
		t.Run(tt.name, func(t *testing.T) {
			before := maps.Clone(tt.sizes)
			sizes, placeless := Remove(Group{Sizes: tt.sizes, Members: members(tt.members)}, strings.Fields(tt.named))
			assert.Equal(t, tt.want, sizes)
			assert.Equal(t, tt.placeless, placeless)
			assert.Equal(t, before, tt.sizes, "its input was changed")
		})
	}
}

// randomGroup returns a group at some point of a roll, or of giving up zone c, and the text of its members.
func randomGroup(random *rand.Rand) (Group, string) {
	states := []string{"", "", "", "unborn", "pending", "stopped", "stockout"}
	sizes := Sizes{"a": random.IntN(5), "b": random.IntN(5)}
	var words []string
	add := func(zone, traits string, most int) {
		for range random.IntN(most + 1) {
			words = append(words, fmt.Sprintf("%s%d:%s,%s", zone, len(words), traits, states[random.IntN(len(states))]))
		}
	}
	for _, zone := range []string{"a", "b", "c"} {
		add(zone, "old", 2)
		add(zone, "leaving", 1)
		add(zone, "", sizes[zone])
	}
	text := strings.Join(words, " ")
	return Group{Sizes: sizes, Members: members(text), Rolls: true}, text
}

func TestRemovalCostsNoUnnamedRunningMember(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		g, text := randomGroup(random)
		var named []string
		ready := map[string]bool{}
		// A member that has run, holds a place and was not named must keep it.
		protected := map[string]bool{}
		for _, m := range g.Members {
			hasRun := m.State == provider.StateRunning || m.State == provider.StateStopped
			ready[m.ID] = m.State == provider.StateRunning && random.IntN(4) > 0
			switch {
			case m.Leaving:
			case random.IntN(3) == 0:
				named = append(named, m.ID)
			case hasRun && !m.Replacing:
				protected[m.ID] = true
			}
		}
		story := fmt.Sprintf("removing %v from %q with sizes %v", named, text, g.Sizes)

		sizes, placeless := Remove(g, named)
		require.Equal(t, max(g.Sizes.Total()-len(named), len(protected)), sizes.Total(), story)
		for zone, size := range sizes {
			require.GreaterOrEqual(t, size, 0, story)
			require.LessOrEqual(t, size, g.Sizes[zone], story)
		}

		g.Sizes = sizes
		for i, m := range g.Members {
			if slices.Contains(named, m.ID) || slices.Contains(placeless, m.ID) {
				g.Members[i].Leaving = true
			}
		}
		moves := Next(g, provider.Rollout{MaxSurge: new(1 + random.IntN(2)), MaxUnavailable: random.IntN(3)}, ready)
		for _, id := range slices.Concat(placeless, moves.Remove) {
			require.False(t, protected[id], "%s cost %s", story, id)
		}
	}
}
