package pipeline

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/rowlist"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Sync makes the targets of a group of flows hold exactly what the flows give, and writes only the rows that differ.
//
// It works in passes. A pass compares the keys and hashes of both sides, reads again the records whose rows differ, and hands the
// sink one set of changes. If the sink refuses a record, or two records have one key, the record is rejected and loses its rows.
// That can orphan other rows, so another pass follows.
//
// A sync stores no progress. After a crash it begins again, and finds fewer differences.
type Sync struct {
	*Pipeline
	Journal *journal.Journal
	Flows   []*plan.Flow
	// Accounts has each flow's partitions, of which the last stands for the whole sync.
	Accounts map[string]*journal.Account
	Phase    *progress.Phase
	// CheckSources gets what was read, and its error keeps the targets from being changed.
	CheckSources func(ctx context.Context, read map[string]*journal.Account) error
	// Watcher is set in a followed run, where no rejection stops a sync.
	Watcher Watcher
	// IsAsWritten is set for a sync that completes a load, and so must keep to the run's own rows; see sync_own.go.
	// It reports whether a target holds exactly the rows that the load wrote.
	IsAsWritten func(ctx context.Context, flow *plan.Flow, target int) (bool, error)
	// LeavesOthers lets such a sync go on in a keyed target that has other rows too. It then deletes nothing there.
	LeavesOthers bool
	// TakesNewer says what to do if a record has changed between the comparison and its second reading: write its new rows, if all
	// targets have keys. Otherwise that is an error.
	TakesNewer bool

	flows   []*syncedFlow
	targets []*syncedTarget
	giveIDs IDs
	// settledWith is how many refused records were known when the tied flows' orphans and dedupe winners were last decided.
	settledWith int
	// hasApplied means that the sink has been given changes, of which it may have made some.
	hasApplied bool
}

// Watcher sees what a sync reads. Its methods are called from several goroutines.
type Watcher interface {
	// Restart comes before each reading of the sources. Only the last reading counts.
	Restart()
	// Saw gets some records of a flow, with their keys if it is followed by key, and the dead letters among them, by record.
	// Those that the result does not count as rejected were refused by the sink, or have another's key.
	Saw(ctx context.Context, flow *plan.Flow, result *shape.Result, keys []Key, letters map[int32]core.Rejection) error
	// Spares reports whether a row that the flow doesn't give is someone else's, and must stay.
	Spares(ctx context.Context, flow *plan.Flow, target int, id string) (bool, error)
}

// syncedFlow is what a sync knows of one flow.
type syncedFlow struct {
	*plan.Flow
	index       int
	targets     []*syncedTarget
	transformer *shape.Transformer
	screen      record.Screen
	lease       *core.Lease // nil if an earlier process has recorded the flow
	// refused has the records that can be shaped but must be rejected, as an earlier pass found. It maps a name to one cause for each
	// such record, since records of a source with no unique key can share a name.
	refused map[string][]*core.RowError

	mu sync.Mutex
	tally
}

// syncedTarget is one of a sync's targets. Its index is its place among them all.
type syncedTarget struct {
	*core.TargetPlan
	index int
	// flow is the first that writes it.
	flow *syncedFlow
	// key is all of the columns, unless keyed.
	key   record.Columns
	keyed bool

	// allOwn is what [Sync.hasOnlyOwnRows] has found since the last comparison began, or nil.
	allOwn *bool
	// drafting is the target's row list, while the comparison under way fills its [rowlist.Draft].
	drafting *rowlist.List
}

// place is that of a target among the flow's own.
func (f *syncedFlow) place(target *syncedTarget) int { return slices.Index(f.targets, target) }

// Run syncs the targets, and records each flow's partition as done.
func (s *Sync) Run(ctx context.Context) error {
	defer s.close()
	if err := s.open(ctx, s.GivingIDs(s.Journal.Plan)); err != nil {
		return err
	}
	if err := s.Retry(ctx, "syncing "+s.Flows[0].Name, s.attempt); err != nil {
		return ExplainTakeover(s.Journal.Run, err)
	}
	s.forgetOwnRows(ctx)
	return nil
}

// Once syncs the targets of a followed run, with no retries. It needs no Accounts, and records nothing.
// If unequal is given and rows were written, it compares once more, and passes on each target that still differs.
func (s *Sync) Once(ctx context.Context, unequal func(flow *plan.Flow, target string)) error {
	defer s.close()
	err := s.open(ctx, s.GivingIDs(s.Journal.Plan))
	wrote := false
	for done := false; err == nil && !done; {
		done, err = s.pass(ctx, func(changes journal.FlowChanges) error {
			wrote = wrote || anyChange(changes)
			return nil
		})
	}
	if err != nil || !wrote || unequal == nil {
		return err
	}
	d, err := s.compare(ctx)
	if err != nil {
		return err
	}
	defer d.close()
	for _, flow := range s.flows {
		for t, changes := range d.changes[flow.Name] {
			if changes != (journal.Changes{}) {
				unequal(flow.Flow, flow.targets[t].Spec.Name)
			}
		}
	}
	return nil
}

