package source_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

func TestListedTablesHoldEachRowOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE p (id int); CREATE TABLE c () INHERITS (p); INSERT INTO p VALUES (1); INSERT INTO c VALUES (2);
		CREATE TABLE root (id int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF root FOR VALUES FROM (0) TO (4);
		CREATE TABLE rest PARTITION OF root DEFAULT PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF rest DEFAULT;
		INSERT INTO root VALUES (3), (4);
		CREATE SCHEMA "Other.One"; CREATE TABLE "Other.One"."a ""b"".ü" AS SELECT 5 "Select"; CREATE TABLE "Mixed Case" AS SELECT 6;
		CREATE SCHEMA _ferry; CREATE TABLE _ferry.runs AS SELECT 0; CREATE TEMP TABLE scratch AS SELECT 0;
		CREATE EXTENSION citext; CREATE TABLE member AS SELECT 0; ALTER EXTENSION citext ADD TABLE member;
		CREATE VIEW v AS TABLE p; CREATE MATERIALIZED VIEW m AS TABLE p`)
	src := open(db)
	listings, err := src.List(t.Context())
	must(t, err)
	var tables, views, rows []string
	for _, listing := range listings {
		entity := discover(t, src, listing.Name)
		read := readRows(t, src, request(entity, registry.FormTyped))
		if count, err := src.Count(t.Context(), entity); err != nil || count != int64(len(read)) {
			t.Errorf("%s has %d rows and counts %d, %v", listing.Name, len(read), count, err)
		}
		if listing.View {
			views = append(views, listing.Name)
			sameRows(t, read, []string{"1", "2"})
			continue
		}
		tables, rows = append(tables, listing.Name), append(rows, read...)
		if entity.Rows != int64(len(read)) {
			t.Errorf("%s has %d rows and is estimated at %d", listing.Name, len(read), entity.Rows)
		}
	}
	sameRows(t, tables, []string{"p", "c", "root", `"Other.One"."a ""b"".ü"`, "Mixed Case"})
	sameRows(t, views, []string{"m", "v"})
	sameRows(t, rows, []string{"1", "2", "3", "4", "5", "6"})

	if warnings := discover(t, src, "p").Warnings; len(warnings) != 1 || !strings.Contains(warnings[0].Message, "`public.c` inherits") {
		t.Errorf("a parent alone has the warnings %+v", warnings)
	}
	both, err := src.Discover(t.Context(), []registry.EntityRequest{{Name: "p", All: true}, {Name: "c", All: true}})
	if err != nil || len(both[0].Warnings) > 0 {
		t.Errorf("a parent with its child gave %+v, %v", both, err)
	}
}

func TestKeyAndIdentity(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const create = "CREATE TABLE t (a int, gone int, b text, c int, PRIMARY KEY (b, a)); ALTER TABLE t DROP gone"
	db.Exec(create)
	src := open(db)
	entity := discover(t, src, "t")
	if !slices.Equal(entity.Key, []string{"b", "a"}) || !entity.KeyUnique || len(entity.Fields) != 3 || !entity.Fields[0].NotNull || entity.Fields[2].NotNull {
		t.Errorf("discovered %+v", entity)
	}
	for sql, same := range map[string]bool{"VACUUM FULL t": true, "DROP TABLE t; " + create: false} {
		before := discover(t, src, "t").Identity
		db.Exec(sql)
		after, err := src.Discover(t.Context(), []registry.EntityRequest{{Name: "t", IdentityOnly: true}})
		if err != nil || (after[0].Identity == before) != same {
			t.Errorf("after %s, identity %s became %+v, %v", sql, before, after, err)
		}
	}
}

func TestDiscoverListsEveryRefusal(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	reader := db.NewRole()
	db.Exec(`CREATE TABLE orders (id int); CREATE TABLE locked (id int); CREATE TABLE partly (id int PRIMARY KEY, name text);
		CREATE SCHEMA private; CREATE TABLE private.t (id int); CREATE SEQUENCE counter;
		CREATE MATERIALIZED VIEW empty AS TABLE orders WITH NO DATA; CREATE VIEW through AS TABLE locked;
		INSERT INTO partly VALUES (1, 'a');
		GRANT SELECT ON orders, private.t, empty, counter TO ` + reader.Role + `; GRANT SELECT (name) ON partly TO ` + reader.Role + `;
		ALTER VIEW through OWNER TO ` + reader.Role)
	src := open(reader)
	want := map[string]string{
		"ordres":                "no table or view `ordres`",
		"a.b.c":                 "double quotes",
		strings.Repeat("n", 70): "no table or view",
		"locked":                "may not read `public.locked`",
		"partly":                "the column `id`",
		"private.t":             "may not use the schema `private`",
		"counter":               "not a table or a view",
		"empty":                 "not been populated",
		"through":               "can't be read",
	}
	names := []string{"orders"}
	for name := range want {
		names = append(names, name)
	}
	problems := refusal(t, src, names...)
	for _, problem := range problems {
		if fragment, ok := want[problem.Subject]; !ok || !strings.Contains(problem.Message, fragment) {
			t.Errorf("unexpected problem %+v", problem)
		}
		if problem.Subject == "ordres" && !slices.Contains(problem.Candidates, "orders") {
			t.Errorf("the candidates are %q", problem.Candidates)
		}
	}
	if len(problems) != len(want) {
		t.Errorf("got %d problems, want %d: %v", len(problems), len(want), problems)
	}

	entities, err := src.Discover(t.Context(), []registry.EntityRequest{{Name: "partly", Fields: []string{"name", "unknown"}}})
	must(t, err)
	if len(entities[0].Key) > 0 {
		t.Errorf("the key %q can't be read", entities[0].Key)
	}
	sameRows(t, readShared(t, src, entities[0]), []string{"a"})
}

func TestRowSecurityNeverHidesRowsUnasked(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	reader := db.NewRole()
	db.Exec("CREATE TABLE t AS SELECT generate_series(1, 3) id; CREATE VIEW v AS TABLE t; GRANT SELECT ON t TO " + reader.Role +
		"; ALTER VIEW v OWNER TO " + reader.Role)
	src := open(reader)
	before := discover(t, src, "t")
	db.Exec("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON t USING (id = 1)")

	problems := refusal(t, src, "t", "v")
	if len(problems) != 2 || !strings.Contains(problems[0].Help, "row_security: true") || problems[1].Help != problems[0].Help {
		t.Errorf("refused with %+v", problems)
	}
	if err := src.Read(t.Context(), request(before, registry.FormTyped), discard); err == nil || registry.KindOf(err) != registry.Permanent {
		t.Errorf("a read under a new policy gave %v", err)
	}
	if count, err := src.Count(t.Context(), before); err == nil {
		t.Errorf("a count under a new policy gave %d", count)
	}

	optedIn := source.New(reader.Open(), source.Settings{Snapshot: true, RowSecurity: true})
	sameRows(t, readShared(t, optedIn, discover(t, optedIn, "t")), []string{"1"})
	admin := open(db)
	sameRows(t, readShared(t, admin, discover(t, admin, "t")), []string{"1", "2", "3"})
}

func TestManyTablesAndManyColumns(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	columns := make([]string, 1600)
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d text", i)
	}
	sql := "CREATE TABLE wide (" + strings.Join(columns, ", ") + "); INSERT INTO wide VALUES ('x');"
	requests := []registry.EntityRequest{{Name: "wide", All: true}}
	for i := 2; i <= 120; i++ {
		sql += fmt.Sprintf("CREATE TABLE t%d AS SELECT generate_series(1, %[1]d) id;", i)
		requests = append(requests, registry.EntityRequest{Name: fmt.Sprintf("t%d", i), All: true})
	}
	db.Exec(sql)
	src := open(db)
	entities, err := src.Discover(t.Context(), requests)
	must(t, err)
	for i, entity := range entities {
		if entity.Name != requests[i].Name || entity.Rows != int64(i+1) {
			t.Errorf("entity %d is %s, with %d rows", i, entity.Name, entity.Rows)
		}
	}
	sameRows(t, readShared(t, src, entities[0]), db.Rows("TABLE wide"))
}

func TestTheLargestRowIsFoundAmongSmallOnes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE t AS SELECT g, repeat('x', CASE g WHEN 4000 THEN 3000000 ELSE 1 END) body FROM generate_series(1, 5000) g`)
	if got := discover(t, open(db), "t").LargestRowBytes; got != 3_000_000 {
		t.Errorf("got %d bytes", got)
	}
}
