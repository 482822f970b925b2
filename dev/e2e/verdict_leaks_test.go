package e2e

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// leakSpellings are a marker as text, as hex, and in base64 at each of its three alignments.
func leakSpellings(marker string) []string {
	spellings := []string{marker, hex.EncodeToString([]byte(marker)), strings.ToUpper(hex.EncodeToString([]byte(marker)))}
	for skip := range 3 {
		whole := []byte(marker[skip:])
		whole = whole[:len(whole)/3*3]
		spellings = append(spellings, base64.StdEncoding.EncodeToString(whole), base64.URLEncoding.EncodeToString(whole))
	}
	return spellings
}

func leakDumpPostgres(db *testkit.Postgres) (dump string) {
	tables := db.Text(`SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)`)
	for table := range strings.Lines(tables) {
		dump += table + db.Text("SELECT x::text FROM "+table+" x") + "\n"
	}
	return dump + db.Text("SELECT description FROM pg_description WHERE objoid >= 16384")
}

func leakDumpMongo(t *testing.T, db *testkit.Mongo) (dump string) {
	names, err := db.Database.ListCollectionNames(t.Context(), bson.D{})
	dbMust(t, err)
	for _, name := range names {
		cursor, err := db.Database.Collection(name).Find(t.Context(), bson.D{})
		dbMust(t, err)
		for dump += name + "\n"; cursor.Next(t.Context()); {
			dump += string(cursor.Current)
		}
		dbMust(t, cursor.Err())
	}
	return dump
}

func leakWantNone(t *testing.T, dump, marker string) {
	t.Helper()
	for _, spelling := range leakSpellings(marker) {
		if at := strings.Index(dump, spelling); at >= 0 {
			t.Fatalf("the target has the marker as %s:\n%s", spelling, dump[max(at-300, 0):min(at+200, len(dump))])
		}
	}
}

// leakSources are the ways in which a masked column can name or order a source's records.
var leakSources = []string{"PRIMARY KEY (id)", "PRIMARY KEY (card)", "UNIQUE (card)", "CHECK (true)"}

// leakFaults each spoil the record with the id %d in a way of its own.
var leakFaults = []string{
	"pin = card WHERE id = %d",                   // an expression fails, and quotes its input
	"n = NULL WHERE id = %d",                     // a null where none may be
	"slot = 1 WHERE id = %d",                     // a duplicate key
	"n = -1 WHERE id = %d",                       // a check or a validator
	"code = 'c40' WHERE id = %d",                 // a unique index
	"mood = 'odd' WHERE id = %d",                 // no label of the enum
	"code = repeat('x', 50) || id WHERE id = %d", // too long for its column
}

