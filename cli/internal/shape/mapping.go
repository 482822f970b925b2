// Package shape turns a source's batches into targets' rows.
//
// [Validate] checks a flow by itself and [Needs] says what to discover. [Compile] checks it against
// the entities and gives a [Mapping], whose targets the sink plans. Bind fits that to the plans and
// gives a [Program], which says what to read. Open stages its joins and gives a [Transformer],
// which shapes each batch.
//
// Inside, a flow is a tree of levels, which are kinds of row: the record, and below it the elements
// of each array and the rows of each `many` join. A scope is those rows of a level that a target or
// a nest keeps, and a value is a column at some level. A pass computes them for one batch, each once.
package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Mapping is a flow that is checked against its entities.
type Mapping struct {
	flow     *config.Flow
	entities []core.Entity
	params   []config.Param

	specs      []core.TargetSpec
	expect     Expectations
	conditions []Condition
	copies     []Copy
	rankings   []string
}

// Compile checks a flow against its entities, one for each of flow.From. The same input always gives
// the same mapping. It returns nil if any diagnostic is an error.
func Compile(flow *config.Flow, entities []core.Entity, params []config.Param) (*Mapping, diag.List) {
	if problems := Validate(flow); problems.HasErrors() {
		return nil, problems
	}
	m := &Mapping{flow: flow, entities: slices.Clone(entities), params: params}
	c := newCompiler(m)
	c.compileFlow()
	if c.problems.HasErrors() {
		return nil, c.problems
	}
	for _, t := range c.targets {
		m.specs = append(m.specs, c.spec(t))
		m.rankings = append(m.rankings, t.rankingForm())
	}
	for _, stage := range c.stages {
		m.conditions = append(m.conditions, stage.Condition)
	}
	m.copies = c.allCopies()
	m.expect = Expectations{Count: len(c.expectations), Source: c.aggregatesSource()}
	return m, c.problems
}

// Targets describes the flow's targets, parents first, but for their Strategy.
func (m *Mapping) Targets() []core.TargetSpec { return slices.Clone(m.specs) }

// IDMaps returns the names given to id_for, sorted.
func (m *Mapping) IDMaps() []string { return surveyFlow(m.flow).idMaps }

// Expectations says what a flow's `expect:` needs.
type Expectations struct {
	// Count is how many there are.
	Count int
	// Source means that some need a second pass over the source.
	Source bool
}

// Expectations describes the flow's `expect:`, which a [Collector] judges.
func (m *Mapping) Expectations() Expectations { return m.expect }

// Bind fits the mapping to the sink's plans, one for each target. sources is by connection name.
// It does no I/O, and returns nil if there are diagnostics.
func (m *Mapping) Bind(plans []core.TargetPlan, sources map[string]core.Source) (*Program, diag.List) {
	// What is read depends on the plans, so each program has a compiler of its own.
	c := newCompiler(m)
	c.plans, c.sources = plans, sources
	c.compileFlow()
	for i, t := range c.targets {
		c.bindTarget(t, plans[i])
	}
	for _, finish := range c.deferred {
		finish()
	}
	c.readsFiles = c.checkFiles()
	errs := slices.DeleteFunc(c.problems, func(d diag.Diagnostic) bool { return d.Severity != diag.Error })
	if len(errs) > 0 {
		return nil, errs
	}
	for _, j := range c.joins {
		j.bind(sources[j.from.Connection])
	}
	readings := c.readings() // before the key is added, which only names the records
	naming := newNaming(c.driver, sources[m.flow.From[0].Connection])
	return &Program{graph: c.graph, naming: naming, selections: c.driver.selections(), readings: readings}, nil
}

// Program is a mapping that is fitted to its targets' plans.
type Program struct {
	graph
	naming
	selections []core.Selection
	readings   []*reading
}

// Selections is what to read of the driver.
func (p *Program) Selections() []core.Selection { return p.selections }

// Joins describes the joins, in the flow's order.
func (p *Program) Joins() []JoinPlan {
	plans := make([]JoinPlan, len(p.joins))
	for i, j := range p.joins {
		plans[i] = j.plan
	}
	return plans
}
