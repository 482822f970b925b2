package target

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// This file decides which of a source's rules a new table can have. The engine counts the others, or refuses the plan.

// sourceRules is the part of a draft that tracks the source's rules.
type sourceRules struct {
	// origin is the draft's source with what its rules need. It is empty unless that is in PostgreSQL.
	origin rules.Table
	// rules of another system's source have only their portable form.
	rules []rules.Rule
	// changed has the source's columns that are here with other values.
	changed map[string]bool
	// relocated names the columns that lose their collation, and the rules that are carried into another locale.
	relocated map[string]bool
	// bare has the column definitions with no default or constraint. probes are the definitions to try on such a table; see trial.go.
	bare   []string
	probes []probe
	// earlyBodies has the name and the definition of each unique index that is built before the load.
	earlyBodies [][2]string
	// periods are the columns of each key that is WITHOUT OVERLAPS.
	periods [][]string
}

// ruleFacts are what the database has of the things that only rules need.
type ruleFacts struct {
	locale       catalog.Locale
	caseDigest   string
	lackingRoles []string
	// functions have the names of those that the sources' rules need.
	functions []*catalog.Function
}

// obstacle is why something can't be had here. The zero obstacle is none.
type obstacle struct{ why, help string }

const carryHelp = "create that in the target first, or bring the whole schema with `carry`"

func needing(format string, args ...any) obstacle {
	return obstacle{"it needs " + fmt.Sprintf(format, args...), carryHelp}
}

// readSource decodes the description of a source that is in PostgreSQL.
func (d *draft) readSource() (err error) {
	if source := d.spec.Source; source != nil && source.System == wire.System {
		definition := source.Definition
		if definition == nil { // the entity was stored
			definition = source.Detail
		}
		err = json.Unmarshal(definition, &d.origin)
		d.source = d.origin.Relation
	}
	return err
}

// listRules finds the rules, and the columns that stand for the source's.
func (d *draft) listRules() {
	d.plan.Rules, d.changed, d.relocated = map[registry.RuleID]registry.RuleFate{}, map[string]bool{}, map[string]bool{}
	d.renames = ddl.Renames{Columns: map[string]string{}, Objects: map[catalog.Name]catalog.Name{}, Sequences: map[catalog.Name]catalog.Name{}, Moved: map[catalog.Name]string{}}
	if d.spec.Source == nil {
		return
	}
	for _, field := range d.spec.Source.Fields {
		if column, changed := d.spec.ColumnFor(field.Name); column != nil {
			d.renames.Columns[field.Name], d.changed[field.Name] = column.Name, changed
		}
	}
	if d.source != nil {
		d.rules = d.origin.Rules()
		return
	}
	for _, rule := range d.spec.Source.Rules {
		d.rules = append(d.rules, rules.Rule{Rule: rule})
	}
}

// rulesOf returns the table's own rules of some kinds, less those that the user leaves behind.
func (d *draft) rulesOf(kinds ...registry.ObjectKind) []rules.Rule {
	return slices.DeleteFunc(slices.Clone(d.rules), func(r rules.Rule) bool {
		return !slices.Contains(kinds, r.Kind) || r.Domain != nil || r.LeftBy(d.spec.LeaveBehind)
	})
}

// ruleOn returns a column's rule of some kind, whether or not the user leaves it behind.
func (d *draft) ruleOn(field string, kind registry.ObjectKind) *rules.Rule {
	for i := range d.rules {
		if r := &d.rules[i]; r.Kind == kind && r.Domain == nil && len(r.Fields) > 0 && r.Fields[0] == field {
			return r
		}
	}
	return nil
}

func (d *draft) keep(r rules.Rule) { d.plan.Rules[r.RuleID] = registry.RuleFate{Kept: true} }

func (d *draft) lose(r rules.Rule, o obstacle) {
	if !slices.ContainsFunc(d.rules, func(own rules.Rule) bool { return own.RuleID == r.RuleID }) { // the engine has not heard of it
		d.warnLeft("%s, as %s", r.Label, o.why)
	}
	d.plan.Rules[r.RuleID] = registry.RuleFate{Why: o.why, Help: o.help}
}

// has reports whether the target has columns for all these fields.
func (d *draft) has(fields []string) bool { return !slices.Contains(d.renamed(fields), "") }

func (d *draft) changes(fields []string) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return d.changed[field] })
}

// carries reports whether a rule about unchanged columns can be had here, and records its fate.
func (p *planner) carries(d *draft, r rules.Rule) bool {
	return d.has(r.Fields) && !d.changes(r.Fields) && p.carriesAnyway(d, r)
}

