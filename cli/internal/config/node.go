package config

import (
	"fmt"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

type nodeKind int

const (
	scalarNode nodeKind = iota
	listNode
	mapNode
	// brokenNode has been reported, and is passed over in silence.
	brokenNode
)

// node is a YAML value with aliases and merges expanded. Its place is where its text is written,
// and its path is where it is used.
type node struct {
	kind   nodeKind
	raw    *yaml.Node
	source *diag.Source
	parent *node
	// key is the node's key if its parent is a map, and index its place if that is a list.
	key      *node
	index    int
	children []*node
}

func (n *node) text() string { return n.raw.Value }

// plain reports whether a scalar is written bare, so that its text decides its type.
func (n *node) plain() bool { return n.kind == scalarNode && n.raw.Style == 0 }

func (n *node) null() bool { return n.kind == scalarNode && n.raw.ShortTag() == "!!null" }

// blank reports whether nothing at all is written for n.
func (n *node) blank() bool { return n.null() && n.text() == "" }

// get returns the value of a key, or nil. n may be nil.
func (n *node) get(key string) *node {
	if n == nil || n.kind != mapNode {
		return nil
	}
	for _, child := range n.children {
		if child.key.text() == key {
			return child
		}
	}
	return nil
}

// step follows one element of a path, which is a key or a decimal index.
func (n *node) step(element string) *node {
	if i, err := strconv.Atoi(element); err == nil && n.kind == listNode && i >= 0 && i < len(n.children) {
		return n.children[i]
	}
	return n.get(element)
}

var simpleKey = regexp.MustCompile(`^[\pL\pN_$*-]+$`)

func (n *node) path() string {
	switch {
	case n.parent == nil:
		return ""
	case n.key == nil:
		return n.parent.path() + "[" + strconv.Itoa(n.index) + "]"
	case !simpleKey.MatchString(n.key.text()):
		return n.parent.path() + "[" + strconv.Quote(n.key.text()) + "]"
	case n.parent.parent == nil:
		return n.key.text()
	}
	return n.parent.path() + "." + n.key.text()
}

// depth is 0 for a file's top-level value, and 2 for a connection or a flow.
func (n *node) depth() int {
	if n.parent == nil {
		return 0
	}
	return n.parent.depth() + 1
}

// section returns the top-level key that n is under.
func (n *node) section() string {
	for n.parent != nil && n.parent.parent != nil {
		n = n.parent
	}
	if n.key == nil {
		return ""
	}
	return n.key.text()
}

// at is the place to point at. A map or a list is pointed at by its key, or else by its first line.
func (n *node) at() diag.Position {
	shown := n
	switch {
	case n.key != nil && (n.kind == mapNode || n.kind == listNode || n.blank()):
		shown = n.key
	case n.kind == mapNode && len(n.children) > 0 && n.children[0].key.raw.Line == n.raw.Line:
		shown = n.children[0].key
	}
	at := n.source.Span(shown.extent())
	at.Path = n.path()
	return at
}

// errorf makes a diagnostic at n, which begins by naming the connection or flow that n is in.
func (n *node) errorf(code diag.Code, format string, args ...any) diag.Diagnostic {
	return diag.New(code, n.at(), "%s%s", n.subject(), fmt.Sprintf(format, args...))
}

func (n *node) subject() string {
	for range n.depth() - 2 {
		n = n.parent
	}
	if n.depth() != 2 || n.key != nil || n.section() != "connections" && n.section() != "flows" {
		return ""
	}
	if name := n.get("name"); name != nil && name.kind == scalarNode && name.text() != "" && len(name.text()) <= maxNameBytes {
		return fmt.Sprintf("%s (%s): ", n.path(), name.text())
	}
	return n.path() + ": "
}

// label is how a message refers to n.
func (n *node) label() string {
	switch {
	case n.parent == nil:
		return "the file"
	case n.key == nil:
		return "an entry of " + n.parent.label()
	}
	return "`" + n.key.text() + "`"
}

// described says what kind of value n is, without quoting it.
func (n *node) described() string {
	switch {
	case n.kind == mapNode:
		return "a map"
	case n.kind == listNode:
		return "a list"
	case n.null():
		return "nothing"
	}
	return "a single value"
}

// place is a position as a message cites it.
func place(at diag.Position) string { return fmt.Sprintf("%s:%d", at.File, at.Line) }
