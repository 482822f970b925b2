package sink

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// partitionID identifies what is kept for one partition of a target.
func partitionID(target string, lease registry.Lease) bson.D {
	return server.Command("target", target, "run", lease.Run, "flow", lease.Flow, "partition", int64(lease.Index))
}

// markBegun notes in `_ferry_attempts` that an attempt has begun, before it writes anything. It reports whether it is the
// partition's first.
func (s Sink) markBegun(ctx context.Context, target string, lease registry.Lease) (first bool, err error) {
	id := partitionID(target, lease)
	err = s.Write(ctx, server.Command("insert", attemptsName, "documents", bson.A{server.Command("_id", id, "format", format)}))
	if server.HasCode(err, server.CodeDuplicateKey) {
		_, err = s.Update(ctx, attemptsName, bson.A{server.Command("q", server.Command("_id", id), "u", server.Command("$max", server.Command("epoch", lease.Epoch)))})
		return false, err
	}
	return true, err
}

// repeat is the mark of a partition that was begun more than once.
type repeat struct {
	ID struct {
		Partition int `bson:"partition"`
	} `bson:"_id"`
	// Epoch is the highest of the attempts after the first.
	Epoch int64 `bson:"epoch"`
}

func (s Sink) repeats(ctx context.Context, run, flow string) (list []repeat, err error) {
	filter := server.Command("_id.run", run, "_id.flow", flow, "epoch", server.Command("$exists", true))
	err = s.Find(ctx, server.Collection{Name: attemptsName}, server.Command("filter", filter), server.Pace{}, server.Into(&list))
	return list, err
}
