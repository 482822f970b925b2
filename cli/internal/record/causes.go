package record

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-migrate/ferry/core"
)

const (
	keysPerGroup = 5
	// examplesPerGroup is how many causes a group keeps besides its first.
	examplesPerGroup = 2
	// mostGroups bounds the memory, in case CauseKind fails to group causes that differ from record to record.
	mostGroups = 1000
)

// Group is the records that were rejected in one place for one kind of cause.
type Group struct {
	Flow   string `json:"flow"`
	Target string `json:"target,omitempty"`
	Column string `json:"column,omitempty"`
	// Cause is the first record's, and Keys are those of the first few.
	Cause string   `json:"cause"`
	Count int64    `json:"count"`
	Keys  []string `json:"keys"`
	// Examples are a few more of its causes, which differ from Cause and from each other.
	Examples []string `json:"examples,omitempty"`
}

// Describe gives the place and the examples in one line.
func (g Group) Describe() string {
	return Place(g.Target, g.Column) + strings.Join(append([]string{g.Cause}, g.Examples...), "; or ")
}

// Causes groups rejections. It is safe for concurrent use.
type Causes struct {
	mu     sync.Mutex
	groups map[[4]string]*Group
}

// Add counts a rejection in its group.
func (c *Causes) Add(flow string, letter core.Rejection) {
	id := [4]string{flow, letter.Target, letter.Column, CauseKind(letter.Cause)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups == nil {
		c.groups = map[[4]string]*Group{}
	}
	if c.groups[id] == nil && len(c.groups) >= mostGroups {
		id[3], letter.Cause = "", "other causes"
	}
	group := c.groups[id]
	if group == nil {
		group = &Group{Flow: flow, Target: letter.Target, Column: letter.Column, Cause: letter.Cause}
		c.groups[id] = group
	}
	if group.Count++; len(group.Keys) < keysPerGroup {
		group.Keys = append(group.Keys, letter.Key)
	}
	if len(group.Examples) < examplesPerGroup && letter.Cause != group.Cause && !slices.Contains(group.Examples, letter.Cause) {
		group.Examples = append(group.Examples, letter.Cause)
	}
}

// Groups returns the groups, largest first.
func (c *Causes) Groups() []Group {
	c.mu.Lock()
	defer c.mu.Unlock()
	groups := make([]Group, 0, len(c.groups))
	for _, group := range c.groups {
		groups = append(groups, *group)
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Flow, b.Flow), cmp.Compare(a.Column, b.Column), cmp.Compare(a.Cause, b.Cause))
	})
	return groups
}

// values matches the parts of a cause that differ from record to record, such as quoted text, JSON and numbers. Text in
// backticks after a word such as "in" or "field" is a name and not a value, so the match includes that word for CauseKind to
// see. A long value may end in "…" in place of its closing quote.
var values = regexp.MustCompile("(?s)(?:\\b(?:in|to|for|field|join|fit) )?`[^`]*`|" +
	`"(?:[^"\\…]|\\.)*["…]|\B'[^']*'|=\(.*\)|contains \(.*\)|\{.*[}…]|\[.*[\]…]|-?\b\d[\w.:+-]*…?`)

var (
	number = regexp.MustCompile(`^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?…?$`)
	// dated matches the start of a date, and captures the separator, so that 2024-01-02 and 01/02/2024 fall in different
	// groups.
	dated = regexp.MustCompile(`^\d+([-/.: ])\d`)
)

// CauseKind returns the text by which causes are grouped. It replaces each value in the cause with its shape, so "`abc` is no
// number" and "`xy` is no number" are one kind. Causes that name different constraints stay apart.
func CauseKind(cause string) string {
	const constraint = `constraint "`
	name := ""
	if _, after, found := strings.Cut(cause, constraint); found {
		name, _, _ = strings.Cut(after, `"`)
	}
	return name + values.ReplaceAllStringFunc(cause, func(part string) string {
		switch {
		case strings.ContainsRune("`\"'", rune(part[0])):
			return shapeOf(strings.Trim(part, "`\"'"))
		case strings.HasSuffix(part, "`"):
			return part
		default:
			return "…"
		}
	})
}

// shapeOf names the rough shape of a value: empty, an object, an array, a number, a date or other text.
func shapeOf(value string) string {
	switch parted := dated.FindStringSubmatch(value); {
	case value == "":
		return "empty"
	case value[0] == '{', value[0] == '[':
		return value[:1]
	case number.MatchString(value):
		return "number"
	case parted != nil:
		return "digits" + parted[1]
	default:
		return "text"
	}
}
