package config

import (
	"encoding/json"
	"maps"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// Schemas returns this build's JSON Schemas for editors, by file name: one for each kind of file.
func Schemas(r *registry.Registry) map[string][]byte {
	files := map[string][]byte{}
	for name, document := range schemasOf(r) {
		encoded, _ := json.MarshalIndent(document, "", "  ") // it holds only what JSON can
		files[name+".schema.json"] = append(encoded, '\n')
	}
	return files
}

func schemasOf(r *registry.Registry) map[string]schema {
	documents := map[string]schema{}
	for name, t := range map[string]reflect.Type{
		"ferry": reflect.TypeFor[projectFile](), "connections": reflect.TypeFor[connectionsFile](),
		"runtime": reflect.TypeFor[runtimeFile](), "flows": reflect.TypeFor[flowsFile](),
	} {
		w := schemaWriter{registry: r, defs: schema{}}
		document := w.object(t)
		document["$schema"], document["title"] = "https://json-schema.org/draft/2020-12/schema", "ferry: "+name+".yaml"
		if len(w.defs) > 0 {
			document["$defs"] = w.defs
		}
		documents[name] = document
	}
	return documents
}

type schemaWriter struct {
	registry *registry.Registry
	defs     schema
}

func (w schemaWriter) object(t reflect.Type) schema {
	properties := schema{}
	object := schema{"type": "object", "properties": properties, "additionalProperties": false}
	for _, f := range fieldsOf(t) {
		properties[f.key] = w.field(f)
		if f.required {
			object["required"] = append(listOf(object["required"]), f.key)
		}
	}
	if t == reflect.TypeFor[stateSpec]() {
		objectOf(properties["backend"])["enum"] = anys(stateBackends(w.registry))
	}
	return object
}

func anys(words []string) []any { return each(words, func(word string) any { return word }) }

func (w schemaWriter) field(f field) schema {
	s := w.value(f.typ)
	set := func(keyword string, value any, wanted bool) {
		if wanted {
			s[keyword] = value
		}
	}
	set("description", f.description, f.description != "")
	set("enum", anys(f.enum), len(f.enum) > 0)
	set("minimum", f.least, f.least != math.MinInt64)
	set("maximum", f.most, f.most != math.MaxInt64)
	set("minItems", 1, f.filled && !isEntries(f.typ))
	set("minProperties", 1, f.filled && isEntries(f.typ))
	set("default", f.fallback, f.fallback != "")
	set("default", json.Number(f.fallback), exactNumber.MatchString(f.fallback))
	return s
}

func (w schemaWriter) value(t reflect.Type) schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if leaf, ok := reflect.New(t).Interface().(scalar); ok {
		return leaf.schema()
	}
	switch {
	case t == reflect.TypeFor[connectionEntry]():
		return w.connection()
	case t.Kind() == reflect.Bool:
		return schema{"type": "boolean"}
	case t.Kind() == reflect.Int64:
		return schema{"type": "integer"}
	case isEntries(t):
		return schema{"type": "object", "additionalProperties": w.value(t.Elem().Field(1).Type)}
	case t.Kind() == reflect.Slice:
		return schema{"type": "array", "items": w.value(t.Elem())}
	case fieldsOf(t)[0].form != "":
		return schema{"anyOf": each(fieldsOf(t), func(f field) any { return w.field(f) })}
	}
	name := strings.TrimSuffix(t.Name(), "Spec")
	if w.defs[name] == nil {
		w.defs[name] = schema{} // a column holds columns
		w.defs[name] = w.object(t)
	}
	return schema{"$ref": "#/$defs/" + name}
}

// connection is a choice of one whole, closed branch for each connector.
func (w schemaWriter) connection() schema {
	var branches []any
	for _, connector := range w.registry.All() {
		branches = append(branches, w.branch(connector))
	}
	if len(branches) == 0 {
		return schema{"not": schema{}}
	}
	return schema{"oneOf": branches}
}

func (w schemaWriter) branch(connector registry.DynConnector) schema {
	manifest := connector.Manifest()
	rewriter := optionRewriter{base: "#/$defs/" + url.PathEscape(strings.NewReplacer("~", "~0", "/", "~1").Replace(manifest.Type))}
	options := objectOf(rewriter.rewrite(schemaOf(connector)))
	if rewriter.refers {
		w.defs[manifest.Type] = options // each connector's definitions stay apart, so their names can't clash
	}
	branch, own := maps.Clone(options), w.object(reflect.TypeFor[connectionSpec]())
	delete(branch, "$defs")
	delete(branch, "definitions")
	if _, stated := branch["additionalProperties"]; !stated && options["properties"] != nil {
		branch["additionalProperties"] = false
	}
	properties := objectOf(own["properties"])
	properties["type"] = schema{"const": manifest.Type, "description": strings.TrimSpace("The " + manifest.Type + " connector. " + manifest.Summary)}
	maps.Copy(properties, objectOf(options["properties"]))
	branch["title"], branch["properties"] = manifest.Type, properties
	branch["required"] = slices.Concat(listOf(own["required"]), listOf(options["required"]))
	return branch
}

// optionRewriter moves a connector's schema under base, and lets each scalar be a ${NAME}.
type optionRewriter struct {
	base   string
	refers bool
}

func (o *optionRewriter) rewrite(value any) any {
	if list, ok := value.([]any); ok {
		return each(list, o.rewrite)
	}
	s, ok := value.(schema)
	if !ok {
		return value
	}
	delete(s, "$id")
	delete(s, "$schema")
	if ref, _ := s["$ref"].(string); ref == "#" || strings.HasPrefix(ref, "#/") {
		s["$ref"], o.refers = o.base+ref[1:], true
	}
	for keyword, inner := range s {
		switch keyword {
		case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
			for key, named := range objectOf(inner) {
				objectOf(inner)[key] = o.rewrite(named)
			}
		case "items", "prefixItems", "contains", "additionalProperties", "oneOf", "anyOf", "allOf", "not", "if", "then", "else":
			s[keyword] = o.rewrite(inner)
		}
	}
	return admitVariable(s)
}

func admitVariable(s schema) schema {
	if branches, ok := s["oneOf"]; ok && s["anyOf"] == nil && s["properties"] == nil {
		s["anyOf"] = branches // a variable would match several branches
		delete(s, "oneOf")
	}
	constrained := slices.ContainsFunc([]string{"enum", "const", "pattern", "format", "maxLength", "minLength"}, func(keyword string) bool { return s[keyword] != nil })
	if !constrained && !slices.ContainsFunc(listOf(s["type"]), func(t any) bool { return t == "integer" || t == "number" || t == "boolean" }) {
		return s
	}
	outer := schema{"anyOf": []any{s, schema{"type": "string", "pattern": variablePattern}}}
	for _, keyword := range []string{"description", "default", "writeOnly", "x-ferry-secret"} {
		if value, ok := s[keyword]; ok {
			outer[keyword] = value
			delete(s, keyword)
		}
	}
	return outer
}
