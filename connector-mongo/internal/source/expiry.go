package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

var _ registry.Expirer = (*Source)(nil)

var errNotExpiry = errors.New("a change is no expiry")

// ExpiredSince implements [registry.Expirer]. The stream shows an expiry as a plain deletion. So each deleted document is looked up
// as it was at the position, which works while the server keeps that snapshot: five minutes, by default.
func (s *Source) ExpiredSince(ctx context.Context, entity registry.Entity, from registry.Position) (expiry registry.Expiry, _ error) {
	var since position
	if err := json.Unmarshal(from, &since); err != nil {
		return expiry, fmt.Errorf("reading the stored position in the change stream: %w", err)
	}
	catalog, err := s.Catalog(ctx, entity.Name)
	collection, exists := catalog[entity.Name]
	if err != nil || !exists || whyNotLogged(collection) != "" {
		return expiry, err
	}
	head, err := s.Head(ctx)
	if err != nil {
		return expiry, err
	}
	rules, err := s.expiryRules(ctx, collection, head.Time)
	if err != nil {
		return expiry, err
	}
	collection.At = server.ReadPoint{Time: since.Time, Exact: true}
	var deleted []server.Key
	confirm := func() error {
		expired := 0
		clauses := server.Command("filter", server.Command("$or", rules), "projection", server.Command("_id", 1))
		err := s.FindKeys(ctx, collection, []string{"_id"}, deleted, clauses, server.Pace{}, func([]byte) error { expired++; return nil })
		if err == nil && expired != len(deleted) {
			return errNotExpiry
		}
		expiry.Count, deleted = expiry.Count+int64(expired), nil
		return err
	}
	err = s.Events(ctx, []string{entity.Name}, since.Time, head.Moment, func(event server.Event) error {
		if !event.Delete || rules == nil {
			return errNotExpiry
		}
		if deleted = append(deleted, server.Key{{Type: event.ID.Type, Data: slices.Clone(event.ID.Data)}}); len(deleted) < keyLimits.Rows {
			return nil
		}
		return confirm()
	})
	if err == nil && deleted != nil {
		err = confirm()
	}
	if errors.Is(err, errNotExpiry) || errors.Is(err, registry.ErrHistoryLost) || errors.Is(err, registry.ErrSnapshotLost) {
		return expiry, nil
	}
	expiry.Only = err == nil
	return expiry, err
}

// expiryRules returns a query for each TTL index of a collection, and for its own expiry if it is clustered. Each matches the
// documents that have expired by a cluster time.
func (s *Source) expiryRules(ctx context.Context, collection server.Collection, now bson.Timestamp) (rules bson.A, _ error) {
	add := func(field string, lifetime, partial rawbson.Value) {
		if lifetime.Type == rawbson.Absent {
			return
		}
		seconds, _ := bson.RawValue{Type: bson.Type(lifetime.Type), Value: lifetime.Data}.AsInt64OK()
		endOfSecond := int64(now.T) + 1
		all := bson.A{server.Command(field, server.Command("$lt", bson.DateTime((endOfSecond-seconds)*1000)))}
		if partial.Type != rawbson.Absent {
			all = append(all, bson.Raw(partial.Data))
		}
		rules = append(rules, server.Command("$and", all))
	}
	add("_id", collection.Option("expireAfterSeconds"), rawbson.Value{})
	indexes, err := s.Indexes(ctx, collection)
	for _, index := range indexes {
		if key := rawbson.Walk(index.Field("key").Data); key.Next() {
			add(string(key.Name()), index.Field("expireAfterSeconds"), index.Field("partialFilterExpression"))
		}
	}
	return rules, err
}
