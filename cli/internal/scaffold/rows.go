package scaffold

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// rows is a place in the source that gives a target's rows: the records, the elements of an array, the
// entries of an object, or a subdocument.
type rows struct {
	// from is the array, object or subdocument. It is nil for records.
	from                   *value
	unnest, recurse, where string
	count                  int64
	// values has all that a column can read, each subdocument before its fields.
	values []*value
	// id is the field that identifies a row, if there is one. item is the element or the entry's value, and name the entry's name.
	id, item, name *value
}

// value is something that a column can read.
type value struct {
	*profile.Field
	// path leads to it from the row, and is empty for the row itself.
	path   []string
	phrase phrase
	expr   string
	// outer is the subdocument that it is in.
	outer *value
	// lacking counts the rows in which it is absent or null.
	lacking int64
	// single is set for the elements of a field that is only sometimes an array. It describes that field, whose other values
	// each count as one element.
	single *profile.Field
	read   bool
	// referred caches the result of allReferences.
	referred *[]profile.Reference
}

// add lists fields, and the fields in those. prefix comes before each one's expression.
func (r *rows) add(prefix string, outer *value, fields []*profile.Field) {
	for _, field := range fields {
		v := &value{Field: field, path: []string{field.Name}, outer: outer, lacking: r.count - field.Present + field.Count(profile.Null)}
		if outer != nil {
			v.path = slices.Concat(outer.path, v.path)
		}
		v.phrase, v.expr = phraseOf(v.path...), prefix+reference(v.path...)
		r.values = append(r.values, v)
		r.add(prefix, v, field.Fields)
	}
}

// field returns the row's own field of that name, or nil.
func (r *rows) field(name string) *value {
	return find(r.values, func(v *value) bool { return slices.Equal(v.path, []string{name}) })
}

func find[T any](all []*T, wanted func(*T) bool) *T {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i]
	}
	return nil
}

// recordsOf returns the rows that are an entity's records. Their fields are those that discovery found, since a flow can name
// no others.
func recordsOf(entity core.Entity, seen *profile.Entity) *rows {
	r := &rows{count: seen.Records}
	described := map[string]*profile.Field{}
	for _, field := range seen.Fields {
		described[field.Name] = field
	}
	for _, field := range entity.Fields {
		if described[field.Name] == nil {
			described[field.Name] = &profile.Field{Name: field.Name, Path: field.Name}
		}
		if !field.Rest {
			r.add("", nil, []*profile.Field{described[field.Name]})
		}
	}
	if len(entity.Key) == 1 {
		r.id = r.field(entity.Key[0])
	}
	return r
}

func (r *rows) setItem(expr string, field *profile.Field) {
	r.item = &value{Field: field, expr: expr, lacking: field.Count(profile.Null)}
	r.values = append(r.values, r.item)
}

// elementsOf returns the rows that are an array's elements. A value that is no array counts as an array of one.
func elementsOf(array *value) *rows {
	r := &rows{from: array, unnest: array.expr, count: array.Elements.Present}
	r.setItem("$item", array.Elements)
	if !array.only(profile.Array) {
		r.unnest, r.item.single = "as_array("+array.expr+")", array.Field
	}
	fields := array.Elements.Fields
	if array.Tree != nil {
		r.recurse = reference(array.Tree.Via)
		fields = slices.DeleteFunc(slices.Clone(fields), func(field *profile.Field) bool { return field.Name == array.Tree.Via })
	}
	r.add("", r.item, fields)
	r.id = find(r.values, func(v *value) bool {
		return v.outer == r.item && (v.Name == documentID || v.Name == "id") && v.lacking == 0 && v.Uniqueness != ""
	})
	return r
}

// entriesOf returns the rows that are an object's entries. The object need not be one that the profile found to be a map.
func entriesOf(object *value) *rows {
	entries := object.Map
	if entries == nil {
		entries = &profile.Map{Names: &profile.Field{Path: object.Path}, Values: pooled(object.Path+".*", object.Fields)}
	}
	r := &rows{from: object, unnest: "entries(" + object.expr + ")", count: entries.Values.Present}
	r.name = &value{Field: entries.Names, expr: "$item.key"}
	r.values = []*value{r.name}
	r.setItem("$item.value", entries.Values)
	r.add("$item.value.", r.item, entries.Values.Fields)
	return r
}

