package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// resumedPatience is how long a cutover that `resume` finishes waits for the sources' writers. `cutover` has --timeout.
const resumedPatience = 30 * time.Second

// finishCutover does what can wait until the application has moved. A failure keeps the fence, and repeating the command finishes it.
// options is nil in a resume.
func (r *runner) finishCutover(ctx context.Context, options *journal.Cutover) error {
	if err := r.engine.Observer.Moved(r.journal.Following.Pause); err != nil {
		return err
	}
	patience := resumedPatience
	if options != nil {
		patience = options.Timeout
	}
	verification, err := r.completeMoved(ctx)
	if err == nil {
		err = r.checkLateWrites(ctx, verification, patience)
	}
	if err != nil {
		failure := diag.New(diag.VerifyFailed, diag.Position{}, "the application may move, but the cutover is not finished: %v", err).WithHelp("the source stays fenced")
		return diag.Then(diag.List{failure}, "cutover", "--yes", r.journal.Run)
	}
	if err := r.engine.record(ctx, r.pipe, r.journal, journal.StatusAfter(verification), verification); err != nil {
		return err
	}
	if err := r.leave(ctx, nil, true, verification); err != nil || !verification.Passed() {
		return err
	}
	return r.setPhase(ctx, journal.PhaseCutOver)
}

// completeMoved takes the targets' last steps, and returns the pause's verification with what those find.
func (r *runner) completeMoved(ctx context.Context) (*journal.Verification, error) {
	verification, err := limits.Fetch(ctx, r.pipe.Retrier, "reading the run's state", r.journal.Verification)
	var checks []journal.Check
	if err == nil {
		checks, err = r.complete(ctx)
	}
	if err == nil {
		checks, err = r.finishCarries(ctx, checks)
	}
	if err != nil {
		return nil, err
	}
	// An earlier try may have stored these checks already.
	verification.Checks = append(slices.DeleteFunc(verification.Checks, func(check journal.Check) bool {
		return check.Name == journal.KeysCheck || check.Name == journal.SchemaCheck
	}), verify.Audit(ctx, r.pipe, r.journal)...)
	verification.Include(checks)
	return verification, nil
}

// checkLateWrites adds a failed check for each write to a source since the pause, and removes the logs. It comes last in a
// cutover, so that the verdict covers as much time as it can. It waits up to patience for the writes under way.
func (r *runner) checkLateWrites(ctx context.Context, verification *journal.Verification, patience time.Duration) error {
	look := func(find func(context.Context) ([]journal.Check, error)) error {
		waiting, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if err := r.engine.awaitWriters(waiting, r.journal, r.plan.SourceLogs(r.journal.Run)); err != nil {
			return err
		}
		late, err := find(ctx)
		if err != nil || late == nil {
			return err
		}
		// Store the checks now, since the logs will be gone if the cutover has to be repeated.
		verification.Include(late)
		return r.engine.record(ctx, r.pipe, r.journal, journal.Running, verification)
	}
	state := r.journal.Following
	if !state.LogsChecked {
		if err := look(r.checkLogs); err != nil {
			return err
		}
		if err := r.saveFollowing(ctx, func(state *journal.Following) { state.LogsChecked = true }); err != nil {
			return err
		}
	}
	if err := r.engine.closeLogs(ctx, r.journal); err != nil || len(state.Synced)+len(state.SyncedTargets) == 0 {
		return err
	}
	return look(r.checkUnfenced)
}

// lateWrite fails a check because something was written.
func lateWrite(check journal.Check, written string) journal.Check {
	check.Outcome, check.Detail = journal.Broken, fmt.Sprintf("someone wrote to %s after the last sync, and the target lacks that", written)
	check.Help = "stop that writer, and make its change in the target; or go back to the source with `cutover --reopen`"
	return check
}

// checkLogs returns a failed check for each entity that has changed since the last round. Such a change is possible under
// --no-fence, through DDL, or for a role that may pass the fence.
func (r *runner) checkLogs(ctx context.Context) (checks []journal.Check, _ error) {
	for _, log := range r.plan.SourceLogs(r.journal.Run) {
		entries, err := limits.Fetch(ctx, r.pipe.Retrier, "looking for late writes", func(ctx context.Context) ([]int, error) { return r.changedEntries(ctx, log) })
		if _, refused := errors.AsType[core.Refusal](err); refused || errors.Is(err, core.ErrHistoryLost) {
			checks = append(checks, journal.Check{
				Name: journal.RowsCheck, Outcome: journal.Broken, Code: diag.SourceChanged,
				Detail: fmt.Sprintf("`%s` may have changed after the last sync: %v", log.Connection, err), Help: "`verify` compares the rows, if the application has not changed them yet",
			})
		} else if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if checks, err = r.addLateWrite(ctx, checks, log.Uses[entry]); err != nil {
				return nil, err
			}
		}
	}
	return checks, nil
}

// addLateWrite adds a failed check for a source that has changed since the pause, unless its records have only expired.
func (r *runner) addLateWrite(ctx context.Context, checks []journal.Check, use plan.LogUse) ([]journal.Check, error) {
	source := use.Flow.Sources[use.Source]
	if expired, err := r.onlyExpired(ctx, source); err != nil || expired {
		return checks, err
	}
	written := fmt.Sprintf("`%s` of `%s`", source.Entity.Name, source.Connection)
	return append(checks, lateWrite(journal.Check{Flow: use.Flow.Name, Name: journal.RowsCheck, Code: diag.SourceChanged}, written)), nil
}

// onlyExpired reports whether some of the sources' records have expired since the last round, and nothing else has changed.
func (r *runner) onlyExpired(ctx context.Context, sources ...plan.Source) (some bool, _ error) {
	for _, source := range sources {
		expirer, ok := r.pipe.Connections.Get(source.Connection).Source.(core.Expirer)
		if !ok {
			return false, nil
		}
		expiry, err := limits.Fetch(ctx, r.pipe.Retrier, "looking for expired records", func(ctx context.Context) (core.Expiry, error) {
			return expirer.ExpiredSince(ctx, source.Entity, r.journal.Position(source.Connection))
		})
		if err != nil || !expiry.Only {
			return false, err
		}
		some = some || expiry.Count > 0
	}
	return some, nil
}

// changedEntries returns the indexes of a log's entries that have changes after the stored position.
func (r *runner) changedEntries(ctx context.Context, log plan.Log) ([]int, error) {
	round, err := r.pipe.Connections.Get(log.Connection).Source.(core.Follower).BeginRound(ctx, log.Log, r.journal.Position(log.Connection))
	if err != nil {
		return nil, err
	}
	defer round.Close()
	changed := map[int]bool{}
	_, err = round.Changes(ctx, func(change core.Changed) error {
		changed[change.Entry] = true
		return nil
	})
	return slices.Sorted(maps.Keys(changed)), err
}
