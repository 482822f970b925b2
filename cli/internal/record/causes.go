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
	// mostGroups bounds the memory for causes that differ in ways that CauseKind doesn't see.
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

// values matches the parts of a cause that differ from record to record.
var values = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|=\(.*\)|contains \(.*\)|\{.*\}|\[.*\]|-?\b\d[\w.:+-]*`)

// CauseKind is a cause without its values, for grouping. A constraint's name is kept.
func CauseKind(cause string) string {
	const constraint = `constraint "`
	name := ""
	if _, after, found := strings.Cut(cause, constraint); found {
		name, _, _ = strings.Cut(after, `"`)
	}
	return name + values.ReplaceAllString(cause, "…")
}
