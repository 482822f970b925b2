package record

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Screen rejects the records that must not be given to a sink: those with a value that the sink can't store, those whose
// foreign key may point at the wrong row, and retried ones whose key is still taken.
type Screen struct {
	Flow *plan.Flow
	Sink core.Sink
	// Ambiguous may be nil.
	Ambiguous []AmbiguousReference
	// Taken is set when dead letters are retried. It has, for each target, the keys that they were rejected as duplicates of. A
	// retry upserts, so without this check it would replace the row of the record that won the key. It may be nil.
	Taken []map[string]bool
}

// AmbiguousReference is a foreign key whose parent target had duplicate keys. Values has those keys.
//
// Suppose that two customers have the key 7, and the second is rejected. An order that refers to 7 may belong to either, and
// loading it would attach it to the first. So it is rejected too.
type AmbiguousReference struct {
	Target    int
	Reference core.Reference
	Columns   Columns
	Values    map[string]bool
}

// Apply rejects those records of a result.
func (s Screen) Apply(result *shape.Result) {
	var rejects []shape.Reject
	if checker, ok := s.Sink.(core.RowChecker); ok {
		for t, rows := range result.Rows {
			target := &s.Flow.Targets[t]
			rejects = append(rejects, Rejects(target, rows, checker.CheckRows(target, rows.Batch))...)
		}
	}
	for _, m := range s.Ambiguous {
		rows := result.Rows[m.Target]
		for row, record := range rows.Records {
			if value := m.Columns.Text(rows.Batch, row); m.Values[value] {
				rejects = append(rejects, shape.Reject{
					Record: record, Target: s.Flow.Targets[m.Target].Spec.Name, Column: m.Reference.Columns[0],
					Err: AmbiguousReferenceError(value, m.Reference.Target),
				})
			}
		}
	}
	Reject(result, append(rejects, s.clashes(result)...))
}

// AmbiguousReferenceError returns the cause with which a row is rejected for an [AmbiguousReference].
func AmbiguousReferenceError(value, target string) error {
	return fmt.Errorf("it refers to %s in `%s`, a key that two records have, so it may belong to the one that was rejected; `dedupe` would merge them", value, target)
}

// Rejects turns the faults that a sink found in some rows into rejections of their records.
func Rejects(target *core.TargetPlan, rows core.Rows, faults []core.Fault) (rejects []shape.Reject) {
	for _, fault := range faults {
		reject := shape.Reject{Record: rows.Records[fault.Row], Target: target.Spec.Name, Err: fault.Err}
		if fault.Column >= 0 {
			reject.Column = target.Columns[fault.Column].Name
		}
		rejects = append(rejects, reject)
	}
	return rejects
}

// KeyTaken is the cause with which a retried record is rejected if its key is in [Screen.Taken].
type KeyTaken core.DuplicateKey

func (k *KeyTaken) Error() string { return "another record of this run has the key " + k.Value }

// TakenKeys computes [Screen.Taken] from the dead letters that are to be retried.
func TakenKeys(flow *plan.Flow, letters []core.Rejection) []map[string]bool {
	taken := make([]map[string]bool, len(flow.Targets))
	for t, target := range flow.Targets {
		taken[t] = map[string]bool{}
		for _, letter := range letters {
			if letter.Target == target.Spec.Name && letter.Duplicate != nil && slices.Equal(letter.Duplicate.Columns, target.Key) {
				taken[t][letter.Duplicate.Value] = true
			}
		}
	}
	return taken
}

func (s Screen) clashes(result *shape.Result) (rejects []shape.Reject) {
	for t, taken := range s.Taken {
		if len(taken) == 0 {
			continue
		}
		target, rows := &s.Flow.Targets[t], result.Rows[t]
		key, _ := KeyOf(s.Sink, target)
		for row, record := range rows.Records {
			if value := key.Text(rows.Batch, row); taken[value] {
				rejects = append(rejects, shape.Reject{Record: record, Target: target.Spec.Name, Err: &KeyTaken{Columns: target.Key, Value: value}})
			}
		}
	}
	return rejects
}

// FindAmbiguousReferences computes [Screen.Ambiguous] for a flow, from the duplicate keys among the dead letters of the flows that
// it refers to.
func FindAmbiguousReferences(ctx context.Context, j *journal.Journal, flow *plan.Flow, sink core.Sink, accountOf func(*plan.Flow) (*journal.Account, error)) ([]AmbiguousReference, error) {
	var found []AmbiguousReference
	for t := range flow.Targets {
		target := &flow.Targets[t]
		for _, reference := range target.References {
			columns, mapped := Pick(sink, target, reference.Columns)
			// A key to the parent row of the same record needs no check, since a record's rows are all rejected together.
			if !mapped || plan.ToOwnParent(target.Spec, reference) {
				continue
			}
			values := map[string]bool{}
			for _, parent := range j.Plan.Writers(flow.Sink, reference.Target) {
				account, err := accountOf(parent.Flow)
				if err != nil {
					return nil, err
				}
				err = j.EachDeadLetter(ctx, parent.Flow.Name, account, func(_ int, letter core.Rejection) error {
					if letter.Target == reference.Target && letter.Duplicate != nil && slices.Equal(letter.Duplicate.Columns, reference.TargetColumns) {
						values[letter.Duplicate.Value] = true
					}
					return nil
				})
				if err != nil {
					return nil, err
				}
			}
			if len(values) > 0 {
				found = append(found, AmbiguousReference{Target: t, Reference: reference, Columns: columns, Values: values})
			}
		}
	}
	return found, nil
}
