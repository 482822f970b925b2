package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// initDocuments writes ObjectIds short, as in #a1, and their hex text as "#a1".
var initDocuments = func() *strings.Replacer {
	var pairs []string
	for _, id := range strings.Fields("a1 a2 a3 b1 b2 c1 c2 c3 ff") {
		hex := `"65f1c0de00000000000000` + id + `"`
		pairs = append(pairs, `"#`+id+`"`, hex, "#"+id, `{"$oid": `+hex+`}`)
	}
	return strings.NewReplacer(pairs...)
}()

func initShop(t *testing.T) (*testkit.Project, *testkit.Postgres) {
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	for collection, documents := range map[string]string{
		"users": `{"_id": #a1, "userName": "ada", "email": "ada@example.com", "name": {"first": "Ada", "last": "L"}, "active": true, "joined": "25/03/2024", "wishes": [#b1, "#b2"], "address": {"city": "Lisbon"}}
			{"_id": #a2, "userName": "bo", "email": "Ada@example.com", "name": {"first": "Bo"}, "joined": 1709287200000, "referrer": "#a1", "wishes": #b2}
			{"_id": #a3, "userName": "cy", "email": "cy@example.com", "active": "false", "joined": "2024-03-01T11:00:00+01:00", "shoeSize": 41}`,
		"products": `{"_id": #b1, "sku": "tea", "title": {"en": "Tea", "fr": "Thé"}, "brand": "Acme", "tags": ["hot", "green"], "spec": {"maker": #ff}}
			{"_id": #b2, "sku": "cup", "title": {"en": "Cup"}, "brand": "Acme", "tags": "hot",
			"reviews": [{"user": #a1, "text": "Nice", "replies": [{"user": #a2, "text": "Yes", "replies": [{"user": #a1, "text": "No"}]}]}]}`,
		"Order": `{"_id": 7, "buyer": {"$ref": "users", "$id": #a2}, "state": "in-transit", "items": [{"product": #b1, "qty": 2}, {"product": "#b2", "qty": "1"}]}
			{"_id": 8, "buyer": #a1, "state": "in-transit", "items": []}
			{"_id": 9, "buyer": #ff, "state": "PAID"}`,
		"logs": `{"_id": 1, "line": "x"}`,
	} {
		for _, document := range strings.Split(initDocuments.Replace(documents), `{"_id"`)[1:] {
			source.Insert(collection, `{"_id"`+document)
		}
	}
	return uxProject(t, source.URL, target.URL), target
}

// initConfig is the config's text, with comments unwrapped.
func initConfig(t *testing.T, p *testkit.Project) (text string) {
	t.Helper()
	for path, content := range uxFiles(t, filepath.Join(p.Dir, "ferry")) {
		if strings.HasSuffix(path, ".yaml") {
			text += strings.ReplaceAll(strings.Join(strings.Fields(content), " "), " # ", " ") + "\n"
		}
	}
	return text
}

func initWant(t *testing.T, p *testkit.Project, parts ...string) {
	t.Helper()
	text := initConfig(t, p)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("the config lacks %q:\n%s", part, text)
		}
	}
}

// initEdit replaces texts that each occur once in a flow's file.
func initEdit(t *testing.T, p *testkit.Project, flow string, oldAndNew ...string) {
	t.Helper()
	name := "flows/" + flow + ".yaml"
	content, err := os.ReadFile(filepath.Join(p.Dir, "ferry", name))
	dbMust(t, err)
	text := string(content)
	for i := 0; i < len(oldAndNew); i += 2 {
		if strings.Count(text, oldAndNew[i]) != 1 {
			t.Fatalf("%q is not once in:\n%s", oldAndNew[i], text)
		}
		text = strings.Replace(text, oldAndNew[i], oldAndNew[i+1], 1)
	}
	p.Write(map[string]string{name: text})
}

