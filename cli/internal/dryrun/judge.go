package dryrun

import (
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// Judge gives an error for each flow whose run would fail, with the code that the run would have.
func (r *Result) Judge(p *plan.Plan, noVerify, failOnDeadLetters bool) (problems diag.List) {
	var unverified, deadLetters diag.List
	for _, flow := range r.Flows {
		policy, rejected := p.Flow(flow.Name).Config, report.Plural(flow.Rejected, "record")
		at, breach := policy.Name.At, PolicyBreach("a run would fail", policy, flow.Rejected)
		if problems.Add(breach...); breach == nil && flow.Clashes > 0 {
			problems.Add(diag.New(diag.StepFailed, at, "a run would fail after its load: in flow `%s`, %s would break a unique index", flow.Name, report.Plural(flow.Clashes, "record")))
		}
		if flow.Orphans > 0 {
			unverified.Add(diag.New(diag.KeyBroken, at, "a run would fail verification: flow `%s` has %s", flow.Name, report.Plural(flow.Orphans, "orphan")))
		}
		for _, expectation := range flow.Expectations {
			if !expectation.Holds && !noVerify {
				unverified.Add(diag.New(diag.ExpectationFailed, at, "a run would fail verification: in flow `%s`, %s", flow.Name, expectation.Detail))
			}
		}
		if flow.Rejected > 0 && failOnDeadLetters {
			deadLetters.Add(diag.New(diag.DeadLetters, at, "a run would fail: flow `%s` rejects %s, and --fail-on-dead-letters was given", flow.Name, rejected))
		}
	}
	// A run applies --fail-on-dead-letters only after it is verified, so any other problem comes first.
	if problems.Add(unverified...); problems == nil {
		return deadLetters
	}
	return problems
}

// PolicyBreach says how so many rejections would break a flow's error policy, if they would.
func PolicyBreach(consequence string, flow *config.Flow, rejected int64) diag.List {
	rejects := fmt.Sprintf("%s: flow `%s` rejects %s", consequence, flow.Name.Value, report.Plural(rejected, "record"))
	switch {
	case rejected > 0 && flow.OnError == config.Fail:
		return diag.List{diag.New(diag.RecordRejected, flow.Name.At, "%s, under `on_error: fail`", rejects).
			WithHelp("mend the records or the flow, or set `on_error: dead_letter` in runtime.yaml to keep such records as dead letters")}
	case rejected > flow.MaxErrors:
		return diag.List{diag.New(diag.TooManyRejected, flow.Name.At, "%s, and `max_errors` is %d", rejects, flow.MaxErrors)}
	default:
		return nil
	}
}
