package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/muster/muster/examples/internal/cloudurl"
)

// settings are what the command line says.
type settings struct {
	file    string
	cloud   cloudurl.URL
	json    bool
	timeout time.Duration

	prune, allowReplace, rollback bool

	group   string
	size    int
	members []string

	delete bool
	grace  time.Duration

	port uint16
}

// command is one of fleet's verbs.
type command struct {
	name, operands, summary string
	// flags adds the command's own, and bind takes its operands. Without bind it has none.
	flags func(*pflag.FlagSet, *settings)
	bind  func(*settings, []string) error
	run   func(*fleet, context.Context) error
	// standalone commands need neither a manifest nor a cloud.
	standalone bool
}

func commands() []command {
	return []command{
		{name: "plan", summary: "Show what apply would change", flags: planFlags, run: (*fleet).plan},
		{name: "apply", summary: "Make the cloud match the file", flags: applyFlags, run: (*fleet).apply},
		{name: "status", summary: "Show all that the file's owner has", run: (*fleet).status},
		{name: "destroy", summary: "Delete what the file names", run: (*fleet).destroy},
		{name: "resize", operands: "GROUP N", summary: "Set a node group's size", bind: bindResize, run: (*fleet).resize},
		{name: "remove", operands: "GROUP MEMBER...", summary: "Delete these members, and shrink the group", bind: bindRemove, run: (*fleet).remove},
		{name: "sweep", summary: "List the owner's parts that belong to nothing", flags: sweepFlags, run: (*fleet).sweep},
		{name: "emulate", summary: "Serve an emulator of GKE and GCE on this machine", flags: emulateFlags, run: (*fleet).emulate, standalone: true},
	}
}

func planFlags(fs *pflag.FlagSet, s *settings) {
	fs.BoolVar(&s.prune, "prune", false, "also delete what the file's set made and the file no longer names")
	fs.BoolVar(&s.allowReplace, "allow-replace", false, "permit changes that destroy a group, an instance or a load balancer's address")
}

func applyFlags(fs *pflag.FlagSet, s *settings) {
	planFlags(fs, s)
	fs.BoolVar(&s.rollback, "rollback", false, "after a failure, a timeout or Ctrl-C, take back what this run did")
}

func sweepFlags(fs *pflag.FlagSet, s *settings) {
	fs.BoolVar(&s.delete, "delete", false, "delete them")
	fs.DurationVar(&s.grace, "grace", 10*time.Minute, "spare those younger than `D`, which a running command may still need")
}

func emulateFlags(fs *pflag.FlagSet, s *settings) {
	fs.Uint16Var(&s.port, "port", 0, "listen on `PORT` of 127.0.0.1 (default: any free one)")
}

func bindResize(s *settings, operands []string) (err error) {
	if len(operands) != 2 {
		return errors.New("resize needs a group and a size: fleet resize GROUP N -f FILE")
	}
	s.group = operands[0]
	if s.size, err = strconv.Atoi(operands[1]); err != nil || s.size < 0 {
		return fmt.Errorf("the size must be a whole number, 0 or more, not %q", operands[1])
	}
	return nil
}

func bindRemove(s *settings, operands []string) error {
	if len(operands) < 2 {
		return errors.New("remove needs a group and its members: fleet remove GROUP MEMBER... -f FILE")
	}
	s.group = operands[0]
	s.members = operands[1:]
	return nil
}

