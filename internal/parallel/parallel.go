// Package parallel runs one function over the items of a list, a few at a time.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Each calls f with every index below n, from at most limit goroutines, and
// returns when all calls have. The calls begin in order of index.
//
// Unlike errgroup it starts no goroutine for each item, which matters where
// there are thousands and most need no work.
func Each(n, limit int, f func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			f(i)
		}
	}
	if min(n, limit) <= 1 {
		work()
		return
	}
	var workers sync.WaitGroup
	for range min(n, limit) {
		workers.Go(work)
	}
	workers.Wait()
}
