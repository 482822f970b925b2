package e2e

import "testing"

func TestOrDefaultConvertsALiteralByTheDatabasesZone(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - {name: t, from: legacy.t, sink: warehouse, to: {t: {key: [id], columns: {id: id, at: {expr: at, or_default: true}}}}}`)
	f.db.Exec(`DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Asia/Tokyo''', current_database()); END$$;
		CREATE TABLE t (id int PRIMARY KEY, at timestamp DEFAULT '2020-01-02'); ALTER TABLE t ALTER at TYPE timestamptz;
		CREATE TABLE legacy.t AS TABLE t; INSERT INTO legacy.t VALUES (1, NULL)`)
	f.Run("run").WantExit(0)
	f.db.Want("SELECT (at AT TIME ZONE 'Asia/Tokyo')::text FROM t", "2020-01-02 00:00:00")
}
