package shape

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/core"
)

// targetScope is the columns of an aggregate's target, as they are read back.
type targetScope struct {
	c  *compiler
	of *aggregate
}

func (s targetScope) Resolve(ref expr.Ref) (expr.Binding, diag.List) {
	t := s.c.targets[s.of.target]
	if ref.Root == "$param" {
		return (&slots{c: s.c, s: s.c.root}).Resolve(ref)
	}
	if ref.Root != "" || ref.Names[0] != t.name || len(ref.Names) < 2 {
		return expr.Binding{}, diag.List{diag.New(diag.BadAggregate, ref.At, "`%s` is no column of `%s`, and an aggregate reads one target", ref.Text, t.name).
			WithHelp("write a column as `%s.column`", t.name)}
	}
	name := ref.Names[1]
	column := t.column(name)
	switch {
	case column == nil:
		return expr.Binding{}, diag.List{diag.New(diag.NoSuchField, ref.At, "`%s` has no column `%s`", t.name, name).Suggesting(name, columnNames(t.columns))}
	case column.operand == nil:
		return expr.Binding{}, s.c.failure()
	case s.c.plans == nil:
		column.expected = true
		return expr.Binding{Type: column.typ, Rest: ref.Names[2:]}, nil
	}
	slot, ok := s.c.newReadBack(column, s.c.plans[s.of.target])
	if !ok {
		return expr.Binding{}, diag.List{diag.New(diag.BadAggregate, ref.At, "`%s` is copied as the source's own bytes in this run, so `expect:` can't read it", ref.Text).
			WithHelp("start a new run")}
	}
	s.of.slots = append(s.of.slots, slot)
	return expr.Binding{Slot: len(s.of.slots) - 1, Type: slot.typ, Rest: ref.Names[2:]}, nil
}

// readBack says how to read one column from the batches that are read back from a target. A document's field may be there in
// native form, and is then converted here. Having it written in typed form instead would turn an ObjectId into text, only
// because an expectation reads it.
type readBack struct {
	index int
	typ   core.Type

	// The fields below are set for the native form. member is set if the column is the whole document, and names the field to
	// take from it.
	renderer core.NativeRenderer
	native   *core.Native
	member   *string
	fit      *expr.Conversion
}

func (c *compiler) newReadBack(column *column, plan core.TargetPlan) (r readBack, ok bool) {
	r.index = slices.IndexFunc(plan.Columns, func(planned core.Column) bool { return planned.Name == column.name })
	switch {
	case r.index >= 0 && plan.Columns[r.index].Type.Kind != core.KindOpaque:
		r.typ = meaning.With(plan.Columns[r.index].Type, meaning.Of(column.typ))
		return r, true
	case column.asMixed == nil || column.native == nil:
		return r, false
	case r.index >= 0:
		r.native = column.native
	default:
		r.index, r.native, r.member = len(plan.Columns)-1, c.mainSource.entity.Whole, &column.name
	}
	for i, entity := range c.entities {
		if entity.System == column.native.System {
			r.renderer, _ = c.sources[c.flow.From[i].Connection].(core.NativeRenderer)
		}
	}
	var err error
	r.typ = column.typ
	r.fit, err = expr.Fit(mixed, r.typ)
	return r, r.renderer != nil && err == nil
}

// read returns the column. The error says why some of its values could not be read, and the column is still valid with it.
func (r readBack) read(batch core.Batch) (column arrow.Array, err error) {
	for _, fault := range batch.Faults {
		if fault.Column < 0 || fault.Column == r.index {
			err = fault.Err
		}
	}
	if column = batch.Columns[r.index]; r.renderer == nil {
		return column, err
	}
	natives, _ := column.(*array.Binary)
	out := core.NewBuilder(mixed)
	var buffer []byte
	for row := range batch.Rows {
		if buffer = buffer[:0]; natives.IsValid(row) {
			buffer = r.renderer.AppendNativeJSON(buffer, r.native, natives.Value(row))
		}
		text := core.JSON(buffer)
		if r.member != nil {
			text = text.Member(*r.member)
		}
		if text.Kind() == core.JSONNull {
			out.Null()
		} else {
			out.Bytes(text)
		}
	}
	column, failures := r.fit.Apply(out.Finish())
	if len(failures) > 0 {
		err = failures[0].Err
	}
	return column, err
}
