// Package command is the command line. It parses arguments, calls the engine, prints the results and picks the exit
// code.
//
// To add a command, add a struct with a Run method to grammar, and examples to help.go. A command gets a session,
// which holds the engine and the console. All output goes through that console, which redacts it. exit.go turns an
// error into an exit code and the command to type next. draft.go generates the config that `init` and `copy` use.
package command

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/registry"
)

// App is a binary: its name and what is built into it.
type App struct {
	Name, Version string
	Connectors    *registry.Registry
	// Fleet, if set, gives the flags of a scheduler for runs on several machines.
	Fleet func() fleet.Settings
	// OwnsProcess allows what affects the whole process, such as tuning the garbage collector.
	OwnsProcess bool
}

// globals are the flags of every command.
type globals struct {
	Config  string           `short:"c" env:"FERRY_CONFIG" default:"./ferry" placeholder:"DIR" help:"The config directory (default ./ferry)."`
	WorkDir string           `env:"FERRY_WORK_DIR" placeholder:"DIR" help:"Where reports and file state go (default .ferry beside the config)."`
	Format  string           `enum:"text,json" default:"text" placeholder:"text|json" help:"Print text, or JSON lines."`
	Color   string           `enum:"auto,always,never" default:"auto" placeholder:"auto|always|never" help:"Colour the output. auto honours NO_COLOR."`
	Verbose bool             `short:"v" xor:"volume" help:"Log more."`
	Quiet   bool             `short:"q" xor:"volume" help:"Print only results and errors."`
	Version kong.VersionFlag `help:"Print the version."`
}

type grammar struct {
	globals

	Copy        copyCommand        `cmd:"" help:"Copy a whole database, and verify the copy."`
	Init        initCommand        `cmd:"" help:"Write a config for a live source."`
	Profile     profileCommand     `cmd:"" help:"Describe a source's fields, values and references. Writes nothing to it."`
	Validate    validateCommand    `cmd:"" help:"Report every error in the config, without connecting."`
	Plan        planCommand        `cmd:"" help:"Show what a run would do. Writes nothing."`
	Run         runCommand         `cmd:"" help:"Load, verify and report."`
	Resume      resumeCommand      `cmd:"" help:"Continue a run."`
	Retry       retryCommand       `cmd:"" help:"Repeat a run's failed partitions or dead letters."`
	Verify      verifyCommand      `cmd:"" help:"Compare a run's sources and targets afresh."`
	Cutover     cutoverCommand     `cmd:"" help:"Stop the writes to a followed source, and ready the target for the application."`
	Compare     compareCommand     `cmd:"" help:"Compare sources and targets with no run. Writes nothing."`
	Status      statusCommand      `cmd:"" help:"List the runs, or show one."`
	DeadLetters deadLettersCommand `cmd:"" help:"List or export a run's rejected records."`
	Adjusted    adjustedCommand    `cmd:"" help:"List the rows that a run merged, set to null or skipped."`
	Undo        undoCommand        `cmd:"" help:"Take a run back out of its targets."`
	Clean       cleanCommand       `cmd:"" help:"Remove ferry's own objects from the databases. That lifts a cutover's fence."`
	sendCommands
	IDs        idsCommand        `cmd:"" name:"ids" help:"Export an id_for map."`
	Schema     schemaCommand     `cmd:"" help:"Print or write the JSON Schemas of the config files."`
	Connectors connectorsCommand `cmd:"" help:"List this binary's connectors."`
	Completion completionCommand `cmd:"" help:"Print a completion script for bash, zsh or fish."`
}

// Run carries out one command line and returns its exit code.
func Run(ctx context.Context, app App, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var parsed grammar
	printed := false // help or the version, after which kong would have us exit
	parser := kong.Must(&parsed, parsed.offerFleet(app), kong.Name(app.Name), kong.Writers(stdout, stderr), kong.Exit(func(int) { printed = true }),
		kong.Description("Moves and reshapes data between databases: exactly once, resumable, verified."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}), kong.Help(printHelp),
		kong.Vars{"version": app.Name + " " + app.Version})
	chosen, err := parser.Parse(args)
	if printed {
		return exitOK
	}
	if err != nil {
		return usageError(app, args, err, stdout, stderr)
	}

	s := newSession(app, parsed.globals, stdout, stderr)
	defer s.close()
	s.hidePasswords(args)
	chosen.BindTo(ctx, (*context.Context)(nil))
	return s.conclude(ctx, diag.Guard(func() error { return chosen.Run(s) }))
}

func usageError(app App, args []string, err error, stdout, stderr io.Writer) int {
	flags := globals{Format: "text", Color: "auto"}
	if i := slices.Index(args, "--format"); slices.Contains(args, "--format=json") || i >= 0 && slices.Index(args[i:], "json") == 1 {
		flags.Format = "json"
	}
	s := newSession(app, flags, stdout, stderr)
	defer s.close()
	s.hideURLs(args...)
	s.hidePasswords(args)
	for _, arg := range args {
		if key, _, isSetting := strings.Cut(arg, "="); isSetting && strings.Contains(key, ".") {
			s.redactor.Add(arg) // it may be meant for --set
		}
	}
	s.next = app.Name + " --help"
	problem := diag.New(diag.Usage, diag.Position{}, "%v", err)
	if parseError, ok := errors.AsType[*kong.ParseError](err); ok && parseError.Context != nil && parseError.Context.Selected() != nil {
		s.next = app.Name + " " + parseError.Context.Selected().Name + " --help"
		picksTables := slices.ContainsFunc(parseError.Context.Selected().Flags, func(flag *kong.Flag) bool { return flag.Name == "include" })
		if picksTables && strings.HasPrefix(problem.Message, "unexpected argument") {
			problem = problem.WithHelp("name a database with --from URL, and a table or a collection with --include NAME")
		}
	}
	return s.conclude(context.Background(), diag.List{problem})
}
