package notes_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ferry-migrate/ferry/examples/acme-ferry/notes"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/registry/connectortest"
)

func TestContract(t *testing.T) {
	connector := registry.Typed(notes.Connector{})
	connectortest.Options(t, connector, map[string]any{"root": "absent"})
	connectortest.Source(t, connector, func(t *testing.T) connectortest.System {
		root := t.TempDir()
		return connectortest.System{
			Options: map[string]any{"root": root},
			Put: func(_ context.Context, entity string, records []connectortest.Record) error {
				err := os.MkdirAll(filepath.Join(root, entity), 0o700)
				for _, r := range records {
					err = errors.Join(err, os.WriteFile(filepath.Join(root, entity, fmt.Sprint(r.ID)), []byte(r.Text), 0o600))
				}
				return err
			},
		}
	})
}
