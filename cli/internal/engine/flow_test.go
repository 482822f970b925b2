package engine

import (
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/core"
)

func TestARetryTakesTheFailedPartitionsFirstAndAResumeLast(t *testing.T) {
	var account journal.Account
	for i, status := range []core.PartitionStatus{core.PartitionFailed, core.PartitionDone, core.PartitionPending, core.PartitionFailed} {
		account.Partitions = append(account.Partitions, core.PartitionState{PartitionID: core.PartitionID{Index: i}, Status: status})
	}
	for failedFirst, want := range map[bool][]int{false: {2, 0, 3}, true: {0, 3, 2}} {
		var got []int
		for _, partition := range (&runner{order: order{FailedFirst: failedFirst}}).toDo(&account) {
			got = append(got, partition.Index)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with FailedFirst %v the order is %v, want %v", failedFirst, got, want)
		}
	}
}
