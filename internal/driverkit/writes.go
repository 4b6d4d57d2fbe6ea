// Package driverkit has the helpers that drivers share, so that they agree: for
// staging writes, detecting drift, storing marks as labels, and resolving names.
package driverkit

import (
	"context"

	"github.com/muster/muster/provider"
)

// Creates makes w the write that creates the goal's instance, on a cloud where
// the provider ID follows from the name.
func Creates(goal provider.InstanceGoal, providerID string, w provider.Write) provider.Write {
	do := w.Do
	w.Commits = true
	w.Do = func(ctx context.Context) (provider.Operation, error) {
		operation, err := do(ctx)
		if err == nil {
			goal.ReportCreated(providerID)
		}
		return operation, err
	}
	return w
}

// Write returns a write whose outcome is known when do returns.
func Write(summary string, do func(context.Context) error) provider.Write {
	return provider.Write{Summary: summary, Do: func(ctx context.Context) (provider.Operation, error) { return nil, do(ctx) }}
}

// Committing returns w with Commits set.
func Committing(w provider.Write) provider.Write {
	w.Commits = true
	return w
}

// Together makes one stage of the writes, or none if there are none.
func Together(writes ...provider.Write) [][]provider.Write { return InOrder(writes) }

// InOrder makes a stage of each list of writes that is not empty.
func InOrder(stages ...[]provider.Write) (writes [][]provider.Write) {
	for _, stage := range stages {
		if len(stage) > 0 {
			writes = append(writes, stage)
		}
	}
	return writes
}

// FirstStage makes a stage of the first list that is not empty, for writes that each need a new read.
func FirstStage(stages ...[]provider.Write) [][]provider.Write {
	all := InOrder(stages...)
	return all[:min(len(all), 1)]
}
