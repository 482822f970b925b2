// Package engine carries out ferry's commands on a run: it plans, starts, resumes, retries, verifies and undoes it. It prints
// nothing, so a test can call it with no terminal.
//
// # The path of a run
//
// [Engine.Start] (start.go) plans a run, and [Engine.Resume] (resume.go) opens a stored one. From there they share one path, every
// step of which can be repeated:
//
//  1. drive.go and owner.go make this process the run's only owner.
//  2. take.go takes the targets, or refuses to.
//  3. load.go schedules the flows. For each, cut.go makes the partitions and flow.go loads them.
//  4. publish.go swaps in a replacement or runs a sync, once the sources have passed their checks.
//  5. conclude.go verifies the run, and notes in each target's record what the run left there.
//  6. present.go writes the reports.
//
// # Where to change something
//
//   - What a second run, a resume or an undo may do to a target: the rules are in package targets. decider.go only gathers the
//     evidence that they ask for, and stores their decisions.
//   - Syncs that complete a load: repair.go for `dedupe` and `references`, and moved.go for records that moved while they were
//     read.
//   - A live source: follow.go and cutover.go. A whole schema: carry.go.
//   - Workers on other machines: fleet.go submits a run, dispatch.go hands out its partitions, and worker.go serves them.
//   - Taking things back: undo.go and clean.go.
package engine

import (
	"time"

	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Settings are what an engine needs of the process around it.
type Settings struct {
	// Binary is the command's name, and Version its version.
	Binary, Version string
	Connectors      *registry.Registry
	ConfigDir       string
	WorkDir         WorkDir
	// LookupEnv gives the variables of ${NAME}.
	LookupEnv func(string) (string, bool)
	Redactor  *diag.Redactor
	Log       *log.Logger
	Progress  *progress.Board
	Observer  Observer
}

// Observer is told what the user should see, as it happens.
type Observer interface {
	Warn(warnings diag.List)
	// Chose gives the id of the run that the command works on, as soon as that is known.
	Chose(run string)
	// Began is called when work on that run begins.
	Began() error
	// Report gets a run's report, and the directory of its files, or "" if they could not be written.
	Report(r *report.Report, dir string) error
	// HoldsMore is called before work that keeps more in memory than a plain load does: a followed run's rounds, or a load with id_for.
	HoldsMore()
	// Following is called when a followed run has caught up and been verified, and whenever that no longer holds.
	Following(state journal.Following) error
	// Moved is called when the application may move to the targets, with how long its writes were stopped.
	Moved(pause time.Duration) error
	// Alert is Warn for what must be seen however quiet the command is.
	Alert(warning diag.Diagnostic)
	// Spell writes out a command line for this config, for advice.
	Spell(words ...string) string
	// Flags returns the flags with which a command finds this config from any directory, such as " -c /srv/ferry".
	Flags() string
}

// Engine works on the runs of one config. Its errors are diagnostics, unless the context has ended.
type Engine struct {
	Settings
	Config      *config.Config
	Connections *connect.Set
	// Fleet, if set, carries the runs out.
	Fleet fleet.Client

	overrides Overrides
	// warnings are those about the config itself.
	warnings diag.List
}

// Overrides are what the command line changes in a config.
type Overrides struct {
	Params map[string]string
	// Mode, if set, is that of every flow.
	Mode core.Mode
}

// Open loads the config and builds its connections, with no I/O beyond its files. Even after an error, Close must follow.
func (e *Engine) Open(overrides Overrides) error {
	cfg, problems := e.loadConfig(overrides)
	var unbuilt diag.List
	e.Config, e.overrides = cfg, overrides
	e.Connections, unbuilt = connect.Build(cfg, e.Connectors, e.WorkDir.Path, e.Redactor)
	problems.Add(unbuilt...)
	for _, flow := range cfg.Flows {
		problems.Add(shape.Validate(flow)...)
	}
	if err := e.check(problems); err != nil {
		return err
	}
	e.warnings = problems
	for _, c := range e.Connections.All {
		e.Log.Debug("connection", "name", c.Name, "type", c.Manifest.Type, "to", c.Description)
	}
	return nil
}

// Close frees the connections.
func (e *Engine) Close() {
	connections := e.Connections
	if e.Connections = nil; connections == nil {
		return
	}
	// A server that has stopped answering must not keep the process from ending.
	closed := make(chan error, 1)
	go func() { closed <- diag.Guard(connections.Close) }()
	select {
	case err := <-closed:
		if err != nil {
			e.Log.Debug("could not close a connection", "cause", err.Error())
		}
	case <-time.After(2 * time.Second):
	}
}

func (e *Engine) loadConfig(overrides Overrides) (*config.Config, diag.List) {
	return config.Load(e.ConfigDir, config.Options{Registry: e.Connectors, LookupEnv: e.LookupEnv, Params: overrides.Params, Mode: overrides.Mode, Redactor: e.Redactor})
}

// check returns diagnostics as an error if there is one among them, and otherwise passes them on as warnings.
func (e *Engine) check(problems diag.List) error {
	if len(problems) > 0 && !problems.HasErrors() {
		e.Observer.Warn(problems)
	}
	return problems.Err()
}

// pipeline makes a pipeline with the config's limits. Closing it removes the directory scratch.
func (e *Engine) pipeline(scratch string) *pipeline.Pipeline {
	return pipeline.New(limits.NewPool(e.Config, e.Connections, e.Log, e.Progress, scratch), e.Redactor)
}

func (e *Engine) retrier() limits.Retrier {
	return limits.Retrier{Log: e.Log, Connections: e.Connections}
}
