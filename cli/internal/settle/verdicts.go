package settle

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Verdicts is what was decided for some tied flows. Its methods are safe for concurrent use.
type Verdicts struct {
	*model
	// table has the verdicts, by flow and record name. hasVerdict has a bit for the hash of each such key,
	// so most records that have no verdict need no search of the disk.
	table      *spill.Table
	hasVerdict bits
	// counts has the number of verdicts in each flow, and rejected the number of its rejected records.
	counts, rejected []int64
}

type kind byte

const (
	merged kind = iota
	nulled
	skipped
	underSkipped
	// These reject the record.
	orphaned
	ambiguous
	differs
	taken
	clashes
)

func (k kind) rejects() bool { return k >= orphaned }

func (k kind) adjustment() string {
	return [...]string{merged: shape.Merged, nulled: shape.Nulled, skipped: shape.Skipped, underSkipped: shape.Skipped}[k]
}

// wholeRow stands in for a column where an edit takes rows away.
const wholeRow = -1

// rowPlace is a target's place in its flow, and a row's among those that one record gives it.
type rowPlace struct{ target, row int }

type verdict struct {
	kind kind
	rowPlace
	// link is the place of the link or unique index that the verdict is about, if any.
	link int
	// These are for the message. subject is the orphan's value, the key that two rows have, or the columns in which they
	// differ. winner names the record whose row is kept.
	subject, winner []byte
}

// recordKey puts a number's length before it, so that record 9 is listed before record 10.
func recordKey(dst []byte, flow int, name []byte) []byte {
	length := math.MaxUint8
	if len(name) > 0 && '0' <= name[0] && name[0] <= '9' {
		length = min(len(name), length)
	}
	return append(append(binary.BigEndian.AppendUint32(dst, uint32(flow)), byte(length)), name...)
}

// nameOffset is where a recordKey has the name.
const nameOffset = 5

func (v verdict) append(dst []byte) []byte {
	return append(rowcode.AppendBytes(append(appendCounts(dst, v.target, v.row, v.link), byte(v.kind)), v.subject), v.winner...)
}

func readVerdict(data []byte) (v verdict) {
	data = cutCounts(data, &v.target, &v.row, &v.link)
	v.kind = kind(data[0])
	v.subject, v.winner = rowcode.CutBytes(data[1:])
	return v
}

// explain gives the column that a verdict is about, if any, and its cause.
func (v verdict) explain(t *target) (column string, cause error) {
	switch v.kind {
	case merged:
		return "", fmt.Errorf("record %s gives the row that is kept for `%s` = %s", v.winner, strings.Join(t.Key, "`, `"), v.subject)
	case underSkipped:
		return "", errors.New("the row above it was skipped")
	case differs:
		where := ""
		if names := t.columnNames(v.subject); names != nil {
			column, where = names[0], " in `"+strings.Join(names, "` and in `")+"`"
		}
		return column, fmt.Errorf("record %s gives a row with the same key that differs%s; `dedupe` with `order_by` would choose one", v.winner, where)
	case taken:
		return "", &record.KeyTaken{Columns: t.Key, Value: string(v.subject)}
	case clashes:
		u := t.uniques[v.link]
		return u.names[0], fmt.Errorf("the row breaks the unique key `%s`: an earlier row has %s", u.name, v.subject)
	case ambiguous:
		return t.links[v.link].Ruled[0], record.AmbiguousReferenceError(string(v.subject), t.links[v.link].To)
	default:
		return t.links[v.link].Ruled[0], fmt.Errorf("it refers to %s, for which `%s` has no row", v.subject, t.links[v.link].To)
	}
}

// store moves the verdicts from a sorter into the table.
func (v *Verdicts) store(ctx context.Context, sorter *spill.Sorter, memory int64) (err error) {
	if v.table, err = sorter.Sort(ctx); err != nil {
		return err
	}
	var count int64
	for _, ofFlow := range v.counts {
		count += ofFlow
	}
	v.hasVerdict = make(bits, 1+min(count, memory/16))
	if err = v.table.Scan(ctx, func(key, _ []byte) error { v.hasVerdict.add(v.bitOf(key)); return nil }); err != nil {
		v.Close()
	}
	return err
}

