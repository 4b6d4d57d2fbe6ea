package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/api/option"

	"github.com/muster/muster/gke/internal/gcp"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/retry"
)

const (
	// name is the owner and the name of all that is made.
	name = "muster-confirm"
	// checkTimeout limits each check, and the cleaning up.
	checkTimeout = 45 * time.Minute
	// patience limits the wait for something that should take a minute or two.
	patience  = 10 * time.Minute
	pollEvery = 10 * time.Second
)

// errInconclusive marks a check that could not bring about the situation that it is about.
var errInconclusive = errors.New("inconclusive")

type settings struct {
	url, subnet string
	onlyClean   bool
	options     []option.ClientOption
	kubectl     func(ctx context.Context, args ...string) (string, error)
}

// check is one assumption. Its function returns nil if the assumption holds.
type check struct {
	assumption string
	run        func(context.Context) error
}

// suite is the checks for one provider, which run in order and share their machines.
type suite interface {
	checks() []check
	clean(context.Context) error
}

// run prints a line for each check. It fails if one did, or if anything is left behind.
func run(ctx context.Context, s settings, out io.Writer) error {
	suite, err := open(ctx, s)
	if err != nil {
		return err
	}
	var failure error
	if !s.onlyClean {
		failure = runChecks(ctx, suite.checks(), out)
	}

	cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
	defer cancel()
	fmt.Fprintln(out, "Cleaning up.")
	if err := suite.clean(cleaning); err != nil {
		return errors.Join(failure, fmt.Errorf("something may be left, so run again with -clean: %w", err))
	}
	fmt.Fprintln(out, "Nothing is left.")
	return failure
}

func open(ctx context.Context, s settings) (suite, error) {
	scheme, path, _ := strings.Cut(s.url, "://")
	switch parts := strings.Split(path, "/"); {
	case scheme == "gce" && len(parts) == 2:
		return newComputeSuite(ctx, s, parts[0], parts[1])
	case scheme == "gke" && len(parts) == 3:
		return newPoolSuite(ctx, s, parts[0], parts[1], parts[2])
	}
	return nil, fmt.Errorf("%q is neither gce://PROJECT/REGION nor gke://PROJECT/LOCATION/CLUSTER", s.url)
}

func runChecks(ctx context.Context, checks []check, out io.Writer) error {
	failed := 0
	for _, c := range checks {
		limited, cancel := context.WithTimeout(ctx, checkTimeout)
		err := c.run(limited)
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			fmt.Fprintf(out, "ok    %s\n", c.assumption)
		case errors.Is(err, errInconclusive):
			fmt.Fprintf(out, "?     %s\n      %v\n", c.assumption, err)
		default:
			failed++
			fmt.Fprintf(out, "FAIL  %s\n      %v\n", c.assumption, err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(checks))
	}
	return nil
}

// connect returns the options for a service of Google's SDK, which the checks use to go round the provider.
func connect(ctx context.Context, s settings) (*gcp.Connection, []option.ClientOption, error) {
	connection, err := gcp.Connect(ctx, nil, s.options)
	if err != nil {
		return nil, nil, err
	}
	options, err := connection.Options("")
	return connection, options, err
}

// await asks until the answer is yes, for at most limit.
func await(ctx context.Context, limit time.Duration, what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		ok, err := done()
		if _, again := provider.RetryAfter(err); ok || (err != nil && !again) {
			return err
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
	return fmt.Errorf("waited %v for %s", limit, what)
}

// unlessForeign drops the refusal to delete a namesake of someone else's, which is nothing that was left.
func unlessForeign(err error) error {
	if errors.Is(err, provider.ErrNotOwned) {
		return nil
	}
	return err
}
