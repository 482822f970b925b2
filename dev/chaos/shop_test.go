//go:build unix

package chaos

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	postgres, mongo = "postgres", "mongo"

	orderCount, eventCount = 240, 120
	// The flow can't compute the first of these orders, and a table that was there refuses the second.
	unreadableOrder, refusedOrder = 113, 57
	// otherOrder is in the target beforehand, and not in the source.
	otherOrder = 9000
)

// scenario is a migration of the shop. state is the connection that holds the state, or "file".
type scenario struct{ source, sink, mode, state, strategy string }

func (s scenario) String() string {
	return fmt.Sprintf("%s-%s-%s-state_%s", s.source, s.sink, s.mode, s.state)
}

func (s scenario) uses(system string) bool { return s.source == system || s.sink == system }

func (s scenario) files() map[string]string {
	state, eventsMode := "{backend: postgres, connection: "+s.state+"}", s.mode
	if s.state == "file" {
		state = "{backend: file}"
	}
	if s.mode == "upsert" {
		eventsMode = "insert"
	}
	connection := func(name, system string) string {
		options := map[string]string{mongo: ", database: '${" + name + "_database}'"}[system]
		return fmt.Sprintf("  - {name: %s, type: %s, url: '${%[1]s_url}'%[3]s}\n", name, system, options)
	}
	return map[string]string{
		"ferry.yaml":       "version: 1\nname: shop\n",
		"connections.yaml": "connections:\n" + connection("source", s.source) + connection("target", s.sink),
		"runtime.yaml": `runtime: {state: ` + state + `, lease: 1s, on_error: dead_letter, max_errors: 2,
  workers: 3, partition_rows: 12, batch_rows: 5, source_rows_per_sec: 400}`,
		"flows/shop.yaml": `flows:
  - name: orders
    from: source.orders
    sink: target
    mode: ` + s.mode + `
    to:
      orders:
        key: [id]
        columns: {id: _id, customer: customer, buyer: "id_for('buyers', customer)", amount: "amount::int"}
      items:
        parent: orders
        unnest: skus
        key: [order_id, line]
        columns: {order_id: $parent.id, line: $index, sku: $item}
  - name: events
    from: source.events
    sink: target
    mode: ` + eventsMode + `
    to:
      events:
        columns: {kind: kind}
`,
	}
}

type order struct {
	ID       int      `json:"_id"`
	Customer string   `json:"customer"`
	Amount   string   `json:"amount"`
	SKUs     []string `json:"skus"`
}

type event struct {
	Kind string `json:"kind"`
}

func orders() (all []order) {
	for id := 1; id <= orderCount; id++ {
		o := order{ID: id, Customer: fmt.Sprint("c", id*7%90), Amount: strconv.Itoa(id * 3), SKUs: []string{}}
		for line := range id % 4 {
			o.SKUs = append(o.SKUs, fmt.Sprint("s", id+line))
		}
		if id == unreadableOrder {
			o.Amount = "n/a"
		}
		all = append(all, o)
	}
	return all
}

// events have no key, and each is identical to many others.
func events() (all []event) {
	for i := range eventCount {
		all = append(all, event{fmt.Sprint("k", i%10)})
	}
	return all
}

// database is a scratch database of either system.
type database struct {
	t        *testing.T
	postgres *testkit.Postgres
	mongo    *testkit.Mongo
	url      string
}

func (r *rig) newDatabase(t *testing.T, system string) database {
	if system == mongo {
		db := testkit.NewMongoOn(t, r.mongo.URL)
		return database{t: t, mongo: db, url: db.URL}
	}
	db := testkit.NewPostgresOn(t, r.postgres.URL)
	return database{t: t, postgres: db, url: db.URL}
}

