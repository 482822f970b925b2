// Package tally computes aggregates over any number of batches, exactly and in bounded memory.
// The results do not depend on the order of the batches.
package tally

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/meaning"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Tally is the running state of one aggregate. It ignores nulls.
type Tally interface {
	// Add takes more values. It is safe for concurrent use.
	Add(column arrow.Array) error
	// Result is called once, after all else, and gives a column of one row.
	Result(ctx context.Context) (arrow.Array, error)
}

var (
	bigint  = core.Type{Kind: core.KindInt64}
	numeric = core.Type{Kind: core.KindNumeric}
)

// Signature returns the type to which the function's argument must be converted, and its result's type.
func Signature(function string, arg core.Type) (takes, gives core.Type, err error) {
	switch function {
	case "sum":
		switch arg.Kind {
		case core.KindInt16, core.KindInt32, core.KindInt64:
			return arg, numeric, nil
		case core.KindNumeric, core.KindFloat32, core.KindFloat64, core.KindJSON:
			return numeric, numeric, nil
		default:
		}
	case "min", "max":
		if rowcode.Sortable(arg) && meaning.HasOrder(meaning.Of(arg)) {
			return arg, arg, nil
		}
	case "count_distinct":
		if !convert.Holds(arg, func(t core.Type) bool { return !meaning.HasEquality(t.Meaning) }) {
			return arg, bigint, nil
		}
	default:
		return meaning.Strip(arg), bigint, nil
	}
	return arg, arg, fmt.Errorf("`%s` can't take `%s`", function, meaning.TypeName(arg))
}

// New returns a tally of values of the type that the function takes. Only count_distinct uses the sorter.
func New(function string, takes core.Type, sorter func() *spill.Sorter) Tally {
	toKeys, keys := convert.Keys(takes)
	switch function {
	case "sum":
		return &sum{}
	case "min", "max":
		return &extreme{t: takes, keys: keys, toKeys: toKeys, order: rowcode.Order{Descending: function == "max"}}
	case "count_distinct":
		return &distinct{keys, toKeys, Weights{sorter()}}
	default:
		return &count{}
	}
}

func single(v int64) arrow.Array {
	b := core.NewBuilder(bigint)
	b.Int(v)
	return b.Finish()
}

type count struct {
	mu    sync.Mutex
	total int64
}

func (c *count) Add(column arrow.Array) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total += int64(column.Len() - column.NullN())
	return nil
}

func (c *count) Result(context.Context) (arrow.Array, error) { return single(c.total), nil }

type extreme struct {
	t, keys core.Type
	toKeys  *convert.Conversion
	order   rowcode.Order

	mu   sync.Mutex
	key  []byte
	best arrow.Array
}

func (e *extreme) Add(column arrow.Array) error {
	var least, key []byte
	at := -1
	keys, _ := e.toKeys.Apply(column) // the values have been checked
	for row := range column.Len() {
		if key = rowcode.AppendOrdered(key[:0], e.keys, keys, row, e.order); !e.toKeys.NoOp() {
			key = rowcode.AppendOrdered(key, e.t, column, row, e.order) // of equal values, always the same spelling wins
		}
		if at < 0 || bytes.Compare(key, least) < 0 {
			at, least, key = row, key, least
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if at >= 0 && (e.best == nil || bytes.Compare(least, e.key) < 0) {
		e.key, e.best = least, core.Take(column, []int32{int32(at)})
	}
	return nil
}

func (e *extreme) Result(context.Context) (arrow.Array, error) {
	if e.best == nil {
		b := core.NewBuilder(e.t)
		b.Null()
		return b.Finish(), nil
	}
	return e.best, nil
}

type distinct struct {
	keys    core.Type
	toKeys  *convert.Conversion
	weights Weights
}

func (d *distinct) Add(column arrow.Array) error {
	var key []byte
	column, _ = d.toKeys.Apply(column) // the values have been checked
	for row := range column.Len() {
		if column.IsNull(row) {
			continue
		}
		key = rowcode.AppendKey(key[:0], d.keys, column, row)
		if err := d.weights.Add(key, 1); err != nil {
			return err
		}
	}
	return nil
}

func (d *distinct) Result(ctx context.Context) (arrow.Array, error) {
	total, err := d.weights.Total(ctx)
	return single(total), err
}

// Weights adds up a weight for each distinct key, counting a key once however often it is added. A key must have the same
// weight each time.
type Weights struct{ Sorter *spill.Sorter }

// Add notes a key, which must not be empty. It is safe for concurrent use.
func (w Weights) Add(key []byte, weight int) error {
	var buffer [binary.MaxVarintLen64]byte
	return w.Sorter.Add(key, binary.AppendUvarint(buffer[:0], uint64(weight)))
}

// Total counts each key's weight once. It is called once.
func (w Weights) Total(ctx context.Context) (total int64, err error) {
	table, err := w.Sorter.Sort(ctx)
	if err != nil {
		return 0, err
	}
	defer table.Close()
	var last []byte
	err = table.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key, last) {
			weight, _ := rowcode.CutCount(value)
			total, last = total+int64(weight), append(last[:0], key...)
		}
		return nil
	})
	return total, err
}
