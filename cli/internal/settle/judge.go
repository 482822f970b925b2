package settle

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
)

// judge scans the mentions and the facts until no more rows are dropped. A dropped row never comes back, so that ends.
type judge struct {
	*model
	env             Env
	mentions, facts *spill.Table
	// rejected holds record numbers, skipped and merged hold the slots of rows, and orphans and ambiguous hold the slots of links.
	rejected, skipped, merged, orphans, ambiguous bits
	// duplicateKeys has the keys, each with its index, for which a second record was rejected.
	// A reference to one is ambiguous, since it may have meant the rejected record.
	duplicateKeys map[string]bool
	sorter        *spill.Sorter
	verdicts      *Verdicts
}

func (j *judge) close() {
	for _, table := range []*spill.Table{j.mentions, j.facts} {
		if table != nil {
			table.Close()
		}
	}
	j.sorter.Close()
}

func (j *judge) decide(ctx context.Context) error {
	for more := true; more; {
		var err error
		if more, err = j.findOrphans(ctx); more && err == nil {
			err = j.eachRow(ctx, j.dropOrphan)
		} else if err == nil {
			more, err = j.rejectDiffering(ctx)
		}
		if !more && err == nil {
			more, err = j.rejectClashing(ctx)
		}
		if err != nil {
			return err
		}
	}
	err := j.eachLoser(ctx, j.rejected, func(key []byte, loser, winner *mention) error {
		j.merged.add(loser.slot)
		_, value := rowcode.CutCount(key)
		return j.add(loser.flow, loser.name, verdict{kind: merged, rowPlace: loser.rowPlace, subject: value, winner: j.describeRecord(winner)})
	})
	if err != nil || j.orphans == nil {
		return err
	}
	return j.eachRow(ctx, j.addLinkVerdicts)
}

// findOrphans marks the references to values that no remaining row has. It reports whether a policy must drop more rows for that.
func (j *judge) findOrphans(ctx context.Context) (drops bool, _ error) {
	if !j.refers {
		return false, nil
	}
	var c mention
	var held []byte
	err := j.mentions.Scan(ctx, func(key, value []byte) error {
		switch c.read(value); {
		case c.role == existing, c.role != referrer && !j.rejected.has(c.record) && !j.skipped.has(c.slot):
			held = append(held[:0], key...)
		case c.role == referrer:
			if !bytes.Equal(key, held) && j.orphans.add(c.slot) && c.drops {
				drops = true
			}
			if !c.toParent && j.duplicateKeys[string(key)] && j.ambiguous.add(c.slot) {
				drops = true
			}
		}
		return nil
	})
	return drops, err
}

// underSkipped reports whether a row's parent, or the row above it in a tree, is skipped.
func (j *judge) underSkipped(f *facts, at rowPlace, r *row) bool {
	parent := f.flow.targets[at.target].parent
	return f.flow.skips && (parent >= 0 && j.skipped.has(f.rows[parent][r.parent].slot) || r.outer > 0 && j.skipped.has(f.rows[at.target][r.outer-1].slot))
}

// orphan returns the place of the first link with the given policy by which a row is an orphan, or -1.
func (j *judge) orphan(t *target, r *row, policy config.OrphanPolicy) int {
	for l, link := range t.links {
		if j.orphans.has(r.slotOf(l)) && link.OnOrphan == policy {
			return l
		}
	}
	return -1
}

// dropOrphan skips a row, or rejects its record, if its links ask for that. A row that is skipped rejects nothing.
func (j *judge) dropOrphan(f *facts, at rowPlace, r *row) error {
	t := f.flow.targets[at.target]
	if j.underSkipped(f, at, r) || j.orphan(t, r, config.SkipRow) >= 0 {
		j.skipped.add(r.slot)
		return nil
	}
	for l := range t.links {
		if j.ambiguous.has(r.slotOf(l)) {
			return j.reject(f.flow.place, f.number, f.name, verdict{kind: ambiguous, rowPlace: at, link: l, subject: r.refers[l]})
		}
	}
	if l := j.orphan(t, r, config.RejectRecord); l >= 0 {
		return j.reject(f.flow.place, f.number, f.name, verdict{kind: orphaned, rowPlace: at, link: l, subject: r.refers[l]})
	}
	return nil
}

