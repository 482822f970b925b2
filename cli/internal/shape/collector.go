package shape

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	values "github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/cli/internal/shape/tally"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Collector evaluates a flow's `expect:`, and counts the distinct rows that its `many` joins matched, in bounded memory. Its
// Add methods are safe for concurrent use. Call Outcomes and Matched once each, after the last Add.
type Collector struct {
	t       *Transformer
	totals  map[*aggregate]*total
	matched map[*joined]tally.Weights
	sorters []*spill.Sorter
	// answers are the aggregates that the source computed by itself.
	answers map[*aggregate]arrow.Array
}

// total is the running state of one aggregate.
type total struct {
	tally.Tally
	mu sync.Mutex
	// failure is the first error in computing the argument for some row. If it is set, the result is unknown.
	failure error
}

// Collect returns a collector, which uses the Dir and Memory of the transformer's Env.
func (t *Transformer) Collect() *Collector {
	c := &Collector{t: t, totals: map[*aggregate]*total{}, matched: map[*joined]tally.Weights{}}
	uncounted := slices.DeleteFunc(slices.Clone(t.joins), func(j *joined) bool { return !j.plan.Many || j.plan.Counted })
	sorters := len(uncounted)
	for _, a := range c.aggregates() {
		if a.call.Func == "count_distinct" {
			sorters++
		}
	}
	newSorter := func() *spill.Sorter {
		c.sorters = append(c.sorters, spill.NewSorter(t.env.Dir, t.env.Memory/2/int64(sorters)))
		return c.sorters[len(c.sorters)-1]
	}
	for _, a := range c.aggregates() {
		c.totals[a] = &total{Tally: tally.New(a.call.Func, a.takes, newSorter)}
	}
	for _, j := range uncounted {
		c.matched[j] = tally.Weights{Sorter: newSorter()}
	}
	return c
}

func (c *Collector) aggregates() (all []*aggregate) {
	for _, e := range c.t.expectations {
		all = append(all, e.aggregates...)
	}
	return all
}

func (c *Collector) aggregatesOf(target int) []*aggregate {
	return slices.DeleteFunc(c.aggregates(), func(a *aggregate) bool { return a.target != target })
}

// NeedsTarget reports whether AddTarget must get the rows of the target with this index.
func (c *Collector) NeedsTarget(target int) bool { return len(c.aggregatesOf(target)) > 0 }

// NeedsSource reports whether AddSource must get a second pass over the source.
func (c *Collector) NeedsSource() bool {
	return c.t.aggregatesSource() && c.answers == nil || len(c.matched) > 0
}

// AskSource lets the main source's server compute the `source.` aggregates, if it can compute them all and that spares a second
// pass. Call it only if every record that the source gives was written, since the server would count the others too.
func (c *Collector) AskSource(ctx context.Context, source core.Aggregator, mainSource core.Entity) error {
	wanted := c.aggregatesOf(ofSource)
	var plain []core.Aggregate
	for _, a := range wanted {
		if a.plain != nil && source.CanAggregate(mainSource, *a.plain) {
			plain = append(plain, *a.plain)
		}
	}
	if len(plain) == 0 || len(plain) < len(wanted) || len(c.matched) > 0 {
		return nil
	}
	row, err := source.Aggregate(ctx, mainSource, plain)
	if err != nil {
		return err
	}
	c.answers = map[*aggregate]arrow.Array{}
	for i, a := range wanted {
		c.answers[a] = row.Columns[i]
	}
	return nil
}

// AddTarget takes rows that were read back, with the columns of the target's plan.
func (c *Collector) AddTarget(ctx context.Context, target int, batch core.Batch) error {
	for _, a := range c.aggregatesOf(target) {
		columns := make([]arrow.Array, len(a.slots))
		for i, slot := range a.slots {
			var err error
			if columns[i], err = slot.read(batch); err != nil {
				c.totals[a].fail(err)
			}
		}
		column, failures, err := a.arg.Eval(ctx, expr.Input{Rows: batch.Rows, Columns: columns})
		if err != nil {
			return err
		}
		if err := c.add(a, column, failures); err != nil {
			return err
		}
	}
	return nil
}

