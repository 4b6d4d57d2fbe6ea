package groups_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func TestTheCreatesOfADeadProcessAreInDoubt(t *testing.T) {
	dieInCreate(t, "for Delete", true, func(t *testing.T, w *world) {
		w.traits.ReadLag = 3 * time.Minute
		w.misread(misreads{denied: agedBetween(0, 2*time.Minute)})
		require.NoError(t, w.restart().NodeGroups.Delete(t.Context(), "web"))
		assert.Empty(t, w.Inventory())
	})
	dieInCreate(t, "for a shrink", true, func(t *testing.T, w *world) {
		w.misread(misreads{denied: agedBetween(0, 40*time.Second)})
		w.ensure(web(0))
		assert.Empty(t, w.Inventory())
	})
}

func TestARelease1RecordIsNotGivenUpElsewhere(t *testing.T) {
	withRelease1Record(t, "by Delete", func(t *testing.T, w *world) {
		w.traits.Project = "green"
		w.misread(misreads{denied: everything})
		assert.ErrorIs(t, w.restart().NodeGroups.Delete(t.Context(), "web"), provider.ErrConflict)
		assert.Len(t, w.store.records, 1)
	})
}

func TestAFailedOperationIsReportedByANewProcess(t *testing.T) {
	runOn(t, "stockout", mock.Config{CreateByOperation: true}, func(t *testing.T, w *world) {
		w.SetCapacity("az1", 0)
		w.keepEnsuring(30*time.Minute, spread(2), func() { w.restart() })
		assert.Less(t, w.count(mock.CreateInstance), 15)
	})
}

func TestAGroupWithNoLoadBalancerShrinksInALongOutage(t *testing.T) {
	run(t, "long-lived client", func(t *testing.T, w *world) {
		w.ensure(web(2))
		w.Inject(mock.Fault{Op: mock.ListLoadBalancers})
		w.keepEnsuring(20*time.Minute, web(2), func() {})
		w.ensure(web(1))
	})
}

func TestAFastClockDoesNotHoldADeletionThatHasBegun(t *testing.T) {
	// The times are in 2033, and the bubble's clock is in 2000.
	for field, value := range map[string]string{
		"claim":   `{"by":"another","at":2000000000000}`,
		"members": `[{"name":"web-bcdfg","attempt":{"at":2000000000000,"doubts":1}}]`,
	} {
		run(t, field, func(t *testing.T, w *world) {
			w.ensure(web(1), provider.UntilAccepted())
			w.setRecordField(field, value)
			w.setRecordField("deleting", "true")
			assert.NoError(t, w.restart().NodeGroups.Delete(w.within(3*time.Minute), "web"))
		})
	}
}
