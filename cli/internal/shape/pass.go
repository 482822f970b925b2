package shape

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	values "github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/cli/internal/shape/join"
	"github.com/ferry-migrate/ferry/core"
)

type fate uint8

const (
	live fate = iota
	filtered
	rejected
)

// pass computes a graph for one batch of records. No row is removed until the end, so that all the columns of a level line up.
// Until then, the rows of filtered and rejected records are only marked as skipped.
type pass struct {
	*Transformer
	ctx    context.Context
	source core.Batch
	// room is how many more bytes the pass may use for joined rows, files and repeated values. When it runs out, Apply tries
	// again with fewer records.
	room int64
	// finished means that the pass's result has been emitted, and only a Collector still reads it. It can't be tried again with
	// fewer records.
	finished bool

	fates    []fate
	anyEnded bool
	rejects  []Reject
	given    []GivenID

	frames  map[*level]*frame
	values  map[*value]arrow.Array
	masks   map[*scope][]bool
	matches map[*joined]*join.Matches
}

func (t *Transformer) newPass(ctx context.Context, source core.Batch, room int64) *pass {
	return &pass{
		Transformer: t, ctx: ctx, source: source, room: room, fates: make([]fate, source.Rows),
		frames: map[*level]*frame{}, values: map[*value]arrow.Array{}, masks: map[*scope][]bool{}, matches: map[*joined]*join.Matches{},
	}
}

// end marks a record as filtered or rejected. It reports false, and changes nothing, if the record is already one of those.
func (p *pass) end(record int32, f fate) bool {
	if p.fates[record] != live {
		return false
	}
	p.fates[record], p.anyEnded = f, true
	return true
}

func (p *pass) fail(rows rowSet, at site, failures []expr.Failure) {
	for _, failure := range failures {
		if record := rows.records[failure.Row]; !rows.skips(failure.Row) && p.end(record, rejected) {
			p.rejects = append(p.rejects, Reject{Record: record, Target: at.target, Column: at.column, Err: at.wrap(failure.Err)})
		}
	}
}

func (p *pass) column(v *value) (arrow.Array, error) {
	if column, done := p.values[v]; done {
		return column, nil
	}
	column, err := v.compute(p)
	if err == nil {
		p.values[v] = column
	}
	return column, err
}

func (p *pass) columns(values []*value) (columns []arrow.Array, err error) {
	columns = make([]arrow.Array, len(values))
	for i, v := range values {
		if columns[i], err = p.column(v); err != nil {
			return nil, err
		}
	}
	return columns, nil
}

// read returns a pick of a relation for the rows of a level.
func (p *pass) read(l *level, r *relation, index int) (arrow.Array, error) {
	if r == p.mainSource {
		return p.source.Columns[index], nil
	}
	f, err := p.frame(l)
	switch {
	case err != nil:
		return nil, err
	case r.isElement:
		elements, _ := f.elements.(*array.Struct)
		return elements.Field(index), nil
	case f.matched == nil:
		return p.matches[r.join].Columns[index], nil
	default:
		return p.take(p.matches[r.join].Columns[index], f.matched)
	}
}

func (p *pass) spend(bytes int64) error {
	if p.room -= bytes; p.room < 0 {
		return join.ErrNoRoom
	}
	return nil
}

// divisible reports whether running out of room would have the records tried again, fewer at a time.
func (p *pass) divisible() bool { return p.source.Rows > 1 && !p.finished }

// take is core.Take for a list of rows that may have repeats. The result may be larger than the column, so it is charged to
// room.
func (p *pass) take(column arrow.Array, rows []int32) (arrow.Array, error) {
	var bytes int64
	for _, row := range rows {
		if row >= 0 {
			bytes += values.Extent(column, int(row), int(row)+1)
		}
	}
	if err := p.spend(bytes); err != nil {
		return nil, err
	}
	return core.Take(column, rows), nil
}

// joinFor prepares for one conjunct of the flow's `where:` or, given their count, for the targets. It makes the joins that this
// conjunct is the first to read, and rejects the records that have an unreadable value among those read so far. An unreadable
// value that only a later step reads must wait, since this conjunct may yet filter its record.
func (p *pass) joinFor(conjunct int) error {
	p.rejectFaults(p.mainSource, p.source.Faults, nil, conjunct)
	for _, i := range p.joinOrder {
		j := p.joins[i]
		if j.firstConjunct == conjunct {
			if err := p.join(j, p.joiners[i]); err != nil {
				return err
			}
		}
		if matches := p.matches[j]; matches != nil {
			rows := j.home
			if j.plan.Many {
				rows = j.level
			}
			f, err := p.frame(rows)
			if err != nil {
				return err
			}
			p.rejectFaults(j.rel, matches.Faults, f.records, conjunct)
		}
	}
	return nil
}

