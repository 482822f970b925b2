package target

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/carry"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// Settings are the options of a connection that concern its sink.
type Settings struct {
	StateSchema string
	RowSecurity bool
	// Triggers is "fire" or "skip". With anything else, a trigger that the load would fire refuses the plan.
	Triggers string
	// ForeignKeys is "enforce", or else counts as "auto".
	ForeignKeys string
	DropIndexes bool
	Carry       carry.Settings
}

// draft is a target on its way to a plan.
type draft struct {
	Table
	plan registry.TargetPlan
	spec *registry.TargetSpec
	// source is the PostgreSQL table that the target copies, if any.
	source *catalog.Relation
	// existing is nil for a table to create. family is existing and its partitions.
	existing *catalog.Relation
	family   []*catalog.Relation
	// expected means that existing is what a carry will have made by the time of the load.
	expected bool
	hooks    Hooks
	// fieldMaps are those of earlier runs.
	fieldMaps owntables.FieldMaps

	// types has the type that each column has or will have, by name, if the catalog describes it.
	types map[string]*catalog.Type
	// renames.Columns lists the source's columns that are here, unchanged or not.
	renames         ddl.Renames
	constraintNames ddl.Names
	// early names the steps that run before the load.
	early map[string]bool
	// needsOrder means that its DDL names another target's table or sequence, or the other way round.
	needsOrder bool
	sourceRules
}

// planner holds what the targets of one plan share.
type planner struct {
	own      owntables.Schema
	settings Settings
	drafts   []*draft
	problems registry.Refusal
	// waitsFor has, for each flow, those that its enforced foreign keys make it wait for.
	waitsFor map[string][]string
	// money is how the target spells that type. It is nil unless a source has some.
	money *catalog.Money
	facts
	ruleFacts
	shared
	trials
}

// decide makes the plans. It leaves out the definitions that the server has refused in earlier trials.
func (p *planner) decide(ctx context.Context, specs []registry.TargetSpec) ([]registry.TargetPlan, error) {
	for i := range specs {
		p.admit(&specs[i])
	}
	p.shared = newShared(p.drafts)
	if err := p.gather(ctx); err != nil {
		return nil, err
	}
	if err := p.findMoney(ctx); err != nil {
		return nil, err
	}
	if !p.writes() {
		return p.planReading()
	}
	p.checkDatabase()
	for _, d := range p.drafts {
		p.respellComments(d)
		d.listRules()
		if d.existing == nil {
			p.create(d)
		} else {
			p.fit(d)
		}
		d.UserPath = d.needsUserPath()
		p.keepMeaning(d)
	}
	for _, d := range p.drafts {
		p.carryLooseSequences(d)
	}
	for _, d := range p.drafts {
		p.guardKey(d)
	}
	for _, d := range p.drafts {
		p.planForeignKeys(d)
	}
	for _, d := range p.drafts {
		p.checkReferrers(d)
		p.stage(d)
		p.checkScratch(d)
		p.finishRules(d)
		p.carryRawBytes(d)
		p.checkCascades(d)
		p.checkPublications(d)
		p.planRounds(d)
	}
	for _, group := range p.groups() {
		p.checkLocks(group)
		for _, d := range group {
			p.checkRules(d, group)
		}
	}
	p.omitCarriedWork()
	if len(p.problems) > 0 {
		return nil, p.problems
	}
	return p.plans()
}

// planReading plans targets that are only read back. An absent one gets the columns that it would be created with.
func (p *planner) planReading() ([]registry.TargetPlan, error) {
	for _, d := range p.drafts {
		if d.listRules(); d.existing == nil {
			problems := slices.Clone(p.problems)
			p.create(d)
			p.problems = problems
		} else {
			p.fit(d)
			d.findRecomputed()
		}
		p.keepMeaning(d)
		d.Table = Table{Format: d.Format, Relation: d.Relation, Columns: d.Columns, Schemas: d.Schemas, RowSecurity: d.RowSecurity, Unforced: d.Unforced, UserPath: d.needsUserPath()}
		d.plan = registry.TargetPlan{Spec: d.plan.Spec, Columns: d.plan.Columns, Key: d.plan.Key, Exists: d.plan.Exists, HadRows: d.plan.HadRows}
		p.listReferences(d)
	}
	if len(p.problems) > 0 {
		return nil, p.problems
	}
	return p.plans()
}

