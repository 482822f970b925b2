package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// link is a foreign key from or to a table that changes.
type link struct {
	catalog.Constraint
	from, to end
	// lost counts the referenced rows that give up their value.
	lost int64
}

// end is a table at one end of a link. Its change is nil if it is outside the load.
type end struct {
	*change
	relation *catalog.Relation
}

func (e end) changes() bool { return e.change != nil && e.puts != nil }

// picked is a temporary table of referenced rows, called r.
const (
	pickedTable = "pg_temp.ferry_picked"
	picked      = pickedTable + " r"
)

// pick copies into pickedTable the referenced rows that change and meet a condition, runs work if there are any, and returns their
// count. In the condition, r is the stored row and p its replacement. An analyzed table lets the planner choose a plan that suits
// their number.
func (c *changes) pick(ctx context.Context, l link, condition string, work func() error) (rows int64, err error) {
	columns := slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.ReferencedColumns, l.to.plan.Key))))
	query := "SELECT " + qualified("r", columns) + " FROM " + l.to.old() + " o JOIN " + ownRows(l.to.relation) + " r ON " + isRow("r", "o.rel", "o.tid") +
		" LEFT JOIN " + l.to.freshIn(l.to.relation) + " p ON p." + numberOf + " = o.number WHERE " + condition
	err = c.tentatively(ctx, func() error {
		results, err := session.Exec(ctx, c.Tx, createTemporary(pickedTable, query, session.QuoteAll(l.ReferencedColumns))...)
		if err != nil {
			return err
		}
		if rows = results[0].CommandTag.RowsAffected(); rows == 0 {
			return nil
		}
		return work()
	})
	return rows, err
}

// loses is pick's condition for a row that is deleted, or whose referenced columns change.
func (l link) loses() string {
	return "((" + qualified("p", l.ReferencedColumns) + ") = (" + qualified("r", l.ReferencedColumns) + ")) IS NOT TRUE"
}

// matches is the condition that a row called t refers to one called r.
func (l link) matches() string { return equalKeys(l.Columns, l.ReferencedColumns) }

// keptReferrer is the condition that a row which stays as it is refers to r.
func (l link) keptReferrer() string {
	return "EXISTS (SELECT FROM " + ownRows(l.from.relation) + " t WHERE " + l.matches() + " AND " + l.from.stays("t") + ")"
}

// noFreshParent is the condition that none of the rows that are put is the one that t refers to.
func (l link) noFreshParent() string {
	if !l.to.changes() {
		return "true"
	}
	return "NOT EXISTS (SELECT FROM " + l.to.freshIn(l.to.relation) + " r WHERE " + l.matches() + ")"
}

func (l link) orphan(shown string) *registry.RowError { return orphanError(l.Name, l.Columns, shown) }

// indexParents indexes the referenced columns of the rows that are put. A value that is too large for that is refused later.
func (c *changes) indexParents(ctx context.Context) error {
	done := map[string]bool{}
	for _, l := range c.links {
		if !l.to.changes() || l.from.change == nil {
			continue
		}
		if sql := "CREATE INDEX ON " + l.to.fresh() + " (" + session.QuoteAll(l.ReferencedColumns) + ")"; !done[sql] {
			done[sql] = true
			if err := c.try(ctx, sql); err != nil && !session.HasCode(err, "54000") {
				return err
			}
		}
	}
	return nil
}

const referrerHelp = "remove or change the rows that refer to them, or sync that table in the same run"

