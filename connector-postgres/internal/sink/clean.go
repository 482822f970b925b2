package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
)

// defaultSchema is the only state schema that is surely ferry's own, and so may be dropped.
const defaultSchema = "_ferry"

// ownTables lists the sink's tables, with its staging and key tables first, and the targets that have a record.
func (s *Sink) ownTables(ctx context.Context) (own, targets []catalog.Name, err error) {
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		found, err := s.own.Find(ctx, tx, owntables.Writing)
		if err == nil {
			targets, err = s.own.Targets(ctx, tx, found)
		}
		if err != nil {
			return err
		}
		results, err := session.Exec(ctx, tx, `SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace,
				LATERAL (SELECT relname = ANY (`+session.TextArray(owntables.Tables())+`)) kind(is_permanent)
			WHERE nspname = `+session.Literal(s.settings.StateSchema)+` AND relkind = 'r'
				AND (is_permanent OR relname ~ `+session.Literal(target.SideTables)+`) ORDER BY is_permanent, relname`)
		if err != nil {
			return err
		}
		for _, row := range results[0].Rows {
			own = append(own, catalog.Name{Schema: s.settings.StateSchema, Name: string(row[0])})
		}
		return nil
	})
	return own, targets, err
}

// PlanClean implements [registry.Cleaner].
func (s *Sink) PlanClean(ctx context.Context) (lines []string, err error) {
	own, _, err := s.ownTables(ctx)
	if err == nil {
		err = s.RefuseOwed(ctx, nil)
	}
	for _, name := range own {
		lines = append(lines, fmt.Sprintf("drop the table `%s`", name))
	}
	return lines, err
}

// Clean implements [registry.Cleaner].
func (s *Sink) Clean(ctx context.Context) error {
	own, targets, err := s.ownTables(ctx)
	if err != nil {
		return err
	}
	// The transaction of a frozen process would keep the tables from being dropped.
	for chunk := range slices.Chunk(targets, target.Chunk) {
		request := owntables.Request{Confirm: func(context.Context) error { return nil }, Then: []string{"COMMIT"}}
		for _, name := range chunk {
			request.Locks = append(request.Locks, owntables.TableLock(name))
		}
		tx, _, err := s.own.Begin(ctx, request)
		if err != nil {
			return err
		}
		tx.Rollback(ctx)
	}
	if err := s.own.EndFrozenReaders(ctx, own); err != nil {
		return err
	}
	var drops []string
	for _, name := range own {
		drops = append(drops, "DROP TABLE IF EXISTS "+name.SQL())
	}
	if s.settings.StateSchema == defaultSchema {
		drops = append(drops, ifPossible("DROP SCHEMA "+defaultSchema))
	}
	for chunk := range slices.Chunk(drops, target.Chunk) {
		if _, err := s.query(ctx, session.Mode{}, chunk...); err != nil {
			return asRefusal(err, "ferry's tables can't be dropped", "connect as their owner, and "+dependentHelp)
		}
	}
	return nil
}
