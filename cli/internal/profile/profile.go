// Package profile describes what a source holds: each field's types and values at any depth, and the references between
// entities. It only reads, in bounded memory, and gives the same result each time.
//
// [Take] makes a [Profile]. [Named.WriteText] and [HTML] show it. Take works in three steps:
//
//   - Walkers read the records, and build a tree of nodes with counts, ranges and shapes for each path (read.go, walk.go,
//     node.go). They also write a hash of every value to a spool on disk (spool.go).
//   - The spool is counted, which gives distinct counts, commonest values and the values that two fields share (count.go).
//   - The shared values and the fields' names decide which fields refer to keys (references.go), and which to other unique
//     fields (unique.go, overlap.go).
package profile

import (
	"iter"
	"slices"
)

// Profile describes some entities of one source.
type Profile struct {
	// Entities are in the order asked.
	Entities   []*Entity   `json:"entities"`
	References []Reference `json:"references"`
}

// Entity is a table or a collection.
type Entity struct {
	// Name is as it was asked for.
	Name string `json:"name"`
	// Records is how many were read. Sampled means that there are more.
	Records int64 `json:"records"`
	Sampled bool  `json:"sampled,omitempty"`
	// Unreadable counts the records that the source could not decode. They are in no other figure.
	Unreadable int64    `json:"unreadable,omitempty"`
	Key        []string `json:"key,omitempty"`
	Fields     []*Field `json:"fields"`
	// Others describes the top-level fields whose names are data, and Cut is as in a [Field].
	Others *Map `json:"others,omitempty"`
	Cut    bool `json:"cut,omitempty"`
}

// Type is the type of one value.
type Type string

// The common types. The others are time, interval, regex and other.
const (
	Null      Type = "null"
	Bool      Type = "bool"
	Int       Type = "int"
	Double    Type = "double"
	Decimal   Type = "decimal"
	String    Type = "string"
	Binary    Type = "binary"
	UUID      Type = "uuid"
	ObjectID  Type = "objectId"
	Timestamp Type = "timestamp"
	Date      Type = "date"
	Object    Type = "object"
	Array     Type = "array"
	// DBRef is an object of `$ref` and `$id`. It counts as one value, and has no Fields.
	DBRef Type = "dbref"
)

// Field describes the values at one place in the records: a field, the elements of an array, or the
// values of an object whose names are data.
type Field struct {
	// Name is empty for elements and for a map's values.
	Name string `json:"name,omitempty"`
	// Path is for people: `items[].sku`, or `title.*` for a map's values.
	Path string `json:"path"`
	// Present counts the values, nulls included. Absent counts the objects or records that lack the field.
	Present int64 `json:"present"`
	Absent  int64 `json:"absent"`
	// Types add up to Present. The commonest is first.
	Types []TypeCount `json:"types"`
	// Shapes counts the strings that have a known shape. The commonest is first.
	Shapes []ShapeCount `json:"shapes,omitempty"`

	// Distinct counts the different values, apart from nulls, objects and arrays.
	Distinct Figure `json:"distinct"`
	// Commonest has up to five values that repeat and make up over 0.5% each.
	Commonest  []ValueCount `json:"commonest,omitempty"`
	Uniqueness Uniqueness   `json:"uniqueness,omitempty"`
	// Withheld means that its name, such as `password`, suggests secrets, so that no value or range is given.
	Withheld bool `json:"withheld,omitempty"`
	// CaseClashes counts the different strings that lower() would do away with.
	CaseClashes int64 `json:"case_clashes,omitempty"`
	// WithNUL counts the strings that have the character U+0000, which PostgreSQL can't store.
	WithNUL int64 `json:"with_nul,omitempty"`
	// Untrimmed counts the strings that start or end with a space.
	Untrimmed int64 `json:"untrimmed,omitempty"`
	// Decimals is the most digits after the point, less trailing zeros, in its numbers and in its strings that spell one.
	Decimals int `json:"decimals,omitempty"`

	// Fields are those of its objects. An object whose names are data has Map instead.
	Fields []*Field `json:"fields,omitempty"`
	Map    *Map     `json:"map,omitempty"`
	// Elements describes what its arrays hold.
	Elements *Field `json:"elements,omitempty"`
	// Tree is set on an array of objects that hold more such objects. Elements then covers every level.
	Tree *Tree `json:"tree,omitempty"`
	// Cut means that there is more inside than a profile describes: too deep, or too many fields.
	Cut bool `json:"cut,omitempty"`
}

// TypeCount describes a field's values of one type.
type TypeCount struct {
	Type  Type  `json:"type"`
	Count int64 `json:"count"`
	// Min and Max are given for numbers and times.
	Min string `json:"min,omitempty"`
	Max string `json:"max,omitempty"`
	// Lengths is given for strings (in characters), binaries (in bytes) and arrays.
	Lengths *Lengths `json:"lengths,omitempty"`
}

// Lengths sums up the lengths of some values.
type Lengths struct {
	Min  int64   `json:"min"`
	Max  int64   `json:"max"`
	Mean float64 `json:"mean"`
}

// Shape is what a string looks like.
type Shape string

