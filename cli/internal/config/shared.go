package config

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// alignSharedTargets gives all the flows that write one target the same columns: those of the flow that has the
// most, in its order. A flow with a column that the widest one lacks is left alone for the plan to refuse, so a
// typo never adds a column.
func alignSharedTargets(flows []*Flow) {
	shares := map[[2]string][]*Target{}
	for _, flow := range flows {
		for _, target := range flow.To {
			key := [2]string{flow.Sink.Value, target.Name.Value}
			shares[key] = append(shares[key], target)
		}
	}
	for _, targets := range shares {
		widest := slices.MaxFunc(targets, func(a, b *Target) int { return len(a.Columns) - len(b.Columns) })
		for _, target := range targets {
			if target != widest {
				target.alignTo(widest.Columns)
			}
		}
	}
}

func (t *Target) alignTo(all []Column) {
	isStar := func(c Column) bool { return c.Star != nil }
	if slices.ContainsFunc(all, isStar) || slices.ContainsFunc(t.Columns, isStar) {
		return
	}
	var aligned []Column
	named := 0
	for _, column := range all {
		name := column.Name.Value
		if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name.Value == name }); i >= 0 {
			aligned, named = append(aligned, t.Columns[i]), named+1
		} else if !slices.ContainsFunc(t.Key, func(key Name) bool { return key.Value == name }) {
			null := &Expr{Text: "null", Locate: func(int, int) diag.Position { return t.Name.At }}
			aligned = append(aligned, Column{Name: Name{Value: name, At: t.Name.At}, Expr: null, OrDefault: true, Omitted: true})
		}
	}
	if named == len(t.Columns) {
		t.Columns = aligned
	}
}
