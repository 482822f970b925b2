// Package convert changes the types of columns. [New] makes a [Conversion] that either behaves like PostgreSQL's cast, or fails
// each value that would change.
//
// The package also reads MongoDB's Extended JSON, in which a "tag" such as {"$oid": "..."} gives a value its type: see [TypeOf]
// and [DropTags]. [Normalizer] spells JSON as jsonb does.
package convert

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Mode says what a conversion may lose.
type Mode int

const (
	// Exact fails a value that would change.
	Exact Mode = iota
	// Cast rounds and cuts as PostgreSQL's casts do.
	Cast
	// CastMixed is Cast, except that JSON becomes text by its own type, so a string has no quotes.
	CastMixed
)

// Conversion changes the type of a column. It is safe for concurrent use.
type Conversion struct{ stages []stage }

// stage converts a column. Failures are in the order of their rows, and those rows are null.
type stage func(column arrow.Array) (arrow.Array, []value.Failure)

// New returns a conversion, or an error if no value could convert.
func New(from, to core.Type, mode Mode) (*Conversion, error) {
	stages, ok := plan(from, to, mode)
	if !ok {
		return nil, fmt.Errorf("`%s` can't be converted to `%s`", meaning.TypeName(from), meaning.TypeName(to))
	}
	return &Conversion{stages}, nil
}

// NoOp reports whether Apply returns its column as it is.
func (c *Conversion) NoOp() bool { return len(c.stages) == 0 }

// Apply converts a column, which may be a slice of a longer one. The failures are in the order of
// their rows, one for each at most, and those rows are null.
func (c *Conversion) Apply(column arrow.Array) (arrow.Array, []value.Failure) {
	var all []value.Failure
	for _, stage := range c.stages {
		var failures []value.Failure
		column, failures = stage(column)
		all = append(all, failures...)
	}
	return column, firstOfEachRow(all)
}

func firstOfEachRow(failures []value.Failure) []value.Failure {
	slices.SortStableFunc(failures, func(a, b value.Failure) int { return cmp.Compare(a.Row, b.Row) })
	return slices.CompactFunc(failures, func(a, b value.Failure) bool { return a.Row == b.Row })
}

func plan(from, to core.Type, mode Mode) ([]stage, bool) {
	switch {
	case !readsAs(from.Meaning, to.Kind, mode):
		return nil, false
	case to.Kind == core.KindArray:
		return planArray(from, to, mode)
	case to.Kind == core.KindStruct:
		return planStruct(from, to, mode)
	case Holds(from, isOpaque) || isOpaque(to):
		return nil, from.Equal(to)
	}
	convert, ok := scalar(from, to, mode)
	if !ok || convert == nil {
		return nil, ok
	}
	return []stage{explained(from, to, convert.function(to).MapAll)}, true
}

// Holds reports whether t, or any type inside it, passes the test.
func Holds(t core.Type, test func(core.Type) bool) bool {
	return test(t) || t.Elem != nil && Holds(*t.Elem, test) ||
		slices.ContainsFunc(t.Members, func(m core.Member) bool { return Holds(m.Type, test) })
}

func isOpaque(t core.Type) bool { return t.Kind == core.KindOpaque }

// explained adds the value and the type to the causes that a stage gives.
func explained(from, to core.Type, inner stage) stage {
	name := meaning.TypeName(to)
	return func(column arrow.Array) (arrow.Array, []value.Failure) {
		result, failures := inner(column)
		var text []byte
		for i, failure := range failures {
			text = core.AppendText(text[:0], from, column, failure.Row)
			failures[i].Err = fmt.Errorf("`%s` can't be converted to `%s`: %w", value.Excerpt(text), name, failure.Err)
		}
		return result, failures
	}
}
