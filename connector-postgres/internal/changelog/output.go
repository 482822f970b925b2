package changelog

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

var batchLimits = registry.BatchLimits{Rows: 8192, Bytes: 1 << 20}

// bufferedBytes bounds what all of a round's outputs hold together.
const bufferedBytes = 4 << 20

// travelsInBinary reports whether the table's changes can be read in binary form. The server must be able to send every
// column that way, and each selected column must come just as a read would fetch it.
func (t *table) travelsInBinary(log registry.Log) bool {
	binary := true
	for i := range t.Columns {
		// A column whose own type has no binary form comes as text, but a part that has none is an error.
		if whole := t.Columns[i].Type.Underlying(); whole.Kind != catalog.Base {
			whole.Walk(func(part *catalog.Type) { binary = binary && part.Binary })
		}
	}
	for _, entry := range t.wanted {
		for _, selection := range log.Entries[entry].Selections {
			column := t.Column(selection.Path[0])
			codec := wire.InForm(selection.Form, t.Encoding, &column.Type)
			binary = binary && !codec.Text && codec.Cast == "" && (t.Encoding == "" || wire.Typed(&column.Type).Width() > 0)
		}
	}
	return binary
}

type outputKey struct {
	entry int
	kind  registry.ChangeKind
}

// output builds the batches of one kind of change for one entry. It decodes binary values itself. Values that came as
// text are sent back to the server, which converts them to what a read would fetch.
type output struct {
	collector *collector
	table     *table
	columns   []*catalog.Column
	codecs    []wire.Codec
	decoders  []wire.Decoder
	batcher   *registry.Batcher
	// texts has each column's values that wait for the server.
	texts [][][]byte
}

func (c *collector) output(t *table, entry int, kind registry.ChangeKind) *output {
	if o := c.outputs[outputKey{entry, kind}]; o != nil {
		return o
	}
	o := &output{collector: c, table: t}
	var types []registry.Type
	for _, selection := range c.log.Entries[entry].Selections {
		column := t.Column(selection.Path[0])
		codec := wire.InForm(selection.Form, t.Encoding, &column.Type)
		o.columns, o.codecs, o.decoders = append(o.columns, column), append(o.codecs, codec), append(o.decoders, wire.NewDecoder(codec))
		types = append(types, codec.Type)
	}
	o.texts = make([][][]byte, len(types))
	o.batcher = registry.NewBatcher(types, batchLimits, func(batch registry.Batch) error {
		if err := c.ctx.Err(); err != nil {
			return err
		}
		return c.emit(registry.Changed{Entry: entry, Kind: kind, Batch: batch})
	})
	c.outputs[outputKey{entry, kind}] = o
	return o
}

func (o *output) add(row [][]byte) error {
	const overhead = 24
	for _, value := range row {
		o.collector.buffered += overhead + len(value)
	}
	if o.collector.binary {
		return o.decode(row)
	}
	for i, value := range row {
		o.texts[i] = append(o.texts[i], slices.Clone(value))
	}
	return nil
}

func (o *output) decode(row [][]byte) error {
	size := 0
	for i, value := range row {
		size += len(value)
		if err := o.decoders[i].Decode(o.batcher.Columns[i], value); err != nil {
			o.batcher.Fail(i, err, nil)
		}
	}
	return o.batcher.EndRow(size)
}

// flush passes on all that the outputs hold, and drops them, so that none keeps a large buffer.
func (c *collector) flush() error {
	for _, o := range c.outputs {
		if err := o.convert(); err != nil {
			return err
		}
		if err := o.batcher.Flush(); err != nil {
			return err
		}
	}
	clear(c.outputs)
	clear(c.routes)
	c.buffered = 0
	return nil
}

// convert runs in the round's own transaction, since the other connection is busy with the log.
func (o *output) convert() error {
	c := o.collector
	if len(o.texts[0]) == 0 || c.allDirty[o.table] {
		return nil
	}
	query, err := o.conversion()
	if err != nil {
		return err
	}
	result := c.inSavepoint(query)
	if server, ok := errors.AsType[*pgconn.PgError](result.Err); ok && (strings.HasPrefix(server.Code, "22") || strings.HasPrefix(server.Code, "23")) {
		c.allDirty[o.table] = true // a value that its type once took, and takes no more
		return nil
	} else if result.Err != nil {
		return fmt.Errorf("reading the changes to `%s`: %w", o.table.Name, session.Classify(result.Err))
	}
	for _, row := range result.Rows {
		if err := o.decode(row); err != nil {
			return err
		}
	}
	return nil
}

func (o *output) conversion() (query session.Query, err error) {
	var selected, cast, params, names []string
	types := pgtype.NewMap()
	for i, column := range o.columns {
		name := fmt.Sprint("c", i)
		sql, text := o.codecs[i].Select(name)
		format := int16(pgtype.BinaryFormatCode)
		if text {
			format = pgtype.TextFormatCode
		}
		array, err := types.Encode(pgtype.ByteaArrayOID, pgtype.BinaryFormatCode, o.texts[i], nil)
		if err != nil {
			return query, err
		}
		query.Params, query.ResultFormats = append(query.Params, array), append(query.ResultFormats, format)
		selected, names, params = append(selected, sql), append(names, name), append(params, fmt.Sprintf("$%d::bytea[]", i+1))
		cast = append(cast, fmt.Sprintf("convert_from(%s, getdatabaseencoding())::%s AS %[1]s", name, column.Type.Underlying().SQL))
	}
	query.ParamFormats = []int16{pgtype.BinaryFormatCode}
	query.SQL = fmt.Sprintf("SELECT %s FROM (SELECT %s FROM unnest(%s) logged(%s) OFFSET 0) typed",
		strings.Join(selected, ", "), strings.Join(cast, ", "), strings.Join(params, ", "), strings.Join(names, ", "))
	return query, nil
}

// inSavepoint runs a query in the round's transaction, in a savepoint, so that a failure doesn't end the transaction.
func (c *collector) inSavepoint(query session.Query) *pgconn.Result {
	c.snapshotMu.Lock()
	defer c.snapshotMu.Unlock()
	if c.snapshotTx == nil {
		return &pgconn.Result{Err: registry.Classify(registry.Transient, registry.ErrSnapshotLost)}
	}
	conn := c.snapshotTx.PgConn()
	if err := conn.Exec(c.ctx, "SAVEPOINT converting; SET LOCAL search_path = pg_catalog").Close(); err != nil {
		return &pgconn.Result{Err: err}
	}
	result := conn.ExecParams(c.ctx, query.SQL, query.Params, nil, query.ParamFormats, query.ResultFormats).Read()
	if err := conn.Exec(c.ctx, "ROLLBACK TO converting; RELEASE converting").Close(); err != nil {
		result.Err = err
	}
	return result
}
