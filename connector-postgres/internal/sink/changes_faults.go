package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// clash is a unique index or an exclusion constraint: two rows clash if each key's operator holds between them.
type clash struct {
	Name string `json:"name"`
	Keys []struct {
		Column     string `json:"column"`
		Expression string `json:"expression"`
		Operator   string `json:"operator"`
	} `json:"keys"`
	Predicate string `json:"predicate"`
	Unique    bool   `json:"unique"`
	// NullsEqual is NULLS NOT DISTINCT, and Immediate means that each row is checked as it is written.
	NullsEqual bool `json:"nulls_equal"`
	Immediate  bool `json:"immediate"`

	member *catalog.Relation
}

// clashesSQL takes the oids of a table and then of its partitions, whose parts of the table's indexes it leaves out.
const clashesSQL = `SELECT (SELECT json_agg(json_build_object('name', x.relname, 'unique', indisunique, 'immediate', indimmediate,
		'predicate', coalesce(pg_get_expr(indpred, indrelid), 'true'), 'nulls_equal', to_jsonb(i)->'indnullsnotdistinct',
		'keys', (SELECT json_agg(json_build_object('column', (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[k]),
			'expression', concat('(', pg_get_indexdef(indexrelid, k + 1, false), ')',
				(SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = indcollation[k])),
			'operator', coalesce((SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = coalesce(
				(SELECT conexclop[k + 1] FROM pg_constraint WHERE conrelid = indrelid AND conindid = indexrelid AND conexclop IS NOT NULL),
				(SELECT amopopr FROM pg_opclass class JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
					WHERE class.oid = indclass[k] AND amopstrategy = 3))), '=')) ORDER BY k) FROM generate_series(0, indnkeyatts - 1) k)) ORDER BY x.relname)
	FROM pg_index i JOIN pg_class x ON x.oid = indexrelid
	WHERE indrelid = member::oid AND indisready AND (indisunique OR indisexclusion) AND (place = 1 OR NOT x.relispartition))
FROM json_array_elements_text($1::json) WITH ORDINALITY AS w(member, place) ORDER BY place`

func (c *changes) clashesOf(ctx context.Context, t *change) (clashes []clash, err error) {
	oids := make([]uint32, len(t.family))
	for i, member := range t.family {
		oids[i] = member.OID
	}
	err = c.tentatively(ctx, func() error {
		byMember, err := catalog.Query[[]clash](ctx, c.Conn, clashesSQL, oids)
		for i, found := range byMember {
			for _, one := range found {
				one.member = t.family[i]
				clashes = append(clashes, one)
			}
		}
		return err
	})
	return clashes, err
}

func (k clash) names() (names []string) {
	for i := range k.Keys {
		names = append(names, fmt.Sprint("k", i))
	}
	return names
}

// entries is a subquery over the rows that the index covers. It selects the given columns, and the index's keys as k0, k1 and so
// on.
func (k clash) entries(columns, rows string) string {
	for i, name := range k.names() {
		columns += ", " + k.Keys[i].Expression + " AS " + name
	}
	return "(SELECT " + columns + " FROM " + rows + " entry WHERE " + k.Predicate + ")"
}

func (k clash) stored() string { return k.entries("tableoid, ctid", ownRows(k.member)) }

func (k clash) fresh(t *change) string {
	return k.entries(numberOf+" AS number, "+tableOID+" AS rel, "+rowID+" AS tid", t.freshIn(k.member))
}

// conditions are the ways in which entries called r and t can clash. Joined by OR, they could use no index.
func (k clash) conditions() []string {
	var pairs []string
	for i, name := range k.names() {
		pairs = append(pairs, "r."+name+" "+k.Keys[i].Operator+" t."+name)
	}
	conditions := []string{strings.Join(pairs, " AND ")}
	if r, t := qualified("r", k.names()), qualified("t", k.names()); k.NullsEqual {
		conditions = append(conditions, fmt.Sprintf("num_nulls(%s) > 0 AND num_nulls(%s) > 0 AND ROW(%[1]s) IS NOT DISTINCT FROM ROW(%[2]s)", r, t))
	}
	return conditions
}

