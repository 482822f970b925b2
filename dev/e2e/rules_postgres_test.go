package e2e

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// rulesRefuses checks that a database refuses each statement for a rule's sake.
func rulesRefuses(t *testing.T, db *testkit.Postgres, statements ...string) {
	t.Helper()
	for _, sql := range statements {
		if _, err := db.Pool.Exec(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "SQLSTATE 23") {
			t.Errorf("%s gave %v, and should break a rule", sql, err)
		}
	}
}

// rulesLeave gives a project's ferry.yaml the entries of `leave_behind`.
func rulesLeave(p *testkit.Project, entries string) *testkit.Project {
	p.Write(map[string]string{"ferry.yaml": "version: 1\nname: test\nleave_behind: [" + entries + "]\n"})
	return p
}

// rulesWantLeft checks the rules that a run's report says it left behind.
func rulesWantLeft(t *testing.T, p *testkit.Project, run string, labels ...string) {
	t.Helper()
	var left []string
	for line := range strings.Lines(p.RunFile(run, "report.json")) {
		if _, note, found := strings.Cut(line, "not carried: "); found && strings.Contains(note, ", as ") {
			left = append(left, note)
		}
	}
	for _, label := range labels {
		if !strings.Contains(strings.Join(left, ""), label) {
			t.Errorf("the report does not name %s", label)
		}
	}
	if len(left) != len(labels) {
		t.Errorf("left behind:\n%swant only %q", strings.Join(left, ""), labels)
	}
}

func TestRulesComeWithTheFunctionsAndTypesThatTheyNeed(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE SCHEMA util; CREATE TYPE util.grade AS ENUM ('a', 'b'); CREATE SEQUENCE tickets;
		CREATE FUNCTION util.fold(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT btrim($1)';
		CREATE FUNCTION norm(s text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN util.fold(s); END';
		CREATE FUNCTION grade_of(int) RETURNS util.grade IMMUTABLE LANGUAGE sql AS $$SELECT (CASE WHEN $1 > 0 THEN 'a' ELSE 'b' END)::util.grade$$;
		CREATE FUNCTION ticket() RETURNS text LANGUAGE sql AS $$SELECT 'T' || nextval('tickets')$$;
		CREATE DOMAIN word AS text CHECK (norm(VALUE) = VALUE); COMMENT ON FUNCTION norm IS 'trims';
		CREATE TABLE t (id int PRIMARY KEY CHECK (grade_of(id) = 'a'), name text, w word, code text DEFAULT ticket(), short text GENERATED ALWAYS AS (norm(name)) STORED);
		CREATE UNIQUE INDEX one_name ON t (norm(name)); INSERT INTO t (id, name) VALUES (1, ' ann ')`), testkit.NewPostgres(t)
	run := dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"))
	rulesWantLeft(t, run.project, run.id)
	rulesRefuses(t, to, "INSERT INTO t (id, name, code) VALUES (2, 'ann', '')", "INSERT INTO t (id, code) VALUES (0, '')", "INSERT INTO t (id, w, code) VALUES (2, ' x', '')")
	to.Want("INSERT INTO t (id, name) VALUES (2, ' bob') RETURNING code, short, obj_description('norm'::regproc)", "T2|bob|trims")

	to.Exec("DELETE FROM t WHERE id = 2")
	run.project.Run("undo", run.id, "--yes").WantExit(0)
	to.Want("SELECT to_regproc('norm'), to_regnamespace('util')", "NULL|NULL")
}

func TestAPlainCopyThatWouldLoseARuleIsRefused(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE FUNCTION who() RETURNS text SECURITY DEFINER LANGUAGE sql AS 'SELECT user::text';
		CREATE FUNCTION size(text) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT length($1)';
		CREATE TABLE outside (id int PRIMARY KEY); CREATE TABLE t (id int REFERENCES outside, by text DEFAULT who(), CONSTRAINT short CHECK (size(by) < 99));
		CREATE INDEX by_id ON t (id)`), dbPostgres(t, "CREATE FUNCTION size(text) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1'")
	p := dbJob{from: from.URL, to: to.URL}.project(t, dbCopy("t"))
	p.Run("run").WantExit(4).WantOutput("F0470", "SECURITY DEFINER", "`public.t.by.default`", "`public.t.t_id_fkey`", "another body", "`public.t.short`")
	to.Want("SELECT to_regclass('t')", "NULL")

	rulesLeave(p, "functions, public.t.t_id_fky").Run("plan").WantOutput("F0470")
	rulesLeave(p, "functions, foreign_keys, public.by_idd").Run("plan").WantOutput("F0130", "public.by_id`")
	run := rulesLeave(p, "functions, public.by_id").Run("run", "--leave-behind", "*_fkey").WantExit(0).RunID()
	rulesWantLeft(t, p, run, "default of `by`", "`short`", "`t_id_fkey`", "`by_id`")
	to.Want("SELECT to_regclass('by_id'), to_regproc('who')", "NULL|NULL")
}

func TestAForeignKeyFindsATableThatWasCopiedBefore(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (a int REFERENCES a); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)`), testkit.NewPostgres(t)
	p := dbJob{from: from.URL, to: to.URL}.project(t, dbCopies("insert", "a", "b")...)
	p.Run("run", "--flow", "a").WantExit(0)
	p.Run("run", "--flow", "b").WantExit(0)
	rulesRefuses(t, to, "INSERT INTO b VALUES (2)")
}

func TestAChangedColumnKeepsNotNullAndUnique(t *testing.T) {
	runsEach(t, map[string]string{"insert": "insert", "replace": "replace"}, func(t *testing.T, mode string) {
		from, to := dbPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, email text NOT NULL UNIQUE CHECK (email <> 'root@corp'), n int, nick text NOT NULL);
			CREATE UNIQUE INDEX but_one ON t (n) WHERE email <> 'boss@corp'; CREATE UNIQUE INDEX trimmed ON t (btrim(nick));
			INSERT INTO t VALUES (1, 'Ann@x', 1, 'a'), (2, 'ann@x', 2, 'b'), (3, 'none', 3, 'c')`), testkit.NewPostgres(t)
		run := dbJob{from: from.URL, to: to.URL, runtime: dbLetters + ", " + dbSinksState}.run(t, dbFlow(mode, "t", "t",
			`columns: {"*": {}, email: "nullif(lower(email), 'none')", nick: {expr: length(nick), nullable: true}}`))
		run.wantLetters("t 2 email", "t 3 email")
		rulesRefuses(t, to, "INSERT INTO t (id, email) VALUES (4, 'ann@x')", "INSERT INTO t (id) VALUES (4)")
		rulesWantLeft(t, run.project, run.id, "`t_email_check`", "`but_one`", "`trimmed`, as this server refuses it", "NOT NULL of `nick`")
		rulesWantNowhere(t, to, "@corp")
	})
}

