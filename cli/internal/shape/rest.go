package shape

import (
	"fmt"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/core"
)

// paths is a set of paths into a document, as a tree of names. A path in the set covers everything under it.
type paths struct {
	whole  bool
	inside map[string]*paths
}

func (t *paths) add(path []string) {
	for _, name := range path {
		if t.inside == nil {
			t.inside = map[string]*paths{}
		}
		if t.inside[name] == nil {
			t.inside[name] = &paths{}
		}
		t = t.inside[name]
	}
	t.whole = true
}

// wholeFields lists the top-level fields that are in the set with all their parts.
func (t *paths) wholeFields() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.inside)), func(name string) bool { return !t.inside[name].whole })
}

// appendWithout appends a JSON value with the set's paths removed. It appends nothing if nothing is left.
func (t *paths) appendWithout(dst []byte, v core.JSON, extended bool) []byte {
	if t.whole || v.Kind() == core.JSONNull {
		return dst
	}
	if v.Kind() != core.JSONObject {
		return append(dst, v...)
	}
	start, separator := len(dst), byte('{')
	var buffer [64]byte
	for key, member := range v.Members() {
		before := len(dst)
		dst = append(append(append(dst, separator), key...), ':')
		name, _ := key.Unquote(buffer[:0])
		if inner, named := t.field(name, extended), len(dst); inner == nil {
			dst = append(dst, member...)
		} else if dst = inner.appendWithout(dst, member, extended); len(dst) == named {
			dst = dst[:before]
			continue
		}
		separator = ','
	}
	if len(dst) == start {
		return dst
	}
	return append(dst, '}')
}

// field returns the paths under the field that an object's key names. In Extended JSON, a key such as "$oid" marks a type and
// names no field, and a field that is really named "$oid" has the key "$$oid".
func (t *paths) field(key []byte, extended bool) *paths {
	switch {
	case !extended || len(key) == 0 || key[0] != '$' || !convert.LikeTag(string(key)):
		return t.inside[string(key)]
	case key[1] == '$':
		return t.inside[string(key[1:])]
	default:
		return nil
	}
}

// without takes a set's paths out of a JSON value, and leaves null where nothing is left.
func (c *compiler) without(s *scope, all *value, t *paths) *value {
	typ := core.Type{Kind: core.KindJSON, Extended: all.typ.Extended}
	return c.derive(s, all, typ, func(column arrow.Array) (arrow.Array, []expr.Failure) { return t.strip(column, typ.Extended), nil })
}

func (t *paths) strip(column arrow.Array, extended bool) arrow.Array {
	values, _ := column.(*array.Binary)
	out := core.NewBuilder(plainJSON)
	out.Grow(column.Len(), 0)
	for row := range column.Len() {
		before := out.BeginBytes()
		if column.IsNull(row) {
			out.Null()
		} else if after := t.appendWithout(before, values.Value(row), extended); len(after) == len(before) {
			out.Null()
		} else {
			out.EndBytes(after)
		}
	}
	return out.Finish()
}

// noteRead notes that a column stores a path, so that the path is left out of `$rest` in the target and its ancestors. A
// reading that stores only a part, such as `tags[0]` or `missing(x)`, does not count. owner is as [level.owner] gives it.
func (t *target) noteRead(owner int, path []string, ref expr.Ref) {
	if t == nil || !t.storing || ref.Indexed || ref.Use == expr.UsePresence {
		return
	}
	for ; t != nil; t = t.parent {
		t.readOf(owner).add(path)
	}
}

func (t *target) readOf(owner int) *paths {
	if t.reads[owner] == nil {
		t.reads[owner] = &paths{}
	}
	return t.reads[owner]
}

func (l *level) owner() int {
	if l.rel == nil {
		return l.id
	}
	return l.rel.id
}

// rest compiles `$rest`. The set of paths that it leaves out is still growing, and is complete only when every column is
// compiled.
func (c *compiler) rest(s *scope, ref expr.Ref) *operand {
	l := s.bare
	read := s.target.readOf(l.owner())
	if s.target.storing && s == s.target.rows && l.rel != nil && l.rel.entity.Schemaless {
		s.target.keepsRest = true
	}
	var all *value
	switch {
	case l.rel != nil && !l.rel.isElement:
		all = c.document(l, read.wholeFields)
		if s.target.storing {
			c.rests = append(c.rests, restColumn{c.site, l.rel, read, ref.At})
		}
	case l.rel != nil:
		all = c.fieldOperand(l, l.rel, nil, l.rel.doc).asMixed()
	case l.array.typ.Elem.Kind == core.KindJSON:
		all = c.element(l)
	case l.array.typ.Elem.Kind == core.KindStruct:
		all = c.derive(s, c.element(l), plainJSON, asJSON(*l.array.typ.Elem))
	default:
		c.report(diag.New(diag.BadStar, ref.At, "the elements are `%s`, which has no fields", l.array.typ.Elem).WithHelp("the element itself is `$item`"))
		return nil
	}
	return computed(c.without(s, all, read), fmt.Sprint(c.nextID()))
}

func asJSON(t core.Type) func(arrow.Array) (arrow.Array, []expr.Failure) {
	return func(column arrow.Array) (arrow.Array, []expr.Failure) {
		out := core.NewBuilder(plainJSON)
		for row := range column.Len() {
			if column.IsNull(row) {
				out.Null()
			} else {
				out.EndBytes(core.AppendJSON(out.BeginBytes(), t, column, row))
			}
		}
		return out.Finish(), nil
	}
}

// document returns the record or joined row of a level as a JSON object, without the fields that except lists. It calls except
// only after the whole flow is compiled.
func (c *compiler) document(l *level, except func() []string) *value {
	r, at := l.rel, c.site
	if r.entity.Schemaless {
		chosen := r.choose(core.Selection{Form: core.FormRest, Type: mixed}, fmt.Sprint(c.nextID()), at)
		c.deferred = append(c.deferred, func() { chosen.Except = except() })
		return c.picked(l, r, chosen)
	}
	object := core.Type{Kind: core.KindStruct}
	var members []*value
	c.deferred = append(c.deferred, func() {
		defer c.at(at)()
		left := except()
		for _, field := range r.doc.Fields {
			if !slices.Contains(left, field.Name) {
				object.Members = append(object.Members, core.Member{Name: field.Name, Type: field.Type})
				members = append(members, c.fieldOperand(l, r, []string{field.Name}, field).typed())
			}
		}
	})
	return &value{plainJSON, l, func(p *pass) (arrow.Array, error) {
		columns, err := p.columns(members)
		if err != nil {
			return nil, err
		}
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		objects, _ := asJSON(object)(structOf(object, f.count, columns))
		return objects, nil
	}}
}

func structOf(t core.Type, rows int, members []arrow.Array) arrow.Array {
	children := make([]arrow.ArrayData, len(members))
	for i, member := range members {
		children[i] = member.Data()
	}
	return array.MakeFromData(array.NewData(t.Arrow(), rows, noNulls(), children, 0, 0))
}