// parse reads the command line. After printing help it returns no command.
func (f *fleet) parse(args []string) (*command, error) {
	var (
		files         []string
		cloud, output string
	)
	flagsOf := func(cmd command) *pflag.FlagSet {
		fs := pflag.NewFlagSet("fleet", pflag.ContinueOnError)
		fs.SetOutput(io.Discard)
		fs.SortFlags = false
		if !cmd.standalone {
			fs.StringArrayVarP(&files, "file", "f", nil, "the manifest, a `FILE` in YAML or JSON; - is standard input")
			fs.StringVar(&cloud, "cloud", "mock", "the cloud's `URL`")
			fs.StringVarP(&output, "output", "o", "text", "the `FORMAT` of the result: text or json")
			fs.DurationVar(&f.timeout, "timeout", 0, "give up after `D`, such as 10m (default: only when the cloud stands still)")
		}
		if cmd.flags != nil {
			cmd.flags(fs, &f.settings)
		}
		return fs
	}

	// Flags may come before the command, which then refuses those that are not its own.
	all := commands()
	leading := flagsOf(command{})
	for _, c := range all {
		leading.AddFlagSet(flagsOf(c))
	}
	leading.SetInterspersed(false)
	help := leading.BoolP("help", "h", false, "")
	if err := leading.Parse(args); err != nil {
		return nil, err
	}
	before := args[:len(args)-leading.NArg()]
	rest := leading.Args()
	if len(rest) > 0 && rest[0] == "help" {
		*help = true
		rest = rest[1:]
	}
	if len(rest) == 0 && *help {
		printHelp(f.stdout, flagsOf)
		return nil, nil
	} else if len(rest) == 0 {
		printHelp(f.stderr, flagsOf)
		return nil, errors.New("a command is needed")
	}
	i := slices.IndexFunc(all, func(c command) bool { return c.name == rest[0] })
	if i < 0 {
		return nil, fmt.Errorf("unknown command %q", rest[0])
	}
	cmd := all[i]

	fs := flagsOf(cmd)
	err := fs.Parse(slices.Concat(before, rest[1:]))
	switch {
	case *help || errors.Is(err, pflag.ErrHelp):
		fmt.Fprintf(f.stdout, "%s.\n\nUsage: %s [flags]\n\n%s", cmd.summary, cmd.synopsis("fleet "), fs.FlagUsages())
		if !cmd.standalone {
			fmt.Fprintf(f.stdout, "\n%s\n", cloudurl.Usage)
		}
		return nil, nil
	case err != nil:
		return nil, err
	case cmd.bind != nil:
		err = cmd.bind(&f.settings, fs.Args())
	case fs.NArg() > 0:
		err = fmt.Errorf("%s takes only flags, not %q", cmd.name, fs.Arg(0))
	}
	switch {
	case err != nil || cmd.standalone:
		return &cmd, err
	case len(files) > 1:
		return nil, fmt.Errorf("%s takes one manifest, and -f is given %d times", cmd.name, len(files))
	case len(files) == 0 || files[0] == "":
		return nil, fmt.Errorf("%s needs a manifest: -f FILE", cmd.name)
	case output != "text" && output != "json":
		return nil, fmt.Errorf("-o must be text or json, not %q", output)
	case f.timeout < 0 || f.grace < 0:
		return nil, errors.New("a duration must not be negative")
	}
	f.file = files[0]
	f.json = output == "json"
	f.cloud, err = cloudurl.Parse(cloud)
	return &cmd, err
}

func (c command) synopsis(prefix string) string {
	return prefix + strings.TrimSpace(c.name+" "+c.operands)
}

func printHelp(w io.Writer, flagsOf func(command) *pflag.FlagSet) {
	fmt.Fprint(w, "Fleet makes a cloud match a manifest of node groups, instances and load balancers.\n",
		"It keeps no state: stop it at any moment, and run it again.\n\nUsage: fleet COMMAND -f FILE [flags]\n\nCommands:\n")
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, c := range commands() {
		fmt.Fprintf(table, "%s\t%s\n", c.synopsis("  "), c.summary)
	}
	_ = table.Flush()
	fmt.Fprintf(w, "\nFlags:\n%s", flagsOf(command{}).FlagUsages())
	fmt.Fprintf(w, "\nFlags of apply:\n%s", flagsOf(command{flags: applyFlags, standalone: true}).FlagUsages())
	fmt.Fprintf(w, "\nFlags of sweep:\n%s", flagsOf(command{flags: sweepFlags, standalone: true}).FlagUsages())
	fmt.Fprintf(w, "\n%s\n\nThe exit status is 0, 1 for a failure, or 2 for bad usage or a bad file.\n", cloudurl.Usage)
}
