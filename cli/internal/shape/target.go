package shape

import (
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/core"
)

// target is an entry of `to:`.
type target struct {
	name   string
	to     *config.Target
	parent *target
	// rows is its rows, and candidates those before its `where:`.
	rows, candidates *scope
	table
	key []string
	// ranking orders the rows that have one key, under `dedupe`.
	ranking nest

	// reads is what `$rest` leaves out, by owner. Paths are added to it only while storing is set.
	reads   map[int]*paths
	storing bool
	// keepsRest means that a column holds the `$rest` of its own rows' documents.
	keepsRest bool

	// outers has the columns that `$outer` has read, with nil for one that is being compiled.
	outers map[string]*operand

	// outputs are the columns of its plan. checks are computed only for what they reject.
	outputs, checks []*value
}

// table is the columns of a target or a nest.
type table struct {
	columns []*column
	// guard, if set, makes a value that rejects the records of which "*" would leave something out.
	guard func() *value
	// exhaustive means that "*" stands for the fields of documents.
	exhaustive bool
}

type column struct {
	name string
	at   diag.Position
	*operand
	// required is `nullable: false`, and optional is `nullable: true`.
	required, optional bool
	isRest             bool
	orDefault          bool
	// omitted means that only another flow into the target names it.
	omitted bool
	// expected means that `expect:` reads it back.
	expected bool
	// renamed means that no field of the source has its name.
	renamed bool
}

// allNewNames returns those of its own name, and of the names in its nests, that the source lacks.
func (c *column) allNewNames() []string {
	if c.renamed {
		return append([]string{c.name}, c.newNames...)
	}
	return c.newNames
}

func (t *table) newNames() (names []string) {
	for _, column := range t.columns {
		names = append(names, column.allNewNames()...)
	}
	return names
}

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.columns, func(c *column) bool { return c.name == name }); i >= 0 {
		return t.columns[i]
	}
	return nil
}

func columnNames(columns []*column) (names []string) {
	for _, column := range columns {
		names = append(names, column.name)
	}
	return names
}

func (g *graph) targetIndex(name string) int {
	return slices.IndexFunc(g.targets, func(t *target) bool { return t.name == name })
}

func (c *compiler) compileTarget(to *config.Target) {
	t := &target{name: to.Name.Value, to: to, reads: map[int]*paths{}, outers: map[string]*operand{}, storing: true}
	defer c.at(site{target: t.name})()
	outer := c.records
	if to.Parent.Value != "" {
		i := c.targetIndex(to.Parent.Value)
		if i < 0 {
			return // it has errors
		}
		t.parent, outer = c.targets[i], c.targets[i].rows
	}
	t.candidates = &scope{level: outer.level, outer: outer, bare: outer.level, target: t}
	if to.Unnest != nil || to.Recurse != nil {
		var l *level
		if to.Recurse != nil {
			l = c.recurse(t.candidates, to.Unnest, parsed(to.Recurse))
		} else {
			l = c.unnest(t.candidates, parsed(to.Unnest))
		}
		if l == nil {
			return
		}
		t.candidates = t.candidates.below(l)
		c.placeJoins(t)
	}
	if t.rows = c.filterRows(t.candidates, to.Where); to.Recurse != nil {
		c.guardTree(t)
	}
	t.table = c.compileColumns(t.rows, to.Columns)
	c.chooseKey(t)
	c.allowOrphansNulls(t)
	c.checkDeclared(t)
	c.compileRanking(t)
	c.targets = append(c.targets, t)
}

// filterRows is filter for a target or a nest, whose `where:` stores nothing of what it reads.
func (c *compiler) filterRows(s *scope, where *config.Expr) *scope {
	defer s.target.pauseStoring()()
	return c.filter(s, where)
}

func (t *target) pauseStoring() (resume func()) {
	was := t.storing
	t.storing = false
	return func() { t.storing = was }
}

