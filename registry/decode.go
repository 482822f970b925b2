package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/invopop/jsonschema"
)

// decoder fills in as much of the options as it can and notes every problem.
// Its own messages never quote a value, since a misplaced one may be a secret.
type decoder struct {
	*shape
	problems OptionErrors
	secrets  []string
}

func (s *shape) decode(raw json.RawMessage, into reflect.Value) (secrets []string, problems OptionErrors) {
	var value any
	if len(raw) > 0 {
		var err error
		if value, err = parseJSON(raw); err != nil {
			return nil, OptionErrors{{Message: "the options are not valid JSON"}}
		}
	}
	if value == nil {
		value = map[string]any{}
	}
	d := decoder{shape: s}
	d.value(value, into, nil, nil)
	return append(d.secrets, secretsIn(into, map[uintptr]bool{})...), d.problems
}

func parseJSON(raw []byte) (any, error) {
	reader := json.NewDecoder(bytes.NewReader(raw))
	reader.UseNumber()
	var value any
	err := reader.Decode(&value)
	return value, err
}

func (d *decoder) fail(path []string, format string, args ...any) {
	d.problems = append(d.problems, OptionError{Path: path, Message: fmt.Sprintf(format, args...)})
}

// refuse reports a value that did not decode, and keeps its text if it was meant for a secret.
func (d *decoder) refuse(value any, t reflect.Type, path []string, message string) {
	if holdsSecret(t, map[reflect.Type]bool{}) {
		d.secrets = append(d.secrets, scalarsIn(value)...)
	}
	d.fail(path, "%s", message)
}

func (d *decoder) mistyped(value any, t reflect.Type, path []string, want string) {
	d.refuse(value, t, path, fmt.Sprintf("expected %s, found %s", want, nameOfValue(value)))
}

func below(path []string, key string) []string { return append(slices.Clip(path), key) }

// value decodes into a settable value. schema is the field's, if the value has one of its own.
func (d *decoder) value(value any, into reflect.Value, schema *jsonschema.Schema, path []string) {
	t := into.Type()
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		if value != nil {
			into.Set(reflect.New(t.Elem()))
			d.value(value, into.Elem(), schema, path)
		}
	case kind == reflect.Interface:
		if value != nil && t.NumMethod() == 0 {
			into.Set(reflect.ValueOf(value))
		}
	case decodesItself(t):
		d.scalar(value, into, schema, path)
	case kind == reflect.Struct || kind == reflect.Map:
		d.object(value, into, path)
	case kind == reflect.Array || kind == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		d.list(value, into, schema, path)
	default:
		d.scalar(value, into, schema, path)
	}
}

func (d *decoder) object(value any, into reflect.Value, path []string) {
	t := into.Type()
	object, ok := value.(map[string]any)
	if !ok {
		d.mistyped(value, t, path, "a map")
		return
	}
	if t.Kind() == reflect.Struct {
		d.fields(object, into, path)
		return
	}
	into.Set(reflect.MakeMap(t))
	for _, key := range slices.Sorted(maps.Keys(object)) {
		mapKey, element := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		if mapKey.Kind() == reflect.String {
			mapKey.SetString(key)
		} else {
			d.scalar(scalarOf(key), mapKey, nil, below(path, key))
		}
		d.value(object[key], element, nil, below(path, key))
		into.SetMapIndex(mapKey, element)
	}
}

// fields decodes a struct. A nil object stands for one that was left out: it gets only its defaults.
func (d *decoder) fields(object map[string]any, into reflect.Value, path []string) {
	options := d.structs[into.Type()]
	keys := make([]string, len(options))
	for i, option := range options {
		keys[i] = option.key
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(keys, key) {
			d.problems = append(d.problems, OptionError{
				Path: below(path, key), Message: fmt.Sprintf("unknown field `%s`", key), Unknown: true, Candidates: keys,
			})
		}
	}
	for _, option := range options {
		field, value, at := fieldAt(into, option.index), object[option.key], below(path, option.key)
		switch {
		case value != nil:
			d.value(value, field, option.schema, at)
		case option.required && object != nil:
			d.fail(at, "missing field `%s`", option.key)
		case option.schema.Default != nil:
			raw, _ := json.Marshal(option.schema.Default) // the whole schema was marshalled before
			value, _ = parseJSON(raw)
			d.value(value, field, option.schema, at)
		case field.Kind() == reflect.Struct:
			d.fields(nil, field, at)
		}
	}
}

