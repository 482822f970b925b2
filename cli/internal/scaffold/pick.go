package scaffold

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Filter chooses among a source's entities. Each pattern is a name or a glob.
type Filter struct {
	Include, Exclude []string
	Views            bool
}

// Pick returns the entities to copy, and counts the views that were passed over. A pattern that
// matches nothing is an error: a misspelt one would copy the very table that was to stay behind.
func (f Filter) Pick(listings []core.Listing) (picked []core.Listing, views int, _ error) {
	var all []string
	for _, listing := range listings {
		all = append(all, listing.Name)
		matching := func(pattern string) bool { return matches(pattern, listing.Name) }
		switch {
		case len(f.Include) > 0 && !slices.ContainsFunc(f.Include, matching), slices.ContainsFunc(f.Exclude, matching):
		case listing.View && !f.Views && !slices.Contains(f.Include, listing.Name):
			views++
		default:
			picked = append(picked, listing)
		}
	}
	if err := errors.Join(unmatched("--include", f.Include, all), unmatched("--exclude", f.Exclude, all)); err != nil {
		return nil, 0, err
	}
	switch {
	case len(picked) > 0:
		return picked, views, nil
	case views > 0:
		return nil, 0, errors.New("there are only views to copy; pass --views to copy them")
	default:
		return nil, 0, errors.New("--exclude leaves nothing to copy")
	}
}

func unmatched(flag string, patterns, names []string) error {
	var problems []error
	for _, pattern := range patterns {
		if slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name) }) {
			continue
		}
		message := fmt.Sprintf("%s `%s` matches nothing in the source", flag, pattern)
		if meant := diag.Nearest(pattern, names); meant != "" {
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
