package provider_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

// scripted is a cloud whose one group is whatever next says.
type scripted struct {
	*mock.Cloud
	next  func(provider.NodeGroupGoal) provider.Step
	reads int
}

func script(next func(provider.NodeGroupGoal) provider.Step) *scripted {
	return &scripted{Cloud: mock.New(mock.Config{}), next: next}
}

func (s *scripted) NodeGroups() provider.NodeGroupDriver { return s }

func (*scripted) List(context.Context, provider.ListRequest) ([]provider.NodeGroup, error) {
	return nil, provider.ErrUnsupported
}

func (s *scripted) Read(context.Context, provider.ReadRequest) (provider.NodeGroupView, error) {
	s.reads++
	return s, nil
}

func (*scripted) Observed() *provider.NodeGroup {
	return &provider.NodeGroup{Marks: provider.Marks{Owner: "test"}, Spec: web(1)}
}

func (s *scripted) Next(_ context.Context, goal provider.NodeGroupGoal) (provider.Step, error) {
	return s.next(goal), nil
}

func writing(do func(context.Context) (provider.Operation, error)) provider.Step {
	return provider.Step{Writes: [][]provider.Write{{{Summary: "resize the pool", Do: do}}}}
}

// reconcile repeats a call under NoWait, as a controller would.
func reconcile(t *testing.T, call func(...provider.CallOption) error) error {
	for {
		start := time.Now()
		err := call(provider.NoWait())
		require.Zero(t, time.Since(start), "NoWait slept")
		after, again := provider.RetryAfter(err)
		if !again {
			return err
		}
		time.Sleep(after)
	}
}

func TestWhatFollowsAWrite(t *testing.T) {
	const (
		started, progress, retrying = provider.EventStarted, provider.EventProgress, provider.EventRetrying
		succeeded                   = provider.EventSucceeded
	)
	type attempt struct {
		request, poll, operation error
		lasts                    bool
	}
	good := attempt{lasts: true}
	for _, tt := range []struct {
		name     string
		attempts []attempt // The last one repeats.
		want     error
		writes   int
		events   []provider.EventKind
	}{
		{"success", []attempt{good}, nil, 1, []provider.EventKind{started, progress, succeeded}},
		{"a lost reply is not sent again", []attempt{{request: provider.ErrUnavailable, lasts: true}}, nil, 1, []provider.EventKind{started, retrying, succeeded}},
		{"a lost request is", []attempt{{request: provider.ErrUnavailable}, good}, nil, 2, []provider.EventKind{started, retrying, progress, succeeded}},
		{"a stale view is read again", []attempt{{request: provider.ErrNotFound}, good}, nil, 2, []provider.EventKind{started, retrying, progress, succeeded}},
		{"a refusal is final", []attempt{{request: provider.ErrPermissionDenied}}, provider.ErrPermissionDenied, 1, []provider.EventKind{started, provider.EventRequestFailed}},
		{"a failed operation is an error", []attempt{{operation: provider.ErrOutOfCapacity, lasts: true}}, provider.ErrOutOfCapacity, 1, []provider.EventKind{started, progress, provider.EventOperationFailed}},
		{"unless it lost a race", []attempt{{operation: provider.ErrConflict}, good}, nil, 2, []provider.EventKind{started, progress, retrying, progress, succeeded}},
		{"an expired operation is not an absent group", []attempt{{poll: provider.ErrNotFound, lasts: true}}, nil, 1, []provider.EventKind{started, progress, succeeded}},
		{"a write that never lasts is not made for ever", []attempt{{}}, provider.ErrConflict, 6, []provider.EventKind{started, progress}},
		{"a write that is always stale is never not found", []attempt{{request: provider.ErrNotFound}}, provider.ErrConflict, 0, []provider.EventKind{started, retrying, provider.EventRequestFailed}},
		{"a busy cloud is waited for until the deadline", []attempt{{request: provider.ErrBusy}}, provider.ErrFailed, 0, []provider.EventKind{started, retrying, provider.EventOperationFailed}},
	} {
		for _, noWait := range []bool{false, true} {
			bubble(t, fmt.Sprint(tt.name, "/NoWait=", noWait), func(t *testing.T) {
				var (
					d      diary
					writes int
					done   bool
				)
				client := connect(t, script(func(provider.NodeGroupGoal) provider.Step {
					if done {
						return provider.Step{}
					}
					return writing(func(context.Context) (provider.Operation, error) {
						writes++
						a, end := tt.attempts[min(writes, len(tt.attempts))-1], time.Now().Add(time.Minute)
						done = a.lasts
						return func(context.Context) (provider.OperationStatus, error) {
							return provider.OperationStatus{Done: time.Now().After(end), Err: a.operation}, a.poll
						}, a.request
					})
				}))
				call := func(opts ...provider.CallOption) error {
					group, err := client.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 2}, append(opts, provider.OnEvent(d.note))...)
					assert.NotNil(t, group, "an error comes with the last result")
					return err
				}
				var err error
				if noWait {
					err = reconcile(t, call)
				} else {
					err = call()
				}
				assert.ErrorIs(t, err, tt.want)
				assert.NotErrorIs(t, err, provider.ErrNotFound)
				assert.Equal(t, tt.events, d.kinds())
				if tt.writes > 0 {
					assert.Equal(t, tt.writes, writes)
				}
			})
		}
	}
}

