package settle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// gatherer collects the mentions and the facts of all the flows. It is safe for concurrent use.
type gatherer struct {
	mentions, facts *spill.Sorter
	records, slots  atomic.Int64
}

// factsChunk is about how many bytes of facts are stored together. Their order doesn't matter.
const factsChunk = 8 << 10

// gather shapes the flows, and reads from the sink the other rows that they may refer to.
func (j *judge) gather(ctx context.Context) (err error) {
	g := &gatherer{mentions: j.env.sorter(), facts: spill.NewSorter(j.env.Dir, j.env.Memory/4)}
	defer g.mentions.Close()
	defer g.facts.Close()
	for _, f := range j.flows {
		if err := j.gatherFlow(ctx, g, f); err != nil {
			return err
		}
	}
	for _, l := range j.outside {
		columns, _ := record.Pick(j.env.Sink, l.Outside, l.ToColumns)
		if err := j.env.ReadBack(ctx, l.flow, l.Outside, func(batch core.Batch) error { return g.addExisting(l, columns, batch) }); err != nil {
			return err
		}
	}
	if j.facts, err = g.facts.Sort(ctx); err == nil {
		j.mentions, err = g.mentions.Sort(ctx)
	}
	return err
}

func (j *judge) gatherFlow(ctx context.Context, g *gatherer, f *flow) error {
	keys := sourceKeys{f.Flow, j.env.sorter()}
	defer keys.sorter.Close()
	var count atomic.Int64
	err := j.env.Shape(ctx, f.Flow, func(result *shape.Result, rejected []int32) error {
		count.Add(int64(len(rejected)))
		return cmp.Or(keys.add(result, rejected), g.newEncoder(f, result).add(rejected))
	})
	if err != nil {
		return err
	}
	j.verdicts.rejected[f.place] = count.Load()
	return keys.refuseRepeats(ctx)
}

func (g *gatherer) addExisting(l *link, columns record.Columns, batch core.Batch) (err error) {
	for _, fault := range batch.Faults {
		if fault.Column < 0 || slices.Contains(l.ToColumns, l.Outside.Columns[fault.Column].Name) {
			return fmt.Errorf("`%s` has a key that can't be read: %w", l.To, fault.Err)
		}
	}
	var key, text []byte
	value := (&mention{role: existing}).append(nil, nil)
	for row := 0; row < batch.Rows && err == nil; row++ {
		text = columns.TextIn(text, batch, row)
		key = l.to.key(key[:0], text)
		err = g.mentions.Add(key, value)
	}
	return err
}

// encoder writes the mentions and the facts of a result's records.
type encoder struct {
	*gatherer
	flow   *flow
	result *shape.Result
	// hashers has one for each target whose rows must be equal to be merged.
	hashers []*rowHasher

	// These describe the current record. Its rows in target t are those from starts[t] up to ends[t].
	number, slot int
	name, order  []byte
	starts, ends []int
	ids          []shape.GivenID

	chunk                      []byte
	key, value, text, priority []byte
}

func (g *gatherer) newEncoder(f *flow, result *shape.Result) *encoder {
	count, slots := len(f.targets), 0
	e := &encoder{
		gatherer: g, flow: f, result: result, hashers: make([]*rowHasher, count),
		starts: make([]int, count), ends: make([]int, count),
	}
	for t, target := range f.targets {
		rows := result.Rows[t].Batch
		if target.equal && !target.exclusive {
			e.hashers[t] = newRowHasher(target.Columns, rows)
		}
		if f.affectsVerdicts(t) {
			slots += rows.Rows * (1 + len(target.links))
		}
	}
	e.number, e.slot = int(g.records.Add(int64(result.Source.Rows)))-result.Source.Rows, int(g.slots.Add(int64(slots)))-slots
	return e
}

func (e *encoder) add(rejected []int32) error {
	dropped, ids := make([]bool, e.result.Source.Rows), e.idsByRecord()
	for _, at := range slices.Concat(rejected, e.result.Filtered) {
		dropped[at] = true
	}
	named := len(e.flow.Links) > 0 || len(e.flow.Uniques) > 0 || slices.ContainsFunc(e.flow.targets, func(t *target) bool { return t.dedupes })
	var key []byte
	for at := range dropped {
		for t, rows := range e.result.Rows {
			for e.starts[t] = e.ends[t]; e.ends[t] < rows.Rows && int(rows.Records[e.ends[t]]) == at; {
				e.ends[t]++
			}
		}
		if dropped[at] {
			continue
		}
		if named {
			key = e.flow.Program.AppendKey(key[:0], e.result.Source, at)
			e.name = record.Name(key)
		}
		if ids != nil {
			e.ids = ids[at]
		}
		if err := e.addRecord(e.number+at, key); err != nil {
			return err
		}
	}
	return e.flush()
}

// idsByRecord returns the ids that id_for gave in each record, sorted, for the maps that links use. It is nil if there are none.
func (e *encoder) idsByRecord() (ids [][]shape.GivenID) {
	var maps []string
	for _, t := range e.flow.targets {
		for _, l := range t.links {
			maps = append(maps, l.idMaps...)
		}
	}
	wanted := slices.DeleteFunc(slices.Clone(e.result.IDs), func(given shape.GivenID) bool { return !slices.Contains(maps, given.Map) })
	if len(wanted) == 0 {
		return nil
	}
	slices.SortFunc(wanted, func(a, b shape.GivenID) int { return cmp.Or(cmp.Compare(a.Record, b.Record), compareIDs(a, b)) })
	ids = make([][]shape.GivenID, e.result.Source.Rows)
	for first, i := 0, 1; i <= len(wanted); i++ {
		if i == len(wanted) || wanted[i].Record != wanted[first].Record {
			ids[wanted[first].Record], first = wanted[first:i], i
		}
	}
	return ids
}

