package settle

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
)

// facts is what the judge needs to know of a record whose flow has links. Its slices are reused for the next record.
type facts struct {
	flow   *flow
	number int
	name   []byte
	// rows has the record's rows by target, in the order in which they were shaped. Targets that affect no verdict have none.
	rows [][]row
}

type row struct {
	slot int
	// parent is the place of the row's parent among the record's rows of that target, and outer is one more than
	// the place of the row one level up in a tree, or 0. They are known only in a flow that skips rows.
	parent, outer int
	// refers has the value of each of the target's links, as the source has it.
	refers [][]byte
}

func (r *row) slotOf(link int) int { return r.slot + 1 + link }

// read decodes one record's facts from the start of data into f, and returns the rest of data.
func (f *facts) read(data []byte) []byte {
	var slot int
	f.name, data = rowcode.CutBytes(cutCounts(data, &f.number, &slot))
	f.rows = resized(f.rows, len(f.flow.targets))
	for t, target := range f.flow.targets {
		count := 0
		if f.flow.affectsVerdicts(t) {
			count, data = rowcode.CutCount(data)
		}
		f.rows[t] = resized(f.rows[t], count)
		for i := range f.rows[t] {
			r := &f.rows[t][i]
			if f.flow.skips {
				data = cutCounts(data, &r.parent, &r.outer)
			}
			r.slot, r.refers, slot = slot, resized(r.refers, len(target.links)), slot+1+len(target.links)
			for l := range r.refers {
				r.refers[l], data = rowcode.CutBytes(data)
			}
		}
	}
	return data
}

func resized[T any](items []T, length int) []T { return slices.Grow(items[:0], length)[:length] }

// eachRow visits the rows of the records that are not rejected, parents first. Once visit rejects a record, its other rows are passed over.
func (j *judge) eachRow(ctx context.Context, visit func(f *facts, at rowPlace, r *row) error) error {
	f := &facts{}
	return j.facts.Scan(ctx, func(key, chunk []byte) (err error) {
		place, _ := rowcode.CutCount(key)
		for f.flow = j.flows[place]; len(chunk) > 0 && err == nil; {
			chunk = f.read(chunk)
			for t, rows := range f.rows {
				for i := 0; i < len(rows) && err == nil && !j.rejected.has(f.number); i++ {
					err = visit(f, rowPlace{t, i}, &rows[i])
				}
			}
		}
		return cmp.Or(err, ctx.Err())
	})
}
