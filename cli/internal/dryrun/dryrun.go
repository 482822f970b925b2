// Package dryrun predicts a run. It reads and shapes every record as the run would, and writes nothing. [Run] gives a [Result],
// and [Result.Judge] turns that into the errors that the run would end with.
//
// It works in three steps:
//
//   - A pass over each source finds the records that are rejected on their own, and sorts the values of every key and
//     foreign key (keys.go).
//   - A scan of those values finds the duplicates and the orphans (clashes.go).
//   - If a flow has `expect:` or is a sync, a second pass evaluates the expectations and counts the changes (outcome.go).
package dryrun

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Result is what a run would do.
type Result struct {
	Flows  []*Flow        `json:"flows"`
	Causes []record.Group `json:"causes"`
	// NotTried lists what only a run can try.
	NotTried []string `json:"not_tried"`
}

// Flow is what would become of one flow's records.
type Flow struct {
	Name string `json:"name"`
	report.Counts
	// Targets counts the rows that the flow would give each of its targets.
	Targets []report.Target `json:"targets,omitempty"`
	// LeftOut estimates the records that the source's filter would leave out.
	LeftOut *int64 `json:"estimated_left_out,omitempty"`
	// Orphans counts the records whose rows would be loaded and then fail a foreign key, and Clashes those that would fail a unique index.
	Orphans int64 `json:"orphans"`
	Clashes int64 `json:"clashes,omitempty"`
	// Adjusted counts the rows that would be merged or skipped and the references that would be nulled.
	Adjusted map[string]int64 `json:"adjusted,omitempty"`
	// Synced is set under `mode: sync`.
	Synced       []report.Target `json:"synced,omitempty"`
	Expectations []Expectation   `json:"expectations,omitempty"`
	// NotTried says why the flow could not be tried, if it could not.
	NotTried string `json:"not_tried,omitempty"`

	// refused has the names of the records that the flow accepts and the sink would refuse. The second pass leaves them out.
	refused record.Keys
}

// Expectation is the verdict on an entry of `expect:`.
type Expectation struct {
	Name   string `json:"name"`
	Holds  bool   `json:"holds"`
	Detail string `json:"detail"`
}

type dryRun struct {
	pipe     *pipeline.Pipeline
	plan     *plan.Plan
	redactor *diag.Redactor
	progress *progress.Phase
	keys     *keyChecker
	causes   record.Causes

	mu    sync.Mutex
	flows map[*plan.Flow]*Flow
	// records counts the records read so far in all flows, which gives each a number of its own.
	records uint64
	// skipped has the rules that a sink could not try on the rows.
	skipped map[string]bool
}

// Run tries a plan. Its only files are in the pool's scratch directory.
func Run(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, redactor *diag.Redactor) (*Result, error) {
	pipe = pipe.ForDryRun()
	r := &dryRun{pipe: pipe, plan: p, redactor: redactor, keys: newKeyChecker(pipe, p), flows: map[*plan.Flow]*Flow{}, skipped: map[string]bool{}}
	defer r.keys.close()

	result, estimate := &Result{NotTried: []string{}}, int64(0)
	for _, flow := range p.Flows {
		r.flows[flow] = &Flow{Name: flow.Name}
		result.Flows, estimate = append(result.Flows, r.flows[flow]), estimate+flow.MainSource().Entity.Rows
		result.NotTried = append(result.NotTried, r.untried(flow)...)
	}
	r.progress = pipe.Progress.Start("trying", "records", estimate)
	defer r.progress.End()
	if err := r.eachFlow(ctx, r.try); err != nil {
		return nil, err
	}
	result.NotTried = append(result.NotTried, slices.Sorted(maps.Keys(r.skipped))...)
	if err := r.keys.judge(ctx, r.note); err != nil {
		return nil, err
	}
	for _, flow := range p.Flows {
		if flow.Tie != "" && !r.flows[flow].refused.Empty() {
			result.NotTried = append(result.NotTried, fmt.Sprintf("in flow `%s`, what else changes once the target has refused some records: more orphans, or other winners of `dedupe`", flow.Name))
		}
	}
	result.Causes = r.causes.Groups()
	return result, r.eachFlow(ctx, r.conclude)
}

// eachFlow calls do for each flow that can be tried. One that reads what another flow of the run writes can't be.
func (r *dryRun) eachFlow(ctx context.Context, do func(context.Context, *plan.Flow) error) error {
	for _, flow := range r.plan.Flows {
		if writer := flow.FedBy(); writer != "" {
			r.flows[flow].NotTried = fmt.Sprintf("it reads what flow `%s` has yet to write", writer)
		} else if err := do(ctx, flow); err != nil {
			return fmt.Errorf("flow `%s`: %w", flow.Name, err)
		}
	}
	return nil
}

