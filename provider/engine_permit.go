package provider

import (
	"cmp"
	"errors"
	"strings"
)

// admit takes the view's resource as the current one, unless it is not the call's to touch.
func (j *job[R, G]) admit(view View[R, G]) *Error {
	j.current = view.Observed()
	if j.current == nil {
		return j.admitAbsence()
	}
	owner := (*j.current).owner()
	adopts := owner == "" && j.call.adopt && j.intent == toEnsure
	if owner == j.call.client.Owner() || adopts || j.intent == toAnnotate {
		return nil
	}
	j.current = nil
	return notOwned(owner)
}

func (j *job[R, G]) admitAbsence() *Error {
	switch {
	case j.intent == toEnsure || j.intent == toDelete:
		return nil
	case j.standing().accepted:
		return Errorf(ErrConflict, "it was deleted meanwhile")
	}
	return &Error{Code: ErrNotFound}
}

// standing is all that decides whether a call may take a step.
type standing struct {
	intent intent
	// exists and version describe the resource as it was just read.
	exists  bool
	version string
	// accepted is true once the call has seen the cloud hold its goal.
	accepted bool
	// ifVersion is the version that the resource must have, or nil.
	ifVersion    *string
	allowReplace bool
}

func (j *job[R, G]) standing() standing {
	s := standing{
		intent: j.intent,
		exists: j.current != nil,
		// A follower has no goal of its own to lose: it takes each from the group.
		accepted:     j.stage == callAccepted && j.call.follows == nil,
		allowReplace: j.call.allowReplace,
	}
	// A partial write may have changed the version, so it is not checked again after one.
	if j.call.version == nil || j.work.stage == goalPartlyWritten {
		return s
	}
	s.ifVersion = j.call.version
	if s.exists {
		s.version = (*j.current).version()
	}
	return s
}

// permit returns why the call may not take the step, or nil.
func (s standing) permit(step Step) *Error {
	switch {
	case s.lostGoal(step):
		// With a failure, it is the cloud and no other writer that undid the goal.
		return cmp.Or(AsError(step.Err), superseded())
	case s.ifVersion != nil && s.version != *s.ifVersion && !s.inPlace(step):
		return Errorf(ErrConflict, "its version is %q, not %q", s.version, *s.ifVersion)
	case step.Replaces && !s.allowReplace:
		return needsReplace(step)
	}
	return nil
}

// lostGoal reports that the cloud held the goal, and holds it no longer.
func (s standing) lostGoal(step Step) bool {
	if s.intent == toDelete && !s.exists {
		return false // What turns up once a deleted resource has gone is a leftover.
	}
	return s.accepted && !step.Accepted && step.hasWrites()
}

// inPlace reports that the call would change nothing that a version covers.
func (s standing) inPlace(step Step) bool {
	switch {
	case step.Accepted || step.reached():
		return true
	case s.intent == toEnsure:
		changes := len(step.Changes) > 0 || step.Replaces || step.hasWrites()
		return s.exists && !changes
	}
	return s.intent == toDelete && !s.exists
}

func superseded() *Error {
	return Errorf(ErrConflict, "another change has superseded this one")
}

func needsReplace(step Step) *Error {
	if e := AsError(step.Err); e != nil {
		// The caller acts on why it failed, and can also test for the way out.
		e.Message += "; only replacing it can mend that"
		e.Err = errors.Join(e.Err, ErrNeedsReplace)
		return e
	}
	fields := make([]string, len(step.Changes))
	for i, c := range step.Changes {
		fields[i] = c.Field
	}
	if len(fields) == 0 {
		return Errorf(ErrNeedsReplace, "it cannot be mended in place")
	}
	return Errorf(ErrNeedsReplace, "the change to %s cannot be made in place", strings.Join(fields, ", "))
}
