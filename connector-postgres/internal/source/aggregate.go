package source

import (
	"context"
	"fmt"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// CanAggregate implements [registry.Aggregator].
func (s *Source) CanAggregate(entity registry.Entity, aggregate registry.Aggregate) bool {
	t, err := s.tableOf(entity)
	return err == nil && t.aggregateSQL(aggregate) != ""
}

// aggregateSQL gives nothing for a sum of floats, which the server rounds, nor for text, which may be unreadable.
func (t table) aggregateSQL(a registry.Aggregate) string {
	if len(a.Path) == 0 && a.Func == "count" {
		return "count(*)"
	}
	column := translator{table: t}.readableColumn(a.Path)
	if column == nil {
		return ""
	}
	call := a.Func + "(" + session.Quote(column.Name) + ")"
	switch wire.Typed(&column.Type).Type.Kind {
	case registry.KindInt16, registry.KindInt32, registry.KindInt64, registry.KindNumeric:
		if a.Func == "sum" {
			return "coalesce(" + call + ", 0)::numeric"
		}
		return call
	case registry.KindDate, registry.KindTime, registry.KindTimestamp, registry.KindTimestampTZ:
		return call
	default:
		return ""
	}
}

// Aggregate implements [registry.Aggregator].
func (s *Source) Aggregate(ctx context.Context, entity registry.Entity, aggregates []registry.Aggregate) (row registry.Batch, err error) {
	t, err := s.tableOf(entity)
	if err != nil {
		return row, err
	}
	r := read{table: t, limits: registry.BatchLimits{Rows: 1, Bytes: 1 << 20}}
	for _, a := range aggregates {
		sql := t.aggregateSQL(a)
		if sql == "" {
			return row, fmt.Errorf("the server can't compute `%s` of %q exactly", a.Func, a.Path)
		}
		r.columns, r.computed = append(r.columns, Column{a.Func, wire.For(a.Type)}), append(r.computed, sql)
	}
	err = r.run(ctx, s.db, func(batch registry.Batch) error {
		row = batch
		return nil
	})
	return row, err
}
