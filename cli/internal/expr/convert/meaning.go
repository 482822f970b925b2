package convert

import (
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

func appending(appender meaning.Appender) step {
	if appender == nil {
		return nil
	}
	return func(c *value.Call, v value.Value) (value.Value, error) {
		return c.Result(appender(c.Buffer(), v.Bytes))
	}
}

// readsAs reports whether a type such as an enum or a range may be converted to another kind by parsing its text. A cast may
// not, since PostgreSQL's casts don't work that way. An exact conversion may, except from a type that ferry doesn't implement
// to a number or bytes: the bit string 101 means five, and its text would be read as 101.
func readsAs(from *core.Meaning, to core.Kind, mode Mode) bool {
	switch {
	case to == core.KindText || meaning.IsText(from):
		return true
	case mode != Exact:
		return false
	}
	return !meaning.IsUnknown(from) || !IsNumber(to) && to != core.KindBytes
}

// changeMeaning plans a conversion in which a side has a meaning. It goes by way of plain text.
func changeMeaning(from, to core.Type, mode Mode) (step, bool) {
	convert, ok := scalar(meaning.Strip(from), meaning.Strip(to), mode)
	switch isAddress := meaning.IsAddress(from.Meaning); {
	case meaning.Same(from.Meaning, to.Meaning):
		return convert, ok
	case isAddress && mode != Exact && meaning.Is(to.Meaning, core.MeaningNetwork):
		return appending(meaning.Addressing(meaning.AppendNetwork)), true
	case isAddress && mode != Exact && meaning.IsText(to.Meaning):
		return appending(meaning.Addressing(meaning.AppendWithMask)).then(convert), ok
	case !meaning.IsText(to.Meaning):
		ok = from.Kind == core.KindJSON || from.Kind == core.KindText && (isAddress || meaning.IsText(from.Meaning))
	}
	return convert.then(appending(meaning.Parser(to.Meaning))), ok
}

// Keys returns a conversion from values to sort keys, and the type of those. The keys compare bytewise as the values do in SQL.
// Only enums, citext and addresses need them, and for other types the conversion does nothing.
func Keys(t core.Type) (*Conversion, core.Type) {
	if t.Kind == core.KindArray {
		elements, elem := Keys(*t.Elem)
		if elements.NoOp() {
			return elements, t
		}
		return &Conversion{[]stage{EachElement(core.ArrayOf(elem), elements.Apply)}}, core.ArrayOf(elem)
	}
	key, keys := appending(meaning.Key(t.Meaning)), core.Type{Kind: core.KindBytes}
	if key == nil {
		return &Conversion{}, t
	}
	return &Conversion{[]stage{explained(t, t, key.function(keys).MapAll)}}, keys
}
