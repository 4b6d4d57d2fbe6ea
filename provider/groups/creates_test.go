package groups_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// cloudKinds are the ways in which clouds answer a create.
var cloudKinds = map[string]mock.Config{
	"a machine that fails":   {},
	"a refusal in the reply": {RefuseInReply: true},
	"an operation":           {CreateByOperation: true},
	"lagging reads":          {ReadLag: 20 * time.Second, RefuseInReply: true},
}

func TestAnAnsweredCreateIsNotSentAgain(t *testing.T) {
	for name, wrong := range map[string]misreads{
		"lists lag":                     {unlisted: agedBetween(0, 3*time.Minute)},
		"lists never show the machines": {unlisted: everything},
		"every read lags":               {denied: agedBetween(0, 50*time.Second)},
		"machines show and then hide":   {denied: agedBetween(2*time.Second, 30*time.Second)},
		"their zone does not answer":    {unreachable: everything},
	} {
		for who, process := range processes {
			run(t, name+"/"+who, func(t *testing.T, w *world) {
				w.misread(wrong)
				w.keepEnsuring(5*time.Minute, web(3), process(w))
				w.misread(misreads{})
				assert.Equal(t, provider.StateRunning, w.ensure(web(3)).Status.State)
				assert.Equal(t, 3, w.count(mock.CreateInstance))
				assert.Zero(t, w.count(mock.DeleteInstance))
			})
		}
	}
}

func TestACreateInDoubt(t *testing.T) {
	for who, process := range processes {
		run(t, "is waited for/"+who, func(t *testing.T, w *world) {
			w.misread(misreads{denied: agedBetween(0, 50*time.Second)})
			w.Inject(mock.Fault{Op: mock.CreateInstance, After: true})
			w.keepEnsuring(3*time.Minute, web(1), process(w))
			assert.Equal(t, provider.StateRunning, w.ensure(web(1)).Status.State)
			assert.Equal(t, 1, w.count(mock.CreateInstance))
		})
		run(t, "is repeated ever more rarely/"+who, func(t *testing.T, w *world) {
			mend := w.Inject(mock.Fault{Op: mock.CreateInstance})
			w.keepEnsuring(10*time.Minute, web(1), process(w))
			assert.Equal(t, 4, w.count(mock.CreateInstance), "at once, and after 1, 2 and 4 more minutes")
			mend()
			w.ensure(web(1))
			assert.Len(t, w.machineNames(), 1)
		})
		runOn(t, "keeps its token/"+who, mock.Config{ReadLag: 50 * time.Second}, func(t *testing.T, w *world) {
			w.Inject(mock.Fault{Op: mock.CreateInstance, After: true, Times: 3})
			w.keepEnsuring(30*time.Second, web(1), process(w))
			require.Len(t, w.tokens, 4, "with a token there is no need to wait")
			assert.Len(t, slices.Compact(w.tokens), 1)
			assert.Regexp(t, `^[a-zA-Z0-9]{1,64}$`, w.tokens[0])
			w.ensure(web(1))
			assert.Len(t, w.machineNames(), 1)
		})
	}
}

func TestEachAttemptHasATokenOfItsOwn(t *testing.T) {
	for name, config := range cloudKinds {
		runOn(t, name, config, func(t *testing.T, w *world) {
			w.SetCapacity("az1", 0)
			w.keepEnsuring(2*time.Minute, spread(2), func() {})
			w.SetCapacity("az1", -1)
			time.Sleep(5 * time.Minute)
			w.ensure(spread(2))
			require.Greater(t, len(w.tokens), 2)
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(w.tokens))), len(w.tokens))
			assert.Len(t, w.machineNames(), 2)
		})
	}
}

func TestProcessesThatGrowOneGroupMakeNoTwin(t *testing.T) {
	for name, config := range cloudKinds {
		for _, apart := range []time.Duration{0, 150 * time.Millisecond, time.Second} {
			config.Latency = 100 * time.Millisecond
			runOn(t, fmt.Sprint(name, "/", apart, " apart"), config, func(t *testing.T, w *world) {
				w.ensure(web(1))
				var all sync.WaitGroup
				for range 3 {
					client := w.restart()
					all.Go(func() {
						_, err := client.NodeGroups.Ensure(t.Context(), web(40))
						assert.NoError(t, err)
					})
					time.Sleep(apart)
				}
				all.Wait()
				assert.Equal(t, 40, w.count(mock.CreateInstance))
				assert.Zero(t, w.count(mock.DeleteInstance))
			})
		}
	}
}

// dieInCreate starts to grow the group in a process that stops dead in its first create, which lands or not.
func dieInCreate(t *testing.T, name string, lands bool, f func(*testing.T, *world)) {
	var (
		die   func()
		first sync.Once
	)
	intercept := func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
		isFirst := false
		if r.Method == string(mock.CreateInstance) {
			first.Do(func() { isFirst = true })
		}
		if !isFirst {
			return do(ctx)
		}
		if lands {
			assert.NoError(t, do(ctx))
		}
		die()
		return ctx.Err()
	}
	runOn(t, name, mock.Config{Intercept: intercept}, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var atDeath memory
		die = func() {
			atDeath.records = slices.Clone(w.store.records)
			cancel()
		}
		_, err := w.groups.Ensure(ctx, web(1))
		require.ErrorIs(t, err, context.Canceled)
		w.store.records = atDeath.records
		require.Contains(t, w.recordFields(), "claim")
		w.restart()
		f(t, w)
	})
}

