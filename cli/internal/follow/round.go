package follow

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// idleSaves is how often the position is stored while nothing changes, so that the source can release its log.
	idleSaves = time.Second
	// mostSamples is how many samples of the lag a run keeps.
	mostSamples = 120
)

// Outcome is what a round did.
type Outcome struct {
	// Changes is how many changes the logs gave.
	Changes int64
	Took    time.Duration
}

// Round applies all that the sources have committed by now. If then is given, it is called at the end, while the
// round's snapshots are still open and the targets match them.
func (f *Follower) Round(ctx context.Context, then func(context.Context) error) (outcome Outcome, err error) {
	err = f.pipe.Retry(ctx, "a round of changes", func(ctx context.Context) error {
		began := time.Now()
		r := &round{Follower: f, began: began, dirty: newDirty(f)}
		defer r.close()
		err := r.run(ctx)
		if err == nil {
			f.lastBegan = began
		}
		if err == nil && then != nil {
			err = then(ctx)
		}
		// An earlier try may have stored its position before it failed, so the tries' changes add up.
		outcome = Outcome{outcome.Changes + r.dirty.changes, time.Since(began)}
		return err
	})
	return outcome, pipeline.ExplainTakeover(f.journal.Run, err)
}

// round is one try at a round.
type round struct {
	*Follower
	began time.Time
	open  []core.Round // one for each log
	dirty *dirty
}

func (r *round) close() {
	for _, open := range r.open {
		open.Close()
	}
	r.dirty.close()
	r.pipe.Snapshots = nil
}

func (r *round) source(log plan.Log) core.Follower {
	return r.pipe.Connections.Get(log.Connection).Source.(core.Follower)
}

func (r *round) run(ctx context.Context) error {
	positions, err := r.readLogs(ctx)
	if err != nil {
		return err
	}
	if err := r.dirty.resolveJoins(ctx); err != nil {
		return err
	}
	if err := r.saveResyncs(ctx); err != nil {
		return err
	}
	if err := r.resync(ctx, r.pipe, r.dirty.toResync()); err != nil {
		return err
	}
	if err := r.refreshDirty(ctx); err != nil {
		return err
	}
	if err := r.dirty.unlinkJoins(ctx); err != nil {
		return err
	}
	if r.dirty.changes == 0 && len(r.journal.Following.Resync) == 0 && r.journal.Following.Rounds > 0 && !r.letters.changed() && time.Since(r.saved) < idleSaves {
		return nil
	}
	return r.advance(ctx, positions)
}

// readLogs takes the snapshots, gathers the changes that they show, and returns the positions after those.
func (r *round) readLogs(ctx context.Context) (map[string]core.Position, error) {
	snapshots, positions := map[string]string{}, map[string]core.Position{}
	for _, log := range r.logs {
		open, err := r.source(log).BeginRound(ctx, log.Log, r.journal.Position(log.Connection))
		if err != nil {
			return nil, r.explain(log, err)
		}
		r.open, snapshots[log.Connection] = append(r.open, open), open.Snapshot()
	}
	r.pipe.Snapshots = pipeline.Joined(snapshots)
	for i, log := range r.logs {
		err := r.pipe.Each(ctx, 1, limits.One(log.Connection, 0), func(ctx context.Context, _ int) (err error) {
			positions[log.Connection], err = r.open[i].Changes(ctx, func(changed core.Changed) error {
				use := log.Uses[changed.Entry]
				return r.dirty.add(r.byName[use.Flow.Name], use.Source, changed)
			})
			return err
		})
		if err != nil {
			return nil, r.explain(log, err)
		}
	}
	return positions, nil
}

// explain turns a changed schema or a gap in a log into the diagnostic that stops following.
func (r *round) explain(log plan.Log, err error) error {
	const goOn = "`resume --accept-changes` syncs the targets and goes on"
	c := r.pipe.Connections.Get(log.Connection)
	var problems diag.List
	if refusal, ok := errors.AsType[core.Refusal](err); ok {
		for _, problem := range refusal {
			problems.Add(diag.New(diag.FollowingStopped, c.At, "%s", problem.Message).WithHelp("%s", strings.TrimPrefix(problem.Help+"\nchange the target to match, and then "+goOn, "\n")))
		}
	} else if errors.Is(err, core.ErrHistoryLost) {
		problems.Add(diag.New(diag.FollowingStopped, c.At, "in `%s`, %v", c.Name, err).WithHelp(goOn))
	} else {
		return err
	}
	return diag.Then(problems, "resume", "--accept-changes", r.journal.Run)
}

