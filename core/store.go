package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// StateStore keeps the progress of runs. Package state implements it over SQL, so a connector
// author needs no more than its name.
//
// Every method is safe for concurrent use, holds one connection at most, bounds its waits for
// locks, sorts its errors by [ErrorKind], and is safe to repeat after any error. What it has
// returned from is durable. Times come from the store's clock. Reading creates nothing: a store
// never written to has no runs. A store in a newer format is refused with [ErrNewerFormat].
type StateStore interface {
	RunStore
	OwnerStore
	PartitionStore
	// IDs returns the id of each key in the named map, giving new keys ids above floor and above
	// all ids given before. A key keeps its id for good, whoever asks, across runs.
	IDs(ctx context.Context, name string, keys []string, floor int64) ([]int64, error)
	// LastID returns an id that none in the map is above; 0 if it has none.
	LastID(ctx context.Context, name string) (int64, error)
	// EachID visits a map in the order of its ids.
	EachID(ctx context.Context, name string, visit func(key string, id int64) error) error
}

// IDStore is a state store whose maps can be read without adding to them, and can take ids from elsewhere.
// The stores of package state are IDStores, and the rules of [StateStore] hold for these methods too.
type IDStore interface {
	// FindIDs returns the id of each key in the named map, or 0. It stores nothing.
	FindIDs(ctx context.Context, name string, keys []string) ([]int64, error)
	// GiveIDs gives each key that has no id the one beside it. No key or id may come twice. It gives none unless all the ids are
	// above the map's last, since another process may have given one of them meanwhile. It returns the id that each key then has, or 0.
	GiveIDs(ctx context.Context, name string, keys []string, ids []int64) ([]int64, error)
	// IDMaps names the maps.
	IDMaps(ctx context.Context) ([]string, error)
}

// IDCounter is a state store that can tell whether a map's ids have gaps without listing them.
type IDCounter interface {
	// CountIDs returns the least and the greatest id of the named map, and how many it has.
	CountIDs(ctx context.Context, name string) (least, greatest, count int64, err error)
}

// Eraser is a state store that can remove itself from its database, for `ferry clean`.
type Eraser interface {
	// Erase drops the store's tables. It is safe to repeat.
	Erase(ctx context.Context) error
}

// RunStore keeps the engine's own records of each run, as named values.
type RunStore interface {
	// CreateRun stores a run with its first values, all or nothing.
	CreateRun(ctx context.Context, run string, values map[string][]byte) error
	// Runs lists the runs, newest first.
	Runs(ctx context.Context) ([]RunInfo, error)
	// Put sets one of a run's values.
	Put(ctx context.Context, run, name string, value []byte) error
	// Values returns those of a run's values whose names start with prefix.
	Values(ctx context.Context, run, prefix string) (map[string][]byte, error)
}

// RunInfo is a run in a listing.
type RunInfo struct {
	ID      string
	Created time.Time
	// Owner is the process that owns the run, if there is one whose time has not run out.
	Owner *Owner
}

// OwnerStore lets only one process at a time own a run and its targets. An owner has one expiry time for all that
// it owns and all its leases. So one renewal keeps them all, and never waits for a partition's commit.
type OwnerStore interface {
	// Claim makes owner the owner of a run and of the addresses of its targets, all or nothing, for ttl. The run need
	// not exist yet. An expired owner of any of them is dismissed, and a live one gives a [*Held].
	Claim(ctx context.Context, owner Owner, run string, addresses []string, ttl time.Duration) error
	// Renew extends an owner's time, even if it ran out. A dismissed owner gets [ErrStaleLease].
	Renew(ctx context.Context, ownerID string, ttl time.Duration) error
	// Dismiss takes away all that an owner has, and makes its leases stale.
	Dismiss(ctx context.Context, ownerID string) error
}

// Owner is a process that works on a run, as the state store knows it. A target knows that process as its Holder;
// see [TargetRecord].
type Owner struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Lock is a file that the process keeps locked, by which its host can tell that it has died.
	Lock string `json:"lock"`
}

