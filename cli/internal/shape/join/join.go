// Package join finds the rows of an entity that match a batch of keys.
//
// Describe the join in a [Spec], with a [NewKey] for each equality. Then make a [Joiner] in one of two ways: [Lookup] queries
// the source for each batch of keys, and [Stage] reads the whole entity once into a sorted table on disk. [Joiner.Match] does
// the matching. Both ways encode each row as the same bytes and sort by them, so they give the same rows in the same order.
package join

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Spec describes a join.
type Spec struct {
	Many bool
	Keys []Key
	// Types has the type of each column that is read of the joined entity. Order has the indexes of the columns by which the
	// matches of one key are sorted.
	Types []core.Type
	Order []int
}

// Emit takes a batch of the joined entity.
type Emit = func(core.Batch) error

// Joiner matches keys. It is safe for concurrent use.
type Joiner struct {
	spec  Spec
	find  func(context.Context, *search) error
	table *spill.Table
}

// Stage reads a whole entity through scan, which may emit from several goroutines, and keeps it
// in dir and in about so many bytes of memory.
func Stage(ctx context.Context, spec Spec, dir string, memory int64, scan func(Emit) error) (*Joiner, error) {
	sorter := spill.NewSorter(dir, memory)
	defer sorter.Close()
	if err := scan(func(batch core.Batch) error { return spec.encode(batch, sorter.Add) }); err != nil {
		return nil, err
	}
	table, err := sorter.Sort(ctx)
	if err != nil {
		return nil, err
	}
	find := func(ctx context.Context, s *search) error {
		var key []byte
		for g := range s.groups {
			key = append(key[:0], s.groups[g].key...)
			err := table.Find(key, func(row []byte) error {
				if s.hasEnough(g) {
					return errEnough
				}
				return s.add(g, row)
			})
			if err != nil && !errors.Is(err, errEnough) {
				return err
			}
		}
		return ctx.Err()
	}
	return &Joiner{spec: spec, find: find, table: table}, nil
}

var errEnough = errors.New("no more rows are wanted")

// Lookup returns a joiner that calls lookup with at most keysAtOnce keys at a time. Every key of the spec must be Direct.
func Lookup(spec Spec, keysAtOnce int, lookup func(ctx context.Context, keys core.Batch, emit Emit) error) *Joiner {
	find := func(ctx context.Context, s *search) error {
		for first := 0; first < len(s.groups); first += keysAtOnce {
			end := min(first+keysAtOnce, len(s.groups))
			err := lookup(ctx, s.keys(first, end), func(batch core.Batch) error {
				return spec.encode(batch, func(key, row []byte) error {
					// A source may give rows that were not asked for, even those of another call.
					if g, asked := s.byKey[string(key)]; asked && first <= g && g < end && !s.hasEnough(g) {
						return s.add(g, row)
					}
					return nil
				})
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	return &Joiner{spec: spec, find: find}
}

// Close frees what was staged.
func (j *Joiner) Close() {
	if j.table != nil {
		j.table.Close()
	}
}

// encode visits each row of the batch that has a key, with both encoded as bytes. An encoded row has four parts: bytes that
// sort as Order says, the values, the faults, and the length of the first part.
func (spec *Spec) encode(batch core.Batch, visit func(key, row []byte) error) error {
	keys := make([]keyColumn, len(spec.Keys))
	for i, key := range spec.Keys {
		keys[i] = key.ofField(batch.Columns[key.Column])
	}
	faults := map[int][]core.Fault{}
	for _, fault := range batch.Faults {
		faults[fault.Row] = append(faults[fault.Row], fault)
	}
	order, types := make([]arrow.Array, len(spec.Order)), make([]core.Type, len(spec.Order))
	for i, c := range spec.Order {
		var toKeys *convert.Conversion
		toKeys, types[i] = convert.Keys(spec.Types[c])
		order[i], _ = toKeys.Apply(batch.Columns[c]) // a value with no key goes last
	}
	var key, data []byte
	for row := range batch.Rows {
		for i := range keys {
			if !spec.Keys[i].Whole && keys[i].isContainer(row) {
				return fmt.Errorf("a joined row has an array or a document in `%s`, and a join doesn't look inside them; "+
					"to match whole values, put `to_jsonb` around the other side of the key", spec.Keys[i].Field)
			}
		}
		if key = appendKey(key[:0], keys, row); len(key) == 0 {
			if i := slices.IndexFunc(faults[row], func(f core.Fault) bool { return f.Column < 0 }); i >= 0 {
				return fmt.Errorf("a joined row can't be read, not even its key: %w", faults[row][i].Err)
			}
			continue
		}
		data = data[:0]
		for i, column := range order {
			data = rowcode.AppendOrdered(data, types[i], column, row, rowcode.Order{})
		}
		start := len(data)
		for _, column := range batch.Columns {
			data = rowcode.Append(data, column, row)
		}
		for _, fault := range faults[row] {
			data = rowcode.AppendBytes(binary.AppendUvarint(data, uint64(fault.Column+1)), []byte(fault.Err.Error()))
		}
		data = binary.BigEndian.AppendUint32(data, uint32(start))
		if err := visit(key, data); err != nil {
			return err
		}
	}
	return nil
}

// decoder turns encoded rows back into a batch.
type decoder struct {
	builders []*core.Builder
	batch    core.Batch
}

func newDecoder(types []core.Type, rows int) *decoder {
	d := &decoder{}
	for _, t := range types {
		builder := core.NewBuilder(t)
		builder.Grow(rows, 0)
		d.builders = append(d.builders, builder)
	}
	return d
}

func (d *decoder) add(row []byte) {
	end := len(row) - 4
	row = row[binary.BigEndian.Uint32(row[end:]):end]
	for _, builder := range d.builders {
		row = rowcode.Decode(builder, row)
	}
	for len(row) > 0 {
		column, rest := rowcode.CutCount(row)
		cause, rest := rowcode.CutBytes(rest)
		d.batch.Faults = append(d.batch.Faults, core.Fault{Row: d.batch.Rows, Column: column - 1, Err: errors.New(string(cause))})
		row = rest
	}
	d.batch.Rows++
}

func (d *decoder) addNulls() {
	for _, builder := range d.builders {
		builder.Null()
	}
	d.batch.Rows++
}

func (d *decoder) finish() core.Batch {
	d.batch.Columns = make([]arrow.Array, len(d.builders))
	for i, builder := range d.builders {
		d.batch.Columns[i] = builder.Finish()
	}
	return d.batch
}
