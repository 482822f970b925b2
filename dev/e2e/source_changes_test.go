package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

var sourceChanges = flag.Int("source-changes", 24, "how many seeds TestExitZeroMeansThatTheTargetMatchesTheSource tries")

func TestExitZeroMeansThatTheTargetMatchesTheSource(t *testing.T) {
	t.Parallel()
	changes := []string{"insert", "update", "delete", "delete and insert", "savepoint", "truncate", "swap", "update and back"}
	for seed := range *sourceChanges {
		random := rand.New(rand.NewPCG(uint64(seed), 14))
		change, kind := changes[seed%len(changes)], []string{bankSnapshot, bankNoSnapshot, bankDocuments}[seed%3]
		table, field, was, value, id, unused := "accounts", "balance", "100", "7", 1+random.IntN(bankAccounts), []int{0, 1000}[random.IntN(2)]
		if random.IntN(3) == 0 {
			id = 1 + random.IntN(bankOwners-1)
			table, field, was, value, unused = "owners", "name", fmt.Sprintf(`"o%d"`, id), `"new"`, bankOwners
		}
		moment, resume := random.IntN(6), random.IntN(2) == 0 || kind == bankSnapshot && (change == "truncate" || change == "swap")
		if change == "savepoint" && kind == bankDocuments {
			change = "update"
		}
		t.Run(fmt.Sprintf("%d: %s %s %d in %s after %d partitions, resume=%v", seed, change, table, id, kind, moment, resume), func(t *testing.T) {
			t.Parallel()
			b := newBank(t, kind, "insert")
			steps := map[string]func(){
				"insert":            func() { b.source.insert(table, unused) },
				"update":            func() { b.source.update(table, id, field, value) },
				"delete":            func() { b.source.remove(table, id) },
				"delete and insert": func() { b.source.insert(table, unused); b.source.remove(table, id) },
				"truncate":          func() { b.source.truncate(table) },
				"swap":              func() { b.source.swap(table, field, value) },
				"update and back":   func() { b.source.update(table, id, field, value); b.source.update(table, id, field, was) },
			}
			if change == "savepoint" {
				steps[change] = b.openSavepoint(fmt.Sprintf("UPDATE %s SET %s = '7' WHERE _id = %d", table, field, id))
			}
			process := b.freezeAfter(moment)
			if resume {
				process.Kill()
			}
			steps[change]()

			switch result := b.finish(process, resume); {
			case change == "swap":
				if result.Exit == 0 {
					t.Fatalf("the swap went unnoticed: %s", result)
				}
			case b.matches():
				result.WantExit(0)
			default:
				result.WantExit(7)
			}
		})
	}
}

// openSavepoint makes a change before the run begins, in a savepoint that other transactions overtake. It returns the commit.
func (b *bank) openSavepoint(sql string) (commit func()) {
	db := b.source.(bankPostgres)
	tx := dbBegin(b.t, db.Postgres, "SAVEPOINT s; "+sql+"; RELEASE s")
	db.Exec("CREATE TABLE later ()")
	return func() { dbMust(b.t, tx.Commit(b.t.Context())) }
}

func bankKinds(kinds ...string) map[string]string {
	cases := map[string]string{}
	for _, kind := range kinds {
		cases[kind] = kind
	}
	return cases
}

func TestMoneyMovedDuringARunFailsVerification(t *testing.T) {
	runsEach(t, bankKinds(bankSnapshot, bankDocuments), func(t *testing.T, kind string) {
		for _, resume := range []bool{false, true} {
			b := newBank(t, kind, "insert")
			process := b.freezeAfter(1)
			b.source.update("accounts", 1, "balance", "40")
			b.source.update("accounts", bankAccounts, "balance", "160")
			run := b.finish(process, resume).WantExit(7).WantOutput("--mode sync").RunID()
			b.Run("resume", run).WantExit(7)
			b.Run("verify", run).WantExit(7)
		}
	})
}

func TestAChangeThatNoFlowReadsIsVerified(t *testing.T) {
	runsEach(t, bankKinds(bankSnapshot, bankDocuments), func(t *testing.T, kind string) {
		b := newBank(t, kind, "insert")
		process := b.freezeAfter(1)
		b.source.update("accounts", 1, "note", `"seen"`)
		b.finish(process, false).WantExit(0).WantOutput("verified")
		runsWant(t, "rows", b.rows(), b.source.rows()...)
	})
}

