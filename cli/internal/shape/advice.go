package shape

import (
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// quoteHelp is the help for an unknown name that may have been meant as text. YAML removes the quotes from `kind: 'text'`,
// which leaves the name text.
const quoteHelp = `if this is meant as text, write it in single quotes; if it is the whole value, add double quotes for YAML: "'text'"`

// adviseOnName gives an unknown name's error the help for its likeliest cause. fields are the names that it could be a misspelling of.
func (c *compiler) adviseOnName(problem diag.Diagnostic, name string, fields []string) diag.Diagnostic {
	for _, from := range c.flow.From {
		if from.Entity == name && from.As.Value != "" {
			return problem.WithHelp("write that entity's alias, `%s`", from.As.Value)
		}
	}
	for _, j := range c.joins {
		if j.rel.has(name) {
			return problem.WithHelp("a joined entity's field needs its alias: `%s.%s`", j.from.As.Value, name)
		}
	}
	for _, to := range c.flow.To {
		for _, column := range to.Columns {
			if to.Name.Value == c.site.target && column.Name.Value == name && column.Expr != nil && !strings.Contains(column.Expr.Text, name) {
				return problem.WithHelp("an expression reads the source, and not the target's columns: write `%s`", column.Expr.Text)
			}
		}
	}
	return problem.WithHelp(quoteHelp).Suggesting(name, fields)
}
