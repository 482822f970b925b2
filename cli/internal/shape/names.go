package shape

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// resolved is what a path in an expression stands for: either a param, or an operand together with the rest of the path, which
// the expression follows inside it. After an error it has neither.
type resolved struct {
	*operand
	rest     []string
	presence bool
	param    *config.Param
}

func (c *compiler) refuse(problem diag.Diagnostic) resolved {
	c.report(problem)
	return resolved{}
}

// resolve finds what a path stands for in the rows of a scope.
func (c *compiler) resolve(s *scope, ref expr.Ref) resolved {
	var found resolved
	switch owner := qualifier(c.flow, ref); {
	case owner >= 0:
		found = c.resolveAlias(s, ref, owner)
	case ref.Root == "":
		found = c.resolveBare(s, ref)
	default:
		found = c.resolveDollar(s, ref)
	}
	if found.operand != nil {
		found.operand = c.liftOperand(*found.operand, s.level)
	}
	return found
}

func (c *compiler) resolveAlias(s *scope, ref expr.Ref, owner int) resolved {
	if owner == 0 {
		return c.resolveField(s, c.root.level, c.mainSource, ref.Names[1:], ref)
	}
	j := c.joins[owner-1]
	var l *level
	switch {
	case j.isPerElement():
		l = c.elementLevel(s, j, ref.At)
	case j.from.Join.Many:
		l = c.levelOf(s, j, ref.At)
	default:
		l = c.levelOf(s, j.home.join, ref.At)
	}
	if l == nil || !c.compileJoin(j) {
		return resolved{}
	}
	return c.resolveField(s, l, j.rel, ref.Names[1:], ref)
}

// levelOf returns the level at or above a scope that has the rows of the `many` join j. For a nil j it returns the record's
// level. It reports an error if the scope is not inside that join.
func (c *compiler) levelOf(s *scope, j *joined, at diag.Position) *level {
	if j == nil {
		return c.root.level
	}
	if l := s.level.around(j); l != nil {
		return l
	}
	alias := j.from.As.Value
	c.report(diag.New(diag.NameOutOfScope, at, "`%s` has many rows for each record, so neither it nor what is joined to it has one value here", alias).
		WithHelp("read it inside `nest: %s` or in a target with `unnest: %s`", alias, alias))
	return nil
}

// resolveBare resolves a name that has no alias before it. It tries the innermost level first, and goes outward only past rows
// whose fields are fixed, such as those of a table. If it went past a document, the meaning of a name would depend on which
// fields the documents happen to have.
func (c *compiler) resolveBare(s *scope, ref expr.Ref) resolved {
	name := ref.Names[0]
	for l := s.bare; l != nil; l = l.parent {
		switch {
		case l.rel != nil && (l.rel.has(name) || l.rel.canHaveFields() && aliasIndex(c.flow, name) < 0):
			return c.resolveField(s, l, l.rel, ref.Names, ref)
		case l.rel != nil:
		case l.array.typ.Elem.Kind == core.KindJSON:
			if c.mainSource.has(name) {
				c.report(diag.New(diag.ShadowedField, ref.At, "`%s` is read from the element, and not from %s", name, c.mainSource.name).
					WithHelp("write `$item.%s` if that is meant; otherwise %s", name, c.reachHelp(name)))
			}
			return c.resolveItem(s, l, ref)
		case slices.ContainsFunc(l.array.typ.Elem.Members, func(m core.Member) bool { return m.Name == name }):
			return c.resolveItem(s, l, ref)
		}
		if l.rel != nil && l.rel.canHaveFields() {
			break
		}
	}
	if aliasIndex(c.flow, name) >= 0 {
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`%s` is an entity, which has no value of its own", name).WithHelp("name one of its fields after a dot"))
	}
	var visible []string
	nearest := c.mainSource
	for l := s.bare; l != nil; l = l.parent {
		if l.rel != nil && !l.rel.isElement {
			if visible == nil {
				nearest = l.rel
			}
			visible = append(visible, fieldNames(l.rel.doc)...)
		}
	}
	return c.refuse(c.adviseOnName(diag.New(diag.NoSuchField, ref.At, "%s has no field `%s`", nearest.name, name), name, append(visible, c.aliases()...)))
}

