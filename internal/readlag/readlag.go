// Package readlag holds the rules for how long a machine is waited for that the
// cloud's reads do not show. Members of groups and lone instances share them.
package readlag

import "time"

const (
	shortestDoubt = time.Second
	longestDoubt  = 5 * time.Minute
	// longestAccepted is the wait for a machine that the cloud has accepted, through a driver that reports no ID.
	longestAccepted = 15 * time.Minute
)

// Window is how long a cloud's reads may deny a machine that it has just created.
type Window time.Duration

// Young reports whether a machine created at that time may exist though reads deny it.
func (w Window) Young(created time.Time) bool {
	return w > 0 && time.Since(created) < time.Duration(w)
}

// InDoubt reports whether a create that was sent at that time, and gave no ID, may yet
// show. The wait doubles with each such create in a row. accepted says that it did succeed.
func (w Window) InDoubt(sent time.Time, doubts int, accepted bool) bool {
	if doubts == 0 {
		return false
	}
	if accepted {
		return time.Since(sent) < max(time.Duration(w), longestAccepted)
	}
	wait := max(time.Duration(w), shortestDoubt)
	longest := max(wait, longestDoubt)
	for n := 1; n < doubts && wait < longest; n++ {
		wait = min(2*wait, longest)
	}
	return time.Since(sent) < wait
}