// Some of its references have no foreign key.
func TestInitFitsARailsSchema(t *testing.T) {
	t.Parallel()
	p, target := initShop(t)
	target.Exec(`CREATE TYPE order_state AS ENUM ('paid', 'in_transit');
		CREATE TABLE users (id bigserial PRIMARY KEY, user_name varchar NOT NULL, email varchar NOT NULL UNIQUE, first_name varchar, last_name varchar,
			active boolean NOT NULL DEFAULT true, joined_on timestamp(6), referrer_id bigint, locked_at timestamp(6),
			created_at timestamp(6) NOT NULL, updated_at timestamp(6) NOT NULL);
		CREATE TABLE addresses (id bigserial PRIMARY KEY, user_id bigint NOT NULL, city varchar);
		CREATE TABLE brands (id bigserial PRIMARY KEY, name varchar NOT NULL UNIQUE);
		CREATE TABLE products (id bigserial PRIMARY KEY, sku varchar NOT NULL, brand_id bigint REFERENCES brands, tags varchar[] NOT NULL, spec jsonb,
			code text GENERATED ALWAYS AS (upper(sku)) STORED);
		CREATE TABLE product_translations (id bigserial PRIMARY KEY, product_id bigint NOT NULL REFERENCES products, locale varchar NOT NULL, title varchar);
		CREATE TABLE products_users (product_id bigint NOT NULL REFERENCES products, user_id bigint NOT NULL REFERENCES users);
		CREATE TABLE reviews (id bigserial PRIMARY KEY, product_id bigint NOT NULL REFERENCES products, user_id bigint NOT NULL REFERENCES users,
			parent_id bigint REFERENCES reviews, text text);
		CREATE TABLE orders (id bigserial PRIMARY KEY, user_id bigint REFERENCES users, state order_state NOT NULL);
		CREATE TABLE line_items (id bigserial PRIMARY KEY, order_id bigint NOT NULL REFERENCES orders, product_id bigint NOT NULL REFERENCES products,
			qty integer NOT NULL, position integer);
		CREATE TABLE schema_migrations (version varchar PRIMARY KEY)`)
	p.Run("init", "--fit").WantExit(0).WantOutput("with 3 flows", "marked TODO")
	initWant(t, p, "TODO: 1 of 3 references in `buyer` lead to no record", "TODO: no table was found for `logs` (1 record)", "TODO: no flow fills `schema_migrations`",
		"and are not moved: `shoeSize` (1 value)", "No field was found for `locked_at`", "TODO: `email` has 1 value that only case tells from another")
	p.Run("run", "--dry-run").WantExit(6).WantOutput("65f1c0de00000000000000ff")

	initEdit(t, p, "order", "on_orphan: reject", "on_orphan: set_null")
	p.Run("run").WantExit(0).WantOutput("verified")
	target.Want("SELECT id, user_name, first_name, last_name, active, joined_on, referrer_id, created_at = updated_at, created_at::date FROM users ORDER BY 1",
		"1|ada|Ada|L|t|2024-03-25 00:00:00|NULL|t|2024-03-13", "2|bo|Bo|NULL|t|2024-03-01 10:00:00|1|t|2024-03-13", "3|cy|NULL|NULL|f|2024-03-01 10:00:00|NULL|t|2024-03-13")
	target.Want("TABLE addresses", "1|1|Lisbon")
	target.Want("TABLE brands", "1|Acme")
	target.Want("TABLE products ORDER BY 1", `1|tea|1|{hot,green}|{"maker": "65f1c0de00000000000000ff"}|TEA`, "2|cup|1|{hot}|NULL|CUP")
	target.Want("SELECT product_id, locale, title FROM product_translations ORDER BY 1, 2", "1|en|Tea", "1|fr|Thé", "2|en|Cup")
	target.Want("TABLE products_users ORDER BY 2, 1", "1|1", "2|1", "2|2")
	target.Want("SELECT r.product_id, r.user_id, r.text, up.text FROM reviews r LEFT JOIN reviews up ON up.id = r.parent_id ORDER BY 3", "2|1|Nice|NULL", "2|1|No|Yes", "2|2|Yes|Nice")
	target.Want("TABLE orders ORDER BY 1", "7|2|in_transit", "8|1|in_transit", "9|NULL|paid")
	target.Want("SELECT order_id, product_id, qty, position FROM line_items ORDER BY 4", "7|1|2|0", "7|2|1|1")
}

