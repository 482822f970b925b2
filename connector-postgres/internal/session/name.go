package session

import (
	"fmt"
	"strings"
)

// MaxNameBytes is the longest identifier that the server keeps whole.
const MaxNameBytes = 63

// Name is a table, or anything else that lives in a schema, unquoted.
type Name struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// SQL returns the name qualified and quoted.
func (n Name) SQL() string { return Quote(n.Schema) + "." + Quote(n.Name) }

// String returns the name qualified, as a user would write it.
func (n Name) String() string { return spell(n.Schema) + "." + spell(n.Name) }

// Spell returns the shortest name that [DB.Resolve] turns into n.
func (db *DB) Spell(n Name) string {
	if n.Schema == db.Schema {
		return spell(n.Name)
	}
	return n.String()
}

func spell(part string) string {
	if strings.ContainsAny(part, `."`) {
		return Quote(part)
	}
	return part
}

// Resolve reads `table` or `schema.table`. Case is kept. A part that holds a dot, or begins with
// a double quote, is written in double quotes as in SQL. Length is not checked.
func (db *DB) Resolve(name string) (Name, error) {
	first, rest, ok := cutPart(name)
	if ok && rest == "" {
		return Name{Schema: db.Schema, Name: first}, nil
	}
	if rest, dotted := strings.CutPrefix(rest, "."); ok && dotted {
		if second, rest, ok := cutPart(rest); ok && rest == "" {
			return Name{Schema: first, Name: second}, nil
		}
	}
	return Name{}, fmt.Errorf("`%s` is not `table` or `schema.table`; put double quotes around a name that holds a dot", name)
}

func cutPart(s string) (part, rest string, ok bool) {
	if strings.ContainsRune(s, 0) {
		return "", "", false
	}
	if !strings.HasPrefix(s, `"`) {
		part, _, _ = strings.Cut(s, ".")
		return part, s[len(part):], part != ""
	}
	for i := 1; i < len(s); i++ {
		if strings.HasPrefix(s[i:], `""`) {
			i++
		} else if s[i] == '"' {
			return strings.ReplaceAll(s[1:i], `""`, `"`), s[i+1:], i > 1
		}
	}
	return "", "", false
}

// Quote returns an identifier for SQL.
func Quote(identifier string) string { return `"` + strings.ReplaceAll(identifier, `"`, `""`) + `"` }

// QuoteAll returns identifiers for SQL, with commas between them.
func QuoteAll(identifiers []string) string {
	quoted := make([]string, len(identifiers))
	for i, identifier := range identifiers {
		quoted[i] = Quote(identifier)
	}
	return strings.Join(quoted, ", ")
}

// Literal returns a string constant for SQL that means the same under any settings.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// TextArray is a text[] for SQL.
func TextArray(texts []string) string {
	literals := make([]string, len(texts))
	for i, text := range texts {
		literals[i] = Literal(text)
	}
	return "ARRAY[" + strings.Join(literals, ", ") + "]::text[]"
}
