package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Link is a foreign key that has `references` or `on_orphan`.
type Link struct {
	// Target is the place in the flow of the target that has the Columns.
	Target  int      `json:"target"`
	Columns []string `json:"columns"`
	// To is the target that they refer to, by its ToColumns.
	To        string              `json:"to"`
	ToColumns []string            `json:"to_columns"`
	OnOrphan  config.OrphanPolicy `json:"on_orphan"`
	// Ruled are those of the Columns that have `on_orphan`. `set_null` clears only these.
	Ruled []string `json:"ruled"`
	// Outside is set if To has rows that the tie's flows don't give. It is the plan for reading them from the sink.
	Outside *core.TargetPlan `json:"outside,omitempty"`
}

func (l Link) isFor(target int, reference core.Reference) bool {
	return l.Target == target && l.To == reference.Target && slices.Equal(reference.Columns, l.Columns)
}

// Linked reports whether a target's foreign key has a policy for its orphans.
func (f *Flow) Linked(target int, reference core.Reference) bool {
	return slices.ContainsFunc(f.Links, func(link Link) bool { return link.isFor(target, reference) })
}

// LeadsToOwnParent reports whether a link leads to the row that the same record gives to its target's parent.
func (f *Flow) LeadsToOwnParent(link Link) bool {
	return ToOwnParent(f.Targets[link.Target].Spec, core.Reference{Columns: link.Columns, Target: link.To})
}

// placeOf is where the config has a link's policy.
func (f *Flow) placeOf(link Link) diag.Position {
	return Place(f, f.Targets[link.Target].Spec.Name, link.Ruled[0])
}

// TargetIndex returns the place of a target in the flow, or -1.
func (f *Flow) TargetIndex(name string) int {
	return slices.IndexFunc(f.Config.To, func(to *config.Target) bool { return to.Name.Value == name })
}

func (p *planner) refusePolicy(at diag.Position, help, format string, args ...any) {
	p.problems.Add(diag.New(diag.BadPolicy, at, format, args...).WithHelp("%s", help))
}

// keyOf is the key of a target of the config, as far as it is known before the sinks plan.
func (p *planner) keyOf(sink, name string) (key []string) {
	writer, to := p.cfg.Writer(sink, name)
	if flow := p.Flow(writer.Name.Value); flow != nil {
		return flow.Mapping.Targets()[flow.TargetIndex(name)].Key
	}
	for _, column := range to.Key {
		key = append(key, column.Value)
	}
	return key
}

// declaredReferences lists a target's `references`, less those that linkColumns will refuse.
func (p *planner) declaredReferences(flow *Flow, t int) (references []core.Reference) {
	for _, column := range flow.Config.To[t].Columns {
		if to := column.References.Value; to != "" {
			if key := p.keyOf(flow.Sink, to); len(key) == 1 {
				references = append(references, core.Reference{Columns: []string{column.Name.Value}, Target: to, TargetColumns: key})
			}
		}
	}
	return references
}

// linkColumns finds what each column with `references` or `on_orphan` refers to.
func (p *planner) linkColumns(ctx context.Context) {
	for _, flow := range p.Flows {
		flow.Policies = policiesOf(flow.Config)
		for t, to := range flow.Config.To {
			for _, column := range to.Columns {
				if column.Refers() {
					p.linkColumn(ctx, flow, t, column)
				}
			}
		}
		for t, to := range flow.Config.To {
			for i := range to.Columns {
				p.linkCopy(flow, t, &to.Columns[i])
			}
		}
	}
	for _, flow := range p.Flows {
		for _, link := range flow.Links {
			from := flow.Config.To[link.Target].Name.Value
			if link.OnOrphan != config.SetNull && p.leadsTo(flow.Sink, link.To, from, map[string]bool{}) {
				p.refusePolicy(flow.placeOf(link), "write `on_orphan: set_null` on one column of the circle that takes nulls; the others may keep `reject` or `skip_row`",
					"`%s.%s` is part of a circle of references, and none of them has `on_orphan: set_null`", from, link.Ruled[0])
			}
			p.checkNulling(flow, link)
			p.checkReferredColumns(flow, link)
		}
	}
}

