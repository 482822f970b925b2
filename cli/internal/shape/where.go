package shape

import (
	"math"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// Condition is one of the parts that `and` joins at the top of a flow's `where:`.
type Condition struct {
	Text string
	// Filter is the same condition in a form that a source can apply. It is nil if there is no such form.
	Filter *core.Filter
}

// Conditions returns the parts of the flow's `where:`, in order. A record is dropped by the first
// that is not true, whatever it holds in the fields of the later ones.
func (m *Mapping) Conditions() []Condition { return m.conditions }

// conjunct is a compiled [Condition]. records are those that pass it and all the conjuncts before it.
type conjunct struct {
	Condition
	records *scope
}

// compileConjuncts compiles the flow's `where:` a conjunct at a time, and notes which picks and joins each one needs.
func (c *compiler) compileConjuncts() {
	if c.records = c.root; c.flow.Where == nil {
		return
	}
	defer c.in("in `where`")()
	where := parsed(c.flow.Where)
	c.nullTests = where.NullTests()
	for _, e := range where.Conjuncts() {
		next := conjunct{Condition{Text: e.Text()}, new(*c.records)}
		next.records.outer, next.records.where = c.records, c.evaluate(c.records, func(names expr.Scope) (*expr.Program, diag.List) {
			program, problems := e.CompileCondition(names)
			if program != nil {
				next.Filter = program.Filter()
			}
			return program, problems
		})
		if next.records.where != nil {
			c.warnOfNulls(c.records, e)
		}
		c.conjuncts, c.records = append(c.conjuncts, next), next.records
		c.mainSource.picksByConjunct = append(c.mainSource.picksByConjunct, len(c.mainSource.picks))
		for _, j := range c.joins {
			if j.rel.picksByConjunct = append(j.rel.picksByConjunct, len(j.rel.picks)); !j.compiled {
				j.firstConjunct = len(c.conjuncts)
			}
		}
	}
}

// picksBy returns how many of the picks are read by a conjunct and those before it. Past the last conjunct, all are.
func (r *relation) picksBy(conjunct int) int {
	if conjunct < len(r.picksByConjunct) {
		return r.picksByConjunct[conjunct]
	}
	return math.MaxInt
}

// applyWhere filters out the records that the flow's `where:` drops, and makes the joins for the others.
func (p *pass) applyWhere() error {
	for i, conjunct := range p.conjuncts {
		if err := p.joinFor(i); err != nil {
			return err
		}
		kept, err := p.rows(conjunct.records)
		if err != nil {
			return err
		}
		for record, skipped := range kept.skip {
			if skipped {
				p.end(int32(record), filtered)
			}
		}
	}
	return p.joinFor(len(p.conjuncts))
}
