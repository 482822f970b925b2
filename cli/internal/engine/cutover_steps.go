package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/core"
)

// mostRoundsBeforePause is how many rounds a cutover runs while it waits for one that is short enough to stop writes
// for.
const mostRoundsBeforePause = 20

// Targets with no key are compared in the pause only if that takes less than the timeout divided by keylessShare.
// Otherwise the verdict says that they were compared just before it.
const keylessShare = 10

// notCutOver is why a cutover was refused or given up. The run can go on following.
type notCutOver struct{ diag.List }

func (n notCutOver) Unwrap() error { return n.List }

func refusedCutover(err error) bool {
	_, refused := errors.AsType[notCutOver](err)
	return refused
}

func blocked(help, format string, args ...any) error {
	return notCutOver{diag.List{diag.New(diag.CutoverBlocked, diag.Position{}, format, args...).WithHelp("%s", help)}}
}

// cutOver stops the writes, applies the last of them, and makes the targets ready for the application. Until the run's
// phase is [journal.PhaseMoved], any failure gives the cutover up. After a crash, the next process gives it up.
func (f *following) cutOver(ctx context.Context, options journal.Cutover) error {
	f.folder.Stop() // the pause needs the processor and the disk
	if err := f.readyToCutOver(ctx, options); err != nil {
		return err
	}
	err := f.saveFollowing(ctx, func(state *journal.Following) {
		state.Phase, state.Fenced, state.Cutovers = journal.PhaseFencing, !options.NoFence, state.Cutovers+1
	})
	if err != nil {
		return err
	}
	pause, err := f.whileStopped(ctx, options)
	lasting, cancel := uninterruptible(ctx)
	defer cancel()
	if err != nil {
		return cmp.Or(f.callOff(lasting, ctx), err)
	}
	err = f.saveFollowing(lasting, func(state *journal.Following) {
		state.Phase, state.Pause = journal.PhaseMoved, time.Since(pause)
		state.Synced, state.SyncedTargets, state.SyncedSources = f.syncedDigests(), f.syncedTargets, f.syncedSources
	})
	if err != nil {
		return err
	}
	return f.finishCutover(ctx, &options)
}

// uninterruptible returns a context that Ctrl-C doesn't end, for up to a minute. The application must either get its
// source back, or be told that it may move.
func uninterruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
}

// readyToCutOver does all that can be done while writes go on. It refuses if the cutover would fail or time out anyway.
func (f *following) readyToCutOver(ctx context.Context, options journal.Cutover) error {
	if err := f.requireVerified(ctx); err != nil {
		return err
	}
	if err := f.SyncUnfollowed(ctx); err != nil {
		return err
	}
	if err := f.syncCarried(ctx); err != nil && !refusedCutover(err) {
		return err
	}
	if err := f.eachFollowedCarry(ctx, "filling the views", func(c core.FollowedCarry) carryCall { return c.Fill }); err != nil {
		return err
	}
	// Rehearse the pause's comparisons. Little differs after the sync above, so they take as long now as they will
	// then.
	began := time.Now()
	if _, err := f.syncAndVerifyUnfollowed(ctx); err != nil && !refusedCutover(err) {
		return err
	}
	if _, err := f.unfencedWrites(ctx, f.syncedDigests()); err != nil {
		return err
	}
	if _, err := f.outdatedTargets(ctx, !options.NoFence); err != nil {
		return err
	}
	if took := time.Since(began); took > options.Timeout {
		return blocked("raise --timeout; or give those tables a primary key, so that they are followed",
			"comparing the flows that are not followed takes %s, and writes may be stopped for %s", took.Round(10*time.Millisecond), options.Timeout)
	}
	if len(f.UncomparedKeyless()) == 0 {
		return nil
	}
	if _, err := f.Round(ctx, f.timeKeyless); err != nil {
		return err
	}
	return f.requireVerified(ctx)
}

// timeKeyless compares the targets with no key, and notes how long that takes.
func (f *following) timeKeyless(ctx context.Context) error {
	began := time.Now()
	err := f.CompareKeyless(ctx)
	f.keylessTook = max(f.keylessTook, time.Since(began))
	return err
}

