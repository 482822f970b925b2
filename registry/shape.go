package registry

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/invopop/jsonschema"
)

// shape is what an options type says of itself: its schema, and the keys of each struct in it.
// The decoder takes defaults and enums from the same schemas that editors get, so they agree.
type shape struct {
	document json.RawMessage
	structs  map[reflect.Type][]option

	open      map[reflect.Type]bool   // types being described, to notice recursion
	recursive map[reflect.Type]string // their names under $defs
	defs      jsonschema.Definitions
}

// option is one key of a struct.
type option struct {
	key      string
	index    []int
	required bool
	schema   *jsonschema.Schema
}

type selfDescribing interface{ JSONSchema() *jsonschema.Schema }

func shapeOf(t reflect.Type) (*shape, error) {
	s := &shape{
		structs: map[reflect.Type][]option{}, open: map[reflect.Type]bool{},
		recursive: map[reflect.Type]string{}, defs: jsonschema.Definitions{},
	}
	root := *s.describe(t)
	if name, ok := s.recursive[t]; ok {
		root = *s.defs[name]
	}
	if root.Type != "object" {
		return nil, fmt.Errorf("%s is no struct or map", t)
	}
	root.Definitions = s.defs
	var err error
	if s.document, err = json.Marshal(&root); err != nil {
		return nil, err
	}
	for structType := range s.structs {
		d := decoder{shape: s}
		if d.fields(nil, reflect.New(structType).Elem(), nil); len(d.problems) > 0 {
			return nil, fmt.Errorf("a default in %s is wrong: %w", structType, d.problems)
		}
	}
	return s, nil
}

// describe writes every type in place, so that a field's tags apply to it, unless it holds itself.
func (s *shape) describe(t reflect.Type) *jsonschema.Schema {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if leaf := describeLeaf(t); leaf != nil {
		return leaf
	}
	if s.open[t] && t.Name() != "" {
		if s.recursive[t] == "" {
			name, _, _ := strings.Cut(t.Name(), "[")
			s.recursive[t] = fmt.Sprintf("%s%d", name, len(s.recursive)+1)
		}
		return &jsonschema.Schema{Ref: "#/$defs/" + s.recursive[t]}
	}
	s.open[t] = true
	defer delete(s.open, t)
	schema := s.reflect(t)
	if name := s.recursive[t]; name != "" {
		s.defs[name] = schema
		return &jsonschema.Schema{Ref: "#/$defs/" + name}
	}
	return schema
}

// reflect has the library describe one level of t, and comes back to describe for the rest.
func (s *shape) reflect(t reflect.Type) *jsonschema.Schema {
	entered := false
	reflector := jsonschema.Reflector{Anonymous: true, DoNotReference: true, RequiredFromJSONSchemaTags: true}
	reflector.Mapper = func(inner reflect.Type) *jsonschema.Schema {
		if !entered {
			entered = true
			return nil
		}
		return s.describe(inner)
	}
	schema := reflector.ReflectFromType(t)
	schema.Version, schema.Definitions = "", nil
	if t.Kind() == reflect.Struct && schema.Properties != nil {
		s.structs[t] = optionsOf(t, schema, nil)
	}
	return schema
}

// describeLeaf returns the schema of a type that decodes itself, or nil.
func describeLeaf(t reflect.Type) *jsonschema.Schema {
	if t == reflect.TypeFor[time.Duration]() {
		return &jsonschema.Schema{Type: "string"}
	}
	if !decodesItself(t) {
		return nil
	}
	switch value := reflect.New(t).Interface().(type) {
	case selfDescribing:
		schema := *value.JSONSchema() // a copy, since the field's tags are written into it
		return &schema
	case encoding.TextUnmarshaler:
		return &jsonschema.Schema{Type: "string"}
	}
	return &jsonschema.Schema{}
}

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func optionsOf(t reflect.Type, object *jsonschema.Schema, prefix []int) []option {
	var options []option
	for field := range t.Fields() {
		index := append(slices.Clone(prefix), field.Index...)
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if field.Anonymous && key == "" && inner.Kind() == reflect.Struct {
			options = append(options, optionsOf(inner, object, index)...)
			continue
		}
		if key == "" {
			key = field.Name
		}
		if schema, ok := object.Properties.Get(key); ok && field.IsExported() {
			addUntypedDefault(schema, field.Tag.Get("jsonschema"))
			options = append(options, option{key, index, slices.Contains(object.Required, key), schema})
		}
	}
	return options
}

// addUntypedDefault keeps the defaults that the library drops or leaves as text: those of a
// schema with several types, such as a word or a number, and those of a list.
func addUntypedDefault(schema *jsonschema.Schema, tag string) {
	if list, ok := schema.Default.([]any); ok && schema.Items != nil && schema.Items.Type != "string" {
		for i, item := range list {
			list[i] = scalarOf(fmt.Sprint(item))
		}
	}
	for part := range strings.SplitSeq(tag, ",") {
		if text, ok := strings.CutPrefix(part, "default="); ok && (schema.Default == nil || schema.Type == "") {
			schema.Default = scalarOf(text)
		}
	}
}

func scalarOf(text string) any {
	if value, err := parseJSON([]byte(text)); err == nil && json.Valid([]byte(text)) {
		return value
	}
	return text
}
