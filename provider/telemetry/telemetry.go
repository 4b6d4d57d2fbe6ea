// Package telemetry reports what a [provider.Client] does to OpenTelemetry: a
// span for each call, a child span for each request to the cloud, and metrics
// for requests, retries, errors and the time that changes take.
//
// It links only the OpenTelemetry API, so the program chooses the SDK and the
// exporters. Metrics carry no resource names, so their number does not grow
// with the fleet.
package telemetry

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/muster/muster/provider"
)

const scope = "github.com/muster/muster/provider/telemetry"

const (
	keyProvider      attribute.Key = "muster.provider"
	keyMethod        attribute.Key = "muster.method"
	keyKind          attribute.Key = "muster.resource.kind"
	keyName          attribute.Key = "muster.resource.name"
	keyCode          attribute.Key = "muster.code"
	keyRequestMethod attribute.Key = "muster.request.method"
	keyRequestWrite  attribute.Key = "muster.request.write"
	keyRequestTarget attribute.Key = "muster.request.target"
	keyRequestID     attribute.Key = "muster.request.id"
	keyDecision      attribute.Key = "muster.decision"
	keyMessage       attribute.Key = "muster.message"
	keyDone          attribute.Key = "muster.done"
	keyTotal         attribute.Key = "muster.total"
	keyDelay         attribute.Key = "muster.delay"
)

// Config says where telemetry goes. The zero value uses OpenTelemetry's global providers.
type Config struct {
	// TracerProvider receives the spans.
	TracerProvider trace.TracerProvider
	// MeterProvider receives the metrics.
	MeterProvider metric.MeterProvider
}

// New returns an observer for [provider.Options]. Several clients may share it.
func New(cfg Config) (provider.Observer, error) {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	o := &observer{tracer: cfg.TracerProvider.Tracer(scope)}
	if err := o.register(cfg.MeterProvider.Meter(scope)); err != nil {
		return nil, err
	}
	return o, nil
}

type observer struct {
	tracer trace.Tracer
	instruments
}

func (o *observer) StartCall(ctx context.Context, call provider.Call) (context.Context, func(error)) {
	start := time.Now()
	name := strings.TrimSpace(call.Method + " " + string(call.Resource.Kind))
	ctx, span := o.tracer.Start(ctx, name, trace.WithAttributes(describe(call, keyName.String(call.Resource.Name))...))
	return ctx, func(err error) {
		outcome := metric.WithAttributes(describe(call, code(err))...)
		o.callDuration.Record(ctx, time.Since(start).Seconds(), outcome)
		if err != nil && !errors.Is(err, provider.ErrInProgress) {
			o.errors.Add(ctx, 1, outcome)
		}
		end(span, err)
	}
}

func (o *observer) StartRequest(ctx context.Context, call provider.Call, r provider.Request) (context.Context, func(error)) {
	start := time.Now()
	method := keyRequestMethod.String(r.Method)
	write := keyRequestWrite.Bool(r.Write)
	ctx, span := o.tracer.Start(ctx, r.Method, trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(keyProvider.String(call.Provider), method, write, keyRequestTarget.String(r.Target)))
	return ctx, func(err error) {
		o.requests.Add(ctx, 1, metric.WithAttributes(describe(call, method, write, code(err))...))
		o.requestDuration.Record(ctx, time.Since(start).Seconds(),
			metric.WithAttributes(keyProvider.String(call.Provider), method))
		end(span, err)
	}
}

func (o *observer) Event(ctx context.Context, e provider.Event) {
	var cause error
	if e.Err != nil {
		cause = e.Err
	}
	switch e.Kind {
	case provider.EventRetrying:
		o.retries.Add(ctx, 1, metric.WithAttributes(describe(e.Call, code(cause))...))
	case provider.EventFellBack, provider.EventReturning, provider.EventRepairing, provider.EventRepairPaused:
		o.decisions.Add(ctx, 1, metric.WithAttributes(describe(e.Call, keyDecision.String(string(e.Kind)))...))
	case provider.EventSucceeded:
		if e.Changed {
			o.convergence.Record(ctx, e.Elapsed.Seconds(), metric.WithAttributes(describe(e.Call)...))
		}
	}

	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	var details []attribute.KeyValue
	if e.Message != "" {
		details = append(details, keyMessage.String(e.Message))
	}
	if e.Total > 0 {
		details = append(details, keyDone.Int(e.Done), keyTotal.Int(e.Total))
	}
	if cause != nil {
		details = append(details, code(cause))
	}
	if e.Delay > 0 {
		details = append(details, keyDelay.Float64(e.Delay.Seconds()))
	}
	span.AddEvent(string(e.Kind), trace.WithAttributes(details...))
}

// describe returns the attributes of a call that have few values, followed by more.
func describe(call provider.Call, more ...attribute.KeyValue) []attribute.KeyValue {
	return append([]attribute.KeyValue{
		keyProvider.String(call.Provider),
		keyMethod.String(call.Method),
		keyKind.String(string(call.Resource.Kind)),
	}, more...)
}

func code(err error) attribute.KeyValue {
	if err == nil {
		return keyCode.String("ok")
	}
	return keyCode.String(string(provider.AsError(err).Code))
}

func end(span trace.Span, err error) {
	defer span.End()
	span.SetAttributes(code(err))
	e := provider.AsError(err)
	if e == nil {
		return
	}
	if e.RequestID != "" {
		span.SetAttributes(keyRequestID.String(e.RequestID))
	}
	// These two are answers: every deletion ends on a 404, and every NoWait call but the last is in progress.
	if e.Code != provider.ErrInProgress && e.Code != provider.ErrNotFound {
		span.SetStatus(codes.Error, e.Error())
	}
}
