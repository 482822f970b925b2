package follow

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/verify"
	"github.com/ferry-migrate/ferry/core"
)

// findings are the ways in which a flow's targets differ from what they should hold.
type findings struct {
	flow       *flow
	targets    []targetFindings
	unloadable journal.Finding
}

type targetFindings struct {
	missing, extra, different, others journal.Finding
	columns                           []journal.Finding
}

func newFindings(fl *flow) *findings {
	f := &findings{flow: fl, unloadable: journal.Finding{Kind: "unloadable"}}
	for _, t := range fl.targets {
		of := targetFindings{missing: journal.Finding{Kind: "missing"}, extra: journal.Finding{Kind: "extra"}, different: journal.Finding{Kind: "different"}}
		for _, column := range t.Columns {
			of.columns = append(of.columns, journal.Finding{Kind: column.Name})
		}
		f.targets = append(f.targets, of)
	}
	return f
}

func nonEmpty(all ...journal.Finding) []journal.Finding {
	return slices.DeleteFunc(slices.Clone(all), func(finding journal.Finding) bool { return finding.Count == 0 || finding.Kind == "" })
}

// failures gives a failed check for each target that differs.
func (f *findings) failures(how string) (checks []journal.Check) {
	for t, of := range f.targets {
		of.different.Columns = nonEmpty(of.columns...)
		if found, name := nonEmpty(of.missing, of.extra, of.different), f.flow.targets[t].Spec.Name; len(found) > 0 {
			checks = append(checks, journal.Check{
				Flow: f.flow.Name, Target: name, Name: journal.RowsCheck, Outcome: journal.Broken, Code: diag.RowsDiffer, Findings: found,
				Detail: fmt.Sprintf("`%s` %s", name, how), Help: "stop what else writes to it; `resume --accept-changes` syncs it, and verifies again",
			})
		}
	}
	return checks
}

// addTo adds a check for each target to a verification.
func (f *findings) addTo(result *journal.Verification) {
	failures := f.failures("does not match its source")
	result.Checks = append(result.Checks, failures...)
	for t, of := range f.targets {
		name := f.flow.targets[t].Spec.Name
		if !slices.ContainsFunc(failures, func(check journal.Check) bool { return check.Target == name }) {
			result.Checks = append(result.Checks, journal.Check{
				Flow: f.flow.Name, Target: name, Name: journal.RowsCheck, Outcome: journal.Passed, Detail: fmt.Sprintf("the rows of `%s` were read back and match", name),
			})
		}
		if of.others.Count > 0 {
			result.Exceptions = append(result.Exceptions, verify.OtherRows(f.flow.Name, name, of.others))
		}
	}
	if f.unloadable.Count > 0 {
		result.Checks = append(result.Checks, journal.Check{
			Flow: f.flow.Name, Name: "records", Outcome: journal.Broken, Code: diag.RowsDiffer, Findings: []journal.Finding{f.unloadable},
			Detail: fmt.Sprintf("the source of flow `%s` has records that can't be loaded, and that are not among the run's dead letters", f.flow.Name),
		})
	}
}

// name shows a row's key.
func (t *target) name(key pipeline.Key) string {
	return t.key.Alone().Text(pipeline.Decode([]pipeline.Key{key}, t.keyTypes), 0)
}

// UncomparedKeyless returns the followed flows that have a target with no key, and that may have changed since
// [Follower.CompareKeyless] last compared them.
func (f *Follower) UncomparedKeyless() []*plan.Flow {
	return plansOf(slices.DeleteFunc(slices.Clone(f.flows), func(fl *flow) bool { return fl.SyncedAtCutover() || fl.allKeyed() || fl.keylessCompared }))
}

// CompareKeyless compares those flows in full, since a round can't read back a row that has no key. It adds what
// differs to [Follower.Faults]. It must be called at the end of a round, as the argument of [Follower.Round].
func (f *Follower) CompareKeyless(ctx context.Context) error {
	flows := f.UncomparedKeyless()
	if len(flows) == 0 {
		return nil
	}
	result, err := verify.InRound(ctx, f.pipe, f.journal, flows)
	if err != nil {
		return err
	}
	for _, planned := range flows {
		f.byName[planned.Name].keylessCompared = result.Passed()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = append(f.faults, slices.DeleteFunc(result.Checks, func(check journal.Check) bool { return check.Outcome != journal.Broken })...)
	return nil
}

// expectedRow is a row that a target should have.
type expectedRow struct {
	rows     core.Batch
	row      int
	hash     uint64
	defaults []byte
}

// readBack checks that the targets have the rows that the part put, and none that it deleted. It skips a target with no
// key, which cutover compares with [Follower.CompareKeyless].
func (p *part) readBack(ctx context.Context, f *Follower, found *findings) error {
	for i, t := range p.targets {
		if !t.keyed {
			continue
		}
		expected, keys, of := map[string]expectedRow{}, slices.Clone(p.deletes[i]), &found.targets[i]
		deleted := map[string]bool{}
		for _, key := range keys {
			deleted[key.ID] = true
		}
		for b, rows := range p.puts[i] {
			hashes, defaults := p.hashesOf(i, b), digest.ServerDefaultsOf(t.Columns, rows)
			for row, key := range t.rowKeys(rows) {
				if _, twice := expected[key.ID]; twice { // neither record is a dead letter, and only one can have the row
					of.missing.Add(t.name(key), 1)
					continue
				}
				expected[key.ID], keys = expectedRow{rows, row, hashes[row], defaults.Append(nil, row)}, append(keys, key)
			}
		}
		if len(keys) == 0 {
			continue
		}
		err := f.pipe.Each(ctx, 1, limits.One(p.Sink, limits.RowBytes(p.MainSource().Entity)), func(ctx context.Context, _ int) error {
			return p.sink.ReadBackKeys(ctx, *t.TargetPlan, pipeline.Decode(keys, t.keyTypes), f.pipe.Limits(p.Sink), func(batch core.Batch) error {
				hashes, defaults := digest.Rows(t.Columns, batch), digest.ServerDefaultsOf(t.Columns, batch)
				for _, fault := range batch.Faults {
					hashes[fault.Row]++ // the value is null in its column, and must not pass for one
				}
				for row, key := range t.rowKeys(batch) {
					want, wanted := expected[key.ID]
					if delete(expected, key.ID); !wanted && deleted[key.ID] {
						of.extra.Add(t.name(key), 1)
					} else if wanted && (want.hash != hashes[row] || digest.Differing(want.defaults, defaults.Append(nil, row)) != nil) {
						of.addDifferent(t, t.name(key), want.rows.Slice(want.row, want.row+1), batch.Slice(row, row+1))
					}
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
		for _, key := range keys {
			if _, unmet := expected[key.ID]; unmet {
				of.missing.Add(t.name(key), 1)
			}
		}
	}
	return nil
}

// addDifferent counts a row that differs, and the columns in which it does.
func (f *targetFindings) addDifferent(t *target, name string, want, got core.Batch) {
	f.different.Add(name, 1)
	hash := func(row core.Batch, i int) uint64 {
		return digest.Rows(t.Columns[i:i+1], core.Batch{Rows: 1, Columns: row.Columns[i : i+1]})[0]
	}
	for i := range t.Columns {
		if hash(want, i) != hash(got, i) {
			f.columns[i].Add(name, 1)
		}
	}
}
