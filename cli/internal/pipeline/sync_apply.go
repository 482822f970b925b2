package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// lookupShare decides how to read records again: by key if at most one in so many is wanted, and otherwise by a full scan.
const lookupShare = 5

// wantedRow is a row to put, as the comparison saw it.
type wantedRow struct {
	target uint32
	hash   uint64
}

const wantedRowSize = 12

func (w wantedRow) append(dst []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(dst, w.target), w.hash)
}

func (f *syncedFlow) wantedKey(name string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(f.index)), name...)
}

// fetcher reads one flow's wanted records again, and keeps their rows.
type fetcher struct {
	*syncedFlow
	wanted *spill.Table
	puts   *spill.Sorter
	// takesNewer keeps a wanted record's other rows too.
	takesNewer bool

	mu   sync.Mutex
	kept int64
	// left has the rows still wanted of each record met so far. Only names that several records may share stay in it.
	left map[string]map[wantedRow]int
	err  error
}

// fetch returns the rows to put, by target.
func (s *Sync) fetch(ctx context.Context, d *difference) (*spill.Table, error) {
	puts := s.sorter()
	defer puts.Close()
	for _, flow := range s.flows {
		wanted := d.puts[flow.index]
		if wanted == 0 {
			continue
		}
		f := &fetcher{syncedFlow: flow, wanted: d.wanted, puts: puts, left: map[string]map[wantedRow]int{}}
		f.takesNewer = s.TakesNewer && !slices.ContainsFunc(flow.targets, func(t *syncedTarget) bool { return !t.keyed })
		scanNames := f.isWanted
		if plan.CanLookUp(s.Connections, *flow.MainSource()) && wanted*lookupShare <= flow.summary.Read {
			missed, err := s.fetchByKey(ctx, f)
			if err != nil {
				return nil, err
			}
			scanNames = missed.Take
		}
		if f.kept < wanted {
			err := s.Scan(ctx, flow.Flow, 0, flow.Program.Selections(), func(ctx context.Context, batch core.Batch) error {
				return f.shape(ctx, batch, scanNames)
			})
			if err = cmp.Or(err, f.err); err != nil {
				return nil, err
			}
		}
		if f.kept < wanted && !f.takesNewer {
			return nil, diag.List{diag.New(diag.SourceChanged, flow.Config.Name.At, "the source of flow `%s` changed while it was compared, so its targets were left as they are", flow.Name).
				WithHelp("stop what writes to it, and run again")}
		}
	}
	return puts.Sort(ctx)
}

// fetchByKey looks the wanted records up, and returns the names that it did not find.
func (s *Sync) fetchByKey(ctx context.Context, f *fetcher) (*record.Keys, error) {
	missed := &record.Keys{}
	var names []string
	flush := func() error {
		for _, name := range names {
			missed.Add(name)
		}
		err := s.Each(ctx, 1, ReadNeeds(f.Flow), func(ctx context.Context, _ int) error {
			_, err := s.lookUpNames(ctx, f.Flow, names, func(batch core.Batch) error { return f.shape(ctx, batch, missed.Take) })
			return err
		})
		names = nil
		return err
	}
	prefix, last := f.wantedKey(""), ""
	err := f.wanted.Scan(ctx, func(key, _ []byte) error {
		name, ours := bytes.CutPrefix(key, prefix)
		if !ours || string(name) == last {
			return nil
		}
		if last = string(name); len(names) == keysPerLookup {
			if err := flush(); err != nil {
				return err
			}
		}
		names = append(names, last)
		return nil
	})
	if err == nil {
		err = flush()
	}
	return missed, err
}

func (f *fetcher) isWanted(name string) (wanted bool) {
	if err := f.wanted.Find(f.wantedKey(name), func([]byte) error { wanted = true; return nil }); err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.err = err
	}
	return wanted
}

// shape keeps the wanted rows of the records that are picked.
func (f *fetcher) shape(ctx context.Context, batch core.Batch, picked func(name string) bool) error {
	return pick(f.Flow, batch, picked, func(batch core.Batch) error { return f.transformer.Apply(ctx, batch, f.keep) })
}

