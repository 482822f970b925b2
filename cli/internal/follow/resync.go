package follow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// resync compares some flows in full, writes what differs, and derives their links and dead letters again.
func (f *Follower) resync(ctx context.Context, pipe *pipeline.Pipeline, flows []*flow) error {
	for _, ofSink := range bySink(flows, func(fl *flow) *flow { return fl }) {
		var records int64
		for _, fl := range ofSink {
			fl.closeTransformer()
			records += fl.MainSource().Entity.Rows
		}
		phase := pipe.Progress.Start("comparing and syncing", "records", records)
		w := &watcher{Follower: f}
		var unequal func(*plan.Flow, string)
		if f.readsBack && slices.ContainsFunc(ofSink, func(fl *flow) bool { return !fl.SyncedAtCutover() }) { // cutover verifies the others
			unequal = f.noteUnequal
		}
		s := &pipeline.Sync{Pipeline: pipe, Journal: f.journal, Flows: plansOf(ofSink), Phase: phase, Watcher: w}
		err := s.Once(ctx, unequal)
		phase.End()
		for i := 0; i < len(ofSink) && err == nil; i++ {
			f.letters.replace(ofSink[i], w.rejected[ofSink[i].Name])
			f.noteAdjusted(ofSink[i], s.Adjusted(ofSink[i].Flow))
			err = f.relink(ctx, ofSink[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteAdjusted keeps what a flow's policies did in a sync, until the state is next saved.
func (f *Follower) noteAdjusted(fl *flow, counts map[string]int64) {
	if _, had := f.journal.Following.Adjusted[fl.Name]; !had && len(fl.Policies) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	adjusted := map[string]map[string]int64{}
	maps.Copy(adjusted, f.journal.Following.Adjusted)
	maps.Copy(adjusted, f.adjusted)
	adjusted[fl.Name], f.adjusted = counts, adjusted
}

// noteUnequal counts as a fault a target that still differs after it was synced.
func (f *Follower) noteUnequal(flow *plan.Flow, target string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = append(f.faults, journal.Check{
		Flow: flow.Name, Target: target, Name: journal.RowsCheck, Outcome: journal.Broken, Code: diag.RowsDiffer,
		Detail: fmt.Sprintf("`%s` does not hold what a round wrote", target), Help: "`verify` names the rows",
	})
}

// relink finishes a flow's links after a resync, which has written those of the main source's records. It adds those of
// the joined records, and removes every older link.
func (f *Follower) relink(ctx context.Context, fl *flow) error {
	if !fl.hasLinks() {
		return nil
	}
	for join := range fl.Program.Joins() {
		if err := f.joinLinks(ctx, fl, join, nil, func(found []link) error { return f.links.change(ctx, nil, found) }); err != nil {
			return err
		}
	}
	return f.links.prune(ctx, fl.index)
}

// watcher is the [pipeline.Watcher] of a resync. It collects the dead letters, and writes each record's links.
type watcher struct {
	*Follower
	mu       sync.Mutex
	rejected map[string]map[string]journal.LiveLetter // by flow and ID
}

func (w *watcher) Restart() {
	w.rejected = map[string]map[string]journal.LiveLetter{}
	w.links.renew()
}

func (w *watcher) Saw(ctx context.Context, planned *plan.Flow, result *shape.Result, keys []pipeline.Key, rejections map[int32]core.Rejection) error {
	fl := w.byName[planned.Name]
	w.keep(fl, result, keys, rejections)
	if !fl.hasLinks() {
		return nil
	}
	var add []link
	for i, t := range fl.tracesOf(result) {
		if _, rejected := rejections[int32(i)]; rejected {
			t.rows = nil
		}
		if !t.empty() {
			add = fl.backLinks(append(add, fl.traceLink(keys[i], t)), keys[i], t)
		}
	}
	return w.links.change(ctx, nil, add)
}

func (w *watcher) keep(fl *flow, result *shape.Result, keys []pipeline.Key, rejections map[int32]core.Rejection) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rejected[fl.Name] == nil {
		w.rejected[fl.Name] = map[string]journal.LiveLetter{}
	}
	for at, rejection := range rejections {
		var key pipeline.Key
		if keys != nil {
			key = keys[at]
		}
		unshaped := slices.ContainsFunc(result.Rejected, func(reject shape.Reject) bool { return reject.Record == at })
		letter := newLetter(fl, key, len(w.rejected[fl.Name]), rejection, !unshaped)
		w.rejected[fl.Name][string(letter.ID)] = letter
	}
}

func (w *watcher) Spares(ctx context.Context, planned *plan.Flow, target int, id string) (bool, error) {
	fl := w.byName[planned.Name]
	if !fl.HoldsOthers() {
		return false, nil
	}
	owners, err := w.owners(ctx, fl, []rowRef{{target, pipeline.Key{ID: id}}})
	return err == nil && owners[0].ID == "", err
}

// SyncUnfollowed syncs the flows that rounds don't keep current, from their sources as they are now.
func (f *Follower) SyncUnfollowed(ctx context.Context) error {
	unfollowed := f.unfollowed()
	if len(unfollowed) == 0 {
		return nil
	}
	// A flow that gets its inserts from the log must be synced in a round's snapshot. Otherwise the next round would
	// insert some rows again.
	state := f.journal.Following
	for _, fl := range unfollowed {
		if fl.byRows() {
			state.AddResync(fl.Name)
		}
	}
	if len(state.Resync) > 0 {
		if err := f.save(ctx, state); err != nil {
			return err
		}
		if _, err := f.Round(ctx, nil); err != nil {
			return err
		}
	}
	var together []*flow
	sync := func() error {
		flows := together
		together = nil
		return f.pipe.Retry(ctx, "syncing the flows that are not followed", func(ctx context.Context) error { return f.resyncNow(ctx, flows) })
	}
	for _, fl := range slices.DeleteFunc(unfollowed, (*flow).byRows) {
		if fl.FedBy() != "" || len(f.journal.Plan.ChangedFor(fl.Flow)) > 0 {
			if err := sync(); err != nil {
				return err
			}
		}
		if err := f.pipe.Rediscover(ctx, fl.Flow); err != nil {
			return err
		}
		together = append(together, fl)
	}
	if err := sync(); err != nil {
		return pipeline.ExplainTakeover(f.journal.Run, err)
	}
	return f.save(ctx, f.journal.Following)
}

// resyncNow syncs some flows in snapshots of their own. If a source without snapshots changes meanwhile, the targets
// are left as they are, with a warning. That is safe, since cutover syncs and verifies them while writes are stopped.
func (f *Follower) resyncNow(ctx context.Context, flows []*flow) error {
	pipe := f.pipe.Live()
	pipe.Snapshots = pipeline.NewSnapshots(pipe.Connections, plansOf(flows))
	defer pipe.Snapshots.Close()
	err := f.resync(ctx, pipe, flows)
	if problems, _ := errors.AsType[diag.List](err); problems.Has(diag.SourceChanged) {
		f.pipe.Log.Warn(diag.Printable(problems[0].Message))
		return nil
	}
	return err
}

// unfollowed returns the flows that rounds don't keep current.
func (f *Follower) unfollowed() []*flow {
	return slices.DeleteFunc(slices.Clone(f.flows), func(fl *flow) bool { return !fl.SyncedAtCutover() })
}

// VerifyUnfollowed verifies the flows that rounds don't keep current, against their sources as they are now.
func (f *Follower) VerifyUnfollowed(ctx context.Context) (*journal.Verification, error) {
	if unfollowed := f.unfollowed(); len(unfollowed) > 0 {
		return verify.InRound(ctx, f.pipe.Live(), f.journal, plansOf(unfollowed))
	}
	return &journal.Verification{}, nil
}