// Held is the error of a call that wants a run, a target or a partition which another live owner has.
type Held struct {
	Owner Owner
	Run   string
	// Address is the target that the other owner has. It is empty if both want the same run.
	Address   string
	ExpiresIn time.Duration
}

func (h *Held) Error() string {
	return fmt.Sprintf("run %s is held by process %d on %s", h.Run, h.Owner.PID, h.Owner.Host)
}

// PartitionStore keeps partitions, their leases and their done-records.
type PartitionStore interface {
	// AddPartitions stores partitions of some flows, each named once, all or nothing.
	// It leaves alone a flow that has a partition at the first index already.
	AddPartitions(ctx context.Context, run string, flows ...NewPartitions) error
	// Partitions lists a flow's partitions by index, or all of the run's if flow is empty.
	Partitions(ctx context.Context, run, flow string) ([]PartitionState, error)
	// Acquire leases a partition under a new epoch. It first waits for a commit in flight, and ends
	// the connection of one that takes too long. The errors are [*Committed] if it is done,
	// [*Held] if another live owner has it, and [ErrStaleLease] if this owner was dismissed.
	Acquire(ctx context.Context, id PartitionID, ownerID string) (Lease, error)
	// CheckLease returns [ErrStaleLease] if the lease was superseded.
	CheckLease(ctx context.Context, lease Lease) error
	// RecordDone stores the summary and its rejections together, or returns [ErrStaleLease].
	RecordDone(ctx context.Context, lease Lease, summary WriteSummary) error
	// Release gives a lease up and notes why. If failed, the partition counts as failed until it is
	// next acquired. A lease that is superseded or done is left alone, with no error.
	Release(ctx context.Context, lease Lease, cause string, failed bool) error
	// EachRejection visits the dead letters of a flow, or of the run if flow is empty, by partition.
	// visit must not call the store.
	EachRejection(ctx context.Context, run, flow string, visit func(PartitionID, Rejection) error) error
}

// NewPartitions are a flow's partitions from the index First on.
type NewPartitions struct {
	Flow  string
	First int
	Parts []PlannedPartition
}

// PlannedPartition is a partition as the engine stores it.
type PlannedPartition struct {
	Partition
	// Retries, if set, is the index of an earlier partition. This partition holds only the dead letters of that one.
	Retries *int `json:"retries,omitempty"`
	// AlsoRetries are further such partitions.
	AlsoRetries []int `json:"also_retries,omitempty"`
	// Syncs means that this is no range of the source, but a sync of the whole flow. Its summary replaces those of all
	// the earlier partitions.
	Syncs bool `json:"syncs,omitempty"`
	// Restages means that this is no range of the source, but the step that empties the staged targets so that the
	// load can begin again. The earlier partitions no longer count, and the later ones wait for it.
	Restages bool `json:"restages,omitempty"`
}

// PartitionStatus is how far a partition has come.
type PartitionStatus string

// The statuses of a partition. One whose owner has expired or was dismissed is pending.
const (
	PartitionPending PartitionStatus = "pending"
	PartitionLeased  PartitionStatus = "leased"
	PartitionDone    PartitionStatus = "done"
	PartitionFailed  PartitionStatus = "failed"
)

// PartitionState is a partition with its progress.
type PartitionState struct {
	PartitionID
	Plan   PlannedPartition
	Status PartitionStatus
	// Summary is set once it is done. It comes without its rejections.
	Summary WriteSummary
	// Attempts has an entry for each lease, oldest first.
	Attempts []AttemptRecord
}

// AttemptRecord is the history of one lease.
type AttemptRecord struct {
	Started time.Time `json:"started"`
	// Ended is zero for a lease that is still held, or whose owner died.
	Ended time.Time `json:"ended,omitzero"`
	Cause string    `json:"cause,omitempty"`
}

// ErrNewerFormat is returned, wrapped, by a store that a later release has written.
var ErrNewerFormat = errors.New("the state was stored by a newer ferry")