// admit adds a draft for a spec, unless its table's name is unusable.
func (p *planner) admit(spec *registry.TargetSpec) {
	d := &draft{spec: spec, types: map[string]*catalog.Type{}, constraintNames: ddl.Names{}, early: map[string]bool{}}
	d.plan = registry.TargetPlan{Spec: *spec, Key: spec.Key}
	d.Format, d.Constraints = owntables.Format, map[string]Constraint{}
	name, err := p.own.DB.Resolve(spec.Name)
	if err != nil {
		p.refuse(d, "", "rename the target", "%s", err)
		return
	}
	d.Name = name
	before := len(p.problems)
	p.checkTableName(d)
	if len(p.problems) > before {
		return
	}
	p.checkColumnNames(d)
	if err := d.readSource(); err != nil {
		p.refuse(d, "", "", "the description of `%s` can't be read: %s", spec.Source.Name, err)
	}
	d.FieldMap = d.fieldMap()
	p.drafts = append(p.drafts, d)
}

func (p *planner) checkDatabase() {
	if p.database.ReadOnly {
		p.problems = append(p.problems, registry.Problem{Message: "the database is read-only", Help: "connect to the primary, as a user who may write"})
	}
	needsSchema := !p.found.Records || slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.spec.Mode == registry.ModeReplace })
	if needsSchema && !p.canCreateIn(p.settings.StateSchema) {
		p.problems = append(p.problems, p.stateSchemaProblem())
	}
}

func (p *planner) stateSchemaProblem() registry.Problem {
	return registry.Problem{
		Message: fmt.Sprintf("this user may not create ferry's own tables in the schema `%s`", p.settings.StateSchema),
		Help:    "grant CREATE on the database, or name a schema that the user owns with `state_schema`",
	}
}

// checkScratch checks the right to make the tables that a load needs on the side.
func (p *planner) checkScratch(d *draft) {
	if (d.Indirect() || d.takesChanges()) && !p.database.CanTemp {
		p.refuse(d, "", "grant TEMPORARY on the database", "loading `%s` takes a temporary table, which this user may not create", d.spec.Name)
	}
	if d.TracksKeys && p.found.Records && !d.Staged && !p.canCreateIn(p.settings.StateSchema) {
		p.problems = append(p.problems, p.stateSchemaProblem())
	}
}

// Indirect reports whether rows must pass through a temporary table, as COPY alone won't do.
func (t *Table) Indirect() bool {
	stored := slices.ContainsFunc(t.Columns, func(c Column) bool { return !c.Generated && !c.Absent })
	return t.Merges || t.TracksKeys || t.SeekKeys || t.RowSecurity || t.FiresRules && !t.Staged || !stored ||
		slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Codec.Carrier != "" || c.Default != "" }) ||
		slices.ContainsFunc(t.ForeignKeys, func(k ForeignKey) bool { return k.AtStaging })
}

func (p *planner) plans() ([]registry.TargetPlan, error) {
	plans := make([]registry.TargetPlan, len(p.drafts))
	for _, d := range p.drafts {
		p.forecast(d)
		d.moveEarlySteps()
	}
	p.placeEarlyKeys()
	for i, d := range p.drafts {
		for n := range d.Columns {
			column := &d.Columns[n]
			column.Codec, column.Typed = column.Codec.Into(p.database.Version), column.Typed.Into(p.database.Version)
		}
		d.Place, d.KeepsFieldMaps = i, d.plan.HadRows && len(d.fieldMaps) > 0
		d.Independent = d.existing == nil && len(d.Shared) == 0 && !d.needsOrder && !ddl.MayClashWithArrayType(d.Name.Name)
		d.markLoose()
		d.show()
		detail, err := json.Marshal(&d.Table)
		if err != nil {
			return nil, err
		}
		owes, err := d.Owes()
		if err != nil {
			return nil, err
		}
		d.plan.Detail, d.plan.Owes = detail, owntables.WithSteps(owes, d.spec.Inherited)
		plans[i] = d.plan
	}
	return plans, nil
}

