package shape

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/shape/join"
	"github.com/ferry-migrate/ferry/core"
)

// JoinPlan says how a join is done.
type JoinPlan struct {
	Alias, Connection, Entity string
	Many, Staged              bool
	// Reason says why it is staged or looked up.
	Reason string
	// Counted means that no row of a `many` join can match more than once, so the sum of Result.Joined is the number of rows
	// that matched. For other joins, [Collector.Matched] gives that number.
	Counted bool
}

// joined is an entry of `from:` after the first.
type joined struct {
	from *config.From
	rel  *relation
	// home is the level whose rows look for matches. level is set for a `many` join, and has the matched rows, below home.
	home, level *level
	// firstConjunct is the index of the first conjunct of the flow's `where:` that reads the join, or their count if none does.
	// The join is made only for the records that pass the conjuncts before that one.
	firstConjunct int
	compiled      bool

	// rows is the scope of all the rows of home.
	rows       *scope
	keys       []*value
	spec       join.Spec
	plan       JoinPlan
	selections []core.Selection
}

func (j *joined) site() site { return site{clause: "in the join `" + j.from.As.Value + "`"} }

// declareJoin finds a join's place in the tree of levels. Its keys are not compiled until something reads the join. So after
// each conjunct of the flow's `where:`, the joins that are compiled are the ones that it needs.
func (c *compiler) declareJoin(index int) {
	from := &c.flow.From[index]
	j := &joined{from: from, rel: c.entityRelation(index)}
	j.rel.join, j.spec.Many = j, from.Join.Many
	j.plan = JoinPlan{Alias: from.As.Value, Connection: from.Connection, Entity: from.Entity, Many: from.Join.Many}
	var refs []expr.Ref
	for _, key := range from.Join.Keys {
		refs = append(refs, parsed(key.Value).Refs()...)
	}
	if j.isPerElement() {
		c.declarePerElement(j, refs)
		return
	}
	if j.home = c.homeOf(refs); j.home == nil {
		j.home, j.compiled = c.root.level, true
	}
	if from.Join.Many {
		j.level = c.newLevel(level{parent: j.home, rel: j.rel, join: j})
	}
	c.joins, c.joinOrder = append(c.joins, j), append(c.joinOrder, len(c.joins))
}

// homeOf returns the outermost level at which each of the paths has a single value: the record's, or that of the deepest `many`
// join that they read. It knows only the joins declared so far.
func (c *compiler) homeOf(refs []expr.Ref) *level {
	home := c.root.level
	for _, ref := range refs {
		owner := qualifier(c.flow, ref)
		if !c.isJoinedYet(ref) {
			return nil
		}
		if owner <= 0 {
			continue
		}
		if j := c.joins[owner-1]; j.isPerElement() {
			c.report(j.outsideItsTarget(ref.At))
			return nil
		}
		l := c.joins[owner-1].level
		if l == nil {
			l = c.joins[owner-1].home
		}
		switch {
		case l.inside(home):
			home = l
		case !home.inside(l):
			c.report(diag.New(diag.JoinMisfit, ref.At, "`%s` and `%s` are separate `many` joins, so their rows can't be read together", home.join.plan.Alias, l.join.plan.Alias))
			return nil
		}
	}
	return home
}

// isJoinedYet reports an error if a path starts with the alias of a join that is still to be declared.
func (c *compiler) isJoinedYet(ref expr.Ref) bool {
	if qualifier(c.flow, ref) <= len(c.joins) {
		return true
	}
	problem := diag.New(diag.JoinMisfit, ref.At, "`%s` is not joined yet", ref.Names[0]).WithHelp("a join's keys can read only the entities listed before it")
	if qualifier(c.flow, ref) == len(c.joins)+1 {
		problem = problem.WithHelp("a join's own field goes on the left, with no alias: `{%s: …}`", ref.Names[1])
	}
	c.report(problem)
	return false
}

// everyRow returns the scope of all the rows of l, which is a join's level or the record's. In it, a bare name is a field of
// the main source.
func (c *compiler) everyRow(l *level) *scope {
	if l.parent == nil {
		return c.root
	}
	c.compileJoin(l.join)
	return &scope{level: l, outer: c.everyRow(l.parent), bare: c.root.level}
}

// compileJoin compiles a join's keys the first time that it is called, and reports whether they have no errors.
func (c *compiler) compileJoin(j *joined) bool {
	if !j.compiled && j.home != nil { // it has no home if the target that `per` names has errors
		j.compiled = true
		defer c.at(j.site())()
		if !j.isPerElement() {
			j.rows = c.everyRow(j.home)
		}
		var bases []string
		for _, key := range j.from.Join.Keys {
			bases = append(bases, c.compileJoinKey(j, key))
		}
		if j.plan.Many {
			j.plan.Counted = !j.hasArrayKey() && c.identifies(j.home, bases)
			for _, chosen := range j.rel.keyPicks(j.rel.entity.Sampled, c.site) {
				j.spec.Order = append(j.spec.Order, chosen.index)
			}
		}
	}
	return len(j.keys) == len(j.from.Join.Keys)
}

