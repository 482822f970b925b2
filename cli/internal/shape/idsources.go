package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
)

// IDSources is all that a column's value is made from, as far as ids go.
type IDSources struct {
	// Maps are the id_for maps whose ids it uses.
	Maps []string
	// Data means that it reads the record outside any id_for.
	Data bool
}

// IDSourcesOf follows a column's expression, also through `$parent` and `$outer`. The flow must have compiled. A column with no
// expression of its own comes from "*", and so is data.
func IDSourcesOf(flow *config.Flow, target *config.Target, column string) (found IDSources) {
	found.addColumn(flow, target, column)
	return found
}

func (s *IDSources) addColumn(flow *config.Flow, target *config.Target, column string) {
	i := slices.IndexFunc(target.Columns, func(c config.Column) bool { return c.Expr != nil && c.Name.Value == column })
	if i < 0 {
		s.Data = true
	} else if root, err := syntax.Parse(target.Columns[i].Expr.Text); err == nil {
		s.add(flow, target, root)
	}
}

func (s *IDSources) add(flow *config.Flow, target *config.Target, n *syntax.Node) {
	switch {
	case n.Form == syntax.Call && n.Text == "id_for":
		s.Maps = append(s.Maps, n.Args[0].Text)
	case n.Form != syntax.Name:
		for _, arg := range n.Args {
			s.add(flow, target, arg)
		}
	case n.Text == "$parent":
		parent := slices.IndexFunc(flow.To, func(to *config.Target) bool { return to.Name.Value == target.Parent.Value })
		s.addColumn(flow, flow.To[parent], n.Steps[0].Name)
	case n.Text == "$outer":
		s.addColumn(flow, target, n.Steps[0].Name)
	case n.Text != "$param":
		s.Data = true
	}
}
