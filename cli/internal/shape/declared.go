package shape

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/core"
)

// This file has what a flow declares beyond its expressions: `fields`, `unique`, `indexes` and `or_default`.

// declareFields adds to a relation the fields that `fields:` declares in its entry of `from:`.
func (c *compiler) declareFields(r *relation, fields []config.Field) {
	r.declared = map[string]core.Type{}
	for _, field := range fields {
		t, _ := expr.ParseType(field.Type)
		path := strings.Split(field.Path.Value, ".")
		switch {
		case !r.entity.Schemaless:
			c.report(diag.New(diag.NoSuchField, field.Path.At, "%s has fixed columns, and `fields` is for documents", r.name))
		case slices.Contains(path, ""):
			c.report(diag.New(diag.NoSuchField, field.Path.At, "`%s` is no path: it has an empty name", field.Path.Value))
		default:
			if t.Kind == core.KindJSON {
				t = mixed
			} else if isJSON(t) {
				t = core.ArrayOf(mixed)
			}
			r.doc, r.declared[fmt.Sprintf("%q", path)] = withField(r.doc, path), t
		}
	}
}

// withField returns the description of a document with a path added. The parts of the path that discovery did not see are
// mixed.
func withField(doc core.Field, path []string) core.Field {
	if len(path) == 0 {
		return doc
	}
	doc.Fields = slices.Clone(doc.Fields)
	i := slices.IndexFunc(doc.Fields, func(f core.Field) bool { return f.Name == path[0] && !f.Rest })
	if i < 0 {
		i, doc.Fields = len(doc.Fields), append(doc.Fields, core.Field{Name: path[0], Type: mixed, Open: len(path) == 1})
	}
	doc.Fields[i] = withField(doc.Fields[i], path[1:])
	return doc
}

func (r *relation) declaredType(path []string) (core.Type, bool) {
	t, ok := r.declared[fmt.Sprintf("%q", path)]
	return t, ok
}

// retype returns the operand of a document's field that is read as mixed, and converted to t here and not by the source. A
// value that doesn't fit t rejects its record, as it would in the source.
func (c *compiler) retype(l *level, asMixed func() *value, t core.Type, identity string) *operand {
	return &operand{typ: t, asMixed: asMixed, identity: identity, basis: identity, typed: func() *value {
		v, _ := c.fit(&scope{level: l}, asMixed(), t) // a mixed value may fit any type
		return v
	}}
}

// checkDeclared checks a target's `unique`, `indexes` and `or_default` against its columns and key.
func (c *compiler) checkDeclared(t *target) {
	for _, name := range slices.Concat(slices.Concat(t.to.Unique, t.to.Indexes)...) {
		if t.column(name.Value) == nil {
			c.report(diag.New(diag.BadTargetKey, name.At, "an index names `%s`, which is no column of `%s`", name.Value, t.name).Suggesting(name.Value, columnNames(t.columns)))
		}
	}
	for _, column := range t.columns {
		if column.orDefault && slices.Contains(t.key, column.name) {
			c.report(diag.New(diag.BadTargetKey, column.at, "`%s` is in the key, so it can't have `or_default`", column.name).WithHelp("give the value with `coalesce`"))
		}
	}
}

func (t *target) indexes() (indexes []core.TargetIndex) {
	for i, names := range slices.Concat(t.to.Unique, t.to.Indexes) {
		index := core.TargetIndex{Unique: i < len(t.to.Unique)}
		for _, name := range names {
			index.Columns = append(index.Columns, name.Value)
		}
		indexes = append(indexes, index)
	}
	return indexes
}

// orDefault replaces the nulls of a value with the constant default of the column that it is planned for.
func (c *compiler) orDefault(t *target, v *value, planned core.Column) (*value, error) {
	if planned.Default == nil {
		return nil, errors.New("`or_default` needs a column that exists and has a default")
	}
	text := core.Type{Kind: core.KindText}
	conversion, err := expr.Fit(text, meaning.Strip(planned.Type))
	if err != nil {
		return nil, err
	}
	spelled := core.NewBuilder(text)
	spelled.Text(*planned.Default)
	fallback, failures := conversion.Apply(spelled.Finish())
	if len(failures) > 0 {
		return nil, fmt.Errorf("its default can't be used: %w", failures[0].Err)
	}
	return c.derive(t.rows, v, v.typ, func(column arrow.Array) (arrow.Array, []expr.Failure) {
		if column.NullN() == 0 {
			return column, nil
		}
		out := core.NewBuilder(v.typ)
		for row := range column.Len() {
			if column.IsNull(row) {
				out.Copy(fallback, 0)
			} else {
				out.Copy(column, row)
			}
		}
		return out.Finish(), nil
	}), nil
}
