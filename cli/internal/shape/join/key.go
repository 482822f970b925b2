package join

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
)

// Key is one equality of a join, between a value and a field of the joined entity.
type Key struct {
	// Field is the field's name, and Column its place among the joined columns.
	Field  string
	Column int
	// Guessed means that the field's type comes from a sample. A row outside the sample may then have a value of another type.
	// So a value that doesn't fit the type rejects its record, where it would otherwise just match nothing.
	Guessed bool
	// Direct means that values are compared in the field's own type, so the source can look them up. Other keys need the entity
	// to be staged.
	Direct bool
	// OneToOne means that different values never match the same row.
	OneToOne bool
	// Whole means that an array or a document in the field is a key like any other. Otherwise it is an error.
	Whole bool
	// Each means that each value is an array, whose elements are matched in turn. At most one key of a spec has it.
	Each bool

	value, field side
}

// side turns the values on one side of an equality into bytes that are equal when the values match. A mixed value may be a
// number or text, so a side has several forms, and uses the first that the value fits.
type side struct {
	from  core.Type
	forms []form
}

type form struct {
	to  core.Type
	fit *expr.Conversion
	// toKeys is applied after fit. It makes values that mean the same equal, such as two spellings of a citext.
	toKeys *expr.Conversion
	// takes, if set, lists the types that a mixed value may have, so that "7" does not match 7.
	takes []string
}

// NewKey returns the equality of values and a field of these types, or an error if they can't be compared.
func NewKey(value, field core.Type) (key Key, err error) {
	shared, stated := sharedMeaning(value, field), meaning.Of(value) != nil && meaning.Of(field) != nil
	valueName, fieldName := meaning.TypeName(value), meaning.TypeName(field)
	value, field = meaning.Strip(value), meaning.Strip(field)
	common := []core.Type{field}
	switch {
	case value.Kind == core.KindJSON && field.Kind == core.KindJSON:
		common = []core.Type{{Kind: core.KindNumeric}, {Kind: core.KindText}, field}
	case field.Kind == core.KindJSON, field.Kind == core.KindText && value.Kind == core.KindUUID:
		// The field may spell one value in several ways, such as a UUID in upper or lower case, and a lookup would find only
		// one.
		common = []core.Type{value}
	case value.Kind == core.KindJSON, value.Kind == core.KindText && field.Kind == core.KindUUID:
		key.Direct = true
	case family(value.Kind) == family(field.Kind):
		key.Direct, key.OneToOne = true, value.Padded || !field.Padded
	default:
		return key, fmt.Errorf("`%s` can't be compared with `%s`", valueName, fieldName)
	}
	if shared != nil { // its values have several spellings too
		common[0], key.Direct, key.OneToOne = meaning.With(common[0], shared), false, key.OneToOne && stated
	}
	if key.value, err = newSide(value, common); err != nil {
		return key, err
	}
	key.field, err = newSide(field, common)
	return key, err
}

// sharedMeaning returns the meaning by which two sides match, or nil if they match by their text.
// Text that meets an inet is read as one.
func sharedMeaning(value, field core.Type) *core.Meaning {
	a, b := meaning.Of(value), meaning.Of(field)
	switch {
	case meaning.IsAddress(a) || meaning.IsAddress(b):
		return meaning.Inet
	case meaning.Is(a, core.MeaningCaseless) && meaning.Is(b, core.MeaningCaseless):
		return b
	}
	return nil
}

// family returns one kind for each group of kinds that can be compared: numeric for all numbers, and timestamptz for dates and
// timestamps.
func family(kind core.Kind) core.Kind {
	switch kind {
	case core.KindInt16, core.KindInt32, core.KindInt64, core.KindFloat32, core.KindFloat64:
		return core.KindNumeric
	case core.KindDate, core.KindTimestamp:
		return core.KindTimestampTZ
	default:
		return kind
	}
}

func newSide(from core.Type, common []core.Type) (side, error) {
	s := side{from: from}
	for _, to := range common {
		f := form{to: to}
		switch {
		case from.Kind != core.KindJSON:
		case to.Kind == core.KindJSON:
			f.to = from
		case family(to.Kind) == core.KindNumeric:
			f.takes = []string{"number"}
		case to.Kind == core.KindText:
			f.takes = []string{"string", "objectId", "uuid"}
		case to.Kind == core.KindBool:
			f.takes = []string{"boolean"}
		case family(to.Kind) == core.KindTimestampTZ && from.Extended: // plain JSON has only strings for them
			f.takes = []string{"date"}
		}
		var err error
		if f.fit, err = expr.Fit(from, f.to); err != nil {
			return s, err
		}
		f.toKeys, f.to = convert.Keys(f.to)
		s.forms = append(s.forms, f)
	}
	return s, nil
}

// ofField converts the joined entity's values, in which a DBRef stands for its id.
func (k Key) ofField(column arrow.Array) keyColumn {
	if from := k.field.from; from.Kind == core.KindJSON && !k.Whole {
		column, _ = value.Function{Result: from, Kernel: func(call *value.Call) (value.Value, error) {
			return value.Bytes(convert.Referenced(call.Args[0].Bytes, from.Extended)), nil
		}}.MapAll(column)
	}
	return k.field.convert(column)
}

// keyColumn is one side's values, in each of its forms.
type keyColumn struct {
	side
	original  arrow.Array
	json      *array.Binary // nil unless the values are JSON
	converted []arrow.Array
}

func (s side) convert(column arrow.Array) keyColumn {
	k := keyColumn{side: s, original: column}
	if s.from.Kind == core.KindJSON {
		k.json, _ = column.(*array.Binary)
	}
	for _, f := range s.forms {
		converted, _ := f.fit.Apply(column) // what doesn't fit a type equals none of its values
		converted, _ = f.toKeys.Apply(converted)
		k.converted = append(k.converted, converted)
	}
	return k
}

func (k *keyColumn) isNull(row int) bool {
	return k.original.IsNull(row) || k.json != nil && core.JSON(k.json.Value(row)).Kind() == core.JSONNull
}

func (k *keyColumn) isContainer(row int) bool {
	return k.json != nil && k.json.IsValid(row) && convert.IsContainer(k.json.Value(row), k.from.Extended)
}

func (k *keyColumn) append(dst []byte, row int) (_ []byte, ok bool) {
	if k.isNull(row) {
		return dst, false
	}
	for i := range k.forms {
		f := &k.forms[i]
		if k.converted[i].IsValid(row) && (f.takes == nil || slices.Contains(f.takes, convert.TypeOf(k.json.Value(row), k.from.Extended))) {
			return rowcode.AppendKey(append(dst, byte(i)), f.to, k.converted[i], row), true
		}
	}
	return dst, false
}

// appendKey appends a row's whole key, or nothing if it can match nothing.
func appendKey(dst []byte, columns []keyColumn, row int) []byte {
	key := dst
	for i := range columns {
		var ok bool
		if key, ok = columns[i].append(key, row); !ok {
			return dst
		}
	}
	return key
}

// EachValue takes a batch of the joined entity that has one column for each of the spec's keys. It visits each row that has a
// key, with the bytes that [Matches.EachKey] would give for a value that matches it.
func (spec *Spec) EachValue(fields core.Batch, visit func(row int, value string)) {
	keys := make([]keyColumn, len(spec.Keys))
	for i, key := range spec.Keys {
		keys[i] = key.ofField(fields.Columns[i])
	}
	for row := range fields.Rows {
		if value := appendKey(nil, keys, row); len(value) > 0 {
			visit(row, string(value))
		}
	}
}
