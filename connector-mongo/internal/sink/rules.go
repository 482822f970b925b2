package sink

import (
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

// This file gives a new collection the rules of its source, and finds those that an existing one has.
// The engine counts the others.

const (
	// maxIndexes is how many a collection may have beside that on _id, less one for [parentIndex].
	maxIndexes = 62
	// commonGeoVersion is the last 2dsphereIndexVersion that every supported server builds.
	commonGeoVersion = 3
)

// wanted is a source's index as the target would have it.
type wanted struct {
	rule registry.Rule
	// index is nil if _id does the job.
	index server.Index
	// early means that the index is built before the load. The flow changes one of its keys, so records may clash, and the index
	// must reject them one by one.
	early bool
}

func (p *planner) keep(id registry.RuleID) { p.Rules[id] = registry.RuleFate{Kept: true} }

func (p *planner) lose(id registry.RuleID, why string) { p.Rules[id] = registry.RuleFate{Why: why} }

// keepIndex notes that the target has the index of a source's rule. The rule still counts as lost if another database's index does
// more than compare values.
func (p *planner) keepIndex(w wanted) {
	if p.keep(w.rule.RuleID); p.Spec.Source.System != rawbson.System && w.rule.Index.Inexact {
		p.lose(w.rule.RuleID, "the index here only compares values exactly, and the source's does more")
	}
}

// carry plans the options and indexes of a new collection.
func (p *planner) carry() error {
	original, indexes, err := p.readRules()
	if err != nil || p.Spec.Source == nil {
		return err
	}
	switch {
	case p.Whole:
		p.detail.Options = p.carryOptions(original.Collection)
	case original.Name == "":
		p.detail.Options = p.carryNotNulls()
	case original.Kind != server.KindPlain:
		p.Notes = append(p.Notes, fmt.Sprintf("the %s becomes a plain collection, without its options", original.Kind))
	}
	var late []server.Index
	for _, w := range indexes {
		planned := slices.Concat(p.detail.Indexes, late)
		switch {
		case w.rule.LeftBy(p.Spec.LeaveBehind):
			continue
		case w.index == nil || !p.Whole && slices.ContainsFunc(planned, func(other server.Index) bool { return sameIndex(other, w.index) }):
		case len(planned) >= maxIndexes && !p.Whole:
			p.lose(w.rule.RuleID, "a collection can have only 64 indexes")
			continue
		case w.early:
			p.detail.Indexes = append(p.detail.Indexes, w.index)
		default:
			late = append(late, w.index)
		}
		p.keepIndex(w)
	}
	p.Owes = stepsFor(p.detail.Options, late)
	return nil
}

// compareRules finds which of the source's rules an existing collection has, or is owed by an unfinished run.
func (p *planner) compareRules(collection server.Collection) error {
	original, indexes, err := p.readRules()
	if err != nil || p.Spec.Source == nil {
		return err
	}
	later, err := owedBy(p.Owes)
	present := slices.Concat(p.detail.Indexes, later.indexes, later.expiringIndexes())
	for _, w := range indexes {
		if w.index == nil || slices.ContainsFunc(present, func(other server.Index) bool { return doesAllOf(other, w.index) }) {
			p.keepIndex(w)
		}
	}
	for _, setting := range source.SettingsOf(original.Collection) {
		if name := setting.Options[0]; collection.Option(name).Equal(original.Option(name)) {
			p.keep(setting.RuleID)
		}
	}
	required := collection.Option("validator").Field("$jsonSchema").Field("required")
	for id, column := range p.notNulls() {
		isRequired := slices.Contains(p.Key, column.Name)
		for it := rawbson.Walk(required.Data); it.Next(); {
			isRequired = isRequired || it.Value().Type == rawbson.String && string(it.Value().Text()) == column.Name
		}
		if isRequired {
			p.keep(id)
		}
	}
	return err
}

// readRules returns the source's own description if it is a collection, and those of its indexes that the target can have.
func (p *planner) readRules() (original source.Detail, indexes []wanted, err error) {
	p.Rules = map[registry.RuleID]registry.RuleFate{}
	from := p.Spec.Source
	if from == nil || p.problems != nil {
		return original, nil, nil
	}
	if from.System == rawbson.System {
		if original, err = source.DetailOf(*from); err != nil {
			return original, nil, err
		}
	}
	for _, rule := range from.Rules {
		w, ok := wanted{rule: rule}, false
		if i := slices.IndexFunc(original.Indexes, func(index server.Index) bool { return source.IndexRule(original.Name, index) == rule.RuleID }); i >= 0 {
			ok = p.moveIndex(&w, original.Indexes[i])
		} else if rule.Index != nil {
			ok = p.translateIndex(&w)
		}
		if ok {
			indexes = append(indexes, w)
		}
	}
	return original, indexes, nil
}

func (p *planner) carryOptions(original server.Collection) []byte {
	options := server.FieldsOf(original.Options)
	for _, setting := range source.SettingsOf(original) {
		rule := registry.Rule{RuleID: setting.RuleID}
		if i := slices.IndexFunc(p.Spec.Source.Rules, func(r registry.Rule) bool { return r.RuleID == setting.RuleID }); i >= 0 {
			rule = p.Spec.Source.Rules[i]
		}
		// Leaving `locale` behind accepts another where the source's can't be had, and here it can.
		if !rule.LeftBy(p.Spec.LeaveBehind) || setting.Kind == registry.Locale {
			p.keep(setting.RuleID)
			continue
		}
		options = slices.DeleteFunc(options, func(option bson.E) bool { return slices.Contains(setting.Options, option.Key) })
	}
	return marshal(options)
}

func marshal(document bson.D) []byte {
	data, _ := bson.Marshal(append(bson.D{}, document...)) // its names have been checked, and its values are plain
	return data
}

// pathFor returns where the target's documents have what the source's have at a dotted path.
func (p *planner) pathFor(dotted string) (path string, column *registry.ColumnSpec, changed bool) {
	names := strings.Split(dotted, ".")
	for n := len(names); n > 0; n-- {
		if column, changed = p.Spec.ColumnFor(names[:n]...); column != nil && server.Addressable(column.Name) && (!changed || n == len(names)) {
			return strings.Join(append(p.pathOf(column.Name), names[n:]...), "."), column, changed
		}
	}
	return "", nil, false
}

func (p *planner) pathOf(column string) []string {
	return layout{plan: &p.TargetPlan, key: make([]int, len(p.Key))}.path(column)
}

// moveIndex gives a collection's index the target's names for its fields.
func (p *planner) moveIndex(w *wanted, index server.Index) bool {
	paths := map[string]string{}
	for _, dotted := range index.Paths() {
		path, column, changed := p.pathFor(dotted)
		switch {
		case p.Whole || dotted == "$**" && index.Field("wildcardProjection").Type == rawbson.Absent:
			path = dotted
		case column == nil, changed && (!index.Unique() || slices.Contains(index.FilterPaths(), dotted)): // a filter may spell out its values
			return false
		case index.Unique() && len(column.Path) > 1 && !index.Flag("sparse") && (w.rule.Index == nil || !w.rule.Index.NullsEqual):
			return false // the column is absent wherever its path meets an array
		}
		paths[dotted], w.early = path, w.early || changed
	}
	// A text index reads each document's language from a field, and refuses a value that names none.
	if override := index.Field("language_override"); override.Type == rawbson.String && !p.Whole {
		name := string(override.Text())
		if slices.ContainsFunc(p.Spec.Columns, func(c registry.ColumnSpec) bool { return c.Name == name && c.Field != name }) {
			p.lose(w.rule.RuleID, "it would take the new column `"+name+"` for each document's language")
			return false
		}
	}
	definition := server.FieldsOf(index)
	for i, part := range definition {
		switch part.Key {
		case "key", "weights", "partialFilterExpression":
			definition[i].Value = withPaths(index.Field(part.Key).Data, paths)
		}
	}
	if version := index.Field("2dsphereIndexVersion"); version.Type == rawbson.Int32 && version.Int() > commonGeoVersion { // each server has its own latest
		definition = slices.DeleteFunc(definition, func(part bson.E) bool { return part.Key == "2dsphereIndexVersion" })
	}
	if w.index = marshal(definition); !p.Whole && slices.Equal(w.index.Paths(), []string{"_id"}) {
		w.index = nil
		return index.Field("expireAfterSeconds").Type == rawbson.Absent && index.Field("collation").Type == rawbson.Absent
	}
	return true
}

// withPaths renames the paths in an index's keys or its filter.
func withPaths(document []byte, paths map[string]string) (renamed bson.D) {
	for it := rawbson.Walk(document); it.Next(); {
		name := string(it.Name())
		if path, found := paths[name]; found {
			renamed = server.With(renamed, path, it.Value())
		} else if it.Value().Type != rawbson.Array {
			renamed = server.With(renamed, name, it.Value())
		} else {
			var branches bson.A
			for each := rawbson.Walk(it.Value().Data); each.Next(); {
				branches = append(branches, withPaths(each.Value().Data, paths))
			}
			renamed = server.With(renamed, name, branches)
		}
	}
	return append(bson.D{}, renamed...)
}

// sameIndex reports whether the server would take two indexes for one under two names.
func sameIndex(a, b server.Index) bool {
	return a.Unique() == b.Unique() && a.Flag("sparse") == b.Flag("sparse") && agreeOn(a, b, "key", "weights", "partialFilterExpression", "collation")
}

func agreeOn(a, b server.Index, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !a.Field(part).Equal(b.Field(part)) })
}

// doesAllOf reports whether an index that is there does all that a wanted one would.
func doesAllOf(present, index server.Index) bool {
	if !agreeOn(present, index, "expireAfterSeconds") || index.Unique() && !present.Unique() {
		return false
	}
	if agreeOn(present, index, "key", "weights", "partialFilterExpression") && (!index.Unique() || agreeOn(present, index, "collation")) {
		return true
	}
	var keys []string
	for it := rawbson.Walk(index.Field("key").Data); it.Next(); {
		if keys = append(keys, string(it.Name())); it.Value().Type == rawbson.String {
			return false
		}
	}
	return present.Serves(keys) && (!index.Unique() || len(present.Paths()) == len(keys) && index.Field("collation").Type == rawbson.Absent)
}