func (k clash) cause(shown string) *registry.RowError {
	var columns []string
	for _, key := range k.Keys {
		columns = append(columns, key.Column)
	}
	if !k.Unique {
		return &registry.RowError{Column: single(columns), Err: fmt.Errorf("the row breaks the exclusion constraint `%s`: %s conflicts with another row", k.Name, shown)}
	}
	cause := &registry.RowError{Column: single(columns), Err: fmt.Errorf("the row breaks the unique key `%s`: another row has %s", k.Name, shown)}
	if !slices.Contains(columns, "") {
		cause.Duplicate = columns
	}
	return cause
}

// fault is a query for the puts that break a constraint, as refusePuts takes it.
type fault struct {
	// constraint or column is how the server's error names it.
	constraint, column string
	query              string
	cause              func(shown string) *registry.RowError
}

// faults returns queries for the puts that clash with a row that stays, or with another put. If two puts clash, the one whose row
// already has the value keeps it.
func (k clash) faults(t *change) (faults []fault) {
	found := "t.number, " + shownKey(k.names()) + " FROM "
	for _, clashes := range k.conditions() {
		// With EXISTS in place of the join, the planner would first find all the rows that stay.
		withStored := "SELECT DISTINCT ON (t.number) " + found + k.fresh(t) + " t JOIN " + k.stored() + " r ON " + clashes + " WHERE " + t.stays("r")
		withPut := "WITH put AS MATERIALIZED (SELECT t.*, r.ctid IS NULL AS newcomer FROM " + k.fresh(t) + " t LEFT JOIN " + k.stored() +
			" r ON " + isRow("r", "t.rel", "t.tid") + " AND " + clashes + ") SELECT " +
			found + "put t WHERE EXISTS (SELECT FROM put r WHERE " + clashes + " AND (r.newcomer, r.number) < (t.newcomer, t.number))"
		faults = append(faults, fault{constraint: k.Name, query: withStored, cause: k.cause}, fault{constraint: k.Name, query: withPut, cause: k.cause})
	}
	return faults
}

// rowFaults finds the puts that break a check or a NOT NULL, or fit no partition.
func (t *change) rowFaults() (faults []fault) {
	add := func(member *catalog.Relation, f fault, condition, column, message string) {
		f.query = "SELECT " + numberOf + ", '' FROM " + t.freshIn(member) + " fresh WHERE " + condition
		f.cause = func(string) *registry.RowError { return &registry.RowError{Column: column, Err: errors.New(message)} }
		faults = append(faults, f)
	}
	root := t.family[0]
	var bounds []string
	for _, member := range t.family {
		for _, column := range member.Columns {
			known := t.written(column.Name) != nil || column.Generated != ""
			if column.NotNull && known && (member == root || !root.Column(column.Name).NotNull) {
				add(member, fault{column: column.Name}, "num_nulls("+qualified("fresh", []string{column.Name})+") = 1", column.Name, "the column is NOT NULL, and the row has no value for it")
			}
		}
		for _, check := range member.Constraints {
			inherited := member != root && slices.ContainsFunc(root.Constraints, func(c catalog.Constraint) bool { return c.Name == check.Name })
			if check.Kind == catalog.Check && ddl.IsEnforced(check.Definition) && !inherited && t.knows(check.Columns) {
				add(member, fault{constraint: check.Name}, "NOT "+rules.Check(check.Definition), single(check.Columns), breaksCheck(check.Name))
			}
		}
		if member.Kind != catalog.PartitionedTable {
			bounds = append(bounds, member.PartitionBound)
		}
	}
	if !slices.Contains(bounds, "") && t.knows(nil) {
		add(root, fault{}, "NOT ("+strings.Join(append(bounds, "false"), " OR ")+")", "", "the row fits no partition of the table")
	}
	return faults
}

