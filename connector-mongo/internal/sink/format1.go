package sink

import (
	"bytes"
	"encoding/json"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// format1 has the fields that only a record of format 1 has.
type format1 struct {
	// Loaded is the UUID of the collection that the run loads, once that is ready.
	Loaded []byte `bson:"uuid"`
	// Owed is what a collection lacks until it is finished.
	Owed *struct {
		// UUID is the collection's, or nil while it is being created.
		UUID    []byte         `bson:"uuid"`
		Options []byte         `bson:"options"`
		Indexes []server.Index `bson:"indexes"`
	} `bson:"owed"`
}

var format1Fields = server.Command("uuid", 1, "owed", 1)

// upgrade turns a record of format 1 into today's.
func (r storedTargetRecord) upgrade(current, staging server.Collection) (record registry.TargetRecord, err error) {
	record = registry.TargetRecord{Target: r.Target, Turn: r.Turn, Run: r.Run}
	if owed := r.Format1.Owed; owed != nil && (owed.UUID == nil || bytes.Equal(owed.UUID, current.UUID)) {
		record.Owed = stepsFor(owed.Options, owed.Indexes)
	}
	switch loaded := r.Format1.Loaded; {
	case loaded == nil:
	case bytes.Equal(loaded, staging.UUID):
		record.Prepared = new(shapeOf(current))
		record.Sink, err = json.Marshal(sinkPart{StagingUUID: loaded})
	default:
		// Format 1 doesn't say whether the run staged its documents. Either way, none of them wait for a swap.
		record.Prepared, record.Published = new(shapeOf(server.Collection{UUID: loaded})), true
	}
	return record, err
}