func (c *compiler) aliases() (names []string) {
	for _, from := range c.flow.From {
		names = append(names, from.As.Value)
	}
	return names
}

func (c *compiler) reachHelp(name string) string {
	if alias := c.flow.From[0].As.Value; alias != "" {
		return fmt.Sprintf("the record's field is `%s.%s`", alias, name)
	}
	return fmt.Sprintf("for the record's field, use a column of `$parent`, or give the entity `as: r` and write `r.%s`", name)
}

// resolveField finds a path in a relation whose rows are those of l, or are joined to them.
func (c *compiler) resolveField(s *scope, l *level, r *relation, path []string, ref expr.Ref) resolved {
	s.target.noteRead(r.id, path, ref)
	if !r.entity.Schemaless {
		field, found := fieldOf(r.doc, path[0])
		if !found {
			return c.refuse(diag.New(diag.NoSuchField, ref.At, "%s has no field `%s`", r.name, path[0]).Suggesting(path[0], fieldNames(r.doc)))
		}
		return resolved{operand: c.fieldOperand(l, r, path[:1], field), rest: path[1:]}
	}
	if ref.Use == expr.UsePresence && l.recurse != nil && r == l.rel {
		present := c.inElement(l, path, "presence", boolean, func(out *core.Builder, part core.JSON) { out.Bool(part != nil) })
		return resolved{operand: computed(present, ""), presence: true}
	}
	if ref.Use == expr.UsePresence {
		chosen := r.choose(core.Selection{Path: path, Form: core.FormPresence, Type: boolean}, "", c.site)
		return resolved{operand: computed(c.picked(l, r, chosen), ""), presence: true}
	}
	field, ok := c.documentField(r, path, ref.At)
	if !ok {
		return resolved{}
	}
	op := c.fieldOperand(l, r, path, field)
	if ref.Use == expr.UseMixed {
		op.typ, op.typed = mixed, op.asMixed
	} else if ref.InKey && r.isSampledReference(path, field) {
		op.typed = func() *value { return c.derive(&scope{level: l}, op.asMixed(), field.Type, referencesAsText) }
	}
	return resolved{operand: op}
}

// documentField describes a path in a schemaless relation. A path that discovery did not find is mixed if it could have been
// missed, as after a sample, and otherwise an error.
func (c *compiler) documentField(r *relation, path []string, at diag.Position) (core.Field, bool) {
	doc := r.doc
	for depth, name := range path {
		field, found := fieldOf(doc, name)
		if found {
			doc = field
			continue
		}
		if !r.entity.Sampled && (doc.Open || r.entity.Rows == 0) {
			return core.Field{Type: mixed}, true
		}
		problem := diag.New(diag.NoSuchField, at, "%s has no field `%s` in any record", r.name, dotted(path[:depth+1]))
		if r.entity.Sampled {
			problem = diag.New(diag.FieldNotSampled, at, "%s has no field `%s` in the sample, so it is read as mixed", r.name, dotted(path[:depth+1]))
		}
		switch {
		case doc.Elem != nil && depth > 0:
			problem = problem.WithHelp("`%s` is an array: unnest it, or take an element with [0]", dotted(path[:depth]))
		case depth == 0 && r != c.mainSource && c.mainSource.has(name):
			problem = problem.WithHelp("%s", c.reachHelp(name))
		case len(path) == 1:
			problem = c.adviseOnName(problem, name, fieldNames(doc))
		default:
			problem = problem.Suggesting(name, fieldNames(doc))
		}
		c.report(problem)
		return core.Field{Type: mixed}, r.entity.Sampled
	}
	return doc, true
}

