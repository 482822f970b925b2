package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

const dependentHelp = "remove what depends on it first"

// undoing is what an undo has to do.
type undoing struct {
	*Sink
	load registry.Load
	// all are the load's tables. restored are those that stay, and get back their postponed indexes and constraints.
	all, dropped, emptied, restored []table
	// mustDelete has the emptied tables that TRUNCATE can't be used on.
	mustDelete map[catalog.Name]bool
}

// PlanUndo implements [registry.Undoer].
func (s *Sink) PlanUndo(ctx context.Context, load registry.Load) (lines []string, err error) {
	u, err := s.planUndo(ctx, load)
	if err != nil {
		return nil, err
	}
	for _, t := range u.dropped {
		lines = append(lines, fmt.Sprintf("drop the table `%s`", t.Name))
	}
	for _, t := range u.emptied {
		lines = append(lines, fmt.Sprintf("empty the table `%s`", t.Name))
	}
	for _, t := range u.restored {
		for _, step := range t.Steps {
			lines = append(lines, fmt.Sprintf("make sure that `%s` has its index `%s`", step.Table, step.Name))
		}
		for _, key := range t.ForeignKeys {
			if key.Pending {
				lines = append(lines, fmt.Sprintf("make sure that `%s` has its foreign key `%s`", key.Table.Name, key.Name))
			}
		}
		for _, off := range t.Switches {
			lines = append(lines, fmt.Sprintf("make sure that the %s `%s` of `%s` is as it was", off.Kind, off.Name, off.Table))
		}
	}
	for _, drop := range u.sharedDrops() {
		lines = append(lines, drop+", unless something else uses it")
	}
	return lines, nil
}

func (u *undoing) action(t table) registry.UndoAction { return u.load.Undo[t.plan.Spec.Name] }

func (u *undoing) keeps(t table) bool {
	return u.action(t) != registry.UndoDrop && u.action(t) != registry.UndoEmpty
}

func (u *undoing) sharedDrops() (drops []string) {
	for _, t := range only(u.all, func(t table) bool { return !u.keeps(t) }) {
		for _, object := range t.Shared {
			drops = append(drops, object.Drop)
		}
	}
	slices.Reverse(drops)
	return drops
}

func (s *Sink) planUndo(ctx context.Context, load registry.Load) (*undoing, error) {
	all, err := s.tablesOf(load.Targets)
	if err != nil {
		return nil, err
	}
	sortAsPlanned(all)
	status, err := s.lookUp(ctx, namesOf(all))
	if err != nil {
		return nil, err
	}
	u := &undoing{Sink: s, load: load, all: all, mustDelete: map[catalog.Name]bool{}}
	present := only(all, func(t table) bool { return status[t.Name].OID != 0 })
	u.dropped = only(present, func(t table) bool { return u.action(t) == registry.UndoDrop })
	u.emptied = only(present, func(t table) bool { return u.action(t) == registry.UndoEmpty })
	for _, t := range present {
		state := status[t.Name].State()
		if u.action(t) != registry.UndoDrop && (state.Record.Prepared == nil || state.Record.Prepared.Identity == state.Identity) {
			u.restored = append(u.restored, u.withoutKeysToDropped(t))
		}
	}
	var refusal registry.Refusal
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		for _, check := range []func(context.Context, *session.Tx) (registry.Refusal, error){u.checkReferrers, u.checkViews, u.checkTriggers} {
			problems, err := check(ctx, tx)
			if err != nil {
				return err
			}
			refusal = append(refusal, problems...)
		}
		return nil
	})
	if err == nil && len(refusal) > 0 {
		return nil, refusal
	}
	return u, err
}

func (u *undoing) withoutKeysToDropped(t table) table {
	t.Table = new(*t.Table)
	t.ForeignKeys = slices.DeleteFunc(slices.Clone(t.ForeignKeys), func(key target.ForeignKey) bool {
		return slices.ContainsFunc(u.all, func(to table) bool { return to.Name == key.To.Name && u.action(to) == registry.UndoDrop })
	})
	return t
}

