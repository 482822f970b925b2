package core

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

// Follower is a source with a log of its changes, such as a replication slot or a change stream, for --follow. The
// log says only which records have changed. The engine reads those again with [KeyLookup], in the round's snapshot.
//
// The engine calls PlanLog. It calls OpenLog before it reads any record. Then it calls BeginRound and Acknowledge
// in turn, from one process at a time, and at last CloseLog. A process can die inside or between any of these.
type Follower interface {
	// PlanLog says how far the log covers each of its entries, and writes nothing.
	// The error is a [Refusal] that lists every missing setting and privilege, each with the statement that mends it.
	PlanLog(ctx context.Context, log Log) ([]Coverage, error)
	// OpenLog starts the run's log, in place of any that it has. Any change that a later read doesn't see must come
	// after the returned position. It must never make the application's own writes fail. If it has to wait, as for an
	// old transaction, it calls waiting to say for whom.
	OpenLog(ctx context.Context, log Log, waiting func(whom string)) (Position, error)
	// BeginRound takes a snapshot, and holds one connection until the round's Close. ctx bounds only the call, which may use one more.
	// from may be older than the last position that a round gave, but not than the last one acknowledged.
	//
	// It, or the round's Changes, returns [ErrHistoryLost] if changes may be missing, and a [Refusal]
	// if an entity's columns have changed or, under Log.WholeSchema, the source has a new entity.
	BeginRound(ctx context.Context, log Log, from Position) (Round, error)
	// Acknowledge lets the source forget what comes before a position, which is applied and stored.
	Acknowledge(ctx context.Context, log Log, applied Position) error
	// InspectLog says what the log costs the source. It writes nothing, and may be called by another process.
	InspectLog(ctx context.Context, log Log) (LogState, error)
	// CloseLog removes the log, and needs only the log's Run. It is safe to repeat.
	CloseLog(ctx context.Context, log Log) error
}

// ErrHistoryLost is returned, wrapped with its cause, when a log can't show every change since a position.
var ErrHistoryLost = errors.New("some of the source's changes can no longer be read")

// Log is what one run follows in one source.
type Log struct {
	Run     string
	Entries []LogEntry
	// WholeSchema means that the run carries all that the source has, so a new entity would be missed.
	WholeSchema bool
	// Carried is the Entities of the [CarryPlan]s that read this source. A [Fencer] stops the writes to those that it may.
	Carried []string
	// Targets has the addresses of this source's tables that the run writes. A [Fencer] leaves them writable, even behind a view.
	Targets []string
	// Cutover is the number of the run's latest cutover, for a [Fencer]. It only grows.
	Cutover int
}

// LogEntry is one flow's interest in an entity. An entity may have several.
type LogEntry struct {
	Entity Entity
	// Selections are the columns of this entry's [Changed] batches. If the entity has a key they select only its fields.
	// Without any, the entry wants no changes, and is there to have its columns watched and its writers fenced.
	Selections []Selection
}

// Position is a place in a log, with whatever else the source needs to go on from there. The engine stores it and never looks inside.
type Position = json.RawMessage

// Coverage is how far a log shows an entity's changes.
type Coverage struct {
	Level CoverageLevel `json:"level"`
	// Reason says why it is not ByKey or ByRows.
	Reason string `json:"reason,omitempty"`
	// Warnings are for the plan.
	Warnings []Problem `json:"warnings,omitempty"`
}

// CoverageLevel is a degree of [Coverage].
type CoverageLevel string

// The levels.
const (
	ByKey     CoverageLevel = "keys"    // every change gives Dirty
	ByRows    CoverageLevel = "rows"    // the entity has no key, and every change gives Added or Removed
	ByInserts CoverageLevel = "inserts" // the entity has no key, and only inserts show, as Added
	NotLogged CoverageLevel = "none"
)

// Round is the changes between a position and a snapshot. One goroutine uses it.
type Round interface {
	// Snapshot is the ID for [ReadRequest].Snapshot in which the source shows just those changes, and all before them.
	// It is also taken by a source that is no [Snapshotter].
	Snapshot() string
	// Changes passes on each change that the snapshot shows and the position doesn't, and returns the next position.
	// Later changes never extend it, and its memory is bounded. It is called once, and may hold one more connection.
	Changes(ctx context.Context, emit func(Changed) error) (Position, error)
	Close()
}

// Changed is a batch of changes from the log, all to one of its entries. They may come in any order.
type Changed struct {
	// Entry is an index into the log's Entries.
	Entry int
	Kind  ChangeKind
	// Batch has the entry's Selections, except under AllDirty. The engine keeps nothing of it.
	Batch Batch
}

// ChangeKind says what a batch of changes means.
type ChangeKind int

