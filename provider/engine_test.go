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
	"github.com/muster/muster/retry"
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
	// attempt is how one write goes. lasts says that it takes effect.
	type attempt struct {
		request, poll, operation error
		lasts                    bool
	}
	const (
		succeeded       = provider.EventSucceeded
		requestFailed   = provider.EventRequestFailed
		operationFailed = provider.EventOperationFailed
	)
	good := attempt{lasts: true}
	for _, tt := range []struct {
		name     string
		attempts []attempt // The last one repeats.
		want     error
		// The call ends within so many writes and so much time. A write's operation takes a minute.
		maxWrites int
		maxTime   time.Duration
		// lastEvent, if set, is how the call's events end.
		lastEvent provider.EventKind
	}{
		{"success", []attempt{good}, nil, 1, 65 * time.Second, succeeded},
		{"a lost reply is not sent again", []attempt{{request: provider.ErrUnavailable, lasts: true}}, nil, 1, 5 * time.Second, succeeded},
		{"a lost request is", []attempt{{request: provider.ErrUnavailable}, good}, nil, 2, 70 * time.Second, succeeded},
		{"a stale view is read again", []attempt{{request: provider.ErrNotFound}, good}, nil, 2, 70 * time.Second, succeeded},
		{"a refusal is final", []attempt{{request: provider.ErrPermissionDenied}}, provider.ErrPermissionDenied, 1, 0, requestFailed},
		{"a failed operation is an error", []attempt{{operation: provider.ErrOutOfCapacity, lasts: true}}, provider.ErrOutOfCapacity, 1, 65 * time.Second, operationFailed},
		{"unless it lost a race", []attempt{{operation: provider.ErrConflict}, good}, nil, 2, 135 * time.Second, succeeded},
		{"an expired operation is not an absent group", []attempt{{poll: provider.ErrNotFound, lasts: true}}, nil, 1, 5 * time.Second, succeeded},
		{"a write that never lasts is not made for ever", []attempt{{}}, provider.ErrConflict, 10, 11 * time.Minute, ""},
		{"a write that is always stale is never not found", []attempt{{request: provider.ErrNotFound}}, provider.ErrConflict, 100, 10 * time.Minute, requestFailed},
		{"a busy cloud is waited for until the deadline", []attempt{{request: provider.ErrBusy}}, provider.ErrFailed, 200, 31 * time.Minute, operationFailed},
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
						a := tt.attempts[min(writes, len(tt.attempts))-1]
						end := time.Now().Add(time.Minute)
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
				start := time.Now()
				var err error
				if noWait {
					err = reconcile(t, call)
				} else {
					err = call()
				}

				assert.ErrorIs(t, err, tt.want)
				assert.NotErrorIs(t, err, provider.ErrNotFound)
				assert.True(t, done || err != nil, "success without the change")
				assert.LessOrEqual(t, writes, tt.maxWrites)
				assert.LessOrEqual(t, time.Since(start), tt.maxTime)

				events := d.kinds()
				assert.Equal(t, provider.EventStarted, events[0])
				assert.NotContains(t, events[1:], provider.EventStarted)
				if tt.lastEvent != "" {
					assert.Equal(t, len(events)-1, slices.Index(events, tt.lastEvent), "%v", events)
				}
				if tt.attempts[0].request != nil && tt.maxWrites > 1 {
					assert.Contains(t, events, provider.EventRetrying)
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

// However long a call has run, it sees a quick change quickly, and polls a slow one no more often than a new call would.
func TestPollsAfterAWrite(t *testing.T) {
	schedule := retry.Schedule{Min: time.Second, Max: 5 * time.Second}
	// scheduled is how often the schedule polls work that takes so long, at its most frequent.
	scheduled := func(takes time.Duration) (polls int) {
		for elapsed := time.Duration(0); elapsed < takes; polls++ {
			elapsed += min(max((elapsed/5).Truncate(schedule.Min), schedule.Min), schedule.Max)
		}
		return polls
	}
	for _, boot := range []time.Duration{time.Second, 10 * time.Minute} {
		for _, change := range []time.Duration{500 * time.Millisecond, 3 * time.Second, 10 * time.Second, 25 * time.Second} {
			bubble(t, fmt.Sprintf("a change of %v, %v into a call", change, boot), func(t *testing.T) {
				var wrote time.Time
				noteWrite := func(ctx context.Context, r provider.Request, do func(context.Context) error) error {
					if r.Method == string(mock.UpdateLoadBalancer) {
						wrote = time.Now()
					}
					return do(ctx)
				}
				cloud := mock.New(mock.Config{BootTime: boot, ChangeTime: change, Intercept: noteWrite})
				client := connect(t, cloud, func(o *provider.Options) { o.Retry.Poll = schedule })
				must(client.NodeGroups.Ensure(t.Context(), web(0)))(t)
				must(client.LoadBalancers.Ensure(t.Context(), front("web")))(t)
				cloud.ResetRequests()

				must(client.NodeGroups.Ensure(t.Context(), web(1)))(t)
				late := time.Since(wrote) - change
				assert.GreaterOrEqual(t, late, time.Duration(0), "it returned before the change had ended")
				assert.LessOrEqual(t, late, min(max(change, schedule.Min), schedule.Max))

				requests := ops(cloud.Requests())
				i := slices.Index(requests, mock.UpdateLoadBalancer)
				require.Positive(t, i)
				assert.NotContains(t, requests[i:], mock.ListInstances, "the group was at rest")
				polls := slices.DeleteFunc(requests[i:], func(op mock.Op) bool { return op != mock.ListLoadBalancers })
				// The first pause can be a short one, since polls fall on a grid.
				assert.LessOrEqual(t, len(polls), scheduled(change)+1)
			})
		}
	}
}
