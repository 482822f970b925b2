package sink

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

const foreignKeyViolation = "23503"

// Complete implements [registry.Completer]. Adding a foreign key locks both of its tables, so
// one connection adds them all, NOT VALID. Validating takes the time, and runs side by side.
func (s *Sink) Complete(ctx context.Context, load registry.Load) ([]registry.Problem, error) {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		if err := s.followSequences(ctx, load, t); err != nil {
			return nil, err
		}
	}
	problems, err := s.complete(ctx, load, tables, false)
	if err != nil {
		return nil, err
	}
	shortfalls, err := s.shortfalls(ctx, load.Run, tables)
	return append(problems, shortfalls...), err
}

// shortfalls names the tables that stored fewer rows than they were sent.
func (s *Sink) shortfalls(ctx context.Context, run string, tables []table) (problems []registry.Problem, err error) {
	results, err := s.query(ctx, s.readingMode(), s.own.Shortfalls(run))
	if err != nil {
		return nil, err
	}
	for _, row := range results[0].Rows {
		for _, t := range only(tables, func(t table) bool { return t.Name.SQL() == string(row[0]) }) {
			problems = append(problems, t.problem("set `triggers: skip` on the connection or mend the trigger, and load the rows again",
				"a trigger or rule of `%s` discarded %s of the rows that were sent to it", t.plan.Spec.Name, row[1]))
		}
	}
	return problems, nil
}

// complete adds and validates the foreign keys. anyShape is as in [request].
func (s *Sink) complete(ctx context.Context, load registry.Load, tables []table, anyShape bool) (problems []registry.Problem, err error) {
	err = inChunks(only(tables, func(t table) bool { return t.putsBack() || !t.plan.Spec.Followed }), func(chunk []table) error {
		request := s.exclusive(load.Holder, chunk)
		request.anyShape = anyShape
		found, err := s.addForeignKeys(ctx, request)
		problems = append(problems, found...)
		return err
	})
	if err != nil {
		return nil, err
	}
	tables = only(tables, needsValidation)
	found := make([][]registry.Problem, len(tables))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(load.Connections, 1))
	for i, t := range tables {
		group.Go(func() (err error) {
			request := s.shared(load.Holder, []table{t}, load.Run, "validate", t.Name.SQL())
			request.anyShape = anyShape
			found[i], err = s.validate(ctx, request)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return append(problems, slices.Concat(found...)...), nil
}

func needsValidation(t table) bool {
	return len(t.Unchecked) > 0 || slices.ContainsFunc(t.Steps, isArmed) || slices.ContainsFunc(t.ForeignKeys, func(k target.ForeignKey) bool { return k.Pending || k.SkippedInLoad })
}

func (s *Sink) addForeignKeys(ctx context.Context, r request) (problems []registry.Problem, err error) {
	w, err := s.open(ctx, r, owntables.Parts)
	if err != nil {
		return nil, err
	}
	defer w.Rollback(ctx)
	for _, t := range r.tables {
		for _, key := range t.ForeignKeys {
			if _, present := w.status[key.Table.Name].Constraints[key.Name]; present || !key.Pending {
				continue
			}
			found, err := w.addForeignKey(ctx, t, key)
			if err != nil {
				return nil, explain("adding a foreign key to", []table{t}, session.Classify(err))
			}
			problems = append(problems, found...)
		}
	}
	return problems, w.commit(ctx, switchAll(r.tables, true)...)
}

// mayBeNotValid is false for a partitioned table's key, before version 18.
func (w *work) mayBeNotValid(key target.ForeignKey) bool {
	return !key.Table.Partitioned || session.Version(w.PgConn()) >= 18
}

func (w *work) addForeignKey(ctx context.Context, t table, key target.ForeignKey) ([]registry.Problem, error) {
	sql := key.Add(w.mayBeNotValid(key))
	switch err := w.try(ctx, sql); {
	case session.HasCode(err, foreignKeyViolation):
		return findOrphans(ctx, w.Tx, t, key, "can't be restored")
	case session.HasCode(err, "42830", "42P01", "42703", "42804"): // what it refers to is gone, changed or has no key
		return []registry.Problem{t.problem("mend that and resume, which runs: "+sql, "the foreign key `%s` of `%s` can't be added: %s", key.Name, t.plan.Spec.Name, err)}, nil
	default:
		return nil, err
	}
}

func (s *Sink) validate(ctx context.Context, r request) (problems []registry.Problem, err error) {
	t := r.tables[0]
	w, err := s.open(ctx, r, owntables.Parts)
	if err != nil {
		return nil, err
	}
	defer w.Rollback(ctx)
	problems, err = findUnchecked(ctx, w.Tx, t, w.status)
	for _, step := range t.Steps {
		if valid, present := w.status[step.Table].Constraints[step.Name]; err == nil && present && !valid && step.Validate != "" {
			err = w.exec(ctx, step.Validate)
		}
	}
	for _, key := range t.ForeignKeys {
		valid, present := w.status[key.Table.Name].Constraints[key.Name]
		if err != nil || !present || valid || !key.Pending || key.NotValid {
			continue
		}
		err = w.try(ctx, "ALTER TABLE "+key.Table.Name.SQL()+" VALIDATE CONSTRAINT "+session.Quote(key.Name))
		if session.HasCode(err, foreignKeyViolation) {
			var orphans []registry.Problem
			orphans, err = findOrphans(ctx, w.Tx, t, key, "is left NOT VALID")
			problems = append(problems, orphans...)
		}
	}
	if err != nil {
		return nil, explain("validating the foreign keys of", r.tables, session.Classify(err))
	}
	return problems, w.commit(ctx)
}

// findUnchecked checks the unique keys and foreign keys that the server did not enforce while triggers were skipped. The catalog
// still shows them as valid.
func findUnchecked(ctx context.Context, tx *session.Tx, t table, status map[catalog.Name]*owntables.Status) (problems []registry.Problem, err error) {
	for _, columns := range t.Unchecked {
		found, err := findDuplicates(ctx, tx, t, columns)
		if err != nil {
			return nil, err
		}
		problems = append(problems, found...)
	}
	for _, key := range t.ForeignKeys {
		if key.SkippedInLoad && status[key.Table.Name].Constraints[key.Name] {
			found, err := findOrphans(ctx, tx, t, key, "was not enforced while triggers were skipped")
			if err != nil {
				return nil, err
			}
			problems = append(problems, found...)
		}
	}
	return problems, nil
}

func findOrphans(ctx context.Context, tx *session.Tx, t table, key target.ForeignKey, fate string) ([]registry.Problem, error) {
	rows, examples, err := sample(ctx, tx, key.Columns, orphansOf(key, key.Table.Rows()), "")
	if rows == 0 {
		return nil, err
	}
	problem := t.problem("add the missing rows or mend the orphans, then resume",
		"the foreign key `%s` %s: in `%s`, %s no row of `%s`, with %s being %s",
		key.Name, fate, t.plan.Spec.Name, counted(rows, "row matches", "rows match"), key.To.Name, target.Listed(key.Columns), examples)
	problem.Column = single(key.Columns)
	return []registry.Problem{problem}, nil
}

func counted(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
