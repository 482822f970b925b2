package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// dryFlow is what a dry run and a run both say of a flow.
type dryFlow struct {
	Name                              string
	Read, Written, Filtered, Rejected int
	Synced, Targets                   []struct{ Synced map[string]int }
}

func dryFlows(t *testing.T, result testkit.Result) (flows []dryFlow) {
	t.Helper()
	for line := range strings.Lines(result.Stdout) {
		var event struct{ Flows []dryFlow }
		dbMust(t, json.Unmarshal([]byte(line), &event))
		flows = append(flows, event.Flows...)
	}
	for i := range flows {
		if flow := &flows[i]; len(flow.Targets) > 0 && flow.Targets[0].Synced != nil {
			flow.Synced = flow.Targets
		}
		flows[i].Targets = nil
	}
	return flows
}

// dryPredicts checks that a dry run exits as the run then does and, if that loads everything, has its counts. It returns the dry run.
func dryPredicts(t *testing.T, p *testkit.Project) testkit.Result {
	t.Helper()
	dry, run := p.Run("run", "--dry-run", "--format", "json"), p.Run("run", "--format", "json")
	if dry.Exit != run.Exit || dry.Exit != 0 && dry.Exit != 6 && dry.Exit != 7 || run.Exit != 6 && !reflect.DeepEqual(dryFlows(t, dry), dryFlows(t, run)) {
		t.Fatalf("the dry run gave %+v, and the run %+v:\n%v\n%v", dryFlows(t, dry), dryFlows(t, run), dry, run)
	}
	return dry
}

func TestADryRunHasTheExitCodeAndTheCountsOfTheRun(t *testing.T) {
	t.Parallel()
	modes := []string{"insert", "append", "upsert", "replace", "sync"}
	for seed := range uint64(15) {
		mode := modes[seed%5]
		t.Run(fmt.Sprint(mode, seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 16))
			rarely := func(odd, usual string) string {
				if random.IntN(12) == 0 {
					return odd
				}
				return usual
			}
			var people, posts []string
			for id := 1; id <= 24; id++ {
				// A record has one fault at most: which of two clashing records a load keeps is otherwise the server's choice.
				slot, email, mood, n := fmt.Sprint(id), fmt.Sprintf("'p%d@x'", id), "'low'", rarely("NULL", "'1'")
				switch random.IntN(20) {
				case 0:
					slot = "1"
				case 1:
					email = "'P2@X'"
				case 2:
					email = "'old@x'"
				case 3:
					mood = "'hihg'"
				case 4:
					n = "'one'"
				case 5:
					email = "NULL"
				}
				people = append(people, fmt.Sprintf("(%d, %s, %s, %s, %s)", id, slot, email, mood, n))
				posts = append(posts, fmt.Sprintf("(%d, %s)", id, rarely("77", fmt.Sprint(3+random.IntN(22)))))
			}
			f := newRunsFixture(t, `CREATE TABLE src.people (id int PRIMARY KEY, slot int, email text, mood text, n text); INSERT INTO src.people VALUES `+strings.Join(people, ", ")+`;
				CREATE TABLE src.posts (id int PRIMARY KEY, author int); INSERT INTO src.posts VALUES `+strings.Join(posts, ", ")+`;
				CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TABLE people (slot int PRIMARY KEY, email text UNIQUE, mood mood, n int);
				CREATE TABLE posts (id int PRIMARY KEY, author int REFERENCES people)`,
				fmt.Sprintf(`{name: people, from: source.people, sink: target, mode: %s, where: "id %% 11 <> 0", expect: {enough: "count(people) >= %d"},
      to: {people: {key: [slot], columns: {slot: slot, email: lower(email), mood: mood, n: "n::int"}}}}`, mode, 15+random.IntN(6)),
				`{name: posts, from: source.posts, sink: target, mode: `+mode+`, to: {posts: {columns: "*"}}}`)
			if mode != "insert" {
				f.db.Exec(`INSERT INTO people VALUES (50, 'old@x', 'high', 0), (23, 'p23@x', 'low', 1), (24, 'gone@x', 'low', 5); INSERT INTO posts VALUES (60, 50)`)
			}
			policy := []string{"on_error: dead_letter", "on_error: dead_letter", "on_error: dead_letter", "on_error: dead_letter, max_errors: 5", "on_error: fail"}[random.IntN(5)]
			f.Write(map[string]string{"runtime.yaml": "runtime: {" + policy + "}", "connections.yaml": `connections:
  - {name: source, type: postgres, url: "${SOURCE_URL}", schema: src}
  - {name: target, type: postgres, url: "${TARGET_URL}", foreign_keys: enforce}`})
			t.Log("exit", dryPredicts(t, f.Project).Exit)
		})
	}
}

