package core

import (
	"context"
	"encoding/json"
)

// Prover is a source that can prove cheaply that an entity has not changed. Without it, or where it is in doubt,
// verification reads and shapes the whole entity again.
type Prover interface {
	// Mark notes how the entities stand, in the order given, before a run reads any of them. The marks are stored
	// with the run. It writes nothing, and reads no records. An entity that it can prove nothing of gets nil.
	Mark(ctx context.Context, entities []Entity) ([]json.RawMessage, error)
	// Prove counts the entity's records, as [Counter.Count] does, and says whether each is as it was at the mark.
	// The engine finds deletions from the count. It is a [Refusal] if the entity is no longer the one that was discovered.
	Prove(ctx context.Context, entity Entity, mark json.RawMessage) (Proof, error)
}

// Proof is the result of [Prover.Prove].
type Proof struct {
	Count int64
	// Unchanged promises that every record counted was there at the mark, and reads the same now. In any doubt it is false.
	Unchanged bool
}

// SnapshotCounter is a [Snapshotter] that can count in a snapshot, for --as-of-start.
type SnapshotCounter interface {
	// CountIn is [Counter.Count] as of a snapshot. The error wraps [ErrSnapshotLost] if that is gone.
	CountIn(ctx context.Context, entity Entity, snapshot string) (int64, error)
}

// ServerProbe is a source or sink whose addresses can't tell a server from a physical clone of it.
type ServerProbe interface {
	// Server says how the server is reached and which history it has, such as its host, port and timeline. It is stored and
	// shown: no secrets. A resume that finds another needs --accept-changes, and is verified by a full comparison.
	Server(ctx context.Context) (string, error)
	// Signal leaves a temporary mark, such as an advisory lock, that shows only on this server until lower is called.
	// With Sees, it tells whether two connections lead to one server. It stores nothing.
	Signal(ctx context.Context, signal int64) (lower func(), err error)
	// Sees reports whether a signal that another connection raised shows here. It is also true if
	// either server may be a live replica of the other.
	Sees(ctx context.Context, signal int64) (bool, error)
}

// Exception is something that keeps a run's verdict from being "verified" alone, although no check has failed.
// The verdict adds up those of one kind, as in "verified, except: 3 rules left behind".
type Exception struct {
	// Kind is a stable name for programs, such as "rules_left_behind".
	Kind string `json:"kind"`
	// Count is how many things it is about. With 0, the verdict has One alone, once.
	Count int64 `json:"count,omitempty"`
	// One and Many follow the count: "rule left behind" and "rules left behind".
	One  string `json:"one"`
	Many string `json:"many,omitempty"`
	// Detail names the things, for the reports.
	Detail string `json:"detail,omitempty"`
}
