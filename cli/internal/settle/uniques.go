package settle

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
)

// unique is a unique index other than a target's key. If the sink found its clashes, the row that was committed first would win.
type unique struct {
	*index
	name    string
	columns record.Columns
}

// addUniques gives each target its unique indexes. The flows that share a target share them too.
func (m *model) addUniques(sink core.Sink) {
	known := map[[2]string]*index{}
	for _, f := range m.flows {
		for _, planned := range f.Uniques {
			t := f.targets[planned.Target]
			columns, written := record.Pick(sink, t.TargetPlan, planned.Columns)
			if !written {
				continue
			}
			name := [2]string{t.Spec.Name, planned.Name}
			if known[name] == nil {
				known[name] = &index{id: m.indexes, names: planned.Columns}
				m.indexes++
			}
			t.uniques, m.uniques = append(t.uniques, unique{known[name], planned.Name, columns}), append(m.uniques, known[name].id)
		}
	}
}

// uniqueOf returns the number of the index that a mention's key is in, and whether that is a unique one.
func (m *model) uniqueOf(key []byte) (uint64, bool) {
	id, _ := binary.Uvarint(key)
	return id, slices.Contains(m.uniques, id)
}

// addUniques makes a row a candidate for its values in each unique index, by flow and source key. A null clashes with nothing.
func (e *encoder) addUniques(number, t, row int) error {
	batch := e.result.Rows[t].Batch
	for _, u := range e.flow.targets[t].uniques {
		hasNull := false
		for i := 0; i < len(u.names) && !hasNull; i++ {
			e.text = u.columns.Part(i).TextIn(e.text, batch, row)
			hasNull = string(e.text) == "null"
		}
		if hasNull {
			continue
		}
		if len(u.names) > 1 {
			e.text = u.columns.TextIn(e.text, batch, row)
		}
		c := mention{role: candidate, record: number, slot: e.slot, flow: e.flow.place, rowPlace: rowPlace{t, row - e.starts[t]}, name: e.name}
		e.priority = binary.BigEndian.AppendUint32(append(binary.BigEndian.AppendUint32(e.priority[:0], uint32(c.flow)), e.order...), uint32(c.row))
		if err := e.addMention(u.index, &c); err != nil {
			return err
		}
	}
	return nil
}

// rejectClashing rejects each record with a row whose unique values an earlier row has. It reports whether it rejected any.
//
// If the earlier row's record clashes too, the values may become free, so the later row is left for the next pass.
func (j *judge) rejectClashing(ctx context.Context) (more bool, _ error) {
	if len(j.uniques) == 0 {
		return false, nil
	}
	before := slices.Clone(j.rejected)
	var merged, clashing bits
	err := j.eachLoser(ctx, before, func(_ []byte, loser, _ *mention) error { merged.add(loser.slot); return nil })
	if err == nil {
		err = j.eachClash(ctx, before, merged, func(loser *mention, _ int, _ verdict) error { clashing.add(loser.record); return nil })
	}
	if err != nil || clashing == nil {
		return false, err
	}
	return true, j.eachClash(ctx, before, merged, func(loser *mention, winner int, v verdict) error {
		if winner != loser.record && clashing.has(winner) {
			return nil
		}
		return j.reject(loser.flow, loser.record, loser.name, v)
	})
}

// eachClash visits each row whose unique values an earlier row has. winner is the number of the earlier row's record.
func (j *judge) eachClash(ctx context.Context, rejected, merged bits, visit func(loser *mention, winner int, v verdict) error) error {
	var c mention
	var held []byte
	var winner int
	return j.mentions.Scan(ctx, func(key, value []byte) error {
		id, isUnique := j.uniqueOf(key)
		if !isUnique {
			return nil
		}
		c.read(value)
		t := j.targetOf(&c)
		at := slices.IndexFunc(t.uniques, func(u unique) bool { return u.id == id })
		switch {
		case rejected.has(c.record), j.skipped.has(c.slot), merged.has(c.slot), j.nullsAny(t, c.slot, t.uniques[at].names):
			return nil
		case !bytes.Equal(key, held):
			held, winner = append(held[:0], key...), c.record
			return nil
		}
		_, values := rowcode.CutCount(key)
		return visit(&c, winner, verdict{kind: clashes, rowPlace: c.rowPlace, link: at, subject: values})
	})
}

// nullsAny reports whether `set_null` applies to one of some columns of a row.
func (j *judge) nullsAny(t *target, slot int, names []string) bool {
	for l, link := range t.links {
		if link.OnOrphan == config.SetNull && j.orphans.has(slot+1+l) && slices.ContainsFunc(link.Ruled, func(name string) bool { return slices.Contains(names, name) }) {
			return true
		}
	}
	return false
}
