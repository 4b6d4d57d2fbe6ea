package autoscaler

import (
	"cmp"
	"slices"
)

// shareBounds divides the group's bounds among its zones. The autoscaler changes
// zones side by side, so the shares must add up to no more than the group allows.
func (o *offer) shareBounds() {
	shareMinimum(o.entries, o.Spec.Bounds.Min)
	room := o.Spec.Bounds.Max - o.Status.TargetSize
	for _, e := range o.entries {
		e.max = max(e.size, e.min)
		room -= e.max - e.size
	}
	room = max(room, 0)
	if o.slice > 0 {
		shareSlices(o.entries, room, o.slice)
		return
	}
	shareRoom(o.entries, room)

	// A zone that cannot deliver keeps its share only while the others have some left.
	working := slices.DeleteFunc(slices.Clone(o.entries), func(e *entry) bool { return e.failing })
	if len(working) == 0 || slices.ContainsFunc(working, func(e *entry) bool { return e.max > e.size }) {
		return
	}
	for _, e := range o.entries {
		e.max = max(e.size, e.min)
	}
	shareRoom(working, room)
}

// shareMinimum is as even as it can be without giving a zone more than the
// members it has, while another has members to spare.
func shareMinimum(entries []*entry, minimum int) {
	vacant := func(e *entry) int { return max(min(e.min+1-e.size, 1), 0) }
	for range minimum {
		slices.MinFunc(entries, func(a, b *entry) int { return cmp.Or(vacant(a)-vacant(b), a.min-b.min) }).min++
	}
}

// shareRoom raises the lowest maximums by room in all, so that they are as even as they can be.
func shareRoom(entries []*entry, room int) {
	total := room
	for _, e := range entries {
		total += e.max
	}
	largestFirst := slices.SortedStableFunc(slices.Values(entries), func(a, b *entry) int { return cmp.Compare(b.max, a.max) })
	for i, e := range largestFirst {
		e.max = max(e.max, total/(len(entries)-i))
		total -= e.max
	}
}

// shareSlices gives room for a whole slice to as many zones as it can, since the autoscaler fills such a zone to its maximum.
func shareSlices(entries []*entry, room, slice int) {
	for _, e := range entries {
		if lacking := slice - e.max; lacking <= room {
			e.max = slice
			room -= max(lacking, 0)
		} else {
			e.max = e.size
		}
		e.min = min(e.min, e.max)
	}
}
