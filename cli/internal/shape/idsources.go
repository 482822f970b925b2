package shape

import (
	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
)

// IDSources says where a column's values may come from. Each branch of a `case` or a `coalesce` counts, and a condition does not.
type IDSources struct {
	// Maps are the id_for maps whose ids it uses.
	Maps []string
	// Entities are those whose values it may take with no id_for, as places in the flow's `from`.
	Entities []int
}

// IDSourcesOf follows a column's expression, also through `$parent` and `$outer`. The flow must have compiled.
func IDSourcesOf(flow *config.Flow, target *config.Target, column string) (found IDSources) {
	found.addColumn(flow, target, column)
	return found
}

func (s *IDSources) addColumn(flow *config.Flow, target *config.Target, column string) {
	if root := syntaxOf(target, column); root != nil {
		s.add(flow, target, root)
	} else { // it comes from "*"
		s.addUnqualified(flow, target)
	}
}

func (s *IDSources) add(flow *config.Flow, target *config.Target, n *syntax.Node) {
	switch branches := branchesOf(n); {
	case n.Form == syntax.Call && n.Text == "id_for":
		s.Maps = append(s.Maps, n.Args[0].Text)
	case branches != nil:
		for _, branch := range branches {
			s.add(flow, target, branch)
		}
	case n.Form != syntax.Name:
		var parts IDSources
		for _, arg := range n.Args {
			parts.add(flow, target, arg)
		}
		if s.Maps = append(s.Maps, parts.Maps...); parts.Maps == nil { // `tenant || id_for(…)` is no value of the source
			s.Entities = append(s.Entities, parts.Entities...)
		}
	case n.Text == "$parent":
		s.addColumn(flow, parentOf(flow, target), n.Steps[0].Name)
	case n.Text == "$outer":
		s.addColumn(flow, target, n.Steps[0].Name)
	case n.Text == "" && len(n.Steps) > 1 && aliasIndex(flow, n.Steps[0].Name) >= 0:
		s.Entities = append(s.Entities, aliasIndex(flow, n.Steps[0].Name))
	case n.Text != "$param":
		s.addUnqualified(flow, target)
	}
}

// addUnqualified adds the entities that a name with no alias may belong to: the main source, and any that the target or its parents unnest.
func (s *IDSources) addUnqualified(flow *config.Flow, target *config.Target) {
	s.Entities = append(s.Entities, 0)
	for ; target != nil; target = parentOf(flow, target) {
		if target.Unnest == nil {
			continue
		}
		for _, ref := range parsed(target.Unnest).Refs() {
			if ref.Root == "" && aliasIndex(flow, ref.Names[0]) > 0 {
				s.Entities = append(s.Entities, aliasIndex(flow, ref.Names[0]))
			}
		}
	}
}

// branchesOf returns the arguments of which an expression gives one, perhaps cast. It returns nil if it computes a new value.
func branchesOf(n *syntax.Node) (branches []*syntax.Node) {
	switch {
	case n.Form == syntax.Case, n.Form == syntax.Switch:
		last := len(n.Args) - 1
		for i := last - 1; i > 0; i -= 2 {
			branches = append(branches, n.Args[i])
		}
		return append(branches, n.Args[last])
	case n.Form == syntax.Cast, n.Form == syntax.TryCast, n.Form == syntax.Call && n.Text == "nullif":
		return n.Args[:1]
	case n.Form == syntax.Call && (n.Text == "coalesce" || n.Text == "greatest" || n.Text == "least"):
		return n.Args
	}
	return nil
}
