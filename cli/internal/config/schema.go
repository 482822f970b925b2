package config

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// schema is a JSON Schema as plain data, since a hand-written connector's may use any keyword.
type schema = map[string]any

func schemaOf(c registry.DynConnector) schema {
	decoder := json.NewDecoder(bytes.NewReader(c.Schema()))
	decoder.UseNumber()
	var s schema
	_ = decoder.Decode(&s) // registration has checked that it is an object
	return s
}

// shape is all that a schema allows at one place: the schema itself, and those that it refers to
// or combines. It is empty where the schema says nothing.
type shape struct {
	root  schema
	parts []schema
}

func shapeOf(root schema) shape { return shape{root: root}.with(root, 0) }

func (s shape) with(value any, depth int) shape {
	part, ok := value.(schema)
	if !ok || depth > 8 { // a schema may refer to itself
		return s
	}
	s.parts = append(s.parts, part)
	if ref, ok := part["$ref"].(string); ok {
		s = s.with(pointee(s.root, ref), depth+1)
	}
	for _, keyword := range combinators {
		for _, branch := range listOf(part[keyword]) {
			s = s.with(branch, depth+1)
		}
	}
	return s
}

var combinators = []string{"oneOf", "anyOf", "allOf"}

func pointee(root schema, ref string) any {
	ref, _ = url.PathUnescape(ref)
	var value any = root
	for _, key := range strings.Split(ref, "/")[1:] {
		value = objectOf(value)[strings.NewReplacer("~1", "/", "~0", "~").Replace(key)]
	}
	return value
}

func objectOf(value any) schema {
	object, _ := value.(schema)
	return object
}

func listOf(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

// keys returns the properties that the schema names, sorted.
func (s shape) keys() []string {
	var keys []string
	for _, part := range s.parts {
		keys = slices.AppendSeq(keys, maps.Keys(objectOf(part["properties"])))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (s shape) property(key string) shape {
	inner := shape{root: s.root}
	for _, part := range s.parts {
		before := len(inner.parts)
		inner = inner.with(objectOf(part["properties"])[key], 0)
		for pattern, value := range objectOf(part["patternProperties"]) {
			if matched, _ := regexp.MatchString(pattern, key); matched {
				inner = inner.with(value, 0)
			}
		}
		if len(inner.parts) == before {
			inner = inner.with(part["additionalProperties"], 0)
		}
	}
	return inner
}

// under returns the shape of what a keyword such as items describes.
func (s shape) under(keyword string) shape {
	inner := shape{root: s.root}
	for _, part := range s.parts {
		inner = inner.with(part[keyword], 0)
	}
	return inner
}

// of returns the shape of a child of the value that s describes.
func (s shape) of(child *node) shape {
	if child.key == nil {
		return s.under("items")
	}
	return s.property(child.key.text())
}

// first returns a keyword's value in the outermost schema that has it.
func (s shape) first(keyword string) any {
	for _, part := range s.parts {
		if value, ok := part[keyword]; ok {
			return value
		}
	}
	return nil
}

func (s shape) secret() bool { return s.first("x-ferry-secret") == true }

// allows reports whether the schema names a JSON type, outright or by a choice of that type.
func (s shape) allows(jsonType string) bool {
	return slices.ContainsFunc(s.parts, func(part schema) bool {
		return slices.Contains(listOf(part["type"]), any(jsonType)) ||
			part["type"] == nil && slices.ContainsFunc(choicesOf(part), func(choice any) bool { return jsonTypeOf(choice) == jsonType })
	})
}

// allowsAnyText is false for a schema whose only strings are fixed words.
func (s shape) allowsAnyText() bool {
	return slices.ContainsFunc(s.parts, func(part schema) bool {
		return slices.Contains(listOf(part["type"]), any("string")) && len(choicesOf(part)) == 0
	})
}

func choicesOf(part schema) []any { return slices.Concat(listOf(part["enum"]), listOf(part["const"])) }

func jsonTypeOf(value any) string {
	switch value.(type) {
	case string:
		return "string"
	case bool:
		return "boolean"
	case json.Number:
		return "number"
	}
	return ""
}
