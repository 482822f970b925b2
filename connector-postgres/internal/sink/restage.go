package sink

import (
	"context"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/registry"
)

// Restage implements [registry.Restager].
func (s *Sink) Restage(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	w, err := s.open(ctx, s.exclusive(load.Holder, tables), books.Parts)
	if err != nil {
		return explain("emptying", tables, err)
	}
	defer w.Rollback(ctx)
	var names []string
	for _, t := range tables {
		names = append(names, s.staging(t.Name).Name.SQL())
		if t.Claims {
			names = append(names, s.claims(t).SQL())
		}
	}
	return explain("emptying", tables, w.commit(ctx, "TRUNCATE "+strings.Join(names, ", ")))
}
