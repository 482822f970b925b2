package expr

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// This file says what is known of an expression's results before any record is read.

// Literal is a constant text, with its place in the config.
type Literal struct {
	Text string
	At   diag.Position
}

// Literals returns the constant texts that the program can give as they are, such as the results of a `case`. Of a constant
// array, it returns the elements.
func (p *Program) Literals() (all []Literal) {
	for _, t := range p.root.alternatives() {
		for _, text := range t.texts() {
			all = append(all, Literal{text, p.expr.locate(t.node.Span)})
		}
	}
	return all
}

// alternatives returns the branches of a `case` or a `coalesce`, however deeply nested. For any other term it returns t.
func (t *term) alternatives() (all []*term) {
	if t.results == nil || t.constant != nil {
		return []*term{t}
	}
	for _, result := range t.results {
		all = append(all, result.alternatives()...)
	}
	return all
}

// texts returns a constant's text, or those of its elements.
func (t *term) texts() (all []string) {
	if t.constant == nil {
		return nil
	}
	column, typ := t.constant, t.Type
	first, end := int64(0), int64(1)
	if list, ok := column.(*array.List); ok && !t.isNull() {
		first, end = list.ValueOffsets(0)
		column, typ = list.ListValues(), *t.Elem
	}
	for row := first; row < end; row++ {
		if text, ok := textAt(column, typ.Kind, int(row)); ok {
			all = append(all, text)
		}
	}
	return all
}

// textAt also reads a JSON string, which is what a literal becomes in a `case` that has a mixed field.
func textAt(column arrow.Array, kind core.Kind, row int) (string, bool) {
	values, ok := column.(*array.Binary)
	if !ok || values.IsNull(row) {
		return "", false
	}
	if v := core.JSON(values.Value(row)); kind == jsonb && v.Kind() == core.JSONString {
		unquoted, exact := v.Unquote(nil)
		return string(unquoted), exact
	}
	return string(values.Value(row)), kind == text
}

// FitsDigits reports whether each result is sure to be a number of at most so many significant digits.
func (p *Program) FitsDigits(most int) bool {
	return !slices.ContainsFunc(p.root.alternatives(), func(t *term) bool {
		switch {
		case t.isNull():
			return false
		case t.constant != nil:
			return t.Kind != numeric || len(t.value().Bytes) > most
		case t.sumDigits > 0:
			return t.sumDigits > most
		}
		return digitsOf(t.Type) == 0 || digitsOf(t.Type) > most
	})
}

// digitsOf returns the most digits that a type's values have, or 0 if it has no such limit.
func digitsOf(t core.Type) int {
	return map[core.Kind]int{smallint: 5, integer: 10, bigint: 19, numeric: t.Precision}[t.Kind]
}

// digitsOfSum is digitsOf for a sum of an array's elements. An array has fewer than 2³¹ of them, which adds 10 digits at most.
func digitsOfSum(element core.Type) int {
	if digits := digitsOf(element); digits > 0 {
		return digits + 10
	}
	return 0
}
