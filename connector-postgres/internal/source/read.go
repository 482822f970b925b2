package source

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/changelog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// Column is a column to read, and the form to read it in.
type Column struct {
	Name  string
	Codec wire.Codec
}

// Table is a table for [ReadTable].
type Table struct {
	Name session.Name
	// Partitioned means that its rows are in partitions. Tables that only inherit from it are not read.
	Partitioned bool
	// RowSecurity means that policies apply, and may hide rows.
	RowSecurity bool
	// UserPath means that its indexes call functions which may count on the role's search path.
	UserPath bool
	Columns  []Column
	// Application, if set, is the application_name under which it is read.
	Application string
	// Where, if set, is a condition that an index serves, with the Schemas of its operators. It takes the place of a part's bounds.
	Where   session.Query
	Schemas []string
	// Unforced reads it with its forced row security lifted.
	Unforced bool
}

// Read implements [registry.Source].
func (s *Source) Read(ctx context.Context, request registry.ReadRequest, emit func(registry.Batch) error) error {
	r, err := s.newRead(request)
	if err != nil {
		return err
	}
	if err := r.bound(request.Partition); err != nil {
		return err
	}
	if r.origin != nil {
		return s.readUnmoved(ctx, r, emit)
	}
	return r.run(ctx, s.db, emit)
}

// ReadTable is [Source.Read] for a part from [PartitionTable].
func ReadTable(ctx context.Context, db *session.DB, from Table, part registry.Partition, limits registry.BatchLimits, emit func(registry.Batch) error) error {
	relation := &catalog.Relation{Name: from.Name, Kind: catalog.Table}
	if from.Partitioned {
		relation.Kind = catalog.PartitionedTable
	}
	relation.RowSecurity = from.RowSecurity
	r := read{table: table{Relation: relation, rowSecurity: from.RowSecurity, userPath: from.UserPath, unforced: from.Unforced}, columns: from.Columns, limits: limits}
	r.application, r.filter = from.Application, filter{from.Where, from.Schemas}
	if err := r.bound(part); err != nil {
		return err
	}
	return r.run(ctx, db, emit)
}

// read is one query for rows.
type read struct {
	table   table
	columns []Column
	// computed, if set, has the SQL of each column, which is then no column of the table.
	computed []string
	filter   filter
	snapshot string
	// origin is set for a source's range of pages.
	origin *origin
	limits registry.BatchLimits
	// expected is a guess at the count of rows, or zero.
	expected    int64
	application string
}

func (s *Source) newRead(request registry.ReadRequest) (read, error) {
	t, err := s.tableOf(request.Entity)
	if err != nil {
		return read{}, err
	}
	r := read{table: t, snapshot: request.Snapshot, limits: request.Limits}
	for _, selection := range request.Selections {
		column, err := t.Selected(selection)
		if err != nil {
			return read{}, err
		}
		r.columns = append(r.columns, Column{column.Name, wire.InForm(selection.Form, t.Encoding, &column.Type)})
	}
	return r, nil
}

func (r *read) bound(part registry.Partition) error {
	r.expected = part.Rows
	if len(part.Bounds) == 0 || string(part.Bounds) == "null" {
		return nil
	}
	var b bounds
	if err := json.Unmarshal(part.Bounds, &b); err != nil || !b.valid() {
		return fmt.Errorf("the stored bounds of a partition of `%s` are damaged", r.table.Name)
	}
	if r.filter = b.filter(); b.Pages != nil {
		r.origin = b.Pages.Origin
	}
	return nil
}

func (r *read) mode() session.Mode {
	mode := r.table.mode()
	if r.filter.SQL != "" {
		mode.Schemas = r.filter.schemas
		// Left to its estimates, the planner may scan the whole table for each range. With room for an
		// exact bitmap, a key that is scattered over the table costs one visit to each page that has it.
		mode.Settings = [][2]string{{"enable_seqscan", "off"}, {"enable_tidscan", "on"}, {"work_mem", "32MB"}, {"max_parallel_workers_per_gather", "0"}}
	}
	if r.application != "" {
		mode.Settings = append(mode.Settings, [2]string{"application_name", r.application})
	}
	if r.snapshot != "" {
		mode = r.table.join(mode, r.snapshot)
	}
	return mode
}

