package source

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const rowSecurityHelp = "connect as a role that policies don't apply to (BYPASSRLS), or set `row_security: true` to copy only the rows that this role sees"

// Discover implements [registry.Source].
func (s *Source) Discover(ctx context.Context, requests []registry.EntityRequest) ([]registry.Entity, error) {
	names := make([]session.Name, len(requests))
	for i, request := range requests {
		names[i], _ = s.db.Resolve(request.Name) // the empty name is not found, and refuseMissing says why
	}
	relations, err := describe(ctx, s.db, names)
	if err != nil {
		return nil, err
	}
	left, err := s.placeLoose(ctx, requests, relations)
	if err != nil {
		return nil, err
	}
	refusal, err := s.refuseMissing(ctx, requests, relations)
	if err != nil {
		return nil, err
	}
	folding, err := findFolding(ctx, s.db, relations)
	if err != nil {
		return nil, err
	}
	entities := make([]registry.Entity, len(requests))
	named := map[uint32]bool{}
	var stored []estimate
	for _, relation := range relations {
		if relation != nil {
			named[relation.OID] = true
		}
	}
	for i, request := range requests {
		if relations[i] == nil {
			continue
		}
		t := table{Relation: relations[i], rowSecurity: s.settings.RowSecurity}
		entities[i] = registry.Entity{Name: request.Name, System: wire.System, Identity: strconv.FormatUint(uint64(t.OID), 10), Live: request.Live}
		if request.IdentityOnly {
			continue
		}
		if problems := t.problems(request); len(problems) > 0 {
			refusal = append(refusal, problems...)
			continue
		}
		if err := t.fill(&entities[i], named, folding); err != nil {
			return nil, err
		}
		if left != nil && left.Subject == request.Name {
			entities[i].Warnings = append(entities[i].Warnings, *left)
		}
		if t.isStored() {
			stored = append(stored, estimate{t, &entities[i]})
			continue
		}
		problems, err := estimateByPlanner(ctx, s.db, t, &entities[i])
		if err != nil {
			return nil, err
		}
		refusal = append(refusal, problems...)
	}
	if len(refusal) > 0 {
		return nil, refusal
	}
	if err := s.noteOverlaps(ctx, entities, relations); err != nil {
		return nil, err
	}
	if err := s.noteRules(ctx, entities, relations); err != nil {
		return nil, err
	}
	if err := s.noteStandby(ctx, entities); err != nil {
		return nil, err
	}
	return entities, measure(ctx, s.db, s.settings.Workers, stored)
}

func describe(ctx context.Context, db *session.DB, names []session.Name) (relations []*catalog.Relation, err error) {
	err = db.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		relations, err = catalog.Describe(ctx, tx.Conn, names)
		return err
	})
	return relations, err
}

func (s *Source) refuseMissing(ctx context.Context, requests []registry.EntityRequest, relations []*catalog.Relation) (registry.Refusal, error) {
	if !slices.Contains(relations, nil) {
		return nil, nil
	}
	listings, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	candidates := make([]string, len(listings))
	for i, listing := range listings {
		candidates[i] = listing.Name
	}
	var refusal registry.Refusal
	for i, request := range requests {
		if relations[i] != nil {
			continue
		}
		name, err := s.db.Resolve(request.Name)
		if catalog.HasRawBytes(request.Name) {
			err = fmt.Errorf("the name of the table `%s` holds bytes that are no characters; rename it, or leave it out", catalog.ShowRawBytes(request.Name))
		} else if err == nil {
			err = fmt.Errorf("there is no table or view `%s` in the schema `%s`", name.Name, name.Schema)
		}
		refusal = append(refusal, registry.Problem{Subject: request.Name, Message: err.Error(), Candidates: candidates})
	}
	return refusal, nil
}