// leadsTo reports whether one target is another, or can lose rows when that one does, through parents and links.
// A link with `set_null` keeps its row, so it breaks a circle.
func (p *planner) leadsTo(sink, from, to string, seen map[string]bool) bool {
	if from == to || seen[from] {
		return from == to
	}
	seen[from] = true
	return slices.ContainsFunc(p.Writers(sink, from), func(share Share) bool {
		return p.leadsTo(sink, share.Flow.Targets[share.Target].Spec.Parent, to, seen) ||
			slices.ContainsFunc(share.Flow.Links, func(link Link) bool {
				return link.Target == share.Target && link.OnOrphan != config.SetNull && p.leadsTo(sink, link.To, to, seen)
			})
	})
}

// referencesOf finds the foreign keys that a column's policy applies to: the one on just that column or, if there is none,
// every one of several columns that includes it.
func (p *planner) referencesOf(flow *Flow, t int, column config.Column) []core.Reference {
	target, name, to := &flow.Targets[t], column.Name.Value, column.References.Value
	isOwn := func(r core.Reference) bool {
		return slices.Equal(r.Columns, []string{name}) && (to == "" || r.Target == to)
	}
	if i := slices.IndexFunc(target.References, isOwn); i >= 0 {
		return target.References[i : i+1]
	}
	declared := p.declaredReferences(flow, t)
	if i := slices.IndexFunc(declared, isOwn); i >= 0 {
		if p.Writer(flow.Sink, to) != nil {
			target.References = append(target.References, declared[i])
		}
		return declared[i : i+1]
	}
	wider := slices.DeleteFunc(slices.Clone(target.References), func(r core.Reference) bool {
		return !slices.Contains(r.Columns, name) || to != "" && r.Target != to
	})
	if len(wider) == 0 && to != "" {
		p.refusePolicy(column.References.At, "give it a `key:` of one column", "`%s` has no key of one column for `%s` to refer to", to, name)
	} else if len(wider) == 0 {
		p.refusePolicy(column.OnOrphan.At, "say what it refers to, with `references`", "`%s` has no foreign key to a target of this run", name)
	}
	return wider
}

func (p *planner) linkColumn(ctx context.Context, flow *Flow, t int, column config.Column) {
	name, policy := column.Name.Value, cmp.Or(config.OrphanPolicy(column.OnOrphan.Value), config.RejectRecord)
	for _, reference := range p.referencesOf(flow, t, column) {
		link := Link{Target: t, Columns: reference.Columns, To: reference.Target, ToColumns: reference.TargetColumns, OnOrphan: policy, Ruled: []string{name}}
		parent := p.written(flow.Sink, link.To)
		if parent == nil {
			parent = p.planOutside(ctx, flow, link, column.References.At)
			link.Outside = parent
		}
		if parent == nil || !p.checkLink(column, link, &flow.Targets[t], parent) {
			continue
		}
		switch i := slices.IndexFunc(flow.Links, func(other Link) bool { return other.isFor(t, reference) }); {
		case i < 0:
			flow.Links = append(flow.Links, link)
		case flow.Links[i].OnOrphan != policy:
			p.refusePolicy(column.Name.At, "give them the same", "`%s` and `%s` are in one foreign key, and differ in `on_orphan`", flow.Links[i].Ruled[0], name)
		case !slices.Contains(flow.Links[i].Ruled, name):
			flow.Links[i].Ruled = append(flow.Links[i].Ruled, name)
		}
	}
}

// written finds the plan of a target that the run writes, or gives nil.
func (p *Plan) written(sink, name string) *core.TargetPlan {
	if writer := p.Writer(sink, name); writer != nil {
		return &writer.Targets[writer.TargetIndex(name)]
	}
	return nil
}

