package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// sideBySideBytes is the table size from which each index is built in a transaction of its own, in parallel with the others.
const sideBySideBytes = 2 << 20

// Finish implements [registry.Sink].
func (s *Sink) Finish(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	if err := s.clearVanished(ctx, load, tables); err != nil {
		return err
	}
	// A partitioned table takes locks for each of its partitions, and the server has room for only so many.
	for _, t := range only(tables, func(t table) bool { return t.Partitioned }) {
		if err := s.finish(ctx, load, []table{t}); err != nil {
			return err
		}
	}
	plain := only(tables, func(t table) bool { return !t.Partitioned })
	return inChunks(plain, func(chunk []table) error { return s.finish(ctx, load, chunk) })
}

func (s *Sink) finish(ctx context.Context, load registry.Load, tables []table) error {
	w, err := s.open(ctx, s.exclusive(load.Holder, tables), owntables.Parts)
	if err != nil {
		return err
	}
	if large := w.largeBuilds(tables); len(large) > 1 && load.Connections > 1 {
		w.Rollback(ctx)
		if err := s.finishSideBySide(ctx, load, large); err != nil {
			return err
		}
		small := only(tables, func(t table) bool { return !slices.ContainsFunc(large, func(b build) bool { return b.table == t }) })
		return inChunks(small, func(chunk []table) error { return s.finish(ctx, alone(load), chunk) })
	}
	var statements, locks, positions []string
	for _, t := range tables {
		statements = append(statements, w.missing(t, func(step target.Step) bool { return !step.Armed || !t.plan.Spec.Followed })...)
		holder := s.destination(w, t)
		if holder == t.Relation && (t.plan.Spec.Mode != registry.ModeSync || !t.plan.HadRows) {
			statements = append(statements, "ANALYZE "+t.Name.SQL())
		}
		for _, position := range t.Sequences {
			locks = append(locks, lockSequenceSQL(position))
			positions = append(positions, advanceSQL(position, reachedSQL(position, holder)))
		}
	}
	slices.Sort(locks) // flows that share sequences take them in one order
	return explain("finishing", tables, w.commit(ctx, slices.Concat(statements, locks, positions)...))
}

// explain adds to an error what was being done, and the server's detail, which names the key at fault.
func explain(doing string, tables []table, err error) error {
	if _, refused := errors.AsType[registry.Refusal](err); refused || err == nil {
		return err
	}
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = t.plan.Spec.Name
	}
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		err = serverError{describe(server), err}
	}
	return fmt.Errorf("%s %s: %w", doing, target.Listed(names[:min(len(names), 5)]), err)
}

func (w *work) lacksIndex(step target.Step) bool {
	return step.Build != "" && !slices.Contains(w.status[step.Table].Indexes, step.Name)
}

func (w *work) missingSteps(t table) []string {
	return w.missing(t, func(target.Step) bool { return true })
}

// missing returns the statements of the steps that pick chooses, for the indexes and constraints that the catalog doesn't have
// yet.
func (w *work) missing(t table, pick func(target.Step) bool) (statements []string) {
	for _, step := range t.Steps {
		if !pick(step) || w.status[step.Table].OID == 0 { // a partition may have been dropped
			continue
		}
		if w.lacksIndex(step) {
			statements = append(statements, step.Build)
		}
		if _, attached := w.status[step.Table].Constraints[step.Name]; step.Attach != "" && !attached {
			statements = append(statements, step.Attach)
		}
	}
	return statements
}

// build is an index to make.
type build struct {
	table table
	step  target.Step
}

func (w *work) largeBuilds(tables []table) (builds []build) {
	for _, t := range tables {
		for _, step := range t.Steps {
			if w.lacksIndex(step) && w.status[step.Table].Bytes >= sideBySideBytes {
				builds = append(builds, build{t, step})
			}
		}
	}
	return builds
}

// finishSideBySide makes the builds, and finishes each table as soon as its own are made.
func (s *Sink) finishSideBySide(ctx context.Context, load registry.Load, builds []build) error {
	left := map[table]*atomic.Int64{}
	for _, b := range builds {
		left[b.table] = cmp.Or(left[b.table], new(atomic.Int64))
		left[b.table].Add(1)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(load.Connections)
	for _, b := range builds {
		group.Go(func() error {
			if err := s.build(ctx, load, b); err != nil || left[b.table].Add(-1) > 0 {
				return err
			}
			return s.finish(ctx, alone(load), []table{b.table})
		})
	}
	return group.Wait()
}

func alone(load registry.Load) registry.Load {
	load.Connections = 1
	return load
}

func (s *Sink) build(ctx context.Context, load registry.Load, b build) error {
	tables := []table{b.table}
	w, err := s.open(ctx, s.shared(load.Holder, tables, load.Run, "index", b.step.Table.SQL(), b.step.Name), owntables.Parts)
	if err != nil {
		return err
	}
	if !w.lacksIndex(b.step) {
		return w.commit(ctx)
	}
	return explain("indexing", tables, w.commit(ctx, b.step.Build))
}
