package config

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

const star = "*"

// targets puts each parent before its children, and drops those whose parent is not there.
func (r *flowReader) targets() []*Target {
	specs := map[string]targetSpec{}
	var written []string
	for _, entry := range r.spec.To {
		specs[entry.Key.text], written = entry.Value, append(written, entry.Key.text)
	}
	built := map[string]*Target{}
	for _, entry := range r.spec.To {
		built[entry.Key.text] = r.target(entry.Key, entry.Value)
		if parent := entry.Value.Parent; parent.text != "" && specs[parent.text].node == nil {
			r.add(suggestKey(r.loader, parent.node.errorf(diag.BadParent, "the flow has no target `%s`", parent.text), parent.text, specs))
		}
	}
	parentOf := func(name string) []word {
		if parent := specs[name].Parent; parent.text != "" {
			return []word{parent}
		}
		return nil
	}
	var targets []*Target
	placed := map[string]bool{"": true}
	for _, name := range inOrder(written, parentOf, func(edge word, cycle string) {
		r.add(edge.node.errorf(diag.BadParent, "a target is its own ancestor: %s", cycle))
	}) {
		if target := built[name]; target != nil && len(target.Columns) > 0 && placed[target.Parent.Value] {
			targets, placed[name] = append(targets, target), true
		}
	}
	return targets
}

func (r *flowReader) target(name word, spec targetSpec) *Target {
	key := r.distinct("the key column", spec.Key)
	target := &Target{
		Name: name.name(), Key: names(key), Parent: spec.Parent.name(), Operation: spec.Operation.name(),
		Unnest: spec.Unnest.expr(), Where: spec.Where.expr(), Columns: r.columns(spec.Columns),
		Recurse: spec.Recurse.expr(), Unique: r.indexes(spec, "unique", spec.Unique), Indexes: r.indexes(spec, "indexes", spec.Indexes),
	}
	if alias, ok := r.aliases[spec.Unnest.text]; ok && alias.Join != nil && alias.Join.Cardinality.text == "one" {
		r.add(spec.Unnest.node.errorf(diag.BadJoin, "`%s` is a `one` join, which has no rows to unnest", spec.Unnest.text).
			WithHelp("make it `cardinality: many`"))
	}
	target.Dedupe = spec.Dedupe.model(spec.node)
	if len(spec.Columns.Columns) > 0 {
		r.checkKey(name, spec, key)
	}
	return target
}

// indexes reads the lists of columns under a key of a target.
func (r *flowReader) indexes(spec targetSpec, key string, lists [][]word) (indexes [][]Name) {
	for i, list := range lists {
		if columns := names(r.distinct("the column", list)); len(columns) > 0 {
			indexes = append(indexes, columns)
		} else if written := spec.node.get(key).children[i]; len(written.children) == 0 && (written.kind == listNode || written.null()) {
			r.add(written.errorf(diag.BadKey, "an entry of `%s` has no columns", key))
		}
	}
	return indexes
}

// checkKey is for a target whose columns are a map.
func (r *flowReader) checkKey(name word, spec targetSpec, key []word) {
	columns := map[string]columnForms{}
	for _, column := range spec.Columns.Columns {
		columns[column.Key.text] = column.Value
	}
	rest, hasStar := columns[star]
	excepted := map[string]bool{}
	if rest.Spec != nil {
		for _, field := range rest.Spec.Except {
			excepted[field.text] = true
		}
	}
	for _, part := range key {
		if _, named := columns[part.text]; !named && (!hasStar || excepted[part.text]) {
			d := part.node.errorf(diag.BadKey, "the key names `%s`, which is no column of `%s`", part.text, name.text).
				WithHelp("a key lists names from `columns`, and not the source's fields")
			r.add(suggestKey(r.loader, d, part.text, columns))
		}
	}
	// Children are replaced with their parent, and a star brings the source's key.
	if r.spec.Mode.text == string(core.ModeUpsert) && spec.Parent.node == nil && !hasStar &&
		(spec.node.get("key") == nil || spec.node.get("key").null()) && !misspells(spec.node, "key") {
		r.add(name.node.errorf(diag.BadKey, "`mode: upsert` needs a key for `%s`", name.text).WithHelp("add `key:` with the columns that identify a row"))
	}
}

