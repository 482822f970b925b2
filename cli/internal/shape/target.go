package shape

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// target is an entry of `to:`.
type target struct {
	name   string
	to     *config.Target
	parent *target
	// rows are the target's rows, and candidates are the rows before its `where:` has dropped any.
	rows, candidates *scope
	table
	key []string
	// ranking orders the rows that have one key, under `dedupe`.
	ranking nest

	// reads has the paths that `$rest` leaves out, by [level.owner]. storing is false while a `where:`, an `order_by` or an
	// aggregate is compiled, since what those read is not stored, and so stays in `$rest`.
	reads   map[int]*paths
	storing bool
	// keepsRest means that a column holds the `$rest` of its own rows' documents.
	keepsRest bool

	// outers caches the columns that `$outer` has read. A nil entry is one that is still being compiled, which reveals a
	// circle.
	outers map[string]*operand

	// outputs are the columns of the target's plan. checks are computed too, but only so that they can reject records.
	outputs, checks []*value
}

// table is the columns of a target or a nest.
type table struct {
	columns []*column
	// guard, if set, makes a check that rejects each record with a field that "*" has no column for.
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
	// omitted means that this flow doesn't name the column, and has it only because another flow into the same target does.
	omitted bool
	// expected means that `expect:` reads it back.
	expected bool
	// renamed means that no field of the source has its name.
	renamed bool
}

// allNewNames returns the names that the flow made up: the column's own, if it is renamed, and those inside its nests.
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
	c.allowNullsForOrphans(t)
	c.checkDeclared(t)
	c.compileRanking(t)
	c.targets = append(c.targets, t)
}

// filterRows is like filter, for a target or a nest. The fields that the `where:` reads stay in `$rest`.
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

// inheritedKey returns the columns that hold the source's key. It returns nil if the target lacks one of them, or if a source
// row may give several rows.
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
