package sink

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/encode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/infer"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// layout says where each column of a plan lies in a document.
type layout struct {
	plan   *registry.TargetPlan
	key    []int // these make the _id
	fields []int // these are fields of their own
	// spread is the index of a column that holds a BSON document whose fields go to the top level, or -1. That column is either the
	// whole record or the source's `_extra`.
	spread int
}

func layoutOf(plan *registry.TargetPlan) layout {
	l := layout{plan: plan, key: make([]int, len(plan.Key)), spread: -1}
	for i, column := range plan.Columns {
		switch at := slices.Index(plan.Key, column.Name); {
		case at >= 0:
			l.key[at] = i
		case plan.Whole || plan.Spec.Columns[i].Rest && column.Type.Kind == registry.KindOpaque:
			l.spread = i
		default:
			l.fields = append(l.fields, i)
		}
	}
	return l
}

// path leads to the column of that name.
func (l layout) path(column string) []string {
	switch {
	case !slices.Contains(l.plan.Key, column):
		return []string{column}
	case len(l.key) == 1:
		return []string{"_id"}
	}
	return []string{"_id", column}
}

// keyOf takes an _id apart.
func (l layout) keyOf(id rawbson.Value) server.Key {
	if len(l.key) == 1 {
		return server.Key{id}
	}
	key := make(server.Key, len(l.key))
	for i, name := range l.plan.Key {
		if key[i] = id.Field(name); key[i].Type == rawbson.Absent {
			return nil
		}
	}
	return key
}

// ownNames are the top-level names that the columns take.
func (l layout) ownNames() []string {
	names := []string{"_id"}
	for _, i := range l.fields {
		names = append(names, l.plan.Columns[i].Name)
	}
	return names
}

// selections read the columns back.
func (l layout) selections() []registry.Selection {
	selections := make([]registry.Selection, len(l.plan.Columns))
	text := infer.Native(rawbson.String.String()) // text is written as a string, so an ObjectId is a difference
	for i, column := range l.plan.Columns {
		selections[i] = registry.Selection{Type: column.Type, Native: text}
		if i != l.spread {
			selections[i].Path = l.path(column.Name)
		} else if !l.plan.Whole {
			selections[i].Form, selections[i].Except = registry.FormRest, l.ownNames()
		}
	}
	return selections
}

// rowEncoder makes documents of a batch's rows.
type rowEncoder struct {
	layout
	columns []*encode.Column
	spreads *array.Binary
	taken   map[string]bool
	// generated is the next _id, if there is no key.
	generated [12]byte
}

func (l layout) encoder(batch registry.Batch) *rowEncoder {
	e := &rowEncoder{layout: l, taken: map[string]bool{}}
	for i, column := range l.plan.Columns {
		e.columns = append(e.columns, encode.NewColumn(column.Type, batch.Columns[i], len(l.path(column.Name))))
	}
	if l.spread >= 0 {
		e.spreads = batch.Columns[l.spread].(*array.Binary)
		for _, name := range l.ownNames() {
			e.taken[name] = true
		}
	}
	return e
}

// append appends a row's document, which starts with its _id.
func (e *rowEncoder) append(dst []byte, row int) ([]byte, *registry.Fault) {
	grown, column, err := e.document(dst, row)
	if size := len(grown) - len(dst); err == nil && size > rawbson.MaxSize {
		column, err = -1, fmt.Errorf("the document would take %d bytes, and MongoDB stores at most 16 MB (%d)", size, rawbson.MaxSize)
	}
	if err != nil {
		return dst, &registry.Fault{Row: row, Column: column, Err: err}
	}
	return grown, nil
}

func (e *rowEncoder) document(dst []byte, row int) (_ []byte, column int, err error) {
	if e.plan.Whole {
		dst, _, err = e.columns[e.spread].Append(dst, row)
		return dst, -1, err
	}
	dst, start := rawbson.Begin(dst)
	if dst, column, err = e.id(dst, row); err != nil {
		return dst, column, err
	}
	for _, i := range e.fields {
		if dst, err = e.columns[i].AppendField(dst, e.plan.Columns[i].Name, row); err != nil {
			return dst, i, err
		}
	}
	if e.spread >= 0 && e.spreads.IsValid(row) {
		for it := rawbson.Walk(e.spreads.Value(row)[1:]); it.Next(); {
			if e.taken[string(it.Name())] {
				return dst, e.spread, fmt.Errorf("the document has a field %q of its own, and a column has that name too", it.Name())
			}
			dst = rawbson.AppendField(dst, it.Name(), it.Value())
		}
	}
	return rawbson.End(dst, start), -1, nil
}

func (e *rowEncoder) id(dst []byte, row int) (_ []byte, column int, err error) {
	if e.keyless() && slices.ContainsFunc(e.plan.Columns, func(c registry.Column) bool { return c.Name == "_id" }) {
		return dst, -1, nil // a measurement brings its own
	}
	if e.keyless() {
		return append(rawbson.AppendName(dst, rawbson.ObjectID, "_id"), e.generated[:]...), -1, nil
	}
	if len(e.key) == 1 {
		dst, err = e.keyPart(dst, e.key[0], "_id", row)
		return dst, e.key[0], err
	}
	dst, start := rawbson.Begin(rawbson.AppendName(dst, rawbson.Document, "_id"))
	for _, i := range e.key {
		if dst, err = e.keyPart(dst, i, e.plan.Columns[i].Name, row); err != nil {
			return dst, i, err
		}
	}
	return rawbson.End(dst, start), -1, nil
}

func (e *rowEncoder) keyPart(dst []byte, column int, name string, row int) ([]byte, error) {
	at := len(dst)
	dst, err := e.columns[column].AppendField(dst, name, row)
	if err != nil {
		return dst, err
	} else if len(dst) == at {
		return dst, errors.New("the key has no value")
	}
	if t := rawbson.Type(dst[at]); t == rawbson.Regex || t == rawbson.Undefined || t == rawbson.Array && len(e.key) == 1 {
		return dst, fmt.Errorf("the key becomes `_id`, which can't be of type %s", t)
	}
	return dst, nil
}
