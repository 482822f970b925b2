package engine

import (
	"context"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// conclude verifies a loaded run, and stores its verdict. checks are those that the sinks made during the load.
func (r *runner) conclude(ctx context.Context, checks []journal.Check) error {
	hosted, err := r.engine.apis(r.journal).Finish(ctx)
	if err != nil {
		return err
	}
	endings, err := r.sumLeft(ctx)
	if err != nil {
		return err
	}
	var verification *journal.Verification
	if checks = append(checks, hosted...); !r.NoVerify && !r.journal.Header.NoVerify {
		if verification, err = r.verify(ctx); err != nil {
			return err
		}
		verification.Include(checks)
	} else if len(checks) > 0 {
		verification = &journal.Verification{At: time.Now().UTC(), Checks: checks, Partial: true}
	}
	if err := r.concludeCarries(ctx, verification); err != nil {
		return err
	}
	// The journal is stored before the targets' records. After a crash in between, other runs take this one for unfinished, which is
	// safe.
	if err := r.engine.record(ctx, r.pipe, r.journal, journal.StatusAfter(verification), verification); err != nil {
		return err
	}
	if err := r.leave(ctx, endings, true, verification); err != nil {
		return err
	}
	r.forgetOwnRows(ctx)
	return nil
}

// leaveUnfinished notes in the targets' records what a failed run has written. It may fail unnoticed: an undo then asks for
// --force, and a new run for --reuse-ids.
func (r *runner) leaveUnfinished(ctx context.Context) {
	if !r.prepared || r.plan.Follow || !slices.ContainsFunc(r.decider.targets, func(h *heldTarget) bool { return h.key != nil || targets.SumsUnwritten(h.want.Target) }) {
		return
	}
	if endings, err := r.sumLeft(ctx); err == nil {
		_ = r.leave(ctx, endings, false, nil)
	}
}

// sumLeft takes digests of what this process leaves in the targets. Later commands compare with them to tell whether anyone else
// has written there. It runs before verification, so that an application's write can't get into a digest and also escape
// verification.
func (r *runner) sumLeft(ctx context.Context) (endings map[*heldTarget]targets.Ending, err error) {
	endings = map[*heldTarget]targets.Ending{}
	for _, h := range r.decider.targets {
		var ending targets.Ending
		if h.want.Writes && targets.SumsUnwritten(h.want.Target) && h.decision.Next.Unwritten != nil {
			ending.Unwritten = new(targets.Fingerprint)
			*ending.Unwritten, err = verify.SumUnwritten(ctx, r.pipe, h.flow, h.index)
		}
		if h.want.Writes && h.key != nil && err == nil {
			err = r.sumMapped(ctx, h, &ending)
		}
		if endings[h] = ending; err != nil {
			return nil, diag.Explain(err, diag.StepFailed, h.flow.Config.Name.At, "could not sum the rows of `%s`", h.name())
		}
	}
	return endings, nil
}

// sumMapped sums the rows whose keys come from id_for. It also refreshes what [targets.End] checks that sum against: the count of
// committed rows, and the position of the target's sequence.
func (r *runner) sumMapped(ctx context.Context, h *heldTarget, ending *targets.Ending) error {
	rows, err := verify.ScanMapped(ctx, r.pipe, r.journal, h.flow, h.index, false)
	if err != nil {
		return err
	}
	ending.Mapped, ending.Unlisted, ending.Listed = &rows.Sum, rows.Unlisted, r.pipe.ListsOwnRows(r.journal, h.flow, h.index)
	// Verification reads only the flow's columns. If every row is the run's and the server fills in nothing, a value in another column
	// was written by someone else.
	if target := h.want.Target; rows.Unlisted > 0 && !target.FillsUnwritten && (!target.HadRows || h.flow.Mode == core.ModeReplace) {
		if ending.HasOthersValues, err = verify.HasUnwrittenValues(ctx, r.pipe, r.plan, h.flow, h.index); err != nil {
			return err
		}
	}
	h.want.Committed = 0
	for _, share := range r.plan.Shares(h.flow, h.index) {
		account, err := r.account(ctx, share.Flow)
		if err != nil {
			return err
		}
		h.want.Committed += account.Targets[share.Target].Rows
	}
	return r.decider.findIDs(ctx, h)
}

// forgetOwnRows removes a finished run's lists of ferry's rows, unless a retry may need them. A list that stays does no harm.
func (r *runner) forgetOwnRows(ctx context.Context) {
	listed := slices.DeleteFunc(slices.Clone(r.decider.targets), func(h *heldTarget) bool { return !r.pipe.ListsOwnRows(r.journal, h.flow, h.index) })
	if len(listed) == 0 || r.recall(ctx) != nil {
		return
	}
	for _, account := range r.accounts {
		if account.Rejected > 0 {
			return
		}
	}
	for _, h := range listed {
		_ = pipeline.OwnRowsOf(r.journal, h.flow, h.index).Forget(ctx)
	}
}

// leave stores in the targets' records how the run has ended. verification is nil if nothing was checked.
func (r *runner) leave(ctx context.Context, endings map[*heldTarget]targets.Ending, finished bool, verification *journal.Verification) error {
	err := r.decider.update(ctx, func(h *heldTarget) targets.Record {
		ending := endings[h]
		ending.Finished, ending.StepsDone = finished, finished && !verification.Failed(h.flow.Name, h.name(), journal.KeysCheck)
		ending.Verified = verification != nil && !verification.Partial
		ending.Mismatched = verification.Failed(h.flow.Name, h.name(), journal.RowsCheck)
		return targets.End(h.record, h.want, ending)
	})
	if err != nil {
		return diag.Explain(err, diag.StepFailed, diag.Position{}, "could not record the end of the run")
	}
	return nil
}
