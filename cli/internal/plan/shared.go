package plan

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Share is one flow's entry for a target. A target that several flows write has several.
type Share struct {
	Flow   *Flow
	Target int
}

// Shares returns every flow's share of a flow's target. The first stands for the target wherever it must be handled once.
func (p *Plan) Shares(flow *Flow, t int) []Share {
	if !flow.Shared {
		return []Share{{flow, t}}
	}
	return p.Writers(flow.Sink, flow.Targets[t].Spec.Name)
}

// Leads reports whether a flow's share of a target is the first.
func (p *Plan) Leads(flow *Flow, t int) bool { return p.Shares(flow, t)[0].Flow.Name == flow.Name }

// Writers returns the shares of a target of a connection.
func (p *Plan) Writers(sink, target string) (shares []Share) {
	for _, flow := range p.Flows {
		for t := range flow.Targets {
			if flow.Sink == sink && flow.Targets[t].Spec.Name == target {
				shares = append(shares, Share{flow, t})
			}
		}
	}
	return shares
}

// Partners returns a flow and those that share a target with it.
func (p *Plan) Partners(flow *Flow) []*Flow {
	partners := []*Flow{flow}
	if !flow.Shared {
		return partners
	}
	for _, other := range p.Into(flow.Sink) {
		if other != flow && slices.ContainsFunc(flow.Config.To, func(to *config.Target) bool { return other.TargetIndex(to.Name.Value) >= 0 }) {
			partners = append(partners, other)
		}
	}
	return partners
}

// checkPartners refuses to run a flow without one that shares a target with it.
func (p *planner) checkPartners(flow *Flow) {
	for _, to := range flow.Config.To {
		if !to.Shared {
			continue
		}
		flow.Shared = true
		for _, other := range p.cfg.Flows {
			writes := slices.ContainsFunc(other.To, func(theirs *config.Target) bool { return theirs.Name.Value == to.Name.Value })
			if writes && other.Sink.Value == flow.Sink && p.Flow(other.Name.Value) == nil {
				p.problems.Add(diag.New(diag.TargetShared, to.Name.At, "flow `%s` writes `%s` too, so the two must run together", other.Name.Value, to.Name.Value).
					WithHelp("add `--flow %s`", other.Name.Value))
			}
		}
	}
}

// syncTogether undoes the choice to load a sync as an insert, for a flow that shares a target with one that is synced.
func (p *planner) syncTogether() {
	for again := true; again; {
		again = false
		for _, flow := range p.Flows {
			if flow.Mode != core.ModeSync && slices.ContainsFunc(p.Partners(flow), func(other *Flow) bool { return other.Mode == core.ModeSync }) {
				flow.Mode, flow.Asked, again = core.ModeSync, "", true
			}
		}
	}
}

// mergeSpecs merges the specs of the flows that share a target, so that the sink gets one. specs[i] went into merged[places[i]].
func (p *planner) mergeSpecs(specs []core.TargetSpec) (merged []core.TargetSpec, places []int, problems diag.List) {
	first := map[string]int{}
	for i := range specs {
		spec, flow := &specs[i], p.Flow(specs[i].Flow)
		at, met := first[spec.Name]
		shared := flow.Config.To[flow.TargetIndex(spec.Name)].Shared
		if shared {
			spec.KeyUnique, spec.Whole = false, false
			spec = p.typeOmitted(*spec, specs)
		}
		if !met {
			at, first[spec.Name], merged = len(merged), len(merged), append(merged, *spec)
		} else if problem := p.disagreement(merged[at], *spec); problem != nil {
			problems.Add(*problem)
		} else {
			merged[at] = mergeSpec(merged[at], *spec)
		}
		places = append(places, at)
	}
	return merged, places, problems
}

// typeOmitted gives each column that a flow omits the type that it has in a flow that names it.
func (p *planner) typeOmitted(spec core.TargetSpec, all []core.TargetSpec) *core.TargetSpec {
	omits := func(spec core.TargetSpec, name string) bool {
		flow := p.Flow(spec.Flow)
		return slices.ContainsFunc(flow.Config.To[flow.TargetIndex(spec.Name)].Columns, func(c config.Column) bool { return c.Omitted && c.Name.Value == name })
	}
	spec.Columns = slices.Clone(spec.Columns)
	for _, other := range all {
		if other.Name != spec.Name || other.Flow == spec.Flow || !slices.Equal(specNames(other), specNames(spec)) {
			continue
		}
		for i, theirs := range other.Columns {
			if omits(spec, theirs.Name) && !omits(other, theirs.Name) {
				spec.Columns[i].Type, spec.Columns[i].NewNames = theirs.Type, nil
			}
		}
	}
	return &spec
}

