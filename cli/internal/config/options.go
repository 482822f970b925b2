package config

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cockroachdb/apd/v3"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// optionReader turns one connection's options into JSON values, as the connector's schema wants them.
type optionReader struct {
	*loader
	root shape
	// unresolved holds the paths of the values that were reported and left null.
	unresolved [][]string
}

// read returns the value for the connector, and the value for the hash: as written, with the
// defaults filled in and no secrets.
func (r *optionReader) read(n *node, s shape, path []string) (value, written any) {
	if len(s.parts) == 0 && n.kind != scalarNode {
		r.conceal(n)
	}
	switch {
	case s.secret() && n.kind != scalarNode:
		r.conceal(n)
		value, _ = r.read(n, shape{}, path)
		return value, nil
	case n.kind == mapNode:
		return r.readMap(n, s, path)
	case n.kind == listNode:
		values, writtens := make([]any, len(n.children)), make([]any, len(n.children))
		for i, child := range n.children {
			values[i], writtens[i] = r.read(child, s.of(child), append(slices.Clip(path), strconv.Itoa(i)))
		}
		return values, writtens
	}
	r.guard(n, s)
	if n.null() {
		return nil, nil
	}
	text, ok := r.substitute(n)
	if !ok {
		r.unresolved = append(r.unresolved, path)
		return nil, nil
	}
	if s.secret() {
		r.learnSecret(n, text)
		return text, nil
	}
	if strings.Contains(text, "://") { // a URL in an option that is no secret, perhaps by mistake
		r.Redactor.AddPasswordsIn(text)
	}
	return typed(text, n, s), typed(n.text(), n, s)
}

func (r *optionReader) readMap(n *node, s shape, path []string) (value, written any) {
	values, writtens := map[string]any{}, map[string]any{}
	for _, child := range n.children {
		if key := child.key.text(); splitAtComma(child, s) {
			r.refuseKey(child, diag.UnknownOption, "a comma is followed by no known field; between brackets, put a value with a comma in quotes")
		} else {
			values[key], writtens[key] = r.read(child, s.of(child), append(slices.Clip(path), key))
		}
	}
	return values, withDefaults(writtens, s, 0)
}

// withDefaults fills an object in, so that writing a default out does not change the hash.
func withDefaults(object map[string]any, s shape, depth int) map[string]any {
	for _, key := range s.keys() {
		inner := s.property(key)
		if object[key] != nil || inner.secret() {
			continue
		}
		object[key] = inner.first("default")
		if object[key] == nil && inner.first("$ref") == nil && depth < maxDepth {
			object[key] = withDefaults(map[string]any{}, inner, depth+1)
		}
	}
	for key, value := range object {
		if inner, isObject := value.(map[string]any); value == nil || isObject && len(inner) == 0 {
			delete(object, key)
		}
	}
	return object
}

const variablePattern = `\$\{([A-Za-z_][A-Za-z0-9_]*)\}`

var variable = regexp.MustCompile(variablePattern)

// substitute replaces each ${NAME} in a scalar. What a variable holds is never looked into.
func (l *loader) substitute(n *node) (text string, ok bool) {
	if n.kind == brokenNode {
		return "", false
	}
	if strings.Contains(variable.ReplaceAllString(n.text(), " "), "${") {
		l.add(n.errorf(diag.BadVariable, "%s has a `${` that does not begin a `${NAME}`", n.label()).
			WithHelp("a name is letters, digits and underscores; give a value that holds `${` through a variable"))
		return "", false
	}
	ok = true
	text = variable.ReplaceAllStringFunc(n.text(), func(reference string) string {
		name := reference[2 : len(reference)-1]
		value, set := l.LookupEnv(name)
		if !set {
			l.add(n.errorf(diag.BadVariable, "the environment variable `%s` is not set", name).WithHelp("export %s=...", name))
		} else if !utf8.ValidString(value) {
			l.add(n.errorf(diag.BadVariable, "the environment variable `%s` is not UTF-8", name))
		}
		ok = ok && set && utf8.ValidString(value)
		return value
	})
	return text, ok
}

// typed converts an option's text to the JSON type that its schema wants. Text that doesn't convert stays text, for
// the connector to refuse. If the schema also allows text, or says nothing, only an unquoted number or boolean is
// converted.
func typed(text string, n *node, s shape) any {
	numeric := s.allows("integer") || s.allows("number")
	logical := s.allows("boolean")
	open := !numeric && !logical && !s.allows("string")
	if open || s.allowsAnyText() {
		if text == n.text() && !n.plain() || text != n.text() && open {
			return text
		}
		numeric, logical = (numeric || open) && exactNumber.MatchString(text), logical || open
	}
	if value, ok := parseBool(text); ok && logical {
		return value
	}
	if number, ok := jsonNumber(text); ok && numeric {
		return number
	}
	return text
}

func jsonNumber(text string) (json.Number, bool) {
	if exactNumber.MatchString(text) {
		return json.Number(text), true
	}
	if wholeNumber.MatchString(text) {
		text = strings.ReplaceAll(text, "_", "")
	}
	if len(text) > maxNameBytes {
		return "", false
	}
	number, _, err := apd.NewFromString(text)
	if err != nil || !exactNumber.MatchString(number.String()) {
		return "", false
	}
	return json.Number(number.String()), true
}
