package shape

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	values "github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// deepestTree bounds `recurse`, well above the 100 levels that a MongoDB document can have.
const deepestTree = 1000

var errDeepTree = fmt.Errorf("the elements nest more than %d deep", deepestTree)

// tree describes how the rows of a level with `recurse` nest. The rows are in depth-first order, so each comes before its
// descendants.
type tree struct {
	// For each row, outer is the index of the row one level up, or -1 at the top. index is its position among its siblings.
	outer, depth, index []int32
	// failures are the rows whose descendants could not be read.
	failures []expr.Failure
}

// recurse compiles `unnest:` with `recurse:`. It returns one level that has the array's elements at every depth.
func (c *compiler) recurse(s *scope, unnest *config.Expr, written *expr.Expr) *level {
	ref, bare := written.Bare()
	switch {
	case unnest == nil || manyJoin(c.flow, parsed(unnest)) != anElement:
		c.report(diag.New(diag.BadUnnest, written.At(), "`recurse` needs `unnest:` of an array of documents"))
		return nil
	case !bare || len(ref.Names) == 0 || ref.Root != "" && ref.Root != "$item":
		c.report(diag.New(diag.BadUnnest, written.At(), "`recurse` takes a path in each element, such as `replies`"))
		return nil
	}
	defer c.in("in `unnest`")()
	e := parsed(unnest)
	op := c.operand(s, e)
	if op == nil {
		return nil
	}
	l := level{parent: s.level, recurse: ref.Names}
	switch {
	case op.element != nil && (op.guessed || isJSON(op.typ)):
		l.rel, l.array = op.element(), c.derive(s, op.asMixed(), core.ArrayOf(mixed), splitJSON(mixed))
		if _, ok := c.documentField(l.rel, ref.Names, ref.At); !ok {
			return nil
		}
		l.rel.doc, l.rel.tree.via = describeTree(l.rel.doc, ref.Names), ref.Names
	case op.typ.Kind == core.KindJSON:
		l.array = c.derive(s, op.typed(), core.ArrayOf(op.typ), splitJSON(op.typ))
	case isJSON(op.typ) && op.typ.Elem.Kind == core.KindJSON:
		l.array = op.typed()
	default:
		c.report(diag.New(diag.BadUnnest, e.At(), "`%s` is `%s`, and `recurse` needs an array of documents", e.Text(), op.typ))
		return nil
	}
	made := c.newLevel(l)
	s.target.noteRead(made.owner(), ref.Names, ref)
	return made
}

// treeRelation returns the relation for the elements of an array that `recurse` reads. The source gives that array whole, as
// JSON.
func (c *compiler) treeRelation(r *relation, path []string, field core.Field) *relation {
	elements := c.elementRelation(r, path, field)
	elements.tree = &treeRead{path: path}
	r.trees = append(r.trees, elements.tree)
	return elements
}

// describeTree merges what discovery saw at each depth into one description of an element.
func describeTree(top core.Field, path []string) core.Field {
	all := top
	for doc := &top; doc != nil; {
		all = eitherField(all, *doc)
		below := *doc
		for _, name := range path {
			below, _ = fieldOf(below, name)
		}
		doc = below.Elem
	}
	return all
}

// eitherField merges two descriptions of a field. If the types differ it is mixed, except that integer and bigint give bigint.
func eitherField(a, b core.Field) core.Field {
	switch integers := []core.Kind{core.KindInt32, core.KindInt64}; {
	case a.Type.Equal(b.Type):
	case slices.Contains(integers, a.Type.Kind) && slices.Contains(integers, b.Type.Kind):
		a.Type = bigint
	default:
		a.Type = mixed
	}
	a.Open, a.Fields = a.Open || b.Open, slices.Clone(a.Fields)
	for _, field := range b.Fields {
		if i := slices.IndexFunc(a.Fields, func(f core.Field) bool { return f.Name == field.Name }); i >= 0 {
			a.Fields[i] = eitherField(a.Fields[i], field)
		} else {
			a.Fields = append(a.Fields, field)
		}
	}
	return a
}

// treeField is fieldOperand for a level with `recurse`. The field is taken from each element's JSON here, and not by the
// source.
func (c *compiler) treeField(l *level, path []string, field core.Field) *operand {
	identity := l.rel.identify(l, path)
	l.rel.tree.paths = append(l.rel.tree.paths, path)
	v := c.inElement(l, path, "mixed", mixed, func(out *core.Builder, part core.JSON) {
		if part.Kind() == core.JSONNull {
			out.Null()
		} else {
			out.Bytes(part)
		}
	})
	op := c.retype(l, func() *value { return v }, field.Type, identity)
	if op.guessed = l.rel.entity.Sampled; isText(field.Type) { // text may be an ObjectId at some depth
		op.asDocuments = v
	}
	return op
}

// inElement returns a value that is made by calling add with what each element of a tree has at a path, or with nil if it lacks
// the path.
func (c *compiler) inElement(l *level, path []string, form string, t core.Type, add func(*core.Builder, core.JSON)) *value {
	return c.share(l, fmt.Sprintf("%s %q", form, path), t, func(p *pass) (arrow.Array, error) {
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		out := core.NewBuilder(t)
		for row := range f.count {
			add(out, memberAt(jsonAt(f.elements, row), path, true))
		}
		return out.Finish(), nil
	})
}

func jsonAt(column arrow.Array, row int) core.JSON {
	if column.IsNull(row) {
		return nil
	}
	return column.(*array.Binary).Value(row)
}

func memberAt(v core.JSON, path []string, extended bool) core.JSON {
	for _, name := range path {
		if extended && convert.LikeTag(name) {
			name = "$" + name
		}
		v = v.Member(name)
	}
	return v
}