func (v *Verdicts) bitOf(key []byte) int { return int(xxh3.Hash(key) % uint64(64*len(v.hasVerdict))) }

// Close frees the verdicts' memory and disk.
func (v *Verdicts) Close() { v.table.Close() }

// Rejected counts the records of a flow that settling knew or found to be rejected.
func (v *Verdicts) Rejected(flow string) int64 { return v.rejected[v.place(flow)] }

// Adjust applies the verdicts to a flow's result.
func (v *Verdicts) Adjust(flow string, result *shape.Result) error {
	place := v.place(flow)
	if v.counts[place] == 0 {
		return nil
	}
	f, edits := v.flows[place], make([]edit, len(result.Rows))
	var rejects []shape.Reject
	var name, key, last []byte
	for at := range int32(result.Source.Rows) {
		name = f.Program.AppendKey(name[:0], result.Source, int(at))
		if key, last = recordKey(key[:0], place, record.Name(name)), last[:0]; !v.hasVerdict.has(v.bitOf(key)) {
			continue
		}
		err := v.table.Find(key, func(data []byte) error {
			one := readVerdict(data)
			t, rows := f.targets[one.target], result.Rows[one.target]
			start, _ := slices.BinarySearch(rows.Records, at)
			// Equal records of a source with no key have equal verdicts. A record that has changed since may lack the row.
			if row := start + one.row; bytes.Equal(data, last) || row >= rows.Rows || rows.Records[row] != at {
				return nil
			}
			if last = append(last[:0], data...); one.kind.rejects() {
				column, cause := one.explain(t)
				rejects = append(rejects, shape.Reject{Record: at, Target: t.Spec.Name, Column: column, Err: cause})
				return nil
			}
			columns := []int{wholeRow}
			if one.kind == nulled {
				columns = t.links[one.link].policyColumns
			}
			for _, column := range columns {
				edits[one.target].add(column, start+one.row, rows.Rows)
			}
			result.Adjusted = append(result.Adjusted, shape.Adjustment{Record: at, Kind: one.kind.adjustment()})
			return nil
		})
		if err != nil {
			return err
		}
	}
	for t, e := range edits {
		e.apply(&result.Rows[t])
	}
	record.Reject(result, rejects)
	return nil
}

// edit is what the verdicts do to one target's rows. For each column that gets nulls, it has the list of rows
// for [core.Take], with -1 for a null. Under wholeRow, -1 marks a row that is dropped.
type edit map[int][]int32

func (e *edit) add(column, row, rows int) {
	if *e == nil {
		*e = edit{}
	}
	places := (*e)[column]
	if places == nil {
		places = make([]int32, rows)
		for i := range places {
			places[i] = int32(i)
		}
		(*e)[column] = places
	}
	places[row] = -1
}

func (e edit) apply(rows *core.Rows) {
	rows.Columns = slices.Clone(rows.Columns)
	for column, places := range e {
		if column != wholeRow {
			rows.Columns[column] = core.Take(rows.Columns[column], places)
		}
	}
	if e[wholeRow] == nil {
		return
	}
	kept := slices.DeleteFunc(e[wholeRow], func(row int32) bool { return row < 0 })
	records := make([]int32, len(kept))
	for i, row := range kept {
		records[i] = rows.Records[row]
	}
	*rows = core.Rows{Batch: rows.Take(kept), Records: records}
}

// Adjusted is a row that was merged or skipped, or a reference that was set to null. Key names its record.
type Adjusted struct {
	Flow, Key, Kind, Target, Column, Cause string
	// Row is a merged row's key in the target.
	Row string
}

// Each visits the adjustments, by flow and record.
func (v *Verdicts) Each(ctx context.Context, visit func(Adjusted) error) error {
	return v.table.Scan(ctx, func(key, value []byte) error {
		f, one := v.flows[binary.BigEndian.Uint32(key)], readVerdict(value)
		if one.kind.rejects() {
			return nil
		}
		t := f.targets[one.target]
		column, cause := one.explain(t)
		adjusted := Adjusted{Flow: f.Name, Key: string(key[nameOffset:]), Kind: one.kind.adjustment(), Target: t.Spec.Name, Column: column, Cause: cause.Error()}
		if one.kind == merged {
			adjusted.Row = string(one.subject)
		}
		return visit(adjusted)
	})
}
