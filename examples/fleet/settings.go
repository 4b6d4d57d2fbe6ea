package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cloudurl"
)

// settings are what the command line says.
type settings struct {
	// The common flags, as they were given.
	files    []string
	cloudURL string
	output   string
	timeout  time.Duration
	verbose  bool

	// What checkCommonFlags makes of them.
	file  string
	cloud cloudurl.URL
	json  bool

	// The flags of plan and apply.
	prune, allowReplace, adopt, rollback, exitCode bool

	// The flag of destroy.
	dryRun bool

	// The operands of resize, remove and replace.
	group   string
	size    int
	members []string

	// The flags of sweep.
	delete bool
	grace  time.Duration

	// The flag of emulate.
	port uint16
}

// newFlagSet returns a set that lists its flags in the order in which they were added.
func newFlagSet() *pflag.FlagSet {
	fs := pflag.NewFlagSet("fleet", pflag.ContinueOnError)
	fs.SortFlags = false
	return fs
}

// commonFlags are those of every command that works on a cloud.
func (s *settings) commonFlags() *pflag.FlagSet {
	fs := newFlagSet()
	fs.StringArrayVarP(&s.files, "file", "f", nil, "the manifest, a `FILE` in YAML or JSON; - is standard input")
	fs.StringVar(&s.cloudURL, "cloud", "mock", "the cloud's `URL`")
	fs.StringVarP(&s.output, "output", "o", "text", "the `FORMAT` of the result: text or json")
	fs.DurationVar(&s.timeout, "timeout", 0, "give up after `D`, such as 10m (default: only when the cloud stands still)")
	fs.BoolVarP(&s.verbose, "verbose", "v", false, "print a line for every event, bookkeeping too")
	return fs
}

// changeFlags are those that plan and apply share.
func (s *settings) changeFlags() *pflag.FlagSet {
	fs := newFlagSet()
	fs.BoolVar(&s.prune, "prune", false, "also delete what the file's set made and the file no longer names")
	fs.BoolVar(&s.allowReplace, "allow-replace", false, "permit changes that destroy a group, an instance or a load balancer's address")
	fs.BoolVar(&s.adopt, "adopt", false, "take over what has a name in the file and no owner")
	return fs
}

func (s *settings) planFlags() *pflag.FlagSet {
	fs := s.changeFlags()
	fs.BoolVar(&s.exitCode, "exit-code", false, "exit with 3 if there are changes")
	return fs
}

func (s *settings) destroyFlags() *pflag.FlagSet {
	fs := newFlagSet()
	fs.BoolVar(&s.dryRun, "dry-run", false, "only show what would be deleted")
	return fs
}

func (s *settings) applyFlags() *pflag.FlagSet {
	fs := s.changeFlags()
	fs.BoolVar(&s.rollback, "rollback", false, "after a failure, a timeout or Ctrl-C, take back what this run did")
	return fs
}

func (s *settings) sweepFlags() *pflag.FlagSet {
	fs := newFlagSet()
	fs.BoolVar(&s.delete, "delete", false, "delete them")
	fs.DurationVar(&s.grace, "grace", 10*time.Minute, "spare those younger than `D`, which a running command may still need")
	return fs
}

// checkCommonFlags refuses bad values, and sets file, json and cloud.
func (s *settings) checkCommonFlags(cmd *cobra.Command, _ []string) error {
	switch {
	case len(s.files) > 1:
		return fmt.Errorf("%s takes one manifest, and -f is given %d times", cmd.Name(), len(s.files))
	case len(s.files) == 0 || s.files[0] == "":
		return fmt.Errorf("%s needs a manifest: -f FILE", cmd.Name())
	case s.output != "text" && s.output != "json":
		return fmt.Errorf("-o must be text or json, not %q", s.output)
	case s.timeout < 0 || s.grace < 0:
		return errors.New("a duration must not be negative")
	}

	s.file = s.files[0]
	s.json = s.output == "json"
	var err error
	s.cloud, err = cloudurl.Parse(s.cloudURL)
	return err
}

func noOperands(cmd *cobra.Command, operands []string) error {
	if len(operands) > 0 {
		return fmt.Errorf("%s takes only flags, not %q", cmd.Name(), operands[0])
	}
	return nil
}

// resizeOperands checks and stores GROUP N.
func (s *settings) resizeOperands(_ *cobra.Command, operands []string) error {
	if len(operands) != 2 {
		return errors.New("resize needs a group and a size: fleet resize GROUP N -f FILE")
	}
	size, err := strconv.Atoi(operands[1])
	if err != nil || size < 0 {
		return badSize(operands[1])
	}
	s.group = operands[0]
	s.size = size
	return nil
}

func badSize(text string) error {
	return fmt.Errorf("the size must be a whole number, 0 or more, not %q", text)
}

// memberOperands checks and stores GROUP MEMBER...
func (s *settings) memberOperands(cmd *cobra.Command, operands []string) error {
	if len(operands) < 2 {
		return fmt.Errorf("%s needs a group and its members: fleet %s -f FILE", cmd.Name(), cmd.Use)
	}
	s.group = operands[0]
	s.members = operands[1:]
	return nil
}