func (c *compiler) chooseKey(t *target) {
	for _, name := range t.to.Key {
		switch column := t.column(name.Value); {
		case column == nil:
			c.report(diag.New(diag.BadTargetKey, name.At, "the key names `%s`, which is no column of `%s`", name.Value, t.name).Suggesting(name.Value, columnNames(t.columns)))
		case column.optional:
			c.report(diag.New(diag.BadTargetKey, name.At, "`%s` is in the key, so it can't be `nullable: true`", name.Value))
		default:
			t.key = append(t.key, name.Value)
		}
	}
	if len(t.to.Key) == 0 && slices.ContainsFunc(t.to.Columns, func(column config.Column) bool { return column.Star != nil }) {
		t.key = t.inheritedKey()
	}
}

// inheritedKey is the source's key, if the target has its fields and a row for each record at most.
func (t *target) inheritedKey() (key []string) {
	l := t.rows.level
	if l.parent != nil && (l.join == nil || l != l.join.level || !l.join.plan.Counted) {
		return nil
	}
	for _, name := range l.rel.entity.Key {
		holds := func(c *column) bool { return c.operand != nil && c.basis == l.rel.identify(l, []string{name}) }
		switch renamed := slices.IndexFunc(t.columns, holds); {
		case t.column(name) != nil && (renamed < 0 || holds(t.column(name))):
			key = append(key, name)
		case renamed >= 0:
			key = append(key, t.columns[renamed].name)
		default:
			return nil
		}
	}
	return key
}

// parentKey names the columns that hold the parent's whole key.
func (t *target) parentKey() (names []string) {
	for _, name := range t.parent.key {
		held := t.parent.column(name)
		holds := func(c *column) bool { return c.identity == held.identity }
		// Of several, one that is in the target's own key is the likeliest to be meant.
		i := slices.IndexFunc(t.columns, func(c *column) bool { return holds(c) && slices.Contains(t.key, c.name) })
		if i < 0 {
			i = slices.IndexFunc(t.columns, holds)
		}
		if i < 0 {
			return nil
		}
		names = append(names, t.columns[i].name)
	}
	return names
}

func (c *compiler) spec(t *target) core.TargetSpec {
	spec := core.TargetSpec{Name: t.name, Flow: c.flow.Name.Value, Mode: c.flow.Mode, Key: t.key, Exhaustive: t.exhaustive || t.keepsRest}
	if t.rows.level == c.root.level {
		spec.Source, spec.SourceConnection = c.driver.entity, c.flow.From[0].Connection
		first := t.to.Columns[0]
		spec.Whole = len(t.to.Columns) == 1 && first.Star != nil && len(first.Star.Except) == 0 && len(c.driver.declared) == 0
	}
	var bases []string
	for _, column := range t.columns {
		out := core.ColumnSpec{Name: column.name, Type: meaning.Strip(column.typ), Native: column.native, NewNames: column.allNewNames(), Nullable: column.optional, Rest: column.isRest}
		if documents := column.asDocuments; documents != nil && holdsStruct(documents.typ) {
			out.Type = meaning.Strip(documents.typ)
		} else if documents != nil { // a table would get JSON in place of plain values
			out.DocumentType = new(meaning.Strip(documents.typ))
		}
		if column.verbatim != nil && !c.isExpected(column) {
			out.DocumentType, out.DocumentSystem = new(meaning.Strip(column.verbatim.typ)), column.verbatim.system
		}
		inKey := slices.Contains(t.key, column.name)
		if out.NotNull = inKey || column.required || column.notNull && !column.optional; inKey {
			bases = append(bases, column.basis)
		}
		if spec.Source != nil {
			out.Field, out.Path = column.field, column.path
		}
		if column.asMixed == nil && c.isExpected(column) {
			out.Native, spec.Whole = nil, false
		}
		if out.OrDefault = column.orDefault; out.OrDefault {
			out.Native, out.Field, out.Path = nil, "", nil
		}
		spec.Columns = append(spec.Columns, out)
	}
	spec.Indexes = t.indexes()
	spec.KeyUnique = c.identifies(t.rows.level, bases)
	if t.parent != nil {
		spec.Parent, spec.ParentKey = t.parent.name, t.parentKey()
	}
	for s := t.rows; s != nil; s = s.outer {
		spec.Filtered = spec.Filtered || s.where != nil
	}
	return spec
}

func holdsStruct(t core.Type) bool {
	return t.Kind == core.KindStruct || t.Kind == core.KindArray && holdsStruct(*t.Elem)
}

