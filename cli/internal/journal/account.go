package journal

import (
	"context"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Account adds up a flow's partitions. Read = Written + Filtered + Rejected, until the rounds of a followed run
// take over the dead letters: Rejected then counts those that there are now.
type Account struct {
	core.WriteSummary
	Partitions []core.PartitionState
	Done       int
	// Snapshots counts the snapshots in which the records were read.
	Snapshots int

	// retried has the partitions whose dead letters no longer count, because a later partition has read those records again.
	retried map[int]bool
	// live means that the dead letters are those that the rounds keep.
	live bool
}

// Complete reports whether the flow has been partitioned and every partition is done.
func (a *Account) Complete() bool { return a.Done > 0 && a.Done == len(a.Partitions) }

// RejectedByLoad is Rejected as the load left it.
func (a *Account) RejectedByLoad() int64 { return a.Read - a.Written - a.Filtered }

// Begun reports whether any partition has been attempted.
func (a *Account) Begun() bool {
	return slices.ContainsFunc(a.Partitions, func(p core.PartitionState) bool { return len(p.Attempts) > 0 })
}

// Mended reports whether a retry has written records that were dead letters.
func (a *Account) Mended() bool {
	return slices.ContainsFunc(a.Partitions, func(p core.PartitionState) bool { return p.Plan.Retries != nil && p.Summary.Written > 0 })
}

// Syncing reports whether a sync of the whole flow has been planned after its load, and is not done.
func (a *Account) Syncing() bool {
	return slices.ContainsFunc(a.Partitions, func(p core.PartitionState) bool { return p.Plan.Syncs && p.Status != core.PartitionDone })
}

// ByPlace reports whether the flow was cut by where its records are stored.
func (a *Account) ByPlace() bool { return len(a.Partitions) > 0 && a.Partitions[0].Plan.ByPlace }

// Split separates the partitions of the load, which cover the source once, from the extra passes over the same records: retries,
// syncs, and a load that was begun again.
func (a *Account) Split() (load, extra []core.PartitionState) {
	for _, p := range a.Partitions {
		switch {
		case p.Plan.Restages:
			load, extra = nil, slices.Concat(extra, load, []core.PartitionState{p})
		case p.Plan.Retries != nil || p.Plan.Syncs:
			extra = append(extra, p)
		default:
			load = append(load, p)
		}
	}
	return load, extra
}

// Retried lists the partitions whose dead letters a partition reads again.
func Retried(part core.PlannedPartition) []int {
	if part.Retries == nil {
		return nil
	}
	return append([]int{*part.Retries}, part.AlsoRetries...)
}

// Accounts returns the account of each flow, by name.
func (j *Journal) Accounts(ctx context.Context) (map[string]*Account, error) {
	partitions, err := j.partitions(ctx, "")
	if err != nil {
		return nil, err
	}
	byFlow := map[string][]core.PartitionState{}
	for _, partition := range partitions {
		byFlow[partition.Flow] = append(byFlow[partition.Flow], partition)
	}
	accounts := make(map[string]*Account, len(j.Plan.Flows))
	for _, flow := range j.Plan.Flows {
		accounts[flow.Name] = j.addUp(flow, byFlow[flow.Name])
	}
	return accounts, nil
}

// Account returns the account of one flow.
func (j *Journal) Account(ctx context.Context, flow *plan.Flow) (*Account, error) {
	partitions, err := j.partitions(ctx, flow.Name)
	return j.addUp(flow, partitions), err
}

// Untouched is the account of a flow whose partitions have just been stored.
func (j *Journal) Untouched(flow *plan.Flow, planned []core.PlannedPartition) *Account {
	partitions := make([]core.PartitionState, len(planned))
	for i, part := range planned {
		partitions[i] = core.PartitionState{PartitionID: core.PartitionID{Run: j.Run, Flow: flow.Name, Index: i}, Plan: part, Status: core.PartitionPending}
	}
	return j.addUp(flow, partitions)
}

// addUp adds up a flow's partitions, which are in the order of their indexes. A finished sync, or a new start of a `replace`,
// covers the whole source, so it cancels all the partitions before it.
func (j *Journal) addUp(flow *plan.Flow, partitions []core.PartitionState) *Account {
	a := &Account{Partitions: partitions, retried: map[int]bool{}}
	nothing := func() core.WriteSummary {
		return core.WriteSummary{Targets: make([]core.TargetSummary, len(flow.Targets)), Joined: map[string]int64{}, Adjusted: map[string]int64{}}
	}
	a.WriteSummary = nothing()
	snapshots := map[string]bool{}
	for _, partition := range partitions {
		if partition.Plan.Restages || partition.Plan.Syncs && partition.Status == core.PartitionDone {
			a.WriteSummary = nothing()
			for earlier := range partition.Index {
				a.retried[earlier] = true
			}
		}
		if partition.Status != core.PartitionDone {
			continue
		}
		done := partition.Summary
		a.Done++
		if earlier := partition.Plan.Retries; earlier != nil && flow.Mode == core.ModeSync {
			// A sync is retried whole, so its last summary is all there is to say.
			a.WriteSummary, a.retried[*earlier] = done, true
			continue
		}
		a.Moved = a.Moved || done.Moved
		for kind, count := range done.Adjusted {
			a.Adjusted[kind] += count
		}
		a.Read += done.Read
		a.Written += done.Written
		a.Filtered += done.Filtered
		a.Rejected += done.Rejected
		for i, target := range done.Targets {
			digest.Merge(&a.Targets[i], target)
		}
		if done.Snapshot != "" {
			snapshots[done.Snapshot] = true
		}
		for _, earlier := range Retried(partition.Plan) {
			// Those records are counted once, as what has become of them now.
			a.retried[earlier] = true
			a.Read -= partitions[earlier].Summary.Rejected
			a.Rejected -= partitions[earlier].Summary.Rejected
		}
		for alias, rows := range done.Joined {
			a.Joined[alias] += rows
		}
	}
	a.Snapshots = len(snapshots)
	if adjusted, synced := j.Following.Adjusted[flow.Name]; synced {
		a.Adjusted = adjusted
	}
	if live := j.Following.Rejected; live != nil {
		// The other counts stay those of the load.
		a.Rejected, a.live = live[flow.Name], true
	}
	return a
}

// EachDeadLetter visits a flow's dead letters, less those that a retry has dealt with.
// visit must not call the store. For a letter's record, see [Journal.KeptRecords].
func (j *Journal) EachDeadLetter(ctx context.Context, flow string, account *Account, visit func(partition int, letter core.Rejection) error) error {
	if account.Rejected == 0 {
		return nil
	}
	if len(account.Rejections) > 0 { // those of a sync that is not recorded yet
		for _, letter := range account.Rejections {
			if err := visit(0, letter); err != nil {
				return err
			}
		}
		return nil
	}
	if account.live {
		return j.EachLiveLetter(ctx, func(letter LiveLetter) error {
			if letter.Flow != flow {
				return nil
			}
			return visit(0, letter.Rejection)
		})
	}
	return j.Store.EachRejection(ctx, j.Run, flow, func(id core.PartitionID, letter core.Rejection) error {
		if account.retried[id.Index] {
			return nil
		}
		letter.Key, letter.Cause = j.showKey(letter.Key), j.show(letter.Cause)
		return visit(id.Index, letter)
	})
}

// RetryDeadLetters adds partitions that read just the dead letters' records again.
func (j *Journal) RetryDeadLetters(ctx context.Context) error {
	accounts, err := j.Accounts(ctx)
	if err != nil {
		return err
	}
	var added []core.NewPartitions
	for _, flow := range j.Plan.Flows {
		account := accounts[flow.Name]
		if j.Plan.Repairs(flow) || account.Syncing() { // a sync retries them
			continue
		}
		partitions, taken := account.Partitions, maps.Clone(account.retried)
		for _, partition := range partitions {
			for _, earlier := range Retried(partition.Plan) {
				taken[earlier] = true
			}
		}
		var retries []core.PlannedPartition
		for _, partition := range partitions {
			part := core.Partition{Bounds: partition.Plan.Bounds, Rows: partition.Summary.Rejected}
			switch {
			case partition.Status != core.PartitionDone || part.Rows == 0 || taken[partition.Index]:
			case !account.ByPlace():
				retries = append(retries, core.PlannedPartition{Partition: part, Retries: &partition.Index})
			case len(retries) == 0: // mending a record moves it, so one partition looks for them all in the whole source
				retries = append(retries, core.PlannedPartition{Partition: core.Partition{Rows: part.Rows}, Retries: &partition.Index})
			default:
				retries[0].Rows += part.Rows
				retries[0].AlsoRetries = append(retries[0].AlsoRetries, partition.Index)
			}
		}
		if len(retries) > 0 {
			added = append(added, core.NewPartitions{Flow: flow.Name, First: len(partitions), Parts: retries})
		}
	}
	return j.AddPartitions(ctx, added...)
}
