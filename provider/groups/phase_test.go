package groups

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/provider"
)

func TestPhase(t *testing.T) {
	machine := &provider.Instance{}
	for _, tt := range []struct {
		name   string
		member member
		want   phase
		gone   bool
	}{
		{"new", member{}, phaseUnborn, false},
		{"with a machine", member{entry: entry{ProviderID: "x://1"}, machine: machine}, phaseBorn, false},
		{"to be replaced", member{entry: entry{Replace: true}, machine: machine}, phaseBorn, false},
		{"in doubt", member{hidden: true}, phaseHidden, false},
		{"answered and not shown", member{entry: entry{ProviderID: "x://1"}, hidden: true}, phaseHidden, false},
		{"leaving and not shown", member{entry: entry{Leaving: true}, hidden: true}, phaseHidden, false},
		{"denied by the cloud", member{entry: entry{ProviderID: "x://1"}}, phaseLost, true},
		{"denied after a failure", member{entry: entry{ProviderID: "x://1"}, failure: &failure{}}, phaseLost, true},
		{"a recorded failure", member{failure: &failure{}, machine: machine}, phaseFailed, false},
		{"a new refusal", member{refusal: &provider.Error{}}, phaseFailed, false},
		{"discarding", member{entry: entry{Discard: true}, machine: machine}, phaseDiscarding, false},
		{"a discarded machine is not lost", member{entry: entry{Discard: true, ProviderID: "x://1"}}, phaseDiscarding, false},
		{"leaving", member{entry: entry{Leaving: true, Discard: true}, machine: machine}, phaseLeaving, false},
		{"a removed machine is not lost", member{entry: entry{Leaving: true, ProviderID: "x://1"}}, phaseRemoved, true},
	} {
		assert.Equal(t, tt.want, tt.member.phase(), tt.name)
		assert.Equal(t, tt.gone, tt.member.gone(), tt.name)
	}
}

func TestHowACreateEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := attempt{Number: 2, At: 1, Doubts: 1}
		inDoubt := &outcome{attempt: attempt{Number: 2, At: now(), Doubts: 2}}
		over := attempt{Number: 2, At: now(), Doubts: 1}
		stockout := provider.AsError(provider.ErrOutOfCapacity)
		for _, tt := range []struct {
			name        string
			providerID  string
			err         error
			interrupted bool
			// want is nil if the request changed nothing.
			want *outcome
		}{
			{name: "answered", providerID: "x://1", want: &outcome{attempt: attempt{Number: 2, At: now()}, providerID: "x://1"}},
			{name: "accepted with no ID", want: &outcome{attempt: attempt{Number: 2, At: now(), Doubts: 2, Accepted: true}}},
			{name: "no answer", err: provider.ErrUnavailable, want: inDoubt},
			{name: "cut off", err: context.Canceled, interrupted: true, want: inDoubt},
			{name: "throttled", err: provider.ErrThrottled},
			{name: "busy", err: provider.ErrBusy},
			{name: "refused", err: stockout, want: &outcome{attempt: over, over: true, refusal: stockout}},
			{name: "a spent token", err: provider.ErrConflict, want: &outcome{attempt: over, over: true}},
			{name: "a failed login is not the member's", err: provider.ErrUnauthenticated, want: &outcome{attempt: over, over: true}},
		} {
			got, changed := before.sent(tt.providerID, nil, provider.AsError(tt.err), tt.interrupted)
			if assert.Equal(t, tt.want != nil, changed, tt.name) && changed {
				assert.Equal(t, *tt.want, got, tt.name)
			}
		}
	})
}