func TestReconcileReportsTheOperationOfAnAcceptedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := script(func(goal provider.NodeGroupGoal) provider.Step {
			if goal.Resize == nil {
				return provider.Step{}
			}
			step := writing(func(context.Context) (provider.Operation, error) {
				end := time.Now().Add(5 * time.Minute)
				return func(context.Context) (provider.OperationStatus, error) {
					return provider.OperationStatus{Done: time.Now().After(end), Err: provider.ErrQuotaExceeded}, nil
				}, nil
			})
			step.Writes[0][0].Commits = true
			return step
		})
		client, start := connect(t, cloud), time.Now()
		for range 2 {
			must(client.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 2}, provider.UntilAccepted()))(t)
		}
		assert.Zero(t, time.Since(start))
		cloud.reads = 0
		_, err := client.NodeGroups.Reconcile(t.Context(), "web")
		assert.ErrorIs(t, err, provider.ErrQuotaExceeded)
		assert.Equal(t, 2, cloud.reads, "the group is not read while its operation runs")
		must(client.NodeGroups.Reconcile(t.Context(), "web"))(t)
	})
}

func TestAnEarlyRepeatDoesNotBeatTheBackOff(t *testing.T) {
	for _, tt := range []struct {
		err   *provider.Error
		pause time.Duration
	}{
		{&provider.Error{Code: provider.ErrThrottled, RetryAfter: time.Minute}, time.Minute},
		{&provider.Error{Code: provider.ErrQuotaExceeded}, 10 * time.Second},
	} {
		bubble(t, string(tt.err.Code), func(t *testing.T) {
			cloud := mock.New(mock.Config{})
			cloud.Inject(mock.Fault{Op: mock.CreateInstance, Err: tt.err, Times: 1})
			client, spec := connect(t, cloud), provider.InstanceSpec{Name: "solo", Template: small()}
			for start := time.Now(); time.Since(start) < tt.pause; time.Sleep(time.Second) {
				_, err := client.Instances.Ensure(t.Context(), spec, provider.NoWait())
				require.ErrorIs(t, err, tt.err.Code)
			}
			assert.Len(t, cloud.Writes(), 1)
			must(client.Instances.Ensure(t.Context(), spec))(t)
		})
	}
}

func TestAnEndedContextSaysWhatWasGoingOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := mock.New(mock.Config{})
		cloud.Inject(mock.Fault{Op: mock.PutRecord, Times: 1})
		cloud.Hold("web")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		group, err := connect(t, cloud).NodeGroups.Ensure(ctx, web(2))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualError(t, err, `node group "web": in progress: context deadline exceeded while waiting for 2 members to start; `+
			`last failure: unavailable: create the record: injected fault`)
		assert.Len(t, group.Status.Members, 2)
	})
}

