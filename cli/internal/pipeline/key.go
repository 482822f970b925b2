package pipeline

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
)

// Key is the key of a record or a row, copied out of its batch. The zero Key stands for one that could not be read.
type Key struct {
	// ID is equal exactly when two keys are.
	ID string
	// Values can be decoded again.
	Values string
}

// KeysOf returns the key of each row. The first columns of the batch, which have these types, identify it. Any others go along in Values.
func KeysOf(batch core.Batch, types []core.Type) []Key {
	var buffer []byte
	ends := make([][2]int, batch.Rows)
	for row := range ends {
		start := len(buffer)
		for i, t := range types {
			buffer = digest.AppendCanonical(buffer, t, batch.Columns[i], row)
		}
		ends[row][0] = len(buffer)
		buffer = appendRow(buffer, batch, row)
		if ends[row][1] = len(buffer); slices.ContainsFunc(batch.Faults, func(f core.Fault) bool { return f.Row == row && f.Column < len(types) }) {
			buffer, ends[row] = buffer[:start], [2]int{start, start}
		}
	}
	all, keys, start := string(buffer), make([]Key, batch.Rows), 0
	for row, end := range ends {
		keys[row], start = Key{all[start:end[0]], all[end[0]:end[1]]}, end[1]
	}
	return keys
}

// Decode returns the first values of each key, as columns of these types.
func Decode(keys []Key, types []core.Type) core.Batch {
	builders := make([]*core.Builder, len(types))
	for i, t := range types {
		builders[i] = core.NewBuilder(t)
	}
	var values []byte
	for _, key := range keys {
		values = append(values[:0], key.Values...)
		for rest, i := values, 0; i < len(builders); i++ {
			rest = rowcode.Decode(builders[i], rest)
		}
	}
	batch := core.Batch{Rows: len(keys)}
	for _, builder := range builders {
		batch.Columns = append(batch.Columns, builder.Finish())
	}
	return batch
}

// Append appends the key, for [CutKey].
func (k Key) Append(dst []byte) []byte {
	return append(append(binary.AppendUvarint(dst, uint64(len(k.ID))), k.ID...), k.Values...)
}

// CutKey reads what [Key.Append] wrote, to the end of data.
func CutKey(data []byte) Key {
	if len(data) == 0 {
		return Key{}
	}
	id, values := rowcode.CutBytes(data)
	return Key{string(id), string(values)}
}

// KeyedSelections is what a flow reads, followed by the main source's key.
func KeyedSelections(flow *plan.Flow) []core.Selection {
	return slices.Concat(flow.Program.Selections(), flow.KeySelections())
}

// SplitKeys takes apart a batch whose last columns are a key's. The first of those, which have these types, identify it.
func SplitKeys(batch core.Batch, first int, types []core.Type) (rest core.Batch, keys []Key) {
	rest = core.Batch{Rows: batch.Rows, Columns: batch.Columns[:first:first]}
	ofKeys := core.Batch{Rows: batch.Rows, Columns: batch.Columns[first:]}
	for _, fault := range batch.Faults {
		if fault.Column < first {
			rest.Faults = append(rest.Faults, fault)
		} else {
			ofKeys.Faults = append(ofKeys.Faults, core.Fault{Row: fault.Row, Column: fault.Column - first})
		}
	}
	return rest, KeysOf(ofKeys, types)
}

// ShapeKeyed shapes some records, and passes on each result together with the keys of the records in it.
func ShapeKeyed(ctx context.Context, transformer *shape.Transformer, records core.Batch, keys []Key, consume func(*shape.Result, []Key) error) error {
	return transformer.Apply(ctx, records, func(result *shape.Result) error {
		ours := keys[:result.Source.Rows]
		keys = keys[result.Source.Rows:]
		return consume(result, ours)
	})
}