// linkCopy gives a plain copy of a column with `set_null` that column's link, so that it is null whenever that is.
func (p *planner) linkCopy(flow *Flow, t int, column *config.Column) {
	from, origin := shape.NulledOrigin(flow.Config, flow.Config.To[t], column)
	if origin == nil {
		return
	}
	ruling := func(target int, name string) int {
		return slices.IndexFunc(flow.Links, func(link Link) bool { return link.Target == target && slices.Contains(link.Ruled, name) })
	}
	name := column.Name.Value
	theirs, own := ruling(flow.TargetIndex(from.Name.Value), origin.Name.Value), ruling(t, name)
	if theirs < 0 {
		return // it was refused
	}
	link := flow.Links[theirs]
	planned, _ := plannedColumn(&flow.Targets[t], name)
	refuse := func(cause string) {
		p.refusePolicy(column.Name.At, "read the source's field here, and give this column its own `on_orphan`",
			"`%s` copies `%s.%s`, which `on_orphan` may set to null, but %s", name, from.Name.Value, origin.Name.Value, cause)
	}
	switch {
	case len(link.Columns) > 1:
		refuse("that is only a part of its foreign key")
	case planned.NotNull || column.OrDefault || slices.Contains(flow.Targets[t].Key, name):
		refuse("it takes no nulls")
	case own >= 0 && (flow.Links[own].To != link.To || !slices.Equal(flow.Links[own].ToColumns, link.ToColumns)):
		refuse("it refers to something else")
	case own >= 0:
		flow.Links[own].OnOrphan = config.SetNull
	default:
		link.Target, link.Columns, link.Ruled = t, []string{name}, []string{name}
		if p.checkLink(*column, link, &flow.Targets[t], cmp.Or(link.Outside, p.written(flow.Sink, link.To))) {
			flow.Links = append(flow.Links, link)
		}
	}
}

// checkReferredColumns refuses a link to values that `dedupe` may merge away. The winner keeps a merged row's key, but not its other columns.
func (p *planner) checkReferredColumns(flow *Flow, link Link) {
	writer := p.Writer(flow.Sink, link.To)
	if writer == nil {
		return
	}
	t := writer.TargetIndex(link.To)
	if dedupe := writer.Config.To[t].Dedupe; dedupe == nil || len(dedupe.OrderBy) == 0 {
		return
	}
	if i := slices.IndexFunc(link.ToColumns, func(name string) bool { return !slices.Contains(writer.Targets[t].Key, name) }); i >= 0 {
		p.refusePolicy(flow.placeOf(link), "refer to its key, or use `dedupe: true` there",
			"`%s` refers to `%s.%s`, which is not in the key by which `dedupe` merges its rows, so ferry can't tell which values are orphans", link.Ruled[0], link.To, link.ToColumns[i])
	}
}

// checkNulling refuses a `set_null` that would leave a MATCH FULL key partly null, or clear a column that another link uses.
func (p *planner) checkNulling(flow *Flow, link Link) {
	if link.OnOrphan != config.SetNull {
		return
	}
	target := &flow.Targets[link.Target]
	if len(link.Ruled) < len(link.Columns) && slices.ContainsFunc(target.References, func(r core.Reference) bool { return r.MatchFull && link.isFor(link.Target, r) }) {
		p.refusePolicy(flow.placeOf(link), "give each of its columns `on_orphan: set_null`", "`%s` is in a foreign key whose columns can only be null together", link.Ruled[0])
	}
	for _, other := range p.Into(flow.Sink) {
		for _, theirs := range other.Links {
			var used []string
			if other == flow && theirs.Target == link.Target && (theirs.To != link.To || !slices.Equal(theirs.Columns, link.Columns)) {
				used = theirs.Columns
			}
			if theirs.To == target.Spec.Name {
				used = slices.Concat(used, theirs.ToColumns)
			}
			if i := slices.IndexFunc(link.Ruled, func(name string) bool { return slices.Contains(used, name) }); i >= 0 {
				p.refusePolicy(Place(flow, target.Spec.Name, link.Ruled[i]), "use `skip_row` or `reject`, or put `set_null` on a column that only this key has",
					"`%s` can't be set to null, since another foreign key with `on_orphan` goes by it too", link.Ruled[i])
				return
			}
		}
	}
}