func (c *compiler) fieldOperand(l *level, r *relation, path []string, field core.Field) *operand {
	read := func(form func([]string, core.Field) core.Selection) func() *value {
		return func() *value { return c.picked(l, r, r.choose(form(path, field), "", c.site)) }
	}
	identity := r.identify(l, path)
	if l.recurse != nil && r == l.rel {
		return c.treeField(l, path, field)
	}
	if t, ok := r.declaredType(path); ok {
		op := c.retype(l, read(mixedForm), t, identity+" declared")
		op.origin = c.originOf(r, path)
		return op
	}
	op := &operand{typ: typeOf(field), typed: read(typedForm), identity: identity, basis: identity}
	if op.native = field.Native; op.native != nil {
		op.asNative = read(func(path []string, field core.Field) core.Selection { return nativeForm(path, field.Native) })
	}
	if r.entity.Schemaless {
		op.asMixed, op.guessed = read(mixedForm), r.entity.Sampled
		op.always, op.lacking = onlyContainer(field), r.lacking(field)
		op.elements = func() (*value, *relation) { return c.pickElements(l, r, path, field) }
		op.element = func() *relation { return c.treeRelation(r, path, field) }
	}
	if op.origin = c.originOf(r, path); r == c.mainSource {
		op.path = path
	}
	if len(path) == 1 && l.rel == r && !r.isElement {
		if op.notNull = field.NotNull; r == c.mainSource && r.has(path[0]) {
			op.field = path[0]
		}
	}
	return op
}

func (c *compiler) resolveDollar(s *scope, ref expr.Ref) resolved {
	var op *operand
	switch inElement := s.bare.parent != nil; {
	case ref.Root == "$param":
		return c.resolveParam(ref)
	case ref.Root == "$parent":
		return c.resolveParent(s, ref)
	case ref.Root == "$outer":
		return c.resolveOuter(s, ref)
	case ref.Root == "$depth" && s.bare.recurse == nil:
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`$depth` means something only under `recurse:`"))
	case ref.Root == "$depth":
		op = c.treeNumber(s.bare, ref.Root, func(t *tree) []int32 { return t.depth })
	case ref.Root == "$index" && s.bare.recurse != nil:
		op = c.treeNumber(s.bare, ref.Root, func(t *tree) []int32 { return t.index })
	case ref.Root == "$key":
		op = c.rowKey(s, ref)
	case ref.Root == "$rest" && s.target != nil:
		op = c.rest(s, ref)
	case ref.Root == "$rest":
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`$rest` means something only in a target"))
	case !inElement:
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`%s` means something only under `unnest:` or in a nest", ref.Root))
	case ref.Root == "$item":
		return c.resolveItem(s, s.bare, ref)
	default:
		op = computed(c.position(s.bare), positionIdentity(s.bare))
		op.notNull = true
	}
	return resolved{operand: op, rest: ref.Names}
}

func (c *compiler) resolveParam(ref expr.Ref) resolved {
	var names []string
	for i, param := range c.params {
		if names = append(names, param.Name.Value); len(ref.Names) == 1 && ref.Names[0] == param.Name.Value && !ref.Indexed {
			return resolved{param: &c.params[i]}
		}
	}
	return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "there is no param `%s`", dotted(ref.Names)).
		WithHelp("give it a default under `params:` in ferry.yaml").Suggesting(dotted(ref.Names), names))
}

func (c *compiler) resolveParent(s *scope, ref expr.Ref) resolved {
	if s.target == nil || s.target.parent == nil {
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`$parent` means something only in a target with `parent:`"))
	}
	parent := s.target.parent
	if len(ref.Names) == 0 {
		return c.refuse(diag.New(diag.NameOutOfScope, ref.At, "`$parent` needs a column of `%s` after a dot", parent.name))
	}
	column := parent.column(ref.Names[0])
	if column == nil {
		return c.refuse(diag.New(diag.NoSuchField, ref.At, "`%s` has no column `%s`", parent.name, ref.Names[0]).Suggesting(ref.Names[0], columnNames(parent.columns)))
	}
	c.checkInherited(s.target, parent, ref)
	return resolved{operand: column.operand, rest: ref.Names[1:]}
}

// resolveItem finds a path in the element or joined row of a level.
func (c *compiler) resolveItem(s *scope, l *level, ref expr.Ref) resolved {
	switch {
	case l.rel == nil:
		s.target.noteRead(l.id, ref.Names, ref)
		return resolved{operand: computed(c.element(l), fmt.Sprint(l.id, " $item")), rest: ref.Names}
	case l.rel.isElement, len(ref.Names) > 0:
		return c.resolveField(s, l, l.rel, ref.Names, ref)
	default:
		s.target.noteRead(l.rel.id, nil, ref)
		return resolved{operand: computed(c.document(l, func() []string { return nil }), fmt.Sprint(l.id, " $item"))}
	}
}