// uncomparedKeyless counts the flows whose last rows with no key were not read back, because that would take too much of the pause.
func (f *following) uncomparedKeyless() (exceptions []core.Exception) {
	for _, flow := range f.UncomparedKeyless() {
		exceptions = append(exceptions, core.Exception{
			Kind: "keyless_rows_checked_earlier", Count: 1,
			One: "flow with no key was compared before the last changes", Many: "flows with no key were compared before the last changes",
			Detail: fmt.Sprintf("flow `%s` matched just before the pause, and its later rows have no key to be read back by; `verify` compares it again", flow.Name),
		})
	}
	return exceptions
}

// requireVerified refuses a cutover if verification has failed, or if the dead letters break the error policy.
func (f *following) requireVerified(ctx context.Context) error {
	if _, err := f.noteFaults(ctx); err != nil {
		return err
	}
	if !f.journal.Following.Verified {
		verification, err := readState(ctx, f.pipe.Retrier, f.journal.Verification)
		if err != nil {
			return err
		}
		return notCutOver{append(diagnose(f.plan, verification), diag.New(diag.VerifyFailed, diag.Position{}, "cutover needs a verification that has passed"))}
	}
	if problems := blockingRejections(f.journal); problems != nil {
		return notCutOver{problems}
	}
	return nil
}

// syncAndVerifyUnfollowed syncs and verifies the flows that are not followed.
func (f *following) syncAndVerifyUnfollowed(ctx context.Context) (*journal.Verification, error) {
	if err := f.SyncUnfollowed(ctx); err != nil {
		return nil, err
	}
	verification, err := f.VerifyUnfollowed(ctx)
	if err != nil {
		return nil, err
	}
	if f.syncedTargets = verification.Held; !verification.Passed() {
		return nil, notCutOver{diagnose(f.plan, verification)}
	}
	return verification, f.syncCarried(ctx)
}

// whileStopped does the steps for which writes are stopped, records the run's verification, and returns when the pause began.
func (f *following) whileStopped(ctx context.Context, options journal.Cutover) (began time.Time, err error) {
	if !options.NoFence {
		if err := f.engine.eachFence(ctx, f.journal, "installing", func(f core.Fencer) func(context.Context, core.Log) error { return f.InstallFence }); err != nil {
			return began, err
		}
	}
	verification, err := limits.Fetch(ctx, f.pipe.Retrier, "reading the run's state", f.journal.Verification)
	if err == nil {
		err = f.sameSchema(ctx)
	}
	if err == nil {
		err = f.awaitShortRound(ctx, options.Timeout)
	}
	if err == nil {
		err = f.stillAsked(ctx)
	}
	if err == nil {
		err = f.pipe.Confirm(ctx) // a process that has lost the run must not stop the application
	}
	if err != nil {
		return began, err
	}
	began = time.Now()
	paused, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	err = f.journal.Step(paused, "stopping writes", "", func() error { return f.lastSteps(paused, verification, options.Timeout) })
	if err == nil {
		err = f.engine.record(paused, f.pipe, f.journal, journal.Running, verification)
	}
	if paused.Err() != nil && ctx.Err() == nil {
		err = blocked("end the source's long transactions, or raise --timeout", "the cutover did not finish within %s, so writes were let through again", options.Timeout)
	}
	return began, err
}

// awaitShortRound runs rounds until one is short. The last round, in the pause, will have about as much to do.
func (f *following) awaitShortRound(ctx context.Context, timeout time.Duration) error {
	shortest := time.Duration(math.MaxInt64)
	for range mostRoundsBeforePause {
		outcome, err := f.Round(ctx, nil)
		if err != nil || outcome.Changes == 0 || outcome.Took < timeout/2 && (outcome.Took >= shortest || outcome.Took < roundPause) {
			return err
		}
		shortest = min(shortest, outcome.Took)
	}
	if shortest < timeout/2 {
		return nil
	}
	return blocked("wait for a quieter time, or raise --timeout", "the lag is still %s, and writes may be stopped for %s", shortest.Round(10*time.Millisecond), timeout)
}

