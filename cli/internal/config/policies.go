package config

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// OrphanPolicy is what becomes of a value that refers to no row.
type OrphanPolicy string

// The values of `on_orphan`.
const (
	RejectRecord OrphanPolicy = "reject"
	SetNull      OrphanPolicy = "set_null"
	SkipRow      OrphanPolicy = "skip_row"
)

// Dedupe makes one row of those that have one key. With no OrderBy they must be equal.
type Dedupe struct {
	At      diag.Position
	OrderBy []*Expr
}

type dedupeForms struct {
	Equal bool        `form:"scalar"`
	Spec  *dedupeSpec `form:"map"`
}

type dedupeSpec struct {
	OrderBy []expression `json:"order_by" jsonschema:"required,filled" jsonschema_description:"Expressions that order the rows of one key, as in a nest. Ties go by the source's key."`
}

func (f *dedupeForms) model(target *node) *Dedupe {
	if f == nil || !f.Equal && f.Spec == nil {
		return nil
	}
	dedupe := &Dedupe{At: target.get("dedupe").key.at()}
	for i := 0; f.Spec != nil && i < len(f.Spec.OrderBy); i++ {
		if term := f.Spec.OrderBy[i].expr(); term != nil {
			dedupe.OrderBy = append(dedupe.OrderBy, term)
		}
	}
	return dedupe
}

func (d *Dedupe) hashed() hashed {
	if d == nil {
		return nil
	}
	return hashed{"on": true, "order_by": each(d.OrderBy, (*Expr).text)}
}

// Refers reports whether the column has `references` or `on_orphan`.
func (c Column) Refers() bool { return c.References.Value != "" || c.OnOrphan.Value != "" }

// Writer finds the flow that writes a target of a connection, and that target. Both are nil if there is none.
func (c *Config) Writer(sink, name string) (*Flow, *Target) {
	for _, flow := range c.Flows {
		if i := slices.IndexFunc(flow.To, func(to *Target) bool { return to.Name.Value == name }); i >= 0 && flow.Sink.Value == sink {
			return flow, flow.To[i]
		}
	}
	return nil, nil
}

// checkPolicies finds what is wrong with `references` and `on_orphan` whatever the databases hold.
func (l *loader) checkPolicies() {
	if l.errors > 0 { // some targets may be missing from the model
		return
	}
	for _, flow := range l.config.Flows {
		for _, to := range flow.To {
			for _, column := range to.Columns {
				l.checkReference(flow, to, column)
			}
		}
	}
}

func (l *loader) checkReference(flow *Flow, to *Target, column Column) {
	l.refuseInside(column)
	if column.OrDefault && OrphanPolicy(column.OnOrphan.Value) == SetNull {
		l.add(diag.New(diag.BadPolicy, column.OnOrphan.At, "`%s` has `or_default`, so it can't have `on_orphan: set_null`", column.Name.Value).WithHelp("leave out one of them"))
	}
	inKey := slices.ContainsFunc(to.Key, func(name Name) bool { return name.Value == column.Name.Value })
	if OrphanPolicy(column.OnOrphan.Value) == SetNull && (inKey || column.Nullable != nil && !*column.Nullable) {
		l.add(diag.New(diag.BadPolicy, column.OnOrphan.At, "`%s` takes no nulls, so it can't have `on_orphan: set_null`", column.Name.Value).
			WithHelp("use `skip_row` or `reject`"))
	}
	name := column.References
	if name.Value == "" {
		return
	}
	if writer, _ := l.config.Writer(flow.Sink.Value, name.Value); writer != nil {
		return
	}
	var known []string
	for _, other := range l.config.Flows {
		if other.Sink.Value == flow.Sink.Value {
			known = append(known, each(other.To, func(to *Target) string { return to.Name.Value })...)
		}
	}
	l.add(diag.New(diag.BadPolicy, name.At, "no flow writes a target `%s` in `%s`", name.Value, flow.Sink.Value).
		WithHelp("`references` takes the name of a target, with no column").Suggesting(name.Value, known))
}

func (l *loader) refuseInside(outer Column) {
	columns := outer.Document
	if outer.Nest != nil {
		columns = outer.Nest.Columns
	}
	for _, column := range columns {
		if column.Refers() {
			l.add(diag.New(diag.BadPolicy, column.Name.At, "`%s` is inside another column, and only a target's own can have `references` or `on_orphan`", column.Name.Value))
		}
		l.refuseInside(column)
	}
}
