package sink

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// Prepare implements [registry.Sink].
func (s *Sink) Prepare(ctx context.Context, load registry.Load, _ map[string]int64) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	sortAsPlanned(tables)
	if err := s.prepareAll(ctx, load, tables); err != nil {
		return asRefusal(err, "the targets can't be prepared as planned",
			"if this server is older than the source's, create the table beforehand; if the database has changed since the plan was made, "+newRunHelp)
	}
	return s.forgetPastRuns(ctx)
}

// sortAsPlanned puts tables in the order of their DDL. The engine passes them in the order in which they are loaded.
func sortAsPlanned(tables []table) {
	slices.SortStableFunc(tables, func(a, b table) int { return a.Place - b.Place })
}

// asRefusal turns the server's refusal of some DDL into ours.
func asRefusal(err error, what, help string) error {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !strings.HasPrefix(server.Code, "42") && !session.HasCode(err, "0A000", "22023", "23505", "2BP01", "3F000", "54011", "55000") {
		return err
	}
	return registry.Refusal{{Message: what + ": " + describe(server), Help: help}}
}

// prepareAll prepares the tables. If there are many, it first does in order those that depend on each other, and then the rest in
// parallel.
func (s *Sink) prepareAll(ctx context.Context, load registry.Load, tables []table) error {
	if len(tables) <= target.Chunk {
		return s.prepare(ctx, load, tables)
	}
	ordered := only(tables, func(t table) bool { return !t.Independent })
	if err := inChunks(ordered, func(chunk []table) error { return s.prepare(ctx, load, chunk) }); err != nil {
		return err
	}
	connections := min(max(load.Connections, 1), target.Chunk)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
	for chunk := range slices.Chunk(only(tables, func(t table) bool { return t.Independent }), target.Chunk/connections) {
		group.Go(func() error { return s.prepare(ctx, load, chunk) })
	}
	return group.Wait()
}

func (s *Sink) prepare(ctx context.Context, load registry.Load, tables []table) error {
	w, err := s.open(ctx, s.exclusive(load.Holder, tables), owntables.Whole)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	var statements []string
	for _, t := range tables {
		status := w.status[t.Name]
		if status.Record.Prepared != nil {
			continue
		}
		mark, err := s.markPrepared(t, status)
		if err != nil {
			return err
		}
		statements = append(statements, s.dropSideTables(t))
		for _, object := range t.Shared {
			statements = append(statements, object.Create)
		}
		statements = append(append(statements, t.Prepare...), mark)
	}
	return w.commit(ctx, statements...)
}

func (s *Sink) markPrepared(t table, status *owntables.Status) (string, error) {
	owes, err := t.Owes()
	if err != nil {
		return "", err
	}
	var fieldMaps owntables.FieldMaps
	if t.KeepsFieldMaps {
		if fieldMaps, err = status.FieldMaps(); err != nil {
			return "", err
		}
	}
	return s.own.MarkPrepared(t.Name, owes, fieldMaps.With(t.FieldMap).SinkPart())
}

func (s *Sink) forgetPastRuns(ctx context.Context) error {
	return s.db.InTx(ctx, session.Mode{}, func(tx *session.Tx) error {
		found, err := s.own.Find(ctx, tx, owntables.Writing)
		if err == nil && found.Records {
			_, err = session.Exec(ctx, tx, append(s.own.ForgetPastRuns(found), "COMMIT")...)
		}
		return err
	})
}
