package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// FinishKeys implements [registry.Receiver].
func (s *Sink) FinishKeys(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(load.Connections, 1))
	for _, t := range tables {
		for _, step := range t.Steps {
			if step.Name == t.KeyIndex {
				group.Go(func() error { return s.finishKey(ctx, load, t, step) })
			}
		}
	}
	return group.Wait()
}

// finishKey builds the index of a key. That index is postponed only if the source keeps the key unique, so a duplicate is one
// record that was read twice; see [catalog.RemoveRepeatsSQL].
func (s *Sink) finishKey(ctx context.Context, load registry.Load, t table, step target.Step) error {
	one := []table{t}
	w, err := s.open(ctx, s.exclusive(load.Holder, one), owntables.Parts)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	if !w.lacksIndex(step) {
		return nil
	}
	if err = w.try(ctx, step.Build); session.HasCode(err, uniqueViolation) && t.plan.Spec.KeyUnique && !t.plan.HadRows {
		err = w.exec(ctx, catalog.RemoveRepeatsSQL(t.Rows(), t.plan.Key), step.Build)
	}
	if err == nil {
		err = w.commit(ctx)
	}
	return explain("indexing", one, session.Classify(err))
}

// Arm implements [registry.Receiver].
func (s *Sink) Arm(ctx context.Context, load registry.Load, sources map[string]registry.Entity) error {
	return s.alterAll(ctx, load, "arming", func(w *work, tables []table) (statements []string, _ error) {
		var locks, moves []string
		for _, t := range tables {
			for _, key := range t.ForeignKeys {
				if _, present := w.status[key.Table.Name].Constraints[key.Name]; key.Pending && !present && w.mayBeNotValid(key) {
					statements = append(statements, key.Add(true))
				}
			}
			statements = append(statements, w.missing(t, isArmed)...)
			positions, err := positionsNow(t, sources[t.plan.Spec.Name])
			if err != nil {
				return nil, err
			}
			for _, position := range positions {
				locks, moves = append(locks, lockSequenceSQL(position)), append(moves, advanceSQL(position, reachedSQL(position, t.Relation)))
			}
		}
		slices.Sort(locks)
		return slices.Concat(statements, switchAll(tables, true), locks, moves), nil
	})
}

// positionsNow returns where a table's sequences go, given its source as it is now.
func positionsNow(t table, source registry.Entity) ([]target.Position, error) {
	positions := slices.Clone(t.Sequences)
	if t.plan.Spec.Carried || !slices.ContainsFunc(positions, func(position target.Position) bool { return position.Follows }) {
		return positions, nil
	}
	var now catalog.Relation
	if source.System == wire.System {
		if err := json.Unmarshal(source.Detail, &now); err != nil {
			return nil, fmt.Errorf("reading the description of `%s`: %w", source.Name, err)
		}
	}
	sequences := slices.Concat(now.Sequences, now.LooseSequences)
	for i, position := range positions {
		at := slices.IndexFunc(sequences, func(s catalog.Sequence) bool { return s.Name.String() == position.Origin && s.Last != nil })
		switch {
		case !position.Follows:
		case at < 0:
			return nil, registry.Refusal{t.problem("grant SELECT on that sequence, in the source; if it is gone, `resume --accept-changes` plans again",
				"the position of the source's sequence `%s` can no longer be read", position.Origin)}
		default:
			positions[i].Source = sequences[at].Reached()
		}
	}
	return positions, nil
}

// Disarm implements [registry.Receiver].
func (s *Sink) Disarm(ctx context.Context, load registry.Load) error {
	return s.alterAll(ctx, load, "disarming", func(w *work, tables []table) (statements []string, _ error) {
		for _, t := range tables {
			for _, key := range t.ForeignKeys {
				if _, present := w.status[key.Table.Name].Constraints[key.Name]; key.Pending && present {
					statements = append(statements, target.DropConstraint(key.Table.Name, key.Name))
				}
			}
			for _, step := range t.Steps {
				if _, present := w.status[step.Table].Constraints[step.Name]; step.Armed && present {
					statements = append(statements, target.DropConstraint(step.Table, step.Name))
				}
			}
		}
		return append(statements, switchAll(tables, false)...), nil
	})
}

// alterAll commits the statements for a chunk of tables at a time, each chunk's in one round trip.
func (s *Sink) alterAll(ctx context.Context, load registry.Load, doing string, statementsOf func(*work, []table) ([]string, error)) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	return inChunks(only(tables, func(t table) bool { return t.putsBack() || len(t.Sequences) > 0 }), func(chunk []table) error {
		request := s.exclusive(load.Holder, chunk)
		request.Mode.Urgent = true
		w, err := s.open(ctx, request, owntables.Parts)
		if err != nil {
			return err
		}
		defer w.Rollback(ctx)
		statements, err := statementsOf(w, chunk)
		if err == nil {
			err = w.commit(ctx, statements...)
		}
		return explain(doing, chunk, err)
	})
}

func isArmed(step target.Step) bool { return step.Armed }

// putsBack reports whether the table has something that is added or enabled after the load.
func (t table) putsBack() bool {
	return len(t.Switches) > 0 || slices.ContainsFunc(t.Steps, isArmed) || slices.ContainsFunc(t.ForeignKeys, func(key target.ForeignKey) bool { return key.Pending })
}

func switchAll(tables []table, on bool) (statements []string) {
	for _, t := range tables {
		for _, s := range t.Switches {
			statements = append(statements, s.Turn(on))
		}
	}
	return statements
}
