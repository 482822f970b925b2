package registry

import (
	"encoding/json"
	"reflect"
)

// secretsIn returns the value of every [Secret] in v, at any depth, unexported fields included.
func secretsIn(v reflect.Value, seen map[uintptr]bool) []string {
	var found []string
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() && !seen[v.Pointer()] {
			seen[v.Pointer()] = true
			defer delete(seen, v.Pointer())
			return secretsIn(v.Elem(), seen)
		}
	case reflect.Interface:
		return secretsIn(v.Elem(), seen)
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[Secret]() && !v.Field(0).IsNil() {
			return []string{v.Field(0).Elem().String()}
		}
		for i := range v.NumField() {
			found = append(found, secretsIn(v.Field(i), seen)...)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			found = append(found, secretsIn(element, seen)...)
		}
	default:
	}
	return found
}

// holdsSecret reports whether a value of type t can have a [Secret] in it.
func holdsSecret(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t == reflect.TypeFor[Secret]() {
		return true
	}
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsSecret(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if holdsSecret(field.Type, seen) {
				return true
			}
		}
	default:
	}
	return false
}

// scalarsIn returns the text of each string and number in a JSON value.
func scalarsIn(value any) []string {
	var found []string
	switch value := value.(type) {
	case string:
		return []string{value}
	case json.Number:
		return []string{value.String()}
	case []any:
		for _, item := range value {
			found = append(found, scalarsIn(item)...)
		}
	case map[string]any:
		for _, item := range value {
			found = append(found, scalarsIn(item)...)
		}
	}
	return found
}