func TestInitFitsADjangoSchemaWithUUIDs(t *testing.T) {
	t.Parallel()
	p, target := initShop(t)
	target.Exec(`CREATE TABLE auth_user (id uuid PRIMARY KEY, username varchar(150) NOT NULL UNIQUE, email varchar(254) NOT NULL, is_active boolean, date_joined timestamptz NOT NULL);
		CREATE TABLE shop_product (id text PRIMARY KEY, sku varchar(8) NOT NULL, price_cents integer NOT NULL, extra jsonb);
		CREATE TABLE shop_tag (id integer GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, name varchar(50) NOT NULL UNIQUE);
		CREATE TABLE shop_product_tags (id bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, product_id text NOT NULL REFERENCES shop_product DEFERRABLE INITIALLY DEFERRED,
			tag_id integer NOT NULL REFERENCES shop_tag DEFERRABLE INITIALLY DEFERRED, UNIQUE (product_id, tag_id));
		CREATE TABLE shop_order (id uuid PRIMARY KEY, buyer_id uuid NOT NULL REFERENCES auth_user, state varchar(20));
		CREATE TABLE shop_orderitem (id bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, order_id uuid NOT NULL REFERENCES shop_order,
			product_id text NOT NULL REFERENCES shop_product, qty smallint NOT NULL)`)
	p.Run("init", "--fit", "--exclude", "logs").WantExit(0)
	initWant(t, p, "TODO: no field was found for `price_cents` (integer), which needs a value")
	p.Run("plan").WantExit(4).WantOutput("price_cents")

	initEdit(t, p, "products", "# price_cents:", "price_cents: 0")
	initEdit(t, p, "order", "on_orphan: reject", "on_orphan: skip_row")
	p.Run("run").WantExit(0).WantOutput("verified")
	target.Want("SELECT username, is_active, date_joined::date FROM auth_user ORDER BY id", "ada|t|2024-03-25", "bo|NULL|2024-03-01", "cy|f|2024-03-01")
	target.Want("SELECT right(id, 2), extra->>'brand' FROM shop_product ORDER BY 1", "b1|Acme", "b2|Acme")
	target.Want("SELECT sku, name FROM shop_product_tags JOIN shop_product p ON p.id = product_id JOIN shop_tag t ON t.id = tag_id ORDER BY 1, 2", "cup|hot", "tea|green", "tea|hot")
	target.Want(`SELECT username, sku, qty FROM shop_order o JOIN auth_user u ON u.id = buyer_id LEFT JOIN shop_orderitem ON o.id = order_id
		LEFT JOIN shop_product p ON p.id = product_id ORDER BY 1, 2`, "ada|NULL|NULL", "bo|cup|1", "bo|tea|2")
}

func TestInitFitsTablesToTables(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(`CREATE TABLE "Author" (id text PRIMARY KEY, "fullName" text); CREATE TABLE "Book" (id int PRIMARY KEY, "writtenBy" text REFERENCES "Author", meta jsonb);
		INSERT INTO "Author" VALUES ('x', 'Ada'), ('y', 'Bo'); INSERT INTO "Book" VALUES (5, 'y', '{"a": 1}')`)
	target.Exec(`CREATE TABLE authors (id serial PRIMARY KEY, full_name text); CREATE TABLE books (id serial PRIMARY KEY, author_id int REFERENCES authors, meta jsonb)`)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--fit").WantExit(0)
	p.Run("run").WantExit(0)
	target.Want("SELECT b.id, full_name, meta FROM books b JOIN authors a ON a.id = author_id", `5|Bo|{"a": 1}`)
}

func TestInitFitsFilesAndKeysOfSeveralTypes(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("photos.files", initDocuments.Replace(`{"_id": #c1, "length": 2, "chunkSize": 2}`))
	source.Insert("photos.chunks", initDocuments.Replace(`{"files_id": #c1, "n": 0, "data": {"$binary": {"base64": "aGk=", "subType": "00"}}}`))
	source.Insert("teams", initDocuments.Replace(`{"_id": #b1, "name": "Red"}`))
	source.Insert("people", initDocuments.Replace(`{"_id": #a1, "photo": #c1, "team": #b1}`), `{"_id": 2}`)
	target.Exec("CREATE TABLE team (id serial PRIMARY KEY, name text); CREATE TABLE person (id serial PRIMARY KEY, photo bytea, team_id int REFERENCES team)")
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--fit").WantExit(0)
	p.Run("run").WantExit(0)
	target.Want("SELECT encode(photo, 'escape'), name FROM person LEFT JOIN team ON team.id = team_id ORDER BY 1", "hi|Red", "NULL|NULL")
}

func TestInitRefusesWhatItCannotFit(t *testing.T) {
	t.Parallel()
	p, target := initShop(t)
	p.Run("init", "--fit", "--names", "snake").WantExit(2).WantOutput("leave out --names")
	p.Run("init", "--sample", "5").WantExit(2).WantOutput("--sample needs")
	p.Run("init", "--fit").WantExit(4).WantOutput("has no tables to fit")
	target.Exec("CREATE TABLE planets (mass int)")
	p.Run("init", "--fit").WantExit(4).WantOutput("found no table")
	if _, err := os.Stat(filepath.Join(p.Dir, "ferry", "ferry.yaml")); err == nil {
		t.Error("a config was written")
	}
}

