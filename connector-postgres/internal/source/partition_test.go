package source_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const noByteGoal = 1 << 40

// readPartitions returns the first field of every row, and each partition's count of rows.
func readPartitions(t *testing.T, src *source.Source, entity registry.Entity, goal registry.PartitionGoal) (rows []string, sizes []int) {
	t.Helper()
	parts, err := src.Partition(t.Context(), entity, goal)
	must(t, err)
	return readStored(t, src, entity, parts)
}

func readStored(t *testing.T, src *source.Source, entity registry.Entity, parts []registry.Partition) (rows []string, sizes []int) {
	t.Helper()
	for _, part := range parts {
		r := request(entity, registry.FormTyped, entity.Fields[0].Name)
		r.Limits.Rows = int(part.Rows/3 + 1)
		stored, err := json.Marshal(part)
		must(t, err)
		must(t, json.Unmarshal(stored, &r.Partition))
		read := readRows(t, src, r)
		rows, sizes = append(rows, read...), append(sizes, len(read))
	}
	return rows, sizes
}

func TestPartitionsCoverEachRowOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	collations := `CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE COLLATION swedish (provider = icu, locale = 'sv')`
	if db.Text("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'") == "0" { // a server built without ICU
		collations = `CREATE COLLATION caseless FROM "C"; CREATE COLLATION swedish FROM "POSIX"`
	}
	db.Exec(userTypes + "; " + collations + `; CREATE SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext;
		CREATE DOMAIN word AS text COLLATE swedish; CREATE DOMAIN email AS citext`)
	src := open(db)
	const word = `(ARRAY['a', 'B', 'ä', '_', ' ', '''', '\', 'Z', '🚢'])[1 + g % 9] || md5(g::text)`
	const tone = "(enum_range(NULL::tone))[1 + g % 3]"
	for i, c := range []struct{ columns, values, index string }{
		{"k int PRIMARY KEY", "g", ""},
		{"k bigint PRIMARY KEY", "CASE g WHEN 1 THEN -9223372036854775808 WHEN 2 THEN 9223372036854775807 ELSE g END", ""},
		{"k uuid PRIMARY KEY", "md5(g::text)::uuid", ""},
		{`k text COLLATE "C" PRIMARY KEY`, word, ""},
		{`k varchar(40) COLLATE swedish PRIMARY KEY`, word, ""},
		{"k text COLLATE caseless PRIMARY KEY", word, ""},
		{"k word PRIMARY KEY", word, ""},
		{"k char(50) PRIMARY KEY", word, ""},
		{"k citext PRIMARY KEY", word, ""},
		{"a int, k email, PRIMARY KEY (a, k)", "g % 2, " + word, ""},
		{"k ext.ltree PRIMARY KEY", "('a.' || md5(g::text))::ext.ltree", ""},
		{"k bytea PRIMARY KEY", "sha256(int4send(g))", ""},
		{"k numeric PRIMARY KEY", "CASE g WHEN 1 THEN 'NaN' ELSE 1e-30 * g END", ""},
		{"k real PRIMARY KEY", "CASE g WHEN 1 THEN 'NaN' WHEN 2 THEN '-Infinity' ELSE g / 7.0::real END", ""},
		{"k timestamptz PRIMARY KEY", "CASE g WHEN 1 THEN 'infinity' ELSE timestamptz '0300-01-01 BC' + g * interval '1 year 1 microsecond' END", ""},
		{"k inet PRIMARY KEY", "inet '10.0.0.0' + g", ""},
		{"k int[] PRIMARY KEY", "ARRAY[g % 5, NULL, g]", ""},
		{"k ints PRIMARY KEY", "ARRAY[g]", ""},
		{"k jsonb PRIMARY KEY", "jsonb_build_object('n', g)", ""},
		{"k int4range PRIMARY KEY", "int4range(0, g)", ""},
		{"a tone, k int, PRIMARY KEY (a, k)", tone + ", g", ""},
		{"a mood, k int, PRIMARY KEY (a, k)", tone + ", g", ""},
		{`a int, "b ""c" text, k int, PRIMARY KEY (a, "b ""c", k)`, "g / 500, repeat('x', g % 2), g", ""},
		{"k pair", "CASE g % 100 WHEN 0 THEN NULL WHEN 1 THEN '(,,,)' ELSE ROW(g, 'lo', NULL, NULL)::pair END", "(k)"},
		{"k int UNIQUE", "nullif(g * sign(g % 10), 0)", ""},
		{"k int", "nullif(g / 10, 3)", "(k DESC)"},
		{"a int NOT NULL, k int", "g / 2, nullif(g % 2, 0)", "(a, k)"},
	} {
		name := fmt.Sprintf("t%d", i)
		db.Exec(fmt.Sprintf("CREATE TABLE %[1]s (id int, %s); INSERT INTO %[1]s SELECT g, %[3]s FROM generate_series(1, 600) g", name, c.columns, c.values))
		if c.index != "" {
			db.Exec("CREATE INDEX ON " + name + c.index)
		}
		t.Run(c.columns, func(t *testing.T) {
			rows, sizes := readPartitions(t, src, discover(t, src, name), registry.PartitionGoal{Rows: 100, Bytes: noByteGoal})
			sameRows(t, rows, db.Rows("SELECT id FROM "+name))
			if len(sizes) < 6 || len(sizes) > 7 || slices.Max(sizes) > 110 || slices.Min(sizes) == 0 {
				t.Errorf("partitions have %v rows", sizes)
			}
		})
	}
}

