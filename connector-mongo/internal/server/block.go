package server

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/registry"
)

// OtherDatabases lists the cluster's other databases, apart from admin, config and local. It fails if the user may not see them all.
func (db *Database) OtherDatabases(ctx context.Context) (names []string, _ error) {
	var list struct{ Databases []struct{ Name string } }
	reply, err := db.ask(ctx, "admin", Command("listDatabases", 1, "nameOnly", true, "authorizedDatabases", false))
	if err == nil {
		err = bson.Unmarshal(reply.Data, &list)
	}
	for _, each := range list.Databases {
		if !slices.Contains([]string{"admin", "config", "local", db.Name}, each.Name) {
			names = append(names, each.Name)
		}
	}
	return names, err
}

// BlockWrites sets or lifts the cluster's user write block. Setting it waits for open transactions,
// until the deadline of ctx, which the driver passes to the server.
func (db *Database) BlockWrites(ctx context.Context, blocked bool) error {
	_, err := db.ask(ctx, "admin", Command("setUserWriteBlockMode", 1, "global", blocked))
	return err
}

// AwaitTransactions returns once the cluster's transactions that are open now have ended. The server doesn't say which databases
// they use, or whether they have written. It takes the privilege `inprog`.
func (db *Database) AwaitTransactions(ctx context.Context) error {
	// The server lists the running transactions and then the idle ones, so one look can miss a transaction that wakes in between.
	const emptyLooks = 5
	for began, empty := time.Now(), 0; empty < emptyLooks; empty++ {
		stages := bson.A{
			Command("$currentOp", Command("allUsers", true, "idleSessions", true)),
			Command("$match", Command("transaction.parameters.autocommit", false, "transaction.timeOpenMicros", Command("$gte", time.Since(began).Microseconds()))),
			Command("$limit", 1),
			Command("$project", Command("type", 1)),
		}
		reply, err := db.ask(ctx, "admin", Command("aggregate", 1, "pipeline", stages, "cursor", bson.D{}))
		if open := firstBatch(reply); err == nil && open.Next() {
			empty, err = -1, registry.Sleep(ctx, 10*time.Millisecond)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
