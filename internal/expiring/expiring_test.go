package expiring

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAValueLastsFromWhenItWasLastSet(t *testing.T) {
	increment := func(m *Map[string, int]) { m.Update("a", func(n *int) { *n++ }) }
	for _, tt := range []struct {
		name string
		// The value is set to 1 for a minute. act comes after so long, and the check 40 seconds later.
		after time.Duration
		act   func(*Map[string, int])
		want  []int
	}{
		{"it is kept", 0, func(*Map[string, int]) {}, []int{1}},
		{"a read does not renew it", 20 * time.Second, func(m *Map[string, int]) { m.Get("a") }, nil},
		{"Set does", 50 * time.Second, func(m *Map[string, int]) { m.Set("a", 7) }, []int{7}},
		{"and so does Update", 50 * time.Second, increment, []int{2}},
		{"which starts from zero once it has expired", time.Minute, increment, []int{1}},
		{"Delete forgets it", 0, func(m *Map[string, int]) { m.Delete("a") }, nil},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := New[string, int](time.Minute)
				m.Set("a", 1)
				time.Sleep(tt.after)
				tt.act(m)
				time.Sleep(40 * time.Second)

				assert.Equal(t, tt.want, m.Values())
				assert.Equal(t, tt.want != nil, m.Has("a"))
				if value, ok := m.Get("a"); ok {
					assert.Equal(t, tt.want, []int{value})
				}
			})
		})
	}
}

func TestExpiredValuesAreFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New[int, int](time.Minute)
		for i := range 1000 {
			m.Set(i, i)
			time.Sleep(time.Second)
		}
		assert.LessOrEqual(t, len(m.items), 120)
	})
}
