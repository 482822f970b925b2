package sink

import (
	"context"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// Restage implements [registry.Restager].
func (s Sink) Restage(ctx context.Context, load registry.Load) error {
	return s.eachLoaded(ctx, load, func(ctx context.Context, t *target, staging server.Collection) error {
		if !t.stages() || t.Record.Published {
			return nil
		}
		keys := server.Collection{Name: ownName(keysPrefix, t.name, load.Run)}
		for _, collection := range []server.Collection{staging, keys} {
			if err := s.newWriter(t, collection).remove(ctx, nil); err != nil {
				return err
			}
		}
		return s.newWriter(t, server.Collection{Name: insertedName}).remove(ctx, server.Command("_id.target", t.name))
	})
}
