package source

import (
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

var collatedString = &registry.Meaning{Name: "string under the collection's collation", Kind: registry.MeaningCollated}

// mergesStrings reports whether a collation takes strings for equal that differ in case, accents,
// punctuation or leading zeros.
func mergesStrings(collation rawbson.Value) bool {
	if collation.Type == rawbson.Absent {
		return false
	}
	strength, alternate := collation.Field("strength"), collation.Field("alternate")
	return strength.Type == rawbson.Int32 && strength.Int() < 3 || alternate.Type == rawbson.String && string(alternate.Text()) == "shifted" ||
		collation.Field("numericOrdering").IsTrue()
}

// markCollated marks each string field, at any depth, as compared under a collation and not by its bytes.
func markCollated(field *registry.Field) {
	for i := range field.Fields {
		markCollated(&field.Fields[i])
	}
	if field.Elem != nil {
		if markCollated(field.Elem); field.Type.Kind == registry.KindArray {
			field.Type = registry.ArrayOf(field.Elem.Type)
		}
	}
	if field.Native != nil && field.Native.Name == rawbson.String.String() {
		field.Type.Meaning = collatedString
	}
}
