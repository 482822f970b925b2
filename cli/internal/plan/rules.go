package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// checkRules compares each source's rules, such as constraints and indexes, with those that its targets will have.
// A plain copy that would lose one is refused. For any other target, the verdict counts the rules that are lost.
func (p *planner) checkRules(context.Context) {
	for _, flow := range p.Flows {
		for _, source := range flow.Sources {
			for _, rule := range source.Entity.Rules {
				p.noteLeaveBehindNames(rule.Name, cmp.Or(rule.Alias, rule.Name))
				for _, need := range rule.Needs {
					p.noteLeaveBehindNames(need.Name)
				}
			}
		}
		if flow.Strategy == core.ClaimThenSend || p.options.ReadOnly { // an API has no tables, and a comparison makes none
			continue
		}
		if !slices.ContainsFunc(flow.Targets, func(t core.TargetPlan) bool { return !t.Spec.Carried }) { // the carry accounts for their rules
			continue
		}
		p.checkRowSecurity(flow)
		for i, lost := range lostRules(flow) {
			p.loseRules(flow, &flow.Targets[i], lost)
		}
	}
}

// rowSecurityOf returns the flow's sources' row security, less what the user leaves behind.
func (p *planner) rowSecurityOf(flow *Flow) (rules []core.Rule) {
	for _, source := range flow.Sources {
		for _, rule := range source.Entity.Rules {
			if rule.Kind == core.RowSecurity && !rule.LeftBy(p.LeaveBehind) {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// checkRowSecurity refuses to create a target in which anyone could see rows that a source hides.
func (p *planner) checkRowSecurity(flow *Flow) {
	for _, rule := range p.rowSecurityOf(flow) {
		for _, target := range flow.Targets {
			at := Place(flow, target.Spec.Name, "")
			switch {
			case target.RowSecurity:
			case target.Exists:
				p.problems.Add(diag.New(diag.RowSecurityLacking, at, "`%s` lacks %s, so whoever may read it will see every row", target.Spec.Name, rule.Label).
					WithHelp("switch it on before the load, or %s", acceptLoss(rule.Name)))
			default:
				p.problems.Add(diag.New(diag.RulesLost, at, "`%s` can't have %s, so whoever may read it would see every row", target.Spec.Name, rule.Label).
					WithHelp("%s", acceptLoss(rule.Name)))
			}
		}
	}
}

func acceptLoss(entries ...string) string {
	return "accept that with `leave_behind` or --leave-behind: `" + strings.Join(entries, "`, `") + "`"
}

// lostRules returns, for each target, the main source's rules that it should have and won't. Where a flow splits its source,
// a rule belongs to the targets that have its fields. If none has, it is lost once, with the first.
func lostRules(flow *Flow) [][]core.Rule {
	lost := make([][]core.Rule, len(flow.Targets))
	for _, rule := range flow.MainSource().Entity.Rules {
		placed := false
		for i := range flow.Targets {
			switch target := &flow.Targets[i]; {
			case target.Spec.Source == nil:
			case keeps(target, rule):
				placed = true
			case hasFields(&target.Spec, rule.Fields):
				lost[i], placed = append(lost[i], rule), true
			}
		}
		if !placed {
			lost[0] = append(lost[0], rule)
		}
	}
	return lost
}

func keeps(target *core.TargetPlan, rule core.Rule) bool {
	if fate, decided := target.Rules[rule.RuleID]; decided {
		return fate.Kept
	}
	switch rule.Kind {
	case core.PrimaryKeys:
		// A key that is proven unique, such as `$key`, counts too. With more columns than the source's key, it would let that repeat.
		return isKeyOn(target, rule.Fields) || target.Spec.KeyUnique && len(target.Key) <= len(rule.Fields)
	case core.UniqueIndexes:
		index := rule.Index
		return index != nil && !index.Inexact && len(index.Where) == 0 && isKeyOn(target, rule.Fields) && !hasOutsideKey(target, rule.Fields) &&
			!slices.ContainsFunc(index.Keys, func(key core.IndexKey) bool { return len(key.Path) > 1 })
	default:
		return rule.Kind == core.RowSecurity && target.RowSecurity
	}
}

// isKeyOn reports whether a target's key, which every sink keeps unique, has just one column for each of the fields. A column may
// spell its field in another way, as id_for does.
func isKeyOn(target *core.TargetPlan, fields []string) bool {
	inKey := func(field string) bool {
		column, _ := target.Spec.ColumnFor(field)
		return column != nil && slices.Contains(target.Key, column.Name) ||
			slices.ContainsFunc(target.Spec.Columns, func(c core.ColumnSpec) bool { return c.Encodes == field && slices.Contains(target.Key, c.Name) })
	}
	return len(target.Key) == len(fields) && !slices.ContainsFunc(fields, func(field string) bool { return !inKey(field) })
}

// hasOutsideKey reports whether one of the fields has a column of its own outside the key. An application could repeat a value there,
// even if the key was made from that field.
func hasOutsideKey(target *core.TargetPlan, fields []string) bool {
	return slices.ContainsFunc(fields, func(field string) bool {
		column, _ := target.Spec.ColumnFor(field)
		return column != nil && !slices.Contains(target.Key, column.Name)
	})
}

func hasFields(spec *core.TargetSpec, fields []string) bool {
	return !slices.ContainsFunc(fields, func(field string) bool {
		column, _ := spec.ColumnFor(field)
		return column == nil
	})
}

// isPlainCopy reports whether ferry creates the target with every column of its source unchanged, in the same kind of system.
func (p *planner) isPlainCopy(flow *Flow, target *core.TargetPlan) bool {
	spec := &target.Spec
	if target.Exists || spec.Source == nil || flow.MainSource().WrittenBy != "" ||
		p.connections.Get(flow.MainSource().Connection).Manifest.Type != p.connections.Get(flow.Sink).Manifest.Type {
		return false
	}
	return target.Whole || !spec.Source.Schemaless && !slices.ContainsFunc(spec.Source.Fields, func(field core.Field) bool {
		column, changed := spec.ColumnFor(field.Name)
		return column == nil || changed
	})
}

// LostRule is a rule of the source's that a target won't have.
type LostRule struct{ Target, Label, Why string }

// Note is what the target's notes say of it.
func (r LostRule) Note() string { return fmt.Sprintf("not carried: %s, as %s", r.Label, r.Why) }

// mostRulesNamed keeps a run's note on the lost rules to a line or two. The target's own notes have them all.
const mostRulesNamed = 4

func (p *planner) loseRules(flow *Flow, target *core.TargetPlan, lost []core.Rule) {
	if len(lost) == 0 {
		return
	}
	plainCopy := p.isPlainCopy(flow, target)
	var labels []string
	for _, rule := range lost {
		fate, chosen := target.Rules[rule.RuleID], rule.LeftBy(p.LeaveBehind)
		why := cmp.Or(fate.Why, p.usualReason(flow, target, rule))
		if chosen {
			why = "`leave_behind` has it"
		}
		loss := LostRule{target.Spec.Name, rule.Label, why}
		labels, target.Notes, flow.LostRules = append(labels, rule.Label), append(target.Notes, loss.Note()), append(flow.LostRules, loss)
		// Triggers are code, which only `carry` brings. Row security has a refusal of its own.
		if plainCopy && !chosen && rule.Kind != core.Triggers && rule.Kind != core.RowSecurity {
			p.problems.Add(diag.New(diag.RulesLost, Place(flow, target.Spec.Name, ""), "`%s` would lose %s, as %s", target.Spec.Name, rule.Label, why).
				WithHelp("%s", strings.TrimPrefix(fate.Help+"\n"+acceptLoss(rule.Name), "\n")))
		}
	}
	if len(labels) > mostRulesNamed+1 {
		labels = append(labels[:mostRulesNamed], fmt.Sprintf("and %d more, which the report lists under the target", len(labels)-mostRulesNamed))
	}
	target.Exceptions = append(target.Exceptions, core.Exception{
		Kind: "rules_left_behind", Count: int64(len(lost)), One: "rule left behind", Many: "rules left behind",
		Detail: fmt.Sprintf("`%s` leaves behind these rules of its source: %s", target.Spec.Name, strings.Join(labels, ", ")),
	})
}

// usualReason explains the loss of a rule about which the sink gave no reason.
func (p *planner) usualReason(flow *Flow, target *core.TargetPlan, rule core.Rule) string {
	for _, field := range rule.Fields {
		if column, changed := target.Spec.ColumnFor(field); column == nil || changed {
			return fmt.Sprintf("it needs the column `%s` unchanged", field)
		}
	}
	if target.Exists && target.Rules != nil {
		return "the target was made without it"
	}
	return fmt.Sprintf("the %s sink has no form for it", p.connections.Get(flow.Sink).Manifest.Type)
}