// descend takes a frame that has only the top elements of a tree, and adds their descendants, each after its parent.
func (p *pass) descend(f *frame, l *level) error {
	t, tops, owners, out := &tree{}, f.elements, f.up, core.NewBuilder(*l.array.typ.Elem)
	extended := l.array.typ.Elem.Extended
	f.up, f.tree = nil, t
	var visit func(element core.JSON, owner, outer, depth, index int32) error
	visit = func(element core.JSON, owner, outer, depth, index int32) error {
		row := len(f.up)
		f.up, t.outer, t.depth, t.index = append(f.up, owner), append(t.outer, outer), append(t.depth, depth), append(t.index, index)
		if element == nil || extended && element.Kind() == core.JSONNull {
			out.Null()
			return nil
		}
		if depth > 0 { // its bytes are in its ancestors too
			if err := p.spend(int64(len(element))); err != nil {
				return err
			}
		}
		out.Bytes(element)
		below, position := memberAt(element, l.recurse, extended), int32(0)
		if kind := below.Kind(); kind != core.JSONArray && kind != core.JSONNull {
			t.failures = append(t.failures, expr.Failure{Row: row, Err: fmt.Errorf("%s is no array", values.Excerpt([]byte(below)))})
		}
		for child := range below.Elements() {
			if depth+1 == deepestTree {
				t.failures = append(t.failures, expr.Failure{Row: row, Err: errDeepTree})
				break
			}
			if err := visit(child, owner, int32(row), depth+1, position); err != nil {
				return err
			}
			position++
		}
		return nil
	}
	first := 0
	for row, owner := range owners {
		if owner != owners[first] {
			first = row
		}
		if err := visit(jsonAt(tops, row), owner, -1, 0, int32(row-first)); err != nil {
			return err
		}
	}
	f.elements = out.Finish()
	return nil
}

// guardTree makes a tree's `where:` drop the descendants of a dropped row. It also rejects a record if a kept row has something
// other than an array at the path of `recurse`, or nests too deep.
func (c *compiler) guardTree(t *target) {
	at := site{target: t.name, clause: "in `recurse`"}
	t.rows.prunes = true
	t.checks = append(t.checks, &value{boolean, t.rows.level, func(p *pass) (arrow.Array, error) {
		rows, err := p.rows(t.rows)
		if err == nil {
			p.fail(rows, at, rows.tree.failures)
		}
		return nil, err
	}})
}

// treeNumber is `$depth` or `$index` in a tree.
func (c *compiler) treeNumber(l *level, name string, numbers func(*tree) []int32) *operand {
	op := computed(c.share(l, name, bigint, func(p *pass) (arrow.Array, error) {
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		out := core.NewBuilder(bigint)
		for _, n := range numbers(f.tree) {
			out.Int(int64(n))
		}
		return out.Finish(), nil
	}), fmt.Sprint(l.id, " ", name, " in a tree"))
	op.notNull = true
	return op
}

// treePath returns each row's position at every depth, from the top down, as in [2, 0, 1]. `$key` is made from it.
func (c *compiler) treePath(l *level) *value {
	typ := core.ArrayOf(bigint)
	return c.share(l, "path", typ, func(p *pass) (arrow.Array, error) {
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		out := core.NewBuilder(typ)
		var path []int32
		for row, depth := range f.tree.depth {
			if err := p.spend(8 * int64(depth)); err != nil {
				return nil, err
			}
			path = append(path[:depth], f.tree.index[row])
			for _, position := range path {
				out.Elem().Int(int64(position))
			}
			out.EndArray()
		}
		return out.Finish(), nil
	})
}

// resolveOuter resolves `$outer.x`. It compiles the column x a second time, so x may come later in the config, and then takes
// its value from the row one level up.
func (c *compiler) resolveOuter(s *scope, ref expr.Ref) resolved {
	t := s.target
	if t == nil || t.to.Recurse == nil || t.rows == nil {
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`$outer` means something only in the columns of a target with `recurse:`"))
	}
	if len(ref.Names) == 0 {
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`$outer` needs a column of `%s` after a dot", t.name))
	}
	name := ref.Names[0]
	i := slices.IndexFunc(t.to.Columns, func(w config.Column) bool { return w.Star == nil && w.Name.Value == name })
	op, known := t.outers[name]
	c.checkInherited(t, t, ref)
	switch {
	case i < 0:
		return c.refuse(diag.New(diag.NoSuchField, ref.At, "`%s` names no column `%s`", t.name, name).WithHelp("`$outer` reads a column that is named under `columns:`"))
	case known && op == nil && !c.problems.HasErrors():
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`%s` would depend on itself through `$outer`", name))
	case !known:
		defer c.at(site{target: t.name})()
		t.outers[name] = nil
		if own := c.compileColumn(t.rows, t.to.Columns[i]).operand; own != nil {
			op = own.mapped(c.oneLevelUp)
			op.identity = fmt.Sprint(c.nextID())
			op.basis, op.notNull, op.field, op.path, op.elements, op.element = op.identity, false, "", nil, nil, nil
			op.encodes, t.outers[name] = "", op
		}
	}
	return resolved{operand: op, rest: ref.Names[1:]}
}

func (c *compiler) oneLevelUp(v *value) *value {
	return &value{v.typ, v.level, func(p *pass) (arrow.Array, error) {
		column, err := p.column(v)
		if err != nil {
			return nil, err
		}
		f, err := p.frame(v.level)
		if err != nil {
			return nil, err
		}
		return p.take(column, f.tree.outer)
	}}
}
