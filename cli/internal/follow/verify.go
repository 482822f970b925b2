package follow

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// Verify compares every followed flow while rounds go on, and calls idle between those. A row that differs may only be
// waiting for its round. So each difference is checked again at the end of a last round, in that round's snapshot, and
// only what remains is a fault. From the start of Verify, each round also reads back what it wrote.
//
// Rows with no key can't be checked one by one, nor can expectations. Their flows are compared in full at the end of
// that last round.
func (f *Follower) Verify(ctx context.Context, idle func(context.Context, Outcome) error) (*journal.Verification, error) {
	f.readsBack = true
	f.Faults()
	var byKey, whole []*flow
	for _, fl := range f.flows {
		switch {
		case fl.SyncedAtCutover():
		case fl.byKey() && fl.allKeyed() && fl.Mapping.ExpectationCount() == 0:
			byKey = append(byKey, fl)
		default:
			whole = append(whole, fl)
		}
	}
	comparing, stop := context.WithCancel(ctx)
	var found *suspects
	var background errgroup.Group
	done, live := make(chan struct{}), f.pipe.Live()
	background.Go(func() error {
		defer close(done)
		return diag.Guard(func() error {
			return live.Retry(comparing, "comparing", func(ctx context.Context) (err error) {
				found.close()
				found, err = f.compare(ctx, live, byKey)
				return err
			})
		})
	})
	defer func() {
		stop()
		<-done
		found.close()
	}()
	for compared := false; !compared; {
		outcome, err := f.Round(ctx, nil)
		if err == nil {
			err = idle(ctx, outcome)
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-done:
			compared = true
		default:
		}
	}
	if err := background.Wait(); err != nil {
		return nil, err
	}
	var result *journal.Verification
	_, err := f.Round(ctx, func(ctx context.Context) (err error) {
		result, err = f.recheck(ctx, found, byKey, whole)
		return err
	})
	if err != nil {
		return nil, err
	}
	result.Checks = append(result.Checks, f.Faults()...)
	return result, nil
}

// Faults returns what rounds have found wrong when they read back, since it was last called.
func (f *Follower) Faults() []journal.Check {
	f.mu.Lock()
	defer f.mu.Unlock()
	faults := f.faults
	f.faults = nil
	return faults
}

// suspects are what a comparison found to differ: records whose rows are wrong or missing, and rows that no record
// gives.
type suspects struct {
	records, rows *spill.Table
	// unkeyed has the flows in which a suspect's key can't be looked up. They are compared again in full.
	unkeyed map[*flow]bool
}

func (s *suspects) close() {
	if s != nil {
		s.records.Close()
		s.rows.Close()
	}
}

// rejectWatcher is the [pipeline.Watcher] of a comparison. It adds each rejected record to the suspects.
type rejectWatcher struct {
	add func(*plan.Flow, pipeline.Key) error
}

func (rejectWatcher) Restart() {}

func (rejectWatcher) Spares(context.Context, *plan.Flow, int, string) (bool, error) {
	return false, nil
}

func (s rejectWatcher) Saw(_ context.Context, flow *plan.Flow, _ *shape.Result, keys []pipeline.Key, rejections map[int32]core.Rejection) error {
	for at := range rejections {
		if err := s.add(flow, keys[at]); err != nil {
			return err
		}
	}
	return nil
}

// compare reads the sources and the targets while both change, with no common snapshot.
func (f *Follower) compare(ctx context.Context, live *pipeline.Pipeline, flows []*flow) (found *suspects, err error) {
	records, rows := spill.NewSorter(live.Scratch, live.SortMemory(8)), spill.NewSorter(live.Scratch, live.SortMemory(8))
	defer records.Close()
	defer rows.Close()
	var mu sync.Mutex
	var count int64
	found = &suspects{unkeyed: map[*flow]bool{}}
	addRecord := func(planned *plan.Flow, key pipeline.Key) error {
		fl := f.byName[planned.Name]
		if key.ID == "" {
			mu.Lock()
			defer mu.Unlock()
			found.unkeyed[fl] = true
			return nil
		}
		return addKeys(records, []pipeline.Key{key}, fl.index)
	}
	for _, fl := range flows {
		count += fl.MainSource().Entity.Rows
	}
	phase := live.Progress.Start("verifying", "records", count)
	defer phase.End()
	for _, ofSink := range bySink(flows, func(fl *flow) *flow { return fl }) {
		sync := &pipeline.Sync{Pipeline: live, Journal: f.journal, Flows: plansOf(ofSink), Phase: phase, Watcher: rejectWatcher{addRecord}}
		err := sync.Suspects(ctx, addRecord, func(planned *plan.Flow, target int, key pipeline.Key) error {
			return addKeys(rows, []pipeline.Key{key}, f.byName[planned.Name].index, target)
		})
		if err != nil {
			return nil, err
		}
	}
	if found.records, err = records.Sort(ctx); err != nil {
		return nil, err
	}
	if found.rows, err = rows.Sort(ctx); err != nil {
		found.records.Close()
		return nil, err
	}
	return found, nil
}

