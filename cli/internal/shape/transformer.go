package shape

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/shape/join"
	"github.com/ferry-migrate/ferry/core"
)

// largestRecord bounds what one record may grow to through joins and unnesting, since it is held whole.
const largestRecord = 512 << 20

var errRecordTooLarge = fmt.Errorf("with its files and its joined and repeated values, the record takes more than %d MiB", largestRecord>>20)

// Env is what a transformer needs of the world.
type Env struct {
	// Dir and Memory are where, and within how many bytes, joined entities are staged.
	Dir    string
	Memory int64
	// Limits bounds the keys of a lookup, and the bytes that joins and unnesting add to a Result.
	Limits core.BatchLimits
	// Scan reads a whole entity. It may call emit from several goroutines.
	Scan func(ctx context.Context, connection string, entity core.Entity, selections []core.Selection, emit func(core.Batch) error) error
	// Lookup is called from Apply's goroutine, and must call emit from there.
	Lookup func(ctx context.Context, connection string, request core.LookupRequest, emit func(core.Batch) error) error
	// ReadFile reads from the main source's connection, and is called as Lookup is.
	ReadFile func(ctx context.Context, request core.FileRequest) ([]byte, error)
	// NotesJoins fills each result's JoinedValues.
	NotesJoins bool
	// Traces fills each result's Traces and IDs.
	Traces bool
	// Adjust, if set, gets each result before it is emitted, and may change it.
	Adjust func(*Result) error
	// IDs returns the id of each key in the named map.
	IDs func(ctx context.Context, name string, keys []string) ([]int64, error)
}

// Transformer shapes batches.
type Transformer struct {
	*Program
	env     Env
	joiners []*join.Joiner // one for each join
	// span is how many records Apply puts in one pass. It halves when a pass runs out of memory, and doubles when one uses
	// little.
	span atomic.Int64
}

// Open stages the joins that need it.
func (p *Program) Open(ctx context.Context, env Env) (*Transformer, error) {
	t := &Transformer{Program: p, env: env}
	t.span.Store(math.MaxInt32)
	var staged int64
	for _, j := range p.joins {
		if j.plan.Staged {
			staged++
		}
	}
	for _, j := range p.joins {
		joiner, err := j.open(ctx, env, env.Memory*3/4/max(staged, 1))
		if err != nil {
			t.Close()
			return nil, fmt.Errorf("staging `%s`: %w", j.plan.Entity, err)
		}
		t.joiners = append(t.joiners, joiner)
	}
	return t, nil
}

// Close frees what was staged.
func (t *Transformer) Close() {
	for _, joiner := range t.joiners {
		joiner.Close()
	}
}

// Result is what became of some consecutive records.
type Result struct {
	// Source is the records, as read.
	Source core.Batch
	// Rows has an entry for each target. Its Records index Source.
	Rows []core.Rows
	// Filtered and Rejected are sorted and disjoint, and their records have no rows.
	Filtered []int32
	Rejected []Reject
	// Joined counts, by alias, the rows of each `many` join that the other records matched.
	Joined map[string]int64
	// JoinedValues is set under [Env].NotesJoins.
	JoinedValues []JoinedValue
	// Traces, one for each target, and IDs are set under [Env].Traces.
	Traces []Trace
	IDs    []GivenID
	// Adjusted is what [Env].Adjust has done to the rows.
	Adjusted []Adjustment

	pass *pass // kept only for JoinedWithout and a Collector
}

// Reject is a record that was rejected, with the place and the cause.
type Reject struct {
	Record         int32
	Target, Column string
	Err            error
	// Raw is the record as the source holds it, if the source gave that with a fault.
	Raw json.RawMessage
}

// JoinedWithout computes Joined again, without the records in leaveOut and those that have been added to Rejected since the
// result was made.
func (r *Result) JoinedWithout(leaveOut []int32) map[string]int64 {
	if r.pass == nil {
		return nil
	}
	return r.written(leaveOut).countJoined()
}

// written returns a copy of the result's pass in which only the records that were written are live.
func (r *Result) written(leaveOut []int32) *pass {
	p := *r.pass
	p.fates, p.rejects, p.room, p.finished = slices.Clone(p.fates), nil, math.MaxInt64, true
	for _, reject := range r.Rejected {
		p.end(reject.Record, rejected)
	}
	for _, record := range leaveOut {
		p.end(record, rejected)
	}
	return &p
}

