package expr

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

type term struct {
	core.Type
	eval func(*frame, value.Rows) arrow.Array
}

type compiler struct {
	expr     *Expr
	scope    Scope
	problems diag.List
}

func (e *Expr) lint(*syntax.Node, bool) diag.List { return nil }

func (c *compiler) finish(t *term) (*Program, diag.List) {
	if c.problems.HasErrors() {
		return nil, c.problems
	}
	return &Program{t}, c.problems
}

func (c *compiler) condition(n *syntax.Node) *term { return c.compile(n, nil) }

func (c *compiler) compile(n, parent *syntax.Node) *term {
	if n.Form != syntax.Name {
		c.problems.Add(diag.New(diag.ExprType, c.expr.locate(n.Span), "only references compile so far"))
		return nil
	}
	b, problems := c.scope.Resolve(c.expr.ref(n, parent))
	c.problems.Add(problems...)
	return &term{b.Type, func(f *frame, _ value.Rows) arrow.Array { return f.input.Columns[b.Slot] }}
}