func TestTheClaimOfADeadProcess(t *testing.T) {
	dieInCreate(t, "delays its successor by a minute at most", false, func(t *testing.T, w *world) {
		start := time.Now()
		w.keepEnsuring(30*time.Second, web(1), func() {})
		assert.Empty(t, w.machineNames(), "the process may yet be alive")
		_, _ = w.groups.Ensure(w.within(time.Minute-time.Since(start)), web(1))
		assert.Len(t, w.machineNames(), 1)
	})
	dieInCreate(t, "delays nothing once its machine shows", true, func(t *testing.T, w *world) {
		_, err := w.groups.Ensure(w.within(10*time.Second), web(1))
		require.NoError(t, err)
		assert.Equal(t, 1, w.count(mock.CreateInstance))
	})
	dieInCreate(t, "holds a deletion until its machine shows", true, func(t *testing.T, w *world) {
		w.misread(misreads{denied: agedBetween(0, 40*time.Second)})
		require.NoError(t, w.groups.Delete(t.Context(), "web"))
		assert.Empty(t, w.Inventory())
	})
}

func TestNoClaimIsLeft(t *testing.T) {
	for name, grow := range map[string]func(*world) error{
		"by Ensure under UntilAccepted": func(w *world) error {
			_, err := w.groups.Ensure(w.Context(), web(3), provider.UntilAccepted())
			return err
		},
		"by Resize under UntilAccepted": func(w *world) error {
			w.ensure(web(1))
			_, err := w.groups.Resize(w.Context(), "web", provider.Resize{Size: 3}, provider.UntilAccepted())
			return err
		},
		"by a call that has finished": func(w *world) error {
			_, err := w.groups.Ensure(w.Context(), web(3))
			return err
		},
	} {
		run(t, name, func(t *testing.T, w *world) {
			require.NoError(t, grow(w))
			assert.NotContains(t, w.recordFields(), "claim")
			group, err := w.restart().NodeGroups.Reconcile(w.within(5*time.Second), "web")
			require.NoError(t, err)
			assert.Len(t, group.Status.Members, 3)
		})
	}
}

func TestAFullZoneStopsOnlyItself(t *testing.T) {
	for name, config := range cloudKinds {
		for who, process := range processes {
			if config.CreateByOperation && who != "one process" {
				continue // Only the process that sent a create has its operation.
			}
			runOn(t, name+"/"+who, config, func(t *testing.T, w *world) {
				w.ensure(spread(0))
				w.ensureBalancer(balancer("front", "web"))
				w.SetCapacity("az1", 0)
				w.keepEnsuring(90*time.Second, spread(60), process(w))
				assert.Len(t, w.backends("front"), 30, "the other zone is full grown, and serves")
			})
		}
		runOn(t, name+"/the failure reaches the record", config, func(t *testing.T, w *world) {
			w.SetCapacity("az1", 0)
			_, err := w.groups.Ensure(t.Context(), spread(4))
			require.ErrorIs(t, err, provider.ErrOutOfCapacity)
			group, err := w.restart().NodeGroups.Get(t.Context(), "web")
			require.NoError(t, err)
			for _, m := range group.Status.Members {
				if m.Zone == "az1" {
					assert.ErrorIs(t, m.Error, provider.ErrOutOfCapacity)
				} else {
					assert.NotEmpty(t, m.ProviderID)
				}
			}
		})
	}
}

func TestDeleteWaitsForCreatesInDoubt(t *testing.T) {
	for name, fault := range map[string]mock.Fault{
		"a lost reply":   {Op: mock.CreateInstance, After: true},
		"a lost request": {Op: mock.CreateInstance},
		"an answer":      {Op: mock.CreateInstance, Skip: 3},
	} {
		for who, process := range processes {
			run(t, name+"/"+who, func(t *testing.T, w *world) {
				w.misread(misreads{denied: agedBetween(0, 50*time.Second)})
				w.Inject(fault)
				_, err := w.groups.Ensure(t.Context(), web(3), provider.NoWait())
				require.Error(t, err)
				require.NotZero(t, w.count(mock.CreateInstance))
				process(w)()
				require.NoError(t, w.groups.Delete(w.within(70*time.Second), "web"))
				assert.Empty(t, w.Inventory())
				assert.Empty(t, w.store.records)
			})
		}
	}
}

func TestAFastClockDelaysNobodyForLong(t *testing.T) {
	tomorrow := func() time.Time { return time.Now().Add(24 * time.Hour) }
	for name, tamper := range map[string]func(*world){
		"a back-off": func(w *world) {
			w.setRecordField("failures", `[{"code":"out of capacity"}]`)
			w.setRecordField("members", `[{"name":"web-bcdfg","failure":1}]`)
			w.setRecordField("retryAt", fmt.Sprintf("%q", tomorrow().Format(time.RFC3339)))
		},
		"a claim": func(w *world) {
			w.setRecordField("claim", fmt.Sprintf(`{"by":"another","at":%d}`, tomorrow().UnixMilli()))
		},
		"a create in doubt": func(w *world) {
			w.setRecordField("members", fmt.Sprintf(`[{"name":"web-bcdfg","attempt":{"at":%d,"doubts":1}}]`, tomorrow().UnixMilli()))
		},
	} {
		for call, finish := range map[string]func(context.Context, *world) error{
			"Ensure": func(ctx context.Context, w *world) error {
				_, err := w.groups.Ensure(ctx, web(1))
				return err
			},
			"Delete": func(ctx context.Context, w *world) error { return w.groups.Delete(ctx, "web") },
		} {
			run(t, name+"/"+call, func(t *testing.T, w *world) {
				w.ensure(web(1), provider.UntilAccepted())
				tamper(w)
				w.restart()
				assert.NoError(t, finish(w.within(90*time.Second), w))
			})
		}
	}
}
