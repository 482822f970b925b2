package shape

import (
	"cmp"
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// reading describes which parts of a value a flow reads. Unread compares it with what discovery found.
type reading struct {
	whole    bool
	fields   map[string]*reading
	elements *reading
	// rests has an entry for each `$rest` or catch-all column that reads the value, which lists the fields that it does not
	// read.
	rests [][]string
	// tree is set on the array that `recurse` follows. It points back to the reading of the top level's elements, since every
	// depth is read alike.
	tree *reading
}

// treeRead is an array that the source gives whole for `recurse`. path leads to it, and via is the path of `recurse`.
type treeRead struct {
	path, via []string
	// paths are what is used of each element.
	paths [][]string
}

func (r *reading) at(path []string) *reading {
	for _, name := range path {
		if r.fields == nil {
			r.fields = map[string]*reading{}
		}
		if r.fields[name] == nil {
			r.fields[name] = &reading{}
		}
		r = r.fields[name]
	}
	return r
}

func (r *reading) each() *reading {
	if r.elements == nil {
		r.elements = &reading{}
	}
	return r.elements
}

// add notes what has been picked of a relation.
func (r *reading) add(rel *relation) *reading {
	for _, p := range rel.picks {
		trees := slices.DeleteFunc(slices.Clone(rel.trees), func(t *treeRead) bool { return !slices.Equal(t.path, p.Path) })
		switch at := r.at(p.Path); {
		case p.Form == core.FormPresence:
		case p.Form == core.FormRest:
			at.rests = append(at.rests, p.Except)
		case p.elements != nil:
			at.each().add(p.elements)
		case p.uses == len(trees) && p.Type.Equal(mixed):
			for _, t := range trees {
				at.each().at(t.via).tree = at.elements
				for _, path := range t.paths {
					at.elements.at(path).whole = true
				}
			}
		default:
			at.whole = true
		}
	}
	return r
}

// readings has what is read of each entry of `from:`.
func (c *compiler) readings() []*reading {
	readings := []*reading{new(reading).add(c.mainSource)}
	for _, j := range c.joins {
		readings = append(readings, new(reading).add(j.rel))
	}
	return readings
}

// Reader is one entry of a flow's `from:`, by its index.
type Reader struct {
	Program *Program
	From    int
}

// Unread returns the paths of an entity's discovered fields that none of its readers reads. If a whole subdocument is unread,
// it is listed once, without its fields.
func Unread(entity core.Entity, readers []Reader) []string {
	u := unread{listed: map[string]bool{}, treePaths: map[*reading]string{}}
	var readings []*reading
	for _, reader := range readers {
		readings = append(readings, reader.Program.readings[reader.From])
	}
	u.inside(core.Field{Fields: entity.Fields}, "", readings)
	return u.paths
}

type unread struct {
	paths  []string
	listed map[string]bool
	// treePaths has the path at which each reading was first met. It makes a field that is unread at every depth of a tree be
	// listed once, under the top level's path.
	treePaths map[*reading]string
}

func (u *unread) inside(doc core.Field, path string, readings []*reading) {
	if slices.ContainsFunc(readings, func(r *reading) bool { return r.whole }) {
		return
	}
	for _, field := range doc.Fields {
		var within []*reading
		for _, r := range readings {
			if slices.ContainsFunc(r.rests, func(except []string) bool { return !slices.Contains(except, field.Name) }) {
				within = append(within, &reading{whole: true})
			} else if inner := r.fields[field.Name]; inner.readsAny() {
				within = append(within, inner)
			}
		}
		if name := field.Name; !field.Rest {
			if path != "" {
				name = path + "." + name
			}
			u.visit(field, name, within)
		}
	}
	if doc.Elem == nil {
		return
	}
	var within []*reading
	path += "[]"
	for _, r := range readings {
		if r.elements != nil {
			within, u.treePaths[r.elements] = append(within, r.elements), cmp.Or(u.treePaths[r.elements], path)
		}
		if r.tree != nil {
			within, path = append(within, r.tree), u.treePaths[r.tree]
		}
	}
	u.visit(*doc.Elem, path, within)
}

func (u *unread) visit(field core.Field, path string, readings []*reading) {
	if len(readings) > 0 {
		u.inside(field, path, readings)
	} else if !u.listed[path] {
		u.paths, u.listed[path] = append(u.paths, path), true
	}
}

// readsAny reports whether any part of the value is read. A test with `missing` does not count.
func (r *reading) readsAny() bool {
	if r == nil {
		return false
	}
	for _, inner := range r.fields {
		if inner.readsAny() {
			return true
		}
	}
	return r.whole || r.elements != nil || r.rests != nil || r.tree != nil
}