func (r *flowReader) columns(forms columnsForms) []Column {
	if forms.Star.text != "" {
		return []Column{{Name: forms.Star.name(), Star: &Star{}}}
	}
	var columns []Column
	for _, entry := range forms.Columns {
		column := Column{Name: entry.Key.name()}
		switch spec := entry.Value.Spec; {
		case entry.Key.text == star:
			column.Star = r.star(entry.Value)
		case spec == nil:
			column.Expr = entry.Value.Expr.expr()
		case spec.Nest.node != nil:
			r.allowOnly(spec, "a column with `nest`", "nest", "where", "order_by", "columns", "expr", "type", "nullable")
			column.Nest, column.Type, column.Nullable = r.nest(spec), spec.Type.name(), spec.Nullable
		case spec.Expr.node != nil:
			r.allowOnly(spec, "a column with `expr`", "expr", "type", "nullable", "or_default", "references", "on_orphan")
			column.References, column.OnOrphan = spec.References.name(), spec.OnOrphan.name()
			column.Expr, column.Type, column.Nullable = spec.Expr.expr(), spec.Type.name(), spec.Nullable
			column.OrDefault = spec.OrDefault
		case spec.Columns != nil && !misspells(spec.node, "nest"):
			r.allowOnly(spec, "a subdocument", "columns", "type")
			column.Document, column.Type = r.columns(*spec.Columns), spec.Type.name()
		case !misspells(spec.node, "expr") && !misspells(spec.node, "nest"):
			r.add(spec.node.errorf(diag.BadColumn, "the column `%s` needs `expr`, `nest` or `columns`", entry.Key.text).
				WithHelp("to copy the field of that name, add `expr: %[1]s`; for a subdocument, write `%[1]s: {columns: {...}}`", entry.Key.text))
		}
		if column.Expr != nil || column.Star != nil || column.Nest != nil || column.Document != nil {
			columns = append(columns, column)
		}
	}
	return columns
}

// allowOnly reports the keys of a column that belong to another kind of column.
func (r *flowReader) allowOnly(spec *columnSpec, kind string, allowed ...string) {
	for _, key := range keysFor[columnSpec](r.loader) {
		if child := spec.node.get(key); child != nil && !slices.Contains(allowed, key) {
			r.add(child.key.errorf(diag.BadColumn, "%s has no `%s`", kind, key).WithHelp("it takes %s", choices(allowed, "and")))
		}
	}
}

func (r *flowReader) star(forms columnForms) *Star {
	switch {
	case forms.Spec != nil:
		r.allowOnly(forms.Spec, "the column `*`", "except")
		fields := each(forms.Spec.Except, func(f fieldName) word { return f.word })
		star := &Star{Except: names(r.distinct("the field", fields))}
		if i := slices.IndexFunc(fields, func(w word) bool { return w.text == "" && w.node != nil }); i >= 0 {
			star.Except = append(star.Except, Name{At: fields[i].node.at()})
		}
		return star
	case forms.Expr.text == star:
		return &Star{}
	case forms.Expr.text != "":
		r.add(forms.Expr.node.errorf(diag.BadColumn, "the column `*` stands for the other fields, and has no expression").
			WithHelp(`write "*": {} or "*": {except: [field]}`))
	}
	return nil
}

func (r *flowReader) nest(spec *columnSpec) *Nest {
	alias := spec.Nest
	source, declared := r.aliases[alias.text]
	isMany := source.Join != nil && source.Join.Cardinality.text == "many"
	switch {
	case alias.text == "" || !declared && r.someAliasesLost:
	case !declared:
		d := alias.node.errorf(diag.BadJoin, "`from` has no alias `%s`", alias.text).WithHelp("join an entity with `as: %s` and `cardinality: many`", alias.text)
		d = suggestKey(r.loader, d, alias.text, r.aliases)
		for _, from := range r.spec.From.Sources {
			if from.As.text != "" && strings.HasSuffix(from.Entity.text, "."+alias.text) {
				d = d.WithHelp("write that entity's alias, `%s`", from.As.text)
			}
		}
		r.add(d)
	case source.node.index == 0 || source.Join != nil && source.Join.Cardinality.text == "one":
		r.add(alias.node.errorf(diag.BadJoin, "`%s` is no `many` join, so it has no rows to nest", alias.text).
			WithHelp("nest a join that has `cardinality: many`; inside the nest, you can read what is joined to it too"))
	}
	nest := &Nest{Alias: alias.name(), Where: spec.Where.expr(), Expr: spec.Expr.expr()}
	switch {
	case spec.Columns != nil && spec.Expr.node != nil:
		r.add(spec.Expr.node.errorf(diag.BadColumn, "a nest has `columns` or `expr`, and not both"))
		return nil
	case spec.Columns != nil:
		nest.Columns = r.columns(*spec.Columns)
	case spec.Expr.node == nil && !misspells(spec.node, "columns") && !misspells(spec.node, "expr"):
		r.add(spec.node.errorf(diag.MissingField, "missing field `columns`").WithHelp(`for every field, write columns: "*"; for an array of values, write expr`))
	}
	for _, term := range spec.OrderBy {
		if expr := term.expr(); expr != nil {
			nest.OrderBy = append(nest.OrderBy, expr)
		}
	}
	if !isMany || len(nest.Columns) == 0 && nest.Expr == nil {
		return nil
	}
	return nest
}
