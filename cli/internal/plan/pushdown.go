package plan

import (
	"context"
	"reflect"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// pushDown asks each main source to apply the leading conditions of its flow's `where:`. It stops at the first that can't be
// a filter. That condition might reject a record, and pushing a later one down would hide the rejection.
func (p *planner) pushDown(ctx context.Context) {
	p.eachConnection(func(c *connect.Connection) diag.List {
		source, ok := c.Source.(core.Narrower)
		for _, flow := range p.Flows {
			mainSource, filters := flow.MainSource(), leadingFilters(flow.Mapping.Conditions())
			if !ok || p.Follow || !flow.Config.PushDown || mainSource.Connection != c.Name || mainSource.WrittenBy != "" || len(filters) == 0 {
				continue
			}
			narrowed, err := source.Narrow(ctx, mainSource.Entity, filters)
			if err != nil {
				return explain(c, err, diag.SourceRefused, func(core.Problem) diag.Position { return flow.Config.From[0].At })
			}
			// To the compiler, no rows would mean that the fields are unknown.
			narrowed.Rows = max(narrowed.Rows, min(mainSource.Entity.Rows, 1))
			mainSource.Entity, mainSource.Unfiltered = narrowed, mainSource.Entity.Rows
		}
		return nil
	})
}

func leadingFilters(conditions []shape.Condition) (filters []core.Filter) {
	for _, condition := range conditions {
		if condition.Filter == nil {
			break
		}
		filters = append(filters, *condition.Filter)
	}
	return filters
}

func isFilterOf(condition shape.Condition, filter core.Filter) bool {
	return reflect.DeepEqual(condition.Filter, &filter)
}

// Where divides the conditions of the flow's `where:` into those that its source applies, so that
// the other records are not read, and those that only ferry does.
func (f *Flow) Where() (pushed, kept []string) {
	for _, condition := range f.Mapping.Conditions() {
		if slices.ContainsFunc(f.MainSource().Entity.Filters, func(filter core.Filter) bool { return isFilterOf(condition, filter) }) {
			pushed = append(pushed, condition.Text)
		} else {
			kept = append(kept, condition.Text)
		}
	}
	return pushed, kept
}

// LeftOut estimates how many records the flow's source left out, given that so many were read.
// It is nil if the source applied no filter, or the plan is of format 1.
func (f *Flow) LeftOut(read int64) *int64 {
	if mainSource := f.MainSource(); len(mainSource.Entity.Filters) > 0 && mainSource.Unfiltered > 0 {
		return new(max(mainSource.Unfiltered-read, 0))
	}
	return nil
}

// matchFilters refuses a `where:` that might keep records which the run's partitions leave out.
func (r *restorer) matchFilters(context.Context) {
	for _, flow := range r.Flows {
		// The stored values may be sealed with another secret, and the same config gives the same ones.
		if pushed, leading := flow.MainSource().Entity.Filters, leadingFilters(flow.Mapping.Conditions()); flow.Masks && !r.changed &&
			slices.EqualFunc(rewriteFilters(pushed, blank), rewriteFilters(leading[:min(len(pushed), len(leading))], blank), func(a, b core.Filter) bool { return reflect.DeepEqual(a, b) }) {
			copy(pushed, leading)
		}
		if slices.ContainsFunc(flow.MainSource().Entity.Filters, func(filter core.Filter) bool {
			return !slices.ContainsFunc(flow.Mapping.Conditions(), func(condition shape.Condition) bool { return isFilterOf(condition, filter) })
		}) {
			r.problems.Add(diag.New(diag.ConfigChanged, flow.Config.Name.At,
				"flow `%s` has lost a condition of its `where:` that the source applies in this run, so the records that it left out would not be read", flow.Name).
				WithHelp("keep the conditions that the run began with, and add any others with `and`; or start a new run"))
		}
	}
}

func blank(string) string { return "" }
