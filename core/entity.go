package core

import "encoding/json"

// Entity is a table, collection or view, as discovered. It is stored with the run and handed
// back to the source unchanged, so a source needs no memory of its own.
type Entity struct {
	Name string `json:"name"`
	// System names the format of Detail, such as "postgres". A sink reads it only if it is its own.
	System string `json:"system,omitempty"`
	// Identity changes when the entity is dropped and made again; then a resume is refused.
	Identity string  `json:"identity,omitempty"`
	Fields   []Field `json:"fields"`
	// Key names the fields that identify a record. It may be empty. KeyUnique promises that no
	// two records agree on them, in typed form too, so a sink may build the key after the load.
	Key       []string `json:"key,omitempty"`
	KeyUnique bool     `json:"key_unique,omitempty"`
	// Rows and RowBytes estimate the count of records and their mean size when read.
	Rows     int64 `json:"rows"`
	RowBytes int64 `json:"row_bytes"`
	// LargestRowBytes, if known, is the size of the largest record seen. The engine keeps room
	// for one in each partition.
	LargestRowBytes int64 `json:"largest_row_bytes,omitempty"`
	// Schemaless means that records are documents: any path may be selected, in any [Form], and
	// any value as Extended JSON. Otherwise only whole fields are, typed or native.
	Schemaless bool `json:"schemaless,omitempty"`
	// Sampled means that Fields comes from some of the records, so others may differ.
	Sampled bool `json:"sampled,omitempty"`
	// Live means that the entity is followed, so nothing that is read of it may vanish in a crash of the source.
	Live bool `json:"live,omitempty"`
	// Filters are those that a [Narrower] applies. Rows then counts the records that pass them.
	Filters []Filter `json:"filters,omitempty"`
	// Whole, if set, describes the native form of a whole record, which an empty path selects.
	Whole *Native `json:"whole,omitempty"`
	// Overlaps has the addresses of the other tables that share these records, so that writing one would change them:
	// the tables that a view reads, a table's partitions, and the tables that it is a partition of. See [Locator].
	Overlaps []string `json:"overlaps,omitempty"`
	// Rules are all that it enforces or supplies, and Qualified is the name by which foreign keys refer to it, if that is not Name.
	// Definition has the rules in System's own terms. They may spell out values, so only plans get them, and they are not stored.
	Rules      []Rule          `json:"-"`
	Qualified  string          `json:"-"`
	Definition json.RawMessage `json:"-"`
	// Exceptions go into the verdict, such as that the source is a standby.
	Exceptions []Exception     `json:"exceptions,omitempty"`
	Warnings   []Problem       `json:"warnings,omitempty"`
	Detail     json.RawMessage `json:"detail,omitempty"`
}

// Field is a column, or a field of a document.
type Field struct {
	Name string `json:"name"`
	// Type is the typed form. A value with no kind of its own, such as a range, is text with a
	// [Meaning]; a document or a field of mixed types is JSON.
	Type Type `json:"type"`
	// NotNull promises a value in every record.
	NotNull bool    `json:"not_null,omitempty"`
	Native  *Native `json:"native,omitempty"`

	// OwnOrder marks text that stands for a type which sorts otherwise, such as an enum.
	// A Meaning in Type says more, and takes its place.
	OwnOrder bool `json:"own_order,omitempty"`

	// The rest describes schemaless entities.

	// Fields were seen in this field's documents, and Elem describes its arrays' elements.
	// Open means that Fields is not complete, as when the keys are data.
	Fields []Field `json:"fields,omitempty"`
	Elem   *Field  `json:"elem,omitempty"`
	Open   bool    `json:"open,omitempty"`
	// Seen counts the source's types in a field that has several.
	Seen map[string]int64 `json:"seen,omitempty"`
	// Lacking counts the records that discovery saw without the field, at whatever depth it is.
	// Below an Elem, it counts elements.
	Lacking int64 `json:"lacking,omitempty"`
	// Rest marks the catch-all that "*" fills with the fields that Entity.Fields lacks; see [FormRest].
	Rest bool `json:"rest,omitempty"`
}

// Native describes a value in its system's own terms. A field that has one can be selected in
// [FormNative], and a sink of the same System may ask for that.
type Native struct {
	System string `json:"system"`
	// Name is the type's name in that system, as plans show it.
	Name   string          `json:"name"`
	Detail json.RawMessage `json:"detail,omitempty"`
}

// Form is the way in which a [Selection] is delivered.
type Form int

const (
	// FormTyped gives the value as the selection's type, exactly, or a [Fault]. Absent is null.
	FormTyped Form = iota
	// FormNative gives the system's own bytes, as [KindOpaque]. It never gives a fault.
	FormNative
	// FormPresence gives a boolean, never null: whether the path exists, be its value null.
	FormPresence
	// FormElements gives an array with a struct for each element, whose members are Each.
	// A null or absent value gives null; any other value that is no array, a fault.
	FormElements
	// FormRest gives the document's fields that Except does not name, or null if there are none:
	// as an Extended JSON object, or in native form if the selection's type is [KindOpaque].
	FormRest
)

// Selection asks a source for one column of a batch. Several may name one field.
type Selection struct {
	// Path leads from the record, or from the element inside Each, through documents. A name is
	// literal: it may hold a dot. An empty path is the record or element itself. A path that meets
	// anything but a document on its way is absent.
	Path []string
	Form Form
	// Type is the type of the column delivered. In FormTyped it is the field's own type or,
	// in a schemaless entity, Extended JSON.
	Type Type
	// Native is the field's, as discovered; nil for a path that discovery did not see.
	Native *Native
	Each   []Selection
	Except []string
}

// TypesOf returns the types of the columns that selections ask for.
func TypesOf(selections []Selection) []Type {
	types := make([]Type, len(selections))
	for i, selection := range selections {
		types[i] = selection.Type
	}
	return types
}
