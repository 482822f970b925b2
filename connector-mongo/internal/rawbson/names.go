package rawbson

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
)

// RepeatedName is the error for a document that has two fields of one name.
func RepeatedName(name []byte) error {
	return fmt.Errorf("the field %q appears twice in one document", Shorten(name))
}

// Key is a field's name, ready for [Iter.NextLike].
type Key struct {
	Name string
	// head is the first eight bytes of the name and its zero, and mask has the bits that count.
	head, mask uint64
}

// NewKey returns the key of a name. Guess only names that a document has had, which hold no zero.
func NewKey(name string) Key {
	var head [8]byte
	copy(head[:], name)
	return Key{Name: name, head: binary.LittleEndian.Uint64(head[:]), mask: math.MaxUint64 >> (8 * max(7-len(name), 0))}
}

func (k *Key) begins(data []byte) bool {
	return len(data) > len(k.Name) && data[len(k.Name)] == 0 && string(data[:len(k.Name)]) == k.Name
}

// nameStack holds the field names of the documents that are being walked, outermost first.
type nameStack [][]byte

// nameSet finds the repeats among one document's names. Most documents are small, and a
// one-word filter spares them nearly every comparison.
type nameSet struct {
	base   int // where its names start in the stack
	filter uint64
	large  map[string]struct{}
}

const smallDocument = 48

// add reports whether name is new to the set.
func (s *nameSet) add(stack *nameStack, name []byte) bool {
	if s.large != nil {
		before := len(s.large)
		s.large[string(name)] = struct{}{}
		return len(s.large) > before
	}
	hash := len(name)
	if hash > 0 {
		hash += 7*int(name[0]) + 13*int(name[len(name)-1])
	}
	bit := uint64(1) << (hash & 63)
	if s.filter&bit != 0 {
		for _, other := range (*stack)[s.base:] {
			if bytes.Equal(name, other) {
				return false
			}
		}
	}
	s.filter |= bit
	*stack = append(*stack, name)
	if names := (*stack)[s.base:]; len(names) > smallDocument {
		s.large = make(map[string]struct{})
		for _, name := range names {
			s.large[string(name)] = struct{}{}
		}
	}
	return true
}

// addFirst adds so many of a document's names, which are known to differ.
func (s *nameSet) addFirst(stack *nameStack, document []byte, count int) {
	for it := Walk(document); count > 0 && it.Next(); count-- {
		s.add(stack, it.Name())
	}
}

// isTag reports whether name, less its leading dollar signs, is one that marks a scalar in
// Extended JSON. A document's own field of such a name is written with one more dollar sign.
func isTag(name []byte) bool {
	if len(name) == 0 || name[0] != '$' {
		return false
	}
	switch string(bytes.TrimLeft(name, "$")) {
	case "oid", "date", "numberInt", "numberLong", "numberDouble", "numberDecimal", "binary", "uuid", "timestamp",
		"regularExpression", "code", "scope", "symbol", "dbPointer", "minKey", "maxKey", "undefined":
		return true
	}
	return false
}
