package spill

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

// A pair is stored as the lengths of its key and value, as varints, and then the key and the value.
const maxHeader = 2 * binary.MaxVarintLen64

func appendHeader(dst, key, value []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(len(key))), uint64(len(value)))
}

// parsePair splits the pair at the start of data, and returns its size. A size above len(data) means that data has only a part
// of the pair, and must be extended to at least that size.
func parsePair(data []byte) (key, value []byte, size int) {
	keyLen, n := binary.Uvarint(data)
	if n <= 0 {
		return nil, nil, len(data) + 1
	}
	valueLen, m := binary.Uvarint(data[n:])
	if m <= 0 {
		return nil, nil, len(data) + 1
	}
	split := n + m + int(keyLen)
	if size = split + int(valueLen); size > len(data) {
		return nil, nil, size
	}
	return data[n+m : split : split], data[split:size:size], size
}

func comparePairs(aKey, aValue, bKey, bValue []byte) int {
	if c := bytes.Compare(aKey, bKey); c != 0 {
		return c
	}
	return bytes.Compare(aValue, bValue)
}

// arena holds pairs in large chunks of bytes. Growing it copies nothing, and the garbage collector has few pointers to follow.
type arena struct {
	chunkSize int
	chunks    [][]byte
	spare     [][]byte // the empty chunks of earlier runs
	bytes     int64
	entries   []entry
}

type entry struct {
	// prefix is the first 16 bytes of the key. It decides most comparisons without reading the chunk.
	prefix        [2]uint64
	chunk, offset uint32
}

const entrySize = 24

// size counts the entries twice, since their slice is copied when it grows.
func (a *arena) size() int64 { return a.bytes + 2*entrySize*int64(len(a.entries)) }

func (a *arena) add(key, value []byte) {
	need := maxHeader + len(key) + len(value)
	last := len(a.chunks) - 1
	if last < 0 || cap(a.chunks[last])-len(a.chunks[last]) < need {
		a.addChunk(need)
		last++
	}
	var prefix [16]byte
	copy(prefix[:], key)
	chunk := a.chunks[last]
	a.entries = append(a.entries, entry{
		prefix: [2]uint64{binary.BigEndian.Uint64(prefix[:]), binary.BigEndian.Uint64(prefix[8:])},
		chunk:  uint32(last), offset: uint32(len(chunk)),
	})
	a.chunks[last] = append(append(appendHeader(chunk, key, value), key...), value...)
}

func (a *arena) addChunk(need int) {
	var chunk []byte
	if last := len(a.spare) - 1; last >= 0 && need <= a.chunkSize {
		chunk, a.spare = a.spare[last], a.spare[:last]
	} else {
		// Chunks start small, as most sorters never get more than a few pairs.
		chunk = make([]byte, 0, max(need, min(a.chunkSize, 4096+int(a.bytes))))
		a.spare = nil
	}
	a.chunks = append(a.chunks, chunk)
	a.bytes += int64(cap(chunk))
}

func (a *arena) pair(e entry) (key, value []byte) {
	key, value, _ = parsePair(a.chunks[e.chunk][e.offset:])
	return key, value
}

func (a *arena) sort() {
	slices.SortFunc(a.entries, func(x, y entry) int {
		if x.prefix[0] != y.prefix[0] {
			return cmp.Compare(x.prefix[0], y.prefix[0])
		}
		if x.prefix[1] != y.prefix[1] {
			return cmp.Compare(x.prefix[1], y.prefix[1])
		}
		xKey, xValue := a.pair(x)
		yKey, yValue := a.pair(y)
		return comparePairs(xKey, xValue, yKey, yValue)
	})
}

func (a *arena) reset() {
	for _, chunk := range a.chunks {
		if cap(chunk) == a.chunkSize {
			a.spare = append(a.spare, chunk[:0])
		}
	}
	a.chunks, a.bytes, a.entries = nil, 0, a.entries[:0]
}
