package profile

import (
	"bytes"
	"cmp"
	"slices"
)

// kind is a [Type] as a number.
type kind uint8

const (
	kindNull kind = iota
	kindObject
	kindArray
	kindBool // the first of the scalars
	kindInt
	kindDouble
	kindDecimal
	kindString
	kindBinary
	kindUUID
	kindObjectID
	kindTimestamp
	kindDate
	kindDBRef
	kindTime
	kindInterval
	kindRegex
	kindOther
)

// identifies reports whether values of the kind can name a record.
func (k kind) identifies() bool {
	return k == kindString || k == kindInt || k == kindObjectID || k == kindUUID
}

var typeOfKind = [...]Type{
	Null, Object, Array, Bool, Int, Double, Decimal, String, Binary, UUID, ObjectID, Timestamp, Date, DBRef, "time", "interval", "regex", "other",
}

const (
	// An object is taken for a map, whose names are data, if it has more than mostNames different names, or more than
	// mostDataNames that look like ids or dates.
	mostNames     = 250
	mostDataNames = 16
	// longestText is the most bytes in a name or a value that is kept to be shown.
	longestText = 256
)

// node gathers statistics of the values at one path in the records. Nodes can be merged in any order with the same result, so
// the profile doesn't depend on which worker read which records.
type node struct {
	// key is the name as JSON spells it, with its quotes. The walker compares it with the next key of an object, to skip the
	// lookup in byName.
	name, key string
	// ids are the numbers under which its values are in the spool: its own first, then those of the nodes that were merged into
	// it.
	ids []uint32
	// positions is the sum of the field's positions in its objects. The mean gives the order in which fields are shown.
	positions int64
	kinds     []kindStats
	shapes    []shapeCount
	// padded counts the strings of digits that have no shape, such as 007, and withNUL the strings that have U+0000.
	padded, withNUL int64
	// untrimmed and decimals are as in a [Field].
	untrimmed int64
	decimals  int

	children []*node
	byName   map[string]*node
	// A pinned child, such as a field that discovery listed, stays a field even if its parent becomes a map. unpinned counts a
	// node's other children, and dataNames those of them whose names look like data.
	pinned              bool
	unpinned, dataNames int
	// first is the child that came first in the last object, and next is the sibling that followed this node. Most documents
	// have their fields in the same order, so these are good guesses.
	first, next *node
	// names and values are set once the node is a map.
	names, values, elements *node
	tree                    *Tree
	cut                     bool

	// holdsSecrets is set on a map's values if one of the map's names, such as `password`, suggests a secret.
	holdsSecrets bool
	// recent is used during a flush, and counts the node's values that are being flushed.
	recent int64
}

// kindStats describes a node's values of one kind.
type kindStats struct {
	kind  kind
	count int64
	// ranged means that least and most are set.
	ranged                    bool
	least, most               bound
	shortest, longest, length int64
}

// order is what numbers and times are compared by. near is the value as a float. whole breaks ties between large integers that
// round to the same float.
type order struct {
	near  float64
	whole int64
}

// bound is the least or the greatest value seen.
type bound struct {
	order
	text []byte
}

func (b *bound) compare(o order, text []byte) int {
	if b.order == o {
		return bytes.Compare(b.text, text)
	}
	return cmp.Or(cmp.Compare(b.near, o.near), cmp.Compare(b.whole, o.whole))
}

func (s *kindStats) widen(o order, text []byte) {
	if s.ranged && s.least.near < o.near && o.near < s.most.near {
		return
	}
	if !s.ranged || s.least.compare(o, text) > 0 {
		s.least = bound{o, append(s.least.text[:0], text...)}
	}
	if !s.ranged || s.most.compare(o, text) < 0 {
		s.most = bound{o, append(s.most.text[:0], text...)}
	}
	s.ranged = true
}

// add counts so many values of one length.
func (s *kindStats) add(count, length int64) {
	if s.count == 0 || length < s.shortest {
		s.shortest = length
	}
	s.count, s.longest, s.length = s.count+count, max(s.longest, length), s.length+count*length
}

func (s *kindStats) merge(other *kindStats) {
	if s.count == 0 || other.shortest < s.shortest {
		s.shortest = other.shortest
	}
	s.count, s.longest, s.length = s.count+other.count, max(s.longest, other.longest), s.length+other.length
	if other.ranged {
		s.widen(other.least.order, other.least.text)
		s.widen(other.most.order, other.most.text)
	}
}

// stats returns the node's statistics for a kind, and adds them if they are new. The pointer is valid only until another kind
// is added.
func (n *node) stats(k kind) *kindStats {
	for i := range n.kinds {
		if n.kinds[i].kind == k {
			return &n.kinds[i]
		}
	}
	n.kinds = append(n.kinds, kindStats{kind: k})
	return &n.kinds[len(n.kinds)-1]
}