// The kinds of change.
const (
	// Dirty has the keys of records that were inserted, updated or deleted: both, if a key changed. They may repeat.
	Dirty ChangeKind = iota
	// Added and Removed have whole records of an entity with no key, each exactly once. An update is one of each.
	Added
	Removed
	// AllDirty means that any record may have changed, as after a truncate, or may have in a way that the log can't show.
	AllDirty
)

// LogState is what a log costs its source.
type LogState struct {
	// Name is how the source's administrator knows the log, as in "the replication slot `ferry_3f9c`". It is empty if
	// the source keeps nothing for the run.
	Name string `json:"name,omitempty"`
	// Retained is how many bytes the source keeps for it.
	Retained int64 `json:"retained_bytes,omitempty"`
	// Warning says, if so, that history will soon be lost.
	Warning string `json:"warning,omitempty"`
	// Window, if known, is how far back the source's history reaches.
	Window time.Duration `json:"window,omitempty"`
}

// Fencer is a [Follower] that can stop the writes to a log's entities, for cutover. A fence outlives the process,
// and also stops sessions that are already open. Every method is safe to repeat.
//
// A process may freeze before a call, and make it after another process has taken over. To guard against that, a
// source should store the log's Cutover with the fence if it can. It then returns [ErrStaleLease] for a call with a
// lower Cutover, and for an attempt to close a fence that was lifted.
type Fencer interface {
	// PlanFence says what the fence is, a line for each step, and writes nothing. The error is a [Refusal] if it could not hold.
	PlanFence(ctx context.Context, log Log) ([]string, error)
	// InstallFence puts the fence in place, open. It makes no writer fail, or wait for long.
	InstallFence(ctx context.Context, log Log) error
	// CloseFence comes after InstallFence. It stops writes, and returns once those under way have ended, prepared ones included.
	CloseFence(ctx context.Context, log Log) error
	// LiftFence lets writes through again at once, and then removes what it can of the fence. It needs only the log's Run and Cutover.
	LiftFence(ctx context.Context, log Log) error
}

// WriterWaiter is a [Follower] that can see the writes which have not committed yet.
type WriterWaiter interface {
	// AwaitWriters returns once the transactions have ended that may have written, by now, to anything that the run reads.
	// It writes nothing, and needs neither a fence nor an open log.
	AwaitWriters(ctx context.Context, log Log) error
}

// TransactionWaiter is a [Follower] that can see open transactions, but not what they have written. A cutover with no fence
// waits for them as its pause begins. It doesn't wait again, as it does with a [WriterWaiter], since they may by then be the moved
// application's.
type TransactionWaiter interface {
	// AwaitTransactions returns once those that are open now have ended. The error is a [Refusal] if the user may not see them.
	AwaitTransactions(ctx context.Context) error
}

// Expirer is a [Follower] that deletes old records by itself. Such a deletion after a cutover's pause is not a lost write.
type Expirer interface {
	// ExpiredSince says how an entity has changed since a position. It writes nothing, and may be called after CloseLog.
	ExpiredSince(ctx context.Context, entity Entity, from Position) (Expiry, error)
}

// Expiry is the result of [Expirer.ExpiredSince].
type Expiry struct {
	// Only promises that each change has deleted a record which had expired. In any doubt it is false.
	Only bool
	// Count is how many of those there were.
	Count int64
}

// Receiver is a [Changer] that can keep targets current while their source is followed.
//
// If a spec is Followed, the sink takes changes from FinishKeys on, in every mode but append. Where it may, it
// postpones the target's foreign keys, triggers and expiry until Arm, and lists them as owed steps.
//
// The engine's order is: Prepare, the load, any Publish, FinishKeys, a round, Finish, more rounds, Arm, and
// Complete. Several change transactions may be open at once, on different keys.
type Receiver interface {
	Changer
	// FinishKeys builds only the indexes that find rows by key. Other unique indexes wait for Finish, since a load
	// from a changing source can hold a duplicate value until the first round removes it.
	FinishKeys(ctx context.Context, load Load) error
	// ReadBackKeys is ReadBack for the rows with these keys, given as to [ChangeTxn].Delete. The target has a key.
	ReadBackKeys(ctx context.Context, target TargetPlan, keys Batch, limits BatchLimits, emit func(Batch) error) error
	// Arm makes the targets fit for the application, in time that doesn't grow with their size. It sets sequences, and
	// puts back what was postponed without validating it. By target, sources has the spec's Source as it is now,
	// unless the target is Carried. It is safe to repeat.
	Arm(ctx context.Context, load Load, sources map[string]Entity) error
	// Disarm postpones again whatever Arm has put back. It is safe to repeat, and to call without an Arm.
	Disarm(ctx context.Context, load Load) error
}