func compareIDs(a, b shape.GivenID) int {
	return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Map, b.Map))
}

func (e *encoder) flush() error {
	if len(e.chunk) == 0 {
		return nil
	}
	err := e.facts.Add(appendCounts(nil, e.flow.place), e.chunk)
	e.chunk = e.chunk[:0]
	return err
}

// addRecord writes a record's mentions, and its facts in the form that [facts.read] decodes.
func (e *encoder) addRecord(number int, key core.JSON) error {
	hasFacts := len(e.flow.Links) > 0
	if e.order = e.order[:0]; hasFacts {
		e.chunk = rowcode.AppendBytes(appendCounts(e.chunk, number, e.slot), e.name)
	}
	for t, target := range e.flow.targets {
		if !e.flow.affectsVerdicts(t) {
			continue
		}
		if hasFacts {
			e.chunk = appendCounts(e.chunk, e.ends[t]-e.starts[t])
		}
		if (target.dedupes || len(target.uniques) > 0) && len(e.order) == 0 {
			e.order = rowcode.AppendOrderedJSON(e.order, key)
		}
		for row := e.starts[t]; row < e.ends[t]; row++ {
			if e.flow.skips {
				e.addAncestry(t, row)
			}
			if err := e.addUniques(number, t, row); err != nil {
				return err
			}
			if err := e.addValues(number, t, row); err != nil {
				return err
			}
			if err := e.addReferences(t, row); err != nil {
				return err
			}
		}
	}
	if len(e.chunk) < factsChunk {
		return nil
	}
	return e.flush()
}

func (e *encoder) addAncestry(t, row int) {
	trace, parent, outer := e.result.Traces[t], 0, 0
	if above := e.flow.targets[t].parent; above >= 0 {
		parent = int(trace.Parents[row]) - e.starts[above]
	}
	if trace.Outers != nil {
		outer = max(int(trace.Outers[row])-e.starts[t]+1, 0)
	}
	e.chunk = appendCounts(e.chunk, parent, outer)
}

// addValues mentions the values that a row has in its target's indexes. A candidate's priority is its
// `order_by` rank, then its flow, its record's key and its place in the record.
func (e *encoder) addValues(number, t, row int) error {
	target := e.flow.targets[t]
	for i, x := range target.indexes {
		c := mention{role: provider, record: number, slot: e.slot}
		if target.dedupes && i == 0 {
			c.role, c.flow, c.rowPlace, c.name = candidate, e.flow.place, rowPlace{t, row - e.starts[t]}, e.name
			if e.hashers[t] != nil {
				c.hash = e.hashers[t].hash(row)
			}
			if e.priority = e.priority[:0]; !target.equal {
				e.priority = append(e.priority, e.result.Traces[t].Ranks[row]...)
			}
			e.priority = binary.BigEndian.AppendUint32(append(binary.BigEndian.AppendUint32(e.priority, uint32(c.flow)), e.order...), uint32(c.row))
		}
		e.text = target.held[i].TextIn(e.text, e.result.Rows[t].Batch, row)
		if err := e.addMention(x, &c); err != nil {
			return err
		}
	}
	e.slot++
	return nil
}

// addMention sorts in a mention of the value in e.text. Values are matched as text, since an int may refer to a bigint.
func (e *encoder) addMention(x *index, c *mention) error {
	e.key, e.value = x.key(e.key[:0], e.text), c.append(e.value[:0], e.priority)
	return e.mentions.Add(e.key, e.value)
}

func (e *encoder) addReferences(t, row int) error {
	batch := e.result.Rows[t].Batch
	for _, l := range e.flow.targets[t].links {
		// A row refers to nothing if any of the columns is null, or if the value is a JSON null.
		if e.text = l.columns.TextIn(e.text, batch, row); !l.columns.HasNull(batch, row) && string(e.text) != "null" {
			if err := e.addMention(l.to, &mention{role: referrer, slot: e.slot, drops: l.OnOrphan != config.SetNull, toParent: l.toParent}); err != nil {
				return err
			}
			e.respellAsInSource(l, batch, row)
		}
		e.chunk, e.slot = rowcode.AppendBytes(e.chunk, e.text), e.slot+1
	}
	return nil
}

// respellAsInSource replaces each id in e.text with the key that id_for was given, so that messages show the source's value.
func (e *encoder) respellAsInSource(l *link, batch core.Batch, row int) {
	if len(e.ids) == 0 {
		return
	}
	e.text = e.text[:0]
	for i, idMap := range l.idMaps {
		if i > 0 {
			e.text = append(e.text, ',')
		}
		e.key = l.columns.Part(i).TextIn(e.key, batch, row)
		e.text = e.appendSource(e.text, idMap, e.key)
	}
	if len(l.idMaps) > 1 {
		e.text = append(slices.Insert(e.text, 0, '['), ']')
	}
}

func (e *encoder) appendSource(dst []byte, idMap string, text []byte) []byte {
	if idMap != "" {
		id, _ := strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64) // no number is no id
		if i, found := slices.BinarySearchFunc(e.ids, shape.GivenID{Map: idMap, ID: id}, compareIDs); found {
			return core.AppendJSONString(dst, []byte(e.ids[i].Key))
		}
	}
	return append(dst, text...)
}
