package telemetry_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/telemetry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const secret = "password: hunter2"

type world struct {
	*testing.T
	cloud  *mock.Cloud
	client *provider.Client
	spans  *tracetest.SpanRecorder
	reader *metric.ManualReader
}

func run(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			T: t, cloud: mock.New(mock.Config{BootTime: time.Minute, Latency: 100 * time.Millisecond}),
			spans: tracetest.NewSpanRecorder(), reader: metric.NewManualReader(),
		}
		observer, err := telemetry.New(telemetry.Config{
			TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(w.spans)),
			MeterProvider:  metric.NewMeterProvider(metric.WithReader(w.reader)),
		})
		require.NoError(t, err)
		w.client, err = provider.NewClient(w.cloud, provider.Options{Owner: "test", Observer: observer})
		require.NoError(t, err)
		test(w)
	})
}

func (w *world) ensure(options ...provider.CallOption) error {
	_, err := w.client.Instances.Ensure(w.Context(), provider.InstanceSpec{
		Name: "bastion", Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private", UserData: secret},
	}, options...)
	return err
}

// measured adds up the points of a metric that have these attributes.
func (w *world) measured(name string, want ...attribute.KeyValue) (count int, sum float64) {
	var all metricdata.ResourceMetrics
	require.NoError(w, w.reader.Collect(w.Context(), &all))
	matches := func(set attribute.Set) bool {
		assert.NotContains(w, set.Encoded(attribute.DefaultEncoder()), "bastion", "a series for each resource")
		return !slices.ContainsFunc(want, func(kv attribute.KeyValue) bool { return !slices.Contains(set.ToSlice(), kv) })
	}
	for _, m := range all.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				if matches(point.Attributes) && m.Name == name {
					count += int(point.Value)
				}
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				if matches(point.Attributes) && m.Name == name {
					count, sum = count+int(point.Count), sum+point.Sum
				}
			}
		}
	}
	return count, sum
}

func (w *world) count(name string, want ...attribute.KeyValue) int {
	count, _ := w.measured(name, want...)
	return count
}

func code(c provider.Code) attribute.KeyValue { return attribute.String("muster.code", string(c)) }

func TestEveryAttemptIsAChildSpanAndIsCounted(t *testing.T) {
	run(t, func(w *world) {
		w.cloud.Inject(mock.Fault{Op: mock.ListInstances, Err: provider.ErrThrottled, Times: 2})
		require.NoError(w, w.ensure())

		spans := w.spans.Ended()
		call, requests := spans[len(spans)-1], spans[:len(spans)-1]
		assert.Equal(w, "Ensure instance", call.Name())
		assert.Equal(w, codes.Unset, call.Status().Code)
		assert.ElementsMatch(w, []attribute.KeyValue{
			attribute.String("muster.provider", "mock"), attribute.String("muster.method", "Ensure"),
			attribute.String("muster.resource.kind", "instance"), attribute.String("muster.resource.name", "bastion"), code("ok"),
		}, call.Attributes())
		var events []string
		for _, event := range call.Events() {
			events = append(events, event.Name)
		}
		assert.Equal(w, []string{"retrying", "started", "progress", "succeeded"}, slices.Compact(events))

		require.Len(w, requests, len(w.cloud.Requests()))
		for i, request := range requests {
			assert.Equal(w, string(w.cloud.Requests()[i].Op), request.Name())
			assert.Equal(w, call.SpanContext().SpanID(), request.Parent().SpanID())
			assert.Equal(w, i < 2, request.Status().Code == codes.Error)
		}
		assert.Equal(w, len(requests), w.count("muster.requests"))
		assert.Equal(w, 1, w.count("muster.requests", attribute.Bool("muster.request.write", true)))
		assert.Equal(w, 2, w.count("muster.requests", code(provider.ErrThrottled)))
		assert.Equal(w, 2, w.count("muster.retries", code(provider.ErrThrottled)))
		assert.Zero(w, w.count("muster.errors"))
		_, seconds := w.measured("muster.request.duration")
		assert.InDelta(w, 0.1*float64(len(requests)), seconds, 0.001)
	})
}

