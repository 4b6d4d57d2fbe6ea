package provider

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPermit(t *testing.T) {
	writes := [][]Write{{{Summary: "resize"}}}
	stockout := Errorf(ErrOutOfCapacity, "no room")
	outdated := standing{intent: toEnsure, exists: true, version: "2", ifVersion: new("1")}
	for _, tt := range []struct {
		name     string
		standing standing
		step     Step
		// want are the codes that the error matches. There are none for a step that is permitted.
		want []Code
	}{
		{"a plain write", standing{exists: true}, Step{Writes: writes}, nil},
		{"finishing an accepted goal", standing{exists: true, accepted: true}, Step{Accepted: true, Writes: writes}, nil},
		{"a goal that another undid", standing{exists: true, accepted: true}, Step{Writes: writes}, []Code{ErrConflict}},
		{"a goal that the cloud undid", standing{exists: true, accepted: true}, Step{Writes: writes, Err: stockout}, []Code{ErrOutOfCapacity}},
		{"leftovers of a deletion", standing{intent: toDelete, accepted: true}, Step{Writes: writes}, nil},
		{"a namesake of what was deleted", standing{intent: toDelete, exists: true, accepted: true}, Step{Writes: writes}, []Code{ErrConflict}},
		{"the right version", standing{exists: true, version: "1", ifVersion: new("1")}, Step{Writes: writes}, nil},
		{"the wrong version", outdated, Step{Writes: writes}, []Code{ErrConflict}},
		{"the wrong version, and a change that must wait", outdated, Step{Changes: []FieldChange{{}}, Waiting: "it"}, []Code{ErrConflict}},
		{"the wrong version, and the goal in place", outdated, Step{Accepted: true, Writes: writes}, nil},
		{"the wrong version, and only waiting", outdated, Step{Waiting: "it"}, nil},
		{"the empty version creates", standing{intent: toEnsure, ifVersion: new("")}, Step{Writes: writes}, nil},
		{"another version does not", standing{intent: toEnsure, ifVersion: new("1")}, Step{Writes: writes}, []Code{ErrConflict}},
		{"deleting what has gone", standing{intent: toDelete, ifVersion: new("1")}, Step{Writes: writes}, nil},
		{"a replacement", standing{exists: true}, Step{Replaces: true, Writes: writes}, []Code{ErrNeedsReplace}},
		{"one that mends a failure", standing{exists: true}, Step{Replaces: true, Err: stockout}, []Code{ErrOutOfCapacity, ErrNeedsReplace}},
		{"one that is allowed", standing{exists: true, allowReplace: true}, Step{Replaces: true, Writes: writes}, nil},
	} {
		err := tt.standing.permit(tt.step).orNil()
		if tt.want == nil {
			assert.NoError(t, err, tt.name)
		}
		for _, code := range tt.want {
			assert.ErrorIs(t, err, code, tt.name)
		}
	}
}

func TestDescribeStep(t *testing.T) {
	note := Write{Summary: "note", Bookkeeping: true}
	fields := []FieldChange{{Field: "size"}}
	for _, tt := range []struct {
		name string
		step Step
		want Change
	}{
		{"nothing", Step{Accepted: true}, Change{Action: ActionNone}},
		{"only bookkeeping", Step{Writes: [][]Write{{note}}}, Change{Action: ActionNone}},
		{
			"writes", Step{Changes: fields, Writes: [][]Write{{note, {Summary: "a"}}, {{Summary: "b"}}}, Waiting: "it"},
			Change{Action: ActionUpdate, Fields: fields, Writes: []string{"a", "b"}},
		},
		{"a wait", Step{Writes: [][]Write{{note}}, Waiting: "it"}, Change{Action: ActionUpdate, Pending: "waiting for it"}},
		{"a failure", Step{Waiting: "it", Err: ErrQuotaExceeded}, Change{Action: ActionUpdate, Pending: "quota exceeded"}},
		{"a replacement", Step{Changes: fields, Replaces: true}, Change{Action: ActionReplace, Fields: fields}},
	} {
		assert.Equal(t, tt.want, describeStep(tt.step), tt.name)
	}
}

func TestGraver(t *testing.T) {
	mildestFirst := []*Error{
		{Code: ErrConflict},
		{Code: ErrUnavailable},
		{Code: ErrThrottled, RetryAfter: time.Minute},
		{Code: ErrQuotaExceeded},
	}
	for i, worse := range mildestFirst {
		assert.Same(t, worse, graver(nil, worse))
		assert.Same(t, worse, graver(worse, worse.clone()), "of equals, the first stays")
		for _, milder := range mildestFirst[:i] {
			assert.Same(t, worse, graver(milder, worse))
			assert.Same(t, worse, graver(worse, milder))
		}
	}
}

// setOf reads words such as "a:leaving". The default is a running member with an address.
func setOf(text string) *backendSet {
	group := &NodeGroup{}
	released := map[string]bool{}
	for word := range strings.FieldsSeq(text) {
		id, trait, _ := strings.Cut(word, ":")
		m := Member{ProviderID: id, State: StateRunning, Addresses: []Address{{IP: netip.MustParseAddr("10.0.0.1")}}}
		switch trait {
		case "":
		case "leaving":
			m.Leaving = true
		case "released":
			released[id] = true
		case "moved":
			m.Addresses[0].IP = m.Addresses[0].IP.Next()
		case string(StatePending), string(StateUnknown):
			m.State = State(trait)
			m.Addresses = nil
		default:
			m.State = State(trait)
		}
		group.Status.Members = append(group.Status.Members, m)
	}
	return newBackendSet(group, released)
}

func TestBackendSet(t *testing.T) {
	for _, tt := range []struct {
		held, want       string
		equal, satisfies bool
	}{
		{"a b", "a b", true, true},
		{"a", "a b:Pending", true, true},
		{"a", "a b", false, false},
		{"a b", "a", false, false},
		{"a b", "a b:moved", false, false},
		{"a b", "a b:leaving", false, true},
		{"a b", "a b:Stopped", false, true},
		{"a b", "a b:Unknown", false, true},
		{"a b", "a b:released", false, false},
		{"a b", "a b:Deleting", false, false},
		{"a", "a b:Stopped", false, true},
		{"a b:Stopped", "a b", false, false},
	} {
		held := setOf(tt.held)
		assert.Equal(t, tt.equal, held.equal(setOf(tt.want)), "%q equals %q", tt.held, tt.want)
		assert.Equal(t, tt.satisfies, held.satisfies(setOf(tt.want)), "%q satisfies %q", tt.held, tt.want)
	}
	assert.False(t, setOf("").satisfies(newBackendSet(nil, nil)), "an empty group may be attached whole, and an absent one may not")
}
