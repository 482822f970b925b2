package expr

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Program is an expression whose types are checked. It is safe for concurrent use.
type Program struct {
	root *term
	expr *Expr
}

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
	// Files serves gridfs, and sets the request's MaxBytes. An error of the kind [core.BadRecord] fails the row, and Eval returns any other.
	Files func(ctx context.Context, request core.FileRequest) ([]byte, error)
	// NoteID, if set, is told of each id that a row is given.
	NoteID func(row int, name, key string, id int64)
	// Divisible means that the caller would try again with fewer records after [ErrNoRoom].
	// Otherwise the rows that need too much memory all fail.
	Divisible bool
}

// An evaluation may hold baseRoom bytes. A batch that needs more is divided. Once it can't be, it may also hold roomPerByte
// bytes for each byte of its input. So whether a record fails does not depend on the others in its batch.
const (
	baseRoom    = 64 << 20
	roomPerByte = 16
)

// ErrNoRoom means that a [Input.Divisible] batch needs too much memory.
var ErrNoRoom = errors.New("the rows take too much memory")

var errTooLarge = fmt.Errorf("the expression needs more memory than %d MiB and %d times what it reads", baseRoom>>20, roomPerByte)

// Eval computes a column, which may be one of the input's. The failures are in the order of their
// rows, one for each at most, and those rows are null. The error is the run's, not a record's.
func (p *Program) Eval(ctx context.Context, input Input) (arrow.Array, []Failure, error) {
	if input.Rows == 0 {
		return core.NewBuilder(p.Type()).Finish(), nil, nil
	}
	f := newFrame(input)
	defer context.AfterFunc(ctx, f.stop.Request)()
	f.ids = func(name string, keys []string) ([]int64, error) { return input.IDs(ctx, name, keys) }
	f.files = func(request core.FileRequest) ([]byte, error) { return input.Files(ctx, request) }
	rows := value.Rows{Count: input.Rows, Skip: input.Skip}
	column := p.root.eval(f, rows)
	if column.Len() != input.Rows {
		column = f.merge(p.Type(), rows, []arrow.Array{column}, make([]int32, input.Rows))
	}
	switch {
	case f.err != nil:
		return nil, nil, f.err
	case f.overflowed && input.Divisible:
		return nil, nil, ErrNoRoom
	case f.overflowed:
		f.causes = nil // they may come from the nulls that the stop left
		for row := range input.Rows {
			if !rows.Skips(row) {
				f.fail(row, errTooLarge)
			}
		}
	case f.stop.Requested():
		return nil, nil, ctx.Err()
	}
	failures := f.failures()
	return value.Nullify(column, failures), failures, nil
}

// frame is the state of one evaluation.
type frame struct {
	input  Input
	ids    func(name string, keys []string) ([]int64, error)
	files  func(core.FileRequest) ([]byte, error)
	causes []error // by row; nil until one fails
	shared map[*term]arrow.Array
	err    error

	// held is the bytes of the columns that are still needed, and room the most that it may be.
	held, room int
	// stop makes all that is left to compute null. It is requested on an overflow, or when the context ends.
	stop       value.Stop
	overflowed bool
}

func newFrame(input Input) *frame {
	f := &frame{input: input, room: baseRoom}
	if !input.Divisible {
		f.room += roomPerByte * 8 * input.Rows
		for _, column := range input.Columns {
			f.room += roomPerByte * value.Size(column)
		}
	}
	return f
}

// hold accounts for a column that was just computed. kept is what was held before its arguments were computed, since those are
// now garbage.
func (f *frame) hold(kept int, column arrow.Array) {
	size := value.Size(column)
	if f.held+size > f.room {
		f.overflow()
	}
	f.held = kept + size
}

func (f *frame) overflow() {
	f.overflowed = true
	f.stop.Request()
}

// fail notes a row's first failure. The rest of the expression sees null for that row, and any later failure of it is ignored.
func (f *frame) fail(row int, cause error) {
	if f.causes == nil {
		f.causes = make([]error, f.input.Rows)
	}
	if f.causes[row] == nil {
		f.causes[row] = cause
	}
}

// lookUp returns the id of each key in the named map. After an error, which Eval will return, it gives zeros.
func (f *frame) lookUp(name string, keys []string) []int64 {
	if f.err == nil && len(keys) > 0 && !f.stop.Requested() {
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

// merge builds a column in which each row comes from columns[picks[row]].
func (f *frame) merge(t core.Type, rows value.Rows, columns []arrow.Array, picks []int32) arrow.Array {
	out := core.NewBuilder(t)
	out.Grow(rows.Count, 0)
	for row, pick := range picks {
		if rows.Skips(row) || f.stop.Requested() {
			out.Null()
			continue
		}
		out.Copy(columns[pick], min(row, columns[pick].Len()-1))
		f.bound(out, t.Kind, row)
	}
	return out.Finish()
}

// bound checks that the row that was just added did not make the column too large.
func (f *frame) bound(out *core.Builder, kind core.Kind, row int) {
	size := len(out.BeginBytes())
	if kind == core.KindArray {
		size = len(out.Elem().BeginBytes()) + 8*out.Elem().Len()
	}
	if f.held+size > f.room {
		f.overflow()
	}
	if size > value.MaxColumnBytes {
		out.Truncate(row)
		out.Null()
		f.fail(row, value.ErrColumnTooLarge)
	}
}
