package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// UndoPlan is what an undo will do.
type UndoPlan struct {
	Run   string   `json:"run"`
	Steps []string `json:"steps"`
	// Loses says what --force gives up, and Remains names the targets in which it leaves the run's rows.
	Loses   []string `json:"loses,omitempty"`
	Remains []string `json:"remains,omitempty"`
}

// Undo takes a run's rows back out of its targets, and returns the run's new status. approve gets the plan first, and if it
// returns an error nothing is changed.
func (e *Engine) Undo(ctx context.Context, run string, force bool, approve func(UndoPlan) error) (journal.Status, error) {
	j, _, err := e.OpenRun(ctx, run)
	if err != nil {
		return "", err
	}
	if j.Header.Status == journal.Undone || j.Header.Status == journal.PartlyUndone && force {
		return j.Header.Status, nil
	}
	j.Plan.Rewind()
	if err = e.findTargets(ctx, j, force); err == nil {
		err = e.own(ctx, j, diag.RunLive, func(ctx context.Context, pipe *pipeline.Pipeline) error {
			u := &undoing{Engine: e, journal: j, pipe: pipe}
			if err := u.decide(ctx, force); err != nil {
				return diag.Explain(err, diag.UndoRefused, diag.Position{}, "could not check that the targets are unchanged")
			}
			planned, err := u.plan(ctx)
			if err == nil {
				err = approve(planned)
			}
			if err != nil {
				return err
			}
			return u.carryOut(ctx, len(planned.Remains) > 0)
		})
	}
	if problems, _ := errors.AsType[diag.List](err); len(problems) > 0 && !force && !slices.ContainsFunc(problems, refusesForceToo) {
		return j.Header.Status, diag.Then(err, "undo", j.Run, "--force")
	}
	return j.Header.Status, diag.Then(err, "status", j.Run)
}

func refusesForceToo(problem diag.Diagnostic) bool {
	return !strings.Contains(problem.Help, "`undo --force`")
}

// findTargets checks that each target is still where the run left it. The sources and the rest
// of the config may have changed, as they do between rehearsals.
func (e *Engine) findTargets(ctx context.Context, j *journal.Journal, force bool) error {
	const readBackRows = 100_000
	refuse := func(at diag.Position, help, format string, args ...any) error {
		return diag.List{diag.New(diag.UndoRefused, at, format, args...).WithHelp("%s", help)}
	}
	for _, flow := range j.Plan.Flows {
		flow.Config = &config.Flow{PartitionRows: readBackRows}
		c := e.Connections.Get(flow.Sink)
		if c == nil || c.Sink == nil {
			return refuse(diag.Position{}, "put the connection and one of its flows back", "run %s wrote to `%s`, which no flow of the config writes to any more", j.Run, flow.Sink)
		}
		_, canUndo := c.Sink.(core.Undoer)
		if _, canRead := c.Sink.(core.ReadBacker); !canUndo || !canRead {
			return refuse(c.At, "", "the %s connector can't take back what was written to `%s`", c.Manifest.Type, c.Name)
		}
		for t, target := range flow.Targets {
			address, err := c.Sink.Locate(ctx, target.Spec.Name)
			if err != nil {
				return diag.List{c.Explain(diag.UndoRefused, err)}
			}
			if address != flow.Addresses[t] {
				return refuse(c.At, "point the config at what the run began with", "`%s` in `%s` is now %s, but the run wrote %s", target.Spec.Name, c.Name, address, flow.Addresses[t])
			}
		}
	}
	sinks := plan.Plan{Connections: slices.DeleteFunc(slices.Clone(j.Plan.Connections), func(c plan.Connection) bool { return j.Plan.Into(c.Name) == nil }), Flows: j.Plan.Flows}
	moved, problems := sinks.NoteServers(ctx, e.Connections)
	if len(moved) > 0 && !force {
		return refuse(diag.Position{}, "point the config at what the run began with; if that server has taken its place, pass --force", "%s since run %s", strings.Join(moved, " and "), j.Run)
	}
	return problems.Err()
}

// undoing is one process's undo of a run that it owns.
type undoing struct {
	*Engine
	journal *journal.Journal
	pipe    *pipeline.Pipeline
	decider *decider
	carries []*carrying
}

func (u *undoing) decide(ctx context.Context, force bool) (err error) {
	if u.decider, err = u.newDecider(ctx, u.pipe, u.journal, targets.Want{Command: targets.Undo, Force: force}); err != nil {
		return err
	}
	s := u.decider
	var accounts map[string]*journal.Account
	account := func(ctx context.Context) (err error) {
		if accounts, err = readState(ctx, u.pipe.Retrier, u.journal.Accounts); err != nil {
			return err
		}
		s.account(accounts)
		return nil
	}
	s.beforeCounting = func(ctx context.Context) error {
		if err := s.recoverReceipts(ctx, accounts); err != nil {
			return err
		}
		return account(ctx)
	}
	restore := sync.OnceValue(func() error { return u.restoreAsItWas(ctx) })
	s.contents = func(ctx context.Context, h *heldTarget) (targets.Contents, error) {
		incomplete := u.journal.AnyWriter(accounts, h.flow, h.index, func(account *journal.Account) bool { return !account.Complete() })
		midway := h.record.Progress == targets.Undoing || u.journal.Plan.Follow || incomplete && (!h.want.Atomic || h.flow.Mode == core.ModeSync)
		return verify.Contents(ctx, u.pipe, u.journal, h.flow, h.index, accounts, midway, restore)
	}
	if err = account(ctx); err == nil {
		err = s.inspect(ctx)
	}
	if err == nil {
		err = s.decide(ctx)
	}
	return err
}

