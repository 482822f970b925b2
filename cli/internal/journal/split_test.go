package journal

import (
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/core"
)

func TestOnlyTheLatestLoadCountsAsPartitions(t *testing.T) {
	kinds := map[rune]core.PlannedPartition{'l': {}, 'r': {Retries: new(0)}, 's': {Syncs: true}, '!': {Restages: true}}
	for history, want := range map[string]string{"ll": "[0 1] []", "llrr": "[0 1] [2 3]", "lss": "[0] [1 2]", "ll!lr": "[3] [0 1 2 4]"} {
		var account Account
		for i, kind := range history {
			account.Partitions = append(account.Partitions, core.PartitionState{PartitionID: core.PartitionID{Index: i}, Plan: kinds[kind]})
		}
		indexes := func(partitions []core.PartitionState) (all []int) {
			for _, p := range partitions {
				all = append(all, p.Index)
			}
			return all
		}
		if load, extra := account.Split(); fmt.Sprint(indexes(load), indexes(extra)) != want {
			t.Errorf("%s splits into %v and %v, want %s", history, indexes(load), indexes(extra), want)
		}
	}
}
