// Package pipeline moves records: it reads them from a source, shapes them into rows, and commits those to a sink.
//
//   - To load a partition exactly once, see [Loader] in partition.go. writer.go is one attempt at it, and receipts.go finds a
//     commit that a killed process did not report.
//   - To make a target equal to its source, see [Sync] in sync.go. sync_diff.go compares, and sync_apply.go writes.
//   - To keep from overwriting an application's rows, see ownrows.go for a load and sync_own.go for a sync.
//   - To read a source or a target, see read.go. keys.go looks records up by key, and snapshots.go keeps the snapshots open.
//   - For id_for, see ids.go and numbering.go. For `dedupe` and `references`, see settle.go.
//   - For a fleet's workers, see member.go.
package pipeline

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
)

// Pipeline is a process's way to its sources and sinks, within the limits of its pool.
type Pipeline struct {
	*limits.Pool
	Redactor *diag.Redactor
	// Snapshots, if set, gives each read its snapshot.
	Snapshots *Snapshots
	// InRounds means that the pipeline serves the rounds of a followed run.
	InRounds bool
	// Owner is the process in whose name leases are taken and targets are changed. Confirm fails if it no longer owns the run.
	Owner   string
	Confirm func(context.Context) error
	// RowListDir is set for a followed run, which lists there the rows that it writes. See package rowlist.
	RowListDir string

	ids     *idState
	settled *settlements
	// dryRun means that the run's targets are not written.
	dryRun bool
}

// New returns a pipeline that reads in no snapshot, and owns no run.
func New(pool *limits.Pool, redactor *diag.Redactor) *Pipeline {
	return &Pipeline{Pool: pool, Redactor: redactor, ids: &idState{given: idCache{limit: pool.SortMemory(3)}}, settled: &settlements{}}
}

// Live is the pipeline that reads the sources as they are now, in no snapshot.
func (p *Pipeline) Live() *Pipeline {
	live := *p
	live.Snapshots = nil
	return &live
}

// Share is the pipeline as a fleet's worker has it: in its leader's name and snapshots, and with its share of the throttles.
func (p *Pipeline) Share(task Task) *Pipeline {
	shared := *p
	shared.Pool, shared.Owner, shared.Snapshots = p.Pool.Share(task.AtOnce), task.Owner, Joined(task.Snapshots)
	return &shared
}
