package report

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Exception is all the exceptions of one kind.
type Exception struct {
	Kind  string `json:"kind"`
	Count int64  `json:"count,omitempty"`
	// Text is as the verdict has it.
	Text    string   `json:"text"`
	Details []string `json:"details,omitempty"`
}

// exceptions gathers what the load, the verification, the sources and the sinks have to say.
func (r *Report) exceptions(p *plan.Plan) []Exception {
	var all []core.Exception
	if r.Rejected > 0 {
		all = append(all, core.Exception{Kind: "records_rejected", Count: r.Rejected, One: "record rejected", Many: "records rejected"})
	}
	if r.Verification != nil {
		all = append(all, r.Verification.Exceptions...)
		for _, check := range r.Verification.Checks {
			if check.Outcome == journal.NotChecked && !r.Verification.Partial {
				all = append(all, core.Exception{Kind: "checks_not_made", Count: 1, One: "check not made", Many: "checks not made", Detail: check.Detail})
			}
		}
	}
	for _, flow := range r.Flows {
		for _, exception := range AdjustedExceptions(flow.Name, flow.Adjusted) {
			exception.Detail += fmt.Sprintf(", which `adjusted %s` lists", r.Run)
			all = append(all, exception)
		}
		for _, alias := range slices.Sorted(maps.Keys(flow.Unmatched)) {
			if rows := flow.Unmatched[alias]; rows > 0 {
				all = append(all, core.Exception{
					Kind: "joined_rows_unmatched", Count: rows, One: "joined row matched no record", Many: "joined rows matched no record",
					Detail: fmt.Sprintf("flow `%s` left behind %s of `%s` that no record matched", flow.Name, Plural(rows, "row"), alias),
				})
			}
		}
	}
	for _, flow := range p.Flows {
		for _, source := range flow.Sources {
			all = append(all, source.Entity.Exceptions...)
		}
		for _, target := range flow.Targets {
			all = append(all, target.Exceptions...)
		}
	}
	for _, carry := range p.Carries {
		all = append(all, carry.Exceptions...)
	}
	return addUp(append(all, r.followingExceptions()...))
}

// addUp gives one exception for each kind, in the order first met.
func addUp(all []core.Exception) []Exception {
	sums, places, said := []Exception{}, map[string]int{}, map[[2]string]bool{}
	for _, one := range all {
		at, met := places[one.Kind]
		if !met {
			at, places[one.Kind], sums = len(sums), len(sums), append(sums, Exception{Kind: one.Kind})
		}
		sum := &sums[at]
		switch sum.Count += one.Count; sum.Count {
		case 0:
			sum.Text = one.One
		case 1:
			sum.Text = "1 " + one.One
		default:
			sum.Text = humanize.Comma(sum.Count) + " " + one.Many
		}
		if id := [2]string{one.Kind, one.Detail}; one.Detail != "" && !said[id] {
			said[id], sum.Details = true, append(sum.Details, one.Detail)
		}
	}
	return sums
}
