package expr

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Program is an expression whose types are checked. It is safe for concurrent use.
type Program struct{ root *term }

// Compile checks the expression's types. It returns nil if any diagnostic is an error.
// A quoted literal or a null that nothing gives a type is text.
func (e *Expr) Compile(scope Scope) (*Program, diag.List) {
	c := &compiler{expr: e, scope: scope}
	return c.program(func(root *term) *term { return root })
}

// CompileCondition is Compile for an expression that must give a boolean, as `where:` must.
func (e *Expr) CompileCondition(scope Scope) (*Program, diag.List) {
	c := &compiler{expr: e, scope: scope, guarded: e.guarded}
	return c.program(c.condition)
}

// Type returns the type of the results.
func (p *Program) Type() core.Type { return p.root.Type }

// Input is a batch to compute.
type Input struct {
	Rows int
	// Columns is indexed by [Binding.Slot]. Those that the program reads have Rows rows, and may be
	// slices of longer arrays. The others may be nil.
	Columns []arrow.Array
	// Skip, if not nil, marks rows that are not wanted. They can't fail and are given no ids, and
	// their results mean nothing.
	Skip []bool
	// IDs serves id_for, once a batch for each call: it returns the id of each key, of which no two
	// are equal, in the named map. A key is the text of a value. Its error is returned by Eval.
	IDs func(ctx context.Context, name string, keys []string) ([]int64, error)
}

// Eval computes a column, which may be one of the input's. The failures are in the order of their
// rows, one for each at most, and those rows are null. The error is the run's, not a record's.
func (p *Program) Eval(ctx context.Context, input Input) (arrow.Array, []Failure, error) {
	if input.Rows == 0 {
		return core.NewBuilder(p.Type()).Finish(), nil, nil
	}
	f := &frame{input: input}
	f.ids = func(name string, keys []string) ([]int64, error) { return input.IDs(ctx, name, keys) }
	rows := value.Rows{Count: input.Rows, Skip: input.Skip}
	column := p.root.eval(f, rows)
	if f.err != nil {
		return nil, nil, f.err
	}
	if column.Len() != input.Rows {
		column = f.merge(p.Type(), rows, []arrow.Array{column}, make([]int32, input.Rows))
	}
	failures := f.failures()
	return value.Nullify(column, failures), failures, nil
}

// frame is the state of one evaluation.
type frame struct {
	input  Input
	ids    func(name string, keys []string) ([]int64, error)
	causes []error // by row; nil until one fails
	shared map[*term]arrow.Array
	err    error
}

// fail records a row's first failure. The row goes on as null, and what else befalls it is ignored.
func (f *frame) fail(row int, cause error) {
	if f.causes == nil {
		f.causes = make([]error, f.input.Rows)
	}
	if f.causes[row] == nil {
		f.causes[row] = cause
	}
}

// lookUp returns an id for each key: zeros once the run has an error.
func (f *frame) lookUp(name string, keys []string) []int64 {
	if f.err == nil && len(keys) > 0 {
		var ids []int64
		if ids, f.err = f.ids(name, keys); f.err == nil && len(ids) == len(keys) {
			return ids
		} else if f.err == nil {
			f.err = fmt.Errorf("the id map `%s` gave %d ids for %d keys", name, len(ids), len(keys))
		}
	}
	return make([]int64, len(keys))
}

func (f *frame) failures() []Failure {
	var failures []Failure
	for row, cause := range f.causes {
		if cause != nil {
			failures = append(failures, Failure{Row: row, Err: cause})
		}
	}
	return failures
}

// merge takes each row from the column that picks names for it.
func (f *frame) merge(t core.Type, rows value.Rows, columns []arrow.Array, picks []int32) arrow.Array {
	out := core.NewBuilder(t)
	out.Grow(rows.Count, 0)
	for row, pick := range picks {
		if rows.Skips(row) {
			out.Null()
			continue
		}
		out.Copy(columns[pick], min(row, columns[pick].Len()-1))
		f.bound(out, t.Kind, row)
	}
	return out.Finish()
}

// bound fails the row that was just added, if it made the column too large.
func (f *frame) bound(out *core.Builder, kind core.Kind, row int) {
	size := len(out.BeginBytes())
	if kind == core.KindArray {
		size = len(out.Elem().BeginBytes()) + 8*out.Elem().Len()
	}
	if size > value.MaxColumnBytes {
		out.Truncate(row)
		out.Null()
		f.fail(row, value.ErrColumnTooLarge)
	}
}