func (s *Sync) compare(ctx context.Context) (*difference, error) {
	rows, err := s.readRows(ctx)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	return s.diff(ctx, rows)
}

// Suspects compares, with no retries, and changes nothing. It visits the records whose rows differ from the targets',
// and the rows, by their flow's target, that no record gives. The flows are followed by key.
func (s *Sync) Suspects(ctx context.Context, record func(*plan.Flow, Key) error, row func(flow *plan.Flow, target int, key Key) error) error {
	defer s.close()
	if err := s.open(ctx, s.TrialIDs(s.Journal.Plan)); err != nil {
		return err
	}
	d, err := s.compare(ctx)
	if err != nil {
		return err
	}
	defer d.close()
	for _, duplicate := range d.duplicates {
		if err := record(duplicate.flow.Flow, duplicate.key); err != nil {
			return err
		}
	}
	err = d.wanted.Scan(ctx, func(key, value []byte) error {
		return record(s.flows[binary.BigEndian.Uint32(key)].Flow, CutKey(value[wantedRowSize:]))
	})
	if err != nil {
		return err
	}
	return d.deletes.Scan(ctx, func(key, value []byte) error {
		target := s.targets[binary.BigEndian.Uint32(key)]
		return row(target.flow.Flow, target.flow.place(target), Key{ID: string(key[4:]), Values: string(value)})
	})
}

func (s *Sync) close() {
	for _, flow := range s.flows {
		flow.transformer.Close()
	}
	s.Unsettle()
}

func (s *Sync) open(ctx context.Context, ids IDs) error {
	s.Pipeline, s.giveIDs = s.Settling(s.rejectedSoFar), ids
	sink := s.Connections.Get(s.Flows[0].Sink).Sink
	for i, planned := range s.Flows {
		transformer, err := s.Open(ctx, s.Journal.Plan, planned, ids)
		if err != nil {
			return err
		}
		flow := &syncedFlow{Flow: planned, index: i, transformer: transformer, screen: record.Screen{Flow: planned, Sink: sink}, refused: map[string][]*core.RowError{}}
		for t := range planned.Targets {
			if i := slices.IndexFunc(s.targets, func(other *syncedTarget) bool {
				return planned.Shared && other.Spec.Name == planned.Targets[t].Spec.Name
			}); i >= 0 {
				flow.targets = append(flow.targets, s.targets[i])
				continue
			}
			target := &syncedTarget{TargetPlan: &planned.Targets[t], index: len(s.targets), flow: flow}
			target.key, target.keyed = record.KeyOf(sink, target.TargetPlan)
			flow.targets, s.targets = append(flow.targets, target), append(s.targets, target)
		}
		s.flows = append(s.flows, flow)
	}
	return nil
}

// attempt is one try under new leases.
func (s *Sync) attempt(ctx context.Context) (err error) {
	defer func() {
		for _, flow := range s.flows {
			if err != nil && flow.lease != nil {
				s.release(ctx, s.Journal, *flow.lease, err, !limits.Transient(err) && ctx.Err() == nil)
			}
		}
	}()
	turn := 0
	for _, flow := range s.flows {
		partitions := s.Accounts[flow.Name].Partitions
		flow.lease, flow.refused, flow.screen.Ambiguous, turn = nil, map[string][]*core.RowError{}, nil, turn+len(partitions)
		lease, err := s.Journal.Store.Acquire(ctx, partitions[len(partitions)-1].PartitionID, s.Owner)
		if _, done := errors.AsType[*core.Committed](err); err != nil && !done {
			return err
		} else if !done {
			flow.lease = &lease
		}
	}
	name := fmt.Sprint(cmp.Or(s.Flows[0].Group, s.Flows[0].Tie, s.Flows[0].Name), "/", turn)
	earlier, err := s.Journal.SavedChanges(ctx, name)
	for done := false; err == nil && !done; {
		done, err = s.pass(ctx, func(changes journal.FlowChanges) error {
			// An attempt that was stopped has made some of its changes, which this one no longer finds.
			changes = atLeast(changes, earlier)
			if !s.Connections.Get(s.Flows[0].Sink).Atomic() {
				earlier = changes
			}
			return s.Journal.SaveChanges(ctx, name, changes)
		})
	}
	for i := 0; i < len(s.flows) && err == nil; i++ {
		if flow := s.flows[i]; flow.lease != nil {
			err = s.Journal.RecordDone(ctx, *flow.lease, flow.summary)
		}
	}
	return err
}

// atLeast raises each count of changes to that in earlier.
func atLeast(changes, earlier journal.FlowChanges) journal.FlowChanges {
	for flow, targets := range earlier {
		for t, was := range targets {
			now := &changes[flow][t]
			now.Inserted, now.Updated, now.Deleted = max(now.Inserted, was.Inserted), max(now.Updated, was.Updated), max(now.Deleted, was.Deleted)
		}
	}
	return changes
}

