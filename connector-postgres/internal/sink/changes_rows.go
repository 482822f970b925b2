package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// old names the temporary table of the stored rows that change. rel and tid are a row's tableoid and ctid. number is that of the
// put which replaces it, or null if it is deleted. fits is false if the put's key is equal but spelled differently, as citext
// allows.
func (t *change) old() string { return fmt.Sprint("pg_temp.ferry_old_", t.place) }

// fresh is the temporary table of the rows as they will be, with all of the table's columns.
// A new row has null in a column whose default is not constant.
func (t *change) fresh() string { return fmt.Sprint("pg_temp.ferry_new_", t.place) }

// freshIn is fresh for the table or one of its partitions.
func (t *change) freshIn(member *catalog.Relation) string {
	if member == t.family[0] || member.PartitionBound == "" {
		return t.fresh()
	}
	return "(SELECT * FROM " + t.fresh() + " WHERE " + member.PartitionBound + ")"
}

// stays is the condition that a stored row is neither deleted nor replaced.
func (t *change) stays(alias string) string {
	if t == nil || t.puts == nil {
		return "true"
	}
	return "NOT EXISTS (SELECT FROM " + t.old() + " o WHERE " + isRow(alias, "o.rel", "o.tid") + ")"
}

func isRow(alias, rel, tid string) string {
	return alias + ".ctid = " + tid + " AND " + alias + ".tableoid = " + rel
}

func ownRows(relation *catalog.Relation) string {
	return target.Relation{Name: relation.Name, Partitioned: relation.Kind == catalog.PartitionedTable}.Rows()
}

func (t *change) written(name string) *target.Column {
	if i := slices.IndexFunc(t.Columns, func(c target.Column) bool { return c.Name == name && !c.Absent }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// sameBytes is the condition that an update leaves some columns exactly as they were, in rows called before and after.
func (t *change) sameBytes(columns []string, before, after string) string {
	columns = slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return t.written(name) == nil && t.family[0].Column(name).Generated == "" })
	return "record_image_eq(ROW(" + qualified(before, columns) + "), ROW(" + qualified(after, columns) + "))"
}

