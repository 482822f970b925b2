package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// route is a source's field that goes into a sink. If field is empty, it stands for the whole entity.
type route struct{ sink, connection, entity, field string }

func routeOf(flow *Flow, source int, field string) route {
	from := &flow.Sources[source]
	return route{flow.Sink, from.Connection, cmp.Or(from.Entity.Qualified, from.Entity.Name), field}
}

// checkLeaks refuses a copied column that gives away a value which a flow changes or drops, and so may be masking.
// An example is a generated lower(email) that is copied while email is hashed. Only the rule's exact name in `leave_behind`
// allows that, since a kind or a glob may have been meant for something else.
func (p *planner) checkLeaks(context.Context) {
	driven, copied := map[route]bool{}, map[route]bool{}
	for _, flow := range p.Flows {
		driven[routeOf(flow, 0, "")] = true
		for _, c := range flow.Mapping.Copies() {
			copied[routeOf(flow, c.Source, c.Field)] = true
		}
	}
	for _, flow := range p.Flows {
		for i, source := range flow.Sources {
			for _, rule := range source.Entity.Rules {
				switch {
				case p.options.ReadOnly, slices.Contains(p.LeaveBehind, rule.Name):
				case rule.Fills != "":
					p.checkComputed(flow, i, rule)
				case rule.ForeignKey != nil:
					if parent := (route{flow.Sink, source.Connection, rule.ForeignKey.Entity, ""}); driven[parent] {
						p.checkReferring(flow, i, rule, parent, copied)
					}
				}
			}
		}
	}
}

func copiesOf(flow *Flow, source int, field string) (copies []shape.Copy) {
	for _, c := range flow.Mapping.Copies() {
		if c.Origin == (shape.Origin{Source: source, Field: field}) {
			copies = append(copies, c)
		}
	}
	return copies
}

// checkComputed looks for a generated column that a target would get as the source computed it, without its inputs.
func (p *planner) checkComputed(flow *Flow, source int, rule core.Rule) {
	for _, output := range copiesOf(flow, source, rule.Fills) {
		target := flow.Targets[slices.IndexFunc(flow.Targets, func(t core.TargetPlan) bool { return t.Spec.Name == output.Target })]
		if slices.ContainsFunc(target.Columns, func(c core.Column) bool { return c.Name == output.Column && c.Computed }) {
			continue
		}
		for _, input := range rule.Fields {
			if !slices.ContainsFunc(copiesOf(flow, source, input), func(c shape.Copy) bool { return c.Target == output.Target }) {
				p.problems.Add(diag.New(diag.ColumnLeaks, output.At, "`%s` in `%s` would give away `%s`, which the flow changes or drops: the source computes `%s` from it",
					output.Column, output.Target, input, rule.Fills).
					WithHelp("give `%s` an expression of its own, or leave it out\nif its values may go as they are, %s", rule.Fills, acceptLoss(rule.Name)))
				break
			}
		}
	}
}

// checkReferring looks for a foreign key that is copied as it is, although the key that it refers to is not.
func (p *planner) checkReferring(flow *Flow, source int, rule core.Rule, parent route, copied map[route]bool) {
	for i, field := range rule.Fields {
		parent.field = rule.ForeignKey.Fields[i]
		if copies := copiesOf(flow, source, field); len(copies) > 0 && !copied[parent] {
			p.problems.Add(diag.New(diag.ColumnLeaks, copies[0].At, "`%s` in `%s` would give away `%s` of `%s`, which the run changes or drops: %s refers to it",
				copies[0].Column, copies[0].Target, parent.field, parent.entity, rule.Label).
				WithHelp("change `%s` in the same way, or leave it out\nif its values may go as they are, %s", field, acceptLoss(rule.Name)))
			return
		}
	}
}

// expectedRules predicts the rules that the leak checks need, for a target that another flow reads and that is not written yet.
func expectedRules(writer *Flow, spec core.TargetSpec) (rules []core.Rule) {
	nameOf := func(field string) string {
		if column, _ := spec.ColumnFor(field); column != nil {
			return column.Name
		}
		return ""
	}
	for i, source := range writer.Sources {
		for _, rule := range source.Entity.Rules {
			if rule.Kind == core.RowSecurity {
				rules = append(rules, rule)
			}
			if rule.Fills == "" || i > 0 || nameOf(rule.Fills) == "" {
				continue
			}
			expected := core.Rule{RuleID: rule.RuleID, Label: rule.Label, Fills: nameOf(rule.Fills)}
			for _, field := range rule.Fields {
				if name := nameOf(field); name != "" {
					expected.Fields = append(expected.Fields, name)
				}
			}
			rules = append(rules, expected)
		}
	}
	return rules
}