// rulesWantNowhere looks for a text in a database's rows and definitions, ferry's own included.
func rulesWantNowhere(t *testing.T, db *testkit.Postgres, secret string) {
	t.Helper()
	db.Want(`SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
			AND query_to_xml(format('SELECT FROM %s r WHERE strpos(r::text, %L) > 0 OR strpos(r::text, %L) > 0', oid::regclass, '` + secret + `', encode('` + secret + `', 'hex')), false, false, '')::text LIKE '%<row%'
		UNION ALL SELECT conname FROM pg_constraint WHERE strpos(pg_get_constraintdef(oid), '` + secret + `') > 0
		UNION ALL SELECT indexname FROM pg_indexes WHERE strpos(indexdef, '` + secret + `') > 0`)
}

const rulesPeople = `CREATE TABLE t (id int PRIMARY KEY, email text, email_lc text NOT NULL GENERATED ALWAYS AS (lower(email)) STORED UNIQUE, n int);`

func TestAGeneratedColumnIsComputedFromTheMaskedValue(t *testing.T) {
	runsEach(t, map[string]string{"created": "", "made beforehand": rulesPeople}, func(t *testing.T, beforehand string) {
		from, to := dbPostgres(t, rulesPeople+"INSERT INTO t (id, email) VALUES (1, 'Ann@secret'), (2, 'Bob@secret')"), dbPostgres(t, beforehand)
		from.Exec("INSERT INTO t (id, email, n) VALUES (3, 'Rejected@secret', 0)")
		job := dbJob{from: from.URL, to: to.URL, runtime: dbLetters + ", " + dbSinksState}
		for _, mode := range []string{"insert", "upsert", "replace", "sync"} {
			if mode == "sync" {
				to.Exec("UPDATE t SET email = 'Other' WHERE id = 1")
			}
			run := job.run(t, dbFlow(mode, "t", "t", `columns: {"*": {}, email: "'User' || id", n: 1 / n}`))
			rulesWantLeft(t, run.project, run.id)
			to.Want("SELECT email, email_lc FROM t ORDER BY id", "User1|user1", "User2|user2")
		}
		rulesWantNowhere(t, to, "@secret")
		from.Exec("DELETE FROM t WHERE id = 3")
		job.project(t, dbFlow("sync", "t", "t", `columns: {"*": {}, email: "'User' || id"}`)).Run("compare").WantExit(0)
		rulesRefuses(t, to, "INSERT INTO t (id, email) VALUES (3, 'USER1')")
	})
}

