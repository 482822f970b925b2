package scaffold

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
)

// reservedWords can't name a table or a column in PostgreSQL unless they are quoted.
var reservedWords = strings.Fields(`all analyse analyze and any array as asc asymmetric authorization binary both case cast check
	collate collation column concurrently constraint create cross current_catalog current_date current_role current_schema current_time
	current_timestamp current_user default deferrable desc distinct do else end except false fetch for foreign freeze from full grant group
	having ilike in initially inner intersect into is isnull join lateral leading left like limit localtime localtimestamp natural not
	notnull null offset on only or order outer overlaps placing primary references returning right select session_user similar some
	symmetric system_user table tablesample then to trailing true union unique user using variadic verbose when where window with`)

// snake spells a name so that SQL needs no quotes for it. It is blank if the name has no letter or digit.
func snake(name string) string {
	name = strings.Join(profile.Words(name), "_")
	switch {
	case slices.Contains(reservedWords, name):
		return name + "_"
	case name != "" && '0' <= name[0] && name[0] <= '9':
		return "_" + name
	}
	return name
}

var irregularPlurals = map[string]string{
	"people": "person", "children": "child", "men": "man", "women": "woman", "media": "medium", "indices": "index", "criteria": "criterion",
	"analyses": "analysis", "quizzes": "quiz", "shelves": "shelf", "leaves": "leaf", "staves": "staff",
}

// stem returns a form that is the same for an English noun and its plural. It need not be a word: "category" and "categories"
// give "categori".
func stem(word string) string {
	if singular, irregular := irregularPlurals[word]; irregular {
		word = singular
	}
	if len(word) > 2 {
		word = strings.TrimSuffix(word, "s")
	}
	if len(word) > 3 {
		word = strings.TrimRight(strings.TrimSuffix(word, "e"), "s")
	}
	if before, found := strings.CutSuffix(word, "y"); found {
		return before + "i"
	}
	return word
}

// phrase is a name as a list of stemmed words, so that names can be compared whatever their case style and number.
type phrase []string

func phraseOf(names ...string) (p phrase) {
	for _, name := range names {
		for _, word := range profile.Words(name) {
			p = append(p, stem(word))
		}
	}
	return p
}

// is reports whether two phrases are the same. It ignores the breaks between words, so "blogposts" is "BlogPost".
func (p phrase) is(other phrase) bool {
	return len(p) > 0 && strings.Join(p, "") == strings.Join(other, "")
}

// isOneOf reports whether the phrase is one of some names, which are in snake case.
func (p phrase) isOneOf(names ...string) bool {
	joined := strings.Join(p, "")
	return slices.ContainsFunc(names, func(name string) bool {
		return joined != "" && name[0] == joined[0] && p.is(phraseOf(name))
	})
}

// endsIn reports whether the phrase's last words are other, as "blog_post" ends in "posts". A phrase ends in itself.
func (p phrase) endsIn(other phrase) bool {
	for i := range p {
		if p[i:].is(other) {
			return true
		}
	}
	return false
}

func (p phrase) holds(other phrase) bool {
	for i := range p {
		if p[:i+1].endsIn(other) {
			return true
		}
	}
	return false
}

// after takes the owner's name off the front, so that "post_title" in posts is "title".
func (p phrase) after(owner phrase) phrase {
	for i := 1; i < len(p); i++ {
		if owner.endsIn(p[:i]) {
			return p[i:]
		}
	}
	return p
}

// bare takes off the words that only say what type a value has, as in "authorId", "created_at" and "isActive".
func (p phrase) bare() phrase {
	if n := len(p); n > 1 && p[n-1:].isOneOf("id", "ref", "at", "on", "date") {
		return p[:n-1]
	}
	if len(p) > 1 && p[:1].isOneOf("is", "has", "date") {
		return p[1:]
	}
	return p
}
