package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cloudurl"
)

// action is what a command does once the command line has been accepted.
type action func(context.Context) error

// rootCommand returns fleet's commands. An error from executing it is bad usage:
// a command that gets to run reports its own failure, and sets f.exitStatus.
func (f *fleet) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                "fleet",
		Version:            version(),
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true,
		CompletionOptions:  cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(root *cobra.Command, _ []string) error {
			printOverview(f.stderr, root)
			return errors.New("a command is needed")
		},
	}
	root.SetOut(f.stdout)
	root.SetErr(f.stderr)
	root.AddCommand(
		f.cloudCommand("plan", "Show what apply would change", f.plan, noOperands, f.planFlags()),
		f.cloudCommand("apply", "Make the cloud match the file", f.apply, noOperands, f.applyFlags()),
		f.cloudCommand("status", "Show all that the file's owner has", f.status, noOperands, nil),
		f.cloudCommand("destroy", "Delete what the file names", f.destroy, noOperands, f.destroyFlags()),
		f.cloudCommand("resize GROUP N", "Set a node group's size", f.resize, f.resizeOperands, nil),
		f.cloudCommand("remove GROUP MEMBER...", "Delete these members, and shrink the group", f.remove, f.memberOperands, nil),
		f.cloudCommand("replace GROUP MEMBER...", "Replace these members with new ones, and keep the size", f.replace, f.memberOperands, nil),
		f.cloudCommand("sweep", "List the owner's parts that belong to nothing", f.sweep, noOperands, f.sweepFlags()),
		f.emulateCommand(),
	)

	// Flags may come before the command. To find the command among them, the root must know which take
	// a value. They are not persistent flags, so each command still refuses those that are not its own.
	root.InitDefaultHelpFlag()
	root.Flags().Bool("version", false, "print the version")
	for _, cmd := range root.Commands() {
		root.Flags().AddFlagSet(cmd.Flags())
	}

	f.addHelp(root)
	return root
}

// version is the module's, which go install and go build stamp into the program.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// cloudCommand returns a command that reads a manifest and connects to a cloud. ownFlags may be nil.
func (f *fleet) cloudCommand(use, summary string, do action, operands cobra.PositionalArgs, ownFlags *pflag.FlagSet) *cobra.Command {
	cmd := &cobra.Command{
		Use:     use,
		Short:   summary,
		Args:    operands,
		PreRunE: f.checkCommonFlags,
		Run: func(cmd *cobra.Command, _ []string) {
			f.exitStatus = f.execute(cmd.Context(), f.connected(do))
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().AddFlagSet(f.commonFlags())
	cmd.Flags().AddFlagSet(ownFlags)
	return cmd
}

func (f *fleet) emulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "emulate",
		Short: "Serve an emulator of every cloud on this machine",
		Args:  noOperands,
		Run: func(cmd *cobra.Command, _ []string) {
			f.exitStatus = f.execute(cmd.Context(), f.emulate)
		},
	}
	cmd.Flags().Uint16Var(&f.port, "port", 0, "listen on `PORT` of 127.0.0.1 (default: any free one)")
	return cmd
}

// commandBeforeDashes turns "-f FILE -- resize web 3" into "-f FILE resize -- web 3",
// because cobra does not look for a command after "--".
func commandBeforeDashes(root *cobra.Command, args []string) []string {
	// The copy is never nil, which would make cobra read os.Args.
	args = append([]string{}, args...)
	i := slices.Index(args, "--")
	if i < 0 || i == len(args)-1 {
		return args
	}
	if cmd, _, _ := root.Find(args); cmd == root {
		args[i], args[i+1] = args[i+1], args[i]
	}
	return args
}

// addHelp sets up --help and the help command.
func (f *fleet) addHelp(root *cobra.Command) {
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		if cmd == root || cmd.Name() == "help" {
			printOverview(f.stdout, root)
			return
		}
		fmt.Fprintf(f.stdout, "%s.\n\nUsage: %s\n\n%s", cmd.Short, cmd.UseLine(), cmd.Flags().FlagUsages())
		if cmd.Flag("cloud") != nil {
			fmt.Fprintf(f.stdout, "\n%s\n", cloudurl.Usage)
		}
	})

	// A command's --help wins over a bad flag that follows it.
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd != root && cmd.Flags().Changed("help") {
			return pflag.ErrHelp
		}
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && cmd.Name() == "resize" {
			if _, notNumber := strconv.ParseFloat(unknown.GetSpecifiedShortnames(), 64); notNumber == nil {
				return badSize("-" + unknown.GetSpecifiedShortnames())
			}
		}
		return err
	})

	// Cobra's own help command succeeds for an unknown command, and refuses the other commands' flags.
	help := &cobra.Command{
		Use:                "help [COMMAND]",
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE: func(_ *cobra.Command, operands []string) error {
			cmd, _, err := root.Find(operands)
			if err != nil {
				return err
			}
			return cmd.Help()
		},
	}
	help.Flags().AddFlagSet(root.Flags())
	root.SetHelpCommand(help)
}

// printOverview prints the help for fleet as a whole.
func printOverview(w io.Writer, root *cobra.Command) {
	fmt.Fprint(w, "Fleet makes a cloud match a manifest of node groups, instances and load balancers.\n",
		"It keeps no state: stop it at any moment, and run it again.\n\nUsage: fleet COMMAND -f FILE [flags]\n       fleet --version\n\nCommands:\n")
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			fmt.Fprintf(table, "  %s\t%s\n", cmd.Use, cmd.Short)
		}
	}
	_ = table.Flush()

	var defaults settings
	fmt.Fprintf(w, "\nFlags:\n%s", defaults.commonFlags().FlagUsages())
	fmt.Fprintf(w, "\nFlags of plan:\n%s", defaults.planFlags().FlagUsages())
	fmt.Fprintf(w, "\nFlags of apply:\n%s", defaults.applyFlags().FlagUsages())
	fmt.Fprintf(w, "\nFlags of destroy:\n%s", defaults.destroyFlags().FlagUsages())
	fmt.Fprintf(w, "\nFlags of sweep:\n%s", defaults.sweepFlags().FlagUsages())
	fmt.Fprintf(w, "\n%s\n\nThe exit status is 0, 1 for a failure, 2 for bad usage or a bad file, or 3 under --exit-code.\n", cloudurl.Usage)
}
