package dryrun

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// fate is what a broken key does to a record. A rejected record is not loaded. An orphaned or clashing one is, because its
// constraint is postponed, and the run then fails when the constraint is checked.
type fate int

const (
	rejected fate = iota
	orphaned
	clashing
)

// numberSet is a sparse set of numbers, with a bit for each.
type numberSet map[uint64]uint64

func (s numberSet) has(n uint64) bool { return s[n/64]&(1<<(n%64)) != 0 }
func (s numberSet) add(n uint64)      { s[n/64] |= 1 << (n % 64) }

// judgement scans the sorted values of the keys, and decides the fate of the records that break one.
type judgement struct {
	*keyChecker
	table  *spill.Table
	report func(*plan.Flow, core.Rejection, rowCounts, fate)
	// marked has, for each fate, the numbers of the records that it was reported for.
	marked [3]numberSet
}

// judge reports the records that have a duplicate key or an orphan.
func (k *keyChecker) judge(ctx context.Context, report func(*plan.Flow, core.Rejection, rowCounts, fate)) error {
	table, err := k.sorter.Sort(ctx)
	if err != nil {
		return err
	}
	defer table.Close()
	j := &judgement{k, table, report, [3]numberSet{{}, {}, {}}}
	// Orphans go first, since a rejected orphan can't take a key from another record. They go again afterwards, since rejecting
	// a duplicate may orphan the records that refer to it.
	if err := j.rejectReferrers(ctx); err != nil {
		return err
	}
	if err := j.rejectDuplicates(ctx); err != nil {
		return err
	}
	if err := j.rejectReferrers(ctx); err != nil {
		return err
	}
	return j.eachReference(ctx, func(e entry, value []byte, parents, _ int) {
		if parents == 0 && !j.uses[e.use].linked {
			j.mark(e, orphaned, orphanCause(j.uses[e.use], value))
		}
	})
}

// mark reports a record's fate, unless it has already done so.
func (j *judgement) mark(e entry, what fate, cause string) {
	if u := j.uses[e.use]; !j.marked[what].has(e.record) {
		j.marked[what].add(e.record)
		j.report(u.flow, core.Rejection{Key: string(e.name), Target: u.flow.Targets[u.target].Spec.Name, Column: strings.Join(u.names, ", "), Cause: cause}, e.rows, what)
	}
}

func orphanCause(u *use, value []byte) string {
	return fmt.Sprintf("orphan: `%s` has no row with %s", u.reference.Target, value)
}

// eachReference visits each foreign key value of the records that are not rejected. parents counts the rows that would have
// that value in the target referred to. wanting counts the rows, rejected ones included, that want the value in a unique key:
// more than one means a duplicate.
func (j *judgement) eachReference(ctx context.Context, visit func(e entry, value []byte, parents, wanting int)) error {
	if !slices.ContainsFunc(j.uses, func(u *use) bool { return u.reference != nil }) {
		return nil
	}
	var current []byte
	var parents, wanting int
	return j.table.Scan(ctx, func(key, value []byte) error {
		if !bytes.Equal(key, current) {
			current, parents, wanting = append(current[:0], key...), 0, 0
		}
		e := readEntry(value)
		gone := e.role != existingRow && j.marked[rejected].has(e.record)
		if e.role == referringRow {
			if !gone {
				visit(e, key[4:], parents, wanting)
			}
			return nil
		}
		if !gone {
			parents++
		}
		if u := j.uses[e.use]; u.unique != nil && (e.role == newRow || u.flow.Mode == core.ModeAppend) {
			wanting++
		}
		return nil
	})
}