// output is where a column of the batch comes from.
type output struct {
	wire.Decoder
	result int
}

// query fetches a value once, however many columns are made from it.
func (r *read) query() (session.Query, []output) {
	type result struct {
		sql    string
		format int16
	}
	query := r.filter.Query
	places := map[result]int{}
	var selected []string
	outputs := make([]output, len(r.columns))
	for i, column := range r.columns {
		sql, text := column.Codec.Select(session.Quote(column.Name))
		wanted := result{sql, pgtype.BinaryFormatCode}
		if r.computed != nil {
			wanted.sql = r.computed[i]
		}
		if text {
			wanted.format = pgtype.TextFormatCode
		}
		if _, ok := places[wanted]; !ok {
			places[wanted] = len(selected)
			selected, query.ResultFormats = append(selected, wanted.sql), append(query.ResultFormats, wanted.format)
		}
		outputs[i] = output{wire.NewDecoder(column.Codec), places[wanted]}
	}
	query.SQL = r.selectSQL(selected)
	return query, outputs
}

func (r *read) run(ctx context.Context, db *session.DB, emit func(registry.Batch) error) error {
	types := make([]registry.Type, len(r.columns))
	for i, column := range r.columns {
		types[i] = column.Codec.Type
	}
	batcher := registry.NewBatcher(types, r.limits, func(batch registry.Batch) error {
		if err := ctx.Err(); err != nil { // the driver would first hand over all that it has buffered
			return err
		}
		return emit(batch)
	})
	query, outputs := r.query()
	query.Check = r.check()
	if r.table.live && r.snapshot == "" {
		query.Then = changelog.FlushSQL
	}
	var emitErr error
	err := db.Stream(ctx, r.mode(), query, func(rows *pgconn.ResultReader) error {
		if err := r.checkTypes(rows.FieldDescriptions(), outputs); err != nil {
			return err
		}
		emitErr = r.decodeRows(rows, outputs, batcher)
		return emitErr
	})
	switch {
	case emitErr != nil:
		return emitErr
	case err != nil:
		return fmt.Errorf("reading `%s`: %w", r.table.Name, blameSnapshot(r.snapshot, err))
	}
	return batcher.Flush()
}

// checkTypes keeps the bytes of a column whose type has changed from being taken for the old type's.
func (r *read) checkTypes(results []pgconn.FieldDescription, outputs []output) error {
	for i, column := range r.columns {
		if at := outputs[i].result; at >= len(results) || !column.Codec.Matches(results[at].DataTypeOID) {
			return fmt.Errorf("the type of the column `%s` has changed since the run was planned", column.Name)
		}
	}
	return nil
}

func (r *read) decodeRows(rows *pgconn.ResultReader, outputs []output, batcher *registry.Batcher) error {
	for first := true; rows.NextRow(); first = false {
		values, size := rows.Values(), 0
		if first {
			r.reserve(batcher, outputs, values)
		}
		for i := range outputs {
			out := &outputs[i]
			value := values[out.result]
			size += len(value)
			if err := out.Decode(batcher.Columns[i], value); err != nil {
				batcher.Fail(i, err, nil)
			}
		}
		if err := batcher.EndRow(size); err != nil {
			return err
		}
	}
	return nil
}

// reserve sizes the first batch as if all rows were like this one. The batcher sizes the others.
func (r *read) reserve(batcher *registry.Batcher, outputs []output, values [][]byte) {
	size := 1
	for _, out := range outputs {
		size += 4 + len(values[out.result])
	}
	rows := int(min(max(r.expected, 0), int64(r.limits.Rows), int64(r.limits.Bytes/size)))
	for i, out := range outputs {
		batcher.Columns[i].Grow(rows, rows*len(values[out.result]))
	}
}
