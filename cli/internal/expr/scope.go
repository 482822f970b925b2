package expr

import (
	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Ref is a path that an expression reads.
type Ref struct {
	// Root is "$parent", "$index", "$item", "$key", "$rest", "$param", "$outer" or "$depth"; or empty,
	// and then Names starts with a field or an alias. A field written as "$key", in quotes, is in Names.
	Root string
	// Names are the field names after Root, up to the first [index] or [computed name]. Indexed says that one of those follows,
	// so that only a part of the value at Names is read. The expression follows the rest of the path by itself.
	Names   []string
	Indexed bool
	Use     Use
	// InKey says, during Compile, that it is inside the key of a join or of id_for.
	InKey bool
	// Text is the whole path as it is written.
	Text string
	At   diag.Position
}

// Use is a hint about the form in which a path would best be given. A [Scope] may ignore it.
type Use int

const (
	// UseValue wants the value in its typed form.
	UseValue Use = iota
	// UsePresence is the operand of `missing`. See [Binding.Presence].
	UsePresence
	// UseMixed is the direct operand of a cast, or of a function such as type_of. It asks for a document's field as Extended
	// JSON, so that each value converts by its own type, whatever a sample suggested.
	UseMixed
)

// Scope says what the names in an expression stand for.
type Scope interface {
	// Resolve is called once for each of [Expr.Refs], during Compile. Diagnostics, which should be
	// at ref.At, are passed on. If any is an error, the binding is not used.
	Resolve(ref Ref) (Binding, diag.List)
}

// AggregateScope is the scope of an expression that has aggregates.
type AggregateScope interface {
	Scope
	// Aggregate is Resolve for each of [Expr.Aggregates]: it gives the slot that will hold the result.
	Aggregate(call Aggregate) (Binding, diag.List)
}

// Aggregate is a call such as `sum(orders.cents)` or `source.count(*)`.
type Aggregate struct {
	// Func is count, count_distinct, max, min or sum. Source says that it has `source.` before it.
	Func   string
	Source bool
	// Arg is for the scope to compile and compute. It is nil in `count(*)` and `count()`.
	Arg  *Expr
	Text string
	At   diag.Position
}

// Binding is where a path's value will be found.
type Binding struct {
	// Slot is an index into [Input.Columns], and Type is that column's type, which is not opaque.
	Slot int
	Type core.Type
	// Rest is set if the slot holds only the start of the path, such as the jsonb column `data` for `data.a.b`. It has the
	// names that are left, which the expression follows inside JSON or a struct. In any other type they are a type error.
	Rest []string
	// Presence is the answer to [UsePresence]: the slot is a boolean that says whether the whole path exists, with null for
	// false. If it is not set, the slot's own value counts as present, even if it is null.
	Presence bool
	// Field, if set, is the path by which a [core.Filter] would name what the slot holds.
	Field []string
	// Always is [core.JSONArray] or [core.JSONObject], if discovery saw nothing else in the slot's JSON.
	Always core.JSONKind
	// Gathered is for an aggregate. It means that the slot does not hold the result, but an array of the argument's values for
	// each row, which the expression reduces.
	Gathered bool
	// Param, if set, takes the place of Slot and Type. It is a constant, and if it is text, it
	// takes the type that its place calls for, as a quoted literal does.
	Param *config.Param
}
