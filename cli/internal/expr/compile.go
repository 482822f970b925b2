package expr

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// The kinds, by names that keep the tables of functions short.
const (
	boolean     = core.KindBool
	smallint    = core.KindInt16
	integer     = core.KindInt32
	bigint      = core.KindInt64
	numeric     = core.KindNumeric
	single      = core.KindFloat32
	double      = core.KindFloat64
	text        = core.KindText
	bytea       = core.KindBytes
	uuid        = core.KindUUID
	jsonb       = core.KindJSON
	date        = core.KindDate
	clock       = core.KindTime
	timestamp   = core.KindTimestamp
	timestamptz = core.KindTimestampTZ
	interval    = core.KindInterval
)

func plain(k core.Kind) core.Type { return core.Type{Kind: k} }

// evaluator computes a column. It has either an entry for each row or, for a constant, a single entry that stands for all. The
// entries of skipped rows are undefined.
type evaluator func(f *frame, rows value.Rows) arrow.Array

// term is a part of an expression whose type has been checked.
type term struct {
	core.Type
	node *syntax.Node
	eval evaluator
	// constant is the one value, if that is known without a record.
	constant arrow.Array
	// failure is set for a constant that can't be computed, such as 1 / 0. In a branch of `case` that is no compile error, and
	// fails only the rows that take the branch.
	failure error
	// untyped marks a quoted literal or a null, which is text until its place calls for another type.
	untyped bool
	// mixed marks JSON from a document, each value of which has a type of its own.
	mixed bool
	// always is [Binding.Always], if the term is a field.
	always core.JSONKind
	// unrounded is x, if the term is round(x). A cast to an integer rounds in the same way, so round(x)::int can skip the call.
	unrounded *term
	// field is [Binding.Field], if the term is a field.
	field []string
	// results are the terms among which a `case` or a `coalesce` chooses.
	results []*term
	// sumDigits is the most digits that a `sum` can have, or 0 if that is not known.
	sumDigits int
	filters
}

func (t *term) isNull() bool { return t.constant != nil && t.constant.IsNull(0) }

// value returns a constant that is not null.
func (t *term) value() value.Value {
	reader := value.Read(t.constant)
	return reader.Value(0)
}

// compiler turns syntax into terms. A method that finds an error panics with a *syntax.Error. compile recovers it at each node,
// so the node's siblings are still checked, and one compile can report several errors.
type compiler struct {
	expr     *Expr
	scope    Scope
	problems diag.List
	// guarded is set inside a branch that a record may not take.
	guarded bool
	// inKey is set inside the key of a join or of id_for.
	inKey bool
	// folded is the bytes of the constants that have been computed.
	folded int
}

// maxFolded bounds the constants of an expression, which all stay in memory.
const maxFolded = 8 << 20

func (c *compiler) program(finish func(*term) *term) (*Program, diag.List) {
	root := c.compile(c.expr.root, nil)
	if root != nil {
		root = c.attempt(func() *term { return finish(root) })
	}
	if root == nil {
		return nil, c.problems
	}
	return &Program{root, c.expr}, c.problems
}

func (c *compiler) attempt(build func() *term) *term {
	defer syntax.Catch(func(err *syntax.Error) { c.problems.Add(c.expr.diagnostic(err)) })
	return build()
}

// compile returns nil once it has reported a fault in n.
func (c *compiler) compile(n, parent *syntax.Node) *term {
	if c.folded > maxFolded {
		return nil
	}
	if isCall(n, "id_for") && !c.inKey {
		c.inKey = true
		defer func() { c.inKey = false }()
	}
	var args []*term
	if !isAggregate(n) && !isCall(n, "missing") {
		outer := c.guarded
		for i, arg := range n.Args {
			c.guarded = outer || i > 0 && isConditional(n)
			args = append(args, c.compile(arg, n))
		}
		if c.guarded = outer; slices.Contains(args, nil) {
			return nil
		}
	}
	return c.attempt(func() *term {
		t := c.build(n, parent, args)
		switch {
		case t == nil:
			return nil
		case t.failure != nil && !c.guarded:
			panic(syntax.Errorf(diag.ExprConstant, n.Span, "%v", t.failure))
		}
		if c.folded += value.Size(t.constant); c.folded > maxFolded {
			panic(syntax.Errorf(diag.ExprTooLarge, n.Span, "the expression's constants take more than %d MiB", maxFolded>>20))
		}
		return t
	})
}

func isCall(n *syntax.Node, name string) bool { return n.Form == syntax.Call && n.Text == name }

func isConditional(n *syntax.Node) bool {
	return n.Form == syntax.Case || n.Form == syntax.Switch || isCall(n, "coalesce") ||
		n.Form == syntax.Operator && (n.Text == "and" || n.Text == "or")
}

