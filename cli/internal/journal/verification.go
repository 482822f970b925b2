package journal

import (
	"context"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Outcome is what came of a check.
type Outcome string

// The outcomes. A check that the connector can't make is NotChecked.
const (
	Passed     Outcome = "passed"
	Broken     Outcome = "failed"
	NotChecked Outcome = "not checked"
)

// Verification is the last set of checks made on a run.
type Verification struct {
	At time.Time `json:"at"`
	// Partial means that the targets were not read back, so passing proves nothing.
	Partial bool `json:"partial,omitempty"`
	// Fresh means that the source was read again, as `ferry verify` does.
	Fresh  bool    `json:"fresh"`
	Checks []Check `json:"checks"`
	// AsOf is the time of the snapshot that was verified against, under --as-of-start.
	AsOf time.Time `json:"as_of,omitzero"`
	// Exceptions are what the checks found to say, short of failing.
	Exceptions []core.Exception `json:"exceptions,omitempty"`
	// Unmatched counts the rows of each `many` join that no record matched, by flow and alias.
	Unmatched map[string]map[string]int64 `json:"unmatched,omitempty"`
	// Held is what the targets held when they were read back. It is not stored.
	Held TargetDigests `json:"-"`
}

// TargetDigests has, by flow, the row count and digest of each of its targets.
type TargetDigests map[string][]core.TargetSummary

// Check is one thing that verification looked at.
type Check struct {
	Flow    string  `json:"flow,omitempty"`
	Target  string  `json:"target,omitempty"`
	Name    string  `json:"check"`
	Outcome Outcome `json:"outcome"`
	// Code is set unless the check passed.
	Code   diag.Code `json:"code,omitempty"`
	Detail string    `json:"detail"`
	Help   string    `json:"help,omitempty"`
	// Findings name the rows at fault.
	Findings []Finding `json:"findings,omitempty"`
}

// Finding is the rows that are wrong in one way, with the keys of the first of them.
type Finding struct {
	Kind  string   `json:"kind"`
	Count int64    `json:"count"`
	Keys  []string `json:"keys"`
	// Columns says, of rows that differ, in which columns. The Kind of each is a column's name.
	Columns []Finding `json:"columns,omitempty"`
}

// The names of the checks that bear on a target's record.
const (
	RowsCheck = "rows"
	KeysCheck = "keys"
	// SchemaCheck is that of a schema which was carried.
	SchemaCheck = "schema"
)

// The names of the checks that quote the source. An expectation's own name follows ExpectCheck.
const (
	RecordsCheck = "records"
	ExpectCheck  = "expect "
)

// Failed reports whether a check of that name failed for a flow's target, or for all of them. v may be nil.
func (v *Verification) Failed(flow, target, name string) bool {
	return v != nil && slices.ContainsFunc(v.Checks, func(check Check) bool {
		return check.Outcome == Broken && check.Name == name && (check.Flow == flow || check.Flow == "") && (check.Target == target || check.Target == "")
	})
}

// namedKeys is how many keys a finding lists.
const namedKeys = 100

// Add counts so many rows that have one key.
func (f *Finding) Add(key string, count int64) {
	if f.Count += count; count > 0 && len(f.Keys) < namedKeys {
		f.Keys = append(f.Keys, key)
	}
}

// Passed reports whether no check failed.
func (v *Verification) Passed() bool {
	return !slices.ContainsFunc(v.Checks, func(check Check) bool { return check.Outcome == Broken })
}

// StatusAfter is the status of a run that is loaded, given its verification or nil.
func StatusAfter(verification *Verification) Status {
	switch {
	case verification == nil, verification.Partial && verification.Passed():
		return Loaded
	case verification.Passed():
		return Verified
	default:
		return Mismatched
	}
}

// SaveVerification stores a verification in place of the last. Nil forgets it.
func (j *Journal) SaveVerification(ctx context.Context, verification *Verification) error {
	return j.put(ctx, verificationValue, verification.rewritten(j.hide, j.hide))
}

// Verification returns the last verification, or nil.
func (j *Journal) Verification(ctx context.Context) (*Verification, error) {
	var verification *Verification
	err := j.get(ctx, verificationValue, &verification)
	return verification.rewritten(j.show, j.showKey), err
}

// KeyChecks turns what a sink found wrong with its keys into failed checks.
func (j *Journal) KeyChecks(sink string, problems []core.Problem) []Check {
	checks := make([]Check, len(problems))
	for i, problem := range problems {
		checks[i] = Check{Target: problem.Subject, Name: KeysCheck, Outcome: Broken, Code: diag.KeyBroken, Detail: problem.Message, Help: problem.Help}
		if flow := j.Plan.Writer(sink, problem.Subject); flow != nil {
			checks[i].Flow = flow.Name
		}
	}
	return checks
}

// Include adds the checks that a sink made while it completed its targets. A failed one names the rows at fault, so it replaces
// verification's own check of the same keys.
func (v *Verification) Include(checks []Check) {
	for _, found := range checks {
		v.Checks = slices.DeleteFunc(v.Checks, func(check Check) bool {
			return found.Outcome == Broken && check.Name == found.Name && (check.Target == found.Target || check.Target == "" && check.Outcome == Passed)
		})
	}
	v.Checks = append(v.Checks, checks...)
}
