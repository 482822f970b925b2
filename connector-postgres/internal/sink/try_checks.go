package sink

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

func breaksCheck(name string) string { return "the row breaks the check constraint `" + name + "`" }

// tryCheck has the server evaluate a check on the rows of a batch that have no fault yet.
func (s *Sink) tryCheck(ctx context.Context, t table, check target.Check, batch registry.Batch, known []registry.Fault) (faults []registry.Fault, _ error) {
	faulty := make([]bool, batch.Rows)
	for _, fault := range known {
		faulty[fault.Row] = true
	}
	var rows []int32
	for row := range int32(batch.Rows) {
		if !faulty[row] {
			rows = append(rows, row)
		}
	}
	column := -1
	if len(check.Columns) == 1 {
		column = check.Columns[0]
	}
	blame := func(row int32, cause error) {
		faults = append(faults, registry.Fault{Row: int(row), Column: column, Err: cause})
	}
	sql, broken, inBinary := checkQuery(t, check), errors.New(breaksCheck(check.Name)), []int16{pgtype.BinaryFormatCode}
	err := bisect(rows, false, func(some []int32) error {
		params, oids := make([][]byte, len(check.Columns)), make([]uint32, len(check.Columns))
		for p, i := range check.Columns {
			params[p], oids[p] = wire.AppendArray(nil, t.Columns[i].Codec.Type, take(batch.Columns[i], some))
		}
		var found [][][]byte
		err := s.read(ctx, []table{t}, func(tx *session.Tx) error {
			result := tx.PgConn().ExecParams(ctx, sql, params, oids, inBinary, inBinary).Read()
			found = result.Rows
			return session.Classify(result.Err)
		})
		for i := 0; err == nil && i < len(found); i++ {
			blame(some[binary.BigEndian.Uint64(found[i][0])-1], broken)
		}
		return err
	}, blame)
	return faults, err
}

// checkQuery takes an array for each of a check's columns, and gives the place, from 1, of each row that breaks it.
func checkQuery(t table, check target.Check) string {
	var arrays, values, columns []string
	for p, i := range check.Columns {
		arrays, values = append(arrays, fmt.Sprintf("$%d", p+1)), append(values, fmt.Sprintf("v%d", p))
		columns = append(columns, fmt.Sprintf("given.v%d::%s AS %s", p, t.Columns[i].SQL, session.Quote(t.Columns[i].Name)))
	}
	return fmt.Sprintf("SELECT place FROM unnest(%s) WITH ORDINALITY given (%s, place) WHERE (SELECT NOT %s FROM (SELECT %s) one)",
		strings.Join(arrays, ", "), strings.Join(values, ", "), check.Condition, strings.Join(columns, ", "))
}
