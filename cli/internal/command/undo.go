package command

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

type undoCommand struct {
	runArgument
	Yes bool `help:"Do it. Without this, undo only shows what it would do."`
}

// undoing is the part of a run that one sink can take back.
type undoing struct {
	core.Undoer
	sink *connect.Connection
	load core.Load
}

func (c *undoCommand) Run(ctx context.Context, s *session) error {
	j, _, err := s.openRun(ctx, c.RunID)
	if err != nil {
		return err
	}
	if j.Header.Status == journal.Undone {
		return s.sayUndone(j)
	}
	s.next = s.command("status", j.Run)
	parts, err := s.findUndoings(ctx, j)
	if err != nil {
		return err
	}
	return s.own(ctx, j, diag.RunLive, func(ctx context.Context, pool *work.Pool, owner string) error {
		steps, err := planUndo(ctx, pool, j, parts)
		if err != nil {
			return err
		}
		if err := s.check(verify.Unchanged(ctx, pool, j, owner, func() error { return s.restoreAsItWas(ctx, j) })); err != nil {
			return err
		}
		if err := s.showUndo(j, steps); err != nil {
			return err
		}
		s.next = s.command("undo", j.Run, "--yes")
		if !c.Yes {
			return diag.List{diag.New(diag.Usage, diag.Position{}, "nothing was changed: undo needs --yes")}
		}
		return s.undo(ctx, pool, j, parts)
	})
}

// findUndoings checks that each target is still where the run left it. The sources and the rest
// of the config may have changed, as they do between rehearsals.
func (s *session) findUndoings(ctx context.Context, j *journal.Journal) (parts []*undoing, _ error) {
	const readBackRows = 100_000
	var problems diag.List
	for _, flow := range j.Plan.Flows {
		flow.Config = &config.Flow{PartitionRows: readBackRows}
		part, err := s.undoingIn(&parts, j, flow.Sink)
		if err != nil {
			return nil, err
		}
		for t, target := range flow.Targets {
			if target.HadRows {
				problems.Add(diag.New(diag.TargetWarning, diag.Position{}, "`%s` had rows before the run, so it stays as it is", target.Spec.Name))
				continue
			}
			address, err := part.sink.Sink.Locate(ctx, target.Spec.Name)
			if err != nil {
				return nil, diag.List{part.sink.Explain(diag.UndoRefused, err)}
			}
			if address != flow.Addresses[t] {
				return nil, diag.List{diag.New(diag.UndoRefused, part.sink.At, "`%s` in `%s` is now %s, but the run wrote %s", target.Spec.Name, flow.Sink, address, flow.Addresses[t]).
					WithHelp("point the config at what the run began with")}
			}
			part.load.Targets = append(part.load.Targets, target)
		}
	}
	if parts = slices.DeleteFunc(parts, func(part *undoing) bool { return len(part.load.Targets) == 0 }); len(parts) == 0 {
		return nil, diag.List{diag.New(diag.UndoRefused, diag.Position{}, "every target of run %s had rows before it, so its own can't be told from those", j.Run).
			WithHelp("restore the targets from a backup")}
	}
	return parts, s.check(problems)
}

// undoingIn finds a sink's part, or adds it.
func (s *session) undoingIn(parts *[]*undoing, j *journal.Journal, sink string) (*undoing, error) {
	if i := slices.IndexFunc(*parts, func(part *undoing) bool { return part.sink.Name == sink }); i >= 0 {
		return (*parts)[i], nil
	}
	c := s.connections.Get(sink)
	if c == nil || c.Sink == nil {
		return nil, diag.List{diag.New(diag.UndoRefused, diag.Position{}, "run %s wrote to `%s`, which no flow of the config writes to any more", j.Run, sink).
			WithHelp("put the connection and one of its flows back")}
	}
	undoer, canUndo := c.Sink.(core.Undoer)
	if _, canRead := c.Sink.(core.ReadBacker); !canUndo || !canRead {
		return nil, diag.List{diag.New(diag.UndoRefused, c.At, "the %s connector can't take back what was written to `%s`", c.Manifest.Type, sink)}
	}
	part := &undoing{Undoer: undoer, sink: c, load: core.Load{Run: j.Run, Connections: 1}}
	*parts = append(*parts, part)
	return part, nil
}

// restoreAsItWas makes a run's flows ready to read their sources again, if the config is the run's.
func (s *session) restoreAsItWas(ctx context.Context, j *journal.Journal) error {
	cfg, problems := s.loadConfig(j.Header.Params)
	if problems.HasErrors() || cfg.Hash() != j.Plan.ConfigHash {
		return fmt.Errorf("the config has changed since run %s", j.Run)
	}
	if problems = j.Plan.Restore(ctx, cfg, s.connections, plan.Options{}); problems.HasErrors() {
		return problems
	}
	return nil
}

func planUndo(ctx context.Context, pool *work.Pool, j *journal.Journal, parts []*undoing) ([]string, error) {
	steps := []string{}
	for _, part := range parts {
		var lines []string
		err := pool.Ask(ctx, part.sink.Name, "planning the undo", func(ctx context.Context) (err error) {
			lines, err = part.PlanUndo(ctx, part.load)
			return err
		})
		if err != nil {
			return nil, plan.ExplainSink(part.sink, j.Plan.Into(part.sink.Name), diag.UndoRefused, err)
		}
		for _, line := range lines {
			steps = append(steps, "in "+part.sink.Name+", "+line)
		}
	}
	return steps, nil
}

func (s *session) showUndo(j *journal.Journal, steps []string) error {
	shown := struct {
		Run   string   `json:"run"`
		Steps []string `json:"steps"`
	}{j.Run, steps}
	return s.result("undo_plan", shown, func(w io.Writer) {
		_, _ = fmt.Fprintf(w, "undoing run %s takes %s:\n", j.Run, report.Plural(int64(len(steps)), "step"))
		for _, step := range steps {
			_, _ = fmt.Fprintln(w, " ", diag.Printable(step))
		}
	})
}

func (s *session) undo(ctx context.Context, pool *work.Pool, j *journal.Journal, parts []*undoing) error {
	defer s.board.Start("undoing", "", 0).End()
	for _, part := range parts {
		err := pool.Alter(ctx, part.sink.Name, "undoing", func(ctx context.Context, connections int) error {
			part.load.Connections = connections
			return part.Undo(ctx, part.load)
		})
		if err != nil {
			return plan.ExplainSink(part.sink, j.Plan.Into(part.sink.Name), diag.UndoRefused, err)
		}
	}
	if err := s.record(ctx, pool, j, journal.Undone, nil); err != nil {
		return err
	}
	// The run's report must not go on saying that the targets hold its rows.
	r, err := report.Build(ctx, j, false)
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	if err := r.WriteFiles(s.runDir(j.Run), s.redactor); err != nil {
		return notWritten("the report", err)
	}
	return s.sayUndone(j)
}

func (s *session) sayUndone(j *journal.Journal) error {
	undone := struct {
		Run string `json:"run"`
	}{j.Run}
	return s.result("undone", undone, func(w io.Writer) { _, _ = fmt.Fprintf(w, "run %s is undone\n", j.Run) })
}