// fieldAt is FieldByIndex, but makes the embedded pointers on its way.
func fieldAt(v reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		v = v.Field(i)
	}
	return v
}

func (d *decoder) list(value any, into reflect.Value, schema *jsonschema.Schema, path []string) {
	items, ok := value.([]any)
	switch {
	case !ok:
		d.mistyped(value, into.Type(), path, "a list")
		return
	case into.Kind() == reflect.Slice:
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	case len(items) != into.Len():
		d.refuse(value, into.Type(), path, fmt.Sprintf("expected a list of %d, found one of %d", into.Len(), len(items)))
		return
	}
	if schema != nil {
		schema = schema.Items
	}
	for i, item := range items {
		d.value(item, into.Index(i), schema, below(path, strconv.Itoa(i)))
	}
}

func (d *decoder) scalar(value any, into reflect.Value, schema *jsonschema.Schema, path []string) {
	t := into.Type()
	if t == reflect.TypeFor[time.Duration]() {
		text, _ := value.(string)
		duration, err := time.ParseDuration(text)
		if err != nil {
			d.fail(path, "expected a duration, such as 30s or 5m")
		}
		into.SetInt(int64(duration))
		return
	}
	raw, _ := json.Marshal(value) // it came from JSON
	err := json.Unmarshal(raw, into.Addr().Interface())
	_, wrongType := errors.AsType[*json.UnmarshalTypeError](err)
	_, isNumber := value.(json.Number)
	switch {
	case wrongType && isNumber && !decodesItself(t) && (into.CanInt() || into.CanUint()):
		d.fail(path, "expected a whole number that fits %s", t.Kind())
	case wrongType || value == nil:
		d.mistyped(value, t, path, nameOfType(t))
	case err != nil && holdsSecret(t, map[reflect.Type]bool{}):
		d.refuse(value, t, path, "the value is not valid")
	case err != nil:
		d.fail(path, "%v", err)
	case schema != nil:
		d.constrain(fmt.Sprint(value), schema, path)
	}
}

func (d *decoder) constrain(text string, schema *jsonschema.Schema, path []string) {
	choices := make([]string, len(schema.Enum))
	for i, choice := range schema.Enum {
		choices[i] = fmt.Sprint(choice)
	}
	switch {
	case len(choices) > 0 && !slices.Contains(choices, text):
		d.problems = append(d.problems, OptionError{
			Path: path, Message: "expected one of `" + strings.Join(choices, "`, `") + "`", Candidates: choices,
		})
	case text == "" && schema.MinLength != nil && *schema.MinLength > 0:
		d.fail(path, "expected text that is not empty")
	case compareNumbers(text, schema.Minimum) < 0:
		d.fail(path, "expected at least %s", schema.Minimum)
	case compareNumbers(text, schema.Maximum) > 0:
		d.fail(path, "expected at most %s", schema.Maximum)
	}
}

// compareNumbers returns 0 unless both are numbers.
func compareNumbers(text string, bound json.Number) int {
	b, ok := new(big.Float).SetString(bound.String())
	if !ok {
		return 0
	}
	a, ok := new(big.Float).SetString(text)
	if !ok {
		return 0
	}
	return a.Cmp(b)
}

func nameOfType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return "another kind of value"
	case decodesItself(t):
		return "text"
	case zero.CanInt() || zero.CanUint():
		return "a whole number"
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Bool:
		return "true or false"
	}
	return "text"
}

func nameOfValue(value any) string {
	switch value.(type) {
	case string:
		return "text"
	case json.Number:
		return "a number"
	case bool:
		return "a boolean"
	case []any:
		return "a list"
	case map[string]any:
		return "a map"
	}
	return "null"
}
