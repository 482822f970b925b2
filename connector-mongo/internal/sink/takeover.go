package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// MongoDB has no lock that a frozen process would lose. So when a process takes a target over, it shuts the earlier holder out in
// three ways:
//
//   - A holder writes documents only under a permit, which is an expiry time, usually 400 ms away, in the target record. A
//     takeover waits until the last permit has expired. Each update and delete carries the expiry, and the server refuses one
//     that comes later. An insert can't carry a condition, so there the process checks the time itself, just before it sends.
//   - Each command has the holder's name as its comment. A takeover kills those that are still running.
//   - A holder swaps or drops a target only by a rename that involves a staging collection named after the holder. A takeover
//     renames or drops that collection, so a late rename fails.

const (
	shortestPermit = 400 * time.Millisecond
	longestPermit  = time.Minute
	// codeExpired is ConversionFailure, by which [permit.condition] fails.
	codeExpired         = 241
	codeBuildingIndexes = 12587
)

// permit lets a holder write to a target until a time on the server's clock.
type permit struct {
	target, holder string
	// attempt, if set, is the name of the attempt that uses it.
	attempt string
	length  time.Duration
	asked   time.Time
	until   bson.DateTime
}

// The fields of a command's comment.
const (
	holderField  = "ferry_holder"
	attemptField = "ferry_attempt"
)

func attemptName(lease registry.Lease) string {
	return fmt.Sprint(lease.Run, " ", lease.Flow, " ", lease.Index, " ", lease.Epoch)
}

// renew gets a new permit once half of the last has gone by.
func (s Sink) renew(ctx context.Context, p *permit) error {
	for time.Since(p.asked) >= p.length/2 {
		roundTrip, err := s.RoundTrip(ctx)
		if err != nil {
			return err
		}
		asked := time.Now()
		p.length = min(max(p.length, shortestPermit, 40*roundTrip), longestPermit)
		until := server.Command("$max", bson.A{"$until", server.Command("$add", bson.A{"$$NOW", p.length.Milliseconds()})})
		reply, err := s.Ask(ctx, server.Command(
			"findAndModify", targetRecordsName, "query", server.Command("_id", p.target, "holder", p.holder, "run", server.Command("$ne", "")),
			"update", bson.A{server.Command("$set", server.Command("until", until))},
			"new", true, "fields", server.Command("until", 1), "writeConcern", server.Command("w", 1)))
		if err != nil {
			return err
		}
		granted := reply.Field("value").Field("until")
		if granted.Type != rawbson.Date {
			return s.explainLostPermit(ctx, p)
		}
		if p.asked, p.until = asked, bson.DateTime(granted.Int()); time.Since(asked) >= p.length/2 {
			if err := p.lengthen(); err != nil {
				return err
			}
		}
	}
	return nil
}

// lengthen doubles the length of the next permit, after one has proved too short for a slow server or network.
func (p *permit) lengthen() error {
	if p.length >= longestPermit {
		return registry.Classify(registry.Transient, errors.New("the server takes too long to start on a command"))
	}
	p.length, p.asked = 2*p.length, time.Time{}
	return nil
}

func (s Sink) explainLostPermit(ctx context.Context, p *permit) error {
	statuses, err := s.readStatuses(ctx, []string{p.target})
	if err == nil {
		err = statuses[0].ConfirmHolder(p.holder)
	}
	if err == nil { // a majority has yet to hear of the change
		err = fmt.Errorf("`%s` was taken over: %w", p.target, registry.ErrStaleLease)
	}
	return err
}

// condition is an expression for an update or a delete. It is true, and the server fails to evaluate it once the permit has run out.
func (p *permit) condition() bson.D { return failsFrom(p.until) }

// deleteCondition is [permit.condition] for the statements of a bulk delete, which gives the expiry as the variable `until`.
var deleteCondition = rawbson.Doc(marshal(failsFrom("$$until")))

func failsFrom(expiry any) bson.D {
	valid := server.Command("$lt", bson.A{"$$NOW", expiry})
	return server.Command("$toInt", server.Command("$cond", bson.A{valid, "1", "expired"}))
}

// shutOut is called once some target records have a new holder. It returns when the earlier holders can no longer change
// anything.
func (s Sink) shutOut(ctx context.Context, swaps []swap) error {
	swaps = slices.DeleteFunc(slices.Clone(swaps), func(each swap) bool {
		misnamed := each.from.staging.Name != "" && each.from.staging.Name != stagingName(each.to.Target, each.to.Holder)
		return each.from.Record.Run == "" || each.from.Record.Holder == each.to.Holder && !misnamed
	})
	if len(swaps) == 0 {
		return nil
	}
	var names, holders []string
	for _, each := range swaps {
		names, holders = append(names, each.to.Target), append(holders, each.from.Record.Holder)
	}
	if err := s.endWrites(ctx, names, holderField, slices.Compact(holders)); err != nil {
		return err
	}
	own, err := s.OwnCollections(ctx)
	for i := 0; err == nil && i < len(swaps); i++ {
		err = s.takeStaging(ctx, swaps[i], own)
	}
	if err != nil {
		return err
	}
	catalog, err := s.Catalog(ctx, names...)
	// The earlier holder may have swapped or dropped a target at the last moment.
	if err == nil && slices.ContainsFunc(swaps, func(each swap) bool {
		return each.from.staging.Name != "" && bytes.Equal(catalog[each.to.Target].UUID, each.from.StagingUUID) ||
			each.from.current.Name != "" && catalog[each.to.Target].Name == ""
	}) {
		return registry.ErrRecordChanged
	}
	return err
}

// endWrites waits until the targets' current permits have expired. It then kills the commands whose comment has one of the values
// in that field.
func (s Sink) endWrites(ctx context.Context, targets []string, field string, values []string) error {
	stages := bson.A{
		server.Command("$match", server.Command("_id", server.Command("$in", targets), "until", server.Command("$exists", true))),
		server.Command("$group", server.Command("_id", nil, "left", server.Command("$max", server.Command("$subtract", bson.A{"$until", "$$NOW"})))),
	}
	err := s.Aggregate(ctx, server.Collection{Name: targetRecordsName}, stages, server.Pace{}, func(result []byte) error {
		left := time.Duration(rawbson.Doc(result).Field("left").Int()) * time.Millisecond
		return registry.Sleep(ctx, min(left, longestPermit))
	})
	if err != nil {
		return err
	}
	return s.EndOperations(ctx, field, values)
}

// takeStaging gives the staged documents the new holder's name, and drops the target's other staging collections.
func (s Sink) takeStaging(ctx context.Context, each swap, own server.Catalog) error {
	name := stagingName(each.to.Target, each.to.Holder)
	for _, staging := range keptFor(own, stagingPrefix, each.to.Target) {
		var err error
		switch {
		case staging.Name == name:
		case bytes.Equal(staging.UUID, each.from.StagingUUID):
			err = afterIndexBuilds(ctx, func() error { return s.Rename(ctx, staging, name) })
		default:
			err = s.drop(ctx, staging)
		}
		if err != nil && !wasDroppedOrRenamed(err) {
			return err
		}
	}
	return nil
}

func wasDroppedOrRenamed(err error) bool {
	return server.HasCode(err, server.CodeUUIDMismatch, server.CodeNamespaceNotFound)
}

// afterIndexBuilds repeats a rename, which the server refuses while it builds an index.
func afterIndexBuilds(ctx context.Context, rename func() error) error {
	for {
		if err := rename(); !server.HasCode(err, codeBuildingIndexes) {
			return err
		}
		if err := registry.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}
