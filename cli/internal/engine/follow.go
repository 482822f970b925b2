package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/dryrun"
	"github.com/ferry-migrate/ferry/cli/internal/follow"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/core"
)

// roundPause is the least time from the start of one round to that of the next. A round costs both servers
// a few milliseconds however little it finds, so rounds with no pause would keep a core busy.
const roundPause = 200 * time.Millisecond

// goal says what a command wants of a followed run. The zero goal follows until the run is stopped or cut over.
type goal struct {
	// Once catches up and ends. Verify also verifies again, and Cutover cuts over.
	Once    bool             `json:"-"`
	Verify  bool             `json:"-"`
	Cutover *journal.Cutover `json:"-"`
}

// errLoaded ends a fleet's part in a followed run.
var errLoaded = errors.New("the load is done")

func (r *runner) saveFollowing(ctx context.Context, change func(*journal.Following)) error {
	state := r.journal.Following
	change(&state)
	if err := r.journal.SaveFollowing(ctx, r.pipe.Retrier, state); err != nil {
		return r.pipe.Connections.ExplainStore(pipeline.ExplainTakeover(r.journal.Run, err))
	}
	return nil
}

func (r *runner) setPhase(ctx context.Context, phase journal.Phase) error {
	return r.saveFollowing(ctx, func(state *journal.Following) { state.Phase = phase })
}

type sinkCall = func(context.Context, core.Load) error

// eachSink makes one call about all the targets of each sink.
func (r *runner) eachSink(ctx context.Context, doing string, call func(core.Receiver) sinkCall) error {
	for _, c := range r.pipe.Connections.All {
		if flows := r.plan.Into(c.Name); len(flows) > 0 {
			if err := r.alter(ctx, doing, flows, call(c.Sink.(core.Receiver))); err != nil {
				return diag.Explain(err, diag.StepFailed, c.At, "%s `%s` failed", doing, c.Name)
			}
		}
	}
	return nil
}

// following is one process's work on a followed run whose load is done.
type following struct {
	*runner
	*follow.Follower
	folder *pipeline.ListFolder
	// asked is the request that the last poll of the state store found, and polled is when that was.
	asked  journal.Request
	polled time.Time
	// serving is the ID of the request that is being carried out, if any.
	serving string
	// syncedTargets is what the last comparison found in the targets that are synced at cutover.
	syncedTargets journal.TargetDigests
	// syncedSources is what that comparison found in the sources of those flows that also read a target.
	syncedSources []journal.SourceDigest
	// keylessTook is the longest that comparing the targets with no key has taken.
	keylessTook time.Duration
}

// follow takes a followed run from wherever it stands to its goal.
func (r *runner) follow(ctx context.Context) error {
	if err := r.loadToFollow(ctx); err != nil {
		return err
	}
	if r.pipe.Snapshots.Close(); r.fleet != nil {
		return errLoaded
	}
	if r.journal.Following.Phase == journal.PhaseMoved {
		return r.finishCutover(ctx, r.Cutover)
	}
	dir, err := r.engine.WorkDir.Make(RunsDir, r.journal.Run)
	if err != nil {
		return err
	}
	r.engine.Observer.HoldsMore()
	f := &following{runner: r, folder: r.pipe.NewListFolder(r.plan.Flows)}
	defer f.folder.Stop()
	if f.Follower, err = follow.New(ctx, r.pipe, r.journal, dir); err == nil {
		defer f.Close()
		err = r.withSchemaChanges(ctx, f.runThroughOutages(ctx))
	}
	if _, explained := errors.AsType[diag.List](err); err != nil && !explained {
		return diag.Explain(pipeline.ExplainTakeover(r.journal.Run, err), diag.StepFailed, diag.Position{}, "following failed")
	}
	return err
}