// AddSource takes a result of the second pass over the source. leaveOut lists records of it that look fine but were not
// written, such as those that the sink refused.
func (c *Collector) AddSource(ctx context.Context, result *Result, leaveOut []int32) error {
	if result.pass == nil {
		return nil // none of its records was written, or nothing is wanted of them
	}
	for _, a := range c.aggregatesOf(ofSource) {
		// Each aggregate gets its own copy of the pass, so that a record on which one fails still counts in the next.
		p := result.written(leaveOut)
		p.ctx, p.values = ctx, maps.Clone(p.values)
		column, err := p.column(a.value)
		if err != nil {
			return err
		}
		for _, reject := range p.rejects {
			c.totals[a].fail(reject.Err)
		}
		if err := c.add(a, core.Take(column, p.narrow(a.rows).kept()), nil); err != nil {
			return err
		}
	}
	p := result.written(leaveOut)
	var key []byte
	for j, weights := range c.matched {
		// A key always matches the same rows, so adding up the matches of each distinct key counts each joined row once.
		rows := p.narrow(j.rows)
		var err error
		p.matches[j].EachKey(func(row int, value string, matches int) {
			if err == nil && matches > 0 && !rows.skips(row) {
				key = append(key[:0], value...)
				err = weights.Add(key, matches)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Collector) add(a *aggregate, column arrow.Array, failures []expr.Failure) error {
	column, misfits := a.fit.Apply(column)
	for _, failure := range slices.Concat(failures, misfits) {
		c.totals[a].fail(failure.Err)
	}
	return c.totals[a].Add(column)
}

func (t *total) fail(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure == nil {
		t.failure = cause
	}
}

// Outcome is the verdict on one expectation.
type Outcome struct {
	Name, Text string
	Passed     bool
	// Detail gives the values of its aggregates.
	Detail string
}

// String says the verdict in a sentence.
func (o Outcome) String() string {
	if o.Passed {
		return fmt.Sprintf("`%s` holds: %s", o.Name, o.Detail)
	}
	return fmt.Sprintf("`%s` does not hold: %s, where %s", o.Name, o.Text, o.Detail)
}

// Outcomes judges the expectations. One passes only if it is true: not if it is null or can't be computed.
func (c *Collector) Outcomes(ctx context.Context) ([]Outcome, error) {
	outcomes := make([]Outcome, len(c.t.expectations))
	for i, e := range c.t.expectations {
		passed, details, err := c.judge(ctx, e)
		if err != nil {
			return nil, err
		}
		outcomes[i] = Outcome{Name: e.name, Text: e.text, Passed: passed, Detail: strings.Join(details, ", ")}
	}
	return outcomes, nil
}

func (c *Collector) judge(ctx context.Context, e *expectation) (passed bool, details []string, err error) {
	results, known := make([]arrow.Array, len(e.aggregates)), true
	for i, a := range e.aggregates {
		if results[i] = c.answers[a]; results[i] == nil {
			if results[i], err = c.totals[a].Result(ctx); err != nil {
				return false, nil, err
			}
		}
		detail := fmt.Sprintf("%s = %s", a.call.Text, values.Excerpt(core.AppendJSON(nil, a.gives, results[i], 0)))
		if cause := c.totals[a].failure; cause != nil {
			detail, known = fmt.Sprintf("%s can't be computed: %v", a.call.Text, cause), false
		}
		if !slices.Contains(details, detail) {
			details = append(details, detail)
		}
	}
	column, failures, err := e.verdict.Eval(ctx, expr.Input{Rows: 1, Columns: results})
	if err != nil {
		return false, nil, err
	}
	for _, failure := range failures {
		details = append(details, failure.Err.Error())
	}
	verdict, _ := column.(*array.Boolean)
	return known && verdict.IsValid(0) && verdict.Value(0), details, nil
}

// Matched returns, by alias, how many distinct rows of each `many` join the written records matched. It leaves out the joins
// with [JoinPlan.Counted], whose count is already known.
func (c *Collector) Matched(ctx context.Context) (counts map[string]int64, err error) {
	counts = map[string]int64{}
	for j, weights := range c.matched {
		if counts[j.plan.Alias], err = weights.Total(ctx); err != nil {
			return nil, err
		}
	}
	return counts, nil
}

// Close frees the collector's memory and disk.
func (c *Collector) Close() {
	for _, sorter := range c.sorters {
		sorter.Close()
	}
}
