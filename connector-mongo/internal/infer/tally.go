// Package infer finds the fields of documents, and for each the narrowest type that holds all
// its values exactly.
package infer

import (
	"slices"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// These bound the memory that keys which are data can take. What lies past them is not described.
const (
	maxSiblings = 4000
	maxNodes    = 50_000
	maxDepth    = 32
	maxPassed   = 200
)

// class is a BSON type byte, with room made for the few that need telling apart further.
type class uint8

const (
	classMinKey class = iota + class(rawbson.Decimal) + 1
	classMaxKey
	classUUID
	classOtherBinary
	classes
)

// node counts the values at one path.
type node struct {
	rawbson.Key
	counts     [classes]int64
	bytes      int64
	longest    int  // the bytes of the longest value
	mostFields int  // the most fields that one document here has
	wideInt    bool // an integer that a double does not hold
	open       bool // some fields went uncounted
	pinned     bool // asked for by name
	children   []*node
	byName     map[string]*node
	elem       *node
	// first is the child that came first in the last document, and next the sibling that followed this node. Documents mostly keep
	// their order, so these guesses spare a map lookup.
	first, next *node
}

// Tally counts the types in the documents that it is given. It is not safe for concurrent use.
type Tally struct {
	root  node
	all   bool
	nodes int
	// Largest is the size of the largest document so far.
	Largest int
	// Passed names some of the top-level fields that were met and not counted, perhaps more than once.
	Passed []string
}

// NewTally counts the named top-level fields, however rare they are, and with all the others too.
func NewTally(names []string, all bool) *Tally {
	t := &Tally{all: all, root: node{byName: map[string]*node{}}}
	for _, name := range names {
		t.root.adopt(&node{Key: rawbson.NewKey(name), pinned: true})
	}
	return t
}

// Documents is the number of documents so far.
func (t *Tally) Documents() int64 { return t.root.counts[rawbson.Document] }

// Add counts one document. What is wrong with it is left for the read to report.
func (t *Tally) Add(document []byte) {
	t.Largest = max(t.Largest, len(document))
	t.count(&t.root, rawbson.Doc(document), 0)
}

func (t *Tally) count(n *node, v rawbson.Value, depth int) {
	c := class(v.Type)
	switch v.Type {
	case rawbson.Document:
		t.countFields(n, v.Data, depth+1)
	case rawbson.Array:
		t.countElements(n, v.Data, depth+1)
	case rawbson.Int64:
		n.wideInt = n.wideInt || !rawbson.FitsDouble(v.Int())
	case rawbson.Binary:
		if subtype, _ := v.Binary(); v.IsUUID() {
			c = classUUID
		} else if subtype != rawbson.SubtypeGeneric {
			c = classOtherBinary
		}
	case rawbson.MinKey:
		c = classMinKey
	case rawbson.MaxKey:
		c = classMaxKey
	default:
	}
	n.add(c, v)
}

// plainTypes has a bit for each common type of which nothing matters but its count.
const plainTypes uint64 = 1<<rawbson.Double | 1<<rawbson.String | 1<<rawbson.ObjectID | 1<<rawbson.Bool |
	1<<rawbson.Date | 1<<rawbson.Null | 1<<rawbson.Int32 | 1<<rawbson.Decimal

func (n *node) add(c class, v rawbson.Value) {
	n.counts[c]++
	n.bytes += int64(len(v.Data))
	n.longest = max(n.longest, len(v.Data))
}

func (t *Tally) countElements(n *node, array []byte, depth int) {
	it := rawbson.Walk(array)
	for depth <= maxDepth && it.Next() {
		if n.elem == nil {
			n.elem = &node{}
		}
		t.count(n.elem, it.Value(), depth)
	}
}

func (t *Tally) countFields(n *node, document []byte, depth int) {
	guess, fresh := &n.first, 0
	it := rawbson.Walk(document)
	for count := 0; ; count++ {
		child := *guess
		found, guessed := it.NextLike(child.key())
		if !found {
			n.mostFields = max(n.mostFields, count)
			return
		}
		if !guessed {
			if child = t.child(n, it.Name(), depth); child == nil {
				continue
			}
			*guess = child
		}
		guess = &child.next
		if child.bytes == 0 {
			n.children = append(n.children, child)
			fresh++
		} else if fresh > 0 {
			n.moveBefore(child, fresh)
			fresh = 0
		}
		child.bytes += int64(len(child.Name)) + 2
		if v := it.Value(); plainTypes>>v.Type&1 != 0 {
			child.add(class(v.Type), v)
		} else {
			t.count(child, v, depth)
		}
	}
}

func (n *node) key() *rawbson.Key {
	if n == nil {
		return nil
	}
	return &n.Key
}

// child returns nil for a field that is not counted.
func (t *Tally) child(n *node, name []byte, depth int) *node {
	if child, known := n.byName[string(name)]; known {
		return child
	}
	top := n == &t.root
	if top && !t.all {
		if len(t.Passed) < maxPassed && utf8.Valid(name) {
			t.Passed = append(t.Passed, string(name))
			n.byName[string(name)] = nil
		}
		return nil
	}
	if len(n.byName) >= maxSiblings || !top && t.nodes >= maxNodes || depth > maxDepth || !utf8.Valid(name) {
		n.open = true
		return nil
	}
	t.nodes++
	return n.adopt(&node{Key: rawbson.NewKey(string(name))})
}

func (n *node) adopt(child *node) *node {
	if n.byName == nil {
		n.byName = map[string]*node{}
	}
	n.byName[child.Name] = child
	return child
}

// moveBefore moves the last few children, which are new, before the known one that followed them.
func (n *node) moveBefore(known *node, count int) {
	end := len(n.children) - count
	if at := slices.Index(n.children[:end], known); at >= 0 {
		n.children = slices.Concat(n.children[:at], n.children[end:], n.children[at:end])
	}
}

// Merge adds the counts of later documents. It takes other apart.
func (t *Tally) Merge(other *Tally) {
	t.Largest, t.Passed = max(t.Largest, other.Largest), append(t.Passed, other.Passed...)
	t.root.merge(&other.root)
}

func (n *node) merge(other *node) {
	for c, count := range other.counts {
		n.counts[c] += count
	}
	n.bytes += other.bytes
	n.longest, n.mostFields = max(n.longest, other.longest), max(n.mostFields, other.mostFields)
	n.wideInt = n.wideInt || other.wideInt
	if n.elem == nil {
		n.elem = other.elem
	} else if other.elem != nil {
		n.elem.merge(other.elem)
	}
	// A field that one side may have passed over could have any type, so it is not described.
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		unsure := other.open && other.byName[child.Name] == nil
		if unsure {
			delete(n.byName, child.Name)
		}
		return unsure
	})
	fresh := 0
	for _, theirs := range other.children {
		switch ours := n.byName[theirs.Name]; {
		case ours != nil && ours.bytes > 0:
			n.moveBefore(ours, fresh)
			fresh = 0
			ours.merge(theirs)
		case ours != nil || !n.open:
			n.children = append(n.children, n.adopt(theirs))
			fresh++
		}
	}
	n.open = n.open || other.open
}

// Sizes returns the mean bytes that each top-level field adds to a document.
func (t *Tally) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	for _, child := range t.root.children {
		sizes[child.Name] = child.bytes / t.Documents()
	}
	return sizes
}
