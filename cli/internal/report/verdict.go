package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

func (r *Report) sends() bool {
	return slices.ContainsFunc(r.Flows, func(flow Flow) bool { return flow.Strategy == core.ClaimThenSend })
}

// Verdict says how the run stands. It is "verified" alone only if there is no exception.
func (r *Report) Verdict() string {
	if !r.Verified || len(r.Exceptions) == 0 {
		return r.Standing() + ": " + r.Totals()
	}
	return r.Standing()
}

// Standing is the first part of the verdict, such as "failed" or "verified, except: 3 records rejected".
func (r *Report) Standing() string {
	if r.Status == journal.Loaded && !r.sends() {
		return "loaded, not verified"
	}
	standing := string(r.Status)
	if !r.Verified {
		return standing
	}
	if r.Following != nil {
		standing = string(journal.Verified)
	}
	if r.Verification != nil && !r.Verification.AsOf.IsZero() {
		standing += " as of " + r.Verification.AsOf.Format(time.RFC3339)
	}
	for i, exception := range r.Exceptions {
		separator := "; "
		if i == 0 {
			separator = ", except: "
		}
		standing += separator + exception.Text
	}
	return standing
}

// Totals is the rest of the verdict: the counts and the time taken.
func (r *Report) Totals() string {
	if r.Following != nil {
		return r.followedTotals()
	}
	return fmt.Sprintf("%s read, %s, %s filtered, %s rejected, in %s",
		Plural(r.Read, "record"), r.delivery(), humanize.Comma(r.Filtered), humanize.Comma(r.Rejected), r.Took())
}

// Notes are what a reader should know besides the counts.
func (r *Report) Notes() []string {
	var notes []string
	for _, exception := range r.Exceptions {
		notes = append(notes, exception.Details...)
	}
	if r.Following != nil {
		notes = append(notes, r.Following.notes()...)
	}
	for _, change := range r.Accepted {
		notes = append(notes, "accepted with --accept-changes: "+change)
	}
	if r.Verification != nil {
		for _, check := range r.Verification.Checks {
			// No target is read back for these, so they are all the evidence that there is.
			if check.Outcome == journal.Passed && slices.Contains([]string{"receipts", "pages", "cleanup"}, check.Name) {
				notes = append(notes, check.Detail)
			}
		}
	}
	for _, flow := range r.Flows {
		if flow.PushedDown {
			notes = append(notes, PushedDownNote(flow.Name, flow.LeftOut))
		}
		if flow.Snapshots > 1 && !r.Verified && r.Following == nil {
			notes = append(notes, fmt.Sprintf("flow `%s` spans %d snapshots of its source; if that was being written to, `verify` shows what differs", flow.Name, flow.Snapshots))
		}
		for _, partition := range flow.passes() {
			if partition.Status == core.PartitionFailed && len(partition.Attempts) > 0 {
				notes = append(notes, r.failureNote(flow.Name, partition))
			}
		}
	}
	return notes
}

// failureNote says that a partition failed. It gives the cause unless r.Failure does, since that is shown too.
func (r *Report) failureNote(flow string, partition Partition) string {
	note, cause := fmt.Sprintf("partition %d of `%s` failed", partition.Index, flow), partition.Attempts[len(partition.Attempts)-1].Cause
	if record.HasCause(r.Failure, cause) {
		return note
	}
	return note + ": " + cause
}

// PushedDownNote explains why a flow reads fewer records than its source has.
func PushedDownNote(flow string, leftOut *int64) string {
	others := "the other records"
	if leftOut != nil {
		others = "an estimated " + Plural(*leftOut, "record")
	}
	return fmt.Sprintf("flow `%s` had its source apply `where:`, which left out %s, not counted as read or filtered", flow, others)
}
