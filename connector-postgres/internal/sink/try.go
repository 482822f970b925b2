package sink

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// TryRows implements [registry.RowTrier].
func (s *Sink) TryRows(ctx context.Context, plan *registry.TargetPlan, batch registry.Batch) (faults []registry.Fault, _ error) {
	t, err := s.tableOf(plan)
	if err != nil || batch.Rows == 0 {
		return nil, err
	}
	var untried registry.Refusal
	const readOnlyTransaction = "25006" // a check has tried to write, as nextval does
	for i, column := range t.Columns {
		// Only the server knows an enum, a domain or a type that it parses from text. Those of the user have a schema in their names.
		if !plan.Exists || column.Codec.Type.Kind == registry.KindOpaque || column.Codec.Carrier == "" && !strings.Contains(column.SQL, ".") {
			continue
		}
		found, err := s.tryColumn(ctx, t, i, batch.Columns[i])
		if session.HasCode(err, readOnlyTransaction) {
			untried = append(untried, registry.Problem{Message: fmt.Sprintf("the checks of the column `%s`", column.Name)})
		} else if err != nil {
			return nil, fmt.Errorf("trying the values of `%s`: %w", column.Name, err)
		}
		faults = append(faults, found...)
	}
	for _, check := range t.Checks {
		found, err := s.tryCheck(ctx, t, check, batch, faults)
		if session.HasCode(err, readOnlyTransaction) {
			untried = append(untried, registry.Problem{Message: fmt.Sprintf("the check `%s`", check.Name)})
		} else if err != nil {
			return nil, fmt.Errorf("trying the check `%s`: %w", check.Name, err)
		}
		faults = append(faults, found...)
	}
	if faults = append(faults, tooWide(t.Columns, batch)...); untried != nil {
		return faults, untried
	}
	return faults, nil
}

// tryColumn has the server cast each distinct value, or each element of an array.
func (s *Sink) tryColumn(ctx context.Context, t table, i int, values arrow.Array) (faults []registry.Fault, _ error) {
	column, rows := t.Columns[i], values.Len()
	valueType, cast := column.Codec.Type, "v::"+column.SQL
	span := func(row int) (from, to int64) { return int64(row), int64(row + 1) }
	whole := values
	if list, ok := values.(*array.List); ok {
		if !strings.HasSuffix(column.SQL, "[]") {
			return nil, nil // a domain over an array
		}
		values, valueType, cast, span = list.ListValues(), *valueType.Elem, "ARRAY[v]::"+column.SQL, list.ValueOffsets
	}
	var distinct []int32
	holders := map[string][]int{}
	for row := range rows {
		for at, to := span(row); at < to && whole.IsValid(row); at++ {
			if values.IsNull(int(at)) {
				continue
			}
			text := values.ValueStr(int(at))
			if holders[text] == nil {
				distinct = append(distinct, int32(at))
			}
			holders[text] = append(holders[text], row)
		}
	}
	err := bisect(distinct, true, func(some []int32) error {
		param, oid := wire.AppendArray(nil, valueType, take(values, some))
		return s.read(ctx, []table{t}, func(tx *session.Tx) error {
			sql := "SELECT count(" + cast + ") FROM unnest($1) v"
			return session.Classify(tx.PgConn().ExecParams(ctx, sql, [][]byte{param}, []uint32{oid}, []int16{pgtype.BinaryFormatCode}, nil).Read().Err)
		})
	}, func(at int32, cause error) {
		for _, row := range holders[values.ValueStr(int(at))] {
			faults = append(faults, registry.Fault{Row: row, Column: i, Err: cause})
		}
	})
	return faults, err
}

// bisect calls try on some values, and halves them while the server refuses one. It passes each such value to blame. cast is as for
// [isRowsFault].
func bisect(some []int32, cast bool, try func([]int32) error, blame func(at int32, cause error)) error {
	if len(some) == 0 {
		return nil
	}
	err := try(some)
	server, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok || !isRowsFault(server, cast):
		return err
	case len(some) == 1:
		blame(some[0], errors.New(describe(server)))
		return nil
	}
	if err := bisect(some[:len(some)/2], cast, try, blame); err != nil {
		return err
	}
	return bisect(some[len(some)/2:], cast, try, blame)
}

func take(values arrow.Array, rows []int32) arrow.Array {
	return registry.Batch{Rows: values.Len(), Columns: []arrow.Array{values}}.Take(rows).Columns[0]
}

// How the server lays a row out in a page of 8 kB.
const (
	largestRow = 8160
	rowHeader  = 23
	// A value that takes more than largestInline is moved out of a row that is too long, and leaves a pointer.
	largestInline, pointerSize = 24, 18
)

// tooWide finds the rows that don't fit a page even with their long values moved out. Where it doesn't know
// how a type is stored, it takes the least that it can be.
func tooWide(columns []target.Column, batch registry.Batch) (faults []registry.Fault) {
	if len(columns)*(largestInline+8) < largestRow {
		return nil
	}
	codecs := make([]wire.Codec, len(columns))
	for i, column := range columns {
		codecs[i] = column.Codec
	}
	encoded := wire.AppendRows(nil, codecs, batch)
	for row := range batch.Rows {
		header, size := rowHeader, 0
		encoded = encoded[2:]
		for _, codec := range codecs {
			length := int(int32(binary.BigEndian.Uint32(encoded)))
			if encoded = encoded[4+max(length, 0):]; length < 0 {
				header = rowHeader + (len(columns)+7)/8
				continue
			}
			stored, alignment := storedSize(codec.OID, length)
			size = aligned(size, alignment) + stored
		}
		if size = aligned(aligned(header, 8)+size, 8); size > largestRow {
			faults = append(faults, registry.Fault{Row: row, Column: -1, Err: fmt.Errorf("row is too big: size %d, maximum size %d", size, largestRow)})
		}
	}
	return faults
}

// storedSize is for a value that takes length bytes in COPY.
func storedSize(oid uint32, length int) (size, alignment int) {
	switch oid {
	case pgtype.BoolOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.Float4OID, pgtype.Float8OID,
		pgtype.DateOID, pgtype.TimeOID, pgtype.TimestampOID, pgtype.TimestamptzOID, pgtype.IntervalOID:
		return length, min(length, 8)
	case pgtype.UUIDOID:
		return length, 1
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.ByteaOID, pgtype.JSONOID:
		size = length + 1
	case pgtype.NumericOID:
		size = length - 5 // its header takes 8 bytes in COPY, and 3 in a row
	default:
		return min(length, 4), 1
	}
	if size > largestInline {
		return pointerSize, 1
	}
	return size, 1
}

func aligned(n, to int) int { return (n + to - 1) / to * to }
