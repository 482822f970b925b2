package engine

import (
	"cmp"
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
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
	"github.com/ferry-migrate/ferry/core"
)

// roundPause is the least time from the start of one round to that of the next. A round costs both servers
// a few milliseconds however little it finds, so rounds with no pause would keep a core busy.
const roundPause = 200 * time.Millisecond

// goal is where a command takes a followed run. The zero goal follows until the run is stopped or cut over.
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

// openLogs opens each source's log that is not open yet. It comes before the run reads anything.
func (r *runner) openLogs(ctx context.Context) error {
	for _, log := range r.plan.Logs(r.journal.Run) {
		if r.journal.Following.Positions[log.Connection] != nil {
			continue
		}
		c := r.pipe.Connections.Get(log.Connection)
		var position core.Position
		err := r.pipe.Ask(ctx, c.Name, "opening the log of "+c.Name, func(ctx context.Context) (err error) {
			position, err = c.Source.(core.Follower).OpenLog(ctx, log.Log, func(whom string) {
				r.pipe.Log.Warn("the log of "+c.Name+" can't be opened until an older transaction ends", "waiting_for", diag.Printable(whom))
			})
			return err
		})
		if err != nil {
			return diag.Explain(err, diag.StepFailed, c.At, "could not open the log of `%s`", c.Name)
		}
		r.pipe.Snapshots.Renew(c.Name) // a carry may have taken one, which lacks what came before the log
		err = r.saveFollowing(ctx, func(state *journal.Following) {
			state.Positions = r.journal.SetPosition(state.Positions, c.Name, position)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// loadToFollow is load for a followed run, which leaves the targets unfinished.
func (r *runner) loadToFollow(ctx context.Context) error {
	// A process that wakes late stores nothing more.
	if err := r.saveFollowing(ctx, func(*journal.Following) {}); err != nil {
		return err
	}
	if err := r.takeAndPrepare(ctx); err != nil || r.journal.Following.Phase.Ended() {
		return err
	}
	if r.journal.Following.Phase == journal.PhaseFencing {
		lasting, cancel := outlasting(ctx)
		defer cancel()
		if err := cmp.Or(r.callOff(lasting, ctx), ctx.Err()); err != nil {
			return err
		}
	}
	if err := r.openLogs(ctx); err != nil {
		return err
	}
	if r.journal.Following.Phase.HasRounds() && !r.journal.Following.Replanned {
		return nil
	}
	if !r.journal.Following.Replanned {
		if err := r.partitionSmall(ctx); err != nil {
			return r.pipe.Connections.ExplainStore(err)
		}
		if err := r.loadBeside(ctx); err != nil {
			return err
		}
	}
	if err := r.carry(ctx, inPhase(core.PhaseKeys)); err != nil {
		return err
	}
	err := r.eachSink(ctx, "indexing", func(sink core.Receiver) sinkCall { return sink.FinishKeys })
	if err != nil {
		return err
	}
	accounts, err := limits.Fetch(ctx, r.pipe.Retrier, "reading the run's state", r.journal.Accounts)
	if err != nil {
		return r.pipe.Connections.ExplainStore(err)
	}
	return r.saveFollowing(ctx, func(state *journal.Following) {
		state.Phase, state.Replanned = journal.PhaseCatchingUp, false
		for _, flow := range r.plan.Flows {
			// The load of a table with no key can't be matched with its log. A comparison in a round's snapshot can.
			level := flow.Coverage.Level
			if (flow.LoadedByRound() || accounts[flow.Name].Moved) && level != core.NotLogged || level == core.ByRows || level == core.ByInserts {
				state.AddResync(flow.Name)
			}
		}
	})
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

// following is one process's work on a followed run that is loaded.
type following struct {
	*runner
	*follow.Follower
	// asked is the request last seen, and polled when.
	asked  journal.Request
	polled time.Time
	// serving is the ID of the request that is being carried out, if any.
	serving string
	// syncedTargets is what the last comparison found in the targets that are synced at cutover.
	syncedTargets journal.TargetDigests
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
		return r.finishCutover(ctx)
	}
	dir, err := r.engine.WorkDir.Make(RunsDir, r.journal.Run)
	if err != nil {
		return err
	}
	r.engine.Observer.HoldsMore()
	f := &following{runner: r}
	if f.Follower, err = follow.New(ctx, r.pipe, r.journal, dir); err == nil {
		defer f.Close()
		err = r.withSchemaChanges(ctx, f.pursueThroughOutages(ctx))
	}
	if _, explained := errors.AsType[diag.List](err); err != nil && !explained {
		return diag.Explain(pipeline.ExplainTakeover(r.journal.Run, err), diag.StepFailed, diag.Position{}, "following failed")
	}
	return err
}

// pursueThroughOutages is pursue for a process that follows until it is stopped: it waits for a server that is down,
// however long that takes. Every other goal has someone waiting for it, and fails after the usual retries.
func (f *following) pursueThroughOutages(ctx context.Context) error {
	if f.goal != (goal{}) {
		return f.pursue(ctx)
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
		last = f.pursue(ctx)
		return last
	})
}

func (f *following) pursue(ctx context.Context) error {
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
		return f.cutOver(ctx, *f.Cutover)
	case f.Once || f.goal.Verify:
		return f.pause(ctx)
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
	// Flows that rounds don't keep current may hold passing duplicates too, or not be loaded at all.
	if err := f.SyncRest(ctx); err != nil {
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

// rest waits until the next round is due.
func rest(ctx context.Context, outcome follow.Outcome) error {
	return retry.Sleep(ctx, roundPause-outcome.Took)
}

// verifyLive verifies while rounds go on, and records the result. A verification that fails is no error here.
func (f *following) verifyLive(ctx context.Context) error {
	var verification *journal.Verification
	err := f.journal.Step(ctx, "verifying", "", func() (err error) {
		verification, err = f.Follower.Verify(ctx, rest)
		return err
	})
	if err != nil {
		return err
	}
	return f.noteVerification(ctx, verification)
}

func (f *following) noteVerification(ctx context.Context, verification *journal.Verification) error {
	// In this order, no crash leaves a run that counts as verified beside a verification that has failed.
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

// pause ends a process that has caught up. The run stays open.
func (f *following) pause(ctx context.Context) error {
	if err := f.SyncRest(ctx); err != nil {
		return err
	}
	if _, err := f.noteFaults(ctx); err != nil {
		return err
	}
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
		if err := rest(ctx, outcome); err != nil && !f.journal.Following.Phase.Ended() {
			return err
		}
	}
	return nil
}

// announce says that the run is following, and whether it can be cut over. No failure here stops the stream.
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
			WithHelp("go on with `%s`; or let the log go with `%s`", e.Observer.Spell("resume", j.Run), e.Observer.Spell("clean")))
	}
}

// followAfresh has a run go on from its sources as they are now: with new logs, and all targets compared in full.
func followAfresh(j *journal.Journal, replanned bool) journal.Following {
	state := j.Following
	state.Positions, state.Links, state.Verified, state.Resync = nil, "", false, nil
	state.Replanned = state.Replanned || replanned
	for _, flow := range j.Plan.Flows {
		if flow.Coverage.Level != core.NotLogged {
			state.AddResync(flow.Name)
		}
	}
	return state
}

// resyncRejected has the next round compare in full the flows that have dead letters, as after mending a target.
func resyncRejected(j *journal.Journal) journal.Following {
	state := j.Following
	for _, flow := range j.Plan.Flows {
		if state.Rejected[flow.Name] > 0 && flow.Coverage.Level != core.NotLogged {
			state.AddResync(flow.Name)
		}
	}
	return state
}

// replan plans a followed run anew, for a source or a config that has changed. Its targets stay where they are.
func (e *Engine) replan(ctx context.Context, j *journal.Journal) error {
	if err := j.Plan.MatchEndpoints(ctx, e.Config, e.Connections).Err(); err != nil {
		return err
	}
	options := plan.Options{Follow: true, Again: j.Plan, Binary: e.Binary, LeaveBehind: j.Plan.LeaveBehind, Flows: chosenFlows(j.Plan)}
	p, problems := plan.New(ctx, e.Config, e.Connections, options)
	if err := e.check(problems); err != nil {
		return diag.Then(err, "resume", "--accept-changes", j.Run)
	}
	j.Plan = p
	return nil
}
