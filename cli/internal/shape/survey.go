package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// Validate parses a flow's expressions and type names.
func Validate(flow *config.Flow) diag.List { return surveyFlow(flow).problems }

// Needs returns what to discover, for each of flow.From. With no schema to go by, it asks each
// entity for every name that could be one of its fields.
func Needs(flow *config.Flow) []core.EntityRequest { return surveyFlow(flow).needs }

// survey is what can be learned of a flow with no schema.
type survey struct {
	flow     *config.Flow
	problems diag.List
	needs    []core.EntityRequest
	idMaps   []string
	// fileReads are the calls of gridfs.
	fileReads []diag.Position
}

// A reach lists the things that a bare name may be a field of, from the outermost to the innermost. Each is the index of an
// entity in `from:`, or anElement.
type reach []int

const anElement = -1

func (r reach) with(inner int) reach { return append(slices.Clip(r), inner) }

func surveyFlow(flow *config.Flow) *survey {
	s, record := &survey{flow: flow}, reach{0}
	if len(flow.From) == 0 {
		record = nil // a flow with errors is still checked for more
	}
	for _, from := range flow.From {
		s.needs = append(s.needs, core.EntityRequest{Name: from.Entity})
	}
	for i, from := range flow.From {
		for _, field := range from.Fields {
			_, problems := expr.ParseType(field.Type)
			s.problems.Add(problems...)
		}
		if from.Join == nil {
			continue
		}
		s.checkPer(from.Join)
		for _, key := range from.Join.Keys {
			s.needs[i].JoinKeys = append(s.needs[i].JoinKeys, key.Field.Value)
			s.field(i, key.Field.Value)
			s.expression(key.Value, record)
		}
	}
	s.expression(flow.Where, record)
	reaches := map[string]reach{"": record}
	for _, to := range flow.To {
		reaches[to.Name.Value] = s.target(to, reaches[to.Parent.Value])
	}
	for _, expectation := range flow.Expect {
		s.expectation(expectation.Expr, record)
	}
	for i := range s.needs {
		s.needs[i].Fields = sortedSet(s.needs[i].Fields)
	}
	s.idMaps = sortedSet(s.idMaps)
	return s
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func (s *survey) target(to *config.Target, r reach) reach {
	if to.Unnest != nil {
		inner := anElement
		if e, problems := expr.Parse(to.Unnest); problems == nil {
			inner = manyJoin(s.flow, e)
		}
		if inner == anElement {
			s.expression(to.Unnest, r)
		}
		r = r.with(inner)
	}
	s.expression(to.Recurse, nil)
	s.aggregating(to.Where, r)
	s.columns(to.Columns, r)
	s.ranking(to.Dedupe, r)
	return r
}

// manyJoin returns the index of the `many` join whose alias is the whole expression, or anElement.
func manyJoin(flow *config.Flow, e *expr.Expr) int {
	if ref, bare := e.Bare(); bare && ref.Root == "" && len(ref.Names) == 1 {
		if i := aliasIndex(flow, ref.Names[0]); i > 0 && flow.From[i].Join.Many {
			return i
		}
	}
	return anElement
}

func aliasIndex(flow *config.Flow, alias string) int {
	return slices.IndexFunc(flow.From, func(from config.From) bool { return alias != "" && from.As.Value == alias })
}

// qualifier returns the index of the entity whose alias a path starts with, or -1.
func qualifier(flow *config.Flow, ref expr.Ref) int {
	if ref.Root != "" || len(ref.Names) < 2 {
		return -1
	}
	return aliasIndex(flow, ref.Names[0])
}

func (s *survey) columns(columns []config.Column, r reach) {
	for _, column := range columns {
		s.aggregating(column.Expr, r)
		s.columns(column.Document, r)
		if column.Type.Value != "" {
			_, problems := expr.ParseType(column.Type)
			s.problems.Add(problems...)
		}
		if column.Star != nil {
			s.all(r)
		}
		if nest := column.Nest; nest != nil {
			inner := r.with(aliasIndex(s.flow, nest.Alias.Value))
			s.aggregating(nest.Where, inner)
			s.aggregating(nest.Expr, inner)
			for _, term := range nest.OrderBy {
				e, _, problems := expr.ParseOrder(term)
				s.note(e, problems, inner)
			}
			s.columns(nest.Columns, inner)
		}
	}
}

func (s *survey) expectation(source *config.Expr, record reach) {
	e, problems := expr.ParseAggregating(source)
	if s.note(e, problems, nil); e == nil {
		return
	}
	idMaps, fileReads := e.IDMaps(), e.FileReads()
	for _, call := range e.Aggregates() {
		if call.Source {
			s.note(call.Arg, nil, record)
		} else if call.Arg != nil {
			idMaps, fileReads = append(idMaps, call.Arg.IDMaps()...), append(fileReads, call.Arg.FileReads()...)
		}
	}
	if len(fileReads) > 0 {
		s.problems.Add(diag.New(diag.BadAggregate, fileReads[0], "in an expectation, `gridfs` can only be inside an aggregate of the source"))
	}
	if len(idMaps) > 0 {
		s.problems.Add(diag.New(diag.BadAggregate, e.At(), "in an expectation, `id_for` can only be inside an aggregate of the source"))
	}
}

func (s *survey) expression(source *config.Expr, r reach) {
	if source != nil {
		e, problems := expr.Parse(source)
		s.note(e, problems, r)
	}
}

// aggregating is like expression, for a place where aggregates of `many` joins are allowed.
func (s *survey) aggregating(source *config.Expr, r reach) {
	if source == nil {
		return
	}
	e, problems := expr.ParseAggregating(source)
	if s.note(e, problems, r); e == nil {
		return
	}
	for _, call := range e.Aggregates() {
		if i := aggregatedJoin(s.flow, call); i == anElement {
			s.problems.Add(diag.New(diag.BadAggregate, call.At, "outside `expect:`, an aggregate is over the rows of a `many` join, and `%s` names none", call.Text).
				WithHelp("write it as `count(r)` or `sum(r.x)`; for an array's length, write `cardinality`, and for the least of several values, `least`"))
		} else {
			s.note(call.Arg, nil, r.with(i))
		}
	}
}

// aggregatedJoin returns the index in `from:` of the `many` join whose rows an aggregate is over, or anElement if there is
// none. That is the last such join that its argument reads, directly or through a `one` join that is joined to it.
func aggregatedJoin(flow *config.Flow, call expr.Aggregate) int {
	if call.Arg == nil || call.Source {
		return anElement
	}
	if i := manyJoin(flow, call.Arg); i != anElement {
		return i
	}
	return lastManyJoin(flow, call.Arg, len(flow.From))
}

func lastManyJoin(flow *config.Flow, e *expr.Expr, before int) int {
	last := anElement
	for _, ref := range e.Refs() {
		switch i := qualifier(flow, ref); {
		case i <= 0 || i >= before:
		case flow.From[i].Join.Many:
			last = max(last, i)
		default:
			for _, key := range flow.From[i].Join.Keys {
				if value, _ := expr.Parse(key.Value); value != nil {
					last = max(last, lastManyJoin(flow, value, i))
				}
			}
		}
	}
	return last
}

func (s *survey) note(e *expr.Expr, problems diag.List, r reach) {
	if s.problems.Add(problems...); e == nil {
		return
	}
	s.idMaps, s.fileReads = append(s.idMaps, e.IDMaps()...), append(s.fileReads, e.FileReads()...)
	for _, ref := range e.Refs() {
		switch owner := qualifier(s.flow, ref); {
		case owner >= 0:
			s.field(owner, ref.Names[1])
		case ref.Root == "$rest", ref.Root == "$item" && len(ref.Names) == 0:
			s.all(r)
		case ref.Root == "", ref.Root == "$item":
			for _, entity := range r {
				s.field(entity, ref.Names[0])
			}
		}
	}
}

func (s *survey) field(entity int, name string) {
	if entity >= 0 {
		s.needs[entity].Fields = append(s.needs[entity].Fields, name)
	}
}

func (s *survey) all(r reach) {
	if len(r) > 0 && r[len(r)-1] >= 0 {
		s.needs[r[len(r)-1]].All = true
	}
}
