package expr

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
)

// Comparison is a part of an expression that is null, not true or false, where a path is null.
type Comparison struct {
	Text string
	At   diag.Position
	// Refs are the paths that can make it so.
	Refs []Ref
}

// Comparisons returns the comparisons, but for those whose null the expression turns into
// something else, as `is true` and `coalesce` do.
func (e *Expr) Comparisons() (found []Comparison) {
	var visit func(n *syntax.Node)
	visit = func(n *syntax.Node) {
		args := n.Args
		switch {
		case isAggregate(n), isOperatorIn(n, "is true", "is false", "is null", "is distinct from"):
			return
		case isCall(n, "coalesce"):
			args = args[len(args)-1:]
		case isComparison(n):
			comparison := Comparison{Text: e.text(n), At: e.locate(n.Span)}
			for _, arg := range args {
				comparison.Refs = append(comparison.Refs, e.nullWith(arg, n)...)
			}
			found = append(found, comparison)
		}
		for _, arg := range args {
			visit(arg)
		}
	}
	visit(e.root)
	return found
}

// NullTests returns the paths of which the expression asks whether they have a value.
func (e *Expr) NullTests() (refs []Ref) {
	walk(e.root, nil, func(n, _ *syntax.Node) {
		if isOperatorIn(n, "is null") || isCall(n, "missing") || isCall(n, "type_of") {
			refs = append(refs, e.nullWith(n.Args[0], n)...)
		}
	})
	return refs
}

func isOperatorIn(n *syntax.Node, operators ...string) bool {
	return n.Form == syntax.Operator && slices.Contains(operators, n.Text)
}

// isComparison counts `not flag`, which says `flag <> true`.
func isComparison(n *syntax.Node) bool {
	_, compares := comparisons[n.Text]
	return n.Form == syntax.Operator && compares || isCall(n, "starts_with") ||
		isOperatorIn(n, "in", "= any", "between", "like", "ilike", "~", "~*", "<<", "<<=", ">>", ">>=") ||
		isOperatorIn(n, "not") && !isOperatorIn(n.Args[0], "not") && !isComparison(n.Args[0])
}

// nullWith returns the paths in n that make it null when they are null.
func (e *Expr) nullWith(n, parent *syntax.Node) (refs []Ref) {
	args := n.Args
	switch isFunction := n.Form == syntax.Call || n.Form == syntax.Operator; {
	case n.Form == syntax.Name:
		return []Ref{e.ref(n, parent)}
	case n.Form == syntax.Cast, n.Form == syntax.TryCast, n.Form == syntax.Access:
	case isFunction && overloads[n.Text] != nil:
	case isFunction && slices.Contains([]string{"nullif", "cardinality", "array_to_string", "to_jsonb", "strip_nul", "object_id", "host"}, n.Text):
		args = args[:1]
	default:
		return nil
	}
	for _, arg := range args {
		refs = append(refs, e.nullWith(arg, n)...)
	}
	return refs
}
