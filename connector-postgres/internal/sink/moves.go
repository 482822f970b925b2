package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// move is a statement that runs after COPY has filled the temporary tables. It stores rows, deletes old ones, or looks for a bad
// one.
type move struct {
	loader *loader
	sql    string
	// cast is set if the statement only casts this column, so that any error is caused by one of its values.
	cast string
	// stores marks the statement that puts the rows in their table.
	stores bool
	// replaces, under a guard, is the FROM and WHERE of the rows that the statement replaces or deletes.
	replaces string
	// found makes the error for a row of a query's result.
	found func(row [][]byte) *registry.RowError
}

// move makes all the moves, in one round trip unless a guard must be asked in between.
func (a *attempt) move(ctx context.Context) error {
	for moves := a.moves; ; {
		guarded := slices.IndexFunc(moves, func(m move) bool { return m.replaces != "" })
		if guarded < 0 {
			_, err := a.makeMoves(ctx, moves)
			return err
		}
		if _, err := a.makeMoves(ctx, moves[:guarded]); err != nil {
			return err
		}
		if err := a.makeGuarded(ctx, moves[guarded]); err != nil {
			return err
		}
		moves = moves[guarded+1:]
	}
}

// makeMoves returns how many rows the last of some moves has changed.
func (a *attempt) makeMoves(ctx context.Context, moves []move) (changed int64, _ error) {
	statements := make([]string, len(moves))
	for i, m := range moves {
		statements[i] = m.sql
	}
	results, err := session.Exec(ctx, a.Tx, statements...)
	for i, result := range results {
		if changed = result.CommandTag.RowsAffected(); moves[i].stores {
			moves[i].loader.unstored -= changed
			moves[i].loader.ownRows = changed
		}
		if len(result.Rows) > 0 {
			found := moves[i].found(result.Rows[0])
			found.Target = moves[i].loader.plan.Spec.Name
			return 0, found
		}
	}
	if err == nil {
		return changed, nil
	}
	failed := moves[min(len(results), len(moves)-1)]
	return 0, failed.loader.blame(err, failed.cast)
}

func (a *attempt) planMoves() (moves []move) {
	for _, l := range a.loaders {
		moves = append(moves, l.checks()...)
		if key := session.QuoteAll(l.plan.Key); l.TracksKeys {
			moves = append(moves, move{loader: l, sql: "INSERT INTO " + a.sink.seenKeys(l.table).SQL() + " SELECT " + key + " FROM " + l.fresh() + " t"})
		}
	}
	for _, l := range slices.Backward(a.loaders) {
		if old := a.oldChildren(l); old != "" {
			deletion := move{loader: l, sql: "DELETE " + old}
			if l.guard != nil && a.parentOf(l).guard != nil {
				deletion.replaces = old
			}
			moves = append(moves, deletion)
		}
	}
	for _, l := range a.ordered {
		insertion := move{loader: l, sql: l.insert(), stores: true}
		if l.guard != nil && l.Merges {
			insertion.replaces = l.withFreshKeys()
		}
		moves = append(moves, insertion)
	}
	for _, l := range a.loaders {
		for _, key := range l.ForeignKeys {
			if key.AtStaging && l.into != l.Relation {
				moves = append(moves, a.followKey(l, key))
			}
		}
	}
	return moves
}

// parentOf returns nil for a target that is no child.
func (a *attempt) parentOf(l *loader) *loader {
	if i := slices.IndexFunc(a.loaders, func(other *loader) bool { return other.plan.Spec.Name == l.plan.Spec.Parent }); i >= 0 {
		return a.loaders[i]
	}
	return nil
}

// oldChildren is the FROM and WHERE of the rows that an upsert's parents had before; empty if the target is no child.
func (a *attempt) oldChildren(l *loader) string {
	parent := a.parentOf(l)
	if l.plan.Spec.Mode != registry.ModeUpsert || parent == nil {
		return ""
	}
	key := session.QuoteAll(parent.plan.Key)
	parents := "SELECT " + key + " FROM " + parent.fresh() + " t"
	if old := a.oldChildren(parent); old != "" {
		parents += " UNION ALL SELECT " + key + " " + old
	}
	return "FROM " + l.Rows() + " WHERE (" + session.QuoteAll(l.plan.Spec.ParentKey) + ") IN (" + parents + ")"
}

func (l *loader) insert() string {
	stored := slices.DeleteFunc(slices.Clone(l.sent), func(c target.Column) bool { return c.Generated })
	sql := insertSQL(l.into, columnNames(stored), l.filled()+" t")
	if !l.Merges {
		return sql
	}
	var assignments []string
	for _, column := range stored {
		// Setting a key takes a stronger lock on the row, which is worth it only if equal keys can be spelled differently.
		oneSpelling := slices.Contains([]uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.UUIDOID}, column.Codec.OID)
		if name := session.Quote(column.Name); !column.Fixed && !(oneSpelling && slices.Contains(l.plan.Key, column.Name)) {
			assignments = append(assignments, name+" = excluded."+name)
		}
	}
	for _, name := range l.Cleared {
		assignments = append(assignments, session.Quote(name)+" = DEFAULT")
	}
	action := "NOTHING"
	if len(assignments) > 0 {
		if action = "UPDATE SET " + strings.Join(assignments, ", "); l.guard != nil {
			action += " WHERE " + countReplaced
		}
	}
	return sql + " ON CONFLICT (" + session.QuoteAll(l.plan.Key) + ") DO " + action
}

