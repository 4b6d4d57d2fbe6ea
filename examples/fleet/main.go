// Fleet makes a cloud match a manifest of node groups, instances and load
// balancers. It keeps no state: kill it at any moment and run it again.
//
//	go run ./examples/fleet apply -f examples/fleet/fleet.yaml
//
// Run it with --help for its commands, or see docs/fleet.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/provider"
)

const (
	exitFailure = 1
	exitUsage   = 2
	exitChanges = 3
)

// errChanges ends a plan that has changes, under --exit-code.
var errChanges = errors.New("there are changes")

// environment is the streams and the clouds that a run uses. Tests supply their own.
type environment struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	open           func(context.Context, cloudurl.URL) (provider.Provider, error)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	allowSecondSignal(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], environment{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr,
		open: func(ctx context.Context, u cloudurl.URL) (provider.Provider, error) { return u.Open(ctx) },
	}))
}

// allowSecondSignal lets a later signal end the process at once, which is safe too. It waits
// a moment first: timeout(1) sends each signal twice, and the echo must not cut off a rollback.
func allowSecondSignal(ctx context.Context, stop func()) {
	context.AfterFunc(ctx, func() { time.AfterFunc(250*time.Millisecond, stop) })
}

// badInput is bad usage or a bad file.
type badInput struct{ error }

func (b badInput) Unwrap() error { return b.error }

// run carries out a command line, and returns the exit status.
func run(ctx context.Context, args []string, env environment) int {
	f := &fleet{environment: env}
	root := f.rootCommand()
	root.SetArgs(commandBeforeDashes(root, args))
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintf(env.stderr, "fleet: %s\nRun 'fleet --help' for usage.\n", oneLine(err.Error()))
		return exitUsage
	}
	return f.exitStatus
}

// execute runs a command within --timeout, reports its failure, and returns the exit status.
func (f *fleet) execute(ctx context.Context, do action) int {
	limited := ctx
	if f.timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	err := do(limited)
	if err == nil {
		return 0
	}
	if errors.Is(err, errChanges) {
		return exitChanges
	}

	for _, line := range f.explain(err) {
		fmt.Fprintln(f.stderr, "fleet:", oneLine(line))
	}
	if _, ok := errors.AsType[badInput](err); ok {
		return exitUsage
	}
	if ctx.Err() != nil {
		fmt.Fprintln(f.stderr, "fleet: interrupted. It is safe to run the same command again.")
	} else if limited.Err() != nil {
		fmt.Fprintf(f.stderr, "fleet: timed out after %v. It is safe to run the same command again.\n", f.timeout)
	}
	return exitFailure
}

// explain returns a line for each of the errors that err joins, with its place
// in the manifest or the way out, where there is one.
func (f *fleet) explain(err error) []string {
	switch err := err.(type) { //nolint:errorlint // It walks the tree itself, one level at a time.
	case badInput:
		return f.explain(err.error)
	case interface{ Unwrap() []error }:
		var lines []string
		for _, part := range err.Unwrap() {
			lines = append(lines, f.explain(part)...)
		}
		return lines
	}
	text := err.Error()
	if errors.Is(err, context.Canceled) && text == context.Canceled.Error() {
		return nil
	}
	e, ok := errors.AsType[*provider.Error](err)
	if ok && cutOff(e) != "" {
		return []string{cutOff(e)}
	}
	if !ok || !f.specsFromFile {
		return []string{text}
	}
	if line := f.manifest.Line(e.Resource, e.Field); line > 0 && e.Field != "" {
		text = fmt.Sprintf("%s: line %d: %s", f.fileName(), line, text)
	}
	if e.Code == provider.ErrNeedsReplace {
		text += " (--allow-replace permits it)"
	}
	return []string{text}
}

// cutOff puts the error of a call that Ctrl-C or --timeout has ended in plain words. It is empty for any other.
func cutOff(e *provider.Error) string {
	for _, cause := range []error{context.Canceled, context.DeadlineExceeded} {
		if rest, ok := strings.CutPrefix(e.Message, cause.Error()); ok && errors.Is(e, cause) {
			return strings.TrimPrefix(e.Resource.String()+": stopped"+rest, ": ")
		}
	}
	return ""
}

// oneLine keeps text from a file or a cloud from breaking the layout or steering the terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || (r >= 0x7f && r < 0xa0) {
			return ' '
		}
		return r
	}, text)
}
