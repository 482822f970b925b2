package decode

import (
	"slices"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// place is a path that some selection reads, with what the current record has there. The places
// form a tree, so that one walk of a document serves every selection.
type place struct {
	rawbson.Key
	index    int // among its parent's children
	children []*place
	byName   map[string]*place
	rests    []*rest
	// first is the child that came first in the last document, and next the sibling that followed this place. Documents mostly keep
	// their order, so these guesses spare a map lookup.
	first, next *place

	value rawbson.Value
	err   error // why the value can't be trusted
}

// rest gathers the fields of a document that are not excepted.
type rest struct {
	except   []bool // by the index of a child; those past its end are not excepted
	document []byte // begun, and not ended
}

// at returns the place at the end of a path, adding what is missing.
func (p *place) at(path ...string) *place {
	for _, name := range path {
		child := p.byName[name]
		if child == nil {
			if p.byName == nil {
				p.byName = map[string]*place{}
			}
			child = &place{Key: rawbson.NewKey(name), index: len(p.children)}
			p.byName[name], p.children = child, append(p.children, child)
		}
		p = child
	}
	return p
}

func (p *place) restExcept(names []string) *rest {
	r := &rest{document: make([]byte, 4)}
	for _, name := range names {
		p.at(name)
	}
	for _, child := range p.children {
		r.except = append(r.except, slices.Contains(names, child.Name))
	}
	p.rests = append(p.rests, r)
	return r
}

func (p *place) key() *rawbson.Key {
	if p == nil {
		return nil
	}
	return &p.Key
}

// bind gives this place its value, and those below it theirs.
func (p *place) bind(value rawbson.Value) {
	p.value, p.err = value, nil
	if p.children != nil || p.rests != nil {
		p.descend()
	}
}

func (p *place) descend() {
	for _, child := range p.children {
		child.value.Type, child.err = rawbson.Absent, p.err
	}
	for _, r := range p.rests {
		r.document = r.document[:4]
	}
	if p.value.Type == rawbson.Document && p.err == nil {
		p.walk()
	}
	for _, child := range p.children {
		if child.children != nil || child.rests != nil {
			child.descend()
		}
	}
}

func (p *place) walk() {
	guess := &p.first
	it := rawbson.Walk(p.value.Data)
	for {
		child := *guess
		found, guessed := it.NextLike(child.key())
		if !found {
			break
		}
		if !guessed {
			if child = p.byName[string(it.Name())]; child != nil {
				*guess = child
			}
		}
		if child != nil {
			if child.value.Type != rawbson.Absent {
				child.err = rawbson.RepeatedName(it.Name())
			}
			child.value, guess = it.Value(), &child.next
		}
		for _, r := range p.rests {
			if child == nil || child.index >= len(r.except) || !r.except[child.index] {
				r.document = rawbson.AppendField(r.document, it.Name(), it.Value())
			}
		}
	}
	if p.err = it.Err(); p.err != nil {
		for _, child := range p.children {
			child.err = p.err
		}
	}
}
