// Package ddl moves SQL that one server has printed to other names, and finds names that are free.
//
// It reads only what the server's own functions print, such as pg_get_expr: there, keywords are
// in capitals, and a name is either in lower case or quoted.
package ddl

import (
	"regexp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// A token is a string constant, a quoted name, a word or number, or one other sign.
var tokenPattern = regexp.MustCompile(`(?s)'(?:[^']|'')*'|"(?:[^"]|"")*"|[\w$]+|::|=>|\S`)

type token struct {
	text       string
	start, end int
}

type tokens []token

func scan(sql string) tokens {
	var all tokens
	for _, span := range tokenPattern.FindAllStringIndex(sql, -1) {
		all = append(all, token{sql[span[0]:span[1]], span[0], span[1]})
	}
	return all
}

func (t tokens) text(i int) string {
	if i < 0 || i >= len(t) {
		return ""
	}
	return t[i].text
}

// sql joins tokens that have no space between them.
func (t tokens) sql(from, to int) (sql string) {
	for _, part := range t[from:to] {
		sql += part.text
	}
	return sql
}

func (t tokens) index(text string) int {
	return slices.IndexFunc(t, func(candidate token) bool { return candidate.text == text })
}

// name returns the name that a token spells, if it is one.
func (t tokens) name(i int) (string, bool) {
	switch text := t.text(i); {
	case len(text) > 1 && text[0] == '"':
		return strings.ReplaceAll(text[1:len(text)-1], `""`, `"`), true
	case text == "" || text == "true" || text == "false":
		return "", false
	default:
		return text, text[0] == '_' || 'a' <= text[0] && text[0] <= 'z'
	}
}

// qualified returns the `schema.name` that begins at a token, if one does.
func (t tokens) qualified(i int) (catalog.Name, bool) {
	schema, first := t.name(i)
	name, second := t.name(i + 2)
	return catalog.Name{Schema: schema, Name: name}, first && second && t.text(i+1) == "." && t.text(i-1) != "."
}

// member is [tokens.qualified] for operators too, and says how many tokens the name takes.
func (t tokens) member(i int) (name catalog.Name, length int, ok bool) {
	if name, ok := t.qualified(i); ok {
		return name, 3, true
	}
	if name.Schema, ok = t.name(i); !ok || t.text(i+1) != "." {
		return name, 0, false
	}
	for length = 2; i+length < len(t) && strings.Trim(t.text(i+length), "+-*/<>=~!@#%^&|`?") == ""; length++ {
		name.Name += t.text(i + length)
	}
	return name, length, name.Name != ""
}

// isColumn tells a column from the name of a function, a type, a field, an operator class and the like.
func (t tokens) isColumn(i int) bool {
	before, after := t.text(i-1), t.text(i+1)
	_, followsName := t.name(i - 1)
	isOption := after == "=" && t[i].end == t[i+1].start
	return !followsName && !isOption && t.text(i-2) != "EXTRACT" &&
		!slices.Contains([]string{"::", ".", ")", "COLLATE", "USING"}, before) &&
		!slices.Contains([]string{"(", ".", "=>"}, after)
}

// Renames are the new names of things. What is not listed keeps its name.
type Renames struct {
	Columns map[string]string
	// Objects are types and collations.
	Objects   map[catalog.Name]catalog.Name
	Sequences map[catalog.Name]catalog.Name
	// Moved has the new schema of an extension's functions, operators and the like.
	Moved map[catalog.Name]string
}

// Apply returns an expression, a type or the body of a definition under the new names.
func (r Renames) Apply(sql string) string {
	all := scan(sql)
	var out strings.Builder
	copied := 0
	for i := 0; i < len(all); i++ {
		if replacement, length := r.replace(all, i); length > 0 {
			out.WriteString(sql[copied:all[i].start] + replacement)
			i += length - 1
			copied = all[i].end
		}
	}
	return out.String() + sql[copied:]
}

// replace returns what takes the place of the tokens from i on, and of how many.
func (r Renames) replace(all tokens, i int) (string, int) {
	if old, length, ok := all.member(i); ok && r.Moved[old] != "" {
		return session.Quote(r.Moved[old]) + all.sql(i+1, i+length), length
	}
	if old, ok := all.qualified(i); ok {
		isCall := all.text(i+3) == "(" && i > 0 && all.text(i-1) != "::"
		if name, ok := r.Objects[old]; ok && name != old && !isCall {
			return name.SQL(), 3
		}
		return "", 0
	}
	if text := all[i].text; len(text) > 1 && text[0] == '\'' && all.text(i+1) == "::" && strings.HasPrefix(all.text(i+2), "reg") {
		old, _ := Qualified(strings.ReplaceAll(text[1:len(text)-1], "''", "'"))
		if name, ok := r.Sequences[old]; ok && name != old {
			return session.Literal(name.SQL()), 1
		}
		if schema := r.Moved[old]; schema != "" && all.text(i+2) != "regprocedure" {
			return session.Literal(catalog.Name{Schema: schema, Name: old.Name}.SQL()), 1
		}
	}
	if old, ok := all.name(i); ok && all.isColumn(i) {
		if name, ok := r.Columns[old]; ok && name != old {
			return session.Quote(name), 1
		}
	}
	return "", 0
}

// From returns sql from a keyword or sign on, or "" if it has none outside its names and constants.
func From(sql, keyword string) string {
	all := scan(sql)
	if i := all.index(keyword); i >= 0 {
		return sql[all[i].start:]
	}
	return ""
}

// Has reports whether sql holds these keywords or signs in a row.
func Has(sql string, keywords ...string) bool {
	if slices.ContainsFunc(keywords, func(keyword string) bool { return !strings.Contains(sql, keyword) }) {
		return false
	}
	all := scan(sql)
	for i := 0; i+len(keywords) <= len(all); i++ {
		if slices.EqualFunc(all[i:i+len(keywords)], keywords, func(t token, keyword string) bool { return t.text == keyword }) {
			return true
		}
	}
	return false
}

// OldestVersion returns the first major version of PostgreSQL that takes a definition's clauses, or 0 for any.
func OldestVersion(sql string) int {
	switch {
	case !IsEnforced(sql), Has(sql, "WITHOUT", "OVERLAPS"), Has(sql, "PERIOD"):
		return 18
	case Has(sql, "NULLS", "NOT", "DISTINCT"), Has(sql, "SET", "NULL", "("), Has(sql, "SET", "DEFAULT", "("):
		return 15
	}
	return 0
}

// IsEnforced is false for a check or a foreign key that is NOT ENFORCED, as version 18 allows. Any row may break it, and it can't be validated.
func IsEnforced(definition string) bool { return !Has(definition, "NOT", "ENFORCED") }

// ForeignKeyRules returns what follows the referenced columns in a foreign key's definition.
func ForeignKeyRules(definition string) string {
	return strings.TrimPrefix(From(From(definition, "REFERENCES"), ")"), ")")
}

// IsNextval reports whether a default is a sequence's next value, perhaps cast, and nothing more.
func IsNextval(expression string) bool { return nextvalPattern.MatchString(expression) }

var nextvalPattern = regexp.MustCompile(`^\(?nextval\('(?:[^']|'')*'::regclass\)(?:\)::\w+)?$`)

// Qualified returns the `schema.name` that sql begins with, if it does.
func Qualified(sql string) (catalog.Name, bool) { return scan(sql).qualified(0) }

// Member returns the name that an object's identity begins with. That of an operator is its sign.
func Member(identity string) (catalog.Name, bool) {
	name, _, ok := scan(identity).member(0)
	return name, ok
}
