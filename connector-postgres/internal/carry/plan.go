package carry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// planner takes a schema through the stages of planning. A stage adds to problems and goes on, so that one refusal lists them all.
type planner struct {
	route
	*schema
	details
	request      registry.CarryRequest
	targetSurvey *targetSurvey
	// present has the facts of the target's objects.
	present map[identity]string
	// flows has the target that fills each of the source's tables.
	flows map[uint32]*registry.TargetSpec
	// inline are the checks and defaults that come within their tables.
	inline []*object
	// trialOnly are items that only a trial makes.
	trialOnly     []*item
	droppedGrants []string

	plan     registry.CarryPlan
	problems registry.Refusal
}

// PlanCarry implements [registry.Carrier].
func (c *Carrier) PlanCarry(ctx context.Context, request registry.CarryRequest) (registry.CarryPlan, error) {
	r, err := c.from(request.Source)
	if err != nil {
		return registry.CarryPlan{}, err
	}
	p := &planner{route: r, request: request, flows: map[uint32]*registry.TargetSpec{}}
	p.Followed = slices.ContainsFunc(request.Targets, func(spec registry.TargetSpec) bool { return spec.Followed })
	if err = p.decide(ctx); err == nil && len(p.problems) > 0 {
		err = p.problems
	}
	return p.plan, err
}

func (p *planner) decide(ctx context.Context) error {
	noDump, err := p.look(ctx)
	if err != nil {
		return err
	}
	var there []string
	for _, r := range p.Relations {
		if o := p.objects[address{pgClass, r.OID}]; r.Kind.IsTable() && o != nil && !p.covers("", p.names(o)...) {
			p.Tables = append(p.Tables, r.Name.SQL())
			if _, has := p.present[o.identity]; has {
				there = append(there, o.Identity)
			}
		}
	}
	earlier, err := p.stepLog.history(ctx, p.Tables)
	switch {
	case err != nil:
		return err
	case earlier.unfinished != nil && !p.request.ReadOnly && p.request.Again == nil:
		return earlier.unfinished.refusal()
	case there != nil && !earlier.carried && !p.request.ReadOnly:
		p.skip("the target already has the table `%s`, so the tables there are loaded as they are", there[0])
		return nil
	case noDump != nil:
		return p.doWithoutDump(ctx, noDump)
	}
	p.Fresh, p.Compared = there == nil && !p.request.ReadOnly, p.request.ReadOnly
	p.Mirrors = !p.Fresh && !p.Compared && p.destroys() && !p.someFlow(registry.ModeAppend, registry.ModeUpsert)
	p.details.Stamp, p.Digests, p.Dumper = p.survey.Stamp, p.digests(), p.dumper
	p.details.SearchPath, p.Database = p.survey.SearchPath, p.targetSurvey.Database
	if p.leaveBehind(); p.Fresh {
		p.fitPresent()
	}
	p.matchFlows(earlier.carried)
	p.fitRoles()
	p.fitTablespaces()
	p.fitRawBytes()
	if err := errors.Join(p.planData(ctx, earlier), p.continuePlan(), p.checkLocale(ctx)); err != nil {
		return err
	}
	p.plan.Except("grants_dropped", "grant left behind", "grants left behind", p.droppedGrants)
	p.arrange()
	p.expect()
	if err := p.planSteps(ctx, earlier); err != nil {
		return err
	}
	p.plan.Detail, err = json.Marshal(p.details)
	return err
}

