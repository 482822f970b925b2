// Package report says how a run stands.
//
// [Build] reads a [Report] from the state store. [Report.WriteText] prints it, and [Report.WriteFiles] saves it as
// JSON, Markdown and HTML. verdict.go words its last line. For a followed run, [Report.LookAhead] adds the lag and
// what stands in the way of cutover. [WritePlan] prints a plan.
package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// Killed is the status of a run whose process ended without storing an outcome, as after kill -9.
const Killed journal.Status = "killed"

// Report is all that is known of a run. Its JSON form is report.json.
type Report struct {
	Run    string         `json:"run"`
	Name   string         `json:"name"`
	Status journal.Status `json:"status"`
	// Verified is true only if the targets were read back and every check passed.
	Verified bool `json:"verified"`
	// Exceptions are what keeps the verdict from being "verified" alone, one for each kind.
	Exceptions []Exception `json:"exceptions"`
	// Following is set for a run that follows its source.
	Following *Following `json:"following,omitempty"`
	// ID is the name that --id gave the run.
	ID         string            `json:"id,omitempty"`
	Engine     string            `json:"engine"`
	ConfigHash string            `json:"config_hash"`
	Params     map[string]string `json:"params,omitempty"`
	Started    time.Time         `json:"started"`
	Ended      time.Time         `json:"ended,omitzero"`
	// Seconds is the time spent on the run, without the pauses before a resume or a retry.
	Seconds float64 `json:"seconds"`
	Counts
	// Accepted lists the changes that --accept-changes let through.
	Accepted []string `json:"accepted_changes,omitempty"`
	// Errors are those that ended a failed run, with their help.
	Errors diag.List `json:"-"`
	// Failure has their messages, or the error of the command that wrote the report.
	Failure     string       `json:"failure,omitempty"`
	Connections []Connection `json:"connections"`
	// Warnings are the plan's.
	Warnings diag.List `json:"warnings"`
	// Unread lists the sources' fields that no flow reads.
	Unread []plan.Unread `json:"unread,omitempty"`
	// Steps are the run's work besides its partitions.
	Steps        []journal.Step        `json:"steps,omitempty"`
	Flows        []Flow                `json:"flows"`
	DeadLetters  []record.Group        `json:"dead_letters"`
	Verification *journal.Verification `json:"verification,omitempty"`
}

// Connection is a connection with what the run used it for: "source", "target", both or neither.
type Connection struct {
	plan.Connection
	Roles []string `json:"roles,omitempty"`
}

func connections(p *plan.Plan) []Connection {
	all := make([]Connection, len(p.Connections))
	for i, c := range p.Connections {
		all[i].Connection = c
		reads := func(flow *plan.Flow) bool {
			return slices.ContainsFunc(flow.Sources, func(source plan.Source) bool { return source.Connection == c.Name })
		}
		if slices.ContainsFunc(p.Flows, reads) {
			all[i].Roles = append(all[i].Roles, "source")
		}
		if len(p.Into(c.Name)) > 0 {
			all[i].Roles = append(all[i].Roles, "target")
		}
	}
	return all
}

// Counts accounts for source records: Read = Written + Filtered + Rejected, except as [Following] says.
type Counts struct {
	Read     int64 `json:"read"`
	Written  int64 `json:"written"`
	Filtered int64 `json:"filtered"`
	Rejected int64 `json:"rejected"`
}

// Flow is one flow's part of a report.
type Flow struct {
	Name     string        `json:"name"`
	From     []string      `json:"from"`
	Sink     string        `json:"sink"`
	Mode     core.Mode     `json:"mode"`
	Strategy core.Strategy `json:"strategy"`
	Fallback string        `json:"fallback,omitempty"`
	After    []string      `json:"after,omitempty"`
	Counts
	// Sends is set for a flow into an API.
	Sends   *Sends   `json:"sends,omitempty"`
	Targets []Target `json:"targets"`
	// Notes are what the plan said of the targets, such as what was not carried over.
	Notes []string `json:"notes,omitempty"`
	// Snapshots counts the snapshots that the source was read in. It is 0 if it has none.
	Snapshots int `json:"snapshots"`
	// PushedDown means that the source applied `where:`, so the counts leave the other records out.
	PushedDown bool `json:"pushed_down,omitempty"`
	// LeftOut estimates how many those are, once the flow is loaded.
	LeftOut *int64 `json:"estimated_left_out,omitempty"`
	// Unmatched counts, by alias, the rows of a `many` join that no record matched.
	Unmatched map[string]int64 `json:"unmatched,omitempty"`
	// Adjusted counts the rows that were merged or skipped and the references that were nulled.
	Adjusted   map[string]int64 `json:"adjusted,omitempty"`
	Done       int              `json:"partitions_done"`
	Partitions []Partition      `json:"partitions"`
	// ExtraPasses went over the records of Partitions again, as a retry does.
	ExtraPasses []Partition `json:"extra_passes,omitempty"`
}

// Target is a table or collection and the rows written to it.
type Target struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
	// Synced is set under `mode: sync`. Rows then counts all that the flow gives.
	Synced *Synced `json:"synced,omitempty"`
}

// Synced is what a sync did to a target's rows.
type Synced struct {
	journal.Changes
	Unchanged int64 `json:"unchanged"`
}