// pooled describes the values of several fields as if they were one field. It adds up their counts, and has no distinct count.
func pooled(path string, fields []*profile.Field) *profile.Field {
	pool, inner := &profile.Field{Path: path}, map[string][]*profile.Field{}
	var order []string
	for _, field := range fields {
		pool.Present, pool.Shapes = pool.Present+field.Present, append(pool.Shapes, field.Shapes...)
		pool.Untrimmed, pool.Decimals = pool.Untrimmed+field.Untrimmed, max(pool.Decimals, field.Decimals)
		pool.Distinct.Estimated = field.Distinct.Estimated
		for _, t := range field.Types {
			if i := slices.IndexFunc(pool.Types, func(other profile.TypeCount) bool { return other.Type == t.Type }); i >= 0 {
				pool.Types[i].Count += t.Count
				pool.Types[i].Min, pool.Types[i].Max = "", "" // the first field's range says nothing of the others
			} else {
				pool.Types = append(pool.Types, t)
			}
		}
		for _, f := range field.Fields {
			if inner[f.Name] = append(inner[f.Name], f); len(inner[f.Name]) == 1 {
				order = append(order, f.Name)
			}
		}
	}
	for _, name := range order {
		field := pooled(path+"."+name, inner[name])
		field.Name = name
		pool.Fields = append(pool.Fields, field)
	}
	return pool
}

// subdocumentOf gives one row for each of outer's rows that has the subdocument.
func subdocumentOf(object *value) *rows {
	r := &rows{from: object, where: object.expr + " is not null", count: object.Count(profile.Object)}
	r.add(object.expr+".", nil, object.Fields)
	return r
}

// only reports whether every value but the nulls has one of some types.
func (v *value) only(types ...profile.Type) bool { return v.otherThan(types...) == 0 }

// otherThan counts the values that are not null, and have none of some types.
func (v *value) otherThan(types ...profile.Type) (count int64) {
	for _, t := range v.types() {
		if !slices.Contains(types, t.Type) {
			count += t.Count
		}
	}
	return count
}

func (v *value) has(types ...profile.Type) bool { return v.otherThan() > v.otherThan(types...) }

// types leaves out null. A type may come twice.
func (v *value) types() []profile.TypeCount {
	all := slices.Clone(v.Types)
	if v.single != nil {
		all = append(all, slices.DeleteFunc(slices.Clone(v.single.Types), func(t profile.TypeCount) bool { return t.Type == profile.Array })...)
	}
	return slices.DeleteFunc(all, func(t profile.TypeCount) bool { return t.Type == profile.Null })
}

// shaped counts the strings that have one of some shapes.
func (v *value) shaped(shapes ...profile.Shape) (count int64) {
	for _, shape := range v.Shapes {
		if slices.Contains(shapes, shape.Shape) {
			count += shape.Count
		}
	}
	return count
}

// isScalar reports whether the value could fill a scalar column: some record has a scalar there, or none has anything.
func (v *value) isScalar() bool {
	return !v.has(profile.Object, profile.Array) || !v.only(profile.Object, profile.Array)
}

// references returns the keys that the profile found the value to refer to.
func (v *value) references(seen *profile.Profile) []profile.Reference {
	return slices.DeleteFunc(slices.Clone(v.allReferences(seen)), func(r profile.Reference) bool { return r.NonKey })
}

// nonKeyReference returns the value's reference to a unique field that is not the key, if it refers to nothing else.
func (v *value) nonKeyReference(seen *profile.Profile) *profile.Reference {
	if all := v.allReferences(seen); len(all) == 1 && all[0].NonKey {
		return &all[0]
	}
	return nil
}

func (v *value) allReferences(seen *profile.Profile) []profile.Reference {
	if v.referred != nil {
		return *v.referred
	}
	found := seen.ReferencesOf(v.Field)
	if v.referred = &found; v.single == nil {
		return found
	}
	for _, single := range seen.ReferencesOf(v.single) {
		if i := slices.IndexFunc(found, func(r profile.Reference) bool { return r.To == single.To && r.ToField == single.ToField }); i >= 0 {
			found[i].Values += single.Values
			found[i].Dangling.Count += single.Dangling.Count
		} else {
			found = append(found, single)
		}
	}
	return found
}

// asKey returns an expression for the key that a reference holds. For a DBRef, that is its `$id`.
func (v *value) asKey() string {
	if !v.has(profile.DBRef) {
		return v.expr
	}
	return "coalesce(" + v.expr + `."$id", ` + v.expr + ")"
}

// asText casts an expression of the value, unless it is sure to be text.
func (v *value) asText(expr string) string {
	if v.single == nil && len(v.types()) == 1 && v.only(profile.String, profile.ObjectID) && len(v.path) > 0 {
		return expr
	}
	return expr + "::text"
}

// isRead reports whether a column or a child reads the value, or a subdocument that it is in.
func (v *value) isRead() bool { return v.read || v.outer != nil && v.outer.isRead() }

// unread lists the outermost values of which no column or child reads anything.
func (r *rows) unread() (left []*value) {
	partly := map[*value]bool{}
	for _, v := range r.values {
		for outer := v.outer; v.read && outer != nil; outer = outer.outer {
			partly[outer] = true
		}
	}
	for _, v := range r.values {
		covered := v.outer != nil && !partly[v.outer] || v.isRead()
		// Of a field that is only sometimes an object, reading the fields leaves the other values behind.
		if !covered && (!partly[v] || !v.only(profile.Object)) {
			left = append(left, v)
		}
	}
	return left
}
