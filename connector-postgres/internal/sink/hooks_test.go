package sink_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/sink"
	"github.com/ferry-migrate/ferry/registry"
)

func TestRowsThatATriggerDiscardsAreCounted(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE direct (id int); CREATE TABLE ruled (id int); CREATE TABLE swapped (id int); INSERT INTO swapped VALUES (0);
		CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN CASE WHEN NEW.id % 2 = 1 THEN NEW END; END$$;
		CREATE TRIGGER odd BEFORE INSERT ON direct FOR EACH ROW EXECUTE FUNCTION odd(); CREATE TRIGGER odd BEFORE INSERT ON swapped FOR EACH ROW EXECUTE FUNCTION odd();
		CREATE RULE odd AS ON INSERT TO ruled WHERE NEW.id % 2 = 0 DO INSTEAD NOTHING`)
	rows := []row{{1}, {2}, {4}}
	r := newRun(t, db, sink.Settings{Triggers: "fire"}).start(spec("direct", add, "", "id"), spec("ruled", add, "", "id"))
	must(t, r.put("direct", rows))
	must(t, r.put("ruled", rows))
	careful := r.open("direct", true)
	must(t, careful.write(rows))
	must(t, careful.commit())
	mentions(t, r.end(), "`direct` discarded 4 of the rows", "`ruled` discarded 2 of the rows")

	r = newRun(t, db, sink.Settings{Triggers: "fire"}).start(spec("swapped", replace, "", "id"))
	must(t, r.put("swapped", rows))
	refused(t, r.Publish(t.Context(), r.load), "with 1 rows in place of the 3")
	holds(t, db, "TABLE swapped", "0")
}

func TestRulesAndCascadesCountAsTriggers(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE); CREATE TABLE other (id int); INSERT INTO other VALUES (1);
		CREATE RULE wipe AS ON DELETE TO t DO ALSO DELETE FROM other;
		CREATE TABLE follower (id int REFERENCES t ON UPDATE CASCADE, v text REFERENCES t (v) ON UPDATE SET NULL)`)
	plan := func(triggers string, target registry.TargetSpec) error {
		return newRun(t, db, sink.Settings{Triggers: triggers}).plan(target)
	}
	r := start(t, db, spec("t", insert, "id", "id", "v"))
	must(t, r.put("t", []row{{1, "a"}}))
	refused(t, r.Undo(t.Context(), r.undoing()), "emptying `t` would fire", "`wipe`")
	refused(t, plan("", spec("t", replace, "id", "id")), "triggers or rules: `wipe`")
	refused(t, plan("fire", synced("t", "id", "id")), "can't fire the rules")
	refused(t, plan("", spec("t", upsert, "id", "id", "v")), "`follower_v_fkey` cascades on update")
	must(t, plan("", spec("t", upsert, "id", "id")))
	must(t, plan("fire", spec("t", upsert, "id", "id", "v")))

	r = newRun(t, db, sink.Settings{Triggers: "skip"}).start(spec("t", replace, "id", "id"))
	must(t, r.put("t", []row{{2}}))
	r.succeed()
	holds(t, db, "SELECT t.id, other.id FROM t, other", "2|1")
}

func TestOnlyRowsThatReferBlockAReplace(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE votes (t int REFERENCES t ON DELETE CASCADE); INSERT INTO t VALUES (1); INSERT INTO votes VALUES (NULL)`)
	r := start(t, db, spec("t", replace, "id", "id"))
	must(t, r.put("t", []row{{2}}))
	r.succeed()
	db.Exec("INSERT INTO votes VALUES (2)")
	refused(t, r.plan(spec("t", replace, "id", "id")), "`votes_t_fkey`", "`mode: sync`")
}

func TestPublicationsThatForbidDeletesRefuseThePlan(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE PUBLICATION everything FOR ALL TABLES; CREATE TABLE keyed (id int PRIMARY KEY); INSERT INTO keyed VALUES (0)`)
	target, parent := spec("t", replace, "", "id"), spec("keyed", upsert, "id", "id")
	r := start(t, db, target)
	must(t, r.put("t", []row{{1}}))
	r.succeed()
	refused(t, r.plan(target), "`everything`", "REPLICA IDENTITY FULL")
	refused(t, r.plan(synced("t", "", "id")), "`everything`")
	refused(t, r.plan(parent, childOf(parent, "id", spec("child", upsert, "", "id"))), "the rows of `child`")
	must(t, r.plan(spec("t", add, "", "id"), parent))

	db.Exec("ALTER TABLE t REPLICA IDENTITY FULL")
	r = start(t, db, target)
	must(t, r.put("t", []row{{2}}))
	r.succeed()
	holds(t, db, "TABLE t", "2")
}

func TestReplaceThatNeedsTooManyLocksIsRefused(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	room, err := strconv.Atoi(db.Text("SELECT current_setting('max_locks_per_transaction')::int * (current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int)"))
	must(t, err)
	specs := make([]registry.TargetSpec, room/4)
	for i := range specs {
		specs[i] = spec(fmt.Sprint("t", i), replace, "id", "id")
		specs[i].Flow, specs[i].KeyUnique = "one", true
	}
	_, err = newRun(t, db, sink.Settings{}).Plan(t.Context(), specs)
	refused(t, err, "related tables change in one transaction", "`max_locks_per_transaction`")
}

func TestOneTransactionLocksThousandsOfTables(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	var request owntables.Request
	for i := range 1701 {
		request.Locks = append(request.Locks, owntables.Exclusive(strconv.Itoa(i)))
	}
	tx, _, err := owntables.Schema{DB: db.Open()}.Begin(t.Context(), request)
	must(t, err)
	defer tx.Rollback(t.Context())
	holds(t, db, fmt.Sprint("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = ", tx.PgConn().PID()), "1701")
}