// countBetween counts the values of the kinds from first to last.
func (n *node) countBetween(first, last kind) (count int64) {
	for i := range n.kinds {
		if s := &n.kinds[i]; first <= s.kind && s.kind <= last {
			count += s.count
		}
	}
	return count
}

func (n *node) count(k kind) int64 { return n.countBetween(k, k) }
func (n *node) present() int64     { return n.countBetween(kindNull, kindOther) }
func (n *node) scalars() int64     { return n.countBetween(kindBool, kindOther) }

type shapeCount struct {
	stringShape
	count int64
}

func (n *node) addShape(l stringShape, count int64) {
	for i := range n.shapes {
		if n.shapes[i].stringShape == l {
			n.shapes[i].count += count
			return
		}
	}
	n.shapes = append(n.shapes, shapeCount{l, count})
}

func (n *node) shaped(shape Shape) (count int64) {
	for _, s := range n.shapes {
		if s.shape == shape {
			count += s.count
		}
	}
	return count
}

// inside lists the nodes directly below.
func (n *node) inside() []*node {
	return slices.DeleteFunc(append(slices.Clone(n.children), n.names, n.values, n.elements), func(c *node) bool { return c == nil })
}

// counterpart returns the node that has the same place below other as wanted has below n, or nil.
func (n *node) counterpart(other, wanted *node) *node {
	switch {
	case n == nil || other == nil:
		return nil
	case n == wanted:
		return other
	}
	found := cmp.Or(n.elements.counterpart(other.elements, wanted), n.values.counterpart(other.values, wanted))
	for _, child := range n.children {
		found = cmp.Or(found, child.counterpart(other.byName[child.name], wanted))
	}
	return found
}

func (n *node) size() int {
	size := 1
	for _, inner := range n.inside() {
		size += inner.size()
	}
	return size
}

// adopt adds a new child to n, which may turn n into a map. It returns the node that then holds the child's values: the child
// itself, or the map's values.
func (w *walker) adopt(n, child *node) *node {
	if n.values != nil && !child.pinned {
		w.absorb(n, child)
		return n.values
	}
	if n.byName == nil {
		n.byName = map[string]*node{}
	}
	n.children, n.byName[child.name], child.next = append(n.children, child), child, nil
	if child.pinned {
		return child
	}
	if n.unpinned++; w.looksLikeData(child.name) {
		n.dataNames++
	}
	if n.unpinned <= mostNames && n.dataNames <= mostDataNames && len(child.name) <= longestText {
		return child
	}
	w.makeMap(n)
	return n.values
}

// makeMap turns a node into a map, by merging all its children but the pinned ones into n.values.
func (w *walker) makeMap(n *node) {
	if n.values == nil {
		n.names, n.values = w.newNode(""), w.newNode("")
	}
	children := n.children
	n.children, n.first = nil, nil
	for _, child := range children {
		if child.next = nil; child.pinned {
			n.children = append(n.children, child)
		} else {
			delete(n.byName, child.name)
			w.absorb(n, child)
		}
	}
}

func (w *walker) absorb(n, child *node) {
	if count := child.present(); count > 0 {
		w.addName(n, []byte(child.name), count)
	}
	w.merge(n.values, child)
}

// addName counts a name of the map n. The values of all its names are described together, so if one name
// suggests a secret, they are all withheld.
func (w *walker) addName(n *node, name []byte, count int64) {
	if shape := w.addString(n.names, name, count); shape == "" && !n.values.holdsSecrets {
		n.values.holdsSecrets = w.secretNames.has(name)
	}
}

// merge moves all that from has into n.
func (w *walker) merge(n, from *node) {
	n.ids, n.positions, n.cut = append(n.ids, from.ids...), n.positions+from.positions, n.cut || from.cut
	n.holdsSecrets, n.padded, n.withNUL = n.holdsSecrets || from.holdsSecrets, n.padded+from.padded, n.withNUL+from.withNUL
	n.untrimmed, n.decimals = n.untrimmed+from.untrimmed, max(n.decimals, from.decimals)
	for i := range from.kinds {
		n.stats(from.kinds[i].kind).merge(&from.kinds[i])
	}
	for _, s := range from.shapes {
		n.addShape(s.stringShape, s.count)
	}
	if from.values != nil {
		w.makeMap(n)
		w.merge(n.names, from.names)
		w.merge(n.values, from.values)
	}
	for _, child := range from.children {
		if own := n.byName[child.name]; own != nil {
			w.merge(own, child)
		} else {
			w.adopt(n, child)
		}
	}
	if n.elements == nil {
		n.elements = from.elements
	} else if from.elements != nil {
		w.merge(n.elements, from.elements)
	}
}
