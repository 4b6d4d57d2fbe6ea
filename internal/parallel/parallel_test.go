package parallel

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEach(t *testing.T) {
	for _, tt := range []struct {
		n, limit int
		// began is the second in which each call begins, when each takes one.
		began []int
		took  time.Duration
	}{
		{0, 4, []int{}, 0},
		{1, 4, []int{0}, time.Second},
		{3, 8, []int{0, 0, 0}, time.Second},
		{5, 2, []int{0, 0, 1, 1, 2}, 3 * time.Second},
		{3, 1, []int{0, 1, 2}, 3 * time.Second},
		{2, 0, []int{0, 1}, 2 * time.Second},
	} {
		t.Run(fmt.Sprint(tt.n, " items, ", tt.limit, " at a time"), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				began := make([]int, tt.n)
				Each(tt.n, tt.limit, func(i int) {
					began[i] = int(time.Since(start).Seconds())
					time.Sleep(time.Second)
				})
				assert.Equal(t, tt.began, began)
				assert.Equal(t, tt.took, time.Since(start))
			})
		})
	}
}
