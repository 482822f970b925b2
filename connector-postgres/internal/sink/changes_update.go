package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
)

// errUnevenPuts means that the puts and the rows that they changed differ in number, as when two have one key.
var errUnevenPuts = errors.New("the rows that were put are not the rows that changed")

// updates reports whether the fast path must use UPDATE: the table has columns that the flow doesn't give, or values that need a
// cast.
func (t *change) updates() bool {
	return !t.Whole || slices.ContainsFunc(t.puts.codecs, func(codec wire.Codec) bool { return codec.Carrier != "" })
}

// mayUpdate reports whether one statement can take all the puts as its parameters, with no check of their values.
func (t *change) mayUpdate() bool {
	return t.puts.rows*int64(len(t.puts.sent)) <= math.MaxUint16 && !slices.ContainsFunc(t.puts.sent, func(c target.Column) bool {
		return mayRespell(c) || c.Fixed && !slices.Contains(t.plan.Key, c.Name)
	})
}

// update changes the rows that have the puts' keys, and inserts the other puts. ON CONFLICT would compute defaults for both.
func (c *changes) update(ctx context.Context, t *change) error {
	stored := newStoredRows(t.puts.loader)
	var params [][]byte
	var rows, assignments []string
	for data := stored.rest; len(data) > 0; {
		var values []string
		place := 0
		data = data[eachField(data, func(value []byte) {
			if stored.stored[place] {
				params = append(params, value)
				values = append(values, parameter(len(params), t.puts.sent[place]))
			}
			place++
		}):]
		rows = append(rows, "("+strings.Join(values, ", ")+")")
	}
	for _, name := range stored.names {
		if !t.written(name).Fixed {
			assignments = append(assignments, session.Quote(name)+" = t."+session.Quote(name))
		}
	}
	updated, fresh := "SELECT WHERE false", "t"
	if key := t.plan.Key; len(key) > 0 {
		updated, fresh = "SELECT FROM t, "+t.Rows()+" r WHERE "+equalKeys(key, key), "t WHERE NOT EXISTS (SELECT FROM "+t.Rows()+" r WHERE "+equalKeys(key, key)+")"
		if assignments != nil {
			updated = "UPDATE " + t.Rows() + " r SET " + strings.Join(assignments, ", ") + " FROM t WHERE " + equalKeys(key, key) + " RETURNING 1"
		}
	}
	sql := fmt.Sprintf("WITH t(%s) AS (VALUES %s), updated AS (%s), inserted AS (%s RETURNING 1) SELECT (SELECT count(*) FROM updated) + (SELECT count(*) FROM inserted)",
		session.QuoteAll(stored.names), strings.Join(rows, ", "), updated, insertSQL(t.Relation, stored.names, fresh))
	result := c.PgConn().ExecParams(ctx, sql, params, nil, []int16{pgtype.BinaryFormatCode}, nil).Read()
	if result.Err == nil && firstNumber(result) != t.puts.rows {
		return errUnevenPuts
	}
	return result.Err
}

// parameter is the SQL of a column's value, which is sent as COPY would take it.
func parameter(number int, column target.Column) string {
	return fmt.Sprintf("$%d::%s::%s", number, cmp.Or(column.Codec.Carrier, column.SQL), column.SQL)
}
