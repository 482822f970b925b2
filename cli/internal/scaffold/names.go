package scaffold

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
)

// A name that is made up here, or that goes to another kind of system, must suit the strictest of the common systems. SQL
// databases limit its length and reserve some column names, and most systems give a dot, a quote or a dollar sign in a table's
// name a special meaning.
const maxNameBytes = 63

var (
	systemColumns = []string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
	notInTables   = regexp.MustCompile(`["$\x00]|\.`)
	notInFiles    = regexp.MustCompile(`[^\pL\pM\pN_-]+`)
	deviceFile    = regexp.MustCompile(`^(con|prn|aux|nul|(com|lpt)\pN)$`)
)

func portableTable(name string) string {
	if !notInTables.MatchString(name) {
		return nonBlank(name, "table")
	}
	return nonBlank(notInTables.ReplaceAllString(strings.ReplaceAll(name, `"`, ""), "_"), "table")
}

func portableColumn(name string) string {
	if slices.Contains(systemColumns, name) {
		return name + "_"
	}
	return nonBlank(strings.ReplaceAll(name, "\x00", "_"), "field")
}

// fileName is safe on every file system.
func fileName(name string) string {
	name = strings.Trim(notInFiles.ReplaceAllString(strings.ToLower(norm.NFC.String(name)), "_"), "_-")
	if deviceFile.MatchString(name) {
		name += "_"
	}
	return nonBlank(name, "flow")
}

func isBlank(name string) bool { return strings.TrimSpace(name) == "" }

func nonBlank(name, instead string) string {
	if isBlank(name) {
		return instead
	}
	return name
}

// shorten cuts a name between two characters.
func shorten(name string, bytes int) string {
	if len(name) <= bytes {
		return name
	}
	for !utf8.RuneStart(name[bytes]) {
		bytes--
	}
	return name[:bytes]
}

// names hands out names that don't clash. Call keep for all the names that must stay as they are before calling generate, so
// that a made-up name never takes one of them.
type names struct {
	taken map[string]bool
	// tried is the last number that was put after each stem.
	tried map[string]int
}

// folded returns a form that is equal for names which some system treats as the same, such as those that differ only in case.
func folded(name string) string { return cases.Fold().String(norm.NFD.String(name)) }

func (n *names) keep(name string) {
	if n.taken == nil {
		n.taken, n.tried = map[string]bool{}, map[string]int{}
	}
	n.taken[folded(name)] = true
}

// generate returns a name like the one wanted that is short enough and not taken.
func (n *names) generate(wanted string) string {
	stem := nonBlank(shorten(wanted, maxNameBytes), "_")
	name := stem
	for n.taken[folded(name)] {
		n.tried[stem]++
		suffix := "_" + strconv.Itoa(n.tried[stem]+1)
		name = shorten(stem, maxNameBytes-len(suffix)) + suffix
	}
	n.keep(name)
	return name
}

// reference spells a path as an expression, with quotes only where they are needed.
func reference(path ...string) string {
	steps := make([]string, len(path))
	for i, name := range path {
		steps[i] = name
		if node, err := syntax.Parse(name); err != nil || node.Form != syntax.Name || !slices.Equal(node.Steps, []syntax.Step{{Name: name}}) {
			steps[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
		}
	}
	return strings.Join(steps, ".")
}
