package server

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// Ask runs a command with no write concern of its own, and returns the reply.
func (db *Database) Ask(ctx context.Context, command bson.D) (rawbson.Value, error) {
	return db.ask(ctx, db.Name, command)
}

func (db *Database) ask(ctx context.Context, database string, command bson.D) (rawbson.Value, error) {
	s, err := db.connect(ctx)
	if err != nil {
		return rawbson.Value{}, err
	}
	reply, err := s.client.Database(database).RunCommand(ctx, command).Raw()
	return rawbson.Doc(reply), classify(ctx, err)
}

// firstBatch walks the documents in the reply to a command that opens a cursor. It suits a result that fits one batch.
func firstBatch(reply rawbson.Value) rawbson.Iter {
	return rawbson.Walk(reply.Field("cursor").Field("firstBatch").Data)
}

// Update is [Database.Write] for update statements. It returns how many documents they matched or inserted.
func (db *Database) Update(ctx context.Context, collection string, statements bson.A) (int, error) {
	s, err := db.connect(ctx)
	if err != nil {
		return 0, err
	}
	reply, err := db.Ask(ctx, Command("update", collection, "updates", statements, "writeConcern", s.durable))
	if err != nil {
		return 0, err
	}
	return int(reply.Field("n").Int()), nil
}

// RenameOnto is [Database.Rename], but fails unless the collection to be replaced is there.
func (db *Database) RenameOnto(ctx context.Context, from, to Collection) error {
	replaced := bson.Binary{Subtype: bson.TypeBinaryUUID, Data: to.UUID}
	return db.write(ctx, "admin", from.Pin(Command("renameCollection", db.Name+"."+from.Name, "to", db.Name+"."+to.Name, "dropTarget", replaced)))
}

// RoundTrip is how long the server takes to answer when it has nothing to do.
func (db *Database) RoundTrip(ctx context.Context) (time.Duration, error) {
	s, err := db.connect(ctx)
	if err != nil {
		return 0, err
	}
	return s.roundTrip, nil
}

// EndOperations kills the running commands whose comment has one of the values in a field, and waits until
// they have ended. Without the privileges `inprog` and `killop`, it reaches only those of the same user.
func (db *Database) EndOperations(ctx context.Context, field string, values []string) error {
	scopes := []bson.D{Command("allUsers", true), Command("localOps", true)}
	for len(scopes) > 0 {
		stages := bson.A{
			Command("$currentOp", scopes[0]),
			Command("$match", Command("command.comment."+field, Command("$in", values))),
			Command("$project", Command("opid", 1)),
		}
		reply, err := db.ask(ctx, "admin", Command("aggregate", 1, "pipeline", stages, "cursor", bson.D{}))
		if NotAllowed(err) {
			scopes = scopes[1:]
			continue
		}
		running := false
		for it := firstBatch(reply); err == nil && it.Next(); {
			running = true
			if _, err = db.ask(ctx, "admin", Command("killOp", 1, "op", it.Value().Field("opid"))); NotAllowed(err) {
				err = nil // it is waited for instead
			}
		}
		if err != nil || !running {
			return err
		}
		if err := registry.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