// lastSteps is the work of the pause. It adds what it checks to verification.
func (f *following) lastSteps(ctx context.Context, verification *journal.Verification, timeout time.Duration) error {
	unseen, err := f.engine.stopWrites(ctx, f.journal)
	if err != nil {
		return err
	}
	var compare func(context.Context) error
	if f.keylessTook < timeout/keylessShare {
		compare = f.CompareKeyless
	}
	if _, err := f.Round(ctx, compare); err != nil {
		return err
	}
	last := f.journal.Following.Changes
	unfollowed, err := f.syncAndVerifyUnfollowed(ctx)
	if err == nil {
		err = f.requireVerified(ctx)
	}
	if err == nil {
		err = f.sameSchema(ctx)
	}
	if err == nil {
		err = f.arm(ctx)
	}
	if err == nil {
		err = f.refuseUnfencedWrites(ctx)
	}
	if err != nil {
		return err
	}
	quiet, err := f.Quiet(ctx)
	if err != nil {
		return err
	}
	if !quiet || f.journal.Following.Changes != last {
		return blocked("stop every writer, also those that may pass a fence, and cut over again", "the source was written to during the cutover, so it was given up")
	}
	verification.At = time.Now().UTC()
	verification.Checks, verification.Exceptions = append(verification.Checks, unfollowed.Checks...), slices.Concat(verification.Exceptions, unfollowed.Exceptions, unseen, f.unwatchedSources(), f.staleExpectations(), f.uncomparedKeyless())
	for _, c := range f.carries {
		verification.Exceptions = append(verification.Exceptions, c.surplus()...)
	}
	return nil
}

// staleExpectations gives an exception for the expectations that were checked before the latest changes. Checking them
// again would make the pause grow with the data.
func (f *following) staleExpectations() (stale []core.Exception) {
	for _, flow := range f.plan.Flows {
		if count := flow.Mapping.ExpectationCount(); count > 0 && !flow.SyncedAtCutover() && f.journal.Following.Changes != f.journal.Following.Compared {
			stale = append(stale, core.Exception{
				Kind: "expectations_checked_earlier", Count: int64(count),
				One: "expectation was checked before the last changes", Many: "expectations were checked before the last changes",
				Detail: fmt.Sprintf("the expectations of flow `%s` held at the last verification; `verify` checks them again", flow.Name),
			})
		}
	}
	return stale
}

// arm has the sinks make their targets fit for the application, with the sources' sequences as they stand now.
func (f *following) arm(ctx context.Context) error {
	sources, err := limits.Fetch(ctx, f.pipe.Retrier, "reading the sources' sequences", func(ctx context.Context) (map[string]map[string]core.Entity, error) {
		return f.plan.SourcesNow(ctx, f.pipe.Connections)
	})
	if err != nil {
		return err
	}
	for _, c := range f.pipe.Connections.All {
		err := f.alter(ctx, "arming", f.plan.Into(c.Name), func(ctx context.Context, load core.Load) error {
			return c.Sink.(core.Receiver).Arm(ctx, load, sources[c.Name])
		})
		if err != nil {
			return diag.Explain(err, diag.StepFailed, c.At, "could not make the targets in `%s` ready for the application", c.Name)
		}
	}
	if err := f.eachFollowedCarry(ctx, "arming the schema", func(c core.FollowedCarry) carryCall { return c.Arm }); err != nil {
		return err
	}
	_, err = f.advanceSequences(ctx)
	return err
}

// giveUp takes back a cutover before the application has moved. It lifts the fences, and again postpones the targets'
// triggers and foreign keys, so that rounds can go on.
func (r *runner) giveUp(ctx context.Context) error {
	// A state store that hangs must not keep the writes stopped.
	briefly, cancel := limits.Briefly(ctx)
	defer cancel()
	if err := r.pipe.Confirm(briefly); takenOver(ctx) || errors.As(err, new(diag.List)) {
		return err
	}
	if err := r.engine.liftFences(ctx, r.journal); err != nil {
		return diag.Then(err, "cutover", "--reopen", r.journal.Run)
	}
	if err := r.eachFollowedCarry(ctx, "disarming the schema", func(c core.FollowedCarry) carryCall { return c.Disarm }); err != nil {
		return err
	}
	if err := r.eachSink(ctx, "disarming", func(sink core.Receiver) sinkCall { return sink.Disarm }); err != nil {
		return err
	}
	// A save that the timeout cut short may have been stored.
	if err := r.pipe.Retry(ctx, "reading the run's state", r.journal.ReadFollowing); err != nil {
		return r.pipe.Connections.ExplainStore(err)
	}
	if err := r.pipe.Confirm(ctx); err != nil {
		return err
	}
	return r.saveFollowing(ctx, func(state *journal.Following) { state.Phase, state.Fenced = journal.PhaseFollowing, false })
}