// Partition is one partition's history.
type Partition struct {
	Index    int                  `json:"index"`
	Status   core.PartitionStatus `json:"status"`
	Read     int64                `json:"read"`
	Attempts []core.AttemptRecord `json:"attempts"`
}

// StatusOf returns a run's stored status, or Killed if that is "running" and no process is at work on it.
func StatusOf(header journal.Header, live bool) journal.Status {
	if header.Status == journal.Running && !live {
		return Killed
	}
	return header.Status
}

// Build reads a run's report out of the store. live says whether a process holds the run.
func Build(ctx context.Context, j *journal.Journal, live bool) (*Report, error) {
	accounts, err := j.Accounts(ctx)
	if err != nil {
		return nil, err
	}
	header := j.Header
	r := &Report{
		Run: j.Run, ID: header.ID, Name: header.Name, Status: StatusOf(header, live), Verified: header.Status == journal.Verified,
		Engine: header.Engine, ConfigHash: j.Plan.ConfigHash, Params: header.Params, Started: header.Started, Ended: header.Ended,
		Accepted: header.Accepted, Connections: connections(j.Plan), Warnings: append(diag.List{}, j.Warnings()...), Unread: j.Unread(),
	}
	if r.Steps, err = j.Steps(ctx); err != nil {
		return nil, err
	}
	end := cmp.Or(header.Ended, time.Now())
	if r.Status == Killed {
		end = j.LastActive(accounts, r.Steps)
	}
	r.Seconds = header.WorkedUntil(end).Round(time.Millisecond).Seconds()
	if r.Verification, err = j.Verification(ctx); err != nil {
		return nil, err
	}
	if r.Errors, err = j.Failure(ctx); err != nil {
		return nil, err
	}
	r.Failure = r.Errors.Error()
	changes, err := j.AllChanges(ctx)
	if err != nil {
		return nil, err
	}
	if j.Plan.Follow {
		r.follow(j, accounts)
	}
	var causes record.Causes
	for _, planned := range j.Plan.Flows {
		flow := describe(planned, accounts[planned.Name])
		if r.Verification != nil {
			flow.Unmatched = r.Verification.Unmatched[flow.Name]
		}
		if !j.Plan.Follow { // the rounds keep no such counts
			flow.addChanges(planned, changes[flow.Name])
		}
		r.Flows = append(r.Flows, flow)
		r.Read += flow.Read
		r.Written += flow.Written
		r.Filtered += flow.Filtered
		r.Rejected += flow.Rejected
		err := j.EachDeadLetter(ctx, flow.Name, accounts[flow.Name], func(_ int, letter core.Rejection) error {
			causes.Add(flow.Name, letter)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	r.DeadLetters, r.Exceptions = causes.Groups(), r.exceptions(j.Plan)
	return r, nil
}

func describe(planned *plan.Flow, account *journal.Account) Flow {
	flow := Flow{
		Name: planned.Name, Sink: planned.Sink, Mode: planned.AskedMode(), Strategy: planned.Strategy, Fallback: planned.Fallback, After: planned.After,
		Counts:     Counts{Read: account.Read, Written: account.Written, Filtered: account.Filtered, Rejected: account.Rejected},
		PushedDown: len(planned.MainSource().Entity.Filters) > 0,
		Snapshots:  account.Snapshots, Adjusted: account.Adjusted,
	}
	if account.Complete() {
		flow.LeftOut = planned.LeftOut(account.Read)
	}
	for _, source := range planned.Sources {
		flow.From = append(flow.From, source.Connection+"."+source.Entity.Name)
	}
	for i, target := range planned.Targets {
		flow.Targets = append(flow.Targets, Target{Name: target.Spec.Name, Rows: account.Targets[i].Rows})
		flow.Notes = append(flow.Notes, target.Notes...)
	}
	load, extra := account.Split()
	flow.Partitions, flow.ExtraPasses = histories(load), histories(extra)
	for _, p := range load {
		if p.Status == core.PartitionDone {
			flow.Done++
		}
	}
	return flow
}

func histories(states []core.PartitionState) []Partition {
	partitions := make([]Partition, len(states))
	for i, p := range states {
		partitions[i] = Partition{Index: p.Index, Status: p.Status, Read: p.Summary.Read, Attempts: p.Attempts}
	}
	return partitions
}

// passes returns the flow's partitions and its extra passes.
func (f Flow) passes() []Partition { return slices.Concat(f.Partitions, f.ExtraPasses) }

// addChanges counts what a sync did, once it is done.
func (f *Flow) addChanges(planned *plan.Flow, changes []journal.Changes) {
	for t := range f.Targets {
		switch target := &f.Targets[t]; {
		case planned.Asked == core.ModeSync:
			target.Synced = &Synced{Changes: journal.Changes{Inserted: target.Rows}}
		case changes != nil && f.Done > 0:
			target.Synced = &Synced{changes[t], max(target.Rows-changes[t].Inserted-changes[t].Updated, 0)}
		}
	}
}

// Took is r.Seconds, rounded for people.
func (r *Report) Took() time.Duration {
	took := time.Duration(r.Seconds * float64(time.Second))
	if took < time.Minute {
		return took.Round(10 * time.Millisecond)
	}
	return took.Round(time.Second)
}