func (p *pass) join(j *joined, joiner *join.Joiner) error {
	keys, err := p.columns(j.keys)
	if err != nil {
		return err
	}
	rows, err := p.rows(j.rows)
	if err != nil {
		return err
	}
	matches, err := joiner.Match(p.ctx, keys, rows.skip, p.room)
	if err != nil {
		return j.site().wrap(err)
	}
	p.matches[j] = matches
	p.fail(rows, j.site(), matches.Failures)
	return p.spend(matches.Size)
}

// rejectFaults rejects the records that have a row with an unreadable value, among the picks that are read up to a conjunct.
// records maps the relation's rows to records, and is nil for the main source.
func (p *pass) rejectFaults(r *relation, faults []core.Fault, records []int32, conjunct int) {
	for _, fault := range faults {
		reject := Reject{Record: int32(fault.Row), Err: fault.Err, Raw: fault.Record}
		if records != nil {
			reject.Record = records[fault.Row]
		}
		if fault.Column >= r.picksBy(conjunct) || !p.end(reject.Record, rejected) {
			continue
		}
		if fault.Column >= 0 {
			chosen := r.picks[fault.Column]
			reject.Target, reject.Column = chosen.site.target, chosen.site.column
			if field := dotted(chosen.Path); reject.Column == "" && r.join == nil {
				reject.Column = field
			} else if field != "" && (field != reject.Column || r.join != nil) {
				reject.Err = fmt.Errorf("field `%s`: %w", field, reject.Err)
			}
		}
		if r.join != nil {
			reject.Err = r.join.site().wrap(reject.Err)
		}
		p.rejects = append(p.rejects, reject)
	}
}

// rowSet is the rows of a scope.
type rowSet struct {
	*frame
	// skip marks the level's rows that are not in the set. It is nil if all are. It is shared, so it must not be changed.
	skip []bool
}

func (r rowSet) skips(row int) bool { return r.skip != nil && r.skip[row] }

func (r rowSet) kept() []int32 {
	kept := make([]int32, 0, r.count)
	for row := range r.count {
		if !r.skips(row) {
			kept = append(kept, int32(row))
		}
	}
	return kept
}

// byRecord reports, for each of so many records, whether it has a row in the set.
func (r rowSet) byRecord(records int) []bool {
	has := make([]bool, records)
	for row, record := range r.records {
		has[record] = has[record] || !r.skips(row)
	}
	return has
}

// collect takes columns that cover the whole level, and keeps only the rows of the set. It copies nothing if that is all of
// them.
func (r rowSet) collect(out *core.Rows) {
	if out.Rows, out.Records = r.count, r.records; !slices.Contains(r.skip, true) {
		return
	}
	kept := r.kept()
	out.Batch, out.Records = out.Take(kept), compose(r.records, kept)
}

// rows returns those rows of a scope whose records are still live.
func (p *pass) rows(s *scope) (rowSet, error) {
	if _, err := p.mask(s); err != nil {
		return rowSet{}, err
	}
	return p.narrow(s), nil
}

// narrow is like rows, for a scope whose mask has already been computed.
func (p *pass) narrow(s *scope) rowSet {
	rows := rowSet{p.frames[s.level], p.masks[s]}
	if !p.anyEnded {
		return rows
	}
	skip := make([]bool, rows.count)
	for row, record := range rows.records {
		skip[row] = p.fates[record] != live || rows.skips(row)
	}
	return rowSet{rows.frame, skip}
}

// mask marks the rows that the `where:` of a scope, or of one around it, drops.
func (p *pass) mask(s *scope) ([]bool, error) {
	if mask, done := p.masks[s]; done {
		return mask, nil
	}
	var mask []bool
	var err error
	if s.outer != nil {
		if mask, err = p.mask(s.outer); err != nil {
			return nil, err
		}
	}
	f, err := p.frame(s.level)
	if err != nil {
		return nil, err
	}
	if mask != nil && s.outer.level != s.level {
		mask = compose(mask, f.up)
	}
	if s.where != nil {
		column, err := p.column(s.where)
		if err != nil {
			return nil, err
		}
		outer, verdicts := rowSet{f, mask}, column.(*array.Boolean)
		mask = make([]bool, f.count)
		for row := range mask {
			mask[row] = outer.skips(row) || verdicts.IsNull(row) || !verdicts.Value(row) || s.prunes && f.tree.outer[row] >= 0 && mask[f.tree.outer[row]]
		}
	}
	p.masks[s] = mask
	return mask, nil
}

// compose returns table[rows[0]], table[rows[1]] and so on.
func compose[T any](table []T, rows []int32) []T {
	out := make([]T, len(rows))
	for i, row := range rows {
		out[i] = table[row]
	}
	return out
}
