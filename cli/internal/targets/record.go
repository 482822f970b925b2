// Package targets holds what is known of a target across runs, and decides what a command may do to it.
//
// Each target has one [Record] of the run that last wrote it. [Decide] is a pure function of that record, of what the sink sees
// now ([Seen]) and of what the command wants ([Want]). It is the only place with rules about earlier runs. Where it lacks evidence
// it asks for it or refuses; it never estimates.
//
// # Where the rules are
//
//   - A new run: start in decide.go lists its rules, in order.
//   - A resume or a retry: resume in decide.go lists its rules.
//   - Keys from id_for: ids.go.
//   - An undo: undo.go.
//   - What a run leaves for the next one to go by: [End] in end.go.
//   - Where records are stored: keeper.go.
//
// # Changing a rule
//
// A rule is a method of situation that returns (Decision, bool). It returns true if it holds. Otherwise it returns a refusal, or a
// Decision whose Ask names the evidence that it needs: the engine then adds that to [Seen] and decides again. So a rule may run
// several times, and must do no I/O.
//
// A new kind of evidence takes a field of [Seen], an [Evidence] constant, and a case in the engine's decider.gather. A new fact
// about past runs takes a field of [History], whose zero value must mean "unknown", since stored records lack it. Add a case to
// decide_test.go, and tell dev/histories/expect_test.go what must now be refused or allowed.
package targets

import (
	"encoding/json"
	"fmt"

	"github.com/ferry-migrate/ferry/core"
)

// Format is the version of [History].
const Format = 2

// Record is a target's record, with the engine's part decoded.
type Record struct {
	core.TargetRecord
	History
}

// History is the engine's part of a record.
type History struct {
	// Format is 0 in a record that the sink built from what format 1 stored. The other fields are then unknown.
	Format int       `json:"format"`
	Flow   string    `json:"flow,omitempty"`
	Mode   core.Mode `json:"mode,omitempty"`
	// Flags are what a command needs to find the run's config and state store. Advice quotes them.
	Flags    string   `json:"flags,omitempty"`
	Progress Progress `json:"progress,omitempty"`
	// Found is the target as the run found it.
	Found core.TargetShape `json:"found,omitzero"`
	// Unwritten sums the rows that had values outside the flow's columns, such as a created_at, when the run ended. It is nil if that
	// is unknown.
	Unwritten *Fingerprint `json:"unwritten,omitempty"`
	// Maps are the id_for maps whose ids are in the target's keys. A new run inherits them.
	Maps []Map `json:"maps,omitempty"`
	// Creator is the run that created the table, if one did. It outlives runs, until someone makes the table anew.
	Creator string `json:"creator,omitempty"`
	// Abandoned is an earlier run that never finished, can no longer be resumed, and may have left rows.
	Abandoned string `json:"abandoned,omitempty"`
	// Undone is the run that was last taken back, in a record that has no run now.
	Undone string `json:"undone,omitempty"`
}

// Progress is how far a target's last run got.
type Progress string

// The stages of a run. A run is finished once it has loaded all of its targets and given its verdict, whichever that was.
const (
	Loading  Progress = "loading"
	Finished Progress = "finished"
	Undoing  Progress = "undoing"
)

// Fingerprint is a count and a digest of whole rows.
type Fingerprint = core.TargetSummary

// Map is an id_for map that has keyed a target.
type Map struct {
	Name string `json:"name"`
	// Run is the last to use it. A state store has the map if it has that run.
	Run string `json:"run"`
	// Left sums the rows that have the map's ids, as of the last time that they were all known to be ferry's. If the sum is the same
	// now, nobody else has written them. It is nil if that is unknown.
	Left *Fingerprint `json:"left,omitempty"`
}

// Decode reads the engine's part of a record.
func Decode(stored core.TargetRecord) (Record, error) {
	record := Record{TargetRecord: stored}
	if len(stored.Engine) == 0 {
		return record, nil
	}
	if err := json.Unmarshal(stored.Engine, &record.History); err != nil {
		return record, fmt.Errorf("ferry's record of `%s` is damaged: %w", stored.Target, err)
	}
	if record.Format > Format {
		return record, fmt.Errorf("the record of `%s`: %w", stored.Target, core.ErrNewerFormat)
	}
	return record, nil
}

// Next returns the record to swap in for the one that r was made from.
func (r Record) Next() core.TargetRecord {
	next := r.TargetRecord
	next.Turn++
	if r.Format > 0 {
		next.Engine, _ = json.Marshal(r.History) // it holds only texts and numbers
	}
	return next
}

// Unfinished reports whether the last run may have stopped on the way.
func (r Record) Unfinished() bool { return r.Run != "" && r.Progress != Finished }

// describes reports whether the record is about the table that is there now, and not an earlier one of its name.
func (r Record) describes(now core.TargetShape) bool {
	known := r.Found
	if r.Prepared != nil {
		known = *r.Prepared
	}
	return now.Identity == known.Identity
}

// OwedOn returns the steps that are owed on the target as it is now. Those of a table that is gone went with it.
func (r Record) OwedOn(now core.TargetShape) []core.Step {
	if now.Identity == "" || !r.describes(now) {
		return nil
	}
	return r.Owed
}

// WayOn tells how to go on with the record's run, or take it back. binary is the command's name.
func (r Record) WayOn(binary string) string {
	undo := fmt.Sprintf("`%s undo %s%s`", binary, r.Run, r.Flags)
	switch r.Progress {
	case Undoing:
		return "finish undoing it with " + undo
	case Finished:
		if len(r.Owed) == 0 {
			return "take it back with " + undo
		}
	}
	return fmt.Sprintf("finish it with `%s resume %s%s`, or take it back with %s", binary, r.Run, r.Flags, undo)
}

// DescribeStep names a step for a message.
func DescribeStep(step core.Step) string { return fmt.Sprintf("the %s `%s`", step.Kind, step.Name) }
