package source

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// IndexRule identifies an index among the rules of its collection.
func IndexRule(collection string, index server.Index) registry.RuleID {
	if index.Unique() {
		return registry.RuleID{Kind: registry.UniqueIndexes, Name: collection + "." + index.Name()}
	}
	return registry.RuleID{Kind: registry.Indexes, Name: collection + "." + index.Name()}
}

// Setting is an option of a collection that is a rule.
type Setting struct {
	registry.RuleID
	// Options are the collection options that make up the setting. A collection has the setting if it has the first of them.
	Options []string
	label   string
}

// SettingsOf lists those that a collection has.
func SettingsOf(c server.Collection) []Setting {
	id := func(kind registry.ObjectKind, name string) registry.RuleID {
		return registry.RuleID{Kind: kind, Name: c.Name + "." + name}
	}
	return slices.DeleteFunc([]Setting{
		{id(registry.Validators, "validator"), []string{"validator", "validationLevel", "validationAction"}, "the validator"},
		{id(registry.Locale, "collation"), []string{"collation"}, "the collation"},
		{id(registry.Settings, "capped"), []string{"capped", "size", "max"}, "the cap"},
	}, func(setting Setting) bool { return c.Option(setting.Options[0]).Type == rawbson.Absent })
}

// rulesOf describes a plain collection's rules, once its fields are known.
func rulesOf(database string, entity *registry.Entity, detail Detail) []registry.Rule {
	key := registry.Rule{RuleID: registry.RuleID{Kind: registry.PrimaryKeys, Name: detail.Name + "._id_"}, Label: "the key `_id`", Fields: []string{"_id"}}
	if entity.KeyUnique {
		key.Index = &registry.Index{Name: "_id_", Keys: []registry.IndexKey{{Path: key.Fields}}}
	}
	rules := []registry.Rule{key}
	for _, index := range detail.Indexes {
		rule := registry.Rule{RuleID: IndexRule(detail.Name, index), Label: fmt.Sprintf("the index `%s`", index.Name()), Index: portable(entity, index)}
		if index.Unique() {
			rule.Label = fmt.Sprintf("the unique index `%s`", index.Name())
		}
		for _, path := range index.Paths() {
			if field, _, _ := strings.Cut(path, "."); !slices.Contains(rule.Fields, field) && field != "$**" {
				rule.Fields = append(rule.Fields, field)
			}
		}
		rules = append(rules, rule)
	}
	for _, setting := range SettingsOf(detail.Collection) {
		rules = append(rules, registry.Rule{RuleID: setting.RuleID, Label: fmt.Sprintf("%s of `%s`", setting.label, detail.Name)})
	}
	for i := range rules {
		rules[i].Alias = database + "." + rules[i].Name
	}
	return rules
}

// withoutValues returns a detail that may be stored with the run, and so perhaps in the target's database. It drops the validator
// and the partial indexes, which may contain values of a field that a flow masks. Reading needs neither.
func withoutValues(detail Detail) Detail {
	detail.Indexes = slices.DeleteFunc(slices.Clone(detail.Indexes), func(index server.Index) bool { return len(index.FilterPaths()) > 0 })
	if detail.Option("validator").Type != rawbson.Absent {
		detail.Options = rawbson.Without(detail.Options, "validator")
	}
	return detail
}

// seenAt returns what discovery saw at a path. direct means that only documents lead there, so that no value is in an array.
func seenAt(entity *registry.Entity, path []string) (field registry.Field, found, direct bool) {
	field, direct = registry.Field{Fields: entity.Fields}, len(path) == 1 || !entity.Sampled
	for n, name := range path {
		direct = direct && (n == 0 || field.Native.Name == rawbson.Document.String())
		i := slices.IndexFunc(field.Fields, func(f registry.Field) bool { return f.Name == name && !f.Rest })
		if i < 0 || !server.Addressable(name) {
			return field, false, false
		}
		field = field.Fields[i]
	}
	return field, true, direct
}

