package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
)

// IDOrigin returns the name of the id_for map that a target's column gets its value from, directly or through `$parent` or
// `$outer`. The name is empty if there is none. plain is true if the column holds the id itself, perhaps cast, and false if it
// computes something from it.
func IDOrigin(flow *config.Flow, target *config.Target, column string) (name string, plain bool) {
	root := syntaxOf(target, column)
	if root == nil {
		return "", false
	}
	for root.Form == syntax.Cast {
		root = root.Args[0]
	}
	return idOriginOf(flow, target, root)
}

// syntaxOf parses a column's expression. It returns nil if the column has none, or if that is malformed.
func syntaxOf(target *config.Target, column string) *syntax.Node {
	if i := slices.IndexFunc(target.Columns, func(c config.Column) bool { return c.Expr != nil && c.Name.Value == column }); i >= 0 {
		if root, err := syntax.Parse(target.Columns[i].Expr.Text); err == nil {
			return root
		}
	}
	return nil
}

// parentOf returns nil for a target with no `parent:`.
func parentOf(flow *config.Flow, target *config.Target) *config.Target {
	if i := slices.IndexFunc(flow.To, func(to *config.Target) bool { return to.Name.Value == target.Parent.Value }); i >= 0 {
		return flow.To[i]
	}
	return nil
}

func idOriginOf(flow *config.Flow, target *config.Target, n *syntax.Node) (name string, plain bool) {
	if n.Form == syntax.Call && n.Text == "id_for" {
		return n.Args[0].Text, true
	}
	if n.Form == syntax.Name && n.Text == "$parent" && len(n.Steps) == 1 {
		if parent := parentOf(flow, target); parent != nil {
			return IDOrigin(flow, parent, n.Steps[0].Name)
		}
	}
	if n.Form == syntax.Name && n.Text == "$outer" && len(n.Steps) == 1 { // Compile has refused a circle
		return IDOrigin(flow, target, n.Steps[0].Name)
	}
	for _, arg := range n.Args {
		if name, _ := idOriginOf(flow, target, arg); name != "" {
			return name, false
		}
	}
	return "", false
}

// EachDerivedID visits each id_for map whose keys are made from the ids of another, as in id_for('a', id_for('b', x)).
func EachDerivedID(flow *config.Flow, visit func(name, from string)) {
	eachIDCall(flow, func(target *config.Target, call *syntax.Node) {
		if from, _ := idOriginOf(flow, target, call.Args[1]); from != "" {
			visit(call.Args[0].Text, from)
		}
	})
}

// IDMapsIn names, in order, the id_for maps that the columns of some valid flows use.
func IDMapsIn(flows []*config.Flow) (names []string) {
	for _, flow := range flows {
		eachIDCall(flow, func(_ *config.Target, call *syntax.Node) { names = append(names, call.Args[0].Text) })
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func eachIDCall(flow *config.Flow, visit func(target *config.Target, call *syntax.Node)) {
	var walk func(target *config.Target, n *syntax.Node)
	walk = func(target *config.Target, n *syntax.Node) {
		if n.Form == syntax.Call && n.Text == "id_for" {
			visit(target, n)
		}
		for _, arg := range n.Args {
			walk(target, arg)
		}
	}
	for _, target := range flow.To {
		for _, column := range target.Columns {
			if column.Expr == nil {
				continue
			}
			if root, err := syntax.Parse(column.Expr.Text); err == nil {
				walk(target, root)
			}
		}
	}
}
