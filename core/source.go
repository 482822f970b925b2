package core

import (
	"context"
	"encoding/json"
	"errors"
)

// Locator is the part that sources and sinks share.
type Locator interface {
	// Locate returns an address for the entity or target of that name, whether or not it exists.
	// The address says which server, database and table is meant, so it is equal for two
	// connections exactly when they mean the same one. It is stored and shown: no secrets.
	// It is called for each name, so it should ask the server only once.
	Locate(ctx context.Context, name string) (string, error)
}

// Source reads entities. The engine calls Discover. Then, for each flow's main source, it may call
// [Narrower.Narrow], and calls Partition. Then it calls Read for each partition: many at once, any of them more
// than once, and perhaps from another process.
//
// Every method must be safe for concurrent use, and return soon after ctx ends. All but Discover hold one
// connection at most. Errors are classified by [ErrorKind].
type Source interface {
	Locator
	// Discover describes the entities, in the order asked. If any is missing or can't be read
	// whole, the error is a [Refusal] that lists them all. It writes nothing.
	Discover(ctx context.Context, requests []EntityRequest) ([]Entity, error)
	// Partition cuts an entity into one or more parts that hold each record exactly once,
	// records that did not exist at the time of the call included.
	Partition(ctx context.Context, entity Entity, goal PartitionGoal) ([]Partition, error)
	// Read passes each record of a partition to emit, in batches, from the calling goroutine.
	// It returns emit's first error as it is, and nil only if it reached the end of the data.
	Read(ctx context.Context, request ReadRequest, emit func(Batch) error) error
}

// EntityRequest names an entity and what flows read of it.
type EntityRequest struct {
	Name string
	// All means that every field is read. Otherwise Fields lists top-level names, of which some
	// may not exist; a source for which it costs something need describe only those and the key.
	All    bool
	Fields []string
	// JoinKeys are those of Fields by which a join finds records. Their types must come from all the records and not
	// from a sample, since the join would silently miss a record whose key has another type.
	JoinKeys []string
	// Live means that the entity will be followed, and is set in the [Entity]. Documents may then gain fields, so "*" needs a catch-all.
	Live bool
	// Glance means that records will be copied whole, whatever their fields are. So a schemaless source need sample
	// only a few.
	Glance bool
	// IdentityOnly means that only Name and Identity are wanted, quickly, as on resume.
	IdentityOnly bool
}

// PartitionGoal says how to cut an entity. A connector may ignore all but the size. The other fields let it cut by
// physical position, which is faster when a table's rows are not stored in key order.
type PartitionGoal struct {
	// Rows and Bytes are the size to aim for: whichever is reached first.
	Rows  int64
	Bytes int64
	// Passing means that the parts are read right away and not stored, as for verification. They may be larger, since
	// no progress depends on them.
	Passing bool
	// ByPlace allows a source to give parts that are [Partition].ByPlace. Snapshot is the one that they will first be read in, if any.
	ByPlace  bool
	Snapshot string
	// Loose allows a sink's parts to miss or repeat a row that is written during the read. The caller detects that by
	// itself.
	Loose bool
}

// Partition is a part of an entity. The zero Partition is the whole entity.
type Partition struct {
	// Bounds are the source's own. The engine stores them and never looks inside.
	Bounds json.RawMessage `json:"bounds,omitempty"`
	// Fields names the fields whose values Bounds hold, if those are not the entity's key. The engine
	// encrypts the bounds where they would put a value on the target that the flow changes or drops.
	Fields []string `json:"-"`
	// Rows is an estimate.
	Rows int64 `json:"rows,omitempty"`
	// ByPlace means that Bounds are physical positions, such as a range of pages, and not keys. A write can move a
	// record to another part, so reading this one may end in [ErrMoved].
	ByPlace bool `json:"by_place,omitempty"`
}

// ErrMoved ends the read of a [Partition].ByPlace part if records may have moved since the parts were cut. The read
// may have emitted some records first, but only ones that no other part will give. The engine finds the missing
// ones by a sync, or by loading again.
var ErrMoved = errors.New("records have moved since the source was partitioned")

// ReadRequest asks for the records of one partition.
type ReadRequest struct {
	Entity     Entity
	Partition  Partition
	Selections []Selection
	Limits     BatchLimits
	// Snapshot is a [Snapshot]'s ID, or empty.
	Snapshot string
}

// Counter is a source that can count an entity without going through its partitions.
// Without it, a run's report says that the source's count was not checked.
type Counter interface {
	Count(ctx context.Context, entity Entity) (int64, error)
}

// Snapshotter is a source whose reads can share one view of the data.
type Snapshotter interface {
	// Snapshots reports, with no I/O, whether this connection uses snapshots.
	Snapshots() bool
	// Snapshot holds one connection until Close. ctx bounds only the call.
	Snapshot(ctx context.Context, entities []Entity) (Snapshot, error)
}

// Snapshot is a view of the data that other connections and processes can join by its ID.
type Snapshot interface {
	ID() string
	Close()
}

// ErrSnapshotLost is returned, wrapped, by a read whose snapshot is gone. The engine takes a
// new snapshot and repeats the partition.
var ErrSnapshotLost = errors.New("the source's snapshot was lost")

// KeyLookup is a source that can fetch records by value. Without it, joins stage the entity on disk.
type KeyLookup interface {
	// CanLookup reports, with no I/O, whether an index serves equality on these fields, and
	// finds every record whose typed form is equal.
	CanLookup(entity Entity, fields []string) bool
	// Lookup is Read for the records that match any of the keys, each once. It may give others too.
	Lookup(ctx context.Context, request LookupRequest, emit func(Batch) error) error
}

// LookupRequest is a read whose Partition is replaced by keys.
type LookupRequest struct {
	ReadRequest
	Fields []string
	// Keys has a column for each of Fields, in that field's type, with no nulls or repeated rows.
	Keys Batch
}

// FileReader is a source that stores files beside its records, as MongoDB does in GridFS.
type FileReader interface {
	// ReadFile returns a file's bytes. If it is missing or damaged, the error is a [BadRecord] one.
	ReadFile(ctx context.Context, request FileRequest) ([]byte, error)
}

// FileRequest names a file.
type FileRequest struct {
	// Bucket is empty for the system's default. ID is Extended JSON.
	Bucket string
	ID     JSON
	// MaxBytes is the most to read. Of a larger file nothing is, and the error is [ErrFileTooLarge].
	MaxBytes int64
}

// ErrFileTooLarge is returned, perhaps wrapped, for a file that is larger than its request allows.
var ErrFileTooLarge = errors.New("the file is too large")

// NativeRenderer shows native values to people. An endpoint that deals in them must have it.
type NativeRenderer interface {
	// AppendNativeJSON appends value as JSON, with no I/O. Different values give different JSON.
	AppendNativeJSON(dst []byte, native *Native, value []byte) []byte
}

// Lister is a source that can list its entities, for `ferry init` and `ferry copy`.
type Lister interface {
	// List names the entities that together hold each record once, and the views.
	List(ctx context.Context) ([]Listing, error)
}

// Listing is one entity that a [Lister] found.
type Listing struct {
	Name string // as Discover takes it
	// Target is the same name as a sink would take it, to give a copy the same name.
	Target string
	// Qualified is the same name as [LeaveBehind] takes it, if that is another.
	Qualified string
	// View means that its rows are kept elsewhere, so that it is copied only on request.
	View bool
	// Kind is what to call such an entity if "view" would be wrong, such as "foreign table".
	Kind string
}
