package config

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

var identifier = regexp.MustCompile(`^[\pL_][\pL\pM\pN_]*$`)

// addParams applies the overrides. whole is false if ferry.yaml may declare more than was read.
func (l *loader) addParams(specs entries[paramValue], whole bool) {
	declared := map[string]bool{}
	for _, spec := range specs {
		name, param := spec.Key, spec.Value
		declared[name.text] = true
		if !identifier.MatchString(name.text) {
			l.add(name.node.errorf(diag.InvalidValue, "a param's name is letters, digits and underscores, and starts with no digit"))
			continue
		}
		if param.node.kind != scalarNode || param.node.null() {
			continue
		}
		if override, given := l.Params[name.text]; given {
			if value, ok := paramAs(param.kind, override); ok {
				param.text = value
			} else {
				l.add(param.node.errorf(diag.BadParam, "--param %s must be %s, as its default is", name.text, paramKinds[param.kind]))
			}
		}
		l.config.Params = append(l.config.Params, Param{Name: name.name(), Kind: param.kind, Value: param.text})
	}
	for _, name := range slices.Sorted(maps.Keys(l.Params)) {
		if !declared[name] && whole {
			d := diag.New(diag.BadParam, diag.Position{}, "--param %s is not declared", name).WithHelp("give it a default under `params:` in ferry.yaml")
			l.add(suggestKey(l, d, name, declared))
		}
	}
}

var paramKinds = map[core.Kind]string{
	core.KindBool: "true or false", core.KindInt64: "a whole number", core.KindNumeric: "a number", core.KindText: "UTF-8 text",
}

// paramAs returns the canonical text of a value of a kind.
func paramAs(kind core.Kind, text string) (string, bool) {
	switch kind {
	case core.KindBool:
		value, ok := parseBool(text)
		return strconv.FormatBool(value), ok
	case core.KindInt64:
		value, err := parseWhole(text, math.MinInt64, math.MaxInt64)
		return strconv.FormatInt(value, 10), err == nil
	case core.KindNumeric:
		value, ok := jsonNumber(text)
		return value.String(), ok
	default:
		return text, utf8.ValidString(text)
	}
}
