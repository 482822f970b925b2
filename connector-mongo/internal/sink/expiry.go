package sink

import (
	"context"
	"fmt"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// A followed target must lose a document only when its source does. So a TTL index is built without expireAfterSeconds, and the
// expiry becomes an owed step. At the cutover collMod adds it, which takes no time.

const expiryField = "expireAfterSeconds"

// expiry is a TTL index or, with no key, the option of a clustered collection.
type expiry struct{ server.Index }

func expires(index server.Index) bool { return index.Field(expiryField).Type != rawbson.Absent }

func (e expiry) seconds() rawbson.Value { return e.Field(expiryField) }

func (e expiry) clustered() bool { return e.Field("key").Type == rawbson.Absent }

func (e expiry) describe(collection string) string {
	return fmt.Sprintf("let %s on %s expire documents after %s seconds", e.Name(), collection, rawbson.AppendAnyJSON(nil, e.seconds()))
}

func withoutExpiry(index server.Index) server.Index {
	return marshal(slices.DeleteFunc(server.FieldsOf(index), func(field bson.E) bool { return field.Key == expiryField }))
}

func indexNamed(indexes []server.Index, name string) server.Index {
	if at := slices.IndexFunc(indexes, func(index server.Index) bool { return index.Name() == name }); at >= 0 {
		return indexes[at]
	}
	return nil
}

func (o owed) hasExpiry(name string) bool {
	return slices.ContainsFunc(o.expiries, func(e expiry) bool { return e.Name() == name })
}

// expiringIndexes are the TTL indexes as they will be in the end.
func (o owed) expiringIndexes() (indexes []server.Index) {
	for _, e := range o.expiries {
		if !e.clustered() {
			indexes = append(indexes, e.Index)
		}
	}
	return indexes
}

// oweExpiry postpones every expiry of a followed target. existing is the zero value for a new collection.
func (p *planner) oweExpiry(existing server.Collection) error {
	later, err := owedBy(p.Owes)
	if err != nil || !p.Spec.Followed {
		return err
	}
	all := slices.Concat(p.detail.Indexes, later.indexes)
	if existing.Name == "" {
		existing.Options = p.detail.Options
	}
	if seconds := existing.Option(expiryField); seconds.Type != rawbson.Absent {
		all = append(all, marshal(server.Command("name", "_id_", expiryField, seconds)))
	}
	for _, index := range all {
		if expires(index) && !later.hasExpiry(index.Name()) {
			p.Owes = append(p.Owes, newStep(registry.StepTTLIndex, index.Name(), stepDetail{Index: index}))
		}
	}
	return nil
}

// withoutOwedExpiry returns the indexes to build now, without the expiries that are owed. It leaves out a TTL index that exists already,
// whatever its expiry.
func (s Sink) withoutOwedExpiry(ctx context.Context, t *target, collection server.Collection, indexes []server.Index) (now []server.Index, _ error) {
	if len(t.owed.expiries) == 0 {
		return indexes, nil
	}
	present, err := s.Indexes(ctx, collection)
	for _, index := range indexes {
		if !t.owed.hasExpiry(index.Name()) {
			now = append(now, index)
		} else if indexNamed(slices.Concat(present, now), index.Name()) == nil {
			now = append(now, withoutExpiry(index))
		}
	}
	return now, err
}

func (s Sink) setExpiry(ctx context.Context, t *target, collection server.Collection, e expiry, seconds any) error {
	if e.clustered() {
		return s.alter(ctx, t, collection, "collMod", expiryField, seconds)
	}
	return s.alter(ctx, t, collection, "collMod", "index", server.Command("name", e.Name(), expiryField, seconds))
}

// stopExpiry stops the owed expiries that the collection has now.
func (s Sink) stopExpiry(ctx context.Context, t *target, collection server.Collection, stopIndex func(expiry) error) error {
	if len(t.owed.expiries) == 0 {
		return nil
	}
	present, err := s.Indexes(ctx, collection)
	for i := 0; err == nil && i < len(t.owed.expiries); i++ {
		switch e := t.owed.expiries[i]; {
		case e.clustered() && collection.Option(expiryField).Type != rawbson.Absent:
			err = s.RefuseIfForbidden(s.setExpiry(ctx, t, collection, e, "off"), t.name, "dbAdmin")
		case expires(indexNamed(present, e.Name())):
			err = stopIndex(e)
		}
	}
	return err
}

// removeExpiry drops the TTL indexes, since nothing else takes an expiry away. Finish builds them again.
func (s Sink) removeExpiry(ctx context.Context, t *target, collection server.Collection) error {
	return s.stopExpiry(ctx, t, collection, func(e expiry) error {
		if err := s.alter(ctx, t, collection, "dropIndexes", "index", e.Name()); err != nil || !e.Unique() {
			return err
		}
		return s.createIndexes(ctx, t, collection, []server.Index{e.Index})
	})
}

// suspendExpiry switches expiry off quickly, for a cutover that is given up. It sets the longest expiry that the server takes,
// which is 68 years.
func (s Sink) suspendExpiry(ctx context.Context, t *target, collection server.Collection) error {
	return s.stopExpiry(ctx, t, collection, func(e expiry) error { return s.setExpiry(ctx, t, collection, e, math.MaxInt32) })
}

// restoreExpiry gives the collection the expiries that it is owed. If the user may not run collMod, it drops each index and
// builds it again.
func (s Sink) restoreExpiry(ctx context.Context, t *target, collection server.Collection) error {
	if len(t.owed.expiries) == 0 {
		return nil
	}
	present, err := s.Indexes(ctx, collection)
	for i := 0; err == nil && i < len(t.owed.expiries); i++ {
		e := t.owed.expiries[i]
		now := indexNamed(present, e.Name())
		switch {
		case e.clustered():
			err = s.RefuseIfForbidden(s.setExpiry(ctx, t, collection, e, e.seconds()), t.name, "dbAdmin")
		case now == nil:
			err = s.buildIndexes(ctx, t, collection, []server.Index{e.Index})
		case !now.Field(expiryField).Equal(e.seconds()):
			if err = s.setExpiry(ctx, t, collection, e, e.seconds()); server.NotAllowed(err) {
				err = s.rebuild(ctx, t, collection, e.Index)
			}
		}
	}
	return err
}

func (s Sink) rebuild(ctx context.Context, t *target, collection server.Collection, index server.Index) error {
	if err := s.alter(ctx, t, collection, "dropIndexes", "index", index.Name()); err != nil {
		return err
	}
	return s.buildIndexes(ctx, t, collection, []server.Index{index})
}
