package rawbson

import "slices"

// These bound what a writer remembers of documents whose keys are data.
const (
	maxSpellings = 1000
	maxBranches  = 8
	maxSpelled   = 128
)

// spelling is a node in a tree of the sequences of field names that a writer has seen. The path to it is the names that came
// before it in some document. Its name is known to differ from those and is already quoted, so a later document with the same
// sequence needs neither step. A nil spelling is a sequence that is not remembered.
type spelling struct {
	key Key
	// quoted ends with the colon.
	quoted []byte
	// next has the fields that have followed, the latest first.
	next []*spelling
	// inner is the start of the documents in this field's value.
	inner *spelling
}

func (s *spelling) guess() *Key {
	if s == nil || len(s.next) == 0 {
		return nil
	}
	return &s.next[0].key
}

// follow returns the field of that name that has followed s, and makes it the next guess.
func (s *spelling) follow(name []byte) *spelling {
	for i := 0; s != nil && i < len(s.next); i++ {
		if s.next[i].key.Name == string(name) {
			s.next[0], s.next[i] = s.next[i], s.next[0]
			return s.next[0]
		}
	}
	return nil
}

func (s *spelling) start() *spelling {
	if s == nil {
		return nil
	}
	return s.inner
}

// remember adds a field that has followed s, if there is room.
func (w *JSONWriter) remember(s *spelling, name, quoted []byte) *spelling {
	if s == nil || w.err != nil || w.spellings == maxSpellings || len(s.next) == maxBranches || len(name) > maxSpelled {
		return nil
	}
	w.spellings++
	next := &spelling{key: NewKey(string(name)), quoted: slices.Clone(quoted), inner: &spelling{}}
	s.next = append(s.next, next)
	return next
}