// checkCasts refuses the puts with a text that its column's type won't take, or would not give back as it is.
func (c *changes) checkCasts(ctx context.Context) error {
	for _, t := range c.changed() {
		for _, column := range t.puts.sent {
			if column.Codec.Carrier == "" {
				continue
			}
			if err := c.checkCast(ctx, t, column); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *changes) checkCast(ctx context.Context, t *change, column target.Column) error {
	before := len(c.refused)
	err := c.isolate(ctx, t, column.Name, func(among string) []string {
		return []string{"SELECT count(t." + session.Quote(column.Name) + ") FROM " + t.puts.fresh() + " t WHERE " + among}
	}, anyError)
	if err != nil || len(c.refused) > before || !mayRespell(column) {
		return err
	}
	given, stored := castTexts(column)
	query := fmt.Sprintf("SELECT %s, '`' || left(%s, 200) || '` would become `' || left(%s, 200) || '`' FROM %s WHERE %[2]s <> %[3]s COLLATE \"C\"",
		numberOf, given, stored, t.puts.scratch)
	return c.withPinnedFormats(ctx, func() error {
		return c.refusePuts(ctx, t, query, func(shown string) *registry.RowError {
			return &registry.RowError{Column: column.Name, Err: fmt.Errorf("as `%s`, %s", column.SQL, shown)}
		})
	})
}

// createTemporary makes a table with an index on each list of columns. The planner often expects one row
// where there are thousands, and without an index it would then scan the table for each of them.
func createTemporary(name, query string, indexes ...string) []string {
	statements := []string{"CREATE TEMP TABLE " + name + " ON COMMIT DROP AS " + query}
	for _, columns := range indexes {
		statements = append(statements, "CREATE INDEX ON "+name+" ("+columns+")")
	}
	return append(statements, "ANALYZE "+name)
}

func (c *changes) indexPuts(ctx context.Context) error {
	var statements []string
	for _, t := range c.changed() {
		statements = append(statements, "CREATE INDEX ON "+t.puts.scratch+" ("+numberOf+")", "ANALYZE "+t.puts.scratch+", "+t.deletes.scratch)
	}
	return c.exec(ctx, statements...)
}

// findRows makes old and fresh. It locks the old rows, so that they stay where they are and no new row can refer to them.
func (c *changes) findRows(ctx context.Context) error {
	for _, t := range c.changed() {
		if err := c.exec(ctx, createTemporary(t.old(), t.oldSQL(), "tid", "number")...); err != nil {
			return fmt.Errorf("finding the rows to change in `%s`: %w", t.plan.Spec.Name, err)
		}
		failure := t.puts.blame(c.try(ctx, createTemporary(t.fresh(), t.freshSQL("true"), numberOf)...), "")
		if _, bad := errors.AsType[*registry.RowError](failure); bad { // a generated column can't be computed
			err := c.isolate(ctx, t, "", func(among string) []string { return []string{"SELECT count(f.*) FROM (" + t.freshSQL(among) + ") f"} }, anyError)
			if err != nil || len(c.refused) > 0 {
				return err
			}
		}
		if failure != nil {
			return failure
		}
	}
	return nil
}

func (t *change) oldSQL() string {
	key, gone := t.plan.Key, t.equalRowsSQL()
	if len(key) == 0 {
		return "SELECT rel, tid, NULL::int8 AS number, true AS fits FROM (" + gone + ") gone"
	}
	matches := func(l *numberer) string {
		return "SELECT r.tableoid AS rel, r.ctid AS tid, t." + numberOf + " AS number, " + t.sameSpelling() + " AS exact FROM " + l.fresh() +
			" t JOIN " + t.Rows() + " r ON " + equalKeys(key, key) + " FOR UPDATE OF r"
	}
	keys := "SELECT DISTINCT rel, tid FROM (" + matches(t.deletes) + ") matches WHERE exact"
	if t.nullKeys {
		keys += " UNION SELECT * FROM (" + gone + ") gone"
	}
	// With no unique index several rows may have a put's key. It replaces one, and the others go.
	return `SELECT * FROM (SELECT rel, tid, CASE WHEN row_number() OVER (PARTITION BY number ORDER BY exact DESC) = 1 THEN number END AS number,
			gone.tid IS NOT NULL OR exact AS fits
		FROM (SELECT DISTINCT ON (rel, tid) * FROM (` + matches(t.puts) + `) matches ORDER BY rel, tid, exact DESC, number) put
		FULL JOIN (` + keys + `) gone USING (rel, tid)) changed WHERE fits OR number IS NOT NULL`
}

// sameSpelling is the condition that the keys of t and r, which the table holds equal, are one text. Under citext they may not be.
func (t *change) sameSpelling() string {
	conditions := []string{"true"}
	for _, name := range t.plan.Key {
		if column := t.family[0].Column(name); column.Nondeterministic || column.Type.Underlying().Extension == "citext" {
			conditions = append(conditions, fmt.Sprintf(`t.%[1]s::text COLLATE "C" = r.%[1]s::text COLLATE "C"`, session.Quote(name)))
		}
	}
	return "(" + strings.Join(conditions, " AND ") + ")"
}

// equalRowsSQL finds the rows to delete by their text, which serves for nulls and for types that have no `=`.
// Without a key, each row that was sent stands for one stored row.
func (t *change) equalRowsSQL() string {
	image := func(alias string) string {
		var values []string
		for _, column := range t.deletes.sent[:len(t.deletes.sent)-1] {
			value := alias + "." + session.Quote(column.Name)
			if column.Codec.Type.Padded { // it was read back without its trailing spaces
				value += "::text"
			}
			values = append(values, value)
		}
		return "ROW(" + strings.Join(values, ", ") + `)::text COLLATE "C"`
	}
	candidates, wanted := "true", "place <= times"
	if len(t.plan.Key) > 0 {
		candidates, wanted = "num_nulls("+qualified("r", t.plan.Key)+") > 0", "true"
	}
	if t.deletes.rows == 0 {
		candidates = "false"
	}
	return `SELECT e.rel, e.tid FROM (SELECT r.tableoid AS rel, r.ctid AS tid, sent.times, row_number() OVER (PARTITION BY sent.image) AS place
		FROM (SELECT ` + image("t") + " AS image, count(*) AS times FROM " + t.deletes.fresh() + ` t GROUP BY 1) sent
		JOIN ` + t.Rows() + " r ON sent.image = " + image("r") + " WHERE " + candidates + `) found,
		LATERAL (SELECT r.tableoid AS rel, r.ctid AS tid FROM ` + t.Rows() + " r WHERE " + isRow("r", "found.rel", "found.tid") + " FOR UPDATE) e WHERE " + wanted
}

// freshSQL gives the rows of fresh for the puts, called t, that meet a condition.
func (t *change) freshSQL(among string) string {
	var stored, generated []string
	renumbered := []string{"false"}
	for _, column := range t.family[0].Columns {
		name, collate := session.Quote(column.Name), ""
		if column.Collation != nil {
			collate = " COLLATE " + column.Collation.SQL()
		}
		written, fallback := t.written(column.Name), cmp.Or(column.Default, column.Type.Default)
		switch {
		case column.Generated != "":
			generated = append(generated, ", ("+column.Default+")::"+column.Type.SQL+collate+" AS "+name)
		case written != nil:
			value := "t." + name
			if written.Default != "" {
				value = "coalesce(t." + name + ", r." + name + ", " + written.Default + ")"
			}
			stored = append(stored, ", "+value+collate+" AS "+name)
			if written.Fixed { // no UPDATE may set it
				renumbered = append(renumbered, "t."+name+" <> r."+name)
			}
		case fallback != "" && catalog.IsConstant(fallback):
			stored = append(stored, ", CASE WHEN o.tid IS NULL THEN ("+fallback+")::"+column.Type.SQL+" ELSE r."+name+" END"+collate+" AS "+name)
		default:
			stored = append(stored, ", r."+name)
		}
	}
	return fmt.Sprintf(`SELECT * %s FROM (SELECT t.%s, o.rel AS %s, o.tid AS %s, CASE WHEN o.tid IS NULL THEN %d WHEN %s THEN %d ELSE %d END AS %s %s
		FROM %s t LEFT JOIN %s o ON o.number = t.%[2]s LEFT JOIN %[13]s r ON %[14]s WHERE %[15]s) stored`,
		strings.Join(generated, ""), numberOf, tableOID, rowID, stepInsert, strings.Join(renumbered, " OR "), stepReinsert, stepUpdate, stepOf,
		strings.Join(stored, ""), t.puts.fresh(), t.old(), t.Rows(), isRow("r", "o.rel", "o.tid"), among)
}

// checkKeys refuses each put whose key, as the table compares it, is also that of another put or of a row that stays.
func (c *changes) checkKeys(ctx context.Context) error {
	for _, t := range c.changed() {
		key := t.plan.Key
		if len(key) == 0 || t.puts.rows == 0 {
			continue
		}
		query := fmt.Sprintf(`SELECT t.%s, %s FROM (SELECT *, row_number() OVER (PARTITION BY %s ORDER BY %s IS NULL, %[1]s) AS "ferry: place" FROM %[5]s) t
			WHERE "ferry: place" > 1 OR t.%[1]s IN (SELECT number FROM %[6]s WHERE NOT fits)`, numberOf, shownKey(key), session.QuoteAll(key), rowID, t.fresh(), t.old())
		err := c.refusePuts(ctx, t, query, func(shown string) *registry.RowError {
			return &registry.RowError{Column: single(key), Duplicate: key, Err: fmt.Errorf("another row has the key %s", shown)}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