func (r *dryRun) sink(flow *plan.Flow) core.Sink { return r.pipe.Connections.Get(flow.Sink).Sink }

// untried lists what may refuse a flow's rows, and can't be tried without writing them.
func (r *dryRun) untried(flow *plan.Flow) (all []string) {
	if writer := flow.FedBy(); writer != "" {
		return []string{fmt.Sprintf("flow `%s`, which reads what flow `%s` has yet to write", flow.Name, writer)}
	}
	for t, target := range flow.Targets {
		things := []string{"any rule but the key, since the connector doesn't describe them"}
		if target.Forecast != nil {
			things = target.Forecast.Untried
		}
		for _, thing := range things {
			all = append(all, inTarget(target, thing))
		}
		if _, readable := r.sink(flow).(core.ReadBacker); keepsRows(flow, t) && !readable {
			all = append(all, inTarget(target, "the rows that it has, which the connector can't read"))
		}
	}
	return all
}

func inTarget(target core.TargetPlan, thing string) string {
	return fmt.Sprintf("in `%s`, %s", target.Spec.Name, thing)
}

// keepsRows reports whether rows that a target has now may still be there after the run.
func keepsRows(flow *plan.Flow, t int) bool { return flow.Targets[t].HadRows && flow.MayHoldOthers() }

// shape passes what becomes of a flow's records to consume, from several goroutines.
func (r *dryRun) shape(ctx context.Context, flow *plan.Flow, transformer *shape.Transformer, consume func(*shape.Result) error) error {
	screen := record.Screen{Flow: flow, Sink: r.sink(flow)}
	return r.pipe.Shape(ctx, flow, transformer, func(result *shape.Result) error {
		screen.Apply(result)
		return consume(result)
	})
}

func (r *dryRun) try(ctx context.Context, flow *plan.Flow) error {
	transformer, err := r.pipe.Open(ctx, r.plan, flow, r.pipe.TrialIDs(r.plan))
	if err != nil {
		return err
	}
	defer transformer.Close()
	if err := r.keys.addExisting(ctx, flow); err != nil {
		return err
	}
	counts := r.flows[flow]
	for _, target := range flow.Targets {
		counts.Targets = append(counts.Targets, report.Target{Name: target.Spec.Name})
	}
	return r.shape(ctx, flow, transformer, func(result *shape.Result) error {
		if err := r.askSink(ctx, flow, result); err != nil {
			return err
		}
		for _, reject := range result.Rejected {
			r.causes.Add(flow.Name, record.DeadLetter(flow.Program, result.Source, reject, r.redactor))
		}
		r.progress.Add(int64(result.Source.Rows))
		r.mu.Lock()
		first := r.records
		r.records += uint64(result.Source.Rows)
		counts.Read += int64(result.Source.Rows)
		counts.Filtered += int64(len(result.Filtered))
		counts.Rejected += int64(len(result.Rejected))
		counts.Adjusted = result.CountAdjusted(counts.Adjusted, nil)
		for t, rows := range result.Rows {
			counts.Targets[t].Rows += int64(rows.Rows)
		}
		r.mu.Unlock()
		return r.keys.add(flow, result, first)
	})
}

// askSink rejects the records of which the sink would refuse a row.
func (r *dryRun) askSink(ctx context.Context, flow *plan.Flow, result *shape.Result) error {
	trier, ok := r.sink(flow).(core.RowTrier)
	for t := 0; ok && t < len(result.Rows); t++ {
		faults, err := trier.TryRows(ctx, &flow.Targets[t], result.Rows[t].Batch)
		untried, partly := errors.AsType[core.Refusal](err)
		if err != nil && !partly {
			return err
		}
		r.mu.Lock()
		for _, rule := range untried {
			r.skipped[inTarget(flow.Targets[t], rule.Message)] = true
		}
		r.mu.Unlock()
		rejects, named := record.Rejects(&flow.Targets[t], result.Rows[t], faults), map[int32]bool{}
		for _, reject := range rejects {
			if !named[reject.Record] {
				named[reject.Record] = true
				r.flows[flow].refused.Add(record.Key(flow.Program, result.Source, int(reject.Record)))
			}
		}
		record.Reject(result, rejects)
	}
	return nil
}

// note counts a record that the sorted keys have shown to be a duplicate or an orphan.
func (r *dryRun) note(flow *plan.Flow, letter core.Rejection, rows rowCounts, what fate) {
	r.causes.Add(flow.Name, letter)
	switch counts := r.flows[flow]; what {
	case rejected:
		counts.Rejected++
		counts.refused.Add(letter.Key)
		rows.subtractFrom(counts.Targets)
	case orphaned:
		counts.Orphans++
	case clashing:
		counts.Clashes++
	}
}