// carriesAnyway is carries, whatever the flow does to the rule's columns.
func (p *planner) carriesAnyway(d *draft, r rules.Rule) bool {
	if r.LeftBy(d.spec.LeaveBehind) {
		return false
	}
	o := cmp.Or(p.refused[d.trialKey(r)], p.localeObstacle(d, r))
	if r.Obstacle != "" {
		o = obstacle{r.Obstacle, "load into a table made beforehand, or bring the whole schema with `carry`"}
	}
	if o.why == "" {
		o = p.lacks(d, r.SQL, r.Uses)
	}
	if o.why != "" {
		d.lose(r, o)
		return false
	}
	d.keep(r)
	if p.changesMeaning(d, r) {
		d.relocated[r.Name] = true
		d.plan.Exceptions = append(d.plan.Exceptions, registry.Exception{
			Kind: "rules_in_another_locale", Count: 1, One: "rule holds under another locale", Many: "rules hold under another locale",
			Detail: fmt.Sprintf("`%s` has %s under %s, not %s", d.spec.Name, r.Label, p.locale.Options, d.origin.Locale.Options),
		})
	}
	return true
}

// changesMeaning reports whether a rule would take other rows here, because of this database's locale.
func (p *planner) changesMeaning(d *draft, r rules.Rule) bool {
	if d.source == nil {
		return false
	}
	casesAlike := d.origin.Locale.Case == p.locale.Case || d.origin.CaseDigest != "" && d.origin.CaseDigest == p.caseDigest
	return !casesAlike && d.origin.DependsOnCase(r) || d.origin.Locale.Order != p.locale.Order && d.origin.DependsOnOrder(r)
}

func (p *planner) localeObstacle(d *draft, r rules.Rule) obstacle {
	if d.spec.LeaveBehind.Covers(registry.Locale) || !p.changesMeaning(d, r) {
		return obstacle{}
	}
	return obstacle{
		"it would mean something else under this database's locale, " + p.locale.Options,
		"make the target with `CREATE DATABASE … TEMPLATE template0 " + d.origin.Locale.Options + "`, or leave `locale` behind to carry the rule under this one",
	}
}

// findRuleFacts asks only what the rules of the new tables give reason to.
func (p *planner) findRuleFacts(ctx context.Context, tx *session.Tx) (err error) {
	var roles []string
	var functions, parents []catalog.Name
	var created []*draft
	for _, d := range p.drafts {
		if d.existing != nil || d.source == nil {
			continue
		}
		created = append(created, d)
		for _, policy := range d.source.Policies {
			roles = append(roles, policy.Roles...)
		}
		for _, function := range d.origin.Functions {
			functions = append(functions, function.Name)
		}
		for _, key := range d.source.Constraints {
			if name := p.place(d, key.References); key.Kind == catalog.ForeignKey && p.draftOf(name) == nil {
				parents = append(parents, name)
			}
		}
	}
	if len(created) > 0 {
		p.locale, err = catalog.DescribeLocale(ctx, tx.Conn)
	}
	if err == nil && slices.ContainsFunc(created, func(d *draft) bool { return d.origin.CaseDigest != "" && d.origin.Locale.Case != p.locale.Case }) {
		p.caseDigest, err = catalog.FingerprintCase(ctx, tx.Conn)
	}
	if err == nil && len(roles) > 0 {
		p.lackingRoles, err = catalog.LackingRoles(ctx, tx.Conn, roles)
	}
	if err == nil && len(functions) > 0 {
		p.functions, err = catalog.DescribeFunctions(ctx, tx.Conn, functions)
	}
	if err != nil {
		return err
	}
	return p.describe(ctx, tx, parents)
}

// addRuleNeeds adds all that the source's rules depend on.
func (p *planner) addRuleNeeds(n needs, d *draft) {
	objects := d.source.Objects()
	for _, partition := range d.origin.Partitions {
		objects = append(objects, partition.Objects()...)
	}
	for _, object := range d.origin.Reach(objects) {
		n.addObject(object)
		if t := d.origin.Type(object); t != nil {
			t.Walk(func(part *catalog.Type) { p.needType(n, d, part) })
		}
	}
}

func (n needs) addObject(object catalog.Object) {
	n.objects[object.Identity], n.schemas[object.Schema] = true, true
	if object.Extension != "" {
		n.extensions[object.Extension] = true
	}
}

// finishRules follows the planning of a target's keys and of its staging.
func (p *planner) finishRules(d *draft) {
	if d.existing != nil {
		d.compareRules()
	} else {
		p.carrySecurity(d)
		p.stageEarlyIndexes(d)
	}
	if d.existing == nil || d.OID != 0 { // a table that `carry` is yet to make gets them from that
		p.carryExtensionRows(d)
	}
	p.protectSideTables(d)
}

// recompute has the server compute a generated column whose inputs the flow changes. The source's value would give them away.
func (d *draft) recompute(i int) {
	d.Columns[i].Generated, d.Columns[i].Absent = true, true
	d.plan.Columns[i].Computed, d.plan.Columns[i].NotNull = true, false
	d.changed[d.spec.Columns[i].Field] = true
	d.note("the server computes `%s` from columns that the flow changes, so it is not compared with the source", d.Columns[i].Name)
}
