package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
)

// isPerElement reports whether the join has `per`, and so finds a row for each element that a target unnests.
func (j *joined) isPerElement() bool { return j.from.Join.Per.Value != "" }

func (s *survey) checkPer(join *config.Join) {
	per := join.Per
	if per.Value == "" {
		return
	}
	var names []string
	for _, to := range s.flow.To {
		names = append(names, to.Name.Value)
	}
	switch i := slices.Index(names, per.Value); {
	case i < 0:
		s.problems.Add(diag.New(diag.BadJoin, per.At, "the flow has no target `%s`", per.Value).Suggesting(per.Value, names))
	case !unnestsArray(s.flow, s.flow.To[i]):
		s.problems.Add(diag.New(diag.BadJoin, per.At, "`%s` unnests no array, so it has no elements to join", per.Value).WithHelp("leave out `per`"))
	case join.Many:
		s.problems.Add(diag.New(diag.BadJoin, per.At, "only a `one` join takes `per`"))
	}
}

func unnestsArray(flow *config.Flow, to *config.Target) bool {
	if to.Unnest == nil {
		return false
	}
	e, _ := expr.Parse(to.Unnest)
	return e == nil || manyJoin(flow, e) == anElement
}

// declarePerElement adds a join with `per`. It has no home until placeJoins is called for its target.
func (c *compiler) declarePerElement(j *joined, refs []expr.Ref) {
	j.compiled = slices.ContainsFunc(refs, func(ref expr.Ref) bool { return !c.isJoinedYet(ref) })
	c.joins = append(c.joins, j)
}

// placeJoins attaches the joins with `per: t` to the elements that t unnests. They are made for every element, before the
// target's `where:`, which may read them.
func (c *compiler) placeJoins(t *target) {
	for i, j := range c.joins {
		if j.from.Join.Per.Value == t.name {
			j.home, j.rows = t.candidates.level, new(*t.candidates)
			j.rows.target = nil // its keys are no column, so they hide nothing from `$rest`
			c.joinOrder = append(c.joinOrder, i)
		}
	}
}

// elementLevel finds the level around a scope whose elements a join is made for.
func (c *compiler) elementLevel(s *scope, j *joined, at diag.Position) *level {
	if j.home == nil || !s.level.inside(j.home) {
		c.report(j.outsideItsTarget(at))
		return nil
	}
	return j.home
}

func (j *joined) outsideItsTarget(at diag.Position) diag.Diagnostic {
	per := j.from.Join.Per.Value
	return diag.New(diag.NameOutOfScope, at, "`%s` is joined to each element of `%s`, so it has no one value here", j.plan.Alias, per).
		WithHelp("read it in `%[1]s`, in its children, or in another join with `per: %[1]s`", per)
}
