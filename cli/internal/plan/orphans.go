package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// warnOfOrphans looks for a foreign key to a filtered target from one that is not filtered to match.
// Whether two filters do match depends on the rows, so that is left to a dry run.
func (p *planner) warnOfOrphans(context.Context) {
	for _, flow := range p.Flows {
		for i, child := range flow.Targets {
			for _, reference := range child.References {
				writer := p.Writer(flow.Sink, reference.Target)
				at := slices.IndexFunc(writer.Targets, func(t core.TargetPlan) bool { return t.Spec.Name == reference.Target })
				parent := writer.Targets[at]
				switch {
				case !parent.Spec.Filtered, child.Spec.Parent == parent.Spec.Name, flow.Linked(i, reference):
				case parent.HadRows && parent.Spec.Mode != core.ModeReplace: // it may have the others already
				case reference.Enforced && flow.Config.OnError == config.DeadLetter: // rejecting orphans is one way to take a subset
				case !followsFilter(flow, i, reference, writer, at):
					p.problems.Add(diag.New(diag.MayGetOrphans, Place(flow, child.Spec.Name, ""),
						"`%s` is filtered and `%s` is not filtered to match, so it may get orphans, which fail the run", parent.Spec.Name, child.Spec.Name).
						WithHelp("filter this flow too; `run --dry-run` counts the orphans"))
				}
			}
		}
	}
}

// followsFilter reports whether a child's conditions read its foreign key, a joined entity, or a field that its parent's do.
func followsFilter(flow *Flow, child int, reference core.Reference, writer *Flow, parent int) bool {
	var related []string
	if writer != flow {
		related = namesInConditions(writer.Config, parent)
	} else if of, by := writer.Config.To[parent], writer.Config.To[child]; parent != child && (of.Where == nil || sameText(of.Where, by.Where) && sameText(of.Unnest, by.Unnest)) {
		return true // the same records, or the same elements, give both
	}
	for _, column := range flow.Targets[child].Spec.Columns {
		if slices.Contains(reference.Columns, column.Name) {
			related = append(related, column.Name, column.Field)
		}
	}
	names := namesInConditions(flow.Config, child)
	return len(names) > 0 && len(flow.Sources) > 1 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(related, name) })
}

func sameText(a, b *config.Expr) bool { return a == b || a != nil && b != nil && a.Text == b.Text }

func namesInConditions(flow *config.Flow, target int) (names []string) {
	for _, condition := range []*config.Expr{flow.Where, flow.To[target].Where} {
		if condition == nil {
			continue
		}
		parsed, _ := expr.ParseAggregating(condition) // the flow has been compiled
		for _, ref := range parsed.Refs() {
			if len(ref.Names) > 0 {
				names = append(names, ref.Names[len(ref.Names)-1])
			}
		}
	}
	return names
}