// Apply shapes a batch. It usually emits one result, but emits several if joins and unnesting make the rows larger than a batch
// may be. It is safe for concurrent use.
func (t *Transformer) Apply(ctx context.Context, batch core.Batch, emit func(*Result) error) error {
	for from := 0; from < batch.Rows; {
		if err := ctx.Err(); err != nil {
			return err
		}
		span := t.span.Load()
		records := part(batch, from, from+min(int(span), batch.Rows-from))
		room := int64(min(t.env.Limits.Bytes, largestRecord))
		if records.Rows == 1 {
			room = largestRecord
		}
		p := t.newPass(ctx, records, room)
		result, err := p.run()
		switch {
		case errors.Is(err, join.ErrNoRoom) && records.Rows > 1:
			t.span.Store(int64(records.Rows / 2))
			continue
		case errors.Is(err, join.ErrNoRoom):
			result = t.rejectTooLarge(records)
		case err != nil:
			return err
		case int64(records.Rows) == span && 3*(room-p.room) < int64(t.env.Limits.Bytes):
			t.span.CompareAndSwap(span, 2*span)
		}
		if t.env.Adjust != nil {
			if err := t.env.Adjust(result); err != nil {
				return err
			}
		}
		if err := emit(result); err != nil {
			return err
		}
		from += records.Rows
	}
	return nil
}

// part is like [core.Batch.Slice], but keeps the faults of those rows.
func part(batch core.Batch, from, to int) core.Batch {
	if to-from == batch.Rows {
		return batch
	}
	records := batch.Slice(from, to)
	for _, fault := range batch.Faults {
		if from <= fault.Row && fault.Row < to {
			fault.Row -= from
			records.Faults = append(records.Faults, fault)
		}
	}
	return records
}

func (t *Transformer) rejectTooLarge(record core.Batch) *Result {
	result := &Result{Source: record, Rejected: []Reject{{Err: errRecordTooLarge}}}
	for _, target := range t.targets {
		var rows core.Rows
		for _, output := range target.outputs {
			rows.Columns = append(rows.Columns, core.NewBuilder(output.typ).Finish())
		}
		result.Rows = append(result.Rows, rows)
	}
	return result
}

// run decides the fate of each record, and then keeps the rows of those that are left.
func (p *pass) run() (*Result, error) {
	err := p.applyWhere()
	if err != nil {
		return nil, err
	}
	result := &Result{Source: p.source, Rows: make([]core.Rows, len(p.targets))}
	for i, t := range p.targets {
		if result.Rows[i].Columns, err = p.compute(t); err != nil {
			return nil, err
		}
	}
	p.filterDropped()
	for i, t := range p.targets {
		p.narrow(t.rows).collect(&result.Rows[i])
	}
	p.account(result)
	p.trace(result)
	return result, nil
}

// compute returns a target's columns, with a row for each row of its level.
func (p *pass) compute(t *target) ([]arrow.Array, error) {
	if _, err := p.rows(t.rows); err != nil {
		return nil, err
	}
	columns, err := p.columns(t.outputs)
	if err == nil {
		_, err = p.columns(slices.Concat(t.checks, t.ranking.terms))
	}
	return columns, err
}

// filterDropped marks a record as filtered if it had candidate rows for every top-level target, and the targets' own `where:`
// dropped them all. Children need no look, since they have no rows without their parent's.
func (p *pass) filterDropped() {
	tops := slices.DeleteFunc(slices.Clone(p.targets), func(t *target) bool { return t.parent != nil })
	if slices.ContainsFunc(tops, func(t *target) bool { return t.rows.where == nil }) {
		return
	}
	drops := make([]int, p.source.Rows)
	for _, t := range tops {
		had, has := p.narrow(t.candidates).byRecord(p.source.Rows), p.narrow(t.rows).byRecord(p.source.Rows)
		for record := range drops {
			if had[record] && !has[record] {
				drops[record]++
			}
		}
	}
	for record, count := range drops {
		if count == len(tops) {
			p.end(int32(record), filtered)
		}
	}
}

func (p *pass) account(result *Result) {
	for record, fate := range p.fates {
		if fate == filtered {
			result.Filtered = append(result.Filtered, int32(record))
		}
	}
	result.Rejected = p.rejects
	slices.SortFunc(result.Rejected, func(a, b Reject) int { return cmp.Compare(a.Record, b.Record) })
	if p.env.NotesJoins {
		result.JoinedValues = p.joinedValues()
	}
	if result.Joined = p.countJoined(); result.Joined != nil || p.aggregatesSource() {
		result.pass = p
	}
}

func (p *pass) countJoined() (counts map[string]int64) {
	for _, j := range p.joins {
		if !j.plan.Many {
			continue
		}
		var count int64
		for _, record := range p.frames[j.level].records {
			if p.fates[record] == live {
				count++
			}
		}
		if counts == nil {
			counts = map[string]int64{}
		}
		counts[j.plan.Alias] = count
	}
	return counts
}