func TestInitNormalizesWithReferencesMapsAndTrees(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string][]string{
		"--names snake --ids bigint": {
			"logs order_ order_items products products_reviews products_title users users_wishes",
			"SELECT id, user_name, name_first, referrer_id, shoe_size FROM users ORDER BY 1", "1|ada|Ada|NULL|NULL\n2|bo|Bo|1|NULL\n3|cy|NULL|NULL|41",
			"SELECT id, buyer_id FROM order_ ORDER BY 1", "7|2\n8|1\n9|NULL",
			"TABLE order_items ORDER BY 2", "7|0|1|2|NULL\n7|1|2|\"1\"|NULL",
			"TABLE users_wishes ORDER BY 1, 2", "1|0|1\n1|1|2\n2|0|2",
			"TABLE products_title ORDER BY 1, 2", "1|en|Tea\n1|fr|Thé\n2|en|Cup",
			"SELECT r.depth, r.user_id, r.text, up.text, r._extra FROM products_reviews r LEFT JOIN products_reviews up ON up.node_id = r.parent_node_id ORDER BY 1",
			"0|1|Nice|NULL|NULL\n1|2|Yes|Nice|NULL\n2|1|No|Yes|NULL",
		},
		"--ids keep": {
			"Order Order_items logs products products_reviews products_title users users_wishes",
			`SELECT o._id, "userName" FROM "Order" o LEFT JOIN users u ON u._id = buyer ORDER BY 1`, "7|bo\n8|ada\n9|NULL",
		},
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			p, target := initShop(t)
			p.Run(strings.Fields("init " + flags)...).WantExit(0).WantOutput("to decide: 1 comment")
			initEdit(t, p, "order", "on_orphan: reject", "on_orphan: set_null")
			p.Run("run").WantExit(0).WantOutput("verified")
			target.Want(uxTables, strings.Fields(want[0])...)
			for i := 1; i < len(want); i += 2 {
				target.Want(want[i], want[i+1])
			}
			target.Want("SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated AND connamespace = 'public'::regnamespace", "10")
		})
	}
}

func TestInitRenamesAndNumbersTablesWithTheirForeignKeys(t *testing.T) {
	t.Parallel()
	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(`CREATE TABLE "User" (id text PRIMARY KEY, "firstName" text, first_name text); CREATE TABLE "Shelf" (id int PRIMARY KEY);
		CREATE TABLE "BookItem" (id int PRIMARY KEY, "ownerId" text REFERENCES "User", "shelfId" int REFERENCES "Shelf", "Order" int);
		INSERT INTO "User" VALUES ('x', 'a', 'b'); INSERT INTO "Shelf" VALUES (3); INSERT INTO "BookItem" VALUES (5, 'x', 3, 9)`)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--names", "snake", "--ids", "bigint").WantExit(0)
	p.Run("run").WantExit(0)
	target.Want("SELECT id, first_name_2, first_name FROM user_", "1|a|b")
	target.Want("SELECT id, owner_id, shelf_id, order_ FROM book_item", "5|1|3|9")
	target.Want("SELECT confrelid::regclass::text FROM pg_constraint WHERE contype = 'f' AND conrelid = 'book_item'::regclass ORDER BY 1", "shelf", "user_")
}

// The file holds what the first release wrote for these documents.
func TestNormalizeAloneWritesWhatTheFirstReleaseDid(t *testing.T) {
	t.Parallel()
	p, _ := initShop(t)
	p.Run("init", "--normalize").WantExit(0)
	flows := uxFiles(t, filepath.Join(p.Dir, "ferry", "flows"))
	got := flows["order.yaml"] + flows["products.yaml"] + flows["users.yaml"]
	if want := uxDoc(t, "dev/e2e/testdata/normalized.yaml"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestInitWritesTheCookbooksFlows(t *testing.T) {
	t.Parallel()
	_, recipe, _ := strings.Cut(uxDoc(t, "docs/cookbook.md"), "## A schema that exists")
	blocks, source, target := uxFence.FindAllStringSubmatch(recipe, 4), testkit.NewMongo(t), testkit.NewPostgres(t)
	target.Exec(blocks[0][2])
	source.Insert("users", strings.Split(strings.TrimSpace(blocks[1][2]), "\n")...)
	source.Insert("posts", strings.Split(strings.TrimSpace(blocks[2][2]), "\n")...)
	p := uxProject(t, source.URL, target.URL)
	p.Run("init", "--fit").WantExit(0)
	initWant(t, p, "1 of 2 references")
	for line := range strings.Lines(strings.NewReplacer("shop.", "source.", "warehouse", "target", "set_null", "reject").Replace(blocks[3][2])) {
		initWant(t, p, strings.TrimSpace(line))
	}
}
