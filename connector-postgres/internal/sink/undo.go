package sink

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

const dependentHelp = "remove what depends on it first"

// PlanUndo implements [registry.Undoer].
func (s *Sink) PlanUndo(ctx context.Context, load registry.Load) (lines []string, err error) {
	tables, err := s.undoable(ctx, load)
	for _, t := range tables {
		if !t.plan.Exists {
			lines = append(lines, fmt.Sprintf("drop the table `%s`", t.Name))
			continue
		}
		lines = append(lines, fmt.Sprintf("empty the table `%s`", t.Name))
		for _, step := range t.Steps {
			lines = append(lines, fmt.Sprintf("make sure that `%s` has its index `%s`", step.Table, step.Name))
		}
		for _, key := range t.ForeignKeys {
			if key.Pending {
				lines = append(lines, fmt.Sprintf("make sure that `%s` has its foreign key `%s`", key.Table.Name, key.Name))
			}
		}
	}
	for _, drop := range sharedDrops(tables) {
		lines = append(lines, drop+", unless something else uses it")
	}
	return lines, err
}

func sharedDrops(tables []table) (drops []string) {
	for _, t := range tables {
		for _, object := range t.Shared {
			drops = append(drops, object.Drop)
		}
	}
	slices.Reverse(drops)
	return drops
}

// undoable returns the targets that the run has prepared and not yet taken back, or a refusal.
func (s *Sink) undoable(ctx context.Context, load registry.Load) ([]table, error) {
	all, err := s.tablesOf(load.Targets)
	if err != nil {
		return nil, err
	}
	sortAsPlanned(all)
	var tables []table
	var refusal registry.Refusal
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		exist, err := s.books.Exist(ctx, tx)
		if err != nil {
			return err
		}
		var detail books.Detail
		if exist {
			detail = books.Entries
		}
		status, err := s.statusOf(ctx, tx, namesOf(all), detail)
		if err != nil {
			return err
		}
		w := &work{Tx: tx, run: load.Run, status: status}
		tables = only(all, func(t table) bool { return w.entry(t) != nil })
		if refusal = w.notUndoable(all); len(refusal) == 0 && len(tables) > 0 {
			refusal, err = w.dependents(ctx, tables)
		}
		if len(refusal) == 0 && err == nil {
			refusal, err = w.filledSince(ctx, only(tables, func(t table) bool { return t.plan.Exists }))
		}
		return err
	})
	if err == nil && len(refusal) > 0 {
		return nil, refusal
	}
	return tables, err
}

func (w *work) notUndoable(tables []table) (refusal registry.Refusal) {
	const help = "clear the table yourself, if nothing in it is needed"
	for _, t := range tables {
		status, name := w.status[t.Name], t.plan.Spec.Name
		switch entry, latest := w.entry(t), status.Latest(); {
		case t.plan.HadRows:
			refusal = append(refusal, t.problem("", "`%s` had rows before the run", name))
		case status.OID == 0 && !t.plan.Exists: // dropped already
		case entry == nil && status.OID == t.OID && (latest.Run == "" || latest.Run == t.PriorRun): // untouched, or undone
		case latest.Run != w.run && latest.Run != "":
			refusal = append(refusal, t.problem(help, "run %s has written to `%s` since", latest.Run, name))
		default:
			refusal = append(refusal, w.lost(t)...)
		}
	}
	return refusal
}

// dependents finds what would break, or lose rows, with the tables.
func (w *work) dependents(ctx context.Context, tables []table) (refusal registry.Refusal, err error) {
	results, err := books.Exec(ctx, w.Tx, referrersSQL(tables))
	if err != nil {
		return nil, err
	}
	for _, r := range readReferrers(tables, results[0].Rows) {
		if r.to.plan.Exists {
			used, err := books.Exec(ctx, w.Tx, r.query)
			if err != nil {
				return nil, err
			}
			if len(used[0].Rows) == 0 {
				continue
			}
		}
		refusal = append(refusal, r.to.problem(dependentHelp, "`%s` refers to `%s`", r.from, r.to.plan.Spec.Name))
	}
	created := only(tables, func(t table) bool { return !t.plan.Exists })
	relations, err := catalog.Describe(ctx, w.Conn, namesOf(created))
	for i, relation := range relations {
		if relation == nil {
			continue
		}
		for _, column := range relation.Columns {
			if !slices.Contains(columnNames(created[i].Columns), column.Name) {
				refusal = append(refusal, created[i].problem("drop the column, if nothing in it is needed",
					"`%s` has gained the column `%s` since the run", created[i].plan.Spec.Name, column.Name))
			}
		}
		dependents := relation.Views
		for _, child := range relation.Descendants {
			dependents = append(dependents, child.Name)
		}
		for _, dependent := range dependents {
			refusal = append(refusal, created[i].problem(dependentHelp, "`%s` depends on `%s`", dependent, created[i].plan.Spec.Name))
		}
	}
	return refusal, err
}

// constantDefault matches a default that is a literal, or none.
var constantDefault = regexp.MustCompile(`^(|true|false|[\d.]+|'([^']|'')*'::[^(|]+)$`)