// runThroughOutages is runToGoal for a process that follows until it is stopped: it waits for a server that is down,
// however long that takes. Every other goal has someone waiting for it, and fails after the usual retries.
func (f *following) runThroughOutages(ctx context.Context) error {
	if f.goal != (goal{}) {
		return f.runToGoal(ctx)
	}
	var last error
	return f.pipe.Outlast(ctx, "following", func(ctx context.Context) error {
		if last != nil {
			// A save whose reply was lost may have been stored, and another process may have taken the run over meanwhile.
			for _, call := range []func(context.Context) error{f.journal.ReadFollowing, f.pipe.Confirm} {
				if err := f.pipe.Retry(ctx, "reading the run's state", call); err != nil {
					return err
				}
			}
			if phase := f.journal.Following.Phase; phase == journal.PhaseFencing || phase.Ended() { // no round may run in these
				return diag.Then(diag.Explain(last, diag.StepFailed, diag.Position{}, "the cutover failed"), "cutover", "--yes", f.journal.Run)
			}
		}
		last = f.runToGoal(ctx)
		return last
	})
}

func (f *following) runToGoal(ctx context.Context) error {
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	unverified := !f.journal.Following.Verified && (!f.NoVerify && !f.journal.Header.NoVerify || f.Cutover != nil)
	if f.goal.Verify || unverified {
		if err := f.verifyLive(ctx); err != nil {
			return err
		}
	}
	switch {
	case f.Cutover != nil:
		defer f.pipe.Progress.Start(cuttingOver, "", 0).End()
		return f.cutOver(ctx, *f.Cutover)
	case f.Once || f.goal.Verify:
		return f.endCaughtUp(ctx)
	default:
		return f.keepUp(ctx)
	}
}

// catchUp applies all that was committed before it began. Only then can the unique indexes be built.
func (f *following) catchUp(ctx context.Context) error {
	phase := f.pipe.Progress.Start("catching up", "", 0)
	_, err := f.Round(ctx, nil)
	if phase.End(); err != nil || f.journal.Following.Phase == journal.PhaseFollowing {
		return err
	}
	// The flows that rounds don't keep current may not be loaded yet. They may also hold duplicates from a changing
	// source, which would break a unique index.
	if err := f.SyncUnfollowed(ctx); err != nil {
		return err
	}
	if err := f.setPhase(ctx, journal.PhaseIndexing); err != nil {
		return err
	}
	if err := f.finishAll(ctx); err != nil {
		return err
	}
	return f.setPhase(ctx, journal.PhaseFollowing)
}

// finishAll builds the indexes of every flow's targets.
func (r *runner) finishAll(ctx context.Context) error {
	if _, err := r.completeCarries(ctx); err != nil { // only a foreign key has problems, and those wait for cutover
		return err
	}
	return r.eachSink(ctx, "indexing", func(sink core.Receiver) sinkCall { return sink.(core.Sink).Finish })
}

// awaitNextRound waits until the next round is due.
func awaitNextRound(ctx context.Context, outcome follow.Outcome) error {
	return retry.Sleep(ctx, roundPause-outcome.Took)
}

// verifyLive verifies while rounds go on, and records the result. A verification that fails is no error here.
func (f *following) verifyLive(ctx context.Context) error {
	var verification *journal.Verification
	err := f.journal.Step(ctx, "verifying", "", func() (err error) {
		verification, err = f.Follower.Verify(ctx, awaitNextRound)
		return err
	})
	if err != nil {
		return err
	}
	return f.noteVerification(ctx, verification)
}

func (f *following) noteVerification(ctx context.Context, verification *journal.Verification) error {
	// Verified is cleared before a failed verification is stored, so that no crash leaves a run that has both.
	if !verification.Passed() {
		if err := f.saveFollowing(ctx, func(state *journal.Following) { state.Verified = false }); err != nil {
			return err
		}
	}
	if err := f.engine.record(ctx, f.pipe, f.journal, journal.Running, verification); err != nil {
		return err
	}
	return f.saveFollowing(ctx, func(state *journal.Following) { state.Verified, state.Compared = verification.Passed(), state.Changes })
}

// noteFaults records what rounds have found wrong when they read back, and reports whether they have.
func (f *following) noteFaults(ctx context.Context) (bool, error) {
	faults := f.Faults()
	if len(faults) == 0 {
		return false, nil
	}
	return true, f.noteVerification(ctx, &journal.Verification{At: time.Now().UTC(), Checks: faults})
}

