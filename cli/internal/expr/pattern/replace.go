package pattern

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

// Replacer is regexp_replace with its pattern, replacement and flags.
type Replacer struct {
	// first is the pattern, and later the same with a `^` that never matches.
	first, later Regexp
	pieces       []piece
	global       bool
}

// piece is text, and then what a group matched unless group is -1.
type piece struct {
	text  string
	group int
}

// pastStart rewrites a translated pattern so that `^` and `\A` never match, for searching the rest of a text after a match.
// That is safe because translate writes every literal as an escape.
var pastStart = strings.NewReplacer("[^", "[^", "^", noCharacter, `\A`, noCharacter)

const noCharacter = `[^\x00-\x{10FFFF}]`

// NewReplacer prepares a replacement. PostgreSQL and RE2 choose differently among the ways in which
// a pattern can match at one place, so it refuses a pattern for which that could change the result.
func NewReplacer(pattern, replacement, flags string) (*Replacer, error) {
	if strings.Trim(flags, "gi") != "" {
		return nil, fmt.Errorf("the flags `%s` are not supported; there are g and i", value.Excerpt(flags))
	}
	t, err := translate(pattern, strings.Contains(flags, "i"))
	if err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(t.compiled.re.String(), syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("parsing the regular expression again: %w", err)
	}
	r := &Replacer{first: t.compiled, later: t.compiled, pieces: splitReplacement(replacement), global: strings.Contains(flags, "g")}
	if later := pastStart.Replace(r.first.re.String()); r.global && later != r.first.re.String() {
		if r.later.re, err = regexp.Compile(later); err != nil {
			return nil, fmt.Errorf("compiling the regular expression again: %w", err)
		}
	}
	usesGroups := slices.ContainsFunc(r.pieces, func(p piece) bool { return p.group > 0 && p.group <= r.first.re.NumSubexp() })
	switch {
	case t.lazy > 0 && t.lazy+t.greedy+t.branches > 1:
		return nil, fmt.Errorf("in `%s`, a non-greedy quantifier must be the only quantifier, with no `|`; "+
			"a class such as [^,]* can often take its place", value.Excerpt(pattern))
	case usesGroups && !groupsAreCertain(tree):
		return nil, fmt.Errorf("in `%s`, the groups could divide a match in several ways; "+
			"put each `|` or repeated group in parentheses of its own, with branches that start differently", value.Excerpt(pattern))
	case t.lazy == 0:
		r.first.re.Longest()
		r.later.re.Longest()
	}
	return r, nil
}

