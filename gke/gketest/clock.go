package gketest

import (
	"container/heap"
	"time"
)

// clock holds scheduled events. It has no timer: they run, in order, when
// advance is called.
type clock struct {
	now    time.Time
	events eventHeap
	added  int
}

type event struct {
	at    time.Time
	order int
	run   func()
}

func (c *clock) after(d time.Duration, run func()) {
	c.added++
	heap.Push(&c.events, &event{c.now.Add(d), c.added, run})
}

// advance runs all that is due. Each event sees its own time as the present, so
// the outcome does not depend on how often the cloud is polled.
func (c *clock) advance(to time.Time) {
	for len(c.events) > 0 && !c.events[0].at.After(to) {
		e := heap.Pop(&c.events).(*event)
		c.now = e.at
		e.run()
	}
	if to.After(c.now) {
		c.now = to
	}
}

// Compute writes its times in Pacific time.
var pacific = time.FixedZone("", -8*60*60)

func (c *clock) timestamp() string { return c.now.In(pacific).Format("2006-01-02T15:04:05.000-07:00") }

type eventHeap []*event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *eventHeap) Push(e any)   { *h = append(*h, e.(*event)) }

func (h eventHeap) Less(i, j int) bool {
	if c := h[i].at.Compare(h[j].at); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h *eventHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return e
}