func TestAQuietSourceIsNotReadAgain(t *testing.T) {
	t.Parallel()
	var fetched []int64
	for _, args := range [][]string{{"run", "--no-verify"}, {"run"}} {
		b := newBank(t, bankDocuments, "insert")
		source := b.source.(bankMongo)
		source.run(`{"profile": 2}`)
		b.Run(args...).WantExit(0)
		source.run(`{"profile": 0}`)
		finds, err := source.Database.Collection("system.profile").CountDocuments(t.Context(), bson.M{"command.find": "accounts", "op": "query"})
		dbMust(t, err)
		fetched = append(fetched, finds)
	}
	if fetched[0] == 0 || fetched[1] != fetched[0] {
		t.Errorf("a run without verification has %d queries, and one with it %d", fetched[0], fetched[1])
	}
}

func TestAReplaceKeepsTheOldRowsIfItsSourceIsEmptied(t *testing.T) {
	runsEach(t, bankKinds(bankNoSnapshot, bankDocuments), func(t *testing.T, kind string) {
		b := newBank(t, kind, "replace")
		b.target.Exec(`CREATE TABLE accounts (id int PRIMARY KEY, balance int, owner text); INSERT INTO accounts VALUES (1, 1, 'old')`)
		process := b.freezeAfter(2)
		b.source.truncate("accounts")
		run := b.finish(process, false).WantExit(7).RunID()
		runsWant(t, "rows", b.rows(), "1|1|old")
		b.Run("resume", run).WantExit(7)
		runsWant(t, "rows after a resume", b.rows(), "1|1|old")
	})
}

func TestATableThatIsSwappedInMidRunIsNotRead(t *testing.T) {
	runsEach(t, map[string][2]string{
		"postgres": {bankNoSnapshot, "another table has taken the place of `public.accounts`"},
		"mongo":    {bankDocuments, "`accounts` was dropped or replaced"},
	}, func(t *testing.T, c [2]string) {
		b := newBank(t, c[0], "insert")
		process := b.freezeAfter(1)
		b.source.swap("accounts", "balance", "7")
		if result := b.finish(process, false).WantOutput(c[1], "start a new run"); result.Exit == 0 {
			t.Error(result)
		}
		b.target.Want("SELECT DISTINCT balance FROM accounts", "100")
	})
}

func TestAsOfStartVerifiesAgainstTheSnapshot(t *testing.T) {
	t.Parallel()
	b := newBank(t, bankSnapshot, "insert")
	atStart := b.source.rows()
	process := b.freezeAfter(1, "--as-of-start")
	b.source.update("accounts", 1, "balance", "40")
	b.source.update("owners", 1, "name", `"new"`)
	b.source.remove("accounts", bankAccounts)
	b.source.insert("accounts", 0)
	b.source.insert("accounts", 1000)
	b.finish(process, false).WantExit(0).WantOutput("as of")
	runsWant(t, "rows", b.rows(), atStart...)
}

func TestAsOfStartNeedsOneSnapshot(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{bankNoSnapshot, bankDocuments} {
		b := newBank(t, kind, "insert")
		if result := b.Run("run", "--as-of-start").WantOutput("snapshot"); result.Exit == 0 || dbRows(t, b.target, "accounts") >= 0 {
			t.Errorf("%s: %s", kind, result)
		}
	}
	b := newBank(t, bankSnapshot, "insert")
	process := b.freezeAfter(1, "--as-of-start")
	b.source.update("accounts", 1, "balance", "40")
	b.source.update("accounts", bankAccounts, "balance", "160")
	if result := b.finish(process, true).WantOutput("snapshot"); result.Exit == 0 {
		t.Error(result)
	}
}

func TestAFlowMayNotWriteWhatItReadsIndirectly(t *testing.T) {
	t.Parallel()
	tables := dbPostgres(t, `CREATE TABLE a AS SELECT generate_series(1, 10) AS _id;
		CREATE VIEW first AS SELECT * FROM a WHERE _id = 1; CREATE VIEW second AS TABLE first;
		CREATE TABLE whole (_id int) PARTITION BY LIST (_id); CREATE TABLE part PARTITION OF whole DEFAULT; INSERT INTO whole TABLE a`)
	documents := testkit.NewMongo(t)
	documents.Insert("a", dbNumbered(10, `{"_id": %d}`)...)
	dbCommand(t, documents, `{"create": "first", "viewOn": "a", "pipeline": [{"$match": {"_id": 1}}]}`)
	dbCommand(t, documents, `{"create": "second", "viewOn": "first", "pipeline": []}`)
	for _, flow := range [][3]string{
		{tables.URL, "first", "a"}, {tables.URL, "second", "a"}, {tables.URL, "whole", "part"}, {tables.URL, "part", "whole"},
		{documents.URL, "first", "a"}, {documents.URL, "second", "a"},
	} {
		dbJob{from: flow[0], to: flow[0]}.project(t, dbFlow("replace", flow[1], flow[2], `columns: "*"`)).Run("run").WantExit(4).WantOutput("F0406")
	}
	tables.Want("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM whole)", "10|10")
	runsWant(t, "documents", []int{len(dbDocuments(t, documents, "a"))}, 10)
}
