package shape

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	values "github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// compileColumns compiles the columns of a target, a nest or a subdocument. A column that has an error gets a nil operand.
func (c *compiler) compileColumns(s *scope, written []config.Column) (t table) {
	var named []string
	for _, w := range written {
		if w.Star == nil {
			named = append(named, w.Name.Value)
		}
	}
	for _, w := range written {
		if w.Star != nil {
			c.expandStar(s, w, named, &t)
			c.checkBesideStar(s, w, written)
		} else {
			t.columns = append(t.columns, c.compileColumn(s, w))
		}
	}
	c.noteCopies(t.columns)
	if len(t.columns) == 0 && !s.level.isBareTable() && !c.problems.HasErrors() {
		c.report(diag.New(diag.BadStar, written[0].Name.At, "`*` stands for no field here, which leaves no columns").WithHelp("name the columns"))
	}
	return t
}

// isBareTable reports whether the records are those of a table with no columns, whose copy has none either.
func (l *level) isBareTable() bool {
	return l.rel != nil && !l.rel.entity.Schemaless && len(l.rel.entity.Fields) == 0
}

// inColumn makes rejections name a column, until the returned function is called. Inside a nest the name is dotted, as in
// `cast.pay`.
func (c *compiler) inColumn(name string) (restore func()) {
	if c.site.column != "" {
		name = c.site.column + "." + name
	}
	return c.at(site{target: c.site.target, column: name})
}

func (c *compiler) compileColumn(s *scope, w config.Column) *column {
	defer c.inColumn(w.Name.Value)()
	out := &column{name: w.Name.Value, at: w.Name.At, orDefault: w.OrDefault, omitted: w.Omitted}
	if w.Nullable != nil {
		out.required, out.optional = !*w.Nullable, *w.Nullable
	}
	out.renamed = s.level.rel == nil || !s.level.rel.has(out.name)
	switch {
	case w.Nest != nil:
		out.operand = c.nest(s, w.Nest)
	case w.Document != nil:
		out.operand = c.subdocument(s, w.Document)
	default:
		e := parsed(w.Expr)
		out.operand = c.operand(s, e)
		out.renamed = out.renamed && !slices.ContainsFunc(e.Refs(), func(ref expr.Ref) bool { return slices.Contains(ref.Names, out.name) })
	}
	if out.operand != nil && w.Type.Value != "" {
		out.operand = c.declare(s, out.operand, w.Type)
	}
	if out.operand != nil {
		c.columnPrograms[site{target: c.site.target, column: c.site.column}] = out.program
	}
	return out
}

// declare applies a column's `type:`.
func (c *compiler) declare(s *scope, op *operand, name config.Name) *operand {
	to, _ := expr.ParseType(name)
	from := c.readFor(s, op, to)
	to.Extended = to.Kind == core.KindJSON && from.typ.Extended
	if to.Kind == core.KindArray && isJSON(to) {
		to = core.ArrayOf(core.Type{Kind: core.KindJSON, Verbatim: to.Elem.Verbatim, Extended: from.typ.Extended})
	}
	v, err := c.fit(s, from, to)
	if err != nil {
		c.report(diag.New(diag.ColumnMisfit, name.At, "%v", err).WithHelp("convert it with a cast or a function"))
		return nil
	}
	out := computed(v, op.identity)
	out.newNames = op.newNames
	if out.notNull = op.notNull && isScalar(from.typ); !compareAlike(op.typ, to) {
		out.identity += " as " + string(to.Kind)
	}
	if out.origin = op.origin; to.Kind == op.typ.Kind && isScalar(to) && !to.Padded { // the values stay as they are
		out.program = op.program
	}
	if out.basis = out.identity + " declared"; keepsApart(from.typ, to) {
		out.basis = op.basis
	}
	if keepsApart(op.typ, to) || isMixedToText(op.typ, to) {
		out.encodes = op.spelledField()
	}
	return out
}

