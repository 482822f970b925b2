package profile

import (
	"bytes"
	"cmp"
	"context"
	"slices"
)

// mostCommon is how many of a field's commonest values are given.
const mostCommon = 5

// tally is what the spool shows of one node.
type tally struct {
	node   *node
	entity *reader
	field  *Field // nil for keys that were read apart
	// label is the name that says what the values are: the node's own, or that of what holds it.
	label   string
	inArray bool
	// common is the count that a common value exceeds.
	common int64
	// keyOf is set if other fields may refer to the node's values.
	keyOf *target
	// aims has the targets that its name or a foreign key points to.
	aims map[*target]aim
	// mayRefer is false if no key can be among its values, or it would make no reference.
	mayRefer bool

	distinct, recased int64
	commonest         []entry
	links             map[*target]*link
}

// counter goes through the spools.
type counter struct {
	// byID finds a node's tally. The nodes of a reading that was given up have none.
	byID []*tally
	// keys has the first of the holders of each value that is a key.
	keys    map[uint64]int
	holders []holder
	table   table
	texts   []byte
}

// key identifies a value in any field, whatever its type.
func (v value) key() uint64 { return v.hash ^ uint64(v.variant) }

// holder is a target that has some key. next is the index of another, or 0.
type holder struct {
	target *target
	next   int
}

// count fills in the tallies afresh.
func (t *taking) count(ctx context.Context) error {
	c := &counter{byID: make([]*tally, t.lastID.Load()+1), keys: map[uint64]int{}}
	for _, tally := range t.tallies {
		tally.distinct, tally.recased, tally.commonest, tally.links = 0, 0, nil, map[*target]*link{}
		for _, id := range tally.node.ids {
			c.byID[id] = tally
		}
	}
	anyRefer := slices.ContainsFunc(t.tallies, func(tally *tally) bool { return tally.mayRefer })
	for i := range t.ranges {
		var size int64
		for _, s := range t.spools {
			size += s.sizes[i].Load()
		}
		// A range that is larger than was foreseen is read several times, for a part of it each.
		parts := uint64((size + rangeBytes - 1) / rangeBytes) //nolint:gosec // it isn't negative
		for part := range parts {
			for _, s := range t.spools {
				if err := s.sorted.Find(rangeKey(i), func(block []byte) error { c.load(block, part, parts); return ctx.Err() }); err != nil {
					return err
				}
			}
			c.settle(t.primary, anyRefer)
		}
	}
	return nil
}

func (c *counter) load(block []byte, part, parts uint64) {
	for read := (entry{}); len(block) > 0; {
		block = read.read(block)
		tally := c.byID[read.field]
		if tally == nil || parts > 1 && (read.hash>>24&0xffffff)%parts != part {
			continue
		}
		read.field = tally.node.ids[0]
		e, recased := c.table.find(read.value)
		if e.count += read.count; recased && e.kind == kindString {
			tally.recased++
		}
		if e.text == nil && read.text != nil {
			c.texts = append(append(c.texts, read.text...), 0) // so that no text is nil
			e.text = c.texts[len(c.texts)-1-len(read.text) : len(c.texts)-1]
		}
	}
}

// settle adds the loaded values to their tallies. primary has each entity's key, by the entity's number.
func (c *counter) settle(primary []*target, anyRefer bool) {
	c.holders = append(c.holders[:0], holder{})
	for i := range c.table.entries {
		e := &c.table.entries[i]
		tally := c.byID[e.field]
		if tally.distinct++; e.count > tally.common {
			tally.offer(e)
		}
		if anyRefer && tally.keyOf != nil && tally.keyOf.keys == tally {
			c.hold(e.key(), tally.keyOf)
		}
	}
	for i := range c.table.entries {
		e := &c.table.entries[i]
		if tally := c.byID[e.field]; tally.mayRefer {
			c.match(tally, e, primary)
		}
	}
	c.table.reset()
	clear(c.keys)
	c.texts = c.texts[:0]
}

func (c *counter) hold(k uint64, to *target) {
	first := c.keys[k]
	for at := first; at != 0 && to.mixed; at = c.holders[at].next {
		if c.holders[at].target == to { // as an ObjectId and as its text, say
			return
		}
	}
	c.keys[k], c.holders = len(c.holders), append(c.holders, holder{to, first})
}

// match notes the targets that have a value as a key.
func (c *counter) match(t *tally, e *entry, primary []*target) {
	named := primary[e.entity]
	switch e.kind {
	case kindDBRef:
		if named == nil {
			return
		}
		t.link(named).dbrefs += e.count
	case kindString, kindObjectID, kindUUID:
	default:
		if len(t.aims) == 0 {
			return
		}
	}
	var last *link
	matches := 0
	for at := c.keys[e.key()]; at != 0; at = c.holders[at].next {
		to := c.holders[at].target
		switch {
		case e.kind == kindDBRef && to == named:
			t.link(to).foundDBRefs += e.count
		case e.kind == kindDBRef, to.field == t, to.counted && t.aims[to] == unaimed:
		default:
			last, matches = t.link(to), matches+1
			last.add(e, to)
		}
	}
	if matches == 1 {
		last.alone += e.count
	}
}

// offer keeps a value if it is among the commonest.
func (t *tally) offer(e *entry) {
	at, _ := slices.BinarySearchFunc(t.commonest, e, func(a entry, b *entry) int {
		return cmp.Or(cmp.Compare(b.count, a.count), bytes.Compare(a.text, b.text), cmp.Compare(a.kind, b.kind),
			cmp.Compare(a.entity, b.entity), cmp.Compare(a.hash, b.hash), cmp.Compare(a.variant, b.variant))
	})
	if at < mostCommon {
		t.commonest = slices.Insert(t.commonest, at, entry{e.value, e.count, bytes.Clone(e.text)})
		t.commonest = t.commonest[:min(len(t.commonest), mostCommon)]
	}
}
