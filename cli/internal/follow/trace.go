package follow

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
)

// trace is what the links remember of a record: the rows that it gave, and the values by which it was joined. For an
// order with items, that is the keys of its rows in both targets, and the order id that the join looked for.
type trace struct {
	rows   []rowRef
	values []string // each begins with the join's place
}

// rowRef is a row of one of a flow's targets.
type rowRef struct {
	target int
	pipeline.Key
}

// origin identifies the row among those of all its flow's targets.
func (r rowRef) origin() string { return numbered(r.target, r.ID) }

func numbered(number int, text string) string {
	return string(append(binary.AppendUvarint(nil, uint64(number)), text...))
}

func (t trace) empty() bool { return len(t.rows)+len(t.values) == 0 }

func (t trace) encode() string {
	data := binary.AppendUvarint(nil, uint64(len(t.rows)))
	for _, row := range t.rows {
		data = rowcode.AppendBytes(binary.AppendUvarint(data, uint64(row.target)), row.Append(nil))
	}
	for _, value := range t.values {
		data = rowcode.AppendBytes(data, []byte(value))
	}
	return string(data)
}

func decodeTrace(data []byte) (t trace) {
	rows, data := rowcode.CutCount(data)
	for range rows {
		var row rowRef
		var key []byte
		row.target, data = rowcode.CutCount(data)
		key, data = rowcode.CutBytes(data)
		row.Key = pipeline.CutKey(key)
		t.rows = append(t.rows, row)
	}
	for len(data) > 0 {
		var value []byte
		value, data = rowcode.CutBytes(data)
		t.values = append(t.values, string(value))
	}
	return t
}

// without returns what t has and other lacks. Equal rows count as often as they occur.
func (t trace) without(other trace) (rest trace) {
	rows, values := map[string]int{}, map[string]bool{}
	for _, row := range other.rows {
		rows[row.origin()]++
	}
	for _, value := range other.values {
		values[value] = true
	}
	for _, row := range t.rows {
		if rows[row.origin()]--; rows[row.origin()] < 0 {
			rest.rows = append(rest.rows, row)
		}
	}
	for _, value := range t.values {
		if !values[value] {
			values[value], rest.values = true, append(rest.values, value)
		}
	}
	return rest
}

// tracesOf returns the trace of each record of a result. A derived flow's has no rows.
func (fl *flow) tracesOf(result *shape.Result) []trace {
	traces := make([]trace, result.Source.Rows)
	for i := 0; i < len(fl.targets) && !fl.derived; i++ {
		rows := result.Rows[i]
		for row, key := range fl.targets[i].rowKeys(rows.Batch) {
			of := &traces[rows.Records[row]]
			of.rows = append(of.rows, rowRef{i, key})
		}
	}
	for _, joined := range result.JoinedValues {
		of := &traces[joined.Record]
		of.values = append(of.values, numbered(joined.Join, joined.Value))
	}
	return traces
}

// traceLink returns the link from a record to its trace.
func (fl *flow) traceLink(record pipeline.Key, t trace) link {
	return link{flow: fl.index, kind: recordToRows, from: record.ID, value: t.encode()}
}

// backLinks appends the links that lead from the rows and join values of a trace back to its record.
func (fl *flow) backLinks(dst []link, record pipeline.Key, t trace) []link {
	encoded := string(record.Append(nil))
	for _, row := range t.rows {
		if fl.targets[row.target].keyed {
			dst = append(dst, link{flow: fl.index, kind: rowToRecord, from: row.origin(), value: encoded})
		}
	}
	for _, value := range t.values {
		dst = append(dst, link{flow: fl.index, kind: valueToRecords, from: value, to: record.ID, value: record.Values})
	}
	return dst
}

// owners returns the record that gives each row, or the zero key.
func (f *Follower) owners(ctx context.Context, fl *flow, rows []rowRef) ([]pipeline.Key, error) {
	owners, origins := make([]pipeline.Key, len(rows)), make([]string, len(rows))
	for i, row := range rows {
		if origins[i] = row.origin(); fl.derived {
			owners[i] = fl.derivedOwner(row)
		}
	}
	if fl.derived {
		return owners, nil
	}
	return owners, f.links.find(ctx, fl.index, rowToRecord, origins, func(i int, _, value []byte) error {
		owners[i] = pipeline.CutKey(value)
		return nil
	})
}

// derivedOwner returns the key of the record that gives a row of a derived flow. It prints the row's key, and parses
// that as the record's.
func (fl *flow) derivedOwner(row rowRef) pipeline.Key {
	t := fl.targets[row.target]
	values, parts := pipeline.Decode([]pipeline.Key{row.Key}, t.keyTypes), make([]string, len(t.from))
	for i, from := range t.from {
		parts[from.value%len(parts)] = t.key.Alone().Part(i).Text(values, 0)
	}
	name := strings.Join(parts, ",")
	if len(parts) > 1 {
		name = "[" + name + "]"
	}
	if keys := fl.keysNamed(name); keys != nil {
		return keys[0]
	}
	return pipeline.Key{}
}

// joinLinks reads some of a joined entity's records, or all if keys is nil, and passes on the links to their join values.
func (f *Follower) joinLinks(ctx context.Context, fl *flow, join int, keys []pipeline.Key, consume func([]link) error) error {
	source, fields := fl.Sources[join+1], fl.Program.JoinFields(join)
	key := plan.TypedKey(source.Entity)
	selections, types := slices.Concat(fields, key), core.TypesOf(key)
	emit := func(batch core.Batch) error {
		var found []link
		values, ids := pipeline.SplitKeys(batch, len(fields), types)
		fl.Program.EachJoinValue(join, values, func(row int, value string) {
			found = append(found, link{flow: fl.index, kind: joinedToValues, from: numbered(join, ids[row].ID), to: numbered(join, value)})
		})
		return consume(found)
	}
	if keys == nil {
		return f.pipe.Scan(ctx, fl.Flow, join+1, selections, func(_ context.Context, batch core.Batch) error { return emit(batch) })
	}
	return f.pipe.Each(ctx, 1, limits.One(source.Connection, limits.RowBytes(source.Entity)), func(ctx context.Context, _ int) error {
		_, err := f.pipe.LookUp(ctx, source, selections, pipeline.Decode(keys, types), emit)
		return err
	})
}