// planOutside asks the sink how to read the key of a target that the run doesn't write.
func (p *planner) planOutside(ctx context.Context, flow *Flow, link Link, at diag.Position) *core.TargetPlan {
	c, reading, columns := p.connections.Get(flow.Sink), *flow, flow.Targets[link.Target].Spec.Columns
	like := columns[slices.IndexFunc(columns, func(column core.ColumnSpec) bool { return column.Name == link.Columns[0] })]
	p.chooseReading(&reading, c)
	plans, err := c.Sink.Plan(ctx, []core.TargetSpec{{
		Name: link.To, Flow: flow.Name, Mode: reading.Mode, Strategy: reading.Strategy, ReadOnly: true,
		Columns: []core.ColumnSpec{{Name: link.ToColumns[0], Type: like.Type, Native: like.Native}}, Key: link.ToColumns,
	}})
	switch {
	case err != nil:
		p.problems.Add(explain(c, err, diag.BadPolicy, func(core.Problem) diag.Position { return at })...)
	case !plans[0].Exists:
		p.refusePolicy(at, "run its flow first, or with this one", "`%s` does not exist, and this run doesn't write it", link.To)
	default:
		return &plans[0]
	}
	return nil
}

// plannedColumn finds a column of a plan, with the type that it has or stands for.
func plannedColumn(target *core.TargetPlan, name string) (column core.Column, found bool) {
	i := slices.IndexFunc(target.Columns, func(column core.Column) bool { return column.Name == name })
	if i < 0 {
		return column, false
	}
	if column = target.Columns[i]; column.Type.Kind == core.KindOpaque {
		column.Type = target.Spec.Columns[slices.IndexFunc(target.Spec.Columns, func(spec core.ColumnSpec) bool { return spec.Name == name })].Type
	}
	return column, !column.Computed
}

// checkLink refuses a link whose values ferry can't compare exactly as the sink would. It reports whether the link is fine.
func (p *planner) checkLink(written config.Column, link Link, child, parent *core.TargetPlan) bool {
	at, before := written.Name.At, len(p.problems)
	numbers := []core.Kind{core.KindInt16, core.KindInt32, core.KindInt64, core.KindNumeric}
	for i, name := range link.Columns {
		ours, given := plannedColumn(child, name)
		theirs, held := plannedColumn(parent, link.ToColumns[i])
		a, b, to := ours.Type.Kind, theirs.Type.Kind, link.To+"."+link.ToColumns[i]
		switch {
		case !given || !held || ours.ServerDefault || theirs.ServerDefault:
			p.refusePolicy(at, "give both as columns of their targets", "`%s` refers to `%s`, and the flows don't compute both", name, to)
		case a != b && a != core.KindJSON && b != core.KindJSON && !(slices.Contains(numbers, a) && slices.Contains(numbers, b)):
			p.refusePolicy(at, "compute it as that key is computed", "`%s` is `%s`, and can't refer to `%s`, which is `%s`", name, ours.Type, to, theirs.Type)
		case theirs.Loose:
			p.refusePolicy(at, "refer to a key that compares exactly", "different texts can be equal in `%s`, so ferry can't tell which values are orphans", to)
		case link.OnOrphan == config.SetNull && name == written.Name.Value && (ours.NotNull || slices.Contains(child.Key, name)):
			p.refusePolicy(written.OnOrphan.At, "use `skip_row` or `reject`, or let the column take nulls", "`%s` takes no nulls, so it can't have `on_orphan: set_null`", name)
		}
	}
	return len(p.problems) == before
}
