package journal

import (
	"maps"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

func TestAnAccountCountsEachRecordOnce(t *testing.T) {
	done := func(planned core.PlannedPartition, written, rejected int64) core.PartitionState {
		summary := core.WriteSummary{Read: written + rejected, Written: written, Rejected: rejected, Targets: []core.TargetSummary{{Rows: written}}}
		return core.PartitionState{Plan: planned, Status: core.PartitionDone, Summary: summary}
	}
	pending := func(planned core.PlannedPartition) core.PartitionState {
		return core.PartitionState{Plan: planned, Status: core.PartitionPending}
	}
	load := []core.PartitionState{done(core.PlannedPartition{}, 8, 2), done(core.PlannedPartition{}, 9, 1)}
	for name, c := range map[string]struct {
		then                    core.PartitionState
		read, written, rejected int64
		retried                 []int
	}{
		"a pending retry":      {pending(core.PlannedPartition{Retries: new(0)}), 20, 17, 3, nil},
		"a retry":              {done(core.PlannedPartition{Retries: new(0)}, 1, 1), 20, 18, 2, []int{0}},
		"a retry of both":      {done(core.PlannedPartition{Retries: new(0), AlsoRetries: []int{1}}, 3, 0), 20, 20, 0, []int{0, 1}},
		"a record that's gone": {done(core.PlannedPartition{Retries: new(1)}, 0, 0), 19, 17, 2, []int{1}},
		"a pending sync":       {pending(core.PlannedPartition{Syncs: true}), 20, 17, 3, nil},
		"a sync":               {done(core.PlannedPartition{Syncs: true}, 24, 1), 25, 24, 1, []int{0, 1}},
		"a pending new start":  {pending(core.PlannedPartition{Restages: true}), 0, 0, 0, []int{0, 1}},
	} {
		partitions := append(slices.Clone(load), c.then)
		for i := range partitions {
			partitions[i].Index = i
		}
		a := new(Journal).addUp(&plan.Flow{Mode: core.ModeInsert, Targets: make([]core.TargetPlan, 1)}, partitions)
		if a.Read != c.read || a.Written != c.written || a.Rejected != c.rejected || a.Targets[0].Rows != c.written {
			t.Errorf("%s: got %+v, want %d read, %d written and %d rejected", name, a.WriteSummary, c.read, c.written, c.rejected)
		}
		if retried := slices.Sorted(maps.Keys(a.retried)); !slices.Equal(retried, c.retried) {
			t.Errorf("%s: the dead letters of partitions %v no longer count, want %v", name, retried, c.retried)
		}
	}
}

func TestOnlyAFullVerificationThatPassesIsVerified(t *testing.T) {
	passed, broken := []Check{{Outcome: Passed}, {Outcome: NotChecked}}, []Check{{Outcome: Passed}, {Outcome: Broken}}
	for verification, want := range map[*Verification]Status{
		nil:                             Loaded,
		{Checks: passed}:                Verified,
		{Checks: passed, Partial: true}: Loaded,
		{Checks: broken}:                Mismatched,
		{Checks: broken, Partial: true}: Mismatched,
	} {
		if got := StatusAfter(verification); got != want {
			t.Errorf("%+v gives %q, want %q", verification, got, want)
		}
	}
}