// readFor picks the form in which to read an operand for a column of the type to.
//
// A document's field has a type that discovery inferred from all the documents, or from a sample. If the column wants JSON, or
// another type than a sample suggested, the field is read as mixed and each value is converted by its own type. That way the
// result for one document does not depend on what the others hold.
func (c *compiler) readFor(s *scope, op *operand, to core.Type) *value {
	other := to.Kind != op.typ.Kind
	switch {
	case op.asMixed != nil && (isJSON(to) && !isJSON(op.typ) || other && (op.guessed || op.typ.Kind == core.KindArray)):
		return op.asMixed()
	case op.ofDocument && isJSON(to) && isText(op.typ): // a string stays one, and is not parsed
		return c.derive(s, op.typed(), plainJSON, asJSON(op.typ))
	default:
		return op.typed()
	}
}

// isText reports whether a type is text or an array of it.
func isText(t core.Type) bool {
	return t.Kind == core.KindText || t.Kind == core.KindArray && isText(*t.Elem)
}

// isJSON reports whether a type is JSON or an array of it.
func isJSON(t core.Type) bool {
	return t.Kind == core.KindJSON || t.Kind == core.KindArray && isJSON(*t.Elem)
}

func isExactNumber(t core.Type) bool {
	return slices.Contains([]core.Kind{core.KindInt16, core.KindInt32, core.KindInt64, core.KindNumeric}, t.Kind)
}

// compareAlike reports whether the two types are close enough for a foreign key between them.
func compareAlike(a, b core.Type) bool {
	return a.Kind == b.Kind || isExactNumber(a) && isExactNumber(b)
}

// keepsApart reports whether an exact conversion never turns two different values into one, so that a unique key stays unique.
// An integer to text does. Text to a number does not, since '1' and '1.0' give the same.
func keepsApart(from, to core.Type) bool {
	toText := to.Kind == core.KindText && (isExactNumber(from) || from.Kind == core.KindUUID)
	return isScalar(from) && (from.Padded || !to.Padded) && (toText || compareAlike(from, to))
}

// expandStar adds a column for each field that is not excepted, and that no other column is named after.
func (c *compiler) expandStar(s *scope, w config.Column, named []string, t *table) {
	l, leftOut := s.level, slices.Clone(named)
	for _, name := range w.Star.Except {
		leftOut = append(leftOut, name.Value)
	}
	if len(l.recurse) == 1 { // its elements have rows of their own
		leftOut = append(leftOut, l.recurse[0])
	}
	doc, ok := c.starFields(l, w)
	if !ok {
		return
	}
	s.target.noteRead(l.owner(), nil, expr.Ref{})
	for _, field := range doc.Fields {
		if field.Rest || slices.Contains(leftOut, field.Name) {
			continue
		}
		out := &column{name: field.Name, at: w.Name.At}
		if t.columns = append(t.columns, out); l.rel != nil {
			out.operand = c.fieldOperand(l, l.rel, []string{field.Name}, field)
		} else {
			out.operand = c.operand(s, parsed(&config.Expr{Text: `$item."` + strings.ReplaceAll(field.Name, `"`, `""`) + `"`}))
		}
	}
	if t.exhaustive = l.rel != nil && l.rel.entity.Schemaless; t.exhaustive {
		c.catchRest(s, w, named, sortedSet(append(fieldNames(doc), leftOut...)), t)
	}
}

// checkBesideStar reports two mistakes that are easy to make beside "*": using `$rest`, which would always be null, and `name:
// title`, which silently hides the source's own field `name`.
func (c *compiler) checkBesideStar(s *scope, star config.Column, written []config.Column) {
	accounted := map[string]bool{}
	for _, name := range star.Star.Except {
		accounted[name.Value] = true
	}
	var renamed []config.Column
	for _, w := range written {
		if w.Expr == nil {
			continue
		}
		e := parsed(w.Expr)
		for _, ref := range e.Refs() {
			if ref.Root == "$rest" {
				c.report(diag.New(diag.BadStar, ref.At, "beside `*`, `$rest` is always null: what `except` names is left out altogether").
					WithHelp("name the columns in place of `*`"))
			}
			for _, name := range ref.Names[:min(len(ref.Names), 2)] { // the first may be an alias
				accounted[name] = true
			}
		}
		if _, bare := e.Bare(); bare {
			renamed = append(renamed, w)
		}
	}
	for _, w := range renamed {
		if r := s.level.rel; r != nil && r.has(w.Name.Value) && !accounted[w.Name.Value] {
			c.report(diag.New(diag.ShadowedField, w.Name.At, "the column `%s` takes the place of a field of that name, which is not copied", w.Name.Value).
				WithHelp("give the field a column of another name, or list it in `except`"))
		}
	}
}