// filledSince finds values in the columns that the run did not write, which the engine can't compare.
func (w *work) filledSince(ctx context.Context, tables []table) (refusal registry.Refusal, err error) {
	relations, err := catalog.Describe(ctx, w.Conn, namesOf(tables))
	if err != nil {
		return nil, err
	}
	var queries []string
	var problems []registry.Problem
	for i, t := range tables {
		for _, column := range relations[i].Columns {
			if slices.Contains(columnNames(t.Columns), column.Name) || column.Identity+column.Generated != "" || !constantDefault.MatchString(column.Default) {
				continue
			}
			// The CASE gives the default the column's type, and jsonb compares types that have no `=`.
			queries = append(queries, fmt.Sprintf("SELECT FROM %s WHERE to_jsonb(%[2]s) IS DISTINCT FROM to_jsonb(CASE WHEN false THEN %[2]s ELSE %[3]s END) LIMIT 1",
				t.Rows(), session.Quote(column.Name), cmp.Or(column.Default, "NULL")))
			problems = append(problems, t.problem("clear the table yourself, if nothing in it is needed",
				"the column `%s` of `%s` holds values that the run did not write", column.Name, t.plan.Spec.Name))
		}
	}
	results, err := books.Exec(ctx, w.Tx, queries...)
	for i := 0; i < len(queries) && err == nil; i++ {
		if len(results[i].Rows) > 0 {
			refusal = append(refusal, problems[i])
		}
	}
	return refusal, err
}

// Undo implements [registry.Undoer]. The entries go last, so that it can go on after a crash.
func (s *Sink) Undo(ctx context.Context, load registry.Load) error {
	tables, err := s.undoable(ctx, load)
	if err != nil || len(tables) == 0 {
		return err
	}
	u := undoing{s, load}
	created, kept := only(tables, func(t table) bool { return !t.plan.Exists }), only(tables, func(t table) bool { return t.plan.Exists })
	err = u.drop(ctx, created)
	if err == nil {
		err = u.empty(ctx, kept)
	}
	if err == nil {
		err = u.restore(ctx, kept)
	}
	if err == nil {
		err = u.forget(ctx, tables)
	}
	return asRefusal(err, "the run can't be undone", dependentHelp)
}

type undoing struct {
	*Sink
	load registry.Load
}

// step runs a transaction on tables that are still the run's to undo.
func (u undoing) step(ctx context.Context, tables []table, do func(*work) error) error {
	request := u.request(u.load.Run, tables)
	request.Mode = u.writingMode(tables)
	w, err := u.open(ctx, request, tables, books.Parts)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	if refusal := w.notUndoable(tables); len(refusal) > 0 {
		return refusal
	}
	return session.Classify(do(w))
}

// each runs the statements of each table, a chunk of tables to a transaction.
func (u undoing) each(ctx context.Context, tables []table, statementsOf func(*work, table) []string) error {
	return inChunks(tables, func(chunk []table) error {
		return u.step(ctx, chunk, func(w *work) error {
			var statements []string
			for _, t := range chunk {
				statements = append(statements, statementsOf(w, t)...)
			}
			return w.commit(ctx, statements...)
		})
	})
}

func (u undoing) drop(ctx context.Context, tables []table) error {
	if len(tables) > target.Chunk { // tables that refer to each other can't be dropped apart
		err := u.each(ctx, tables, func(w *work, t table) (drops []string) {
			for _, key := range t.ForeignKeys {
				if w.status[t.Name].OID != 0 {
					drops = append(drops, target.DropConstraint(t.Name, key.Name))
				}
			}
			return drops
		})
		if err != nil {
			return err
		}
	}
	return inChunks(tables, func(chunk []table) error {
		var sides, names []string
		for _, t := range chunk {
			sides, names = append(sides, u.dropSideTables(t)), append(names, t.Name.SQL())
		}
		return u.step(ctx, chunk, func(w *work) error {
			return w.commit(ctx, append(sides, "DROP TABLE IF EXISTS "+strings.Join(names, ", "))...)
		})
	})
}

// empty empties together all the tables that foreign keys link.
func (u undoing) empty(ctx context.Context, tables []table) error {
	linked := map[catalog.Name]bool{}
	for _, t := range tables {
		for _, key := range t.ForeignKeys {
			linked[t.Name], linked[key.To.Name] = true, true
		}
	}
	empty := func(group []table) error {
		return u.step(ctx, group, func(w *work) error {
			if slices.ContainsFunc(group, func(t table) bool { return t.RowSecurity }) { // TRUNCATE would take the hidden rows too
				return w.commit(ctx, deleteAll(group))
			}
			err := w.try(ctx, "TRUNCATE "+rowsOf(group))
			if session.HasCode(err, "0A000", "42501") { // a table outside refers to one, or the privilege is missing
				return w.commit(ctx, deleteAll(group))
			}
			if err != nil {
				return err
			}
			return w.commit(ctx)
		})
	}
	if group := only(tables, func(t table) bool { return linked[t.Name] }); len(group) > 0 {
		if err := empty(group); err != nil {
			return err
		}
	}
	return inChunks(only(tables, func(t table) bool { return !linked[t.Name] }), empty)
}

func (u undoing) restore(ctx context.Context, tables []table) error {
	err := u.each(ctx, tables, func(w *work, t table) []string { return append(w.missingSteps(t), u.dropSideTables(t)) })
	if err != nil {
		return err
	}
	problems, err := u.complete(ctx, u.load, tables)
	if err == nil && len(problems) > 0 {
		return registry.Refusal(problems)
	}
	return err
}

func (u undoing) forget(ctx context.Context, tables []table) error {
	for drops := range slices.Chunk(sharedDrops(tables), target.Chunk) {
		err := u.step(ctx, nil, func(w *work) error {
			for _, drop := range drops {
				// It is in use, gone already, or was someone else's all along.
				if err := w.try(ctx, drop); err != nil && !session.HasCode(err, "2BP01", "42704", "42P01", "3F000", "42501") {
					return err
				}
			}
			return w.commit(ctx)
		})
		if err != nil {
			return err
		}
	}
	return u.each(ctx, tables, func(_ *work, t table) []string {
		return []string{u.books.ForgetReceipts(u.load.Run, t.plan.Spec.Flow), u.books.Forget(u.load.Run, []catalog.Name{t.Name})}
	})
}