func insertSQL(into target.Relation, columns []string, from string) string {
	if len(columns) == 0 {
		return "INSERT INTO " + into.Name.SQL() + " SELECT FROM " + from
	}
	list := session.QuoteAll(columns)
	return "INSERT INTO " + into.Name.SQL() + " AS old (" + list + ") OVERRIDING SYSTEM VALUE SELECT " + list + " FROM " + from
}

// checks returns queries for the rows that the server would accept, but would store with another value or as a duplicate.
func (l *loader) checks() (moves []move) {
	key := l.plan.Key
	existing := func(condition string) string {
		return "SELECT " + shownKey(key) + " FROM " + l.fresh() + " t JOIN " + l.Rows() + " r ON " + equalKeys(key, key) + condition + " LIMIT 1"
	}
	for _, column := range l.sent {
		if mayRespell(column) {
			moves = append(moves, l.pinned(l.checkCast(column))...)
		}
		if name := session.Quote(column.Name); l.Merges && column.Fixed && !slices.Contains(key, column.Name) {
			moves = append(moves, move{loader: l, sql: existing(" AND t." + name + " <> r." + name), found: func(row [][]byte) *registry.RowError {
				return &registry.RowError{Column: column.Name, Err: fmt.Errorf("the row with the key %s has another value in this identity column, which can't be updated", row[0])}
			}})
		}
	}
	if l.SeekKeys {
		moves = append(moves, move{loader: l, sql: existing(""), found: func(row [][]byte) *registry.RowError {
			return &registry.RowError{Column: single(key), Duplicate: key, Err: fmt.Errorf("the table already has a row with the key %s", row[0])}
		}})
	}
	return moves
}

func isPlainText(t registry.Type) bool { return t.Kind == registry.KindText && !t.Padded }

// mayRespell reports whether a column gets text that the server parses, and might print in another way.
func mayRespell(column target.Column) bool {
	t := column.Codec.Type
	return column.Codec.Carrier != "" && (isPlainText(t) || t.Elem != nil && isPlainText(*t.Elem))
}

// castTexts print a scratch table's value as it came, and as its type gives it back. Unlike a cast to text, format prints as the type does.
func castTexts(column target.Column) (given, stored string) {
	name := session.Quote(column.Name)
	return "format('%s', " + name + ")", "format('%s', " + name + "::" + column.SQL + column.Codec.Cast + ")"
}

// checkCast finds a text that its column's type would not give back as it is.
func (l *loader) checkCast(column target.Column) move {
	given, stored := castTexts(column)
	return move{
		loader: l, cast: column.Name,
		sql: fmt.Sprintf(`SELECT left(%s, 200), left(%s, 200) FROM %s WHERE %[1]s <> %[2]s COLLATE "C" LIMIT 1`, given, stored, l.scratch),
		found: func(row [][]byte) *registry.RowError {
			return &registry.RowError{Column: column.Name, Err: fmt.Errorf("as `%s`, `%s` would become `%s`", column.SQL, row[0], row[1])}
		},
	}
}

// followKey checks staged rows against a foreign key with a query. A real constraint would make the user's table depend on the
// staging table.
func (a *attempt) followKey(l *loader, key target.ForeignKey) move {
	if key.ToStaged {
		key.To = a.sink.staging(key.To.Name)
	}
	sql := "SELECT " + shownKey(key.Columns) + " " + orphansOf(key, l.fresh())
	if key.Bound != "" {
		sql += " AND " + key.Bound
	}
	return move{loader: l, sql: sql + " LIMIT 1", found: func(row [][]byte) *registry.RowError {
		return orphanError(key.Name, key.Columns, string(row[0]))
	}}
}

func orphanError(key string, columns []string, shown string) *registry.RowError {
	return &registry.RowError{Column: single(columns), Err: fmt.Errorf("the row breaks the foreign key `%s`: no row has the key %s", key, shown)}
}

// orphansOf is the FROM and WHERE of the rows, called t, that break a foreign key.
func orphansOf(key target.ForeignKey, rows string) string {
	return "FROM " + rows + " t WHERE " + usesKey(key.Columns, key.MatchFull) +
		" AND NOT EXISTS (SELECT FROM " + key.To.Rows() + " r WHERE " + equalKeys(key.Columns, key.ToColumns) + ")"
}

// usesKey is the condition that a foreign key applies to the row called t.
func usesKey(columns []string, matchFull bool) string {
	if matchFull {
		return "num_nonnulls(" + qualified("t", columns) + ") > 0"
	}
	return "num_nulls(" + qualified("t", columns) + ") = 0"
}

func equalKeys(inT, inR []string) string {
	return "(" + qualified("r", inR) + ") = (" + qualified("t", inT) + ")"
}

// shownKey spells some columns of t for a message.
func shownKey(columns []string) string {
	return "left(ROW(" + qualified("t", columns) + ")::text, 200)"
}

func qualified(alias string, columns []string) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = alias + "." + session.Quote(column)
	}
	return strings.Join(names, ", ")
}
