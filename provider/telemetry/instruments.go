package telemetry

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"
)

type instruments struct {
	requests, retries, errors, decisions       metric.Int64Counter
	callDuration, requestDuration, convergence metric.Float64Histogram
}

func (i *instruments) register(meter metric.Meter) error {
	var failures []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		failures = append(failures, err)
		return c
	}
	// The SDK's default buckets are for milliseconds.
	seconds := func(name, description string, buckets ...float64) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(buckets...))
		failures = append(failures, err)
		return h
	}

	i.requests = counter("muster.requests", "{request}", "Requests to the cloud, counting every attempt.")
	i.retries = counter("muster.retries", "{retry}", "Temporary failures that are to be tried again.")
	i.errors = counter("muster.errors", "{call}", "Calls that returned an error other than work in progress.")
	i.decisions = counter("muster.group.decisions", "{decision}", "What node groups decided by themselves: fallback, return and repair.")
	i.requestDuration = seconds("muster.request.duration", "Time from a request to the end of its reply.",
		0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
	i.callDuration = seconds("muster.call.duration", "Time that a call took to return.",
		0.01, 0.05, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
	i.convergence = seconds("muster.convergence.duration", "Time from finding something to do until the cloud showed the result.",
		1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200)

	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("creating instruments: %w", err)
	}
	return nil
}
