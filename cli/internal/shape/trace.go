package shape

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
)

// Trace describes how the rows of one target in a result relate to others. Package settle needs it to decide orphans and dedupe
// winners. Each slice has an entry for each row.
type Trace struct {
	// Parents has the index of each row's parent among the parent target's rows. It is nil for a target with no parent.
	Parents []int32
	// Outers has, under `recurse`, the place of the row one level up, or -1 at the top.
	Outers []int32
	// Ranks has, for each row, bytes that sort as the `order_by` of `dedupe` says. It is nil if there is no `order_by`.
	Ranks [][]byte
}

// GivenID is an id that id_for gave while a column of some record was computed. It lets an orphan be named by its value in the
// source.
type GivenID struct {
	Record         int32
	Target, Column string
	Map, Key       string
	ID             int64
}

// Adjustment is a row that was merged or skipped, or a reference that was set to null.
type Adjustment struct {
	Record int32
	Kind   string
}

// The kinds of adjustment.
const (
	Merged  = "merged"
	Nulled  = "nulled"
	Skipped = "skipped"
)

// CountAdjusted adds to counts, by kind, the adjustments of the records that are neither rejected nor left out.
func (r *Result) CountAdjusted(counts map[string]int64, leaveOut []int32) map[string]int64 {
	if len(r.Adjusted) == 0 {
		return counts
	}
	gone := make([]bool, r.Source.Rows)
	for _, reject := range r.Rejected {
		gone[reject.Record] = true
	}
	for _, record := range leaveOut {
		gone[record] = true
	}
	if counts == nil {
		counts = map[string]int64{}
	}
	for _, one := range r.Adjusted {
		if !gone[one.Record] {
			counts[one.Kind]++
		}
	}
	return counts
}

func (s *survey) ranking(dedupe *config.Dedupe, r reach) {
	for i := 0; dedupe != nil && i < len(dedupe.OrderBy); i++ {
		e, _, problems := expr.ParseOrder(dedupe.OrderBy[i])
		s.note(e, problems, r)
	}
}

func (c *compiler) compileRanking(t *target) {
	if t.ranking.rows = t.rows; t.to.Dedupe != nil {
		c.orderNest(&t.ranking, t.to.Dedupe.OrderBy)
	}
}

// Ranking describes the types and directions in the `order_by` of a target's `dedupe`. The [Trace.Ranks] of two targets can be
// compared only if their descriptions are equal.
func (m *Mapping) Ranking(target int) string { return m.rankings[target] }

func (t *target) rankingForm() (form string) {
	for i, term := range t.ranking.terms {
		form += fmt.Sprintln(term.typ.Kind, t.ranking.orders[i])
	}
	return form
}

func (p *pass) idNoter(rows rowSet, at site) func(row int, name, key string, id int64) {
	if !p.env.Traces {
		return nil
	}
	return func(row int, name, key string, id int64) {
		if len(p.given) == cap(p.given) {
			p.given = slices.Grow(p.given, rows.count-row)
		}
		p.given = append(p.given, GivenID{rows.records[row], at.target, at.column, name, key, id})
	}
}

func (p *pass) trace(result *Result) {
	if !p.env.Traces {
		return
	}
	result.IDs, result.Traces = p.given, make([]Trace, len(p.targets))
	for i, t := range p.targets {
		kept := p.narrow(t.rows).kept()
		result.Traces[i] = Trace{Parents: p.parentsOf(t, kept), Outers: p.outersOf(t, kept), Ranks: p.ranksOf(t, kept)}
	}
}

func (p *pass) parentsOf(t *target, rows []int32) []int32 {
	if t.parent == nil {
		return nil
	}
	for l := t.rows.level; l != t.parent.rows.level; l = l.parent {
		rows = compose(p.frames[l].up, rows)
	}
	kept, parents := p.narrow(t.parent.rows).kept(), make([]int32, len(rows))
	for i, row := range rows {
		place, _ := slices.BinarySearch(kept, row)
		parents[i] = int32(place)
	}
	return parents
}

func (p *pass) outersOf(t *target, rows []int32) (outers []int32) {
	for i := 0; t.to.Recurse != nil && i < len(rows); i++ {
		place, below := slices.BinarySearch(rows, p.frames[t.rows.level].tree.outer[rows[i]])
		if !below {
			place = -1
		}
		outers = append(outers, int32(place))
	}
	return outers
}

func (p *pass) ranksOf(t *target, rows []int32) (ranks [][]byte) {
	for at := 0; len(t.ranking.terms) > 0 && at < len(rows); at++ {
		var rank []byte
		for i, term := range t.ranking.terms {
			rank = rowcode.AppendOrdered(rank, term.typ, p.values[term], int(rows[at]), t.ranking.orders[i])
		}
		ranks = append(ranks, rank)
	}
	return ranks
}
