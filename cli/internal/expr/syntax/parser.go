package syntax

import (
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Parse parses an expression.
func Parse(text string) (*Node, *Error) {
	return parse(text, func(p *parser) *Node { return p.expression(0) })
}

// ParseOrder parses an expression that may end in asc or desc, and in nulls first or last.
func ParseOrder(text string) (*Node, Order, *Error) {
	var order Order
	node, err := parse(text, func(p *parser) *Node {
		node := p.expression(0)
		order.Descending = !p.accept("asc") && p.accept("desc")
		order.NullsFirst = p.accept("nulls", "first") || !p.accept("nulls", "last") && order.Descending
		return node
	})
	return node, order, err
}

// ParseType parses the name of a type.
func ParseType(text string) (core.Type, *Error) { return parse(text, (*parser).typeName) }

// parser gives up at the first fault by panicking with an *Error, which parse recovers.
type parser struct {
	tokens []token
	at     int
	depth  int
}

func parse[T any](text string, rule func(*parser) T) (_ T, err *Error) {
	defer Catch(func(fault *Error) { err = fault })
	p := &parser{tokens: lex(text)}
	result := rule(p)
	if p.peek(0).kind != tokenEnd {
		panic(p.unexpected("an operator or the end"))
	}
	return result, nil
}

func (p *parser) peek(ahead int) token { return p.tokens[min(p.at+ahead, len(p.tokens)-1)] }

func (p *parser) next() token {
	p.at++
	return p.peek(-1)
}

// accept consumes the given words or symbols if they all come next.
func (p *parser) accept(keys ...string) bool {
	for i, key := range keys {
		if p.peek(i).key != key {
			return false
		}
	}
	p.at += len(keys)
	return true
}

func (p *parser) expect(key string) {
	if !p.accept(key) {
		panic(p.unexpected("`" + key + "`"))
	}
}

// advice is for symbols that other languages have.
var advice = map[string]string{
	"==":  "write `=`",
	"&&":  "write `and`",
	"!":   "write `not`",
	"->":  "write `a.b` to go into a document",
	"->>": "write `a.b::text` to get text from a document",
	"`":   "put a name in double quotes, and text in single quotes",
	"$":   "write `$param.name` for a parameter; `${NAME}` does not work in expressions",
}

func (p *parser) unexpected(wanted string) *Error {
	switch t := p.peek(0); {
	case t.kind == tokenEnd && p.at == 0:
		return Errorf(diag.ExprSyntax, t.Span, "expected %s, but there is nothing", wanted)
	case t.kind == tokenEnd:
		return Errorf(diag.ExprSyntax, p.peek(-1).Span, "expected %s after `%s`", wanted, p.peek(-1).text)
	case t.key == `'` || t.key == `"`:
		return Errorf(diag.ExprSyntax, t.Span, "this quote is never closed").Helpf("to put a quote inside quotes, write it twice")
	default:
		return Errorf(diag.ExprSyntax, t.Span, "expected %s, but found `%s`", wanted, t.text).Helpf("%s", advice[t.key])
	}
}

// node makes a node that reaches from start to the last token consumed.
func (p *parser) node(form Form, start int, text string, args ...*Node) *Node {
	n := &Node{Form: form, Span: Span{start, p.peek(-1).End}, Text: text, Args: args}
	for _, arg := range args {
		n.depth = max(n.depth, arg.depth+1)
	}
	p.limitDepth(n.depth)
	return n
}

func (p *parser) limitDepth(depth int) {
	if depth > MaxDepth {
		panic(Errorf(diag.ExprTooLarge, p.peek(-1).Span, "the expression nests more than %d deep", MaxDepth))
	}
}