// starFields describes the rows that "*" copies, and checks the names that it excepts.
func (c *compiler) starFields(l *level, w config.Column) (doc core.Field, ok bool) {
	if l.rel != nil {
		doc, ok = l.rel.doc, l.rel.doc.Type.Kind == core.KindJSON
	} else {
		doc.Type, ok = *l.array.typ.Elem, l.array.typ.Elem.Kind == core.KindStruct
		for _, member := range doc.Type.Members {
			doc.Fields = append(doc.Fields, core.Field{Name: member.Name})
		}
	}
	if !ok {
		c.report(diag.New(diag.BadStar, w.Name.At, "the elements are `%s`, so `*` knows no fields of them", doc.Type).
			WithHelp("name the columns; the element itself is `$item`"))
		return doc, false
	}
	for _, name := range w.Star.Except {
		if l.rel != nil && l.rel.entity.Schemaless {
			if rest, ok := l.rel.catchAll(); !ok || rest.Name != name.Value {
				c.checkExcepted(l.rel, name)
			}
		} else if _, found := fieldOf(doc, name.Value); !found {
			c.report(diag.New(diag.NoSuchField, name.At, "there is no field `%s` to leave out", name.Value).Suggesting(name.Value, fieldNames(doc)))
		}
	}
	return doc, true
}

// checkExcepted reports a name in `except` that the documents don't have. If it is a misspelling, the field that was meant
// would be copied.
func (c *compiler) checkExcepted(r *relation, name config.Name) {
	problem := diag.New(diag.NoSuchField, name.At, "%s has no field `%s` to leave out", r.name, name.Value)
	switch {
	case r.has(name.Value), r.entity.Rows == 0 && !r.entity.Sampled:
		return
	case r.entity.Sampled || r.doc.Open:
		problem = diag.New(diag.FieldNotSampled, name.At, "%s is not known to have a field `%s`; it is left out if it does", r.name, name.Value)
	}
	c.report(problem.Suggesting(name.Value, fieldNames(r.doc)))
}

// catchRest handles the fields of a document that discovery did not list, and that "*" therefore has no column for. They go to
// the catch-all column, `_extra`, if there is one. Otherwise they reject their record.
func (c *compiler) catchRest(s *scope, w config.Column, named, known []string, t *table) {
	l, r := s.level, s.level.rel
	read := func(form core.Type, native *core.Native) *value {
		if !r.isElement {
			return c.picked(l, r, r.choose(core.Selection{Form: core.FormRest, Type: form, Native: native, Except: known}, fmt.Sprintf("%q", known), c.site))
		}
		// An element may be a scalar, which FormRest would drop. So read it whole, and take the copied fields out here.
		copied := &paths{}
		for _, name := range known {
			copied.add([]string{name})
		}
		return c.without(s, c.fieldOperand(l, r, nil, r.doc).asMixed(), copied)
	}
	rest, ok := r.catchAll()
	switch {
	case !ok || slices.Contains(named, rest.Name):
		t.guard = func() *value { return c.derive(s, read(mixed, nil), mixed, rejectUnplanned) }
	case !slices.Contains(known, rest.Name):
		op := &operand{typ: rest.Type, native: rest.Native, identity: fmt.Sprint(c.nextID())}
		if op.typed = func() *value { return read(rest.Type, rest.Native) }; rest.Native != nil {
			op.asNative = func() *value { return read(opaque, rest.Native) }
		}
		t.columns = append(t.columns, &column{name: rest.Name, at: w.Name.At, operand: op, isRest: true})
	}
}

func rejectUnplanned(column arrow.Array) (_ arrow.Array, failures []expr.Failure) {
	extras, _ := column.(*array.Binary)
	for row, left := 0, column.Len()-column.NullN(); left > 0; row++ {
		if column.IsValid(row) {
			err := fmt.Errorf("`*` has no column for %s, which was not there when the run was planned", values.Excerpt(extras.Value(row)))
			failures, left = append(failures, expr.Failure{Row: row, Err: err}), left-1
		}
	}
	return column, failures
}