func (j *judge) reject(flow, number int, name []byte, v verdict) error {
	if !j.rejected.add(number) {
		return nil
	}
	j.verdicts.rejected[flow]++
	return j.add(flow, name, v)
}

func (j *judge) add(flow int, name []byte, v verdict) error {
	j.verdicts.counts[flow]++
	return j.sorter.Add(recordKey(make([]byte, 0, 64), flow, name), v.append(make([]byte, 0, 64)))
}

func (j *judge) targetOf(c *mention) *target { return j.flows[c.flow].targets[c.target] }

// describeRecord names a candidate's record for a message. It adds the flow if several flows write the target.
func (j *judge) describeRecord(c *mention) []byte {
	if len(*j.targetOf(c).shares) == 1 {
		return c.name
	}
	return fmt.Appendf(nil, "%s of flow `%s`", c.name, j.flows[c.flow].Name)
}

// eachLoser visits each row that loses its key to another. It ignores skipped rows, and the records in rejected.
func (j *judge) eachLoser(ctx context.Context, rejected bits, visit func(key []byte, loser, winner *mention) error) error {
	if !j.dedupes {
		return nil
	}
	var c, winner mention
	var won, kept []byte
	return j.mentions.Scan(ctx, func(key, value []byte) error {
		if _, isUnique := j.uniqueOf(key); isUnique {
			return nil
		}
		if c.read(value); c.role != candidate || rejected.has(c.record) || j.skipped.has(c.slot) {
			return nil
		}
		if !bytes.Equal(key, won) {
			won, kept = append(won[:0], key...), append(kept[:0], value...)
			return nil
		}
		winner.read(kept)
		return visit(key, &c, &winner)
	})
}

// rejectDiffering rejects each record with a row that must equal its key's winner, and doesn't. It reports whether it rejected any.
//
// The winner's own record may be rejected in this pass too, for another key. The key then goes to the next row,
// so its losers are left for the next pass.
func (j *judge) rejectDiffering(ctx context.Context) (more bool, _ error) {
	if !j.compares {
		return false, nil
	}
	before := slices.Clone(j.rejected)
	eachDiffering := func(visit func(key []byte, loser, winner *mention) error) error {
		return j.eachLoser(ctx, before, func(key []byte, loser, winner *mention) error {
			if !j.targetOf(loser).exclusive && bytes.Equal(loser.hash, winner.hash) {
				return nil
			}
			return visit(key, loser, winner)
		})
	}
	var differing bits
	err := eachDiffering(func(_ []byte, loser, _ *mention) error { differing.add(loser.record); return nil })
	if err != nil || differing == nil {
		return false, err
	}
	return true, eachDiffering(func(key []byte, loser, winner *mention) error {
		switch {
		case winner.record != loser.record && differing.has(winner.record):
			return nil
		case j.targetOf(loser).exclusive:
			j.duplicateKeys[string(key)] = true
			_, value := rowcode.CutCount(key)
			return j.reject(loser.flow, loser.record, loser.name, verdict{kind: taken, rowPlace: loser.rowPlace, subject: value})
		default:
			columns := differingColumns(loser.hash, winner.hash)
			return j.reject(loser.flow, loser.record, loser.name, verdict{kind: differs, rowPlace: loser.rowPlace, subject: columns, winner: j.describeRecord(winner)})
		}
	})
}

// addLinkVerdicts stores that a row was skipped, or that its orphans are set to null. A merged row is not written, so it needs no nulls.
func (j *judge) addLinkVerdicts(f *facts, at rowPlace, r *row) (err error) {
	t := f.flow.targets[at.target]
	switch {
	case j.underSkipped(f, at, r):
		return j.add(f.flow.place, f.name, verdict{kind: underSkipped, rowPlace: at})
	case j.skipped.has(r.slot):
		l := j.orphan(t, r, config.SkipRow)
		return j.add(f.flow.place, f.name, verdict{kind: skipped, rowPlace: at, link: l, subject: r.refers[l]})
	}
	for l := 0; l < len(t.links) && err == nil && !j.merged.has(r.slot); l++ {
		if j.orphans.has(r.slotOf(l)) {
			err = j.add(f.flow.place, f.name, verdict{kind: nulled, rowPlace: at, link: l, subject: r.refers[l]})
		}
	}
	return err
}