// knows reports whether the table [change.fresh] has the final values of some columns, or of all if columns is nil. It lacks those
// that the server computes during an INSERT, such as now().
func (t *change) knows(columns []string) bool {
	return !slices.ContainsFunc(t.family[0].Columns, func(c catalog.Column) bool {
		return (columns == nil || slices.Contains(columns, c.Name)) && t.written(c.Name) == nil && target.Varies(&c)
	})
}

// checkMore looks for the duplicates that the server would miss in replica mode. If some rows are refused already, it looks for
// every kind of fault, because each further attempt makes the engine read the whole source again.
func (c *changes) checkMore(ctx context.Context) error {
	if len(c.refused) == 0 && !slices.ContainsFunc(c.changed(), func(t *change) bool { return len(t.Unchecked) > 0 }) {
		return nil
	}
	return c.diagnose(ctx, nil)
}

// diagnose refuses the puts that would break a constraint. A trigger may correct a row, so on a table whose triggers fire it
// checks only the constraint that the server's error names.
func (c *changes) diagnose(ctx context.Context, failure *pgconn.PgError) error {
	for _, l := range c.links {
		if failure != nil && failure.ConstraintName == l.Name && !c.knowsOrphans(l) && l.CanFollow && (l.to.change != nil || !l.to.relation.RowSecurity) {
			if err := c.refuseDangling(ctx, l); err != nil {
				return err
			}
		}
	}
	for _, t := range c.changed() {
		clashes, err := c.clashesOf(ctx, t)
		if err != nil {
			return err
		}
		faults := t.rowFaults()
		for _, k := range clashes {
			if !k.NullsEqual || t.knows(nil) {
				faults = append(faults, k.faults(t)...)
			}
		}
		for _, f := range faults {
			if t.Fires && (failure == nil || f.constraint+f.column == "" || f.constraint != failure.ConstraintName || f.column != failure.ColumnName) {
				continue
			}
			err := c.guarded(ctx, func() error { return c.refusePuts(ctx, t, f.query, f.cause) })
			// A check may itself fail on some row, which blameRows then finds.
			if server := serverErrorOf(err); err != nil && (server == nil || !isRowsFault(server, false)) {
				return err
			}
		}
	}
	return nil
}

// order gives an earlier step to each updated row whose old unique value another updated row takes.
func (c *changes) order(ctx context.Context) error {
	for _, t := range c.changed() {
		clashes, err := c.clashesOf(ctx, t)
		if err != nil {
			return err
		}
		var pairs []string
		for _, k := range slices.DeleteFunc(clashes, func(k clash) bool { return !k.Immediate }) {
			for _, condition := range k.conditions() {
				pairs = append(pairs, "SELECT o.number, t.number FROM "+k.fresh(t)+" t JOIN "+k.stored()+" r ON "+condition+
					" JOIN "+t.old()+" o ON "+isRow("r", "o.rel", "o.tid")+" WHERE t.tid IS NOT NULL AND o.number <> t.number")
			}
		}
		if len(pairs) == 0 {
			continue
		}
		err = c.exec(ctx, fmt.Sprintf(`UPDATE %s t SET %s = CASE WHEN role.takes THEN %d ELSE %d END
			FROM (SELECT number, bool_or(NOT gives) AS takes FROM (%s) pairs(giver, taker), LATERAL (VALUES (giver, true), (taker, false)) part(number, gives)
				GROUP BY number HAVING bool_or(gives)) role WHERE role.number = t.%s AND t.%[2]s <> %[3]d`,
			t.fresh(), stepOf, stepReinsert, stepUpdateFirst, strings.Join(pairs, " UNION ALL "), numberOf), "ANALYZE "+t.fresh())
		if err != nil {
			return err
		}
	}
	return nil
}
