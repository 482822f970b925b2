package pipeline

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// A sync may complete a load whose mode is insert, append or upsert: to repair tied flows, or to add the records that
// moved while the source was read. The user has not asked for a sync there, so it must leave an application's rows alone.
//
//  1. Before it replaces or deletes a row, it proves that the target holds exactly what the load wrote, and stores
//     the hashes of those rows as an [OwnRows] list. An upsert by id_for has such a list already.
//  2. The sink shows each row to a guard just before it changes it, and the guard allows only those in the list.
//     That protects what the application writes after the proof.
//
// A sink with no guards gets only the proof.

// keepsToOwnRows reports whether those rules hold for a target.
func (s *Sync) keepsToOwnRows(t *syncedTarget) bool {
	mode := t.flow.AskedMode()
	return s.IsAsWritten != nil && mode != core.ModeSync && mode != core.ModeReplace
}

// mayOverwrite reports whether the user has asked to replace whatever row has a record's key.
func (s *Sync) mayOverwrite(t *syncedTarget) bool {
	return t.flow.Mode == core.ModeUpsert && (t.flow.IDKeyOf(t.flow.place(t)) == nil || s.Journal.Header.ReuseIDs)
}

// ownRows returns the list that a target's guard goes by, or nil if it can have no guard.
// fromLoad means that the load has listed every row that is ferry's.
func (s *Sync) ownRows(t *syncedTarget) (list *OwnRows, fromLoad bool) {
	flow, place := t.flow.Flow, t.flow.place(t)
	if s.GuardsOwnRows(s.Journal, flow, place) {
		return OwnRowsOf(s.Journal, flow, place), true
	}
	if _, stores := s.Journal.Store.(core.BookStore); !stores || !s.Connections.Get(flow.Sink).Sink.Caps().Guards {
		return nil, false
	}
	return rowList(s.Journal, "synced rows", flow, place), false
}

// hasOnlyOwnRows reports whether every row of a target is provably the run's. If so, its list has them all.
func (s *Sync) hasOnlyOwnRows(ctx context.Context, t *syncedTarget) (bool, error) {
	if t.allOwn == nil {
		proven, err := s.proveOwnRows(ctx, t)
		if err != nil {
			return false, err
		}
		t.allOwn = &proven
	}
	return *t.allOwn, nil
}

func (s *Sync) proveOwnRows(ctx context.Context, t *syncedTarget) (bool, error) {
	list, fromLoad := s.ownRows(t)
	switch {
	case t.HadRows:
		return false, nil
	case list == nil:
		return s.IsAsWritten(ctx, t.flow.Flow, t.flow.place(t))
	}
	defer list.Close()
	if err := s.LoadOwnRows(ctx, list, s.sortMemory()); err != nil {
		return false, err
	}
	// The hashes are taken before the proof, so a row that the application writes in between fails one or the other.
	unlisted, allListed := s.sorter(), true
	defer unlisted.Close()
	err := s.Ask(ctx, t.flow.Sink, "listing the rows of "+t.Spec.Name, func(ctx context.Context) error {
		return s.Connections.Get(t.flow.Sink).Sink.(core.RowScanner).ScanRows(ctx, core.RowScan{Target: *t.TargetPlan}, func(_ int64, content []byte) error {
			hash := HashRow(content)
			if listed, err := list.Has(hash); listed || err != nil {
				return err
			}
			allListed = false
			return unlisted.Add(hash[:], nil)
		})
	})
	if err != nil || allListed || fromLoad {
		return allListed, err
	}
	if proven, err := s.IsAsWritten(ctx, t.flow.Flow, t.flow.place(t)); err != nil || !proven {
		return false, err
	}
	hashes, err := unlisted.Sort(ctx)
	if err != nil {
		return false, err
	}
	defer hashes.Close()
	return true, list.Adopt(ctx, hashes)
}

// sparesExtraRows reports whether the rows of a target that no record gives must stay.
func (s *Sync) sparesExtraRows(ctx context.Context, t *syncedTarget) (bool, error) {
	if t.flow.HoldsOthers() {
		return true, nil
	}
	if !s.keepsToOwnRows(t) {
		return false, nil
	}
	switch own, err := s.hasOnlyOwnRows(ctx, t); {
	case own || err != nil:
		return false, err
	case s.LeavesOthers && t.keyed: // with no key, such a row could be an old copy of a record that is about to be added
		return true, nil
	default:
		return false, s.notOwnRows(t, unprovenRows)
	}
}

// guardOthersRows refuses changes that could overwrite an application's rows, and returns the guards to make them under.
// The caller closes the guards, also after an error.
func (s *Sync) guardOthersRows(ctx context.Context, changes journal.FlowChanges) (guards rowGuards, err error) {
	guards = make(rowGuards, len(s.targets))
	if !anyChange(changes) {
		return guards, nil
	}
	sums := make([]journal.Changes, len(s.targets))
	for _, flow := range s.flows {
		for place, c := range changes[flow.Name] {
			sum := &sums[flow.targets[place].index]
			sum.Updated, sum.Deleted = sum.Updated+c.Updated, sum.Deleted+c.Deleted
		}
	}
	for i := 0; i < len(guards) && err == nil; i++ {
		if s.keepsToOwnRows(s.targets[i]) {
			guards[i], err = s.guardTarget(ctx, s.targets[i], sums[i])
		}
	}
	return guards, err
}

func (s *Sync) guardTarget(ctx context.Context, t *syncedTarget, changes journal.Changes) (*rowGuard, error) {
	list, fromLoad := s.ownRows(t)
	// Only a sync that has just inserts can do without the proof. But under TakesNewer a record's unchanged rows are put
	// again with its new ones, and a sink with no transactions must be proven before its first write spoils the digest.
	wantsProof := changes.Updated > 0 || s.TakesNewer && len(t.flow.targets) > 1 || !s.Connections.Get(t.flow.Sink).Atomic()
	if wantsProof && !fromLoad {
		own, err := s.hasOnlyOwnRows(ctx, t)
		if err != nil {
			return nil, err
		}
		if !own && changes.Updated > 0 && !s.mayOverwrite(t) {
			return nil, s.notOwnRows(t, unprovenRows)
		}
	}
	if list == nil {
		return nil, nil
	}
	guard := &rowGuard{own: list, section: syncedRows, allowsAll: s.mayOverwrite(t) && changes.Deleted == 0}
	return guard, s.LoadOwnRows(ctx, list, s.sortMemory()/int64(len(s.targets)))
}

const unprovenRows = "does not hold just what the run wrote, so ferry can't tell which of its rows are the run's, to bring them up to date"

// notOwnRows is the error of a sync that stops short of rows which may be an application's.
func (s *Sync) notOwnRows(t *syncedTarget, state string) error {
	code := diag.EndpointChanged
	if s.hasApplied && !s.Connections.Get(t.flow.Sink).Atomic() { // some changes may be made, so the run has failed
		code = diag.StepFailed
	}
	return diag.List{diag.New(code, plan.Place(t.flow.Flow, t.Spec.Name, ""), "`%s` %s", t.Spec.Name, state).
		WithHelp("a new run with `--mode sync` makes it what the flows give, and loses what others have written there")}
}

// forgetOwnRows removes the lists that only this sync needed. One that stays does no harm.
func (s *Sync) forgetOwnRows(ctx context.Context) {
	for _, t := range s.targets {
		if !s.keepsToOwnRows(t) {
			continue
		}
		if list, fromLoad := s.ownRows(t); list != nil && !fromLoad {
			_ = list.Forget(ctx)
		}
	}
}