// checkReferrers finds the tables that would lose a foreign key, or the rows that they refer to.
func (u *undoing) checkReferrers(ctx context.Context, tx *session.Tx) (refusal registry.Refusal, err error) {
	ofDropped, err := findReferrers(ctx, tx, u.dropped, u.dropped)
	if err != nil {
		return nil, err
	}
	ofEmptied, err := findReferrers(ctx, tx, u.emptied, slices.Concat(u.dropped, u.emptied))
	if err != nil {
		return nil, err
	}
	for _, r := range ofEmptied {
		u.mustDelete[r.to.Name] = true
	}
	ofEmptied, err = inUse(ctx, tx, ofEmptied)
	for _, r := range slices.Concat(ofDropped, ofEmptied) {
		refusal = append(refusal, r.to.problem(dependentHelp, "`%s` refers to `%s`", r.from, r.to.plan.Spec.Name))
	}
	return refusal, err
}

// checkViews finds the views and the inheriting tables that would go with a dropped table.
func (u *undoing) checkViews(ctx context.Context, tx *session.Tx) (refusal registry.Refusal, err error) {
	relations, err := catalog.Describe(ctx, tx.Conn, namesOf(u.dropped))
	for i, relation := range relations {
		if relation == nil {
			continue
		}
		dependents := relation.Views
		for _, child := range relation.Descendants {
			dependents = append(dependents, child.Name)
		}
		for _, dependent := range dependents {
			refusal = append(refusal, u.dropped[i].problem(dependentHelp, "`%s` depends on `%s`", dependent, u.dropped[i].plan.Spec.Name))
		}
	}
	return refusal, err
}

// checkTriggers chooses between TRUNCATE and DELETE. It refuses if that would fire a trigger, unless the option `triggers` allows
// it.
func (u *undoing) checkTriggers(ctx context.Context, tx *session.Tx) (refusal registry.Refusal, err error) {
	all, err := target.DescribeHooks(ctx, tx.Conn, namesOf(u.emptied))
	if err != nil {
		return nil, err
	}
	hooks, enabled := map[catalog.Name]target.Hooks{}, []string{"O", "A"}
	if u.settings.Triggers == "skip" {
		enabled = []string{"R", "A"}
	}
	for i, t := range u.emptied {
		hooks[t.Name] = all[i]
		fires := u.settings.Triggers != "fire" && len(all[i].Firing(target.Truncate, enabled...)) > 0
		// Under row security, TRUNCATE would take the hidden rows too.
		u.mustDelete[t.Name] = u.mustDelete[t.Name] || t.RowSecurity || !all[i].CanTruncate || fires
	}
	for _, group := range u.emptyingGroups() {
		for _, t := range group {
			if firing := hooks[t.Name].Firing(target.Delete, enabled...); len(firing) > 0 && u.deletes(group) && u.settings.Triggers != "fire" {
				refusal = append(refusal, t.problem("set `triggers: fire` or `triggers: skip` on the connection",
					"emptying `%s` would fire its triggers or rules: %s", t.plan.Spec.Name, target.Listed(firing)))
			}
		}
	}
	for i, t := range u.emptied {
		if u.settings.Triggers == "skip" && len(all[i].Firing(target.Delete|target.Truncate, "O")) > 0 {
			u.emptied[i].Table = new(*t.Table)
			u.emptied[i].SkipTriggers = true
		}
	}
	return refusal, nil
}

func (u *undoing) deletes(group []table) bool {
	return slices.ContainsFunc(group, func(t table) bool { return u.mustDelete[t.Name] })
}

// emptyingGroups puts together all the tables that foreign keys link, and the others by how they are emptied.
func (u *undoing) emptyingGroups() (groups [][]table) {
	linked := map[catalog.Name]bool{}
	for _, t := range u.emptied {
		for _, key := range t.ForeignKeys {
			linked[t.Name], linked[key.To.Name] = true, true
		}
	}
	if group := only(u.emptied, func(t table) bool { return linked[t.Name] }); len(group) > 0 {
		groups = append(groups, group)
	}
	for _, deleted := range []bool{false, true} {
		alike := only(u.emptied, func(t table) bool { return !linked[t.Name] && u.mustDelete[t.Name] == deleted })
		groups = slices.AppendSeq(groups, slices.Chunk(alike, target.Chunk))
	}
	return groups
}

// Undo implements [registry.Undoer].
func (s *Sink) Undo(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	if err := s.confirmNow(ctx, request{holder: load.Holder, tables: tables, anyShape: true}); err != nil {
		return err
	}
	u, err := s.planUndo(ctx, load)
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{u.drop, u.empty, u.restore, u.forget} {
		if err := step(ctx); err != nil {
			return asRefusal(err, "the run can't be undone", dependentHelp)
		}
	}
	return nil
}