// restoreAsItWas makes a run's flows ready to read their sources again, if the config is the run's.
func (u *undoing) restoreAsItWas(ctx context.Context) error {
	j := u.journal
	cfg, problems := u.loadConfig(Overrides{j.Header.Params, j.Header.Mode})
	if problems.HasErrors() || cfg.Hash() != j.Plan.ConfigHash {
		return fmt.Errorf("the config has changed since run %s", j.Run)
	}
	return j.Plan.Restore(ctx, cfg, u.Connections, plan.Options{}).Err()
}

// eachLoad calls do with what each sink must undo. One that keeps no record gets only the targets to drop or empty.
func (u *undoing) eachLoad(do func(c *connect.Connection, load core.Load) error) error {
	return u.decider.eachSink(u.decider.targets, func(c *connect.Connection, held []*heldTarget) error {
		load := core.Load{Run: u.journal.Run, Holder: u.pipe.Owner, Connections: 1, Undo: map[string]core.UndoAction{}}
		for _, h := range held {
			if action := h.undoAction(); action != "" && !(h.seen.ShapeUnknown && h.want.Target.HadRows) {
				target := *h.want.Target
				if action == core.UndoDrop && h.flow.FirstTargets != nil { // that plan names the types that were made with it
					target = h.flow.FirstTargets[h.index]
				}
				load.Targets, load.Undo[h.name()] = append(load.Targets, target), action
			}
		}
		if len(load.Targets) == 0 {
			return nil
		}
		if err := pipeline.ExplainTakeover(u.journal.Run, do(c, load)); err != nil {
			if problems, ok := errors.AsType[diag.List](err); ok {
				return problems
			}
			return plan.ExplainSink(c, u.journal.Plan.Into(c.Name), diag.UndoRefused, err)
		}
		return nil
	})
}

func (u *undoing) followedLogs() []plan.Log {
	if !u.journal.Plan.Follow {
		return nil
	}
	return u.journal.Plan.Logs(u.journal.Run)
}

func (u *undoing) plan(ctx context.Context) (UndoPlan, error) {
	planned := UndoPlan{Run: u.journal.Run, Steps: []string{}}
	for _, h := range u.decider.targets {
		if h.decision.Loses != "" {
			planned.Loses = append(planned.Loses, h.decision.Loses)
		}
		if h.decision.Remains {
			planned.Remains = append(planned.Remains, h.name())
			u.Observer.Warn(diag.List{diag.New(diag.RowsRemain, diag.Position{}, "`%s` had rows before the run, so it stays as it is, with the run's", h.name())})
		}
	}
	for _, log := range u.followedLogs() {
		planned.Steps = append(planned.Steps, "in "+log.Connection+", lift the run's fence, if it has one, and remove its log")
	}
	err := u.eachLoad(func(c *connect.Connection, load core.Load) error {
		return u.pipe.Ask(ctx, c.Name, "planning the undo", func(ctx context.Context) error {
			lines, err := c.Sink.(core.Undoer).PlanUndo(ctx, load)
			for i := 0; i < len(lines) && err == nil; i++ {
				planned.Steps = append(planned.Steps, "in "+c.Name+", "+lines[i])
			}
			return err
		})
	})
	if err != nil {
		return planned, err
	}
	steps, err := u.planUndoCarries(ctx)
	planned.Steps = append(planned.Steps, steps...)
	return planned, err
}

func (u *undoing) carryOut(ctx context.Context, partly bool) error {
	defer u.Progress.Start("undoing", "", 0).End()
	err := u.decider.commit(ctx)
	if err == nil && u.journal.Plan.Follow {
		err = u.releaseLogs(ctx, u.journal)
	}
	if err == nil {
		err = u.eachLoad(func(c *connect.Connection, load core.Load) error {
			return u.pipe.Alter(ctx, c.Name, "undoing", func(ctx context.Context, connections int) error {
				load.Connections = connections
				return c.Sink.(core.Undoer).Undo(ctx, load)
			})
		})
	}
	if err == nil {
		err = u.undoCarries(ctx)
	}
	if err == nil {
		err = u.decider.update(ctx, func(h *heldTarget) targets.Record { return targets.Undone(h.record, h.decision, h.seen.Shape) })
	}
	if err != nil {
		return diag.Explain(err, diag.UndoRefused, diag.Position{}, "could not undo the run")
	}
	status := journal.Undone
	if partly {
		status = journal.PartlyUndone
	}
	if err := u.record(ctx, u.pipe, u.journal, status, nil); err != nil {
		return err
	}
	_ = os.RemoveAll(u.pipe.RowListDir) // they only take up space now
	// The run's report must not go on saying that the targets hold its rows.
	r, err := report.Build(ctx, u.journal, false)
	if err != nil {
		return u.Connections.ExplainStore(err)
	}
	if err := r.WriteFiles(u.WorkDir.ofRun(r.Run), u.Redactor); err != nil {
		return diag.NotWritten("the report", err)
	}
	return nil
}
