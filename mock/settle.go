package mock

import (
	"time"

	"github.com/muster/muster/provider"
)

// Settle stands for a work queue in a test of code that uses [provider.NoWait]. It repeats
// reconcile for as long as [provider.RetryAfter] says to, up to an hour, and returns
// its last error. It sleeps between the calls, so use it under testing/synctest.
func Settle(reconcile func() error) error {
	for deadline := time.Now().Add(time.Hour); ; {
		err := reconcile()
		after, again := provider.RetryAfter(err)
		if !again || time.Now().After(deadline) {
			return err
		}
		time.Sleep(after)
	}
}