// portable describes an index so that another database can build it. It returns nil for a text or geospatial index. It also does
// for a unique index on arrays or documents, where MongoDB's uniqueness has no equal: that holds for each element, and depends on
// the order of fields.
func portable(entity *registry.Entity, index server.Index) *registry.Index {
	unique, sparse := index.Unique(), index.Flag("sparse")
	described := &registry.Index{
		Name: index.Name(), NullsEqual: unique && !sparse,
		Inexact: index.Field("expireAfterSeconds").Type != rawbson.Absent || unique && mergesStrings(index.Field("collation")),
	}
	for it := rawbson.Walk(index.Field("key").Data); it.Next(); {
		path, order := strings.Split(string(it.Name()), "."), it.Value()
		field, found, direct := seenAt(entity, path)
		if !found || order.Type == rawbson.String && string(order.Text()) != "hashed" || unique && !oneToOne(field, entity.Sampled) {
			return nil
		}
		if unique && !direct {
			described.NullsEqual, described.Inexact = false, described.Inexact || !entity.Sampled
		}
		descending := order.Type == rawbson.Double && order.Float() < 0 || (order.Type == rawbson.Int32 || order.Type == rawbson.Int64) && order.Int() < 0
		described.Keys = append(described.Keys, registry.IndexKey{Path: path, Descending: descending})
	}
	described.Inexact = described.Inexact || unique && sparse && len(described.Keys) > 1 // it has the documents with any of them
	if filters, ok := filtersOf(entity, index.Field("partialFilterExpression").Data); ok {
		described.Where = filters
	} else if unique {
		return nil
	}
	return described
}

// filtersOf reads a partial index's filter, if that only tests for presence, for a field's one type, or for equality.
func filtersOf(entity *registry.Entity, query []byte) (filters []registry.Filter, ok bool) {
	for it := rawbson.Walk(query); it.Next(); {
		if string(it.Name()) != "$and" {
			filter, ok := filterOf(entity, strings.Split(string(it.Name()), "."), it.Value())
			if filters = append(filters, filter); !ok {
				return nil, false
			}
			continue
		}
		for each := rawbson.Walk(it.Value().Data); each.Next(); {
			more, ok := filtersOf(entity, each.Value().Data)
			if filters = append(filters, more...); !ok {
				return nil, false
			}
		}
	}
	return filters, true
}

func filterOf(entity *registry.Entity, path []string, value rawbson.Value) (registry.Filter, bool) {
	field, found, direct := seenAt(entity, path)
	if !found || field.Type.Kind == registry.KindJSON || field.Type.Kind == registry.KindArray {
		return registry.Filter{}, false
	}
	filter := registry.Filter{Op: registry.FilterNotNull, Path: path}
	if value.Type == rawbson.Document {
		it := rawbson.Walk(value.Data)
		if !it.Next() {
			return filter, false
		}
		operator, operand := string(it.Name()), it.Value()
		switch value = operand; {
		case it.Next():
			return filter, false
		case operator == "$exists": // the server takes only true
			return filter, true
		case operator == "$type":
			return filter, operand.Type == rawbson.String && string(operand.Text()) == field.Native.Name
		case operator != "$eq":
			return filter, false
		}
	}
	filter.Op, filter.Kind = registry.FilterIn, field.Type.Kind
	switch {
	case value.Type == rawbson.Null:
		return registry.Filter{Op: registry.FilterNull, Path: path}, direct
	case value.Type == rawbson.String && field.Native.Name == rawbson.String.String():
		filter.Values = []string{string(value.Text())}
	case value.Type == rawbson.Bool && filter.Kind == registry.KindBool:
		filter.Values = []string{strconv.FormatBool(value.Data[0] != 0)}
	case (value.Type == rawbson.Int32 || value.Type == rawbson.Int64) && (filter.Kind == registry.KindInt32 || filter.Kind == registry.KindInt64):
		filter.Values = []string{strconv.FormatInt(value.Int(), 10)}
	}
	return filter, filter.Values != nil
}
