package profile

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/cli/internal/spill"
)

// Distinct counts, uniqueness, the commonest values and references are all computed from the spool, which has a hash of every
// value.
//
// The walkers divide the hashes into ranges as they write them, and the counter loads one range at a time. Equal values have
// equal hashes, so all the occurrences of a value, in every field, are in memory together. That gives exact counts in bounded
// memory, whatever the order of the records.

const (
	// A value is common if it makes up more than 1/commonShare of its field's values.
	commonShare = 200
	// mostSeen is how many different values a walker gathers before it writes them.
	mostSeen  = 1 << 12
	blockSize = 1 << 10
	// rangeBytes is the most of the spool that is counted at once.
	rangeBytes = 2 << 20
)

// value identifies a scalar in a field. An id has the same hash whether it is an ObjectId, its hex text or a DBRef.
type value struct {
	// hash ignores case, and variant tells the cases apart.
	hash    uint64
	variant uint32
	field   uint32
	// entity is the number of the one that a DBRef names, or 0.
	entity uint32
	kind   kind
}

// entry is a value with its count. text is nil if it is not known.
type entry struct {
	value
	count int64
	// records is the sum of the tags of the records that have the value, once for each occurrence.
	records uint32
	// recased means that the field has the same text in another case, in an earlier entry.
	recased bool
	text    []byte
}

// recordTag scrambles a record's number, so that the tags of different records don't add up to the same sum by accident.
func recordTag(number uint32) uint32 {
	number = (number ^ number>>16) * 0x9e3779b1
	number = (number ^ number>>15) * 0x9e3779b1
	return number ^ number>>16
}

// onlyInRecordOf reports whether every occurrence of the value is in the one record that has other.
func (e *entry) onlyInRecordOf(other *entry) bool {
	return e.records == uint32(e.count)*other.records //nolint:gosec // the sum wraps around too
}

// table is a hash table that counts values. It is not a Go map, because adding a value must also find out whether the field has
// the same text in another case.
type table struct {
	entries []entry
	// slots has an index into entries, plus one.
	slots []uint32
}

// find returns a value's entry, and adds one if there is none. For a new entry, recased reports whether the field already has
// the same text in another case.
func (t *table) find(v value) (e *entry, recased bool) {
	if 4*len(t.entries) >= len(t.slots) {
		t.grow()
	}
	mask := uint64(len(t.slots) - 1) //nolint:gosec // there are slots
	at := v.hash + uint64(v.field)*0x9e3779b1
	for ; t.slots[at&mask] != 0; at++ {
		if e := &t.entries[t.slots[at&mask]-1]; e.hash == v.hash && e.field == v.field && e.kind == v.kind && e.entity == v.entity {
			if e.variant == v.variant {
				return e, false
			}
			recased = true
		}
	}
	t.entries = append(t.entries, entry{value: v})
	t.slots[at&mask] = uint32(len(t.entries)) //nolint:gosec // its users keep it small
	return &t.entries[len(t.entries)-1], recased
}

func (t *table) grow() {
	old := t.entries
	t.entries, t.slots = make([]entry, 0, max(len(t.slots)/2, 256)), make([]uint32, max(2*len(t.slots), 1024))
	for _, moved := range old {
		e, _ := t.find(moved.value)
		*e = moved
	}
}

func (t *table) reset() {
	t.entries = t.entries[:0]
	clear(t.slots)
}

// note counts a value so many times.
func (w *walker) note(n *node, v value, text []byte, count int64) {
	v.field = n.ids[0]
	e, _ := w.seen.find(v)
	if e.count == 0 {
		e.text, w.owners = text, append(w.owners, n)
	}
	e.records += uint32(count) * w.record //nolint:gosec // it may wrap around
	if e.count += count; len(w.owners) == mostSeen {
		w.flush()
	}
}

// flush writes the values that the walker has gathered to the spool. To save space, only those that are common in this flush
// are written with their text. A value that is common overall must be common in at least one flush, so its text is never
// missing.
func (w *walker) flush() {
	entries := w.seen.entries
	for i, n := range w.owners {
		n.recent += entries[i].count
	}
	for i, n := range w.owners {
		e := &entries[i]
		w.out.write(e, e.count*commonShare > n.recent && len(e.text) <= longestText && e.kind != kindBinary)
	}
	for _, n := range w.owners {
		n.recent = 0
	}
	w.owners = w.owners[:0]
	w.seen.reset()
}