func (u *undoing) begin(ctx context.Context, tables []table) (*work, error) {
	r := u.exclusive(u.load.Holder, tables)
	r.Mode, r.anyShape = u.writingMode(tables), true
	return u.open(ctx, r, owntables.Parts)
}

// each commits the statements for a chunk of tables at a time.
func (u *undoing) each(ctx context.Context, tables []table, statementsOf func(*work, table) []string) error {
	return inChunks(tables, func(chunk []table) error {
		w, err := u.begin(ctx, chunk)
		if err != nil {
			return err
		}
		var statements []string
		for _, t := range chunk {
			statements = append(statements, statementsOf(w, t)...)
		}
		return w.commit(ctx, statements...)
	})
}

func (u *undoing) drop(ctx context.Context) error {
	// A staging table may use a sequence of its target's.
	if err := u.each(ctx, u.all, func(_ *work, t table) []string { return []string{u.dropSideTables(t)} }); err != nil {
		return err
	}
	if len(u.dropped) > target.Chunk { // tables that refer to each other can't be dropped apart
		err := u.each(ctx, u.dropped, func(_ *work, t table) (drops []string) {
			for _, key := range t.ForeignKeys {
				drops = append(drops, target.DropConstraint(t.Name, key.Name))
			}
			return drops
		})
		if err != nil {
			return err
		}
	}
	return inChunks(u.dropped, func(chunk []table) error {
		names := make([]string, len(chunk))
		for i, t := range chunk {
			names[i] = t.Name.SQL()
		}
		w, err := u.begin(ctx, chunk)
		if err != nil {
			return err
		}
		return w.commit(ctx, "DROP TABLE IF EXISTS "+strings.Join(names, ", "))
	})
}

func (u *undoing) empty(ctx context.Context) error {
	for _, group := range u.emptyingGroups() {
		if err := u.emptyTogether(ctx, group); err != nil {
			return err
		}
	}
	return nil
}

func (u *undoing) emptyTogether(ctx context.Context, group []table) error {
	w, err := u.begin(ctx, group)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	if !u.deletes(group) {
		return w.commit(ctx, "TRUNCATE "+rowsOf(group))
	}
	referrers, err := w.lockForDeleting(ctx, group)
	if err != nil {
		return err
	}
	if len(referrers) > 0 {
		return registry.Refusal{referrers[0].to.problem(dependentHelp, "`%s` refers to `%s`", referrers[0].from, referrers[0].to.plan.Spec.Name)}
	}
	return w.commit(ctx, deleteAll(group)...)
}

func (u *undoing) restore(ctx context.Context) error {
	if err := u.each(ctx, u.restored, (*work).missingSteps); err != nil {
		return err
	}
	if err := u.dropSwapIndexes(ctx, u.restored); err != nil {
		return err
	}
	problems, err := u.complete(ctx, u.load, u.restored, true)
	if err == nil && len(problems) > 0 {
		return registry.Refusal(problems)
	}
	return err
}

// ifPossible runs some DDL, unless its object is in use, gone, or someone else's.
func ifPossible(ddl string) string {
	return "DO " + session.Literal("BEGIN EXECUTE "+session.Literal(ddl)+`; EXCEPTION WHEN dependent_objects_still_exist OR undefined_object
		OR undefined_table OR undefined_function OR invalid_schema_name OR insufficient_privilege THEN NULL; END`)
}

func (u *undoing) forget(ctx context.Context) error {
	for drops := range slices.Chunk(u.sharedDrops(), target.Chunk) {
		for i, drop := range drops {
			drops[i] = ifPossible(drop)
		}
		if err := u.each(ctx, u.all[:1], func(*work, table) []string { return drops }); err != nil {
			return err
		}
	}
	// If some of a flow's rows stay, so do its receipts. They keep a resume from writing those rows twice.
	return u.each(ctx, u.all, func(_ *work, t table) []string {
		if slices.ContainsFunc(u.all, func(other table) bool { return other.plan.Spec.Flow == t.plan.Spec.Flow && u.keeps(other) }) {
			return nil
		}
		return []string{u.own.ForgetReceipts(u.load.Run, t.plan.Spec.Flow)}
	})
}