// The shapes.
const (
	ShapeEmpty    Shape = "empty"
	ShapeObjectID Shape = "objectId"
	ShapeUUID     Shape = "uuid"
	ShapeInteger  Shape = "integer"
	ShapeNumber   Shape = "number"
	ShapeBool     Shape = "bool"
	ShapeEmail    Shape = "email"
	ShapeURL      Shape = "url"
	ShapeDate     Shape = "date"
)

// ShapeCount counts a field's strings of one shape. Each spelling of a date has its own.
type ShapeCount struct {
	Shape Shape `json:"shape"`
	// Format is a date's spelling, as to_timestamp takes it.
	Format string `json:"format,omitempty"`
	// Or is another that fits as well, if no date shows whether the day or the month comes first.
	Or    string `json:"or,omitempty"`
	Count int64  `json:"count"`
}

// Figure is a count. It is an estimate if it comes from a sample.
type Figure struct {
	Count     int64 `json:"count"`
	Estimated bool  `json:"estimated,omitempty"`
}

// ValueCount says how often a value occurs.
type ValueCount struct {
	Type  Type   `json:"type"`
	Value string `json:"value"`
	// Unshown means that the value is binary or long, and so is not given.
	Unshown bool `json:"unshown,omitempty"`
	Figure
}

// Uniqueness says whether a field's values repeat. Nulls don't count. It is an estimate where Distinct is.
type Uniqueness string

const (
	// Unique values all differ, even if case is ignored.
	Unique Uniqueness = "unique"
	// UniqueButForCase values all differ, but some only by case, so that lower() would make them clash.
	UniqueButForCase Uniqueness = "unique_but_for_case"
)

// Map describes objects whose names are data, such as locales or ids.
type Map struct {
	// Names describes the names, as strings.
	Names  *Field `json:"names"`
	Values *Field `json:"values"`
}

// Tree describes an array whose elements hold further elements of their own kind.
type Tree struct {
	// Via is the elements' field that holds the next level, as `recurse` takes it.
	// It is among the Fields of the tree's Elements, with no Elements of its own.
	Via string `json:"via"`
	// Depth is the greatest number of levels.
	Depth int `json:"depth"`
}

// Form is how a reference is written.
type Form string

const (
	// FormKey is a value of the key's own type, such as an ObjectId.
	FormKey Form = "key"
	// FormString is the key's text, such as an ObjectId in hex.
	FormString Form = "string"
	// FormDBRef names the entity too.
	FormDBRef Form = "dbref"
)

// Reference is a field whose values are those of an entity's key, or of another of its unique fields.
type Reference struct {
	// Entity and Path name the field. For an array of keys, Path is that of its elements.
	Entity string `json:"entity"`
	Path   string `json:"path"`
	Field  *Field `json:"-"`
	// To is the entity referred to. ToField is the name of its key or, if NonKey is set, the path of another unique field.
	To      string `json:"to"`
	ToField string `json:"to_field"`
	NonKey  bool   `json:"non_key,omitempty"`
	// Target is the field that ToField names.
	Target *Field `json:"-"`
	// Forms has those that occur, the commonest first.
	Forms   []Form `json:"forms"`
	InArray bool   `json:"in_array,omitempty"`
	// Declared means that the source has a foreign key for it.
	Declared bool `json:"declared,omitempty"`
	// Values counts the references, and Dangling those that match no record.
	Values   int64  `json:"values"`
	Dangling Figure `json:"dangling"`
}

// Entity returns the entity of that name, or nil.
func (p *Profile) Entity(name string) *Entity {
	if i := slices.IndexFunc(p.Entities, func(e *Entity) bool { return e.Name == name }); i >= 0 {
		return p.Entities[i]
	}
	return nil
}

// ReferencesOf returns the references that a field makes. There are several if its values lead to several entities.
func (p *Profile) ReferencesOf(field *Field) []Reference {
	return slices.DeleteFunc(slices.Clone(p.References), func(r Reference) bool { return r.Field != field })
}

// Count says how many of the field's values have a type.
func (f *Field) Count(t Type) int64 {
	if i := slices.IndexFunc(f.Types, func(c TypeCount) bool { return c.Type == t }); i >= 0 {
		return f.Types[i].Count
	}
	return 0
}

// All yields each field at any depth, and then what is inside it. A map's Names are left out.
func (e *Entity) All() iter.Seq[*Field] {
	return func(yield func(*Field) bool) { visit(&Field{Fields: e.Fields, Map: e.Others}, false, yield) }
}

// shown is All with the maps' Names.
func (e *Entity) shown() iter.Seq[*Field] {
	return func(yield func(*Field) bool) { visit(&Field{Fields: e.Fields, Map: e.Others}, true, yield) }
}

func visit(outer *Field, withNames bool, yield func(*Field) bool) bool {
	inside := slices.Clone(outer.Fields)
	if outer.Map != nil && withNames {
		inside = append(inside, outer.Map.Names)
	}
	if outer.Map != nil {
		inside = append(inside, outer.Map.Values)
	}
	if outer.Elements != nil {
		inside = append(inside, outer.Elements)
	}
	return !slices.ContainsFunc(inside, func(f *Field) bool { return !yield(f) || !visit(f, withNames, yield) })
}
