package source_test

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func TestLookup(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE DOMAIN code AS char(5);
		CREATE TABLE t AS SELECT g id, (g % 7)::int2 a, (g % 5)::text::varchar(3) b, (g % 9)::text::code c, g % 11 / 4.0 n,
			md5(g::text)::uuid u, date '2020-01-01' + g d, inet '10.0.0.0' + g ip, g plain FROM generate_series(1, 200) g;
		ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (a, b); CREATE INDEX ON t (c); CREATE INDEX ON t (n DESC);
		CREATE INDEX ON t USING hash (u); CREATE INDEX ON t (d); CREATE INDEX ON t (ip); CREATE INDEX ON t (plain) WHERE plain > 9;
		CREATE VIEW some_rows AS SELECT * FROM t WHERE id IN (1, 2, 3)`)
	src := open(db)
	entity := discover(t, src, "t")
	for _, fields := range []string{"b", "ip", "plain", "a,c", "unknown"} {
		if src.CanLookup(entity, strings.Split(fields, ",")) {
			t.Errorf("no index serves %s", fields)
		}
	}
	for _, list := range []string{"id", "a", "a,b", "c", "n", "u", "d", "id,plain"} {
		fields := strings.Split(list, ",")
		if !src.CanLookup(entity, fields) {
			t.Errorf("an index serves %s", list)
		}
		keys := request(discover(t, src, "some_rows"), registry.FormTyped, fields...)
		keys.Limits.Rows = 10
		lookup := registry.LookupRequest{ReadRequest: request(entity, registry.FormTyped, "id"), Fields: fields, Keys: readBatches(t, src, keys)[0]}
		var batches []registry.Batch
		must(t, src.Lookup(t.Context(), lookup, func(batch registry.Batch) error { batches = append(batches, batch); return nil }))
		sameRows(t, pgtest.Spell(lookup.Selections, batches...), db.Rows("SELECT id FROM t WHERE ("+list+") IN (SELECT "+list+" FROM some_rows)"))
	}

	keys := registry.NewBuilder(entity.Fields[3].Type)
	for _, key := range []string{"\x00", "'; --", "8"} {
		keys.Text(key)
	}
	lookup := registry.LookupRequest{ReadRequest: request(entity, registry.FormTyped, "id"), Fields: []string{"c"}}
	lookup.Keys = registry.Batch{Rows: 3, Columns: []arrow.Array{keys.Finish()}}
	found := 0
	must(t, src.Lookup(t.Context(), lookup, func(batch registry.Batch) error { found += batch.Rows; return nil }))
	if want := len(db.Rows("SELECT FROM t WHERE c = '8'")); found != want {
		t.Errorf("among keys that no row can hold, found %d rows, want %d", found, want)
	}
}
