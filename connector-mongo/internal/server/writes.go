package server

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
)

// Writes is a standalone server's counters of the writes to one collection, as text. They last until it restarts. The server
// counts a command when it ends, and the storage engine counts a document before it commits. So if two readings are equal, no
// write happened between them, not even one that was under way at either.
type Writes string

// writeStages give one document with a collection's name and its [Writes], or a null if the server lacks a count.
func writeStages(name string) bson.A {
	counts := bson.A{Command("$toString", "$latencyStats.writes.ops")}
	for _, count := range []string{"insert calls", "modify", "update calls", "remove calls", "truncate calls"} {
		counts = append(counts, " ", Command("$toString", "$storageStats.wiredTiger.cursor."+count))
	}
	return bson.A{
		Command("$collStats", Command("latencyStats", bson.D{}, "storageStats", bson.D{})),
		Command("$project", Command("name", Command("$literal", name), "writes", Command("$concat", counts))),
	}
}

// WritesOf returns the counts of the named collections, with a round trip for many. One that has none gets "".
func (db *Database) WritesOf(ctx context.Context, names []string) (map[string]Writes, error) {
	const perCommand = 100
	writes := make(map[string]Writes, len(names))
	for chunk := range slices.Chunk(names, perCommand) {
		stages := writeStages(chunk[0])
		for _, name := range chunk[1:] {
			stages = append(stages, Command("$unionWith", Command("coll", name, "pipeline", writeStages(name))))
		}
		err := db.each(ctx, Command("aggregate", chunk[0], "pipeline", stages, "cursor", bson.D{}), Pace{}, func(document []byte) error {
			if counts := rawbson.Doc(document).Field("writes"); counts.Type == rawbson.String {
				writes[string(rawbson.Doc(document).Field("name").Text())] = Writes(counts.Text())
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return writes, nil
}

// CountThenWrites counts the documents that match a query, if any, and then takes the collection's [Writes], in one round trip.
func (db *Database) CountThenWrites(ctx context.Context, of Collection, query bson.D) (count int64, writes Writes, err error) {
	stages := bson.A{Command("$count", "n"), Command("$unionWith", Command("coll", of.Name, "pipeline", writeStages(of.Name)))}
	if query != nil {
		stages = slices.Insert(stages, 0, any(Command("$match", query)))
	}
	err = db.Aggregate(ctx, of, stages, Pace{}, func(document []byte) error {
		if counts := rawbson.Doc(document).Field("writes"); counts.Type == rawbson.String {
			writes = Writes(counts.Text())
		} else if n := rawbson.Doc(document).Field("n"); n.Type != rawbson.Absent {
			count = n.Int()
		}
		return nil
	})
	return count, writes, err
}