func (c *compiler) build(n, parent *syntax.Node, args []*term) *term {
	switch n.Form {
	case syntax.Number:
		return c.number(n)
	case syntax.String:
		return literal(n, n.Text)
	case syntax.Bool:
		return c.coerce(literal(n, n.Text), plain(boolean))
	case syntax.Null:
		return null(n)
	case syntax.Name:
		base, steps, _ := c.resolve(n, parent)
		return c.follow(n, base, steps)
	case syntax.Access:
		return c.follow(n, args[0], n.Steps)
	case syntax.Cast, syntax.TryCast:
		return c.cast(n, args[0])
	case syntax.Case, syntax.Switch:
		return c.choice(n, args)
	default:
	}
	switch special, isSpecial := specials[n.Text]; {
	case isAggregate(n):
		return c.aggregate(n)
	case isCall(n, "missing"):
		return c.missing(n)
	case isSpecial:
		return special.build(c, n, args)
	}
	return c.call(n, n.Text, args)
}

func constant(n *syntax.Node, t core.Type, column arrow.Array) *term {
	return &term{Type: t, node: n, constant: column, eval: func(*frame, value.Rows) arrow.Array { return column }}
}

func literal(n *syntax.Node, s string) *term {
	b := core.NewBuilder(plain(text))
	b.Text(s)
	t := constant(n, plain(text), b.Finish())
	t.untyped = true
	return t
}

func null(n *syntax.Node) *term {
	t := typedNull(n, plain(text))
	t.untyped = true
	return t
}

func typedNull(n *syntax.Node, t core.Type) *term {
	b := core.NewBuilder(t)
	b.Null()
	return constant(n, t, b.Finish())
}

func (c *compiler) number(n *syntax.Node) *term {
	kind := numeric
	if whole, err := strconv.ParseInt(n.Text, 10, 64); err == nil && convert.FitsBits(whole, 32) {
		kind = integer
	} else if err == nil {
		kind = bigint
	}
	return c.coerce(literal(n, n.Text), plain(kind))
}

// derive makes a term that compute calculates from args alone. If they are all constants, it is calculated now, once.
func derive(n *syntax.Node, t core.Type, args []*term, compute evaluator) *term {
	eval := func(f *frame, rows value.Rows) arrow.Array {
		held := f.held // what the arguments add to this is garbage once the column is computed
		column := compute(f, rows)
		f.hold(held, column)
		return column
	}
	if slices.ContainsFunc(args, func(arg *term) bool { return arg.constant == nil }) {
		return &term{Type: t, node: n, eval: eval}
	}
	f := newFrame(Input{Rows: 1})
	column := eval(f, value.Rows{Count: 1})
	if f.overflowed {
		f.fail(0, errTooLarge)
	}
	if f.causes != nil {
		return &term{Type: t, node: n, eval: eval, failure: f.causes[0]}
	}
	return constant(n, t, column)
}

// apply makes the term that calls a function on each row of args.
func (c *compiler) apply(n *syntax.Node, function value.Function, args ...*term) *term {
	source := value.Excerpt(c.expr.text(n))
	return derive(n, function.Result, args, func(f *frame, rows value.Rows) arrow.Array {
		columns := evalAll(f, rows, args)
		column, failures := function.MapWithin(value.Limits{Stop: &f.stop, Room: f.room - f.held}, rows, columns...)
		for _, failure := range failures {
			f.fail(failure.Row, fmt.Errorf("%w, in `%s`", failure.Err, source))
		}
		return column
	})
}

func evalAll(f *frame, rows value.Rows, terms []*term) []arrow.Array {
	columns := make([]arrow.Array, len(terms))
	for i, t := range terms {
		columns[i] = t.eval(f, rows)
	}
	return columns
}

// transform makes a term that passes the whole column of arg through a function. That function also computes the skipped rows,
// so their failures are dropped here.
func transform(n *syntax.Node, t core.Type, arg *term, function func(arrow.Array) (arrow.Array, []Failure)) *term {
	return derive(n, t, []*term{arg}, func(f *frame, rows value.Rows) arrow.Array {
		column, failures := function(arg.eval(f, rows))
		for _, failure := range failures {
			for row := failure.Row; row < rows.Count; row += column.Len() { // one row stands for all
				if !rows.Skips(row) {
					f.fail(row, failure.Err)
				}
			}
		}
		return column
	})
}

// share returns a term that is computed only once, however often it is used. Its first use must cover all the rows that any
// later use needs.
func share(t *term) *term {
	if t.constant != nil {
		return t
	}
	shared := *t
	shared.eval = func(f *frame, rows value.Rows) arrow.Array {
		if f.shared == nil {
			f.shared = map[*term]arrow.Array{}
		}
		if f.shared[t] == nil {
			f.shared[t] = t.eval(f, rows)
		}
		return f.shared[t]
	}
	return &shared
}
