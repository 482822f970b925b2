package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
)

// `on_orphan: set_null` and `or_default` change a column after its record is shaped. By then, a child has already read the old
// value through `$parent` or `$outer`. This file finds such readings, so that they are either nulled too or refused.

func writtenColumn(to *config.Target, name string) *config.Column {
	if i := slices.IndexFunc(to.Columns, func(w config.Column) bool { return w.Star == nil && w.Name.Value == name }); i >= 0 {
		return &to.Columns[i]
	}
	return nil
}

// inheritedFrom returns the target and the column that w copies, if w is just `$parent.x` or `$outer.x`. Otherwise both are
// nil.
func inheritedFrom(flow *config.Flow, to *config.Target, w *config.Column) (*config.Target, *config.Column) {
	if w == nil || w.Expr == nil {
		return nil, nil
	}
	e := parsed(w.Expr)
	if e == nil {
		return nil, nil
	}
	ref, bare := e.Bare()
	parent := slices.IndexFunc(flow.To, func(other *config.Target) bool { return other.Name.Value == to.Parent.Value })
	switch {
	case !bare || len(ref.Names) != 1:
	case ref.Root == "$outer":
		return to, writtenColumn(to, ref.Names[0])
	case ref.Root == "$parent" && parent >= 0:
		return flow.To[parent], writtenColumn(flow.To[parent], ref.Names[0])
	}
	return nil, nil
}

// NulledOrigin follows a column's chain of plain `$parent.x` and `$outer.x` copies, and returns the first column in it that has
// `on_orphan: set_null`, with its target. Both are nil if there is none.
func NulledOrigin(flow *config.Flow, to *config.Target, w *config.Column) (*config.Target, *config.Column) {
	var seen []*config.Column // `$outer` may lead in a circle
	for to, w = inheritedFrom(flow, to, w); w != nil && !slices.Contains(seen, w); to, w = inheritedFrom(flow, to, w) {
		if seen = append(seen, w); setsNull(w) {
			return to, w
		}
	}
	return nil, nil
}

func setsNull(w *config.Column) bool { return config.OrphanPolicy(w.OnOrphan.Value) == config.SetNull }

// checkInherited refuses a `$parent.x` or `$outer.x` whose value would be out of date once `or_default` or `set_null` has
// changed x. A plain copy of a `set_null` column is allowed, since the plan sets it to null together with x.
func (c *compiler) checkInherited(reader, of *target, ref expr.Ref) {
	read := writtenColumn(of.to, ref.Names[0])
	if read == nil {
		return
	}
	_, origin := NulledOrigin(c.flow, of.to, read)
	_, copied := inheritedFrom(c.flow, reader.to, writtenColumn(reader.to, c.site.column))
	switch {
	case read.OrDefault:
		c.report(diag.New(diag.BadPolicy, ref.At, "`%s` would be null where `or_default` gives that column its default", ref.Text).
			WithHelp("give the value there with `coalesce`, or read the source's field here"))
	case (setsNull(read) || origin != nil) && copied != read:
		c.report(diag.New(diag.BadPolicy, ref.At, "`on_orphan: set_null` may take the value of `%s` away, so a column can only copy it as it is", ref.Text).
			WithHelp("to compute with the value that the source has, read the source's field here"))
	}
}

// allowNullsForOrphans makes nullable each column that `set_null` may clear, even if its source field is not-null.
func (c *compiler) allowNullsForOrphans(t *target) {
	for i := range t.to.Columns {
		w := &t.to.Columns[i]
		if _, origin := NulledOrigin(c.flow, t.to, w); (setsNull(w) || origin != nil) && !slices.Contains(t.key, w.Name.Value) {
			column := t.column(w.Name.Value)
			column.optional = !column.required
		}
	}
}
