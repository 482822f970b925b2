package shape

import (
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// lacking says how many of a relation's rows lack a field, or nothing if discovery saw none that does.
func (r *relation) lacking(field core.Field) string {
	if field.Lacking == 0 {
		return ""
	}
	noun := "document"
	if r.isElement {
		noun = "element"
	}
	counted := humanize.Comma(field.Lacking) + " " + english.PluralWord(int(field.Lacking), noun, "")
	if r.entity.Sampled {
		return "at least " + counted
	}
	return counted
}

// warnOfNulls warns of comparisons that are null for documents that lack a field. MongoDB's users expect `deleted <> true` to
// keep those documents, and SQL drops them. There is no warning if the expression or the flow's `where:` tests that field for
// null.
func (c *compiler) warnOfNulls(s *scope, e *expr.Expr) {
	tested := slices.Concat(c.nullTests, e.NullTests())
	for _, comparison := range e.Comparisons() {
		for _, ref := range comparison.Refs {
			found := c.resolve(s, ref)
			if found.operand == nil || found.lacking == "" ||
				slices.ContainsFunc(tested, func(t expr.Ref) bool { return t.Root == ref.Root && slices.Equal(t.Names, ref.Names) }) {
				continue
			}
			c.report(diag.New(diag.NullComparison, comparison.At, "`%s` is null, and so not true, for %s without `%s`", comparison.Text, found.lacking, ref.Text).
				WithHelp("write `(%[1]s) is not false` to make it true for them, or `(%[1]s) is true` to make it false", comparison.Text))
		}
	}
}