// rejectReferrers rejects the records that refer to a missing row or to a duplicate key. It repeats until it finds no more,
// since each rejection may orphan other records.
func (j *judgement) rejectReferrers(ctx context.Context) error {
	for more := true; more; {
		more = false
		err := j.eachReference(ctx, func(e entry, value []byte, parents, wanting int) {
			switch u := j.uses[e.use]; {
			case wanting > 1:
				j.mark(e, rejected, record.AmbiguousReferenceError(string(value), u.reference.Target).Error())
			case parents == 0 && u.reference.Enforced && !u.linked:
				j.mark(e, rejected, orphanCause(u, value))
			default:
				return
			}
			more = true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// candidate is a new row that wants a unique value which another row has or wants too.
type candidate struct {
	entry
	// contest is a number that stands for the value.
	//
	// heldUntil says whether a row that is already in the target has the value. It is 0 if none does. If an upsert replaces
	// that row, which frees the value, it is the number of the replacing record plus one. Otherwise it is heldForGood.
	contest, heldUntil uint64
	value              []byte
}

const heldForGood = math.MaxUint64

func (b candidate) append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, b.contest), b.heldUntil)
	return b.entry.append(rowcode.AppendBytes(dst, b.value))
}

func readCandidate(encoded []byte) candidate {
	value, rest := rowcode.CutBytes(encoded[16:])
	return candidate{readEntry(rest), binary.BigEndian.Uint64(encoded), binary.BigEndian.Uint64(encoded[8:]), value}
}

// rejectDuplicates gives each contested value to the first record that wants it, as a load does, and marks the later ones. A
// record that is rejected for one value takes none of its others.
func (j *judgement) rejectDuplicates(ctx context.Context) error {
	candidates, err := j.sortCandidates(ctx)
	if err != nil {
		return err
	}
	defer candidates.Close()
	taken := numberSet{}
	var ofRecord []candidate
	decide := func() {
		for i, b := range ofRecord {
			held := b.heldUntil > b.record+1 || b.heldUntil > 0 && j.marked[rejected].has(b.heldUntil-1)
			if !held && !taken.has(b.contest) && (i == 0 || ofRecord[i-1].contest != b.contest) {
				continue
			}
			unique, cause := j.uses[b.use].unique, fmt.Sprintf("duplicate key: another row has %s", b.value)
			if unique.Name != "" {
				cause += ", which `" + unique.Name + "` keeps unique"
			}
			if !unique.Late {
				j.mark(b.entry, rejected, cause)
				return
			}
			j.mark(b.entry, clashing, cause)
		}
		for _, b := range ofRecord {
			taken.add(b.contest)
		}
	}
	err = candidates.Scan(ctx, func(_, value []byte) error {
		b := readCandidate(bytes.Clone(value))
		if len(ofRecord) > 0 && ofRecord[0].record != b.record {
			decide()
			ofRecord = ofRecord[:0]
		}
		ofRecord = append(ofRecord, b)
		return nil
	})
	decide()
	return err
}

// sortCandidates finds the contested values, and returns the candidates for them, sorted by record.
func (j *judgement) sortCandidates(ctx context.Context) (*spill.Table, error) {
	sorter := spill.NewSorter(j.pipe.Scratch, j.pipe.SortMemory(4))
	defer sorter.Close()
	var current, existingOwner, first []byte
	var contest, heldUntil uint64
	var held bool
	var contenders int
	place := func(e entry) error {
		return sorter.Add(binary.BigEndian.AppendUint64(nil, e.record), candidate{e, contest, heldUntil, current[4:]}.append(nil))
	}
	err := j.table.Scan(ctx, func(key, value []byte) (err error) {
		if !bytes.Equal(key, current) {
			current, first, held, heldUntil, contenders = append(current[:0], key...), first[:0], false, 0, 0
		}
		e := readEntry(value)
		u := j.uses[e.use]
		switch {
		case u.unique == nil, e.role == newRow && j.marked[rejected].has(e.record):
			return nil
		case e.role == existingRow: // an upsert replaces the row that has its key
			held, existingOwner = u.flow.Mode == core.ModeAppend || u.owner != nil, append(existingOwner[:0], e.owner...)
			return nil
		}
		if contenders++; contenders == 1 && (!held || u.owner != nil && bytes.Equal(e.owner, existingOwner)) {
			first = append(first, value...) // no contest so far
			return nil
		}
		if contenders == 1 || len(first) > 0 {
			if contest++; held {
				heldUntil, err = j.heldUntil(u, existingOwner)
			}
		}
		if len(first) > 0 && err == nil {
			err, first = place(readEntry(first)), first[:0]
		}
		if err != nil {
			return err
		}
		return place(e)
	})
	if err != nil {
		return nil, err
	}
	return sorter.Sort(ctx)
}

// heldUntil computes [candidate.heldUntil] for an existing row. owner is the key by which an upsert would replace that row.
func (j *judgement) heldUntil(u *use, owner []byte) (until uint64, err error) {
	if until = heldForGood; u.owner != nil {
		err = j.table.Find(sortKey(nil, u.owner.key, string(owner)), func(value []byte) error {
			if e := readEntry(value); e.role == newRow {
				until = min(until, e.record+1)
			}
			return nil
		})
	}
	return until, err
}
