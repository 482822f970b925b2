package shape

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/core"
)

// relation is something whose fields a source delivers: the driver, a joined entity, or the
// elements of an array in a document.
type relation struct {
	id   int
	name string // for messages
	// entity is the one that it is, or is a part of. doc describes its rows as if each were a field.
	entity *core.Entity
	doc    core.Field
	// isElement marks the elements of an array, and join a joined entity.
	isElement bool
	join      *joined

	// declared has the types that `fields:` gives, by quoted path.
	declared map[string]core.Type

	picks []*pick
	byKey map[string]*pick
	// staged is how many of the picks each stage of the flow's `where:` depends on, with those before it.
	staged []int
	// trees are its arrays that `recurse` reads. tree is set if it is the elements of one.
	trees []*treeRead
	tree  *treeRead
}

// pick is a column that is read of a relation.
type pick struct {
	core.Selection
	index int
	uses  int
	// site is the first to use it, and is blamed for its faults.
	site     site
	elements *relation // for FormElements
}

// choose returns the pick for a selection, which it adds unless it is there. Picks that differ in
// Except need different tags.
func (r *relation) choose(selection core.Selection, tag string, at site) *pick {
	key := fmt.Sprintf("%q %d %s %t %s", selection.Path, selection.Form, selection.Type, selection.Type.Extended, tag)
	if r.byKey[key] == nil {
		r.byKey[key] = &pick{Selection: selection, index: len(r.picks), site: at}
		r.picks = append(r.picks, r.byKey[key])
	}
	r.byKey[key].uses++
	return r.byKey[key]
}

// typeOf returns a field's type, with the meaning that OwnOrder gives it if it has no other.
func typeOf(field core.Field) core.Type {
	if !field.OwnOrder || field.Type.Meaning != nil {
		return field.Type
	}
	unordered := &core.Meaning{Name: field.Type.String(), Kind: core.MeaningUnordered}
	if field.Native != nil {
		unordered.Name = field.Native.Name
	}
	return meaning.With(field.Type, unordered)
}

// onlyContainer returns [core.JSONArray] or [core.JSONObject] if discovery saw nothing else in a field.
func onlyContainer(field core.Field) core.JSONKind {
	switch {
	case len(field.Seen) > 0:
	case field.Elem != nil:
		return core.JSONArray
	case len(field.Fields) > 0 && !hasDBRefs(field):
		return core.JSONObject
	}
	return core.JSONNull
}

func hasDBRefs(field core.Field) bool {
	_, has := fieldOf(field, "$ref")
	return has
}

func typedForm(path []string, field core.Field) core.Selection {
	return core.Selection{Path: path, Type: field.Type, Native: field.Native}
}

func mixedForm(path []string, field core.Field) core.Selection {
	return core.Selection{Path: path, Type: mixed, Native: field.Native}
}

func nativeForm(path []string, native *core.Native) core.Selection {
	return core.Selection{Path: path, Form: core.FormNative, Type: opaque, Native: native}
}

// selections is what to ask the source for. It is called once all is picked.
func (r *relation) selections() []core.Selection {
	selections := make([]core.Selection, len(r.picks))
	for i, p := range r.picks {
		if selections[i] = p.Selection; p.elements == nil {
			continue
		}
		element := core.Type{Kind: core.KindStruct}
		selections[i].Each = p.elements.selections()
		for m, each := range selections[i].Each {
			element.Members = append(element.Members, core.Member{Name: strconv.Itoa(m), Type: each.Type})
		}
		selections[i].Type = core.ArrayOf(element)
	}
	return selections
}

// fieldOf returns a named field of a document; the catch-all has no name of its own in the source.
func fieldOf(doc core.Field, name string) (core.Field, bool) {
	for _, field := range doc.Fields {
		if field.Name == name && !field.Rest {
			return field, true
		}
	}
	return core.Field{}, false
}

func fieldNames(doc core.Field) (names []string) {
	for _, field := range doc.Fields {
		if !field.Rest {
			names = append(names, field.Name)
		}
	}
	return names
}

func (r *relation) has(name string) bool {
	_, found := fieldOf(r.doc, name)
	return found
}

// catchAll returns the field that takes what discovery did not list, if there is one.
func (r *relation) catchAll() (core.Field, bool) {
	if i := slices.IndexFunc(r.doc.Fields, func(f core.Field) bool { return f.Rest }); i >= 0 {
		return r.doc.Fields[i], true
	}
	if !r.isElement || !r.entity.Sampled && !r.doc.Open {
		return core.Field{}, false
	}
	rest := core.Field{Name: "_extra", Type: mixed, Rest: true}
	for r.has(rest.Name) {
		rest.Name += "_"
	}
	return rest, true
}

// canHaveFields reports whether bare names inside a row belong to it, whatever discovery has seen.
func (r *relation) canHaveFields() bool {
	return r.entity.Schemaless && (!r.isElement || r.doc.Type.Kind == core.KindJSON)
}

// keyPicks reads the entity's key in the form that least depends on what a sample saw.
func (r *relation) keyPicks(asMixed bool, at site) (picks []*pick) {
	for _, name := range r.entity.Key {
		field, found := fieldOf(r.doc, name)
		selection := typedForm([]string{name}, field)
		if r.entity.Schemaless && (asMixed || !found) {
			selection = mixedForm([]string{name}, field)
		}
		picks = append(picks, r.choose(selection, "", at))
	}
	return picks
}

func (r *relation) identify(l *level, path []string) string {
	return fmt.Sprintf("%d %d %q", l.id, r.id, path)
}

// keyIsAmong reports whether the operands with these bases tell the entity's records apart.
func (r *relation) keyIsAmong(l *level, bases []string) bool {
	return r.entity.KeyUnique && len(r.entity.Key) > 0 && !slices.ContainsFunc(r.entity.Key, func(name string) bool {
		return !slices.Contains(bases, r.identify(l, []string{name}))
	})
}

func dotted(path []string) string { return strings.Join(path, ".") }
