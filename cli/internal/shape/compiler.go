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

// compiler builds a graph. Its methods return nil once they have reported an error, and those that
// get a nil report nothing more.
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
	// documentReads counts the times that an expression has read from a document.
	documentReads int
	// shared holds the values that many places may ask for.
	shared map[sharedKey]*value
	// nullTests are the paths that the flow's `where:` tests for null.
	nullTests []expr.Ref
	// deferred is what can be settled only when every target is compiled and bound.
	deferred []func()
	copied   []Copy
	rests    []restColumn
}

type sharedKey struct {
	level *level
	what  any
}

func newCompiler(m *Mapping) *compiler {
	c := &compiler{Mapping: m, shared: map[sharedKey]*value{}, reported: map[diag.Diagnostic]bool{}}
	c.driver = c.entityRelation(0)
	record := c.newLevel(level{rel: c.driver})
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

// compileFlow builds all but the targets' outputs.
func (c *compiler) compileFlow() {
	for i := range c.flow.From[1:] {
		c.declareJoin(i + 1)
	}
	c.compileStages()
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

// at blames what is compiled on a site, until the function that it returns is called.
func (c *compiler) at(s site) (restore func()) {
	was := c.site
	c.site = s
	return func() { c.site = was }
}

func (c *compiler) in(clause string) (restore func()) {
	return c.at(site{c.site.target, c.site.column, clause})
}

// parsed is for expressions that Validate has passed.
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

// slots gives each input of an expression its place.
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

// failure stops an expression for an error that is already reported, and so won't be again.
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

// derive returns a value that is computed from another at the level of s. Its failures count only in the rows of s.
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

// fit converts a value exactly, and rejects the records in which it can't be.
func (c *compiler) fit(s *scope, v *value, to core.Type) (*value, error) {
	conversion, err := expr.Fit(v.typ, to)
	if err != nil {
		return nil, err
	}
	return c.derive(s, v, to, conversion.Apply), nil
}

// operand compiles an expression, and keeps what is known of a field that it merely names.
func (c *compiler) operand(s *scope, e *expr.Expr) *operand {
	if ref, bare := e.Bare(); bare {
		if found := c.resolve(s, ref); found.param == nil && len(found.rest) == 0 {
			return found.operand
		}
	}
	before := c.documentReads
	v := c.evaluate(s, e.Compile)
	if v == nil {
		return nil
	}
	c.warnOfNulls(s, e)
	op := computed(v, fmt.Sprintf("%d = %s", s.bare.id, e.Text()))
	if slices.ContainsFunc(e.Refs(), func(ref expr.Ref) bool { return ref.Root == "$parent" || ref.Root == "$rest" || ref.Root == "$outer" }) {
		op = computed(v, fmt.Sprint(c.nextID())) // these mean something else in each target
	}
	op.ofDocument, op.origin = c.documentReads > before, c.castOrigin(s, e)
	if ref, ok := idForArgument(e); ok {
		// Mixed values may share a key: 7 and "7" do.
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

// picked returns a pick of a relation, at the level whose rows that relation has or is joined to.
func (c *compiler) picked(l *level, r *relation, chosen *pick) *value {
	return c.share(l, chosen, chosen.Type, func(p *pass) (arrow.Array, error) { return p.read(l, r, chosen.index) })
}

// lift repeats a value for each row of a level inside its own.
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
