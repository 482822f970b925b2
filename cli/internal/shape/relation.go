package shape

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/core"
)

// relation is something that a source gives fields of: the main source, a joined entity, or the elements of an array in a
// document.
type relation struct {
	id   int
	name string // for messages
	// entity is the entity that the relation is or, for elements, is inside. doc describes one row as if it were a field, so
	// doc.Fields are the row's fields.
	entity *core.Entity
	doc    core.Field
	// isElement is set for the elements of an array, and join for a joined entity.
	isElement bool
	join      *joined

	// declared has the types that `fields:` gives, by quoted path.
	declared map[string]core.Type

	picks []*pick
	byKey map[string]*pick
	// picksByConjunct has, for each conjunct of the flow's `where:`, how many of the picks it and the conjuncts before it read.
	// Picks are in the order of their first use.
	picksByConjunct []int
	// trees lists the relation's arrays that `recurse` reads. tree is set if the relation is the elements of such an array.
	trees []*treeRead
	tree  *treeRead
}

// pick is a column that the source is asked to read of a relation: one path, in one form.
type pick struct {
	core.Selection
	index int
	uses  int
	// site is the first place that uses the pick. A value that can't be read is reported there.
	site     site
	elements *relation // for FormElements
}

// choose returns the pick for a selection, and adds it if it is new. The selection's Except is not compared, so selections that
// differ only in that must have different tags.
func (r *relation) choose(selection core.Selection, tag string, at site) *pick {
	key := fmt.Sprintf("%q %d %s %t %s", selection.Path, selection.Form, selection.Type, selection.Type.Extended, tag)
	if r.byKey[key] == nil {
		r.byKey[key] = &pick{Selection: selection, index: len(r.picks), site: at}
		r.picks = append(r.picks, r.byKey[key])
	}
	r.byKey[key].uses++
	return r.byKey[key]
}

// typeOf returns a field's type. If the field has a collation of its own, such as text that sorts by locale, the type says so,
// so that expressions don't order it bytewise.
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

// selections returns what to ask the source for. Call it only after the last pick is chosen.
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

// fieldOf returns the field of a document that has the name. It never returns the catch-all, whose name is not one of the
// source's.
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

// canHaveFields reports whether a row is a document, and so may have any field, whatever discovery saw.
func (r *relation) canHaveFields() bool {
	return r.entity.Schemaless && (!r.isElement || r.doc.Type.Kind == core.KindJSON)
}

// keyPicks picks the fields of the entity's key. With asMixed, a document's key is read as mixed, so that the result does not
// depend on the type that discovery inferred.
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

// keyIsAmong reports whether the entity has a unique key, and each of its fields is among the bases.
func (r *relation) keyIsAmong(l *level, bases []string) bool {
	return r.entity.KeyUnique && len(r.entity.Key) > 0 && !slices.ContainsFunc(r.entity.Key, func(name string) bool {
		return !slices.Contains(bases, r.identify(l, []string{name}))
	})
}

func dotted(path []string) string { return strings.Join(path, ".") }
