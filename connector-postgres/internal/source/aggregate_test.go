package source_test

import (
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func TestAggregatesAreExactAndWithinTheFilters(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t (n bigint, f float8, grid int[]); INSERT INTO t VALUES (9223372036854775807), (9223372036854775807), (-1), (NULL)`)
	src := open(db)
	positive := registry.Filter{Op: registry.FilterGreater, Path: []string{"n"}, Kind: registry.KindInt32, Values: []string{"0"}}
	entity, err := src.Narrow(t.Context(), discover(t, src, "t"), []registry.Filter{positive, {Op: registry.FilterNull, Path: []string{"grid"}}, positive})
	must(t, err)
	if len(entity.Filters) != 1 || entity.Rows != 2 {
		t.Errorf("took %d filters, which keep %d rows", len(entity.Filters), entity.Rows)
	}

	sum := registry.Aggregate{Func: "sum", Path: []string{"n"}, Type: registry.Type{Kind: registry.KindNumeric}}
	row, err := src.Aggregate(t.Context(), entity, []registry.Aggregate{sum})
	must(t, err)
	if got := string(registry.AppendText(nil, sum.Type, row.Columns[0], 0)); got != "18446744073709551614" || !src.CanAggregate(entity, sum) {
		t.Errorf("the sum is %s", got)
	}
	if sum.Path = []string{"f"}; src.CanAggregate(entity, sum) {
		t.Error("the server would round a sum of doubles")
	}
}
