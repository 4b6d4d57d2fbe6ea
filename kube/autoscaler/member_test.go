package autoscaler

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

func TestAnIDMayLackItsZone(t *testing.T) {
	o := &offer{NodeGroup: &provider.NodeGroup{Status: provider.NodeGroupStatus{Members: []provider.Member{
		{ID: "a", ProviderID: "aws:///us-east-1a/i-1", Zone: "us-east-1a"},
		{ID: "b", ProviderID: "gce://project/us-east1-b/web-1", Zone: "us-east1-b"},
	}}}}
	o.placeMembers(nil)
	assert.Equal(t, "a", o.byID["aws:////i-1"].member.ID, "the form that the driver gives to every ID without a zone")
	assert.NotContains(t, o.byID, "gce://project/web-1", "there a name is unique only in its zone")
}

func TestMemberStates(t *testing.T) {
	const id = "mock:///i-1"
	standIn := placeholder("web", "a")
	stockout := provider.Errorf(provider.ErrOutOfCapacity, "no room")
	for _, tt := range []struct {
		name      string
		member    provider.Member
		id        string
		state     wire.State
		failed    bool
		mayBeNode bool
	}{
		{"unborn", provider.Member{State: provider.StateUnborn}, standIn, wire.State_STATE_CREATING, false, false},
		{"pending", provider.Member{ProviderID: id, State: provider.StatePending}, id, wire.State_STATE_CREATING, false, false},
		{"running", provider.Member{ProviderID: id, State: provider.StateRunning}, id, wire.State_STATE_RUNNING, false, true},
		{"stockout", provider.Member{ProviderID: id, State: provider.StateFailed, Error: stockout}, standIn, wire.State_STATE_CREATING, true, false},
		{"a stockout after it ran", provider.Member{
			ProviderID: id, State: provider.StateFailed, Error: stockout, FailedAfterRunning: true, Addresses: []provider.Address{{}},
		}, id, wire.State_STATE_RUNNING, false, true},
		{"unknown", provider.Member{ProviderID: id, State: provider.StateUnknown}, id, wire.State_STATE_RUNNING, false, true},
		{"unknown and leaving", provider.Member{ProviderID: id, State: provider.StateUnknown, Leaving: true}, id, wire.State_STATE_DELETING, false, true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			tt.member.ID = "a"
			got := instanceOf("web", &tt.member)
			assert.Equal(t, tt.id, got.Id)
			assert.Equal(t, tt.state, got.Status.State)
			assert.Equal(t, tt.failed, got.Status.Failure != nil)
			assert.Equal(t, tt.mayBeNode, mayBeNode(&tt.member))
		})
	}
}
