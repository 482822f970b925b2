package server

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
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
