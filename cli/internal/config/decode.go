package config

import (
	"cmp"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// entries is a map that keeps the order in which it was written.
type entries[T any] []entry[T]

type entry[T any] struct {
	Key   word
	Value T
}

func (entries[T]) keyed() {}

func isEntries(t reflect.Type) bool { return t.Implements(reflect.TypeFor[interface{ keyed() }]()) }

// field is what the tags in spec.go say about one key, or about one form of a value.
type field struct {
	key, form, description string
	index                  []int
	typ                    reflect.Type
	required, filled       bool
	fallback               string
	enum                   []string
	least, most            int64
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for _, declared := range reflect.VisibleFields(t) {
		f := field{
			key: declared.Tag.Get("json"), form: declared.Tag.Get("form"), description: declared.Tag.Get("jsonschema_description"),
			index: declared.Index, typ: declared.Type, least: math.MinInt64, most: math.MaxInt64,
		}
		for part := range strings.SplitSeq(declared.Tag.Get("jsonschema"), ",") {
			switch name, value, _ := strings.Cut(part, "="); name {
			case "required":
				f.required = true
			case "filled":
				f.filled = true
			case "default":
				f.fallback = value
			case "enum":
				f.enum = append(f.enum, value)
			case "minimum":
				f.least, _ = strconv.ParseInt(value, 10, 64)
			case "maximum":
				f.most, _ = strconv.ParseInt(value, 10, 64)
			}
		}
		if f.key != "" || f.form != "" {
			fields = append(fields, f)
		}
	}
	return fields
}

func (l *loader) fieldsOf(t reflect.Type) []field {
	if _, ok := l.fields[t]; !ok {
		l.fields[t] = fieldsOf(t)
	}
	return l.fields[t]
}

func keysOf(fields []field) []string { return each(fields, func(f field) string { return f.key }) }

func keysFor[T any](l *loader) []string { return keysOf(l.fieldsOf(reflect.TypeFor[T]())) }

// decodeAs reads as much of n as it can, and reports the rest. A nil n gives the defaults.
func decodeAs[T any](l *loader, n *node) T {
	var spec T
	l.decodeFields(n, reflect.ValueOf(&spec).Elem())
	return spec
}

func (l *loader) decode(n *node, into reflect.Value, f field) {
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	target := into.Addr().Interface()
	if located, ok := target.(interface{ setOrigin(*node) }); ok {
		located.setOrigin(n)
	}
	_, isScalar := target.(scalar)
	_, isConnection := target.(*connectionEntry)
	switch {
	case isConnection:
		l.expect(n, mapNode)
	case isScalar || into.Kind() == reflect.Bool || into.Kind() == reflect.Int64:
		l.decodeScalar(n, into, f)
	case into.Kind() == reflect.Slice:
		l.decodeEach(n, into, f)
	case l.fieldsOf(into.Type())[0].form != "":
		l.decodeForm(n, into)
	default:
		l.decodeFields(n, into)
	}
}

var kindNames = map[nodeKind]string{scalarNode: "a single value", listNode: "a list", mapNode: "a map"}

// expect reports n unless it is of one of the kinds.
func (l *loader) expect(n *node, kinds ...nodeKind) bool {
	if slices.Contains(kinds, n.kind) || n.kind == brokenNode {
		return n.kind != brokenNode
	}
	wanted := make([]string, len(kinds))
	for i, kind := range kinds {
		wanted[i] = kindNames[kind]
	}
	d := n.errorf(diag.InvalidValue, "%s must be %s, and is %s", n.label(), strings.Join(wanted, " or "), n.described())
	switch {
	case slices.Contains(kinds, listNode):
		d = d.WithHelp("write the entries between [ and ], or start each with `- `")
	case kinds[0] == scalarNode && n.inBrackets():
		d = d.WithHelp("put a value that starts with a bracket in quotes")
	}
	if n.kind != scalarNode || n.section() != "runtime" {
		l.concealOutsideFlows(n)
	}
	l.add(d)
	return false
}

func (n *node) inBrackets() bool { return n.raw.Style&yaml.FlowStyle != 0 }

func (l *loader) decodeScalar(n *node, into reflect.Value, f field) {
	switch {
	case !l.expect(n, scalarNode):
	case n.null() && !takesNull(into.Type()):
		l.add(n.errorf(diag.MissingField, "%s has no value", n.label()))
	case len(f.enum) > 0 && !slices.Contains(f.enum, n.text()):
		l.add(l.suggest(n.errorf(diag.InvalidValue, "%s must be %s", n.label(), choices(f.enum, "or")), n.text(), f.enum))
	default:
		if err := readScalar(n.text(), into, f); err != nil {
			d := n.errorf(diag.InvalidValue, "%s %v", n.label(), err)
			if n.key != nil && into.Kind() == reflect.Bool {
				d.Help = valueHelp[n.key.text()]
			}
			l.add(d)
		}
	}
}

func takesNull(t reflect.Type) bool { return t == reflect.TypeFor[expression]() }

func readScalar(text string, into reflect.Value, f field) error {
	if target, ok := into.Addr().Interface().(scalar); ok {
		return target.read(text)
	}
	if into.Kind() == reflect.Bool {
		value, ok := parseBool(text)
		if !ok {
			return errors.New("must be true or false")
		}
		into.SetBool(value)
		return nil
	}
	value, err := parseWhole(text, f.least, f.most)
	if err == nil {
		into.SetInt(value)
	}
	return err
}

// decodeEach decodes a list, or a map into entries.
func (l *loader) decodeEach(n *node, into reflect.Value, f field) {
	kind := listNode
	if isEntries(into.Type()) {
		kind = mapNode
	}
	if !l.expect(n, kind) {
		return
	}
	if f.filled && len(n.children) == 0 {
		l.add(n.errorf(diag.MissingField, "%s must not be empty", n.label()))
	}
	into.Set(reflect.MakeSlice(into.Type(), 0, 0))
	for i, child := range n.children {
		if l.errors > maxErrors { // nothing more would be shown, but a line that is quoted may hold a secret here
			l.conceal(child)
			continue
		}
		into.Grow(1)
		into.SetLen(i + 1)
		element := into.Index(i)
		if kind == mapNode {
			if child.key.text() == "" {
				l.add(child.key.errorf(diag.InvalidValue, "a name in %s is empty", n.label()))
			}
			element.Field(0).Set(reflect.ValueOf(word{origin{child.key}, child.key.text()}))
			element = element.Field(1)
		}
		l.decode(child, element, field{})
	}
}

func (l *loader) decodeForm(n *node, into reflect.Value) {
	var kinds []nodeKind
	for _, f := range l.fieldsOf(into.Type()) {
		kind := map[string]nodeKind{"scalar": scalarNode, "list": listNode, "map": mapNode}[f.form]
		if kinds = append(kinds, kind); kind == n.kind {
			l.decode(n, into.FieldByIndex(f.index), f)
			return
		}
	}
	l.expect(n, kinds...)
}

// decodeFields decodes a struct. A value that is left out, or wrong, leaves its default.
func (l *loader) decodeFields(n *node, into reflect.Value) {
	fields := l.fieldsOf(into.Type())
	if n != nil && !l.expect(n, mapNode) {
		n = nil
	}
	misspelt := l.reportUnknown(n, fields)
	for _, f := range fields {
		value, child := into.FieldByIndex(f.index), n.get(f.key)
		if f.fallback != "" {
			_ = readScalar(f.fallback, value, f) // a test reads every default
		}
		switch {
		case child != nil && (!child.null() || takesNull(f.typ)):
			l.decode(child, value, f)
		case f.required && child != nil:
			l.add(child.errorf(diag.MissingField, "%s has no value", child.label()))
		case f.required && n != nil && !misspelt[f.key]:
			l.add(n.errorf(diag.MissingField, "missing field `%s`", f.key).WithHelp("%s", valueHelp[f.key]))
		case value.Kind() == reflect.Struct:
			l.decodeFields(nil, value)
		}
	}
}

// reportUnknown returns the keys that the unknown ones were probably meant to be.
func (l *loader) reportUnknown(n *node, fields []field) (misspelt map[string]bool) {
	if n == nil {
		return nil
	}
	misspelt = map[string]bool{}
	keys := keysOf(fields)
	for i := 0; i < len(n.children); i++ {
		child, key := n.children[i], n.children[i].key.text()
		if slices.Contains(keys, key) {
			if i+1 < len(n.children) && cutAtComma(child, n.children[i+1]) {
				l.add(child.errorf(diag.InvalidValue, "between braces, a comma ends %s", child.label()).WithHelp("put the whole expression in double quotes"))
				for child.kind = brokenNode; i+1 < len(n.children) && n.children[i+1].blank(); {
					i++
				}
			}
			continue
		}
		d := child.key.errorf(diag.UnknownField, "unknown field `%s`", key)
		if known, ok := mistaken(child, keys); ok {
			misspelt[known.beside] = misspelt[known.beside] || known.replaces
			l.add(d.WithHelp("%s", known.help))
			continue
		}
		meant := diag.Nearest(key, keys)
		misspelt[meant] = true
		if !harmlessTypo(key, meant) || child.kind != scalarNode {
			l.conceal(child)
		}
		l.add(withFields(d, key, keys))
	}
	return misspelt
}

// withFields suggests the nearest of keys, or else lists them.
func withFields(d diag.Diagnostic, key string, keys []string) diag.Diagnostic {
	if len(keys) > 0 {
		d.Help = cmp.Or(d.Suggesting(key, keys).Help, "this place takes "+choices(keys, "and"))
	}
	return d
}

// choices lists words as a sentence does.
func choices(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return "`" + strings.Join(words, "") + "`"
	}
	return "`" + strings.Join(words[:last], "`, `") + "` " + conjunction + " `" + words[last] + "`"
}
