package sink

import (
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// This file turns the rules that another system describes into indexes and a validator.

// translateIndex builds an index from another database's description, and reports whether it could. A unique index in MongoDB
// admits only one null. So where the source's admits many, a partial filter leaves out the documents with a null key.
func (p *planner) translateIndex(w *wanted) bool {
	described, unique := w.rule.Index, w.rule.Kind != registry.Indexes
	var keys bson.D
	var conditions bson.A
	var columns []string
	arrays := 0
	for _, key := range described.Keys {
		column, changed := p.Spec.ColumnFor(key.Path...)
		if column == nil || !server.Addressable(column.Name) || changed && !unique {
			return false
		}
		if mayBeArray(column.Type) {
			arrays++
		}
		if slices.Contains(columns, column.Name) {
			continue
		}
		order, path := 1, strings.Join(p.pathOf(column.Name), ".")
		if key.Descending {
			order = -1
		}
		keys, columns, w.early = server.With(keys, path, order), append(columns, column.Name), w.early || changed
		if unique && !column.NotNull && (!described.NullsEqual || changed) {
			conditions = append(conditions, server.Command(path, anyValueOf(column.Type)))
		}
	}
	switch {
	case unique && len(described.Where) == 0 && sameNames(columns, p.Key), len(keys) == 1 && keys[0].Key == "_id":
		return true
	case unique && arrays > 0:
		p.lose(w.rule.RuleID, "here it would hold for each element of an array")
		return false
	case arrays > 1:
		p.lose(w.rule.RuleID, "an index can't have two arrays of one document")
		return false
	}
	for _, filter := range described.Where {
		condition, ok := p.conditionFor(filter)
		if !ok {
			return false
		}
		conditions = append(conditions, condition)
	}
	name := described.Name
	if name == "_id_" || name == "*" { // these mean something to the server
		name = "source" + name
	}
	definition := server.Command("key", keys, "name", name)
	if unique {
		definition = server.With(definition, "unique", true)
	}
	if len(conditions) == 1 {
		definition = server.With(definition, "partialFilterExpression", conditions[0])
	} else if len(conditions) > 1 {
		definition = server.With(definition, "partialFilterExpression", server.Command("$and", conditions))
	}
	w.index = marshal(definition)
	return true
}

func sameNames(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func mayBeArray(t registry.Type) bool {
	return t.Kind == registry.KindArray || t.Kind == registry.KindJSON
}

// anyValueOf returns a condition that matches every value of a type, and no null. It is a range where possible, since the server
// can use an index with such a filter for lookups, and can't use one with $type.
func anyValueOf(t registry.Type) bson.D {
	switch t.Kind {
	case registry.KindText, registry.KindTime:
		return server.Command("$gte", "")
	case registry.KindInt16, registry.KindInt32, registry.KindInt64:
		return server.Command("$gte", int64(math.MinInt64))
	case registry.KindBool:
		return server.Command("$gte", false)
	case registry.KindBytes, registry.KindUUID:
		return server.Command("$gte", bson.Binary{})
	case registry.KindDate, registry.KindTimestamp, registry.KindTimestampTZ:
		return server.Command("$gte", bson.DateTime(math.MinInt64))
	case registry.KindFloat32, registry.KindFloat64, registry.KindNumeric: // no range has NaN
		return server.Command("$type", "number")
	default:
		return server.Command("$type", "object")
	}
}

func (p *planner) conditionFor(filter registry.Filter) (bson.D, bool) {
	column, changed := p.Spec.ColumnFor(filter.Path...)
	if column == nil || changed || mayBeArray(column.Type) || !server.Addressable(column.Name) {
		return nil, false
	}
	path := strings.Join(p.pathOf(column.Name), ".")
	switch {
	case filter.Op == registry.FilterNull:
		return server.Command(path, nil), true
	case filter.Op == registry.FilterNotNull:
		return server.Command(path, anyValueOf(column.Type)), true
	case filter.Op != registry.FilterIn || len(filter.Values) != 1:
		return nil, false
	case filter.Kind == registry.KindText:
		return server.Command(path, filter.Values[0]), true
	case filter.Kind == registry.KindBool:
		return server.Command(path, filter.Values[0] == "true"), true
	}
	n, err := strconv.ParseInt(filter.Values[0], 10, 64)
	return server.Command(path, n), err == nil
}

// notNulls yields the source's rules against nulls, each with the column that stands for its field.
func (p *planner) notNulls() iter.Seq2[registry.RuleID, *registry.ColumnSpec] {
	return func(yield func(registry.RuleID, *registry.ColumnSpec) bool) {
		for _, rule := range p.Spec.Source.Rules {
			if rule.Kind != registry.NotNulls || len(rule.Fields) != 1 || rule.LeftBy(p.Spec.LeaveBehind) {
				continue
			}
			if column, _ := p.Spec.ColumnFor(rule.Fields[0]); column != nil && !column.Nullable && server.Addressable(column.Name) && !yield(rule.RuleID, column) {
				return
			}
		}
	}
}

// carryNotNulls returns the options of a collection whose validator requires those columns, or nil if there are none.
func (p *planner) carryNotNulls() []byte {
	var required bson.A
	var properties bson.D
	for id, column := range p.notNulls() {
		if p.keep(id); slices.Contains(p.Key, column.Name) || slices.Contains(required, any(column.Name)) {
			continue
		}
		p.Columns[slices.IndexFunc(p.Columns, func(c registry.Column) bool { return c.Name == column.Name })].NotNull = true
		if required = append(required, column.Name); column.Type.Kind != registry.KindJSON { // null is one of JSON's values
			properties = server.With(properties, column.Name, server.Command("not", server.Command("bsonType", "null")))
		}
	}
	if len(required) == 0 {
		return nil
	}
	schema := server.Command("required", required, "properties", append(bson.D{}, properties...))
	return marshal(server.Command("validator", server.Command("$jsonSchema", schema)))
}
