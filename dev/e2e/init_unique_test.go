package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// initAtlas has regions that name their neighbours by code. One neighbour, ZZ, doesn't exist.
func initAtlas(t *testing.T) (*testkit.Project, *testkit.Postgres) {
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	for _, document := range []string{
		`{"_id": #a1, "code": "NO", "neighbours": ["EA", "WE"]}`, `{"_id": #a2, "code": "EA", "neighbours": ["NO", "SO"]}`,
		`{"_id": #a3, "code": "SO", "neighbours": ["EA", "MI", "ZZ"]}`, `{"_id": #b1, "code": "WE", "neighbours": ["NO"]}`, `{"_id": #b2, "code": "MI", "neighbours": []}`,
	} {
		source.Insert("regions", initDocuments.Replace(document))
	}
	return uxProject(t, source.URL, target.URL), target
}

func TestInitOffersAKeyForAReferenceByCode(t *testing.T) {
	t.Parallel()
	p, target := initAtlas(t)
	p.Run("init", "--ids", "bigint").WantExit(0)
	initWant(t, p, "`neighbours[]` holds the `code` of `regions`, not its key", "null for the 1 of 8 that lead to no record")
	initEdit(t, p, "regions", "# - {entity", "- {entity", "# value_id", "value_id")
	p.Run("run").WantExit(0).WantOutput("verified")
	target.Want("SELECT value, code FROM regions_neighbours LEFT JOIN regions ON _id = value_id WHERE regions_id = 3 ORDER BY 1", "EA|EA", "MI|MI", "ZZ|NULL")
}

func TestInitFitsAReferenceByCode(t *testing.T) {
	t.Parallel()
	p, target := initAtlas(t)
	target.Exec(`CREATE TABLE regions (id serial PRIMARY KEY, code text);
		CREATE TABLE region_neighbours (region_id int REFERENCES regions, neighbour_id int REFERENCES regions, PRIMARY KEY (region_id, neighbour_id))`)
	p.Run("init", "--fit").WantExit(0)
	initWant(t, p, "TODO: 1 of 8 references in `neighbours[]` lead to no record")
	p.Run("run", "--dry-run").WantExit(6).WantOutput("no code ZZ")
	initEdit(t, p, "regions", "on_orphan: reject", "on_orphan: skip_row")
	p.Run("run").WantExit(0).WantOutput("verified")
	target.Want(`SELECT string_agg(a.code || '-' || b.code, ' ' ORDER BY a.id, b.id) FROM region_neighbours JOIN regions a ON a.id = region_id JOIN regions b ON b.id = neighbour_id`,
		"NO-EA NO-WE EA-NO EA-SO SO-EA SO-MI WE-NO")
}

// Each code is also the id of the other shop, so a code that was taken for a key would lead to the wrong row.
func TestInitFitsAReferenceByANumberThatIsNotTheKey(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(`CREATE TABLE shops (id int PRIMARY KEY, code int UNIQUE); INSERT INTO shops VALUES (1, 2), (2, 1), (3, 7);
		CREATE TABLE sales (id int PRIMARY KEY, shop_code int); INSERT INTO sales VALUES (1, 1), (2, 2), (3, NULL), (4, 3), (5, 7);
		CREATE TABLE visits (id int PRIMARY KEY, shop int REFERENCES shops (code)); INSERT INTO visits VALUES (1, 1)`)
	target.Exec(`CREATE TABLE shops (id int PRIMARY KEY, code int UNIQUE); CREATE TABLE sales (id int PRIMARY KEY, shop_id int REFERENCES shops);
		CREATE TABLE visits (id int PRIMARY KEY, shop_id int REFERENCES shops)`)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--fit", "--set", "runtime.on_error=dead_letter", "--set", "runtime.max_errors=5").WantExit(0)
	initWant(t, p, "TODO: 1 of 4 references in `shop_code` lead to no record")
	p.Run("run").WantOutput("no code 3")
	target.Want("TABLE sales ORDER BY 1", "1|2", "2|1", "3|NULL", "5|3")
	target.Want("TABLE visits", "1|2")
}

func TestInitFitsAReferenceWithoutRoundingIt(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("shops", `{"_id": 1, "code": 12}`, `{"_id": 2, "code": 11}`, `{"_id": 3, "code": 17}`)
	source.Insert("sales", `{"_id": 1, "shop_code": 11}`, `{"_id": 2, "shop_code": 12.0}`, `{"_id": 3, "shop_code": 17}`, `{"_id": 4, "shop_code": 11.6}`, `{"_id": 5, "shop_code": 11}`)
	source.Insert("visits", `{"_id": 1, "shop_code": 11}`, `{"_id": 2, "shop_code": "12"}`, `{"_id": 3, "shop_code": 17}`, `{"_id": 4, "shop_code": 11.6}`, `{"_id": 5, "shop_code": "n/a"}`,
		`{"_id": 6, "shop_code": "011"}`, `{"_id": 7, "shop_code": 12.0}`, `{"_id": 8, "shop_code": "17"}`, `{"_id": 9, "shop_code": 11}`)
	target.Exec(`CREATE TABLE shops (id int PRIMARY KEY, code int); CREATE TABLE sales (id int PRIMARY KEY, shop_id int REFERENCES shops);
		CREATE TABLE visits (id int PRIMARY KEY, shop_id int REFERENCES shops)`)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--fit", "--set", "runtime.on_error=dead_letter", "--set", "runtime.max_errors=5").WantExit(0)
	p.Run("run").WantOutput("no code 11.6", "no code n/a", "no code 011")
	target.Want("TABLE sales ORDER BY 1", "1|2", "2|1", "3|3", "5|2")
	target.Want("TABLE visits ORDER BY 1", "1|2", "2|1", "3|3", "7|1", "8|3", "9|2")
}