// disagreement says why two flows' specs can't be those of one target, if they can't.
func (p *planner) disagreement(a, b core.TargetSpec) *diag.Diagnostic {
	first, second := p.Flow(a.Flow), p.Flow(b.Flow)
	ta, tb := first.TargetIndex(a.Name), second.TargetIndex(a.Name)
	refuse := func(column, help, format string, args ...any) *diag.Diagnostic {
		args = append([]any{a.Flow, a.Name}, args...)
		return new(diag.New(diag.TargetShared, Place(second, a.Name, column), "flow `%s` writes `%s` too, "+format, args...).WithHelp("%s", help))
	}
	if !slices.Equal(specNames(a), specNames(b)) {
		return refuse("", "one flow must name every column; beside `*`, both need the same columns in the same order", "with the columns %s, and this one has %s", strings.Join(specNames(a), ", "), strings.Join(specNames(b), ", "))
	}
	if a.Carried {
		return refuse("", "leave that table out of `carry`", "and a carried table is one source's")
	}
	if first.Mapping.Ranking(ta) != second.Mapping.Ranking(tb) {
		return refuse("", "give both terms of the same types and directions", "and its `dedupe` orders the rows in another way")
	}
	for i, ours := range b.Columns {
		theirs := a.Columns[i]
		mapA, _ := shape.IDOrigin(first.Config, first.Config.To[ta], ours.Name)
		mapB, _ := shape.IDOrigin(second.Config, second.Config.To[tb], ours.Name)
		switch {
		case !ours.Type.Equal(theirs.Type):
			return refuse(ours.Name, "give both one type, with `type:` or a cast", "where `%s` is `%s`, and here it is `%s`", ours.Name, theirs.Type, ours.Type)
		case p.storedAs(first, theirs) != p.storedAs(second, ours):
			return refuse(ours.Name, "cast both to one type", "where `%s` would be stored as `%s`, and here as `%s`", ours.Name, p.storedAs(first, theirs), p.storedAs(second, ours))
		case mapA != mapB && slices.Contains(a.Key, ours.Name):
			return refuse(ours.Name, "use one map in both, with keys that differ, such as `'admin ' || _id`", "and the two don't take `%s` from one `id_for` map", ours.Name)
		}
	}
	return nil
}

// storedAs names the type in which a sink would keep a column. A sink of documents keeps its own system's types, such as ObjectIds.
func (p *planner) storedAs(flow *Flow, column core.ColumnSpec) string {
	own := flow.MainSource().Entity.Schemaless && p.connections.Get(flow.MainSource().Connection).Manifest.Type == p.connections.Get(flow.Sink).Manifest.Type
	switch {
	case own && column.DocumentType != nil:
		return column.DocumentType.String()
	case own && column.Native != nil && strings.HasPrefix(column.Native.Name, "objectId"):
		return "objectId"
	default:
		return column.Type.String()
	}
}

func specNames(spec core.TargetSpec) (names []string) {
	for _, column := range spec.Columns {
		names = append(names, column.Name)
	}
	return names
}

// mergeSpec returns the spec of a target that takes the rows of both. It copies no source, and so gets no source's rules.
func mergeSpec(a, b core.TargetSpec) core.TargetSpec {
	a.Source, a.SourceConnection, a.Exhaustive = nil, "", false
	a.Filtered, a.RowSecurity = a.Filtered || b.Filtered, a.RowSecurity || b.RowSecurity
	if a.Parent != b.Parent || !slices.Equal(a.ParentKey, b.ParentKey) {
		a.Parent, a.ParentKey = "", nil
	}
	a.References = slices.Concat(a.References, b.References)
	for _, index := range b.Indexes {
		if !slices.ContainsFunc(a.Indexes, func(has core.TargetIndex) bool {
			return has.Unique == index.Unique && slices.Equal(has.Columns, index.Columns)
		}) {
			a.Indexes = append(slices.Clip(a.Indexes), index)
		}
	}
	a.Columns = slices.Clone(a.Columns)
	for i, other := range b.Columns {
		column := &a.Columns[i]
		column.Field, column.Path, column.NewNames = "", nil, slices.Concat(column.NewNames, other.NewNames)
		column.NotNull, column.Nullable, column.OrDefault = column.NotNull && other.NotNull, column.Nullable || other.Nullable, column.OrDefault || other.OrDefault
		if column.Native != nil && (other.Native == nil || column.Native.System != other.Native.System || column.Native.Name != other.Native.Name) {
			column.Native = nil
		}
		if other.DocumentType == nil {
			column.DocumentType = nil
		}
	}
	return a
}

// planOfEachSpec undoes mergeSpecs on the sink's plans. Only a shared target's first flow keeps its notes and warnings, so that they show once.
func planOfEachSpec(plans []core.TargetPlan, specs []core.TargetSpec, places []int) []core.TargetPlan {
	shares, uses := make([]core.TargetPlan, len(specs)), make([]int, len(plans))
	for i, at := range places {
		shares[i] = plans[at]
		uses[at]++
	}
	given := make([]bool, len(plans))
	for i, at := range places {
		share := &shares[i]
		if uses[at] > 1 {
			share.Spec, share.Columns, share.References = specs[i], slices.Clone(share.Columns), slices.Clone(share.References)
		}
		if given[at] {
			share.Exceptions, share.Warnings, share.Notes, share.Before, share.After = nil, nil, nil, nil, nil
		}
		given[at] = true
	}
	return shares
}
