// Package shape turns batches of a source's records into the rows of a flow's targets.
//
// A flow goes through these steps, each of which gives the input of the next:
//
//   - [Validate] checks the flow with no schema, and [Needs] says which fields to discover.
//   - [Compile] checks it against the discovered entities. The [Mapping] that it gives describes the targets for the sink to
//     plan.
//   - [Mapping.Bind] fits the mapping to the sink's plans. The [Program] that it gives says what to read from the source.
//   - [Program.Open] stages the joins, and gives a [Transformer]. Its Apply turns each batch into a [Result].
//   - [Transformer.Collect] gives a [Collector], which evaluates `expect:` after the load.
//
// The main source is the first entry of a flow's `from:`. Its records are the ones that are partitioned, and the other entries
// are joined to them.
//
// Inside, a compiled flow is made of a few types (graph.go):
//
//   - A level is a kind of row. A flow over orders with `unnest: items` has two: the order, and below it the item. Each
//     `many` join adds one too.
//   - A scope is the rows of a level that pass some `where:`.
//   - A relation is something that a source gives fields of: an entity, or the elements of a document's array.
//   - A value is a column with one entry for each row of a level. An operand is what a name stands for, and has a value for
//     each form in which it can be read.
//   - A pass computes the values for one batch, each at most once (pass.go).
package shape

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// Mapping is a flow that is checked against its entities.
type Mapping struct {
	flow     *config.Flow
	entities []core.Entity
	params   []config.Param

	specs       []core.TargetSpec
	expectCount int
	conditions  []Condition
	copies      []Copy
	rankings    []string
	programs    map[site]*expr.Program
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
	for _, conjunct := range c.conjuncts {
		m.conditions = append(m.conditions, conjunct.Condition)
	}
	m.copies, m.programs = c.allCopies(), c.columnPrograms
	m.expectCount = len(c.expectations)
	return m, c.problems
}

// Targets describes the flow's targets, parents first. Their Strategy is left for the planner to fill in.
func (m *Mapping) Targets() []core.TargetSpec { return slices.Clone(m.specs) }

// Expression returns the expression that gives a column, or a member of one at any depth. It is nil if the values come from
// anything else, such as a plain field.
func (m *Mapping) Expression(target string, path ...string) *expr.Program {
	return m.programs[site{target: target, column: strings.Join(path, ".")}]
}

// IDMaps returns the names given to id_for, sorted.
func (m *Mapping) IDMaps() []string { return surveyFlow(m.flow).idMaps }

// ExpectationCount is the number of entries in the flow's `expect:`, which a [Collector] judges.
func (m *Mapping) ExpectationCount() int { return m.expectCount }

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
	naming := newNaming(c.mainSource, sources[m.flow.From[0].Connection])
	return &Program{graph: c.graph, naming: naming, selections: c.mainSource.selections(), readings: readings}, nil
}

// Program is a mapping that is fitted to its targets' plans.
type Program struct {
	graph
	naming
	selections []core.Selection
	readings   []*reading
}

// Selections is what to read of the main source.
func (p *Program) Selections() []core.Selection { return p.selections }

// SelectionsOf is what the flow reads of the entity with this index in its `from:`.
func (p *Program) SelectionsOf(from int) []core.Selection {
	if from == 0 {
		return p.selections
	}
	return slices.Clone(p.joins[from-1].selections)
}

// Joins describes the joins, in the flow's order.
func (p *Program) Joins() []JoinPlan {
	plans := make([]JoinPlan, len(p.joins))
	for i, j := range p.joins {
		plans[i] = j.plan
	}
	return plans
}
