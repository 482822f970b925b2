package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// cleaning is what `clean` removes from one connection.
type cleaning struct {
	*connect.Connection
	cleaner core.Cleaner
}

// Clean removes ferry's own objects from the config's databases. approve gets the steps, and its error leaves them undone.
// It reports whether all are gone: a followed run that owes a step keeps its records, and only lets go of its sources.
func (e *Engine) Clean(ctx context.Context, approve func(steps []string) error) (whole bool, _ error) {
	runs, err := e.Connections.Store.Runs(ctx)
	if err != nil {
		return false, e.Connections.ExplainStore(err)
	}
	if live := liveRuns(runs); live != nil {
		return false, diag.Then(live, "status")
	}
	steps := []string{}
	var problems diag.List
	var parts []cleaning
	var listed []listedSteps
	for _, c := range e.Connections.All {
		lines, err := e.planCleaning(ctx, c, runs, &parts)
		if refusal, refused := errors.AsType[core.Refusal](err); refused {
			// A target that refuses, as one with half a schema does, must not keep a source's log from being released.
			lines, err = []cleanStep{{id: refusal.Error(), refusal: plan.ExplainSink(c, nil, diag.CleanRefused, err)}}, nil
		}
		if err == nil {
			lines, err = dropListed(ctx, c, lines, listed)
		}
		if err != nil {
			return false, plan.ExplainSink(c, nil, diag.CleanRefused, err)
		}
		listed = append(listed, listedSteps{c, lines})
		for _, line := range lines {
			if problems.Add(line.refusal...); line.refusal == nil {
				steps = append(steps, "in "+c.Name+", "+line.text)
			}
		}
	}
	eraser, lines, err := e.planErasing(ctx, runs)
	if err != nil {
		return false, e.Connections.ExplainStore(err)
	}
	open, releasing, err := e.holdingRuns(ctx, runs, !problems.HasErrors())
	switch {
	case err != nil:
		return false, err
	case problems.HasErrors() && releasing == nil:
		return false, diag.Then(problems, "status")
	case problems.HasErrors():
		if err := approve(releasing); err != nil {
			return false, err
		}
		return false, e.releaseSources(ctx, open)
	}
	if err := approve(slices.Concat(releasing, steps, lines)); err != nil {
		return false, err
	}
	if err := e.releaseSources(ctx, open); err != nil {
		return false, err
	}
	for _, part := range parts {
		if err := e.retrier().Retry(ctx, "cleaning "+part.Name, part.cleaner.Clean); err != nil {
			return false, plan.ExplainSink(part.Connection, nil, diag.CleanRefused, err)
		}
	}
	if eraser != nil {
		err = eraser.Erase(ctx)
	} else {
		err = targets.ForgetStored(ctx, e.Connections.Store)
	}
	if err != nil {
		return false, e.Connections.ExplainStore(err)
	}
	for _, run := range runs {
		_ = os.RemoveAll(e.WorkDir.rowLists(run.ID)) // no run can be undone now
	}
	return true, nil
}

// cleanStep is a line of the plan, or a refusal in its place. Its id is the same for every connection to the database, however
// that spells the text.
type cleanStep struct {
	id, text string
	refusal  diag.List
}

// listedSteps are the steps that are shown for one connection.
type listedSteps struct {
	connection *connect.Connection
	lines      []cleanStep
}

// dropListed returns a connection's steps, less those that are listed for another connection to the same database.
func dropListed(ctx context.Context, c *connect.Connection, lines []cleanStep, listed []listedSteps) ([]cleanStep, error) {
	for _, earlier := range listed {
		isListed := func(line cleanStep) bool {
			return slices.ContainsFunc(earlier.lines, func(other cleanStep) bool { return other.id == line.id })
		}
		if !slices.ContainsFunc(lines, isListed) {
			continue
		}
		if same, err := c.SharesDatabase(ctx, earlier.connection); err != nil {
			return nil, err
		} else if same {
			lines = slices.DeleteFunc(lines, isListed)
		}
	}
	return lines, nil
}

// holdingRuns returns the followed runs that still have a slot or a fence on a source, and the steps that remove those. Runs that
// are cut over count only in a whole cleaning, since their fence is all that keeps an application from writing to its old database.
func (e *Engine) holdingRuns(ctx context.Context, runs []core.RunInfo, whole bool) (open []*journal.Journal, steps []string, _ error) {
	for _, run := range runs {
		j, err := journal.Open(ctx, e.Connections.Store, run.ID)
		if err != nil {
			return nil, nil, e.Connections.ExplainStore(err)
		}
		if !j.Plan.Follow || j.Following.Phase.Ended() && !whole || j.Header.Status.TakenBack() || j.Plan.MatchEndpoints(ctx, e.Config, e.Connections).HasErrors() {
			continue
		}
		lines, holds, err := e.planRelease(ctx, j, whole)
		if err != nil {
			return nil, nil, err
		}
		if holds {
			open, steps = append(open, j), append(steps, lines...)
		}
	}
	return open, steps, nil
}

