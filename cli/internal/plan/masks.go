package plan

import (
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// noteMasks decides whether a flow may be masking a value. Only one that copies whole records, and joins nothing, surely isn't.
func (f *Flow) noteMasks() {
	whole := slices.ContainsFunc(f.Mapping.Targets(), func(spec core.TargetSpec) bool { return spec.Whole })
	if f.Masks, f.Copied = !whole || len(f.Sources) > 1, nil; f.Masks && f.Program != nil {
		f.Copied = f.Program.CopiedFields()
	}
}

// MasksAny reports whether the flow may be masking one of these fields of its main source. No fields stands for the whole record.
func (f *Flow) MasksAny(fields []string) bool {
	return f.Masks && (len(fields) == 0 || slices.ContainsFunc(fields, func(name string) bool { return !slices.Contains(f.Copied, name) }))
}

// Masks reports whether any flow may be masking a value.
func (p *Plan) Masks() bool {
	return slices.ContainsFunc(p.Flows, func(flow *Flow) bool { return flow.Masks })
}

// Rewritten returns a copy of the plan in which the texts that may quote a masked value have gone through rewrite.
// Those are the values of filters, the warnings, and the names of unread fields.
func (p *Plan) Rewritten(rewrite func(string) string) *Plan {
	rewritten := *p
	rewritten.Flows, rewritten.Warnings = nil, p.Warnings.Rewritten(rewrite)
	rewritten.Unread = RewriteUnread(p.Unread, rewrite)
	for _, flow := range p.Flows {
		flow := *flow
		flow.Sources = slices.Clone(flow.Sources)
		if mainSource := &flow.MainSource().Entity; flow.Masks {
			mainSource.Filters = rewriteFilters(mainSource.Filters, rewrite)
		}
		rewritten.Flows = append(rewritten.Flows, &flow)
	}
	return &rewritten
}

func rewriteFilters(filters []core.Filter, rewrite func(string) string) []core.Filter {
	filters = slices.Clone(filters)
	for i := range filters {
		filter := &filters[i]
		filter.Args, filter.Values = rewriteFilters(filter.Args, rewrite), slices.Clone(filter.Values)
		for v, value := range filter.Values {
			filter.Values[v] = rewrite(value)
		}
	}
	return filters
}

// ForgetUnreadNames drops the names inside documents that a masking flow doesn't read, since names may be data.
func (p *Plan) ForgetUnreadNames() {
	for _, flow := range p.Flows {
		for i := range flow.Sources {
			entity := &flow.Sources[i].Entity
			if !flow.Masks || !entity.Schemaless {
				continue
			}
			entity.Fields = slices.Clone(entity.Fields)
			for f, field := range entity.Fields {
				entity.Fields[f] = withReadNames(field, inside(flow.Program.SelectionsOf(i), field.Name))
			}
		}
	}
}

// inside returns the selections that lead to a field or through it, with their paths from there on.
func inside(selections []core.Selection, name string) (within []core.Selection) {
	for _, selection := range selections {
		if len(selection.Path) > 0 && selection.Path[0] == name {
			selection.Path = selection.Path[1:]
			within = append(within, selection)
		}
	}
	return within
}

func withReadNames(field core.Field, selections []core.Selection) core.Field {
	var ofElements []core.Selection
	var named []string
	for _, selection := range selections {
		if len(selection.Path) == 0 {
			ofElements, named = append(ofElements, selection.Each...), append(named, selection.Except...)
		}
	}
	if field.Elem != nil {
		field.Elem = new(withReadNames(*field.Elem, ofElements))
	}
	var kept []core.Field
	for _, inner := range field.Fields {
		if within := inside(selections, inner.Name); len(within) > 0 || inner.Rest || slices.Contains(named, inner.Name) {
			kept = append(kept, withReadNames(inner, within))
		}
	}
	field.Fields, field.Open = kept, field.Open || len(kept) < len(field.Fields)
	return field
}
