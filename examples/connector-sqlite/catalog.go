package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
)

// table is a table or a view, as the catalog has it.
type table struct {
	name    string
	kind    string // table, view or virtual
	ddl     string
	columns []column
	key     []string
}

type column struct {
	name, declared string
	// keyPosition counts from 1, and is 0 outside the primary key.
	keyPosition int
	notNull     bool
	hasDefault  bool
	generated   bool
}

// describe returns nil if there is no such table or view.
func describe(ctx context.Context, q querier, name string) (*table, error) {
	t := &table{}
	err := q.QueryRowContext(ctx, `
		select s.name, l.type, s.sql from sqlite_schema s, pragma_table_list(s.name) l
		where s.name = ? collate nocase and s.type in ('table', 'view')`, name).Scan(&t.name, &t.kind, &t.ddl)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// A key that needs no index is the rowid, which is never null and fills itself in.
	t.columns, err = collect(ctx, q, func(c *column) []any {
		return []any{&c.name, &c.declared, &c.keyPosition, &c.notNull, &c.hasDefault, &c.generated}
	}, `
		select name, type, pk, "notnull" or is_rowid, dflt_value is not null or is_rowid, hidden > 1
		from (select *, pk and not exists (select 1 from pragma_index_list(?1) where origin = 'pk') as is_rowid
			from pragma_table_xinfo(?1))
		where hidden <> 1 order by cid`, t.name)
	for _, c := range slices.SortedFunc(slices.Values(t.columns), func(a, b column) int { return a.keyPosition - b.keyPosition }) {
		if c.keyPosition > 0 {
			t.key = append(t.key, c.name)
		}
	}
	return t, err
}

// column returns nil if there is none of that name.
func (t *table) column(name string) *column {
	for i := range t.columns {
		if fold(t.columns[i].name) == fold(name) {
			return &t.columns[i]
		}
	}
	return nil
}

// countUpTo counts rows, but stops at limit, so it is quick on a large table. -1 is no limit.
func countUpTo(ctx context.Context, q querier, name string, limit int64) (int64, error) {
	var n int64
	err := q.QueryRowContext(ctx, `select count(*) from (select 1 from `+quote(name)+` limit ?)`, limit).Scan(&n)
	return n, err
}

// reserved reports whether a table belongs to SQLite or to ferry.
func reserved(name string) bool {
	return strings.HasPrefix(fold(name), "sqlite_") || strings.HasPrefix(fold(name), "_ferry_")
}