func insert[T any](db database, table string, records []T) {
	documents := make([]string, len(records))
	for i, record := range records {
		text, err := json.Marshal(record)
		check(db.t, err)
		documents[i] = string(text)
	}
	if db.postgres != nil {
		db.postgres.Exec("INSERT INTO "+table+" SELECT * FROM json_populate_recordset(NULL::"+table+", $1)", "["+strings.Join(documents, ",")+"]")
		return
	}
	db.mongo.Insert(table, documents...)
	// The server may be killed before it would have flushed its journal.
	check(db.t, db.mongo.Database.Client().Database("admin").RunCommand(db.t.Context(), bson.M{"fsync": 1}).Err())
}

// rows returns some columns of a table, a line for each row. The fields of a document's _id count as columns.
func (db database) rows(table string, columns ...string) (lines []string) {
	if db.postgres != nil {
		return strings.Fields(db.postgres.Text("SELECT " + strings.Join(columns, ", ") + " FROM " + table))
	}
	cursor, err := db.mongo.Database.Collection(table).Find(db.t.Context(), bson.D{})
	check(db.t, err)
	var documents []bson.M
	check(db.t, cursor.All(db.t.Context(), &documents))
	for _, document := range documents {
		document["id"] = document["_id"]
		key, _ := document["_id"].(bson.D)
		for _, field := range key {
			document[field.Key] = field.Value
		}
		values := make([]string, len(columns))
		for i, column := range columns {
			values[i] = fmt.Sprint(document[column])
		}
		lines = append(lines, strings.Join(values, "|"))
	}
	return lines
}

// shop is a scenario set up on a rig.
type shop struct {
	scenario
	t              *testing.T
	rig            *rig
	source, target database
	project        *testkit.Project
}

func newShop(t *testing.T, s scenario) *shop {
	r := borrowRig(t)
	shop := &shop{scenario: s, t: t, rig: r, source: r.newDatabase(t, s.source), target: r.newDatabase(t, s.sink), project: testkit.NewProject(t, s.files())}
	if db := shop.source.postgres; db != nil {
		db.Exec(`CREATE TABLE orders (_id int PRIMARY KEY, customer text, amount text, skus text[]);
			CREATE TABLE events (kind text); CREATE INDEX ON events (kind)`)
	}
	insert(shop.source, "orders", orders())
	insert(shop.source, "events", events())
	if db := shop.source.postgres; db != nil {
		db.Exec("ANALYZE orders, events")
	}
	if s.mode != "insert" {
		shop.addOldRows()
	}
	for name, db := range map[string]database{"source": shop.source, "target": shop.target} {
		if shop.project.Setenv(name+"_url", db.url); db.mongo != nil {
			shop.project.Setenv(name+"_database", db.mongo.Name)
		}
	}
	return shop
}

// connect has the processes that start from now on reach both databases through new proxies.
func (s *shop) connect(judge func(request) verdict) (source, target *proxy) {
	source, target = newProxy(s.t, s.source.url, judge), newProxy(s.t, s.target.url, judge)
	s.project.Setenv("source_url", source.url).Setenv("target_url", target.url)
	return source, target
}

// addOldRows gives the target an order that the source lacks and, unless appending, an old form of one that it has.
func (s *shop) addOldRows() {
	ids := []int{otherOrder, 1}
	if s.mode == "append" {
		ids = ids[:1]
	}
	if db := s.target.postgres; db != nil {
		db.Exec(fmt.Sprintf(`
			CREATE TABLE orders (id int PRIMARY KEY CHECK (id <> %d), customer text, buyer bigint, amount int);
			CREATE TABLE items (order_id int REFERENCES orders, line int, sku text, PRIMARY KEY (order_id, line));
			CREATE TABLE events (kind text)`, refusedOrder))
	}
	for _, id := range ids {
		order, item := bson.M{"id": id, "customer": "old", "buyer": 0, "amount": 0}, bson.M{"order_id": id, "line": 9, "sku": "old"}
		if s.sink == mongo {
			order["_id"] = id
			item["_id"] = json.RawMessage(fmt.Sprintf(`{"order_id": %d, "line": 9}`, id))
		}
		insert(s.target, "orders", []bson.M{order})
		insert(s.target, "items", []bson.M{item})
	}
	if s.mode != "upsert" {
		insert(s.target, "events", []event{{"old"}})
	}
}

