package profile

import (
	"bytes"
	"cmp"
	"context"
	"slices"
)

// mostCommon is how many of a field's commonest values are given.
const mostCommon = 5

// tally holds what counting the spool has shown about one node.
type tally struct {
	node   *node
	entity *reader
	field  *Field // nil for keys that were read apart
	// label is the name that best says what the values are. It is the field's own, or that of the field around it for an
	// array's elements or an `id`: `author` for `author.id`.
	label string
	// top is the name of the top-level field that it is in.
	top     string
	inArray bool
	// common is the count that a value must exceed to be listed among the commonest.
	common int64
	// keyOf is set if the node is a key that other fields may refer to.
	keyOf *referent
	// hints has the keys that the field's name or a foreign key points to.
	hints map[*referent]hint
	// mayRefer is false if the field can't be a reference, so its values need not be looked up among the keys.
	mayRefer bool

	distinct, recased int64
	// shared counts the values that another field has too.
	shared    int64
	commonest []entry
	links     map[*referent]*link
	// found has the references that the field makes.
	found []Reference
}

// counter counts the spools, one range of hashes at a time.
type counter struct {
	// byID has each node's tally, by the node's id. It is nil for the nodes of a read that was abandoned and begun again.
	byID []*tally
	// keys maps each key value in the current range to the index of its first entry in keyOwners.
	keys      map[uint64]int
	keyOwners []keyOwner
	table     table
	equals    equals
	texts     []byte
}

// key returns a hash that is equal for values with the same text, whatever their fields and types.
func (v value) key() uint64 { return v.hash ^ uint64(v.variant) }

// keyOwner is an entry in a linked list of the referents that have some key value. next is the index of the next entry, or 0.
type keyOwner struct {
	referent *referent
	next     int
}

// count counts all the spools into the tallies, and discards any earlier counts.
func (t *profiler) count(ctx context.Context) error {
	for _, tally := range t.tallies {
		tally.distinct, tally.recased, tally.shared, tally.commonest, tally.links = 0, 0, 0, nil, map[*referent]*link{}
	}
	anyRefer := slices.ContainsFunc(t.tallies, func(tally *tally) bool { return tally.mayRefer })
	return t.eachRange(ctx, t.tallies, func(c *counter) { c.addToTallies(t.primary, anyRefer) })
}

// eachRange loads the values of some tallies from the spools, and calls do for each range of them.
func (t *profiler) eachRange(ctx context.Context, tallies []*tally, do func(*counter)) error {
	c := &counter{byID: make([]*tally, t.lastID.Load()+1), keys: map[uint64]int{}}
	for _, tally := range tallies {
		for _, id := range tally.node.ids {
			c.byID[id] = tally
		}
	}
	for i := range t.ranges {
		var size int64
		for _, s := range t.spools {
			size += s.sizes[i].Load()
		}
		// A range that turned out too large to count at once is read several times, keeping a different part of its hashes each
		// time.
		parts := uint64((size + rangeBytes - 1) / rangeBytes) //nolint:gosec // it isn't negative
		for part := range parts {
			for _, s := range t.spools {
				if err := s.sorted.Find(rangeKey(i), func(block []byte) error { c.load(block, part, parts); return ctx.Err() }); err != nil {
					return err
				}
			}
			c.equals.reset(c.table.entries)
			do(c)
			c.table.reset()
			c.texts = c.texts[:0]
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
		e.count, e.records = e.count+read.count, e.records+read.records
		e.recased = e.recased || recased
		if e.text == nil && read.text != nil {
			c.texts = append(append(c.texts, read.text...), 0) // so that no text is nil
			e.text = c.texts[len(c.texts)-1-len(read.text) : len(c.texts)-1]
		}
	}
}

// addToTallies adds the loaded values to their tallies. primary has each entity's key, by the entity's number.
func (c *counter) addToTallies(primary []*referent, anyRefer bool) {
	c.keyOwners = append(c.keyOwners[:0], keyOwner{})
	for i := range c.table.entries {
		e := &c.table.entries[i]
		tally := c.byID[e.field]
		if tally.distinct++; e.count > tally.common {
			tally.offer(e)
		}
		if e.recased && e.kind == kindString {
			tally.recased++
		}
		if e.kind.identifies() {
			c.countShared(i)
		}
		if anyRefer && tally.keyOf != nil && tally.keyOf.keys == tally {
			c.addKey(e.key(), tally.keyOf)
		}
	}
	for i := range c.table.entries {
		e := &c.table.entries[i]
		if tally := c.byID[e.field]; tally.mayRefer {
			c.match(tally, e, primary)
		}
	}
	clear(c.keys)
}

// countShared counts an entry as shared if an earlier one has its text, and that one too unless it has been counted.
func (c *counter) countShared(i int) {
	before := c.equals.add(i)
	if before < 0 {
		return
	}
	count := func(e *entry) { c.byID[e.field].shared += e.count }
	if count(&c.table.entries[i]); c.equals.before(before) < 0 {
		count(&c.table.entries[before])
	}
}

func (c *counter) addKey(k uint64, to *referent) {
	first := c.keys[k]
	for at := first; at != 0 && to.mixed; at = c.keyOwners[at].next {
		if c.keyOwners[at].referent == to { // as an ObjectId and as its text, say
			return
		}
	}
	c.keys[k], c.keyOwners = len(c.keyOwners), append(c.keyOwners, keyOwner{to, first})
}

// match counts a value of the field t for each referent that has it as a key.
func (c *counter) match(t *tally, e *entry, primary []*referent) {
	named := primary[e.entity]
	switch e.kind {
	case kindDBRef:
		if named == nil {
			return
		}
		t.link(named).dbrefs += e.count
	case kindString, kindObjectID, kindUUID:
	default:
		if len(t.hints) == 0 {
			return
		}
	}
	var last *link
	matches := 0
	for at := c.keys[e.key()]; at != 0; at = c.keyOwners[at].next {
		to := c.keyOwners[at].referent
		switch {
		case e.kind == kindDBRef && to == named:
			t.link(to).foundDBRefs += e.count
		case e.kind == kindDBRef, to.field == t, (to.numeric || to.nonKey) && t.hints[to] == noHint:
		default:
			last, matches = t.link(to), matches+1
			if last.add(e, to.textual); to.field.entity == t.entity && c.isInRecordOf(e, to.field) {
				last.own += e.count
			}
		}
	}
	if matches == 1 {
		last.alone += e.count
	}
}

// isInRecordOf reports whether a value occurs only in the record that has it in the field key.
func (c *counter) isInRecordOf(e *entry, key *tally) bool {
	for at := c.equals.last(e.key()); at >= 0; at = c.equals.before(at) {
		if other := &c.table.entries[at]; c.byID[other.field] == key && e.onlyInRecordOf(other) {
			return true
		}
	}
	return false
}

// offer adds a value to the tally's commonest, if it is common enough to displace one.
func (t *tally) offer(e *entry) {
	at, _ := slices.BinarySearchFunc(t.commonest, e, func(a entry, b *entry) int {
		return cmp.Or(cmp.Compare(b.count, a.count), bytes.Compare(a.text, b.text), cmp.Compare(a.kind, b.kind),
			cmp.Compare(a.entity, b.entity), cmp.Compare(a.hash, b.hash), cmp.Compare(a.variant, b.variant))
	})
	if at < mostCommon {
		t.commonest = slices.Insert(t.commonest, at, entry{value: e.value, count: e.count, text: bytes.Clone(e.text)})
		t.commonest = t.commonest[:min(len(t.commonest), mostCommon)]
	}
}
