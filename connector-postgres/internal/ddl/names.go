package ddl

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// Names is a set of names that are taken.
type Names map[string]bool

// Take returns a free name that is as near to stem+suffix as the server's limit allows, and marks it
// as taken. The name is in none of the other sets either.
func (n Names) Take(stem, suffix string, others ...Names) string {
	for number := 0; ; number++ {
		ending := suffix
		if number > 0 {
			ending += strconv.Itoa(number)
		}
		name := clip(stem, session.MaxNameBytes-len(ending)) + ending
		free := !n[name]
		for _, other := range others {
			free = free && !other[name]
		}
		if free {
			n[name] = true
			return name
		}
	}
}

// MayClashWithArrayType reports whether a table could compete with another for a type's name. The server names a table's array
// type by putting an underscore first and cutting the result to 63 bytes. It finds a free name only among committed tables, so
// `orders` and `_orders` can't be created in two transactions at once.
func MayClashWithArrayType(table string) bool {
	return strings.HasPrefix(table, "_") || len(table) >= session.MaxNameBytes
}

// clip cuts text to at most size bytes, between characters.
func clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	for size > 0 && !utf8.RuneStart(text[size]) {
		size--
	}
	return text[:size]
}