func TestWaitersOnOneGroupShareReads(t *testing.T) {
	cost := func(callers int) (requests int) {
		synctest.Test(t, func(t *testing.T) {
			cloud := mock.New(mock.Config{BootTime: 5 * time.Minute, Latency: 10 * time.Millisecond})
			client := connect(t, cloud)
			var all sync.WaitGroup
			for range callers {
				all.Go(func() {
					_, err := client.NodeGroups.Ensure(t.Context(), web(3))
					assert.NoError(t, err)
				})
			}
			all.Wait()
			requests = len(cloud.Requests())
		})
		return requests
	}
	assert.Less(t, cost(50), cost(1)*3/2)
}

func TestANewCallDoesNotWaitOutAThousandWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := connect(t, mock.New(mock.Config{Latency: 200 * time.Millisecond}))
		var all sync.WaitGroup
		defer all.Wait()
		all.Go(func() {
			_, err := client.NodeGroups.Ensure(t.Context(), web(1000))
			assert.ErrorIs(t, err, provider.ErrConflict, "it was superseded")
		})
		time.Sleep(3 * time.Second)
		start := time.Now()
		group := must(client.NodeGroups.Resize(t.Context(), "web", provider.Resize{Size: 5}, provider.UntilAccepted()))(t)
		assert.Less(t, time.Since(start), 2*time.Second)
		assert.Equal(t, 5, group.Status.TargetSize)
	})
}

func TestParallelWritesHoldsOverAllCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu            sync.Mutex
			flying, worst int
		)
		add := func(n int) {
			mu.Lock()
			defer mu.Unlock()
			flying += n
			worst = max(worst, flying)
		}
		client := connect(t, mock.New(mock.Config{
			Latency: time.Second,
			Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
				if r.Write {
					add(1)
					defer add(-1)
				}
				return do(ctx)
			},
		}), func(o *provider.Options) { o.ParallelWrites = 3 })
		var all sync.WaitGroup
		for i := range 4 {
			all.Go(func() {
				spec := web(5)
				spec.Name = fmt.Sprint("web", i)
				_, err := client.NodeGroups.Ensure(t.Context(), spec)
				assert.NoError(t, err)
			})
		}
		all.Wait()
		assert.Equal(t, 3, worst)
	})
}

func TestPollsAfterAWrite(t *testing.T) {
	for _, tt := range []struct {
		name         string
		boot, change time.Duration
		polls        int
		late         time.Duration
	}{
		{name: "a quick change early in a call", boot: time.Second, change: 500 * time.Millisecond, polls: 1, late: time.Second},
		{name: "a slow change early in a call", boot: time.Second, change: 10 * time.Second, polls: 11, late: 2200 * time.Millisecond},
		{name: "a quick change late in a call", boot: time.Minute, change: 500 * time.Millisecond, polls: 1, late: time.Second},
		{name: "a slow change late in a call", boot: time.Minute, change: 10 * time.Second, polls: 6, late: 5 * time.Second},
	} {
		bubble(t, tt.name, func(t *testing.T) {
			var wrote time.Time
			cloud := mock.New(mock.Config{BootTime: tt.boot, ChangeTime: tt.change,
				Intercept: func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
					if r.Write {
						wrote = time.Now()
					}
					return do(ctx)
				},
			})
			client := connect(t, cloud)
			must(client.NodeGroups.Ensure(t.Context(), web(0)))(t)
			must(client.LoadBalancers.Ensure(t.Context(), front("web")))(t)
			cloud.ResetRequests()

			must(client.NodeGroups.Ensure(t.Context(), web(1)))(t)
			requests := cloud.Requests()
			i := slices.Index(ops(requests), mock.UpdateLoadBalancer)
			require.Positive(t, i)
			polls := slices.DeleteFunc(ops(requests[i:]), func(op mock.Op) bool { return op != mock.ListLoadBalancers })
			assert.LessOrEqual(t, len(polls), tt.polls)
			assert.LessOrEqual(t, time.Since(wrote)-tt.change, tt.late)
			assert.NotContains(t, ops(requests[i:]), mock.ListInstances, "the group was at rest")
		})
	}
}