// planRelease reports whether a run has a log or a fence, and gives the steps that remove them. In a whole cleaning, a source
// that is a [core.Cleaner] lists its own, so they are not repeated here.
func (e *Engine) planRelease(ctx context.Context, j *journal.Journal, whole bool) (steps []string, holds bool, _ error) {
	var fenced, following bool
	var drops string
	err := e.eachLog(ctx, j, "inspecting the log", func(ctx context.Context, source core.Follower, log core.Log) error {
		state, err := source.InspectLog(ctx, log)
		if err != nil {
			return err
		}
		following = following || state.Name != ""
		if _, listsOwn := source.(core.Cleaner); listsOwn && whole {
			return nil
		}
		if fenced = j.Following.Fenced; state.Name != "" {
			drops += ", and drop " + state.Name
		}
		return nil
	})
	if fenced {
		steps = append(steps, fmt.Sprintf("lift the fence of run %s, so that its source takes writes again", j.Run))
	}
	if following {
		steps = append(steps, "stop following for run "+j.Run+drops)
	}
	return steps, following || j.Following.Fenced, err
}

func (e *Engine) releaseSources(ctx context.Context, open []*journal.Journal) error {
	for _, j := range open {
		if err := e.releaseLogs(ctx, j); err != nil {
			return err
		}
	}
	return nil
}

func liveRuns(runs []core.RunInfo) (problems diag.List) {
	for _, run := range runs {
		if isLive(run) {
			problems.Add(diag.New(diag.CleanRefused, diag.Position{}, "run %s is live, in process %d on %s", run.ID, run.Owner.PID, run.Owner.Host).WithHelp("wait for it, or stop it"))
		}
	}
	return problems
}

// planCleaning adds what is to be cleaned in a connection to parts. It returns the steps to show, and a refusal for each target
// that is still owed an index or a constraint.
func (e *Engine) planCleaning(ctx context.Context, c *connect.Connection, runs []core.RunInfo, parts *[]cleaning) (steps []cleanStep, _ error) {
	for _, endpoint := range []core.Locator{c.Source, c.Sink} {
		if cleaner, ok := endpoint.(core.Cleaner); ok {
			lines, err := cleanerLines(ctx, cleaner, runs)
			if err != nil {
				return nil, err
			}
			*parts = append(*parts, cleaning{c, cleaner})
			for _, line := range lines {
				steps = append(steps, cleanStep{id: line, text: line})
			}
		}
	}
	keeper, ok := c.Sink.(core.Keeper)
	if !ok {
		return steps, nil
	}
	stored, err := keeper.Records(ctx)
	if err != nil || len(stored) == 0 {
		return steps, err
	}
	requests := make([]core.InspectRequest, len(stored))
	for i, record := range stored {
		requests[i].Name = record.Target
	}
	records, seen, err := targets.KeeperOf(c.Sink, nil).Inspect(ctx, requests)
	for i := 0; i < len(records) && err == nil; i++ {
		refusal, losses := targets.Forget(records[i], seen[i], e.Binary)
		var address string
		address, err = c.Sink.Locate(ctx, records[i].Target)
		if refusal != nil {
			steps = append(steps, cleanStep{id: address + " owed", refusal: diag.List{refusalAt(c.At, refusal)}})
		}
		for n, loss := range losses {
			steps = append(steps, cleanStep{id: fmt.Sprint(address, " ", n), text: loss})
		}
	}
	return steps, err
}

// cleanerLines returns what a cleaner would remove. A line about a run that is not among runs says so, and what that run loses.
func cleanerLines(ctx context.Context, cleaner core.Cleaner, runs []core.RunInfo) (lines []string, _ error) {
	byRun, ok := cleaner.(core.RunCleaner)
	if !ok {
		return cleaner.PlanClean(ctx)
	}
	steps, err := byRun.PlanCleanByRun(ctx)
	for _, step := range steps {
		if step.Run != "" && !slices.ContainsFunc(runs, func(run core.RunInfo) bool { return run.ID == step.Run }) {
			step.Line += fmt.Sprintf("; warning: it belongs to run %s, which this project doesn't know: %s", step.Run, step.Loss)
		}
		lines = append(lines, step.Line)
	}
	return lines, err
}

// planErasing says what goes with the state, if that is in one of the config's databases.
func (e *Engine) planErasing(ctx context.Context, runs []core.RunInfo) (core.Eraser, []string, error) {
	store := e.Connections.Store
	eraser, ok := store.(core.Eraser)
	holder := e.Config.Runtime.State.Connection.Value
	if !ok || e.Config.Runtime.State.Backend.Value == config.FileBackend {
		return nil, nil, nil
	}
	var steps []string
	if len(runs) > 0 {
		steps = append(steps, fmt.Sprintf("in %s, drop the state of %s", holder, report.Plural(int64(len(runs)), "run")))
	}
	for _, run := range runs {
		j, err := journal.Open(ctx, store, run.ID)
		if err != nil {
			return nil, nil, err
		}
		r, err := report.Build(ctx, j, false)
		if err != nil {
			return nil, nil, err
		}
		if r.Rejected > 0 {
			steps = append(steps, fmt.Sprintf("in %s, drop %s of run %s", holder, report.Plural(r.Rejected, "dead letter"), run.ID))
		}
		if j.Header.Approval != "" {
			steps = append(steps, fmt.Sprintf("in %s, drop the receipts of run %s, so that a new preview would send its rows again", holder, run.ID))
		}
	}
	if exact, ok := store.(core.IDStore); ok {
		names, err := exact.IDMaps(ctx)
		if err != nil {
			return nil, nil, err
		}
		for _, name := range names {
			steps = append(steps, fmt.Sprintf("in %s, drop the id_for map `%s`, which `ids` can export first", holder, name))
		}
	}
	return eraser, steps, nil
}
