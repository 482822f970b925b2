package report

import (
	"fmt"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Following is how a followed run stands.
//
// Such a run's [Counts] are those of its load, except that Rejected counts the dead letters that it has now.
type Following struct {
	Phase journal.Phase `json:"phase"`
	// AsOf is the time up to which all changes are applied.
	AsOf    time.Time `json:"as_of,omitzero"`
	Rounds  int64     `json:"rounds"`
	Changes int64     `json:"changes"`
	// RejectedByLoad completes the load's counts: Read = Written + Filtered + RejectedByLoad.
	RejectedByLoad int64 `json:"rejected_by_load"`
	// Pause is for how many seconds cutover stopped the writes.
	Pause float64 `json:"pause_seconds,omitempty"`
	// Waiting names the flows that are synced and verified only at cutover.
	Waiting []string `json:"synced_at_cutover,omitempty"`
	// Uncounted names the flows that a round fills in place of the load. They are in none of the load's counts.
	Uncounted []string    `json:"not_in_load,omitempty"`
	Samples   []LagSample `json:"lag_samples,omitempty"`
	// Outlook is set by `status`, while the run is open.
	*Outlook
}

// LagSample is the worst lag between the sample before and At.
type LagSample struct {
	At      time.Time `json:"at"`
	Seconds float64   `json:"seconds"`
}

func (r *Report) follow(j *journal.Journal, accounts map[string]*journal.Account) {
	state := j.Following
	f := &Following{Phase: state.Phase, AsOf: state.AsOf, Rounds: state.Rounds, Changes: state.Changes, Pause: state.Pause.Seconds()}
	for _, flow := range j.Plan.Flows {
		if flow.SyncedAtCutover() {
			f.Waiting = append(f.Waiting, flow.Name)
		}
		if flow.LoadedByRound() && !accounts[flow.Name].Complete() { // it may have been loaded under an earlier plan
			f.Uncounted = append(f.Uncounted, flow.Name)
		}
		f.RejectedByLoad += accounts[flow.Name].RejectedByLoad()
	}
	for _, sample := range state.Samples {
		f.Samples = append(f.Samples, LagSample{sample.At, sample.Lag.Round(time.Millisecond).Seconds()})
	}
	if r.Following = f; !state.Phase.Ended() && !j.Header.Status.TakenBack() {
		r.Verified = StillVerified(j)
	}
}

// StillVerified reports whether a followed run has passed a verification, and has not failed since. After a
// failure, such as a lost replication slot or a changed schema, the target may have missed changes.
func StillVerified(j *journal.Journal) bool {
	return j.Following.Verified && j.Header.Status != journal.Failed && j.Header.Status != journal.Mismatched
}

// followingExceptions keep a run that is not cut over from being "verified" alone.
func (r *Report) followingExceptions() (all []core.Exception) {
	f := r.Following
	switch {
	case f == nil, f.Phase == journal.PhaseCutOver, f.Phase == journal.PhaseMoved:
		return nil
	case f.Phase == journal.PhaseReopened:
		return []core.Exception{{Kind: "reopened", One: "the source was reopened after the cutover"}}
	}
	for _, flow := range f.Waiting {
		all = append(all, core.Exception{
			Kind: "flows_not_followed", Count: 1, One: "flow is verified only at cutover", Many: "flows are verified only at cutover",
			Detail: fmt.Sprintf("flow `%s` is synced and verified only at cutover", flow),
		})
	}
	return append(all, core.Exception{Kind: "not_cut_over", One: "not cut over yet"})
}

// followedTotals gives the load's count and the count of changes separately.
func (r *Report) followedTotals() string {
	f := r.Following
	totals := fmt.Sprintf("%s applied, %s, in %s", Plural(f.Changes, "change"), Plural(r.Rejected, "dead letter"), r.Took())
	if len(f.Uncounted) < len(r.Flows) {
		totals = Plural(r.Written, "record") + " loaded, then " + totals
	}
	if f.Pause > 0 {
		totals += "; writes were stopped for " + seconds(f.Pause)
	}
	return totals
}

func (f *Following) notes() []string {
	switch n := len(f.Uncounted); n {
	case 0:
		return nil
	case 1:
		return []string{fmt.Sprintf("flow `%s` was synced in place of a load, so its load counts are 0", f.Uncounted[0])}
	default:
		return []string{fmt.Sprintf("flow `%s` and %d more were synced in place of a load, so their load counts are 0", f.Uncounted[0], n-1)}
	}
}

// seconds spells a time to about three digits.
func seconds(n float64) string {
	d := time.Duration(n * float64(time.Second))
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}

// PlannedFollowing says how a followed run keeps a flow current.
type PlannedFollowing struct {
	// Coverage is how far the source's log shows the flow's changes.
	Coverage        core.CoverageLevel `json:"coverage"`
	SyncedAtCutover bool               `json:"synced_at_cutover"`
	Reason          string             `json:"reason"`
}

func plannedFollowing(flow *plan.Flow) *PlannedFollowing {
	planned := &PlannedFollowing{flow.Coverage.Level, flow.SyncedAtCutover(), flow.Coverage.Reason}
	switch flow.Coverage.Level {
	case core.ByKey:
		planned.Reason = "the log has the key of every record that changes"
	case core.ByRows:
		planned.Reason = "the source has no key, and the log has every row that changes"
	}
	return planned
}

func (p *PlannedFollowing) label() string {
	switch p.Coverage {
	case core.ByKey:
		return "followed by key"
	case core.ByRows:
		return "followed by row"
	case core.ByInserts:
		return "followed for inserts, synced at cutover"
	default:
		return "synced at cutover"
	}
}