func (f *fetcher) keep(result *shape.Result) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.MainSource().Entity.KeyUnique {
		clear(f.left)
	}
	left := make([]map[wantedRow]int, result.Source.Rows)
	for i := range left {
		name := record.Key(f.Program, result.Source, i)
		if left[i] = f.left[name]; left[i] != nil {
			continue
		}
		left[i] = map[wantedRow]int{}
		f.left[name] = left[i]
		err := f.wanted.Find(f.wantedKey(name), func(value []byte) error {
			left[i][wantedRow{binary.BigEndian.Uint32(value), binary.BigEndian.Uint64(value[4:])}]++
			return nil
		})
		if err != nil {
			return err
		}
	}
	var key, value []byte
	for t, rows := range result.Rows {
		target := f.targets[t]
		for row, hash := range digest.Rows(target.Columns, rows.Batch) {
			wanted, of := wantedRow{uint32(target.index), hash}, left[rows.Records[row]]
			if of[wanted] > 0 {
				of[wanted]--
				f.kept++
			} else if !f.takesNewer {
				continue
			}
			key, value = binary.BigEndian.AppendUint32(key[:0], wanted.target), appendRow(value[:0], rows.Batch, row)
			if err := f.puts.Add(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

func appendRow(dst []byte, batch core.Batch, row int) []byte {
	for _, column := range batch.Columns {
		dst = rowcode.Append(dst, column, row)
	}
	return dst
}

func anyChange(changes journal.FlowChanges) bool {
	return slices.ContainsFunc(slices.Concat(slices.Collect(maps.Values(changes))...), func(c journal.Changes) bool { return c != journal.Changes{} })
}

// apply hands the sink the changes, if there are any.
func (s *Sync) apply(ctx context.Context, puts *spill.Table, d *difference, guards rowGuards) error {
	if !anyChange(d.changes) {
		return nil
	}
	s.hasApplied = true
	err := s.change(ctx, s.Journal.Run, s.Flows, guards.forSink(), func(ctx context.Context, txn *ChangeTxn) error {
		if err := s.send(ctx, puts, func(t *syncedTarget) []core.Column { return t.Columns }, txn.hashAndPut); err != nil {
			return err
		}
		return s.send(ctx, d.deletes, func(t *syncedTarget) []core.Column { return t.key.Planned() }, txn.Delete)
	})
	for t, guard := range guards {
		if guard != nil && guard.hasRefused {
			return s.notOwnRows(s.targets[t], "has a row that is not as ferry left it, so the run can't bring that row up to date")
		}
	}
	return err
}

// Change commits one set of changes to the targets of some flows, which share a sink. It does not retry, since a failed commit may
// have happened all the same, and only the caller can tell what is left to do.
func (p *Pipeline) Change(ctx context.Context, run string, flows []*plan.Flow, write func(context.Context, *ChangeTxn) error) error {
	return p.change(ctx, run, flows, nil, write)
}

func (p *Pipeline) change(ctx context.Context, run string, flows []*plan.Flow, guards []core.RowGuard, write func(context.Context, *ChangeTxn) error) error {
	sink := p.Connections.Get(flows[0].Sink)
	changer, ok := sink.Sink.(core.Changer)
	if !ok {
		return diag.List{diag.New(diag.Bug, sink.At, "the sink `%s` offers CompareThenWrite and has no BeginChanges", sink.Name)}
	}
	needs := limits.One(sink.Name, 0)
	needs.Writes = sink.Name
	return p.Each(ctx, 1, needs, func(ctx context.Context, _ int) error {
		targets := plan.TargetsOf(flows)
		txn, err := changer.BeginChanges(ctx, core.Load{Run: run, Holder: p.Owner, Targets: targets, Connections: 1, Guards: guards})
		if err != nil {
			return err
		}
		listing := &ChangeTxn{txn, p, sink.Name, targets, map[int]*rowlist.List{}, rowlist.Txn{Part: rowlist.Changed}}
		err = diag.Guard(func() error {
			if err := write(ctx, listing); err != nil {
				return err
			}
			return listing.commit(ctx)
		})
		if err != nil {
			txn.Abort(ctx)
		}
		return err
	})
}

// send decodes rows that are sorted by target, and passes them to write in batches.
func (s *Sync) send(ctx context.Context, rows *spill.Table, columnsOf func(*syncedTarget) []core.Column, write func(context.Context, int, core.Batch) error) error {
	sink, current := s.Flows[0].Sink, -1
	var batcher *core.Batcher
	flush := func() error {
		if batcher == nil {
			return nil
		}
		return batcher.Flush()
	}
	err := rows.Scan(ctx, func(key, value []byte) error {
		if target := int(binary.BigEndian.Uint32(key)); target != current {
			if err := flush(); err != nil {
				return err
			}
			var types []core.Type
			for _, column := range columnsOf(s.targets[target]) {
				types = append(types, column.Type)
			}
			current, batcher = target, core.NewBatcher(types, s.Limits(sink), func(batch core.Batch) error {
				if err := s.Throttle(ctx, sink, batch.Rows); err != nil {
					return err
				}
				return write(ctx, target, batch)
			})
		}
		size := len(value)
		for _, column := range batcher.Columns {
			value = rowcode.Decode(column, value)
		}
		return batcher.EndRow(size)
	})
	if err != nil {
		return err
	}
	return flush()
}