func TestAColumnThatWouldGiveAMaskedOneAwayIsRefused(t *testing.T) {
	t.Parallel()
	from := dbPostgres(t, rulesPeople+`CREATE TABLE groups (n int PRIMARY KEY); CREATE TABLE users (email text PRIMARY KEY); CREATE TABLE orders (id int, email text REFERENCES users);
		CREATE TABLE docs (id int, title text, words tsvector);
		CREATE TRIGGER indexed BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION tsvector_update_trigger(words, 'pg_catalog.simple', title)`)
	pg := dbJob{from: from.URL, to: dbPostgres(t, "CREATE TABLE plain (id int, email text, email_lc text, n int)").URL}
	mongo := dbJob{from: from.URL, to: testkit.NewMongo(t).URL}
	const masked = `columns: {"*": {}, email: md5(email)}`
	for name, p := range map[string]*testkit.Project{
		"dropped":      pg.project(t, dbFlow("insert", "t", "t", `columns: {"*": {except: [email]}}`)),
		"another type": pg.project(t, dbFlow("insert", "t", "t", `columns: {"*": {}, email: length(email)}`)),
		"second copy":  pg.project(t, dbFlow("insert", "t", "t", `columns: {"*": {}, email: md5(email), also: "email_lc::text"}`)),
		"rest":         pg.project(t, dbFlow("insert", "t", "t", `columns: {email: md5(email), more: $rest}`)),
		"plain column": pg.project(t, dbFlow("insert", "t", "plain", masked)),
		"mongo":        mongo.project(t, dbFlow("insert", "t", "t", masked)),
		"nest": mongo.project(t, `{name: g, sink: dst, from: [{entity: src.groups, as: g}, {entity: src.t, as: m, join: {cardinality: many, keys: {n: g.n}}}],
			to: {g: {columns: {members: {nest: m, `+masked+`}}}}}`),
		"nested key": mongo.project(t, `{name: u, sink: dst, from: [{entity: src.users, as: u}, {entity: src.orders, as: o, join: {cardinality: many, keys: {email: u.email}}}],
			to: {u: {columns: {email: md5(email), orders: {nest: o, columns: "*"}}}}}`),
		"second flow": pg.project(t, dbCopy("t"), `{name: again, from: dst.t, sink: dst, to: {again: {`+masked+`}}}`),
		"foreign key": mongo.project(t, dbFlow("insert", "users", "users", masked), dbCopy("orders")),
		"trigger":     pg.project(t, dbFlow("insert", "docs", "docs", `columns: {"*": {}, title: md5(title)}`)),
	} {
		t.Run(name, func(t *testing.T) {
			if result := p.Run("plan"); !strings.Contains(result.String(), "F0471") {
				t.Errorf("no refusal:\n%s", result)
			}
		})
	}
	p := mongo.project(t, dbFlow("insert", "t", "t", masked))
	p.Run("plan", "--leave-behind", "generated_columns", "--leave-behind", "public.*").WantExit(4)
	p.Run("plan", "--leave-behind", "public.t.email_lc.generated").WantExit(0)
	mongo.project(t, dbFlow("insert", "users", "users", `columns: {email: "email::varchar"}`), dbCopy("orders")).Run("plan").WantExit(0)
}