func TestAMaskedValueIsNowhereInTheTargetsDatabase(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(14, 2))
	turn := 0
	for _, sink := range []string{"postgres, state on it", "postgres, state in a file", "mongo"} {
		for _, policy := range []string{"dead_letter", "fail"} {
			for _, mode := range []string{"insert", "sync"} {
				marker, faults, places := fmt.Sprintf("zq%016x", random.Uint64()), random.Perm(len(leakFaults)), random.Perm(37)
				key := leakSources[turn%len(leakSources)]
				if turn++; turn%4 == 0 {
					turn++ // so that each sink meets the keys under other policies
				}
				t.Run(strings.Join([]string{sink, policy, mode, key}, ", "), func(t *testing.T) {
					t.Parallel()
					source := testkit.NewPostgres(t)
					source.Exec(`CREATE TABLE t (id int NOT NULL, slot int, card text NOT NULL, pin text, note text, n int, code text, mood text, ` + key + `);
						INSERT INTO t SELECT g, g, '` + marker + `' || g, '1', '` + marker + `', 1, 'c' || g, 'fine' FROM generate_series(1, 40) g`)
					for i, fault := range faults {
						source.Exec("UPDATE t SET " + fmt.Sprintf(leakFaults[fault], places[i]+2))
					}
					source.Exec("ANALYZE t")
					url, dump := leakTarget(t, sink, mode)
					runtime := "partition_rows: 15, on_error: " + policy
					if strings.HasSuffix(sink, "on it") {
						runtime += ", " + runsLedger
					}
					p := verdictProject(t, source.URL, url, runtime, `{name: t, from: source.t, sink: target, mode: `+mode+`, where: "note <> '`+marker+`!'",
      expect: {quotes: "source.max(card) <> ''"},
      to: {t: {key: [slot], columns: {slot: slot, card: "md5(card)", pin: "pin::int", n: {expr: n, nullable: false}, code: code, mood: mood}}}}`)
					result := p.Run("run").WantExit(map[string]int{"dead_letter": 0, "fail": 6}[policy])
					leakWantNone(t, dump(), marker)
					if policy == "fail" {
						p.Run("status", result.RunID()).WantExit(0).WantOutput("record ", "it ended on this error")
						return
					}
					letters := testkit.JSONLines[struct{ Record struct{ Card string } }](p, "dead-letters", result.RunID())
					if want := map[bool]int{true: 5, false: 7}[sink == "mongo"]; len(letters) != want {
						t.Errorf("got %d dead letters, want %d: %v", len(letters), want, result)
					}
					for _, letter := range letters {
						if !strings.HasPrefix(letter.Record.Card, marker) {
							t.Errorf("a dead letter lacks its record: %+v", letter)
						}
					}
					p.Run("retry", "--dead-letters", result.RunID()).WantExit(0)
					source.Exec("UPDATE t SET pin = card WHERE id = 39") // which clashes with none, and so was loaded
					p.Run("verify", result.RunID()).WantExit(7).WantOutput("can't be loaded")
					leakWantNone(t, dump(), marker)
				})
			}
		}
	}
}

// leakTarget makes a target that refuses what it can of leakFaults. For a sync it has a row.
func leakTarget(t *testing.T, sink, mode string) (url string, dump func() string) {
	if sink == "mongo" {
		db := testkit.NewMongo(t)
		for _, text := range []string{
			`{"create": "t", "validator": {"n": {"$gt": 0}}}`, `{"createIndexes": "t", "indexes": [{"key": {"code": 1}, "name": "code", "unique": true}]}`,
		} {
			var command bson.D
			dbMust(t, bson.UnmarshalExtJSON([]byte(text), false, &command))
			dbMust(t, db.Database.RunCommand(t.Context(), command).Err())
		}
		if mode == "sync" {
			db.Insert("t", `{"_id": 99, "n": 1, "code": "old"}`)
		}
		return db.URL, func() string { return leakDumpMongo(t, db) }
	}
	db := testkit.NewPostgres(t)
	db.Exec(`CREATE TYPE mood AS ENUM ('fine'); CREATE TABLE t (slot int PRIMARY KEY, card text, pin int, n int CHECK (n > 0), code varchar(9) UNIQUE, mood mood)`)
	if mode == "sync" {
		db.Exec("INSERT INTO t (slot) VALUES (99)")
	}
	return db.URL, func() string { return leakDumpPostgres(db) }
}

func TestTheNamesInsideADroppedDocumentAreNotStoredOnTheTarget(t *testing.T) {
	t.Parallel()
	const marker = "zq4111111111111111"
	source, target := testkit.NewMongo(t), testkit.NewPostgres(t)
	source.Insert("t", `{"_id": 1, "v": "1", "cards": {"`+marker+`": 1}, "a": {"b": 2, "`+marker+`": [{"c": 1}]}}`, `{"_id": 2, "v": "x", "cards": {"`+marker+`": 1}}`)
	p := verdictProject(t, source.URL, target.URL, runsLedger+", "+runsLetters,
		`{name: t, from: source.t, sink: target, to: {t: {key: [id], columns: {id: _id, v: "v::int", b: a.b, cards: "md5(cards::text)"}}}}`)
	run := p.Run("run").WantExit(0).RunID()
	leakWantNone(t, leakDumpPostgres(target), marker)
	p.Run("verify", run).WantExit(0)
	target.Want("SELECT id, b FROM t", "1|2")
}

