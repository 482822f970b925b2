package source

import (
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// These keep a query well inside the server's limit on nesting.
const (
	maxFilters     = 16
	maxFilterDepth = 16
)

// translator turns filters into MongoDB queries. Its methods return nil for a filter that the server might evaluate differently
// from ferry.
type translator struct {
	entity registry.Entity
	of     server.Collection
}

// query translates the filters in order, stops at the first that it can't, and returns how many it took. The query also matches a
// document that passes the earlier filters and has a value of the wrong type for the next one, so that ferry reads and rejects
// it.
func (t translator) query(filters []registry.Filter) (query bson.D, taken int) {
	var matches, misfits []bson.A
	for _, f := range filters[:min(len(filters), maxFilters)] {
		var unsure bson.A
		match := t.translate(f, &unsure, 0)
		if match == nil {
			break
		}
		matches, misfits = append(matches, bson.A{match}), append(misfits, unsure)
	}
	for i, both := range slices.Backward(matches) {
		if query != nil {
			both = append(both, query)
		}
		if query = server.Command("$and", both); len(misfits[i]) > 0 {
			query = server.Command("$or", append(misfits[i], query))
		}
	}
	return query, len(matches)
}

func (t translator) translate(f registry.Filter, misfits *bson.A, depth int) bson.D {
	if f.Op == registry.FilterAnd || f.Op == registry.FilterOr {
		var parts bson.A
		for _, arg := range f.Args {
			part := t.translate(arg, misfits, depth+1)
			if part == nil || depth == maxFilterDepth {
				return nil
			}
			parts = append(parts, part)
		}
		return server.Command("$"+string(f.Op), parts)
	}
	field, found := fieldAt(t.entity, f.Path)
	if !found {
		return nil
	}
	path := strings.Join(f.Path, ".")
	unsure, ok := t.misfits(path, field)
	if *misfits = append(*misfits, unsure...); !ok {
		return nil
	}
	if f.Op == registry.FilterNull || f.Op == registry.FilterNotNull {
		return nullTest(f)
	}
	return t.comparison(path, field, f)
}

// fieldAt returns a field that discovery saw, and that a query can name.
func fieldAt(entity registry.Entity, path []string) (field registry.Field, found bool) {
	for _, name := range path {
		if field, found = fieldNamed(entity, name); !found || field.Rest || !server.Addressable(name) {
			return field, false
		}
		entity.Fields = field.Fields
	}
	return field, found
}

// misfits returns queries for the values that may not fit a field's type. After a full scan the types are known, so few are
// needed. ok is false if no query can find those values.
func (t translator) misfits(path string, field registry.Field) (queries bson.A, ok bool) {
	var fitting []string
	switch field.Type.Kind {
	case registry.KindJSON:
		return nil, true
	case registry.KindTimestampTZ:
		queries = bson.A{on(path, "$lt", bson.DateTime(decode.FirstMillis)), on(path, "$gte", bson.DateTime(decode.EndMillis))}
		fitting = []string{"date"}
	case registry.KindBool, registry.KindText, registry.KindInt32:
		fitting = []string{field.Native.Name}
	case registry.KindInt64:
		fitting = []string{"int", "long"}
	case registry.KindFloat64:
		fitting = []string{"int", "double"}
	case registry.KindNumeric:
		// A fractional double is read as its shortest decimal, which is not the value that the server compares.
		fitting = []string{"int", "long", "decimal"}
		if field.Seen[rawbson.Double.String()] > 0 {
			return otherThan(path, fitting...), true
		}
	case registry.KindUUID, registry.KindBytes:
		return nil, !t.entity.Sampled // a query can't tell subtypes apart
	default:
		return nil, false
	}
	if t.entity.Sampled {
		queries = append(queries, otherThan(path, fitting...)...)
	}
	return queries, true
}

func on(path, operator string, operand any) bson.D {
	return server.Command(path, server.Command(operator, operand))
}

// otherThan matches the values that are neither null nor of the types. An array is one, whatever its elements are.
func otherThan(path string, types ...string) bson.A {
	other := server.Command("$exists", true, "$not", server.Command("$type", append(types, "null")))
	return bson.A{server.Command(path, other), on(path, "$type", "array")}
}

func nullTest(f registry.Filter) bson.D {
	path := strings.Join(f.Path, ".")
	switch {
	case path == "_id": // a null one is read as JSON's null
		return nil
	case f.Op == registry.FilterNotNull:
		return server.Command("$or", otherThan(path))
	}
	// A path that meets an array is absent, whereas the server goes into its elements.
	either := bson.A{on(path, "$eq", nil)}
	for end := 1; end < len(f.Path); end++ {
		either = append(either, on(strings.Join(f.Path[:end], "."), "$type", "array"))
	}
	return server.Command("$or", either)
}

func (t translator) comparison(path string, field registry.Field, f registry.Filter) bson.D {
	// Under a collation only a test for equality is safe: the server then matches at least the documents that ferry would.
	if field.Native.Name == rawbson.String.String() && f.Op != registry.FilterIn && t.of.Option("collation").Type != rawbson.Absent {
		return nil
	}
	var values bson.A
	for _, text := range f.Values {
		value, ok := constant(field, f.Kind, text)
		if !ok {
			return nil
		}
		values = append(values, value)
	}
	switch f.Op {
	case registry.FilterIn:
		return on(path, "$in", values)
	case registry.FilterNotIn:
		return on(path, "$nin", append(values, nil))
	case registry.FilterLess:
		return on(path, "$lt", values[0])
	case registry.FilterAtMost:
		return on(path, "$lte", values[0])
	default:
	}
	above := on(path, "$gt", values[0])
	if f.Op == registry.FilterAtLeast {
		above = on(path, "$gte", values[0])
	}
	if field.Type.Kind == registry.KindFloat64 || field.Type.Kind == registry.KindNumeric { // to the server, NaN is above nothing
		return server.Command("$or", bson.A{above, on(path, "$eq", math.NaN())})
	}
	return above
}

// constant returns a value as the field would hold it, if BSON has one that compares the same.
func constant(field registry.Field, kind registry.Kind, text string) (any, bool) {
	switch kind {
	case registry.KindBool:
		return text == "t", true
	case registry.KindInt16, registry.KindInt32, registry.KindInt64:
		n, err := strconv.ParseInt(text, 10, 64)
		return n, err == nil
	case registry.KindNumeric:
		data, err := rawbson.AppendDecimal(nil, []byte(text))
		return bson.RawValue{Type: bson.TypeDecimal128, Value: data}, err == nil && text != "NaN"
	case registry.KindFloat64:
		f, err := strconv.ParseFloat(text, 64)
		return f, err == nil && !math.IsNaN(f)
	case registry.KindText:
		if field.Native.Name == rawbson.ObjectID.String() {
			id := objectID([]byte(text))
			return bson.RawValue{Type: bson.TypeObjectID, Value: id.Data}, id.Type == rawbson.ObjectID
		}
		return text, true
	case registry.KindUUID:
		id, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		return bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id}, err == nil
	case registry.KindDate, registry.KindTimestamp, registry.KindTimestampTZ:
		layout := time.DateTime
		if kind == registry.KindDate {
			layout = time.DateOnly
		}
		moment, err := time.Parse(layout, strings.TrimSuffix(text, "+00"))
		return bson.NewDateTimeFromTime(moment), err == nil && moment.Nanosecond()%int(time.Millisecond) == 0
	default:
		return nil, false
	}
}
