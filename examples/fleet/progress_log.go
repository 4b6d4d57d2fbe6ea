package main

import (
	"context"
	"fmt"
	"time"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// longWait is how long a wait must last to be worth a line of its own.
const longWait = 10 * time.Second

// log prints a line for an event, where there is no terminal. A wait gets one only if no other news comes for a while.
func (p *progress) log(e provider.Event) {
	line := func() string { return fmt.Sprintf("[%5.1fs] %v", time.Since(p.began).Seconds(), e) }
	p.update(func() string {
		p.cancelWait(e.Resource)
		if !e.Waiting || p.verbose {
			return line()
		}
		p.waits[e.Resource] = time.AfterFunc(longWait, func() { p.update(line) })
		return ""
	})
}

func (p *progress) cancelWait(ref provider.Ref) {
	if timer := p.waits[ref]; timer != nil {
		timer.Stop()
		delete(p.waits, ref)
	}
}

// stage is how far a resource is that a set makes in two calls: a load balancer, and later its backends.
type stage int

const (
	firstCall stage = iota + 1
	secondCall
)

// joinStages makes the events of the two calls read as one piece of work. It reports whether e is worth showing.
func (p *progress) joinStages(e *provider.Event) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch at := p.stages[e.Resource]; {
	case at == firstCall && e.Kind == provider.EventSucceeded:
		p.stages[e.Resource] = secondCall
		*e = provider.Event{Call: e.Call, Kind: provider.EventProgress, Message: "waiting for its backends", Waiting: true}
	case at == secondCall && e.Kind == provider.EventStarted:
		return false
	case at == secondCall && e.Kind == provider.EventSucceeded:
		delete(p.stages, e.Resource)
		e.Changed = true
	}
	return true
}

// staged tells the display when a set begins a resource ahead of those that it depends on.
type staged struct {
	apply.Resource
	progress *progress
}

func (s staged) Plan(ctx context.Context, r apply.Request) (apply.Step, error) {
	step, err := s.Resource.Plan(ctx, r)
	if begin := step.Begin; begin != nil {
		step.Begin = func(ctx context.Context) error {
			s.progress.mu.Lock()
			s.progress.stages[s.Ref()] = firstCall
			s.progress.mu.Unlock()
			return begin(ctx)
		}
	}
	return step, err
}
