package sink

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// ScanRows implements [registry.RowScanner]. A row's content is the name and text of each value that is not null.
func (s *Sink) ScanRows(ctx context.Context, scan registry.RowScan, visit func(id int64, content []byte) error) error {
	t, err := s.tableOf(&scan.Target)
	if err != nil {
		return err
	}
	mode := s.readingMode()
	mode.Unforced = unforced(t)
	mode.RawText, mode.OwnFormats, mode.UserPath = true, false, t.UserPath || t.RowSecurity
	query, err := s.scanQuery(ctx, mode, t, scan.Unwritten)
	if err != nil || query.SQL == "" {
		return err
	}
	return s.db.Stream(ctx, mode, query, func(rows *pgconn.ResultReader) error {
		return eachContent(rows, scan.ID, visit)
	})
}

// eachContent visits the whole rows of a result. idColumn may be empty.
func eachContent(rows *pgconn.ResultReader, idColumn string, visit func(id int64, content []byte) error) error {
	fields := rows.FieldDescriptions()
	idPlace := slices.IndexFunc(fields, func(f pgconn.FieldDescription) bool { return f.Name == idColumn })
	var content []byte
	for rows.NextRow() {
		content = content[:0]
		for i, value := range rows.Values() {
			if value != nil {
				content = append(append(content, fields[i].Name...), 0)
				content = append(binary.AppendUvarint(content, uint64(len(value))), value...)
			}
		}
		var id int64
		if idPlace >= 0 {
			id = wholeNumber(rows.Values()[idPlace])
		}
		if err := visit(id, content); err != nil {
			return err
		}
	}
	return nil
}

// selectWhole is the query for whole rows, up to its FROM.
func selectWhole(conn *pgconn.PgConn, status *owntables.Status) session.Query {
	encoding := session.EncodingOf(conn)
	if len(encoding.Undefined()) == 0 {
		return session.Query{SQL: "SELECT * "}
	}
	return session.Query{SQL: "SELECT " + unconverted(status.ColumnNames(), encoding) + " ", ResultFormats: []int16{pgtype.BinaryFormatCode}}
}

// wholeNumber reads `7`, a numeric's `7.00` or a padded `7  `. Anything else is 0.
func wholeNumber(text []byte) int64 {
	whole, fraction, _ := bytes.Cut(bytes.TrimRight(text, " "), []byte("."))
	n, err := strconv.ParseInt(string(whole), 10, 64)
	if err != nil || len(bytes.Trim(fraction, "0")) > 0 {
		return 0
	}
	return n
}

// scanQuery is empty if no row can be wanted.
func (s *Sink) scanQuery(ctx context.Context, mode session.Mode, t table, unwritten bool) (query session.Query, err error) {
	err = s.db.InTx(ctx, mode, func(tx *session.Tx) error {
		status, err := s.own.Status(ctx, tx, []catalog.Name{t.Name}, 0)
		if err != nil || status[t.Name].OID == 0 {
			return err
		}
		all := selectWhole(tx.PgConn(), status[t.Name])
		all.SQL += "FROM " + target.Relation{Name: t.Name, Partitioned: status[t.Name].Partitioned}.Rows()
		if !unwritten {
			query = all
			return nil
		}
		// No digest covers a column with a server default.
		digested := slices.DeleteFunc(slices.Clone(t.Columns), func(column target.Column) bool { return column.Default != "" })
		conditions, err := unwrittenConditions(ctx, tx, status[t.Name].OID, "attname <> ALL ("+session.TextArray(columnNames(digested))+")")
		if len(conditions) > 0 {
			query = all
			query.SQL += " WHERE " + strings.Join(conditions, " OR ")
		}
		return err
	})
	return query, err
}

// unconverted selects each column's text as bytes, since the server can't convert all that some encodings store.
func unconverted(columns []string, encoding session.Encoding) string {
	values := make([]string, len(columns))
	for i, name := range columns {
		values[i] = fmt.Sprintf("CASE WHEN num_nulls(%[1]s) = 0 THEN convert_to(format('%%s', %[1]s), %[2]s) END AS %[1]s", session.Quote(name), session.Literal(string(encoding)))
	}
	return strings.Join(values, ", ")
}

// unwrittenConditions returns a condition for each column that which selects from pg_attribute. It is true of a row whose value
// there is neither null nor the column's constant default. Generated columns are left out.
func unwrittenConditions(ctx context.Context, tx *session.Tx, oid uint32, which string) (conditions []string, err error) {
	results, err := session.Exec(ctx, tx, fmt.Sprintf(`SELECT attname, pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)
		FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
		WHERE attrelid = %d AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND %s`, oid, which))
	if err != nil {
		return nil, err
	}
	for _, row := range results[0].Rows {
		column, fallback := session.Quote(string(row[0])), cmp.Or(string(row[1]), string(row[2]))
		condition := "num_nulls(" + column + ") = 0"
		if fallback != "" && catalog.IsConstant(fallback) {
			// The CASE gives the default the column's type, and jsonb compares types that have no `=`.
			condition += fmt.Sprintf(" AND to_jsonb(%[1]s) IS DISTINCT FROM to_jsonb(CASE WHEN false THEN %[1]s ELSE %[2]s END)", column, fallback)
		}
		conditions = append(conditions, condition)
	}
	return conditions, nil
}