func TestRulesThatOnlyAPartitionHasHoldForItsRows(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE owners (id int PRIMARY KEY); CREATE TABLE t (year int, code text, n int, owner int, during int4range) PARTITION BY RANGE (year);
		CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (2000); CREATE TABLE new PARTITION OF t DEFAULT;
		ALTER TABLE new ADD PRIMARY KEY (code), ADD CHECK (n > 0), ADD EXCLUDE USING gist (during WITH &&), ADD FOREIGN KEY (owner) REFERENCES owners;
		ALTER TABLE old ADD FOREIGN KEY (owner) REFERENCES owners; CREATE INDEX ON old (n); CREATE INDEX ON new (n);`
	from := dbPostgres(t, schema+`INSERT INTO t VALUES (1990, 'a', 0, NULL, '[1,2)'), (1991, 'a', 0, NULL, '[1,2)'), (1992, NULL, 0, NULL, NULL), (2020, 'a', 1, NULL, '[1,2)')`)
	to := testkit.NewPostgres(t)
	for _, db := range []*testkit.Postgres{to, to, dbPostgres(t, schema)} {
		run := dbJob{from: from.URL, to: db.URL}.run(t, dbCopies("replace", "owners", "t")...)
		rulesWantLeft(t, run.project, run.id)
	}
	rulesRefuses(t, to, "INSERT INTO t VALUES (2021, 'a', 1)", "INSERT INTO t VALUES (2021, 'b', 0)", "INSERT INTO t VALUES (2021, NULL, 1)",
		"INSERT INTO t VALUES (2021, 'b', 1, NULL, '[1,3)')", "INSERT INTO t VALUES (1999, 'b', 1, 7)")
	to.Exec("INSERT INTO t VALUES (1999, 'a', 0)")

	from.Exec(`ALTER TABLE old DROP CONSTRAINT old_owner_fkey; CREATE TABLE h (id int, v int) PARTITION BY HASH (id);
		CREATE TABLE h0 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE UNIQUE INDEX one_v ON h0 (v)`)
	dbJob{from: from.URL, to: testkit.NewPostgres(t).URL}.project(t, dbCopies("insert", "owners", "t", "h")...).
		Run("plan").WantExit(4).WantOutput("`public.new.new_owner_fkey`", "`public.h0.one_v`")
}

func TestACheckNeverRefusesTheRowsThatItsSourceHeld(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE TABLE stock (item int); INSERT INTO stock VALUES (1), (2);
		CREATE FUNCTION in_stock(int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT $1 IN (SELECT item FROM stock)';
		CREATE TABLE t (item int CHECK (in_stock(item)), due timestamptz CHECK (due >= now()), made timestamptz CONSTRAINT past CHECK (made <= now()));
		INSERT INTO t VALUES (1, now(), now()); DELETE FROM stock WHERE item = 1`), testkit.NewPostgres(t)
	dbJob{from: from.URL, to: to.URL}.run(t, dbCopies("insert", "t", "stock")...)
	rulesRefuses(t, to, "INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2, '2001-01-01')")
	to.Want("SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass AND convalidated", "past")
}

