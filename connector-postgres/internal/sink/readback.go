package sink

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

// leastRowBytes is what an empty row takes in a table's file.
const leastRowBytes = 28

// PartitionTarget implements [registry.ReadBacker].
func (s *Sink) PartitionTarget(ctx context.Context, plan registry.TargetPlan, goal registry.PartitionGoal) ([]registry.Partition, error) {
	t, err := s.tableOf(&plan)
	if err != nil {
		return nil, err
	}
	if t.neverMade() {
		return []registry.Partition{{}}, nil
	}
	var size int64
	name := session.Literal(t.Name.SQL())
	// A table whose forced row security is lifted has one reader at a time, so it counts as small.
	query := session.Query{SQL: "SELECT CASE WHEN row_security_active(" + name + "::regclass) THEN -1 ELSE pg_table_size(" + name + ") END"}
	err = s.db.Stream(ctx, session.Mode{ReadOnly: true}, query, func(rows *pgconn.ResultReader) error {
		size = firstNumber(rows.Read())
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Describing a small table would take longer than reading it.
	small := !t.Partitioned && (goal.Rows == 0 || size/leastRowBytes <= goal.Rows) && (goal.Bytes == 0 || size <= goal.Bytes)
	if small || size < 0 || t.RowSecurity {
		return []registry.Partition{{}}, nil
	}
	return source.PartitionTable(ctx, s.db, t.Name, goal)
}

// ReadBack implements [registry.ReadBacker].
func (s *Sink) ReadBack(ctx context.Context, plan registry.TargetPlan, part registry.Partition, limits registry.BatchLimits, emit func(registry.Batch) error) error {
	t, err := s.tableOf(&plan)
	if err != nil || t.neverMade() {
		return err
	}
	return s.readBack(ctx, t, part, session.Query{}, limits, emit)
}

// ReadBackKeys implements [registry.Receiver].
func (s *Sink) ReadBackKeys(ctx context.Context, plan registry.TargetPlan, keys registry.Batch, limits registry.BatchLimits, emit func(registry.Batch) error) error {
	t, err := s.tableOf(&plan)
	if err != nil {
		return err
	}
	wanted := keyList{columns: t.keyColumns(), partitioned: t.Partitioned}
	wanted.addBatch(keys)
	for _, condition := range wanted.conditions() {
		if err := s.readBack(ctx, t, registry.Partition{Rows: int64(keys.Rows)}, condition, limits, emit); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sink) readBack(ctx context.Context, t table, part registry.Partition, where session.Query, limits registry.BatchLimits, emit func(registry.Batch) error) error {
	from := source.Table{Application: owntables.Reader, Name: t.Name, Partitioned: t.Partitioned, RowSecurity: t.RowSecurity, UserPath: t.UserPath, Unforced: t.Unforced}
	from.Where, from.Schemas = where, t.Schemas
	for _, column := range t.Columns {
		if !column.Absent {
			from.Columns = append(from.Columns, source.Column{Name: column.Name, Codec: column.Codec})
		}
	}
	return source.ReadTable(ctx, s.db, from, part, limits, func(batch registry.Batch) error { return emit(t.withAbsent(batch)) })
}

// neverMade reports whether the table is absent, and only to be compared.
func (t table) neverMade() bool { return t.plan.Spec.ReadOnly && !t.plan.Exists }

// withAbsent puts in the columns that the table lacks, as nulls.
func (t table) withAbsent(batch registry.Batch) registry.Batch {
	for i, column := range t.Columns {
		if !column.Absent {
			continue
		}
		nulls := registry.NewBuilder(column.Codec.Type)
		for range batch.Rows {
			nulls.Null()
		}
		batch.Columns = slices.Insert(slices.Clip(batch.Columns), i, nulls.Finish())
		for n, fault := range batch.Faults {
			if fault.Column >= i {
				batch.Faults[n].Column++
			}
		}
	}
	return batch
}
