package shape

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/core"
)

// graph is a compiled flow. Nothing in it changes once it is bound.
type graph struct {
	driver *relation
	// records is those that the flow's `where:` keeps.
	records *scope
	stages  []stage
	joins   []*joined
	// joinOrder has the indexes of joins, each after those that it depends on.
	joinOrder    []int
	targets      []*target
	expectations []*expectation
	readsFiles   bool
}

// level is a kind of row. Each of its rows belongs to one row of its parent level, in the same order.
// The record's level has no parent; any other has either join or array.
type level struct {
	id     int
	parent *level
	// rel is what its rows have as fields. It is nil for the elements of an array that the engine
	// takes apart, which are just values of the array's element type.
	rel   *relation
	join  *joined
	array *value
	// recurse, with array, is the path in each element to more rows of this level. The engine takes such
	// elements apart, even if they have a rel.
	recurse []string
}

// inside reports whether l is outer or lies below it.
func (l *level) inside(outer *level) bool {
	return l == outer || l.parent != nil && l.parent.inside(outer)
}

// around returns the nearest level, from l upwards, that has the rows of a `many` join, or nil.
func (l *level) around(j *joined) *level {
	for l != nil && l.join != j {
		l = l.parent
	}
	return l
}

// scope is some rows of a level: those that belong to a row of outer, for which where is true.
type scope struct {
	level *level
	outer *scope // at this level or its parent; nil for all the records
	where *value // nil keeps every row
	// prunes means that a row which where drops takes its descendants in a tree with it.
	prunes bool

	// bare is the level at which bare names are looked for first.
	bare *level
	// target is whose rows these are, or whose nest; nil outside any.
	target *target
}

// value is a column at some level. A pass computes it once.
type value struct {
	typ     core.Type
	level   *level
	compute func(*pass) (arrow.Array, error)
}

// site is the place in a flow that a rejection is blamed on.
type site struct {
	target, column string
	// clause says what is being computed, if it is no column.
	clause string
}

func (s site) wrap(err error) error {
	if s.clause == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.clause, err)
}

// operand is what a name or an expression stands for. Nothing is read for it until typed or asNative
// is called, so a column that the sink takes in native form is never decoded.
type operand struct {
	typ   core.Type
	typed func() *value
	// asNative is set with native, for a source's field that nothing touches.
	native   *core.Native
	asNative func() *value
	// asMixed gives a document's field as Extended JSON; nil for anything else.
	asMixed func() *value
	// elements has the source unnest such a field, and gives the array and what to read of each element.
	elements func() (*value, *relation)
	// element describes the elements of such a field, for a reader of its own.
	element func() *relation
	// ofDocument means that it is computed from a document's fields.
	ofDocument bool
	// always is [core.JSONArray] or [core.JSONObject], if discovery saw nothing else in a document's field.
	always core.JSONKind
	// lacking says how many documents lack the field that it is, as in "2 documents"; empty if none does.
	lacking string
	// guessed means that typ comes from a sample.
	guessed bool
	// field is the name of the driver's field that it is, if any.
	field string
	// origin is the field of any source whose very values it has, perhaps in another type.
	origin *Origin
	// path leads to it in the driver's record, at any depth; nil for anything else.
	path []string
	// asDocuments, if set, is the value as a sink that stores documents should get it.
	asDocuments *value
	// verbatim, if set, is the value as a sink of its source's own system should get it.
	verbatim *verbatim
	// newNames are the names inside a nest that no field of the source has.
	newNames []string
	notNull  bool
	// identity is equal for operands that always hold the same values. basis is the identity of
	// one that holds different values exactly when this one does, which may be this one.
	identity, basis string
}

func computed(v *value, identity string) *operand {
	return &operand{typ: v.typ, typed: func() *value { return v }, identity: identity, basis: identity}
}

var (
	boolean   = core.Type{Kind: core.KindBool}
	bigint    = core.Type{Kind: core.KindInt64}
	opaque    = core.Type{Kind: core.KindOpaque}
	plainJSON = core.Type{Kind: core.KindJSON}
	mixed     = core.Type{Kind: core.KindJSON, Extended: true}
)
