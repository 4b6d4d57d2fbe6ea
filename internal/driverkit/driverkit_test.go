package driverkit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/provider"
)

func TestOverlay(t *testing.T) {
	have := provider.Template{
		MachineType: "small", Image: "tiny", Network: "private", Subnet: "a", UserData: "x", DiskGB: 20, DiskType: "ssd",
		PublicIP: true, Spot: true, Labels: map[string]string{"tier": "web"},
		Reservation: &provider.Reservation{Name: "r"}, Placement: &provider.Placement{Compact: true},
		Accelerators:       []provider.Accelerator{{Type: "t4", Count: 1}},
		AdditionalNetworks: []provider.NetworkAttachment{{Network: "storage", Subnet: "b"}},
	}
	for _, tt := range []struct {
		name string
		set  func(*provider.Template)
		// drifts is true if the result differs from have by what set does.
		drifts bool
	}{
		{"nothing is set", func(*provider.Template) {}, false},
		{"another image", func(t *provider.Template) { t.Image = "debian" }, true},
		{"no labels", func(t *provider.Template) { t.Labels = nil }, true},
		{"a network without its subnet", func(t *provider.Template) {
			t.AdditionalNetworks = []provider.NetworkAttachment{{Network: "storage"}}
		}, false},
		{"another subnet", func(t *provider.Template) {
			t.AdditionalNetworks = []provider.NetworkAttachment{{Network: "storage", Subnet: "c"}}
		}, true},
	} {
		want := provider.Template{Labels: have.Labels}
		tt.set(&want)
		expected := have
		if tt.drifts {
			tt.set(&expected)
		}
		assert.Equal(t, expected, Overlay(have, want), tt.name)
	}
}

func TestWaitStep(t *testing.T) {
	for _, tt := range []struct {
		state, power provider.State
		want         provider.Step
	}{
		{provider.StateRunning, "", provider.Step{Accepted: true}},
		{provider.StateStopped, "", provider.Step{Accepted: true}},
		{provider.StateStopped, provider.StateRunning, provider.Step{}},
		{provider.StatePending, provider.StateRunning, provider.Step{Accepted: true, Waiting: "it to start"}},
		{provider.StatePending, provider.StateStopped, provider.Step{Waiting: "it to start"}},
		{provider.StateStopping, provider.StateStopped, provider.Step{Accepted: true, Waiting: "it to stop"}},
		{provider.StateStopping, provider.StateRunning, provider.Step{Waiting: "it to stop"}},
		{provider.StateDeleting, "", provider.Step{Accepted: true, Waiting: "it to go"}},
	} {
		in := &provider.Instance{Status: provider.InstanceStatus{State: tt.state}}
		assert.Equal(t, tt.want, WaitStep(in, tt.power, "it"), "%s, wanted %q", tt.state, tt.power)
	}
}

func TestMissing(t *testing.T) {
	have := map[string]string{"same": "1", "other": "1", "extra": "1"}
	want := map[string]string{"same": "1", "other": "2", "empty": ""}
	assert.Equal(t, map[string]string{"other": "2", "empty": ""}, Missing(have, want))
}

// Resources bear these labels, so they never change.
func TestMarksAsLabels(t *testing.T) {
	marks := provider.Marks{Owner: "me", Set: "all"}
	membership := provider.Membership{NodeGroup: "web", TemplateHash: "abc"}
	labels := MarkLabels(marks, membership)
	assert.Equal(t, map[string]string{"muster-owner": "me", "muster-set": "all", "muster-group": "web", "muster-template": "abc"}, labels)
	assert.Equal(t, marks, MarksOf(labels))
	assert.Equal(t, membership, MembershipOf(labels))
	for key := range labels {
		assert.True(t, IsMark(key), key)
	}
	assert.False(t, IsMark("muster-other"))
	assert.Empty(t, MarkLabels(provider.Marks{}, provider.Membership{}))
}

func TestPick(t *testing.T) {
	type item struct{ id, name string }
	items := []item{{"3", "twin"}, {"2", "twin"}, {"4", "1"}, {"1", "only"}}
	for _, tt := range []struct{ ref, id, problem string }{
		{ref: "only", id: "1"},
		{ref: "2", id: "2"},
		{ref: "1", id: "1"},
		{ref: "twin", problem: `invalid image: the picture name "twin" is ambiguous, so use one of the IDs 2, 3`},
		{ref: "none", problem: `invalid image: there is no picture "none"`},
	} {
		got, err := Pick("image", "picture", tt.ref, items, func(i item) (string, string) { return i.id, i.name })
		assert.Equal(t, tt.id, got.id)
		if tt.problem == "" {
			assert.NoError(t, err)
		} else {
			assert.EqualError(t, err, tt.problem)
		}
	}
}

func TestCache(t *testing.T) {
	for _, tt := range []struct {
		name     string
		firstErr error
		between  func(*Cache[string, int])
		lookups  int
	}{
		{"a value is kept", nil, func(*Cache[string, int]) { time.Sleep(cacheFor / 2) }, 1},
		{"for a while", nil, func(*Cache[string, int]) { time.Sleep(cacheFor) }, 2},
		{"or until it is forgotten", nil, (*Cache[string, int]).Forget, 2},
		{"a failure is not", provider.ErrUnavailable, func(*Cache[string, int]) {}, 2},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var cache Cache[string, int]
				_, err := cache.Get(t.Context(), "a", func(context.Context) (int, error) { return 1, tt.firstErr })
				require.ErrorIs(t, err, tt.firstErr)
				tt.between(&cache)
				got, err := cache.Get(t.Context(), "a", func(context.Context) (int, error) { return 2, nil })
				require.NoError(t, err)
				assert.Equal(t, tt.lookups, got)
			})
		})
	}
}

func TestCreatesReportsOnlyAnAnswer(t *testing.T) {
	for want, failure := range map[string]error{"x://web": nil, "": provider.ErrUnavailable} {
		var reported string
		goal := provider.InstanceGoal{Created: func(id string) { reported = id }}
		write := Creates(goal, "x://web", Write("create", func(context.Context) error { return failure }))
		assert.True(t, write.Commits)
		_, err := write.Do(t.Context())
		assert.ErrorIs(t, err, failure)
		assert.Equal(t, want, reported)
	}
}

func TestStagesAreNeverEmpty(t *testing.T) {
	a := []provider.Write{{Summary: "a"}}
	b := []provider.Write{{Summary: "b", Commits: true}}
	assert.Empty(t, Together())
	assert.Empty(t, FirstStage(nil, nil))
	assert.Equal(t, [][]provider.Write{{a[0], b[0]}}, Together(a[0], Committing(provider.Write{Summary: "b"})))
	assert.Equal(t, [][]provider.Write{a, b}, InOrder(nil, a, nil, b))
	assert.Equal(t, [][]provider.Write{a}, FirstStage(nil, a, b))
}
