package shape

import (
	"cmp"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/core"
)

// This file finds the columns that only spell a field in another way. A key on such a column refuses two rows with one value of
// the field, so the target keeps the field's uniqueness.
//
// Unlike [operand.basis], this does not promise that no two records clash. In a mixed field, 7 and "7" have one spelling, and the
// key rejects the second of them.

// encodedField returns the record's field that an expression only spells in another way, or "".
func (c *compiler) encodedField(s *scope, e *expr.Expr) string {
	root, err := syntax.Parse(e.Text())
	refs := e.Refs()
	if err != nil || len(refs) != 1 || refs[0].Indexed {
		return ""
	}
	_, field := respelled(root, func() (core.Type, string) {
		refs[0].Use = expr.UseValue
		if from := c.resolve(s, refs[0]); from.operand != nil && len(from.rest) == 0 {
			return from.typ, from.spelledField()
		}
		return core.Type{}, ""
	})
	return field
}

// spelledField returns the record's field that an operand is or encodes, or "". A type such as citext gives none, since it has
// several spellings of one value.
func (op *operand) spelledField() string {
	if op.typ.Meaning != nil && !meaning.Is(op.typ.Meaning, core.MeaningEnum, core.MeaningUnordered) {
		return ""
	}
	return cmp.Or(op.field, op.encodes)
}

// respelled follows the one name of an expression through id_for, casts that don't round or cut, and constant prefixes and
// suffixes. It returns the expression's type and the name's field, which is "" if there is any other step.
func respelled(n *syntax.Node, resolve func() (core.Type, string)) (_ core.Type, field string) {
	switch {
	case n.Form == syntax.Name:
		return resolve()
	case n.Form == syntax.Call && n.Text == "id_for":
		_, field = respelled(n.Args[1], resolve)
		return core.Type{Kind: core.KindInt64}, field
	case n.Form == syntax.Cast && n.Type.Meaning == nil:
		if from, field := respelled(n.Args[0], resolve); castKeepsApart(from, n.Type) || isMixedToText(from, n.Type) {
			return n.Type, field
		}
	case n.Form == syntax.Operator && n.Text == "||":
		constant, other, text := n.Args[0], n.Args[1], core.Type{Kind: core.KindText}
		if constant.Form != syntax.String {
			constant, other = other, constant
		}
		if from, field := respelled(other, resolve); constant.Form == syntax.String && castKeepsApart(from, text) {
			return text, field
		}
	}
	return core.Type{}, ""
}

// castKeepsApart is keepsApart for a cast, which may round or cut where `type:` would reject the record.
func castKeepsApart(from, to core.Type) bool {
	mayRound := from.Kind == core.KindNumeric && to.Kind != core.KindText || to.Resolution > 0
	return to.Length+to.Precision == 0 && !mayRound && keepsApart(from, to)
}

func isMixedToText(from, to core.Type) bool {
	return from.Kind == core.KindJSON && to.Kind == core.KindText && to.Length == 0 && !to.Padded
}
