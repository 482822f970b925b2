package shape

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/core"
)

// compiler builds a graph. A method that reports an error returns nil, and a method that is given such a nil reports nothing
// more, so that one mistake gives one message.
type compiler struct {
	*Mapping
	graph
	problems diag.List
	reported map[diag.Diagnostic]bool
	// plans and sources are nil until Bind.
	plans   []core.TargetPlan
	sources map[string]core.Source

	root *scope // all the records
	site site   // what is being compiled
	ids  int
	// documentReads counts the document fields that expressions have read so far. If it grows while an expression is compiled,
	// that expression reads one.
	documentReads int
	// shared caches the values that several columns may read, so that a pass computes each once.
	shared map[sharedKey]*value
	// nullTests are the paths that the flow's `where:` tests for null.
	nullTests []expr.Ref
	// deferred has the work that must wait until every target is compiled and bound, such as finding what is left for `$rest`.
	deferred []func()
	copied   []Copy
	rests    []restColumn
	// columnPrograms has each column's [operand.program].
	columnPrograms map[site]*expr.Program
}

type sharedKey struct {
	level *level
	what  any
}

func newCompiler(m *Mapping) *compiler {
	c := &compiler{Mapping: m, shared: map[sharedKey]*value{}, reported: map[diag.Diagnostic]bool{}, columnPrograms: map[site]*expr.Program{}}
	c.mainSource = c.entityRelation(0)
	record := c.newLevel(level{rel: c.mainSource})
	c.root = &scope{level: record, bare: record}
	return c
}

func (c *compiler) nextID() int {
	c.ids++
	return c.ids
}

func (c *compiler) newLevel(l level) *level {
	l.id = c.nextID()
	return &l
}

func (c *compiler) entityRelation(i int) *relation {
	entity := &c.entities[i]
	r := &relation{id: c.nextID(), name: "`" + entity.Name + "`", entity: entity, byKey: map[string]*pick{}}
	r.doc = core.Field{Type: mixed, Fields: entity.Fields}
	_, r.doc.Open = r.catchAll()
	c.declareFields(r, c.flow.From[i].Fields)
	return r
}

// compileFlow compiles the joins, the `where:`, the targets and the expectations. The targets' outputs depend on the sink's
// plans, so bindTarget adds them later.
func (c *compiler) compileFlow() {
	for i := range c.flow.From[1:] {
		c.declareJoin(i + 1)
	}
	c.compileConjuncts()
	for _, to := range c.flow.To {
		c.compileTarget(to)
	}
	for _, expectation := range c.flow.Expect {
		c.compileExpectation(expectation)
	}
	for _, j := range slices.Backward(c.joins) {
		if !j.compiled && !c.problems.HasErrors() {
			c.report(diag.New(diag.UnusedJoin, j.from.As.At, "nothing reads the join `%s`", j.from.As.Value).WithHelp("use it in a column, or remove it"))
		}
		c.compileJoin(j)
	}
}

func (c *compiler) report(problems ...diag.Diagnostic) {
	for _, problem := range problems {
		if !c.reported[problem] {
			c.reported[problem] = true
			c.problems.Add(problem)
		}
	}
}

// at makes the rejections of whatever is compiled name the site s, until the returned function is called.
func (c *compiler) at(s site) (restore func()) {
	was := c.site
	c.site = s
	return func() { c.site = was }
}

func (c *compiler) in(clause string) (restore func()) {
	return c.at(site{c.site.target, c.site.column, clause})
}

// parsed parses an expression that Validate has already accepted, so it ignores the diagnostics.
func parsed(source *config.Expr) *expr.Expr {
	e, _ := expr.ParseAggregating(source)
	return e
}

// filter narrows a scope by a `where:`, which may be nil.
func (c *compiler) filter(s *scope, where *config.Expr) *scope {
	if where == nil {
		return s
	}
	defer c.in("in `where`")()
	narrow, e := *s, parsed(where)
	if narrow.outer, narrow.where = s, c.evaluate(s, e.CompileCondition); narrow.where != nil {
		c.warnOfNulls(s, e)
	}
	return &narrow
}

// below returns the scope of all the rows of a level that belong to the rows of s.
func (s *scope) below(l *level) *scope { return &scope{level: l, outer: s, bare: l, target: s.target} }

// slots is the [expr.Scope] of one expression. It resolves each name, and collects the values that the expression takes as
// inputs.
type slots struct {
	c      *compiler
	s      *scope
	inputs []*value
}

func (b *slots) Resolve(ref expr.Ref) (expr.Binding, diag.List) {
	found := b.c.resolve(b.s, ref)
	switch {
	case found.param != nil:
		return expr.Binding{Param: found.param}, nil
	case found.operand == nil:
		return expr.Binding{}, b.c.failure()
	}
	if found.asMixed != nil || found.ofDocument {
		b.c.documentReads++
	}
	b.inputs = append(b.inputs, found.typed())
	return expr.Binding{Slot: len(b.inputs) - 1, Type: found.typ, Rest: found.rest, Presence: found.presence, Field: found.path, Always: found.always}, nil
}

// failure returns an error that is already reported. Giving it to the expression compiler stops that, and report then drops the
// duplicate.
func (c *compiler) failure() diag.List {
	i := slices.IndexFunc(c.problems, func(d diag.Diagnostic) bool { return d.Severity == diag.Error })
	return diag.List{c.problems[i]}
}

