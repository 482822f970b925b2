// Package expr is ferry's expression language: scalar SQL that means what it means in PostgreSQL.
//
//   - [Parse] needs no schema. It gives an [Expr], which lists the paths that it reads.
//   - [Expr.Compile] checks the types against a [Scope], and gives a [Program]. [Program.Eval] computes it for a batch at a
//     time.
//   - [Fit] converts a column to another type without loss, and fails the values that would change.
//
// To add a function with fixed parameter types, add it to the table in overloads.go, beside those in text.go, numbers.go,
// times.go or bytes.go. One that needs to look at its arguments' types, or takes nulls, goes in specials.go. Then add it to
// testdata/grammar.txt, so that the tests compare it with PostgreSQL.
package expr

import (
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Expr is a parsed expression. It never changes, and may be compiled any number of times.
type Expr struct {
	source *config.Expr
	root   *syntax.Node
	// guarded is set for a conjunct that an earlier one may keep a record from reaching. A constant in it that fails, such as 1
	// / 0, is then no compile error.
	guarded bool
}

// Order is how an expression of `order_by:` sorts. Unless it says otherwise, null is the greatest value.
type Order = syntax.Order

// Failure is why a row has no result. Its Err names the cause and, where it is short, the value.
type Failure = value.Failure

// Conversion changes the type of a column, with Apply. NoOp says that it has nothing to do.
type Conversion = convert.Conversion

// Parse parses an expression, and checks all that can be checked without a schema.
// It returns nil if there are diagnostics.
func Parse(source *config.Expr) (*Expr, diag.List) {
	root, err := syntax.Parse(source.Text)
	return newExpr(source, root, err, false)
}

// ParseOrder is Parse for an expression that may end in asc or desc, and nulls first or last.
func ParseOrder(source *config.Expr) (*Expr, Order, diag.List) {
	root, order, err := syntax.ParseOrder(source.Text)
	e, problems := newExpr(source, root, err, false)
	return e, order, problems
}

// ParseAggregating is Parse for an expression that may have aggregates: one of `expect:`, or of a target's columns or `where:`.
func ParseAggregating(source *config.Expr) (*Expr, diag.List) {
	root, err := syntax.Parse(source.Text)
	return newExpr(source, root, err, true)
}

// ParseType parses one of PostgreSQL's names for a type, such as `numeric(6,2)` or `text[]`.
func ParseType(name config.Name) (core.Type, diag.List) {
	t, err := syntax.ParseType(name.Value)
	if err != nil {
		err.Position = name.At
		return core.Type{}, diag.List{err.Diagnostic}
	}
	if meaning.Of(t) != nil {
		return core.Type{}, diag.List{diag.New(diag.ExprUnknownType, name.At, "`%s` can be the type of a cast, but not a column's `type:`", name.Value).
			WithHelp("make the table beforehand with such a column, which takes text")}
	}
	return t, nil
}

// Fit returns the conversion that keeps each value exactly, or else fails its row.
// It is an error if no value of the one type could fit the other.
func Fit(from, to core.Type) (*Conversion, error) { return convert.New(from, to, convert.Exact) }

func newExpr(source *config.Expr, root *syntax.Node, err *syntax.Error, aggregates bool) (*Expr, diag.List) {
	e := &Expr{source: source, root: root}
	if err != nil {
		return nil, diag.List{e.diagnostic(err)}
	}
	if deepest := deepestDoubling(root, 0); deepest != nil {
		return nil, diag.List{e.diagnostic(syntax.Errorf(diag.ExprTooLarge, deepest.Span,
			"`to_jsonb` and `encode` nest more than %d deep, and each can double a text", maxDoublings))}
	}
	if problems := e.lint(root, aggregates); problems != nil {
		return nil, problems
	}
	return e, nil
}

// Text returns the expression as it is written.
func (e *Expr) Text() string { return e.text(e.root) }

// At returns the expression's place.
func (e *Expr) At() diag.Position { return e.locate(e.root.Span) }

// Refs returns the paths that the expression reads, in the order written and with repeats.
// Those inside an aggregate belong to its Arg.
func (e *Expr) Refs() []Ref {
	var refs []Ref
	walk(e.root, nil, func(n, parent *syntax.Node) {
		if n.Form == syntax.Name {
			refs = append(refs, e.ref(n, parent))
		}
	})
	return refs
}

// Bare returns the path that is the whole expression, if it is one, and has only names.
func (e *Expr) Bare() (Ref, bool) {
	if e.root.Form != syntax.Name {
		return Ref{}, false
	}
	ref := e.ref(e.root, nil)
	return ref, !ref.Indexed
}

// Aggregates returns the aggregates, in the order written.
func (e *Expr) Aggregates() []Aggregate {
	var aggregates []Aggregate
	walk(e.root, nil, func(n, _ *syntax.Node) {
		if isAggregate(n) {
			aggregates = append(aggregates, e.aggregate(n))
		}
	})
	return aggregates
}

// IDMaps returns the names given to id_for, sorted. Those inside an aggregate belong to its Arg.
func (e *Expr) IDMaps() []string {
	names := map[string]bool{}
	walk(e.root, nil, func(n, _ *syntax.Node) {
		if isCall(n, "id_for") {
			names[n.Args[0].Text] = true
		}
	})
	return slices.Sorted(maps.Keys(names))
}

// walk visits n and every node inside it, except the arguments of aggregates.
func walk(n, parent *syntax.Node, visit func(n, parent *syntax.Node)) {
	if visit(n, parent); !isAggregate(n) {
		for _, arg := range n.Args {
			walk(arg, n, visit)
		}
	}
}

func (e *Expr) ref(n, parent *syntax.Node) Ref {
	ref := Ref{Root: n.Text, Text: e.text(n), At: e.locate(n.Span)}
	for _, step := range n.Steps {
		if ref.Indexed = step.Indexed; ref.Indexed {
			break
		}
		ref.Names = append(ref.Names, step.Name)
	}
	switch {
	case parent == nil:
	case isOperatorIn(parent, "[]") && n == parent.Args[0]:
		ref.Indexed = true
	case isCall(parent, "missing") && !ref.Indexed:
		ref.Use = UsePresence
	case parent.Form == syntax.Call && slices.Contains(readMixed, parent.Text),
		(parent.Form == syntax.Cast || parent.Form == syntax.TryCast) && parent.Type.Kind != jsonb:
		ref.Use = UseMixed
	}
	return ref
}

var aggregateNames = []string{"count", "count_distinct", "max", "min", "sum"}

func isAggregate(n *syntax.Node) bool {
	return n.Form == syntax.Call && slices.Contains(aggregateNames, strings.TrimPrefix(n.Text, "source."))
}

func (e *Expr) aggregate(n *syntax.Node) Aggregate {
	a := Aggregate{Text: e.text(n), At: e.locate(n.Span)}
	if a.Func, a.Source = strings.CutPrefix(n.Text, "source."); len(n.Args) > 0 {
		a.Arg = &Expr{source: e.source, root: n.Args[0]}
	}
	return a
}

func (e *Expr) text(n *syntax.Node) string { return e.source.Text[n.Start:n.End] }

func (e *Expr) locate(span syntax.Span) diag.Position {
	if e.source.Locate == nil {
		return diag.Position{}
	}
	return e.source.Locate(span.Start, span.End)
}

func (e *Expr) diagnostic(err *syntax.Error) diag.Diagnostic {
	d := err.Diagnostic
	d.Position = e.locate(err.Span)
	return d
}