// pass compares both sides, and then either changes the targets (done is true) or finds more records to reject. announce gets the
// changes before they are made.
func (s *Sync) pass(ctx context.Context, announce func(journal.FlowChanges) error) (done bool, err error) {
	if err := s.resettle(ctx); err != nil {
		return false, err
	}
	rows, err := s.readRows(ctx)
	if err != nil {
		return false, err
	}
	defer rows.Close()
	if more, err := s.findAmbiguousReferences(ctx); more || err != nil {
		return false, err
	}
	d, err := s.diff(ctx, rows)
	if err != nil {
		return false, err
	}
	defer d.close()
	if len(d.duplicates) > 0 {
		s.refuse(d.duplicates)
		return false, nil
	}
	puts, err := s.fetch(ctx, d)
	if err != nil {
		return false, err
	}
	defer puts.Close()
	if s.CheckSources != nil {
		if err := s.CheckSources(ctx, s.read()); err != nil {
			return false, err
		}
	}
	guards, err := s.guardOthersRows(ctx, d.changes)
	defer guards.close()
	if err == nil {
		err = announce(d.changes)
	}
	if err != nil {
		return false, err
	}
	err = s.apply(ctx, puts, d, guards)
	if refused, ok := errors.AsType[core.RefusedRows](err); ok {
		return false, s.refuseRows(ctx, rows, refused)
	}
	return err == nil, err
}

// read gives the accounts that the flows will have.
func (s *Sync) read() map[string]*journal.Account {
	accounts := map[string]*journal.Account{}
	for _, flow := range s.flows {
		accounts[flow.Name] = &journal.Account{WriteSummary: flow.summary}
	}
	return accounts
}

// findAmbiguousReferences looks for keys that two records had. A row that refers to such a key may belong to the rejected record, so
// the next pass rejects it too. It reports whether it found new keys.
func (s *Sync) findAmbiguousReferences(ctx context.Context) (more bool, _ error) {
	if s.Watcher != nil {
		return false, nil // following can't tell when such a clash ends, so it could never take these rejections back
	}
	read := s.read()
	count := func(all []record.AmbiguousReference) (values int) {
		for _, m := range all {
			values += len(m.Values)
		}
		return values
	}
	for _, flow := range s.flows {
		found, err := record.FindAmbiguousReferences(ctx, s.Journal, flow.Flow, flow.screen.Sink, func(parent *plan.Flow) (*journal.Account, error) {
			if account := read[parent.Name]; account != nil {
				return account, nil
			}
			return s.Journal.Account(ctx, parent)
		})
		if err != nil {
			return false, err
		}
		if count(found) > count(flow.screen.Ambiguous) {
			flow.screen.Ambiguous, more = found, true
		}
	}
	return more, nil
}

// refusedRecord is a record to reject in the next pass.
type refusedRecord struct {
	flow   *syncedFlow
	target *syncedTarget
	name   string
	cause  *core.RowError
	key    Key
}

// refusedRecords are keyed by the record's ordinal, so that one with several bad rows counts once.
type refusedRecords map[uint64]refusedRecord

func (s *Sync) refuse(found refusedRecords) {
	for _, r := range found {
		r.cause.Target = r.target.Spec.Name
		r.flow.refused[r.name] = append(r.flow.refused[r.name], r.cause)
	}
}

// refuseRows finds the records that gave the rows which the sink refused.
func (s *Sync) refuseRows(ctx context.Context, sieve *spill.Sieve, refused core.RefusedRows) error {
	keys, wanted := make([][]byte, len(refused)), map[string]bool{}
	for i, row := range refused {
		target := s.targets[row.Target]
		var hash uint64
		if !target.keyed {
			hash = digest.Rows(target.Columns, row.Key)[0]
		}
		keys[i] = target.sortKey(nil, target.key.Alone(), row.Key, 0, hash)
		wanted[string(keys[i])] = true
	}
	rows, err := sieve.Pick(ctx, wanted)
	if err != nil {
		return err
	}
	defer rows.Close()
	found := refusedRecords{}
	for i, row := range refused {
		target, taken := s.targets[row.Target], false
		err := rows.Find(keys[i], func(value []byte) error {
			if entry := readEntry(value); entry.side == inSource && !taken && found[entry.ordinal()].cause == nil {
				found[entry.ordinal()], taken = refusedRecord{flow: s.flows[entry.flow()], target: target, name: string(entry.name()), cause: row.Cause}, true
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(found) == 0 {
		return core.Classify(core.Permanent, fmt.Errorf("`%s` refused a row that no record gives: %w", s.targets[refused[0].Target].Spec.Name, refused[0].Cause))
	}
	s.refuse(found)
	return nil
}

func (s *Sync) sorter() *spill.Sorter { return spill.NewSorter(s.Scratch, s.sortMemory()) }

// sortMemory is for each of the four sorts that a pass has at once.
func (s *Sync) sortMemory() int64 {
	groups := min(s.Connections.Workers, len(s.Journal.Plan.Flows)-len(s.Flows)+1)
	return s.SortMemory(4 * groups)
}
