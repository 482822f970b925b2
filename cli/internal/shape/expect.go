package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/shape/tally"
	"github.com/ferry-migrate/ferry/core"
)

// expectation is an entry of `expect:`.
type expectation struct {
	name, text string
	// verdict reads the results of the aggregates, by their index.
	verdict    *expr.Program
	aggregates []*aggregate
}

// aggregate is one call in an expectation, such as `sum(orders.cents)` or `source.count(*)`. Its argument is computed either
// from a target's rows as they are read back, or from the source's records.
type aggregate struct {
	call         expr.Aggregate
	takes, gives core.Type
	fit          *expr.Conversion

	// target is the index of the target that it is over, or ofSource. For a target, arg is the argument, and slots are the
	// columns that arg reads.
	target int
	arg    *expr.Program
	slots  []readBack
	// For the source, value is the argument, and rows are the rows that it is computed for.
	rows  *scope
	value *value
	// plain describes the call for a source's server to compute. It is nil unless the call counts the records or takes one of
	// their fields as it is.
	plain *core.Aggregate
}

const ofSource = -1

func (g *graph) aggregatesSource() bool {
	return slices.ContainsFunc(g.expectations, func(e *expectation) bool {
		return slices.ContainsFunc(e.aggregates, func(a *aggregate) bool { return a.target == ofSource })
	})
}

func (c *compiler) compileExpectation(written config.Expectation) {
	if len(c.targets) < len(c.flow.To) {
		return // a target has errors
	}
	e, _ := expr.ParseAggregating(written.Expr)
	out := &expectation{name: written.Name.Value, text: e.Text()}
	var problems diag.List
	out.verdict, problems = e.CompileCondition(expectationScope{c, out})
	c.report(problems...)
	c.expectations = append(c.expectations, out)
}

// expectationScope resolves the names of an expectation that are outside its aggregates. Only params are allowed there.
type expectationScope struct {
	c  *compiler
	of *expectation
}

func (s expectationScope) Resolve(ref expr.Ref) (expr.Binding, diag.List) {
	if ref.Root != "$param" {
		return expr.Binding{}, diag.List{diag.New(diag.BadAggregate, ref.At, "`%s` has a value for each row, and an expectation is about them all", ref.Text).
			WithHelp("put it in `count`, `count_distinct`, `sum`, `min` or `max`")}
	}
	return (&slots{c: s.c, s: s.c.root}).Resolve(ref)
}

func (s expectationScope) Aggregate(call expr.Aggregate) (expr.Binding, diag.List) {
	a := &aggregate{call: call}
	var arg core.Type
	var ok bool
	if call.Source {
		arg, ok = s.c.aggregateSource(a)
	} else {
		arg, ok = s.c.aggregateTarget(a)
	}
	if !ok {
		return expr.Binding{}, s.c.failure()
	}
	var err error
	if a.takes, a.gives, err = tally.Signature(call.Func, arg); err == nil {
		// Converting from plain text checks each value, so one that is no valid enum label or address fails and is never
		// compared.
		a.fit, err = expr.Fit(meaning.Strip(arg), a.takes)
	}
	if err != nil {
		return expr.Binding{}, diag.List{diag.New(diag.BadAggregate, call.At, "%v", err).WithHelp("cast the argument")}
	}
	if a.plain != nil {
		a.plain.Type = a.gives
	}
	s.of.aggregates = append(s.of.aggregates, a)
	return expr.Binding{Slot: len(s.of.aggregates) - 1, Type: a.gives}, nil
}

// everyRowCounts is the argument that `count(*)` is given: an expression that is never null.
func everyRowCounts() *expr.Expr { return parsed(&config.Expr{Text: "true"}) }

func (c *compiler) aggregateSource(a *aggregate) (core.Type, bool) {
	arg, home := a.call.Arg, c.root.level
	if arg == nil {
		arg = everyRowCounts()
	} else if i := manyJoin(c.flow, arg); i != anElement && a.call.Func == "count" {
		arg, home = everyRowCounts(), c.joins[i-1].level
	} else if home = c.homeOf(arg.Refs()); home == nil {
		return core.Type{}, false
	}
	a.target, a.rows = ofSource, c.everyRow(home)
	if a.value = c.evaluate(a.rows, arg.Compile); a.value == nil {
		return core.Type{}, false
	}
	if a.call.Arg == nil {
		a.plain = &core.Aggregate{Func: a.call.Func}
	} else if ref, bare := arg.Bare(); bare && a.call.Func != "count_distinct" {
		if found := c.resolve(a.rows, ref); home == c.root.level && found.operand != nil && found.path != nil && len(found.rest) == 0 {
			a.plain = &core.Aggregate{Func: a.call.Func, Path: found.path}
		}
	}
	return a.value.typ, true
}

func (c *compiler) aggregateTarget(a *aggregate) (core.Type, bool) {
	arg := a.call.Arg
	if arg == nil {
		arg = everyRowCounts()
	}
	refs := slices.DeleteFunc(arg.Refs(), func(ref expr.Ref) bool { return ref.Root != "" })
	if len(refs) > 0 {
		if a.target = c.targetIndex(refs[0].Names[0]); a.target < 0 {
			c.report(c.noSuchTarget(refs[0]))
			return core.Type{}, false
		}
	} else if len(c.targets) > 1 {
		c.report(diag.New(diag.BadAggregate, a.call.At, "the flow has several targets, and this names none").WithHelp("write it as in `count(%s)`", c.targets[0].name))
		return core.Type{}, false
	}
	if ref, bare := arg.Bare(); bare && ref.Root == "" && len(ref.Names) == 1 && a.call.Func == "count" {
		arg = everyRowCounts()
	}
	var problems diag.List
	if a.arg, problems = arg.Compile(targetScope{c, a}); a.arg == nil {
		c.report(problems...)
		return core.Type{}, false
	}
	return a.arg.Type(), true
}

func (c *compiler) noSuchTarget(ref expr.Ref) diag.Diagnostic {
	var names []string
	for _, t := range c.targets {
		names = append(names, t.name)
	}
	return diag.New(diag.BadAggregate, ref.At, "the flow has no target `%s`", ref.Names[0]).
		WithHelp("write a target's column as `%s.column`, or put `source.` before the function", names[0]).Suggesting(ref.Names[0], names)
}