// problems lists why the table can't be read whole.
func (t table) problems(request registry.EntityRequest) []registry.Problem {
	var problems []registry.Problem
	add := func(column, message, help string) {
		problems = append(problems, registry.Problem{Subject: request.Name, Column: column, Message: message, Help: help})
	}
	kinds := []catalog.RelationKind{catalog.Table, catalog.PartitionedTable, catalog.View, catalog.MaterializedView, catalog.ForeignTable}
	if !slices.Contains(kinds, t.Kind) {
		add("", fmt.Sprintf("`%s` is not a table or a view", t.Name), "")
		return problems
	}
	if !t.Can.UseSchema {
		add("", fmt.Sprintf("this role may not use the schema `%s`", t.Name.Schema),
			fmt.Sprintf("run `GRANT USAGE ON SCHEMA %s TO …`", session.Quote(t.Name.Schema)))
	}
	grant := fmt.Sprintf("run `GRANT SELECT ON %s TO …`", t.Name.SQL())
	if !t.Can.Select && len(t.readable()) == 0 {
		add("", fmt.Sprintf("this role may not read `%s`", t.Name), grant)
	} else {
		for _, column := range t.Columns {
			if !column.CanSelect && (request.All || slices.Contains(request.Fields, column.Name)) {
				add(column.Name, fmt.Sprintf("this role may not read the column `%s` of `%s`", column.Name, t.Name), grant)
			}
		}
	}
	if t.RowSecurity && !t.rowSecurity {
		add("", fmt.Sprintf("row-level security may hide rows of `%s` from this role", t.Name), rowSecurityHelp)
	}
	if t.Unreplicated != "" {
		add("", fmt.Sprintf("`%s` is an unlogged table, and this server is a standby, which has none of its rows", t.Unreplicated),
			"read it from the primary, or leave it out")
	}
	for _, column := range t.Columns {
		if catalog.HasRawBytes(column.Name) {
			add("", fmt.Sprintf("the name of the column `%s` of `%s` holds bytes that are no characters", catalog.ShowRawBytes(column.Name), t.Name), "rename the column")
		}
	}
	if t.Unpopulated {
		add("", fmt.Sprintf("the materialized view `%s` has not been populated", t.Name),
			fmt.Sprintf("run `REFRESH MATERIALIZED VIEW %s`", t.Name.SQL()))
	}
	return problems
}

func (t table) readable() []*catalog.Column {
	var columns []*catalog.Column
	for i := range t.Columns {
		if t.Columns[i].CanSelect {
			columns = append(columns, &t.Columns[i])
		}
	}
	return columns
}

// fill describes all but the size. named holds the relations that are discovered with this one.
func (t table) fill(entity *registry.Entity, named map[uint32]bool, folding registry.Folding) (err error) {
	for _, column := range t.readable() {
		typed := fieldType(column, folding)
		entity.Fields = append(entity.Fields, registry.Field{
			Name:     column.Name,
			Type:     typed,
			NotNull:  column.NotNull && t.Kind != catalog.ForeignTable, // there, nothing enforces it
			Native:   wire.Describe(&column.Type),
			OwnOrder: typed.Meaning != nil,
		})
	}
	hidden := func(name string) bool { return !t.Column(name).CanSelect }
	if key := t.PrimaryKey(); key != nil && !slices.ContainsFunc(key.Columns, hidden) {
		entity.Key, entity.KeyUnique = key.Columns, true
	}
	for _, child := range t.Descendants {
		if t.Kind == catalog.PartitionedTable && named[child.OID] {
			entity.Warnings = append(entity.Warnings, registry.Problem{
				Subject: entity.Name,
				Kind:    registry.WarnPartitionReadTwice,
				Message: fmt.Sprintf("`%s` is a partition of `%s`, so its rows are read with both", child.Name, t.Name),
				Help:    "read either the table or its partitions",
			})
		}
		if t.Kind != catalog.PartitionedTable && !named[child.OID] {
			entity.Warnings = append(entity.Warnings, registry.Problem{
				Subject: entity.Name,
				Kind:    registry.WarnHeirNotRead,
				Message: fmt.Sprintf("`%s` inherits from `%s`, and its rows are not read with its parent's", child.Name, t.Name),
				Help:    "give it a flow of its own to copy them",
			})
		}
	}
	for i, field := range entity.Fields {
		entity.Fields[i].Type = wire.MarkExtended(field.Type, wire.HasExtendedMark(t.Column(field.Name)))
	}
	entity.Detail, err = json.Marshal(withoutDefinitions(*t.Relation))
	return err
}