// checkLinks finds the rows that the changes would leave without a parent, before a cascade could take them.
func (c *changes) checkLinks(ctx context.Context) error {
	if err := c.indexParents(ctx); err != nil {
		return err
	}
	var refusal registry.Refusal
	for i, l := range c.links {
		if !l.to.changes() || l.from.change == nil && !target.ShowsAll(l.from.relation) {
			continue
		}
		var err error
		c.links[i].lost, err = c.pick(ctx, l, l.loses(), func() error {
			if l.from.change != nil {
				return c.refuseStranded(ctx, l)
			}
			problems, err := c.name(ctx, l, l.keptReferrer(), referrerHelp, "can't be deleted or changed, as `%s` refers to them by `%s`")
			refusal = append(refusal, problems...)
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(refusal) > 0 {
		return refusal
	}
	for _, l := range c.links {
		if c.knowsOrphans(l) {
			if err := c.refuseDangling(ctx, l); err != nil {
				return err
			}
		}
	}
	return nil
}

// name returns a problem that names the picked rows which meet a condition, if there are any.
func (c *changes) name(ctx context.Context, l link, condition, help, why string) ([]registry.Problem, error) {
	key := l.to.plan.Key
	if len(key) == 0 {
		key = l.ReferencedColumns
	}
	count, examples, err := sample(ctx, c.Tx, key, "FROM (SELECT * FROM "+picked+" WHERE "+condition+") t", "")
	if count == 0 {
		return nil, err
	}
	return []registry.Problem{l.to.problem(help, "rows of `%s` %s: %s, with %s being %s",
		l.to.plan.Spec.Name, fmt.Sprintf(why, l.Table, l.Name), counted(count, "row", "rows"), target.Listed(key), examples)}, nil
}

// refuseStranded refuses the rows of the load that would become orphans: they refer to a picked row, and no put takes over its
// value.
func (c *changes) refuseStranded(ctx context.Context, l link) error {
	stranded := "EXISTS (SELECT FROM " + picked + " WHERE " + l.matches() + ") AND " + l.noFreshParent()
	err := c.refuseStored(ctx, l.from.change, shownKey(l.Columns), "FROM "+ownRows(l.from.relation)+" t WHERE "+l.from.stays("t")+" AND "+stranded, l.orphan)
	if err != nil || !l.from.changes() {
		return err
	}
	return c.refusePuts(ctx, l.from.change, "SELECT t."+numberOf+", "+shownKey(l.Columns)+" FROM "+l.from.freshIn(l.from.relation)+" t WHERE "+stranded, l.orphan)
}

// knowsOrphans reports whether our own query can prove that a put has no parent. It can't if a trigger may insert the parent, or a
// policy may hide it.
func (c *changes) knowsOrphans(l link) bool {
	return target.ShowsAll(l.to.relation) && !slices.ContainsFunc(c.changed(), func(t *change) bool {
		return t.Fires || t.family[0].IsPartition && l.ToPartitioned
	})
}

// refuseDangling refuses the puts that get a new reference to a row which won't exist.
func (c *changes) refuseDangling(ctx context.Context, l link) error {
	if !l.from.changes() || l.from.puts.rows == 0 {
		return nil
	}
	// Like the server, this skips a row whose reference is unchanged. Under a NOT VALID key it may have been an orphan before.
	return c.refusePuts(ctx, l.from.change, "SELECT t."+numberOf+", "+shownKey(l.Columns)+" FROM "+l.from.freshIn(l.from.relation)+" t WHERE "+usesKey(l.Columns, l.MatchFull)+
		" AND NOT EXISTS (SELECT FROM "+ownRows(l.from.relation)+" b WHERE "+isRow("b", "t."+tableOID, "t."+rowID)+" AND "+l.from.sameBytes(l.Columns, "b", "t")+")"+
		" AND NOT EXISTS (SELECT FROM "+ownRows(l.to.relation)+" r WHERE "+l.matches()+" AND "+l.to.stays("r")+") AND "+l.noFreshParent(), l.orphan)
}

// keysToPostpone returns the foreign keys that must be dropped for the changes and added again after them, in the same transaction.
func (c *changes) keysToPostpone(ctx context.Context) (keys []target.ForeignKey, err error) {
	for _, l := range c.links {
		if !l.to.changes() {
			continue
		}
		problems, err := c.wouldCascade(ctx, l)
		postponed := len(problems) > 0
		mayDrop := l.from.relation.Can.Own && l.CanReference && !l.Derived
		if err == nil && !postponed && mayDrop && !c.replica {
			postponed, err = c.wouldScanPerRow(ctx, l)
		}
		switch {
		case err != nil:
			return nil, err
		case postponed && !mayDrop:
			return nil, registry.Refusal(problems)
		case postponed:
			keys = append(keys, target.ForeignKey{Table: target.Relation{Name: l.Table}, Name: l.Name, Definition: l.Definition, Comment: l.Comment})
		}
	}
	return keys, nil
}

// wouldCascade names the rows for which a foreign key's ON DELETE or ON UPDATE action would fire, although the end result is
// valid. Those are the rows that are deleted and inserted again, and those whose referenced value passes to another row.
func (c *changes) wouldCascade(ctx context.Context, l link) ([]registry.Problem, error) {
	const noAction, restrict = "a", "r"
	deletes, updates := l.OnDelete != noAction, ddl.Has(l.Definition, "ON", "UPDATE")
	referred, why := l.keptReferrer(), "can't hand on their unique values while `%s` refers to them by `%s`, which would act on that"
	if l.from.changes() {
		referred = "(" + referred + " OR EXISTS (SELECT FROM " + l.from.freshIn(l.from.relation) + " t WHERE " + l.matches() + "))"
	}
	switch {
	case !target.ShowsAll(l.from.relation): // then only the server can tell, and in replica mode it doesn't look
		deletes, updates = deletes && l.OnDelete != restrict || c.replica, target.Cascades(l.Constraint) || c.replica
		referred, why = "true", "can't be deleted or changed, as this user can't see which of them `%s` refers to by `%s`"
	case c.replica:
		return nil, nil
	}
	var conditions []string
	if deletes {
		conditions = append(conditions, fmt.Sprintf("p.%s IS NULL OR p.%s = %d", numberOf, stepOf, stepReinsert))
	}
	if updates || deletes && l.to.Partitioned { // before version 15, a row that moves to another partition counts as deleted
		conditions = append(conditions, "p."+numberOf+" IS NOT NULL AND NOT "+l.to.sameBytes(l.ReferencedColumns, "r", "p"))
	}
	if len(conditions) == 0 {
		return nil, nil
	}
	var problems []registry.Problem
	_, err := c.pick(ctx, l, strings.Join(conditions, " OR "), func() (err error) {
		problems, err = c.name(ctx, l, referred, fmt.Sprintf("connect as the owner of `%s`", l.Table), why)
		return err
	})
	return problems, err
}

// wouldScanPerRow reports whether the server would scan a large table once for each row that is deleted. Adding the key again scans it once.
func (c *changes) wouldScanPerRow(ctx context.Context, l link) (bool, error) {
	size := l.from.relation.Size.HeapBytes
	for _, partition := range l.from.relation.Descendants {
		size += partition.Size.HeapBytes
	}
	if !target.Unindexed(l.from.relation, l.Columns) || float64(size)*float64(l.to.puts.rows+l.to.deletes.rows) < scanLimit {
		return false, nil
	}
	results, err := session.Exec(ctx, c.Tx, fmt.Sprintf("SELECT count(*) FROM %s WHERE %s = %d", l.to.fresh(), stepOf, stepReinsert))
	return err == nil && float64(size)*float64(l.lost+firstNumber(results[0])) >= scanLimit, err
}
