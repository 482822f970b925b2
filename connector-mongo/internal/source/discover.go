package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/infer"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// maxUnread is the most fields that are described although no flow reads them. The engine lists them, and suggests them for a
// misspelled name.
const maxUnread = 100

func (s *Source) Discover(ctx context.Context, requests []registry.EntityRequest) ([]registry.Entity, error) {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return nil, s.RefuseIfForbidden(err, "", "read")
	}
	entities := make([]registry.Entity, len(requests))
	problems := make([]registry.Refusal, len(requests))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(s.Workers)
	scans := make(chan struct{}, s.Workers)
	for i, request := range requests {
		collection, found := catalog[request.Name]
		entities[i] = registry.Entity{Name: request.Name, System: rawbson.System, Identity: catalog.Identity(collection), Schemaless: true, Live: request.Live}
		if !found {
			problems[i] = registry.Refusal{s.missing(request.Name, catalog)}
		} else if !request.IdentityOnly {
			group.Go(func() error {
				survey := survey{Source: s, of: collection, names: append([]string{"_id"}, request.Fields...), joinKeys: request.JoinKeys, all: request.All, live: request.Live, glance: request.Glance, scans: scans}
				err := s.RefuseIfForbidden(survey.describe(ctx, &entities[i], catalog), request.Name, "read")
				if err != nil && !errors.As(err, &problems[i]) {
					return fmt.Errorf("inferring the fields of `%s`: %w", request.Name, err)
				}
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if refusal := slices.Concat(problems...); len(refusal) > 0 {
		return nil, refusal
	}
	return entities, nil
}

func (s *Source) missing(name string, catalog server.Catalog) registry.Problem {
	problem := registry.Problem{
		Subject: name, Message: fmt.Sprintf("the database `%s` has no collection `%s`", s.Name, name), Candidates: userNames(catalog),
	}
	if len(problem.Candidates) == 0 {
		problem.Help = "it has no collections at all: check the database's name"
	}
	return problem
}

func (s *survey) describe(ctx context.Context, entity *registry.Entity, catalog server.Catalog) error {
	detail := Detail{Collection: s.of}
	if s.live {
		detail.Siblings = siblings(catalog)
	}
	plain := detail.Kind == server.KindPlain
	var err error
	if data := catalog.Underlying(s.of); data.Name != "" {
		// A user may be allowed a view and not what lies under it.
		if s.stats, err = s.Stats(ctx, data); err != nil && (plain || !server.NotAllowed(err)) {
			return err
		}
	}
	if entity.Overlaps, err = s.overlaps(ctx, s.of, catalog); err != nil {
		return err
	}
	if plain {
		entity.Whole = infer.Native(rawbson.Document.String())
		if detail.Indexes, err = s.Indexes(ctx, s.of); err != nil {
			return err
		}
	}
	if err := s.run(ctx); err != nil {
		return err
	}
	entity.Sampled, entity.Rows, entity.RowBytes = s.sampled, s.tally.Documents(), s.documentBytes()
	entity.LargestRowBytes = int64(s.tally.Largest)
	if s.sampled {
		entity.Rows = max(entity.Rows, s.stats.Rows)
	}
	entity.Fields, entity.Warnings = s.fields()
	if err := s.scanJoinKeys(ctx, entity); err != nil {
		return err
	}
	keyed, err := s.idsAreUnique(ctx, entity, catalog)
	if err != nil {
		return err
	}
	if mergesStrings(s.of.Option("collation")) {
		markCollated(&registry.Field{Fields: entity.Fields})
	}
	sizes := s.tally.Sizes()
	detail.Sizes = map[string]int64{}
	for i, field := range entity.Fields {
		detail.Sizes[field.Name] = sizes[field.Name]
		if field.Name == "_id" && keyed {
			entity.Key, entity.Fields[i].NotNull = []string{"_id"}, plain
			entity.KeyUnique = plain && !s.stats.Sharded && oneToOne(field, s.sampled)
		}
	}
	if plain {
		entity.Rules = rulesOf(s.Name, entity, detail)
	}
	if plain && s.live && !entity.KeyUnique {
		if entity.KeyUnique, err = s.proveKey(ctx, entity); err != nil {
			return err
		}
	}
	if entity.Definition, err = json.Marshal(detail); err != nil {
		return err
	}
	entity.Detail, err = json.Marshal(withoutValues(detail))
	return err
}

// idsAreUnique reports whether _id can be the key. A view or a time series has no unique index on it, so there the server looks
// for a repeat.
func (s *survey) idsAreUnique(ctx context.Context, entity *registry.Entity, catalog server.Catalog) (bool, error) {
	if s.of.Kind == server.KindPlain || !keepsIDs(s.of, catalog) {
		return s.of.Kind == server.KindPlain, nil
	}
	repeats, err := s.repeatsIDs(ctx, s.of, nil)
	if repeats {
		entity.Warnings = append(entity.Warnings, registry.Problem{
			Kind: registry.WarnRepeatedIDs, Subject: s.of.Name, Column: "_id",
			Message: fmt.Sprintf("`_id` repeats in `%s`, so its records have no key", s.of.Name),
			Help:    "for a key, name columns that are unique under `key:`; into MongoDB, keep `_id` under another name, as `copy` and `init` do in `source_id`",
		})
	}
	return !repeats, err
}

// repeatsIDs reports whether two of the documents that match a filter have one _id.
func (s *Source) repeatsIDs(ctx context.Context, of server.Collection, filter bson.D) (repeats bool, _ error) {
	stages := bson.A{
		server.Command("$match", append(bson.D{}, filter...)),
		server.Command("$group", server.Command("_id", "$_id", "n", server.Command("$sum", 1))),
		server.Command("$match", server.Command("n", server.Command("$gt", 1))),
		server.Command("$limit", 1),
	}
	err := s.Database.Aggregate(ctx, of, stages, server.Pace{}, func([]byte) error {
		repeats = true
		return nil
	})
	return repeats, err
}

// keepsIDs reports whether _id still identifies a document, which some stages of a view undo.
func keepsIDs(c server.Collection, catalog server.Catalog) bool {
	for ; c.Kind == server.KindView; c = catalog[string(c.Option("viewOn").Text())] {
		for stages := rawbson.Walk(c.Option("pipeline").Data); stages.Next(); {
			for _, name := range []string{"$unwind", "$unionWith", "$replaceRoot", "$replaceWith", "$densify"} {
				if stages.Value().Field(name).Type != rawbson.Absent {
					return false
				}
			}
		}
	}
	return true
}

// oneToOne reports whether values of a field that the server tells apart are still different once ferry has converted them. That
// fails for JSON, which forgets the order of keys, and for a numeric, where the double 0.1 and the decimal 0.1 become one value.
func oneToOne(field registry.Field, sampled bool) bool {
	switch field.Type.Kind {
	case registry.KindJSON, registry.KindArray:
		return false
	case registry.KindNumeric:
		return !sampled && field.Seen[rawbson.Double.String()] == 0
	default:
		return true
	}
}

// scanJoinKeys infers the types of the join keys again from all documents, if the survey took only a sample.
func (s *survey) scanJoinKeys(ctx context.Context, entity *registry.Entity) error {
	if !s.sampled || len(s.joinKeys) == 0 {
		return nil
	}
	keys := *s
	keys.names, keys.all = slices.Compact(slices.Sorted(slices.Values(s.joinKeys))), false
	if err := keys.scan(ctx, projection(keys.names, s.head.Sizes(), s.documentBytes())); err != nil {
		return err
	}
	fields, _ := keys.tally.Fields()
	for _, field := range fields {
		if i := slices.IndexFunc(entity.Fields, func(sampled registry.Field) bool { return sampled.Name == field.Name }); i >= 0 {
			entity.Fields[i] = field
		}
	}
	return nil
}

// fields describes the fields that the survey found. It adds some that no flow reads or, under "*", the column `_extra` where
// that is needed.
func (s *survey) fields() (fields []registry.Field, warnings []registry.Problem) {
	fields, open := s.tally.Fields()
	has := func(name string) bool {
		return slices.ContainsFunc(fields, func(field registry.Field) bool { return field.Name == name })
	}
	if s.tally.Documents() == 0 {
		// With no documents to go by, no name is a typo.
		fields = []registry.Field{{Name: "_id", Type: registry.Type{Kind: registry.KindText}, Native: infer.Native(rawbson.ObjectID.String())}}
		for _, name := range s.names {
			if !has(name) {
				fields = append(fields, infer.Mixed(name))
			}
		}
	}
	if !s.all {
		others, _ := s.head.Fields()
		var names []string
		for _, other := range others {
			names = append(names, other.Name)
		}
		most := len(fields) + maxUnread
		for _, name := range append(names, slices.Sorted(slices.Values(s.tally.Passed))...) {
			if len(fields) < most && !has(name) {
				fields = append(fields, infer.Mixed(name))
			}
		}
		return fields, nil
	}
	fields, wide := s.tally.FitRow(fields, s.sampled)
	if !open && !wide && !s.sampled && !s.live {
		return fields, nil
	}
	rest := registry.Field{Name: "_extra", Type: infer.JSON, Native: infer.Native(rawbson.Document.String()), Open: true, Rest: true}
	for has(rest.Name) || slices.Contains(s.names, rest.Name) {
		rest.Name += "_"
	}
	warn := func(kind registry.WarningKind, format string) {
		warnings = append(warnings, registry.Problem{
			Kind: kind, Subject: s.of.Name, Column: rest.Name, Message: fmt.Sprintf(format, s.of.Name, rest.Name),
			Help: "to give such a field a column of its own, name it under `columns:`",
		})
	}
	if open {
		warn(registry.WarnNamesAreData, "`%s` has so many field names that they look like data, so the rare ones go to `%s`")
	}
	if wide {
		warn(registry.WarnTooManyFields, "the documents of `%s` have more fields than a table's row has room for, so some go to `%s`")
	}
	return append(fields, rest), warnings
}
