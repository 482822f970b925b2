package sink

import (
	"context"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/registry"
)

// Restage implements [registry.Restager].
func (s *Sink) Restage(ctx context.Context, load registry.Load) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	w, err := s.open(ctx, s.exclusive(load.Holder, tables), owntables.Parts)
	if err != nil {
		return explain("emptying", tables, err)
	}
	defer w.Rollback(ctx)
	var names []string
	for _, t := range tables {
		names = append(names, s.staging(t.Name).Name.SQL())
		if t.TracksKeys {
			names = append(names, s.seenKeys(t).SQL())
		}
	}
	return explain("emptying", tables, w.commit(ctx, "TRUNCATE "+strings.Join(names, ", ")))
}