// saveResyncs stores which flows must be compared in full if this round is stopped. Those are the flows whose rows with
// no key it is about to change, and the flows in which any record may have changed.
func (r *round) saveResyncs(ctx context.Context) error {
	state := r.journal.Following
	for _, fl := range r.flows {
		if of := r.dirty.flows[fl.index]; of.all || of.any && !fl.allKeyed() {
			state.AddResync(fl.Name)
			fl.keylessCompared = false
		}
	}
	if len(state.Resync) == len(r.journal.Following.Resync) {
		return nil
	}
	return r.save(ctx, state)
}

// advance stores the positions, and lets the sources forget what came before them.
func (r *round) advance(ctx context.Context, positions map[string]core.Position) error {
	state, now := r.journal.Following, time.Now().UTC()
	if !state.AsOf.IsZero() {
		r.worstLag = max(r.worstLag, r.lag(state, now))
	}
	for connection, position := range positions {
		state.Positions = r.journal.SetPosition(state.Positions, connection, position)
	}
	state.Resync, state.AsOf = nil, r.began.UTC()
	state.Rounds, state.Changes = state.Rounds+1, state.Changes+r.dirty.changes
	if n := len(state.Samples); n == 0 || now.Sub(state.Samples[n-1].At) >= time.Second {
		state.Samples, r.worstLag = withSample(state.Samples, journal.LagSample{At: now, Lag: max(r.worstLag, now.Sub(r.began)), Changes: state.Changes}), 0
	}
	if err := r.save(ctx, state); err != nil {
		return err
	}
	for _, log := range r.logs {
		if err := r.source(log).Acknowledge(ctx, log.Log, positions[log.Connection]); err != nil {
			return r.explain(log, err)
		}
	}
	return nil
}

// lag is the longest that a change of this round can have waited, which is since the previous round began.
func (r *round) lag(state journal.Following, now time.Time) time.Duration {
	if r.dirty.changes == 0 {
		return now.Sub(r.began)
	}
	return now.Sub(cmp.Or(r.lastBegan, state.AsOf))
}

// withSample adds a sample. Past the bound, it merges the older half in pairs, and keeps the worse lag of each.
func withSample(samples []journal.LagSample, sample journal.LagSample) []journal.LagSample {
	if len(samples) < mostSamples {
		return append(slices.Clip(samples), sample)
	}
	var merged []journal.LagSample
	for pair := range slices.Chunk(samples[:mostSamples/2], 2) {
		later := pair[1]
		later.Lag = max(later.Lag, pair[0].Lag)
		merged = append(merged, later)
	}
	return append(append(merged, samples[mostSamples/2:]...), sample)
}

// save stores the dead letters, and then the run's state.
func (f *Follower) save(ctx context.Context, state journal.Following) (err error) {
	state.Rejected, err = limits.Fetch(ctx, f.pipe.Retrier, "storing the dead letters", func(ctx context.Context) (map[string]int64, error) {
		return f.letters.store(ctx, f.journal)
	})
	if err != nil {
		return err
	}
	f.mu.Lock()
	state.Verified = state.Verified && len(f.faults) == 0
	if f.adjusted != nil {
		state.Adjusted = f.adjusted
	}
	f.mu.Unlock()
	f.saved = time.Now()
	return f.journal.SaveFollowing(ctx, f.pipe.Retrier, state)
}

// Quiet reports whether the logs have no change since the last round. It applies nothing.
func (f *Follower) Quiet(ctx context.Context) (bool, error) {
	return limits.Fetch(ctx, f.pipe.Retrier, "looking for late writes", func(ctx context.Context) (bool, error) {
		r := &round{Follower: f, dirty: newDirty(f)}
		defer r.close()
		_, err := r.readLogs(ctx)
		return r.dirty.changes == 0, err
	})
}
