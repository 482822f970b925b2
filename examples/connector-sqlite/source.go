package sqlite

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

type source struct{ database }

func (s source) List(ctx context.Context) ([]registry.Listing, error) {
	all, err := collect(ctx, s.pool, func(l *registry.Listing) []any { return []any{&l.Name, &l.Target, &l.View} },
		`select name, name, type = 'view' from pragma_table_list where schema = 'main' and type <> 'shadow' order by name`)
	return slices.DeleteFunc(all, func(l registry.Listing) bool { return reserved(l.Name) }), s.classify(err)
}

func (s source) Discover(ctx context.Context, requests []registry.EntityRequest) ([]registry.Entity, error) {
	listings, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, listing := range listings {
		names = append(names, listing.Name)
	}

	var entities []registry.Entity
	var refusal registry.Refusal
	for _, request := range requests {
		t, err := describe(ctx, s.pool, request.Name)
		if err != nil {
			return nil, s.classify(err)
		}
		if t == nil {
			refusal = append(refusal, registry.Problem{
				Subject: request.Name, Candidates: names,
				Message: fmt.Sprintf("there is no table or view `%s` in `%s`", request.Name, s.path),
			})
			continue
		}
		// SQLite gives a table no identity, so its definition has to do.
		entity := registry.Entity{Name: request.Name, Identity: fmt.Sprintf("%.8x", sha256.Sum256([]byte(t.ddl)))}
		if !request.IdentityOnly {
			if err := s.survey(ctx, t, &entity); err != nil {
				return nil, s.classify(err)
			}
		}
		entities = append(entities, entity)
	}
	if refusal != nil {
		return nil, refusal
	}
	return entities, nil
}

// survey fills in an entity's fields, key and size.
func (s source) survey(ctx context.Context, t *table, entity *registry.Entity) (err error) {
	entity.Key, entity.KeyUnique = t.key, len(t.key) > 0
	for _, c := range t.columns {
		kind := kindOf(c.declared)
		if kind == "" {
			if kind, err = s.kindHeld(ctx, t.name, c.name); err != nil {
				return err
			}
		}
		entity.Fields = append(entity.Fields, registry.Field{Name: c.name, Type: registry.Type{Kind: kind}, NotNull: c.notNull})
		if c.keyPosition > 0 && !c.notNull {
			entity.KeyUnique = false // SQLite lets such a key be null in many rows
		}
	}
	if entity.Rows, err = countUpTo(ctx, s.pool, t.name, -1); err != nil {
		return err
	}
	return s.pool.QueryRowContext(ctx, `select coalesce(sum(payload), 0) / max(?, 1) from dbstat('main', 1) where name = ?`,
		entity.Rows, t.name).Scan(&entity.RowBytes)
}

// kindHeld types a column by its values. In a mix that no kind holds, all but text become faults.
func (s source) kindHeld(ctx context.Context, table, column string) (registry.Kind, error) {
	var classes string
	err := s.pool.QueryRowContext(ctx, fmt.Sprintf(`
		select coalesce(group_concat(class order by class), '')
		from (select distinct typeof(%s) as class from %s) where class <> 'null'`, quote(column), quote(table))).Scan(&classes)
	switch classes {
	case "integer":
		return registry.KindInt64, err
	case "real":
		return registry.KindFloat64, err
	case "integer,real":
		return registry.KindNumeric, err
	case "blob":
		return registry.KindBytes, err
	}
	return registry.KindText, err
}

func (s source) Count(ctx context.Context, entity registry.Entity) (int64, error) {
	n, err := countUpTo(ctx, s.pool, entity.Name, -1)
	return n, s.classify(err)
}

func (s source) Partition(ctx context.Context, entity registry.Entity, goal registry.PartitionGoal) ([]registry.Partition, error) {
	rows := goal.Rows
	if goal.Bytes > 0 && entity.RowBytes > 0 {
		rows = min(rows, goal.Bytes/entity.RowBytes)
	}
	return s.partition(ctx, entity.Name, entity.Rows, rows)
}

func (s source) Read(ctx context.Context, request registry.ReadRequest, emit func(registry.Batch) error) error {
	return s.read(ctx, request, emit)
}
