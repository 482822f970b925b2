package source

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

var keyLimits = registry.BatchLimits{Rows: 4096, Bytes: 1 << 20}

// round is the changes between two cluster times. Its snapshot is the later time, so it holds nothing on the server.
type round struct {
	*Source
	log      registry.Log
	after    bson.Timestamp
	until    server.Moment
	snapshot string
	next     position
	// followed has the collections of which some entry wants changes.
	followed map[string]*followed
}

// followed is one collection's part in a round.
type followed struct {
	entries []int
	id      registry.Field
	// keys gather the dirty ids, for each entry. They are made on first use.
	keys     []*decode.Decoder
	allDirty bool
}

func (s *Source) BeginRound(ctx context.Context, log registry.Log, from registry.Position) (registry.Round, error) {
	r := &round{Source: s, log: log, followed: map[string]*followed{}}
	if err := json.Unmarshal(from, &r.next); err != nil {
		return nil, fmt.Errorf("reading the stored position in the change stream: %w", err)
	}
	r.after = r.next.Time
	head, err := s.Head(ctx)
	if err == nil {
		err = s.moveTo(ctx, &r.next, head)
	}
	if err == nil {
		err = r.checkCatalog(ctx)
	}
	if err != nil {
		return nil, err
	}
	r.until, r.snapshot = head.Moment, s.live.snapshotAt(head.Time)
	return r, nil
}

// checkCatalog finds the collections that have been replaced, and refuses what a sync can't mend.
func (r *round) checkCatalog(ctx context.Context) error {
	var names []string
	for i := 0; i < len(r.log.Entries) && !r.log.WholeSchema; i++ {
		names = append(names, r.log.Entries[i].Entity.Name)
	}
	catalog, err := r.Catalog(ctx, names...)
	if err != nil {
		return err
	}
	replaced := map[string]string{}
	for i, entry := range r.log.Entries {
		entity := entry.Entity
		was, err := DetailOf(entity)
		if err != nil {
			return err
		}
		if problem := unfollowable(was.Collection, catalog); problem != nil {
			return registry.Refusal{*problem}
		}
		if len(entry.Selections) == 0 || whyNotLogged(was.Collection) != "" {
			continue
		}
		if r.followed[entity.Name] == nil {
			id, _ := fieldNamed(entity, "_id")
			r.followed[entity.Name] = &followed{id: id}
		}
		f, identity := r.followed[entity.Name], catalog.Identity(catalog[entity.Name])
		last, found := r.next.Replaced[entity.Name]
		if !found {
			last = entity.Identity
		}
		if f.entries, f.allDirty = append(f.entries, i), identity != last; identity != entity.Identity {
			replaced[entity.Name] = identity
		}
	}
	if r.next.Replaced = replaced; !r.log.WholeSchema {
		return nil
	}
	var refusal registry.Refusal
	for _, name := range unread(r.log, catalog) {
		if _, known := slices.BinarySearch(r.next.Others, name); !known {
			refusal = append(refusal, registry.Problem{Subject: name, Message: fmt.Sprintf("the source has a new collection, `%s`", name)})
		}
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

func (r *round) Snapshot() string { return r.snapshot }

func (*round) Close() {}

func (r *round) Changes(ctx context.Context, emit func(registry.Changed) error) (registry.Position, error) {
	names := slices.Sorted(maps.Keys(r.followed))
	err := r.Events(ctx, append([]string{}, names...), r.after, r.until, func(event server.Event) error { return r.take(event, emit) })
	for i := 0; err == nil && i < len(names); i++ {
		err = r.followed[names[i]].flush(emit)
	}
	if err != nil {
		return nil, err
	}
	r.live.raise(r.until.Time)
	return json.Marshal(r.next)
}

func (r *round) take(event server.Event, emit func(registry.Changed) error) error {
	f := r.followed[string(event.Collection)]
	if event.ID.Type == rawbson.Absent {
		for name, each := range r.followed {
			each.allDirty = each.allDirty || event.Collection == nil || each == f || name == string(event.RenamedTo)
		}
		return nil
	}
	if f == nil {
		return nil
	}
	if known, watched := r.next.FieldOrders[string(event.Collection)]; watched && !known.add(event.ID) {
		return ambiguousIDs(string(event.Collection))
	}
	if f.allDirty = f.allDirty || !findsItself(f.id, event.ID); f.allDirty {
		return nil
	}
	for _, entry := range f.entries[len(f.keys):] {
		f.keys = append(f.keys, decode.New(r.log.Entries[entry].Selections, decode.Source, keyLimits, func(batch registry.Batch) error {
			return emit(registry.Changed{Entry: entry, Kind: registry.Dirty, Batch: batch})
		}))
	}
	key := rawbson.Wrap("_id", event.ID).Data
	for _, keys := range f.keys {
		if err := keys.Add(key); err != nil {
			return err
		}
	}
	return nil
}

func (f *followed) flush(emit func(registry.Changed) error) (err error) {
	for i := 0; err == nil && i < len(f.entries); i++ {
		if f.allDirty {
			err = emit(registry.Changed{Entry: f.entries[i], Kind: registry.AllDirty})
		} else if f.keys != nil {
			err = f.keys[i].Flush()
		}
	}
	return err
}
