package sink

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// maxRefused bounds the memory that refused rows take. The engine finds the others when it compares again.
const maxRefused = 50_000

func (c *changes) full() bool { return len(c.refused) >= maxRefused }

// splitRow returns the fields of the first row of some COPY data.
func splitRow(data []byte) (fields [][]byte) {
	eachField(data, func(field []byte) { fields = append(fields, field) })
	return fields
}

// eachField visits the fields of the first row, and returns its size.
func eachField(data []byte, visit func([]byte)) (size int) {
	size = 2
	for range binary.BigEndian.Uint16(data) {
		length := int(int32(binary.BigEndian.Uint32(data[size:])))
		if size += 4; length < 0 {
			visit(nil)
			continue
		}
		visit(data[size : size+length])
		size += length
	}
	return size
}

// rowStarts returns where each row of some COPY data begins, and where the last one ends.
func rowStarts(data []byte) []int {
	starts := []int{0}
	for at := 0; at < len(data); starts = append(starts, at) {
		at += eachField(data[at:], func([]byte) {})
	}
	return starts
}

// refuse adds a row to those that are refused. value returns the encoded value of each key column, and its codec.
func (c *changes) refuse(t *change, cause *registry.RowError, value func(place int, column target.Column) ([]byte, wire.Codec)) error {
	key := registry.Batch{Rows: 1}
	for i, column := range t.keyColumns() {
		builder := registry.NewBuilder(column.Codec.Type)
		encoded, codec := value(i, column)
		decoder := wire.NewDecoder(codec)
		if err := decoder.Decode(builder, encoded); err != nil {
			return fmt.Errorf("a row of `%s` is refused (%s), and its `%s` can't be read: %w", t.plan.Spec.Name, cause.Error(), column.Name, err)
		}
		key.Columns = append(key.Columns, builder.Finish())
	}
	cause.Target = t.plan.Spec.Name
	c.refused = append(c.refused, registry.RefusedRow{Target: t.place, Key: key, Cause: cause})
	return nil
}

// refuseFields refuses a put, given as a row of its temporary table.
func (c *changes) refuseFields(t *change, fields [][]byte, cause *registry.RowError) error {
	number := int64(binary.BigEndian.Uint64(fields[len(t.puts.sent)-1]))
	if t.refused[number] {
		return nil
	}
	t.refused[number] = true
	return c.refuse(t, cause, func(_ int, column target.Column) (value []byte, codec wire.Codec) {
		for i, place := range t.puts.places { // a value that came raw is in a second field
			if t.puts.Columns[place].Name == column.Name && fields[i] != nil {
				value = fields[i]
			}
		}
		return value, wire.Codec{Type: column.Codec.Type}
	})
}

// eachRow runs a query for as many rows as may still be refused.
func (c *changes) eachRow(ctx context.Context, query string, formats []int16, visit func(values [][]byte) error) error {
	rows := c.PgConn().ExecParams(ctx, fmt.Sprint(query, " LIMIT ", max(maxRefused-len(c.refused), 0)), nil, nil, nil, formats)
	var err error
	for err == nil && rows.NextRow() {
		err = visit(rows.Values())
	}
	if _, closeErr := rows.Close(); err == nil {
		err = closeErr
	}
	return err
}

// refusePuts refuses the puts that a query lists, each as its number and a text for cause.
func (c *changes) refusePuts(ctx context.Context, t *change, query string, cause func(shown string) *registry.RowError) error {
	query = "SELECT s.*, bad.shown::text FROM (" + query + ") bad(number, shown) JOIN " + t.puts.scratch + " s ON s." + numberOf + " = bad.number"
	// Sorting keeps the LIMIT from luring the planner into a plan that is quick only if many rows are bad.
	return c.eachRow(ctx, query+" ORDER BY bad.number + 0", []int16{pgtype.BinaryFormatCode}, func(values [][]byte) error {
		return c.refuseFields(t, values, cause(string(values[len(values)-1])))
	})
}

func (c *changes) refusePut(ctx context.Context, t *change, number int64, cause *registry.RowError) error {
	return c.refusePuts(ctx, t, fmt.Sprintf("SELECT %d, ''", number), func(string) *registry.RowError { return cause })
}

// refuseStored refuses the table's rows, called t, of a FROM and WHERE. shown is the SQL of a text for cause.
func (c *changes) refuseStored(ctx context.Context, t *change, shown, from string, cause func(shown string) *registry.RowError) error {
	values, formats := []string{shown}, []int16{pgtype.TextFormatCode}
	for _, column := range t.keyColumns() {
		sql, text := column.Codec.Select("t." + session.Quote(column.Name))
		if column.Absent {
			sql = "NULL"
		}
		if values, formats = append(values, sql), append(formats, pgtype.BinaryFormatCode); text {
			formats[len(formats)-1] = pgtype.TextFormatCode
		}
	}
	return c.withPinnedFormats(ctx, func() error {
		return c.eachRow(ctx, "SELECT "+strings.Join(values, ", ")+" "+from+" ORDER BY 1", formats, func(values [][]byte) error {
			return c.refuse(t, cause(string(values[0])), func(place int, column target.Column) ([]byte, wire.Codec) { return values[1+place], column.Codec })
		})
	})
}

// withPinnedFormats has values printed as they are when rows are read back.
func (c *changes) withPinnedFormats(ctx context.Context, work func() error) error {
	pin, unpin := session.PinFormats()
	if err := c.exec(ctx, pin...); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return c.exec(ctx, unpin...)
}

// isolate bisects the puts, and refuses those for which a statement fails. statement gets a condition that selects some puts under
// the alias t, and its changes are rolled back. column is as for blame. keep says which errors count.
func (c *changes) isolate(ctx context.Context, t *change, column string, statement func(among string) []string, keep func(*pgconn.PgError) bool) error {
	try := func(from, to int64) error {
		among := fmt.Sprintf("t.%s >= %d AND t.%[1]s < %[3]d", numberOf, from, to)
		err := c.exec(ctx, slices.Concat([]string{savepoint}, statement(among), []string{rollbackTo, release})...)
		return t.puts.blame(c.recoverFrom(ctx, err), column)
	}
	return c.bisect(1, t.puts.rows+1, try, func(number int64, cause *registry.RowError) error {
		if !keep(serverErrorOf(cause)) {
			return nil
		}
		return c.refusePut(ctx, t, number, cause)
	})
}

func anyError(*pgconn.PgError) bool { return true }