func TestPartitionsHoldLaterRows(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE TABLE t (v text, k int UNIQUE); INSERT INTO t VALUES ('a', 5), ('b', NULL), ('c', 9), ('d', NULL)")
	src := open(db)
	entity := discover(t, src, "t")
	parts, err := src.Partition(t.Context(), entity, registry.PartitionGoal{Rows: 1, Bytes: noByteGoal})
	must(t, err)
	db.Exec("INSERT INTO t VALUES ('e', -100), ('f', 100), ('g', NULL)")
	rows, sizes := readStored(t, src, entity, parts)
	sameRows(t, rows, db.Rows("SELECT v FROM t"))
	if !slices.Equal(sizes, []int{2, 2, 3}) {
		t.Errorf("partitions have %v rows", sizes)
	}
}

func TestLargeTablesAreCutEvenlyFromASample(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE ordered (k bigint PRIMARY KEY, pad text) WITH (fillfactor = 10, autovacuum_enabled = off);
		CREATE TABLE scattered (k uuid PRIMARY KEY, pad text) WITH (fillfactor = 10, autovacuum_enabled = off);
		INSERT INTO ordered SELECT g::bigint * g * g, 'x' FROM generate_series(1, 30000) g;
		INSERT INTO scattered SELECT md5(g::text)::uuid, 'x' FROM generate_series(1, 30000) g; ANALYZE scattered`)
	src := open(db)
	for _, name := range []string{"ordered", "scattered"} {
		entity := discover(t, src, name)
		if entity.Rows < 20000 || entity.Rows > 40000 {
			t.Errorf("%s is estimated at %d rows", name, entity.Rows)
		}
		rows, sizes := readPartitions(t, src, entity, registry.PartitionGoal{Rows: 5000, Bytes: noByteGoal})
		sameRows(t, rows, db.Rows("SELECT k FROM "+name))
		if slices.Min(sizes) < 2000 || slices.Max(sizes) > 8500 {
			t.Errorf("the partitions of %s have %v rows", name, sizes)
		}
	}
}

func TestPartitionsAreSizedByBytesAsRead(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE toasted (id int PRIMARY KEY, v text); ALTER TABLE toasted ALTER v SET STORAGE EXTERNAL;
		INSERT INTO toasted SELECT g, repeat('x', 100000) FROM generate_series(1, 40) g;
		CREATE TABLE compressed AS SELECT id, to_jsonb(v) v FROM toasted; ALTER TABLE compressed ADD PRIMARY KEY (id); ANALYZE compressed`)
	src := open(db)
	for _, name := range []string{"toasted", "compressed"} {
		rows, sizes := readPartitions(t, src, discover(t, src, name), registry.PartitionGoal{Rows: 100000, Bytes: 540_000})
		if len(rows) != 40 || len(sizes) != 8 {
			t.Errorf("the partitions of %s have %v rows", name, sizes)
		}
	}
}

func TestWhatCannotBeCutIsOnePartition(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE odd AS SELECT g id, g::text v, true b FROM generate_series(1, 50) g;
		CREATE INDEX ON odd (id) WHERE id > 5; CREATE INDEX ON odd USING hash (id); CREATE INDEX ON odd ((-id));
		CREATE INDEX ON odd (v text_pattern_ops); CREATE INDEX ON odd (b);
		CREATE VIEW seen AS TABLE odd; CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (1), (2)`)
	src := open(db)
	goal := registry.PartitionGoal{Rows: 2, Bytes: noByteGoal}
	for _, name := range []string{"odd", "seen"} {
		if _, sizes := readPartitions(t, src, discover(t, src, name), goal); !slices.Equal(sizes, []int{50}) {
			t.Errorf("the partitions of %s have %v rows", name, sizes)
		}
	}
	small := discover(t, src, "small")
	db.Exec("DROP TABLE small") // any query would now fail
	if parts, err := src.Partition(t.Context(), small, goal); err != nil || len(parts) != 1 {
		t.Errorf("a small table gave %v, %v", parts, err)
	}
}

func TestReadTable(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id);
		CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO t SELECT generate_series(1, 8)`)
	handle, name, integer := db.Open(), session.Name{Schema: "public", Name: "t"}, registry.Type{Kind: registry.KindInt32}
	parts, err := source.PartitionTable(t.Context(), handle, name, registry.PartitionGoal{Rows: 2, Bytes: noByteGoal})
	if err != nil || len(parts) != 4 {
		t.Fatalf("got %d partitions, %v", len(parts), err)
	}
	table := source.Table{Name: name, Partitioned: true, Columns: []source.Column{{Name: "id", Codec: wire.For(integer)}}}
	var rows []string
	for _, part := range parts {
		must(t, source.ReadTable(t.Context(), handle, table, part, registry.BatchLimits{Rows: 1, Bytes: 100}, func(batch registry.Batch) error {
			rows = append(rows, pgtest.Spell([]registry.Selection{{Type: integer}}, batch)...)
			return nil
		}))
	}
	sameRows(t, rows, db.Rows("TABLE t"))
}
