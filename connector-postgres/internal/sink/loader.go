package sink

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// loader turns one target's batches into COPY data.
type loader struct {
	table
	into target.Relation
	// scratch is the temporary table that COPY fills in place of into, if any.
	scratch string
	// sent are the columns that COPY gets, with their places in a batch and their codecs.
	sent   []target.Column
	places []int
	codecs []wire.Codec
	buffer []byte
	// guard, if set, decides which rows may be replaced; see guard.go.
	guard registry.RowGuard
	// ownRows is the number of rows that the last move stored, plus those that it showed to the guard.
	ownRows int64
	// unstored counts the rows that were encoded and are not in the table yet. missing counts those that a trigger or rule discarded.
	unstored, missing int64
}

func newLoader(t table, number int, indirect bool) *loader {
	l := &loader{table: t}
	if indirect {
		l.scratch = fmt.Sprintf("pg_temp.ferry_%d", number)
	}
	for i, column := range t.Columns {
		if !column.Absent && (indirect || !column.Generated) {
			l.sent, l.places, l.codecs = append(l.sent, column), append(l.places, i), append(l.codecs, column.Codec)
		}
	}
	l.addRawColumns()
	l.reset()
	return l
}

func (l *loader) reset() {
	l.empty()
	l.buffer = append(l.buffer, wire.CopyHeader...)
}

// empty keeps the buffer's room, unless a few large rows have made that too much to hold on to.
func (l *loader) empty() {
	if l.buffer = l.buffer[:0]; cap(l.buffer) > 2*turnBytes {
		l.buffer = nil
	}
}

func (l *loader) encode(batch registry.Batch) {
	if batch.Rows == 0 {
		return
	}
	l.unstored += int64(batch.Rows)
	sent := registry.Batch{Rows: batch.Rows}
	for _, place := range l.places {
		sent.Columns = append(sent.Columns, batch.Columns[place])
	}
	if len(l.buffer) == cap(l.buffer) || cap(l.buffer) < streamBytes { // one allocation, not a dozen
		l.buffer = slices.Grow(l.buffer, int(min(sent.Bytes(), turnBytes))+4*batch.Rows*len(l.places))
	}
	l.buffer = wire.AppendRows(l.buffer, l.codecs, sent)
}

func (l *loader) copySQL() string {
	if l.scratch != "" {
		return "COPY " + l.scratch + " FROM STDIN (FORMAT binary)"
	}
	return "COPY " + l.into.Name.SQL() + " (" + session.QuoteAll(columnNames(l.sent)) + ") FROM STDIN (FORMAT binary)"
}

// copy sends the buffer as the end of a stream or, if that is nil, as a COPY of its own.
func (l *loader) copy(ctx context.Context, conn *pgconn.PgConn, open *stream) (err error) {
	if open == nil && len(l.buffer) == len(wire.CopyHeader) {
		return nil
	}
	defer l.reset()
	l.buffer = append(l.buffer, wire.CopyTrailer...)
	var tag pgconn.CommandTag
	if open != nil {
		tag, err = open.end(ctx, l.buffer)
	} else {
		tag, err = conn.CopyFrom(ctx, bytes.NewReader(l.buffer), l.copySQL())
	}
	if l.scratch == "" {
		l.unstored -= tag.RowsAffected()
	}
	return err
}

func (l *loader) createScratch() string {
	definitions := make([]string, len(l.sent))
	for i, column := range l.sent {
		definitions[i] = session.Quote(column.Name) + " " + cmp.Or(column.Codec.Carrier, column.SQL)
	}
	return "CREATE TEMP TABLE " + l.scratch + " (" + strings.Join(append(definitions, l.rawDefinitions()...), ", ") + ") ON COMMIT DROP"
}

// fresh is the scratch table's rows in the target's types, for a FROM clause.
func (l *loader) fresh() string {
	values := make([]string, len(l.sent))
	for i, column := range l.sent {
		values[i] = l.freshValue(i, column)
	}
	return "(SELECT " + strings.Join(values, ", ") + " FROM " + l.scratch + ")"
}

// filled is fresh with the server's defaults in place of nulls, for `or_default`. A row that is replaced keeps its stored value
// instead. Each read computes the defaults again and uses up sequence values, so only the statement that stores the rows may read
// it.
func (l *loader) filled() string {
	if !slices.ContainsFunc(l.sent, func(column target.Column) bool { return column.Default != "" }) {
		return l.fresh()
	}
	values := make([]string, len(l.sent))
	for i, column := range l.sent {
		name, kept := session.Quote(column.Name), ""
		if l.Merges {
			kept = "(SELECT r." + name + " FROM " + l.Rows() + " r WHERE " + equalKeys(l.plan.Key, l.plan.Key) + "), "
		}
		if values[i] = "t." + name; column.Default != "" {
			values[i] = "coalesce(t." + name + ", " + kept + column.Default + ") AS " + name
		}
	}
	return "(SELECT " + strings.Join(values, ", ") + " FROM " + l.fresh() + " t)"
}

func columnNames(columns []target.Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return names
}

// CheckRows implements [registry.RowChecker].
func (s *Sink) CheckRows(plan *registry.TargetPlan, batch registry.Batch) []registry.Fault {
	t, err := s.tableOf(plan)
	if err != nil || batch.Rows == 0 {
		return nil // Begin reports a plan that can't be read
	}
	codecs := make([]wire.Codec, len(t.Columns))
	for i, column := range t.Columns {
		codecs[i] = column.Codec
	}
	faults := wire.Check(codecs, batch)
	for i, column := range t.Columns {
		for row := 0; column.Absent && row < batch.Rows; row++ {
			if !batch.Columns[i].IsNull(row) {
				err := fmt.Errorf("the record has fields that the flow does not name, and the table has no column `%s` for them", column.Name)
				faults = append(faults, registry.Fault{Row: row, Column: i, Err: err})
			}
		}
	}
	slices.SortStableFunc(faults, func(a, b registry.Fault) int { return cmp.Compare(a.Row, b.Row) })
	return faults
}
