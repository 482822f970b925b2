package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

// Filter chooses among a source's entities. Each pattern is a name or a glob.
type Filter struct {
	Include, Exclude []string
	Views            bool
	// Verb says what is done to the entities, if that is not "copy".
	Verb string
}

// Pick returns the entities to copy, and the views that were passed over. A pattern that
// matches nothing is an error: a misspelt one would copy the very table that was to stay behind.
func (f Filter) Pick(listings []core.Listing) (picked, views []core.Listing, _ error) {
	var all []string
	for _, listing := range listings {
		all = append(all, listing.Name)
		matching := func(pattern string) bool { return matches(pattern, listing.Name) }
		switch {
		case len(f.Include) > 0 && !slices.ContainsFunc(f.Include, matching), slices.ContainsFunc(f.Exclude, matching):
		case listing.View && !f.Views && !slices.Contains(f.Include, listing.Name):
			views = append(views, listing)
		default:
			picked = append(picked, listing)
		}
	}
	if err := errors.Join(unmatched("--include", f.Include, all), unmatched("--exclude", f.Exclude, all)); err != nil {
		return nil, nil, err
	}
	switch verb := cmp.Or(f.Verb, "copy"); {
	case len(picked) > 0:
		return picked, views, nil
	case len(views) > 0:
		return nil, nil, fmt.Errorf("there is nothing to %s but %s; pass --views to %s their rows", verb, CountKinds(views), verb)
	default:
		return nil, nil, errors.New("--exclude leaves nothing to " + verb)
	}
}

// CountKinds spells how many views there are of each kind, as in "1 foreign table and 2 views".
func CountKinds(views []core.Listing) string {
	counts := map[string]int64{}
	for _, view := range views {
		counts[cmp.Or(view.Kind, "view")]++
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, report.Plural(counts[kind], kind))
	}
	return strings.Join(parts, " and ")
}

func unmatched(flag string, patterns, names []string) error {
	var problems []error
	for _, pattern := range patterns {
		if slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name) }) {
			continue
		}
		message := fmt.Sprintf("%s `%s` matches nothing in the source", flag, pattern)
		if strings.Contains(pattern, ",") && !strings.Contains(pattern, "{") {
			message += "; repeat the flag for each name"
		} else if meant := diag.Nearest(pattern, names); meant != "" {
			message += fmt.Sprintf("; did you mean `%s`?", meant)
		}
		problems = append(problems, errors.New(message))
	}
	return errors.Join(problems...)
}

func matches(pattern, name string) bool {
	// A slash is an ordinary character in a table's name, and a NUL is in none.
	flat := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") }
	matched, _ := doublestar.Match(flat(pattern), flat(name))
	return matched || pattern == name
}
