package shape

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// graph is a compiled flow. Nothing in it changes once it is bound.
type graph struct {
	mainSource *relation
	// records is those that the flow's `where:` keeps.
	records   *scope
	conjuncts []conjunct
	joins     []*joined
	// joinOrder has the indexes of joins, each after those that it depends on.
	joinOrder    []int
	targets      []*target
	expectations []*expectation
	readsFiles   bool
}

// level is a kind of row, such as the record, an element of one of its arrays, or a row of a `many` join. Each row belongs to
// one row of the parent level, and the rows are in the order of their parents. The record's level has no parent, and every
// other level has either join or array.
type level struct {
	id     int
	parent *level
	// rel describes the fields of its rows. It is nil if the array is split here and not by the source. The rows are then plain
	// values of the array's element type.
	rel   *relation
	join  *joined
	array *value
	// recurse is the path of `recurse:`, at which each element holds more rows of this level. Such elements are always split
	// here and not by the source, even if rel is set.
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

// scope is a subset of a level's rows: those that belong to a row of outer, and for which where is true.
type scope struct {
	level *level
	outer *scope // at this level or its parent; nil for all the records
	where *value // nil keeps every row
	// prunes is set in a tree, where dropping a row drops its descendants too.
	prunes bool

	// bare is the level at which bare names are looked for first.
	bare *level
	// target is whose rows these are, or whose nest; nil outside any.
	target *target
}

// value is a column with an entry for each row of a level. A pass computes it at most once.
type value struct {
	typ     core.Type
	level   *level
	compute func(*pass) (arrow.Array, error)
}

// site is the place in a flow that a rejection names.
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

// operand is what a name or an expression stands for. A field can be read in several forms, and none is read until its function
// is called. So a column that the sink takes in native form is never decoded.
type operand struct {
	typ   core.Type
	typed func() *value
	// native and asNative are set for a source's field that is used unchanged. asNative gives it as the source's own bytes.
	native   *core.Native
	asNative func() *value
	// asMixed gives a document's field as Extended JSON; nil for anything else.
	asMixed func() *value
	// elements, for a document's field, asks the source to split the array. It returns the array, and the relation from which
	// to pick each element's fields.
	elements func() (*value, *relation)
	// element returns a relation for the elements of a document's field, without asking the source to split it. `recurse` uses
	// it.
	element func() *relation
	// ofDocument means that it is computed from a document's fields.
	ofDocument bool
	// always is [core.JSONArray] or [core.JSONObject], if discovery saw nothing else in a document's field.
	always core.JSONKind
	// lacking says how many documents lack the field, as in "2 documents". It is empty if none does.
	lacking string
	// guessed means that typ comes from a sample.
	guessed bool
	// field is set if the operand is a top-level field of the main source, and is that field's name.
	field string
	// origin is set if the operand has the values of a top-level field of any source, though perhaps in another type.
	origin *Origin
	// path is set if the operand is a field of the main source at any depth, and leads to that field.
	path []string
	// asDocuments, if set, is the value as a sink that stores documents should get it.
	asDocuments *value
	// verbatim, if set, is the value as a sink of its source's own system should get it.
	verbatim *verbatim
	// newNames are the member names inside a nest or a subdocument that the flow made up, as opposed to copied from the source.
	newNames []string
	notNull  bool
	// identity is the same for two operands that always hold the same values. It is how a child's column is known to hold its
	// parent's key.
	//
	// basis is the identity of an operand that is unique exactly when this one is. That of `id_for('users', _id)` is the
	// identity of `_id`, and most operands are their own basis. It is how a target's key is proven unique.
	identity, basis string
	// encodes is the record's field that this only spells in another way, if any; see encodes.go.
	encodes string
	// program is the expression that gives its values, or a nest's elements. It is nil for a plain field.
	program *expr.Program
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
