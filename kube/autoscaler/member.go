package autoscaler

import (
	"strings"
	"time"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

const (
	placeholderScheme = "muster://"
	// keepSpellings is how long a Node's spelling of its provider ID is remembered. The autoscaler repeats it in every loop.
	keepSpellings = time.Hour
)

// placeholder stands in for a provider ID. It holds the member's own ID, so it
// outlasts a restart of the server and further attempts to build the machine.
func placeholder(group, member string) string { return placeholderScheme + group + "/" + member }

// instanceOf describes a member of the named group. One in [provider.StateUnknown] is reported as
// running under its provider ID, since the autoscaler would take any other answer as a reason to act.
func instanceOf(group string, m *provider.Member) *wire.Instance {
	in := &wire.Instance{Id: m.ProviderID, Status: &wire.Status{State: wire.State_STATE_RUNNING}}
	if m.ProviderID == "" || failedToLaunch(m) {
		in.Id = placeholder(group, m.ID)
	}
	switch {
	case m.Leaving || m.State == provider.StateDeleting:
		in.Status.State = wire.State_STATE_DELETING
	case failedToLaunch(m):
		in.Status.State = wire.State_STATE_CREATING
		in.Status.Failure = failureOf(m.Error)
	case m.State == provider.StateUnborn || m.State == provider.StatePending:
		in.Status.State = wire.State_STATE_CREATING
	}
	return in
}

// failedToLaunch reports that a member failed before it could become a Node. The
// autoscaler deletes those without draining them, so a machine that failed once
// it was on the network is not among them: its Node shows how it is.
func failedToLaunch(m *provider.Member) bool {
	if m.State != provider.StateFailed || m.Error == nil {
		return false
	}
	return len(m.Addresses) == 0 || (exhausted(m.Error) && !m.FailedAfterRunning)
}

// mayBeNode reports that a member's machine has come far enough to have registered.
func mayBeNode(m *provider.Member) bool {
	switch m.State {
	case provider.StateUnborn:
		return false
	case provider.StatePending:
		return len(m.Addresses) > 0
	}
	return !failedToLaunch(m)
}

func exhausted(e *provider.Error) bool {
	return e.Code == provider.ErrQuotaExceeded || e.Code == provider.ErrOutOfCapacity
}

func failureOf(e *provider.Error) *wire.Failure {
	f := &wire.Failure{
		Code:  strings.ToUpper(strings.ReplaceAll(string(e.Code), " ", "_")),
		Class: wire.Class_CLASS_OTHER,
		// Protobuf refuses the whole reply for one byte that is not UTF-8.
		Message: strings.ToValidUTF8(e.Error(), "\uFFFD"),
	}
	if exhausted(e) {
		f.Class = wire.Class_CLASS_OUT_OF_RESOURCES
	}
	return f
}

// withoutZone returns a member's provider ID in the canonical form that it has on AWS with no zone. There the
// zone is optional and no driver could put it back. Elsewhere it changes nothing.
func withoutZone(m *provider.Member) string {
	return strings.Replace(m.ProviderID, ":///"+m.Zone+"/", ":////", 1)
}

// noteSpelling remembers how a member's Node spells its provider ID. The autoscaler
// compares IDs as text, and deletes an instance whose ID no Node has.
func (s *Server) noteSpelling(node *wire.Node, m *provider.Member) {
	switch id := node.GetProviderId(); {
	case id == node.GetName() || strings.HasPrefix(id, placeholderScheme):
		// The autoscaler made this Node up from an ID that the server gave it.
	case id == m.ProviderID:
		s.spellings.Delete(m.ProviderID)
	default:
		s.spellings.Set(m.ProviderID, id)
	}
}

// canonicalID returns a provider ID in the spelling that members have.
func (s *Server) canonicalID(id string) string {
	if id == "" || strings.HasPrefix(id, placeholderScheme) {
		return id
	}
	if canonical, err := s.client.Instances.CanonicalID(id); err == nil {
		return canonical
	}
	return id
}
