package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
)

// `set_null` and `or_default` change a column after its record is shaped, when `$parent` and `$outer` have already read it.

func writtenColumn(to *config.Target, name string) *config.Column {
	if i := slices.IndexFunc(to.Columns, func(w config.Column) bool { return w.Star == nil && w.Name.Value == name }); i >= 0 {
		return &to.Columns[i]
	}
	return nil
}

// inheritedFrom finds the column that another is a plain copy of, as `$parent.x` or `$outer.x`. Both are nil if there is none.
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

// NulledOrigin finds the column with `on_orphan: set_null` that a column is a plain copy of, at any remove. Both are nil if there is none.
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

// checkInherited refuses a reading of another row's column that would miss what becomes of it. The plan has a plain copy nulled with its origin.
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

// allowOrphansNulls lets the columns that `set_null` reaches take nulls, whatever the source's rules say.
func (c *compiler) allowOrphansNulls(t *target) {
	for i := range t.to.Columns {
		w := &t.to.Columns[i]
		if _, origin := NulledOrigin(c.flow, t.to, w); (setsNull(w) || origin != nil) && !slices.Contains(t.key, w.Name.Value) {
			column := t.column(w.Name.Value)
			column.optional = !column.required
		}
	}
}
