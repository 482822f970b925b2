package sink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// forecast tells a dry run which unique indexes it can try, and what it can't. existing is the zero value for a new collection.
func (p *planner) forecast(existing server.Collection) error {
	p.Forecast = &registry.Forecast{}
	later, err := owedBy(p.Owes)
	for i, index := range slices.Concat(p.detail.Indexes, later.indexes) {
		late := i >= len(p.detail.Indexes)
		// The indexes that a whole copy takes from its source hold there.
		if !index.Unique() || late && p.Whole && !p.Exists {
			continue
		}
		unique := registry.Unique{Name: index.Name(), NullsEqual: !index.Flag("sparse"), Late: late}
		plain := true
		for it := rawbson.Walk(index.Field("key").Data); it.Next(); {
			column := p.columnAt(string(it.Name()))
			unique.Columns, plain = append(unique.Columns, column), plain && column != ""
		}
		if filter := index.Field("partialFilterExpression"); filter.Type != rawbson.Absent {
			unique.NullsEqual, plain = false, plain && onlyTestsTypes(filter, unique.Columns)
		}
		if plain {
			p.Forecast.Uniques = append(p.Forecast.Uniques, unique)
		}
		if !plain || index.Field("collation").Type != rawbson.Absent {
			p.Forecast.Untried = append(p.Forecast.Untried, fmt.Sprintf("the unique index `%s`", index.Name()))
		}
	}
	if p.Exists && existing.Option("validator").Type != rawbson.Absent {
		p.Forecast.Untried = append(p.Forecast.Untried, "its validator")
	}
	return err
}

// columnAt names the column that documents hold at a path, or is "".
func (p *planner) columnAt(path string) string {
	if p.Whole && !strings.Contains(path, ".") {
		return path
	}
	for _, column := range p.Columns {
		if strings.Join(layoutOf(&p.TargetPlan).path(column.Name), ".") == path {
			return column.Name
		}
	}
	return ""
}

// onlyTestsTypes reports whether a partial index's filter is `$type` tests of its own fields, which is how an index leaves nulls out.
func onlyTestsTypes(filter rawbson.Value, fields []string) bool {
	for it := rawbson.Walk(filter.Data); it.Next(); {
		if !slices.Contains(fields, string(it.Name())) || it.Value().Field("$type").Type == rawbson.Absent {
			return false
		}
	}
	return true
}