// look describes both databases. noDump says why the source's has no dump, if it has none.
func (p *planner) look(ctx context.Context) (noDump, err error) {
	var surveyed *survey
	var both errgroup.Group
	both.Go(func() (err error) {
		surveyed, err = p.describeSource(ctx, p.reading(""))
		if isMissing(err) || errors.As(err, new(dumpFailed)) && registry.KindOf(err) == registry.Permanent {
			noDump, err = err, nil
		}
		return err
	})
	both.Go(func() error {
		return p.target.InTx(ctx, p.reading(""), func(tx *session.Tx) (err error) {
			if p.targetSurvey, err = queryOne[*targetSurvey](ctx, tx, targetSurveySQL, nil); err == nil {
				p.targetSurvey.texts, err = describeTexts(ctx, tx)
			}
			return err
		})
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	p.Raw = surveyed.texts.encoding == session.SQLASCII && p.targetSurvey.texts.encoding == session.SQLASCII
	p.schema, p.present = newSchema(surveyed, p.targetSurvey.Database), facts(p.targetSurvey.Objects)
	return noDump, nil
}

// skip says why the tables are loaded with no schema.
func (p *planner) skip(format string, args ...any) {
	p.plan.Notes = append(p.plan.Notes, "the schema is not carried: "+fmt.Sprintf(format, args...))
	for _, o := range p.survey.Objects {
		p.covers("", p.names(o)...)
	}
}

func (p *planner) planSteps(ctx context.Context, earlier history) error {
	drafts := p.drafts()
	switch {
	case p.Compared:
		return nil
	case p.targetSurvey.ReadOnly:
		p.refuse("connect to the primary, as a user who may write", "the database is read-only")
		return nil
	case p.Fresh:
		p.Restore, p.Inherits = p.restoration(), earlier.gone
		if err := p.tryOnTarget(ctx); err != nil {
			return err
		}
	default:
		p.plan.Notes = append(p.plan.Notes, "an earlier run carried the schema; its triggers and rules are off for this run's rows")
		p.Inherits = earlier.runs
		drafts = slices.DeleteFunc(drafts, func(d *draft) bool { return !earlier.owed[keyOf(d.CarryStep)] && !p.repeats(d) })
		p.exceptDifferences(drafts)
	}
	return p.schedule(drafts)
}

// repeats reports whether a step is taken again by a run into a target that was carried before.
func (p *planner) repeats(d *draft) bool {
	if len(d.items) > 0 && d.items[0].Type == refresh {
		_, there := p.present[d.items[0].subject().object.identity]
		return there
	}
	if p.Followed && d.Kind == stepSequences {
		return true
	}
	return d.Kind == stepRows && p.request.Again == nil // in any mode, since the rows that it loads may refer to that data
}

// destroys reports whether a flow replaces rows that were there before, which it does only once it has checked its source.
func (p *planner) destroys() bool { return p.someFlow(registry.ModeSync, registry.ModeReplace) }

func (p *planner) someFlow(modes ...registry.Mode) bool {
	return slices.ContainsFunc(p.request.Targets, func(spec registry.TargetSpec) bool { return slices.Contains(modes, spec.Mode) })
}

// expect lists the objects that the target must end up with.
func (p *planner) expect() {
	for _, it := range p.kept() {
		if it.object == nil {
			continue
		}
		want := expected{identity: it.object.identity, Facts: it.object.Facts, Present: it.present}
		if it.altered {
			want.Facts = ""
		}
		p.details.Objects = append(p.details.Objects, want)
	}
	for _, o := range p.inline {
		p.details.Objects = append(p.details.Objects, expected{identity: o.identity, Facts: o.Facts})
	}
}

// exceptDifferences counts in the verdict how a schema that was carried before differs from the source's by now.
func (p *planner) exceptDifferences(drafts []*draft) {
	coming := map[identity]bool{}
	for _, d := range drafts {
		for _, it := range d.items {
			if o := it.subject().object; o != nil {
				coming[o.identity] = true
			}
		}
	}
	wanted := slices.DeleteFunc(p.details.Objects, func(want expected) bool { return coming[want.identity] })
	p.plan.Except("schema_differs", "object of the schema differs", "objects of the schema differ", differences(wanted, p.present))
	if p.details.Objects = nil; !p.Followed {
		p.Digests = nil
	}
}

// matchFlows pairs the source's tables with their flows, and refuses a flow that the schema doesn't fit.
// carried means that an earlier run made the tables which the target has.
func (p *planner) matchFlows(carried bool) {
	const help = "remove `carry` to load tables of another shape"
	named := map[catalog.Name]relation{}
	p.plan.Creates = map[string]string{}
	for _, r := range p.Relations {
		named[r.Name] = r
	}
	var reshaped []*registry.TargetSpec
	for i := range p.request.Targets {
		spec := &p.request.Targets[i]
		name, _ := p.target.Resolve(spec.Name)
		table, exists := named[name]
		it, from := p.at[address{pgClass, table.OID}], sourceOf(spec)
		copies := from != nil && from.OID == table.OID
		switch {
		case !exists || it == nil || it.left != "" && (!table.Kind.IsTable() || !copies):
			reshaped = append(reshaped, spec)
		case it.left != "":
			p.refuseFlow(spec, "", "leave that flow out too, or keep what the table needs", "a flow loads `%s`, which is left behind %s", spec.Name, it.left)
		case !table.Kind.IsTable():
			p.refuseFlow(spec, "", "remove the flow, or "+leaveHelp(p.leaveEntry(it)), "a flow loads `%s` as a table, and `carry` brings it as %s", spec.Name, it)
		case !copies:
			p.refuseFlow(spec, "", help, "the carried table `%s` must be loaded from the source's `%s`, a row for a record", spec.Name, table.Name)
		default:
			p.matchColumns(spec, from, help)
			p.flows[table.OID] = spec
			if p.Fresh {
				p.plan.Creates[spec.Name] = it.Statements[0]
			}
			if _, there := p.present[it.object.identity]; there && carried || p.Fresh {
				p.plan.Targets = append(p.plan.Targets, spec.Name)
			}
		}
	}
	for _, spec := range reshaped {
		if from := sourceOf(spec); from != nil && p.relations[from.OID].Kind.IsTable() && p.flows[from.OID] == nil && p.carries(address{pgClass, from.OID}) {
			p.refuseFlow(spec, "", help, "a flow renames `%s` to `%s`, and `carry` brings it under its own name", from.Name, spec.Name)
		}
	}
	p.checkTables()
}

func sourceOf(spec *registry.TargetSpec) (from *catalog.Relation) {
	if spec.Source == nil || json.Unmarshal(spec.Source.Detail, &from) != nil {
		return nil
	}
	return from
}

func (p *planner) matchColumns(spec *registry.TargetSpec, from *catalog.Relation, help string) {
	for _, column := range from.Columns {
		if entry := from.Name.String() + "." + column.Name + ".not_null"; slices.Contains(p.request.LeaveBehind, entry) {
			p.refuseFlow(spec, "", help, "a carried table keeps its columns as they are, so `%s` can't be left behind", entry)
		}
		if column.Generated == "" && !slices.ContainsFunc(spec.Columns, func(c registry.ColumnSpec) bool { return c.Name == column.Name }) {
			p.refuseFlow(spec, "", help+", or give the column a value, such as null", "the flow drops or renames `%s`, which the carried table `%s` has", column.Name, spec.Name)
		}
	}
	for _, column := range spec.Columns {
		if from.Column(column.Name) == nil {
			p.refuseFlow(spec, column.Name, help, "the carried table `%s` has no column `%s`", spec.Name, column.Name)
		}
	}
}

// checkTables finds the tables that no flow fills, and the partitions that their table's flow can't fill.
func (p *planner) checkTables() {
	var empty []string
	for _, r := range p.Relations {
		it, spec := p.at[address{pgClass, r.OID}], p.flows[r.Root]
		switch {
		case it == nil:
		case spec != nil && it.left != "":
			p.refuseFlow(spec, "", "leave the whole table behind, or none of it", "the flow of `%s` reads its partition `%s`, which is left behind", spec.Name, r.Name)
		case spec != nil && r.Kind == catalog.ForeignTable:
			p.refuseFlow(spec, "", "give each of the other partitions a flow, in place of the table's",
				"the partition `%s` is a foreign table, so loading `%s` would write to its server", r.Name, spec.Name)
		case it.left != "":
		case r.Kind == catalog.Table && !p.isFilled(r.OID):
			empty = append(empty, it.String())
		case r.Kind == "S" && !r.Readable && !p.Compared:
			p.refuse(fmt.Sprintf("in the source, run: GRANT SELECT ON %s TO …;", r.Name.SQL()), "this role may not read the position of %s", it)
		}
	}
	p.plan.Except("tables_not_loaded", "table has no flow", "tables have no flow", empty)
}

// isFilled reports whether a flow writes a table, or one that it is a partition of.
func (p *planner) isFilled(table uint32) bool {
	return p.flows[table] != nil || p.relations[table].Root != table && slices.ContainsFunc(p.at[address{pgClass, table}].needs, func(parent *item) bool {
		return parent.Class == pgClass && p.relations[parent.OID].Root == p.relations[table].Root && p.isFilled(parent.OID)
	})
}

func (p *planner) refuse(help, format string, args ...any) {
	p.problems = append(p.problems, registry.Problem{Message: fmt.Sprintf(format, args...), Help: help})
}

func (p *planner) refuseFlow(spec *registry.TargetSpec, column, help, format string, args ...any) {
	p.problems = append(p.problems, registry.Problem{Subject: spec.Name, Column: column, Message: fmt.Sprintf(format, args...), Help: help})
}

// doWithoutDump leaves the tables to the sink if they are all that there is, and otherwise refuses.
func (p *planner) doWithoutDump(ctx context.Context, cause error) error {
	const tablesOnly = "or remove `carry` to copy the tables alone"
	missing, isMissing := errors.AsType[pgdump.Missing](cause)
	if !isMissing {
		p.refuse("pg_dump needs the right to read every table; mend that, "+tablesOnly, "the source's schema can't be dumped: %s", cause)
		return nil
	}
	lost, err := p.beyondTables(ctx)
	if err != nil || len(lost) == 0 {
		p.skip("%s, and the source has only what ferry creates with its tables", missing)
		return err
	}
	const shown = 3
	more := ""
	if len(lost) > shown {
		more = fmt.Sprintf(" and %d more", len(lost)-shown)
	}
	p.refuse(fmt.Sprintf("install PostgreSQL's client programs, such as the package `postgresql-client-%d` or Homebrew's `libpq`;\n"+
		"or name their directory with `pg_bin: DIR` on the source;\n%s", missing.Needed, tablesOnly),
		"%s, and without them the target would lack %s%s", missing, strings.Join(lost[:min(len(lost), shown)], ", "), more)
	return nil
}
