package shape

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	values "github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// unnest returns the level below a scope that an `unnest:` makes.
func (c *compiler) unnest(s *scope, e *expr.Expr) *level {
	if i := manyJoin(c.flow, e); i != anElement {
		return c.joinedLevel(s, c.joins[i-1], e.At())
	}
	defer c.in("in `unnest`")()
	op := c.operand(s, e)
	switch {
	case op == nil:
		return nil
	case op.typ.Kind != core.KindArray && op.typ.Kind != core.KindJSON && !op.guessed:
		c.report(diag.New(diag.BadUnnest, e.At(), "`%s` is `%s`, which has no elements to unnest", e.Text(), op.typ))
		return nil
	case op.elements != nil:
		list, rel := op.elements()
		return c.newLevel(level{parent: s.level, rel: rel, array: c.lift(list, s.level)})
	case op.typ.Kind == core.KindArray:
		return c.newLevel(level{parent: s.level, array: op.typed()})
	default:
		return c.newLevel(level{parent: s.level, array: c.derive(s, op.typed(), core.ArrayOf(op.typ), splitJSON(op.typ))})
	}
}

// pickElements asks the source to split a document's array into its elements. The source then reads only the fields that are
// picked of the returned relation.
func (c *compiler) pickElements(l *level, r *relation, path []string, field core.Field) (*value, *relation) {
	chosen := r.choose(core.Selection{Path: path, Form: core.FormElements, Native: field.Native}, "", c.site)
	if chosen.elements == nil {
		chosen.elements = c.elementRelation(r, path, field)
	}
	return c.picked(l, r, chosen), chosen.elements
}

func (c *compiler) elementRelation(r *relation, path []string, field core.Field) *relation {
	doc := core.Field{Type: mixed, Open: true} // of an array that was never seen with an element
	if field.Elem != nil {
		doc = *field.Elem
	} else if field.Type.Kind == core.KindArray {
		doc = core.Field{Type: *field.Type.Elem}
	}
	name := "an element of " + r.name
	if len(path) > 0 {
		name = "an element of `" + dotted(path) + "`"
	}
	return &relation{id: c.nextID(), name: name, entity: r.entity, doc: doc, isElement: true, byKey: map[string]*pick{}}
}

// element returns `$item` for a level whose array is split here and not by the source.
func (c *compiler) element(l *level) *value {
	return c.share(l, "$item", *l.array.typ.Elem, func(p *pass) (arrow.Array, error) {
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		return f.elements, nil
	})
}

// splitJSON returns a function that turns a column of JSON arrays into a column of Arrow arrays of JSON. A value that is
// neither an array nor null fails.
func splitJSON(t core.Type) func(arrow.Array) (arrow.Array, []expr.Failure) {
	return func(column arrow.Array) (_ arrow.Array, failures []expr.Failure) {
		texts, _ := column.(*array.Binary)
		out := core.NewBuilder(core.ArrayOf(t))
		for row := range column.Len() {
			var text core.JSON
			if column.IsValid(row) {
				text = texts.Value(row)
			}
			if kind := text.Kind(); kind != core.JSONArray && kind != core.JSONNull {
				failures = append(failures, expr.Failure{Row: row, Err: fmt.Errorf("%s is no array", values.Excerpt([]byte(text)))})
			}
			for element := range text.Elements() {
				if t.Extended && element.Kind() == core.JSONNull {
					out.Elem().Null() // as a document's source gives it
				} else {
					out.Elem().Bytes(element)
				}
			}
			out.EndArray()
		}
		return out.Finish(), failures
	}
}
