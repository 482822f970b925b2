package syntax

import (
	"slices"
	"strconv"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

var (
	reserved    = []string{"and", "or", "when", "then", "else", "end", "is", "in", "like", "ilike", "between"}
	dollarNames = []string{"$parent", "$index", "$item", "$key", "$rest", "$param", "$outer", "$depth"}
)

func (p *parser) primary() *Node {
	first := p.peek(0)
	switch {
	case first.kind == tokenNumber:
		if after := p.peek(1); after.Start == first.End && after.kind == tokenWord {
			panic(Errorf(diag.ExprSyntax, Span{first.Start, after.End}, "`%s%s` is not a number", first.text, after.text).
				Helpf("put a name that starts with a digit in double quotes"))
		}
		return p.node(Number, first.Start, p.next().text)
	case first.kind == tokenString:
		return p.node(String, first.Start, p.next().unquote())
	case first.kind == tokenDollar:
		if !slices.Contains(dollarNames, first.text) {
			panic(Errorf(diag.ExprUnknownName, first.Span, "unknown name `%s`", first.text).
				Helpf("write a field without the `$`; if that is part of its name, write `\"%s\"`", first.text).Suggest(first.text, dollarNames))
		}
		return p.path(p.node(Name, first.Start, p.next().text))
	case first.kind == tokenQuoted:
		return p.name()
	case first.kind == tokenWord:
		return p.word()
	case p.accept("("):
		inner := p.expression(0)
		p.expect(")")
		inner.Span = Span{first.Start, p.peek(-1).End}
		return p.access(inner)
	}
	panic(p.unexpected("a value"))
}

func (p *parser) word() *Node {
	first := p.peek(0)
	switch {
	case p.accept("true"), p.accept("false"):
		return p.node(Bool, first.Start, first.key)
	case p.accept("null"):
		return p.node(Null, first.Start, "")
	case p.accept("case"):
		return p.choice(first.Start)
	case p.accept("array", "["):
		return p.array(first.Start)
	case slices.Contains(reserved, first.key):
		panic(p.unexpected("a value").Helpf("for a field of that name, write `\"%s\"`", first.text))
	case p.atTypedLiteral():
		t := p.typeName()
		literal := p.node(Cast, first.Start, "", p.primary())
		literal.Type = t
		return literal
	case p.peek(1).key == "(":
		p.at += 2
		return p.access(p.call(first.Start, first.key))
	case first.key == "source" && p.peek(1).key == "." && p.peek(2).kind == tokenWord && p.peek(3).key == "(":
		p.at += 4
		return p.call(first.Start, "source."+p.peek(-2).key)
	}
	return p.name()
}

// array parses what follows `array[`.
func (p *parser) array(start int) *Node {
	if p.accept("]") {
		if p.peek(0).key != "::" {
			panic(Errorf(diag.ExprSyntax, Span{start, p.peek(-1).End}, "an empty array has no type").Helpf("write it as `array[]::text[]`"))
		}
		return p.node(String, start, "{}")
	}
	elements := p.list()
	p.expect("]")
	n := p.node(Operator, start, "array", elements...)
	if _, err := strconv.Atoi(elements[0].Text); len(elements) == 1 && elements[0].Form == Number && err == nil {
		panic(Errorf(diag.ExprSyntax, n.Span, "this could be an array of one number, or an element of a field named `array`").
			Helpf("write `array[%[1]s::int]` for the array, or `\"array\"[%[1]s]` for the element", elements[0].Text))
	}
	return p.access(n)
}

func (p *parser) name() *Node {
	first := p.next()
	n := p.node(Name, first.Start, "")
	n.Steps = []Step{{Name: first.unquote()}}
	return p.path(n)
}

// access parses the steps, if there are any, into something that is not a plain name.
func (p *parser) access(operand *Node) *Node {
	if key := p.peek(0).key; key != "." && key != "[" {
		return operand
	}
	if operand.Form == Name {
		return p.path(operand)
	}
	return p.path(p.node(Access, operand.Start, "", operand))
}

// path adds the steps that come next to n.
func (p *parser) path(n *Node) *Node {
	for {
		switch next := p.peek(0); {
		case p.accept("."):
			if kind := p.peek(0).kind; kind != tokenWord && kind != tokenQuoted {
				panic(p.unexpected("a field's name").Helpf("put a name that is not a plain word in double quotes"))
			}
			n.Steps = append(n.Steps, Step{Name: p.next().unquote()})
		case next.key == "[" && p.peek(1).key == "]":
			panic(Errorf(diag.ExprSyntax, Span{next.Start, p.peek(1).End}, "`[]` has no index").
				Helpf("name an array without `[]`; under its `unnest:`, an element is `$item`"))
		case next.key == "[" && !p.atConstantSubscript():
			n.End = p.peek(-1).End
			p.next()
			name := p.expression(0)
			p.expect("]")
			return p.access(p.node(Operator, n.Start, "[]", n, name))
		case p.accept("["):
			n.Steps = append(n.Steps, p.subscript())
			p.expect("]")
		case next.kind == tokenNumber && next.text[0] == '.':
			panic(p.unexpected("a field's name").Helpf("write `[0]` for an element, and `.\"0\"` for a field whose name starts with a digit"))
		default:
			n.End = p.peek(-1).End
			return n
		}
	}
}

// atConstantSubscript reports whether the `[` that comes next has a number or a lone string after it.
func (p *parser) atConstantSubscript() bool {
	first := p.peek(1)
	return first.kind == tokenNumber || first.key == "-" || first.kind == tokenString && p.peek(2).key == "]"
}

func (p *parser) subscript() Step {
	if p.peek(0).kind == tokenString {
		return Step{Name: p.next().unquote()}
	}
	return Step{Index: p.integer(), Indexed: true}
}

func (p *parser) integer() int {
	sign := ""
	if p.accept("-") {
		sign = "-"
	}
	n, err := strconv.ParseInt(sign+p.peek(0).text, 10, 32)
	if err != nil {
		panic(p.unexpected("a whole number"))
	}
	p.next()
	return int(n)
}

func (p *parser) choice(start int) *Node {
	form, args := Case, []*Node(nil)
	if p.peek(0).key != "when" {
		form, args = Switch, append(args, p.expression(0))
	}
	p.expect("when")
	for more := true; more; more = p.accept("when") {
		args = append(args, p.expression(0))
		p.expect("then")
		args = append(args, p.expression(0))
	}
	otherwise := p.node(Null, start, "")
	if p.accept("else") {
		otherwise = p.expression(0)
	}
	p.expect("end")
	return p.node(form, start, "", append(args, otherwise)...)
}

// call parses what follows a function's opening parenthesis.
func (p *parser) call(start int, name string) *Node {
	var args []*Node
	switch name {
	case "cast":
		return p.cast(Cast, start)
	case "try_cast":
		return p.cast(TryCast, start)
	case "extract":
		field := p.peek(0)
		if field.kind != tokenWord && field.kind != tokenString {
			panic(p.unexpected("a field such as `year`"))
		}
		args = append(args, p.node(String, field.Start, p.next().unquote()))
		p.expect("from")
		args = append(args, p.expression(0))
	case "trim":
		name, args = p.trim()
	default:
		counts := (name == "count" || name == "source.count") && p.accept("*")
		if !counts && p.peek(0).key != ")" {
			args = p.list()
		}
	}
	p.expect(")")
	return p.node(Call, start, name, args...)
}

func (p *parser) cast(form Form, start int) *Node {
	operand := p.expression(0)
	p.expect("as")
	t := p.typeName()
	p.expect(")")
	n := p.node(form, start, "", operand)
	n.Type = t
	return n
}

// trim parses `[leading | trailing | both] [characters] from text`, or plain arguments.
func (p *parser) trim() (name string, args []*Node) {
	switch name = "trim"; {
	case p.peek(1).key == ")" || p.peek(1).key == ",": // a field may be called `from`
		return name, p.list()
	case p.accept("leading"):
		name = "ltrim"
	case p.accept("trailing"):
		name = "rtrim"
	default:
		p.accept("both")
	}
	if p.accept("from") {
		return name, p.list()
	}
	if args = p.list(); p.accept("from") {
		args = append(p.list(), args...)
	}
	return name, args
}
