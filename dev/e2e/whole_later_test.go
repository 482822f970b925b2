package e2e

import (
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// systemsExtension gives an extension a table, in which the rows above 100 are its users'.
func systemsExtension(key string) string {
	return fmt.Sprintf(`CREATE EXTENSION citext; CREATE TABLE systems (id int %s, name text); ALTER EXTENSION citext ADD TABLE systems;
		UPDATE pg_extension SET extconfig = ARRAY['systems'::regclass::oid], extcondition = '{WHERE id > 100}' WHERE extname = 'citext';
		INSERT INTO systems VALUES (1, 'built in');`, key)
}

const allSystems = "TABLE systems ORDER BY 1, 2"

func TestALaterRunBringsAnExtensionsRowsUpToDate(t *testing.T) {
	type scene struct{ key, refers, mode string }
	runsEach(t, map[string]scene{"a key": {"PRIMARY KEY", "REFERENCES systems ON DELETE CASCADE", "sync"}, "no key": {"", "", "replace"}}, func(t *testing.T, s scene) {
		source := dbPostgres(t, systemsExtension(s.key)+`INSERT INTO systems VALUES (101, 'a'), (102, 'b');
			CREATE TABLE t (id int PRIMARY KEY, system int `+s.refers+`); INSERT INTO t VALUES (1, 101), (2, 102)`)
		target := dbPostgres(t, systemsExtension(s.key))
		p := uxProject(t, source.URL, target.URL)
		wholeCopy(t, p, 0)

		source.Exec("UPDATE systems SET name = 'A' WHERE id = 101; INSERT INTO systems VALUES (103, 'c'); UPDATE t SET system = 103 WHERE id = 2; DELETE FROM systems WHERE id = 102")
		p.Run("copy", "--mode", "upsert").WantExit(4).WantOutput("`public.systems`", "--mode sync")
		target.Want(allSystems, "1|built in", "101|a", "102|b")
		wholeCopy(t, p, 0, "--mode", s.mode)
		target.Want(allSystems, "1|built in", "101|A", "103|c")
		target.Want("TABLE t ORDER BY 1", "1|101", "2|103")

		source.Exec("UPDATE t SET system = 1; DELETE FROM systems WHERE id > 100")
		wholeCopy(t, p, 0, "--mode", s.mode)
		target.Want(allSystems, "1|built in")
	})
}

func TestASyncRefusesAnExtensionsTableThatHadRowsOfItsOwn(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, systemsExtension("")+"INSERT INTO systems VALUES (101, 'a'); CREATE TABLE t AS SELECT 1 id")
	target := dbPostgres(t, systemsExtension("")+"INSERT INTO systems VALUES (200, 'theirs')")
	p := uxProject(t, source.URL, target.URL)
	wholeCopy(t, p, 0)
	source.Exec("DELETE FROM systems WHERE id = 101")
	p.Run("copy", "--mode", "sync").WantExit(4).WantOutput("`public.systems`")
	target.Want(allSystems, "1|built in", "101|a", "200|theirs")
}

func TestCutoverDoublesNoRowOfAnExtensionsTable(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, systemsExtension("")+"INSERT INTO systems VALUES (101, 'a'), (102, 'b'); CREATE TABLE t (id int PRIMARY KEY)", liveCopy("t"))
	f.target.Exec(systemsExtension(""))
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	run := f.once()
	f.source.Exec("UPDATE systems SET name = 'A' WHERE id = 101; DELETE FROM systems WHERE id = 102")
	f.Run("cutover", "--yes", run).WantExit(0)
	f.target.Want(allSystems, "1|built in", "101|A")
}

func TestAFailedRunKeepsTheTargetsLargeObjects(t *testing.T) {
	runsEach(t, map[string]string{"sync": "sync", "replace": "replace"}, func(t *testing.T, mode string) {
		const all = "SELECT oid, encode(lo_get(oid), 'escape') FROM pg_largeobject_metadata WHERE oid < 70003 ORDER BY 1"
		source := dbPostgres(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); SELECT lo_from_bytea(70001, 'a'), lo_from_bytea(70002, 'b')")
		target := testkit.NewPostgres(t)
		p := uxProject(t, source.URL, target.URL)
		wholeCopy(t, p, 0)

		source.Exec("SELECT lo_put(70001, 0, 'A'), lo_unlink(70002); INSERT INTO t VALUES (2)")
		target.Exec("ALTER TABLE t ADD CONSTRAINT small CHECK (id < 2)")
		p.Run("copy", "--mode", mode).WantExit(6)
		target.Want(all, "70001|a", "70002|b")

		target.Exec("ALTER TABLE t DROP CONSTRAINT small")
		wholeCopy(t, p, 0, "--mode", mode, "--as-of-start")
		target.Want(all, "70001|A")
	})
}
