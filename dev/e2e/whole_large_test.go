package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestASyncKeepsTheTargetsOwnLargeObjects(t *testing.T) {
	t.Parallel()
	const all = "SELECT oid, encode(lo_get(oid), 'escape') FROM pg_largeobject_metadata ORDER BY 1"
	source := dbPostgres(t, "CREATE TABLE files (id int PRIMARY KEY); INSERT INTO files VALUES (1); SELECT lo_from_bytea(70001, 'a'), lo_from_bytea(70002, 'b')")
	target := dbPostgres(t, "CREATE TABLE scans AS SELECT lo_from_bytea(70005, 'theirs')")
	p := uxProject(t, source.URL, target.URL)
	wholeCopy(t, p, 0)

	source.Exec("SELECT lo_put(70001, 0, 'A'), lo_unlink(70002), lo_from_bytea(70003, 'c')")
	wholeCopy(t, p, 0, "--mode", "sync")
	target.Want(all, "70001|A", "70003|c", "70005|theirs")

	// The number of one that was removed is free for the target's own use again.
	target.Exec("SELECT lo_from_bytea(70002, 'theirs too')")
	source.Exec("SELECT lo_unlink(70003)")
	wholeCopy(t, p, 0, "--mode", "sync")
	target.Want(all, "70001|A", "70002|theirs too", "70005|theirs")

	source.Exec("SELECT lo_from_bytea(70005, 'd')")
	p.Run("copy", "--mode", "sync").WantExit(4).WantOutput("a large object of its own with the number 70005")
	target.Want(all, "70001|A", "70002|theirs too", "70005|theirs")
}

func TestACopyIntoEmptiedTablesBringsNewLargeObjects(t *testing.T) {
	t.Parallel()
	source, target := dbPostgres(t, "CREATE TABLE files AS SELECT lo_from_bytea(70001, 'a') AS content"), testkit.NewPostgres(t)
	p := uxProject(t, source.URL, target.URL)
	wholeCopy(t, p, 0)
	source.Exec("INSERT INTO files VALUES (lo_from_bytea(70002, 'b')); SELECT lo_put(70001, 0, 'A')")
	target.Exec("TRUNCATE files")
	wholeCopy(t, p, 0)
	target.Want("SELECT encode(lo_get(content), 'escape') FROM files ORDER BY content", "A", "b")
}

func TestCutoverBringsALargeObjectsNewOwnerGrantsAndComment(t *testing.T) {
	t.Parallel()
	role := string(dbNewRole(t))
	f := newLiveFixture(t, liveCounters+`SELECT lo_from_bytea(70001, 'a'), lo_from_bytea(70002, 'b');
		GRANT SELECT ON LARGE OBJECT 70001 TO public; GRANT SELECT ON LARGE OBJECT 70002 TO `+role+`; COMMENT ON LARGE OBJECT 70001 IS 'old'`, liveCopy("t"))
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	run := f.once()
	f.source.Exec(`REVOKE ALL ON LARGE OBJECT 70001 FROM public; GRANT UPDATE ON LARGE OBJECT 70001 TO ` + role + `; COMMENT ON LARGE OBJECT 70001 IS NULL;
		ALTER LARGE OBJECT 70002 OWNER TO ` + role + `; COMMENT ON LARGE OBJECT 70002 IS 'new'`)
	f.Run("cutover", run, "--yes").WantExit(0)
	const described = "SELECT string_agg(concat_ws(' ', oid, lomowner, lomacl, obj_description(oid, 'pg_largeobject')), ', ' ORDER BY oid) FROM pg_largeobject_metadata"
	f.target.Want(described, f.source.Text(described))
}

func TestALargeObjectsOwnerGrantsAndCommentAreCompared(t *testing.T) {
	t.Parallel()
	role, other := string(dbNewRole(t)), string(dbNewRole(t))
	source := dbPostgres(t, `CREATE TABLE t AS SELECT 1 id; SELECT lo_from_bytea(n, 'a') FROM generate_series(70001, 70004) n;
		GRANT SELECT ON LARGE OBJECT 70004 TO `+role+` WITH GRANT OPTION; GRANT ALL ON LARGE OBJECT 70004 TO `+other+`, public;
		SET ROLE `+role+`; GRANT SELECT ON LARGE OBJECT 70004 TO `+other+`; RESET ROLE`)
	target := testkit.NewPostgres(t)
	p := uxProject(t, source.URL, target.URL)
	_, run := wholeCopy(t, p, 0)
	source.Exec("ALTER LARGE OBJECT 70001 OWNER TO " + role + "; COMMENT ON LARGE OBJECT 70002 IS 'new'")
	target.Exec("GRANT SELECT ON LARGE OBJECT 70003 TO public")
	const differ = "another owner, grants or comment for 3 of the large objects, such as number 70001"
	wholeRun(p, run, "verify").WantExit(7).WantOutput(differ)
	wholeRun(p, run[1:], "compare").WantExit(7).WantOutput(differ)
	target.Exec("TRUNCATE t")
	wholeCopy(t, p, 0)
	target.Want("SELECT lomowner = '"+role+"'::regrole FROM pg_largeobject_metadata WHERE oid = 70001", "t")
	wholeRun(p, run[1:], "compare").WantExit(0)
}
