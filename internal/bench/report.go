package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// listRequests counts a step's requests by kind, or lists each with its start and its length.
func listRequests(m measurement, each bool) string {
	var out strings.Builder
	count := map[string]int{}
	for _, r := range slices.SortedFunc(slices.Values(m.requests), func(a, b request) int { return a.sent.Compare(b.sent) }) {
		count[r.kind]++
		if each {
			fmt.Fprintf(&out, "%7.2fs %5.2fs %d %s %s\n", r.sent.Sub(m.began).Seconds(), r.took.Seconds(), r.status, r.kind, r.detail)
		}
	}
	for _, k := range slices.Sorted(maps.Keys(count)) {
		fmt.Fprintf(&out, "%5d %s\n", count[k], k)
	}
	return out.String()
}

func (m measurement) String() string {
	return fmt.Sprintf("%d requests, %.1f s", len(m.requests), m.took.Seconds())
}

func peak(measurements []measurement) (mib float64) {
	for _, m := range measurements {
		mib = max(mib, m.peakMiB)
	}
	return mib
}

// alone returns a Markdown table of fleet's costs.
func alone(steps []step, ours []measurement) string {
	table := "| Step | fleet |\n| --- | --- |\n"
	for i, s := range steps {
		table += fmt.Sprintf("| %s | %v |\n", s.name, ours[i])
	}
	return table + fmt.Sprintf("\nPeak memory: %.1f MiB.\n", peak(ours))
}

// compare returns a Markdown table of both tools' costs, and the targets that fleet missed.
func compare(steps []step, ours, peer []measurement) (table string, misses []string) {
	table = "| Step | OpenTofu | fleet | Times fewer requests (target) | Share of the time (target) |\n| --- | --- | --- | --- | --- |\n"
	for i, s := range steps {
		fewer := float64(len(peer[i].requests)) / float64(len(ours[i].requests))
		share := ours[i].took.Seconds() / peer[i].took.Seconds()
		target := "none"
		if s.share > 0 {
			target = fmt.Sprint(s.share)
		}
		table += fmt.Sprintf("| %s | %v | %v | %.1f (%g) | %.2f (%s) |\n", s.name, peer[i], ours[i], fewer, s.fewer, share, target)
		if fewer < s.fewer {
			misses = append(misses, "the requests of "+s.name)
		}
		if s.share > 0 && share > s.share {
			misses = append(misses, "the time of "+s.name)
		}
	}
	share := peak(ours) / peak(peer)
	if share > memoryShare {
		misses = append(misses, "the peak memory")
	}
	largest := slices.MaxFunc(peer, func(a, b measurement) int { return cmp.Compare(a.largestMiB, b.largestMiB) })
	return table + fmt.Sprintf("\nPeak memory: OpenTofu %.1f MiB (%.1f in its largest process), fleet %.1f MiB, a share of %.2f (%.2f).\n",
		peak(peer), largest.largestMiB, peak(ours), share, memoryShare), misses
}