func TestAnotherWorkDirectoryReadsRecordsFromTheSourceAndNeedsTheSecretOnlyForAMaskedKey(t *testing.T) {
	t.Parallel()
	type letter struct {
		Key, Record json.RawMessage
		Cause       string
	}
	for id, masked := range map[string]bool{"id": false, `"id_for('t', id)"`: false, `"md5(id::text)"`: true} {
		source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
		source.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '1'), (2, 'two'), (3, 'no')`)
		p := verdictProject(t, source.URL, target.URL, runsLedger+", "+runsLetters,
			`{name: t, from: source.t, sink: target, where: "v <> 'no'", to: {t: {key: [id], columns: {id: `+id+`, v: "v::int"}}}}`)
		run, elsewhere := p.Run("run").WantExit(0).RunID(), t.TempDir()
		if masked {
			p.Run("verify", run, "--work-dir", elsewhere).WantExit(8).WantOutput("F0820", "FERRY_SECRET")
			p.Run("resume", run, "--work-dir", elsewhere).WantExit(8).WantOutput("F0820")
			secret, err := os.ReadFile(filepath.Join(p.Dir, ".ferry", "secret"))
			dbMust(t, err)
			p.Setenv("FERRY_SECRET", string(secret))
		}
		got := testkit.JSONLines[letter](p, "dead-letters", run, "--work-dir", elsewhere)
		if len(got) != 1 || string(got[0].Key) != "2" || !strings.Contains(string(got[0].Record), `"v":"two"`) || strings.Contains(got[0].Cause, "two") != masked {
			t.Errorf("%s: got %s", id, got)
		}
		source.Exec("UPDATE t SET v = '2' WHERE id = 2")
		p.Run("retry", "--dead-letters", run, "--work-dir", elsewhere).WantExit(0)
		target.Want("SELECT v FROM t ORDER BY 1", "1", "2")
	}
}

func TestThePlanSaysWhereEachMapIsKept(t *testing.T) {
	t.Parallel()
	f := newRunsFixture(t, runsTable, `{name: t, from: source.t, sink: target, to: {t: {key: [id], columns: {id: "id_for('people', v)"}}}}`)
	f.Run("plan").WantExit(0).WantOutput("id_for maps: people", "kept in the file .ferry/state.db")
	f.Write(map[string]string{"runtime.yaml": "runtime: {" + runsLedger + "}"})
	f.Run("plan").WantExit(0).WantOutput("kept in the database of `target`, beside the loaded rows")
}

// The worker has a work directory of its own, and so not the starter's secret.
func fleetStoresNoMaskedValue(t *testing.T, f *fleetFixture) {
	const marker = "zq4111111111111111"
	f.source.Exec("UPDATE t SET v = $1 WHERE id = 7", marker)
	f.worker(f.project(f.target))
	run := f.Run(f.on("run")...).WantExit(6).WantOutput(marker).RunID()
	leakWantNone(t, leakDumpPostgres(f.target), marker)
	f.Write(map[string]string{"runtime.yaml": fleetRuntime(runsLetters)})
	f.Run(f.on("retry", "--failed", run)...).WantExit(0).WantOutput(marker)
	f.Run("dead-letters", run, "--format", "json").WantExit(0).WantOutput(`"v":"` + marker)
	leakWantNone(t, leakDumpPostgres(f.target), marker)
}

func TestTheStoredPagesOfAnAPIHoldNoMaskedValue(t *testing.T) {
	const marker = "zq4111111111111111"
	f := newAPIFixture(t, "postgres", 0)
	f.api.Put("customers", `{"id": 1, "name": "`+marker+`"}`)
	run := f.flows(`{name: read, from: billing.customers, sink: db, to: {landed: {key: [id], columns: {id: id, name: md5(name)}}}}`).Run("run").WantExit(0).RunID()
	f.Run("verify", run).WantExit(0)
	f.db.Want("SELECT name = md5('"+marker+"') FROM landed", "t")
	leakWantNone(t, leakDumpPostgres(f.db), marker)
}