func (d *draft) needsUserPath() bool {
	like := d.existing
	if like == nil || d.expected {
		like = d.source
	}
	return like != nil && like.MayInline() && !wire.PrintsNames(like)
}

// moveEarlySteps moves the steps that must run before the load into Prepare.
func (d *draft) moveEarlySteps() {
	d.Steps = slices.DeleteFunc(d.Steps, func(step Step) bool {
		if d.early[step.Name] {
			d.Prepare = append(d.Prepare, step.statements()...)
		}
		return d.early[step.Name]
	})
}

func (d *draft) show() {
	for _, object := range d.Shared {
		d.plan.Before = append(d.plan.Before, object.Create)
	}
	d.plan.Before = append(d.plan.Before, d.Prepare...)
	for _, step := range d.Steps {
		d.plan.After = append(d.plan.After, step.statements()...)
	}
	for _, key := range d.ForeignKeys {
		if key.Pending {
			d.plan.After = append(d.plan.After, key.Add(key.NotValid))
		}
	}
	for _, s := range d.Switches {
		d.plan.After = append(d.plan.After, s.set(s.Enabled))
	}
	for _, position := range d.Sequences {
		if position.Follows {
			d.note("the sequence `%s` is moved to the source's position", position.Sequence)
		} else {
			d.note("the sequence `%s` is moved past the loaded values", position.Sequence)
		}
	}
}

// draftOf returns the target that is this table, or that it is a partition of.
func (p *planner) draftOf(name catalog.Name) *draft {
	for _, d := range p.drafts {
		if d.Name == name || slices.ContainsFunc(d.family, func(r *catalog.Relation) bool { return r.Name == name }) {
			return d
		}
	}
	return nil
}

// named returns the target that a spec calls by that name, or nil.
func (p *planner) named(name string) *draft {
	for _, d := range p.drafts {
		if d.spec.Name == name {
			return d
		}
	}
	return nil
}

func (p *planner) refuse(d *draft, column, help, format string, args ...any) {
	p.problems = append(p.problems, d.problem(column, help, format, args...))
}

func (d *draft) warn(kind registry.WarningKind, column, help, format string, args ...any) {
	warning := d.problem(column, help, format, args...)
	warning.Kind = kind
	d.plan.Warnings = append(d.plan.Warnings, warning)
}

const leftHelp = "add what is needed afterwards, or load into a schema made by `pg_dump --schema-only`"

// warnLeft warns of something of the source's that an application may count on, and that stays behind. A target has one
// such warning, which lists them all.
func (d *draft) warnLeft(format string, args ...any) {
	left, notes := fmt.Sprintf(format, args...), len(d.plan.Notes)
	if d.note("not carried: %s", left); len(d.plan.Notes) == notes { // it has been said
		return
	}
	if i := slices.IndexFunc(d.plan.Warnings, func(w registry.Problem) bool { return w.Kind == registry.WarnRuleLeft }); i >= 0 {
		d.plan.Warnings[i].Message += "; " + left
	} else {
		d.warn(registry.WarnRuleLeft, "", leftHelp, "not carried to `%s`: %s", d.spec.Name, left)
	}
}

func (d *draft) problem(column, help, format string, args ...any) registry.Problem {
	return registry.Problem{Subject: d.spec.Name, Column: column, Message: fmt.Sprintf(format, args...), Help: help}
}

func (d *draft) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(d.plan.Notes, note) {
		d.plan.Notes = append(d.plan.Notes, note)
	}
}

// Listed spells names for a message.
func Listed(names []string) string { return "`" + strings.Join(names, "`, `") + "`" }

func sameSet(a, b []string) bool {
	return len(a) == len(b) && catalog.ContainsAll(a, b) && catalog.ContainsAll(b, a)
}