// recheck looks at the suspects again, and compares the whole flows, in the round's snapshot.
func (f *Follower) recheck(ctx context.Context, found *suspects, byKey, whole []*flow) (*journal.Verification, error) {
	findings := map[*flow]*findings{}
	for _, fl := range byKey {
		if found.unkeyed[fl] {
			whole = append(slices.Clip(whole), fl)
		} else {
			findings[fl] = newFindings(fl)
		}
	}
	next := &part{}
	check := func(fl *flow) (err error) {
		if p := next; p.flow != nil && findings[p.flow] != nil {
			err = p.check(ctx, f, findings[p.flow])
		}
		next = &part{flow: fl}
		return err
	}
	take := func(fl *flow) error {
		if next.flow == fl && float64(len(next.records)+len(next.gone))*fl.weight < 1 {
			return nil
		}
		return check(fl)
	}
	err := eachKey(ctx, found.records, 1, func(numbers [2]int, key pipeline.Key) error {
		err := take(f.flows[numbers[0]])
		next.records = append(next.records, key)
		return err
	})
	if err == nil {
		err = check(nil)
	}
	if err == nil {
		err = eachKey(ctx, found.rows, 2, func(numbers [2]int, key pipeline.Key) error {
			err := take(f.flows[numbers[0]])
			next.gone = append(next.gone, rowRef{numbers[1], key})
			return err
		})
	}
	if err == nil {
		err = check(nil)
	}
	result := &journal.Verification{Fresh: true, At: time.Now().UTC()}
	if err == nil && len(whole) > 0 {
		result, err = verify.InRound(ctx, f.pipe, f.journal, plansOf(whole))
	}
	if err != nil {
		return nil, err
	}
	for _, fl := range byKey {
		if of := findings[fl]; of != nil {
			of.addTo(result)
		}
	}
	return result, nil
}

// check compares the targets with what the part's records give now, and changes nothing. A row in p.gone is a fault if
// it is still there and no record gives it.
func (p *part) check(ctx context.Context, f *Follower, found *findings) error {
	onlyRows := len(p.gone) > 0
	owners, err := f.owners(ctx, p.flow, p.gone)
	if err != nil {
		return err
	}
	seen := map[string]bool{"": true}
	for _, owner := range owners {
		if !seen[owner.ID] {
			seen[owner.ID], p.records = true, append(p.records, owner)
		}
	}
	if err := f.openTransformers(ctx, []*part{p}); err != nil {
		return err
	}
	if err := p.read(ctx, f); err != nil {
		return err
	}
	for id, letter := range p.rejected {
		if !f.letters.has(p.flow, id) && !onlyRows {
			found.unloadable.Add(letter.Key, 1)
		}
	}
	p.resetChanges()
	given := map[string]bool{}
	for _, s := range p.shaped {
		for _, key := range s.keys {
			if f.letters.has(p.flow, key.ID) {
				p.rejected[key.ID] = journal.LiveLetter{}
			}
		}
		for t, rows := range p.kept(s) {
			for _, key := range p.targets[t].rowKeys(rows.Batch) {
				given[rowRef{t, key}.origin()] = true
			}
			if !onlyRows { // or a record that differs would be counted twice
				p.puts[t] = append(p.puts[t], rows.Batch)
			}
		}
	}
	for i, row := range p.gone {
		switch {
		case given[row.origin()]:
		case p.HoldsOthers() && owners[i].ID == "":
			found.targets[row.target].others.Add(p.targets[row.target].name(row.Key), 1)
		default:
			p.deletes[row.target] = append(p.deletes[row.target], row.Key)
		}
	}
	return p.readBack(ctx, f, found)
}
