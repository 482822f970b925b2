package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// Reference returns the config reference in Markdown: a table for each kind of entry, and one for
// each connector of the registry.
func Reference(r *registry.Registry) string {
	var out strings.Builder
	out.WriteString("# Config reference\n\nEvery key of the config, as `ferry schema --reference` prints them.\n" +
		"[Config](config.md) explains how the keys work together.\n")
	w := schemaWriter{registry: r, defs: schema{}}
	section := func(title string, t reflect.Type) {
		object := w.object(t)
		object["$defs"] = w.defs
		fmt.Fprintf(&out, "\n## %s\n\n%s", title, tableHead)
		for _, f := range fieldsOf(t) {
			writeRow(&out, shapeOf(object), "", f.key)
		}
	}
	section("`ferry.yaml`", reflect.TypeFor[projectFile]())
	section("An entry of `carry`", reflect.TypeFor[carrySpec]())
	section("An entry of `connections`", reflect.TypeFor[connectionSpec]())
	for _, connector := range r.All() {
		writeConnector(&out, connector)
	}
	section("`runtime`", reflect.TypeFor[runtimeSpec]())
	section("`runtime.state`", reflect.TypeFor[stateSpec]())
	section("An entry of `runtime.connections`", reflect.TypeFor[limitsSpec]())
	section("An entry of `flows`", reflect.TypeFor[flowSpec]())
	section("A flow's `runtime`", reflect.TypeFor[flowRuntimeSpec]())
	section("An entry of `from`", reflect.TypeFor[sourceSpec]())
	section("`join`", reflect.TypeFor[joinSpec]())
	section("An entry of `to`", reflect.TypeFor[targetSpec]())
	section("`dedupe`, written as a map", reflect.TypeFor[dedupeSpec]())
	section("An entry of `columns`, written as a map", reflect.TypeFor[columnSpec]())
	return out.String()
}

func writeConnector(out *strings.Builder, connector registry.DynConnector) {
	manifest, options := connector.Manifest(), shapeOf(schemaOf(connector))
	about := fmt.Sprintf("Roles: %s.", manifest.Roles)
	if registry.HoldsState(connector) {
		about += " It can hold ferry's state."
	}
	if manifest.Summary != "" {
		about = strings.TrimSuffix(manifest.Summary, ".") + ". " + about
	}
	fmt.Fprintf(out, "\n### `type: %s`\n\n%s\n", manifest.Type, about)
	if len(options.keys()) > 0 {
		out.WriteString("\n" + tableHead)
		writeOptions(out, options, "", nil)
	}
}

func requiredFirst(s shape) []string {
	optional := slices.DeleteFunc(s.keys(), s.requires)
	return append(slices.DeleteFunc(s.keys(), func(key string) bool { return !s.requires(key) }), optional...)
}

func (s shape) requires(key string) bool {
	return slices.Contains(listOf(s.first("required")), any(key))
}

const tableHead = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n"

func writeRow(out *strings.Builder, object shape, prefix, key string) {
	value, fallback := object.property(key), ""
	if object.requires(key) {
		fallback = "required"
	} else if value.first("default") != nil {
		fallback = literal(value.first("default"))
	}
	description, _ := value.first("description").(string)
	description = strings.NewReplacer("|", `\|`, "\n", " ", "*", `\*`, "$", `\$`, "<", "&lt;").Replace(description)
	fmt.Fprintf(out, "| `%s` | %s | %s | %s |\n", prefix+key, typeName(value), fallback, description)
}

// writeOptions gives a row to each key at any depth. refs are the definitions on the way to s,
// which are not entered again.
func writeOptions(out *strings.Builder, s shape, path string, refs []any) {
	for _, part := range s.parts {
		if ref := part["$ref"]; ref != nil && slices.Contains(refs, ref) {
			return
		}
	}
	if len(s.parts) == 0 {
		return
	}
	refs = slices.Concat(refs, each(s.parts, func(part schema) any { return part["$ref"] }))
	prefix := strings.TrimPrefix(path+".", ".")
	for _, key := range requiredFirst(s) {
		writeRow(out, s, prefix, key)
		writeOptions(out, s.property(key), prefix+key, refs)
	}
	writeOptions(out, s.under("items"), path+"[]", refs)
	writeOptions(out, s.under("additionalProperties"), prefix+"*", refs)
}

func literal(value any) string {
	text, ok := value.(string)
	if !ok || text == "" || text == star {
		encoded, _ := json.Marshal(value) // it came from JSON
		text = string(encoded)
	}
	return "`" + strings.ReplaceAll(text, "|", `\|`) + "`"
}

func typeName(s shape) string {
	if s.secret() {
		return "secret"
	}
	if s.allows("null") && s.allows("number") && s.allows("boolean") {
		return "expression"
	}
	words := map[any]string{"string": "text", "integer": "whole number", "number": "number", "boolean": "boolean", "array": "list", "object": "map"}
	var names []string
	for _, part := range s.parts {
		if fixed := choicesOf(part); len(fixed) > 0 {
			names = append(names, each(fixed, literal)...)
			continue
		}
		for _, t := range listOf(part["type"]) {
			if name := words[t]; name != "" && !slices.Contains(names, name) {
				names = append(names, name+bounds(part, t))
			}
		}
	}
	if len(names) == 0 {
		return "any"
	}
	return strings.Join(names, " or ")
}

func bounds(part schema, t any) string {
	least, most := part["minimum"], part["maximum"]
	switch {
	case t != "integer" && t != "number", least == nil && most == nil:
		return ""
	case most == nil:
		return fmt.Sprintf(" from %v", least)
	case least == nil:
		return fmt.Sprintf(" up to %v", most)
	case least == most:
		return fmt.Sprintf(": %v", least)
	}
	return fmt.Sprintf(" from %v to %v", least, most)
}