// evaluate compiles an expression over the rows of a scope.
func (c *compiler) evaluate(s *scope, compile func(expr.Scope) (*expr.Program, diag.List)) *value {
	bound := &slots{c: c, s: s}
	program, problems := compile(bound)
	if c.report(problems...); program == nil {
		return nil
	}
	at, inputs := c.site, bound.inputs
	return &value{program.Type(), s.level, func(p *pass) (arrow.Array, error) {
		columns, err := p.columns(inputs)
		if err != nil {
			return nil, err
		}
		rows, err := p.rows(s)
		if err != nil {
			return nil, err
		}
		column, failures, err := program.Eval(p.ctx, expr.Input{Rows: rows.count, Columns: columns, Skip: rows.skip, IDs: p.env.IDs, Files: p.readFile, NoteID: p.idNoter(rows, at), Divisible: p.divisible()})
		p.fail(rows, at, failures)
		return column, err
	}}
}

// derive returns the value that apply makes of another, which must be at the level of s. A failure rejects its record only if
// the row is in s.
func (c *compiler) derive(s *scope, from *value, to core.Type, apply func(arrow.Array) (arrow.Array, []expr.Failure)) *value {
	at := c.site
	return &value{to, s.level, func(p *pass) (arrow.Array, error) {
		column, err := p.column(from)
		if err != nil {
			return nil, err
		}
		column, failures := apply(column)
		if len(failures) == 0 {
			return column, nil
		}
		rows, err := p.rows(s)
		if err == nil {
			p.fail(rows, at, failures)
		}
		return column, err
	}}
}

// fit converts a value to another type without loss. A value that can't be converted so rejects its record.
func (c *compiler) fit(s *scope, v *value, to core.Type) (*value, error) {
	conversion, err := expr.Fit(v.typ, to)
	if err != nil {
		return nil, err
	}
	return c.derive(s, v, to, conversion.Apply), nil
}

// operand compiles an expression. If that is just a field's name, the result keeps all that is known of the field, such as its
// native form and whether it is unique.
func (c *compiler) operand(s *scope, e *expr.Expr) *operand {
	if ref, bare := e.Bare(); bare {
		if found := c.resolve(s, ref); found.param == nil && len(found.rest) == 0 {
			return found.operand
		}
	}
	before := c.documentReads
	var program *expr.Program
	v := c.evaluate(s, func(names expr.Scope) (_ *expr.Program, problems diag.List) {
		program, problems = e.Compile(names)
		return program, problems
	})
	if v == nil {
		return nil
	}
	c.warnOfNulls(s, e)
	op := computed(v, fmt.Sprintf("%d = %s", s.bare.id, e.Text()))
	if slices.ContainsFunc(e.Refs(), func(ref expr.Ref) bool { return ref.Root == "$parent" || ref.Root == "$rest" || ref.Root == "$outer" }) {
		op = computed(v, fmt.Sprint(c.nextID())) // these mean something else in each target
	}
	op.ofDocument, op.origin = c.documentReads > before, c.castOrigin(s, e)
	op.encodes, op.program = c.encodedField(s, e), program
	if ref, ok := idForArgument(e); ok {
		// id_for gives different ids to different values, so a unique field stays unique. That is not so for a mixed field, in
		// which 7 and "7" share an id.
		if key := c.resolve(s, ref); key.operand != nil && len(key.rest) == 0 && isScalar(key.typ) {
			op.basis, op.notNull = key.basis, key.notNull
		}
	}
	return op
}

// idForArgument returns x, if the expression is id_for('name', x) and x is a plain path.
func idForArgument(e *expr.Expr) (expr.Ref, bool) {
	root, err := syntax.Parse(e.Text())
	if err != nil || root.Form != syntax.Call || root.Text != "id_for" || root.Args[1].Form != syntax.Name {
		return expr.Ref{}, false
	}
	ref := e.Refs()[0]
	ref.Use = expr.UseValue
	return ref, !ref.Indexed
}

func isScalar(t core.Type) bool {
	return t.Kind != core.KindJSON && t.Kind != core.KindArray && t.Kind != core.KindStruct
}

func (c *compiler) share(l *level, what any, t core.Type, compute func(*pass) (arrow.Array, error)) *value {
	key := sharedKey{l, what}
	if c.shared[key] == nil {
		c.shared[key] = &value{t, l, compute}
	}
	return c.shared[key]
}

// picked returns the value of one of a relation's picks. l is the level that has the relation's rows or, for a `one` join, the
// rows that it is joined to.
func (c *compiler) picked(l *level, r *relation, chosen *pick) *value {
	return c.share(l, chosen, chosen.Type, func(p *pass) (arrow.Array, error) { return p.read(l, r, chosen.index) })
}

// lift brings a value down to a deeper level, by repeating it. An order's id, for example, is repeated for each of its items.
func (c *compiler) lift(v *value, to *level) *value {
	if v.level == to {
		return v
	}
	outer := c.lift(v, to.parent)
	return c.share(to, outer, v.typ, func(p *pass) (arrow.Array, error) {
		column, err := p.column(outer)
		if err != nil {
			return nil, err
		}
		f, err := p.frame(to)
		if err != nil {
			return nil, err
		}
		return p.take(column, f.up)
	})
}

// liftOperand is lift for each form of an operand.
func (c *compiler) liftOperand(op operand, to *level) *operand {
	return op.mapped(func(v *value) *value { return c.lift(v, to) })
}

// mapped passes each form of an operand through a function.
func (op operand) mapped(change func(*value) *value) *operand {
	if op.asDocuments != nil {
		op.asDocuments = change(op.asDocuments)
	}
	if was := op.verbatim; was != nil {
		op.verbatim = &verbatim{was.typ, was.system, func() *value { return change(was.value()) }}
	}
	for _, form := range []*func() *value{&op.typed, &op.asNative, &op.asMixed} {
		if read := *form; read != nil {
			*form = func() *value { return change(read()) }
		}
	}
	return &op
}
