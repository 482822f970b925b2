package source

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
)

// bounds is a stored partition: the rows from Lower up to Upper, those whose key is null, or those in some pages.
// The values are the server's text for them. A missing bound is open.
type bounds struct {
	splitKey
	Lower []string   `json:"lower,omitempty"`
	Upper []string   `json:"upper,omitempty"`
	Nulls bool       `json:"nulls,omitempty"`
	Pages *pageRange `json:"pages,omitempty"`
}

// splitKey is the leading columns of an index. Only a key of one column may be nullable.
type splitKey struct {
	Columns []keyColumn `json:"key,omitempty"`
	// Schemas hold the operators of the types that are not built in.
	Schemas []string `json:"schemas,omitempty"`
}

type keyColumn struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Cast means that the server finds the type's operators only if both sides are cast to it.
	Cast bool `json:"cast,omitempty"`
}

func (c keyColumn) cast(sql string) string {
	if c.Cast {
		return sql + "::" + c.Type
	}
	return sql
}

func (c keyColumn) sql() string { return c.cast(session.Quote(c.Name)) }

// splitKey picks the index whose ranges are likely to be most even, and reports whether its key can be null.
func (t table) splitKey() (best splitKey, nullable bool) {
	bestScore := 0
	for _, index := range t.Indexes {
		key := t.usablePrefix(index)
		if len(key.Columns) == 0 {
			continue
		}
		notNull := t.Column(key.Columns[0].Name).NotNull
		whole := len(key.Columns) == len(index.Keys)
		score := 0
		for _, merit := range []bool{index.Primary && whole, index.Unique && whole && notNull, notNull, index.Unique, true} {
			if score *= 2; merit {
				score++
			}
		}
		if score > bestScore {
			best, nullable, bestScore = key, !notNull, score
		}
	}
	return best, nullable
}

// usablePrefix returns the leading columns over which the index serves a row comparison.
func (t table) usablePrefix(index catalog.Index) splitKey {
	var key splitKey
	if index.Method != "btree" || index.Partial {
		return key
	}
	for i, part := range index.Keys {
		column := t.Column(part.Column)
		if column == nil || !part.Natural || !column.CanSelect || part.Descending != index.Keys[0].Descending ||
			i > 0 && !column.NotNull || wire.HoldsObjectID(&column.Type) {
			break
		}
		base := column.Type.Underlying()
		if base.Kind == catalog.Base && !base.BuiltIn() {
			if wire.PrintsNames(t.Relation) {
				break
			}
			key.Schemas = append(key.Schemas, base.Name.Schema)
		}
		cast := base.Kind == catalog.Composite || column.Type.Kind == catalog.Domain && base.Kind != catalog.Base
		key.Columns = append(key.Columns, keyColumn{Name: column.Name, Type: base.SQL, Cast: cast})
		if !column.NotNull {
			break
		}
	}
	return key
}

// filter is a WHERE clause with its parameters.
type filter struct {
	session.Query
	schemas []string
}

func (b bounds) filter() filter {
	f := filter{schemas: b.Schemas}
	if b.Pages != nil {
		f.SQL = b.Pages.sql()
		return f
	}
	if b.Nulls {
		// IS NULL would also take a composite whose members are all null, which a range has too.
		f.SQL = b.Columns[0].sql() + " IS NOT DISTINCT FROM NULL"
		return f
	}
	var conditions []string
	compare := func(columns []keyColumn, operator string, values []string) {
		var left, right []string
		for i, value := range values {
			f.Params = append(f.Params, []byte(value))
			left, right = append(left, columns[i].sql()), append(right, columns[i].cast(fmt.Sprintf("$%d", len(f.Params))))
		}
		if len(values) > 0 {
			conditions = append(conditions, "("+strings.Join(left, ", ")+") "+operator+" ("+strings.Join(right, ", ")+")")
		}
	}
	// An index scan ends at a row comparison's first column alone, so what both bounds share is an equality.
	columns, lower, upper := b.Columns, b.Lower, b.Upper
	for len(lower) > 1 && len(upper) > 1 && lower[0] == upper[0] {
		compare(columns, "=", lower[:1])
		columns, lower, upper = columns[1:], lower[1:], upper[1:]
	}
	compare(columns, ">=", lower)
	compare(columns, "<", upper)
	f.SQL = strings.Join(conditions, " AND ")
	return f
}

// valid guards against stored bounds that are not ours.
func (b bounds) valid() bool {
	fits := func(values []string) bool { return slices.Contains([]int{0, len(b.Columns)}, len(values)) }
	return b.Pages != nil || len(b.Columns) > 0 && fits(b.Lower) && fits(b.Upper)
}