func splitReplacement(s string) (pieces []piece) {
	for {
		before, after, found := strings.Cut(s, `\`)
		switch {
		case !found || after == "":
			return append(pieces, piece{s, -1})
		case after[0] == '&':
			pieces = append(pieces, piece{before, 0})
		case after[0] >= '1' && after[0] <= '9':
			pieces = append(pieces, piece{before, int(after[0] - '0')})
		case after[0] == '\\':
			pieces = append(pieces, piece{before + `\`, -1})
		default:
			pieces = append(pieces, piece{before + `\` + after[:1], -1})
		}
		s = after[1:]
	}
}

// Append appends text with the first match replaced, or all. After a stop, its result means nothing.
func (r *Replacer) Append(dst, text []byte, stop *value.Stop) ([]byte, error) {
	start, done, search := len(dst), 0, newSearch(r.first, r.later, text, stop)
	for next := 0; next <= len(text) && (r.global || next == 0) && !stop.Requested(); {
		match, err := search.from(next)
		if err != nil {
			return dst, err
		} else if match == nil {
			break
		}
		dst, done = r.expand(append(dst, text[done:match[0]]...), text, match), match[1]
		if len(dst)-start-done > value.MaxGrowth {
			return dst, value.ErrGrowth
		}
		if next = done; match[0] == done { // an empty match would be found again
			_, size := utf8.DecodeRune(text[done:])
			next += max(size, 1)
		}
	}
	return append(dst, text[done:]...), nil
}

// Field returns the nth of the parts that the matches divide text into, counting from 1. An empty
// pattern divides it into characters.
func (r *Replacer) Field(text []byte, n int64, stop *value.Stop) (field []byte, found bool, err error) {
	search := newSearch(r.first, r.later, text, stop)
	for start := 0; n > 0; n-- {
		match, err := search.from(start)
		if match != nil && match[0] == match[1] {
			_, size := utf8.DecodeRune(text[start:])
			if match[0], match[1] = start+size, start+size; match[0] == len(text) {
				match = nil
			}
		}
		switch {
		case err != nil || match == nil:
			return text[start:], n == 1, err
		case n == 1:
			return text[start:match[0]], true, nil
		}
		start = match[1]
	}
	return nil, false, nil
}

func (r *Replacer) expand(dst, text []byte, match []int) []byte {
	limit := len(dst) + len(text) + value.MaxGrowth
	for _, p := range r.pieces {
		if dst = append(dst, p.text...); p.group >= 0 && 2*p.group < len(match) && match[2*p.group] >= 0 && len(dst) <= limit {
			dst = append(dst, text[match[2*p.group]:match[2*p.group+1]]...)
		}
	}
	return dst
}

func matchesEmpty(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpEmptyMatch, syntax.OpStar, syntax.OpQuest, syntax.OpEndText:
		return true
	case syntax.OpRepeat:
		return re.Min == 0 || matchesEmpty(re.Sub[0])
	case syntax.OpConcat:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !matchesEmpty(sub) })
	default:
		return slices.ContainsFunc(re.Sub, matchesEmpty)
	}
}

// groupsAreCertain reports whether RE2 is sure to give each group the same text as PostgreSQL does. RE2 lets each quantifier in
// turn take all that it can. PostgreSQL makes each group, and each run of items between groups, as long as it can. The two
// agree if, within each run, every alternation comes before anything whose length varies.
func groupsAreCertain(re *syntax.Regexp) bool {
	parts := []*syntax.Regexp{re}
	if re.Op == syntax.OpConcat {
		parts = re.Sub
	}
	varied := false
	for _, part := range parts {
		state := &varied
		if part.MaxCap() > 0 {
			varied, state = false, new(bool)
		}
		if !isCertain(part, state) {
			return false
		}
	}
	return true
}

// isCertain walks a run from the left. varied says that it has had something of varying length.
func isCertain(re *syntax.Regexp, varied *bool) bool {
	before := *varied
	switch re.Op {
	case syntax.OpAlternate:
		*varied = before || width(re) < 0
		return startDifferently(re.Sub) && (!before || width(re) >= 0) &&
			!slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !isCertain(sub, new(before)) })
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpRepeat:
		body := re.Sub[0]
		*varied = before || width(re) < 0
		simple := width(body) == 1 || !before && (width(body) > 0 || re.Op == syntax.OpQuest && !matchesEmpty(body))
		// Of a group that repeats, RE2 may keep what an earlier round matched.
		return simple && isCertain(body, new(bool)) && (re.Op == syntax.OpQuest || body.MaxCap() == 0)
	default:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !isCertain(sub, varied) })
	}
}

// startDifferently reports whether the first character of a text rules out all branches but one.
// One of them may be an anchor, which is the last resort or the only one.
func startDifferently(branches []*syntax.Regexp) bool {
	var seen []rune
	for i, branch := range branches {
		for branch.Op == syntax.OpConcat || branch.Op == syntax.OpCapture || branch.Op == syntax.OpPlus {
			branch = branch.Sub[0]
		}
		var ranges []rune
		switch {
		case branch.Op == syntax.OpCharClass:
			ranges = branch.Rune
		case branch.Op == syntax.OpLiteral:
			first := branch.Rune[0]
			ranges = []rune{first, first}
			for r := unicode.SimpleFold(first); r != first; r = unicode.SimpleFold(r) {
				ranges = append(ranges, r, r)
			}
		case branches[i].Op == syntax.OpEndText, width(branches[i]) == 0 && i == len(branches)-1:
		default:
			return false
		}
		if overlap(seen, ranges) {
			return false
		}
		seen = append(seen, ranges...)
	}
	return true
}

// overlap takes two lists of the first and last characters of ranges.
func overlap(a, b []rune) bool {
	for x := range slices.Chunk(a, 2) {
		for y := range slices.Chunk(b, 2) {
			if x[0] <= y[1] && y[0] <= x[1] {
				return true
			}
		}
	}
	return false
}

// width returns how many characters every match has, or -1 if that varies.
func width(re *syntax.Regexp) int {
	switch re.Op {
	case syntax.OpLiteral:
		return len(re.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return 1
	case syntax.OpStar, syntax.OpPlus, syntax.OpQuest:
		return -1
	case syntax.OpRepeat:
		if re.Min != re.Max {
			return -1
		}
		return max(re.Min*width(re.Sub[0]), -1)
	default:
	}
	total := 0
	for i, sub := range re.Sub {
		switch w := width(sub); {
		case w < 0, re.Op == syntax.OpAlternate && i > 0 && w != total:
			return -1
		case re.Op == syntax.OpAlternate:
			total = w
		default:
			total += w
		}
	}
	return total
}
