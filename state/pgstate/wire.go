package pgstate

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/state"
)

// send pipelines the statements. It goes below pgx.Conn, whose batches follow the pool's mode
// and by default prepare named statements.
func send(ctx context.Context, conn *pgconn.PgConn, groups ...[]state.Statement) error {
	statements := slices.Concat(groups...)
	allBinary := []int16{pgtype.BinaryFormatCode}
	var batch pgconn.Batch
	for _, statement := range statements {
		values, types := make([][]byte, len(statement.Args)), make([]uint32, len(statement.Args))
		for i, arg := range statement.Args {
			values[i], types[i] = encode(arg)
		}
		batch.ExecParams(statement.SQL, values, types, allBinary, allBinary)
	}

	results := conn.ExecBatch(ctx, &batch)
	var stopped error
	for i := 0; results.NextResult(); i++ {
		result := results.ResultReader()
		for each := statements[i].Each; each != nil && stopped == nil && result.NextRow(); {
			stopped = each(row(result.Values()))
		}
		_, _ = result.Close() // results.Close returns the same error
	}
	if err := results.Close(); stopped == nil {
		return classify(ctx, err)
	}
	return stopped
}

// encode returns an argument in binary format, which is never nil, and its type.
func encode(arg any) ([]byte, uint32) {
	switch arg := arg.(type) {
	case string:
		return append([]byte{}, arg...), pgtype.TextOID
	case int64:
		return binary.BigEndian.AppendUint64(nil, uint64(arg)), pgtype.Int8OID
	case state.List:
		var array []byte
		// One dimension, no nulls, the type of the elements, their count and the first index.
		for _, field := range []uint32{1, 0, pgtype.ByteaOID, uint32(len(arg)), 1} {
			array = binary.BigEndian.AppendUint32(array, field)
		}
		for _, item := range arg {
			array = append(binary.BigEndian.AppendUint32(array, uint32(len(item))), item...)
		}
		return array, pgtype.ByteaArrayOID
	case []byte:
		if arg != nil {
			return arg, pgtype.ByteaOID
		}
	}
	return []byte{}, pgtype.ByteaOID
}

type row [][]byte

func (r row) Bytes(column int) []byte { return r[column] }

func (r row) Int(column int) int64 {
	switch value := r[column]; len(value) {
	case 8:
		return int64(binary.BigEndian.Uint64(value))
	case 4:
		return int64(int32(binary.BigEndian.Uint32(value)))
	}
	return 0
}