// endCaughtUp records that the run has caught up, for a process that then exits. The run stays open.
func (f *following) endCaughtUp(ctx context.Context) error {
	if err := f.SyncUnfollowed(ctx); err != nil {
		return err
	}
	if _, err := f.noteFaults(ctx); err != nil {
		return err
	}
	f.folder.Start(ctx)
	f.folder.Wait()
	return f.engine.recordStatus(ctx, f.pipe, f.journal, journal.CaughtUp)
}

// keepUp runs rounds, and what other processes ask for, until the run is cut over.
func (f *following) keepUp(ctx context.Context) error {
	if err := f.announce(ctx); err != nil {
		return err
	}
	for !f.journal.Following.Phase.Ended() {
		outcome, err := f.Round(ctx, nil)
		if err != nil {
			return err
		}
		f.folder.Start(ctx)
		if faulty, err := f.noteFaults(ctx); err != nil {
			return err
		} else if faulty {
			if err := f.announce(ctx); err != nil {
				return err
			}
		}
		if err := f.serve(ctx); err != nil {
			return err
		}
		if err := awaitNextRound(ctx, outcome); err != nil && !f.journal.Following.Phase.Ended() {
			return err
		}
	}
	return nil
}

// announce says that the run is following, and logs what would block a cutover. None of those problems stops the
// rounds.
func (f *following) announce(ctx context.Context) error {
	verification, err := limits.Fetch(ctx, f.pipe.Retrier, "reading the run's state", f.journal.Verification)
	if err != nil {
		return f.pipe.Connections.ExplainStore(err)
	}
	for _, problem := range slices.Concat(diagnose(f.plan, verification), blockingRejections(f.journal)) {
		if problem.Severity == diag.Error {
			f.pipe.Log.Error("in the way of cutover: " + diag.Printable(problem.Message))
		}
	}
	return f.engine.Observer.Following(f.journal.Following)
}

// blockingRejections gives an error for each flow whose dead letters break its error policy.
func blockingRejections(j *journal.Journal) (problems diag.List) {
	for _, flow := range j.Plan.Flows {
		for _, breach := range dryrun.PolicyBreach("cutover is blocked", flow.Config, j.Following.Rejected[flow.Name]) {
			breach.Code = diag.CutoverBlocked
			problems.Add(breach.WithHelp("`dead-letters` lists them; a change that mends a record takes it off the list"))
		}
	}
	return problems
}

// noteLogsKept warns that the sources still keep their logs for a run.
func (e *Engine) noteLogsKept(ctx context.Context, j *journal.Journal) {
	if !j.Plan.Follow || j.Following.Phase == journal.PhaseCutOver || takenOver(ctx) {
		return
	}
	ctx, cancel := limits.Briefly(ctx)
	defer cancel()
	for _, log := range j.Plan.Logs(j.Run) {
		state, err := e.Connections.Get(log.Connection).Source.(core.Follower).InspectLog(ctx, log.Log)
		kept := fmt.Sprintf("`%s` keeps %s for this run, which holds back %s and grows until the run goes on", log.Connection, state.Name, humanize.IBytes(uint64(max(state.Retained, 0))))
		if err != nil {
			kept = fmt.Sprintf("`%s` may still keep its log for this run, and could not be asked: %v", log.Connection, err)
		} else if state.Name == "" {
			continue
		}
		e.Observer.Alert(diag.New(diag.LogKept, diag.Position{}, "%s", kept).
			WithHelp("%s; or give up following, and release the log, with `%s`", e.wayOnFrom(j), e.Observer.Spell("clean")))
	}
}

// wayOnFrom says how to go on with a followed run whose process is ending.
func (e *Engine) wayOnFrom(j *journal.Journal) string {
	switch resume := e.Observer.Spell("resume", j.Run); j.Header.Status {
	case journal.Failed:
		return "go on as the error says"
	case journal.CaughtUp:
		return fmt.Sprintf("go on with `%s`, or end the move with `%s`", resume, e.Observer.Spell("cutover", j.Run))
	default:
		return fmt.Sprintf("go on with `%s`", resume)
	}
}