// compileJoinKey compiles one entry of a join's `keys`. If two different values can never match the same row, it returns the
// value's [operand.basis], and otherwise "".
func (c *compiler) compileJoinKey(j *joined, written config.JoinKey) (basis string) {
	name := written.Field.Value
	e := parsed(written.Value)
	op := c.operand(j.rows, e)
	field := c.resolveField(c.root, j.home, j.rel, []string{name}, expr.Ref{At: written.Field.At})
	if op == nil || field.operand == nil {
		return ""
	}
	described, _ := fieldOf(j.rel.doc, name)
	if _, declared := j.rel.declaredType([]string{name}); declared { // rows are found by the field as it is stored
		op := *field.operand
		op.typ, field.operand = described.Type, &op
	}
	described.Type = field.typ
	each, compile := j.matchesElements(e, op), e.CompileKey
	if each {
		compile = e.CompileKeys
	}
	v := c.evaluate(j.rows, compile)
	if v == nil {
		return ""
	}
	one := v.typ
	if each {
		one = *one.Elem
	}
	if !c.checkJoinedField(j, written, one, described) {
		return ""
	}
	key, err := join.NewKey(one, field.typ)
	if err != nil {
		c.report(diag.New(diag.JoinMisfit, e.At(), "this can't be matched with `%s.%s`: %v", j.plan.Alias, name, err).
			WithHelp("cast it, as in `(%s)::%s`", written.Value.Text, field.typ))
		return ""
	}
	key.Field, key.Guessed, key.Whole, key.Each = name, field.guessed, e.IsWhole(), each
	key.Column = j.rel.choose(typedForm([]string{name}, described), "", c.site).index
	j.keys, j.spec.Keys = append(j.keys, v), append(j.spec.Keys, key)
	if !key.OneToOne {
		return ""
	}
	return op.basis
}

// hasArrayKey reports whether one of the join's values is an array whose elements are each matched.
// Such a join may give one row several times, since an array such as [7, 7] may repeat an element.
func (j *joined) hasArrayKey() bool {
	return slices.ContainsFunc(j.spec.Keys, func(key join.Key) bool { return key.Each })
}

// matchesElements reports whether a key's value is taken as an array, with each element matched in turn. Only a `many` join can
// do that, and for only one of its keys. So where there are several keys, a mixed value is taken so only if discovery saw
// nothing but arrays in it, or it is written in `as_array`.
func (j *joined) matchesElements(e *expr.Expr, op *operand) bool {
	if !j.plan.Many || e.IsWhole() || j.hasArrayKey() {
		return false
	}
	return op.typ.Kind == core.KindArray || op.typ.Kind == core.KindJSON && (len(j.from.Join.Keys) == 1 || op.always == core.JSONArray || e.IsAsArray())
}

// checkJoinedField refuses a joined entity's field that would not match as the user expects: one that holds arrays or
// documents, or whose type has an equality that ferry doesn't implement. The config has no way to cast that field, so the user
// says what is meant on the value's side, with `to_jsonb` or `::text`.
func (c *compiler) checkJoinedField(j *joined, written config.JoinKey, value core.Type, field core.Field) bool {
	e, name := parsed(written.Value), j.plan.Alias+"."+written.Field.Value
	asText := e.IsCast() && meaning.Of(value) == nil
	switch {
	case !e.IsWhole() && (field.Type.Kind == core.KindArray || field.Elem != nil || len(field.Fields) > 0 && !hasDBRefs(field)):
		c.report(diag.New(diag.ExprKey, written.Field.At, "`%s` holds arrays or documents, and a join doesn't look inside them", name).
			WithHelp("copy their parts into a target with a flow of its own, and join that; or write `to_jsonb(%s)` to match whole values", e.Text()))
	case !meaning.HasEquality(meaning.Of(field.Type)) && !asText && !e.IsWhole():
		c.report(diag.New(diag.JoinMisfit, written.Field.At, "`%s` is `%s`, whose equality ferry does not implement", name, meaning.TypeName(field.Type)).
			WithHelp("write `(%s)::text` to match its text, byte for byte", e.Text()))
	default:
		return true
	}
	return false
}

// joinedLevel returns the level of a `many` join's rows below a scope.
func (c *compiler) joinedLevel(s *scope, j *joined, at diag.Position) *level {
	switch {
	case c.levelOf(s, j.home.join, at) == nil || !c.compileJoin(j):
		return nil
	case s.level == j.home:
		return j.level
	default:
		// The scope lies deeper than the join, so the matches are repeated for each of its rows.
		return c.newLevel(level{parent: s.level, rel: j.rel, join: j})
	}
}

func (j *joined) fields() (names []string) {
	for _, key := range j.spec.Keys {
		names = append(names, key.Field)
	}
	return names
}

// bind chooses between looking keys up and staging the entity.
func (j *joined) bind(source core.Source) {
	j.selections = j.rel.selections()
	j.spec.Types = core.TypesOf(j.selections)
	j.plan.Staged = true
	for _, key := range j.spec.Keys {
		if !key.Direct {
			j.plan.Reason = fmt.Sprintf("`%s` is `%s`, which has several spellings of one key", key.Field, meaning.TypeName(j.spec.Types[key.Column]))
			return
		}
	}
	fields := "`" + strings.Join(j.fields(), "`, `") + "`"
	switch lookup, ok := source.(core.KeyLookup); {
	case !ok:
		j.plan.Reason = "the source can't look keys up"
	case !lookup.CanLookup(*j.rel.entity, j.fields()):
		j.plan.Reason = "no index serves " + fields
	default:
		j.plan.Staged, j.plan.Reason = false, "an index serves "+fields
	}
}

func (j *joined) open(ctx context.Context, env Env, memory int64) (*join.Joiner, error) {
	entity := *j.rel.entity
	if j.plan.Staged {
		return join.Stage(ctx, j.spec, env.Dir, memory, func(emit join.Emit) error {
			return env.Scan(ctx, j.plan.Connection, entity, j.selections, emit)
		})
	}
	read := core.ReadRequest{Entity: entity, Selections: j.selections, Limits: env.Limits}
	return join.Lookup(j.spec, env.Limits.Rows, func(ctx context.Context, keys core.Batch, emit join.Emit) error {
		return env.Lookup(ctx, j.plan.Connection, core.LookupRequest{ReadRequest: read, Fields: j.fields(), Keys: keys}, emit)
	}), nil
}
