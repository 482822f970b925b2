package source_test

import (
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func TestLookupByAKeyThatHoldsAnEnum(t *testing.T) {
	t.Parallel()
	admin := pgtest.New(t)
	db := admin.NewRole()
	admin.Exec(`CREATE SCHEMA closed; CREATE TYPE closed.role AS ENUM ('owner', 'guest');
		CREATE TABLE t (key0 int, label1 closed.role UNIQUE, PRIMARY KEY (key0, label1)); INSERT INTO t VALUES (1, 'owner'), (2, 'guest');
		CREATE VIEW keys (key0, label1) AS VALUES (1, 'owner'), (2, 'no such label'); GRANT SELECT ON t, keys TO PUBLIC`)
	src := open(db)
	entity := discover(t, src, "t")
	for _, fields := range [][]string{{"key0", "label1"}, {"label1"}} {
		if !src.CanLookup(entity, fields) {
			t.Fatalf("an index serves %s", fields)
		}
		keys := readBatches(t, src, request(discover(t, src, "keys"), registry.FormTyped, fields...))[0]
		lookup := registry.LookupRequest{ReadRequest: request(entity, registry.FormTyped), Fields: fields, Keys: keys}
		var batches []registry.Batch
		must(t, src.Lookup(t.Context(), lookup, func(batch registry.Batch) error { batches = append(batches, batch); return nil }))
		sameRows(t, pgtest.Spell(lookup.Selections, batches...), []string{"1|owner"})
	}
}