func TestARuleThatDependsOnTheLocaleIsNotCarriedIntoAnother(t *testing.T) {
	t.Parallel()
	from, admin := dbPostgres(t, `CREATE TABLE t (e text); CREATE UNIQUE INDEX folded ON t (lower(e)); INSERT INTO t VALUES ('É');
		CREATE TABLE safe (e text UNIQUE CHECK (length(e) > 0 AND e ~ '^[a-z]+$'), c text COLLATE "C" CHECK (lower(c) = c)); CREATE INDEX ON safe (lower(e))`), testkit.NewPostgres(t)
	name := admin.Name + "_c"
	admin.Exec("CREATE DATABASE " + name + " TEMPLATE template0 LC_COLLATE 'C' LC_CTYPE 'C'")
	t.Cleanup(func() { _, _ = admin.Pool.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)") })
	job := dbJob{from: from.URL, to: dbEditURL(t, admin.URL, func(u *url.URL) { u.Path = "/" + name })}
	job.run(t, dbCopy("safe"))
	p := job.project(t, dbCopy("t"))
	p.Run("run").WantExit(4).WantOutput("`folded`", "CREATE DATABASE", "LC_CTYPE")
	p.Run("run", "--leave-behind", "locale").WantExit(0)
}

func TestRowSecurityIsNeverLeftOff(t *testing.T) {
	t.Parallel()
	reader := dbNewRole(t)
	from := dbPostgres(t, `CREATE TABLE members (name text, team int); CREATE TABLE t (id int PRIMARY KEY, team int, secret bool, tags text[]);
		INSERT INTO members VALUES ('`+string(reader)+`', 1); INSERT INTO t VALUES (1, 1, false, '{a}'), (2, 1, true, '{b}'), (3, 2, false, '{c}');
		ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY own ON t TO `+string(reader)+` USING (EXISTS (SELECT FROM members m WHERE m.team = t.team AND name = current_user));
		CREATE POLICY open ON t AS RESTRICTIVE FOR SELECT USING (NOT secret)`)
	seen := func(table string, flows ...string) string {
		to := dbPostgres(t, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
		dbJob{from: from.URL, to: to.URL}.run(t, flows...)
		to.Exec("CREATE FUNCTION seen() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT count(*) FROM " + table + "'; ALTER FUNCTION seen OWNER TO " + string(reader))
		return to.Text("SELECT seen()")
	}
	for want, got := range map[string]string{
		"1 copied":  seen("t", dbCopies("insert", "t", "members")...),
		"0 masked":  seen("t", dbFlow("insert", "t", "t", `columns: {"*": {}, secret: "false"}`), dbCopy("members")),
		"0 as tags": seen("tags", dbFlow("insert", "t", "tags", `unnest: tags, columns: {tag: $item}`)),
	} {
		if got != want[:1] {
			t.Errorf("the role sees %s rows, want %s", got, want)
		}
	}
	p := dbJob{from: from.URL, to: testkit.NewMongo(t).URL}.project(t, dbCopy("t"))
	p.Run("plan", "--leave-behind", "policies", "--leave-behind", "public.*").WantExit(4).WantOutput("`public.t.row_security`")
	p.Run("plan", "--leave-behind", "row_security").WantExit(0)
	dbJob{from: from.URL, to: dbPostgres(t, "CREATE TABLE t (id int, team int, secret bool, tags text[])").URL}.project(t, dbCopy("t")).
		Run("plan").WantExit(0).WantOutput("W0470")
}

func TestATableMadeBeforehandHasTheRulesThatItLacksCounted(t *testing.T) {
	t.Parallel()
	const kept = `CREATE DOMAIN score AS int CHECK (VALUE > 0); CREATE TABLE a (id serial PRIMARY KEY); `
	from := dbPostgres(t, kept+`CREATE TABLE t (id int PRIMARY KEY, a int REFERENCES a, b int REFERENCES a, s score, kind varchar(9) NOT NULL DEFAULT 'x' CHECK (kind IN ('x', 'y')),
		email text NOT NULL UNIQUE, n int DEFAULT 1 CHECK (n > 0)); CREATE INDEX by_a ON t (a); CREATE INDEX by_b ON t (b)`)
	to := dbPostgres(t, kept+`CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, a int REFERENCES a, b int, s score,
		kind varchar(9) NOT NULL DEFAULT 'x' CONSTRAINT other_name CHECK ((kind)::text = ANY ((ARRAY['x'::varchar, 'y'::varchar])::text[])), email text, n int CHECK (n > 1));
		CREATE INDEX ON t (a, id)`)
	run := dbJob{from: from.URL, to: to.URL}.run(t, dbCopies("insert", "a", "t")...)
	rulesWantLeft(t, run.project, run.id, "`t_b_fkey`", "`by_b`", "NOT NULL of `email`", "`t_email_key`", "default of `n`", "`t_n_check`")
}

func TestAnExtensionComesWithThoseThatItRequires(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE EXTENSION earthdistance CASCADE; CREATE TABLE t (lat float8, lon float8); CREATE INDEX near ON t USING gist (ll_to_earth(lat, lon));
		CREATE TABLE places (at earth); INSERT INTO places VALUES (ll_to_earth(1, 2))`), testkit.NewPostgres(t)
	run := dbJob{from: from.URL, to: to.URL}.run(t, dbCopies("insert", "t", "places")...)
	to.Want("SELECT to_regclass('near')::text, round(latitude(at)) FROM places", "near|1")
	run.project.Run("undo", run.id, "--yes").WantExit(0)
	to.Want("SELECT extname FROM pg_extension", "plpgsql")
}

func TestUsersRowsInAnExtensionsTableAreCopied(t *testing.T) {
	t.Parallel()
	// No extension that every server has keeps such a table, so one is given to citext.
	const extension = `CREATE EXTENSION citext; CREATE TABLE systems (id int PRIMARY KEY, name text); INSERT INTO systems VALUES (1, 'its own');
		ALTER EXTENSION citext ADD TABLE systems; UPDATE pg_extension SET extconfig = ARRAY['systems'::regclass::oid], extcondition = '{WHERE id > 100}' WHERE extname = 'citext';`
	from, to := dbPostgres(t, extension+"INSERT INTO systems VALUES (900, 'it''s mine'); CREATE TABLE t (c citext)"), dbPostgres(t, extension)
	for range 2 {
		run := dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"))
		rulesWantLeft(t, run.project, run.id)
		testkit.EqualTables(t, from, to, "systems")
	}
	dbJob{from: from.URL, to: dbPostgres(t, extension+"INSERT INTO systems VALUES (900, 'another')").URL}.project(t, dbCopy("t")).
		Run("plan").WantExit(4).WantOutput("`public.systems`", "duplicate key")
}

func TestASequenceKeepsItsSourcesPosition(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, `CREATE TABLE t (up serial PRIMARY KEY, down int GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1));
		INSERT INTO t SELECT FROM generate_series(1, 5); INSERT INTO t VALUES (2000000000, -2000000000), (2147483647, -2147483648)`), testkit.NewPostgres(t)
	run := dbJob{from: from.URL, to: to.URL}.run(t, dbCopy("t"))
	to.Want("SELECT nextval('t_up_seq'), nextval('t_down_seq')", "6|-6")

	// The position is read again when all is loaded.
	from.Exec("SELECT setval('t_up_seq', 70)")
	run.project.Run("retry", "--dead-letters", run.id).WantExit(0)
	to.Want("SELECT nextval('t_up_seq')", "71")
}

func TestARunThatUsesASequenceUpFails(t *testing.T) {
	runsEach(t, map[string]string{"serial": "CREATE TABLE t (id serial PRIMARY KEY)", "wider sequence": "CREATE SEQUENCE s; CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('s'))"},
		func(t *testing.T, schema string) {
			from := testkit.NewMongo(t)
			from.Insert("t", `{"_id": 1}`, `{"_id": 2147483647}`)
			dbJob{from: from.URL, to: dbPostgres(t, schema).URL}.project(t, dbFlow("insert", "t", "t", "columns: {id: _id}")).
				Run("run").WantExit(7).WantOutput("is used up at 2147483647")
		})
}

func TestTargetsOfTheSameElementsGetNoWarningOfOrphans(t *testing.T) {
	t.Parallel()
	job := dbJob{
		from: dbPostgres(t, "CREATE TABLE books (id int PRIMARY KEY, authors text[])").URL,
		to:   dbPostgres(t, "CREATE TABLE authors (name text PRIMARY KEY); CREATE TABLE wrote (book int, author text REFERENCES authors)").URL,
	}
	for where, warns := range map[string]bool{"": true, `where: "$item <> ''",`: false} {
		result := job.project(t, `{name: books, from: src.books, sink: dst, to: {
			authors: {unnest: authors, where: "$item <> ''", key: [name], dedupe: true, columns: {name: $item}},
			wrote: {unnest: authors, `+where+` columns: {author: $item}}}}`).Run("plan").WantExit(0)
		if strings.Contains(result.String(), "may get orphans") != warns {
			t.Errorf("with %q, want a warning: %t\n%s", where, warns, result)
		}
	}
}

func TestAPlanWarnsOfOrphansOnlyWhereFiltersDoNotMatch(t *testing.T) {
	const schema = "CREATE TABLE users (id int PRIMARY KEY, tenant int); CREATE TABLE orders (user_id int REFERENCES users, tenant int, total int)"
	runsEach(t, map[string]string{"created": "", "made beforehand": schema}, func(t *testing.T, beforehand string) {
		job := dbJob{from: dbPostgres(t, schema).URL, to: dbPostgres(t, beforehand).URL}
		for where, warns := range map[string]bool{"": true, "where: total > 0,": true, "where: tenant = 1,": false, "where: user_id < 9,": false} {
			result := job.project(t, dbFlow("insert", "users", "users", `where: tenant = 1 and id < 9, columns: "*"`), dbFlow("insert", "orders", "orders", where+` columns: "*"`)).
				Run("plan").WantExit(0)
			if strings.Contains(result.String(), "may get orphans") != warns {
				t.Errorf("with %q, want a warning: %t\n%s", where, warns, result)
			}
		}
	})
}
