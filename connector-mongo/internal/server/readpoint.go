package server

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

// ReadPoint says which writes a read sees. The zero ReadPoint sees whatever a majority has.
type ReadPoint struct {
	// Time is a cluster time. The read sees all the writes up to it.
	Time bson.Timestamp
	// Exact asks for a snapshot at Time, which hides later writes. If the server no longer has that snapshot when the read begins,
	// the read sees later writes too.
	Exact bool
}

// snapshotCodes are SnapshotTooOld, SnapshotUnavailable and StaleChunkHistory. Before version 8 a capped collection gives the second.
var snapshotCodes = []int{239, 246, 272}

func (p ReadPoint) concern() bson.D {
	switch {
	case p.Time.IsZero():
		return committed
	case p.Exact:
		return Command("level", "snapshot", "atClusterTime", p.Time)
	}
	return With(committed, "afterClusterTime", p.Time)
}

// read runs a command that opens a cursor on a collection, at its read point.
func (db *Database) read(ctx context.Context, from Collection, command bson.D, pace Pace, visit func([]byte) error) error {
	begun := false
	err := db.each(ctx, from.Pin(With(command, "readConcern", from.At.concern())), pace, func(document []byte) error {
		begun = true
		return visit(document)
	})
	switch {
	case !from.At.Exact || !HasCode(err, snapshotCodes...):
		return from.Explain(err)
	case begun:
		return fmt.Errorf("%w: %w", registry.ErrSnapshotLost, err)
	}
	from.At.Exact = false
	return db.read(ctx, from, command, pace, visit)
}