func TestConvergenceSpansTheCallsOfOneChange(t *testing.T) {
	run(t, func(w *world) {
		start, calls := time.Now(), 1
		for ; ; calls++ {
			err := w.ensure(provider.NoWait())
			after, again := provider.RetryAfter(err)
			if !again {
				require.NoError(w, err)
				break
			}
			time.Sleep(after)
		}
		took := time.Since(start)
		require.NoError(w, w.ensure())

		changes, seconds := w.measured("muster.convergence.duration")
		assert.Equal(w, 1, changes)
		assert.InDelta(w, took.Seconds(), seconds, 0.2)
		assert.Equal(w, calls-1, w.count("muster.call.duration", code(provider.ErrInProgress)))
		assert.Zero(w, w.count("muster.errors"))
		for _, span := range w.spans.Ended() {
			assert.Equal(w, codes.Unset, span.Status().Code)
		}
	})
}

func TestAFailureHasItsCodeAndNoSecret(t *testing.T) {
	run(t, func(w *world) {
		w.cloud.Inject(mock.Fault{Op: mock.CreateInstance, Err: &provider.Error{
			Code: provider.ErrQuotaExceeded, Message: "no room for " + secret, RequestID: "req-1",
		}})
		err := w.ensure()
		require.ErrorIs(w, err, provider.ErrQuotaExceeded)

		assert.Equal(w, 1, w.count("muster.errors", code(provider.ErrQuotaExceeded)))
		assert.Zero(w, w.count("muster.convergence.duration"))
		spans := w.spans.Ended()
		call := spans[len(spans)-1]
		assert.Equal(w, trace.Status{Code: codes.Error, Description: err.Error()}, call.Status())
		assert.Contains(w, call.Attributes(), attribute.String("muster.request.id", "req-1"))
		for _, span := range spans {
			assert.NotContains(w, fmt.Sprint(span.Status(), span.Attributes(), span.Events()), "hunter2")
		}
	})
}

func TestTheZeroConfigUsesTheGlobalProviders(t *testing.T) {
	observer, err := telemetry.New(telemetry.Config{})
	require.NoError(t, err)
	client, err := provider.NewClient(mock.New(mock.Config{}), provider.Options{Owner: "test", Observer: observer})
	require.NoError(t, err)
	zones, err := client.Zones(t.Context())
	require.NoError(t, err)
	assert.Len(t, zones, 2)
}

func TestDecisionsOfGroupsAreCounted(t *testing.T) {
	run(t, func(w *world) {
		spec := provider.NodeGroupSpec{
			Name: "web", Size: new(2), Template: provider.Template{MachineType: mock.Unschedulable},
			Fallback: &provider.Fallback{Alternatives: []provider.Alternative{{MachineType: "small"}}},
			Repair:   &provider.Repair{After: provider.Duration(time.Minute)},
		}
		ensure := func() []provider.Member {
			group, err := w.client.NodeGroups.Ensure(w.Context(), spec)
			require.NoError(w, err)
			return group.Status.Members
		}
		decided := func(kind provider.EventKind) int {
			return w.count("muster.group.decisions", attribute.String("muster.decision", string(kind)))
		}
		require.NoError(w, w.cloud.SetInstanceState(ensure()[0].Name, provider.StateStopped))
		assert.Equal(w, 2, decided(provider.EventFellBack))

		ensure()
		time.Sleep(time.Minute)
		for _, m := range ensure() {
			require.NoError(w, w.cloud.SetInstanceState(m.Name, provider.StateStopped))
		}
		ensure()
		ensure()
		assert.Equal(w, 1, decided(provider.EventRepairing))
		assert.Equal(w, 1, decided(provider.EventRepairPaused))
	})
}
