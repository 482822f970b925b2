package rest

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// APIs say that there is more, or that something failed, in members with common names.

var plainWord = strings.NewReplacer("_", "", "-", "", "@odata.", "")

// findMember returns the path of the first member that is a sign. It does not look into arrays.
func (r *resource) findMember(object registry.JSON, depth int, isSign func(word string, value registry.JSON) bool) string {
	for key, value := range object.Members() {
		name, _ := scalar(key)
		if slices.Contains(r.Ignore, name) {
			continue
		}
		if isSign(plainWord.Replace(strings.ToLower(name)), value) {
			return name
		}
		if depth > 1 {
			if inner := r.findMember(value, depth-1, isSign); inner != "" {
				return name + "." + inner
			}
		}
	}
	return ""
}

// isSet reports whether a value is, or holds, anything but null, false, 0 and empty text.
func isSet(value registry.JSON) bool {
	for _, member := range value.Members() {
		if isSet(member) {
			return true
		}
	}
	for range value.Elements() {
		return true
	}
	text, _ := scalar(value)
	return text != "" && text != "false" && text != "0"
}

func isMoreFlag(word string) bool {
	return slices.Contains([]string{"more", "hasmore", "hasnext", "hasnextpage"}, word)
}

func flagsMore(word string, value registry.JSON) bool {
	return isMoreFlag(word) && isSet(value) || word == "done" && string(value) == "false"
}

func flagsEnd(word string, value registry.JSON) bool {
	return isMoreFlag(word) && string(value) == "false"
}

func pointsOn(word string, value registry.JSON) bool {
	rest, ok := strings.CutPrefix(word, "next")
	return ok && rest != "synctoken" && isSet(value) && (rest == "" || slices.ContainsFunc([]string{"cursor", "page", "token", "link", "url", "offset"}, func(noun string) bool {
		return strings.Contains(rest, noun)
	}))
}

func countsPages(word string, value registry.JSON) bool {
	pages, _ := strconv.Atoi(string(value))
	return slices.Contains([]string{"totalpages", "pagecount", "lastpage"}, word) && pages > 1
}

// signOfFailure names a member by which an answer with a good status says that it failed. One that
// the request had too is only the object's own.
func (r *resource) signOfFailure(answer, request registry.JSON) string {
	member := r.findMember(answer, 1, func(word string, value registry.JSON) bool {
		return (word == "ok" || word == "success") && string(value) == "false" || (word == "error" || word == "errors") && isSet(value) && string(value.Member("message")) != `""`
	})
	if request.Member(member) != nil {
		return ""
	}
	return member
}