func (s *shop) rejected() []int {
	if s.sink == postgres && s.mode != "insert" {
		return []int{unreadableOrder, refusedOrder}
	}
	return []int{unreadableOrder}
}

// wantRows works out what the targets must hold, given the id that each customer got.
func (s *shop) wantRows(buyers map[string]int) map[string][]string {
	want := map[string][]string{}
	add := func(table, format string, values ...any) {
		want[table] = append(want[table], fmt.Sprintf(format, values...))
	}
	for _, o := range orders() {
		if slices.Contains(s.rejected(), o.ID) {
			continue
		}
		add("orders", "%d|%s|%d|%s", o.ID, o.Customer, buyers[o.Customer], o.Amount)
		for line, sku := range o.SKUs {
			add("items", "%d|%d|%s", o.ID, line, sku)
		}
	}
	for _, e := range events() {
		add("events", "%s", e.Kind)
	}
	if s.mode == "append" || s.mode == "upsert" {
		add("orders", "%d|old|0|0", otherOrder)
		add("items", "%d|9|old", otherOrder)
	}
	if s.mode == "append" {
		add("events", "old")
	}
	return want
}

// checkResult holds a finished run to the rows, the dead letters and the counts of one that nothing disturbed.
func (s *shop) checkResult(run string) {
	s.t.Helper()
	buyers := map[string]int{}
	for _, pair := range testkit.JSONLines[struct {
		Key string
		ID  int
	}](s.project, "ids", "buyers") {
		buyers[strings.Trim(pair.Key, `"`)] = pair.ID
	}
	if ids := slices.Compact(slices.Sorted(maps.Values(buyers))); len(ids) != len(buyers) {
		s.t.Errorf("customers share an id: %v", buyers)
	}
	want := s.wantRows(buyers)
	s.sameLines("orders", want["orders"], s.target.rows("orders", "id", "customer", "buyer", "amount"))
	s.sameLines("items", want["items"], s.target.rows("items", "order_id", "line", "sku"))
	s.sameLines("events", want["events"], s.target.rows("events", "kind"))
	if db := s.target.postgres; db != nil {
		db.Want(`SELECT conrelid::regclass::text, contype, convalidated FROM pg_constraint
			WHERE contype IN ('p', 'f') AND connamespace = 'public'::regnamespace ORDER BY 1, 2`, "items|f|t", "items|p|t", "orders|p|t")
	}

	var letters []string
	for _, id := range s.rejected() {
		letters = append(letters, strconv.Itoa(id))
	}
	s.sameLines("dead letters", letters, s.project.DeadLetterKeys(run))

	report := s.project.Report(run)
	if read := orderCount + eventCount; !report.Verified || report.Read != read || report.Rejected != len(letters) || report.Written != read-len(letters) {
		s.t.Errorf("the report is wrong:\n%s", s.project.RunFile(run, "report.md"))
	}
	for _, flow := range report.Flows {
		if flow.Name == "orders" && flow.Strategy != s.strategy {
			s.t.Errorf("the strategy is %s, want %s", flow.Strategy, s.strategy)
		}
	}
}

func (s *shop) sameLines(what string, want, got []string) {
	s.t.Helper()
	surplus := map[string]int{}
	for _, line := range got {
		surplus[line]++
	}
	for _, line := range want {
		surplus[line]--
	}
	if maps.DeleteFunc(surplus, func(_ string, n int) bool { return n == 0 }); len(surplus) > 0 {
		s.t.Errorf("%s: too many (+) or too few (-) of %+v", what, surplus)
	}
}