func TestADryRunFindsWhatTheRunWouldFailOn(t *testing.T) {
	t.Parallel()
	var wide []string
	for i := range 500 {
		wide = append(wide, fmt.Sprintf(`c%d: "v || 'fifteen letters'"`, i))
	}
	for name, c := range map[string]struct {
		setUp, flow string
		exit        int
		says        string
	}{
		"an enum's label":    {"CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int, v e)", `to: {t: {columns: "*"}}`, 6, "invalid input value for enum"},
		"a label in a list":  {"CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int, v e[]); ALTER TABLE src.t ALTER v TYPE text[] USING ARRAY['a', v]", `to: {t: {columns: "*"}}`, 6, "invalid input value for enum"},
		"a domain's check":   {"CREATE DOMAIN d AS int CHECK (VALUE < 3); CREATE TABLE t (id d)", `to: {t: {columns: {id: id + 1}}}`, 6, "d_check"},
		"a false expect":     {"", `expect: {many: "count(t) > 5"}, to: {t: {columns: "*"}}`, 7, "`many` does not hold"},
		"an existing index":  {"CREATE TABLE t (id int, v text UNIQUE)", `to: {t: {columns: {id: id, v: lower(v)}}}`, 6, "t_v_key"},
		"a carried index":    {"CREATE UNIQUE INDEX one_v ON src.t (v)", `to: {t: {columns: {id: id, v: lower(v)}}}`, 6, "duplicate key"},
		"a row too wide":     {"", `to: {t: {columns: {` + strings.Join(wide, ", ") + `}}}`, 6, "row is too big: size 8528"},
		"a row that fits":    {"", `to: {t: {columns: {` + strings.Join(wide[:478], ", ") + `}}}`, 0, `"rejected":0`},
		"what it can't try":  {"CREATE TABLE t (id int CONSTRAINT positive CHECK (id > 0), v text)", `to: {t: {columns: "*"}}`, 0, "the check `positive`"},
		"a sync's deletions": {"CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'x'), (9, 'z')", `mode: sync, to: {t: {columns: "*"}}`, 0, `"deleted":1`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRunsFixture(t, "CREATE TABLE src.t (id int PRIMARY KEY, v text); INSERT INTO src.t VALUES (1, 'a'), (2, 'A'), (3, 'b'); "+c.setUp,
				"{name: t, from: source.t, sink: target, "+c.flow+"}")
			dryPredicts(t, f.Project).WantExit(c.exit).WantOutput(c.says)
		})
	}
}

func TestADryRunFindsClashesOnACollectionsUniqueIndex(t *testing.T) {
	t.Parallel()
	source := testkit.NewMongo(t)
	source.Insert("t", `{"_id": 1, "e": "a"}`, `{"_id": 2, "e": "a"}`, `{"_id": 3}`, `{"_id": 4, "e": null}`, `{"_id": 5, "e": "old"}`)
	for _, columns := range []string{`"*"`, "{_id: _id, e: lower(e)}"} {
		target := testkit.NewMongo(t)
		target.Insert("t", `{"_id": 9, "e": "old"}`)
		index := bson.M{"key": bson.M{"e": 1}, "name": "one_e", "unique": true}
		dbMust(t, target.Database.RunCommand(t.Context(), bson.D{{Key: "createIndexes", Value: "t"}, {Key: "indexes", Value: bson.A{index}}}).Err())
		p := verdictProject(t, source.URL, target.URL, runsLetters, `{name: t, from: source.t, sink: target, mode: upsert, to: {t: {key: [_id], columns: `+columns+`}}}`)
		dryPredicts(t, p).WantExit(0).WantOutput(`"rejected":3`, "one_e")
	}
}
