package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/muster/muster/provider"
)

const (
	frameTime = 125 * time.Millisecond
	barWidth  = 20
)

// progress shows the client's events. On a terminal it keeps a live line for
// each resource that is changing, and elsewhere it prints a line for each change.
type progress struct {
	w io.Writer
	// size returns the terminal's columns and rows. It is nil if there is none.
	size  func() (int, int)
	began time.Time
	// verbose gives every event a line, bookkeeping too.
	verbose bool
	// stop erases the live lines and ends their redrawing. It may be called more than once.
	stop func()

	mu sync.Mutex
	// active are the resources that are changing, and drawn is how many lines they take.
	active []*activity
	drawn  int
	// waits will each print a line, unless other news of their resource comes first.
	waits  map[provider.Ref]*time.Timer
	stages map[provider.Ref]stage
}

// activity is what the live line of one resource shows.
type activity struct {
	ref         provider.Ref
	began       time.Time
	message     string
	done, total int
}

func newProgress(w io.Writer, verbose bool) *progress {
	file, ok := w.(*os.File)
	terminal := ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	if verbose || !terminal {
		return newPlainProgress(w, verbose)
	}
	return newLiveProgress(w, func() (int, int) {
		columns, rows, err := term.GetSize(int(file.Fd()))
		if err != nil || columns == 0 {
			return 80, 24
		}
		return columns, rows
	})
}

func newPlainProgress(w io.Writer, verbose bool) *progress {
	p := &progress{w: w, began: time.Now(), verbose: verbose, waits: map[provider.Ref]*time.Timer{}, stages: map[provider.Ref]stage{}}
	p.stop = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for ref := range p.waits {
			p.cancelWait(ref)
		}
	}
	return p
}

func newLiveProgress(w io.Writer, size func() (int, int)) *progress {
	p := &progress{w: w, size: size, began: time.Now(), stages: map[provider.Ref]stage{}}
	quit := make(chan struct{})
	var frames sync.WaitGroup
	frames.Go(func() {
		for tick := time.Tick(frameTime); ; {
			select {
			case <-tick:
				p.update(func() string { return "" })
			case <-quit:
				return
			}
		}
	})
	p.stop = sync.OnceFunc(func() {
		close(quit)
		frames.Wait()
		p.update(func() string { p.active = nil; return "" })
	})
	return p
}

// note prints a line that stays.
func (p *progress) note(format string, args ...any) {
	p.update(func() string { return fmt.Sprintf(format, args...) })
}

func (p *progress) event(e provider.Event) {
	if (e.Minor && !p.verbose) || !p.joinStages(&e) {
		return
	}
	unchanged := e.Kind == provider.EventSucceeded && !e.Changed
	if unchanged || e.Kind == provider.EventAlreadyGone {
		return
	}
	if p.size == nil {
		p.log(e)
		return
	}
	p.update(func() string { return p.track(e) })
}

// decisions are the events about what a group does of its own accord.
var decisions = []provider.EventKind{provider.EventFellBack, provider.EventReturning, provider.EventRepairing, provider.EventRepairPaused}

// track takes an event into the live lines, and returns the line that should stay, if any.
func (p *progress) track(e provider.Event) string {
	i := slices.IndexFunc(p.active, func(a *activity) bool { return a.ref == e.Resource })
	ends := e.Kind == provider.EventSucceeded || e.Kind == provider.EventRequestFailed || e.Kind == provider.EventOperationFailed
	decision := slices.Contains(decisions, e.Kind)
	took := e.Elapsed
	if ends && i >= 0 {
		took = max(took, time.Since(p.active[i].began))
		p.active = slices.Delete(p.active, i, i+1)
	}
	switch {
	case e.Kind == provider.EventSucceeded:
		what := map[string]string{"Delete": " deleted"}[e.Method]
		return fmt.Sprintf("✓ %v%s  %v", e.Resource, what, took.Round(100*time.Millisecond))
	case decision:
		return "! " + e.String()
	case ends:
		return "✗ " + e.String()
	case i < 0 && e.Kind == provider.EventRetrying:
		// A read that is retried has no later event to end its line.
		return "… " + e.String()
	case i < 0:
		i = len(p.active)
		p.active = append(p.active, &activity{ref: e.Resource, began: time.Now()})
	}
	a := p.active[i]
	a.message = e.Message
	if e.Kind == provider.EventRetrying {
		a.message = "retrying: " + e.Message
	}
	if e.Total > 0 {
		a.done = min(max(e.Done, 0), e.Total)
		a.total = e.Total
	}
	return ""
}

// update runs change under the lock, prints the line that it returns, and draws the live lines below it.
func (p *progress) update(change func() string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var out strings.Builder
	if p.drawn > 0 {
		// Up to the first live line, and clear from there. The \r is for the ^C that a terminal echoes.
		fmt.Fprintf(&out, "\r\x1b[%dA\x1b[J", p.drawn)
	}
	if line := change(); line != "" {
		out.WriteString(oneLine(line) + "\n")
	}
	if p.size != nil {
		lines := p.lines()
		for _, line := range lines {
			out.WriteString(line + "\n")
		}
		p.drawn = len(lines)
	}
	if out.Len() > 0 {
		_, _ = io.WriteString(p.w, out.String())
	}
}

// lines fits the live lines to the terminal: one that wrapped or scrolled away could not be redrawn.
func (p *progress) lines() []string {
	columns, rows := p.size()
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	frame := spinner[int(time.Since(p.began)/frameTime)%len(spinner)]
	var lines []string
	for i, a := range p.active {
		line := fmt.Sprintf("%c %v  %v  ", frame, a.ref, time.Since(a.began).Truncate(time.Second))
		if a.total > 0 {
			full := barWidth * a.done / a.total
			line += fmt.Sprintf("%s%s %d/%d  ", strings.Repeat("█", full), strings.Repeat("░", barWidth-full), a.done, a.total)
		}
		line += oneLine(a.message)
		last := i >= rows-2 && i < len(p.active)-1
		if last {
			line = fmt.Sprintf("%c and %d more", frame, len(p.active)-i)
		}
		runes := []rune(line)
		lines = append(lines, string(runes[:min(len(runes), columns-1)]))
		if last {
			break
		}
	}
	return lines
}
