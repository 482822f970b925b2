package shape

import (
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// This file makes the columns that the sink's plan of a target asks for.

// bindTarget makes the columns that a plan asks for.
func (c *compiler) bindTarget(t *target, plan core.TargetPlan) {
	defer c.at(site{target: t.name})()
	for i, planned := range plan.Columns {
		c.site.column = planned.Name
		if plan.Whole && i == len(plan.Columns)-1 {
			t.outputs = append(t.outputs, c.picked(c.root.level, c.mainSource, c.mainSource.choose(nativeForm(nil, c.mainSource.entity.Whole), "", c.site)))
			break
		}
		column := t.column(planned.Name)
		if column == nil {
			c.report(diag.New(diag.ColumnMisfit, t.to.Name.At, "`%s` is planned with a column `%s`, which the flow does not give", t.name, planned.Name))
			continue
		}
		planned.NotNull = planned.NotNull || slices.Contains(t.key, column.name) || slices.Contains(plan.Key, column.name)
		t.outputs = append(t.outputs, c.output(t, column, planned))
	}
	if c.site.column = ""; t.guard != nil && !plan.Whole {
		t.checks = append(t.checks, t.guard())
	}
}

func (c *compiler) output(t *target, column *column, planned core.Column) *value {
	var v *value
	var err error
	switch {
	case planned.Computed:
		return c.leftToTarget(t, column, planned)
	case column.omitted:
		v = nulls(t.rows.level, planned.Type)
	case column.verbatim != nil && planned.Type.Equal(column.verbatim.typ):
		v = column.verbatim.value()
	case column.asDocuments != nil && planned.Type.Equal(column.asDocuments.typ):
		v, err = c.fit(t.rows, column.asDocuments, planned.Type)
	case planned.Type.Kind != core.KindOpaque:
		v, err = c.fit(t.rows, c.readFor(t.rows, column.operand, planned.Type), planned.Type)
	case column.asNative == nil:
		err = errors.New("it is no longer a field that is copied unchanged")
	default:
		if v = column.asNative(); column.required && column.asMixed != nil {
			// In native form, BSON's null is not an Arrow null, so the check needs the typed form.
			t.checks = append(t.checks, c.requireValue(t.rows, column.typed()))
		}
	}
	switch {
	case err != nil || !planned.ServerDefault:
	case column.orDefault:
		return v
	case !planned.NotNull && !column.required:
		c.report(diag.New(diag.ColumnMisfit, column.at, "the server fills the nulls of `%s` for another flow, and would fill this flow's too", column.name).
			WithHelp("write `or_default: true`, or `nullable: false`"))
	}
	if column.omitted && planned.Default == nil {
		if planned.NotNull {
			c.report(diag.New(diag.ColumnMisfit, column.at, "`%s` takes no nulls and has no default, so each flow into `%s` must give it", column.name, t.name))
		}
		return v
	}
	if err == nil && column.orDefault {
		v, err = c.orDefault(t, v, planned)
		if err != nil {
			c.report(diag.New(diag.ColumnMisfit, column.at, "in `%s`: %v", column.name, err).WithHelp("give the value with `coalesce`"))
			return nil
		}
	}
	if err != nil {
		c.report(diag.New(diag.ColumnMisfit, column.at, "`%s` does not fit the column that `%s` has: %v", column.name, t.name, err).
			WithHelp("convert it with a cast or a function"))
		return nil
	}
	if planned.NotNull || column.required {
		return c.requireValue(t.rows, v)
	}
	return v
}

var errNull = errors.New("the value is null, and the column takes no nulls")

func (c *compiler) requireValue(s *scope, v *value) *value {
	return c.derive(s, v, v.typ, func(column arrow.Array) (_ arrow.Array, failures []expr.Failure) {
		for row, left := 0, column.NullN(); left > 0; row++ {
			if column.IsNull(row) {
				failures, left = append(failures, expr.Failure{Row: row, Err: errNull}), left-1
			}
		}
		return column, failures
	})
}