// spool stores blocks of entries, sorted by range. All the entries of a block are in one range of hashes.
type spool struct {
	sorter *spill.Sorter
	// sizes has the bytes in each range.
	sizes []atomic.Int64
	// sorted is set once all is written.
	sorted *spill.Table
}

// rangesFor is how many ranges suit records of so many bytes. It is a power of two.
func rangesFor(recordBytes int64) int {
	return 1 << min(bits.Len64(uint64(max(recordBytes, 0))>>20|8), 12) //nolint:gosec // it isn't negative
}

// memoryFor is the most memory that is of use for sorting the spool of records of so many bytes. A sort that
// merges its runs in one pass is no faster with more, and the collector lets the heap grow to thrice what is held.
func memoryFor(recordBytes int64) int64 {
	return max(spill.OnePassMemory(recordBytes/2), 2<<20) // a spool is seldom half the size of its records
}

func (s *spool) close() {
	if s.sorter.Close(); s.sorted != nil {
		s.sorted.Close()
	}
}

func rangeKey(i int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(i)) } //nolint:gosec // see rangesFor

// spoolWriter buffers one walker's entries for a spool, with a block for each range. It keeps its first error.
type spoolWriter struct {
	to     *spool
	blocks [][]byte
	err    error
}

// These flags share a byte with an entry's kind, and say which optional parts follow.
const (
	hasVariant = 1 << (5 + iota)
	hasCount
	hasText
)

func (s *spoolWriter) write(e *entry, withText bool) {
	i := int(e.hash>>48) & (len(s.blocks) - 1) //nolint:gosec // 16 bits
	b := binary.AppendUvarint(binary.LittleEndian.AppendUint64(s.blocks[i], e.hash), uint64(e.field))
	flags := len(b)
	if b = append(b, byte(e.kind)); e.kind == kindDBRef {
		b = binary.AppendUvarint(b, uint64(e.entity))
	}
	if e.kind.identifies() {
		b = binary.LittleEndian.AppendUint32(b, e.records)
	}
	if e.variant != 0 {
		b[flags] |= hasVariant
		b = binary.LittleEndian.AppendUint32(b, e.variant)
	}
	if e.count != 1 {
		b[flags] |= hasCount
		b = binary.AppendUvarint(b, uint64(e.count)) //nolint:gosec // it is positive
	}
	if withText {
		b[flags] |= hasText
		b = append(binary.AppendUvarint(b, uint64(len(e.text))), e.text...)
	}
	if s.blocks[i] = b; len(b) >= blockSize-32 {
		s.send(i)
	}
}

func (s *spoolWriter) send(i int) {
	if block := s.blocks[i]; s.err == nil && len(block) > 0 {
		s.err = s.to.sorter.Add(rangeKey(i), block)
		s.to.sizes[i].Add(int64(len(block)))
	}
	s.blocks[i] = s.blocks[i][:0]
}

func (s *spoolWriter) finish() error {
	for i := range s.blocks {
		s.send(i)
	}
	return s.err
}

// read sets e to the first entry of a block, and returns the rest.
//
//nolint:gosec // each number was written from the type that it is read into
func (e *entry) read(b []byte) []byte {
	next := func() uint64 {
		number, size := binary.Uvarint(b)
		b = b[size:]
		return number
	}
	*e, b = entry{value: value{hash: binary.LittleEndian.Uint64(b)}, count: 1}, b[8:]
	e.field = uint32(next())
	flags := b[0]
	if e.kind, b = kind(flags%hasVariant), b[1:]; e.kind == kindDBRef {
		e.entity = uint32(next())
	}
	if e.kind.identifies() {
		e.records, b = binary.LittleEndian.Uint32(b), b[4:]
	}
	if flags&hasVariant != 0 {
		e.variant, b = binary.LittleEndian.Uint32(b), b[4:]
	}
	if flags&hasCount != 0 {
		e.count = int64(next())
	}
	if flags&hasText != 0 {
		length := next()
		e.text, b = b[:length], b[length:]
	}
	return b
}