// isExpected reports whether `expect:` reads a column, or one with the same values. Unless it is a
// document's field, it can't read that in native form, and both ends of a foreign key need one form.
func (c *compiler) isExpected(column *column) bool {
	for _, t := range c.targets {
		for _, other := range t.columns {
			if other.expected && other.identity == column.identity {
				return true
			}
		}
	}
	return false
}

// bindTarget makes the columns that a plan asks for.
func (c *compiler) bindTarget(t *target, plan core.TargetPlan) {
	defer c.at(site{target: t.name})()
	for i, planned := range plan.Columns {
		c.site.column = planned.Name
		if plan.Whole && i == len(plan.Columns)-1 {
			t.outputs = append(t.outputs, c.picked(c.root.level, c.driver, c.driver.choose(nativeForm(nil, c.driver.entity.Whole), "", c.site)))
			break
		}
		column := t.column(planned.Name)
		if column == nil {
			c.report(diag.New(diag.ColumnMisfit, t.to.Name.At, "`%s` is planned with a column `%s`, which the flow does not give", t.name, planned.Name))
			continue
		}
		planned.NotNull = planned.NotNull || slices.Contains(t.key, column.name) || slices.Contains(plan.Key, column.name)
		t.outputs = append(t.outputs, c.output(t, column, planned))
	}
	if c.site.column = ""; t.guard != nil && !plan.Whole {
		t.checks = append(t.checks, t.guard())
	}
}

func (c *compiler) output(t *target, column *column, planned core.Column) *value {
	var v *value
	var err error
	switch {
	case planned.Computed:
		return c.leftToTarget(t, column, planned)
	case column.omitted:
		v = nulls(t.rows.level, planned.Type)
	case column.verbatim != nil && planned.Type.Equal(column.verbatim.typ):
		v = column.verbatim.value()
	case column.asDocuments != nil && planned.Type.Equal(column.asDocuments.typ):
		v, err = c.fit(t.rows, column.asDocuments, planned.Type)
	case planned.Type.Kind != core.KindOpaque:
		v, err = c.fit(t.rows, c.readFor(t.rows, column.operand, planned.Type), planned.Type)
	case column.asNative == nil:
		err = errors.New("it is no longer a field that is copied unchanged")
	default:
		if v = column.asNative(); column.required && column.asMixed != nil {
			// A document's null is a value like any other in native form.
			t.checks = append(t.checks, c.requireValue(t.rows, column.typed()))
		}
	}
	switch {
	case err != nil || !planned.ServerDefault:
	case column.orDefault:
		return v
	case !planned.NotNull && !column.required:
		c.report(diag.New(diag.ColumnMisfit, column.at, "the server fills the nulls of `%s` for another flow, and would fill this flow's too", column.name).
			WithHelp("write `or_default: true`, or `nullable: false`"))
	}
	if column.omitted && planned.Default == nil {
		if planned.NotNull {
			c.report(diag.New(diag.ColumnMisfit, column.at, "`%s` takes no nulls and has no default, so each flow into `%s` must give it", column.name, t.name))
		}
		return v
	}
	if err == nil && column.orDefault {
		v, err = c.orDefault(t, v, planned)
		if err != nil {
			c.report(diag.New(diag.ColumnMisfit, column.at, "in `%s`: %v", column.name, err).WithHelp("give the value with `coalesce`"))
			return nil
		}
	}
	if err != nil {
		c.report(diag.New(diag.ColumnMisfit, column.at, "`%s` does not fit the column that `%s` has: %v", column.name, t.name, err).
			WithHelp("convert it with a cast or a function"))
		return nil
	}
	if planned.NotNull || column.required {
		return c.requireValue(t.rows, v)
	}
	return v
}

var errNull = errors.New("the value is null, and the column takes no nulls")

func (c *compiler) requireValue(s *scope, v *value) *value {
	return c.derive(s, v, v.typ, func(column arrow.Array) (_ arrow.Array, failures []expr.Failure) {
		for row, left := 0, column.NullN(); left > 0; row++ {
			if column.IsNull(row) {
				failures, left = append(failures, expr.Failure{Row: row, Err: errNull}), left-1
			}
		}
		return column, failures
	})
}
